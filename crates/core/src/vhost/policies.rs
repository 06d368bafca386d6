use std::sync::Arc;

use super::Vhost;
use crate::{Policy, PolicyKind, PolicySpec, Record, Refusal};

const POLICIES_MAX: usize = 10_000;

impl Vhost {
    /// The policies of both kinds, by descending priority
    pub fn policies(&self) -> &[Arc<PolicySpec>] {
        self.policies.all()
    }

    /// Sets a policy, and applies it to what exists. Returns whether it is new
    pub fn set_policy(&mut self, Policy(spec): Policy) -> Result<bool, Refusal> {
        if self.policies().contains(&spec) {
            return Ok(false);
        }
        if !self.policies().iter().any(|other| (other.kind, &other.name) == (spec.kind, &spec.name))
        {
            super::check_limit(self.policies().len(), POLICIES_MAX, "policies in a vhost")?;
        }
        self.journal(true, || Record::SetPolicy(spec.clone()));
        let replaced = self.policies.set(spec);
        self.apply_policies();
        Ok(!replaced)
    }

    /// Removes a policy, from what exists too. Returns whether there was one
    pub fn clear_policy(&mut self, kind: PolicyKind, name: &str) -> bool {
        let existed = self.policies.clear(kind, name);
        if existed {
            self.journal(true, || Record::ClearPolicy { kind, name: name.into() });
            self.apply_policies();
        }
        existed
    }

    pub(super) fn apply_policies(&mut self) {
        for exchange in
            self.exchanges.values_mut().filter(|exchange| !exchange.spec.name.is_empty())
        {
            exchange.set_policy(self.policies.apply(&exchange.spec.name, None));
        }
        for key in self.queue_names.values().copied().collect::<Vec<_>>() {
            let queue = &mut self.queues[key];
            let policy = self.policies.apply(&queue.spec.name, Some(queue.kind));
            if policy != queue.policy {
                queue.set_policy(policy);
                // A new `expires` counts from now, and not from when the queue was last used.
                queue.used_at = self.now;
                self.schedule(key);
            }
        }
        self.do_chores();
    }
}
