//! Keeps a thread awake for a moment while requests follow each other closely.
//!
//! Waking a sleeping core takes longer than routing a message, so that is most of a round trip.
//! Of a thread's connections only the one that worked last polls, by yielding in place of
//! waiting, which makes the runtime look at all sockets without sleeping. Between two looks it
//! offers its core to other threads, since one of them may be making the request that it waits for.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// Tells one connection from the others
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PollerId(u64);

impl PollerId {
    /// Returns one that no other connection has
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// A quick request earns two credits and a slow one costs one, so a third of them must be quick
const CREDIT_MAX: u8 = 16;
/// A thread that keeps an offered core for this long has other work than quick requests
const CORE_LOST_AFTER: Duration = Duration::from_millis(1);
/// How long nothing is polled for after that. A request wakes a sleeping thread at once, while one
/// that has given its core away must wait for the end of the other's time slice.
const PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
struct BusyPoll {
    poller: PollerId,
    worked_at: Instant,
    credit: u8,
}

thread_local! {
    static BUSY_POLL: Cell<Option<BusyPoll>> = const { Cell::new(None) };
    static PAUSED_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Notes that a connection has moved bytes, and whether some came from its client
pub fn handle_work(id: PollerId, has_read: bool, span: Duration, now: Instant) {
    if PAUSED_UNTIL.get().is_some_and(|end| now < end) {
        return;
    }
    let credit = BUSY_POLL.get().map_or(0, |last| match has_read {
        false => last.credit,
        // A pause that ended in a wake-up would have been shorter without one.
        true if now - last.worked_at < 2 * span => CREDIT_MAX.min(last.credit + 2),
        true => last.credit.saturating_sub(1),
    });
    BUSY_POLL.set(Some(BusyPoll { poller: id, worked_at: now, credit }));
}

/// Whether a connection that has nothing to do should be polled again all the same
pub fn is_due(id: PollerId, span: Duration, now: impl FnOnce() -> Instant) -> bool {
    BUSY_POLL.get().is_some_and(|it| {
        it.poller == id && it.credit > CREDIT_MAX / 2 && now() - it.worked_at < span
    })
}

/// Lets another thread have this core, if one waits for it. Call it after a poll that found nothing.
pub fn offer_core() {
    let offered = Instant::now();
    std::thread::yield_now();
    handle_return(offered, Instant::now());
}

fn handle_return(offered: Instant, now: Instant) {
    if now - offered >= CORE_LOST_AFTER {
        BUSY_POLL.set(None);
        PAUSED_UNTIL.set(Some(now + PAUSE));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPAN: Duration = Duration::from_micros(50);

    #[test]
    fn only_a_run_of_quick_requests_keeps_the_thread_awake_and_only_briefly() {
        let (id, other, mut now) = (PollerId::unique(), PollerId::unique(), Instant::now());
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

    #[test]
    fn a_thread_that_has_lost_its_core_does_not_poll_for_a_while() {
        let (id, began) = (PollerId::unique(), Instant::now());
        let polls_after_requests_at = |now| {
            (0..10).for_each(|_| handle_work(id, true, SPAN, now));
            is_due(id, SPAN, || now)
        };
        handle_return(began, began + SPAN);
        assert!(polls_after_requests_at(began + SPAN));

        let returned = began + CORE_LOST_AFTER;
        handle_return(began, returned);
        assert!(!polls_after_requests_at(returned + PAUSE / 2));
        assert!(polls_after_requests_at(returned + PAUSE));
    }
}
