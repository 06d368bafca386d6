use std::collections::VecDeque;

use super::{Chore, Routes, Vhost};
use crate::death::{Death, Reason, would_cycle};
use crate::entry::Tally;
use crate::queue::QueueKey;
use crate::{Counter, Entry, Message, Observation};

/// How often a dead letter that must not be dropped is offered again
const RETRY_MS: u64 = 1000;
/// A dead letter is a copy, so this lets a turn make 16 MiB of them
const BYTES_PER_WORK: usize = 4 << 10;
/// Of the dead letters that full queues make of one message. Queues that dead-letter to each other
/// would make one for every order in which they can be visited, all in one turn
const REFUSED_BYTES_MAX: usize = 256 << 20;
/// The same for all messages of one commit, whose letters have to fit one journal entry
const REFUSED_BYTES_PER_TURN_MAX: usize = 1 << 30;
/// What a dead letter of a dead letter counts on top of its size, which allows 4,096 of them
const REPEAT_BYTES: usize = 64 << 10;

/// Messages, each with a full queue that is to dead-letter it
pub(super) type Refused = VecDeque<(QueueKey, Message)>;

impl Vhost {
    /// Ends an entry that has been taken from its queue and was not acknowledged. Leaves chores
    pub(super) fn kill(&mut self, key: QueueKey, lane: u8, entry: Entry, reason: Reason) {
        self.observe_entry(key, &entry, |spot, line| Observation::Died { spot, reason, line });
        let is_copied = self.queues[key].settings.dead_letter_exchange.is_some();
        self.spend_work(1 + if is_copied { entry.message.size() / BYTES_PER_WORK } else { 0 });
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
            self.chores.extend(self.letter(key, &entry.message, reason).map(Chore::Bury));
        }
    }

    /// Dead-letters what full queues have refused, and then those of the letters that are refused in turn
    #[cold]
    pub(super) fn bury_refused(&mut self, mut refused: Refused) {
        let bytes_max = REFUSED_BYTES_PER_TURN_MAX.min(self.refused_bytes + REFUSED_BYTES_MAX);
        while self.refused_bytes < bytes_max
            && let Some((key, message)) = refused.pop_front()
        {
            let Some(letter) = self.letter(key, &message, Reason::Overflowed) else { continue };
            let bytes = letter.size() + if message.has_died() { REPEAT_BYTES } else { 0 };
            self.refused_bytes += bytes;
            self.spend_work(bytes / BYTES_PER_WORK);
            let routes = self.route_letter(&letter);
            self.offer(&letter, &routes, &mut refused);
            self.spare_routes = Some(routes);
        }
    }

    fn letter(&self, key: QueueKey, message: &Message, reason: Reason) -> Option<Message> {
        let queue = &self.queues[key];
        let death = Death { queue: &queue.spec.name, reason, time: self.now };
        let (exchange, routing_key) =
            (&queue.settings.dead_letter_exchange, &queue.settings.dead_letter_key);
        Some(death.letter(message, exchange.as_deref()?, routing_key.as_deref()))
    }

    pub(super) fn bury(&mut self, letter: &Message) {
        let routes = self.route_letter(letter);
        self.enqueue_letter(letter, routes);
    }

    /// Leaves out the queues with which the letter would go round for ever
    fn route_letter(&mut self, letter: &Message) -> Box<Routes> {
        let exchange = self.exchange(letter.exchange()).ok();
        let mut routes = exchange.map(|exchange| self.route(exchange, letter)).unwrap_or_default();
        routes.queues.retain(|&key| {
            let queue = &self.queues[key];
            queue.holds_for.is_some() || !would_cycle(letter, &queue.spec.name)
        });
        routes
    }

    fn enqueue_letter(&mut self, letter: &Message, routes: Box<Routes>) {
        self.enqueue(letter, &routes);
        self.spare_routes = Some(routes);
    }

    /// Sends on a queue's held dead letters in order, as far as all their queues can take them
    pub(super) fn forward_undelivered(&mut self, key: QueueKey) {
        while let Some((_, entry, reason)) =
            self.queues.get(key).and_then(|queue| queue.undelivered.front())
        {
            // A policy may have taken the exchange away, which leaves nowhere to wait for.
            let letter = self.letter(key, &entry.message, *reason);
            let routed = letter.map(|letter| (self.route_letter(&letter), letter));
            if routed.as_ref().is_some_and(|(routes, letter)| !self.all_accept(routes, letter)) {
                return self.wake_queue_at(key, self.now + RETRY_MS);
            }
            let queue = &mut self.queues[key];
            let (lane, entry, _) = queue.undelivered.pop_front().expect("it was just seen");
            queue.undelivered_bytes -= entry.memory_bytes();
            queue.undelivered_tally -= Tally::of(&entry.message);
            self.effects.memory.held_bytes -= entry.memory_bytes();
            self.effects.settle(queue.id, lane, &entry);
            self.schedule(key);
            if let Some((routes, letter)) = routed {
                self.enqueue_letter(&letter, routes);
            }
        }
    }

    /// Whether a message has a queue to go to, and none of its queues is full
    pub(super) fn all_accept(&self, routes: &Routes, message: &Message) -> bool {
        !routes.queues.is_empty()
            && routes.queues.iter().all(|&key| !self.queues[key].refuses(message))
    }
}
