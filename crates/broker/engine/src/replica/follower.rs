//! Applies what the cluster has committed, with the code of recovery.

use arneb_format::{Body, EntryId, Position, RaftIndex};
use arneb_store::Segments;
use parking_lot::Mutex;
use tracing::error;

use super::SharedLog;
use crate::Error;
use crate::recovery::Replayer;

/// How much is applied before the worker sees to its other jobs
const STEP_BYTES: u64 = 1 << 20;

/// How far an engine's state holds the cluster's log. Only the segment worker moves it
#[derive(Default)]
pub(crate) struct Follower(Mutex<Progress>);

#[derive(Default)]
struct Progress {
    /// The state holds the log up to here, and perhaps some entries more
    reached: Option<Position>,
    /// What becomes `reached` once it is applied. Only committed entries have a position
    target: Option<Position>,
    /// The next entry to apply
    next: RaftIndex,
}

impl Follower {
    /// Goes on from the checkpoint that is being recovered
    pub(crate) fn begin_at(&self, reached: Option<Position>) {
        let next = RaftIndex::after(reached.as_ref().map(|position| position.id));
        *self.0.lock() = Progress { reached, target: None, next };
    }

    pub(crate) fn reached(&self) -> Option<Position> {
        self.0.lock().reached.clone()
    }

    pub(crate) fn reached_id(&self) -> Option<EntryId> {
        self.0.lock().reached.as_ref().map(|position| position.id)
    }

    /// Whether so much waits to be applied that the journal should take no more
    pub(crate) fn is_far_behind(&self, shared: &SharedLog) -> bool {
        let next = self.0.lock().next;
        let log = shared.lock();
        let end = RaftIndex::after(log.committed.as_ref().map(|position| position.id));
        log.weight_of(next..end) > 2 * shared.sizes.checkpoint_bytes()
    }

    /// For a leader, whose state holds each of its own entries before that is even proposed
    ///
    /// Say it leads in term 4, and is deposed. Until its rebuild it may learn that entry 20 of term
    /// 5 is committed. Its state lacks that, so only entries of term 4 may move `reached`.
    pub(crate) fn pass_own(&self, log: &SharedLog, term: u64) {
        let committed = log.lock().committed.clone();
        let reached_id = self.reached_id();
        if let Some(own) = committed.filter(|it| it.id.term == term && Some(it.id) > reached_id) {
            self.0.lock().reached = Some(own);
        }
    }

    /// Applies some entries, and says whether there may be more
    pub(crate) fn apply_some(
        &self,
        log: &SharedLog,
        mut replayer: Replayer<'_>,
        segments: &mut Segments,
    ) -> Result<bool, Error> {
        let (target, next) = {
            let mut progress = self.0.lock();
            (progress.target.take(), progress.next)
        };
        let target = target.or_else(|| log.lock().committed.clone());
        let Some(target) = target.filter(|it| Some(it.id) > self.reached_id()) else {
            return Ok(false);
        };
        let end = target.id.index + 1;
        let entries = log.read(next..end, STEP_BYTES)?;
        let next = entries.last().map_or(end, |entry| entry.id.index + 1);
        for entry in entries {
            let Body::Batch(batch) = entry.body else { continue };
            // Say the state ends with change 7, and a batch begins with 9. The batch that had 8 was
            // never committed, so no client was told of 9 either. Every node passes over it alike.
            if batch.first_change() > replayer.engine.shared().log.last().next() {
                error!("{batch} are void, since the log lacks the changes before them");
            } else {
                replayer.apply_batch(&batch, log.sizes, segments)?;
            }
        }
        let mut progress = self.0.lock();
        progress.next = next;
        *(if next == end { &mut progress.reached } else { &mut progress.target }) = Some(target);
        Ok(true)
    }
}
