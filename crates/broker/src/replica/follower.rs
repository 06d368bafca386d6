//! Applies what the cluster has committed with the code of recovery, until this node is to lead.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, MutexGuard, OnceLock};

use arneb_store::{JournalMark, Segments};
use tokio::sync::Notify;
use tracing::error;

use super::entry::Standing;
use super::{Body, EntryId, Position, ReplicatedLog, SharedLog};
use crate::Error;
use crate::storage::{Replayer, start};

/// How much is applied before the worker sees to its other jobs
const STEP_BYTES: u64 = 1 << 20;

/// What ties one broker to the cluster's log
pub(crate) struct Replication {
    pub(crate) shared: Arc<SharedLog>,
    /// The next entry to apply
    next_index: AtomicU64,
    /// An entry of this node's own term, after which the broker is to start
    pub(super) lead_after: OnceLock<EntryId>,
    pub(crate) is_leading: AtomicBool,
    /// Rung when there are changes to propose
    pub(crate) proposer: Notify,
}

impl Replication {
    pub(crate) fn new(shared: Arc<SharedLog>) -> Self {
        Self {
            shared,
            next_index: AtomicU64::new(0),
            lead_after: OnceLock::new(),
            is_leading: AtomicBool::new(false),
            proposer: Notify::new(),
        }
    }

    pub(crate) fn log(&self) -> MutexGuard<'_, ReplicatedLog> {
        self.shared.log()
    }

    /// Whether so much waits to be applied that the journal should take no more
    pub(crate) fn is_behind(&self) -> bool {
        let log = self.log();
        let end = log.committed.as_ref().map_or(0, |position| position.id.index + 1);
        !self.is_leading.load(SeqCst)
            && log.weight_of(self.next_index.load(SeqCst)..end)
                > 2 * self.shared.sizes.checkpoint_bytes()
    }
}

/// The segment worker's part in a cluster
pub(crate) struct Follower {
    /// The state holds the log up to here
    reached: Option<Position>,
    /// What was committed when `reached` was last moved
    target: Option<Position>,
}

impl Follower {
    /// Goes on from the checkpoint that was just recovered
    pub(crate) fn new(replication: &Replication) -> Self {
        let reached = replication.log().checkpoint.as_ref().and_then(|it| it.position.clone());
        replication.next_index.store(reached.as_ref().map_or(0, |it| it.id.index + 1), SeqCst);
        Self { reached, target: None }
    }

    /// Applies some entries, and says whether there may be more
    pub(crate) fn step(
        &mut self,
        replication: &Replication,
        mut replayer: Replayer<'_>,
        segments: &mut Segments,
    ) -> Result<bool, Error> {
        if replication.is_leading.load(SeqCst) {
            // A leader's state runs ahead of its own entries, and has nothing of a later leader's.
            let term = replication.lead_after.get().map(|id| id.term);
            let is_own =
                |it: &Position| Some(it.id.term) == term && Some(it.id) > self.reached_id();
            self.reached =
                replication.log().committed.clone().filter(is_own).or(self.reached.take());
            return Ok(false);
        }
        let broker = replayer.broker;
        if replication.lead_after.get().is_some_and(|&id| self.reached_id() >= Some(id)) {
            start(broker, false)?;
            replication.is_leading.store(true, SeqCst);
            replication.shared.progress.notify_waiters();
            return Ok(false);
        }
        let target = self.target.take().or_else(|| replication.log().committed.clone());
        let Some(target) = target.filter(|it| Some(it.id) > self.reached_id()) else {
            return Ok(false);
        };

        let indexes = replication.next_index.load(SeqCst)..target.id.index + 1;
        let entries = replication.shared.read(indexes.clone(), STEP_BYTES)?;
        let next_index = entries.last().map_or(indexes.end, |entry| entry.id.index + 1);
        for entry in entries {
            let Body::Batch(batch) = entry.body else { continue };
            if batch.first_change > broker.shared().log.last_index() + 1 {
                // Every node passes over it alike, and it was never confirmed.
                error!("{batch} are void, since the log lacks the changes before them");
            } else {
                replayer.apply_batch(&batch, replication.shared.sizes, segments)?;
            }
        }
        replication.next_index.store(next_index, SeqCst);
        *(if next_index == indexes.end { &mut self.reached } else { &mut self.target }) =
            Some(target);
        Ok(true)
    }

    fn reached_id(&self) -> Option<EntryId> {
        self.reached.as_ref().map(|position| position.id)
    }

    /// Whether a checkpoint has been asked for, and one taken now would do
    pub(crate) fn is_checkpoint_wanted(&self, replication: &Replication) -> bool {
        let log = replication.log();
        log.checkpointed_id() < log.checkpoint_wanted && log.checkpoint_wanted <= self.reached_id()
    }

    /// Describes a checkpoint of the state at `last_change`, and says where its recovery begins
    pub(crate) fn standing(
        &self,
        replication: &Replication,
        last_change: u64,
        now: JournalMark,
        is_disk_short: bool,
    ) -> (Standing, (u64, JournalMark)) {
        let log = replication.log();
        let purged = self.reached_id().and_then(|id| log.purgeable(id, is_disk_short));
        let standing = Standing {
            position: self.reached.clone(),
            last_change,
            purged,
            local: log.local.clone(),
        };
        (standing, log.start_after(purged, now))
    }
}
