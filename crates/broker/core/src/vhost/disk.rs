//! What the driver tells a vhost about its disk, and asks of it to save memory.

use std::cmp::Reverse;
use std::task::{Poll, ready};

use super::{Phase, Vhost};
use crate::backlog::{Backlog, Order, Spiller};
use crate::effects::Reader;
use crate::queue::{Queue, QueueKey};
use crate::{ChangeNumber, Counter, Entry, Memory, Read, Run};

/// The messages that [`Vhost::spill`] is to move to disk
#[derive(Debug)]
pub struct SpillPlan {
    /// The last is first
    queues: Vec<QueueKey>,
    part: Part,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Part {
    Tails,
    Requeued,
}

impl Vhost {
    /// The memory that messages take
    #[inline]
    pub fn memory(&self) -> Memory {
        self.effects.memory
    }

    /// Chooses the largest tails, until they add up to `goal_bytes`
    pub fn plan_spill(&self, goal_bytes: u64) -> SpillPlan {
        let mut tails: Vec<_> =
            self.queues.iter().map(|(key, queue)| (queue.backlog.tail_bytes(), key)).collect();
        tails.retain(|&(bytes, _)| bytes > 0);
        tails.sort_unstable_by_key(|&tail| Reverse(tail));
        let mut freed_bytes = 0;
        tails.retain(|(bytes, _)| {
            freed_bytes += bytes;
            freed_bytes - bytes < goal_bytes
        });
        SpillPlan {
            queues: tails.into_iter().rev().map(|(_, key)| key).collect(),
            part: Part::Tails,
        }
    }

    /// Chooses the tail of each durable queue that has `bytes_min` in it
    pub fn plan_durable_spill(&self, bytes_min: u64) -> SpillPlan {
        self.plan(Part::Tails, |queue| queue.is_kept && queue.backlog.tail_bytes() >= bytes_min)
    }

    /// Chooses the requeued messages of each queue that has `bytes_min` of them
    pub fn plan_requeued_spill(&self, bytes_min: u64) -> SpillPlan {
        // The messages that an unfinished commit settles must be in memory when replay ends.
        let may_spill = self.phase != Phase::Replaying || self.intents.is_empty();
        self.plan(Part::Requeued, |queue| {
            may_spill && queue.requeuer_count == 0 && queue.backlog.returned_bytes() >= bytes_min
        })
    }

    fn plan(&self, part: Part, is_chosen: impl Fn(&Queue) -> bool) -> SpillPlan {
        let chosen = self.queues.iter().filter(|(_, queue)| is_chosen(queue));
        SpillPlan { queues: chosen.map(|(key, _)| key).collect(), part }
    }

    /// Moves to disk what a plan has chosen. Resumable
    ///
    /// New segments are numbered from `next_segment`, which all vhosts of a node share.
    pub fn spill(&mut self, plan: &mut SpillPlan, next_segment: &mut u64) -> Poll<()> {
        /// Moving an entry to a job is this much quicker than enqueueing it
        const MOVES_PER_WORK: usize = 4;
        while let Some(&key) = plan.queues.last() {
            ready!(self.poll_work());
            let count_max = self.config.work_per_turn * MOVES_PER_WORK;
            let moved_count =
                self.with_spiller(key, next_segment, |backlog, spiller| match plan.part {
                    Part::Tails => backlog.spill_tails(spiller),
                    Part::Requeued => backlog.spill_returned(count_max, spiller),
                });
            let moved_count = moved_count.unwrap_or(0);
            self.spend_work(1 + moved_count / MOVES_PER_WORK);
            if plan.part == Part::Tails || moved_count < count_max {
                plan.queues.pop();
            }
        }
        Poll::Ready(())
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
        for key in self.plan(Part::Tails, has_it).queues {
            self.with_spiller(key, next_segment, |backlog, spiller| {
                backlog.replace_run(segment, &mut entries, spiller)
            });
        }
    }

    /// Returns `None` if the queue is gone
    fn with_spiller<T>(
        &mut self,
        key: QueueKey,
        next_segment: &mut u64,
        work: impl FnOnce(&mut Backlog, &mut Spiller<'_>) -> T,
    ) -> Option<T> {
        /// Below this, a stream's segments would be more overhead than content
        const SEGMENT_BYTES_MIN: u64 = 64 << 10;
        self.apply_policies();
        let queue = self.queues.get_mut(key)?;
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
        Some(work(&mut queue.backlog, &mut spiller))
    }
}
