//! What the driver asks of a vhost to save memory.

use std::cmp::Reverse;
use std::task::{Poll, ready};

use super::{Phase, Vhost};
use crate::backlog::{Order, Spiller};
use crate::consumer::ConsumerKey;
use crate::effects::Reader;
use crate::memory::Holder;
use crate::queue::{Queue, QueueKey};
use crate::{ChannelKey, Effects, Entry, Memory, Millis, QueueType, Run, Spools};

/// Moving an entry to a job is this much quicker than enqueueing it
const MOVES_PER_WORK: usize = 2;

/// What [`Vhost::spill`] is to move to disk
#[derive(Debug)]
pub struct SpillPlan {
    /// The last is first
    parts: Vec<Part>,
    may_write: bool,
}

#[derive(Clone, Copy, Debug)]
enum Part {
    Tail(QueueKey),
    /// The entries of its heads, and the requeued ones
    FrontEntries(QueueKey),
    /// The messages of those that stay
    FrontMessages(QueueKey),
    Cursor(ConsumerKey),
    HeldLetters(QueueKey),
    Retries(QueueKey),
    /// The messages of what it was given before this time
    Deliveries(ChannelKey, Millis),
}

impl SpillPlan {
    fn new(parts: impl IntoIterator<Item = Part>) -> Self {
        Self { parts: parts.into_iter().collect(), may_write: true }
    }

    /// Whether it has chosen nothing, or has been carried out
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// For a disk that refuses writes: frees only the messages that are on it already
    #[must_use]
    pub fn without_writes(mut self) -> Self {
        self.parts.retain(|part| !matches!(part, Part::Tail(_) | Part::FrontEntries(_)));
        Self { may_write: false, ..self }
    }
}

impl Vhost {
    /// The memory that messages take
    #[inline]
    pub fn memory(&self) -> Memory {
        self.effects.memory
    }

    /// Chooses the largest tails, until they should add up to `goal_bytes`
    ///
    /// A message that several queues share leaves memory only with the last, so it may free less.
    pub fn plan_tail_spill(&self, goal_bytes: u64) -> SpillPlan {
        let mut tails = self.tails(|_| true);
        let sum_bytes = tails.iter().map(|&(bytes, _)| u128::from(bytes)).sum::<u128>();
        let goal_bytes =
            sum_bytes * u128::from(goal_bytes) / u128::from(self.memory().tail_bytes.max(1));
        let mut chosen_bytes = 0;
        tails.retain(|&(bytes, _)| {
            chosen_bytes += u128::from(bytes);
            chosen_bytes - u128::from(bytes) < goal_bytes
        });
        SpillPlan::new(tails.into_iter().map(|(_, key)| Part::Tail(key)))
    }

    /// Chooses the tails of durable queues, but for the smallest, which add up to `kept_bytes`
    pub fn plan_durable_spill(&self, kept_bytes: u64) -> SpillPlan {
        let (mut tails, mut left_bytes) = (self.tails(|queue| queue.is_kept), kept_bytes);
        while let Some((bytes, _)) = tails.pop_if(|(bytes, _)| *bytes <= left_bytes) {
            left_bytes -= bytes;
        }
        SpillPlan::new(tails.into_iter().map(|(_, key)| Part::Tail(key)))
    }

    /// Largest first, so that a plan spills them last. Messages that the same few queues share then
    /// lie together on disk, and die together
    fn tails(&self, is_chosen: impl Fn(&Queue) -> bool) -> Vec<(u64, QueueKey)> {
        let chosen = self.queues.iter().filter(|(_, queue)| is_chosen(queue));
        let tails = chosen.map(|(key, queue)| (queue.backlog.tail_bytes(), key));
        let mut tails = Vec::from_iter(tails.filter(|&(bytes, _)| bytes > 0));
        tails.sort_unstable_by_key(|&tail| Reverse(tail));
        tails
    }

    /// Chooses all that has been read ahead or requeued: its messages, and `with_entries` those too
    pub fn plan_front_spill(&self, with_entries: bool) -> SpillPlan {
        let queues = self.queues.iter().filter(|(_, queue)| queue.backlog.front_bytes() > 0);
        let parts = queues.flat_map(|(key, _)| {
            [Some(Part::FrontMessages(key)), with_entries.then_some(Part::FrontEntries(key))]
        });
        let cursors = self.consumers.iter().filter(|(_, consumer)| {
            consumer.cursor.as_ref().is_some_and(|cursor| cursor.entries().len() > 0)
        });
        SpillPlan::new(parts.flatten().chain(cursors.map(|(key, _)| Part::Cursor(key))))
    }

    /// Chooses the messages of held dead letters and of retries, and of the deliveries that are `age_ms` old
    pub fn plan_eviction(&self, age_ms: u64) -> SpillPlan {
        let before = (self.now + 1).saturating_sub(age_ms);
        let channels = self.channels.iter().filter(|(_, channel)| {
            let mut unseen = channel.unacked.iter_from(channel.evicted_below);
            unseen.next().is_some_and(|unacked| unacked.delivered_at < before)
        });
        let queues = self.queues.iter().filter(|(_, queue)| !queue.held_letters.is_empty());
        let letters = queues.map(|(key, _)| Part::HeldLetters(key));
        let queues = self.queues.iter().filter(|(_, queue)| queue.retries.has_messages());
        let retries = queues.map(|(key, _)| Part::Retries(key));
        let deliveries = channels.map(|(key, _)| Part::Deliveries(key, before));
        SpillPlan::new(deliveries.chain(letters).chain(retries))
    }

    /// Moves to disk what a plan has chosen. Resumable
    pub fn spill(&mut self, plan: &mut SpillPlan, spools: &mut Spools) -> Poll<()> {
        self.apply_policies();
        while let Some(&part) = plan.parts.last() {
            ready!(self.poll_work());
            let count_max = self.config.work_per_turn * MOVES_PER_WORK;
            let count = self.spill_part(part, count_max, spools, plan.may_write).unwrap_or(0);
            self.spend_work(1 + count / MOVES_PER_WORK);
            if count < count_max || matches!(part, Part::Tail(_) | Part::Cursor(_)) {
                plan.parts.pop();
            }
        }
        Poll::Ready(())
    }

    /// Returns how many entries it has looked at; `None` if the part is gone, or must stay
    fn spill_part(
        &mut self,
        part: Part,
        count_max: usize,
        spools: &mut Spools,
        may_write: bool,
    ) -> Option<usize> {
        let (run_bytes_max, effects) = (self.config.run_bytes_max, &mut self.effects);
        let mut spiller = Spiller { may_write, ..Spiller::new(spools, run_bytes_max, effects) };
        Some(match part {
            Part::FrontEntries(key) | Part::FrontMessages(key) | Part::HeldLetters(key)
                if self.readers.current == Some(Reader::Queue(key)) =>
            {
                0
            }
            Part::FrontEntries(key) | Part::FrontMessages(key)
                if self.queues.get(key)?.awaited_until > self.now =>
            {
                0
            }
            Part::Cursor(key) if self.readers.current == Some(Reader::StreamConsumer(key)) => 0,
            Part::Tail(key) => {
                let queue = self.queues.get_mut(key)?;
                spiller.heed_retention(queue);
                queue.backlog.spill_tails(&mut spiller)
            }
            Part::FrontEntries(key) => {
                // When replay ends, these entries must be in memory to be settled or dead-lettered.
                let awaits_start = self.phase == Phase::Replaying && !self.intents.is_empty();
                let may_spill = |queue: &&mut Queue| {
                    queue.requeuer_count == 0 && queue.rejected.is_empty() && !awaits_start
                };
                let queue = self.queues.get_mut(key).filter(may_spill)?;
                queue.backlog.spill_fronts(count_max, &mut spiller)
            }
            Part::FrontMessages(key) => {
                self.queues.get_mut(key)?.backlog.evict_fronts(count_max, &mut spiller)
            }
            Part::Cursor(key) => {
                self.consumers.get_mut(key)?.cursor.as_mut()?.forget(spiller.effects)
            }
            Part::HeldLetters(key) => {
                self.queues.get_mut(key)?.held_letters.evict(count_max, &mut spiller)
            }
            Part::Retries(key) => self.queues.get_mut(key)?.retries.evict(count_max, &mut spiller),
            Part::Deliveries(key, before) => {
                // A stream takes nothing back, and neither does a queue that is deleted.
                let is_needed =
                    |key| self.queues.get(key).is_some_and(|it| it.kind != QueueType::Stream);
                let channel = self.channels.get_mut(key)?;
                if may_write {
                    channel.tried_below = channel.evicted_below;
                }
                let unseen = channel.unacked.iter_from(channel.tried_below).take(count_max);
                let old = unseen.take_while(|unacked| unacked.delivered_at < before);
                let tags = Vec::from_iter(old.map(|it| (it.tag, it.entry.memory_parts().1 > 0)));
                for &(tag, is_evictable) in &tags {
                    let is_evicted = !is_evictable || {
                        let unacked = channel.unacked.get_mut(tag).expect("it was just found");
                        let is_needed = is_needed(unacked.queue);
                        spiller.evict(Holder::Delivered, &mut unacked.entry, is_needed)
                    };
                    if is_evicted && channel.evicted_below == channel.tried_below {
                        channel.evicted_below = tag + 1;
                    }
                    channel.tried_below = tag + 1;
                }
                tags.len()
            }
        })
    }

    /// Every run, with the name of its queue or delayed exchange
    pub fn runs(&self) -> impl Iterator<Item = (&str, &Run)> {
        self.queues
            .values()
            .flat_map(|queue| queue.backlog.runs().map(|run| (&*queue.spec.name, run)))
    }

    /// In the same way, every ready entry that is in memory without its message
    pub fn evicted_entries(&self) -> impl Iterator<Item = (&str, &Entry)> {
        let entries = self
            .queues
            .values()
            .flat_map(|queue| queue.backlog.held().map(|(_, entry)| (&*queue.spec.name, entry)));
        entries.filter(|(_, entry)| entry.message().is_none())
    }

    /// Puts `entries`, which are what could be read of a damaged run, in its place
    pub fn salvage(&mut self, run: &Run, mut entries: Vec<Entry>, spools: &mut Spools) {
        self.apply_policies();
        let has_it = |(_, queue): &(_, &Queue)| queue.backlog.runs().any(|other| other == run);
        let Some((key, _)) = self.queues.iter().find(has_it) else { return };
        let mut spiller = Spiller::new(spools, self.config.run_bytes_max, &mut self.effects);
        spiller.heed_retention(&self.queues[key]);
        self.queues[key].backlog.replace_run(run.span().spool, &mut entries, &mut spiller);
    }
}

impl<'a> Spiller<'a> {
    fn new(spools: &'a mut Spools, run_bytes_max: u64, effects: &'a mut Effects) -> Self {
        let (is_stream, run_ms_max, may_write) = (false, u64::MAX, true);
        Self { spools, run_bytes_max, is_stream, run_ms_max, may_write, effects }
    }

    /// Retention drops whole runs, so each is a fraction of what a stream keeps
    fn heed_retention(&mut self, queue: &Queue) {
        /// Below this, a stream's runs would be more overhead than content
        const RUN_BYTES_MIN: u64 = 64 << 10;
        let (Order::Stream { .. }, settings) = (&queue.backlog.order, &queue.settings) else {
            return;
        };
        let wanted = [settings.segment_bytes_max, settings.bytes_max.map(|bytes| bytes / 4)];
        let wanted = wanted.into_iter().flatten().map(|bytes| bytes.max(RUN_BYTES_MIN));
        self.run_bytes_max = wanted.fold(self.run_bytes_max, u64::min);
        self.run_ms_max = settings.age_max_ms.map_or(u64::MAX, |age_ms| age_ms / 4);
        self.is_stream = true;
    }
}
