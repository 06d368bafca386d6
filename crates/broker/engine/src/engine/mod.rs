//! The handle on a running engine: what it is, and its life from start to stop.

mod catalog;
mod status;

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use arneb_core::{ChangeNumber, Message, Millis, Sending};
use arneb_net::Descriptors;
use arneb_observer::Observer;
use arneb_store::{LocalDisk, Sizes};
use parking_lot::{Mutex, MutexGuard, RwLock};

use catalog::Catalog;
pub use status::Status;

use crate::roster::Roster;
use crate::shared::Shared;
use crate::signal::WaiterId;
use crate::{Config, Connection};

/// A handle on a running engine. Clones are cheap, and all are the same engine
#[derive(Clone)]
pub struct Engine(Arc<Inner>);

struct Inner {
    config: Config,
    segment_bytes: u64,
    node_name: String,
    started_at: Millis,
    shared: Arc<Shared>,
    catalog: RwLock<Catalog>,
    observer: Option<Arc<Observer>>,
    roster: Mutex<Roster>,
}

impl Engine {
    /// What clients are told when the process stops
    pub const STOPPING: &str = "broker forced connection closure with reason 'shutdown'";
    /// The [`Self::cluster_name`] of a cluster that has been given none
    pub const UNNAMED_CLUSTER: &str = "arneb";

    pub(crate) fn new(shared: Shared, config: Config, sizes: Sizes) -> Self {
        Descriptors::of_process().keep_for_store(LocalDisk::descriptor_share());
        let observer = config.observer_memory_bytes.map(|bytes| Observer::new(bytes as usize));
        Self(Arc::new(Inner {
            node_name: config.node_name(),
            config,
            segment_bytes: sizes.file_bytes,
            started_at: shared.clock.wall_now(),
            shared: Arc::new(shared),
            catalog: RwLock::default(),
            observer: observer.map(Arc::new),
            roster: Mutex::default(),
        }))
    }

    /// What it was started with
    #[inline]
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// What [`Config::node_name()`] says
    pub fn node_name(&self) -> &str {
        &self.0.node_name
    }

    /// The global parameter `cluster_name`, or else the configured name. With neither it is `arneb`
    /// in a cluster, and otherwise the node's name
    pub fn cluster_name(&self) -> String {
        let (directory, is_replicated) = (self.directory(), self.shared().commit.is_replicated());
        let json = directory.global_parameter("cluster_name");
        let name = json.and_then(|json| serde_json::from_str(json).ok());
        let name = name.or_else(|| self.config().cluster_name.clone());
        name.unwrap_or_else(|| {
            if is_replicated { Self::UNNAMED_CLUSTER } else { self.node_name() }.into()
        })
    }

    /// Whether both handles are on the same engine
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// What follows the RPC in its vhosts, unless that is turned off
    pub fn observer(&self) -> Option<&Arc<Observer>> {
        self.0.observer.as_ref()
    }

    /// Counts a message among those that sockets hold, for a protocol that writes it without a copy
    pub fn sending(&self, message: Message) -> Sending {
        Sending::new(message, &self.shared().pressure.ledger)
    }

    /// Every open connection, in no order
    pub fn connections(&self) -> Vec<Arc<Connection>> {
        self.roster().values().cloned().collect()
    }

    /// Waits until all that has been done so far would survive a power cut. Cancel safe
    ///
    /// In a cluster that takes a majority even if nothing was stored, so a leader that has been
    /// replaced acknowledges nothing.
    pub async fn committed(&self) {
        let (number, id) = (self.fence(), WaiterId::new());
        poll_fn(|cx| self.shared().log.poll_committed(number, id, cx.waker())).await;
    }

    /// The change that [`Self::committed`] waits for
    pub(crate) fn fence(&self) -> ChangeNumber {
        let shared = self.shared();
        shared.commit.fence(shared, ChangeNumber::NONE).max(shared.log.last())
    }

    /// Ends deliveries, and asks every client to leave that no proxy will take to another leader
    pub fn begin_stopping(&self, reason: &str) {
        self.shared().is_stopping.store(true, SeqCst);
        self.vhosts().iter().for_each(|vhost| vhost.tell_news());
        self.roster().values().filter(|it| !it.is_proxied).for_each(|it| it.close(reason));
    }

    /// Whether it has begun to stop, and so opens no more clients
    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.shared().is_stopping.load(SeqCst)
    }

    /// Drops the jobs that were left for workers that are gone, so that no peek waits for them
    pub(crate) fn retire(&self) {
        self.shared().jobs.close();
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Shared {
        &self.0.shared
    }

    pub(crate) fn roster(&self) -> MutexGuard<'_, Roster> {
        self.0.roster.lock()
    }
}
