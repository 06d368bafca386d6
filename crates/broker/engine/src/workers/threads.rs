//! Gives each worker a thread, and takes the workers back at the end.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::sync::mpsc;

use super::{CheckpointWorker, JournalWorker, Monitor, SegmentWorker, Workers};
use crate::shared::Bells;
use crate::signal::Bell;
use crate::{Engine, Error};

/// How often a worker that nobody rings looks whether there is anything to try again or tidy
const IDLE: Duration = Duration::from_millis(100);

/// Stops its threads when it is dropped, which to the data folder is as a crash
pub(crate) struct Threads {
    journal: Thread<JournalWorker>,
    segments: Thread<SegmentWorker>,
    checkpointer: Thread<CheckpointWorker>,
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
        engine: &Engine,
        workers: Workers,
        failures: mpsc::UnboundedSender<Error>,
    ) -> Result<Self, Error> {
        let spawner = Spawner { engine, failures };
        fn pause(has_more: bool) -> Duration {
            if has_more { Duration::ZERO } else { IDLE }
        }
        Ok(Self {
            journal: spawner.spawn(
                "journal",
                |bells| &bells.journal,
                workers.journal,
                |it, engine| Ok(pause(it.step(engine)?)),
            )?,
            segments: spawner.spawn(
                "segments",
                |bells| &bells.segments,
                workers.segments,
                |it, engine| Ok(pause(it.step(engine)?)),
            )?,
            checkpointer: spawner.spawn(
                "checkpoint",
                |bells| &bells.checkpointer,
                workers.checkpointer,
                |it, engine| Ok(pause(it.step(engine)?)),
            )?,
            monitor: spawner.spawn(
                "monitor",
                |bells| &bells.monitor,
                workers.monitor,
                |it, engine| Ok(it.step(engine)),
            )?,
        })
    }

    /// Blocks until each worker has ended its step, and returns them unless one has failed
    pub(crate) fn stop(mut self) -> Option<Workers> {
        let monitor = self.monitor.stop();
        let (journal, segments, checkpointer) =
            (self.journal.stop(), self.segments.stop(), self.checkpointer.stop());
        Some(Workers {
            journal: journal?,
            segments: segments?,
            checkpointer: checkpointer?,
            monitor: monitor?,
        })
    }
}

struct Spawner<'a> {
    engine: &'a Engine,
    failures: mpsc::UnboundedSender<Error>,
}

impl Spawner<'_> {
    /// `step` returns how long the worker may sleep unless its bell is rung
    fn spawn<W: Send + 'static>(
        &self,
        name: &str,
        bell: fn(&Bells) -> &Bell,
        mut worker: W,
        step: fn(&mut W, &Engine) -> Result<Duration, Error>,
    ) -> Result<Thread<W>, Error> {
        let (engine, failures, must_stop) =
            (self.engine.clone(), self.failures.clone(), Arc::<AtomicBool>::default());
        let stop_flag = must_stop.clone();
        let run = move || {
            bell(&engine.shared().bells).attach();
            while !stop_flag.load(Ordering::SeqCst) {
                // Without one of its workers the broker would hang, while a restart is safe.
                match catch_unwind(AssertUnwindSafe(|| step(&mut worker, &engine)))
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
