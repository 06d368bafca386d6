//! Messages that have come in another protocol than AMQP 0-9-1.
//!
//! Routing, dead-lettering and the management API know only the properties of 0-9-1, so such a
//! message has those too. What they cannot hold is kept beside them as its *native* bytes, from
//! which a consumer of its own protocol gets it untouched. The body is there once.

use std::cell::RefCell;

use arneb_amqp::{Properties, Reader, SHORT_STRING_BYTES_MAX, Value};
use triomphe::Arc;

use super::{
    Draft, HAS_TTL, HAS_USER_ID, Head, Message, PERSISTENT, ROUTES_BY_CC, flag, parse_expiration,
};
use crate::Refusal;

/// A consumer of 0-9-1 gets them in one frame, which by default has 128 KiB
const PROPERTIES_BYTES_MAX: usize = 127 << 10;

const RETAINS: u8 = 1;
const HAS_MARK: u8 = 2;
const WAS_RETAINED: u8 = 4;
const SKIPS_EXCHANGES: u8 = 8;
pub(super) const HAS_NEW_HEADERS: u8 = 16;

/// The form in which a message has come
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    /// AMQP 0-9-1, into which STOMP and the management API turn theirs
    #[default]
    Amqp091 = 0,
    /// The sections of AMQP 1.0, which clients of the stream protocol use too
    Amqp10 = 1,
    /// MQTT
    Mqtt = 2,
    /// From the stream protocol, with a body that is no message of AMQP 1.0
    Opaque = 3,
}

/// Makes a publish happen once: it is dropped if the queue has this mark with as high a value
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark<'a> {
    /// The queue that keeps the mark; if it is empty, the one that the routing key names
    pub queue: &'a str,
    /// Names the mark there
    pub name: &'a str,
    /// What the mark becomes, in the same change as the publish
    pub value: u128,
}

/// The parts of a message from another protocol
#[derive(Clone, Copy, Default)]
pub struct Foreign<'a> {
    /// Says how to read `native`
    pub dialect: Dialect,
    /// Where it is sent
    pub exchange: &'a [u8],
    /// Of at most 65,535 bytes
    pub routing_key: &'a [u8],
    /// As a consumer of 0-9-1 gets them
    pub properties: Properties<'a>,
    /// Whether the header `CC` holds further routing keys
    pub routes_by_cc: bool,
    /// Pieces that are kept as one, and mean nothing to the vhost
    pub native: &'a [&'a [u8]],
    /// As a consumer of 0-9-1 gets it
    pub body: &'a [u8],
    /// Whether it becomes its routing key's retained message. With no body it removes that
    pub retains: bool,
    /// Whether it is the stream protocol's. It needs the right to write to the queue that it names
    /// and none on the default exchange, and as in RabbitMQ its `user_id` is not checked
    pub skips_exchanges: bool,
    /// What keeps it from being published twice
    pub mark: Option<Mark<'a>>,
}

thread_local! {
    /// The properties and the annex of the message that is being made
    static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

fn check_len(len: usize, max: usize, what: &'static str) -> Result<(), Refusal> {
    if len <= max { Ok(()) } else { Err(Refusal::Limit { what, max }) }
}

impl Foreign<'_> {
    /// Copies the parts into a message
    ///
    /// # Panics
    /// If a short string among the properties, or a name of the mark, has more than 65,535 bytes.
    pub fn to_message(&self) -> Result<Message, Refusal> {
        let Self { exchange, routing_key, ref properties, body, .. } = *self;
        check_len(exchange.len(), SHORT_STRING_BYTES_MAX, "bytes in an exchange's name")?;
        check_len(routing_key.len(), u16::MAX.into(), "bytes in a routing key")?;
        let head = self.head()?;
        SCRATCH.with_borrow_mut(|scratch| {
            scratch.clear();
            scratch.shrink_to(PROPERTIES_BYTES_MAX);
            properties.encode(scratch);
            let annex_start = scratch.len();
            check_len(annex_start, PROPERTIES_BYTES_MAX, "bytes in a message's properties")?;
            self.mark.inspect(|mark| mark.encode(scratch));
            self.native.iter().for_each(|piece| scratch.extend_from_slice(piece));
            let (encoded, annex) = scratch.split_at(annex_start);
            Ok(Draft::assemble(head, [exchange, routing_key, encoded, annex, body], 0).finish())
        })
    }

    fn head(&self) -> Result<Head, Refusal> {
        let properties = &self.properties;
        let ttl_ms = properties.expiration.map(parse_expiration).transpose()?;
        let has_cc =
            || matches!(properties.headers?.get("CC"), Some(Value::Array(_))).then_some(());
        Ok(Head {
            flags: flag(PERSISTENT, properties.delivery_mode == Some(Properties::PERSISTENT))
                | flag(HAS_TTL, ttl_ms.is_some())
                | flag(ROUTES_BY_CC, self.routes_by_cc && has_cc().is_some())
                | flag(HAS_USER_ID, properties.user_id.is_some() && !self.skips_exchanges),
            priority: properties.priority.unwrap_or(0),
            ttl_ms: ttl_ms.unwrap_or(0),
            foreign_flags: flag(RETAINS, self.retains)
                | flag(HAS_MARK, self.mark.is_some())
                | flag(SKIPS_EXCHANGES, self.skips_exchanges),
            dialect: self.dialect as u8,
            ..Head::default()
        })
    }
}

impl<'a> Mark<'a> {
    fn encode(&self, out: &mut Vec<u8>) {
        for name in [self.queue, self.name] {
            out.extend(u16::try_from(name.len()).expect("a mark's names are short").to_be_bytes());
            out.extend_from_slice(name.as_bytes());
        }
        out.extend(self.value.to_be_bytes());
    }

    /// Also returns what follows it
    fn decode(annex: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let mut reader = Reader::new(annex);
        let mut name = || str::from_utf8(reader.medium("").ok()?).ok();
        let (queue, name) = (name()?, name()?);
        let value = u128::from_be_bytes(reader.array("").ok()?);
        Some((Self { queue, name, value }, reader.rest()))
    }
}

impl Message {
    #[inline(always)]
    fn has_foreign_flag(&self, flags: u8) -> bool {
        self.as_bytes()[Head::FOREIGN_FLAGS_AT] & flags != 0
    }

    /// The form in which it has come
    #[inline]
    pub fn dialect(&self) -> Dialect {
        match self.head().dialect {
            0 => Dialect::Amqp091,
            1 => Dialect::Amqp10,
            2 => Dialect::Mqtt,
            _ => Dialect::Opaque,
        }
    }

    /// [`Foreign::native`], if it is of this dialect
    #[inline]
    pub fn native(&self, dialect: Dialect) -> Option<&[u8]> {
        match self.has_foreign_flag(HAS_MARK) {
            _ if self.dialect() != dialect => None,
            true => Mark::decode(self.annex()).map(|(_, native)| native),
            false => Some(self.annex()),
        }
    }

    /// [`Foreign::skips_exchanges`]
    pub fn skips_exchanges(&self) -> bool {
        self.has_foreign_flag(SKIPS_EXCHANGES)
    }

    /// Whether it is a copy of a retained message, made for a new subscriber
    pub fn was_retained(&self) -> bool {
        self.has_foreign_flag(WAS_RETAINED)
    }

    /// Whether the broker has changed its headers, so that its native bytes no longer say all
    #[inline]
    pub fn has_new_headers(&self) -> bool {
        self.has_foreign_flag(HAS_NEW_HEADERS)
    }

    /// Whether publishing it does more than route it
    #[inline(always)]
    pub(crate) fn has_side_effects(&self) -> bool {
        self.has_foreign_flag(RETAINS | HAS_MARK)
    }

    pub(crate) fn retains(&self) -> bool {
        self.has_foreign_flag(RETAINS)
    }

    pub(crate) fn mark(&self) -> Option<Mark<'_>> {
        let (mark, _) = self.has_foreign_flag(HAS_MARK).then(|| Mark::decode(self.annex()))??;
        let named = || str::from_utf8(self.routing_key()).unwrap_or_default();
        Some(Mark { queue: if mark.queue.is_empty() { named() } else { mark.queue }, ..mark })
    }

    /// A copy that shares nothing, for the retained messages or from them
    pub(crate) fn to_retained(&self) -> Self {
        let mut copy = Arc::from_header_and_slice(Default::default(), self.as_bytes());
        let bytes = &mut Arc::get_mut(&mut copy).expect("nothing shares it yet").slice;
        bytes[Head::FOREIGN_FLAGS_AT] |= WAS_RETAINED;
        Self(copy)
    }
}
