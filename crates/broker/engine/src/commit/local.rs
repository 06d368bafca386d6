//! Alone, each change is the journal entry of the same number, and is committed by its sync.

use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arneb_core::ChangeNumber;
use arneb_format::{LogRecord, Standing};
use arneb_store::{Journal, JournalIndex, JournalMark, JournalPlace, Segments, StoreError};

use super::{Commit, Start};
use crate::Error;
use crate::recovery::Replayer;
use crate::shared::{Bells, Shared};

pub(crate) struct Local {
    folder: PathBuf,
    /// The size of what is staged, as it was counted among the unsynced bytes
    staged_bytes: AtomicU64,
}

impl Local {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self { folder, staged_bytes: AtomicU64::new(0) }
    }

    /// The change that a journal entry holds
    pub(crate) fn change_at(index: JournalIndex) -> ChangeNumber {
        ChangeNumber(index.0)
    }

    pub(super) fn start(last: ChangeNumber, mark: JournalMark) -> Start {
        Start { standing: None, index: JournalIndex(last.0), mark }
    }

    fn refuse_if(&self, is_of_cluster: bool) -> Result<(), Error> {
        if is_of_cluster { Err(Error::ClusterData(self.folder.clone())) } else { Ok(()) }
    }
}

impl Commit for Local {
    fn is_replicated(&self) -> bool {
        false
    }

    fn is_serving(&self) -> bool {
        true
    }

    fn handle_append(&self, bells: &Bells) {
        bells.journal.ring();
    }

    fn fence(&self, _: &Shared, made: ChangeNumber) -> ChangeNumber {
        made
    }

    fn stage(&self, shared: &Shared, journal: &mut Journal) {
        while journal.has_room()
            && let Some((change, bytes)) = shared.log.pop()
        {
            journal.stage(|out| change.encode(out));
            self.staged_bytes.fetch_add(bytes, Relaxed);
        }
    }

    fn handle_sync(&self, shared: &Shared, journal: &mut Journal) -> Result<(), StoreError> {
        let last = Self::change_at(journal.committed_index());
        shared.handle_commit(last, self.staged_bytes.swap(0, Relaxed));
        shared.serve_streams();
        Ok(())
    }

    fn journal_held_from(&self) -> Option<JournalMark> {
        None
    }

    fn follow(&self, _: Replayer<'_>, _: &mut Segments) -> Result<bool, Error> {
        Ok(false)
    }

    fn wants_checkpoint(&self) -> bool {
        false
    }

    fn begin_checkpoint(&self, last: ChangeNumber, mark: JournalMark, _: bool) -> Start {
        Self::start(last, mark)
    }

    fn end_checkpoint(&self, _: Option<Standing>) {}

    fn recover_checkpoint(&self, _: JournalIndex, standing: Option<Standing>) -> Result<(), Error> {
        self.refuse_if(standing.is_some())
    }

    fn recover_entry(
        &self,
        _: JournalIndex,
        _: JournalPlace,
        record: Option<LogRecord>,
    ) -> Result<(), Error> {
        self.refuse_if(record.is_some())
    }
}
