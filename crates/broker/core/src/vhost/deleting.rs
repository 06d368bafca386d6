//! Deletes queues and exchanges, however many bindings and consumers they have.
//!
//! One that has more than a turn can remove first loses them in batches, each with its records, and
//! goes itself in the turn that removes the last.

use std::mem;
use std::sync::Arc;
use std::task::{Poll, ready};

use super::Vhost;
use super::exchanges::RESERVED_PREFIX;
use super::tasks::Task;
use super::timers::Timer;
use crate::consumer::Consumer;
use crate::exchange::ExchangeKey;
use crate::queue::{Queue, QueueKey};
use crate::{Binding, ConnectionKey, Output, QueueType, Record, Refusal, Resource};

/// The work of a deletion, apart from its bindings and consumers
const DELETE_WORK: usize = 4;
/// So few bindings and consumers go with their queue or exchange even in a turn that is spent
const FEW_LINKS_MAX: usize = 2;

impl Vhost {
    /// Deletes a queue. Returns its count of ready messages, if there was one. May leave a task
    pub fn delete_queue(
        &mut self,
        caller: Option<ConnectionKey>,
        name: &str,
        if_unused: bool,
        if_empty: bool,
    ) -> Result<Option<u64>, Refusal> {
        let key = match self.usable_queue(caller, name) {
            Err(Refusal::NotFound(_)) => return Ok(None),
            found => found?,
        };
        let (queue, resource) = (&self.queues[key], self.queue_resource(key));
        let count = if queue.kind == QueueType::Stream {
            0
        } else {
            queue.backlog.ready.count + queue.retries.len() as u64
        };
        match queue.kind {
            QueueType::Quorum if if_unused || if_empty => {
                let flag = if if_unused { "if-unused" } else { "if-empty" };
                return Err(Refusal::ConditionalQuorumDelete { resource, flag });
            }
            QueueType::Classic if if_empty && count > 0 => return Err(Refusal::NotEmpty(resource)),
            QueueType::Classic if if_unused && !queue.consumers.is_empty() => {
                return Err(Refusal::InUse(resource));
            }
            _ => self.begin_deleting_queue(key),
        }
        Ok(Some(count))
    }

    /// Deletes an exchange with its bindings. Returns whether there was one. May leave a task
    pub fn delete_exchange(&mut self, name: &str, if_unused: bool) -> Result<bool, Refusal> {
        let resource = || Resource::exchange(name, &self.name);
        if name.starts_with(RESERVED_PREFIX) {
            return Err(Refusal::SystemExchange(resource()));
        }
        let key = match self.named_exchange(name) {
            Err(Refusal::NotFound(_)) => return Ok(false),
            found => found?,
        };
        if if_unused && !self.exchanges[key].outgoing.is_empty() {
            return Err(Refusal::InUse(resource()));
        }
        self.begin_task(Task::DeleteExchange(key));
        Ok(true)
    }

    pub(super) fn begin_deleting_queue(&mut self, key: QueueKey) {
        if self.poll_delete_queue(key).is_pending() {
            self.add_task(Task::DeleteQueues(vec![key]));
        }
    }

    pub(super) fn poll_delete_queue(&mut self, key: QueueKey) -> Poll<()> {
        let Some(queue) = self.queues.get(key) else { return Poll::Ready(()) };
        if let Some(exchange) = queue.holds_for {
            self.exchanges[exchange].holding_queue = None;
            self.discard_queue(key);
        } else if self.has_work_for(queue.incoming.len() + queue.consumers.len()) {
            let sources = self.remove_queue(key);
            self.auto_delete_exchanges(sources);
        } else {
            let consumers = Vec::from_iter(queue.consumers.all().take(self.work_left));
            let bindings = queue.incoming.iter().take(self.work_left - consumers.len());
            let bindings = bindings.cloned().collect();
            for consumer in consumers {
                let consumer = self.discard_consumer(consumer);
                self.queues[key].consumers.remove(&consumer, &self.consumers);
                self.tell_cancelled(&consumer);
            }
            self.unbind_all(bindings);
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    /// Returns the exchanges that lost a binding with it, for [`Self::auto_delete_exchanges`]
    pub(super) fn poll_delete_exchange(&mut self, key: ExchangeKey) -> Poll<Vec<ExchangeKey>> {
        let Some(exchange) = self.exchanges.get(key) else { return Poll::Ready(Vec::new()) };
        if self.has_work_for(exchange.outgoing.len() + exchange.incoming.len()) {
            return Poll::Ready(self.remove_exchange(key));
        }
        let bindings = exchange.outgoing.keys().chain(&exchange.incoming).take(self.work_left);
        self.unbind_all(bindings.cloned().collect());
        Poll::Pending
    }

    fn has_work_for(&self, link_count: usize) -> bool {
        link_count <= self.work_left.max(FEW_LINKS_MAX)
    }

    /// Spends the turn on a batch of bindings, whose sources a task then looks at
    fn unbind_all(&mut self, bindings: Vec<Arc<Binding>>) {
        let mut sources = Vec::new();
        for binding in bindings {
            sources.extend(self.unbind_now(binding));
            if self.is_turn_spent() {
                break;
            }
        }
        sources.retain(|&source| self.has_outlived_bindings(source));
        if !sources.is_empty() {
            self.add_task(Task::AutoDelete(sources));
        }
        self.work_left = 0;
    }

    /// Deletes those of `sources` that lived for a binding which they have just lost
    pub(super) fn auto_delete_exchanges(&mut self, mut sources: Vec<ExchangeKey>) {
        sources.retain(|&source| self.has_outlived_bindings(source));
        if !sources.is_empty() {
            self.begin_task(Task::AutoDelete(sources));
        }
    }

    pub(super) fn poll_auto_delete(&mut self, sources: &mut Vec<ExchangeKey>) -> Poll<()> {
        while let Some(&key) = sources.last() {
            let mut more = Vec::new();
            if self.has_outlived_bindings(key) {
                ready!(self.poll_work());
                more = ready!(self.poll_delete_exchange(key));
            }
            sources.pop();
            sources.extend(more);
        }
        Poll::Ready(())
    }

    fn has_outlived_bindings(&self, key: ExchangeKey) -> bool {
        self.exchanges.get(key).is_some_and(|it| it.spec.auto_delete && it.outgoing.is_empty())
    }

    /// Removes it in one go. Returns the exchanges that lost a binding by it
    pub(super) fn remove_exchange(&mut self, key: ExchangeKey) -> Vec<ExchangeKey> {
        let exchange = &self.exchanges[key];
        let (spec, holding_queue, is_kept) =
            (exchange.spec.clone(), exchange.holding_queue, exchange.is_kept);
        let bindings = Vec::from_iter(exchange.outgoing.keys().chain(&exchange.incoming).cloned());
        let sources = self.remove_bindings(&bindings);
        if let Some(queue) = holding_queue {
            self.discard_queue(queue);
        }
        self.note_if_federated(key);
        self.exchanges.remove(key);
        self.exchange_names.remove(spec.name.as_bytes());
        self.spend_work(DELETE_WORK);
        self.announce_exchange("exchange.deleted", &spec);
        self.journal(is_kept, || Record::DeleteExchange { name: spec.name.clone() });
        sources
    }

    /// Removes it in one go. Returns the exchanges that lost a binding by it
    pub(super) fn remove_queue(&mut self, key: QueueKey) -> Vec<ExchangeKey> {
        let bindings = mem::take(&mut self.queues[key].incoming);
        let sources = self.remove_bindings(&bindings);
        let queue = self.discard_queue(key);
        self.queue_names.remove(queue.spec.name.as_bytes());
        self.totals.queues_deleted += 1;
        if let Some(owner) = queue.owner.and_then(|owner| self.connections.get_mut(owner)) {
            owner.exclusive_queues.remove(&key);
        }
        for consumer in queue.consumers.all() {
            let consumer = self.discard_consumer(consumer);
            self.tell_cancelled(&consumer);
        }
        self.announce_queue("queue.deleted", &queue.spec);
        self.journal(queue.is_kept, || Record::DeleteQueue { id: queue.id });
        sources
    }

    fn remove_bindings<'a>(
        &mut self,
        bindings: impl IntoIterator<Item = &'a Arc<Binding>>,
    ) -> Vec<ExchangeKey> {
        bindings.into_iter().filter_map(|it| Some(self.remove_binding(it)?.0)).collect()
    }

    fn tell_cancelled(&mut self, consumer: &Consumer) {
        let channel = &self.channels[consumer.channel];
        let output = Output::Cancel { channel: channel.number, tag: consumer.spec.tag.clone() };
        self.send(channel.connection, output);
    }

    /// Frees what a queue holds. Its unacknowledged messages go as they are settled
    fn discard_queue(&mut self, key: QueueKey) -> Queue {
        self.observe_clearing(key);
        self.review_federation(key, true);
        self.dissolve_groups(key);
        self.draining.remove(&key);
        self.forget_marks(key);
        let mut queue = self.queues.remove(key).expect("the queue exists");
        queue.backlog.clear(&mut self.effects);
        queue.held_letters.clear(&mut self.effects);
        queue.retries.clear(&mut self.effects);
        self.effects.wakers.append(&mut queue.waiters);
        self.timers.remove(&(queue.timer_at, Timer::Queue(key)));
        self.queue_ids.remove(&queue.id);
        self.spend_work(DELETE_WORK);
        queue
    }
}
