//! A vhost's routes as a graph that is small enough to draw.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arneb_amqp::TableBuf;
use arneb_core::{AppliedPolicy, Binding, Destination, ExchangeInfo, QueueInfo};
use arneb_engine::VhostHandle;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::caller::Caller;
use crate::error::Result;
use crate::forms::Name;
use crate::request::{Path, Query, reply};

const FROM_EXCHANGES_MAX: usize = 80;
const FROM_QUEUES_MAX: usize = 40;
const KEYS_MAX: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum End<'a> {
    Exchange(&'a str),
    Queue(&'a str),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    Binding,
    Alternate,
    DeadLetter,
}

/// All the bindings between the same two ends are one route
struct Route<'a> {
    from: End<'a>,
    kind: Kind,
    to: End<'a>,
    keys: Vec<&'a str>,
}

struct Topology {
    exchanges: Vec<ExchangeInfo>,
    queues: Vec<QueueInfo>,
    bindings: Vec<Arc<Binding>>,
}

#[derive(Deserialize)]
pub(super) struct Search {
    #[serde(default)]
    name: String,
}

pub(super) async fn get(
    caller: Caller,
    Path(vhost): Path<Name>,
    Query(search): Query<Search>,
) -> Result {
    let vhost = caller.own_vhost(&vhost)?;
    Ok(caller.app.offload(move || reply(&Topology::of(&vhost).graph(&search.name))).await)
}

impl Topology {
    fn of(vhost: &Arc<VhostHandle>) -> Self {
        Self { exchanges: vhost.exchanges(), queues: vhost.queues(), bindings: vhost.bindings() }
    }

    fn graph(&self, search: &str) -> Value {
        let search = search.to_lowercase();
        let mut all = self.routes();
        if !search.is_empty() {
            all.retain(|route| route.texts().any(|text| text.to_lowercase().contains(&search)));
        }
        let shown = choose(&all);
        let ends =
            Vec::from_iter(BTreeSet::from_iter(shown.iter().flat_map(|it| [it.from, it.to])));
        let nodes = ends.iter().map(|&end| {
            let count =
                all.partition_point(|it| it.from <= end) - all.partition_point(|it| it.from < end);
            let mut node = self.describe(end);
            node["routes_left_out"] =
                (count - shown.iter().filter(|it| it.from == end).count()).into();
            node
        });
        let routes = shown.iter().map(|route| {
            json!({
                "from": ends.partition_point(|&end| end < route.from),
                "to": ends.partition_point(|&end| end < route.to),
                "kind": route.kind,
                "keys": route.keys[..route.keys.len().min(KEYS_MAX)],
                "key_count": route.keys.len(),
            })
        });
        json!({ "nodes": Value::from_iter(nodes), "routes": Value::from_iter(routes), "route_count": all.len() })
    }

    /// In the order of their sources
    fn routes(&self) -> Vec<Route<'_>> {
        let mut routes = BTreeMap::<_, Vec<&str>>::new();
        for binding in &self.bindings {
            let to = match &binding.destination {
                Destination::Queue(name) => End::Queue(name),
                Destination::Exchange(name) => End::Exchange(name),
            };
            let route = (End::Exchange(&binding.source), Kind::Binding, to);
            routes.entry(route).or_default().push(&binding.routing_key);
        }
        for ExchangeInfo { spec, policy, .. } in &self.exchanges {
            if let Some(to) = setting(&spec.arguments, policy, "alternate-exchange") {
                routes.insert(
                    (End::Exchange(&spec.name), Kind::Alternate, End::Exchange(to)),
                    vec![],
                );
            }
        }
        for QueueInfo { spec, policy, .. } in &self.queues {
            let setting = |argument| setting(&spec.arguments, policy, argument);
            let (to, key) =
                match (setting("x-dead-letter-exchange"), setting("x-dead-letter-routing-key")) {
                    (None, _) => continue,
                    (Some(""), Some(queue)) => (End::Queue(queue), None),
                    (Some(exchange), key) => (End::Exchange(exchange), key),
                };
            routes.insert((End::Queue(&spec.name), Kind::DeadLetter, to), Vec::from_iter(key));
        }
        let route = |((from, kind, to), mut keys): (_, Vec<_>)| {
            keys.sort_unstable();
            Route { from, kind, to, keys }
        };
        routes.into_iter().map(route).collect()
    }

    /// `type` is null if a route leads to something that does not exist
    fn describe(&self, end: End<'_>) -> Value {
        match end {
            End::Exchange(name) => {
                let found = self.exchanges.iter().find(|it| *it.spec.name == *name);
                json!({ "kind": "exchange", "name": name, "type": found.map(|it| &it.spec.kind) })
            }
            End::Queue(name) => {
                let found = self.queues.iter().find(|it| *it.spec.name == *name);
                json!({
                    "kind": "queue",
                    "name": name,
                    "type": found.map(|it| it.kind),
                    "messages": found.map(|it| it.ready_count + it.unacked_count),
                    "consumers": found.map(|it| it.consumer_count),
                })
            }
        }
    }
}

impl Route<'_> {
    fn texts(&self) -> impl Iterator<Item = &str> {
        let names = [self.from, self.to].map(|(End::Exchange(name) | End::Queue(name))| name);
        names.into_iter().chain(self.keys.iter().copied())
    }
}

/// An argument, or else what a policy gives in its place
fn setting<'a>(
    arguments: &'a TableBuf,
    policy: &'a Option<Arc<AppliedPolicy>>,
    argument: &str,
) -> Option<&'a str> {
    let from_policy =
        || policy.as_ref()?.definition.as_table().get(argument.trim_start_matches("x-"));
    arguments.as_table().get(argument).or_else(from_policy)?.as_str()
}

/// The exchanges take turns, so that a large one hides no other. Then come their queues' dead letters
fn choose<'r, 'a>(all: &'r [Route<'a>]) -> Vec<&'r Route<'a>> {
    let (from_exchanges, from_queues) =
        all.split_at(all.partition_point(|it| matches!(it.from, End::Exchange(_))));
    let by_source = from_exchanges.chunk_by(|a, b| a.from == b.from);
    let mut ranked: Vec<_> =
        by_source.flat_map(|routes| routes.iter().take(FROM_EXCHANGES_MAX).enumerate()).collect();
    ranked.sort_by_key(|&(rank, _)| rank);
    let mut chosen: Vec<_> = ranked.into_iter().take(FROM_EXCHANGES_MAX).map(|it| it.1).collect();

    let reached = BTreeSet::from_iter(chosen.iter().map(|it| it.to));
    let (near, far): (Vec<_>, Vec<_>) =
        from_queues.iter().partition(|it| reached.contains(&it.from));
    chosen.extend(near.into_iter().chain(far).take(FROM_QUEUES_MAX));
    chosen.sort_by_key(|it| (it.from, it.kind, it.to));
    chosen
}
