//! What the API tells of the process that serves it.

use serde_json::{Value, json};

use crate::RABBITMQ_VERSION;
use crate::app::{App, Protocol, now, open_file_count};
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::forms::Name;
use crate::listing::Listing;
use crate::request::{Path, Query};

pub(super) fn listeners(app: &App) -> Value {
    let listeners = app.deployment.listeners.iter().map(|&(protocol, address)| {
        json!({
            "node": app.broker.node_name(),
            "protocol": protocol.name(),
            "ip_address": address.ip(),
            "port": address.port(),
            "tls": matches!(protocol, Protocol::Amqps | Protocol::Https),
        })
    });
    listeners.collect()
}

/// RabbitMQ's list of where its web applications are
pub(super) fn contexts(app: &App) -> Value {
    let web = app
        .deployment
        .listeners
        .iter()
        .filter(|it| matches!(it.0, Protocol::Http | Protocol::Https));
    let contexts = web.map(|(_, address)| {
        json!({
            "node": app.broker.node_name(),
            "description": "Arneb's management",
            "path": "/",
            "port": address.port().to_string(),
        })
    });
    contexts.collect()
}

fn describe(caller: &Caller) -> Result<Value> {
    caller.require_monitor()?;
    let status = caller.broker().status();
    Ok(json!({
        "name": caller.broker().node_name(),
        "type": "disc",
        "running": true,
        "being_drained": false,
        "partitions": [],
        "enabled_plugins": [],
        "applications": [],
        "contexts": contexts(&caller.app),
        "rabbitmq_version": RABBITMQ_VERSION,
        "rates_mode": "basic",
        "os_pid": std::process::id().to_string(),
        "uptime": now().saturating_sub(status.started_at),
        "processors": std::thread::available_parallelism().map_or(1, usize::from),
        "db_dir": caller.app.deployment.data_dir.to_string_lossy(),
        "mem_used": status.memory_bytes,
        "mem_limit": status.memory_bytes_max,
        "mem_alarm": status.alarms.memory,
        "mem_messages": status.message_bytes,
        "disk_free": status.disk_free_bytes,
        "disk_free_limit": status.disk_free_bytes_min,
        "disk_free_alarm": status.alarms.disk,
        "fd_used": open_file_count().unwrap_or(status.socket_count),
        "fd_total": status.descriptors_max.min(u32::MAX.into()),
        "sockets_used": status.socket_count,
        "sockets_total": status.socket_count_max,
        "io_sync_count": status.journal_sync_count,
        "io_write_bytes": status.journal_bytes,
    }))
}

pub(super) async fn list(caller: Caller, listing: Query<Listing>) -> Result {
    listing.0.answer(caller, |caller| Ok(vec![describe(caller)?])).await
}

pub(super) async fn get(caller: Caller, Path(name): Path<Name>, listing: Query<Listing>) -> Result {
    let node = caller.app.clone().offload(move || describe(&caller)).await?;
    if node["name"] == *name { listing.0.one(&node) } else { Err(Error::NotFound) }
}
