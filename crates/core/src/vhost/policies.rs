use std::sync::Arc;

use foldhash::HashSet;

use super::{Phase, Vhost};
use crate::{Policy, PolicyKind, PolicySpec, Record, Refusal};

const POLICIES_MAX: usize = 10_000;

impl Vhost {
    /// The policies of both kinds, by descending priority
    pub fn policies(&self) -> Vec<Arc<PolicySpec>> {
        self.policies.all()
    }

    /// Sets a policy, and applies it to what exists. Returns whether it is new
    pub fn set_policy(&mut self, policy: Policy) -> Result<bool, Refusal> {
        self.set_policies(&[policy]).map(|new_count| new_count > 0)
    }

    /// Sets all or none, and only then applies them, so that none acts where another outranks it
    ///
    /// Returns how many are new.
    pub fn set_policies(&mut self, policies: &[Policy]) -> Result<usize, Refusal> {
        let names: HashSet<_> = policies.iter().map(|Policy(it)| (it.kind, &it.name)).collect();
        let new_count =
            names.iter().filter(|(kind, name)| !self.policies.contains(*kind, name)).count();
        if self.policies.len() + new_count > POLICIES_MAX {
            return Err(Refusal::Limit { what: "policies in a vhost", max: POLICIES_MAX });
        }
        let mut has_changed = false;
        for Policy(spec) in policies {
            let is_change = self.policies.set(spec);
            self.journal(is_change, || Record::SetPolicy(spec.clone()));
            has_changed |= is_change;
        }
        if has_changed {
            self.handle_policy_change();
        }
        Ok(new_count)
    }

    /// Removes a policy, from what exists too. Returns whether there was one
    pub fn clear_policy(&mut self, kind: PolicyKind, name: &str) -> bool {
        let existed = self.policies.clear(kind, name);
        if existed {
            self.journal(true, || Record::ClearPolicy { kind, name: name.into() });
            self.handle_policy_change();
        }
        existed
    }

    /// In replay the matching is put off, or many policies would take the square of their number
    pub(super) fn handle_policy_change(&mut self) {
        self.policies_are_stale = true;
        if self.phase != Phase::Replaying {
            self.apply_policies();
        }
    }

    /// Matches all that exists against the policies, if those have changed
    pub(super) fn apply_policies(&mut self) {
        if !std::mem::take(&mut self.policies_are_stale) {
            return;
        }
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
