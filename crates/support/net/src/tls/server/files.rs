//! From PEM files to something that shakes hands.

use std::sync::Arc;
use std::time::SystemTime;

use rustls::crypto::CryptoProvider;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{ServerConfig, SupportedCipherSuite};
use tokio_rustls::TlsAcceptor;
use x509_cert::der::Decode;
use x509_cert::time::Time;

use super::{Certificate, ServerTlsConfig};
use crate::tls::pem::Pem;
use crate::tls::provider;
use crate::{Authorities, Identity, TlsError};

const NO_CIPHER: &str =
    "none of the chosen ciphers works with this kind of key in one of the chosen versions";

/// The files, parsed and checked
pub(super) struct Serving {
    pub(super) acceptor: TlsAcceptor,
    pub(super) expires_at: Time,
}

/// The files, as they were read
#[derive(PartialEq)]
pub(super) struct Contents {
    certificate: Pem,
    key: Pem,
    authorities: Option<Pem>,
}

impl Contents {
    pub(super) fn read(config: &ServerTlsConfig) -> Result<Self, TlsError> {
        let clients = config.clients.as_ref();
        Ok(Self {
            certificate: Pem::read(&config.certificate)?,
            key: Pem::read(&config.key)?,
            authorities: clients.map(|it| Pem::read(&it.authorities)).transpose()?,
        })
    }
}

impl Serving {
    pub(super) fn new(config: &ServerTlsConfig, contents: &Contents) -> Result<Self, TlsError> {
        let identity = Identity::parse(&contents.certificate, &contents.key)?;
        let own = Certificate::from_der(&identity.0.cert[0])
            .map_err(|error| contents.certificate.error(error))?;
        let verifier = match config.clients.as_ref().zip(contents.authorities.as_ref()) {
            None => WebPkiClientVerifier::no_client_auth(),
            Some((clients, file)) => client_verifier(file, clients.is_required)?,
        };
        let provider = chosen_ciphers(config, &identity);
        let versions = config.versions.iter().map(|version| version.to_rustls());
        let has_cipher =
            |version: &_| provider.cipher_suites.iter().any(|it| it.version() == *version);
        let versions = Vec::from_iter(versions.filter(has_cipher));
        let mut server = ServerConfig::builder_with_provider(provider.into())
            .with_protocol_versions(&versions)
            .map_err(|_| contents.key.error(NO_CIPHER))?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(identity.into_resolver());
        // A client that resumed a session would not have its certificate checked again.
        server.session_storage = Arc::new(NoServerSessionStorage {});
        server.send_tls13_tickets = 0;
        server.ignore_client_order = !config.ciphers.is_empty();
        let expires_at = own.tbs_certificate().validity().not_after;
        Ok(Self { acceptor: Arc::new(server).into(), expires_at })
    }

    pub(super) fn has_expired(&self) -> bool {
        self.expires_at.to_system_time() < SystemTime::now()
    }
}

/// With those of the chosen ciphers that work with this kind of key
fn chosen_ciphers(config: &ServerTlsConfig, identity: &Identity) -> CryptoProvider {
    let mut provider = CryptoProvider::clone(&provider());
    let suites = &mut provider.cipher_suites;
    suites.retain(|suite| suite.usable_for_signature_algorithm(identity.0.key.algorithm()));
    if !config.ciphers.is_empty() {
        let rank = |it: &SupportedCipherSuite| {
            config.ciphers.iter().position(|cipher| cipher.suite == it.suite())
        };
        suites.retain(|suite| rank(suite).is_some());
        suites.sort_by_key(rank);
    }
    provider
}

fn client_verifier(file: &Pem, is_required: bool) -> Result<Arc<dyn ClientCertVerifier>, TlsError> {
    let authorities = Authorities::parse(file)?;
    // A reload must not quietly turn one authority's clients away.
    if authorities.roots.len() < authorities.named().len() {
        return Err(file.error("a certificate in it is not valid X.509"));
    }
    let strict = WebPkiClientVerifier::builder_with_provider(authorities.roots.into(), provider());
    let verifier = if is_required { strict } else { strict.allow_unauthenticated() };
    verifier.build().map_err(|error| file.error(error))
}
