//! An engine as one node of a cluster: the same store, with the cluster's log in its journal.
//!
//! Nothing here knows how entries come to be agreed on. A follower's engine never ends its replay;
//! a leader's is started, and is thrown away and recovered anew when its reign ends.

mod follower;
mod log;
mod reign;
mod shared_log;
mod transfer;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use arneb_core::ChangeNumber;
use arneb_store::{Archive, Disk, JournalMark, LocalDisk, Sizes};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

pub(crate) use follower::Follower;
pub use log::Need;
pub(crate) use log::ReplicatedLog;
pub use reign::Reign;
pub(crate) use shared_log::SharedLog;
use transfer::Arrival;
pub use transfer::{Incoming, Outgoing};

use crate::data_dir::data_folder;
use crate::recovery;
use crate::workers::{Threads, Workers};
use crate::{Clock, Config, Engine, Error};

/// A cluster's node with its data folder open. Clones are cheap, and all are the same node
#[derive(Clone)]
pub struct Replica(Arc<Inner>);

struct Inner {
    disk: Arc<dyn Disk>,
    shared: Arc<SharedLog>,
    engine: watch::Sender<Engine>,
    /// `None` once it is closed. Locked for the whole of a rebuild, and after `arrival`
    crew: Mutex<Option<Crew>>,
    arrival: Mutex<Option<Arrival>>,
    failed: mpsc::UnboundedSender<Error>,
    failures: tokio::sync::Mutex<mpsc::UnboundedReceiver<Error>>,
}

enum Crew {
    Threads(Threads),
    /// Whoever simulates the node steps them
    Stepped(Box<Workers>),
}

impl Replica {
    /// Creates or recovers the data in `data_dir`, and starts the workers' threads. This blocks
    pub fn open(data_dir: &Path, config: Config) -> Result<Self, Error> {
        let disk = Arc::new(LocalDisk::open(&data_folder(data_dir))?);
        let sizes = Sizes::for_disk(&*disk)?;
        let replica = Self::without_threads(disk, sizes, config, crate::Clock::system())?;
        replica.start_threads(&mut replica.0.crew.lock())?;
        Ok(replica)
    }

    /// For a simulation, which brings its own disk and time and calls [`Self::step`]
    pub fn without_threads(
        disk: Arc<dyn Disk>,
        sizes: Sizes,
        config: Config,
        clock: Clock,
    ) -> Result<Self, Error> {
        let shared = Arc::new(SharedLog::new(Archive::new(disk.clone()), sizes));
        let (engine, workers) = recovery::open_replica(disk.clone(), &shared, config, clock)?;
        shared.lock().reconcile();
        let crew = Crew::Stepped(workers.into());
        let (failed, failures) = mpsc::unbounded_channel();
        Ok(Self(Arc::new(Inner {
            disk,
            shared,
            engine: watch::Sender::new(engine),
            crew: Mutex::new(Some(crew)),
            arrival: Mutex::default(),
            failed,
            failures: failures.into(),
        })))
    }

    /// Gives a step to the first worker that has anything to do, counting from `first`
    pub fn step(&self, first: usize) -> Result<bool, Error> {
        let Some(Crew::Stepped(workers)) = &mut *self.0.crew.lock() else { return Ok(false) };
        workers.step_one(&self.engine(), first)
    }

    fn start_threads(&self, crew: &mut Option<Crew>) -> Result<(), Error> {
        if let Some(Crew::Stepped(workers)) = crew.take() {
            let threads = Threads::start(&self.engine(), *workers, self.0.failed.clone())?;
            *crew = Some(Crew::Threads(threads));
        }
        Ok(())
    }

    /// The engine of the moment
    pub fn engine(&self) -> Engine {
        self.0.engine.borrow().clone()
    }

    /// Tells of each new engine
    pub fn engines(&self) -> watch::Receiver<Engine> {
        self.0.engine.subscribe()
    }

    /// Whether anything has ever been changed here, alone or in a cluster
    pub fn has_data(&self) -> bool {
        self.engine().shared().log.last() != ChangeNumber::NONE
    }

    /// The time that its timers run on
    pub fn now(&self) -> u64 {
        self.engine().shared().now()
    }

    /// Takes up the leader's time, unless its own timers are running
    pub fn follow_time(&self, now: u64) {
        let engine = self.engine();
        if !engine.shared().commit.is_serving() {
            engine.shared().clock.follow(now);
        }
    }

    /// Whether a start dropped the journal's end, so that the log may lack entries that it had synced
    pub fn is_incomplete(&self) -> bool {
        self.shared().is_incomplete.load(SeqCst)
    }

    /// Notes that the log has all that it ever had, or that a leader has voided. This blocks
    pub fn mark_complete(&self) -> Result<(), Error> {
        self.shared().set_incomplete(false)
    }

    /// Replaces the engine with one that holds only what is committed, and voids any [`Incoming`].
    /// This blocks
    pub fn rebuild(&self) -> Result<(), Error> {
        self.rebuild_after(|_, _| Ok(()))
    }

    /// `prepare` runs while no worker does, and is told where the journal is
    fn rebuild_after(
        &self,
        prepare: impl FnOnce(Option<Arrival>, JournalMark) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (mut arrival, mut crew) = (self.0.arrival.lock(), self.0.crew.lock());
        let (workers, had_threads) = match crew.take() {
            Some(Crew::Threads(threads)) => (threads.stop(), true),
            Some(Crew::Stepped(crew)) => (Some(*crew), false),
            None => (None, false),
        };
        let mark = workers.ok_or(Error::Stopped)?.journal.mark();
        let old = self.engine();
        old.retire();
        let prepared = prepare(arrival.take(), mark);

        // Even if that failed: recovery finds one whole checkpoint or the other.
        let (disk, clock) = (&self.0.disk, old.shared().clock.clone());
        let (engine, workers) =
            recovery::open_replica(disk.clone(), self.shared(), old.config().clone(), clock)?;
        self.0.engine.send_replace(engine);
        *crew = Some(Crew::Stepped(workers.into()));
        if had_threads {
            self.start_threads(&mut crew)?;
        }
        self.shared().report_flushed();
        self.shared().progress.notify_waiters();
        prepared
    }

    /// Waits until a worker meets an error that the node must not outlive. Cancel safe
    pub async fn failure(&self) -> Error {
        self.0.failures.lock().await.recv().await.expect("the replica keeps a sender")
    }

    /// Stops the threads. The next start is as after a crash, which costs a node nothing. This blocks
    pub fn close(&self) {
        if let Some(Crew::Threads(threads)) = self.0.crew.lock().take()
            && let Some(Err(error)) = threads.stop().map(|mut workers| workers.journal.seal())
        {
            tracing::warn!("{error}");
        }
        self.engine().retire();
    }

    fn shared(&self) -> &Arc<SharedLog> {
        &self.0.shared
    }
}
