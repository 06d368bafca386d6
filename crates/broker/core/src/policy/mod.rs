//! Policies: arguments that an operator gives to every queue or exchange whose name matches.

mod preview;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use arneb_amqp::{Table, TableBuf};
use serde::{Deserialize, Serialize};

use crate::arguments::{Rule, stricter};
use crate::{AppliedPolicy, Pattern, QueueType};
pub use preview::{PolicyEffect, PolicyOutcome, PolicyPreview};

/// Who sets a policy. A queue gets the best match of each kind
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
#[derive(Clone, Debug, PartialEq)]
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
    /// Such as `ha-mode`, which RabbitMQ 4 refuses too
    #[error("'{0}' is not a recognised setting for this kind of policy")]
    UnknownKey(String),
    /// It names its upstreams in more than one way
    #[error(
        "cannot specify federation-upstream, federation-upstream-set or federation-upstream-pattern together"
    )]
    SeveralFederations,
    /// A known key has a value that its argument could not have
    #[error("invalid value for '{key}': {fault}")]
    BadValue {
        /// The key
        key: &'static str,
        /// What is wrong
        fault: String,
    },
}

/// How a policy names the upstreams of what it federates
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Federation<'a> {
    /// The upstream of this name
    Upstream(&'a str),
    /// Those of this set; `all` has every one
    Set(&'a str),
    /// Those whose names match this regular expression
    Pattern(&'a str),
}

impl<'a> Federation<'a> {
    const UPSTREAM: &'static str = "federation-upstream";
    const SET: &'static str = "federation-upstream-set";
    const PATTERN: &'static str = "federation-upstream-pattern";

    /// What `policy` says, if it federates
    pub fn of(policy: Option<&'a AppliedPolicy>) -> Option<Self> {
        Self::all_in(policy?.definition.as_table()).next()
    }

    fn all_in(definition: Table<'a>) -> impl Iterator<Item = Self> {
        let text = |key| definition.get(key)?.as_str();
        let (upstream, set, pattern) = (text(Self::UPSTREAM), text(Self::SET), text(Self::PATTERN));
        [upstream.map(Self::Upstream), set.map(Self::Set), pattern.map(Self::Pattern)]
            .into_iter()
            .flatten()
    }
}

/// One key of a definition
struct Key {
    name: &'static str,
    rule: Rule,
    /// Whether an operator policy may have it
    for_operators: bool,
    /// As in RabbitMQ, a queue of any other type passes over the whole policy
    queue_types: &'static [QueueType],
}

const KEYS: &[Key] = {
    use QueueType::{Classic, Quorum, Stream};
    const ANY: &[QueueType] = &QueueType::ALL;
    const fn regular(name: &'static str, rule: Rule, queue_types: &'static [QueueType]) -> Key {
        Key { name, rule, for_operators: false, queue_types }
    }
    const fn operator(name: &'static str, rule: Rule, queue_types: &'static [QueueType]) -> Key {
        Key { name, rule, for_operators: true, queue_types }
    }
    &[
        regular("alternate-exchange", Rule::Name, ANY),
        regular("cache-ttl", Rule::Expires, ANY),
        regular("consumer-timeout", Rule::Count, ANY),
        regular("dead-letter-exchange", Rule::Name, &[Classic, Quorum]),
        regular("dead-letter-routing-key", Rule::Name, &[Classic, Quorum]),
        regular("dead-letter-strategy", Rule::Strategy, &[Quorum]),
        regular("delayed-retry-max", Rule::Expires, &[Quorum]),
        regular("delayed-retry-min", Rule::Expires, &[Quorum]),
        regular("delayed-retry-type", Rule::RetryType, &[Quorum]),
        operator("delivery-limit", Rule::Integer, &[Quorum]),
        operator("expires", Rule::Positive, &[Classic, Quorum]),
        regular(Federation::UPSTREAM, Rule::Name, ANY),
        regular(Federation::PATTERN, Rule::Name, ANY),
        regular(Federation::SET, Rule::Name, ANY),
        regular("initial-cluster-size", Rule::Count, &[Stream]),
        regular("max-age", Rule::Age, &[Stream]),
        operator("max-in-memory-bytes", Rule::Count, &[Quorum]),
        operator("max-in-memory-length", Rule::Count, &[Quorum]),
        operator("max-length", Rule::Count, &[Classic, Quorum]),
        operator("max-length-bytes", Rule::Count, ANY),
        regular("message-deduplication", Rule::Bool, ANY),
        operator("message-ttl", Rule::Count, &[Classic, Quorum]),
        operator("overflow", Rule::Overflow, &[Classic, Quorum]),
        regular("queue-leader-locator", Rule::Locator, ANY),
        regular("queue-master-locator", Rule::MasterLocator, &[Classic]),
        regular("queue-mode", Rule::Mode, &[Classic]),
        operator("queue-version", Rule::Version, ANY),
        regular("stream-filter-size-bytes", Rule::FilterSize, ANY),
        regular("stream-max-segment-size-bytes", Rule::SegmentSize, &[Stream]),
        operator("target-group-size", Rule::Positive, &[Quorum]),
    ]
};

/// How the keys of features that Arneb lacks begin, and the queue types that RabbitMQ has them for
///
/// They switch nothing on. An import keeps them, since they still decide which policy a queue gets.
const FOREIGN_KEYS: &[(&str, &[QueueType])] = &[
    ("ha-", &[QueueType::Classic]),
    ("routing-key", &QueueType::ALL),
    ("shards-per-node", &QueueType::ALL),
];

/// The queue types that a key is for, if it is one of [`FOREIGN_KEYS`]
fn foreign_queue_types(name: &[u8]) -> Option<&'static [QueueType]> {
    let found = FOREIGN_KEYS.iter().find(|(start, _)| name.starts_with(start.as_bytes()));
    found.map(|&(_, queue_types)| queue_types)
}

impl Key {
    fn find(name: &[u8]) -> Option<&'static Self> {
        KEYS.iter().find(|key| key.name.as_bytes() == name)
    }
}

impl PolicySpec {
    /// Whether it is for a queue of type `queue`, or for an exchange if that is `None`
    pub fn fits(&self, queue: Option<QueueType>) -> bool {
        self.is_meant_for(queue) && queue.is_none_or(|kind| self.key_foreign_to(kind).is_none())
    }

    /// As [`Self::fits`], by `apply_to` alone
    fn is_meant_for(&self, queue: Option<QueueType>) -> bool {
        let Some(kind) = queue else {
            return matches!(self.apply_to, ApplyTo::All | ApplyTo::Exchanges);
        };
        match self.apply_to {
            ApplyTo::All | ApplyTo::Queues => true,
            ApplyTo::Exchanges => false,
            ApplyTo::ClassicQueues => kind == QueueType::Classic,
            ApplyTo::QuorumQueues => kind == QueueType::Quorum,
            ApplyTo::Streams => kind == QueueType::Stream,
        }
    }

    /// The first of its keys that a queue of this type does not have
    fn key_foreign_to(&self, kind: QueueType) -> Option<&[u8]> {
        self.definition.as_table().iter().map(|(name, _)| name).find(|name| {
            let types =
                Key::find(name).map(|key| key.queue_types).or_else(|| foreign_queue_types(name));
            types.is_some_and(|types| !types.contains(&kind))
        })
    }

    /// Its keys of mirroring and sharding, which only [`Policy::imported`] takes
    pub fn foreign_keys(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let names = self.definition.as_table().iter().map(|(name, _)| name);
        names.filter(|name| foreign_queue_types(name).is_some()).map(String::from_utf8_lossy)
    }
}

impl Policy {
    /// Checks the definition
    pub fn new(spec: PolicySpec) -> Result<Self, PolicyError> {
        if let Some(key) = spec.foreign_keys().next() {
            return Err(PolicyError::UnknownKey(key.into()));
        }
        Self::imported(spec)
    }

    /// Like [`Self::new`], for another broker's policy, which may have [foreign keys](PolicySpec::foreign_keys)
    pub fn imported(spec: PolicySpec) -> Result<Self, PolicyError> {
        let definition = spec.definition.as_table();
        if definition.is_empty() {
            return Err(PolicyError::Empty);
        }
        for (given, value) in definition.iter().filter(|it| foreign_queue_types(it.0).is_none()) {
            let key = Key::find(given)
                .filter(|key| key.for_operators || spec.kind == PolicyKind::Regular)
                .ok_or_else(|| PolicyError::UnknownKey(String::from_utf8_lossy(given).into()))?;
            key.rule
                .check(value)
                .map_err(|fault| format!("{fault}; it must be {}", key.rule.describe()))
                .map_err(|fault| PolicyError::BadValue { key: key.name, fault })?;
        }
        match Vec::from_iter(Federation::all_in(definition))[..] {
            [_, _, ..] => return Err(PolicyError::SeveralFederations),
            [Federation::Pattern(source)] => {
                let (key, fault) = (Federation::PATTERN, Pattern::new(source).err());
                fault.map_or(Ok(()), |it| {
                    Err(PolicyError::BadValue { key, fault: it.to_string() })
                })?
            }
            _ => {}
        }
        Ok(Self(Arc::new(spec)))
    }

    /// As it was given
    pub fn spec(&self) -> &PolicySpec {
        &self.0
    }
}

/// The policies of one vhost
#[derive(Default)]
pub(crate) struct Policies(BTreeMap<(PolicyKind, Box<str>), Arc<PolicySpec>>);

impl Policies {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Best first
    pub(crate) fn all(&self) -> Vec<Arc<PolicySpec>> {
        let mut all: Vec<_> = self.0.values().cloned().collect();
        all.sort_by_key(|policy| Reverse(policy.priority));
        all
    }

    pub(crate) fn contains(&self, kind: PolicyKind, name: &str) -> bool {
        self.0.contains_key(&(kind, name.into()))
    }

    /// Returns whether that changed anything
    pub(crate) fn set(&mut self, policy: &Arc<PolicySpec>) -> bool {
        self.0.insert((policy.kind, policy.name.clone()), policy.clone()).as_ref() != Some(policy)
    }

    /// Returns whether there was one
    pub(crate) fn clear(&mut self, kind: PolicyKind, name: &str) -> bool {
        self.0.remove(&(kind, name.into())).is_some()
    }

    /// What applies to a queue of type `queue`, or to an exchange if that is `None`
    pub(crate) fn apply(&self, name: &str, queue: Option<QueueType>) -> Option<Arc<AppliedPolicy>> {
        let best = |kind| {
            let matches = self.0.values().filter(|policy| {
                policy.kind == kind && policy.pattern.is_match(name) && policy.fits(queue)
            });
            matches.min_by_key(|policy| Reverse(policy.priority))
        };
        let (regular, operator) =
            (best(PolicyKind::Regular), queue.and_then(|_| best(PolicyKind::Operator)));
        regular.or(operator)?;

        let [first, second] = [operator, regular]
            .map(|policy| policy.map(|policy| policy.definition.as_table()).unwrap_or_default());
        let definition = KEYS.iter().filter_map(|&Key { name: key, .. }| {
            Some((key, stricter(first.get(key), second.get(key))?))
        });
        Some(Arc::new(AppliedPolicy {
            policy: regular.map(|policy| policy.name.clone()),
            operator_policy: operator.map(|policy| policy.name.clone()),
            definition: definition.collect(),
        }))
    }
}
