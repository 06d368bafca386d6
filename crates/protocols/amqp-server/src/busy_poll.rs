//! Keeps a thread awake for a moment while requests follow each other closely.
//!
//! Waking a sleeping core takes longer than routing a message, so that is most of a round trip.
//! Of a thread's connections only the one that worked last polls, by yielding in place of
//! waiting, which makes the runtime look at all sockets without sleeping.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// Tells one connection from the others
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PollerId(u64);

impl PollerId {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// A quick request earns two credits and a slow one costs one, so a third of them must be quick
const CREDIT_MAX: u8 = 16;

#[derive(Clone, Copy)]
struct BusyPoll {
    poller: PollerId,
    worked_at: Instant,
    credit: u8,
}

thread_local! {
    static BUSY_POLL: Cell<Option<BusyPoll>> = const { Cell::new(None) };
}

/// Notes that a connection has moved bytes, and whether some came from its client
pub(crate) fn handle_work(id: PollerId, has_read: bool, span: Duration, now: Instant) {
    let credit = BUSY_POLL.get().map_or(0, |last| match has_read {
        false => last.credit,
        // A pause that ended in a wake-up would have been shorter without one.
        true if now - last.worked_at < 2 * span => CREDIT_MAX.min(last.credit + 2),
        true => last.credit.saturating_sub(1),
    });
    BUSY_POLL.set(Some(BusyPoll { poller: id, worked_at: now, credit }));
}

/// Whether a connection that has nothing to do should be polled again all the same
pub(crate) fn is_due(id: PollerId, span: Duration, now: impl FnOnce() -> Instant) -> bool {
    BUSY_POLL.get().is_some_and(|it| {
        it.poller == id && it.credit > CREDIT_MAX / 2 && now() - it.worked_at < span
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPAN: Duration = Duration::from_micros(50);

    #[test]
    fn only_a_run_of_quick_requests_keeps_the_thread_awake_and_only_briefly() {
        let (id, other, mut now) = (PollerId::new(), PollerId::new(), Instant::now());
        let mut requests = |count, pause| {
            for _ in 0..count {
                now += pause;
                handle_work(id, true, SPAN, now);
            }
            now
        };
        let at = requests(100, 4 * SPAN);
        assert!(!is_due(id, SPAN, || at));

        let at = requests(10, SPAN);
        assert!(is_due(id, SPAN, || at));
        assert!(!is_due(other, SPAN, || at) && !is_due(id, SPAN, || at + SPAN));

        let at = requests(10, 4 * SPAN);
        assert!(!is_due(id, SPAN, || at));
    }
}
