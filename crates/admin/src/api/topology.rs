//! Queues, exchanges and bindings.

use std::sync::Arc;

use arneb_broker::{Host, Right};
use arneb_core::{Destination, QueueInfo};
use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::listing::{Listing, Row, row};
use crate::request::{Name, Path, Query, Scope, reply};
use crate::table;

struct Queue(Arc<str>, QueueInfo);

row!(Queue, |it| &it.1.spec.name, {
    "name" => it.1.spec.name,
    "vhost" => it.0,
    "type" => it.1.kind,
    "durable" => it.1.spec.durable,
    "auto_delete" => it.1.spec.auto_delete,
    "exclusive" => it.1.spec.exclusive,
    "arguments" => table::to_json(it.1.spec.arguments.as_table()),
    "consumers" => it.1.consumer_count,
    "messages" => it.1.ready_count + it.1.unacked_count,
    "messages_ready" => it.1.ready_count,
    "messages_unacknowledged" => it.1.unacked_count,
} optional {});

fn queues_of(host: &Arc<Host>) -> Vec<Queue> {
    let mut queues: Vec<_> =
        host.turn().queues().map(|it| Queue(host.name().clone(), it)).collect();
    queues.sort_unstable_by(|a, b| a.name().cmp(b.name()));
    queues
}

fn exchanges_of(host: &Arc<Host>) -> Vec<Value> {
    let mut specs: Vec<_> = host.turn().exchanges().map(|it| it.spec).collect();
    specs.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    let describe = specs.iter().map(|it| {
        json!({
            "name": it.name, "vhost": host.name(), "type": it.kind, "durable": it.durable,
            "auto_delete": it.auto_delete, "internal": it.internal,
            "arguments": table::to_json(it.arguments.as_table()),
        })
    });
    describe.collect()
}

fn bindings_of(host: &Arc<Host>) -> Vec<Value> {
    let mut bindings: Vec<_> = host.turn().bindings().cloned().collect();
    bindings.sort_unstable();
    let describe = bindings.iter().map(|it| {
        let (kind, name) = match &it.destination {
            Destination::Queue(name) => ("queue", name),
            Destination::Exchange(name) => ("exchange", name),
        };
        json!({
            "source": it.source, "vhost": host.name(), "destination": name,
            "destination_type": kind, "routing_key": it.routing_key,
            "arguments": table::to_json(it.arguments.as_table()),
        })
    });
    describe.collect()
}

async fn list<R: Row + 'static>(
    caller: Caller,
    scope: Scope,
    listing: Listing,
    rows: fn(&Arc<Host>) -> Vec<R>,
) -> Result {
    let hosts = caller.scope(scope.vhost.as_deref())?;
    listing.answer(caller, move |_| Ok(hosts.iter().flat_map(rows).collect())).await
}

pub(super) async fn queues(caller: Caller, scope: Path<Scope>, query: Query<Listing>) -> Result {
    list(caller, scope.0, query.0, queues_of).await
}

pub(super) async fn exchanges(caller: Caller, scope: Path<Scope>, query: Query<Listing>) -> Result {
    list(caller, scope.0, query.0, exchanges_of).await
}

pub(super) async fn bindings(caller: Caller, scope: Path<Scope>, query: Query<Listing>) -> Result {
    list(caller, scope.0, query.0, bindings_of).await
}

pub(super) async fn queue(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    Query(listing): Query<Listing>,
) -> Result {
    let host = caller.visible_host(&vhost)?;
    let info = host.turn().queue_info(&name)?;
    listing.one(&Queue(host.name().clone(), info))
}

pub(super) async fn definitions(caller: Caller) -> Result {
    caller.require_administrator()?;
    let hosts = caller.broker().hosts();
    let queues = hosts.iter().flat_map(queues_of).filter(|it| !it.1.spec.exclusive);
    let is_own = |it: &Value| !it.name().is_empty() && !it.name().starts_with("amq.");
    Ok(reply(&json!({
        "queues": queues.map(|it| it.object()).collect::<Value>(),
        "exchanges": hosts.iter().flat_map(exchanges_of).filter(is_own).collect::<Value>(),
        "bindings": hosts.iter().flat_map(bindings_of).collect::<Value>(),
    })))
}

pub(super) async fn delete_queue(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
) -> Result<StatusCode> {
    let (host, grants) = caller.enter(&vhost)?;
    grants.check_queue(Right::Configure, &name)?;
    host.turn().delete_queue(None, &name, false, false)?.ok_or(Error::NotFound)?;
    caller.broker().committed().await;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn delete_exchange(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
) -> Result<StatusCode> {
    let (host, grants) = caller.enter(&vhost)?;
    grants.check_exchange(Right::Configure, &name)?;
    let existed = host.turn().delete_exchange(name.as_exchange(), false)?;
    caller.broker().committed().await;
    existed.then_some(StatusCode::NO_CONTENT).ok_or(Error::NotFound)
}
