//! A user's token, and how it is kept for an operation that outlasts its request.
//!
//! The database holds it only sealed, with a key that is derived from the secret of the service's
//! account. Every part that has the account can open it, also after a restart, and a reader of the
//! database or of its backups cannot. Without an account the key is random, and ends with the
//! process.

use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::pbkdf2::{self, PBKDF2_HMAC_SHA256};
use serde::{Deserialize, Serialize};

use crate::random;

/// Makes it slow to try passwords against a sealed token
const DERIVATION_ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).unwrap();
const SALT: &[u8] = b"arneb-volume sealed token";

/// It has neither `Debug` nor `Serialize`, so that it reaches no log and no row by mistake
#[derive(Clone)]
pub(crate) struct Token(Arc<str>);

impl Token {
    pub(crate) fn new(text: &str) -> Self {
        Self(text.into())
    }

    pub(super) fn reveal(&self) -> &str {
        &self.0
    }
}

/// Base64 of a nonce and the encrypted token
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SealedToken(String);

pub(super) struct Seal {
    secret: Option<String>,
    key: OnceLock<LessSafeKey>,
}

impl Seal {
    pub(super) fn new(secret: Option<String>) -> Self {
        Self { secret, key: OnceLock::new() }
    }

    /// Derives the key, so that the first request need not
    pub(super) fn prepare(&self) -> &LessSafeKey {
        self.key.get_or_init(|| {
            let mut key: [u8; 32] = random();
            if let Some(secret) = &self.secret {
                let secret = secret.as_bytes();
                pbkdf2::derive(PBKDF2_HMAC_SHA256, DERIVATION_ROUNDS, SALT, secret, &mut key);
            }
            LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &key).expect("it has 32 bytes"))
        })
    }

    /// The token opens only for this image, so it is of no use in another row
    pub(super) fn close(&self, token: &Token, image_id: &str) -> SealedToken {
        let (nonce, mut bytes) = (random(), token.reveal().as_bytes().to_vec());
        let (unique, purpose) = (Nonce::assume_unique_for_key(nonce), Aad::from(image_id));
        let sealed = self.prepare().seal_in_place_append_tag(unique, purpose, &mut bytes);
        sealed.expect("a token is short enough");
        SealedToken(BASE64_STANDARD.encode([&nonce[..], &bytes].concat()))
    }

    /// Returns `None` if it was sealed with another key
    pub(super) fn open(&self, sealed: &SealedToken, image_id: &str) -> Option<Token> {
        let mut bytes = BASE64_STANDARD.decode(&sealed.0).ok()?;
        let (nonce, rest) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let token = self.prepare().open_in_place(nonce, Aad::from(image_id), rest).ok()?;
        str::from_utf8(token).ok().map(Token::new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn token_opens_only_with_the_same_secret_and_for_the_same_image() {
        let with = |secret: &str| Seal::new(Some(secret.into()));
        let (sealed, later) = (with("secret").close(&Token::new("gAAAA"), "image"), with("secret"));
        assert_eq!(later.open(&sealed, "image").unwrap().reveal(), "gAAAA");
        assert!(later.open(&sealed, "other image").is_none());
        assert!(later.open(&SealedToken("AAAA".into()), "image").is_none());
        assert!(with("guess").open(&sealed, "image").is_none());

        let sealed = Seal::new(None).close(&Token::new("gAAAA"), "image");
        assert!(Seal::new(None).open(&sealed, "image").is_none());
    }
}
