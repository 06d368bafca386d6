//! Every metric. Those that begin with `rabbitmq_` mean what they mean there.

use arneb_cluster::{NodeStatus, Role};
use arneb_core::{Counter, Counters, QueueInfo, Totals};
use arneb_engine::Status;

use super::text::Family;
use crate::app::{now, open_file_count};

#[rustfmt::skip]
pub(super) const NODE: &[Family<Status>] = &[
    ("rabbitmq_erlang_uptime_seconds", "Time since the start", |it| now().saturating_sub(it.started_at) / 1000),
    ("rabbitmq_process_resident_memory_bytes", "Memory in use", |it| it.memory_bytes),
    ("rabbitmq_resident_memory_limit_bytes", "Where the memory alarm is raised", |it| it.memory_bytes_max),
    ("rabbitmq_disk_space_available_bytes", "Room on the data folder's disk", |it| it.disk_free_bytes),
    ("rabbitmq_disk_space_available_limit_bytes", "Where the disk alarm is raised", |it| it.disk_free_bytes_min),
    ("rabbitmq_alarms_memory_used_watermark", "1 during a memory alarm", |it| it.alarms.memory.into()),
    ("rabbitmq_alarms_free_disk_space_watermark", "1 during a disk alarm", |it| it.alarms.disk.into()),
    ("rabbitmq_process_open_fds", "Open file descriptors", |it| open_file_count().unwrap_or(it.socket_count)),
    ("rabbitmq_process_max_fds", "The limit of file descriptors", |it| it.descriptors_max),
    ("rabbitmq_process_open_tcp_sockets", "Open sockets", |it| it.socket_count),
    ("rabbitmq_process_max_tcp_sockets", "The limit of sockets", |it| it.socket_count_max),
    ("rabbitmq_connections", "Open connections", |it| it.connection_count),
    ("rabbitmq_connections_opened_total", "Connections opened", |it| it.connections_opened),
    ("rabbitmq_connections_closed_total", "Connections closed", |it| it.connections_opened - it.connection_count),
    ("rabbitmq_io_sync_ops_total", "Syncs of the journal", |it| it.journal_sync_count),
    ("arneb_journal_written_bytes_total", "What those syncs made durable", |it| it.journal_bytes),
    ("arneb_message_memory_bytes", "Memory that messages take", |it| it.message_bytes),
];

#[rustfmt::skip]
pub(super) const CLUSTER: &[Family<[bool; 2]>] = &[
    ("arneb_cluster_is_leader", "1 if this node serves the cluster's clients", |it| it[0].into()),
    ("arneb_cluster_has_leader", "1 if this node knows which does", |it| it[1].into()),
];

#[rustfmt::skip]
pub(super) const MEMBER: &[Family<NodeStatus>] = &[
    ("arneb_cluster_member_running", "1 if this node hears from the member", |it| it.running.is_some().into()),
    ("arneb_cluster_member_leading", "1 if the member is the leader", |it| (it.role == Role::Leader).into()),
    ("arneb_cluster_member_voting", "1 unless the member is still joining", |it| (it.role != Role::Joining).into()),
];

#[rustfmt::skip]
pub(super) const MEMBER_LAG: &[Family<NodeStatus>] = &[
    ("arneb_cluster_member_lag_entries", "Entries of the leader's log that the member has yet to sync", |it| it.lag.unwrap_or_default()),
];

#[rustfmt::skip]
pub(super) const TOTALS: &[Family<Totals>] = &[
    ("rabbitmq_channels", "Open channels", |it| it.channel_count as u64),
    ("rabbitmq_consumers", "Consumers", |it| it.consumer_count as u64),
    ("rabbitmq_queues", "Queues", |it| it.queue_count as u64),
    ("rabbitmq_channels_opened_total", "Channels opened", |it| it.channels_opened),
    ("rabbitmq_channels_closed_total", "Channels closed", |it| it.channels_opened - it.channel_count as u64),
    ("rabbitmq_queues_declared_total", "Declares of queues", |it| it.queues_declared),
    ("rabbitmq_queues_created_total", "Queues created", |it| it.queues_created),
    ("rabbitmq_queues_deleted_total", "Queues deleted", |it| it.queues_deleted),
    ("arneb_exchanges", "Exchanges", |it| it.exchange_count as u64),
    ("arneb_messages_delayed", "Messages that wait in delayed exchanges", |it| it.delayed_count),
    ("arneb_messages_refused_total", "Publishes that a full queue refused", |it| it.counters[Counter::Refused]),
    ("arneb_messages_died_total", "Messages rejected, expired or pushed out", |it| it.counters[Counter::Died]),
    ("arneb_dead_letters_dropped_total", "Dead letters that did not reach their queues", |it| it.counters[Counter::DeadLetterDropped]),
    ("arneb_messages_damaged_total", "Messages that were unreadable on disk", |it| it.counters[Counter::Damaged]),
];

#[rustfmt::skip]
pub(super) const GLOBAL: &[Family<Counters>] = &[
    ("rabbitmq_global_messages_received_total", "Messages published", |it| it[Counter::Published]),
    ("rabbitmq_global_messages_unroutable_dropped_total", "Unroutable messages dropped", |it| it[Counter::Dropped]),
    ("rabbitmq_global_messages_unroutable_returned_total", "Unroutable messages returned", |it| it[Counter::Returned]),
    ("rabbitmq_global_messages_delivered_total", "Deliveries and gets of every kind", Counters::handed_out),
    ("rabbitmq_global_messages_delivered_consume_manual_ack_total", "Deliveries to be acknowledged", |it| it[Counter::Delivered]),
    ("rabbitmq_global_messages_delivered_consume_auto_ack_total", "Deliveries with no acknowledgement", |it| it[Counter::DeliveredNoAck]),
    ("rabbitmq_global_messages_delivered_get_manual_ack_total", "Gets to be acknowledged", |it| it[Counter::Got]),
    ("rabbitmq_global_messages_delivered_get_auto_ack_total", "Gets with no acknowledgement", |it| it[Counter::GotNoAck]),
    ("rabbitmq_global_messages_get_empty_total", "Gets that found nothing", |it| it[Counter::GotEmpty]),
    ("rabbitmq_global_messages_redelivered_total", "Redeliveries", |it| it[Counter::Redelivered]),
    ("rabbitmq_global_messages_acknowledged_total", "Messages acknowledged", |it| it[Counter::Acked]),
];

#[rustfmt::skip]
pub(super) const CHANNEL: &[Family<Counters>] = &[
    ("rabbitmq_channel_messages_published_total", "Messages published", |it| it[Counter::Published]),
    ("rabbitmq_channel_messages_unroutable_dropped_total", "Unroutable messages dropped", |it| it[Counter::Dropped]),
    ("rabbitmq_channel_messages_unroutable_returned_total", "Unroutable messages returned", |it| it[Counter::Returned]),
    ("rabbitmq_channel_messages_delivered_ack_total", "Deliveries to be acknowledged", |it| it[Counter::Delivered]),
    ("rabbitmq_channel_messages_delivered_total", "Deliveries with no acknowledgement", |it| it[Counter::DeliveredNoAck]),
    ("rabbitmq_channel_get_ack_total", "Gets to be acknowledged", |it| it[Counter::Got]),
    ("rabbitmq_channel_get_total", "Gets with no acknowledgement", |it| it[Counter::GotNoAck]),
    ("rabbitmq_channel_get_empty_total", "Gets that found nothing", |it| it[Counter::GotEmpty]),
    ("rabbitmq_channel_messages_redelivered_total", "Redeliveries", |it| it[Counter::Redelivered]),
    ("rabbitmq_channel_messages_acked_total", "Messages acknowledged", |it| it[Counter::Acked]),
];

/// What a queue holds, or all of them together
#[derive(Clone, Copy, Default)]
pub(super) struct Depth {
    ready_count: u64,
    ready_bytes: u64,
    unacked_count: u64,
    unacked_bytes: u64,
    consumer_count: u64,
}

impl Depth {
    pub(super) fn plus(self, queue: &QueueInfo) -> Self {
        Self {
            ready_count: self.ready_count + queue.ready_count,
            ready_bytes: self.ready_bytes + queue.ready_bytes,
            unacked_count: self.unacked_count + queue.unacked_count,
            unacked_bytes: self.unacked_bytes + queue.unacked_bytes,
            consumer_count: self.consumer_count + queue.consumer_count as u64,
        }
    }
}

#[rustfmt::skip]
pub(super) const QUEUE: &[Family<Depth>] = &[
    ("rabbitmq_queue_messages", "Ready and unacknowledged messages", |it| it.ready_count + it.unacked_count),
    ("rabbitmq_queue_messages_ready", "Messages that wait for a consumer", |it| it.ready_count),
    ("rabbitmq_queue_messages_unacked", "Messages that are out with consumers", |it| it.unacked_count),
    ("rabbitmq_queue_messages_bytes", "The bodies of ready and unacknowledged messages", |it| it.ready_bytes + it.unacked_bytes),
    ("rabbitmq_queue_messages_ready_bytes", "The bodies of ready messages", |it| it.ready_bytes),
    ("rabbitmq_queue_messages_unacked_bytes", "The bodies of unacknowledged messages", |it| it.unacked_bytes),
    ("rabbitmq_queue_consumers", "Consumers", |it| it.consumer_count),
];

#[rustfmt::skip]
pub(super) const QUEUE_TRAFFIC: &[Family<Counters>] = &[
    ("rabbitmq_queue_messages_published_total", "Messages that the queue accepted", |it| it[Counter::Published]),
    ("rabbitmq_queue_messages_acked_total", "Messages acknowledged", |it| it[Counter::Acked]),
];

pub(super) const CONNECTION: &[Family<[u64; 3]>] = &[
    ("rabbitmq_connection_incoming_bytes_total", "Bytes read", |it| it[0]),
    ("rabbitmq_connection_outgoing_bytes_total", "Bytes written", |it| it[1]),
    ("rabbitmq_connection_channels", "Open channels", |it| it[2]),
];
