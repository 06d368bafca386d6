//! The worker that owns the segments, and so gives their other users a step each.

use std::sync::atomic::Ordering::SeqCst;

use arneb_core::Millis;
use arneb_store::{Segments, StoreError};

use super::{JobRunner, Snapshotter, Spiller, track};
use crate::recovery::Replayer;
use crate::{Engine, Error};

const RETRY_MS: u64 = 100;

pub(crate) struct SegmentWorker {
    pub(crate) segments: Segments,
    pub(crate) runner: JobRunner,
    pub(crate) spiller: Spiller,
    pub(crate) snapshotter: Snapshotter,
    pub(crate) retried_at: Millis,
}

impl SegmentWorker {
    pub(crate) fn step(&mut self, engine: &Engine) -> Result<bool, Error> {
        let (shared, pressure) = (engine.shared(), &engine.shared().pressure);
        let is_stalled = pressure.segments_are_stalled.load(SeqCst);
        // While the disk refuses writes, a spill would only move messages within memory.
        let mut spiller = Some(&mut self.spiller).filter(|_| !is_stalled);
        if let Some(spiller) = &mut spiller {
            spiller.spill_excess(engine);
        }
        let mut has_worked = self.runner.run_next(&shared.jobs, &mut self.segments, pressure);
        let replayer = Replayer { engine, runner: &mut self.runner, spiller };
        has_worked |= shared.commit.follow(replayer, &mut self.segments)?;
        if !is_stalled && let Some(error) = self.runner.error.take() {
            track(Err(error), &pressure.segments_are_stalled, shared)?;
        }
        if shared.now().abs_diff(self.retried_at) >= RETRY_MS {
            self.retried_at = shared.now();
            if is_stalled { self.retry(engine)? } else { self.spiller.spill_requeued(engine) }
        }
        pressure.relieve();
        let Self { segments, runner, spiller, snapshotter, .. } = self;
        has_worked |= snapshotter.step(engine, segments, runner, spiller)?;
        Ok(has_worked || shared.jobs.len() > 0)
    }

    fn retry(&mut self, engine: &Engine) -> Result<(), StoreError> {
        let (shared, pressure) = (engine.shared(), &engine.shared().pressure);
        self.runner.retry(&mut self.segments, pressure);
        let outcome = self.runner.error.take().map_or(Ok(()), Err);
        track(outcome, &pressure.segments_are_stalled, shared).map(drop)
    }
}
