//! A vhost's routes, or those of one message, as a graph that is small enough to draw.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arneb_amqp::{Properties, TableBuf};
use arneb_core::{AppliedPolicy, Binding, Destination, ExchangeInfo, Message, QueueInfo, Trial};
use arneb_engine::VhostHandle;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::caller::Caller;
use crate::error::Result;
use crate::forms::Name;
use crate::request::{Json, Path, Query, reply};
use crate::table::Arguments;

const FROM_EXCHANGES_MAX: usize = 80;
const FROM_QUEUES_MAX: usize = 40;
const KEYS_MAX: usize = 10;
const QUEUES_MAX: usize = 100;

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

#[derive(Deserialize)]
pub(super) struct Probe {
    routing_key: Name,
    #[serde(default)]
    headers: Arguments,
    /// It matters to a queue that has a limit in bytes
    #[serde(default)]
    payload_bytes: u64,
}

/// Says where a message would go, and publishes nothing
pub(super) async fn try_route(
    caller: Caller,
    Path((vhost, exchange)): Path<(Name, Name)>,
    Json(probe): Json<Probe>,
) -> Result {
    let vhost = caller.own_vhost(&vhost)?;
    let properties =
        Properties { headers: Some(probe.headers.0.as_table()), ..Properties::default() };
    let [exchange, key] = [exchange.as_exchange(), &probe.routing_key].map(str::as_bytes);
    let message = Message::new(exchange, key, &properties, &properties.to_vec(), &[])?;
    let answer = move || {
        let mut trial = vhost.try_route(&message, probe.payload_bytes)?;
        // The full ones first, since a cut must not hide them.
        trial.queues.sort_by(|a, b| (b.1, &a.0.name).cmp(&(a.1, &b.0.name)));
        let listed = trial.queues.iter().take(QUEUES_MAX);
        Ok(reply(&json!({
            "queues": Value::from_iter(listed.map(|(it, is_full)| json!({ "name": it.name, "is_full": is_full }))),
            "queue_count": trial.queues.len(),
            "full_count": trial.queues.iter().filter(|it| it.1).count(),
            "is_delayed": trial.is_delayed,
            "is_random": trial.exchanges.iter().any(|it| it.kind.ends_with("-random")),
            "graph": Topology::of(&vhost).graph_of_trial(&trial),
        })))
    };
    caller.app.offload(answer).await
}

impl Topology {
    fn of(vhost: &Arc<VhostHandle>) -> Self {
        Self { exchanges: vhost.exchanges(), queues: vhost.queues(), bindings: vhost.bindings() }
    }

    fn graph(&self, search: &str) -> Value {
        let search = search.to_lowercase();
        let mut all = self.routes();
        if !search.is_empty() {
            let matches =
                |route: &Route<'_>| route.texts().any(|it| it.to_lowercase().contains(&search));
            all = connected(all, matches);
        }
        self.draw(&all)
    }

    /// The routes that a message would take
    fn graph_of_trial(&self, trial: &Trial) -> Value {
        let exchanges = trial.exchanges.iter().map(|it| End::Exchange(&it.name));
        let queues = trial.queues.iter().map(|(it, _)| End::Queue(&it.name));
        let reached = BTreeSet::from_iter(exchanges.chain(queues));
        let mut all = self.routes();
        all.retain(|it| {
            it.kind != Kind::DeadLetter && reached.contains(&it.from) && reached.contains(&it.to)
        });
        self.draw(&all)
    }

    fn draw(&self, all: &[Route<'_>]) -> Value {
        let shown = choose(all);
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

/// The routes that match, with all that lead to them and all that they lead to
fn connected<'a>(all: Vec<Route<'a>>, matches: impl Fn(&Route<'a>) -> bool) -> Vec<Route<'a>> {
    let found = Vec::from_iter((0..all.len()).filter(|&at| matches(&all[at])));
    let mut kept = BTreeSet::from_iter(found.iter().copied());
    for is_forward in [true, false] {
        let ends = |at: usize| {
            if is_forward { (all[at].from, all[at].to) } else { (all[at].to, all[at].from) }
        };
        let mut unvisited = BTreeMap::<_, Vec<_>>::new();
        (0..all.len()).for_each(|at| unvisited.entry(ends(at).0).or_default().push(at));
        let mut frontier = found.clone();
        while let Some(at) = frontier.pop() {
            kept.insert(at);
            frontier.extend(unvisited.remove(&ends(at).1).into_iter().flatten());
        }
    }
    all.into_iter()
        .enumerate()
        .filter(|(at, _)| kept.contains(at))
        .map(|(_, route)| route)
        .collect()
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
