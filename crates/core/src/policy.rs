//! Policies: arguments that an operator gives to every queue or exchange whose name matches.

use std::cmp::Reverse;
use std::sync::Arc;

use arneb_amqp::TableBuf;
use serde::{Deserialize, Serialize};

use crate::arguments::{Rule, stricter};
use crate::{AppliedPolicy, Pattern, QueueType};

/// Who sets a policy. A queue gets the best match of each kind
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PolicyKind {
    /// A policymaker
    Regular,
    /// An administrator, to cap what the others allow
    Operator,
}

/// What a policy is for
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the variants are the values of `apply-to`")]
pub enum ApplyTo {
    #[default]
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

/// A policy as it was given
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicySpec {
    /// Regular or operator
    pub kind: PolicyKind,
    /// Unique within its kind and vhost
    pub name: Box<str>,
    /// Which names it applies to
    pub pattern: Pattern,
    /// Which kind of thing it applies to
    pub apply_to: ApplyTo,
    /// Of several that match, the highest wins
    pub priority: i64,
    /// The arguments, without their `x-`
    pub definition: TableBuf,
}

/// A [`PolicySpec`] whose definition has been checked
#[derive(Clone, Debug, PartialEq)]
pub struct Policy(pub(crate) Arc<PolicySpec>);

/// Why a policy's definition is refused
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PolicyError {
    /// It has no key
    #[error("no policy provided")]
    Empty,
    /// Such as `ha-mode`, which RabbitMQ 4 refuses too, or `federation-upstream`
    #[error("'{0}' is not a recognised setting for this kind of policy")]
    UnknownKey(String),
    /// A known key has a value that its argument could not have
    #[error("invalid value for '{key}': {fault}")]
    BadValue {
        /// The key
        key: &'static str,
        /// What is wrong
        fault: String,
    },
}

/// Each key, its rule, and whether an operator policy may have it
const KEYS: &[(&str, Rule, bool)] = &[
    ("alternate-exchange", Rule::Name, false),
    ("consumer-timeout", Rule::Count, false),
    ("dead-letter-exchange", Rule::Name, false),
    ("dead-letter-routing-key", Rule::Name, false),
    ("dead-letter-strategy", Rule::Strategy, false),
    ("delivery-limit", Rule::Integer, true),
    ("expires", Rule::Expires, true),
    ("initial-cluster-size", Rule::Positive, false),
    ("max-age", Rule::Age, false),
    ("max-in-memory-bytes", Rule::Count, true),
    ("max-in-memory-length", Rule::Count, true),
    ("max-length", Rule::Count, true),
    ("max-length-bytes", Rule::Count, true),
    ("message-ttl", Rule::Ttl, true),
    ("overflow", Rule::Overflow, true),
    ("queue-leader-locator", Rule::Locator, false),
    ("queue-master-locator", Rule::Name, false),
    ("queue-mode", Rule::Mode, false),
    ("queue-version", Rule::Version, true),
    ("stream-filter-size-bytes", Rule::Positive, false),
    ("stream-max-segment-size-bytes", Rule::Count, false),
    ("target-group-size", Rule::Positive, true),
];

impl Policy {
    /// Checks the definition
    pub fn new(spec: PolicySpec) -> Result<Self, PolicyError> {
        let definition = spec.definition.as_table();
        if definition.is_empty() {
            return Err(PolicyError::Empty);
        }
        for (given, value) in definition.iter() {
            let &(key, rule, _) = KEYS
                .iter()
                .filter(|&&(.., for_operators)| for_operators || spec.kind == PolicyKind::Regular)
                .find(|(key, ..)| key.as_bytes() == given)
                .ok_or_else(|| PolicyError::UnknownKey(String::from_utf8_lossy(given).into()))?;
            rule.check(value).map_err(|fault| PolicyError::BadValue { key, fault })?;
        }
        Ok(Self(Arc::new(spec)))
    }
}

/// The policies of one vhost, best first
#[derive(Default)]
pub(crate) struct Policies(Vec<Arc<PolicySpec>>);

impl Policies {
    pub(crate) fn all(&self) -> &[Arc<PolicySpec>] {
        &self.0
    }

    pub(crate) fn set(&mut self, policy: Arc<PolicySpec>) {
        self.clear(policy.kind, &policy.name);
        self.0.push(policy);
        self.0.sort_by(|a, b| (Reverse(a.priority), &a.name).cmp(&(Reverse(b.priority), &b.name)));
    }

    /// Returns whether there was one
    pub(crate) fn clear(&mut self, kind: PolicyKind, name: &str) -> bool {
        self.0.extract_if(.., |policy| policy.kind == kind && &*policy.name == name).count() > 0
    }

    /// What applies to a queue of type `queue`, or to an exchange if that is `None`
    pub(crate) fn apply(&self, name: &str, queue: Option<QueueType>) -> Option<Arc<AppliedPolicy>> {
        let fits = |policy: &PolicySpec| match policy.apply_to {
            ApplyTo::All => true,
            ApplyTo::Exchanges => queue.is_none(),
            ApplyTo::Queues => queue.is_some(),
            ApplyTo::ClassicQueues => queue == Some(QueueType::Classic),
            ApplyTo::QuorumQueues => queue == Some(QueueType::Quorum),
            ApplyTo::Streams => queue == Some(QueueType::Stream),
        };
        let best = |kind| {
            self.0
                .iter()
                .find(|policy| policy.kind == kind && fits(policy) && policy.pattern.is_match(name))
        };
        let (regular, operator) =
            (best(PolicyKind::Regular), queue.and_then(|_| best(PolicyKind::Operator)));
        regular.or(operator)?;

        let [first, second] = [operator, regular]
            .map(|policy| policy.map(|policy| policy.definition.as_table()).unwrap_or_default());
        let definition = KEYS
            .iter()
            .filter_map(|&(key, ..)| Some((key, stricter(first.get(key), second.get(key))?)));
        Some(Arc::new(AppliedPolicy {
            policy: regular.map(|policy| policy.name.clone()),
            operator_policy: operator.map(|policy| policy.name.clone()),
            definition: definition.collect(),
        }))
    }
}
