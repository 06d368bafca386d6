//! What the driver tells a vhost about its disk, and asks of it to save memory.

use std::cmp::Reverse;

use super::Vhost;
use crate::backlog::{Backlog, Order, Spiller};
use crate::effects::Reader;
use crate::queue::{Queue, QueueKey};
use crate::{Counter, Entry, Memory, Read, Run};

impl Vhost {
    /// The memory that messages take
    #[inline]
    pub fn memory(&self) -> Memory {
        self.effects.memory
    }

    /// Moves the largest tails to disk until `goal_bytes` are freed
    ///
    /// New segments are numbered from `next_segment`, which all vhosts of a node share.
    pub fn spill(&mut self, goal_bytes: u64, next_segment: &mut u64) {
        let mut tails: Vec<_> =
            self.queues.iter().map(|(key, queue)| (queue.backlog.tail_bytes(), key)).collect();
        tails.retain(|&(bytes, _)| bytes > 0);
        tails.sort_unstable_by_key(|&tail| Reverse(tail));
        let mut freed_bytes = 0;
        for (bytes, key) in tails {
            if freed_bytes >= goal_bytes {
                break;
            }
            freed_bytes += bytes;
            self.with_spiller(key, next_segment, Backlog::spill_tails);
        }
    }

    /// Moves to disk the tail of each durable queue that has `bytes_min` in it
    pub fn spill_durable(&mut self, bytes_min: u64, next_segment: &mut u64) {
        let is_large = |queue: &Queue| queue.is_kept && queue.backlog.tail_bytes() >= bytes_min;
        self.spill_each(is_large, next_segment, Backlog::spill_tails);
    }

    /// Moves to disk the requeued messages of each queue that has `bytes_min` of them
    pub fn spill_requeued(&mut self, bytes_min: u64, next_segment: &mut u64) {
        self.spill_each(
            |queue| queue.backlog.returned_bytes() >= bytes_min,
            next_segment,
            Backlog::spill_returned,
        );
    }

    fn spill_each(
        &mut self,
        is_chosen: impl Fn(&Queue) -> bool,
        next_segment: &mut u64,
        mut spill: impl FnMut(&mut Backlog, &mut Spiller<'_>),
    ) {
        let chosen: Vec<_> =
            self.queues.iter().filter(|(_, queue)| is_chosen(queue)).map(|(key, _)| key).collect();
        chosen.into_iter().for_each(|key| self.with_spiller(key, next_segment, &mut spill));
    }

    /// Takes the entries that a [`Read`] found, and where it stopped
    pub fn handle_read(&mut self, read: &Read, entries: Vec<Entry>, next_offset: u64) {
        match read.reader {
            Reader::Queue(key) => {
                let Some(queue) = self.queues.get_mut(key) else { return };
                let lost_count =
                    queue.backlog.handle_read(read, entries, next_offset, &mut self.effects);
                queue.counters.add(Counter::Damaged, lost_count);
                self.totals.counters.add(Counter::Damaged, lost_count);
                self.effects.wakers.append(&mut queue.waiters);
                self.serve(key);
            }
            Reader::StreamConsumer(key) => {
                let Some(consumer) = self.consumers.get_mut(key) else { return };
                let cursor = consumer.cursor.as_mut().expect("a stream's consumer has one");
                cursor.handle_read(read, entries, next_offset, &mut self.effects);
                self.resume_if_starved(key);
            }
        }
        self.do_chores();
    }

    /// Takes the journal index that this turn's records were given
    #[inline]
    pub fn handle_journalled(&mut self, index: u64) {
        for key in self.unjournalled_streams.drain(..) {
            let end_seq = self.queues.get(key).map(|queue| queue.next_seq);
            self.uncommitted_streams.extend(end_seq.map(|end_seq| (index, key, end_seq)));
        }
    }

    /// Whether [`Self::handle_commit`] has anything to do
    #[inline]
    pub fn awaits_commit(&self) -> bool {
        !self.uncommitted_streams.is_empty() || !self.unjournalled_streams.is_empty()
    }

    /// Lets streams deliver what the journal has made durable up to `committed_index`
    pub fn handle_commit(&mut self, committed_index: u64) {
        while let Some((_, key, end_seq)) =
            self.uncommitted_streams.pop_front_if(|(index, ..)| *index <= committed_index)
        {
            if let Some(queue) = self.queues.get_mut(key)
                && let Order::Stream { committed_below, .. } = &mut queue.backlog.order
            {
                (*committed_below, queue.is_trimming) = (end_seq, true);
                for consumer in queue.consumers.all().collect::<Vec<_>>() {
                    self.resume_if_starved(consumer);
                }
                self.schedule(key);
            }
        }
        self.do_chores();
    }

    /// Every run, with the name of its queue or delayed exchange
    pub fn runs(&self) -> impl Iterator<Item = (&str, &Run)> {
        self.queues
            .values()
            .flat_map(|queue| queue.backlog.runs().map(|run| (&*queue.spec.name, run)))
    }

    /// Puts `entries`, which are what could be read of a damaged segment, in its place
    pub fn salvage(&mut self, segment: u64, mut entries: Vec<Entry>, next_segment: &mut u64) {
        let has_it = |queue: &Queue| queue.backlog.runs().any(|run| run.segment() == segment);
        self.spill_each(has_it, next_segment, |backlog, spiller| {
            backlog.replace_run(segment, &mut entries, spiller)
        });
    }

    fn with_spiller(
        &mut self,
        key: QueueKey,
        next_segment: &mut u64,
        work: impl FnOnce(&mut Backlog, &mut Spiller<'_>),
    ) {
        /// Below this, a stream's segments would be more overhead than content
        const SEGMENT_BYTES_MIN: u64 = 64 << 10;
        self.apply_policies();
        let queue = &mut self.queues[key];
        let settings = &queue.settings;
        // Retention drops whole segments, so each is a fraction of what a stream keeps.
        let wanted = [settings.segment_bytes_max, settings.bytes_max.map(|bytes| bytes / 4)];
        let wanted = wanted
            .into_iter()
            .flatten()
            .min()
            .filter(|_| matches!(queue.backlog.order, Order::Stream { .. }));
        let mut spiller = Spiller {
            next_segment,
            segment_bytes_max: wanted
                .map_or(u64::MAX, |bytes| bytes.max(SEGMENT_BYTES_MIN))
                .min(self.config.segment_bytes_max),
            segment_ms_max: settings.age_max_ms.map_or(u64::MAX, |age_ms| age_ms / 4),
            effects: &mut self.effects,
        };
        work(&mut queue.backlog, &mut spiller);
    }
}
