//! The certificate that one end shows, with its key.

use std::path::Path;
use std::sync::Arc;

use rustls::sign::{CertifiedKey, SingleCertAndKey};

use super::error::{KEY_KINDS, certificate_fault};
use super::pem::Pem;
use super::provider;
use crate::TlsError;

/// A chain of certificates and the private key of the first, which are known to be of use together
pub struct Identity(pub(super) CertifiedKey);

impl Identity {
    /// Reads and checks two PEM files, which may be the same. This blocks
    pub fn load(certificate: &Path, key: &Path) -> Result<Self, TlsError> {
        Self::parse(&Pem::read(certificate)?, &Pem::read(key)?)
    }

    pub(super) fn parse(certificate: &Pem, key: &Pem) -> Result<Self, TlsError> {
        let chain = certificate.certificates()?;
        let signer =
            provider().key_provider.load_private_key(key.private_key()?).map_err(|_| {
                key.error(format!(
                "the key must be {KEY_KINDS}, and not of another kind, such as P-521. Make a new \
                 one with `openssl genpkey -algorithm RSA`, and get a certificate for it"
            ))
            })?;
        let identity = CertifiedKey::new(chain, signer);
        match identity.keys_match() {
            Ok(()) => Ok(Self(identity)),
            Err(rustls::Error::InconsistentKeys(_)) => Err(key.error(format!(
                "it is not the key of the first certificate in {}",
                certificate.path.display()
            ))),
            Err(error) => Err(certificate.error(match certificate_fault(&error) {
                Some(fault) => format!("its first certificate {fault}"),
                None => format!("its first certificate is not valid X.509 ({error})"),
            })),
        }
    }

    pub(super) fn into_resolver(self) -> Arc<SingleCertAndKey> {
        Arc::new(self.0.into())
    }
}
