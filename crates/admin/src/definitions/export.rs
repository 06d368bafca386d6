use std::sync::Arc;

use arneb_broker::identity::{IMPLEMENTATION, IMPLEMENTATION_VERSION, PRODUCT_VERSION};
use arneb_broker::{Broker, Host};
use arneb_core::{Binding, Destination, ExchangeSpec, PolicyKind, QueueSpec};
use foldhash::HashSet;
use serde_json::{Value, json};

use crate::api::{bindings, parameters, policies, vhosts};
use crate::listing::Row;
use crate::table;

const LISTS_OF_A_VHOST: [&str; 5] = ["parameters", "policies", "queues", "exchanges", "bindings"];

fn heading() -> Value {
    json!({
        "product_name": IMPLEMENTATION,
        "product_version": IMPLEMENTATION_VERSION,
        "rabbit_version": PRODUCT_VERSION,
        "rabbitmq_version": PRODUCT_VERSION,
    })
}

pub(super) fn everything(broker: &Broker) -> Value {
    let directory = broker.directory().clone();
    let vhosts = directory.vhosts().map(|spec| {
        let metadata = vhosts::metadata(spec);
        json!({ "name": spec.name, "description": spec.description, "tags": spec.tags, "metadata": metadata })
    });
    let mut document = heading();
    document["users"] = directory.users().map(Row::object).collect();
    document["vhosts"] = vhosts.collect();
    document["permissions"] = directory.permissions().map(Row::object).collect();
    document["topic_permissions"] = directory.topic_permissions().map(Row::object).collect();
    document["global_parameters"] = parameters::global_rows(broker).into();
    let mut lists: [Vec<Value>; 5] = Default::default();
    for host in broker.hosts() {
        lists.iter_mut().zip(contents(broker, &host)).for_each(|(all, more)| all.extend(more));
    }
    LISTS_OF_A_VHOST.into_iter().zip(lists).for_each(|(key, list)| document[key] = list.into());
    document
}

/// It names no vhost, so that it can be imported into any
pub(super) fn vhost(broker: &Broker, host: &Arc<Host>) -> Value {
    let mut document = heading();
    document["metadata"] =
        broker.directory().vhost(host.name()).map(|it| vhosts::metadata(it)).into();
    for (key, mut list) in LISTS_OF_A_VHOST.into_iter().zip(contents(broker, host)) {
        list.iter_mut().filter_map(Value::as_object_mut).for_each(|it| drop(it.remove("vhost")));
        document[key] = list.into();
    }
    document
}

/// Exclusive queues belong to their connections, and built-in exchanges to every vhost
fn contents(broker: &Broker, host: &Arc<Host>) -> [Vec<Value>; 5] {
    let turn = host.turn();
    let mut queues: Vec<_> = turn.queues().filter(|it| !it.spec.exclusive).collect();
    let mut exchanges: Vec<_> = turn.exchanges().map(|it| it.spec).collect();
    let mut bindings: Vec<_> = turn.bindings().cloned().collect();
    drop(turn);

    queues.sort_by_cached_key(|it| it.spec.name.clone());
    exchanges.retain(|spec| !spec.is_built_in());
    exchanges.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    let exported: HashSet<_> = queues.iter().map(|it| &it.spec.name).collect();
    bindings.retain(
        |it| !matches!(&it.destination, Destination::Queue(name) if !exported.contains(name)),
    );
    bindings.sort_unstable();
    [
        parameters::rows(broker, host),
        policies::rows(host, PolicyKind::Regular),
        queues.iter().map(|it| queue(host, &it.spec)).collect(),
        exchanges.iter().map(|it| exchange(host, it)).collect(),
        bindings.iter().map(|it| binding(host, it)).collect(),
    ]
}

fn queue(host: &Host, spec: &QueueSpec) -> Value {
    json!({
        "vhost": host.name(),
        "name": spec.name,
        "durable": spec.durable,
        "auto_delete": spec.auto_delete,
        "arguments": table::to_json(spec.arguments.as_table()),
    })
}

fn exchange(host: &Host, spec: &ExchangeSpec) -> Value {
    json!({
        "vhost": host.name(),
        "name": spec.name,
        "type": spec.kind,
        "durable": spec.durable,
        "auto_delete": spec.auto_delete,
        "internal": spec.internal,
        "arguments": table::to_json(spec.arguments.as_table()),
    })
}

fn binding(host: &Host, binding: &Binding) -> Value {
    let (kind, destination) = bindings::destination(binding);
    json!({
        "vhost": host.name(),
        "source": binding.source,
        "destination": destination,
        "destination_type": kind,
        "routing_key": binding.routing_key,
        "arguments": table::to_json(binding.arguments.as_table()),
    })
}
