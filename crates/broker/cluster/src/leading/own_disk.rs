//! Whether the leader's disk holds the cluster back.
//!
//! Raft commits a batch once any majority has synced it, with or without the leader. A batch that is
//! committed and still waits for the leader's journal thus proves that a majority of the others is
//! quicker, network included. While all disks are equally slow, or the leader is needed for a
//! majority, no batch waits for long after its commit, and nobody would lead better.

use std::collections::VecDeque;
use std::time::Duration;

use arneb_format::EntryId;
use tokio::time::Instant;

/// A sync is slow if it ends this long after the commit, and `SLOW_FACTOR` times what that took
const SLOW_MIN: Duration = Duration::from_millis(50);
const SLOW_FACTOR: u32 = 3;
/// How much longer the disk may be slow than well
const PATIENCE: Duration = Duration::from_secs(2);

/// A batch that a majority has synced
pub(super) struct Committed {
    pub(super) id: EntryId,
    pub(super) bytes: u64,
    /// From its proposal to its commit
    pub(super) latency: Duration,
}

pub(super) struct OwnDisk {
    /// The batches that this node has yet to sync, in order
    unflushed: VecDeque<Committed>,
    /// Since when the first of those has been the first. Only one sync is timed, and not the queue
    /// before it, which would grow behind a disk that is just a little slower than the others
    waiting_since: Instant,
    flushed_at: Instant,
    /// The time of the slow syncs, less the time that has passed with others. At most `PATIENCE`
    slow_time: Duration,
}

fn is_slow(waited: Duration, commit_latency: Duration) -> bool {
    waited >= SLOW_MIN.max(SLOW_FACTOR * commit_latency)
}

impl OwnDisk {
    pub(super) fn new(now: Instant) -> Self {
        let (unflushed, slow_time) = (VecDeque::new(), Duration::ZERO);
        Self { unflushed, waiting_since: now, flushed_at: now, slow_time }
    }

    pub(super) fn is_behind(&self) -> bool {
        !self.unflushed.is_empty()
    }

    pub(super) fn handle_commit(&mut self, now: Instant, batch: Committed) {
        if self.unflushed.is_empty() {
            self.waiting_since = now;
        }
        self.unflushed.push_back(batch);
    }

    /// Takes the last entry that this node has synced, and returns how many bytes no longer wait
    pub(super) fn handle_flush(&mut self, now: Instant, last: Option<EntryId>) -> u64 {
        let count = self.unflushed.partition_point(|batch| Some(batch.id) <= last);
        if count == 0 {
            return 0;
        }
        let waited = now - self.waiting_since;
        self.slow_time = match is_slow(waited, self.unflushed[0].latency) {
            true => (self.slow_time + waited).min(PATIENCE),
            false => self.slow_time.saturating_sub(now - self.flushed_at),
        };
        (self.waiting_since, self.flushed_at) = (now, now);
        self.unflushed.drain(..count).map(|batch| batch.bytes).sum()
    }

    /// When the patience runs out, unless a sync ends first
    pub(super) fn overdue_at(&self) -> Option<Instant> {
        self.is_behind().then(|| self.waiting_since + (PATIENCE - self.slow_time).max(SLOW_MIN))
    }

    /// Whether another node should lead. Ask at a commit, which shows that the others still do better
    pub(super) fn is_outpaced(&self, now: Instant) -> bool {
        let is_overdue = self.overdue_at().is_some_and(|at| at <= now);
        let latest = self.unflushed.back().filter(|_| is_overdue);
        latest.is_some_and(|batch| is_slow(now - self.waiting_since, batch.latency))
    }
}
