//! The exchanges that give each message to one of their bindings.

use arneb_amqp::{Table, Value};

use super::Target;
use crate::arguments::{same, show};
use crate::digest::digest;
use crate::{Binding, Destination, Message, Refusal};

/// A consistent hash looks at every binding for each message
const BINDINGS_MAX: usize = 10_000;

/// What a consistent hash is taken of
#[derive(Debug)]
enum Subject {
    RoutingKey,
    Header(Box<str>),
    CorrelationId,
    MessageId,
    Timestamp,
}

#[derive(Debug)]
enum Method {
    /// Rendezvous hashing: each binding draws a lot from the subject and its own seed, and the best
    /// lot wins. So a binding that comes or goes moves no key between two others
    Consistent(Subject),
    Modulus,
    Random {
        draw_count: u64,
        takes_keys: bool,
    },
}

/// One binding. The order of the fields is that of [`Picker::members`]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Member {
    weight: u32,
    /// From the name of the destination, which is all that a restart or a failover keeps
    seed: u64,
    target: Target,
}

#[derive(Debug)]
pub(crate) struct Picker {
    method: Method,
    /// Sorted, with repeats
    members: Vec<Member>,
}

impl Picker {
    /// `None` for any other type of exchange
    pub(super) fn new(kind: &str, arguments: Table<'_>) -> Result<Option<Self>, Refusal> {
        let method = match kind {
            "x-consistent-hash" => Method::Consistent(Subject::new(arguments)?),
            "x-modulus-hash" => Method::Modulus,
            "x-random" => Method::Random { draw_count: 0, takes_keys: true },
            // Every node has every queue, so all are local.
            "x-local-random" => Method::Random { draw_count: 0, takes_keys: false },
            _ => return Ok(None),
        };
        Ok(Some(Self { method, members: Vec::new() }))
    }

    pub(super) fn bind(&mut self, binding: &Binding, target: Target) -> Result<(), Refusal> {
        let member = self.member(binding, target)?;
        if self.members.len() >= BINDINGS_MAX {
            let what = "bindings of a hashing or random exchange";
            return Err(Refusal::Limit { what, max: BINDINGS_MAX });
        }
        self.members.insert(self.members.partition_point(|&other| other <= member), member);
        Ok(())
    }

    pub(super) fn unbind(&mut self, binding: &Binding, target: Target) {
        if let Ok(member) = self.member(binding, target)
            && let Ok(at) = self.members.binary_search(&member)
        {
            self.members.remove(at);
        }
    }

    fn member(&self, binding: &Binding, target: Target) -> Result<Member, Refusal> {
        let key = &binding.routing_key;
        let weight = match self.method {
            Method::Consistent(_) => match key.parse::<i64>() {
                Ok(weight @ 1..) => weight.try_into().unwrap_or(u32::MAX),
                Ok(_) => return Err(Refusal::WeightNotPositive),
                Err(_) => return Err(Refusal::WeightNotInteger(key.clone())),
            },
            Method::Random { takes_keys: false, .. } if !key.is_empty() => {
                return Err(Refusal::BindingKeyNotEmpty(key.clone()));
            }
            Method::Modulus | Method::Random { .. } => 1,
        };
        let seed = match &binding.destination {
            Destination::Queue(name) => digest((**name).into()) as u64,
            Destination::Exchange(name) => !digest((**name).into()) as u64,
        };
        Ok(Member { weight, seed, target })
    }

    /// Returns how many bindings it has looked at
    pub(super) fn route(&mut self, message: &Message, each: &mut impl FnMut(Target)) -> usize {
        let number = match &mut self.method {
            Method::Consistent(subject) => {
                let hash = subject.hash(message);
                self.best_lot(hash).into_iter().for_each(each);
                return self.members.len();
            }
            Method::Modulus => Subject::RoutingKey.hash(message),
            Method::Random { draw_count, .. } => {
                *draw_count += 1;
                scramble(*draw_count)
            }
        };
        if let Some(at) = number.checked_rem(self.members.len() as u64) {
            each(self.members[at as usize].target);
        }
        1
    }

    fn best_lot(&self, hash: u64) -> Option<Target> {
        // Among equal weights the highest lot wins, so one logarithm for each weight is enough.
        let groups = self.members.chunk_by(|a, b| a.weight == b.weight);
        let scores = groups.filter_map(|group| {
            let lots = group.iter().map(|member| (scramble(hash ^ member.seed), member));
            let (lot, member) = lots.max_by_key(|&(lot, _)| lot)?;
            let fraction = ((lot >> 12) as f64 + 0.5) / (1u64 << 52) as f64;
            Some((f64::from(member.weight) / -fraction.ln(), member.target))
        });
        scores.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, target)| target)
    }
}

/// SplitMix64's output for the state `n`
fn scramble(n: u64) -> u64 {
    let n = n.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let n = (n ^ n >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let n = (n ^ n >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    n ^ n >> 31
}

impl Subject {
    fn new(arguments: Table<'_>) -> Result<Self, Refusal> {
        let is = |property, name: &str| same(property, name.into());
        Ok(match (arguments.get("hash-header"), arguments.get("hash-property")) {
            (None, None) => Self::RoutingKey,
            (Some(header), None) => Self::Header(show(header).into()),
            (None, Some(property)) if is(property, "correlation_id") => Self::CorrelationId,
            (None, Some(property)) if is(property, "message_id") => Self::MessageId,
            (None, Some(property)) if is(property, "timestamp") => Self::Timestamp,
            (None, Some(property)) => return Err(Refusal::BadHashProperty(show(property))),
            (Some(_), Some(_)) => return Err(Refusal::TwoHashSubjects),
        })
    }

    /// All messages that lack the subject have one hash, as in RabbitMQ
    fn hash(&self, message: &Message) -> u64 {
        let value = match self {
            Self::RoutingKey => Some(Value::String(message.routing_key())),
            Self::Header(name) => message.headers().get(&**name),
            Self::CorrelationId => message.properties().correlation_id.map(Value::String),
            Self::MessageId => message.properties().message_id.map(Value::String),
            Self::Timestamp => message.properties().timestamp.map(Value::Timestamp),
        };
        value.map_or(0, |value| digest(value) as u64)
    }
}
