//! The worker that writes whatever has gathered, and syncs it.
//!
//! There is no timer: the time that one sync takes is the batching for the next.

use std::sync::atomic::Ordering::Relaxed;

use arneb_core::Millis;
use arneb_store::{Journal, JournalIndex, JournalMark, JournalMarks, StoreError};

use super::track;
use crate::Engine;

/// The last sync is sealed once no other has followed it for this long
const LULL_MS: u64 = 50;

pub(crate) struct JournalWorker {
    journal: Journal,
    marks: JournalMarks,
    synced_at: Millis,
}

impl JournalWorker {
    pub(crate) fn new(journal: Journal, marks: JournalMarks) -> Self {
        Self { journal, marks, synced_at: 0 }
    }

    pub(crate) fn committed_index(&self) -> JournalIndex {
        self.journal.committed_index()
    }

    pub(crate) fn mark(&self) -> JournalMark {
        self.marks.now()
    }

    pub(crate) fn seal(&mut self) -> Result<(), StoreError> {
        seal(&mut self.journal)
    }

    pub(crate) fn step(&mut self, engine: &Engine) -> Result<bool, StoreError> {
        let shared = engine.shared();
        shared.commit.stage(shared, &mut self.journal);
        if !self.journal.has_staged() {
            self.journal.rest();
            if self.journal.is_unsealed() && shared.now().abs_diff(self.synced_at) >= LULL_MS {
                self.seal()?;
            }
            return Ok(false);
        }
        let began = shared.now();
        let synced = self.journal.commit().map(|bytes| {
            shared.log.sync_count.fetch_add(1, Relaxed);
            shared.log.synced_bytes.fetch_add(bytes, Relaxed);
        });
        self.synced_at = shared.now();
        shared.log.last_sync_ms.store(self.synced_at.saturating_sub(began), Relaxed);
        if self.marks.is_short_of_files() {
            shared.bells.checkpointer.ring();
        }
        let has_synced = track(synced, &shared.pressure.journal_is_stalled, shared)?;
        if has_synced {
            shared.commit.handle_sync(shared, &mut self.journal)?;
        }
        Ok(has_synced)
    }
}

/// A seal that the disk has no room for is tried again at the next lull, and holds nobody up
pub(crate) fn seal(journal: &mut Journal) -> Result<(), StoreError> {
    match journal.seal() {
        Err(error) if !error.is_fatal() => tracing::debug!("{error}"),
        sealed => return sealed,
    }
    Ok(())
}
