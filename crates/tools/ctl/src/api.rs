//! Requests to the management API.

use std::path::{Path, PathBuf};
use std::time::Duration;

use arneb_net::{Authorities, TlsError, explain_handshake};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::Agent;
use ureq::http::{Method, Request};
use url::{Position, Url};

use crate::Error;
use crate::text::Escaped;

/// The most that is read of an answer or of a definitions file
pub(crate) const DOCUMENT_BYTES_MAX: u64 = 1 << 30;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(clap::Args)]
pub(crate) struct Endpoint {
    /// The management API, with its login; each part percent-encoded
    #[arg(long, global = true, value_name = "URL", env = "ARNEB_API", hide_env_values = true)]
    #[arg(default_value = "http://guest:guest@127.0.0.1:15672")]
    api: String,
    /// For https: the PEM certificates to trust, in place of the system's
    #[arg(long, global = true, value_name = "FILE", env = "ARNEB_CA_FILE")]
    ca_file: Option<PathBuf>,
}

impl Endpoint {
    pub(crate) fn open(&self, timeout: Option<Duration>) -> Result<Api, Error> {
        Api::new(&self.api, self.ca_file.as_deref(), timeout)
    }
}

#[derive(Clone)]
pub(crate) struct Api {
    agent: Agent,
    /// Without the login and without `/api`
    address: String,
    user: String,
    password: String,
    pub(crate) timeout: Option<Duration>,
}

impl Api {
    fn new(url: &str, ca_file: Option<&Path>, timeout: Option<Duration>) -> Result<Self, Error> {
        let bad = |reason: &str| Error::Url(reason.to_owned());
        let url = Url::parse(url).map_err(|error| bad(&error.to_string()))?;
        // After a bare `/`, `?` or `#` in a password, a part of it would pass for the host.
        if url.path().contains('@') || url.query().is_some() || url.fragment().is_some() {
            return Err(bad("it has a stray `@`, `/`, `?` or `#`"));
        }
        // Neither a proxy nor a redirect's target is meant to see the password.
        let config = Agent::config_builder().proxy(None).max_redirects(0);
        let config = match (url.scheme(), ca_file) {
            ("https", _) => {
                let unusable = |TlsError { path, problem }| Error::File { path, reason: problem };
                config.tls_config(Authorities::load(ca_file).map_err(unusable)?.to_ureq_config())
            }
            ("http", None) => config,
            ("http", Some(_)) => return Err(bad("a CA file needs https://")),
            _ => return Err(bad("unknown scheme")),
        };
        let decode = |part: &str| match percent_decode_str(part).decode_utf8() {
            Ok(text) if text.is_empty() => Ok("guest".to_owned()),
            Ok(text) => Ok(text.into_owned()),
            Err(_) => Err(bad("it is not UTF-8")),
        };
        let place = url[Position::BeforeHost..].trim_end_matches('/');
        Ok(Self {
            agent: config.http_status_as_error(false).timeout_global(timeout).build().new_agent(),
            address: format!("{}://{}", url.scheme(), place.strip_suffix("/api").unwrap_or(place)),
            user: decode(url.username())?,
            password: decode(url.password().unwrap_or_default())?,
            timeout,
        })
    }

    /// The same API under another login
    pub(crate) fn as_user(&self, user: &str, password: &str) -> Self {
        Self { user: user.to_owned(), password: password.to_owned(), ..self.clone() }
    }

    /// Whether the node says that it takes clients
    pub(crate) fn is_healthy(&self) -> bool {
        let answer = self.agent.get(format!("{}/health", self.address)).call();
        answer.is_ok_and(|answer| answer.status().is_success())
    }

    /// The resource with these path segments, under `/api`
    pub(crate) fn at<'a>(&'a self, path: &'a [&'a str]) -> Resource<'a> {
        Resource { api: self, path, query: Vec::new(), reason: None }
    }
}

pub(crate) struct Resource<'a> {
    api: &'a Api,
    path: &'a [&'a str],
    query: Vec<String>,
    reason: Option<String>,
}

impl Resource<'_> {
    pub(crate) fn query(mut self, key: &str, value: impl ToString) -> Self {
        self.query.push(format!("{key}={}", utf8_percent_encode(&value.to_string(), RESERVED)));
        self
    }

    /// What a client is told when its connection is deleted
    pub(crate) fn reason(self, reason: &str) -> Self {
        Self { reason: Some(Escaped(reason).to_string()), ..self }
    }

    pub(crate) fn get<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.parse(&self.send(Method::GET, String::new())?)
    }

    /// Returns `None` for a 404
    pub(crate) fn find(&self) -> Result<Option<Value>, Error> {
        match self.get() {
            Err(error) if error.is_missing() => Ok(None),
            result => result.map(Some),
        }
    }

    pub(crate) fn put(&self, body: &Value) -> Result<(), Error> {
        self.send(Method::PUT, body.to_string()).map(drop)
    }

    pub(crate) fn post(&self) -> Result<(), Error> {
        self.post_body(&Value::Object(Default::default()))
    }

    pub(crate) fn post_body(&self, body: &Value) -> Result<(), Error> {
        self.send(Method::POST, body.to_string()).map(drop)
    }

    /// Arneb names what it has skipped, and otherwise answers as RabbitMQ does, with no body
    pub(crate) fn post_for_warnings(&self, body: &Value) -> Result<Vec<String>, Error> {
        match &*self.send(Method::POST, body.to_string())? {
            [] => Ok(Vec::new()),
            answer => serde_json::from_value(self.parse::<Value>(answer)?["warnings"].take())
                .map_err(|_| self.not_the_api()),
        }
    }

    pub(crate) fn post_and_read<T: DeserializeOwned>(&self, body: &Value) -> Result<T, Error> {
        self.parse(&self.send(Method::POST, body.to_string())?)
    }

    pub(crate) fn delete(&self) -> Result<(), Error> {
        self.send(Method::DELETE, String::new()).map(drop)
    }

    /// Returns whether it was there
    pub(crate) fn delete_if_present(&self) -> Result<bool, Error> {
        match self.delete() {
            Err(error) if error.is_missing() => Ok(false),
            result => result.map(|()| true),
        }
    }

    fn url(&self) -> Result<String, Error> {
        let mut url = format!("{}/api", self.api.address);
        for &segment in self.path {
            // RabbitMQ and proxies fold these away, even encoded, and would then act on something else.
            if let "" | "." | ".." = segment {
                return Err(Error::Usage(format!("the API cannot address the name {segment:?}")));
            }
            url.push('/');
            url.extend(utf8_percent_encode(segment, RESERVED));
        }
        Ok(if self.query.is_empty() { url } else { format!("{url}?{}", self.query.join("&")) })
    }

    fn send(&self, method: Method, body: String) -> Result<Vec<u8>, Error> {
        let Api { agent, address, user, password, .. } = self.api;
        let unreachable = |cause| {
            let cause = match cause {
                ureq::Error::Io(error) => ureq::Error::Io(explain_handshake(error)),
                other => other,
            };
            Error::Unreachable { address: address.clone(), cause: Box::new(cause) }
        };
        let login = BASE64_STANDARD.encode(format!("{user}:{password}"));
        let mut request = Request::builder()
            .method(method)
            .uri(self.url()?)
            .header("authorization", format!("Basic {login}"))
            .header("content-type", "application/json");
        if let Some(reason) = &self.reason {
            request = request.header("x-reason", reason);
        }
        let response = match body.is_empty() {
            true => request.body(()).map(|request| agent.run(request)),
            false => request.body(body).map(|request| agent.run(request)),
        };
        let response = response.map_err(ureq::Error::from).flatten();
        let (head, mut body) = response.map_err(unreachable)?.into_parts();
        let body = body.with_config().limit(DOCUMENT_BYTES_MAX).read_to_vec();
        let body = body.map_err(unreachable)?;
        if head.status.is_success() {
            return Ok(body);
        }
        let error = serde_json::from_slice::<Value>(&body).unwrap_or_default();
        let reason = error["reason"].as_str().or(head.status.canonical_reason());
        let reason = reason.unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ");
        Err(match head.status.as_u16() {
            401 => Error::Unauthorized { user: user.clone(), reason },
            // Or a wrong port would look like a broker on which nothing exists.
            404 if error.is_null() => self.not_the_api(),
            status => Error::Refused { status, reason },
        })
    }

    fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T, Error> {
        serde_json::from_slice(body).map_err(|_| self.not_the_api())
    }

    fn not_the_api(&self) -> Error {
        Error::NotTheApi { address: self.api.address.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn api(url: &str) -> Result<Api, Error> {
        Api::new(url, None, None)
    }

    #[test]
    fn names_are_encoded_and_the_login_is_kept_out_of_the_url() {
        let api = api("https://n%C3%B6va:p%40ss@mq:1/rabbit/api/").unwrap();
        assert_eq!((api.user.as_str(), api.password.as_str()), ("növa", "p@ss"));
        assert_eq!(
            api.at(&["queues", "/", "a b?#%.é"]).query("columns", "a,b").url().unwrap(),
            "https://mq:1/rabbit/api/queues/%2F/a%20b%3F%23%25.%C3%A9?columns=a%2Cb"
        );
    }

    #[test]
    fn a_name_that_would_address_something_else_is_refused() {
        let api = api("http://mq").unwrap();
        for name in ["", ".", ".."] {
            assert!(matches!(
                api.at(&["queues", "/", name, "contents"]).url(),
                Err(Error::Usage(_))
            ));
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_showing_its_password() {
        for url in ["http://u:7777/x@mq", "http://u:7777#x@mq", "amqp://u:7777@mq", "u:7777@mq"] {
            let message = api(url).err().expect(url).to_string();
            assert!(message.starts_with("bad API URL") && !message.contains("7777"), "{message}");
        }
    }
}
