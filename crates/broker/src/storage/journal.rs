//! The worker that writes whatever has gathered, and syncs it.
//!
//! There is no timer: the time that one sync takes is the batching for the next.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use arneb_core::Millis;
use arneb_store::{Journal, JournalMark, JournalMarks, StoreError};

use super::{Change, handle_commit, track};
use crate::Broker;
use crate::replica::{LogRecord, Replication};
use crate::shared::Shared;

/// The last sync is sealed once no other has followed it for this long
const LULL_MS: u64 = 50;

pub(crate) struct JournalWorker {
    journal: Journal,
    marks: JournalMarks,
    /// The size of what is staged, as it was counted among the unsynced bytes
    staged_bytes: u64,
    synced_at: Millis,
    /// Whether a vote is staged, which must be sealed before anybody is told of it
    has_staged_vote: bool,
}

impl JournalWorker {
    pub(super) fn new(journal: Journal, marks: JournalMarks) -> Self {
        Self { journal, marks, staged_bytes: 0, synced_at: 0, has_staged_vote: false }
    }

    pub(super) fn committed_index(&self) -> u64 {
        self.journal.committed_index()
    }

    pub(crate) fn mark(&self) -> JournalMark {
        self.marks.now()
    }

    pub(crate) fn step(&mut self, broker: &Broker) -> Result<bool, StoreError> {
        match &broker.shared().replication {
            None => self.write_changes(broker),
            Some(replication) => self.write_log(replication, broker.shared()),
        }
    }

    fn write_changes(&mut self, broker: &Broker) -> Result<bool, StoreError> {
        while self.journal.has_room() {
            let Some((change, bytes)) = broker.shared().log.pop() else { break };
            self.journal.stage(|out| change.encode(out));
            self.staged_bytes += bytes;
        }
        let has_synced = self.sync(broker.shared())?;
        if has_synced {
            handle_commit(
                broker,
                self.journal.committed_index(),
                mem::take(&mut self.staged_bytes),
            );
        }
        Ok(has_synced)
    }

    fn write_log(
        &mut self,
        replication: &Replication,
        shared: &Shared,
    ) -> Result<bool, StoreError> {
        if replication.is_behind() {
            return Ok(false);
        }
        while self.journal.has_room() {
            let Some(record) = replication.log().record_after(self.journal.staged_index()) else {
                break;
            };
            self.has_staged_vote |= matches!(record, LogRecord::Local(_));
            self.journal.stage(|out| Change::Log(record).encode(out));
        }
        let has_synced = self.sync(shared)?;
        if has_synced {
            if mem::take(&mut self.has_staged_vote) {
                self.seal()?;
            }
            let mut log = replication.log();
            self.journal
                .committed_places()
                .iter()
                .for_each(|&place| log.handle_flushed(Some(place)));
            drop(log);
            replication.shared.report_flushed();
        }
        Ok(has_synced)
    }

    /// A seal that the disk has no room for is tried again at the next lull, and holds nobody up
    pub(crate) fn seal(&mut self) -> Result<(), StoreError> {
        match self.journal.seal() {
            Err(error) if !error.is_fatal() => tracing::debug!("{error}"),
            sealed => return sealed,
        }
        Ok(())
    }

    /// Says whether there was anything staged, and it is durable now
    fn sync(&mut self, shared: &Shared) -> Result<bool, StoreError> {
        if !self.journal.has_staged() {
            self.journal.rest();
            if self.journal.is_unsealed() && shared.now().abs_diff(self.synced_at) >= LULL_MS {
                self.seal()?;
            }
            return Ok(false);
        }
        let synced = self.journal.commit().map(|bytes| {
            shared.log.sync_count.fetch_add(1, Relaxed);
            shared.log.synced_bytes.fetch_add(bytes, Relaxed);
        });
        self.synced_at = shared.now();
        if self.marks.is_short_of_files() {
            shared.bells.keeper.ring();
        }
        track(synced, &shared.pressure.journal_is_stalled, shared)
    }
}
