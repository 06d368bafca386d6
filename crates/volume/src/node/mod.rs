//! The part that owns one backend's storage.
//!
//! A lock in memory keeps two steps off one disk, and a lease does so among the nodes that share a pool.
//! A volume's exports have a lock apart from its bytes, and no lock covers the whole backend, so slow
//! work on one volume never holds up the attach of another.

mod admission;
mod backups;
mod connections;
mod health;
mod holder;
mod images;
mod job;
mod locks;
mod manager;
mod migration;
mod performing;

use std::num::NonZeroU64;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use arneb_rpc::service::{self, Identity};
use arneb_rpc::{BoxError, Context, Timestamp};
use serde_json::{Map, Value};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;
use tracing::warn;

pub use self::images::ImageSettings;
use self::job::Job;
use self::locks::{Key, Locks};
use self::manager::NodeManager;
use crate::db::{Result, Tx};
use crate::driver::{self, Driver, Stats, Throttle};
use crate::model::{Operation, Pool, Program, Task, new_id};
use crate::{Backbone, BackupStore, Error, Name, STOP_TIMEOUT, lock, rpc};

const PROGRAM: Program = Program::Node;
/// Copies have a lane of their own, so that long ones hold up nothing else
const COPIES_AT_ONCE: usize = 2;
/// So do images, which mostly wait for Glance or are clones from the cache
const IMAGES_AT_ONCE: usize = 16;
/// And backups and restores, each of which has several threads; or the deletions of backups
const BACKUPS_AT_ONCE: usize = 4;
const OTHER_JOBS_AT_ONCE: usize = 8;
/// Volumes whose connections are being opened or closed
const EXPORTS_AT_ONCE: usize = 16;

/// What an operator may set for a backend, whatever its driver
#[derive(Clone, Default)]
pub struct NodeOptions {
    /// The most that all of its copies together may move
    pub copy_bytes_per_second_max: Option<u64>,
    /// So much of its room is not offered
    pub reserved_percent: u8,
    /// Added to what extra specs are matched against, such as `volume_backend_name`
    pub capabilities: Map<String, Value>,
    /// The node's own name, if the host that it is started with is that of a cluster of nodes
    pub cluster_member: Option<Name>,
    /// How it gets and keeps images
    pub images: ImageSettings,
    /// Where its backups go. Without a store it makes and restores none.
    pub backups: Option<Arc<BackupStore>>,
    /// An operation fails once it has met only transient errors for so long; 2 minutes by default. A
    /// delete never does.
    pub retry_patience: Option<Duration>,
    /// A call that neither returns nor checks its progress for so long is left behind, and counts as a
    /// transient error; 10 minutes by default. This is the deadline of calls that have none of their
    /// own, such as those to a hard NFS mount.
    pub silence_max: Option<Duration>,
}

impl NodeOptions {
    fn adjust(&self, mut stats: Stats) -> Stats {
        stats.extra.extend(self.capabilities.clone());
        Stats { reserved_percent: self.reserved_percent, ..stats }
    }
}

/// A running node with one backend. Dropping it stops it as a crash would.
#[must_use = "a node stops when it is dropped"]
pub struct Node(service::Service<NodeManager>);

impl Node {
    /// Returns once schedulers can choose `HOST@BACKEND`, and its exports are back
    pub async fn start(
        backbone: &Backbone,
        host: &Name,
        backend: &Name,
        zone: &Name,
        driver: impl Driver,
    ) -> Result<Self, Error> {
        let options = NodeOptions::default();
        Self::start_with(backbone, host, backend, zone, Arc::new(driver), options).await
    }

    /// Starts it as [`Node::start`] does, with options
    ///
    /// Nodes that are given the same host and backend serve one pool together, if their driver says
    /// that its storage [is shared](Stats::is_shared).
    pub async fn start_with(
        backbone: &Backbone,
        host: &Name,
        backend: &Name,
        zone: &Name,
        driver: Arc<dyn Driver>,
        options: NodeOptions,
    ) -> Result<Self, Error> {
        let name = format!("{host}@{backend}");
        let failed = |error| Error::Driver(name.clone(), error);
        let stats = options.adjust(drive(&driver, |driver| driver.stats()).await.map_err(failed)?);
        let backend = Backend::new(backbone, &name, driver, stats.clone(), options);
        // A fault of the driver as a whole stops the start, and that of one export does not.
        backend.drive(|driver| driver.check()).await.map_err(failed)?;
        backend.admit(zone, stats).await?;
        backend.register_store().await?;
        backend.report_member(false).await?;
        if let Err(error) = backend.restore_exports().await {
            warn!(backend = name, %error, "an export could not be restored");
        }

        let identity = Identity::new(PROGRAM.to_string(), PROGRAM.to_string()).host(name);
        let builder =
            service::Service::builder(&backbone.transport, identity).stop_timeout(STOP_TIMEOUT);
        builder.start(NodeManager(Arc::new(backend))).await.map(Self).map_err(Error::Rpc)
    }

    /// Marks itself as down, and does not wait for its driver. Operations that are unfinished are
    /// taken up at its next start, or by another node of its pool.
    pub async fn stop(self) {
        self.0.stop().await;
    }
}

struct Backend {
    backbone: Backbone,
    /// `HOST@BACKEND`
    name: String,
    /// Tells this run of the node from every other, as the owner of leases
    id: String,
    driver: Arc<dyn Driver>,
    /// What the driver said at the start
    stats: Stats,
    options: NodeOptions,
    throttle: Option<Arc<Throttle>>,
    started_at: Timestamp,
    /// Whether the driver passed its last check
    is_healthy: AtomicBool,
    locks: Arc<Locks>,
    export_lane: Semaphore,
    copy_lane: Semaphore,
    image_lane: Semaphore,
    backup_lane: Semaphore,
    backup_deletion_lane: Semaphore,
    other_lane: Semaphore,
    tasks: Mutex<JoinSet<()>>,
}

impl Backend {
    fn new(
        backbone: &Backbone,
        name: &str,
        driver: Arc<dyn Driver>,
        stats: Stats,
        options: NodeOptions,
    ) -> Self {
        let rate = options.copy_bytes_per_second_max.and_then(NonZeroU64::new);
        Self {
            backbone: backbone.clone(),
            name: name.into(),
            id: new_id(),
            driver,
            stats,
            options,
            throttle: rate.map(|rate| Arc::new(Throttle::new(rate))),
            started_at: Timestamp::now(),
            is_healthy: AtomicBool::new(true),
            locks: Arc::default(),
            export_lane: Semaphore::new(EXPORTS_AT_ONCE),
            copy_lane: Semaphore::new(COPIES_AT_ONCE),
            image_lane: Semaphore::new(IMAGES_AT_ONCE),
            backup_lane: Semaphore::new(BACKUPS_AT_ONCE),
            backup_deletion_lane: Semaphore::new(BACKUPS_AT_ONCE),
            other_lane: Semaphore::new(OTHER_JOBS_AT_ONCE),
            tasks: Mutex::default(),
        }
    }

    async fn drive<T: Send + 'static>(
        &self,
        call: impl FnOnce(&dyn Driver) -> driver::Result<T> + Send + 'static,
    ) -> driver::Result<T> {
        drive(&self.driver, call).await
    }

    fn lane(&self, operation: &Operation) -> &Semaphore {
        if operation.backup_id().is_some() {
            return &self.backup_lane;
        }
        if operation.involves_an_image() {
            return &self.image_lane;
        }
        let is_long_copy = match operation.task {
            Task::MigrateVolume { .. } => true,
            _ => operation.source_id.is_some() && !self.stats.has_instant_copies,
        };
        if is_long_copy { &self.copy_lane } else { &self.other_lane }
    }

    /// Runs `work` in the background, unless work under this key is running already
    fn spawn(
        &self,
        key: String,
        work: impl Future<Output = Result<(), BoxError>> + Send + 'static,
    ) {
        let Some(begun) = self.locks.try_take(&[Key::Task(key)]) else { return };
        let mut tasks = lock(&self.tasks);
        while tasks.try_join_next().is_some() {}
        tasks.spawn(async move {
            if let Err(error) = work.await {
                warn!(%error, "a step failed, and will be tried again");
            }
            drop(begun);
        });
    }

    /// Starts on the operations that `find` returns, and does not wait for them
    async fn take_up(
        self: &Arc<Self>,
        find: impl FnOnce(&Tx) -> Result<Vec<Operation>> + Send + 'static,
    ) -> Result<()> {
        let found = self.backbone.database.read(|tx| {
            let with_keys = |operation| Ok((Job::keys_of(tx, &operation)?, operation));
            find(tx)?.into_iter().map(with_keys).collect::<Result<Vec<_>>>()
        });
        for (keys, operation) in found.await? {
            self.spawn(operation.id.clone(), Arc::clone(self).perform(operation, keys));
        }
        Ok(())
    }

    async fn publish_capabilities(&self, context: &Context) -> Result<()> {
        let name = self.name.clone();
        if let Some(pool) = self.backbone.database.read(move |tx| Pool::find(tx, &name)).await?
            && let Err(error) =
                rpc::publish_capabilities(&self.backbone.transport, context, &pool).await
        {
            warn!(%error, "the capabilities were not sent");
        }
        Ok(())
    }
}

/// Calls the driver on a thread of its own. A runtime would wait for one of its blocking threads
/// at the process's end, however long the call hung.
async fn drive<T: Send + 'static>(
    driver: &Arc<dyn Driver>,
    call: impl FnOnce(&dyn Driver) -> driver::Result<T> + Send + 'static,
) -> driver::Result<T> {
    let (driver, (caller, outcome)) = (Arc::clone(driver), oneshot::channel());
    thread::Builder::new().name("driver".into()).spawn(move || {
        let outcome = call(&*driver);
        // The caller may go on to stop the node, and expect its storage to be released.
        drop(driver);
        _ = caller.send(outcome);
    })?;
    outcome.await.map_err(|_| panicked())?
}

fn panicked() -> driver::Error {
    driver::Error::failed("the driver panicked")
}
