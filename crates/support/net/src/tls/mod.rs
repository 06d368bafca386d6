//! Every set-up of TLS that Arneb has.

#[cfg(feature = "server")]
pub(crate) mod cluster;
#[cfg(feature = "server")]
pub(crate) mod server;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;

/// A file that TLS cannot use
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot use {} for TLS: {problem}", path.display())]
pub struct TlsError {
    path: PathBuf,
    problem: String,
}

impl TlsError {
    fn new(path: &Path, problem: impl ToString) -> Self {
        Self { path: path.into(), problem: problem.to_string() }
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is Arneb's provider")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
