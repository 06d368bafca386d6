//! The worker for what is slow and can wait: checkpoints, spare files, and freeing memory.

use std::mem;
use std::sync::atomic::Ordering::SeqCst;

use arneb_core::Millis;
use arneb_format::Change;
use arneb_store::{Checkpointer, ManifestWriter, StoreError};
use tracing::debug;

use super::snapshots::CheckpointJob;
use super::track;
use super::trimmer::Trimmer;
use crate::Engine;

/// Spare journal files are given back after this long without a write
const IDLE_MS: u64 = 2000;

pub(crate) struct CheckpointWorker {
    checkpointer: Checkpointer,
    /// The count of syncs when last seen, and since when it has stood there
    seen: (u64, Millis),
    trimmer: Trimmer,
}

impl CheckpointWorker {
    pub(crate) fn new(checkpointer: Checkpointer) -> Self {
        Self { checkpointer, seen: (0, 0), trimmer: Trimmer::default() }
    }

    pub(crate) fn step(&mut self, engine: &Engine) -> Result<bool, StoreError> {
        let shared = engine.shared();
        let garbage = mem::take(&mut *shared.garbage.lock());
        drop(garbage);
        self.trimmer.step(engine);
        let (job, needs_reserve) = {
            let mut handover = shared.handover.lock();
            let is_committed = |job: &mut CheckpointJob| {
                job.standing.as_ref().is_none_or(|it| it.last_change() <= shared.log.committed())
            };
            (handover.to_write.take_if(is_committed), mem::take(&mut handover.needs_reserve))
        };
        let tidied = self
            .checkpointer
            .hold_journal(shared.commit.journal_held_from())
            .and_then(|()| self.lend_reserve_if(needs_reserve))
            .and_then(|()| self.tidy(engine));
        match tidied {
            Err(error) if error.is_fatal() => return Err(error),
            // The journal and the checkpoints report for themselves, if it comes to harm them.
            Err(error) => debug!("{error}"),
            Ok(()) => {}
        }
        let Some(mut job) = job else { return Ok(false) };

        let job = match self.write(&mut job) {
            Ok(()) => Some(job),
            failed => {
                track(failed, &shared.pressure.checkpoint_is_stalled, shared).map(|_| None)?
            }
        };
        shared.handover.lock().written = Some(job);
        shared.bells.segments.ring();
        shared.bells.journal.ring();
        Ok(true)
    }

    fn tidy(&mut self, engine: &Engine) -> Result<(), StoreError> {
        let (shared, pressure) = (engine.shared(), &engine.shared().pressure);
        let (sync_count, now) = (shared.log.sync_count.load(SeqCst), shared.now());
        if sync_count != self.seen.0 {
            self.seen = (sync_count, now);
        }
        let is_journal_stalled = pressure.journal_is_stalled.load(SeqCst);
        self.checkpointer.repay_reserve()?;
        // On a full disk the last space is the checkpoint's, which frees journal files by itself.
        if is_journal_stalled || !pressure.alarms().disk {
            self.checkpointer.replenish()?;
        }
        if pressure.alarms().disk || now.abs_diff(self.seen.1) >= IDLE_MS {
            self.checkpointer.shrink()?;
        }
        if is_journal_stalled {
            shared.bells.journal.ring();
        } else if !pressure.is_store_stalled() {
            // Twice the limit, so that taking it does not bring the alarm about.
            self.checkpointer
                .take_reserve(engine.config().disk_free_bytes_min.saturating_mul(2))?;
        }
        Ok(())
    }

    pub(super) fn write(&mut self, job: &mut CheckpointJob) -> Result<(), StoreError> {
        // Taken out, so that this thread is the one that frees them.
        let (directory, vhosts) = (mem::take(&mut job.directory), mem::take(&mut job.vhosts));
        let level = job.level;
        // One record to a frame, so that damage costs as little as it can.
        let write_records = move |manifest: &mut ManifestWriter| {
            let edits = directory.snapshot().into_iter().map(|edit| Change::Directory(vec![edit]));
            let records = vhosts.iter().flat_map(|(name, snapshot)| {
                snapshot
                    .records()
                    .map(|record| Change::Vhost { name: name.clone(), records: vec![record] })
            });
            let mut changes = [Change::Level(level)].into_iter().chain(edits).chain(records);
            changes.try_for_each(|change| manifest.push(|out| change.encode(out)))
        };
        job.manifest_bytes = self.checkpointer.checkpoint(&job.checkpoint, write_records)?;
        Ok(())
    }

    pub(super) fn lend_reserve_if(&mut self, is_needed: bool) -> Result<(), StoreError> {
        if is_needed { self.checkpointer.lend_reserve() } else { Ok(()) }
    }

    pub(super) fn close(self) -> Result<(), StoreError> {
        self.checkpointer.close()
    }
}
