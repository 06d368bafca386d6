//! JSON Web Tokens, with RabbitMQ's scopes.

mod claims;
mod issuer;
mod sign_in;

use std::collections::HashMap;
use std::sync::Arc;

use arneb_auth::Pass;
use arneb_rabbitmq_files::logins::Oauth2;
use jsonwebtoken::{Algorithm, DecodingKey, Validation, decode, decode_header};
use serde_json::Value;
use tracing::warn;

use crate::SetupError;
use issuer::{Issuer, Key};
pub use sign_in::{SignIn, Ticket};

pub(crate) struct Verifier {
    settings: Oauth2,
    /// Empty for any that fits the key
    algorithms: Vec<Algorithm>,
    fixed_keys: HashMap<String, Key>,
    issuer: Arc<Issuer>,
    pub(crate) sign_in: Option<Arc<SignIn>>,
}

impl Verifier {
    pub(crate) fn new(settings: &Oauth2) -> Result<Self, SetupError> {
        let algorithm = |name: &String| {
            name.parse().map_err(|_| {
                SetupError::about("auth_oauth2.algorithms", format_args!("Arneb has no {name:?}"))
            })
        };
        let fixed_key = |(id, path): &(String, std::path::PathBuf)| {
            let wrong = |problem: &dyn std::fmt::Display| {
                SetupError::about(
                    &format!("auth_oauth2.signing_keys.{id}"),
                    format_args!("{}: {problem}", path.display()),
                )
            };
            let pem = std::fs::read(path).map_err(|it| wrong(&it))?;
            let readers =
                [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
            let key = readers.iter().find_map(|read| read(&pem).ok());
            let key =
                key.ok_or_else(|| wrong(&"expected a public key of RSA, EC or Ed25519, as PEM"))?;
            Ok::<_, SetupError>((id.clone(), Key { key: key.into(), algorithm: None }))
        };
        let issuer = Arc::new(Issuer::new(settings)?);
        Ok(Self {
            settings: settings.clone(),
            algorithms: settings.algorithms.iter().map(algorithm).collect::<Result<_, _>>()?,
            fixed_keys: settings.signing_keys.iter().map(fixed_key).collect::<Result<_, _>>()?,
            sign_in: settings
                .console
                .clone()
                .map(|client| SignIn { client, issuer: issuer.clone() }.into()),
            issuer,
        })
    }

    /// `None` also for a password that is no token, which is for the next backend
    pub(crate) async fn verify(&self, token: &str) -> Option<Pass> {
        let header = decode_header(token).ok()?;
        let id = header.kid.or_else(|| self.settings.default_key.clone()).unwrap_or_default();
        let key = match self.fixed_keys.get(&id) {
            Some(key) => Some(key.clone()),
            None => self.issuer.key(&id).await,
        };
        let claims = key
            .ok_or("its key is unknown".into())
            .and_then(|key| self.check(token, header.alg, &key));
        let pass = claims.and_then(|claims| {
            claims::pass_of(&claims, &self.settings).ok_or("it names no user".into())
        });
        pass.inspect_err(|why| warn!("a token is refused: {why}")).ok()
    }

    fn check(&self, token: &str, algorithm: Algorithm, key: &Key) -> Result<Value, String> {
        let is_allowed = self.algorithms.is_empty() || self.algorithms.contains(&algorithm);
        if !is_allowed || key.algorithm.is_some_and(|own| own != algorithm) {
            return Err(format!("it is signed with {algorithm:?}"));
        }
        // This refuses an algorithm of another family than the key's, such as HS256 with a public key.
        let mut validation = Validation::new(algorithm);
        (validation.leeway, validation.validate_aud) = (0, self.settings.verify_aud);
        if self.settings.verify_aud {
            validation.set_audience(&[&self.settings.resource_server_id]);
            validation.set_required_spec_claims(&["exp", "aud"]);
        }
        let claims: Value =
            decode(token, &key.key, &validation).map_err(|it| it.to_string())?.claims;
        claims::check_start(&claims).map(|()| claims)
    }
}
