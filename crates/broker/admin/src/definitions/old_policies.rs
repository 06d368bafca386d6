//! Policies from a release of RabbitMQ that gave them to other types of queue than Arneb would.
//!
//! A queue passes over a policy that has any key which is not for its type, and a few keys have
//! changed their types. Such a policy is split into one for each type that it reached.

use arneb_amqp::{TableBuf, Value};
use arneb_core::{ApplyTo, PolicyKind, PolicySpec, QueueType};

use super::file::Release;

/// A key, a queue type, and the first release that treats the pair as Arneb does
type Change = (&'static str, QueueType, Release);

/// Before that release, such a queue passed over a policy with the key
const GAINED: &[Change] = &[
    ("message-ttl", QueueType::Quorum, (3, 10)),
    ("queue-leader-locator", QueueType::Quorum, (3, 10)),
    ("queue-leader-locator", QueueType::Classic, (4, 0)),
];

/// Before that release, such a queue took the policy and ignored the key
const LOST: &[Change] = &[
    ("max-in-memory-bytes", QueueType::Classic, (3, 12)),
    ("max-in-memory-length", QueueType::Classic, (3, 12)),
];

/// All that a policy can be for. `None` is an exchange
const TARGETS: [(Option<QueueType>, ApplyTo, &str); 4] = [
    (Some(QueueType::Classic), ApplyTo::ClassicQueues, "classic queues"),
    (Some(QueueType::Quorum), ApplyTo::QuorumQueues, "quorum queues"),
    (Some(QueueType::Stream), ApplyTo::Streams, "streams"),
    (None, ApplyTo::Exchanges, "exchanges"),
];

/// The policies that reach in Arneb what `policy` reached in `release`, each with words for that
///
/// The first has the name of `policy`. `None` if that does so as it is.
pub(super) fn split(
    policy: &PolicySpec,
    release: Release,
) -> Option<Vec<(PolicySpec, &'static str)>> {
    let (mut parts, mut differs) = (Vec::new(), false);
    for (queue, apply_to, words) in TARGETS {
        // No exchange gets an operator policy.
        if queue.is_none() && policy.kind == PolicyKind::Operator {
            continue;
        }
        let part = as_it_reached(policy, queue, release);
        differs |= part.is_some() != policy.fits(queue);
        if let Some(part) = part {
            let name = match parts.is_empty() {
                true => part.name,
                false => format!("{} ({words})", part.name).into(),
            };
            parts.push((PolicySpec { name, apply_to, ..part }, words));
        }
    }
    differs.then_some(parts)
}

/// The policy less the keys that `queue` ignored in `release`, unless `queue` passed over it there
fn as_it_reached(
    policy: &PolicySpec,
    queue: Option<QueueType>,
    release: Release,
) -> Option<PolicySpec> {
    let is_among = |changes: &[Change], name: &[u8]| {
        changes.iter().any(|&(key, kind, since)| {
            key.as_bytes() == name && Some(kind) == queue && release < since
        })
    };
    let given = policy.definition.as_table();
    if given.iter().any(|(name, _)| is_among(GAINED, name)) {
        return None;
    }
    let mut definition: TableBuf = given.iter().filter(|it| !is_among(LOST, it.0)).collect();
    if definition.as_table().is_empty() {
        // It has to go on outranking other policies, so it needs a key, and this one does nothing.
        definition.push("queue-version", Value::I64(2));
    }
    Some(PolicySpec { definition, ..policy.clone() }).filter(|it| it.fits(queue))
}
