//! What an issuer publishes: its endpoints and its keys.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arneb_rabbitmq_files::logins::Oauth2;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey};
use parking_lot::Mutex;
use serde_json::Value;
use url::Url;

use crate::guard::Guard;
use crate::web::{Web, parse_url};
use crate::{Outage, SetupError};

/// Anybody can send a token with an unknown key, so that fetches the keys this often at most
const REFETCH_PAUSE: Duration = Duration::from_secs(1);
/// A key that the issuer has withdrawn works for about this long
const KEYS_AGE_MAX: Duration = Duration::from_mins(5);

#[derive(Clone)]
pub(super) struct Key {
    pub(super) key: Arc<DecodingKey>,
    /// The only one that it is for, if its issuer says
    pub(super) algorithm: Option<Algorithm>,
}

pub(super) struct Issuer {
    pub(super) guard: Guard,
    pub(super) web: Web,
    discovery_url: Option<Url>,
    /// Those that are set, by their names in the issuer's description
    endpoints: HashMap<&'static str, Url>,
    keys: Mutex<HashMap<String, Key>>,
    /// When the keys were last asked for. Whoever asks holds the lock
    fetched_at: tokio::sync::Mutex<Option<Instant>>,
}

/// Whoever could change keys on their way could make any token
fn secure_url(text: &str) -> Result<Url, &'static str> {
    let url = parse_url(text)?;
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|it| it.is_loopback());
    (url.scheme() == "https" || is_local)
        .then_some(url)
        .ok_or("it must be https, unless it is on this machine")
}

impl Issuer {
    pub(super) fn new(settings: &Oauth2) -> Result<Self, SetupError> {
        let url = |name: &str, text: &Option<String>| {
            text.as_deref()
                .map(secure_url)
                .transpose()
                .map_err(|it| SetupError::about(&format!("auth_oauth2.{name}"), it))
        };
        let mut endpoints = HashMap::new();
        for (name, text) in [
            ("jwks_uri", &settings.jwks_uri),
            ("authorization_endpoint", &settings.authorization_endpoint),
            ("token_endpoint", &settings.token_endpoint),
        ] {
            endpoints.extend(url(name, text)?.map(|url| (name, url)));
        }
        Ok(Self {
            guard: Guard::new("the OAuth 2 issuer", None),
            web: Web::new(&settings.tls)?,
            discovery_url: url("issuer", &settings.discovery_url)?,
            endpoints,
            keys: Mutex::default(),
            fetched_at: Default::default(),
        })
    }

    pub(super) async fn endpoint(&self, name: &str) -> Result<Url, Outage> {
        if let Some(url) = self.endpoints.get(name) {
            return Ok(url.clone());
        }
        let unknown = || Outage(format!("its {name} is unknown"));
        let description = self.get_json(self.discovery_url.as_ref().ok_or_else(unknown)?).await?;
        secure_url(description[name].as_str().ok_or_else(unknown)?)
            .map_err(|it| Outage(format!("its {name}: {it}")))
    }

    async fn get_json(&self, url: &Url) -> Result<Value, Outage> {
        serde_json::from_slice(&self.web.get(url, &[]).await?).map_err(Outage::of)
    }

    /// A key that is known never waits for the issuer
    pub(super) async fn key(self: &Arc<Self>, id: &str) -> Option<Key> {
        if self.discovery_url.is_none() && !self.endpoints.contains_key("jwks_uri") {
            return None;
        }
        let known = || self.keys.lock().get(id).cloned();
        if let Some(key) = known() {
            if self
                .fetched_at
                .try_lock()
                .is_ok_and(|at| at.is_some_and(|at| at.elapsed() >= KEYS_AGE_MAX))
            {
                let issuer = self.clone();
                tokio::spawn(async move { issuer.refresh().await });
            }
            return Some(key);
        }
        self.refresh().await;
        known()
    }

    /// The keys stay as they are if the issuer fails
    async fn refresh(&self) {
        let mut fetched_at = self.fetched_at.lock().await;
        if fetched_at.is_some_and(|at| at.elapsed() < REFETCH_PAUSE) {
            return;
        }
        let fetching = async {
            let set = self.get_json(&self.endpoint("jwks_uri").await?).await?;
            let keys = set["keys"]
                .as_array()
                .ok_or_else(|| Outage("its jwks_uri lists no keys".into()))?;
            Ok(keys.iter().filter_map(signing_key).collect())
        };
        if let Ok(keys) = self.guard.run(fetching).await {
            *self.keys.lock() = keys;
        }
        *fetched_at = Some(Instant::now());
    }
}

/// `None` for one that is for encrypting, of an unknown kind, or a shared secret, which is none once it is published
fn signing_key(json: &Value) -> Option<(String, Key)> {
    let jwk: Jwk = serde_json::from_value(json.clone()).ok()?;
    let is_for_signing =
        jwk.common.public_key_use.as_ref().is_none_or(|it| *it == PublicKeyUse::Signature);
    if !is_for_signing || matches!(jwk.algorithm, AlgorithmParameters::OctetKey(_)) {
        return None;
    }
    let algorithm = json["alg"].as_str().map(str::parse).transpose().ok()?;
    let key = DecodingKey::from_jwk(&jwk).ok()?.into();
    Some((jwk.common.key_id.unwrap_or_default(), Key { key, algorithm }))
}
