//! The part that owns one backend's storage.
//!
//! Only one node serves a backend, so a lock in memory is enough to keep two steps off one disk.
//! A volume's exports have a lock apart from its bytes, and no lock covers the whole backend, so slow
//! work on one volume never holds up the attach of another.

mod admission;
mod connections;
mod health;
mod job;
mod locks;
mod manager;

use std::io::{self, ErrorKind};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::thread;

use arneb_rpc::service::{self, Identity};
use arneb_rpc::{BoxError, Context, Timestamp};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;
use tracing::warn;

use self::job::Job;
use self::locks::{Key, Locks};
use self::manager::NodeManager;
use crate::db::{Result, Tx};
use crate::driver::Driver;
use crate::model::{Operation, Pool, Program, Task};
use crate::{Backbone, Error, Name, STOP_TIMEOUT, lock, rpc};

const PROGRAM: Program = Program::Node;
/// Copies have a lane of their own, so that long ones hold up nothing else
const COPIES_AT_ONCE: usize = 2;
const OTHER_JOBS_AT_ONCE: usize = 8;
/// Volumes whose connections are being opened or closed
const EXPORTS_AT_ONCE: usize = 16;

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
        backend.drive(|driver| driver.check()).await.map_err(failed)?;
        backend.admit(zone, stats).await?;
        if let Err(error) = backend.restore_exports().await {
            warn!(backend = name, %error, "an export could not be restored");
        }

        let identity = Identity::new(PROGRAM.to_string(), PROGRAM.to_string()).host(name);
        let builder =
            service::Service::builder(&backbone.transport, identity).stop_timeout(STOP_TIMEOUT);
        builder.start(NodeManager(Arc::new(backend))).await.map(Self).map_err(Error::Rpc)
    }

    /// Marks itself as down, and does not wait for its driver. Operations that are unfinished are
    /// taken up at its next start.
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
    /// Whether the driver passed its last check
    is_healthy: AtomicBool,
    locks: Arc<Locks>,
    export_lane: Semaphore,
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
            is_healthy: AtomicBool::new(true),
            locks: Arc::default(),
            export_lane: Semaphore::new(EXPORTS_AT_ONCE),
            copy_lane: Semaphore::new(COPIES_AT_ONCE),
            other_lane: Semaphore::new(OTHER_JOBS_AT_ONCE),
            tasks: Mutex::default(),
        }
    }

    /// Calls the driver on a thread of its own. A runtime would wait for one of its blocking threads
    /// at the process's end, however long the call hung.
    async fn drive<T: Send + 'static>(
        &self,
        call: impl FnOnce(&dyn Driver) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (driver, (caller, outcome)) = (Arc::clone(&self.driver), oneshot::channel());
        thread::Builder::new().name("driver".into()).spawn(move || {
            let outcome = call(&*driver);
            // The caller may go on to stop the node, and expect its storage to be released.
            drop(driver);
            _ = caller.send(outcome);
        })?;
        outcome.await.map_err(|_| io::Error::other("the driver panicked"))?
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

    async fn perform(
        self: Arc<Self>,
        operation: Operation,
        keys: Vec<Key>,
    ) -> Result<(), BoxError> {
        let lane = if operation.source_id.is_some() { &self.copy_lane } else { &self.other_lane };
        let (held, place) = self.locks.take(&keys, lane).await;
        // Only now that nothing else runs on the volume is it sure what remains to be done.
        let (id, backend) = (operation.id.clone(), self.name.clone());
        let job = self.backbone.database.read(move |tx| Job::load(tx, &id, &backend)).await?;
        let Some(job) = job.map(Arc::new) else { return Ok(()) };
        if job.closes_exports() && !self.is_healthy() {
            // It would keep a place in the lane from deletes that need no exporter. A sweep returns.
            return Ok(());
        }

        let publisher_id = format!("volume.{}", self.name);
        let outbox = self.backbone.outbox(&publisher_id);
        job.announce_start(&outbox);
        self.backbone.send(outbox);
        let running = Arc::clone(&job);
        let is_delete = matches!(operation.task, Task::DeleteVolume | Task::DeleteSnapshot);
        let outcome = match self.drive(move |driver| running.run(driver)).await {
            Err(error) if is_delete && error.kind() == ErrorKind::TimedOut => {
                return Err(error.into());
            }
            outcome => outcome,
        };
        drop(place);
        self.backbone
            .write(&publisher_id, move |tx, outbox| job.record(tx, outbox, outcome))
            .await?;
        drop(held);

        if is_delete {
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
