//! A server certificate that can be replaced while clients are connected.

mod files;
mod session;

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use tokio::net::TcpStream;
use tokio::signal::unix::Signal;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;
use tracing::{info, warn};
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::time::Time;

use files::{Contents, Serving};
pub use session::{ClientIdentity, TlsSession};

use crate::{Cipher, TlsError, TlsVersion, explain_handshake};

/// Contents are compared, which also sees the swap of a symbolic link that Kubernetes makes
const LOOK_EVERY: Duration = Duration::from_secs(2);

/// Only to read names and dates: whether a certificate is valid is for rustls to say
type Certificate = CertificateInner<Raw>;

/// How TLS is served, and from which PEM files
#[derive(Clone, Debug)]
pub struct ServerTlsConfig {
    /// The server's certificate, followed by any intermediate ones
    pub certificate: PathBuf,
    /// Its private key
    pub key: PathBuf,
    /// `None` if clients are not asked for a certificate
    pub clients: Option<ClientCertificates>,
    /// How long a client has for its handshake
    pub handshake_timeout: Duration,
    /// The versions that are spoken. One is left out if none of `ciphers` belongs to it
    pub versions: Vec<TlsVersion>,
    /// The suites that are allowed, the preferred one first. Empty for all, in the client's order
    pub ciphers: Vec<Cipher>,
}

impl ServerTlsConfig {
    /// With every version and cipher, and no question to clients
    pub fn new(certificate: PathBuf, key: PathBuf, handshake_timeout: Duration) -> Self {
        let (versions, ciphers) = (TlsVersion::ALL.into(), Vec::new());
        Self { certificate, key, clients: None, handshake_timeout, versions, ciphers }
    }
}

/// What is asked of clients
#[derive(Clone, Debug)]
pub struct ClientCertificates {
    /// The authorities, one of which must have signed a client's certificate
    pub authorities: PathBuf,
    /// Whether a client without a certificate is turned away
    pub is_required: bool,
    /// How many intermediate certificates a client may show; `None` for as many as rustls takes
    pub intermediate_count_max: Option<u8>,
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

/// What listeners shake hands with. Clones are cheap, and a reload reaches them all
#[derive(Clone)]
pub struct ServerTls(Arc<Inner>);

struct Inner {
    config: ServerTlsConfig,
    serving: Mutex<Serving>,
    /// What was last tried, so that each change is reported once
    seen: Mutex<Result<Contents, TlsError>>,
}

impl ServerTls {
    /// Reads and checks the files. This blocks
    pub fn load(config: ServerTlsConfig) -> Result<Self, TlsError> {
        let contents = Contents::read(&config)?;
        let serving = Serving::new(&config, &contents)?;
        if serving.has_expired() {
            warn!(expired = %serving.expires_at, "the TLS certificate has expired");
        }
        Ok(Self(Arc::new(Inner { config, serving: serving.into(), seen: Ok(contents).into() })))
    }

    /// Reads the files again at each of `hangups` and whenever one has changed. Never completes
    ///
    /// New connections get the new files. If those cannot be used, the old ones stay and the log says why.
    pub async fn keep_fresh(self, mut hangups: Signal) {
        loop {
            let is_asked = timeout(LOOK_EVERY, hangups.recv()).await.is_ok();
            let tls = self.clone();
            let reload_if_due = move || {
                if is_asked || Contents::read(&tls.0.config) != *lock(&tls.0.seen) {
                    tls.reload();
                }
            };
            _ = spawn_blocking(reload_if_due).await;
        }
    }

    fn reload(&self) {
        let (config, mut seen) = (&self.0.config, lock(&self.0.seen));
        *seen = Contents::read(config);
        let new = seen.as_ref().map_err(Clone::clone).and_then(|it| Serving::new(config, it));
        match new.and_then(|new| self.replace(new)) {
            Ok(expires) => info!(%expires, "the TLS files are reloaded"),
            Err(error) => warn!("keeping the old TLS files: {error}"),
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

    pub(crate) fn handshake_timeout(&self) -> Duration {
        self.0.config.handshake_timeout
    }

    pub(crate) async fn accept(
        &self,
        stream: TcpStream,
    ) -> io::Result<(TlsStream<TcpStream>, TlsSession)> {
        let acceptor = lock(&self.0.serving).acceptor.clone();
        let stream = acceptor.accept(stream).await.map_err(explain_handshake)?;
        let session = TlsSession::new(stream.get_ref().1, self.0.config.clients.as_ref())?;
        Ok((stream, session))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a thread panicked while it held this lock")
}
