//! Moves messages out of a queue: to consumers, or because their time or their room has run out.

use std::mem;

use arneb_amqp::Value;
use smallvec::smallvec;

use super::work::{JOURNAL_WAIT_MS, work_of_bytes};
use super::{JournalPace, Phase, Vhost};
use crate::arguments::Overflow;
use crate::backlog::Pick;
use crate::consumer::{ConsumerKey, Pause};
use crate::death::Reason;
use crate::effects::Reader;
use crate::entry::Tally;
use crate::exchange::ExchangeKey;
use crate::message::Rewrite;
use crate::queue::{Queue, QueueKey, delay_ms};
use crate::unacked::Unacked;
use crate::{
    ChannelKey, Counter, Delivery, Entry, Message, Millis, NEVER, Output, QueueType, Record, Stamp,
};

/// What is to happen to the message at a queue's head
enum Step {
    Deliver(ConsumerKey),
    Die(Reason),
}

impl Vhost {
    /// Does all that a queue can do now, and sets its timer for the rest. Leaves chores
    #[inline]
    pub(super) fn serve(&mut self, key: QueueKey) {
        let Some(queue) = self.queues.get(key).filter(|_| self.phase == Phase::Running) else {
            return;
        };
        let next_at = match (queue.kind, queue.holds_for) {
            (_, Some(exchange)) => self.release_due(key, exchange),
            (QueueType::Stream, _) => self.serve_stream(key),
            _ => self.serve_queue(key),
        };
        self.wake_queue_at(key, next_at.min(self.queues[key].expires_at()));
    }

    /// The consumer that would get a new message at once, if the queue holds nothing else
    #[inline]
    pub(super) fn waiting_consumer(
        &mut self,
        key: QueueKey,
        message: &Message,
    ) -> Option<ConsumerKey> {
        let is_open = self.phase == Phase::Running && self.queues.get(key)?.lets_through(message);
        if is_open { self.able_consumer(key) } else { None }
    }

    /// Enqueues and delivers in one step, which is most of what a broker that keeps up does.
    /// Says whether the message was journalled
    #[inline]
    pub(super) fn pass_through(
        &mut self,
        key: QueueKey,
        consumer: ConsumerKey,
        message: Message,
    ) -> bool {
        let queue = &mut self.queues[key];
        let (lane, entry) = queue.admit(message, self.now);
        let is_journalled = entry.durable;
        if let Some(place) = queue.place(lane, &entry) {
            queue.backlog.handle_passed(lane, entry.seq);
            let message = entry.message.clone();
            self.effects.records.push(Record::Enqueue { message, places: smallvec![place] });
        }
        self.spend_work(1 + work_of_bytes(entry.message.size()));
        self.deliver(key, consumer, lane, entry);
        is_journalled
    }

    /// Each of the three returns when it will next have something to do unprompted
    #[inline]
    fn serve_queue(&mut self, key: QueueKey) -> Millis {
        let arrival = self.queues[key].arrival.take();
        let next_at = loop {
            let (pick, step) = match self.next_step(key, arrival) {
                Ok(next) => next,
                Err(next_at) => break next_at,
            };
            let Queue { backlog, settings, .. } = &mut self.queues[key];
            if self.journal_pace != JournalPace::KeepingUp
                && matches!(step, Step::Die(Reason::Expired))
                && settings.dead_letter_exchange.is_some()
            {
                break self.now + JOURNAL_WAIT_MS;
            }
            backlog.read_ahead(pick, Reader::Queue(key), &mut self.effects);
            if !pick.front.is_loaded {
                break NEVER;
            }
            let allowance =
                if let Step::Die(_) = step { self.work_left } else { self.deliveries_left };
            if allowance == 0 {
                break self.now;
            }
            let (lane, entry) = backlog.take(pick, &mut self.effects);
            match step {
                Step::Deliver(consumer) => self.deliver(key, consumer, lane, entry),
                Step::Die(reason) => {
                    self.kill(key, lane, entry, reason);
                    // The letter's own work counts only once it is routed, so that comes first.
                    if !self.letters.is_empty() {
                        self.queues[key].arrival = arrival;
                        self.schedule(key);
                        return NEVER;
                    }
                }
            }
        };
        let queue = &mut self.queues[key];
        queue.is_trimming = queue.must_drop_head();
        if queue.kind == QueueType::Quorum && queue.settings.overflow != Overflow::DropHead {
            queue.update_refusing();
        }
        next_at
    }

    #[inline(always)]
    fn next_step(&mut self, key: QueueKey, arrival: Option<u64>) -> Result<(Pick, Step), Millis> {
        let queue = &self.queues[key];
        if queue.backlog.ready.count == 0 || queue.is_jammed() {
            return Err(NEVER);
        }
        let (Some(next), Some(soonest)) = (queue.backlog.next(), queue.backlog.next_to_expire())
        else {
            return Err(NEVER);
        };
        let (is_expired, is_over) = (soonest.front.time <= self.now, queue.must_drop_head());
        if is_expired && Some(soonest.front.seq) != arrival {
            Ok((soonest, Step::Die(Reason::Expired)))
        } else if is_over && queue.is_trimming {
            Ok((next, Step::Die(Reason::Overflowed)))
        } else if queue.may_deliver(next)
            && let Some(consumer) = self.able_consumer(key)
        {
            Ok((next, Step::Deliver(consumer)))
        } else if is_expired {
            Ok((soonest, Step::Die(Reason::Expired)))
        } else if is_over {
            Ok((next, Step::Die(Reason::Overflowed)))
        } else {
            Err(soonest.front.time)
        }
    }

    fn serve_stream(&mut self, key: QueueKey) -> Millis {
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
            match cursor.next(
                &queue.backlog,
                Reader::StreamConsumer(consumer_key),
                &mut self.effects,
            ) {
                Some(entry) if cursor.wants(&entry) => self.deliver(key, consumer_key, 0, entry),
                // To pass over a message counts as a delivery, which bounds a filter's search.
                Some(_) => {
                    self.deliveries_left -= 1;
                    queue.consumers.pass();
                }
                None => {
                    consumer.pause = Some(Pause::Starved);
                    queue.consumers.pause_current();
                }
            }
        }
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

    /// Routes the delayed messages whose time has come
    fn release_due(&mut self, key: QueueKey, exchange: ExchangeKey) -> Millis {
        let mut last = None;
        let next_at = loop {
            let backlog = &mut self.queues[key].backlog;
            let Some(pick) = backlog.next() else { break NEVER };
            if pick.front.time > self.now || self.work_left == 0 {
                break pick.front.time;
            }
            if self.journal_pace != JournalPace::KeepingUp {
                break self.now + JOURNAL_WAIT_MS;
            }
            backlog.read_ahead(pick, Reader::Queue(key), &mut self.effects);
            if !pick.front.is_loaded {
                break NEVER;
            }
            let (_, entry) = backlog.take(pick, &mut self.effects);
            let may_be_repeat = self.queues[key].predates_crash(&entry);
            let Entry { time, seq, durable, message, .. } = entry;
            last = durable.then_some((time, seq));
            // The plugin negates the delay, which also keeps it from applying a second time.
            let waited = Value::I64(-delay_ms(&message).unwrap_or(0).cast_signed());
            let headers = message.headers_with(&[("x-delay", waited)]);
            let headers = Some(headers.as_table());
            let message = message.rewrite(Rewrite { headers, may_be_repeat, ..Rewrite::default() });
            let routes = self.route(exchange, &message);
            self.enqueue(&message, &routes);
            self.spare_routes = Some(routes);
        };
        let queue = self.queues[key].id;
        self.effects.records.extend(last.map(|last| Record::Release { queue, last }));
        next_at
    }

    /// Finds the next consumer, pausing those on the way that cannot take a message
    #[inline(always)]
    fn able_consumer(&mut self, key: QueueKey) -> Option<ConsumerKey> {
        loop {
            let queue = &mut self.queues[key];
            let consumer_key = queue.consumers.current()?;
            let Some(consumer) = self.consumers.get_mut(consumer_key) else {
                queue.consumers.pause_current();
                continue;
            };
            let channel = &mut self.channels[consumer.channel];
            let (connection_key, rota) = (channel.connection, &mut queue.consumers);
            let connection = &mut self.connections[connection_key];
            let pause =
                if rota.active.is_some_and(|active| active != consumer_key || rota.is_handing_over)
                {
                    Pause::Standby
                } else if consumer.unacked_count >= consumer.unacked_count_max {
                    Pause::Full
                } else if !channel.has_room(self.memory_is_short) {
                    channel.stalled.push(consumer_key);
                    Pause::Channel
                } else if !connection.has_room() {
                    connection.stalled.push(consumer_key);
                    Pause::Connection
                } else {
                    return Some(consumer_key);
                };
            consumer.pause = Some(pause);
            rota.pause_current();
            if pause == Pause::Connection {
                self.signal(connection_key);
            }
        }
    }

    /// Brings a consumer back into its queue's rota, if it still exists. Leaves a chore
    #[inline]
    pub(super) fn resume_consumer(&mut self, key: ConsumerKey) {
        let Some(consumer) = self.consumers.get_mut(key) else { return };
        if consumer.pause.take().is_some() {
            let queue = consumer.queue;
            self.queues[queue].consumers.resume(key, consumer.priority);
            self.schedule(queue);
        }
    }

    /// Lets a stream's consumer look again, if it had found nothing. Leaves a chore
    pub(super) fn resume_if_starved(&mut self, key: ConsumerKey) {
        if self.consumers[key].pause == Some(Pause::Starved) {
            self.resume_consumer(key);
        }
    }

    /// Lets the consumers that wait on a channel go on in order, for as long as it has room
    #[inline]
    pub(super) fn resume_channel(&mut self, key: ChannelKey) {
        while self.channels[key].has_room(self.memory_is_short)
            && let Some(consumer) = self.channels[key].stalled.pop()
        {
            self.resume_consumer(consumer);
            self.do_chores();
        }
    }

    #[inline(always)]
    fn deliver(&mut self, queue: QueueKey, key: ConsumerKey, lane: u8, entry: Entry) {
        self.deliveries_left = self.deliveries_left.saturating_sub(1);
        self.queues[queue].consumers.pass();
        let consumer = &mut self.consumers[key];
        let (spec, channel) = (consumer.spec.clone(), consumer.channel);
        if !spec.no_ack {
            consumer.unacked_count += 1;
            self.channels[channel].shared_count += 1;
        }
        let delivery = self.hand_out(queue, channel, Some(key), spec.no_ack, lane, entry);
        self.send(self.channels[channel].connection, Output::Deliver(spec, delivery));
    }

    /// Gives an entry a delivery tag, and keeps it until it is settled
    #[inline(always)]
    pub(super) fn hand_out(
        &mut self,
        queue_key: QueueKey,
        channel_key: ChannelKey,
        consumer: Option<ConsumerKey>,
        no_ack: bool,
        lane: u8,
        mut entry: Entry,
    ) -> Delivery {
        self.observe_delivery(queue_key, channel_key, &entry, no_ack);
        let (queue, channel) = (&mut self.queues[queue_key], &mut self.channels[channel_key]);
        let (stamp, redelivered) = match queue.kind {
            QueueType::Stream => (Some(Stamp::StreamOffset(entry.seq)), false),
            _ => (
                (entry.returns > 0).then_some(Stamp::DeliveryCount(entry.returns)),
                mem::replace(&mut entry.redelivered, true)
                    || queue.predates_crash(&entry)
                    || entry.message.may_be_repeat(),
            ),
        };
        let counter = match (consumer, no_ack) {
            (Some(_), false) => Counter::Delivered,
            (Some(_), true) => Counter::DeliveredNoAck,
            (None, false) => Counter::Got,
            (None, true) => Counter::GotNoAck,
        };
        for counters in [&mut queue.counters, &mut channel.counters, &mut self.totals.counters] {
            counters.add(counter, 1);
            counters.add(Counter::Redelivered, redelivered.into());
        }
        queue.active_at = self.now;
        channel.last_tag += 1;
        let (number, tag) = (channel.number, channel.last_tag);

        let message = if no_ack {
            self.effects.settle(queue.id, lane, &entry);
            entry.message
        } else {
            let message = entry.message.clone();
            queue.unacked += Tally::of(&message);
            channel.unacked_bytes += entry.memory_bytes();
            self.effects.memory.held_bytes += entry.memory_bytes();
            channel.unacked.push(Unacked {
                tag,
                queue: queue_key,
                consumer,
                lane,
                is_claimed: false,
                entry,
                delivered_at: self.now,
            });
            if let Some(timeout_ms) = self.consumer_timeout_ms(queue_key, consumer) {
                self.wake_channel_at(channel_key, self.now.saturating_add(timeout_ms));
            }
            message
        };
        Delivery { channel: number, tag, redelivered, stamp, message }
    }
}
