//! Tries declarations on an empty twin of a vhost, so that the vhost's own rules judge them.

use std::sync::Arc;
use std::task::Waker;

use arneb_auth::VhostSpec;
use arneb_core::{Binding, Config, ExchangeSpec, JournalPace, Policy, QueueSpec, Refusal, Vhost};

use crate::Engine;

/// A vhost's exchanges, queues and policies, with no message, client or disk
pub struct Rehearsal {
    twin: Vhost,
    /// Policies cannot make a declare fail, and a vhost that is not started matches them to nothing
    policies: Vhost,
}

impl Rehearsal {
    /// Copies the vhost that `spec` names, if it exists. This blocks
    pub fn new(engine: &Engine, spec: &VhostSpec) -> Self {
        let [mut twin, mut policies] =
            [(); 2].map(|()| Vhost::new(&spec.name, Config::default(), Arc::default()));
        twin.begin_turn(engine.shared().now(), JournalPace::KeepingUp);
        twin.start(true);
        // The vhost has accepted all these, so only its built-in exchanges are refused here.
        if let Some(vhost) = engine.vhost(&spec.name) {
            let owner = twin.connect(Waker::noop().clone());
            for exchange in vhost.exchanges() {
                _ = twin.declare_exchange(Arc::unwrap_or_clone(exchange.spec));
            }
            for queue in vhost.queues() {
                let is_server_named = queue.spec.name.starts_with("amq.");
                _ = twin.declare_queue(
                    Some(owner),
                    Arc::unwrap_or_clone(queue.spec),
                    is_server_named,
                );
            }
            let specs = vhost.policies().into_iter().map(Arc::unwrap_or_clone);
            _ = policies.set_policies(&Vec::from_iter(specs.flat_map(Policy::imported)));
        }
        twin.configure(Config { announces: false, ..engine.vhost_config(spec) });
        Self { twin, policies }
    }

    /// Sets a policy
    pub fn set_policy(&mut self, policy: Policy) -> Result<(), Refusal> {
        self.policies.set_policies(&[policy]).map(drop)
    }

    /// Declares an exchange
    pub fn declare_exchange(&mut self, spec: ExchangeSpec) -> Result<(), Refusal> {
        self.twin.declare_exchange(spec).map(drop)
    }

    /// Declares a queue
    pub fn declare_queue(&mut self, spec: QueueSpec) -> Result<(), Refusal> {
        self.twin.declare_queue(None, spec, false).map(drop)
    }

    /// Adds a binding
    pub fn bind(&mut self, binding: Binding) -> Result<(), Refusal> {
        self.twin.bind(None, binding).map(drop)
    }

    /// Whether there is an exchange of this name
    pub fn has_exchange(&self, name: &str) -> bool {
        self.twin.check_exchange(name).is_ok()
    }
}
