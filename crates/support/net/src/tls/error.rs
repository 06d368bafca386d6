//! Says in plain words why a certificate or a key is of no use, and what to do about it.

use std::io;
use std::path::{Path, PathBuf};

use rustls::CertificateError;

/// The kinds of key that the provider signs with
pub(super) const KEY_KINDS: &str = "RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519";

/// A file that TLS cannot use
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot use {} for TLS: {problem}", path.display())]
pub struct TlsError {
    /// The file
    pub path: PathBuf,
    /// What is wrong with it, and the cure. It never quotes the file
    pub problem: String,
}

impl TlsError {
    pub(super) fn new(path: &Path, problem: impl ToString) -> Self {
        Self { path: path.into(), problem: problem.to_string() }
    }
}

/// Rewords the error of a handshake if rustls names the fault of the peer's certificate only by a code
///
/// Any other error is returned as it is.
pub fn explain_handshake(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()).and_then(certificate_fault) {
        Some(fault) => io::Error::new(error.kind(), format!("the peer's certificate {fault}")),
        None => error,
    }
}

/// Goes on from "the certificate"
pub(super) fn certificate_fault(error: &rustls::Error) -> Option<String> {
    let rustls::Error::InvalidCertificate(error) = error else { return None };
    match error {
        CertificateError::Other(other) => match other.0.downcast_ref()? {
            webpki::Error::UnsupportedCertVersion => Some(
                "is of X.509 version 1, and must be of version 3. Have it signed again with an \
                 extension, such as the subjectAltName that names its host"
                    .into(),
            ),
            webpki::Error::CaUsedAsEndEntity => Some(
                "is marked as an authority's. Have that authority sign one for the peer, or make \
                 it again with basicConstraints=CA:FALSE"
                    .into(),
            ),
            _ => None,
        },
        CertificateError::UnsupportedSignatureAlgorithmContext { .. }
        | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            Some(format!(
                "has a signature that cannot be checked, such as one with SHA-1 or a P-521 key. \
                 Have it signed with SHA-256, by an authority whose key is {KEY_KINDS}"
            ))
        }
        _ => None,
    }
}
