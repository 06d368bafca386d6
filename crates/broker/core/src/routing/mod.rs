//! Finds the bindings of one exchange that a message matches.

mod headers;
mod hops;
mod picker;
mod targets;
mod topic;
mod vocabulary;

use arneb_amqp::Table;
use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use crate::exchange::ExchangeKey;
use crate::queue::QueueKey;
use crate::{Binding, Message, Refusal};
use headers::HeadersRouter;
pub use hops::HopLimit;
use picker::Picker;
use targets::Targets;
use topic::TopicRouter;

/// The far end of a binding
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Target {
    Queue(QueueKey),
    Exchange(ExchangeKey),
}

/// Bindings by their exact key. A short one lies in the table itself, so finding it follows no pointer
#[derive(Debug, Default)]
pub(crate) struct KeyRouter(HashMap<SmallVec<[u8; 24]>, Targets>);

impl KeyRouter {
    fn bind(&mut self, key: &[u8], target: Target) {
        self.0.entry(key.into()).or_default().add(target);
    }

    fn unbind(&mut self, key: &[u8], target: Target) {
        let Some(targets) = self.0.get_mut(key) else { return };
        targets.remove(target);
        if targets.is_empty() {
            self.0.remove(key);
        }
    }

    #[inline]
    fn route(&self, key: &[u8], each: &mut impl FnMut(Target)) {
        if let Some(targets) = self.0.get(key) {
            targets.for_each(each);
        }
    }
}

#[derive(Debug)]
pub(crate) enum Router {
    Direct(KeyRouter),
    Fanout(Targets),
    /// A fanout of the messages that a federation link may take
    Upstream(Targets, Box<HopLimit>),
    Topic(Box<TopicRouter>),
    Headers(Box<HeadersRouter>),
    Picker(Box<Picker>),
}

impl Router {
    pub(crate) fn new(kind: &str, arguments: Table<'_>) -> Result<Self, Refusal> {
        Ok(match kind {
            "direct" => Self::Direct(KeyRouter::default()),
            "fanout" => Self::Fanout(Targets::default()),
            "topic" => Self::Topic(Box::default()),
            "headers" => Self::Headers(Box::default()),
            HopLimit::EXCHANGE_TYPE => {
                Self::Upstream(Targets::default(), HopLimit::from_arguments(arguments)?.into())
            }
            _ => match Picker::new(kind, arguments)? {
                Some(picker) => Self::Picker(picker.into()),
                None => return Err(Refusal::UnknownExchangeType(kind.into())),
            },
        })
    }

    pub(crate) fn bind(&mut self, binding: &Binding, target: Target) -> Result<(), Refusal> {
        let key = binding.routing_key.as_bytes();
        match self {
            Self::Direct(router) => router.bind(key, target),
            Self::Fanout(targets) | Self::Upstream(targets, _) => targets.add(target),
            Self::Topic(router) => router.bind(key, target),
            Self::Headers(router) => router.bind(&binding.arguments, target)?,
            Self::Picker(picker) => picker.bind(binding, target)?,
        }
        Ok(())
    }

    pub(crate) fn unbind(&mut self, binding: &Binding, target: Target) {
        let key = binding.routing_key.as_bytes();
        match self {
            Self::Direct(router) => router.unbind(key, target),
            Self::Fanout(targets) | Self::Upstream(targets, _) => targets.remove(target),
            Self::Topic(router) => router.unbind(key, target),
            Self::Headers(router) => router.unbind(&binding.arguments, target),
            Self::Picker(picker) => picker.unbind(binding, target),
        }
    }

    /// Calls `each` for every match; a target may come more than once
    ///
    /// Returns how many keys, patterns or conditions it looked at.
    #[inline]
    pub(crate) fn route(&mut self, message: &Message, each: &mut impl FnMut(Target)) -> usize {
        match self {
            Self::Direct(router) => for_each_key(message, |key| router.route(key, each)),
            Self::Fanout(targets) => {
                targets.for_each(each);
                0
            }
            Self::Upstream(targets, limit) => {
                if limit.admits(message.headers()) {
                    targets.for_each(each);
                }
                1
            }
            Self::Topic(router) => router.route(message, each),
            Self::Headers(router) => router.route(message.headers(), each),
            Self::Picker(picker) => picker.route(message, each),
        }
    }
}

/// Calls `each` once for every different key of a message, and returns how many there are
#[inline(always)]
pub(crate) fn for_each_key(message: &Message, mut each: impl FnMut(&[u8])) -> usize {
    each(message.routing_key());
    if message.has_copy_keys() { for_each_copy_key(message, &mut each) } else { 1 }
}

#[cold]
fn for_each_copy_key(message: &Message, each: &mut dyn FnMut(&[u8])) -> usize {
    let mut seen = HashSet::from_iter([message.routing_key()]);
    message.copy_keys().filter(|key| seen.insert(key)).for_each(each);
    seen.len()
}
