//! Gives each worker a thread, and takes the workers back at the end.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::sync::mpsc;

use crate::monitor::Monitor;
use crate::shared::Bells;
use crate::signal::Bell;
use crate::storage::{JournalWorker, KeeperWorker, SegmentWorker, Workers};
use crate::{Broker, Error};

/// How often a worker that nobody rings looks whether there is anything to try again or tidy
const IDLE: Duration = Duration::from_millis(100);

/// Stops its threads when it is dropped, which to the data folder is as a crash
pub(crate) struct Threads {
    journal: Thread<JournalWorker>,
    segments: Thread<SegmentWorker>,
    keeper: Thread<KeeperWorker>,
    monitor: Thread<Monitor>,
}

struct Thread<W> {
    /// A worker that has failed is not given back
    handle: Option<JoinHandle<Option<W>>>,
    must_stop: Arc<AtomicBool>,
}

impl Threads {
    /// An error that the broker must not outlive is sent to `failures`
    pub(crate) fn start(
        broker: &Broker,
        workers: Workers,
        monitor: Monitor,
        failures: mpsc::UnboundedSender<Error>,
    ) -> Result<Self, Error> {
        let spawner = Spawner { broker, failures };
        fn pause(has_more: bool) -> Duration {
            if has_more { Duration::ZERO } else { IDLE }
        }
        Ok(Self {
            journal: spawner.spawn(
                "journal",
                |bells| &bells.journal,
                workers.journal,
                |it, broker| Ok(pause(it.step(broker)?)),
            )?,
            segments: spawner.spawn(
                "segments",
                |bells| &bells.segments,
                workers.segments,
                |it, broker| Ok(pause(it.step(broker)?)),
            )?,
            keeper: spawner.spawn(
                "keeper",
                |bells| &bells.keeper,
                workers.keeper,
                |it, broker| Ok(pause(it.step(broker)?)),
            )?,
            monitor: spawner.spawn(
                "monitor",
                |bells| &bells.monitor,
                monitor,
                |it, broker| Ok(it.step(broker)),
            )?,
        })
    }

    /// Blocks until each worker has ended its step, and returns them unless one has failed
    pub(crate) fn stop(mut self) -> Option<Workers> {
        self.monitor.stop();
        let (journal, segments, keeper) =
            (self.journal.stop(), self.segments.stop(), self.keeper.stop());
        Some(Workers { journal: journal?, segments: segments?, keeper: keeper? })
    }
}

struct Spawner<'a> {
    broker: &'a Broker,
    failures: mpsc::UnboundedSender<Error>,
}

impl Spawner<'_> {
    /// `step` returns how long the worker may sleep unless its bell is rung
    fn spawn<W: Send + 'static>(
        &self,
        name: &str,
        bell: fn(&Bells) -> &Bell,
        mut worker: W,
        step: fn(&mut W, &Broker) -> Result<Duration, Error>,
    ) -> Result<Thread<W>, Error> {
        let (broker, failures, must_stop) =
            (self.broker.clone(), self.failures.clone(), Arc::<AtomicBool>::default());
        let stop_flag = must_stop.clone();
        let run = move || {
            bell(&broker.shared().bells).answer();
            while !stop_flag.load(Ordering::SeqCst) {
                // Without one of its workers the broker would hang, while a restart is safe.
                match catch_unwind(AssertUnwindSafe(|| step(&mut worker, &broker)))
                    .unwrap_or_else(|_| std::process::abort())
                {
                    Ok(Duration::ZERO) => {}
                    Ok(pause) => thread::park_timeout(pause),
                    Err(error) => {
                        _ = failures.send(error);
                        return None;
                    }
                }
            }
            Some(worker)
        };
        let handle = thread::Builder::new()
            .name(format!("arneb-{name}"))
            .spawn(run)
            .map_err(Error::Thread)?;
        Ok(Thread { handle: Some(handle), must_stop })
    }
}

impl<W> Thread<W> {
    fn stop(&mut self) -> Option<W> {
        let handle = self.handle.take()?;
        self.must_stop.store(true, Ordering::SeqCst);
        handle.thread().unpark();
        handle.join().ok()?
    }
}

impl<W> Drop for Thread<W> {
    fn drop(&mut self) {
        self.stop();
    }
}
