//! From PEM files to something that shakes hands.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{InconsistentKeys, RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;
use x509_cert::der::Decode;
use x509_cert::time::Time;

use super::{Certificate, ClientCertificates, ServerTlsConfig};
use crate::tls::{TlsError, provider};

/// Several times a system's whole bundle of authorities
const FILE_BYTES_MAX: u64 = 1 << 20;

/// The files, parsed and checked
pub(super) struct Serving {
    pub(super) acceptor: TlsAcceptor,
    pub(super) expires_at: Time,
}

/// The files, as they were read
#[derive(PartialEq)]
pub(super) struct Contents {
    certificate: Vec<u8>,
    key: Vec<u8>,
    authorities: Option<Vec<u8>>,
}

impl Contents {
    pub(super) fn read(config: &ServerTlsConfig) -> Result<Self, TlsError> {
        Ok(Self {
            certificate: read(&config.certificate)?,
            key: read(&config.key)?,
            authorities: config.clients.as_ref().map(|it| read(&it.authorities)).transpose()?,
        })
    }
}

fn read(path: &Path) -> Result<Vec<u8>, TlsError> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)) {
        Err(error) => Err(TlsError::new(path, error)),
        Ok(len) if len as u64 > FILE_BYTES_MAX => {
            Err(TlsError::new(path, "it is larger than 1 MiB"))
        }
        // Behind a byte order mark, the first block would be skipped as a comment.
        Ok(_) => Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into()),
    }
}

/// At least one. The parser's own error is dropped, since it may quote a line of a key
fn certificates(path: &Path, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    let all = all.filter(|all| !all.is_empty());
    all.ok_or_else(|| TlsError::new(path, "expected whole certificates in PEM form"))
}

impl Serving {
    pub(super) fn new(config: &ServerTlsConfig, contents: &Contents) -> Result<Self, TlsError> {
        let chain = certificates(&config.certificate, &contents.certificate)?;
        let own = Certificate::from_der(&chain[0])
            .map_err(|error| TlsError::new(&config.certificate, error))?;
        let key = PrivateKeyDer::from_pem_slice(&contents.key).map_err(|_| {
            TlsError::new(&config.key, "expected a private key in PEM form, with no passphrase")
        })?;
        let provider = provider();
        let verifier = match config.clients.as_ref().zip(contents.authorities.as_ref()) {
            None => WebPkiClientVerifier::no_client_auth(),
            Some((ClientCertificates { authorities: path, is_required, .. }, pem)) => {
                let mut roots = RootCertStore::empty();
                for authority in certificates(path, pem)? {
                    roots.add(authority).map_err(|error| TlsError::new(path, error))?;
                }
                let strict =
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
                let verifier = if *is_required { strict } else { strict.allow_unauthenticated() };
                verifier.build().map_err(|error| TlsError::new(path, error))?
            }
        };
        let server = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("ring serves them")
            .with_client_cert_verifier(verifier);
        let mut server = server.with_single_cert(chain, key).map_err(|error| match error {
            rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch) => {
                let first = config.certificate.display();
                let problem = format!("it is not the key of the first certificate in {first}");
                TlsError::new(&config.key, problem)
            }
            rustls::Error::InvalidCertificate(_) => TlsError::new(&config.certificate, error),
            _ => TlsError::new(&config.key, error),
        })?;
        // A client that resumed a session would not have its certificate checked again.
        server.session_storage = Arc::new(NoServerSessionStorage {});
        server.send_tls13_tickets = 0;
        let expires_at = own.tbs_certificate().validity().not_after;
        Ok(Self { acceptor: Arc::new(server).into(), expires_at })
    }

    pub(super) fn has_expired(&self) -> bool {
        self.expires_at.to_system_time() < SystemTime::now()
    }
}
