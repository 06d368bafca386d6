//! Serves a stream's consumers, each from its own place, with what has been committed.

use std::mem;

use super::Vhost;
use crate::backlog::{Next, Order};
use crate::consumer::{ConsumerKey, Pause};
use crate::effects::Reader;
use crate::queue::QueueKey;
use crate::{ChangeNumber, Millis, NEVER, Record};

impl Vhost {
    /// Takes the number of the change that this turn's records have become
    #[inline]
    pub fn handle_journalled(&mut self, number: ChangeNumber) {
        for key in self.unjournalled_streams.drain(..) {
            let end_seq = self.queues.get(key).map(|queue| queue.next_seq);
            self.uncommitted_streams.extend(end_seq.map(|end_seq| (number, key, end_seq)));
        }
    }

    /// Whether [`Self::handle_commit`] has anything to do
    #[inline]
    pub fn awaits_commit(&self) -> bool {
        !self.uncommitted_streams.is_empty() || !self.unjournalled_streams.is_empty()
    }

    /// Lets streams deliver what the changes up to `committed` have added
    pub fn handle_commit(&mut self, committed: ChangeNumber) {
        while let Some((_, key, end_seq)) =
            self.uncommitted_streams.pop_front_if(|(number, ..)| *number <= committed)
        {
            if let Some(queue) = self.queues.get_mut(key)
                && let Order::Stream { committed_below, .. } = &mut queue.backlog.order
            {
                if *committed_below < end_seq {
                    queue.last_batch_seq = Some(*committed_below);
                }
                (*committed_below, queue.is_trimming) = (end_seq, true);
                for consumer in queue.consumers.all().collect::<Vec<_>>() {
                    self.resume_if_starved(consumer);
                }
                self.schedule(key);
            }
        }
        self.do_chores();
    }

    /// Returns when it will next have something to do unprompted
    pub(super) fn serve_stream(&mut self, key: QueueKey) -> Millis {
        let queue = &mut self.queues[key];
        // What has just arrived cannot be read before its commit, which serves the stream again.
        if queue.arrival.take().is_some() {
            return NEVER;
        }
        while let Some(consumer_key) = self.able_consumer(key) {
            if self.deliveries_left == 0 {
                return self.now;
            }
            let (queue, consumer) = (&mut self.queues[key], &mut self.consumers[consumer_key]);
            let cursor = consumer.cursor.as_mut().expect("a stream's consumer has one");
            match cursor.next(&queue.backlog, &mut self.effects.memory) {
                Next::Entry(entry) if cursor.wants(&entry) => {
                    self.deliver(key, consumer_key, 0, entry)
                }
                // To pass over a message counts as a delivery, which bounds a filter's search.
                Next::Entry(_) => {
                    self.deliveries_left -= 1;
                    queue.consumers.pass();
                }
                next => {
                    consumer.pause = Some(Pause::Starved);
                    queue.consumers.pause_current();
                    if let Next::Unread = next {
                        self.want_read(Reader::StreamConsumer(consumer_key));
                    }
                }
            }
        }
        self.apply_retention(key)
    }

    fn apply_retention(&mut self, key: QueueKey) -> Millis {
        let queue = &mut self.queues[key];
        if !mem::take(&mut queue.is_trimming) {
            return NEVER;
        }
        let (age_max_ms, bytes_max) = (queue.settings.age_max_ms, queue.settings.bytes_max);
        let count_before = queue.backlog.ready.count;
        let next_at = queue.backlog.retain(self.now, age_max_ms, bytes_max, &mut self.effects);
        if self.config.is_replicated && queue.backlog.ready.count < count_before {
            let below_seq = queue.backlog.next().map_or(queue.next_seq, |pick| pick.front.seq);
            self.effects.records.push(Record::Trim { queue: queue.id, below_seq });
        }
        next_at
    }

    /// Lets a stream's consumer look again, if it had found nothing. Leaves a chore
    pub(super) fn resume_if_starved(&mut self, key: ConsumerKey) {
        if self.consumers[key].pause == Some(Pause::Starved) {
            self.resume_consumer(key);
        }
    }
}
