//! Acknowledgements, rejections and requeues.

use std::task::{Poll, ready};

use arneb_amqp::Table;

use super::{Phase, Vhost};
use crate::consumer::Pause;
use crate::death::Reason;
use crate::memory::Holder;
use crate::message::Rewrite;
use crate::queue::QueueKey;
use crate::unacked::Unacked;
use crate::{ChannelKey, Counter, Entry, Observation, Outcome, QueueType, Record, Refusal};

/// Who gives a message back
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Giver {
    Client,
    /// The end of its channel
    Close,
}

impl Vhost {
    /// Settles one delivery or, with `multiple`, all up to it; tag zero then means all. Resumable
    #[inline]
    pub fn settle(
        &mut self,
        key: ChannelKey,
        tag: u64,
        multiple: bool,
        outcome: Outcome,
    ) -> Poll<Result<(), Refusal>> {
        let channel = &mut self.channels[key];
        if !multiple && channel.transaction.is_none() {
            let unacked = channel.unacked.take(tag).ok_or(Refusal::UnknownDeliveryTag(tag))?;
            self.conclude(key, unacked, outcome, Giver::Client);
            self.after_settling(key);
            return Poll::Ready(Ok(()));
        }
        let is_known = multiple && tag == 0
            || channel.settling_through.is_some()
            || channel.unacked.get(tag).is_some_and(|unacked| !unacked.is_claimed);
        if !is_known {
            return Poll::Ready(Err(Refusal::UnknownDeliveryTag(tag)));
        }
        if !multiple {
            self.defer_settlement(key, tag, outcome);
            return Poll::Ready(Ok(()));
        }
        let is_deferred = channel.transaction.is_some();
        self.settle_through(key, tag, outcome, Giver::Client, is_deferred).map(Ok)
    }

    /// Settles one delivery, if it is still out, and first gives a quorum queue's message more `headers`
    ///
    /// A message that has left memory meanwhile goes without them, and so may one at a restart.
    pub fn modify(&mut self, key: ChannelKey, tag: u64, headers: Table<'_>, outcome: Outcome) {
        let Some(mut unacked) = self.channels[key].unacked.take(tag) else { return };
        let is_quorum =
            self.queues.get(unacked.queue).is_some_and(|it| it.kind == QueueType::Quorum);
        if let Some(message) = unacked.entry.message().filter(|_| is_quorum) {
            let changes =
                headers.iter().filter_map(|(key, it)| Some((str::from_utf8(key).ok()?, it)));
            let headers = message.headers_with(&Vec::from_iter(changes));
            let headers = Some(headers.as_table());
            let message = message.rewrite(Rewrite { headers, ..Rewrite::default() });
            self.effects.memory.subtract(Holder::Delivered, &unacked.entry);
            unacked.entry.load(message);
            self.effects.memory.add(Holder::Delivered, &unacked.entry);
        }
        self.conclude(key, unacked, outcome, Giver::Client);
        self.after_settling(key);
    }

    /// Requeues all of a channel's deliveries. Resumable
    pub fn recover(&mut self, key: ChannelKey) -> Poll<()> {
        self.settle_through(key, 0, Outcome::Requeue, Giver::Client, false)
    }

    /// Settles the deliveries up to `tag`, or with zero all that there were at the first call
    pub(super) fn settle_through(
        &mut self,
        key: ChannelKey,
        tag: u64,
        outcome: Outcome,
        giver: Giver,
        is_deferred: bool,
    ) -> Poll<()> {
        let channel = &mut self.channels[key];
        let wanted_tag = if tag == 0 { channel.last_tag } else { tag };
        let last_tag = *channel.settling_through.get_or_insert(wanted_tag);
        let mut settle_all = || {
            while let Some(tag) = self.channels[key].next_unclaimed().filter(|&it| it <= last_tag) {
                ready!(self.poll_work());
                if is_deferred {
                    self.defer_settlement(key, tag, outcome);
                    continue;
                }
                let unacked = self.channels[key].unacked.take(tag).expect("it was just found");
                if matches!(outcome, Outcome::Requeue | Outcome::Retry) {
                    self.hold_back(key, unacked.queue);
                }
                self.conclude(key, unacked, outcome, giver);
                self.bury_letters();
            }
            self.release_held_back(key)
        };
        let progress = settle_all();
        if progress.is_ready() {
            self.channels[key].settling_through = None;
        }
        self.after_settling(key);
        progress
    }

    /// Lets a queue deliver only requeued messages until `channel` has given back all of its own,
    /// which may take several turns. Otherwise newer messages would overtake the last of them
    pub(super) fn hold_back(&mut self, channel: ChannelKey, key: QueueKey) {
        if let Some(queue) = self.queues.get_mut(key)
            && self.channels[channel].held_back.insert(key)
        {
            queue.requeuer_count += 1;
        }
    }

    /// Leaves chores
    fn release_held_back(&mut self, channel: ChannelKey) -> Poll<()> {
        while let Some(key) = self.channels[channel].held_back.pop_first() {
            if let Some(queue) = self.queues.get_mut(key) {
                queue.requeuer_count -= 1;
                self.effects.wakers.append(&mut queue.waiters);
                self.schedule(key);
            }
            self.spend_work(1);
            ready!(self.poll_work());
        }
        Poll::Ready(())
    }

    #[inline]
    pub(super) fn after_settling(&mut self, key: ChannelKey) {
        self.do_chores();
        self.resume_channel(key);
    }

    /// Ends one delivery. Leaves chores
    #[inline]
    pub(super) fn conclude(
        &mut self,
        channel_key: ChannelKey,
        unacked: Unacked,
        outcome: Outcome,
        giver: Giver,
    ) {
        let Unacked { queue: key, consumer, lane, entry, .. } = unacked;
        self.spend_work(1);
        self.observe_entry(key, &entry, |spot, line| Observation::Settled { spot, outcome, line });
        let channel = &mut self.channels[channel_key];
        channel.shared_count -= u64::from(consumer.is_some());
        self.effects.memory.subtract(Holder::Delivered, &entry);
        if outcome == Outcome::Ack {
            self.count_on_channel(channel_key, Counter::Acked);
        }
        let Some(queue) = self.queues.get_mut(key) else { return };
        queue.unacked -= entry.tally();
        queue.counters.add(Counter::Acked, (outcome == Outcome::Ack).into());
        // Whoever held a message of a quorum queue was using it until now.
        if queue.kind == QueueType::Quorum {
            queue.used_at = self.now;
        }
        let is_handing_over = queue.consumers.is_handing_over;
        match outcome {
            _ if queue.kind == QueueType::Stream => {}
            Outcome::Ack => self.effects.settle(queue.id, lane, &entry),
            Outcome::Reject => self.kill(key, lane, entry, Reason::Rejected),
            Outcome::Requeue => self.requeue(key, lane, entry, giver, giver == Giver::Close),
            Outcome::Retry => self.requeue(key, lane, entry, giver, true),
        }

        let Some((consumer_key, consumer)) =
            consumer.and_then(|key| Some((key, self.consumers.get_mut(key)?)))
        else {
            return;
        };
        consumer.unacked_count -= 1;
        let is_idle = consumer.unacked_count == 0;
        if consumer.pause == Some(Pause::Full) {
            self.resume_consumer(consumer_key);
        }
        if is_handing_over && is_idle {
            self.elect_active_consumer(key);
        }
    }

    fn requeue(
        &mut self,
        key: QueueKey,
        lane: u8,
        mut entry: Entry,
        giver: Giver,
        has_failed: bool,
    ) {
        self.schedule(key);
        let queue = &mut self.queues[key];
        if queue.kind == QueueType::Classic || self.phase == Phase::Stopping {
            queue.is_trimming = true;
            return queue.backlog.put_back(lane, entry, &mut self.effects);
        }
        entry.returns = entry.returns.saturating_add(1);
        let delay = queue.settings.retry_delay.as_ref();
        match (queue.settings.returns_max, delay.and_then(|it| it.ms(entry.returns, has_failed))) {
            (Some(max), _) if u64::from(entry.returns) > max => {
                self.kill(key, lane, entry, Reason::DeliveryLimit)
            }
            (_, Some(delay_ms)) => self.retry_later(key, lane, entry, delay_ms),
            // With no limit, a message that always fails would block all behind it.
            (None, None) if giver == Giver::Client => {
                let to = queue.spot(queue.next_seq);
                self.observe_entry(key, &entry, |from, _| Observation::Moved { from, to });
                let (queue, seq, returns) = (&mut self.queues[key], entry.seq, entry.returns);
                let new_seq = queue.move_to_back(entry, &mut self.effects);
                let queue = queue.id;
                self.effects.records.push(Record::Requeue { queue, lane, seq, returns, new_seq });
            }
            _ => {
                let (seq, returns) = (entry.seq, entry.returns);
                self.effects.records.push(Record::Return { queue: queue.id, lane, seq, returns });
                queue.backlog.put_back(lane, entry, &mut self.effects);
            }
        }
    }
}
