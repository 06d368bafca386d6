//! The part that owns one backend's storage.
//!
//! Only one node serves a backend, so a lock in memory is enough to keep two steps off one disk.

mod admission;
mod connections;
mod job;
mod locks;
mod manager;

use std::io;
use std::sync::{Arc, Mutex};

use arneb_rpc::service::{self, Identity};
use arneb_rpc::{BoxError, Context, Timestamp};
use tokio::sync::{RwLock, Semaphore};
use tokio::task::JoinSet;
use tracing::warn;

use self::job::Job;
use self::locks::Locks;
use self::manager::NodeManager;
use crate::db::{Result, Tx};
use crate::driver::Driver;
use crate::model::{Operation, Pool, Program, Task};
use crate::{Backbone, Error, Name, lock, rpc};

const PROGRAM: Program = Program::Node;
/// Copies have a lane of their own, so that long ones hold up nothing else
const COPIES_AT_ONCE: usize = 2;
const OTHER_JOBS_AT_ONCE: usize = 8;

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
        let name = format!("{host}@{backend}");
        let backend = Backend::new(backbone, &name, Arc::new(driver));
        let failed = |error| Error::Driver(name.clone(), error);
        let stats = backend.drive(|driver| driver.stats()).await.map_err(failed)?;
        // A fault of the driver as a whole stops the start, and that of one export does not.
        backend.drive(|driver| driver.restore(&[])).await.map_err(failed)?;
        backend.admit(zone, stats).await?;
        if let Err(error) = backend.restore_exports().await {
            warn!(backend = name, %error, "an export could not be restored");
        }

        let identity = Identity::new(PROGRAM.to_string(), PROGRAM.to_string()).host(name);
        let builder = service::Service::builder(&backbone.transport, identity);
        builder.start(NodeManager(Arc::new(backend))).await.map(Self).map_err(Error::Rpc)
    }

    /// Marks itself as down. Operations that are unfinished are taken up at its next start.
    pub async fn stop(self) {
        self.0.stop().await;
    }
}

struct Backend {
    backbone: Backbone,
    /// `HOST@BACKEND`
    name: String,
    driver: Arc<dyn Driver>,
    started_at: Timestamp,
    /// The work that has a task, so that a second nudge or a sweep starts no other
    begun: Arc<Locks>,
    /// By the id of a volume or a snapshot
    disks: Arc<Locks>,
    /// Shared by whatever closes exports, and held alone to restore them, so no closed one returns
    exports: RwLock<()>,
    copy_lane: Semaphore,
    other_lane: Semaphore,
    tasks: Mutex<JoinSet<()>>,
}

impl Backend {
    fn new(backbone: &Backbone, name: &str, driver: Arc<dyn Driver>) -> Self {
        Self {
            backbone: backbone.clone(),
            name: name.into(),
            driver,
            started_at: Timestamp::now(),
            begun: Arc::default(),
            disks: Arc::default(),
            exports: RwLock::default(),
            copy_lane: Semaphore::new(COPIES_AT_ONCE),
            other_lane: Semaphore::new(OTHER_JOBS_AT_ONCE),
            tasks: Mutex::default(),
        }
    }

    async fn drive<T: Send + 'static>(
        &self,
        call: impl FnOnce(&dyn Driver) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let driver = Arc::clone(&self.driver);
        tokio::task::spawn_blocking(move || call(&*driver)).await?
    }

    /// Runs `work` in the background, unless work under this key is running already
    fn spawn(
        &self,
        key: String,
        work: impl Future<Output = Result<(), BoxError>> + Send + 'static,
    ) {
        let Some(begun) = self.begun.try_take(&[key]) else { return };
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
            let with_disks = |operation| Ok((Job::disks_of(tx, &operation)?, operation));
            find(tx)?.into_iter().map(with_disks).collect::<Result<Vec<_>>>()
        });
        for (disk_ids, operation) in found.await? {
            self.spawn(operation.id.clone(), Arc::clone(self).perform(operation, disk_ids));
        }
        Ok(())
    }

    async fn perform(
        self: Arc<Self>,
        operation: Operation,
        disk_ids: Vec<String>,
    ) -> Result<(), BoxError> {
        let disks = self.disks.take(&disk_ids).await;
        let lane = if operation.source_id.is_some() { &self.copy_lane } else { &self.other_lane };
        let turn = lane.acquire().await?;
        // A forced delete closes connections.
        let exports = match operation.task {
            Task::DeleteVolume => Some(self.exports.read().await),
            _ => None,
        };
        // Only now that nothing else runs on the volume is it sure what remains to be done.
        let (id, backend) = (operation.id.clone(), self.name.clone());
        let job = self.backbone.database.read(move |tx| Job::load(tx, &id, &backend)).await?;
        let Some(job) = job.map(Arc::new) else { return Ok(()) };

        let publisher_id = format!("volume.{}", self.name);
        let outbox = self.backbone.outbox(&publisher_id);
        job.announce_start(&outbox);
        self.backbone.send(outbox);
        let running = Arc::clone(&job);
        let outcome = self.drive(move |driver| running.run(driver)).await;
        drop(turn);
        self.backbone
            .write(&publisher_id, move |tx, outbox| job.record(tx, outbox, outcome))
            .await?;
        drop((disks, exports));

        if matches!(operation.task, Task::DeleteVolume | Task::DeleteSnapshot) {
            self.publish_capabilities(&operation.context).await?;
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
