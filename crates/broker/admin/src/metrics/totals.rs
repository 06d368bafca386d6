//! The metrics that are sums over all vhosts, in every view.

use std::sync::Arc;

use arneb_core::{BodySizes, Counter, Reason, Totals};
use arneb_engine::VhostHandle;

use super::text::{Buckets, Family, Labels, Page};
use super::view::View;

pub(super) const PROTOCOL: (&str, &str) = ("protocol", "amqp091");

#[rustfmt::skip]
const CHURN: &[Family<Totals>] = &[
    ("rabbitmq_channels_opened_total", "Channels opened", |it| it.channels_opened),
    ("rabbitmq_channels_closed_total", "Channels closed", |it| it.channels_opened - it.channel_count as u64),
    ("rabbitmq_queues_declared_total", "Declares of queues", |it| it.queues_declared),
    ("rabbitmq_queues_created_total", "Queues created", |it| it.queues_created),
    ("rabbitmq_queues_deleted_total", "Queues deleted", |it| it.queues_deleted),
];

#[rustfmt::skip]
const UNGROUPED: &[Family<Totals>] = &[
    ("rabbitmq_channels", "Open channels", |it| it.channel_count as u64),
    ("rabbitmq_consumers", "Consumers", |it| it.consumer_count as u64),
    ("rabbitmq_queues", "Queues", |it| it.queue_count as u64),
    ("rabbitmq_global_messages_dead_lettered_rejected_total", "Messages that consumers rejected", |it| it.deaths[Reason::Rejected as usize]),
    ("rabbitmq_global_messages_dead_lettered_expired_total", "Messages that expired", |it| it.deaths[Reason::Expired as usize]),
    ("rabbitmq_global_messages_dead_lettered_maxlen_total", "Messages that a length limit pushed out", |it| it.deaths[Reason::Overflowed as usize]),
    ("rabbitmq_global_messages_dead_lettered_delivery_limit_total", "Messages that were given back too often", |it| it.deaths[Reason::DeliveryLimit as usize]),
    ("arneb_exchanges", "Exchanges", |it| it.exchange_count as u64),
    ("arneb_messages_delayed", "Messages that wait in delayed exchanges, or for a retry", |it| it.delayed_count),
    ("arneb_messages_refused_total", "Publishes that a full queue refused", |it| it.counters[Counter::Refused]),
    ("arneb_messages_deduplicated_total", "Duplicates that a queue dropped", |it| it.counters[Counter::Deduplicated]),
    ("arneb_messages_died_total", "Messages rejected, expired or pushed out", |it| it.counters[Counter::Died]),
    ("arneb_dead_letters_dropped_total", "Dead letters that did not reach their queues", |it| it.counters[Counter::DeadLetterDropped]),
    ("arneb_messages_damaged_total", "Messages that were unreadable on disk", |it| it.counters[Counter::Damaged]),
];

#[rustfmt::skip]
const BY_PROTOCOL: &[Family<Totals>] = &[
    ("rabbitmq_global_publishers", "Open channels that have published", |it| it.publisher_count as u64),
    ("rabbitmq_global_consumers", "Consumers", |it| it.consumer_count as u64),
    ("rabbitmq_global_messages_received_total", "Messages published", |it| it.counters[Counter::Published]),
    ("rabbitmq_global_messages_received_confirm_total", "Messages published in confirm mode", |it| it.confirmable_count),
    ("rabbitmq_global_messages_confirmed_total", "Messages confirmed to their publishers", |it| it.confirmed_count),
    ("rabbitmq_global_messages_routed_total", "The copies of published messages that queues were given", |it| it.routed_count),
    ("rabbitmq_global_messages_unroutable_dropped_total", "Unroutable messages dropped", |it| it.counters[Counter::Dropped]),
    ("rabbitmq_global_messages_unroutable_returned_total", "Unroutable messages returned", |it| it.counters[Counter::Returned]),
    ("rabbitmq_global_messages_delivered_total", "Deliveries and gets of every kind", |it| it.counters.handed_out()),
    ("rabbitmq_global_messages_delivered_consume_manual_ack_total", "Deliveries to be acknowledged", |it| it.counters[Counter::Delivered]),
    ("rabbitmq_global_messages_delivered_consume_auto_ack_total", "Deliveries with no acknowledgement", |it| it.counters[Counter::DeliveredNoAck]),
    ("rabbitmq_global_messages_delivered_get_manual_ack_total", "Gets to be acknowledged", |it| it.counters[Counter::Got]),
    ("rabbitmq_global_messages_delivered_get_auto_ack_total", "Gets with no acknowledgement", |it| it.counters[Counter::GotNoAck]),
    ("rabbitmq_global_messages_get_empty_total", "Gets that found nothing", |it| it.counters[Counter::GotEmpty]),
    ("rabbitmq_global_messages_redelivered_total", "Redeliveries", |it| it.counters[Counter::Redelivered]),
    ("rabbitmq_global_messages_acknowledged_total", "Messages acknowledged", |it| it.counters[Counter::Acked]),
];

const SIZES: [&str; 2] = ["rabbitmq_message_size_bytes", "The bodies of published messages"];

/// Keeps what deleted vhosts had counted. Without it, Prometheus would see every counter restart
#[derive(Default)]
pub(super) struct Ledger {
    /// As the last scrape found them, in the order of their names
    vhosts: Vec<Arc<VhostHandle>>,
    departed: Totals,
}

impl Ledger {
    /// `vhosts` are in the order of their names
    pub(super) fn totals(&mut self, vhosts: &[Arc<VhostHandle>]) -> Totals {
        for old in std::mem::replace(&mut self.vhosts, vhosts.into()) {
            let index = vhosts.binary_search_by(|vhost| vhost.name().cmp(old.name()));
            if !index.is_ok_and(|index| Arc::ptr_eq(&vhosts[index], &old)) {
                self.departed = self.departed.plus(&old.totals().emptied());
            }
        }
        vhosts.iter().fold(self.departed, |sum, vhost| sum.plus(&vhost.totals()))
    }
}

pub(super) fn write(page: &mut Page, view: &View, totals: Totals) {
    if view.has("connection_churn_metrics") {
        page.one(CHURN, totals);
    }
    if view.is_whole() {
        page.one(UNGROUPED, totals);
        page.each(BY_PROTOCOL, &[(Labels::new(&[PROTOCOL]), totals)]);
        let BodySizes { counts, sum_bytes } = totals.body_sizes;
        let buckets = Buckets { bounds: &BodySizes::BOUNDS_BYTES, scale: 1.0 };
        page.histograms(SIZES, buckets, [(vec![PROTOCOL], &counts[..], sum_bytes)]);
    }
}
