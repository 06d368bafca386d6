use std::sync::Arc;
use std::task::{Poll, ready};

use foldhash::HashSet;

use super::tasks::Task;
use super::{Phase, Vhost};
use crate::exchange::ExchangeKey;
use crate::queue::QueueKey;
use crate::{Policy, PolicyKind, PolicySpec, Record, Refusal};

const POLICIES_MAX: usize = 10_000;

/// What has yet to be matched against the policies since those changed
pub(super) struct PolicySweep {
    exchanges: Vec<ExchangeKey>,
    queues: Vec<QueueKey>,
}

impl Vhost {
    /// The policies of both kinds, by descending priority
    pub fn policies(&self) -> Vec<Arc<PolicySpec>> {
        self.policies.all()
    }

    /// Sets all or none, and only then applies them, so that none acts where another outranks it
    ///
    /// Returns how many are new. May leave a task.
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
            self.announce_policy_set(spec);
            has_changed |= is_change;
        }
        if has_changed {
            self.handle_policy_change();
        }
        Ok(new_count)
    }

    /// Removes a policy, from what exists too. Returns whether there was one. May leave a task
    pub fn clear_policy(&mut self, kind: PolicyKind, name: &str) -> bool {
        let existed = self.policies.clear(kind, name);
        if existed {
            self.journal(true, || Record::ClearPolicy { kind, name: name.into() });
            self.announce_policy_cleared(kind, name);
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

    /// Matches all that exists against the policies, if those have changed. May leave a task
    pub(super) fn apply_policies(&mut self) {
        if std::mem::take(&mut self.policies_are_stale) {
            let named = self.exchange_names.iter().filter(|(name, _)| !name.is_empty());
            let exchanges = named.map(|(_, &key)| key).collect();
            let queues = self.queue_names.values().copied().collect();
            self.begin_task(Task::ApplyPolicies(PolicySweep { exchanges, queues }));
            self.do_chores();
        }
    }

    pub(super) fn poll_policies(&mut self, sweep: &mut PolicySweep) -> Poll<()> {
        while !sweep.exchanges.is_empty() || !sweep.queues.is_empty() {
            ready!(self.poll_work());
            self.spend_work(self.work_of_policies());
            if let Some(key) = sweep.exchanges.pop() {
                let Some(exchange) = self.exchanges.get(key) else { continue };
                let policy = self.policies.apply(&exchange.spec.name, None);
                self.note_if_federated(key);
                self.exchanges[key].set_policy(policy);
                self.note_if_federated(key);
            } else if let Some(key) = sweep.queues.pop() {
                self.apply_policies_to(key);
            }
        }
        Poll::Ready(())
    }

    fn apply_policies_to(&mut self, key: QueueKey) {
        let Some(queue) = self.queues.get_mut(key) else { return };
        let policy = self.policies.apply(&queue.spec.name, Some(queue.kind));
        if policy != queue.policy {
            queue.set_policy(policy);
            // A new `expires` counts from now, and not from when the queue was last used.
            queue.used_at = self.now;
            self.review_federation(key, false);
            self.schedule(key);
        }
    }

    /// The work of matching one name against every policy
    pub(super) fn work_of_policies(&self) -> usize {
        4 * (1 + self.policies.len())
    }
}
