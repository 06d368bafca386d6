//! Holds a client back: while it is ahead of the disk, and as a publisher during an alarm.

use std::task::{Poll, ready};

use arneb_core::{ChangeNumber, Outcome};

use super::command::Promise;
use super::{Client, Event, Request, Step};
use crate::ConnectionState;
use crate::vhost::Receipt;

/// A client that adds no more than this is not the cause of congestion, and is spared its pauses
/// until the broker is overrun
const CONGESTING_BYTES_MIN: u64 = 256 << 10;
/// Of the changes that requests have made. Each can be as large as a frame
const UNAWAITED_COUNT_MAX: u32 = 256;
/// What one long settlement or request may put ahead of other clients' confirms
const UNAWAITED_BYTES_MAX: u64 = 512 << 10;

#[derive(Default)]
pub(super) struct Pacing {
    /// What the client has added to the journal and to backlogs since there was last no congestion
    congesting_bytes: u64,
    /// The changes that its requests have made since it last waited for them
    unawaited_count: u32,
    /// What it has added since it last published, or waited for its changes
    unawaited_bytes: u64,
    /// Its turns' work since it last let other tasks run
    work: usize,
}

impl Pacing {
    /// Notes a large message before its turn, so that even a client's first waits out congestion
    pub(super) fn handle_arrival(&mut self, bytes: u64) {
        self.congesting_bytes += bytes;
    }

    /// Says whether the client should now let other tasks run
    #[inline]
    pub(super) fn handle_turn(
        &mut self,
        receipt: Receipt,
        is_request: bool,
        work: usize,
        work_max: usize,
    ) -> bool {
        self.congesting_bytes += receipt.added_bytes;
        self.unawaited_bytes += receipt.added_bytes;
        let is_unawaited = is_request && receipt.change != ChangeNumber::NONE;
        self.unawaited_count = self.unawaited_count.saturating_add(is_unawaited.into());
        self.work += work;
        let must_yield = self.work >= work_max;
        if must_yield {
            self.work = 0;
        }
        must_yield
    }
}

/// What a command does to a disk that is full
#[derive(Clone, Copy, PartialEq, Eq)]
enum Bearing {
    Frees,
    /// It may copy messages, but acknowledgements may be in it or behind it
    Mixed,
    Adds,
}

impl Step {
    fn bearing(&self) -> Bearing {
        match self {
            Self::Publish { .. } | Self::FinishPublish => Bearing::Adds,
            Self::Settle { outcome: Outcome::Ack, .. } => Bearing::Frees,
            Self::Settle { .. } => Bearing::Mixed,
            Self::Request(running) => match running.request {
                Request::Move { .. } | Request::Import(_) => Bearing::Adds,
                Request::Commit | Request::Recover => Bearing::Mixed,
                _ => Bearing::Frees,
            },
        }
    }
}

impl Client {
    /// Ready if the client may begin another publish. If not, it is woken when that changes
    ///
    /// Ask before reading a message, so that one which has to wait takes no memory. The next
    /// [`Self::poll`] tells of an alarm.
    #[inline(always)]
    pub fn poll_publish(&mut self) -> Poll<()> {
        // Once for each batch of commands, since other threads write what this reads.
        if self.queue.is_empty() && self.engine.shared().pressure.is_overrun() {
            self.pacing.congesting_bytes = CONGESTING_BYTES_MIN;
        }
        let is_clear = self.pacing.congesting_bytes < CONGESTING_BYTES_MIN
            && self.state() == ConnectionState::Running
            && self.engine.shared().pressure.all_alarms().reason().is_none();
        if is_clear { Poll::Ready(()) } else { self.poll_pressure() }
    }

    /// A publisher that waits for its confirms begins no publish, and would never hear why they stay out
    #[inline]
    pub(super) fn is_stalled_unawares(&self) -> bool {
        let pressure = &self.engine.shared().pressure;
        let is_publishing = !self.confirming.is_empty()
            || self.queue.front().is_some_and(|queued| queued.step.bearing() == Bearing::Adds);
        is_publishing
            && pressure.is_store_stalled()
            && pressure.alarms().disk
            && self.state() != ConnectionState::Blocked
    }

    #[inline(never)]
    fn poll_pressure(&mut self) -> Poll<()> {
        let pressure = &self.engine.shared().pressure;
        let alarm = pressure.all_alarms().reason().and_then(|_| {
            pressure.blocked.enlist(self.id, &self.waker);
            pressure.all_alarms().reason()
        });
        if alarm.is_some() != (self.state() == ConnectionState::Blocked) {
            self.held.push(
                ChangeNumber::NONE,
                alarm.map_or(Event::Unblocked, |reason| Event::Blocked(reason.into())),
            );
        }
        let state = match alarm {
            Some(_) => ConnectionState::Blocked,
            None if self.poll_congestion(Bearing::Adds).is_pending() => ConnectionState::Flow,
            None => ConnectionState::Running,
        };
        self.doorbell.set_state(state);
        if state == ConnectionState::Running { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Ready if the command at the front of the queue may have a turn
    #[inline]
    pub(super) fn poll_next_command(&mut self) -> Poll<()> {
        if let Some(predecessor) = &self.predecessor {
            ready!(predecessor.poll_left(&self.waker));
            self.predecessor = None;
        }
        if self.inquiry.is_some() {
            ready!(self.poll_inquiry());
        }
        let Some(next) = self.queue.front().map(|queued| &queued.step) else {
            return Poll::Ready(());
        };
        if self.held.is_full() {
            return Poll::Pending;
        }
        let bearing = next.bearing();
        if matches!(next, Step::Publish { .. } | Step::FinishPublish) {
            self.pacing.unawaited_bytes = 0;
        }
        // On a full disk the wait could be long, and acknowledgements behind it may be what frees room.
        let is_far_ahead = bearing != Bearing::Frees
            && self.pacing.unawaited_bytes >= UNAWAITED_BYTES_MAX
            && !self.engine.shared().pressure.is_store_stalled();
        if is_far_ahead
            || self.pacing.unawaited_count >= UNAWAITED_COUNT_MAX
                && matches!(next, Step::Request(it) if it.request.promise(true) == Promise::Topology)
        {
            ready!(self.engine.shared().log.poll_committed(self.last_change, self.id, &self.waker));
            (self.pacing.unawaited_count, self.pacing.unawaited_bytes) = (0, 0);
        }
        self.poll_congestion(bearing)
    }

    /// While the disk refuses writes, congestion lasts until consumers have made room
    #[inline]
    fn poll_congestion(&mut self, bearing: Bearing) -> Poll<()> {
        let pressure = &self.engine.shared().pressure;
        if self.pacing.congesting_bytes < CONGESTING_BYTES_MIN {
            return Poll::Ready(());
        }
        let must_wait = || match bearing {
            Bearing::Frees if pressure.is_store_stalled() => false,
            Bearing::Mixed if pressure.is_store_stalled() => pressure.is_overrun(),
            _ => pressure.is_congested(),
        };
        if must_wait() {
            pressure.slowed.enlist(self.id, &self.waker);
            if must_wait() {
                return Poll::Pending;
            }
        }
        if !pressure.is_congested() {
            self.pacing.congesting_bytes = 0;
        }
        Poll::Ready(())
    }
}
