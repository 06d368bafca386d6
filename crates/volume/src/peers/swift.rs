//! Logging in to Swift, in each of the ways that Cinder has.

use std::sync::Arc;

use hyper::http::request::Builder;
use hyper::{Request, StatusCode};
use ureq::Agent;

use super::account::Session;
use super::http::{self, plain_url};
use super::{Endpoint, PeerError, Peers, SealedToken, Token};
use crate::{Error, SwiftLogin, SwiftSettings};

const SWIFT: &str = "Swift";
/// Its type in the catalog
const KIND: &str = "object-store";
/// What the project's id follows in the URL of an account
const ACCOUNT_PREFIX: &str = "AUTH_";

pub(crate) struct SwiftAuth {
    way: Way,
    endpoint: Endpoint,
}

enum Way {
    PerUser { url: Option<String>, peers: Peers },
    V1 { url: String, user: String, key: String, agent: Agent },
    Keystone(Arc<Session>),
}

/// An account's URL, and the tokens that open it
#[derive(Clone)]
pub(crate) struct SwiftPass {
    url: String,
    token: Token,
    /// Keeps a user's token good after its expiry
    voucher: Option<Token>,
}

impl Peers {
    /// Returns a user's token as a backup's row may hold it
    pub(crate) fn seal_for_swift(&self, token: &Token, backup_id: &str) -> SealedToken {
        self.0.seal.close(token, &purpose(backup_id))
    }
}

/// A user can choose an image's id, so a backup's must not pass for one
fn purpose(backup_id: &str) -> String {
    format!("backup {backup_id}")
}

impl SwiftAuth {
    pub(crate) fn new(
        settings: &SwiftSettings,
        peers: &Peers,
        agent: &Agent,
    ) -> Result<Self, Error> {
        let check = |url: &String| plain_url(url).map(|_| url.clone()).ok_or(Error::PeerUrl(SWIFT));
        let way = match settings.login.clone() {
            SwiftLogin::PerUser { url } => {
                Way::PerUser { url: url.as_ref().map(check).transpose()?, peers: peers.clone() }
            }
            SwiftLogin::V1 { url, user, key } => {
                Way::V1 { url: check(&url)?, user, key, agent: agent.clone() }
            }
            SwiftLogin::Keystone(account) => Way::Keystone(Session::new(account, agent)?),
        };
        let (region, interface) = (settings.region.clone(), settings.interface.clone());
        Ok(Self { way, endpoint: Endpoint { region, interface, ..Endpoint::default() } })
    }

    pub(crate) fn needs_token(&self) -> bool {
        matches!(self.way, Way::PerUser { .. })
    }

    /// `token` is that of the user who asked for the work on this backup
    pub(crate) fn log_in(
        &self,
        project_id: &str,
        token: Option<&SealedToken>,
        backup_id: &str,
    ) -> Result<SwiftPass, PeerError> {
        match &self.way {
            Way::V1 { url, user, key, agent } => log_in_v1(agent, url, user, key),
            Way::Keystone(session) => {
                let url = self.listed_url(Some(session))?;
                Ok(SwiftPass { url, token: session.grant()?.token.clone(), voucher: None })
            }
            Way::PerUser { url, peers } => {
                let session = peers.0.session.as_ref();
                let token = token.and_then(|it| peers.0.seal.open(it, &purpose(backup_id)));
                let token = token.ok_or(PeerError::Refused(SWIFT, StatusCode::UNAUTHORIZED))?;
                let url = match url {
                    Some(url) => format!("{url}{project_id}"),
                    None => account_of(&self.listed_url(session)?, project_id),
                };
                let voucher = session.map(|session| session.voucher()).transpose()?.flatten();
                Ok(SwiftPass { url, token, voucher })
            }
        }
    }

    /// Has the next login get new tokens, after Swift has refused one
    pub(crate) fn forget(&self) {
        match &self.way {
            Way::PerUser { peers, .. } => peers.0.session.iter().for_each(|it| it.forget()),
            Way::Keystone(session) => session.forget(),
            Way::V1 { .. } => {}
        }
    }

    fn listed_url(&self, session: Option<&Arc<Session>>) -> Result<String, PeerError> {
        let listed = session.map(|it| it.look_up(KIND, &self.endpoint)).transpose()?.flatten();
        listed.as_deref().and_then(plain_url).map(String::from).ok_or(PeerError::Unknown(SWIFT))
    }
}

/// The service's catalog names its own account. Ceph's gateway may name none, and go by the token.
fn account_of(listed_url: &str, project_id: &str) -> String {
    match listed_url.rsplit_once(ACCOUNT_PREFIX) {
        Some((start, _)) => format!("{start}{ACCOUNT_PREFIX}{project_id}"),
        None => listed_url.into(),
    }
}

fn log_in_v1(agent: &Agent, url: &str, user: &str, key: &str) -> Result<SwiftPass, PeerError> {
    let request = Request::get(url).header("x-auth-user", user).header("x-auth-key", key).body(());
    let request = request.map_err(|_| PeerError::Refused(SWIFT, StatusCode::BAD_REQUEST))?;
    let response = http::run(SWIFT, agent, request)?;
    let header = |name| response.headers().get(name)?.to_str().ok();
    match header("x-storage-url").and_then(plain_url).zip(header("x-auth-token")) {
        Some((url, token)) => {
            Ok(SwiftPass { url: url.into(), token: Token::new(token), voucher: None })
        }
        None => Err(PeerError::Refused(SWIFT, response.status())),
    }
}

impl SwiftPass {
    /// `path` follows the account's URL
    pub(crate) fn request(&self, request: Builder, path: &str) -> Builder {
        let request =
            request.uri(format!("{}{path}", self.url)).header("x-auth-token", self.token.reveal());
        self.voucher
            .iter()
            .fold(request, |request, it| request.header("x-service-token", it.reveal()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn account_in_the_services_catalog_becomes_the_projects() {
        assert_eq!(account_of("http://s/v1/AUTH_service", "demo"), "http://s/v1/AUTH_demo");
        assert_eq!(account_of("http://s/swift/v1", "demo"), "http://s/swift/v1");
    }
}
