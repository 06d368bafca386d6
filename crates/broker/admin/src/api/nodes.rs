//! What the API tells of the process that serves it and, in a cluster, of the others.

use arneb_cluster::{NodeStatus, Role};
use arneb_engine::Status;
use arneb_engine::identity::{IMPLEMENTATION_VERSION, PRODUCT_VERSION};
use serde_json::{Value, json};

use crate::app::{App, now, open_file_count};
use crate::caller::Caller;
use crate::deployment::{Deployment, Protocol};
use crate::error::{Error, Result};
use crate::forms::Name;
use crate::listing::Listing;
use crate::request::{Path, Query};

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
    json!({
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
    let resources = json!({
        "uptime": now().saturating_sub(status.started_at),
        "mem_used": status.memory_bytes,
        "mem_limit": status.memory_bytes_max,
        "mem_alarm": status.alarms.memory,
        "mem_messages": status.message_bytes,
        "disk_free": status.disk_free_bytes,
        "disk_free_limit": status.disk_free_bytes_min,
        "disk_free_alarm": status.alarms.disk,
        "fd_used": open_file_count.unwrap_or(status.socket_count),
        "fd_total": status.descriptors_max.min(u32::MAX.into()),
        "sockets_used": status.socket_count,
        "sockets_total": status.socket_count_max,
        "io_sync_count": status.journal_sync_count,
        "io_write_bytes": status.journal_bytes,
    });
    merged([always, facts.clone(), resources])
}

fn merged(objects: impl IntoIterator<Item = Value>) -> Value {
    let fields = |object| if let Value::Object(fields) = object { Some(fields) } else { None };
    Value::Object(objects.into_iter().filter_map(fields).flatten().collect())
}

/// The items of a list that each node has, such as its `listeners`
pub(super) fn joined(app: &App, list: &str) -> Value {
    all(app).iter().filter_map(|node| node[list].as_array()).flatten().cloned().collect()
}

pub(super) async fn list(caller: Caller, listing: Query<Listing>) -> Result {
    caller.require_monitor()?;
    listing.0.answer(caller, |caller| Ok(all(&caller.app))).await
}

pub(super) async fn get(caller: Caller, Path(name): Path<Name>, listing: Query<Listing>) -> Result {
    caller.require_monitor()?;
    let nodes = caller.app.clone().offload(move || all(&caller.app)).await;
    listing.0.one(nodes.iter().find(|node| node["name"] == *name).ok_or(Error::NotFound)?)
}
