//! Listings, in no particular order. None of them changes anything.

use std::sync::Arc;
use std::task::Poll;

use imbl::OrdMap;
use slotmap::{Key, KeyData};

use super::Vhost;
use crate::consumer::ConsumerKey;
use crate::exchange::{Exchange, Route};
use crate::queue::Queue;
use crate::routing::Router;
use crate::{
    Amount, BacklogImage, Binding, ChannelInfo, ChannelKey, ConnectionKey, ConsumerInfo, Counter,
    Destination, ExchangeInfo, QueueInfo, QueueSpec, Refusal, Totals,
};

/// A listing that is filled a page in each turn. It has all that existed from its first to its last
pub struct Listing<T> {
    /// What has yet to be described; `None` before the first page
    keys: Option<Vec<KeyData>>,
    rows: Vec<T>,
}

impl<T> Listing<T> {
    /// Calls `add_page` until it is ready, and returns the rows
    pub fn collect(mut add_page: impl FnMut(&mut Self) -> Poll<()>) -> Vec<T> {
        let mut listing = Self { keys: None, rows: Vec::new() };
        while add_page(&mut listing).is_pending() {
            let left_count = listing.keys.as_ref().map_or(0, Vec::len);
            listing.rows.reserve(left_count);
        }
        listing.rows
    }

    pub(super) fn add_page<K: Key, R: IntoIterator<Item = T>>(
        &mut self,
        all: impl Iterator<Item = K>,
        rows_per_key_max: usize,
        describe: impl Fn(K) -> R,
    ) -> Poll<()> {
        const PAGE_LEN: usize = 8192;
        let keys = self.keys.get_or_insert_with(|| all.map(|key| key.data()).collect());
        let page = keys.drain(keys.len().saturating_sub(PAGE_LEN / rows_per_key_max)..);
        self.rows.extend(page.flat_map(|key| describe(key.into())));
        if keys.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }
}

/// The bindings that led out of one exchange at one moment
#[derive(Clone)]
pub struct Bindings(OrdMap<Arc<Binding>, Route>);

impl Bindings {
    /// In order
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Binding>> {
        self.0.keys()
    }
}

impl Vhost {
    /// Every exchange, the default one too
    pub fn list_exchanges(&self, listing: &mut Listing<ExchangeInfo>) -> Poll<()> {
        let describe = |key| self.exchanges.get(key).map(|it| self.describe_exchange(it));
        listing.add_page(self.exchanges.keys(), 1, describe)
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
    pub fn list_queues(&self, listing: &mut Listing<QueueInfo>) -> Poll<()> {
        let describe = |key| self.queues.get(key).map(|queue| self.describe_queue(queue));
        listing.add_page(self.queue_names.values().copied(), 1, describe)
    }

    /// Every queue as it was declared, which takes far less memory than [`Self::list_queues`]
    pub fn list_queue_specs(&self, listing: &mut Listing<Arc<QueueSpec>>) -> Poll<()> {
        let spec = |key| self.queues.get(key).map(|queue| queue.spec.clone());
        listing.add_page(self.queue_names.values().copied(), 1, spec)
    }

    /// Whether there is a queue of this name
    pub fn has_queue(&self, name: &str) -> bool {
        self.queue_names.contains_key(name.as_bytes())
    }

    /// One queue
    pub fn queue_info(&self, name: &str) -> Result<QueueInfo, Refusal> {
        self.queue(name).map(|key| self.describe_queue(&self.queues[key]))
    }

    /// Every exchange's bindings, less the implied ones of the default exchange
    pub fn list_bindings(&self, listing: &mut Listing<Bindings>) -> Poll<()> {
        let describe = |key| self.exchanges.get(key).map(|it| Bindings(it.outgoing.clone()));
        listing.add_page(self.exchanges.keys(), 1, describe)
    }

    /// The bindings that lead out of an exchange
    pub fn bindings_from(&self, exchange: &str) -> Result<Bindings, Refusal> {
        self.exchange(exchange.as_bytes()).map(|key| Bindings(self.exchanges[key].outgoing.clone()))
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
    pub fn list_channels(&self, listing: &mut Listing<ChannelInfo>) -> Poll<()> {
        let describe = |key| self.channels.contains_key(key).then(|| self.channel_info(key));
        listing.add_page(self.channels.keys(), 1, describe)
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

    /// The consumers of one connection, or with `None` of all
    pub fn list_consumers(
        &self,
        of: Option<ConnectionKey>,
        listing: &mut Listing<ConsumerInfo>,
    ) -> Poll<()> {
        let describe = |key| self.consumers.contains_key(key).then(|| self.describe_consumer(key));
        let Some(of) = of else { return listing.add_page(self.consumers.keys(), 1, describe) };
        let channels = self.connections.get(of).into_iter().flat_map(|it| &it.channels);
        let keys = channels.flat_map(|&key| self.channels[key].consumers.values().copied());
        listing.add_page(keys, 1, describe)
    }

    /// Sums over the whole vhost
    pub fn totals(&self) -> Totals {
        let mut totals = Totals {
            exchange_count: self.exchanges.len(),
            queue_count: self.queue_names.len(),
            channel_count: self.channels.len(),
            consumer_count: self.consumers.len(),
            publisher_count: self
                .channels
                .values()
                .filter(|it| it.counters[Counter::Published] > 0)
                .count(),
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
            totals.delayed_count += queue.retries.len() as u64;
        }
        totals
    }

    /// A queue's ready messages, of which the driver reads the runs before it runs another job
    pub fn peek(&self, queue: &str) -> Result<BacklogImage, Refusal> {
        self.usable_queue(None, queue).map(|key| self.queues[key].backlog.image())
    }

    fn describe_exchange(&self, exchange: &Exchange) -> ExchangeInfo {
        ExchangeInfo {
            spec: exchange.spec.clone(),
            policy: exchange.policy.clone(),
            published_count: exchange.published_count,
            routed_count: exchange.routed_count,
            returned_count: exchange.returned_count,
            dropped_count: exchange.dropped_count,
            binding_count: exchange.outgoing.len() as u64,
            delayed_count: exchange.holding_queue.map(|key| self.queues[key].backlog.ready.count),
        }
    }

    fn channel_info(&self, key: ChannelKey) -> ChannelInfo {
        let channel = &self.channels[key];
        let claimed_count = channel.transaction.as_ref().map_or(0, |it| it.settlements.len());
        ChannelInfo {
            key,
            connection: channel.connection,
            number: channel.number,
            consumer_count: channel.consumers.len() + usize::from(channel.reply_consumer.is_some()),
            prefetch: channel.prefetch,
            shared_prefetch: channel.shared_prefetch,
            unacked_count: channel.unacked.len() - claimed_count,
            confirms: channel.confirms,
            membership: channel.membership.as_ref().map(|it| it.1.clone()),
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
            party: self.connections[channel.connection].party.clone(),
            channel: channel.number,
            prefetch: consumer.prefetch,
            unacked_count: consumer.unacked_count,
            single_active: self.queues[consumer.queue].consumers.active.map(|active| active == key),
            timeout_ms: self.consumer_timeout_ms(consumer.queue, Some(key)),
            skipped_offsets: (consumer.cursor.as_ref())
                .map(|cursor| self.queues[consumer.queue].next_seq..cursor.next_seq())
                .filter(|offsets| !offsets.is_empty()),
        }
    }

    fn describe_queue(&self, queue: &Queue) -> QueueInfo {
        let spilled = queue.backlog.spilled();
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
            delayed_count: queue.retries.len() as u64,
            persistent: (queue.backlog.ready + queue.unacked).durable,
            spilled: Amount { count: spilled.count, bytes: spilled.bytes },
            paged_out: Amount {
                count: spilled.count - spilled.durable.count,
                bytes: spilled.bytes - spilled.durable.bytes,
            },
            head_timestamp: queue.backlog.head_timestamp(),
            memory_bytes: queue.backlog.memory_bytes(),
            consumer_count: queue.consumers.len(),
            active_at: self.wall_time(queue.active_at),
            line: self.line(queue),
            carries_oslo: queue.carries_oslo,
            next_seq: queue.next_seq,
            counters: queue.counters,
        }
    }
}
