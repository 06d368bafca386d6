//! Moves messages out of a queue: to consumers, or because their time or their room has run out.

use arneb_amqp::Value;
use smallvec::smallvec;

use super::work::JOURNAL_WAIT_MS;
use super::{JournalPace, Phase, Sender, Vhost};
use crate::arguments::Overflow;
use crate::backlog::Pick;
use crate::consumer::{ConsumerKey, Pause};
use crate::death::Reason;
use crate::effects::Reader;
use crate::entry::{Content, Presence};
use crate::exchange::ExchangeKey;
use crate::memory::Holder;
use crate::message::Rewrite;
use crate::queue::{QueueKey, delay_ms};
use crate::unacked::Unacked;
use crate::{
    ChannelKey, Counter, Delivery, Entry, Message, Millis, NEVER, Output, QueueType, Record,
    ShortMillis, SocketLoad, Stamp,
};

/// What is to happen to the message at a queue's head
pub(super) enum Step {
    Deliver(ConsumerKey),
    Die(Reason),
    /// Its bytes on disk are damaged
    Drop,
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
        if !self.federated_queues.is_empty() {
            self.review_starvation(key);
        }
        if !self.draining.is_empty() {
            self.review_drains(key);
        }
        self.wake_queue_at(key, next_at.min(self.queues[key].expires_at()));
    }

    /// The consumer that would get a new message at once, if the queue holds nothing else
    #[inline(always)]
    pub(super) fn waiting_consumer(
        &mut self,
        key: QueueKey,
        message: &Message,
    ) -> Option<ConsumerKey> {
        // Traces are chores, and count against an allowance, which only `serve` looks at.
        let is_open = self.phase == Phase::Running
            && !self.is_traced()
            && self.queues.get(key)?.lets_through(message)
            && !self.shortage.holds_back(message.size() as u64);
        if is_open { self.able_consumer(key) } else { None }
    }

    /// Enqueues and delivers in one step, which is most of what a broker that keeps up does.
    /// Says whether the message was journalled
    #[inline(always)]
    pub(super) fn pass_through(
        &mut self,
        key: QueueKey,
        consumer: ConsumerKey,
        message: Message,
    ) -> bool {
        let queue = &mut self.queues[key];
        let (place, durable) = queue.admit(&message, self.now);
        if durable {
            queue.backlog.handle_passed(place.lane, place.seq);
            let (message, places) = (message.clone(), smallvec![place]);
            self.effects.records.push(Record::Enqueue { message, places });
        }
        // Made last: an entry that is copied just after it is made stalls the CPU.
        self.deliver(key, consumer, place.lane, Entry::at(&place, durable, message));
        durable
    }

    /// Returns when it will next have something to do unprompted, as does `release_due`
    #[inline]
    fn serve_queue(&mut self, key: QueueKey) -> Millis {
        let (arrival, mut wants_read) = (self.queues[key].arrival.take(), false);
        let next_at = loop {
            let (pick, step) = match self.next_step(key, arrival) {
                Ok(next) => next,
                Err(next_at) => break next_at,
            };
            let (read_bytes, queue) = (self.read_bytes(), &mut self.queues[key]);
            let (needs_message, allowance) = match step {
                Step::Deliver(_) => (true, self.deliveries_left),
                Step::Die(reason) if queue.settings.dead_letter_exchange.is_some() => {
                    // A publisher is paced for what its own message pushes out.
                    let is_paced = reason == Reason::Overflowed && arrival.is_some();
                    if !is_paced && self.journal_pace != JournalPace::KeepingUp {
                        break self.now + JOURNAL_WAIT_MS;
                    }
                    (true, self.work_left)
                }
                Step::Die(_) | Step::Drop => (false, self.work_left),
            };
            if !pick.front.is_read() || needs_message && pick.front.presence != Presence::Loaded {
                wants_read = true;
                break NEVER;
            }
            if allowance == 0 {
                break self.now;
            }
            if self.shortage.sockets == SocketLoad::Full
                && matches!(step, Step::Deliver(_))
                && self.shortage.holds_back(queue.backlog.entry(pick).outline().size.into())
            {
                self.awaiting_sockets.insert(key);
                break NEVER;
            }
            wants_read |= queue.backlog.is_running_low(pick, read_bytes);
            let (lane, entry) = queue.backlog.take(pick, &mut self.effects);
            match step {
                Step::Deliver(consumer) => self.deliver(key, consumer, lane, entry),
                Step::Drop => self.drop_lost(key, lane, &entry),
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
        if wants_read {
            self.want_read(Reader::Queue(key));
        }
        let queue = &mut self.queues[key];
        queue.is_trimming = queue.must_drop_head();
        if queue.kind == QueueType::Quorum && queue.settings.overflow != Overflow::DropHead {
            queue.update_refusing();
        }
        next_at
    }

    #[inline(always)]
    pub(super) fn next_step(
        &mut self,
        key: QueueKey,
        arrival: Option<u64>,
    ) -> Result<(Pick, Step), Millis> {
        let queue = &self.queues[key];
        if queue.backlog.ready.count == 0 || self.is_jammed(queue) {
            return Err(NEVER);
        }
        let (Some(next), Some(soonest)) = (queue.backlog.next(), queue.backlog.next_to_expire())
        else {
            return Err(NEVER);
        };
        let (is_expired, is_over) = (soonest.front.time <= self.now, queue.must_drop_head());
        if next.front.presence == Presence::Lost {
            Ok((next, Step::Drop))
        } else if soonest.front.presence == Presence::Lost {
            Ok((soonest, Step::Drop))
        } else if is_expired && Some(soonest.front.seq) != arrival {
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

    /// Ends an entry whose message cannot be read
    #[cold]
    pub(super) fn drop_lost(&mut self, key: QueueKey, lane: u8, entry: &Entry) {
        self.effects.settle(self.queues[key].id, lane, entry);
        self.count_damaged(key, 1);
        self.spend_work(1);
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
            if matches!(pick.front.presence, Presence::Unread | Presence::Evicted) {
                self.want_read(Reader::Queue(key));
                break NEVER;
            }
            let (_, entry) = backlog.take(pick, &mut self.effects);
            let may_be_repeat = self.queues[key].predates_crash(&entry);
            last = entry.durable.then_some((entry.time, entry.seq));
            let Some(message) = entry.message() else {
                self.count_damaged(key, 1);
                continue;
            };
            // The plugin negates the delay, which also keeps it from applying a second time.
            let waited = Value::I64(-delay_ms(message).unwrap_or(0).cast_signed());
            let headers = message.headers_with(&[("x-delay", waited)]);
            let headers = Some(headers.as_table());
            let message = message.rewrite(Rewrite { headers, may_be_repeat, ..Rewrite::default() });
            self.route_and_enqueue(exchange, &message, Sender::Publisher);
        };
        let queue = self.queues[key].id;
        self.effects.records.extend(last.map(|last| Record::Release { queue, last }));
        next_at
    }

    /// Finds the next consumer, pausing those on the way that cannot take a message
    #[inline(always)]
    pub(super) fn able_consumer(&mut self, key: QueueKey) -> Option<ConsumerKey> {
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
                } else if !channel.has_room(self.shortage) {
                    channel.stalled.push(consumer_key);
                    Pause::Channel
                } else if !connection.has_room(self.shortage) {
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

    /// Lets the consumers that wait on a channel go on in order, for as long as it has room
    #[inline]
    pub(super) fn resume_channel(&mut self, key: ChannelKey) {
        while self.channels[key].has_room(self.shortage)
            && let Some(consumer) = self.channels[key].stalled.pop()
        {
            self.resume_consumer(consumer);
            self.do_chores();
        }
    }

    #[inline(always)]
    pub(super) fn deliver(&mut self, queue: QueueKey, key: ConsumerKey, lane: u8, entry: Entry) {
        self.deliveries_left = self.deliveries_left.saturating_sub(1);
        self.queues[queue].consumers.pass();
        let consumer = &mut self.consumers[key];
        let (spec, channel) = (consumer.spec.clone(), consumer.channel);
        if !spec.no_ack {
            consumer.unacked_count += 1;
            self.channels[channel].shared_count += 1;
        }
        let connection = self.channels[channel].connection;
        let delivery = self.hand_out(queue, channel, Some(key), spec.no_ack, lane, entry);
        self.send(connection, Output::Deliver(spec, delivery));
    }

    /// Gives an entry, which must be loaded, a delivery tag, and keeps it until it is settled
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
        if entry.is_oslo() {
            self.observe_delivery(queue_key, channel_key, &entry, no_ack);
        }
        let (queue, channel) = (&mut self.queues[queue_key], &mut self.channels[channel_key]);
        let is_stream = queue.kind == QueueType::Stream;
        let redelivered = !is_stream
            && (entry.redelivered
                || queue.predates_crash(&entry)
                || entry.loaded().may_be_repeat());
        let stamp = if is_stream {
            let arrival = ShortMillis::new(entry.time.saturating_add_signed(self.wall_offset_ms));
            Some(Stamp::StreamOffset(entry.seq, arrival))
        } else if channel.stamps_sequences {
            Some(Stamp::Sequence(entry.seq))
        } else {
            (entry.returns > 0).then_some(Stamp::DeliveryCount(entry.returns))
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
            if !is_stream {
                self.effects.settle(queue.id, lane, &entry);
            }
            let Content::Loaded(message) = entry.content else {
                unreachable!("it has been loaded")
            };
            message
        } else {
            entry.redelivered = true;
            let message = entry.loaded().clone();
            self.await_settlement(queue_key, channel_key, consumer, lane, entry);
            message
        };
        let delivery = |message| Delivery { channel: number, tag, redelivered, stamp, message };
        if self.is_traced() {
            // Made apart from the result, which the compiler can then keep in registers.
            let (queue, traced) = (self.queues[queue_key].spec.clone(), delivery(message.clone()));
            self.trace_delivery(channel_key, queue.name.as_bytes(), &traced);
        }
        delivery(message)
    }

    /// Keeps an entry under its channel's last tag
    #[inline(always)]
    pub(super) fn await_settlement(
        &mut self,
        queue: QueueKey,
        channel_key: ChannelKey,
        consumer: Option<ConsumerKey>,
        lane: u8,
        entry: Entry,
    ) {
        self.queues[queue].unacked += entry.tally();
        self.effects.memory.add(Holder::Delivered, &entry);
        let channel = &mut self.channels[channel_key];
        let (tag, delivered_at) = (channel.last_tag, self.now);
        let is_claimed = false;
        channel.unacked.push(Unacked {
            tag,
            queue,
            consumer,
            lane,
            is_claimed,
            entry,
            delivered_at,
        });
        if let Some(timeout_ms) = self.consumer_timeout_ms(queue, consumer) {
            self.wake_channel_at(channel_key, self.now.saturating_add(timeout_ms));
        }
    }
}
