//! Checking tokens. A token may validate itself, so the service needs no account of its own.
//!
//! Nova sends its own token as `X-Service-Token` beside the user's. As in keystonemiddleware, one
//! that is not valid gets 401, and one with the role `service` vouches for a user's token that has
//! expired or has access rules.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arneb_net::{Authorities, explain_handshake};
use arneb_rpc::{BoxError, Timestamp};
use hyper::StatusCode;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::sync::Semaphore;
use tracing::warn;
use ureq::Agent;

use super::auth::{Caller, Role, unauthorized};
use super::fault::{Fault, Result};
use crate::{Error, lock, peers};

/// How long a revoked token may still work
const CACHE_TIME: Duration = Duration::from_secs(30);
const CACHED_TOKENS_MAX: usize = 10_000;
const CHECKS_AT_ONCE: usize = 16;
const TOKEN_BYTES_MAX: usize = 8192;
const WRONG_URL: &str = "check that this is Keystone's URL";
const SERVICE_ROLE: &str = "service";

pub(super) struct Keystone {
    /// Ends in `/v3`
    url: String,
    agent: Agent,
    checks: Arc<Semaphore>,
    /// What Keystone said of each token, and until when that may be believed
    cache: Mutex<HashMap<CacheKey, (Arc<Token>, Timestamp)>>,
}

#[derive(PartialEq, Eq, Hash)]
struct CacheKey {
    token: String,
    /// A token that passed beside a service's may not pass alone
    is_vouched_for: bool,
}

#[derive(Deserialize)]
struct Validation {
    token: Token,
}

#[derive(Deserialize)]
struct Token {
    expires_at: Timestamp,
    user: Identified,
    project: Option<Identified>,
    #[serde(default)]
    roles: Vec<Named>,
}

#[derive(Deserialize)]
struct Identified {
    id: String,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

impl Token {
    fn has_role(&self, role: &str) -> bool {
        self.roles.iter().any(|it| it.name.eq_ignore_ascii_case(role))
    }
}

impl Keystone {
    pub(super) fn new(url: &str, ca_file: Option<&Path>) -> Result<Self, Error> {
        let url = peers::keystone_url(url)?;
        let authorities =
            url.starts_with("https").then(|| Authorities::load(ca_file)).transpose()?;
        let agent = peers::agent(authorities.as_ref());
        let checks = Semaphore::new(CHECKS_AT_ONCE).into();
        Ok(Self { url, agent, checks, cache: Mutex::default() })
    }

    pub(super) fn url(&self) -> &str {
        &self.url
    }

    pub(super) async fn identify(
        &self,
        token: &str,
        service_token: Option<&str>,
    ) -> Result<Caller> {
        let voucher = match service_token {
            Some(it) => self.look_up(it, None).await?.has_role(SERVICE_ROLE).then_some(it),
            None => None,
        };
        let token = self.look_up(token, voucher).await?;
        let project = token.project.as_ref();
        let project =
            project.ok_or_else(|| Fault::forbidden("The token must be scoped to a project."))?;
        let role = Role::ALL.into_iter().rfind(|role| token.has_role(role.name()));
        let role = role.ok_or_else(|| {
            Fault::forbidden("The token has none of the roles reader, member and admin.")
        })?;
        let (user_id, project_id) = (token.user.id.clone(), project.id.clone());
        Ok(Caller { user_id, project_id, role, is_service: voucher.is_some() })
    }

    /// Asks the cache, and then Keystone. `voucher` is a valid token with the role `service`.
    async fn look_up(&self, token: &str, voucher: Option<&str>) -> Result<Arc<Token>> {
        if token.len() > TOKEN_BYTES_MAX {
            return Err(unauthorized());
        }
        let key = CacheKey { token: token.into(), is_vouched_for: voucher.is_some() };
        let now = Timestamp::now();
        if let Some((known, _)) = lock(&self.cache).get(&key).filter(|(_, until)| now < *until) {
            return Ok(Arc::clone(known));
        }
        let validated = self.validate(token, voucher).await.map_err(|error| {
            warn!(url = self.url, %error, "cannot check a token with Keystone");
            Fault::unavailable("The Keystone service is temporarily unavailable.")
        });
        let validated = Arc::new(validated?.ok_or_else(unauthorized)?);

        let until = Timestamp(now.0 + CACHE_TIME);
        let until = if key.is_vouched_for { until } else { until.min(validated.expires_at) };
        let mut cache = lock(&self.cache);
        if cache.len() >= CACHED_TOKENS_MAX {
            cache.clear();
        }
        cache.insert(key, (Arc::clone(&validated), until));
        Ok(validated)
    }

    /// Returns `None` if Keystone does not honour the token
    async fn validate(
        &self,
        token: &str,
        voucher: Option<&str>,
    ) -> Result<Option<Token>, BoxError> {
        let request = self.agent.get(format!("{}/auth/tokens?nocatalog", self.url));
        let request = match voucher {
            Some(voucher) => request
                .header("X-Auth-Token", voucher)
                .query("allow_expired", "1")
                // Without it Keystone refuses a token that has access rules. They limit what the
                // user may ask of that service, and not what the service then needs of this one.
                .header("OpenStack-Identity-Access-Rules", "1"),
            None => request.header("X-Auth-Token", token),
        };
        let request = request.header("X-Subject-Token", token);
        let permit = Arc::clone(&self.checks).acquire_owned().await?;
        let (url, checks_itself) = (self.url.clone(), voucher.is_none());
        let check = move || {
            // The check goes on if its client hangs up, and must count until it ends.
            let _permit = permit;
            let mut response =
                request.call().map_err(|error| explain_handshake(error.into_io()))?;
            let body = response.body_mut().read_to_vec()?;
            match response.status() {
                StatusCode::OK => Ok(Some(serde_json::from_slice::<Validation>(&body)?.token)),
                // Keystone refuses a token that validates itself with 401, before it looks for it.
                StatusCode::NOT_FOUND if checks_itself => {
                    if serde_json::from_slice::<IgnoredAny>(&body).is_err() {
                        return Err(format!("it answered 404: {WRONG_URL}").into());
                    }
                    warn!(url, "a token's check was answered with 404: {WRONG_URL}");
                    Ok(None)
                }
                StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => {
                    Ok(None)
                }
                status => Err(format!("it answered {status}").into()),
            }
        };
        tokio::task::spawn_blocking(check).await?
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn check_keeps_its_turn_when_its_client_hangs_up() {
        let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let keystone =
            Keystone::new(&format!("http://{}", silent.local_addr().unwrap()), None).unwrap();
        let _unanswered = tokio::select! {
            _ = keystone.identify("token", None) => panic!("nobody has answered"),
            accepted = silent.accept() => accepted.unwrap(),
        };
        assert_eq!(keystone.checks.available_permits(), CHECKS_AT_ONCE - 1);
    }
}
