//! Barbican, which has the keys of encrypted volumes. A key is made with its user's token, so that
//! their project owns it and Nova can read it for them.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::{Method, StatusCode};
use serde_json::{Value, json};

use super::http::{self, Peer, Tokens};
use super::seal::Seal;
use super::{PeerError, SealedToken, Token};
use crate::random;

const BARBICAN: &str = "Barbican";
const OCTETS: &str = "application/octet-stream";
const KEY_BYTES_MAX: usize = 64;

pub(crate) struct Barbican {
    peer: Peer,
    seal: Arc<Seal>,
}

/// What opens a LUKS header. It has no `Debug`, so that it reaches no log.
pub(crate) struct Passphrase(String);

impl Passphrase {
    pub(crate) fn reveal(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl Barbican {
    pub(super) fn new(peer: Peer, seal: Arc<Seal>) -> Self {
        Self { peer, seal }
    }

    /// Returns a user's token in a form that a row may hold, and that is good for this key alone
    pub(crate) fn seal(&self, user: &Token, key_id: &str) -> SealedToken {
        self.seal.close(user, &purpose(key_id))
    }

    /// Returns the id of a new key
    pub(crate) fn create(&self, bits: usize, user: Token) -> Result<String, PeerError> {
        let key = BASE64_STANDARD.encode(&random::<KEY_BYTES_MAX>()[..bits / 8]);
        let fields = json!({
            "algorithm": "aes",
            "bit_length": bits,
            "secret_type": "symmetric",
            "payload": key,
            "payload_content_type": OCTETS,
            "payload_content_encoding": "base64",
        });
        let request = self.peer.request(Method::POST, &self.url("")?, &self.tokens(Some(user))?);
        let response = self.peer.found(self.peer.send(request, Some(&fields))?)?;
        let answer: Value = http::read_json(BARBICAN, response)?;
        let id = answer["secret_ref"].as_str().and_then(|url| url.rsplit('/').next());
        id.filter(|id| uuid::Uuid::try_parse(id).is_ok())
            .map(String::from)
            .ok_or_else(not_understood)
    }

    pub(crate) fn passphrase(
        &self,
        key_id: &str,
        token: &SealedToken,
    ) -> Result<Passphrase, PeerError> {
        let tokens = self.tokens(self.seal.open(token, &purpose(key_id)))?;
        let request =
            self.peer.request(Method::GET, &self.url(&format!("{key_id}/payload"))?, &tokens);
        let mut response =
            self.peer.found(self.peer.send(request.header("accept", OCTETS), None)?)?;
        let key = response.body_mut().with_config().limit(2 * KEY_BYTES_MAX as u64).read_to_vec();
        // Nova and os-brick make the passphrase in this way.
        Ok(Passphrase(hex::encode(
            key.ok().filter(|it| !it.is_empty()).ok_or_else(not_understood)?,
        )))
    }

    /// Succeeds if the key is gone already
    pub(crate) fn delete(&self, key_id: &str, token: &SealedToken) -> Result<(), PeerError> {
        let url = self.url(key_id)?;
        let delete = |tokens| {
            self.peer.send(self.peer.request(Method::DELETE, &url, &tokens), None).map(drop)
        };
        match delete(self.tokens(self.seal.open(token, &purpose(key_id)))?) {
            Err(PeerError::Refused(_, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) => {
                delete(self.peer.as_service()?)
            }
            outcome => outcome,
        }
    }

    fn tokens(&self, user: Option<Token>) -> Result<Tokens, PeerError> {
        let service = self.peer.session.as_ref().map(|it| it.voucher()).transpose()?.flatten();
        Ok(Tokens { user, service })
    }

    fn url(&self, rest: &str) -> Result<String, PeerError> {
        Ok(format!("{}/v1/secrets/{rest}", self.peer.url()?.trim_end_matches("/v1")))
    }
}

/// A user can choose an image's id, so a key's must not pass for one
fn purpose(key_id: &str) -> String {
    format!("key {key_id}")
}

fn not_understood() -> PeerError {
    PeerError::Unavailable(BARBICAN, "its answer was not understood".into())
}
