//! The four workers that run beside the clients: they drive the store, and keep time.
//!
//! A worker's `step` does one piece of work and says whether there may be more. An error from it
//! is fatal; whatever can be tried again is, and raises the disk alarm meanwhile.

mod alarms;
mod checkpointer;
mod compactor;
mod invariants;
mod jobs;
mod journal;
mod monitor;
mod reader;
mod runner;
mod schedule;
mod segments;
mod shortage;
mod snapshots;
mod spiller;
mod threads;
mod trimmer;

use std::sync::atomic::{AtomicBool, Ordering};

use arneb_store::StoreError;
use tracing::{info, warn};

pub(crate) use checkpointer::CheckpointWorker;
pub(crate) use compactor::Compactor;
pub(crate) use jobs::Jobs;
pub(crate) use journal::{JournalWorker, seal};
pub(crate) use monitor::{Monitor, empty_departed};
pub(crate) use reader::{Reader, read_references};
pub(crate) use runner::JobRunner;
pub(crate) use schedule::Schedule;
pub(crate) use segments::SegmentWorker;
pub(crate) use snapshots::{Handover, Snapshotter};
pub(crate) use spiller::{Outlet, Spiller};
pub(crate) use threads::Threads;

use crate::shared::Shared;
use crate::{Engine, Error};

pub(crate) struct Workers {
    pub(crate) journal: JournalWorker,
    pub(crate) segments: SegmentWorker,
    pub(crate) checkpointer: CheckpointWorker,
    pub(crate) monitor: Monitor,
}

impl Workers {
    /// Runs the timers, and then the first other worker that has anything to do, counting from `first`
    pub(crate) fn step_one(&mut self, engine: &Engine, first: usize) -> Result<bool, Error> {
        let is_timer_due = self.monitor.step(engine).is_zero();
        let has_worked = self.step_store(engine, first)?;
        if engine.shared().checks_invariants {
            self.check_invariants(engine);
        }
        Ok(has_worked || is_timer_due)
    }

    fn step_store(&mut self, engine: &Engine, first: usize) -> Result<bool, Error> {
        for worker in first..first + 3 {
            let has_worked = match worker % 3 {
                0 => self.journal.step(engine)?,
                1 => self.segments.step(engine)?,
                _ => self.checkpointer.step(engine)?,
            };
            if has_worked {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Writes a last checkpoint, from which the next start knows exactly what has been delivered
    pub(crate) fn close(mut self, engine: &Engine) -> Result<(), Error> {
        while self.step_store(engine, 0)? {}
        self.checkpoint_now(engine)?;
        Ok(self.checkpointer.close()?)
    }

    pub(crate) fn checkpoint_now(&mut self, engine: &Engine) -> Result<(), StoreError> {
        let SegmentWorker { segments, runner, spiller, snapshotter, .. } = &mut self.segments;
        let mut job = snapshotter.take(engine, segments, runner, spiller).or_else(|error| {
            self.checkpointer.lend_reserve_if(error.is_disk_full())?;
            snapshotter.take(engine, segments, runner, spiller)
        })?;
        self.checkpointer.write(&mut job)?;
        snapshotter.end(job, engine, segments)
    }
}

/// Keeps `is_stalled` true from a failure until the next success, and passes on only a fatal error
fn track(
    outcome: Result<(), StoreError>,
    is_stalled: &AtomicBool,
    shared: &Shared,
) -> Result<bool, StoreError> {
    let succeeded = outcome.is_ok();
    match (outcome, is_stalled.swap(!succeeded, Ordering::SeqCst)) {
        (Err(error), _) if error.is_fatal() => return Err(error),
        (Err(error), false) => warn!("{error}; this will be tried again"),
        (Ok(()), true) => info!("the disk works again"),
        _ => return Ok(succeeded),
    }
    shared.pressure.slowed.wake_all();
    shared.log.wake_all();
    shared.bells.monitor.ring();
    Ok(succeeded)
}
