//! In a cluster the journal holds the cluster's log, whose entries hold batches of changes.
//!
//! A leader's [`Reign`](crate::Reign) takes the changes and reports their commits. A follower makes
//! none of its own, and applies the batches that are committed.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, OnceLock};

use arneb_core::ChangeNumber;
use arneb_format::{Change, EntryId, LogRecord, Standing};
use arneb_store::{Journal, JournalIndex, JournalMark, JournalPlace, Segments, StoreError};
use tokio::sync::Notify;

use super::{Commit, Local, Start};
use crate::Error;
use crate::recovery::{Replayer, start};
use crate::replica::{Follower, SharedLog};
use crate::shared::{Bells, Shared};
use crate::workers::seal;

/// What ties one engine to the cluster's log
pub(crate) struct Replicated {
    pub(crate) log: Arc<SharedLog>,
    follower: Follower,
    /// An entry of this node's own term, after which the engine is to start
    pub(crate) lead_after: OnceLock<EntryId>,
    is_leading: AtomicBool,
    /// Rung when there are changes to propose
    pub(crate) proposer: Notify,
    /// Whether a vote is staged, which must be sealed before anybody is told of it
    has_staged_vote: AtomicBool,
    /// Set by a repair, whose checkpoint is that of an engine that runs alone
    pub(crate) is_detached: AtomicBool,
}

impl Replicated {
    pub(crate) fn new(log: Arc<SharedLog>) -> Self {
        Self {
            log,
            follower: Follower::default(),
            lead_after: OnceLock::new(),
            is_leading: AtomicBool::new(false),
            proposer: Notify::new(),
            has_staged_vote: AtomicBool::new(false),
            is_detached: AtomicBool::new(false),
        }
    }
}

impl Commit for Replicated {
    fn is_replicated(&self) -> bool {
        true
    }

    fn is_serving(&self) -> bool {
        self.is_leading.load(SeqCst)
    }

    fn handle_append(&self, _: &Bells) {
        self.proposer.notify_one();
    }

    /// Appends an empty change if the turn made none. Its commit proves that this node still leads
    fn fence(&self, shared: &Shared, made: ChangeNumber) -> ChangeNumber {
        match made {
            ChangeNumber::NONE => shared.append(Change::Directory(Vec::new())),
            _ => made,
        }
    }

    fn stage(&self, _: &Shared, journal: &mut Journal) {
        if !self.is_serving() && self.follower.is_far_behind(&self.log) {
            return;
        }
        while journal.has_room() {
            let Some(record) = self.log.lock().record_after(journal.staged_index()) else { break };
            self.has_staged_vote.fetch_or(matches!(record, LogRecord::Local(_)), Relaxed);
            journal.stage(|out| record.encode(out));
        }
    }

    fn handle_sync(&self, _: &Shared, journal: &mut Journal) -> Result<(), StoreError> {
        if self.has_staged_vote.swap(false, Relaxed) {
            seal(journal)?;
        }
        let mut log = self.log.lock();
        journal.committed_places().iter().for_each(|&place| log.handle_flushed(Some(place)));
        drop(log);
        self.log.report_flushed();
        Ok(())
    }

    fn journal_held_from(&self) -> Option<JournalMark> {
        self.log.lock().held_from()
    }

    fn follow(&self, replayer: Replayer<'_>, segments: &mut Segments) -> Result<bool, Error> {
        match self.lead_after.get() {
            Some(barrier) if self.is_serving() => self.follower.pass_own(&self.log, barrier.term),
            Some(&barrier) if self.follower.reached_id() >= Some(barrier) => {
                start(replayer.engine, false)?;
                self.is_leading.store(true, SeqCst);
                self.log.progress.notify_waiters();
            }
            _ => return self.follower.apply_some(&self.log, replayer, segments),
        }
        Ok(false)
    }

    fn wants_checkpoint(&self) -> bool {
        let (reached, log) = (self.follower.reached_id(), self.log.lock());
        log.checkpointed_id() < log.checkpoint_wanted && log.checkpoint_wanted <= reached
    }

    fn begin_checkpoint(
        &self,
        last: ChangeNumber,
        mark: JournalMark,
        is_disk_short: bool,
    ) -> Start {
        if self.is_detached.load(SeqCst) {
            return Local::start(last, mark);
        }
        let (position, log) = (self.follower.reached(), self.log.lock());
        let purged = position.as_ref().and_then(|it| log.purgeable(it.id, is_disk_short));
        let (index, mark) = log.start_after(purged, mark);
        Start {
            standing: Some(Standing::new(position, last, purged, log.local.clone())),
            index,
            mark,
        }
    }

    fn end_checkpoint(&self, standing: Option<Standing>) {
        self.log.lock().checkpoint = standing;
        self.log.progress.notify_waiters();
    }

    fn recover_checkpoint(
        &self,
        index: JournalIndex,
        standing: Option<Standing>,
    ) -> Result<(), Error> {
        let alone = || Standing::new(None, Local::change_at(index), None, Default::default());
        let standing = standing.unwrap_or_else(alone);
        self.follower.begin_at(standing.position.clone());
        self.log.lock().begin_recovery(index, standing);
        Ok(())
    }

    fn recover_entry(
        &self,
        index: JournalIndex,
        place: JournalPlace,
        record: Option<LogRecord>,
    ) -> Result<(), Error> {
        match record {
            Some(record) => self.log.lock().handle_recovered(index, place, record),
            None => self.log.lock().pass_over(index),
        }
        Ok(())
    }
}
