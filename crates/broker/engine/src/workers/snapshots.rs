//! Copies the durable state for a checkpoint, and hands it to the checkpointer.
//!
//! All vhosts are copied as they were after the same change, and none is stopped for that. Raising
//! `Shared::gate` marks the moment. Each vhost notices it at the start of its next turn, and from
//! then on keeps the old state of whatever it changes, until the copy has come to that.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;

use arneb_auth::Directory;
use arneb_core::{Millis, Snapshot};
use arneb_format::{CheckpointNote, ClockReading, FormatLevel, Standing};
use arneb_store::{Checkpoint, JournalMarks, Segments, Sizes, StoreError};

use super::schedule::{Occasion, Schedule};
use super::{JobRunner, Outlet, Spiller, track};
use crate::Engine;
use crate::commit::Start;
use crate::shared::Shared;

/// The whole durable state after one change
pub(crate) struct CheckpointJob {
    pub(super) checkpoint: Checkpoint,
    /// Only in a cluster, where it is written once its last change is committed
    pub(super) standing: Option<Standing>,
    pub(super) level: FormatLevel,
    pub(super) directory: Arc<Directory>,
    pub(super) vhosts: Vec<(Arc<str>, Snapshot)>,
    /// The log's count of owed bytes at that change
    pub(super) owed_bytes: u64,
    clock: ClockReading,
    /// Set once it is written
    pub(super) manifest_bytes: u64,
}

/// The segment worker takes the snapshot, and the checkpointer writes it
#[derive(Default)]
pub(crate) struct Handover {
    pub(crate) to_write: Option<CheckpointJob>,
    /// `Some(None)` if it could not be written
    pub(super) written: Option<Option<CheckpointJob>>,
    /// A snapshot or a compaction has failed for want of space
    pub(super) needs_reserve: bool,
}

pub(crate) struct Snapshotter {
    marks: JournalMarks,
    sizes: Sizes,
    schedule: Schedule,
    /// What the durable checkpoint has, or would have had
    clock: ClockReading,
    is_checkpointing: bool,
}

fn are_segments_lent(shared: &Shared) -> bool {
    Arc::strong_count(&shared.segment_loans) > 1
}

impl Snapshotter {
    pub(crate) fn new(
        marks: JournalMarks,
        sizes: Sizes,
        schedule: Schedule,
        clock: ClockReading,
    ) -> Self {
        Self { marks, sizes, schedule, clock, is_checkpointing: false }
    }

    /// Begins a checkpoint that is due, or ends one that is written. Says whether it did either
    pub(super) fn step(
        &mut self,
        engine: &Engine,
        segments: &mut Segments,
        runner: &mut JobRunner,
        spiller: &mut Spiller,
    ) -> Result<bool, StoreError> {
        let (shared, now) = (engine.shared(), engine.shared().now());
        if self.is_checkpointing {
            let Some(written) = shared.handover.lock().written.take() else { return Ok(false) };
            self.is_checkpointing = false;
            return written.map_or(Ok(()), |job| self.end(job, engine, segments)).map(|()| true);
        }
        if !self.schedule.is_due(&self.occasion(shared, segments, now)) {
            return Ok(false);
        }
        self.schedule.handle_try(now);
        match self.take(engine, segments, runner, spiller) {
            Ok(job) => (shared.handover.lock().to_write, self.is_checkpointing) = (Some(job), true),
            Err(error) => {
                shared.handover.lock().needs_reserve = error.is_disk_full();
                track(Err(error), &shared.pressure.checkpoint_is_stalled, shared)?;
            }
        }
        shared.bells.checkpointer.ring();
        Ok(true)
    }

    fn occasion(&self, shared: &Shared, segments: &Segments, now: Millis) -> Occasion {
        Occasion {
            now,
            owed_bytes: shared.log.owed_bytes(),
            dead_bytes: if are_segments_lent(shared) { 0 } else { segments.dead_bytes() },
            is_asked_for: shared.commit.wants_checkpoint(),
            has_clock_stepped: shared.clock.has_stepped_since(self.clock),
            is_disk_short: shared.pressure.alarms().disk,
            is_stalled: shared.pressure.checkpoint_is_stalled.load(SeqCst),
        }
    }

    pub(super) fn take(
        &mut self,
        engine: &Engine,
        segments: &mut Segments,
        runner: &mut JobRunner,
        spiller: &mut Spiller,
    ) -> Result<CheckpointJob, StoreError> {
        let (shared, pressure) = (engine.shared(), &engine.shared().pressure);
        // A few small tails ride in the manifest. More would be written again with each, and the
        // snapshot would keep them in memory after their spill.
        spiller.spill_durable(&mut Outlet { engine, runner, segments }, self.sizes.file_bytes / 8);
        let mark = self.marks.now();
        let mut gate = shared.gate.write();
        *gate += 1;
        let (last, owed_bytes) = (shared.log.last(), shared.log.owed_bytes());
        let (handles, directory, level) =
            (engine.vhosts(), engine.directory(), engine.format_level());
        drop(gate);

        runner.defer_discards();
        let (mut vhosts, mut spools) = (Vec::new(), Vec::new());
        for handle in handles {
            let snapshot = loop {
                let polled = handle.turn("the snapshot for a checkpoint").poll_snapshot();
                if let Poll::Ready(snapshot) = polled {
                    break snapshot;
                }
                runner.run_waiting(&shared.jobs, segments, pressure);
            };
            let mut jobs = Vec::new();
            spools.extend(snapshot.store_shared(&mut spiller.spools, &mut jobs));
            shared.jobs.submit(&handle, jobs.into_iter(), pressure);
            // The segments must have all that the snapshot refers to.
            runner.run_waiting(&shared.jobs, segments, pressure);
            vhosts.push((handle.name().clone(), snapshot));
        }
        runner.tidy(segments, pressure);
        let pinned = segments.begin_checkpoint(spools);
        runner.note(Ok(()), segments, pressure);
        runner.resume_discards(segments, pressure);

        let Start { standing, index, mark } =
            shared.commit.begin_checkpoint(last, mark, pressure.alarms().disk);
        let clock = shared.clock.read();
        let note = CheckpointNote {
            standing: standing.clone().filter(Standing::is_of_cluster),
            clock: Some(clock),
        };
        let checkpoint = Checkpoint { index, mark, note: note.encode(), segments: pinned? };
        Ok(CheckpointJob {
            checkpoint,
            standing,
            level,
            directory,
            vhosts,
            owed_bytes,
            clock,
            manifest_bytes: 0,
        })
    }

    pub(super) fn end(
        &mut self,
        job: CheckpointJob,
        engine: &Engine,
        segments: &mut Segments,
    ) -> Result<(), StoreError> {
        let shared = engine.shared();
        self.schedule.handle_success(&job);
        self.clock = job.clock;
        shared.commit.end_checkpoint(job.standing);
        let tidied = segments.end_checkpoint(job.checkpoint.segments, are_segments_lent(shared));
        track(tidied, &shared.pressure.checkpoint_is_stalled, shared).map(drop)
    }
}
