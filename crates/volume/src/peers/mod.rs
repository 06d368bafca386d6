//! The rest of the cloud: Glance, Nova, Barbican, and the Keystone at which the service logs in.
//!
//! Every call blocks, and has a deadline. A token goes only to the URL that the operator or the
//! catalog gave: no proxy is used, and no redirect is followed.

mod account;
mod barbican;
mod glance;
mod http;
mod nova;
mod seal;
mod swift;

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use arneb_net::Authorities;
use hyper::StatusCode;
use tokio::sync::{Semaphore, oneshot};

use self::account::Session;
pub use self::account::{Account, Login, Named};
pub(crate) use self::barbican::{Barbican, Passphrase};
pub(crate) use self::glance::{Glance, Pass};
pub(crate) use self::http::{agent, keystone_url, plain_url};
pub(crate) use self::nova::Nova;
use self::seal::Seal;
pub(crate) use self::seal::{SealedToken, Token};
pub(crate) use self::swift::{SwiftAuth, SwiftPass};
use crate::Error;

/// For each peer, so that a frozen Glance holds up no question to Nova
const CALLS_AT_ONCE: usize = 32;

/// How the service reaches Glance, Nova and Barbican. By default it knows of none.
#[derive(Clone, Default)]
pub struct PeerSettings {
    /// The service's own account, whose catalog says where the peers are
    pub account: Option<Account>,
    /// Where Glance is
    pub glance: Endpoint,
    /// Where Nova is
    pub nova: Endpoint,
    /// Where Barbican is
    pub barbican: Endpoint,
    /// The authorities that signed the peers' certificates, in place of the system's
    pub ca_file: Option<PathBuf>,
    /// Whether to take a signed image, although its signature is not checked
    pub ignores_signatures: bool,
}

/// How to find one peer, and who to be there
#[derive(Clone, Default)]
pub struct Endpoint {
    /// Its URL, in place of the catalog's
    pub url: Option<String>,
    /// The catalog's interface to use; `public` by default
    pub interface: Option<String>,
    /// The catalog's region to use; by default the first
    pub region: Option<String>,
    /// An account for this peer, in place of the service's own
    pub account: Option<Account>,
}

/// The clients of Glance, Nova and Barbican
#[derive(Clone)]
pub struct Peers(Arc<Clients>);

struct Clients {
    glance: Glance,
    nova: Nova,
    barbican: Barbican,
    seal: Arc<Seal>,
    session: Option<Arc<Session>>,
    ignores_signatures: bool,
    glance_calls: Arc<Semaphore>,
    nova_calls: Arc<Semaphore>,
    barbican_calls: Arc<Semaphore>,
}

/// Why a peer did not do what it was asked. It holds no token and no URL, so a user may see it.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PeerError {
    #[error("the volume service knows of no {0}")]
    Unknown(&'static str),
    /// A later attempt may succeed
    #[error("{0} is not available: {1}")]
    Unavailable(&'static str, String),
    #[error("{0} answered {1}")]
    Refused(&'static str, StatusCode),
}

impl Peers {
    /// Checks the settings. Nobody is contacted yet.
    pub fn new(settings: PeerSettings) -> Result<Self, Error> {
        let PeerSettings { account, glance, nova, barbican, ca_file, ignores_signatures } =
            settings;
        let has_peers = account.is_some()
            || [&glance, &nova, &barbican]
                .iter()
                .any(|it| it.url.is_some() || it.account.is_some());
        // The system's authorities take time to read and memory to keep.
        let authorities = has_peers.then(|| Authorities::load(ca_file.as_deref())).transpose()?;
        let agent = agent(authorities.as_ref());
        let seal = Arc::new(Seal::new(account.as_ref().map(Account::secret)));
        let session = account.map(|it| Session::new(it, &agent)).transpose()?;
        let glance = http::Peer::new(("Glance", "image"), glance, &session, &agent)?;
        let nova = http::Peer::new(("Nova", "compute"), nova, &session, &agent)?;
        let barbican = http::Peer::new(("Barbican", "key-manager"), barbican, &session, &agent)?;
        Ok(Self(Arc::new(Clients {
            glance: Glance::new(glance, session.clone(), Arc::clone(&seal)),
            nova: Nova::new(nova),
            barbican: Barbican::new(barbican, Arc::clone(&seal)),
            seal,
            session,
            ignores_signatures,
            glance_calls: Semaphore::new(CALLS_AT_ONCE).into(),
            nova_calls: Semaphore::new(CALLS_AT_ONCE).into(),
            barbican_calls: Semaphore::new(CALLS_AT_ONCE).into(),
        })))
    }

    /// Logs in once in the background, so that a wrong URL or password is in the log from the start
    pub fn try_account(&self) {
        if let Some(session) = self.0.session.clone() {
            let seal = Arc::clone(&self.0.seal);
            _ = thread::Builder::new().name("peer".into()).spawn(move || {
                seal.prepare();
                _ = session.grant();
            });
        }
    }

    /// For a thread that may block
    pub(crate) fn glance(&self) -> &Glance {
        &self.0.glance
    }

    /// For a thread that may block, except to seal a token
    pub(crate) fn barbican(&self) -> &Barbican {
        &self.0.barbican
    }

    pub(crate) fn knows_nova(&self) -> bool {
        self.0.nova.is_known()
    }

    pub(crate) fn ignores_signatures(&self) -> bool {
        self.0.ignores_signatures
    }

    pub(crate) async fn ask_glance<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Glance) -> Result<T, PeerError> + Send + 'static,
    ) -> Result<T, PeerError> {
        self.ask("Glance", &self.0.glance_calls, |clients| call(&clients.glance)).await
    }

    pub(crate) async fn ask_nova<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Nova) -> Result<T, PeerError> + Send + 'static,
    ) -> Result<T, PeerError> {
        self.ask("Nova", &self.0.nova_calls, |clients| call(&clients.nova)).await
    }

    pub(crate) async fn ask_barbican<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Barbican) -> Result<T, PeerError> + Send + 'static,
    ) -> Result<T, PeerError> {
        self.ask("Barbican", &self.0.barbican_calls, |clients| call(&clients.barbican)).await
    }

    /// Makes the call on a thread of its own, which the end of the process does not wait for
    async fn ask<T: Send + 'static>(
        &self,
        peer: &'static str,
        calls: &Arc<Semaphore>,
        call: impl FnOnce(&Clients) -> Result<T, PeerError> + Send + 'static,
    ) -> Result<T, PeerError> {
        let unavailable = |reason: &str| PeerError::Unavailable(peer, reason.into());
        let turn = tokio::time::timeout(http::TIMEOUT, Arc::clone(calls).acquire_owned()).await;
        let turn = turn.map_err(|_| unavailable("too many calls wait for it"))?;
        let (clients, (caller, outcome)) = (Arc::clone(&self.0), oneshot::channel());
        _ = thread::Builder::new().name("peer".into()).spawn(move || {
            _ = caller.send(call(&clients));
            drop(turn);
        });
        outcome.await.map_err(|_| unavailable("no thread could make the call"))?
    }
}

impl Default for Peers {
    fn default() -> Self {
        Self::new(PeerSettings::default()).expect("there is no setting to be wrong")
    }
}
