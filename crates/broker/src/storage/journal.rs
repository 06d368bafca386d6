//! The worker that writes whatever has gathered, and syncs it.
//!
//! There is no timer: the time that one sync takes is the batching for the next.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use arneb_store::{Journal, JournalMark, JournalMarks, StoreError};

use super::{Change, handle_commit, track};
use crate::Broker;
use crate::replica::Replication;
use crate::shared::Shared;

pub(crate) struct JournalWorker {
    journal: Journal,
    marks: JournalMarks,
    /// The size of what is staged, as it was counted among the unsynced bytes
    staged_bytes: u64,
}

impl JournalWorker {
    pub(super) fn new(journal: Journal, marks: JournalMarks) -> Self {
        Self { journal, marks, staged_bytes: 0 }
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
            self.journal.stage(|out| Change::Log(record).encode(out));
        }
        let has_synced = self.sync(shared)?;
        if has_synced {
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

    /// Says whether there was anything staged, and it is durable now
    fn sync(&mut self, shared: &Shared) -> Result<bool, StoreError> {
        if !self.journal.has_staged() {
            self.journal.rest();
            return Ok(false);
        }
        let synced = self.journal.commit().map(|bytes| {
            shared.log.sync_count.fetch_add(1, Relaxed);
            shared.log.synced_bytes.fetch_add(bytes, Relaxed);
        });
        if self.marks.is_short_of_files() {
            shared.bells.keeper.ring();
        }
        track(synced, &shared.pressure.journal_is_stalled, shared)
    }
}
