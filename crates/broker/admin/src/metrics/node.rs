//! The metrics of this process, and of the cluster as it sees that.

use std::collections::BTreeMap;

use arneb_cluster::{Cluster, NodeStatus, Role};
use arneb_engine::identity::{IMPLEMENTATION, IMPLEMENTATION_VERSION, PRODUCT_VERSION};
use arneb_engine::{Engine, Status, TurnTimes};

use super::text::{Buckets, Family, Labels, Page};
use super::view::View;
use crate::app::{App, now, open_file_count};

/// Each with the name by which `/metrics/detailed` is asked for it
#[rustfmt::skip]
const GROUPS: &[(&str, &[Family<Status>])] = &[
    ("node_coarse_metrics", &[
        ("rabbitmq_process_resident_memory_bytes", "Memory in use", |it| it.memory_bytes),
        ("rabbitmq_disk_space_available_bytes", "Room on the data folder's disk", |it| it.disk_free_bytes),
        ("rabbitmq_process_open_fds", "Open file descriptors", |it| open_file_count().unwrap_or(it.socket_count)),
        ("rabbitmq_process_open_tcp_sockets", "Open sockets", |it| it.socket_count),
    ]),
    ("node_metrics", &[
        ("rabbitmq_erlang_uptime_seconds", "Time since the start", |it| now().saturating_sub(it.started_at) / 1000),
        ("rabbitmq_resident_memory_limit_bytes", "Where the memory alarm is raised", |it| it.memory_bytes_max),
        ("rabbitmq_disk_space_available_limit_bytes", "Where the disk alarm is raised", |it| it.disk_free_bytes_min),
        ("rabbitmq_process_max_fds", "The limit of file descriptors", |it| it.descriptors_max),
        ("rabbitmq_process_max_tcp_sockets", "The limit of sockets", |it| it.socket_count_max),
    ]),
    ("node_persister_metrics", &[
        ("rabbitmq_io_sync_ops_total", "Syncs of the journal", |it| it.journal_sync_count),
        ("rabbitmq_io_write_bytes_total", "What those syncs made durable", |it| it.journal_bytes),
    ]),
    ("connection_churn_metrics", &[
        ("rabbitmq_connections_opened_total", "Connections opened", |it| it.connections_opened),
        ("rabbitmq_connections_closed_total", "Connections closed", |it| it.connections_opened - it.connection_count),
    ]),
];

#[rustfmt::skip]
const LOGINS: &[Family<[u64; 2]>] = &[
    ("rabbitmq_auth_attempts_total", "Logins", |it| it[0] + it[1]),
    ("rabbitmq_auth_attempts_succeeded_total", "Logins that were accepted", |it| it[0]),
    ("rabbitmq_auth_attempts_failed_total", "Logins that were refused", |it| it[1]),
];

#[rustfmt::skip]
const UNGROUPED: &[Family<Status>] = &[
    ("rabbitmq_process_start_time_seconds", "When it started", |it| it.started_at / 1000),
    ("rabbitmq_alarms_memory_used_watermark", "1 during a memory alarm", |it| it.alarms.memory.into()),
    ("rabbitmq_alarms_free_disk_space_watermark", "1 during a disk alarm", |it| it.alarms.disk.into()),
    ("rabbitmq_connections", "Open connections", |it| it.connection_count),
    ("arneb_journal_written_bytes_total", "What has been synced to the journal", |it| it.journal_bytes),
    ("arneb_message_memory_bytes", "Memory that messages take", |it| it.message_bytes),
];

#[rustfmt::skip]
const CONDITIONS: &[Family<App>] = &[
    ("rabbitmq_alarms_file_descriptor_limit", "1 while no descriptor is left for another client", |it| (!it.engine.has_room_for_clients()).into()),
    ("arneb_under_maintenance", "1 from a drain until the revival", |it| it.deployment().is_under_maintenance.into()),
];

#[rustfmt::skip]
pub(super) const MEMORY: &[Family<[u64; 2]>] = &[
    ("rabbitmq_memory_binary_heap_bytes", "Memory that messages take", |it| it[0]),
    ("rabbitmq_memory_other_system_bytes", "All other memory", |it| it[1]),
];

#[rustfmt::skip]
const CLUSTER: &[Family<Cluster>] = &[
    ("arneb_cluster_is_leader", "1 if this node serves the cluster's clients", |it| leads(it).into()),
    ("arneb_cluster_has_leader", "1 if this node knows which does", |it| it.has_leader().into()),
];

#[rustfmt::skip]
const MEMBER: &[Family<NodeStatus>] = &[
    ("arneb_cluster_member_running", "1 if this node hears from the member", |it| it.running.is_some().into()),
    ("arneb_cluster_member_leading", "1 if the member is the leader", |it| (it.role == Role::Leader).into()),
    ("arneb_cluster_member_voting", "1 unless the member is still joining", |it| (it.role != Role::Joining).into()),
];

#[rustfmt::skip]
const MEMBER_LAG: &[Family<NodeStatus>] = &[
    ("arneb_cluster_member_lag_entries", "Entries of the leader's log that the member has yet to sync", |it| it.lag.unwrap_or_default()),
];

/// The Kubernetes operator's alert on a cluster's links counts the series that are 3
#[rustfmt::skip]
const LINK: &[Family<bool>] = &[
    ("erlang_vm_dist_node_state", "3 if this node hears from the peer, and 1 if not", |&is_up| if is_up { 3 } else { 1 }),
];

#[rustfmt::skip]
const UNREACHABLE: &[Family<usize>] = &[
    ("rabbitmq_unreachable_cluster_peers_count", "Members that this node does not hear from", |&it| it as u64),
];

const TURNS: [&str; 2] =
    ["arneb_turn_duration_seconds", "For how long one request or job has had a vhost to itself"];

/// RabbitMQ's dashboards join every other series with these
pub(super) fn write_identity(page: &mut Page, engine: &Engine, endpoint: &str) {
    let build = Labels::new(&[
        ("rabbitmq_version", PRODUCT_VERSION),
        ("erlang_version", "none"),
        ("product_name", IMPLEMENTATION),
        ("product_version", IMPLEMENTATION_VERSION),
    ]);
    page.each(&[("rabbitmq_build_info", "The versions", |()| 1)], &[(build, ())]);
    let identity = Labels::new(&[
        ("rabbitmq_node", engine.node_name()),
        ("rabbitmq_cluster", &engine.cluster_name()),
        ("rabbitmq_endpoint", endpoint),
    ]);
    page.each(&[("rabbitmq_identity_info", "The node and its cluster", |()| 1)], &[(identity, ())]);
}

pub(super) fn leads(cluster: &Cluster) -> bool {
    let me = cluster.member_address();
    cluster.nodes().iter().any(|node| node.member_address == me && node.role == Role::Leader)
}

pub(super) fn write(page: &mut Page, view: &View, app: &App, status: Status) {
    for (_, families) in GROUPS.iter().filter(|it| view.has(it.0)) {
        page.one(families, status);
    }
    if view.has("auth_attempt_metrics") {
        page.each(LOGINS, &[(Labels::new(&[super::totals::PROTOCOL]), app.engine.login_counts())]);
    }
    if !view.is_whole() {
        return;
    }
    page.one(UNGROUPED, status);
    page.one(CONDITIONS, app.clone());
    write_protocols(page, &app.engine);
    let TurnTimes { counts, sum_micros } = app.engine.turn_times();
    let buckets = Buckets::of_micros(&TurnTimes::BOUNDS_MICROS);
    page.histograms(TURNS, buckets, [(vec![], &counts[..], sum_micros)]);
    let nodes = app.cluster.as_ref().map(Cluster::nodes).unwrap_or_default();
    page.one(UNREACHABLE, nodes.iter().filter(|node| node.running.is_none()).count());
    if let Some(cluster) = &app.cluster {
        write_members(page, cluster, nodes);
    }
}

fn write_protocols(page: &mut Page, engine: &Engine) {
    const CONNECTIONS: &[Family<u64>] =
        &[("arneb_connections", "Open connections, by protocol and version", |&it| it)];
    let (connections, mut counts) = (engine.connections(), BTreeMap::from([("AMQP 0-9-1", 0)]));
    connections.iter().for_each(|it| *counts.entry(&it.profile.protocol).or_default() += 1);
    let labelled = |(name, count)| (Labels::new(&[("protocol", name)]), count);
    page.each(CONNECTIONS, &Vec::from_iter(counts.into_iter().map(labelled)));
}

fn write_members(page: &mut Page, cluster: &Cluster, nodes: Vec<NodeStatus>) {
    page.one(CLUSTER, cluster.clone());
    let labels = |label, node: &NodeStatus| Labels::new(&[(label, &node.member_address.name())]);
    let peers = nodes.iter().filter(|node| node.member_address != cluster.member_address());
    page.each(LINK, &Vec::from_iter(peers.map(|it| (labels("peer", it), it.running.is_some()))));
    let members = Vec::from_iter(nodes.into_iter().map(|node| (labels("member", &node), node)));
    page.each(MEMBER, &members);
    page.some(MEMBER_LAG, &members, |node| node.lag.is_some());
}
