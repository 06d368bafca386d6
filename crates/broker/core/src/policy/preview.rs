//! What setting or clearing one policy would do, worked out on copies and with no lock.

use std::sync::Arc;

use serde::Serialize;

use super::{Policies, Policy, PolicyKind, PolicySpec};
use crate::arguments::{Overflow, Settings};
use crate::{AppliedPolicy, ExchangeInfo, QueueInfo, QueueType};

/// A vhost's policies as they would be after one change
pub struct PolicyPreview {
    kind: PolicyKind,
    name: Box<str>,
    new: Option<Arc<PolicySpec>>,
    after: Policies,
}

/// How the policy that is changed would apply to a queue or an exchange. The gravest comes first
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PolicyOutcome {
    /// It has the policy now, and would not
    Loses,
    /// It would get the policy
    Gains,
    /// It keeps the policy, with other settings
    Changes,
    /// Its name matches, but a key is not for its type, so it passes over the whole policy
    PassesOver,
}

/// What a change of policy would do to one queue or exchange
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PolicyEffect {
    /// Whether it would have the policy
    pub outcome: PolicyOutcome,
    /// The policy of the same kind that it would have
    pub policy: Option<Box<str>>,
    /// The key that is not for its type, if that is why it would not have the policy
    pub foreign_key: Option<String>,
    /// The ready messages that would be removed at once. For a limit in bytes it is an estimate
    pub removed_count: u64,
    /// Whether those would go to a dead-letter exchange
    pub are_dead_lettered: bool,
    /// Whether it is a stream that would keep its messages for less long
    pub ages_out_sooner: bool,
    /// Whether it would be deleted sooner than now, once it is unused
    pub expires_sooner: bool,
}

impl PolicyPreview {
    /// Puts `new` in the place of the policy that has this kind and name. `None` clears that
    pub fn new(
        current: &[Arc<PolicySpec>],
        kind: PolicyKind,
        name: &str,
        new: Option<Policy>,
    ) -> Self {
        let (mut after, new) = (Policies::default(), new.map(|it| it.0));
        current.iter().for_each(|policy| _ = after.set(policy));
        after.clear(kind, name);
        new.iter().for_each(|policy| _ = after.set(policy));
        Self { kind, name: name.into(), new, after }
    }

    /// `None` if it is not concerned
    pub fn effect_on_exchange(&self, exchange: &ExchangeInfo) -> Option<PolicyEffect> {
        let name = Some(&*exchange.spec.name).filter(|name| !name.is_empty())?;
        self.effect(exchange.policy.as_deref(), self.after.apply(name, None).as_deref(), None)
    }

    /// `None` if it is not concerned
    pub fn effect_on_queue(&self, queue: &QueueInfo) -> Option<PolicyEffect> {
        let QueueInfo { spec, kind, ready_count, ready_bytes, .. } = queue;
        let applied = self.after.apply(&spec.name, Some(*kind));
        let foreign_key = (self.new.as_ref())
            .filter(|it| it.is_meant_for(Some(*kind)) && it.pattern.is_match(&spec.name))
            .and_then(|it| it.key_foreign_to(*kind));
        let effect = self.effect(queue.policy.as_deref(), applied.as_deref(), foreign_key)?;
        let [before, after] = [queue.policy.as_deref(), applied.as_deref()]
            .map(|policy| Settings::new(*kind, spec.arguments.as_table(), policy));
        let is_lower =
            |new: Option<u64>, old: Option<u64>| new.unwrap_or(u64::MAX) < old.unwrap_or(u64::MAX);
        let excess = |have: u64, max: Option<u64>| max.map_or(0, |max| have.saturating_sub(max));
        let mean_bytes = (ready_bytes / (*ready_count).max(1)).max(1);
        let excess_count = excess(*ready_count, after.length_max)
            .max(excess(*ready_bytes, after.bytes_max).div_ceil(mean_bytes).min(*ready_count));
        let removes =
            after.overflow == Overflow::DropHead && effect.outcome != PolicyOutcome::PassesOver;
        Some(PolicyEffect {
            removed_count: if removes { excess_count } else { 0 },
            are_dead_lettered: after.dead_letter_exchange.is_some(),
            ages_out_sooner: *kind == QueueType::Stream
                && is_lower(after.age_max_ms, before.age_max_ms),
            expires_sooner: is_lower(after.expires_ms, before.expires_ms),
            ..effect
        })
    }

    fn effect(
        &self,
        before: Option<&AppliedPolicy>,
        after: Option<&AppliedPolicy>,
        foreign_key: Option<&[u8]>,
    ) -> Option<PolicyEffect> {
        let [old, policy] = [before, after].map(|applied| match self.kind {
            PolicyKind::Regular => applied?.policy.clone(),
            PolicyKind::Operator => applied?.operator_policy.clone(),
        });
        let outcome = match [&old, &policy].map(|it| it.as_ref() == Some(&self.name)) {
            [true, false] => PolicyOutcome::Loses,
            [false, true] => PolicyOutcome::Gains,
            [true, true] if before != after => PolicyOutcome::Changes,
            [false, false] if foreign_key.is_some() => PolicyOutcome::PassesOver,
            _ => return None,
        };
        Some(PolicyEffect {
            outcome,
            policy,
            foreign_key: foreign_key.map(|key| String::from_utf8_lossy(key).into()),
            removed_count: 0,
            are_dead_lettered: false,
            ages_out_sooner: false,
            expires_sooner: false,
        })
    }
}
