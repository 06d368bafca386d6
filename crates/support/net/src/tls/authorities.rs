//! Whose signature makes a peer's certificate trusted.

use std::path::Path;

use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, TrustAnchor};

use super::error::KEY_KINDS;
use super::pem::Pem;
use super::provider;
use crate::TlsError;

/// The certificate authorities that one end trusts
pub struct Authorities {
    certificates: Vec<CertificateDer<'static>>,
    /// Those of `certificates` that can be parsed
    pub(super) roots: RootCertStore,
    is_of_system: bool,
}

impl Authorities {
    /// Reads those in a PEM file, or with `None` the system's. This blocks
    ///
    /// A file is refused unless it holds an authority whose signatures can be checked.
    pub fn load(file: Option<&Path>) -> Result<Self, TlsError> {
        file.map_or_else(|| Ok(Self::of_system()), |path| Self::parse(&Pem::read(path)?))
    }

    /// Reads the system's, or those that `SSL_CERT_FILE` names. This blocks
    pub fn of_system() -> Self {
        Self { is_of_system: true, ..Self::new(rustls_native_certs::load_native_certs().certs) }
    }

    /// Whether no certificate could be trusted, as on a system that has no authorities installed
    pub fn is_empty(&self) -> bool {
        self.roots.is_empty()
    }

    /// The certificates that the user has named in a file; none if these are the system's
    pub fn named(&self) -> &[CertificateDer<'static>] {
        if self.is_of_system { &[] } else { &self.certificates }
    }

    /// The set-up for an HTTPS client that trusts these
    #[cfg(feature = "ureq")]
    pub fn to_ureq_config(&self) -> ureq::tls::TlsConfig {
        use ureq::tls::{Certificate, RootCerts, TlsConfig};

        let roots = self.certificates.iter().map(|root| Certificate::from_der(root).to_owned());
        TlsConfig::builder()
            .root_certs(RootCerts::Specific(Vec::from_iter(roots).into()))
            .unversioned_rustls_crypto_provider(provider())
            .build()
    }

    pub(super) fn parse(file: &Pem) -> Result<Self, TlsError> {
        let authorities = Self::new(file.certificates()?);
        if authorities.is_empty() {
            return Err(file.error("no certificate in it is valid X.509"));
        }
        // A bundle may well have a few that are of no use, beside the one that matters.
        if !authorities.roots.roots.iter().any(has_usable_key) {
            return Err(file.error(format!(
                "an authority's key must be {KEY_KINDS}, and not of another kind, such as P-521. \
                 Use an authority that has such a key"
            )));
        }
        Ok(authorities)
    }

    fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        Self { certificates, roots, is_of_system: false }
    }
}

fn has_usable_key(authority: &TrustAnchor<'_>) -> bool {
    // The key's description begins with its kind, behind a tag and a length of one byte each.
    let kind = authority.subject_public_key_info.get(2..).unwrap_or_default();
    let algorithms = provider().signature_verification_algorithms.all;
    algorithms.iter().any(|algorithm| kind.starts_with(&algorithm.public_key_alg_id()))
}
