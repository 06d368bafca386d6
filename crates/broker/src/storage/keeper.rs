//! The worker for what is slow and can wait: writing checkpoints, and preparing files.

use std::mem;
use std::slice;
use std::sync::atomic::Ordering::SeqCst;

use arneb_core::Millis;
use arneb_store::{Keeper, StoreError};
use tracing::debug;

use super::checkpoints::CheckpointJob;
use super::{Change, track};
use crate::Broker;
use crate::signal::lock;

/// Spare journal files are given back after this long without a write
const IDLE_MS: u64 = 2000;

pub(crate) struct KeeperWorker {
    keeper: Keeper,
    /// The count of syncs when last seen, and since when it has stood there
    seen: (u64, Millis),
}

impl KeeperWorker {
    pub(super) fn new(keeper: Keeper) -> Self {
        Self { keeper, seen: (0, 0) }
    }

    pub(crate) fn step(&mut self, broker: &Broker) -> Result<bool, StoreError> {
        let shared = broker.shared();
        let (job, needs_reserve) = {
            let mut handover = lock(&shared.handover);
            let is_committed = |job: &mut CheckpointJob| {
                job.standing
                    .as_ref()
                    .is_none_or(|it| it.last_change <= shared.log.committed_index())
            };
            (handover.to_write.take_if(is_committed), mem::take(&mut handover.needs_reserve))
        };
        let tidied = self
            .hold_journal(broker)
            .and_then(|()| self.lend_reserve_if(needs_reserve))
            .and_then(|()| self.tidy(broker));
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
        lock(&shared.handover).written = Some(job);
        shared.bells.segments.ring();
        shared.bells.journal.ring();
        Ok(true)
    }

    fn hold_journal(&mut self, broker: &Broker) -> Result<(), StoreError> {
        let held_from = broker.shared().replication.as_ref().and_then(|it| it.log().held_from());
        self.keeper.hold_journal(held_from)
    }

    fn tidy(&mut self, broker: &Broker) -> Result<(), StoreError> {
        let (shared, pressure) = (broker.shared(), &broker.shared().pressure);
        let (sync_count, now) = (shared.log.sync_count.load(SeqCst), shared.now());
        if sync_count != self.seen.0 {
            self.seen = (sync_count, now);
        }
        let is_journal_stalled = pressure.journal_is_stalled.load(SeqCst);
        // On a full disk the last space is the checkpoint's, which frees journal files by itself.
        if is_journal_stalled || !pressure.alarms().disk {
            self.keeper.replenish()?;
        }
        if pressure.alarms().disk || now.abs_diff(self.seen.1) >= IDLE_MS {
            self.keeper.shrink()?;
        }
        if is_journal_stalled {
            shared.bells.journal.ring();
        } else if !pressure.is_store_stalled() {
            // Twice the limit, so that taking it does not bring the alarm about.
            self.keeper.take_reserve(broker.config().disk_free_bytes_min.saturating_mul(2))?;
        }
        Ok(())
    }

    pub(super) fn write(&mut self, job: &mut CheckpointJob) -> Result<(), StoreError> {
        let (directory, vhosts) = (mem::take(&mut job.directory), mem::take(&mut job.vhosts));
        // One record to a frame, so that damage costs as little as it can.
        let edits = directory.iter().map(|edit| Change::Directory(slice::from_ref(edit).into()));
        let records = vhosts.iter().flat_map(|(name, records)| {
            records.iter().map(|record| Change::Vhost {
                name: name.clone(),
                records: slice::from_ref(record).into(),
            })
        });
        job.manifest_bytes =
            self.keeper.checkpoint(&job.checkpoint, edits.chain(records), |change, out| {
                change.encode(out)
            })?;
        Ok(())
    }

    pub(super) fn lend_reserve_if(&mut self, is_needed: bool) -> Result<(), StoreError> {
        if is_needed { self.keeper.lend_reserve() } else { Ok(()) }
    }

    pub(super) fn close(self) -> Result<(), StoreError> {
        self.keeper.close()
    }
}
