//! Policies of equal priority that match the same queue.
//!
//! RabbitMQ gives the queue any one of them and its export does not say which, so an import cannot
//! promise to make the same choice.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use arneb_core::{PolicyKind, QueueType};

use super::rehearsal::Step;

/// A warning for each pair of policies that tie for a queue, among one vhost's steps
pub(super) fn find(vhost: &str, default: QueueType, steps: &[Step]) -> Vec<String> {
    let mut policies = Vec::from_iter(steps.iter().filter_map(|step| match step {
        Step::Policy(policy) => Some(policy.spec()),
        _ => None,
    }));
    policies.sort_by_key(|policy| (Reverse(policy.priority), &policy.name));
    let mut ties = BTreeMap::new();
    for step in steps {
        let Step::Queue(queue) = step else { continue };
        let queue_type = queue.declared_type(default);
        for kind in [PolicyKind::Regular, PolicyKind::Operator] {
            let mut matches = policies.iter().filter(|policy| {
                policy.kind == kind
                    && policy.fits(queue_type)
                    && policy.pattern.is_match(&queue.name)
            });
            let Some(best) = matches.next() else { continue };
            let mut equals = matches.take_while(|other| other.priority == best.priority);
            if let Some(other) = equals.find(|other| other.definition != best.definition) {
                ties.entry((&best.name, &other.name)).or_insert(&queue.name);
            }
        }
    }
    let warn = |((best, other), queue)| {
        format!(
            "queue '{queue}' in vhost '{vhost}' gets policy '{best}', but RabbitMQ may have given it '{other}', which has the same priority"
        )
    };
    ties.into_iter().map(warn).collect()
}
