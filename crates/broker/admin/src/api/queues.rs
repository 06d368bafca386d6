use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arneb_core::{Counter, QueueInfo, QueueType};
use arneb_engine::{Reply, Request, VhostHandle};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::connections::ConnectionRow;
use super::{Place, channels};
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::forms::{Declaration, Name};
use crate::listing::{Listing, Row, row};
use crate::rates::{DEPTHS, Measure, QUEUE_STATS, Traffic};
use crate::request::{Json, Path, Query, Scope, delete_status, put_status};
use crate::table;

/// How long a queue goes unused before it shows `idle_since`
const IDLE_MS: u64 = 5000;

struct Queue {
    place: Arc<Place>,
    info: QueueInfo,
}

row!(Queue, |it| &it.info.spec.name, {
    "name" => it.info.spec.name,
    "vhost" => it.place.vhost.name(),
    "node" => it.place.node(),
    "type" => it.info.kind,
    "state" => "running",
    "durable" => it.info.spec.durable,
    "auto_delete" => it.info.spec.auto_delete,
    "exclusive" => it.info.spec.exclusive,
    "arguments" => table::to_json(it.info.spec.arguments.as_table()),
    "policy" => it.info.policy.as_ref().and_then(|it| it.policy.as_deref()),
    "operator_policy" => it.info.policy.as_ref().and_then(|it| it.operator_policy.as_deref()),
    "effective_policy_definition" => table::to_json(
        it.info.policy.as_ref().map(|it| it.definition.as_table()).unwrap_or_default()
    ),
    "consumers" => it.info.consumer_count,
    "memory" => it.info.memory_bytes,
    "messages" => it.info.ready_count + it.info.unacked_count + it.info.delayed_count,
    "messages_ready" => it.info.ready_count,
    "messages_unacknowledged" => it.info.unacked_count,
    "messages_details" => it.details(DEPTHS[0]),
    "messages_ready_details" => it.details(DEPTHS[1]),
    "messages_unacknowledged_details" => it.details(DEPTHS[2]),
    "message_bytes" => it.info.ready_bytes + it.info.unacked_bytes,
    "message_bytes_ready" => it.info.ready_bytes,
    "message_bytes_unacknowledged" => it.info.unacked_bytes,
    "messages_ram" => it.info.resident().count,
    "messages_ready_ram" => it.info.resident().count - it.info.unacked_count,
    "messages_unacknowledged_ram" => it.info.unacked_count,
    "message_bytes_ram" => it.info.resident().bytes,
    "messages_persistent" => it.info.persistent.count,
    "message_bytes_persistent" => it.info.persistent.bytes,
    "messages_paged_out" => it.info.paged_out.count,
    "message_bytes_paged_out" => it.info.paged_out.bytes,
    "head_message_timestamp" => it.info.head_timestamp,
    "messages_delayed" => it.info.delayed_count,
    "messages_deduplicated" => it.info.counters[Counter::Deduplicated],
    "messages_died" => it.info.counters[Counter::Died],
    "dead_letters_dropped" => it.info.counters[Counter::DeadLetterDropped],
    "messages_damaged" => it.info.counters[Counter::Damaged],
} optional {
    "message_stats" => it.message_stats(),
    "consumer_capacity" => it.place.window.consumer_capacity(&it.info),
    "consumer_utilisation" => it.place.window.consumer_capacity(&it.info),
    "delivery_limit" => it.delivery_limit(),
    "idle_since" => it.idle_since(),
    "leader" => it.is_replicated().then(|| it.place.node()),
    "members" => it.members(|_| true),
    "online" => it.members(|is_running| is_running),
});

impl Queue {
    fn details(&self, (_, measure): Measure) -> Value {
        let before = self.place.window.queue(&self.info);
        self.place.window.details(measure(&before), measure(&Traffic::of_queue(&self.info)))
    }

    /// As in RabbitMQ, a queue has none until a message has come or gone
    fn message_stats(&self) -> Option<Value> {
        let (window, now) = (&self.place.window, Traffic::of_queue(&self.info));
        let report = || window.report(QUEUE_STATS, &window.queue(&self.info), &now);
        (now.counters != Default::default()).then(report)
    }

    /// Only a quorum queue counts deliveries
    fn delivery_limit(&self) -> Option<Value> {
        let limit = || self.info.delivery_limit.map_or("unlimited".into(), Value::from);
        (self.info.kind == QueueType::Quorum).then(limit)
    }

    fn idle_since(&self) -> Option<String> {
        let since = SystemTime::UNIX_EPOCH + Duration::from_millis(self.info.active_at);
        let is_idle = self.place.now >= self.info.active_at + IDLE_MS;
        is_idle.then(|| humantime::format_rfc3339_millis(since).to_string().replace('Z', "+00:00"))
    }

    /// As RabbitMQ sees it. Every node of Arneb's keeps a durable classic queue too
    fn is_replicated(&self) -> bool {
        self.info.kind != QueueType::Classic
    }

    fn members(&self, keep: fn(bool) -> bool) -> Option<Vec<&str>> {
        let names =
            || self.place.members().iter().filter(|it| keep(it.1)).map(|it| &*it.0).collect();
        self.is_replicated().then(names)
    }
}

fn rows(caller: &Caller, vhost: &Arc<VhostHandle>) -> Vec<Queue> {
    let place = Place::new(caller, vhost);
    let mut queues = vhost.queues();
    queues.sort_by_cached_key(|info| info.spec.name.clone());
    queues.into_iter().map(|info| Queue { place: place.clone(), info }).collect()
}

pub(super) async fn list(caller: Caller, scope: Scope, listing: Query<Listing>) -> Result {
    listing.0.answer_by_vhost(caller, scope, rows).await
}

pub(super) async fn get(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    Query(listing): Query<Listing>,
) -> Result {
    let vhost = caller.own_vhost(&vhost)?;
    let info = vhost.queue(&name).map_err(|_| Error::NotFound)?;
    let queue = Queue { place: Place::new(&caller, &vhost), info };
    let owner = queue.info.owner.and_then(|key| {
        let mut open = caller.engine().connections().into_iter();
        let live = open.find(|it| it.key == key && Arc::ptr_eq(&it.vhost, &vhost))?;
        Some(ConnectionRow::new(&caller, live).details())
    });
    let consumers = match queue.info.consumer_count {
        0 => json!([]),
        _ => {
            let app = caller.app.clone();
            app.offload(move || {
                channels::consumer_details(&caller, &vhost, |it| it.spec.queue == name.0)
            })
            .await
        }
    };
    let mut object = queue.object();
    let tag_where = |field: &str, value: Value| {
        let found = consumers.as_array().into_iter().flatten().find(|it| it[field] == value);
        found.map(|it| it["consumer_tag"].clone()).into()
    };
    object["exclusive_consumer_tag"] = tag_where("exclusive", true.into());
    object["single_active_consumer_tag"] = tag_where("activity_status", "single_active".into());
    object["consumer_details"] = consumers;
    if let Some(owner) = owner {
        object["owner_pid_details"] = owner;
    }
    listing.one(&object)
}

pub(super) async fn put(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    Json(form): Json<Declaration>,
) -> Result<StatusCode> {
    let mut visit = caller.visit(&vhost).await?;
    let spec = form.queue(name.without_line_breaks());
    if spec.name.is_empty() {
        return Err(Error::bad("a queue needs a name"));
    }
    let reply = visit.change(Request::DeclareQueue { spec, server_named: false }).await?;
    Ok(put_status(matches!(reply, Reply::Queue(_, status) if status.is_new)))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Conditions {
    pub(super) if_unused: bool,
    if_empty: bool,
}

pub(super) async fn delete(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    Query(Conditions { if_unused, if_empty }): Query<Conditions>,
) -> Result<StatusCode> {
    let request = Request::DeleteQueue { name: name.0, if_unused, if_empty };
    delete_status(caller.change(&vhost, request).await? != Reply::Removed(None))
}

pub(super) async fn purge(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
) -> Result<StatusCode> {
    caller.change(&vhost, Request::Purge { queue: name.0 }).await?;
    Ok(StatusCode::NO_CONTENT)
}
