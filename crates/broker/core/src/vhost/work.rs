//! How much one turn may do.
//!
//! Work is counted in enqueues: one unit takes about a microsecond at most, or adds 1 KiB to the
//! journal. A loop looks at the allowance before each item, so a turn passes it by one item at most.

use std::task::Poll;

use super::{Phase, Vhost};
use crate::Millis;

/// When to look again whether the journal has caught up
pub(super) const JOURNAL_WAIT_MS: u64 = 5;
/// Deliveries have an allowance of their own, so that a turn can deliver what it has enqueued
const DELIVERIES_PER_WORK: usize = 4;

/// The work of copying or journalling so much of a message
#[inline]
pub(super) fn work_of_bytes(bytes: usize) -> usize {
    bytes >> 10
}

/// Whether the journal keeps up with what no client can be made to wait for
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum JournalPace {
    /// It does
    #[default]
    KeepingUp,
    /// It does not, so timers and tasks that would add to it wait
    Behind,
    /// It is behind, and the disk refuses it. Tasks go on, since they may be what frees the disk
    Stalled,
}

impl Vhost {
    /// Begins a turn: the calls that follow all happen at `now`, and share one allowance of work
    #[inline]
    pub fn begin_turn(&mut self, now: Millis, journal_pace: JournalPace) {
        (self.now, self.journal_pace) = (now, journal_pace);
        self.renew_allowance();
    }

    /// Whether this turn has done enough that others should have theirs
    #[inline]
    pub fn is_turn_spent(&self) -> bool {
        self.work_left == 0
    }

    /// How much of its allowance this turn has used, deliveries included
    #[inline]
    pub fn work_done(&self) -> usize {
        let work_left = self.work_left.min(self.deliveries_left / DELIVERIES_PER_WORK);
        self.config.work_per_turn.saturating_sub(work_left)
    }

    /// Counts work against this turn, such as what the driver does for a request
    #[inline]
    pub fn spend_work(&mut self, amount: usize) {
        self.work_left = self.work_left.saturating_sub(amount);
    }

    #[inline]
    pub(super) fn renew_allowance(&mut self) {
        // No client waits for a replay, and each of its records is applied whole.
        let is_replaying = self.phase == Phase::Replaying;
        self.work_left = if is_replaying { usize::MAX } else { self.config.work_per_turn };
        self.deliveries_left = self.work_left.saturating_mul(DELIVERIES_PER_WORK);
    }

    /// Ready while this turn may do more
    #[inline]
    pub(super) fn poll_work(&self) -> Poll<()> {
        if self.is_turn_spent() { Poll::Pending } else { Poll::Ready(()) }
    }
}
