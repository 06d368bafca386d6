use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::Md5;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

const SALT_BYTES: usize = 4;

/// Why a login is refused. This is for the log: a client is told no more than that it was
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum LoginError {
    /// No such user, or not its password
    #[error("invalid credentials")]
    BadCredentials,
    /// The password was right, but the user is one of the loopback users
    #[error("this user can only connect from the broker's own machine")]
    NotLoopback,
}

/// The hash functions that RabbitMQ's definitions can name
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum HashAlgorithm {
    /// The default
    #[default]
    #[serde(rename = "rabbit_password_hashing_sha256")]
    Sha256,
    /// The other that RabbitMQ can be set to
    #[serde(rename = "rabbit_password_hashing_sha512")]
    Sha512,
    /// For users that were made by RabbitMQ before 3.6
    #[serde(rename = "rabbit_password_hashing_md5")]
    Md5,
}

impl HashAlgorithm {
    /// The salt, followed by the hash of salt and password
    fn salted(self, salt: &[u8], password: &[u8]) -> Vec<u8> {
        let input = [salt, password].concat();
        match self {
            Self::Sha256 => [salt, &Sha256::digest(input)].concat(),
            Self::Sha512 => [salt, &Sha512::digest(input)].concat(),
            Self::Md5 => [salt, &Md5::digest(input)].concat(),
        }
    }
}

/// A password as RabbitMQ stores it, so that users can move between the two
#[derive(Clone, PartialEq, Eq)]
pub struct PasswordHash {
    algorithm: HashAlgorithm,
    salted: Vec<u8>,
}

impl PasswordHash {
    /// Hashes a password with a new salt
    pub fn new(algorithm: HashAlgorithm, password: &[u8]) -> Self {
        let salt = getrandom::u32().expect("the system has a source of randomness").to_le_bytes();
        Self { algorithm, salted: algorithm.salted(&salt, password) }
    }

    /// Reads a `password_hash`, unless it is not base64 or has the wrong length for `algorithm`
    pub fn from_base64(algorithm: HashAlgorithm, text: &str) -> Option<Self> {
        let salted = BASE64_STANDARD.decode(text).ok()?;
        (salted.len() == algorithm.salted(&[0; SALT_BYTES], b"").len())
            .then_some(Self { algorithm, salted })
    }

    /// The inverse of [`Self::as_bytes`]
    pub fn from_bytes(algorithm: HashAlgorithm, salted: &[u8]) -> Self {
        Self { algorithm, salted: salted.into() }
    }

    /// The salt, followed by the hash
    pub fn as_bytes(&self) -> &[u8] {
        &self.salted
    }

    /// The `password_hash` of definitions
    pub fn to_base64(&self) -> String {
        BASE64_STANDARD.encode(&self.salted)
    }

    /// The `hashing_algorithm` of definitions
    pub fn algorithm(&self) -> HashAlgorithm {
        self.algorithm
    }

    /// Whether this is the hash of `password`. As in RabbitMQ, an empty one never is
    pub fn verify(&self, password: &[u8]) -> bool {
        let salt = self.salted.get(..SALT_BYTES).unwrap_or_default();
        bool::from(self.algorithm.salted(salt, password).ct_eq(&self.salted))
            && !password.is_empty()
    }
}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PasswordHash").field("algorithm", &self.algorithm).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_of_rabbitmqs_manual_verifies() {
        let text = "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR";
        let hash = PasswordHash::from_base64(HashAlgorithm::Sha256, text).unwrap();
        assert!(hash.verify(b"test12"));
        assert!(!hash.verify(b"test13"));
        assert_eq!(PasswordHash::from_base64(HashAlgorithm::Sha512, text), None);
    }
}
