//! Writes a definitions file. Only one row at a time is a tree of JSON, since there may be millions.

use std::sync::Arc;

use arneb_core::{Binding, Destination, ExchangeSpec, PolicyKind, QueueSpec};
use arneb_engine::identity::{IMPLEMENTATION, IMPLEMENTATION_VERSION, PRODUCT_VERSION};
use arneb_engine::{Engine, VhostHandle};
use foldhash::HashSet;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::api::{bindings, parameters, policies, vhosts};
use crate::listing::Row;
use crate::table;

pub(super) struct Export {
    /// All but the lists of `vhosts`
    head: Value,
    vhosts: Vec<Contents>,
    /// The export of one vhost names none, so that it can be imported into any
    names_vhosts: bool,
}

struct Contents {
    name: Arc<str>,
    parameters: Vec<Value>,
    policies: Vec<Value>,
    queues: Vec<Arc<QueueSpec>>,
    exchanges: Vec<Arc<ExchangeSpec>>,
    bindings: Vec<Arc<Binding>>,
}

fn heading() -> Value {
    json!({
        "product_name": IMPLEMENTATION,
        "product_version": IMPLEMENTATION_VERSION,
        "rabbit_version": PRODUCT_VERSION,
        "rabbitmq_version": PRODUCT_VERSION,
    })
}

impl Export {
    /// It leaves out the login of a service in this process, which is made anew at each start
    pub(super) fn of_everything(engine: &Engine) -> Self {
        let directory = engine.directory();
        let vhosts = directory.vhosts().map(|spec| {
            let metadata = vhosts::metadata(spec);
            json!({ "name": spec.name, "description": spec.description, "tags": spec.tags, "metadata": metadata })
        });
        let is_kept = |name: &str| directory.reserved_login().is_none_or(|(user, _)| user != name);
        let mut head = heading();
        head["users"] = directory.users().filter(|it| is_kept(&it.name)).map(Row::object).collect();
        head["vhosts"] = vhosts.collect();
        head["permissions"] =
            directory.permissions().filter(|it| is_kept(&it.user)).map(Row::object).collect();
        head["topic_permissions"] =
            directory.topic_permissions().filter(|it| is_kept(&it.user)).map(Row::object).collect();
        head["global_parameters"] = parameters::global_rows(engine).into();
        let vhosts = engine.vhosts().iter().map(|vhost| Contents::of(engine, vhost)).collect();
        Self { head, vhosts, names_vhosts: true }
    }

    pub(super) fn of_vhost(engine: &Engine, vhost: &Arc<VhostHandle>) -> Self {
        let mut head = heading();
        head["metadata"] =
            engine.directory().vhost(vhost.name()).map(|it| vhosts::metadata(it)).into();
        Self { head, vhosts: vec![Contents::of(engine, vhost)], names_vhosts: false }
    }

    fn list<T: 'static>(
        &self,
        items: fn(&Contents) -> &[T],
        row: fn(&T) -> Value,
    ) -> impl Serialize {
        Rows(self.vhosts.iter().flat_map(move |vhost| {
            items(vhost).iter().map(row).map(|mut row| {
                match self.names_vhosts {
                    true => row["vhost"] = (*vhost.name).into(),
                    false => _ = row.as_object_mut().map(|it| it.remove("vhost")),
                }
                row
            })
        }))
    }
}

impl Serialize for Export {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeMap;
        let mut map = serializer.serialize_map(None)?;
        for (key, value) in self.head.as_object().into_iter().flatten() {
            map.serialize_entry(key, value)?;
        }
        map.serialize_entry("parameters", &self.list(|it| &it.parameters, Value::clone))?;
        map.serialize_entry("policies", &self.list(|it| &it.policies, Value::clone))?;
        map.serialize_entry("queues", &self.list(|it| &it.queues, |it| queue(it)))?;
        map.serialize_entry("exchanges", &self.list(|it| &it.exchanges, |it| exchange(it)))?;
        map.serialize_entry("bindings", &self.list(|it| &it.bindings, |it| binding(it)))?;
        map.end()
    }
}

struct Rows<I>(I);

impl<I: Iterator<Item = Value> + Clone> Serialize for Rows<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

impl Contents {
    /// Exclusive queues belong to their connections, and built-in exchanges to every vhost
    fn of(engine: &Engine, vhost: &Arc<VhostHandle>) -> Self {
        // The lists are of different moments, so a binding is kept only if both its ends are listed.
        let (mut bindings, mut queues) = (vhost.bindings(), vhost.queue_specs());
        let mut exchanges = Vec::from_iter(vhost.exchanges().into_iter().map(|it| it.spec));
        queues.retain(|it| !it.exclusive);
        if engine.directory().reserved_login().is_some_and(|(_, name)| *name == **vhost.name()) {
            // The service's reply and fanout queues have new names at each start.
            queues.retain(|it| it.arguments.as_table().get("x-expires").is_none());
            exchanges.retain(|it| !it.auto_delete);
        }
        let known_exchanges = HashSet::from_iter(exchanges.iter().map(|it| &it.name));
        let known_queues = HashSet::from_iter(queues.iter().map(|it| &it.name));
        bindings.retain(|it| {
            known_exchanges.contains(&it.source)
                && match &it.destination {
                    Destination::Queue(name) => known_queues.contains(name),
                    Destination::Exchange(name) => known_exchanges.contains(name),
                }
        });
        exchanges.retain(|spec| !spec.is_built_in());
        queues.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        exchanges.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        bindings.sort_unstable();
        Self {
            name: vhost.name().clone(),
            parameters: parameters::rows(engine, vhost, None),
            policies: policies::rows(vhost, PolicyKind::Regular),
            queues,
            exchanges,
            bindings,
        }
    }
}

fn queue(spec: &QueueSpec) -> Value {
    json!({
        "name": spec.name,
        "durable": spec.durable,
        "auto_delete": spec.auto_delete,
        "arguments": table::to_json(spec.arguments.as_table()),
    })
}

fn exchange(spec: &ExchangeSpec) -> Value {
    json!({
        "name": spec.name,
        "type": spec.kind,
        "durable": spec.durable,
        "auto_delete": spec.auto_delete,
        "internal": spec.internal,
        "arguments": table::to_json(spec.arguments.as_table()),
    })
}

fn binding(binding: &Binding) -> Value {
    let (kind, destination) = bindings::destination(binding);
    json!({
        "source": binding.source,
        "destination": destination,
        "destination_type": kind,
        "routing_key": binding.routing_key,
        "arguments": table::to_json(binding.arguments.as_table()),
    })
}
