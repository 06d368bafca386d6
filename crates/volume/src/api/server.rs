//! From an HTTP request to its response.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arneb_net::Endpoints;
use arneb_rpc::Context;
use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{HeaderMap, Method, Response, StatusCode};
use percent_encoding::percent_decode_str;
use serde_json::Value;
use tracing::{debug, warn};

use super::auth::{self, Auth, Role};
use super::call::{Call, Errand, Handler, Reply, Request};
use super::fault::{Fault, Result};
use super::monitoring::{self, Traffic};
use super::resources::{discovery, qos};
use super::{ApiSettings, PublicUrl, routes, version};
use crate::Backbone;
use crate::model::ConnectionState;
use crate::peers::Token;
use crate::rpc::NodeClient;

const BODY_BYTES_MAX: usize = 256 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// For a node to open or close a connection
const NODE_TIMEOUT: Duration = Duration::from_secs(20);
const NODE_POLL_INTERVAL: Duration = Duration::from_millis(250);
const REQUEST_ID: &str = "x-openstack-request-id";
const PUBLISHER_ID: &str = "volume.api";

pub(super) struct Server {
    pub(super) backbone: Backbone,
    pub(super) auth: Auth,
    pub(super) settings: Arc<ApiSettings>,
    pub(super) traffic: Traffic,
}

impl Server {
    pub(super) async fn answer(&self, request: hyper::Request<Incoming>) -> Response<Full<Bytes>> {
        let (head, body) = request.into_parts();
        let (context, began) = (Context::new(), Instant::now());
        let version = version::requested(&head.headers);
        let echo = version.as_ref().ok().map(|minor| format!("volume 3.{minor}"));
        let reply = match version {
            Ok(version) => self.handle(&head, body, version, context.clone()).await,
            Err(fault) => Err(fault),
        };
        let Reply { status, body, content_type, etag, .. } = reply.unwrap_or_else(Reply::from);
        self.traffic.record(status, began.elapsed());
        let request_id = context.request_id();
        debug!(method = %head.method, path = head.uri.path(), %status, request_id, "answered");

        let headers = [
            ("content-type", body.as_ref().map(|_| content_type.into())),
            ("etag", etag),
            ("retry-after", (status == StatusCode::PAYLOAD_TOO_LARGE).then(|| "0".into())),
            (
                "www-authenticate",
                self.auth.challenge().filter(|_| status == StatusCode::UNAUTHORIZED),
            ),
            ("vary", Some("OpenStack-API-Version".into())),
            (version::HEADER, echo),
            (REQUEST_ID, request_id.map(String::from)),
        ];
        let mut response = Response::new(Full::from(body.unwrap_or_default()));
        *response.status_mut() = status;
        for (name, value) in headers {
            if let Some(Ok(value)) = value.map(HeaderValue::try_from) {
                response.headers_mut().insert(name, value);
            }
        }
        response
    }

    async fn handle(
        &self,
        head: &Parts,
        body: Incoming,
        version: u32,
        context: Context,
    ) -> Result<Reply> {
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
        let endpoints: &Endpoints = head.extensions.get().expect("every request has them");
        let host = header("host").map_or_else(|| endpoints.local.to_string(), String::from);
        let host: Authority =
            host.parse().map_err(|_| Fault::bad_request("The Host header is malformed."))?;
        let public_url = self.settings.public_url.clone().unwrap_or_else(|| {
            PublicUrl::of_request(&head.headers, &host, endpoints.tls.is_some())
        });
        let (base_url, path) = (public_url.base(), public_url.strip_prefix(head.uri.path()));
        // Clients read these with no token.
        match (&head.method, path) {
            (&Method::GET, "/") => {
                return Ok(discovery::versions(StatusCode::MULTIPLE_CHOICES, &base_url));
            }
            (&Method::GET, "/v3" | "/v3/") => {
                return Ok(discovery::versions(StatusCode::OK, &base_url));
            }
            (&Method::GET | &Method::HEAD, "/healthcheck" | "/health") => {
                return Ok(monitoring::health(&self.backbone.database).await);
            }
            (&Method::GET, "/metrics") => return self.metrics(head, endpoints, &host).await,
            _ => {}
        }
        let segments = path.strip_prefix("/v3/").ok_or_else(Fault::no_route)?.split('/');
        let caller = self.auth.identify(&head.headers, host.host()).await?;

        let mut context = context
            .with("user_id", caller.user_id.as_str())
            .with("project_id", caller.project_id.as_str())
            .with("roles", [caller.role.name()])
            .with("is_admin", caller.role == Role::Admin);
        if let Some(id) = header(REQUEST_ID).filter(|id| is_request_id(id)) {
            context = context.with("global_request_id", id);
        }
        let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let request = Request {
            method: head.method.clone(),
            url: format!("{base_url}{path}"),
            base_url,
            segments: segments
                .map(|it| percent_decode_str(it).decode_utf8_lossy().into())
                .collect(),
            query: query.into_owned().collect(),
            if_match: header("if-match").map(String::from),
            body: read_json(&head.headers, body).await?,
            version,
            caller,
            context,
            token: Token::new(header("x-auth-token").unwrap_or_default()),
            answer: OnceLock::new(),
            new_key_id: OnceLock::new(),
            settings: Arc::clone(&self.settings),
        };
        request.refuse_nul()?;
        self.run(Arc::new(request)).await
    }

    /// They tell of every backend, which the API shows to administrators alone
    async fn metrics(
        &self,
        head: &Parts,
        endpoints: &Endpoints,
        host: &Authority,
    ) -> Result<Reply> {
        let is_local =
            endpoints.peer.ip().to_canonical().is_loopback() && !auth::is_forwarded(&head.headers);
        if !(is_local || self.settings.has_public_metrics)
            && self.auth.identify(&head.headers, host.host()).await?.role != Role::Admin
        {
            return Err(Fault::forbidden("Policy doesn't allow this without the role admin."));
        }
        monitoring::metrics(&self.backbone.database, &self.traffic).await
    }

    async fn run(&self, request: Arc<Request>) -> Result<Reply> {
        let mut reply = loop {
            match self.dispatch(&request).await {
                Err(Fault { question: Some(question), .. }) if !question.is_late(&request) => {
                    question.ask(&request, &self.backbone).await?;
                }
                outcome => break outcome?,
            }
        };
        let Some((errand, then)) = reply.errand.take() else { return Ok(reply) };
        self.wait_for_node(&request.context, &errand).await;
        let reply = self.write(&request, then).await;
        match errand.pending {
            // The detach is committed, even if the database has failed since.
            ConnectionState::Closing => reply.map_err(|_| Fault::detach_unfinished()),
            _ => reply,
        }
    }

    async fn dispatch(&self, request: &Arc<Request>) -> Result<Reply> {
        if request.method != Method::GET || qos::is_write(&request.segments) {
            return self.write(request, Box::new(routes::dispatch)).await;
        }
        let (request, outbox) = (Arc::clone(request), self.backbone.outbox(PUBLISHER_ID));
        self.backbone
            .database
            .read(move |tx| routes::dispatch(&Call { tx, outbox: &outbox, request: &request }))
            .await
    }

    /// Returns once the node has done the errand, or after [`NODE_TIMEOUT`]
    ///
    /// It watches the rows as well, since the node finds the work by itself if the call is lost or
    /// held up by a broker's alarm, and tries again if its driver fails to close a connection.
    async fn wait_for_node(&self, context: &Context, errand: &Errand) {
        let Errand { backend, volume_id, .. } = errand;
        let node = NodeClient::of(&self.backbone.transport, backend).with_timeout(NODE_TIMEOUT);
        let call = async {
            node.update_connections(context, volume_id.clone()).await.inspect_err(|error| {
                warn!(backend, %error, "a node did not update a volume's connections");
            })
        };
        let watch = async {
            loop {
                tokio::time::sleep(NODE_POLL_INTERVAL).await;
                let errand = errand.clone();
                if let Ok(true) = self.backbone.database.read(move |tx| errand.is_done(tx)).await {
                    return;
                }
            }
        };
        tokio::select! {
            Ok(()) = call => {}
            () = watch => {}
            () = tokio::time::sleep(NODE_TIMEOUT) => {}
        }
    }

    async fn write(&self, request: &Arc<Request>, handler: Handler) -> Result<Reply> {
        let request = Arc::clone(request);
        self.backbone
            .write(PUBLISHER_ID, move |tx, outbox| handler(&Call { tx, outbox, request: &request }))
            .await
    }
}

fn is_request_id(text: &str) -> bool {
    text.strip_prefix("req-").is_some_and(|id| uuid::Uuid::try_parse(id).is_ok())
}

/// Returns null for an empty body
async fn read_json(headers: &HeaderMap, body: Incoming) -> Result<Value> {
    let collected =
        tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, BODY_BYTES_MAX).collect());
    let bytes = match collected.await {
        Ok(Ok(collected)) => collected.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            return Err(Fault::over_limit(format!(
                "The request's body is over {BODY_BYTES_MAX} bytes."
            )));
        }
        _ => return Err(Fault::bad_request("The request's body did not arrive in full.")),
    };
    if bytes.is_empty() {
        return Ok(Value::Null);
    }
    let content_type = headers.get(header::CONTENT_TYPE).map(HeaderValue::as_bytes);
    if content_type.is_some_and(|it| !it.to_ascii_lowercase().starts_with(b"application/json")) {
        return Err(Fault::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "Unsupported Content-Type: send application/json.",
        ));
    }
    serde_json::from_slice(&bytes)
        .map_err(|error| Fault::bad_request(format!("Malformed request body: {error}.")))
}
