//! Drops a published message whose id its queue has had within a window.

use imbl::{OrdMap, OrdSet};

use super::Vhost;
use super::timers::Timer;
use crate::digest::digest;
use crate::queue::QueueKey;
use crate::record::QueueId;
use crate::{Counter, Message, Millis, NEVER, Notice, Record};

const ID_HEADER: &str = "x-deduplication-header";
/// An id whose window has passed counts no more at once, so freeing it can wait
const SWEEP_EVERY_MS: u64 = 1000;
/// How often the log is told that ids are forgotten early
const NOTICE_EVERY_MS: u64 = 60_000;

/// The ids that a vhost's queues have had. Persistent maps, so that a snapshot copies them in one step
#[derive(Clone)]
pub(super) struct SeenIds {
    sightings: OrdMap<(QueueId, u128), Sighting>,
    by_end: OrdSet<(Millis, QueueId, u128)>,
    pub(super) timer_at: Millis,
    next_notice_at: Millis,
}

#[derive(Clone, Copy)]
struct Sighting {
    until: Millis,
    /// Whether its message was journalled, and so the id is
    is_kept: bool,
}

/// What a queue that deduplicates is to do with a message
pub(super) struct Screened {
    pub(super) is_duplicate: bool,
    /// Whether the confirm has to wait for this turn's records
    pub(super) is_journalled: bool,
}

impl Default for SeenIds {
    fn default() -> Self {
        let (sightings, by_end) = Default::default();
        Self { sightings, by_end, timer_at: NEVER, next_notice_at: 0 }
    }
}

impl SeenIds {
    /// Leaves out the queues that are gone, since a restart may give their numbers to others
    pub(super) fn records(&self, exists: impl Fn(QueueId) -> bool) -> impl Iterator<Item = Record> {
        let kept =
            self.sightings.iter().filter(move |((queue, _), it)| it.is_kept && exists(*queue));
        kept.map(|(&(queue, id), it)| Record::Seen { queue, id, until: it.until })
    }

    fn first_end(&self) -> Millis {
        self.by_end.get_min().map_or(NEVER, |&(until, ..)| until)
    }

    fn forget_first(&mut self) {
        if let Some((_, queue, id)) = self.by_end.remove_min() {
            self.sightings.remove(&(queue, id));
        }
    }
}

impl Vhost {
    /// Looks a message's id up, and remembers it if it is new
    #[inline(never)]
    pub(super) fn screen(&mut self, key: QueueKey, message: &Message, window_ms: u64) -> Screened {
        let Some(id) = message.headers().get(ID_HEADER).map(digest) else {
            return Screened { is_duplicate: false, is_journalled: false };
        };
        let (queue, is_kept) = (self.queues[key].id, self.queues[key].keeps(message));
        // A restart would lose a transient message, so it cannot stand for a persistent one.
        let counts = |it: &Sighting| it.until > self.now && (it.is_kept || !is_kept);
        let earlier = self.seen.sightings.get(&(queue, id)).copied().filter(counts);
        let sighting = earlier.unwrap_or(Sighting { until: self.now + window_ms, is_kept });
        if earlier.is_some() {
            self.queues[key].counters.add(Counter::Deduplicated, 1);
            self.totals.counters.add(Counter::Deduplicated, 1);
        } else {
            self.remember(queue, id, sighting);
            self.arm_sweep();
        }
        self.spend_work(1);
        // For a duplicate too, since the first message's record may not be committed yet.
        self.journal(sighting.is_kept, || Record::Seen { queue, id, until: sighting.until });
        Screened { is_duplicate: earlier.is_some(), is_journalled: sighting.is_kept }
    }

    pub(super) fn replay_seen(&mut self, queue: QueueId, id: u128, until: Millis) {
        if until > self.now {
            self.remember(queue, id, Sighting { until, is_kept: true });
        }
    }

    fn remember(&mut self, queue: QueueId, id: u128, sighting: Sighting) {
        let seen = &mut self.seen;
        if let Some(earlier) = seen.sightings.insert((queue, id), sighting) {
            seen.by_end.remove(&(earlier.until, queue, id));
        }
        seen.by_end.insert((sighting.until, queue, id));
        // A follower has no timer, so each new id also frees one that has ended.
        if seen.first_end() <= self.now {
            seen.forget_first();
        } else if seen.by_end.len() > self.config.seen_count_max {
            seen.forget_first();
            if seen.next_notice_at <= self.now {
                seen.next_notice_at = self.now + NOTICE_EVERY_MS;
                let (vhost, max) = (self.name.clone(), self.config.seen_count_max);
                self.effects.notices.push(Notice::IdsForgotten { vhost, max });
            }
        }
    }

    /// Frees the ids whose windows have passed, as far as this turn's allowance goes
    pub(super) fn sweep_seen(&mut self) {
        self.seen.timer_at = NEVER;
        while self.seen.first_end() <= self.now && !self.is_turn_spent() {
            self.seen.forget_first();
            self.spend_work(1);
        }
        self.arm_sweep();
    }

    pub(super) fn arm_sweep(&mut self) {
        let at = self.seen.first_end().saturating_add(SWEEP_EVERY_MS);
        if at < self.seen.timer_at {
            let before = std::mem::replace(&mut self.seen.timer_at, at);
            self.move_timer(Timer::Seen, before, at);
        }
    }
}
