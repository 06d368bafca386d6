//! The handle on a running broker: what it is, and its life from start to stop.

mod catalog;
mod peek;
mod status;

use std::future::poll_fn;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, RwLock};
use std::task::Poll;

use arneb_core::Millis;
use arneb_net::{Descriptors, Endpoints};
use arneb_observer::Observer;
use arneb_store::{LocalDisk, Sizes};
use tokio::io::{AsyncRead, AsyncWrite};

use catalog::Catalog;
pub use status::Status;

use crate::peers::Peers;
use crate::server;
use crate::shared::Shared;
use crate::signal::{WaiterId, lock};
use crate::{Config, Peer, machine};

/// A handle on a running broker. Clones are cheap, and all are the same broker
#[derive(Clone)]
pub struct Broker(Arc<Inner>);

struct Inner {
    config: Config,
    segment_bytes: u64,
    node_name: String,
    started_at: Millis,
    shared: Arc<Shared>,
    /// Taken before any vhost's lock, never after
    catalog: RwLock<Catalog>,
    observer: Option<Arc<Observer>>,
    peers: Mutex<Peers>,
}

impl Broker {
    /// What clients are told when the process stops
    pub(crate) const STOPPING: &str = "broker forced connection closure with reason 'shutdown'";

    pub(crate) fn new(shared: Shared, config: Config, sizes: Sizes) -> Self {
        Descriptors::of_process().keep_for_store(LocalDisk::descriptor_share());
        let observer = config.observer_memory_bytes.map(|bytes| Observer::new(bytes as usize));
        Self(Arc::new(Inner {
            node_name: config
                .node_name
                .clone()
                .unwrap_or_else(|| format!("arneb@{}", machine::host_name())),
            config,
            segment_bytes: sizes.file_bytes,
            started_at: shared.clock.wall_now(),
            shared: Arc::new(shared),
            catalog: RwLock::default(),
            observer: observer.map(Arc::new),
            peers: Mutex::default(),
        }))
    }

    /// What it was started with
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// What [`Config::node_name`] says, or else `arneb@` and the machine's name
    pub fn node_name(&self) -> &str {
        &self.0.node_name
    }

    /// The global parameter `cluster_name`, or else `arneb` in a cluster and the node's name alone
    pub fn cluster_name(&self) -> String {
        let directory = self.directory();
        let name = directory
            .global_parameter("cluster_name")
            .and_then(|json| serde_json::from_str(json).ok());
        name.unwrap_or_else(|| if self.is_replica() { "arneb" } else { self.node_name() }.into())
    }

    pub(crate) fn is_replica(&self) -> bool {
        self.shared().replication.is_some()
    }

    /// Whether it has been started, as that of a cluster's follower has not
    pub(crate) fn is_serving(&self) -> bool {
        self.shared().replication.as_ref().is_none_or(|it| it.is_leading.load(SeqCst))
    }

    /// Whether both handles are on the same broker
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// What follows the RPC in its vhosts, unless that is turned off
    pub fn observer(&self) -> Option<&Arc<Observer>> {
        self.0.observer.as_ref()
    }

    /// Every open connection, in no order
    pub fn connections(&self) -> Vec<Arc<Peer>> {
        self.peers().open.values().cloned().collect()
    }

    /// Waits until all that has been done so far would survive a power cut. Cancel safe
    ///
    /// In a cluster that takes a majority even if nothing was stored, so a leader that has been
    /// replaced acknowledges nothing.
    pub async fn committed(&self) {
        let (log, id) = (&self.shared().log, WaiterId::new());
        let index =
            if self.is_replica() { self.shared().append_nothing() } else { log.last_index() };
        poll_fn(|cx| {
            if log.poll_committed(index, id, cx.waker()) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// Serves one AMQP client until either side closes
    pub async fn serve(&self, socket: impl AsyncRead + AsyncWrite + Unpin, endpoints: Endpoints) {
        server::serve_connection(self.clone(), socket, endpoints).await;
    }

    /// Ends deliveries, and asks every client to leave
    pub fn begin_stopping(&self, reason: &str) {
        self.hosts().iter().for_each(|host| host.turn().stop());
        let mut peers = self.peers();
        peers.is_closed = true;
        peers.open.values().for_each(|peer| peer.close(reason));
    }

    /// Drops the jobs that were left for workers that are gone, so that no peek waits for them
    pub(crate) fn retire(&self) {
        self.shared().jobs.close();
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Shared {
        &self.0.shared
    }

    pub(crate) fn peers(&self) -> MutexGuard<'_, Peers> {
        lock(&self.0.peers)
    }
}
