//! What a vhost tells about itself. Each is cheap to take, so a listing holds the lock briefly.

use std::sync::Arc;

use arneb_amqp::TableBuf;

use crate::{
    BodySizes, ChannelKey, ConnectionKey, ConsumerSpec, Counters, ExchangeSpec, Line, Millis,
    Party, QueueSpec, QueueType,
};

/// The policies that a queue or an exchange is under
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AppliedPolicy {
    /// The name of the regular one
    pub policy: Option<Box<str>>,
    /// The name of the operator's
    pub operator_policy: Option<Box<str>>,
    /// Both definitions, merged
    pub definition: TableBuf,
}

/// An exchange, now
#[derive(Clone, Debug)]
pub struct ExchangeInfo {
    /// As declared
    pub spec: Arc<ExchangeSpec>,
    /// Its policy
    pub policy: Option<Arc<AppliedPolicy>>,
    /// Messages published to it
    pub published_count: u64,
    /// The copies of those that queues were given
    pub routed_count: u64,
    /// Those that no queue got, and that went back to their publishers
    pub returned_count: u64,
    /// Those that no queue got, and that were dropped
    pub dropped_count: u64,
    /// The bindings that lead out of it
    pub binding_count: u64,
    /// Messages that wait for their `x-delay`, if it is a delayed exchange
    pub delayed_count: Option<u64>,
}

/// Some of a queue's messages
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    /// How many
    pub count: u64,
    /// The size of their bodies
    pub bytes: u64,
}

/// A queue, now
#[derive(Clone, Debug)]
pub struct QueueInfo {
    /// As declared
    pub spec: Arc<QueueSpec>,
    /// Its type
    pub kind: QueueType,
    /// Its policies
    pub policy: Option<Arc<AppliedPolicy>>,
    /// How often a message may come back before it dies; `None` if there is no limit
    pub delivery_limit: Option<u64>,
    /// The connection that an exclusive queue belongs to
    pub owner: Option<ConnectionKey>,
    /// Messages that wait for a consumer; all that a stream keeps
    pub ready_count: u64,
    /// The size of their bodies
    pub ready_bytes: u64,
    /// Messages that are out with consumers
    pub unacked_count: u64,
    /// The size of their bodies
    pub unacked_bytes: u64,
    /// Messages that were given back, and wait for their retry
    pub delayed_count: u64,
    /// The ready and unacknowledged messages that would outlive the process
    pub persistent: Amount,
    /// The ready messages that have left memory for a spool
    pub spilled: Amount,
    /// Those of `spilled` that would not outlive the process
    pub paged_out: Amount,
    /// The property `timestamp` of the next ready message, while that is in memory
    pub head_timestamp: Option<u64>,
    /// The memory that its ready messages take
    pub memory_bytes: u64,
    /// Its consumers
    pub consumer_count: usize,
    /// When a message last came or went, or a client last declared it, by the wall clock
    pub active_at: Millis,
    /// How well it is being served
    pub line: Line,
    /// Whether the observer has seen a message of oslo.messaging's go to it
    pub carries_oslo: bool,
    /// Every message that it has had so far has a lower number
    pub next_seq: u64,
    /// What has happened to its messages
    pub counters: Counters,
}

impl QueueInfo {
    /// The ready and unacknowledged messages that are not `spilled`
    pub fn resident(&self) -> Amount {
        Amount {
            count: self.ready_count - self.spilled.count + self.unacked_count,
            bytes: self.ready_bytes - self.spilled.bytes + self.unacked_bytes,
        }
    }
}

/// A channel, now
#[derive(Clone, Debug)]
pub struct ChannelInfo {
    /// Names it to the vhost
    pub key: ChannelKey,
    /// Its connection
    pub connection: ConnectionKey,
    /// Its number within the connection
    pub number: u16,
    /// Its consumers
    pub consumer_count: usize,
    /// The limit for each new consumer; zero for none
    pub prefetch: u16,
    /// The limit for all of them together; zero for none
    pub shared_prefetch: u16,
    /// Deliveries that are not settled
    pub unacked_count: usize,
    /// Whether the client has asked for publisher confirms
    pub confirms: bool,
    /// In a transactional channel, the publishes and the settlements that wait for a commit
    pub uncommitted: Option<(usize, usize)>,
    /// The queue that it has joined, if any
    pub membership: Option<Arc<crate::Membership>>,
    /// What has happened to its messages
    pub counters: Counters,
}

/// A consumer, now
#[derive(Clone, Debug)]
pub struct ConsumerInfo {
    /// As it was started
    pub spec: Arc<ConsumerSpec>,
    /// Its connection
    pub connection: ConnectionKey,
    /// Who is behind that
    pub party: Arc<Party>,
    /// The number of its channel
    pub channel: u16,
    /// Its limit of unacknowledged deliveries; zero for none
    pub prefetch: u16,
    /// Its deliveries that are not settled
    pub unacked_count: u64,
    /// On a queue with a single active consumer, whether this is the one
    pub single_active: Option<bool>,
    /// How long it may take to settle a delivery
    pub timeout_ms: Option<u64>,
    /// If it has asked a stream for an offset beyond the end: the offsets that it will pass over
    pub skipped_offsets: Option<std::ops::Range<u64>>,
}

/// Sums over a vhost
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    /// Exchanges, the built-in ones too
    pub exchange_count: usize,
    /// Queues
    pub queue_count: usize,
    /// Open channels
    pub channel_count: usize,
    /// Consumers
    pub consumer_count: usize,
    /// Open channels that have published
    pub publisher_count: usize,
    /// Ready messages
    pub ready_count: u64,
    /// Unacknowledged messages
    pub unacked_count: u64,
    /// Messages that wait in delayed exchanges, or for a retry
    pub delayed_count: u64,
    /// Declares of queues, new or not
    pub queues_declared: u64,
    /// Queues ever created
    pub queues_created: u64,
    /// Queues ever deleted
    pub queues_deleted: u64,
    /// Channels ever opened
    pub channels_opened: u64,
    /// The copies of published messages that queues were given
    pub routed_count: u64,
    /// Messages published in confirm mode
    pub confirmable_count: u64,
    /// Those whose publishers were sent an ack. The driver sends those, and so fills this in
    pub confirmed_count: u64,
    /// Of published messages
    pub body_sizes: BodySizes,
    /// How many messages have died for each [`Reason`](crate::Reason)
    pub deaths: [u64; 4],
    /// What has happened to messages
    pub counters: Counters,
}

impl Totals {
    /// The sums over both
    pub fn plus(mut self, other: &Self) -> Self {
        let add = |sums: &mut [u64], more: &[u64]| {
            sums.iter_mut().zip(more).for_each(|(sum, it)| *sum += it)
        };
        self.exchange_count += other.exchange_count;
        self.queue_count += other.queue_count;
        self.channel_count += other.channel_count;
        self.consumer_count += other.consumer_count;
        self.publisher_count += other.publisher_count;
        self.ready_count += other.ready_count;
        self.unacked_count += other.unacked_count;
        self.delayed_count += other.delayed_count;
        self.queues_declared += other.queues_declared;
        self.queues_created += other.queues_created;
        self.queues_deleted += other.queues_deleted;
        self.channels_opened += other.channels_opened;
        self.routed_count += other.routed_count;
        self.confirmable_count += other.confirmable_count;
        self.confirmed_count += other.confirmed_count;
        self.body_sizes.sum_bytes += other.body_sizes.sum_bytes;
        add(&mut self.body_sizes.counts, &other.body_sizes.counts);
        add(&mut self.deaths, &other.deaths);
        self.counters += &other.counters;
        self
    }

    /// What has happened, without what is there now
    pub fn emptied(self) -> Self {
        Self {
            exchange_count: 0,
            queue_count: 0,
            channel_count: 0,
            consumer_count: 0,
            publisher_count: 0,
            ready_count: 0,
            unacked_count: 0,
            delayed_count: 0,
            ..self
        }
    }
}
