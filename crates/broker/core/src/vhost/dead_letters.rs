use std::collections::VecDeque;
use std::mem;

use foldhash::HashSet;

use super::work::work_of_bytes;
use super::{Chore, Routes, Vhost};
use crate::arguments::Overflow;
use crate::death::{Death, Reason, would_cycle};
use crate::entry::Tally;
use crate::queue::QueueKey;
use crate::{Counter, DropCause, Entry, Message, Notice, Observation};

/// How often a dead letter that must not be dropped is offered again
const RETRY_MS: u64 = 1000;
/// Once so many of those are stuck, the rest wait behind them, as in RabbitMQ
const STUCK_COUNT_MAX: usize = 32;
/// How often the log is told of one queue's dropped dead letters
const NOTICE_EVERY_MS: u64 = 60_000;
/// Of the dead letters that full queues make of one message. Queues that dead-letter to each other
/// would make one for every order in which they can be visited, all in one turn
const REFUSED_BYTES_MAX: usize = 256 << 20;
/// What a dead letter of a dead letter counts on top of its size, which allows 4,096 of them
const REPEAT_BYTES: usize = 64 << 10;

/// Messages, each with a full queue that is to dead-letter it
pub(super) type Refused = VecDeque<(QueueKey, Message)>;

impl Vhost {
    /// Ends an entry that has been taken from its queue and was not acknowledged. Leaves chores
    pub(super) fn kill(&mut self, key: QueueKey, lane: u8, entry: Entry, reason: Reason) {
        self.observe_entry(key, &entry, |spot, line| Observation::Died { spot, reason, line });
        let is_copied = self.queues[key].settings.dead_letter_exchange.is_some();
        self.spend_work(1 + if is_copied { 1 + work_of_bytes(entry.message.size()) } else { 0 });
        self.totals.counters.add(Counter::Died, 1);
        let queue = &mut self.queues[key];
        queue.counters.add(Counter::Died, 1);
        if queue.settings.dead_letter_at_least_once && queue.settings.dead_letter_exchange.is_some()
        {
            self.effects.memory.held_bytes += entry.memory_bytes();
            queue.undelivered_bytes += entry.memory_bytes();
            queue.undelivered_tally += Tally::of(&entry.message);
            queue.undelivered.push_back((lane, entry, reason));
            self.chores.push_back(Chore::Forward(key));
        } else {
            self.effects.settle(queue.id, lane, &entry);
            let letter = self.letter_of(key, &entry, reason);
            self.letters.extend(letter.map(|letter| (key, letter)));
        }
    }

    /// Dead-letters what full queues have refused, and then those of the letters that are refused in turn
    pub(super) fn bury_refused(&mut self, mut refused: Refused) {
        let mut refused_bytes = 0;
        while refused_bytes < REFUSED_BYTES_MAX
            && let Some((key, message)) = refused.pop_front()
        {
            let Some(letter) = self.letter(key, &message, Reason::Overflowed, false) else {
                continue;
            };
            let bytes = letter.size() + if message.has_died() { REPEAT_BYTES } else { 0 };
            refused_bytes += bytes;
            self.spend_work(work_of_bytes(bytes));
            self.offer_letter(key, &letter, &mut refused);
        }
        refused.into_iter().for_each(|(key, _)| self.note_dropped(key, DropCause::Limit));
    }

    fn letter_of(&self, key: QueueKey, entry: &Entry, reason: Reason) -> Option<Message> {
        self.letter(key, &entry.message, reason, self.queues[key].predates_crash(entry))
    }

    fn letter(
        &self,
        key: QueueKey,
        message: &Message,
        reason: Reason,
        may_be_repeat: bool,
    ) -> Option<Message> {
        let (queue, time) = (&self.queues[key], self.wall_time(self.now));
        let death = Death { queue: &queue.spec.name, reason, time, may_be_repeat };
        let (exchange, routing_key) =
            (&queue.settings.dead_letter_exchange, &queue.settings.dead_letter_key);
        Some(death.letter(message, exchange.as_deref()?, routing_key.as_deref()))
    }

    /// Routes and enqueues the dead letters that have been made. Leaves chores
    #[inline]
    pub(super) fn bury_letters(&mut self) {
        while let Some((from, letter)) = self.letters.pop_front() {
            self.bury(from, &letter);
        }
    }

    fn bury(&mut self, from: QueueKey, letter: &Message) {
        let mut refused = Refused::new();
        self.offer_letter(from, letter, &mut refused);
        self.bury_refused(refused);
    }

    fn offer_letter(&mut self, from: QueueKey, letter: &Message, refused: &mut Refused) {
        let (routes, has_cycle) = self.route_letter(letter);
        // A full queue that dead-letters what it refuses has not dropped it.
        let drops = |&key: &QueueKey| {
            let queue = &self.queues[key];
            queue.settings.overflow == Overflow::Reject && queue.refuses(letter)
        };
        let is_refused = routes.queues.iter().any(drops);
        match self.offer(letter, &routes, refused).is_routed {
            _ if has_cycle => self.note_dropped(from, DropCause::Cycle),
            _ if is_refused => self.note_dropped(from, DropCause::Refused),
            false => self.note_dropped(from, DropCause::NoRoute),
            true => {}
        }
        self.spare_routes = Some(routes);
    }

    /// Leaves out the queues with which the letter would go round for ever, and says if there were any
    fn route_letter(&mut self, letter: &Message) -> (Box<Routes>, bool) {
        let exchange = self.exchange(letter.exchange()).ok();
        let mut routes = exchange.map(|exchange| self.route(exchange, letter)).unwrap_or_default();
        let count = routes.queues.len();
        routes.queues.retain(|&key| {
            let queue = &self.queues[key];
            queue.holds_for.is_some() || !would_cycle(letter, &queue.spec.name)
        });
        let has_cycle = routes.queues.len() < count;
        (routes, has_cycle)
    }

    #[cold]
    fn note_dropped(&mut self, from: QueueKey, cause: DropCause) {
        self.totals.counters.add(Counter::DeadLetterDropped, 1);
        let Some(queue) = self.queues.get_mut(from) else { return };
        queue.counters.add(Counter::DeadLetterDropped, 1);
        if queue.next_notice_at <= self.now {
            queue.next_notice_at = self.now + NOTICE_EVERY_MS;
            let queue = self.queue_resource(from);
            self.effects.notices.push(Notice::DeadLetterDropped { queue, cause });
        }
    }

    /// Sends on a queue's held dead letters in order, past those that are stuck. Leaves chores
    pub(super) fn forward_undelivered(&mut self, key: QueueKey) {
        let Some(queue) = self.queues.get_mut(key) else { return };
        let mut stuck = mem::take(&mut queue.stuck);
        let mut at = stuck.len();
        if queue.retry_at <= self.now {
            (at, queue.retry_at) = (0, self.now + RETRY_MS);
        }
        while at < self.queues[key].undelivered.len().min(STUCK_COUNT_MAX) {
            if at == stuck.len() {
                if self.is_turn_spent() {
                    self.wake_queue_at(key, self.now);
                    break;
                }
                stuck.push(HashSet::default());
            }
            if self.try_forward(key, at, &mut stuck[at]) {
                stuck.remove(at);
                self.release_undelivered(key, at);
            } else {
                at += 1;
            }
        }
        if !stuck.is_empty() {
            self.wake_queue_at(key, self.queues[key].retry_at);
        }
        self.queues[key].stuck = stuck;
    }

    /// Gives a held letter to those of its queues that lack it and have room. Says whether it is done with
    fn try_forward(&mut self, key: QueueKey, at: usize, reached: &mut HashSet<QueueKey>) -> bool {
        let queue = &self.queues[key];
        let (_, entry, reason) = &queue.undelivered[at];
        // A policy may have taken away the strategy, or the exchange to wait for.
        let must_arrive = queue.settings.dead_letter_at_least_once;
        let Some(letter) = self.letter_of(key, entry, *reason) else { return true };

        self.spend_work(1 + work_of_bytes(letter.size()));
        let (mut routes, _) = self.route_letter(&letter);
        routes.queues.retain(|target| !reached.contains(target));
        let lacking_count = routes.queues.len();
        routes.queues.retain(|&target| !self.queues[target].refuses(&letter));
        let is_routed = lacking_count + reached.len() > 0;
        let is_done = !must_arrive || is_routed && routes.queues.len() == lacking_count;
        if !is_done {
            reached.extend(&routes.queues);
        }
        if !routes.queues.is_empty() {
            self.enqueue(&letter, &routes);
        }
        if is_done && routes.queues.len() < lacking_count.max(usize::from(!is_routed)) {
            self.note_dropped(key, if is_routed { DropCause::Refused } else { DropCause::NoRoute });
        }
        self.spare_routes = Some(routes);
        is_done
    }

    fn release_undelivered(&mut self, key: QueueKey, at: usize) {
        let queue = &mut self.queues[key];
        let (lane, entry, _) = queue.undelivered.remove(at).expect("it was just forwarded");
        queue.undelivered_bytes -= entry.memory_bytes();
        queue.undelivered_tally -= Tally::of(&entry.message);
        self.effects.memory.held_bytes -= entry.memory_bytes();
        self.effects.settle(queue.id, lane, &entry);
        self.schedule(key);
    }
}
