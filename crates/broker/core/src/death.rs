//! The headers of a dead letter.

use arneb_amqp::{ArrayBuf, Table, TableBuf, Value};

use crate::message::Rewrite;
use crate::{Message, Millis};

/// Why a message left its queue without an acknowledgement
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// A consumer rejected it
    Rejected,
    /// Its time to live ran out
    Expired,
    /// The queue was over its length limit
    Overflowed,
    /// It was given back too often
    DeliveryLimit,
}

impl Reason {
    fn as_value(self) -> Value<'static> {
        Value::from(match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::Overflowed => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        })
    }
}

pub(crate) struct Death<'a> {
    pub(crate) queue: &'a str,
    pub(crate) reason: Reason,
    /// By the wall clock
    pub(crate) time: Millis,
    /// Whether the message may have died before a crash too
    pub(crate) may_be_repeat: bool,
}

impl Death<'_> {
    /// The message as its dead-letter exchange gets it
    pub(crate) fn letter(
        &self,
        message: &Message,
        exchange: &[u8],
        routing_key: Option<&[u8]>,
    ) -> Message {
        let (queue, reason) = (Value::from(self.queue), self.reason.as_value());
        let is_same = |death: &Table<'_>| {
            death.get("queue") == Some(queue) && death.get("reason") == Some(reason)
        };
        let newest =
            history(message).find(is_same).map_or_else(|| self.describe(message), count_again);
        let older = history(message).filter(|death| !is_same(death));
        let deaths: ArrayBuf =
            [newest.as_table()].into_iter().chain(older).map(Value::Table).collect();

        let from = Value::String(message.exchange());
        let changes = [
            ("x-death", Value::Array(deaths.as_array())),
            ("x-last-death-exchange", from),
            ("x-last-death-queue", queue),
            ("x-last-death-reason", reason),
            ("x-first-death-exchange", from),
            ("x-first-death-queue", queue),
            ("x-first-death-reason", reason),
        ];
        let headers =
            message.headers_with(if message.has_died() { &changes[..4] } else { &changes });
        message.rewrite(Rewrite {
            exchange: Some(exchange),
            routing_key,
            headers: Some(headers.as_table()),
            died: true,
            may_be_repeat: self.may_be_repeat,
        })
    }

    fn describe(&self, message: &Message) -> TableBuf {
        let keys: ArrayBuf = [message.routing_key()]
            .into_iter()
            .chain(message.cc_keys())
            .map(Value::String)
            .collect();
        let expiration = message
            .properties()
            .expiration
            .map(|text| ("original-expiration", Value::String(text)));
        let fields = [
            ("count", Value::I64(1)),
            ("reason", self.reason.as_value()),
            ("queue", self.queue.into()),
            ("time", Value::Timestamp(self.time / 1000)),
            ("exchange", Value::String(message.exchange())),
            ("routing-keys", Value::Array(keys.as_array())),
        ];
        expiration.into_iter().chain(fields).collect()
    }
}

fn count_again(death: Table<'_>) -> TableBuf {
    let fields = death.iter().map(|(key, value)| match value {
        Value::I64(count) if key == b"count" => (key, Value::I64(count.saturating_add(1))),
        _ => (key, value),
    });
    fields.collect()
}

/// The deaths that this broker recorded, newest first. What a client claims does not count
pub(crate) fn history(message: &Message) -> impl Iterator<Item = Table<'_>> {
    let deaths = match message.headers().get("x-death") {
        Some(Value::Array(deaths)) if message.has_died() => deaths,
        _ => Default::default(),
    };
    deaths.iter().filter_map(|death| match death {
        Value::Table(death) => Some(death),
        _ => None,
    })
}

/// Whether `letter` has died in `queue`, and no consumer has rejected it there or since
pub(crate) fn would_cycle(letter: &Message, queue: &str) -> bool {
    history(letter)
        .take_while(|death| death.get("reason") != Some(Reason::Rejected.as_value()))
        .any(|death| death.get("queue") == Some(queue.into()))
}

impl Message {
    /// The queue that it last died in, if this broker has dead-lettered it
    pub fn origin(&self) -> Option<&str> {
        history(self).next()?.get("queue")?.as_str()
    }
}
