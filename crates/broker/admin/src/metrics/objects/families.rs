//! The families that have a series for each object. A group has the name by which `/metrics/detailed` is asked for it.

use arneb_core::{ChannelInfo, Counter, QueueInfo};

use crate::metrics::text::Family;
use crate::rates::Traffic;

pub(super) type Group<T> = (&'static str, &'static [Family<T>]);

/// A queue, and the capacity of its consumers
pub(super) type Queue = (QueueInfo, Option<f64>);
/// A channel, and how many of its publishes wait for their confirms
pub(super) type Channel = (ChannelInfo, u64);

#[rustfmt::skip]
pub(super) const QUEUE: &[Group<Queue>] = &[
    ("queue_coarse_metrics", &[
        ("rabbitmq_queue_messages", "Ready and unacknowledged messages", |(it, _)| it.ready_count + it.unacked_count),
        ("rabbitmq_queue_messages_ready", "Messages that wait for a consumer", |(it, _)| it.ready_count),
        ("rabbitmq_queue_messages_unacked", "Messages that are out with consumers", |(it, _)| it.unacked_count),
    ]),
    ("queue_metrics", &[
        ("rabbitmq_queue_messages_bytes", "The bodies of ready and unacknowledged messages", |(it, _)| it.ready_bytes + it.unacked_bytes),
        ("rabbitmq_queue_messages_ready_bytes", "The bodies of ready messages", |(it, _)| it.ready_bytes),
        ("rabbitmq_queue_messages_unacked_bytes", "The bodies of unacknowledged messages", |(it, _)| it.unacked_bytes),
        ("rabbitmq_queue_process_memory_bytes", "The memory that ready messages take", |(it, _)| it.memory_bytes),
        ("rabbitmq_queue_messages_ram", "Messages in memory", |(it, _)| it.resident().count),
        ("rabbitmq_queue_messages_ram_bytes", "The bodies of messages in memory", |(it, _)| it.resident().bytes),
        ("rabbitmq_queue_messages_ready_ram", "Ready messages in memory", |(it, _)| it.resident().count - it.unacked_count),
        ("rabbitmq_queue_messages_unacked_ram", "Unacknowledged messages in memory", |(it, _)| it.unacked_count),
        ("rabbitmq_queue_messages_persistent", "Messages that would outlive a restart", |(it, _)| it.persistent.count),
        ("rabbitmq_queue_messages_persistent_bytes", "The bodies of messages that would outlive a restart", |(it, _)| it.persistent.bytes),
        ("rabbitmq_queue_messages_paged_out", "Transient messages that were moved to disk", |(it, _)| it.paged_out.count),
        ("rabbitmq_queue_messages_paged_out_bytes", "The bodies of transient messages that were moved to disk", |(it, _)| it.paged_out.bytes),
    ]),
];

/// In both `queue_consumer_count` and `queue_metrics`
pub(super) const QUEUE_CONSUMERS: &[Family<Queue>] =
    &[("rabbitmq_queue_consumers", "Consumers", |(it, _)| it.consumer_count as u64)];

#[rustfmt::skip]
pub(super) const QUEUE_CAPACITY: &[Family<Queue, f64>] = &[
    ("rabbitmq_queue_consumer_capacity", "How much of the time its consumers could take a message at once", |it| it.1.unwrap_or_default()),
    ("rabbitmq_queue_consumer_utilisation", "The same as the consumers' capacity", |it| it.1.unwrap_or_default()),
];

#[rustfmt::skip]
pub(super) const QUEUE_HEAD: &[Family<Queue>] = &[
    ("rabbitmq_queue_head_message_timestamp", "The timestamp of the next ready message", |(it, _)| it.head_timestamp.unwrap_or_default()),
];

#[rustfmt::skip]
pub(super) const QUEUE_INFO: &[Family<()>] = &[("rabbitmq_queue_info", "A queue and its type", |()| 1)];

#[rustfmt::skip]
pub(super) const QUEUE_TRAFFIC: &[Group<Traffic>] = &[
    ("queue_delivery_metrics", &[
        ("rabbitmq_queue_messages_delivered_ack_total", "Deliveries to be acknowledged", |it| it.counters[Counter::Delivered]),
        ("rabbitmq_queue_messages_delivered_total", "Deliveries with no acknowledgement", |it| it.counters[Counter::DeliveredNoAck]),
        ("rabbitmq_queue_get_ack_total", "Gets to be acknowledged", |it| it.counters[Counter::Got]),
        ("rabbitmq_queue_get_total", "Gets with no acknowledgement", |it| it.counters[Counter::GotNoAck]),
        ("rabbitmq_queue_get_empty_total", "Gets that found nothing", |it| it.counters[Counter::GotEmpty]),
        ("rabbitmq_queue_messages_redelivered_total", "Redeliveries", |it| it.counters[Counter::Redelivered]),
        ("rabbitmq_queue_messages_acked_total", "Messages acknowledged", |it| it.counters[Counter::Acked]),
    ]),
];

#[rustfmt::skip]
pub(super) const QUEUE_INFLOW: &[Group<u64>] = &[
    ("queue_exchange_metrics", &[("rabbitmq_queue_exchange_messages_published_total", "Messages that queues were given", |&it| it)]),
    ("channel_queue_exchange_metrics", &[("rabbitmq_queue_messages_published_total", "Messages that queues were given", |&it| it)]),
];

#[rustfmt::skip]
pub(super) const EXCHANGE: &[Group<[u64; 3]>] = &[
    ("exchange_metrics", &[
        ("rabbitmq_exchange_messages_published_total", "Messages published", |it| it[0]),
        ("rabbitmq_exchange_messages_unroutable_returned_total", "Unroutable messages returned", |it| it[1]),
        ("rabbitmq_exchange_messages_unroutable_dropped_total", "Unroutable messages dropped", |it| it[2]),
    ]),
];

#[rustfmt::skip]
pub(super) const CONNECTION: &[Group<u64>] = &[
    ("connection_metrics", &[("rabbitmq_connection_channels", "Open channels", |&it| it)]),
];

#[rustfmt::skip]
pub(super) const CONNECTION_BYTES: &[Group<[u64; 2]>] = &[
    ("connection_coarse_metrics", &[
        ("rabbitmq_connection_incoming_bytes_total", "Bytes read", |it| it[0]),
        ("rabbitmq_connection_outgoing_bytes_total", "Bytes written", |it| it[1]),
    ]),
];

#[rustfmt::skip]
pub(super) const CHANNEL: &[Group<Channel>] = &[
    ("channel_metrics", &[
        ("rabbitmq_channel_consumers", "Consumers", |(it, _)| it.consumer_count as u64),
        ("rabbitmq_channel_messages_unacked", "Deliveries that are not settled", |(it, _)| it.unacked_count as u64),
        ("rabbitmq_channel_messages_unconfirmed", "Publishes that wait for their confirms", |it| it.1),
        ("rabbitmq_channel_messages_uncommitted", "Publishes that wait for a commit", |(it, _)| it.uncommitted.unwrap_or_default().0 as u64),
        ("rabbitmq_channel_acks_uncommitted", "Settlements that wait for a commit", |(it, _)| it.uncommitted.unwrap_or_default().1 as u64),
        ("rabbitmq_consumer_prefetch", "The limit of unsettled deliveries for each consumer", |(it, _)| it.prefetch.into()),
        ("rabbitmq_channel_prefetch", "The limit of unsettled deliveries for the channel", |(it, _)| it.shared_prefetch.into()),
    ]),
];

#[rustfmt::skip]
pub(super) const CHANNEL_TRAFFIC: &[Group<Traffic>] = &[
    ("channel_exchange_metrics", &[
        ("rabbitmq_channel_messages_published_total", "Messages published", |it| it.counters[Counter::Published]),
        ("rabbitmq_channel_messages_confirmed_total", "Messages confirmed", |it| it.confirmed_count),
        ("rabbitmq_channel_messages_unroutable_dropped_total", "Unroutable messages dropped", |it| it.counters[Counter::Dropped]),
        ("rabbitmq_channel_messages_unroutable_returned_total", "Unroutable messages returned", |it| it.counters[Counter::Returned]),
    ]),
    ("channel_queue_metrics", &[
        ("rabbitmq_channel_messages_delivered_ack_total", "Deliveries to be acknowledged", |it| it.counters[Counter::Delivered]),
        ("rabbitmq_channel_messages_delivered_total", "Deliveries with no acknowledgement", |it| it.counters[Counter::DeliveredNoAck]),
        ("rabbitmq_channel_get_ack_total", "Gets to be acknowledged", |it| it.counters[Counter::Got]),
        ("rabbitmq_channel_get_total", "Gets with no acknowledgement", |it| it.counters[Counter::GotNoAck]),
        ("rabbitmq_channel_get_empty_total", "Gets that found nothing", |it| it.counters[Counter::GotEmpty]),
        ("rabbitmq_channel_messages_redelivered_total", "Redeliveries", |it| it.counters[Counter::Redelivered]),
        ("rabbitmq_channel_messages_acked_total", "Messages acknowledged", |it| it.counters[Counter::Acked]),
    ]),
];

/// This and the next two are written only when `/metrics/detailed` asks for them
pub(super) const VHOST_STATUS: &[Family<()>] =
    &[("rabbitmq_cluster_vhost_status", "1 for a vhost that is running", |()| 1)];
pub(super) const EXCHANGE_NAMES: &[Family<u64>] =
    &[("rabbitmq_cluster_exchange_name", "An exchange and its type", |_| 1)];
pub(super) const EXCHANGE_BINDINGS: &[Family<u64>] =
    &[("rabbitmq_cluster_exchange_bindings", "The bindings that lead out of an exchange", |&it| {
        it
    })];
