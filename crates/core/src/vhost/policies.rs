use std::sync::Arc;

use foldhash::HashSet;

use super::Vhost;
use crate::{Policy, PolicyKind, PolicySpec, Record, Refusal};

const POLICIES_MAX: usize = 10_000;

impl Vhost {
    /// The policies of both kinds, by descending priority
    pub fn policies(&self) -> &[Arc<PolicySpec>] {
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
        let mut names: HashSet<_> = self.policies().iter().map(|it| (it.kind, &it.name)).collect();
        for Policy(spec) in policies {
            if names.insert((spec.kind, &spec.name)) {
                super::check_limit(names.len() - 1, POLICIES_MAX, "policies in a vhost")?;
            }
        }
        let new_count = names.len() - self.policies().len();
        let mut has_changed = false;
        for Policy(spec) in policies {
            if !self.policies().contains(spec) {
                self.journal(true, || Record::SetPolicy(spec.clone()));
                self.policies.set(spec.clone());
                has_changed = true;
            }
        }
        if has_changed {
            self.apply_policies();
        }
        Ok(new_count)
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
