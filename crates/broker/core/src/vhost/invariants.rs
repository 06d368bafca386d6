//! What holds between any two requests. Simulations check it after every turn.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::Vhost;
use super::timers::Timer;
use crate::entry::Tally;
use crate::memory::Holder;
use crate::transaction::Step;
use crate::{Entry, Memory, NEVER};

impl Vhost {
    /// Counts everything anew, and panics if the vhost's own accounts differ. This takes long
    pub fn check_invariants(&self) {
        assert!(self.chores.is_empty() && self.letters.is_empty());
        assert_eq!(self.memory(), self.count_memory());
        self.check_deliveries();
        self.check_topology();
    }

    fn count_memory(&self) -> Memory {
        let (mut memory, mut counted) = (Memory::default(), BTreeSet::new());
        let mut count = |holder, entry: &Entry| {
            let stub = entry.shared_stub().map(triomphe::Arc::as_ptr);
            let is_first = stub.is_none_or(|stub| counted.insert((stub, holder as u8)));
            memory.change(holder, entry, is_first, |sum, bytes| *sum += bytes);
        };
        for queue in self.queues.values() {
            queue.backlog.check_invariants();
            queue.backlog.held().for_each(|(holder, entry)| count(holder, entry));
            let letters = || queue.held_letters.iter().map(|letter| &letter.entry);
            assert_eq!(queue.held_letters.tally(), letters().map(Entry::tally).sum());
            letters().for_each(|entry| count(Holder::Delivered, entry));
            queue.retries.iter().for_each(|(_, entry)| count(Holder::Delivered, entry));
        }
        let cursors = self.consumers.values().filter_map(|consumer| consumer.cursor.as_ref());
        cursors.flat_map(|cursor| cursor.entries()).for_each(|entry| count(Holder::Front, entry));
        for channel in self.channels.values() {
            channel.unacked.iter_from(0).for_each(|it| count(Holder::Delivered, &it.entry));
            if let Some(transaction) = &channel.transaction {
                let bytes = transaction.publishes.iter().map(Step::memory_bytes).sum::<u64>();
                assert_eq!(transaction.bytes, bytes);
            }
        }
        let output_bytes = self.connections.values().map(|it| it.waiting_bytes).sum();
        Memory { output_bytes, ..memory }
    }

    /// Each delivery counts once in its channel, its queue and its consumer
    fn check_deliveries(&self) {
        let (mut by_queue, mut by_consumer) = (HashMap::default(), HashMap::default());
        let mut requeuer_counts = HashMap::default();
        for (key, channel) in self.channels.iter() {
            let unacked = || channel.unacked.iter_from(0);
            assert_eq!(channel.unacked.len(), unacked().count());
            assert_eq!(channel.shared_count, unacked().filter_map(|it| it.consumer).count() as u64);
            assert!(self.connections[channel.connection].channels.contains(&key));
            for unacked in unacked() {
                assert!(!unacked.is_claimed || channel.transaction.is_some());
                *by_queue.entry(unacked.queue).or_default() += unacked.entry.tally();
                *by_consumer.entry(unacked.consumer).or_insert(0) += 1;
            }
            channel.held_back.iter().for_each(|&it| *requeuer_counts.entry(it).or_insert(0) += 1);
        }
        for (key, queue) in self.queues.iter() {
            assert_eq!(queue.unacked, by_queue.remove(&key).unwrap_or(Tally::default()));
            assert_eq!(queue.requeuer_count, requeuer_counts.remove(&key).unwrap_or(0));
        }
        for (key, consumer) in &self.consumers {
            assert_eq!(consumer.unacked_count, by_consumer.remove(&Some(key)).unwrap_or(0));
            assert_eq!(self.channels[consumer.channel].consumers[&consumer.spec.tag], key);
        }
    }

    fn check_topology(&self) {
        let (queues, exchanges) = (|| self.queues.values(), || self.exchanges.values());
        assert_eq!(self.queue_names.len(), queues().filter(|it| it.holds_for.is_none()).count());
        assert_eq!(self.exchange_names.len(), self.exchanges.len());
        assert_eq!(
            self.consumers.len(),
            queues().map(|queue| queue.consumers.len()).sum::<usize>()
        );
        assert_eq!(self.binding_count, exchanges().map(|it| it.outgoing.len()).sum::<usize>());
        let incoming = queues().map(|it| &it.incoming).chain(exchanges().map(|it| &it.incoming));
        assert_eq!(self.binding_count, incoming.map(|bindings| bindings.len()).sum::<usize>());

        let timers = (self.queues.iter().map(|(key, it)| (it.timer_at, Timer::Queue(key))))
            .chain(self.channels.iter().map(|(key, it)| (it.timer_at, Timer::Channel(key))))
            .chain([(self.seen.timer_at, Timer::Seen)]);
        assert_eq!(self.timers, timers.filter(|&(at, _)| at != NEVER).collect());
    }
}
