//! What the calls to every peer share: the URL, the tokens, the deadline and the errors.

use std::sync::Arc;
use std::time::Duration;

use arneb_net::{Authorities, explain_handshake};
use hyper::http::request::Builder;
use hyper::{Method, Request, Response, StatusCode, Uri};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tracing::warn;
use ureq::{Agent, AsSendBody, Body};

use super::account::Session;
use super::{Endpoint, PeerError, Token};
use crate::Error;

/// For a whole call, or for each read and write of one that carries an image
pub(super) const TIMEOUT: Duration = Duration::from_secs(20);
const JSON_BYTES_MAX: u64 = 1 << 20;

/// Returns a client that sends a token to the host that it is given, and to no other
pub(crate) fn agent(authorities: Option<&Authorities>) -> Agent {
    let config = Agent::config_builder().proxy(None).max_redirects(0);
    let config = config.http_status_as_error(false).timeout_global(Some(TIMEOUT));
    match authorities {
        Some(authorities) => config.tls_config(authorities.to_ureq_config()).build().into(),
        None => config.build().into(),
    }
}

/// Returns the URL so that it ends in `/v3`
pub(crate) fn keystone_url(url: &str) -> Result<String, Error> {
    let url = plain_url(url).ok_or(Error::KeystoneUrl)?;
    Ok(format!("{}/v3", url.trim_end_matches("/v3")))
}

/// Logs and clients are shown the URL, so it must hold no password
pub(crate) fn plain_url(url: &str) -> Option<&str> {
    let is_http = matches!(url.parse::<Uri>().ok()?.scheme_str()?, "http" | "https");
    (is_http && !url.contains(['@', '?', '#'])).then(|| url.trim_end_matches('/'))
}

/// Whom a call is made as
#[derive(Clone, Default)]
pub(super) struct Tokens {
    pub(super) user: Option<Token>,
    /// Keeps the user's token good after its expiry
    pub(super) service: Option<Token>,
}

/// Glance, Nova or Barbican
pub(super) struct Peer {
    name: &'static str,
    /// Its type in the catalog
    kind: &'static str,
    endpoint: Endpoint,
    pub(super) session: Option<Arc<Session>>,
    pub(super) agent: Agent,
}

impl Peer {
    pub(super) fn new(
        (name, kind): (&'static str, &'static str),
        mut endpoint: Endpoint,
        session: &Option<Arc<Session>>,
        agent: &Agent,
    ) -> Result<Self, Error> {
        if let Some(url) = &mut endpoint.url {
            *url = plain_url(url).ok_or(Error::PeerUrl(name))?.into();
        }
        let own = endpoint.account.take().map(|it| Session::new(it, agent)).transpose()?;
        Ok(Self { name, kind, endpoint, session: own.or(session.clone()), agent: agent.clone() })
    }

    /// Whether there is a URL, or a catalog that may have one
    pub(super) fn is_known(&self) -> bool {
        self.endpoint.url.is_some() || self.session.is_some()
    }

    /// With no slash at its end
    pub(super) fn url(&self) -> Result<String, PeerError> {
        let listed = match (&self.endpoint.url, &self.session) {
            (Some(url), _) => return Ok(url.clone()),
            (None, Some(session)) => session.look_up(self.kind, &self.endpoint)?,
            (None, None) => None,
        };
        listed.as_deref().and_then(plain_url).map(String::from).ok_or(PeerError::Unknown(self.name))
    }

    /// Returns the tokens of the service itself, or none if it has no account
    pub(super) fn as_service(&self) -> Result<Tokens, PeerError> {
        let grant = self.session.as_ref().map(|session| session.grant()).transpose()?;
        Ok(Tokens { user: grant.map(|grant| grant.token.clone()), service: None })
    }

    pub(super) fn request(&self, method: Method, url: &str, tokens: &Tokens) -> Builder {
        let headers = [("x-auth-token", &tokens.user), ("x-service-token", &tokens.service)];
        let headers = headers.into_iter().filter_map(|(name, token)| Some((name, token.as_ref()?)));
        let request = Request::builder().method(method).uri(url);
        headers.fold(request, |request, (name, token)| request.header(name, token.reveal()))
    }

    /// Fails unless the status is a success or 404
    pub(super) fn run(
        &self,
        request: Request<impl AsSendBody>,
    ) -> Result<Response<Body>, PeerError> {
        let response = run(self.name, &self.agent, request)?;
        match response.status() {
            status if status.is_success() || status == StatusCode::NOT_FOUND => Ok(response),
            status => {
                if let (StatusCode::UNAUTHORIZED, Some(session)) = (status, &self.session) {
                    session.forget();
                }
                Err(PeerError::Refused(self.name, status))
            }
        }
    }

    pub(super) fn send(
        &self,
        request: Builder,
        body: Option<&Value>,
    ) -> Result<Response<Body>, PeerError> {
        let unsent = |_| PeerError::Unavailable(self.name, "the request is malformed".into());
        match body {
            Some(body) => self.run(with_json(request, body).map_err(unsent)?),
            None => self.run(request.body(()).map_err(unsent)?),
        }
    }

    /// Takes 404 for a refusal
    pub(super) fn found(&self, response: Response<Body>) -> Result<Response<Body>, PeerError> {
        match response.status() {
            StatusCode::NOT_FOUND => Err(PeerError::Refused(self.name, StatusCode::NOT_FOUND)),
            _ => Ok(response),
        }
    }
}

pub(super) fn with_json(
    mut request: Builder,
    body: &Value,
) -> hyper::http::Result<Request<String>> {
    if request.headers_ref().is_some_and(|headers| !headers.contains_key("content-type")) {
        request = request.header("content-type", "application/json");
    }
    request.body(body.to_string())
}

/// Fails if there is no answer, or one that says to come back later
pub(super) fn run(
    peer: &'static str,
    agent: &Agent,
    request: Request<impl AsSendBody>,
) -> Result<Response<Body>, PeerError> {
    let url = request.uri().clone();
    let (error, reason) = match agent.run(request) {
        Ok(response) => match response.status() {
            status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                (status.to_string(), format!("it answered {status}"))
            }
            _ => return Ok(response),
        },
        // These words may name hosts that a user should not learn of.
        Err(error) => (explain_handshake(error.into_io()).to_string(), "it did not answer".into()),
    };
    warn!(%url, error, "a call to {peer} failed");
    Err(PeerError::Unavailable(peer, reason))
}

pub(super) fn read_json<T: DeserializeOwned>(
    peer: &'static str,
    mut response: Response<Body>,
) -> Result<T, PeerError> {
    let bytes = response.body_mut().with_config().limit(JSON_BYTES_MAX).read_to_vec().ok();
    let parsed = bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok());
    parsed.ok_or_else(|| PeerError::Unavailable(peer, "its answer could not be read".into()))
}
