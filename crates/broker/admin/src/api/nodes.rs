//! What the API tells of the process that serves it and, in a cluster, of the others.

use std::path::PathBuf;

use arneb_cluster::{NodeStatus, Role};
use arneb_engine::Status;
use arneb_engine::identity::{IMPLEMENTATION_VERSION, PRODUCT_VERSION};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{memory, merged};
use crate::app::{App, now, open_file_count};
use crate::caller::Caller;
use crate::deployment::{Deployment, Protocol};
use crate::error::{Error, Result};
use crate::forms::Name;
use crate::listing::Listing;
use crate::rates::Measure;
use crate::request::{Path, Query, reply};

const MEASURES: [Measure<Status>; 5] = [
    ("mem_used", |it| it.memory_bytes),
    ("disk_free", |it| it.disk_free_bytes),
    ("sockets_used", |it| it.socket_count),
    ("io_sync_count", |it| it.journal_sync_count),
    ("io_write_bytes", |it| it.journal_bytes),
];

/// What a process tells the other nodes of itself, besides its resources
pub(crate) fn facts(name: &str, deployment: &Deployment) -> Value {
    let listeners = deployment.listeners.iter().map(|&(protocol, address)| {
        json!({
            "node": name,
            "protocol": protocol.name(),
            "ip_address": address.ip(),
            "port": address.port(),
            "tls": protocol.has_tls(),
        })
    });
    // RabbitMQ's list of where its web applications are.
    let web =
        deployment.listeners.iter().filter(|it| matches!(it.0, Protocol::Http | Protocol::Https));
    let contexts = web.map(|(_, address)| {
        json!({
            "node": name,
            "description": "Arneb's management",
            "path": "/",
            "port": address.port().to_string(),
        })
    });
    let names = |files: &[PathBuf]| Value::from_iter(files.iter().map(|it| it.to_string_lossy()));
    // A task is to Arneb what a process is to Erlang.
    let runtime = tokio::runtime::Handle::current().metrics();
    json!({
        "proc_used": runtime.num_alive_tasks(),
        "run_queue": runtime.global_queue_depth(),
        "config_files": names(&deployment.config_files),
        "log_files": names(&deployment.log_files),
        "contexts": Value::from_iter(contexts),
        "product_version": IMPLEMENTATION_VERSION,
        "rabbitmq_version": PRODUCT_VERSION,
        "os_pid": std::process::id().to_string(),
        "processors": std::thread::available_parallelism().map_or(1, usize::from),
        "being_drained": deployment.is_under_maintenance,
        "enabled_plugins": deployment.plugins,
        "db_dir": deployment.data_dir.to_string_lossy(),
        "listeners": Value::from_iter(listeners),
    })
}

/// Every node, with what is known of it
pub(super) fn all(app: &App) -> Vec<Value> {
    let Some(cluster) = &app.cluster else {
        let name = app.engine.node_name();
        return vec![describe(
            app,
            name,
            true,
            Some((&facts(name, &app.deployment()), app.engine.status())),
        )];
    };
    let member = |NodeStatus { member_address, role, lag, running }| {
        let running = running.as_ref().map(|(facts, status)| (facts, *status));
        let own = json!({ "number": member_address.number, "address": member_address.address, "role": role.name(), "lag": lag });
        merged([describe(app, &member_address.name(), role == Role::Leader, running), own])
    };
    cluster.nodes().into_iter().map(member).collect()
}

fn describe(app: &App, name: &str, is_leader: bool, running: Option<(&Value, Status)>) -> Value {
    let always = json!({
        "name": name,
        "type": "disc",
        "running": running.is_some(),
        "leader": is_leader,
        "being_drained": false,
        "partitions": [],
        "enabled_plugins": [],
        "applications": [],
        "rates_mode": "basic",
    });
    let Some((facts, status)) = running else { return always };
    let open_file_count = (name == app.engine.node_name()).then(open_file_count).flatten();
    let descriptors_max = status.descriptors_max.min(u32::MAX.into());
    let resources = json!({
        "uptime": now().saturating_sub(status.started_at),
        "mem_limit": status.memory_bytes_max,
        "mem_alarm": status.alarms.memory,
        "mem_messages": status.message_bytes,
        "disk_free_limit": status.disk_free_bytes_min,
        "disk_free_alarm": status.alarms.disk,
        "fd_used": open_file_count.unwrap_or(status.socket_count),
        "fd_total": descriptors_max,
        "sockets_total": status.socket_count_max,
        "mem_calculation_strategy": "rss",
        // A connection has one task, so the limit of descriptors is also that of tasks.
        "proc_total": descriptors_max,
    });
    let window = app.rates.window();
    let measures = window.report(&MEASURES, window.node(name).unwrap_or(&status), &status);
    merged([always, facts.clone(), resources, measures])
}

/// The resources of the node with this name, which must be running
pub(super) fn running(app: &App, name: &str) -> Result<Status> {
    let status = match &app.cluster {
        None => (name == app.engine.node_name()).then(|| app.engine.status()),
        Some(cluster) => {
            let node = cluster.nodes().into_iter().find(|it| it.member_address.name() == name);
            node.and_then(|node| node.running).map(|(_, status)| status)
        }
    };
    status.ok_or(Error::NotFound)
}

/// The items of a list that each node has, such as its `listeners`
pub(super) fn joined(app: &App, list: &str) -> Value {
    all(app).iter().filter_map(|node| node[list].as_array()).flatten().cloned().collect()
}

pub(super) async fn list(caller: Caller, listing: Query<Listing>) -> Result {
    caller.require_monitor()?;
    listing.0.answer(caller, |caller| Ok(all(&caller.app))).await
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Extras {
    memory: String,
}

pub(super) async fn get(
    caller: Caller,
    Path(name): Path<Name>,
    Query(extras): Query<Extras>,
    listing: Query<Listing>,
) -> Result {
    caller.require_monitor()?;
    let app = caller.app.clone();
    let nodes = caller.app.offload(move || all(&app)).await;
    let mut node = nodes.into_iter().find(|node| node["name"] == *name).ok_or(Error::NotFound)?;
    if extras.memory == "true"
        && let Ok(status) = running(&caller.app, &name)
    {
        node["memory"] = memory::breakdown(&status);
    }
    listing.0.one(&node)
}

/// In a cluster, the leader judges every login and so counts it
pub(super) async fn login_attempts(caller: Caller, Path(name): Path<Name>) -> Result {
    caller.require_monitor()?;
    running(&caller.app, &name)?;
    let is_here = *name == *caller.engine().node_name();
    let [logins_accepted, logins_refused] =
        if is_here { caller.engine().login_counts() } else { [0; 2] };
    Ok(reply(&json!([{
        "protocol": "amqp091",
        "auth_attempts": logins_accepted + logins_refused,
        "auth_attempts_succeeded": logins_accepted,
        "auth_attempts_failed": logins_refused,
    }])))
}
