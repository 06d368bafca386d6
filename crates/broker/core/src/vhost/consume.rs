//! Starts and ends consumers.

use std::sync::Arc;
use std::task::{Poll, ready};

use arneb_amqp::Value;

use super::{Phase, Vhost, check_limit};
use crate::arguments::check_consumer;
use crate::backlog::Cursor;
use crate::consumer::{Consumer, ConsumerKey, Pause};
use crate::queue::QueueKey;
use crate::{ChannelKey, ConsumerSpec, QueueType, Record, Refusal};

const CONSUMERS_PER_CHANNEL_MAX: usize = 1_000_000;
/// What no prefetch means on a quorum queue, where a consumer's crash counts against all that it held
const QUORUM_PREFETCH_DEFAULT: u64 = 2000;

impl Vhost {
    /// Sets the prefetch of each consumer that starts from now on, or with `shared` of all together
    pub fn set_prefetch(&mut self, key: ChannelKey, count: u16, shared: bool) {
        let channel = &mut self.channels[key];
        if shared {
            channel.shared_prefetch = count;
        } else {
            (channel.prefetch, channel.shared_prefetch) = (count, 0);
        }
        self.resume_channel(key);
    }

    /// Starts a consumer
    ///
    /// If it starts at the end of a stream, this returns an offset that names the same place later.
    pub fn consume(
        &mut self,
        channel_key: ChannelKey,
        spec: ConsumerSpec,
    ) -> Result<Option<u64>, Refusal> {
        self.check_tag(channel_key, &spec.tag)?;
        let channel = &self.channels[channel_key];
        check_limit(channel.consumers.len(), CONSUMERS_PER_CHANNEL_MAX, "consumers on a channel")?;
        let queue_key = self.usable_queue(Some(channel.connection), &spec.queue)?;
        let cursor = self.admit_consumer(channel_key, queue_key, &spec)?;

        let argument = |name| spec.arguments.as_table().get(name).and_then(Value::as_integer);
        let priority = argument("x-priority").unwrap_or(0);
        let timeout_ms = argument("x-consumer-timeout").and_then(|ms| ms.try_into().ok());
        let (tag, prefetch) = (spec.tag.clone(), if spec.no_ack { 0 } else { channel.prefetch });
        let queue = &mut self.queues[queue_key];
        let is_quorum = queue.kind == QueueType::Quorum;
        let offset = cursor.as_ref().and_then(|cursor| cursor.offset_at_end(&queue.backlog));
        let key = self.consumers.insert(Consumer {
            spec: Arc::new(spec),
            channel: channel_key,
            queue: queue_key,
            priority,
            rank: queue.consumers.next_rank(if is_quorum { priority } else { 0 }),
            prefetch,
            unacked_count_max: match prefetch {
                0 if is_quorum && channel.credit == crate::Credit::UNLIMITED => {
                    QUORUM_PREFETCH_DEFAULT
                }
                0 => u64::MAX,
                _ => prefetch.into(),
            },
            unacked_count: 0,
            timeout_ms,
            pause: None,
            cursor,
        });
        self.channels[channel_key].consumers.insert(tag, key);
        queue.consumers.add(key, &self.consumers[key]);
        if queue.spec.auto_delete && !queue.spec.durable && !queue.lives_for_consumers {
            queue.lives_for_consumers = true;
            let (id, is_kept) = (queue.id, queue.is_kept);
            self.journal(is_kept, || Record::Consumed { queue: id });
        }
        self.effects
            .announcements
            .extend(self.consumer_news("consumer.created", &self.consumers[key]));
        self.elect_active_consumer(queue_key);
        self.schedule(queue_key);
        self.do_chores();
        Ok(offset)
    }

    /// Ends a consumer, if there is one with this tag. Its deliveries stay unsettled. May leave a task
    pub fn cancel(&mut self, key: ChannelKey, tag: &str) {
        let channel = &mut self.channels[key];
        if let Some((_, address)) = channel.reply_consumer.take_if(|(spec, _)| &*spec.tag == tag) {
            self.reply_routes.remove(&address);
        } else if let Some(&consumer) = channel.consumers.get(tag) {
            self.remove_consumer(consumer);
            self.do_chores();
        }
    }

    pub(super) fn check_tag(&self, key: ChannelKey, tag: &Arc<str>) -> Result<(), Refusal> {
        let channel = &self.channels[key];
        let is_reply_tag =
            channel.reply_consumer.as_ref().is_some_and(|(spec, _)| spec.tag == *tag);
        if is_reply_tag || channel.consumers.contains_key(tag) {
            return Err(Refusal::ReusedConsumerTag(tag.clone()));
        }
        Ok(())
    }

    /// Applies the rules of the queue's type, and returns a cursor if it is a stream
    fn admit_consumer(
        &self,
        channel: ChannelKey,
        key: QueueKey,
        spec: &ConsumerSpec,
    ) -> Result<Option<Box<Cursor>>, Refusal> {
        let (channel, queue, arguments) =
            (&self.channels[channel], &self.queues[key], spec.arguments.as_table());
        let resource = || self.queue_resource(key);
        check_consumer(arguments, queue.kind, resource)?;
        let first = queue.consumers.all().next().map(|first| &self.consumers[first].spec);
        let clashes = first.is_some_and(|first| first.exclusive || spec.exclusive)
            || spec.exclusive && queue.settings.single_active_consumer;
        // Credit bounds a stream's consumer, as a prefetch and acknowledgements do otherwise.
        let has_credit = channel.credit != crate::Credit::UNLIMITED;
        match queue.kind {
            QueueType::Classic if clashes => Err(Refusal::InExclusiveUse(resource())),
            QueueType::Classic => Ok(None),
            QueueType::Stream if channel.prefetch == 0 && !has_credit => {
                Err(Refusal::StreamNeedsPrefetch(resource()))
            }
            QueueType::Stream if spec.no_ack && !has_credit => {
                Err(Refusal::StreamNeedsAcks(resource()))
            }
            _ if channel.shared_prefetch != 0 => Err(Refusal::GlobalQos(resource())),
            QueueType::Quorum => Ok(None),
            QueueType::Stream => {
                match Cursor::new(arguments, queue.next_seq, self.now, self.wall_time(self.now)) {
                    Ok(cursor) => Ok(Some(Box::new(cursor))),
                    Err((argument, fault)) => {
                        Err(Refusal::BadArgument { argument, resource: resource(), fault })
                    }
                }
            }
        }
    }

    /// Chooses the single active consumer: the oldest, and on a quorum queue of the highest priority
    pub(super) fn elect_active_consumer(&mut self, key: QueueKey) {
        let Some(queue) =
            self.queues.get_mut(key).filter(|queue| queue.settings.single_active_consumer)
        else {
            return;
        };
        let priority = |key: ConsumerKey| self.consumers[key].rank.priority;
        let rota = &mut queue.consumers;
        let Some(best) = rota.all().next() else { return };
        let (active, is_handing_over) = match rota.active {
            Some(active) if priority(active) == priority(best) => (active, false),
            Some(active) if self.consumers[active].unacked_count > 0 => (active, true),
            _ => (best, false),
        };
        (rota.active, rota.is_handing_over) = (Some(active), is_handing_over);
        if !is_handing_over && self.consumers[active].pause == Some(Pause::Standby) {
            self.resume_consumer(active);
        }
    }

    /// For a channel that closes. Leaves chores
    pub(super) fn cancel_all(&mut self, key: ChannelKey) -> Poll<()> {
        if let Some((_, address)) = self.channels[key].reply_consumer.take() {
            self.reply_routes.remove(&address);
        }
        let batch = self.channels[key].consumers.values().take(self.work_left);
        for consumer in Vec::from_iter(batch.copied()) {
            ready!(self.poll_work());
            // A queue's deletion takes its other consumers with it.
            let Some(&Consumer { queue, unacked_count, .. }) = self.consumers.get(consumer) else {
                continue;
            };
            if unacked_count > 0 {
                self.hold_back(key, queue);
            }
            self.remove_consumer(consumer);
        }
        if self.channels[key].consumers.is_empty() {
            return Poll::Ready(());
        }
        self.work_left = 0;
        Poll::Pending
    }

    fn remove_consumer(&mut self, key: ConsumerKey) {
        let consumer = self.discard_consumer(key);
        let (queue_key, queue) = (consumer.queue, &mut self.queues[consumer.queue]);
        queue.consumers.remove(&consumer, &self.consumers);
        queue.last_consumer = (self.now, consumer.channel);
        queue.used_at = self.now;
        // A mark there stands for a consumer that will be back.
        let is_unused = queue.consumers.is_empty() && queue.marks.is_empty();
        if queue.spec.auto_delete && is_unused && self.phase == Phase::Running {
            return self.begin_deleting_queue(queue_key);
        }
        self.elect_active_consumer(queue_key);
        self.schedule(queue_key);
    }

    /// Forgets a consumer everywhere but in its queue
    pub(super) fn discard_consumer(&mut self, key: ConsumerKey) -> Consumer {
        let mut consumer = self.consumers.remove(key).expect("the consumer exists");
        self.spend_work(2);
        self.effects.announcements.extend(self.consumer_news("consumer.deleted", &consumer));
        let channel = &mut self.channels[consumer.channel];
        channel.consumers.remove(&consumer.spec.tag);
        match consumer.pause {
            Some(Pause::Channel) => channel.stalled.handle_end(&self.consumers),
            Some(Pause::Connection) => {
                self.connections[channel.connection].stalled.handle_end(&self.consumers)
            }
            _ => {}
        }
        if let Some(mut cursor) = consumer.cursor.take() {
            cursor.forget(&mut self.effects);
        }
        consumer
    }
}
