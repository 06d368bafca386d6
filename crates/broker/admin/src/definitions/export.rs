use std::sync::Arc;

use arneb_core::{Binding, Destination, ExchangeSpec, PolicyKind, QueueSpec};
use arneb_engine::identity::{IMPLEMENTATION, IMPLEMENTATION_VERSION, PRODUCT_VERSION};
use arneb_engine::{Engine, VhostHandle};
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

pub(super) fn everything(engine: &Engine) -> Value {
    let directory = engine.directory();
    let vhosts = directory.vhosts().map(|spec| {
        let metadata = vhosts::metadata(spec);
        json!({ "name": spec.name, "description": spec.description, "tags": spec.tags, "metadata": metadata })
    });
    let mut document = heading();
    document["users"] = directory.users().map(Row::object).collect();
    document["vhosts"] = vhosts.collect();
    document["permissions"] = directory.permissions().map(Row::object).collect();
    document["topic_permissions"] = directory.topic_permissions().map(Row::object).collect();
    document["global_parameters"] = parameters::global_rows(engine).into();
    let mut lists: [Vec<Value>; 5] = Default::default();
    for vhost in engine.vhosts() {
        lists.iter_mut().zip(contents(engine, &vhost)).for_each(|(all, more)| all.extend(more));
    }
    LISTS_OF_A_VHOST.into_iter().zip(lists).for_each(|(key, list)| document[key] = list.into());
    document
}

/// It names no vhost, so that it can be imported into any
pub(super) fn vhost(engine: &Engine, vhost: &Arc<VhostHandle>) -> Value {
    let mut document = heading();
    document["metadata"] =
        engine.directory().vhost(vhost.name()).map(|it| vhosts::metadata(it)).into();
    for (key, mut list) in LISTS_OF_A_VHOST.into_iter().zip(contents(engine, vhost)) {
        list.iter_mut().filter_map(Value::as_object_mut).for_each(|it| drop(it.remove("vhost")));
        document[key] = list.into();
    }
    document
}

/// Exclusive queues belong to their connections, and built-in exchanges to every vhost
fn contents(engine: &Engine, vhost: &Arc<VhostHandle>) -> [Vec<Value>; 5] {
    // The lists are of different moments, so a binding is kept only if both its ends are listed.
    let mut bindings = vhost.bindings();
    let mut queues: Vec<_> = vhost.queues().into_iter().filter(|it| !it.spec.exclusive).collect();
    let mut exchanges: Vec<_> = vhost.exchanges().into_iter().map(|it| it.spec).collect();
    let known: HashSet<_> = exchanges.iter().map(|spec| spec.name.clone()).collect();

    queues.sort_by_cached_key(|it| it.spec.name.clone());
    exchanges.retain(|spec| !spec.is_built_in());
    exchanges.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    let exported: HashSet<_> = queues.iter().map(|it| &it.spec.name).collect();
    bindings.retain(|it| {
        known.contains(&it.source)
            && match &it.destination {
                Destination::Queue(name) => exported.contains(name),
                Destination::Exchange(name) => known.contains(name),
            }
    });
    bindings.sort_unstable();
    [
        parameters::rows(engine, vhost, None),
        policies::rows(vhost, PolicyKind::Regular),
        queues.iter().map(|it| queue(vhost, &it.spec)).collect(),
        exchanges.iter().map(|it| exchange(vhost, it)).collect(),
        bindings.iter().map(|it| binding(vhost, it)).collect(),
    ]
}

fn queue(vhost: &VhostHandle, spec: &QueueSpec) -> Value {
    json!({
        "vhost": vhost.name(),
        "name": spec.name,
        "durable": spec.durable,
        "auto_delete": spec.auto_delete,
        "arguments": table::to_json(spec.arguments.as_table()),
    })
}

fn exchange(vhost: &VhostHandle, spec: &ExchangeSpec) -> Value {
    json!({
        "vhost": vhost.name(),
        "name": spec.name,
        "type": spec.kind,
        "durable": spec.durable,
        "auto_delete": spec.auto_delete,
        "internal": spec.internal,
        "arguments": table::to_json(spec.arguments.as_table()),
    })
}

fn binding(vhost: &VhostHandle, binding: &Binding) -> Value {
    let (kind, destination) = bindings::destination(binding);
    json!({
        "vhost": vhost.name(),
        "source": binding.source,
        "destination": destination,
        "destination_type": kind,
        "routing_key": binding.routing_key,
        "arguments": table::to_json(binding.arguments.as_table()),
    })
}
