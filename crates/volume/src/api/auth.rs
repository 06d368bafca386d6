use std::net::IpAddr;
use std::path::Path;

use hyper::{HeaderMap, StatusCode};

use super::fault::{Fault, Result};
use super::fields::TEXT_CHARS_MAX;
use super::keystone::Keystone;
use crate::Error;

/// How the API learns who is asking
pub struct Auth(Option<Keystone>);

/// Each may do all that the one before may
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Reader,
    Member,
    /// In every project, as in Cinder
    Admin,
}

#[derive(Clone)]
pub(super) struct Caller {
    pub(super) user_id: String,
    pub(super) project_id: String,
    pub(super) role: Role,
    /// Whether a service such as Nova asks on the user's behalf. Without Keystone anybody may be one.
    pub(super) is_service: bool,
}

impl Auth {
    /// Takes any token of the form `USER:PROJECT` for an administrator's, as Cinder's noauth does
    pub fn none() -> Self {
        Self(None)
    }

    /// Has the Keystone at `url` check each token
    pub fn keystone(url: &str) -> Result<Self, Error> {
        Self::keystone_trusting(url, None)
    }

    /// The same, with a PEM file of the authorities to trust in place of the system's
    pub fn keystone_trusting(url: &str, ca_file: Option<&Path>) -> Result<Self, Error> {
        Ok(Self(Some(Keystone::new(url, ca_file)?)))
    }

    pub(super) fn checks_tokens(&self) -> bool {
        self.0.is_some()
    }

    /// The value of `WWW-Authenticate`
    pub(super) fn challenge(&self) -> Option<String> {
        self.0.as_ref().map(|keystone| format!("Keystone uri=\"{}\"", keystone.url()))
    }

    /// `host` is the name under which the client addressed the API
    pub(super) async fn identify(&self, headers: &HeaderMap, host: &str) -> Result<Caller> {
        let [token, service_token] = ["x-auth-token", "x-service-token"]
            .map(|name| headers.get(name)?.to_str().ok().filter(|token| !token.is_empty()));
        if let Some(keystone) = &self.0 {
            return keystone.identify(token.ok_or_else(unauthorized)?, service_token).await;
        }
        // A proxy on this machine connects from loopback, wherever its client is.
        if is_forwarded(headers) {
            return Err(Fault::forbidden(
                "Without Keystone, the API serves only its own machine, and no request that a \
                 proxy has forwarded.",
            ));
        }
        // A web page could otherwise point a name of its own at loopback, and act from the browser.
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        if !host.eq_ignore_ascii_case("localhost") && address.is_err() {
            return Err(Fault::forbidden(
                "Without Keystone, use localhost or an IP address as the API's host.",
            ));
        }
        let ids = token.map(|token| token.split_once(':').unwrap_or((token, token)));
        let is_id = |id: &str| (1..=TEXT_CHARS_MAX).contains(&id.len());
        match ids {
            Some((user, project)) if is_id(user) && is_id(project) => Ok(Caller {
                user_id: user.into(),
                project_id: project.into(),
                role: Role::Admin,
                is_service: true,
            }),
            _ => Err(Fault::new(
                StatusCode::UNAUTHORIZED,
                "Send the header X-Auth-Token: USER:PROJECT.",
            )),
        }
    }
}

impl Role {
    pub(super) const ALL: [Self; 3] = [Self::Reader, Self::Member, Self::Admin];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Reader => "reader",
            Self::Member => "member",
            Self::Admin => "admin",
        }
    }
}

/// Whether the request has a header that proxies set
pub(super) fn is_forwarded(headers: &HeaderMap) -> bool {
    headers.keys().map(|name| name.as_str()).any(|name| {
        matches!(name, "forwarded" | "via" | "x-real-ip") || name.starts_with("x-forwarded-")
    })
}

pub(super) fn unauthorized() -> Fault {
    Fault::new(StatusCode::UNAUTHORIZED, "The request you have made requires authentication.")
}
