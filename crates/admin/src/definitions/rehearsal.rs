//! Tries an import's steps on an empty twin of a vhost, so that the vhost's own rules judge them.

use std::fmt;
use std::sync::Arc;
use std::task::Waker;

use arneb_broker::{Broker, VhostSpec};
use arneb_core::{
    Binding, Config, Destination, ExchangeSpec, Policy, PolicySpec, QueueSpec, Refusal, Vhost,
};
use foldhash::HashSet;

use crate::api::bindings::destination;
use crate::app::now;

const RESERVED_PREFIX: &str = "amq.";

/// One change inside a vhost
pub(super) enum Step {
    Policy(Policy),
    Exchange(ExchangeSpec),
    Queue(QueueSpec),
    Binding(Binding),
}

impl Step {
    pub(super) fn take(&self, vhost: &mut Vhost) -> Result<(), Refusal> {
        match self {
            Self::Policy(policy) => vhost.set_policy(policy.clone()).map(drop),
            Self::Exchange(spec) => vhost.declare_exchange(spec.clone()).map(drop),
            Self::Queue(spec) => vhost.declare_queue(None, spec.clone(), false).map(drop),
            Self::Binding(binding) => vhost.bind(None, binding.clone()).map(drop),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Policy(policy) => write!(f, "policy '{}'", policy.spec().name),
            Self::Exchange(spec) => write!(f, "exchange '{}'", spec.name),
            Self::Queue(spec) => write!(f, "queue '{}'", spec.name),
            Self::Binding(binding) => {
                let (kind, name) = destination(binding);
                write!(f, "the binding from '{}' to {kind} '{name}'", binding.source)
            }
        }
    }
}

pub(super) enum Verdict {
    Take,
    /// It is so in every vhost
    Needless,
    /// Arneb cannot honour it, and imports the rest
    Skip(String),
    /// The file is wrong
    Fault(Refusal),
}

pub(super) struct Rehearsal {
    twin: Vhost,
    /// Policies cannot make a declare fail, and a vhost that is not started matches them to nothing
    policies: Vhost,
    skipped: HashSet<Destination>,
}

impl Rehearsal {
    pub(super) fn new(broker: &Broker, spec: &VhostSpec) -> Self {
        let [mut twin, policies] = [(); 2].map(|()| Vhost::new(&spec.name, Config::default()));
        twin.begin_turn(now());
        twin.start(true);
        let mut rehearsal = Self { twin, policies, skipped: HashSet::default() };
        if let Some(host) = broker.host(&spec.name) {
            let turn = host.turn();
            let exchanges = turn.exchanges().map(|it| it.spec).collect();
            let queues = turn.queues().map(|it| it.spec).collect();
            let policies = turn.policies();
            drop(turn);
            rehearsal.copy(exchanges, queues, policies);
        }
        rehearsal.twin.configure(broker.vhost_config(spec));
        rehearsal
    }

    /// The vhost has accepted all these, so only its built-in exchanges are refused here
    fn copy(
        &mut self,
        exchanges: Vec<Arc<ExchangeSpec>>,
        queues: Vec<Arc<QueueSpec>>,
        policies: Vec<Arc<PolicySpec>>,
    ) {
        let owner = self.twin.connect(Waker::noop().clone());
        for spec in exchanges {
            _ = self.twin.declare_exchange(Arc::unwrap_or_clone(spec));
        }
        for spec in queues {
            let is_server_named = spec.name.starts_with(RESERVED_PREFIX);
            _ = self.twin.declare_queue(Some(owner), Arc::unwrap_or_clone(spec), is_server_named);
        }
        for policy in policies.into_iter().flat_map(|it| Policy::imported(Arc::unwrap_or_clone(it)))
        {
            _ = self.policies.set_policy(policy);
        }
    }

    /// `may_lack_ends` if the file's maker is known to leave out what some bindings need
    pub(super) fn judge(&mut self, step: &Step, may_lack_ends: bool) -> Verdict {
        let stage = if let Step::Policy(..) = step { &mut self.policies } else { &mut self.twin };
        let Err(refusal) = step.take(stage) else { return Verdict::Take };
        match (step, refusal) {
            (Step::Exchange(_), Refusal::DefaultExchange) => Verdict::Needless,
            (_, refusal @ (Refusal::Inequivalent { .. } | Refusal::Locked(_))) => {
                Verdict::Skip(format!("what exists is left as it is: {refusal}"))
            }
            (Step::Exchange(spec), Refusal::UnknownExchangeType(kind))
                if kind.starts_with("x-") =>
            {
                self.skipped.insert(Destination::Exchange(spec.name.clone()));
                Verdict::Skip(format!("Arneb has no exchange type '{kind}'"))
            }
            (_, Refusal::ReservedName { .. }) => Verdict::Skip("its name is reserved".into()),
            (Step::Binding(binding), Refusal::NotFound(missing)) if self.cannot_exist(binding) => {
                Verdict::Skip(format!("Arneb has no {missing}"))
            }
            (Step::Binding(_), Refusal::NotFound(missing)) if may_lack_ends => {
                Verdict::Skip(format!(
                    "the file has no {missing}; rabbitmqctl exports no internal exchange or exclusive queue"
                ))
            }
            (_, refusal) => Verdict::Fault(refusal),
        }
    }

    /// Whether an end was skipped, or is one of the other broker's own, such as `amq.rabbitmq.log`
    fn cannot_exist(&self, binding: &Binding) -> bool {
        [&Destination::Exchange(binding.source.clone()), &binding.destination].iter().any(|end| {
            let is_foreign = match end {
                Destination::Queue(name) => name.starts_with(RESERVED_PREFIX),
                Destination::Exchange(name) => {
                    name.starts_with(RESERVED_PREFIX) && self.twin.check_exchange(name).is_err()
                }
            };
            is_foreign || self.skipped.contains(*end)
        })
    }
}
