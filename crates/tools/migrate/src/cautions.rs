//! What the source has that does not move, or that a move changes, beside what Arneb finds in the
//! definitions.

use std::collections::BTreeSet;

use crate::api::Overview;
use crate::definitions::Definitions;
use crate::job::Job;
use crate::report::some_of;
use crate::source::Queue;

/// The listeners of plugins that the source has and the target lacks
pub(crate) fn of_protocols(source: &Overview, target: &Overview) -> Option<String> {
    const BUILT_IN: [&str; 8] = [
        "amqp",
        "amqp/ssl",
        "clustering",
        "clustering/ssl",
        "http",
        "http/prometheus",
        "https",
        "https/prometheus",
    ];
    let is_plugin = |name: &&str| !BUILT_IN.contains(name);
    let [source, target] = [source, target].map(|broker| {
        BTreeSet::from_iter(
            broker.listeners.iter().map(|listener| &*listener.protocol).filter(is_plugin),
        )
    });
    some_of(source.difference(&target)).map(|it| format!("the target has no listener for {it}"))
}

/// What the protocols beside AMQP 0-9-1 keep where no client of that can read it
pub(crate) fn of_protocol_state(source: &Overview) -> impl Iterator<Item = String> {
    let kept = [
        ("mqtt", "MQTT's retained messages"),
        ("stream", "the stream protocol's stored offsets and publishers' ids"),
    ];
    let in_use = kept
        .into_iter()
        .filter(|(name, _)| source.listeners.iter().any(|it| it.protocol.contains(name)));
    in_use.map(|(_, what)| format!("{what} are not copied"))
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
