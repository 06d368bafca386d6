//! What the source has that does not move, or that a move changes, beside what Arneb finds in the
//! definitions.

use std::collections::BTreeSet;

use crate::api::Overview;
use crate::definitions::Definitions;
use crate::job::Job;
use crate::report::some_of;
use crate::source::Queue;

/// RabbitMQ's names for the listeners that Arneb has too, or has no need of
const KNOWN_LISTENERS: [&str; 8] = [
    "amqp",
    "amqp/ssl",
    "clustering",
    "clustering/ssl",
    "http",
    "http/prometheus",
    "https",
    "https/prometheus",
];

pub(crate) fn of_protocols(
    source: &Overview,
    in_use: &BTreeSet<String>,
) -> impl Iterator<Item = String> {
    let listeners = source.listeners.iter().map(|listener| &*listener.protocol);
    let listeners = BTreeSet::from_iter(listeners.filter(|it| !KNOWN_LISTENERS.contains(it)));
    // A shovel inside RabbitMQ is `Direct 0-9-1`, and the definitions tell of that.
    let in_use = in_use.iter().filter(|protocol| !protocol.contains("0-9"));
    let cautions = [
        some_of(listeners.iter()).map(|it| format!("Arneb has no listener for {it}")),
        some_of(in_use)
            .map(|it| format!("clients are connected over {it}, which Arneb does not speak")),
    ];
    cautions.into_iter().flatten()
}

pub(crate) fn of_delays(definitions: &Definitions) -> Option<String> {
    let delayed =
        definitions.list("exchanges").iter().filter(|it| it["type"] == "x-delayed-message");
    let names = some_of(delayed.map(|exchange| &exchange["name"]))?;
    Some(format!(
        "what a delayed exchange holds back can't be read, so run this again once it is due: {names}"
    ))
}

pub(crate) fn of_passing_queues<'a>(queues: impl Iterator<Item = &'a Queue>) -> Option<String> {
    let names = some_of(queues)?;
    Some(format!(
        "a queue that goes with its client is not copied, and neither are its messages: {names}"
    ))
}

pub(crate) fn of_ages<'a>(jobs: impl Iterator<Item = &'a Job>) -> Option<String> {
    let expiring = jobs.filter(|job| job.queue.limit("message-ttl").is_some());
    let names = some_of(expiring.map(|job| &job.queue))?;
    Some(format!("a message's time to live begins anew at the target: {names}"))
}
