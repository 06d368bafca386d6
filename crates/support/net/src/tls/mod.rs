//! Every set-up of TLS that Arneb has.

pub(crate) mod authorities;
pub(crate) mod ciphers;
pub(crate) mod client;
#[cfg(feature = "server")]
pub(crate) mod cluster;
pub(crate) mod error;
pub(crate) mod identity;
mod pem;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
#[cfg(feature = "server")]
pub(crate) mod server;

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is Arneb's provider")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
