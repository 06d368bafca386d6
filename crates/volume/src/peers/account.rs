//! The service's own login at Keystone, and the catalog that comes with it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arneb_rpc::Timestamp;
use hyper::{Request, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::warn;
use ureq::Agent;

use super::http::{self, keystone_url};
use super::{Endpoint, PeerError, Token};
use crate::{Error, lock};

const KEYSTONE: &str = "Keystone";
/// How long a change to the catalog or to the account's roles may go unnoticed
const GRANT_TIME_MAX: Duration = Duration::from_secs(600);

/// An account in Keystone. It has no `Debug`, since it holds a secret.
#[derive(Clone, PartialEq, Eq)]
pub struct Account {
    /// Keystone's URL
    pub keystone: String,
    /// What proves who the service is
    pub login: Login,
}

/// A way to log in at Keystone
#[derive(Clone, PartialEq, Eq)]
pub enum Login {
    /// A user, for a token that is scoped to a project
    Password {
        /// The user
        user: Named,
        /// The domain in which the user's name is looked up
        user_domain: Named,
        /// The user's password
        password: String,
        /// The project
        project: Named,
        /// The domain in which the project's name is looked up
        project_domain: Named,
    },
    /// An application credential, which brings its own scope
    ApplicationCredential {
        /// Its id
        id: String,
        /// Its secret
        secret: String,
    },
}

/// A user, a project or a domain
#[derive(Clone, PartialEq, Eq)]
pub enum Named {
    /// By its id
    Id(String),
    /// By its name
    Name(String),
}

impl Account {
    pub(super) fn secret(&self) -> String {
        match &self.login {
            Login::Password { password: secret, .. }
            | Login::ApplicationCredential { secret, .. } => secret.clone(),
        }
    }
}

impl Login {
    fn to_request(&self) -> Value {
        match self {
            Self::Password { user, user_domain, password, project, project_domain } => {
                let mut user = user.within(Some(user_domain));
                user["password"] = password.as_str().into();
                json!({"auth": {
                    "identity": {"methods": ["password"], "password": {"user": user}},
                    "scope": {"project": project.within(Some(project_domain))},
                }})
            }
            Self::ApplicationCredential { id, secret } => json!({"auth": {"identity": {
                "methods": ["application_credential"],
                "application_credential": {"id": id, "secret": secret},
            }}}),
        }
    }
}

impl Named {
    fn within(&self, domain: Option<&Self>) -> Value {
        match (self, domain) {
            (Self::Id(id), _) => json!({"id": id}),
            (Self::Name(name), None) => json!({"name": name}),
            (Self::Name(name), Some(domain)) => {
                json!({"name": name, "domain": domain.within(None)})
            }
        }
    }
}

/// Keeps an account logged in
pub(super) struct Session {
    /// Of `/v3/auth/tokens`
    url: String,
    login: Login,
    agent: Agent,
    latest: Mutex<Option<Arc<Grant>>>,
}

/// What a login gave
pub(super) struct Grant {
    pub(super) token: Token,
    details: Details,
    renew_at: Instant,
}

#[derive(Deserialize)]
struct Issued {
    token: Details,
}

#[derive(Deserialize)]
struct Details {
    expires_at: Timestamp,
    #[serde(default)]
    roles: Vec<Role>,
    #[serde(default)]
    catalog: Vec<Listing>,
}

#[derive(Deserialize)]
struct Role {
    name: String,
}

#[derive(Deserialize)]
struct Listing {
    #[serde(rename = "type")]
    kind: String,
    endpoints: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    interface: String,
    region_id: Option<String>,
    url: String,
}

impl Grant {
    pub(super) fn has_role(&self, role: &str) -> bool {
        self.details.roles.iter().any(|it| it.name.eq_ignore_ascii_case(role))
    }

    fn url_of(&self, kind: &str, wanted: &Endpoint) -> Option<String> {
        let interface = wanted.interface.as_deref().unwrap_or("public");
        let services = self.details.catalog.iter().filter(|it| it.kind == kind);
        let listed = services.flat_map(|it| &it.endpoints).find(|it| {
            it.interface == interface && (wanted.region.is_none() || it.region_id == wanted.region)
        });
        listed.map(|it| it.url.clone())
    }
}

impl Session {
    pub(super) fn new(account: Account, agent: &Agent) -> Result<Arc<Self>, Error> {
        let url = format!("{}/auth/tokens", keystone_url(&account.keystone)?);
        let (login, agent) = (account.login, agent.clone());
        Ok(Arc::new(Self { url, login, agent, latest: Mutex::default() }))
    }

    /// Logs in, unless the latest token has a good while left
    pub(super) fn grant(&self) -> Result<Arc<Grant>, PeerError> {
        if let Some(grant) = lock(&self.latest).clone().filter(|it| Instant::now() < it.renew_at) {
            return Ok(grant);
        }
        // The lock is not held meanwhile, or each caller would wait out a frozen Keystone in turn.
        let grant = Arc::new(self.log_in()?);
        *lock(&self.latest) = Some(Arc::clone(&grant));
        Ok(grant)
    }

    /// Has the next call log in again, as after a token was refused
    pub(super) fn forget(&self) {
        *lock(&self.latest) = None;
    }

    /// Returns the token that vouches for a user's. A peer would refuse one without that role.
    pub(super) fn voucher(&self) -> Result<Option<Token>, PeerError> {
        let grant = self.grant()?;
        Ok(grant.has_role("service").then(|| grant.token.clone()))
    }

    /// Returns a service's URL in the catalog
    pub(super) fn look_up(
        &self,
        kind: &str,
        wanted: &Endpoint,
    ) -> Result<Option<String>, PeerError> {
        if let Some(url) = self.grant()?.url_of(kind, wanted) {
            return Ok(Some(url));
        }
        // It may have been added since the login.
        self.forget();
        Ok(self.grant()?.url_of(kind, wanted))
    }

    fn log_in(&self) -> Result<Grant, PeerError> {
        let request = http::with_json(Request::post(&self.url), &self.login.to_request());
        let response = http::run(KEYSTONE, &self.agent, request.expect("the URL was checked"))?;
        let status = response.status();
        let token = response.headers().get("x-subject-token").and_then(|it| it.to_str().ok());
        let Some(token) = token.map(Token::new).filter(|_| status.is_success()) else {
            let cure = match status {
                StatusCode::UNAUTHORIZED => "check its user, password, project and domains",
                _ => "check that this is Keystone's URL",
            };
            warn!(url = self.url, %status, "the service's account cannot log in: {cure}");
            return Err(PeerError::Unavailable(KEYSTONE, "the service cannot log in".into()));
        };
        let Issued { token: details } = http::read_json(KEYSTONE, response)?;
        let life = (details.expires_at.0 - Timestamp::now().0).to_std().unwrap_or_default();
        Ok(Grant { token, details, renew_at: Instant::now() + GRANT_TIME_MAX.min(life / 2) })
    }
}
