//! Delayed retry: a quorum queue keeps a message back for a while each time that it is given back.

use std::task::{Poll, ready};

use super::Vhost;
use crate::queue::QueueKey;
use crate::{Entry, Record};

impl Vhost {
    /// For an entry whose `returns` counts this one already
    pub(super) fn retry_later(&mut self, key: QueueKey, lane: u8, entry: Entry, delay_ms: u64) {
        let (queue, due) = (&mut self.queues[key], self.now + delay_ms);
        let (seq, returns) = (entry.seq, entry.returns);
        self.effects.records.push(Record::Return { queue: queue.id, lane, seq, returns });
        queue.retries.push(due, lane, entry, &mut self.effects.memory);
        self.wake_queue_at(key, due);
    }

    /// Makes those ready whose time has come, and sets the timer for the rest
    pub(super) fn release_retries(&mut self, key: QueueKey) {
        while self.queues[key].retries.first_due() <= self.now && !self.is_turn_spent() {
            let queue = &mut self.queues[key];
            let (lane, entry) =
                queue.retries.take_first(&mut self.effects.memory).expect("one is due");
            queue.backlog.put_back(lane, entry, &mut self.effects);
            self.spend_work(1);
        }
        self.wake_queue_at(key, self.queues[key].retries.first_due());
    }

    /// Drops them all, and adds their number to `purged_count`. Resumable
    pub(super) fn purge_retries(&mut self, key: QueueKey, purged_count: &mut u64) -> Poll<()> {
        while !self.queues[key].retries.is_empty() {
            ready!(self.poll_work());
            let queue = &mut self.queues[key];
            let (lane, entry) =
                queue.retries.take_first(&mut self.effects.memory).expect("one is left");
            self.effects.settle(queue.id, lane, &entry);
            *purged_count += 1;
            self.spend_work(1);
        }
        Poll::Ready(())
    }
}
