//! The worker that owns the segments, and so gives their other users a step each.

use std::sync::atomic::Ordering::SeqCst;

use arneb_core::Millis;
use arneb_store::{Segments, StoreError};

use super::{Compactor, JobRunner, Outlet, Snapshotter, Spiller, shortage, track};
use crate::recovery::Replayer;
use crate::{Engine, Error};

const RETRY_MS: u64 = 100;

pub(crate) struct SegmentWorker {
    pub(crate) segments: Segments,
    pub(crate) runner: JobRunner,
    pub(crate) spiller: Spiller,
    pub(crate) snapshotter: Snapshotter,
    pub(crate) compactor: Compactor,
    pub(crate) retried_at: Millis,
}

impl SegmentWorker {
    pub(crate) fn step(&mut self, engine: &Engine) -> Result<bool, Error> {
        let (shared, pressure) = (engine.shared(), &engine.shared().pressure);
        let is_stalled = pressure.segments_are_stalled.load(SeqCst);
        self.spiller.may_write = !is_stalled;
        let mut outlet = Outlet { engine, runner: &mut self.runner, segments: &mut self.segments };
        self.spiller.spill_excess(&mut outlet, !shared.commit.is_serving());
        shortage::review(engine);
        let mut has_worked = self.runner.run_next(&shared.jobs, &mut self.segments, pressure);
        let replayer =
            Replayer { engine, runner: &mut self.runner, spiller: Some(&mut self.spiller) };
        has_worked |= shared.commit.follow(replayer, &mut self.segments)?;
        let is_tick = shared.now().abs_diff(self.retried_at) >= RETRY_MS;
        if is_tick {
            self.retried_at = shared.now();
            self.runner.loader.forget_unused();
        }
        if !is_stalled {
            has_worked |= self.compactor.step(shared, &mut self.segments)?;
        }
        if !is_stalled && shared.jobs.len() == 0 {
            self.runner.flush(&mut self.segments, pressure);
        }
        self.runner.tidy(&mut self.segments, pressure);
        if is_stalled && is_tick {
            self.retry(engine)?;
        } else if !is_stalled && let Some(error) = self.runner.error.take() {
            track(Err(error), &pressure.segments_are_stalled, shared)?;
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
