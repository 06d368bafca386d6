//! Tries an import's steps on an empty twin of a vhost, so that the vhost's own rules judge them.

use std::fmt;

use arneb_auth::VhostSpec;
use arneb_core::{Binding, Destination, ExchangeSpec, Policy, QueueSpec, Refusal};
use arneb_engine::{Engine, Request};
use foldhash::HashSet;

use crate::api::bindings::destination;

const RESERVED_PREFIX: &str = "amq.";

/// One change inside a vhost
pub(super) enum Step {
    Policy(Policy),
    Exchange(ExchangeSpec),
    Queue(QueueSpec),
    Binding(Binding),
}

impl From<Step> for Request {
    fn from(step: Step) -> Self {
        match step {
            Step::Policy(policy) => Self::SetPolicies(vec![policy]),
            Step::Exchange(spec) => Self::DeclareExchange(spec),
            Step::Queue(spec) => Self::DeclareQueue { spec, server_named: false },
            Step::Binding(binding) => Self::Bind(binding),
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
    twin: arneb_engine::Rehearsal,
    skipped: HashSet<Destination>,
}

impl Rehearsal {
    pub(super) fn new(engine: &Engine, spec: &VhostSpec) -> Self {
        Self { twin: arneb_engine::Rehearsal::new(engine, spec), skipped: HashSet::default() }
    }

    /// `may_lack_ends` if the file's maker is known to leave out what some bindings need
    pub(super) fn judge(&mut self, step: &Step, may_lack_ends: bool) -> Verdict {
        let tried = match step {
            Step::Policy(policy) => self.twin.set_policy(policy.clone()),
            Step::Exchange(spec) => self.twin.declare_exchange(spec.clone()),
            Step::Queue(spec) => self.twin.declare_queue(spec.clone()),
            Step::Binding(binding) => self.twin.bind(binding.clone()),
        };
        let Err(refusal) = tried else { return Verdict::Take };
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
                    name.starts_with(RESERVED_PREFIX) && !self.twin.has_exchange(name)
                }
            };
            is_foreign || self.skipped.contains(*end)
        })
    }
}
