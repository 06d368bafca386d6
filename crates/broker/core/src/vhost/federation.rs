//! Tells the driver of the exchanges and queues that a policy federates.
//!
//! The vhost knows nothing of upstreams. It only says what is worth another look, in
//! [`Effects::federated`](crate::Effects::federated).

use super::{Phase, Vhost};
use crate::exchange::ExchangeKey;
use crate::queue::QueueKey;
use crate::{Destination, Federation};

impl Vhost {
    /// Whether a federated queue is empty, and has a consumer that would take a message at once
    ///
    /// One with a negative priority does not count, since another federation link consumes so.
    pub fn is_queue_starved(&self, name: &str) -> bool {
        let key = self.queue_names.get(name.as_bytes());
        key.and_then(|key| self.federated_queues.get(key)) == Some(&true)
    }

    /// Call it while the exchange has the policy, before or after any change to it or its bindings
    pub(super) fn note_if_federated(&mut self, key: ExchangeKey) {
        let exchange = &self.exchanges[key];
        if Federation::of(exchange.policy.as_deref()).is_some() {
            self.note_federated(Destination::Exchange(exchange.spec.name.clone()));
        }
    }

    /// For a queue that is new, or has another policy, or with `is_going` is about to be deleted
    pub(super) fn review_federation(&mut self, key: QueueKey, is_going: bool) {
        let is_federated =
            !is_going && Federation::of(self.queues[key].policy.as_deref()).is_some();
        if is_federated {
            self.federated_queues.entry(key).or_default();
        }
        if is_federated || self.federated_queues.remove(&key).is_some() {
            self.note_federated(Destination::Queue(self.queues[key].spec.name.clone()));
        }
    }

    /// For a queue that has just been served
    #[inline(never)]
    pub(super) fn review_starvation(&mut self, key: QueueKey) {
        let Some(&was_starved) = self.federated_queues.get(&key) else { return };
        let is_starved = self.queues[key].backlog.ready.count == 0
            && self.able_consumer(key).is_some_and(|it| self.consumers[it].priority >= 0);
        if is_starved != was_starved {
            self.federated_queues.insert(key, is_starved);
            self.note_federated(Destination::Queue(self.queues[key].spec.name.clone()));
        }
    }

    fn note_federated(&mut self, name: Destination) {
        if self.phase != Phase::Replaying && self.effects.federated.last() != Some(&name) {
            self.effects.federated.push(name);
        }
    }
}
