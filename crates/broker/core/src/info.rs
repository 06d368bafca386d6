//! What a vhost tells about itself. Each is cheap to take, so a listing holds the lock briefly.

use std::sync::Arc;

use arneb_amqp::TableBuf;

use crate::{
    ChannelKey, ConnectionKey, ConsumerSpec, Counters, ExchangeSpec, Line, Millis, Party,
    QueueSpec, QueueType,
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
    /// Messages that wait for their `x-delay`, if it is a delayed exchange
    pub delayed_count: Option<u64>,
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
    /// What has happened to its messages
    pub counters: Counters,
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
    /// Ready messages
    pub ready_count: u64,
    /// Unacknowledged messages
    pub unacked_count: u64,
    /// Messages that wait in delayed exchanges
    pub delayed_count: u64,
    /// Declares of queues, new or not
    pub queues_declared: u64,
    /// Queues ever created
    pub queues_created: u64,
    /// Queues ever deleted
    pub queues_deleted: u64,
    /// Channels ever opened
    pub channels_opened: u64,
    /// What has happened to messages
    pub counters: Counters,
}
