//! A session's subscriptions, and the queues and bindings that hold them.

use std::sync::Arc;

use arneb_amqp::{TableBuf, Value};
use arneb_core::{Binding, ConsumerSpec, Destination, QueueSpec};
use arneb_engine::Request;
use arneb_session::Context;

use super::{CHANNEL, Open};
use crate::packet::Options;
use crate::topic::{self, SHARE};

/// RabbitMQ's name for a binding's argument
const OPTIONS: &str = "x-mqtt-subscription-opts";
/// A binding's argument with its filter, if that has a dot or a star and so is not what its key tells
const FILTER: &str = "x-mqtt-filter";
/// A subscriber of QoS 0 that falls so far behind loses the oldest, and cannot fill the disk
const AT_MOST_ONCE_BYTES_MAX: i64 = 256 << 20;
/// The engine's limit
const EXPIRY_MS_MAX: u64 = 315_360_000_000;

/// Which of its two queues a session keeps a subscription in
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    AtMostOnce,
    /// QoS 1 and 2
    Acknowledged,
}

impl Lane {
    pub(super) const ALL: [Self; 2] = [Self::AtMostOnce, Self::Acknowledged];

    pub(super) fn of(options: Options) -> Self {
        Self::ALL[usize::from(options.qos > 0)]
    }

    /// The end of its queue's name, and its consumer's tag. A shared subscription's tag is its filter
    pub(super) fn name(self) -> &'static str {
        ["qos0", "qos1"][self as usize]
    }
}

pub(super) struct Subscription {
    /// With `$share/` and the group, if it is shared
    pub(super) filter: Box<str>,
    pub(super) options: Options,
    /// Of its binding, which are needed to remove that
    pub(super) arguments: TableBuf,
}

impl AsRef<str> for Subscription {
    fn as_ref(&self) -> &str {
        &self.filter
    }
}

#[derive(Default)]
pub(super) struct Subscriptions {
    /// In the order of their filters
    pub(super) all: Vec<Subscription>,
    /// Whether each lane's queue exists, and is being consumed
    has_queue: [bool; 2],
    /// Whether any has had an option for which each message must be matched against the filters
    pub(super) has_options: bool,
    pub(super) has_no_local: bool,
}

/// Whether the lane alone does not tell them
fn is_unusual(options: Options) -> bool {
    options.qos == 2 || options.no_local || options.retain_as_published || options.id > 0
}

impl Subscription {
    pub(super) fn new(filter: &str, options: Options) -> Self {
        let mut arguments = TableBuf::default();
        if filter.contains(['.', '*']) {
            arguments.push(FILTER, filter.into());
        }
        if is_unusual(options) {
            let mut table = TableBuf::from_iter(
                (options.id > 0).then_some(("id", Value::I64(options.id.into()))),
            );
            table.push("no-local", Value::Bool(options.no_local));
            table.push("qos", Value::U8(options.qos));
            table.push("retain-as-published", Value::Bool(options.retain_as_published));
            arguments.push(OPTIONS, Value::Table(table.as_table()));
        }
        Self { filter: filter.into(), options, arguments }
    }

    fn of_binding(lane: Lane, binding: &Binding) -> Self {
        let arguments = binding.arguments.as_table();
        let table = if let Some(Value::Table(table)) = arguments.get(OPTIONS) {
            table
        } else {
            Default::default()
        };
        let (number, flag) = (
            |name| table.get(name)?.as_integer(),
            |name| table.get(name) == Some(Value::Bool(true)),
        );
        let options = Options {
            qos: lane as u8 + u8::from(lane == Lane::Acknowledged && number("qos") == Some(2)),
            no_local: flag("no-local"),
            retain_as_published: flag("retain-as-published"),
            retain_handling: 0,
            id: number("id").map_or(0, |id| id as u32 & 0x0fff_ffff),
        };
        let filter = arguments.get(FILTER).and_then(Value::as_str).map(Into::into);
        let filter = filter.unwrap_or_else(|| topic::from_pattern(&binding.routing_key));
        Self { filter, options, arguments: binding.arguments.clone() }
    }
}

impl Subscriptions {
    fn position(&self, filter: &str) -> Result<usize, usize> {
        self.all.binary_search_by(|it| (*it.filter).cmp(filter))
    }

    pub(super) fn get(&self, filter: &str) -> Option<&Subscription> {
        self.position(filter).ok().map(|at| &self.all[at])
    }

    /// Returns the one that it replaces
    pub(super) fn insert(&mut self, subscription: Subscription) -> Option<Subscription> {
        self.note_options(subscription.options);
        match self.position(&subscription.filter) {
            Ok(at) => return Some(std::mem::replace(&mut self.all[at], subscription)),
            // Most sessions have one.
            Err(_) if self.all.is_empty() => self.all = vec![subscription],
            Err(at) => self.all.insert(at, subscription),
        }
        None
    }

    fn note_options(&mut self, options: Options) {
        self.has_options |= is_unusual(options);
        self.has_no_local |= options.no_local;
    }

    pub(super) fn remove(&mut self, filter: &str) -> Option<Subscription> {
        self.position(filter).ok().map(|at| self.all.remove(at))
    }

    /// Takes the bindings of an earlier session's queue. Another tool may have made some that are no filters
    pub(super) fn restore(&mut self, lane: Lane, bindings: Vec<Arc<Binding>>) {
        for subscription in bindings.iter().map(|binding| Subscription::of_binding(lane, binding)) {
            if topic::is_valid_filter(&subscription.filter)
                && !subscription.filter.starts_with(SHARE)
            {
                self.note_options(subscription.options);
                self.all.push(subscription);
            }
        }
        self.all.sort_unstable_by(|a, b| a.filter.cmp(&b.filter));
        self.all.dedup_by(|a, b| a.filter == b.filter);
    }
}

pub(super) fn shared_queue(share: &str) -> Box<str> {
    format!("mqtt-shared-{}", &share[SHARE.len()..]).into()
}

pub(super) fn mark_of_options(options: Options) -> u128 {
    u128::from(options.id) << 8
        | u128::from(options.retain_as_published) << 2
        | u128::from(options.qos)
}

pub(super) fn options_of_mark(mark: u128) -> Options {
    Options {
        qos: mark as u8 & 3,
        retain_as_published: mark & 4 != 0,
        id: (mark >> 8) as u32,
        ..Options::default()
    }
}

/// `None` for never
pub(super) fn expiry_ms(seconds: u32) -> Option<u64> {
    (seconds < u32::MAX).then(|| (u64::from(seconds) * 1000).clamp(1, EXPIRY_MS_MAX))
}

/// Every queue of Arneb's is replicated, so a classic one loses nothing to a quorum queue
pub(super) fn queue_arguments(expiry_ms: Option<u64>) -> TableBuf {
    let expiry = expiry_ms.map(|ms| ("x-expires", Value::I64(ms.cast_signed())));
    expiry.into_iter().chain([("x-queue-type", "classic".into())]).collect()
}

impl Open {
    pub(super) fn queue(&self, lane: Lane) -> Box<str> {
        format!("mqtt-subscription-{}{}", self.client_id, lane.name()).into()
    }

    pub(super) fn binding(&self, subscription: &Subscription) -> Binding {
        Binding {
            source: (*self.settings.exchange).into(),
            destination: Destination::Queue(self.queue(Lane::of(subscription.options))),
            routing_key: topic::to_pattern(&subscription.filter),
            arguments: subscription.arguments.clone(),
        }
    }

    /// Makes a lane's queue, unless the session has it
    pub(super) fn provide_queue(&mut self, cx: &mut Context, lane: Lane) {
        if self.subscriptions.has_queue[lane as usize] {
            return;
        }
        let is_lasting = self.is_lasting();
        let mut arguments = queue_arguments(expiry_ms(self.session_seconds).filter(|_| is_lasting));
        if lane == Lane::AtMostOnce {
            arguments.push("x-max-length-bytes", Value::I64(AT_MOST_ONCE_BYTES_MAX));
        }
        let spec = QueueSpec {
            name: self.queue(lane),
            durable: is_lasting,
            exclusive: !is_lasting,
            auto_delete: false,
            arguments,
        };
        cx.tell(CHANNEL, Request::DeclareQueue { spec, server_named: false });
        self.consume(cx, lane);
    }

    pub(super) fn consume(&mut self, cx: &mut Context, lane: Lane) {
        self.subscriptions.has_queue[lane as usize] = true;
        if lane == Lane::Acknowledged {
            cx.tell(CHANNEL, Request::SelectSequences);
            cx.tell(CHANNEL, Request::SetPrefetch { count: self.outbound.window, shared: false });
        }
        let (queue, tag, no_ack) = (self.queue(lane), lane.name().into(), lane == Lane::AtMostOnce);
        cx.tell(
            CHANNEL,
            Request::Consume(ConsumerSpec { queue, tag, no_ack, ..ConsumerSpec::default() }),
        );
    }

    /// Gives the session's queues its expiry. They must have their consumers, since that may be none
    pub(super) fn apply_expiry(&self, cx: &mut Context) {
        for lane in
            Lane::ALL.into_iter().filter(|&lane| self.subscriptions.has_queue[lane as usize])
        {
            cx.tell(
                CHANNEL,
                Request::SetExpiry {
                    queue: self.queue(lane),
                    expiry_ms: expiry_ms(self.session_seconds),
                },
            );
        }
    }
}
