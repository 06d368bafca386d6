//! A node's memory, in RabbitMQ's categories.

use arneb_engine::Status;
use serde_json::{Value, json};

use super::{merged, nodes};
use crate::caller::Caller;
use crate::error::Result;
use crate::forms::Name;
use crate::request::{Path, reply};

/// Erlang's processes, tables and heaps. Arneb has none, and strict clients need each name
const UNUSED: [&str; 24] = [
    "allocated_unused",
    "atom",
    "code",
    "connection_channels",
    "connection_other",
    "connection_readers",
    "connection_writers",
    "metadata_store",
    "metadata_store_ets",
    "metrics",
    "mgmt_db",
    "mnesia",
    "msg_index",
    "other_ets",
    "other_proc",
    "plugins",
    "queue_procs",
    "quorum_ets",
    "quorum_queue_dlx_procs",
    "quorum_queue_procs",
    "reserved_unallocated",
    "stream_queue_coordinator_procs",
    "stream_queue_procs",
    "stream_queue_replica_reader_procs",
];

/// The bytes that messages take, and all the others
pub(crate) fn parts(status: &Status) -> [u64; 2] {
    let message_bytes = status.message_bytes.min(status.memory_bytes);
    [message_bytes, status.memory_bytes - message_bytes]
}

fn categories([messages, others]: [u64; 2], total: Value) -> Value {
    let used =
        json!({ "binary": messages, "other_system": others, "total": total, "strategy": "rss" });
    merged([UNUSED.into_iter().map(|name| (name, 0)).collect(), used])
}

pub(super) fn breakdown(status: &Status) -> Value {
    let bytes = status.memory_bytes;
    categories(parts(status), json!({ "rss": bytes, "allocated": bytes, "erlang": bytes }))
}

pub(super) async fn get(caller: Caller, Path(node): Path<Name>) -> Result {
    caller.require_monitor()?;
    Ok(reply(&json!({ "memory": breakdown(&nodes::running(&caller.app, &node)?) })))
}

/// In per cent
pub(super) async fn get_relative(caller: Caller, Path(node): Path<Name>) -> Result {
    caller.require_monitor()?;
    let status = nodes::running(&caller.app, &node)?;
    let messages = parts(&status)[0] * 100 / status.memory_bytes.max(1);
    Ok(reply(&json!({ "memory": categories([messages, 100 - messages], 100.into()) })))
}
