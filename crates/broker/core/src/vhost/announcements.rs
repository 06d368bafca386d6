//! RabbitMQ's event exchange: a message for each thing that is made or ends, in any vhost.
//!
//! A vhost only leaves [`Effects::announcements`](crate::Effects::announcements). Its driver takes
//! those to the one vhost that has the exchange.

use std::sync::Arc;

use arneb_amqp::{Properties, TableBuf, Value};

use super::{Phase, Sender, Vhost};
use crate::consumer::Consumer;
use crate::exchange::Exchange;
use crate::{
    Binding, ChannelKey, Destination, ExchangeSpec, Message, PolicyKind, PolicySpec, QueueSpec,
    Record,
};

/// The topic exchange to which announcements are published
pub const EVENT_EXCHANGE: &str = "amq.rabbitmq.event";

/// Something that has happened, in the words of RabbitMQ's event exchange
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Announcement {
    /// The routing key, such as `queue.created`
    pub key: &'static str,
    /// What it has happened to
    pub headers: TableBuf,
    /// The user who has caused it, unless the broker has
    pub actor: Option<Arc<str>>,
}

impl Announcement {
    /// One with no actor
    pub fn new<'a>(
        key: &'static str,
        headers: impl IntoIterator<Item = (&'a str, Value<'a>)>,
    ) -> Self {
        Self { key, headers: headers.into_iter().collect(), actor: None }
    }
}

impl Vhost {
    /// Names the actor of this turn's announcements
    #[inline]
    pub fn attribute_announcements(&mut self, actor: &Arc<str>) {
        for announcement in &mut self.effects.announcements {
            announcement.actor.get_or_insert_with(|| actor.clone());
        }
    }

    /// Publishes to [`EVENT_EXCHANGE`], if this vhost has that
    pub fn publish_announcement(&mut self, Announcement { key, mut headers, actor }: Announcement) {
        self.spend_work(1);
        let Ok(exchange) = self.named_exchange(EVENT_EXCHANGE) else { return };
        let at = self.wall_time(self.now);
        headers
            .push("user_who_performed_action", actor.as_deref().unwrap_or("rmq-internal").into());
        headers.push("timestamp_in_ms", Value::I64(at.cast_signed()));
        let properties = Properties {
            headers: Some(headers.as_table()),
            delivery_mode: Some(Properties::PERSISTENT),
            timestamp: Some(at / 1000),
            ..Properties::default()
        };
        let (name, encoded) = (EVENT_EXCHANGE.as_bytes(), properties.to_vec());
        let message = Message::new(name, key.as_bytes(), &properties, &encoded, &[])
            .expect("it has no expiration and no further keys");
        self.route_and_enqueue(exchange, &message, Sender::Broker);
        self.do_chores();
    }

    /// Journals it, unlike the other built-in ones, so that its bindings replay under any settings
    pub(super) fn provide_event_exchange(&mut self) {
        let is_wanted = self.config.has_event_exchange && self.phase == Phase::Running;
        if is_wanted && self.named_exchange(EVENT_EXCHANGE).is_err() {
            let spec = Arc::new(ExchangeSpec {
                name: EVENT_EXCHANGE.into(),
                kind: "topic".into(),
                durable: true,
                internal: true,
                ..ExchangeSpec::default()
            });
            self.add_exchange(Exchange::new(spec.clone()).expect("the type is built in"), None);
            self.journal(true, || Record::DeclareExchange { spec, holding_queue: None });
        }
    }

    #[inline]
    fn announces(&self) -> bool {
        self.config.announces && self.phase == Phase::Running
    }

    fn announce(&mut self, mut announcement: Announcement) {
        announcement.headers.push("vhost", (*self.name).into());
        self.effects.announcements.push(announcement);
    }

    pub(super) fn announce_queue(&mut self, key: &'static str, spec: &QueueSpec) {
        if self.announces() {
            let headers = [
                ("name", (*spec.name).into()),
                ("durable", Value::Bool(spec.durable)),
                ("auto_delete", Value::Bool(spec.auto_delete)),
                ("exclusive", Value::Bool(spec.exclusive)),
            ];
            self.announce(Announcement::new(key, headers));
        }
    }

    pub(super) fn announce_exchange(&mut self, key: &'static str, spec: &ExchangeSpec) {
        if self.announces() {
            let headers = [
                ("name", (*spec.name).into()),
                ("type", (*spec.kind).into()),
                ("durable", Value::Bool(spec.durable)),
                ("auto_delete", Value::Bool(spec.auto_delete)),
                ("internal", Value::Bool(spec.internal)),
            ];
            self.announce(Announcement::new(key, headers));
        }
    }

    pub(super) fn announce_binding(&mut self, key: &'static str, binding: &Binding) {
        if self.announces() {
            let (kind, name) = match &binding.destination {
                Destination::Queue(name) => ("queue", name),
                Destination::Exchange(name) => ("exchange", name),
            };
            let headers = [
                ("source_name", (*binding.source).into()),
                ("source_kind", "exchange".into()),
                ("destination_name", (**name).into()),
                ("destination_kind", kind.into()),
                ("routing_key", (*binding.routing_key).into()),
            ];
            self.announce(Announcement::new(key, headers));
        }
    }

    /// Call it while the channel is open
    pub(super) fn announce_channel(&mut self, key: &'static str, channel: ChannelKey) {
        if self.announces() {
            let channel = &self.channels[channel];
            let identity = &self.connections[channel.connection].identity;
            let name = format!("{} ({})", identity.connection_name, channel.number);
            let headers = [
                ("name", name.as_str().into()),
                ("number", Value::I32(channel.number.into())),
                ("user", (*identity.user).into()),
            ];
            // The management API's and a shovel's channels are not listed either.
            if !identity.connection_name.is_empty() {
                self.announce(Announcement::new(key, headers));
            }
        }
    }

    /// `None` unless the vhost announces
    pub(super) fn consumer_news(&self, key: &'static str, of: &Consumer) -> Option<Announcement> {
        let headers = [
            ("consumer_tag", (*of.spec.tag).into()),
            ("queue", (*of.spec.queue).into()),
            ("exclusive", Value::Bool(of.spec.exclusive)),
            ("ack_required", Value::Bool(!of.spec.no_ack)),
            ("prefetch_count", Value::I32(of.prefetch.into())),
            ("vhost", (*self.name).into()),
        ];
        self.announces().then(|| Announcement::new(key, headers))
    }

    pub(super) fn announce_policy_set(&mut self, spec: &PolicySpec) {
        if self.announces() {
            let headers = [
                ("name", (*spec.name).into()),
                ("pattern", spec.pattern.as_str().into()),
                ("priority", Value::I64(spec.priority)),
                ("definition", Value::Table(spec.definition.as_table())),
            ];
            let is_regular = spec.kind == PolicyKind::Regular;
            let key = if is_regular { "policy.set" } else { "operator.policy.set" };
            self.announce(Announcement::new(key, headers));
        }
    }

    pub(super) fn announce_policy_cleared(&mut self, kind: PolicyKind, name: &str) {
        if self.announces() {
            let is_regular = kind == PolicyKind::Regular;
            let key = if is_regular { "policy.cleared" } else { "operator.policy.cleared" };
            self.announce(Announcement::new(key, [("name", name.into())]));
        }
    }
}
