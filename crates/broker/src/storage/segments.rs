//! The worker that spills backlogs, reads them back, and takes the snapshots for checkpoints.
//!
//! On a cluster's follower it also applies the log, since that needs the segments.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use arneb_core::Millis;
use arneb_store::{Checkpoint, JournalMarks, Segments, Sizes, StoreError};

use super::checkpoints::{CheckpointJob, Occasion, Schedule};
use super::jobs::JobRunner;
use super::{Replayer, track};
use crate::replica::Follower;
use crate::shared::Shared;
use crate::signal::lock;
use crate::{Broker, Error};

const RETRY_MS: u64 = 100;

pub(crate) struct SegmentWorker {
    pub(super) segments: Segments,
    pub(super) runner: JobRunner,
    pub(super) next_segment: u64,
    /// `None` if the broker runs alone
    pub(super) follower: Option<Follower>,
    marks: JournalMarks,
    sizes: Sizes,
    schedule: Schedule,
    is_checkpointing: bool,
    retried_at: Millis,
    requeued_spilled_at: Millis,
}

/// Moves the largest tails to disk, if they are over their budget, until they are at half of it
pub(super) fn spill_excess(broker: &Broker, next_segment: &mut u64) {
    let pressure = &broker.shared().pressure;
    if !pressure.must_spill() {
        return;
    }
    let mut hosts = broker.hosts();
    hosts.sort_by_cached_key(|host| Reverse(host.tail_bytes.load(SeqCst)));
    for host in hosts {
        match pressure.tail_bytes.get().saturating_sub(pressure.tail_bytes_max / 2) {
            0 => break,
            goal_bytes => host.turn().spill(goal_bytes, next_segment),
        }
    }
}

fn are_segments_lent(shared: &Shared) -> bool {
    Arc::strong_count(&shared.segment_loans) > 1
}

impl SegmentWorker {
    pub(super) fn new(
        segments: Segments,
        runner: JobRunner,
        next_segment: u64,
        marks: JournalMarks,
        sizes: Sizes,
        schedule: Schedule,
    ) -> Self {
        Self {
            segments,
            runner,
            next_segment,
            follower: None,
            marks,
            sizes,
            schedule,
            is_checkpointing: false,
            retried_at: 0,
            requeued_spilled_at: 0,
        }
    }

    pub(crate) fn step(&mut self, broker: &Broker) -> Result<bool, Error> {
        let (shared, pressure) = (broker.shared(), &broker.shared().pressure);
        let now = shared.now();
        let is_stalled = pressure.segments_are_stalled.load(SeqCst);
        // While the disk refuses writes, a spill would only move messages within memory.
        if !is_stalled {
            spill_excess(broker, &mut self.next_segment);
        }
        let mut has_run = self.runner.run_next(&shared.jobs, &mut self.segments, pressure);
        if let Some((follower, replication)) =
            self.follower.as_mut().zip(shared.replication.as_ref())
        {
            let next_segment = Some(&mut self.next_segment).filter(|_| !is_stalled);
            let replayer = Replayer { broker, runner: &mut self.runner, next_segment };
            has_run |= follower.step(replication, replayer, &mut self.segments)?;
        }
        if !is_stalled && let Some(error) = self.runner.error.take() {
            track(Err(error), &pressure.segments_are_stalled, shared)?;
        }
        if now.abs_diff(self.retried_at) >= RETRY_MS {
            self.retried_at = now;
            self.look_around(broker, is_stalled)?;
        }
        pressure.relieve();
        Ok(self.advance_checkpoint(broker, now)? || has_run || shared.jobs.len() > 0)
    }

    fn look_around(&mut self, broker: &Broker, is_stalled: bool) -> Result<(), StoreError> {
        let (shared, pressure) = (broker.shared(), &broker.shared().pressure);
        if is_stalled {
            self.runner.retry(&mut self.segments, pressure);
            track(
                self.runner.error.take().map_or(Ok(()), Err),
                &pressure.segments_are_stalled,
                shared,
            )?;
        } else if pressure.held_bytes.get() > pressure.tail_bytes_max
            && self.may_spill_requeued(broker)
        {
            // Only a client that takes a whole backlog and gives it back leaves this much.
            for host in broker.hosts() {
                host.turn().spill_requeued(pressure.tail_bytes_max / 64, &mut self.next_segment);
            }
        }
        Ok(())
    }

    /// On a follower it may be what the leader's clients still hold, and be read back at once
    fn may_spill_requeued(&mut self, broker: &Broker) -> bool {
        const FOLLOWER_PAUSE_MS: u64 = 10_000;
        let may = broker.is_serving()
            || self.retried_at.abs_diff(self.requeued_spilled_at) >= FOLLOWER_PAUSE_MS;
        if may {
            self.requeued_spilled_at = self.retried_at;
        }
        may
    }

    fn advance_checkpoint(&mut self, broker: &Broker, now: Millis) -> Result<bool, StoreError> {
        let (shared, pressure) = (broker.shared(), &broker.shared().pressure);
        if self.is_checkpointing {
            let Some(written) = lock(&shared.handover).written.take() else { return Ok(false) };
            self.is_checkpointing = false;
            return written.map_or(Ok(()), |job| self.end_checkpoint(job, broker)).map(|()| true);
        }
        let occasion = Occasion {
            now,
            owed_bytes: shared.log.owed_bytes(),
            dead_bytes: if are_segments_lent(shared) { 0 } else { self.segments.dead_bytes() },
            is_asked_for: (self.follower.as_ref().zip(shared.replication.as_ref()))
                .is_some_and(|(follower, replication)| follower.is_checkpoint_wanted(replication)),
            is_disk_short: pressure.alarms().disk,
            is_stalled: pressure.checkpoint_is_stalled.load(SeqCst),
        };
        if !self.schedule.is_due(&occasion) {
            return Ok(false);
        }
        self.schedule.handle_try(now);
        match self.take_snapshot(broker) {
            Ok(job) => (lock(&shared.handover).to_write, self.is_checkpointing) = (Some(job), true),
            Err(error) => {
                lock(&shared.handover).needs_reserve = error.is_disk_full();
                track(Err(error), &pressure.checkpoint_is_stalled, shared)?;
            }
        }
        shared.bells.keeper.ring();
        Ok(true)
    }

    /// Stops every vhost for as long as it takes to list what each holds in memory
    pub(super) fn take_snapshot(&mut self, broker: &Broker) -> Result<CheckpointJob, StoreError> {
        let shared = broker.shared();
        let mark = self.marks.now();
        let catalog = broker.catalog();
        // Small tails ride in the manifest; large ones would be written again with each.
        for host in catalog.hosts.values() {
            host.turn().spill_durable(self.sizes.file_bytes / 8, &mut self.next_segment);
        }
        let turns: Vec<_> = catalog.hosts.values().map(|host| host.turn()).collect();
        let (index, owed_bytes, job_count) =
            (shared.log.last_index(), shared.log.owed_bytes(), shared.jobs.len());
        let (mut vhosts, mut lengths) = (Vec::new(), Vec::new());
        for turn in turns {
            let snapshot = turn.snapshot();
            vhosts.push((turn.name().clone(), snapshot.records));
            lengths.extend(snapshot.segments);
        }
        let directory = catalog.directory.snapshot();
        drop(catalog);

        // Exactly the jobs from before the snapshot: a later one may discard a segment of it.
        for _ in 0..job_count {
            self.runner.run_next(&shared.jobs, &mut self.segments, &shared.pressure);
        }
        let (standing, (index, mark)) =
            match self.follower.as_ref().zip(shared.replication.as_ref()) {
                None => (None, (index, mark)),
                Some((follower, replication)) => {
                    let (standing, start) =
                        follower.standing(replication, index, mark, shared.pressure.alarms().disk);
                    (Some(standing), start)
                }
            };
        let note = standing.as_ref().map(|standing| standing.encode()).unwrap_or_default();
        let checkpoint =
            Checkpoint { index, mark, note, segments: self.segments.begin_checkpoint(lengths)? };
        Ok(CheckpointJob { checkpoint, standing, directory, vhosts, owed_bytes, manifest_bytes: 0 })
    }

    pub(super) fn end_checkpoint(
        &mut self,
        job: CheckpointJob,
        broker: &Broker,
    ) -> Result<(), StoreError> {
        self.schedule.handle_success(&job);
        let shared = broker.shared();
        if let Some((standing, replication)) = job.standing.zip(shared.replication.as_ref()) {
            replication.log().checkpoint = Some(standing);
            replication.shared.progress.notify_waiters();
        }
        track(
            self.segments.end_checkpoint(job.checkpoint.segments, are_segments_lent(shared)),
            &shared.pressure.checkpoint_is_stalled,
            shared,
        )
        .map(drop)
    }
}
