//! Acknowledgements, rejections, requeues, and the transactions that can hold them back.

use std::mem;

use smallvec::smallvec;

use super::{Phase, Vhost};
use crate::consumer::Pause;
use crate::death::Reason;
use crate::entry::Tally;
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
    /// Settles one delivery or, with `multiple`, all up to it; tag zero then means all
    #[inline]
    pub fn settle(
        &mut self,
        key: ChannelKey,
        tag: u64,
        multiple: bool,
        outcome: Outcome,
    ) -> Result<(), Refusal> {
        if !multiple {
            let unacked =
                self.channels[key].unacked.take(tag).ok_or(Refusal::UnknownDeliveryTag(tag))?;
            self.settle_or_hold(key, unacked, outcome);
        } else if tag == 0 || self.channels[key].unacked.contains(tag) {
            let last = if tag == 0 { u64::MAX } else { tag };
            while let Some(unacked) = self.channels[key].unacked.take_up_to(last) {
                self.settle_or_hold(key, unacked, outcome);
            }
        } else {
            return Err(Refusal::UnknownDeliveryTag(tag));
        }
        self.after_settling(key);
        Ok(())
    }

    /// Requeues all of a channel's deliveries
    pub fn recover(&mut self, key: ChannelKey) {
        self.requeue_all(key, Giver::Client);
        self.after_settling(key);
    }

    /// Makes a channel transactional
    pub fn select_transactions(&mut self, key: ChannelKey) {
        self.channels[key].transaction.get_or_insert_default();
    }

    /// Carries out a channel's publishes and then its settlements, all in one turn
    pub fn commit(&mut self, key: ChannelKey) -> Result<(), Refusal> {
        let transaction = mem::take(
            self.channels[key].transaction.as_deref_mut().ok_or(Refusal::NotTransactional)?,
        );
        self.effects.memory.held_bytes -= transaction.bytes;
        let mut is_partial = false;
        for (message, routes, mandatory) in transaction.publishes {
            is_partial |= self.complete_publish(key, message, &routes, mandatory).is_refused;
        }
        for (unacked, outcome) in transaction.settlements {
            self.conclude(key, unacked, outcome, Giver::Client);
        }
        self.after_settling(key);
        if is_partial { Err(Refusal::PartialCommit) } else { Ok(()) }
    }

    /// Drops a channel's publishes, and makes the deliveries that it settled unsettled again
    pub fn rollback(&mut self, key: ChannelKey) -> Result<(), Refusal> {
        self.channels[key].transaction.as_ref().ok_or(Refusal::NotTransactional)?;
        self.abandon_transaction(key);
        Ok(())
    }

    pub(super) fn abandon_transaction(&mut self, key: ChannelKey) {
        let channel = &mut self.channels[key];
        let Some(transaction) = channel.transaction.as_deref_mut().map(mem::take) else { return };
        self.effects.memory.held_bytes -= transaction.bytes;
        if !transaction.settlements.is_empty() {
            channel
                .unacked
                .restore(transaction.settlements.into_iter().map(|(unacked, _)| unacked));
        }
    }

    /// Leaves chores
    pub(super) fn requeue_all(&mut self, key: ChannelKey, giver: Giver) {
        while let Some(unacked) = self.channels[key].unacked.take_up_to(u64::MAX) {
            self.conclude(key, unacked, Outcome::Requeue, giver);
        }
    }

    #[inline]
    fn after_settling(&mut self, key: ChannelKey) {
        self.do_chores();
        self.resume_channel(key);
    }

    #[inline]
    fn settle_or_hold(&mut self, key: ChannelKey, unacked: Unacked, outcome: Outcome) {
        match &mut self.channels[key].transaction {
            Some(transaction) => transaction.settlements.push((unacked, outcome)),
            None => self.conclude(key, unacked, outcome, Giver::Client),
        }
    }

    /// Ends one delivery. Leaves chores
    #[inline]
    fn conclude(
        &mut self,
        channel_key: ChannelKey,
        unacked: Unacked,
        outcome: Outcome,
        giver: Giver,
    ) {
        let Unacked { queue: key, consumer, lane, entry, .. } = unacked;
        self.observe_entry(key, &entry, |spot, line| Observation::Settled { spot, outcome, line });
        let channel = &mut self.channels[channel_key];
        channel.unacked_bytes -= entry.memory_bytes();
        channel.shared_count -= u64::from(consumer.is_some());
        self.effects.memory.held_bytes -= entry.memory_bytes();
        if outcome == Outcome::Ack {
            self.count_on_channel(channel_key, Counter::Acked);
        }
        let Some(queue) = self.queues.get_mut(key) else { return };
        queue.unacked -= Tally::of(&entry.message);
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
            Outcome::Requeue => self.requeue(key, lane, entry, giver),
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

    fn requeue(&mut self, key: QueueKey, lane: u8, mut entry: Entry, giver: Giver) {
        self.schedule(key);
        let queue = &mut self.queues[key];
        if queue.kind == QueueType::Classic || self.phase == Phase::Stopping {
            queue.is_trimming = true;
            return queue.backlog.put_back(lane, entry, &mut self.effects);
        }
        entry.returns = entry.returns.saturating_add(1);
        match queue.settings.returns_max {
            Some(max) if u64::from(entry.returns) > max => {
                self.kill(key, lane, entry, Reason::DeliveryLimit)
            }
            // With no limit, a message that always fails would block all behind it.
            None if giver == Giver::Client => {
                let to = queue.spot(queue.next_seq);
                self.observe_entry(key, &entry, |from, _| Observation::Moved { from, to });
                let queue = &mut self.queues[key];
                self.effects.settle(queue.id, lane, &entry);
                let message = queue.message_to_move(&entry);
                let entry = Entry { message: message.clone(), ..entry };
                let place = queue.append(0, entry, &mut self.effects);
                self.effects.records.extend(
                    place.map(|place| Record::Enqueue { message, places: smallvec![place] }),
                );
            }
            _ => {
                let (seq, returns) = (entry.seq, entry.returns);
                self.effects.records.push(Record::Return { queue: queue.id, lane, seq, returns });
                queue.backlog.put_back(lane, entry, &mut self.effects);
            }
        }
    }
}
