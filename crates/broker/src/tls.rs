//! A server certificate that can be replaced while clients are connected.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{InconsistentKeys, ProtocolVersion, RootCertStore, ServerConfig, ServerConnection};
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tracing::{info, warn};
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::ext::pkix::name::DirectoryString;
use x509_cert::name::Name;
use x509_cert::time::Time;

use crate::signal::lock;

/// Several times a system's whole bundle of authorities
const FILE_BYTES_MAX: u64 = 1 << 20;

/// Only to read names and dates: whether a certificate is valid is for rustls to say
type Certificate = CertificateInner<Raw>;

/// The PEM files that TLS is served from
#[derive(Clone, Debug)]
pub struct TlsConfig {
    /// The server's certificate, followed by any intermediate ones
    pub certificate: PathBuf,
    /// Its private key
    pub key: PathBuf,
    /// `None` if clients are not asked for a certificate
    pub clients: Option<ClientCertificates>,
}

/// What is asked of clients
#[derive(Clone, Debug)]
pub struct ClientCertificates {
    /// The authorities, one of which must have signed a client's certificate
    pub authorities: PathBuf,
    /// Whether a client without a certificate is turned away
    pub is_required: bool,
    /// `None` if a certificate is not enough to log in
    pub login_from: Option<LoginFrom>,
}

/// The part of a client's certificate that names its user, for the mechanism `EXTERNAL`
#[derive(Clone, Copy, Debug)]
pub enum LoginFrom {
    /// The whole subject, as RFC 4514 writes it
    DistinguishedName,
    /// The subject's `CN`, if it has exactly one
    CommonName,
}

/// What a TLS handshake has agreed on
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TlsSession {
    /// `tlsv1.2` or `tlsv1.3`
    pub protocol: String,
    /// Such as `TLS13_AES_256_GCM_SHA384`
    pub cipher_suite: String,
    /// The client's certificate, which has been verified
    pub client: Option<ClientIdentity>,
}

/// What a client's certificate says
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientIdentity {
    /// As RFC 4514 writes it
    pub subject: String,
    /// Likewise
    pub issuer: String,
    /// From when to when
    pub validity: String,
    /// Whom it may log in as without a password
    pub user: Option<String>,
}

/// A file that TLS cannot be served from
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot use {} for TLS: {problem}", path.display())]
pub struct TlsError {
    path: PathBuf,
    problem: String,
}

/// What listeners shake hands with. Clones are cheap, and a reload reaches them all
#[derive(Clone)]
pub struct Tls(Arc<Inner>);

struct Inner {
    config: TlsConfig,
    serving: Mutex<Serving>,
    /// What was last tried, so that each change is reported once
    seen: Mutex<Result<Contents, TlsError>>,
}

struct Serving {
    acceptor: TlsAcceptor,
    expires_at: Time,
}

#[derive(PartialEq)]
struct Contents {
    certificate: Vec<u8>,
    key: Vec<u8>,
    authorities: Option<Vec<u8>>,
}

impl Tls {
    /// The cryptography behind all of the broker's TLS
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but is Arneb's provider")]
    pub fn provider() -> Arc<CryptoProvider> {
        Arc::new(rustls::crypto::ring::default_provider())
    }

    /// Reads and checks the files. This blocks
    pub fn load(config: TlsConfig) -> Result<Self, TlsError> {
        let contents = Contents::read(&config)?;
        let serving = Serving::new(&config, &contents)?;
        if serving.has_expired() {
            warn!(expired = %serving.expires_at, "the TLS certificate has expired");
        }
        Ok(Self(Arc::new(Inner { config, serving: serving.into(), seen: Ok(contents).into() })))
    }

    /// Reads the files again, for new connections, and logs the outcome. This blocks
    ///
    /// If they cannot be used, what was loaded before stays.
    pub fn reload(&self) {
        let (config, mut seen) = (&self.0.config, lock(&self.0.seen));
        *seen = Contents::read(config);
        let new = seen.as_ref().map_err(Clone::clone).and_then(|it| Serving::new(config, it));
        match new.and_then(|new| self.replace(new)) {
            Ok(expires) => info!(%expires, "the TLS files are reloaded"),
            Err(error) => warn!("keeping the old TLS files: {error}"),
        }
    }

    /// Reloads if a file has other content than when it was last read. This blocks
    pub fn reload_if_changed(&self) {
        if Contents::read(&self.0.config) != *lock(&self.0.seen) {
            self.reload();
        }
    }

    /// When the certificate that is being served runs out
    pub fn expires_at(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + lock(&self.0.serving).expires_at.to_unix_duration()
    }

    fn replace(&self, new: Serving) -> Result<Time, TlsError> {
        let mut serving = lock(&self.0.serving);
        if new.has_expired() && !serving.has_expired() {
            let problem = format!("it expired at {}", new.expires_at);
            return Err(TlsError::new(&self.0.config.certificate, problem));
        }
        *serving = new;
        Ok(serving.expires_at)
    }

    pub(crate) async fn accept(
        &self,
        stream: TcpStream,
    ) -> io::Result<(TlsStream<TcpStream>, TlsSession)> {
        let acceptor = lock(&self.0.serving).acceptor.clone();
        let stream = acceptor.accept(stream).await?;
        let login_from = self.0.config.clients.as_ref().and_then(|clients| clients.login_from);
        let session = TlsSession::new(stream.get_ref().1, login_from)?;
        Ok((stream, session))
    }
}

impl Contents {
    fn read(config: &TlsConfig) -> Result<Self, TlsError> {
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
    fn new(config: &TlsConfig, contents: &Contents) -> Result<Self, TlsError> {
        let chain = certificates(&config.certificate, &contents.certificate)?;
        let own = Certificate::from_der(&chain[0])
            .map_err(|error| TlsError::new(&config.certificate, error))?;
        let key = PrivateKeyDer::from_pem_slice(&contents.key).map_err(|_| {
            TlsError::new(&config.key, "expected a private key in PEM form, with no passphrase")
        })?;
        let provider = Tls::provider();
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

    fn has_expired(&self) -> bool {
        self.expires_at.to_system_time() < SystemTime::now()
    }
}

impl TlsSession {
    fn new(connection: &ServerConnection, login_from: Option<LoginFrom>) -> io::Result<Self> {
        let is_newest = connection.protocol_version() == Some(ProtocolVersion::TLSv1_3);
        let suite = connection.negotiated_cipher_suite().and_then(|it| it.suite().as_str());
        let client = connection.peer_certificates().and_then(<[_]>::first);
        let client = client.map(|der| Certificate::from_der(der)).transpose();
        let client = client.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        Ok(Self {
            protocol: if is_newest { "tlsv1.3" } else { "tlsv1.2" }.into(),
            cipher_suite: suite.unwrap_or_default().into(),
            client: client.map(|certificate| ClientIdentity::new(&certificate, login_from)),
        })
    }
}

impl ClientIdentity {
    fn new(certificate: &Certificate, login_from: Option<LoginFrom>) -> Self {
        let signed = certificate.tbs_certificate();
        let (subject, validity) = (signed.subject(), signed.validity());
        Self {
            subject: subject.to_string(),
            issuer: signed.issuer().to_string(),
            validity: format!("{} - {}", validity.not_before, validity.not_after),
            user: login_from.and_then(|part| match part {
                LoginFrom::DistinguishedName => Some(subject.to_string()),
                LoginFrom::CommonName => only_common_name(subject),
            }),
        }
    }
}

fn only_common_name(subject: &Name) -> Option<String> {
    let count = subject.iter().filter(|part| part.oid == COMMON_NAME).count();
    let name: DirectoryString = subject.common_name().ok()?.filter(|_| count == 1)?;
    Some(name.value().into())
}

impl TlsError {
    fn new(path: &Path, problem: impl ToString) -> Self {
        Self { path: path.into(), problem: problem.to_string() }
    }
}
