use super::{Chore, Routes, Vhost};
use crate::death::{Death, Reason, would_cycle};
use crate::queue::QueueKey;
use crate::{Counter, Entry, Message};

/// How often a dead letter that must not be dropped is offered again
const RETRY_MS: u64 = 1000;

impl Vhost {
    /// Ends an entry that has been taken from its queue and was not acknowledged. Leaves chores
    pub(super) fn kill(&mut self, key: QueueKey, lane: u8, entry: Entry, reason: Reason) {
        self.spend_work(1);
        self.totals.counters.add(Counter::Died, 1);
        let queue = &mut self.queues[key];
        queue.counters.add(Counter::Died, 1);
        if queue.settings.dead_letter_at_least_once && queue.settings.dead_letter_exchange.is_some()
        {
            self.effects.memory.held_bytes += entry.memory_bytes();
            queue.undelivered.push_back((lane, entry, reason));
            self.chores.push_back(Chore::Forward(key));
        } else {
            self.effects.settle(queue.id, lane, &entry);
            self.dead_letter(key, &entry.message, reason);
        }
    }

    /// Sends a message to the queue's dead-letter exchange, if it has one. Leaves a chore
    pub(super) fn dead_letter(&mut self, key: QueueKey, message: &Message, reason: Reason) {
        self.chores.extend(self.letter(key, message, reason).map(Chore::Bury));
    }

    fn letter(&self, key: QueueKey, message: &Message, reason: Reason) -> Option<Message> {
        let queue = &self.queues[key];
        let death = Death { queue: &queue.spec.name, reason, time: self.now };
        let (exchange, routing_key) =
            (&queue.settings.dead_letter_exchange, &queue.settings.dead_letter_key);
        Some(death.letter(message, exchange.as_deref()?, routing_key.as_deref()))
    }

    pub(super) fn bury(&mut self, letter: &Message) {
        if let Ok(exchange) = self.exchange(letter.exchange()) {
            let routes = self.route(exchange, letter);
            self.enqueue_letter(letter, routes);
        }
    }

    fn enqueue_letter(&mut self, letter: &Message, mut routes: Routes) {
        routes.queues.retain(|&key| {
            let queue = &self.queues[key];
            queue.holds_for.is_some() || !would_cycle(letter, &queue.spec.name)
        });
        self.enqueue(letter, &routes);
        self.spare_routes = routes;
    }

    /// Sends on a queue's held dead letters in order, as far as all their queues can take them
    pub(super) fn forward_undelivered(&mut self, key: QueueKey) {
        while let Some((_, entry, reason)) =
            self.queues.get(key).and_then(|queue| queue.undelivered.front())
        {
            // A policy may have taken the exchange away, which leaves nowhere to wait for.
            let letter = self.letter(key, &entry.message, *reason);
            let routed = letter.map(|letter| {
                let exchange = self.exchange(letter.exchange()).ok();
                (exchange.map(|exchange| self.route(exchange, &letter)).unwrap_or_default(), letter)
            });
            if routed.as_ref().is_some_and(|(routes, letter)| !self.all_accept(routes, letter)) {
                return self.wake_queue_at(key, self.now + RETRY_MS);
            }
            let queue = &mut self.queues[key];
            let (lane, entry, _) = queue.undelivered.pop_front().expect("it was just seen");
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
