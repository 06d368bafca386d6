//! Listings, in no particular order. None of them changes anything.

use std::ops::Range;
use std::sync::Arc;

use super::Vhost;
use crate::consumer::ConsumerKey;
use crate::exchange::Exchange;
use crate::queue::Queue;
use crate::routing::Router;
use crate::{
    Binding, ChannelInfo, ChannelKey, ConnectionKey, ConsumerInfo, Destination, ExchangeInfo,
    QueueInfo, Refusal, Stretch, Totals,
};

impl Vhost {
    /// Every exchange, the default one too
    pub fn exchanges(&self) -> impl Iterator<Item = ExchangeInfo> {
        self.exchanges.values().map(|exchange| self.describe_exchange(exchange))
    }

    /// One exchange; the empty name is the default one
    pub fn exchange_info(&self, name: &str) -> Result<ExchangeInfo, Refusal> {
        self.exchange(name.as_bytes()).map(|key| self.describe_exchange(&self.exchanges[key]))
    }

    /// Whether there is an exchange of this name that routes by topic, at once or after a delay
    pub fn is_topic_exchange(&self, name: &str) -> bool {
        self.exchange(name.as_bytes())
            .is_ok_and(|key| matches!(self.exchanges[key].router, Router::Topic(_)))
    }

    /// Every queue
    pub fn queues(&self) -> impl Iterator<Item = QueueInfo> {
        let named = self.queues.values().filter(|queue| queue.holds_for.is_none());
        named.map(|queue| self.describe_queue(queue))
    }

    /// Whether there is a queue of this name
    pub fn has_queue(&self, name: &str) -> bool {
        self.queue_names.contains_key(name.as_bytes())
    }

    /// One queue
    pub fn queue_info(&self, name: &str) -> Result<QueueInfo, Refusal> {
        self.queue(name).map(|key| self.describe_queue(&self.queues[key]))
    }

    /// Every binding, less the implied ones of the default exchange
    pub fn bindings(&self) -> impl Iterator<Item = &Arc<Binding>> {
        self.exchanges.values().flat_map(|exchange| exchange.outgoing.keys())
    }

    /// The bindings that lead out of an exchange
    pub fn bindings_from(
        &self,
        exchange: &str,
    ) -> Result<impl Iterator<Item = &Arc<Binding>>, Refusal> {
        self.exchange(exchange.as_bytes()).map(|key| self.exchanges[key].outgoing.keys())
    }

    /// The bindings that lead to a queue or an exchange
    pub fn bindings_to(
        &self,
        destination: &Destination,
    ) -> Result<impl Iterator<Item = &Arc<Binding>>, Refusal> {
        Ok(match destination {
            Destination::Queue(name) => self.queues[self.queue(name)?].incoming.iter(),
            Destination::Exchange(name) => {
                self.exchanges[self.exchange(name.as_bytes())?].incoming.iter()
            }
        })
    }

    /// Every open channel
    pub fn channels(&self) -> impl Iterator<Item = ChannelInfo> {
        self.channels.keys().map(|key| self.channel_info(key))
    }

    /// The open channels of one connection; none, if it has gone
    pub fn channels_of(&self, connection: ConnectionKey) -> impl Iterator<Item = ChannelInfo> {
        let keys = self
            .connections
            .get(connection)
            .into_iter()
            .flat_map(|connection| &connection.channels);
        keys.map(|&key| self.channel_info(key))
    }

    /// Every consumer of a queue
    pub fn consumers(&self) -> impl Iterator<Item = ConsumerInfo> {
        self.consumers.keys().map(|key| self.describe_consumer(key))
    }

    /// The consumers of one open channel
    pub fn consumers_of(&self, channel: ChannelKey) -> impl Iterator<Item = ConsumerInfo> {
        self.channels[channel].consumers.values().map(|&key| self.describe_consumer(key))
    }

    /// Sums over the whole vhost
    pub fn totals(&self) -> Totals {
        let mut totals = Totals {
            exchange_count: self.exchanges.len(),
            queue_count: self.queue_names.len(),
            channel_count: self.channels.len(),
            consumer_count: self.consumers.len(),
            ..self.totals
        };
        for queue in self.queues.values() {
            let ready = if queue.holds_for.is_some() {
                &mut totals.delayed_count
            } else {
                &mut totals.ready_count
            };
            *ready += queue.backlog.ready.count;
            totals.unacked_count += queue.unacked.count;
        }
        totals
    }

    /// Finds the ready messages at the positions `wanted`, of which the driver reads those on disk
    pub fn peek(&self, queue: &str, wanted: Range<u64>) -> Result<Vec<Stretch>, Refusal> {
        self.usable_queue(None, queue).map(|key| self.queues[key].backlog.peek(wanted))
    }

    fn describe_exchange(&self, exchange: &Exchange) -> ExchangeInfo {
        ExchangeInfo {
            spec: exchange.spec.clone(),
            policy: exchange.policy.clone(),
            published_count: exchange.published_count,
            routed_count: exchange.routed_count,
            delayed_count: exchange.holding_queue.map(|key| self.queues[key].backlog.ready.count),
        }
    }

    fn channel_info(&self, key: ChannelKey) -> ChannelInfo {
        let channel = &self.channels[key];
        ChannelInfo {
            key,
            connection: channel.connection,
            number: channel.number,
            consumer_count: channel.consumers.len() + usize::from(channel.reply_consumer.is_some()),
            prefetch: channel.prefetch,
            shared_prefetch: channel.shared_prefetch,
            unacked_count: channel.unacked.len(),
            confirms: channel.confirms,
            uncommitted: channel
                .transaction
                .as_ref()
                .map(|it| (it.publishes.len(), it.settlements.len())),
            counters: channel.counters,
        }
    }

    fn describe_consumer(&self, key: ConsumerKey) -> ConsumerInfo {
        let consumer = &self.consumers[key];
        let channel = &self.channels[consumer.channel];
        ConsumerInfo {
            spec: consumer.spec.clone(),
            connection: channel.connection,
            channel: channel.number,
            prefetch: consumer.prefetch,
            unacked_count: consumer.unacked_count,
            single_active: self.queues[consumer.queue].consumers.active.map(|active| active == key),
            timeout_ms: self.consumer_timeout_ms(consumer.queue, Some(key)),
        }
    }

    fn describe_queue(&self, queue: &Queue) -> QueueInfo {
        QueueInfo {
            spec: queue.spec.clone(),
            kind: queue.kind,
            policy: queue.policy.clone(),
            delivery_limit: queue.settings.returns_max,
            owner: queue.owner,
            ready_count: queue.backlog.ready.count,
            ready_bytes: queue.backlog.ready.bytes,
            unacked_count: queue.unacked.count,
            unacked_bytes: queue.unacked.bytes,
            memory_bytes: queue.backlog.memory_bytes(),
            consumer_count: queue.consumers.len(),
            active_at: self.wall_time(queue.active_at),
            line: self.line(queue),
            carries_oslo: queue.carries_oslo,
            counters: queue.counters,
        }
    }
}
