//! The HTTP client of the backends. It follows no redirect.

use arneb_rabbitmq_files::logins::Tls;
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::CONTENT_TYPE;
use hyper::{Request, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use url::{Url, form_urlencoded};

use crate::{Outage, SetupError, load_tls};

const ANSWER_BYTES_MAX: usize = 1 << 20;

pub(crate) struct Web(Client<HttpsConnector<HttpConnector>, Full<Bytes>>);

/// The error does not quote the text, which may hold a password
pub(crate) fn parse_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("expected an http:// or https:// URL")
}

impl Web {
    pub(crate) fn new(tls: &Tls) -> Result<Self, SetupError> {
        let builder = HttpsConnectorBuilder::new().with_tls_config((*load_tls(tls)?).clone());
        Ok(Self(
            Client::builder(TokioExecutor::new())
                .build(builder.https_or_http().enable_http1().build()),
        ))
    }

    pub(crate) async fn get(&self, url: &Url, fields: &[(&str, &str)]) -> Result<Bytes, Outage> {
        let mut url = url.clone();
        if !fields.is_empty() {
            url.query_pairs_mut().extend_pairs(fields);
        }
        self.send(Request::get(uri(&url)?).body(Full::default())).await
    }

    pub(crate) async fn post(&self, url: &Url, fields: &[(&str, &str)]) -> Result<Bytes, Outage> {
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let request =
            Request::post(uri(url)?).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        self.send(request.body(form.into())).await
    }

    async fn send(
        &self,
        request: hyper::http::Result<Request<Full<Bytes>>>,
    ) -> Result<Bytes, Outage> {
        let response = self.0.request(request.map_err(Outage::of)?).await.map_err(Outage::of)?;
        if !response.status().is_success() {
            return Err(Outage(format!("it answers with the status {}", response.status())));
        }
        let body = Limited::new(response.into_body(), ANSWER_BYTES_MAX).collect().await;
        Ok(body.map_err(|error| Outage(error.to_string()))?.to_bytes())
    }
}

fn uri(url: &Url) -> Result<Uri, Outage> {
    url.as_str().parse().map_err(Outage::of)
}
