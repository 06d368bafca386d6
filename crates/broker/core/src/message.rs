mod foreign;

use std::fmt;
use std::sync::OnceLock;

use arneb_amqp::{Array, Properties, SHORT_STRING_BYTES_MAX, Table, TableBuf, Value};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use triomphe::{Arc, HeaderSlice, UniqueArc};

use crate::arguments::{TTL_MS_MAX, type_name};
use crate::observation::looks_like_oslo;
use crate::stub::{Stub, StubRef};
use crate::{Ledger, Outline, Refusal};
pub use foreign::{Dialect, Foreign, Mark};

/// A published message: one allocation, which every queue that holds it shares
///
/// The bytes are also its form on disk: a fixed head, then the exchange, the routing key, the
/// properties of AMQP 0-9-1, an annex, and the body. The annex holds the `BCC` keys or, if the
/// message has come in another protocol, what [`Foreign`] adds.
// With no weak count, making one takes no atomic operation and dropping it takes one.
#[derive(Clone)]
pub struct Message(Arc<Allocation>);

/// The stub is made when the message comes to be shared, or is read from disk
type Allocation = HeaderSlice<OnceLock<StubRef>, [u8]>;

/// What routing and queueing need, picked out once
#[derive(Clone, Copy, Default)]
struct Head {
    flags: u8,
    priority: u8,
    exchange_len: u8,
    routing_key_len: u16,
    properties_len: u32,
    annex_len: u32,
    /// Ten years at most, which take five bytes
    ttl_ms: u64,
    /// Both are zero for a message of AMQP 0-9-1
    foreign_flags: u8,
    dialect: u8,
}

const PERSISTENT: u8 = 1;
const HAS_TTL: u8 = 2;
/// The `CC` header holds routing keys. It stays, but stops routing, once a key replaces them all
const ROUTES_BY_CC: u8 = 4;
/// The broker wrote the `x-death` header, and not a client
const HAS_DIED: u8 = 8;
const IS_OSLO: u8 = 16;
/// It may have been delivered before a crash or a failover, though no queue had it afterwards
const MAY_BE_REPEAT: u8 = 32;
const HAS_USER_ID: u8 = 64;

#[inline(always)]
fn flag(flag: u8, is_set: bool) -> u8 {
    if is_set { flag } else { 0 }
}

impl Head {
    const LEN: usize = 20;

    /// The last three bytes were the top of `ttl_ms` in format 1, and so are zero there
    const FOREIGN_FLAGS_AT: usize = 17;

    #[inline]
    fn decode(bytes: &[u8; Self::LEN]) -> Self {
        let [flags, priority, exchange_len, key_low, rest @ ..] = *bytes;
        let [p0, p1, p2, p3, a0, a1, a2, a3, rest @ ..] = rest;
        let [t0, t1, t2, t3, t4, foreign_flags, dialect, key_high] = rest;
        Self {
            flags,
            priority,
            exchange_len,
            routing_key_len: u16::from_le_bytes([key_low, key_high]),
            properties_len: u32::from_le_bytes([p0, p1, p2, p3]),
            annex_len: u32::from_le_bytes([a0, a1, a2, a3]),
            ttl_ms: u64::from_le_bytes([t0, t1, t2, t3, t4, 0, 0, 0]),
            foreign_flags,
            dialect,
        }
    }

    #[inline]
    fn encode(self) -> [u8; Self::LEN] {
        let (mut bytes, [key_low, key_high]) = ([0; Self::LEN], self.routing_key_len.to_le_bytes());
        bytes[..4].copy_from_slice(&[self.flags, self.priority, self.exchange_len, key_low]);
        bytes[4..8].copy_from_slice(&self.properties_len.to_le_bytes());
        bytes[8..12].copy_from_slice(&self.annex_len.to_le_bytes());
        let top = u64::from_le_bytes([0, 0, 0, 0, 0, self.foreign_flags, self.dialect, key_high]);
        bytes[12..].copy_from_slice(&(self.ttl_ms | top).to_le_bytes());
        bytes
    }

    /// Where the routing key, the properties, the annex and the body begin
    #[inline]
    fn offsets(self) -> [usize; 4] {
        let routing_key = Self::LEN + usize::from(self.exchange_len);
        let properties = routing_key + usize::from(self.routing_key_len);
        let annex = properties + self.properties_len as usize;
        [routing_key, properties, annex, annex + self.annex_len as usize]
    }
}

/// What the broker changes in a message that it sends on
#[derive(Default)]
pub(crate) struct Rewrite<'a> {
    pub(crate) exchange: Option<&'a [u8]>,
    /// Takes the place of the `CC` and `BCC` keys too
    pub(crate) routing_key: Option<&'a [u8]>,
    pub(crate) headers: Option<Table<'a>>,
    /// Ends the time to live, and makes the `x-death` header the broker's own
    pub(crate) died: bool,
    /// Has every delivery of it, and of what is made of it, marked as redelivered
    pub(crate) may_be_repeat: bool,
}

/// A message whose body may still be arriving, in the allocation that it will keep
pub struct Draft {
    bytes: UniqueArc<Allocation>,
    filled_len: usize,
}

impl Draft {
    /// As [`Message::new`], for a body that goes on for `missing_len` bytes after `body`
    #[inline(always)]
    pub fn new(
        exchange: &[u8],
        routing_key: &[u8],
        properties: &Properties<'_>,
        encoded: &[u8],
        body: &[u8],
        missing_len: usize,
    ) -> Result<Self, Refusal> {
        let ttl_ms = properties.expiration.map(parse_expiration).transpose()?;
        let headers = properties.headers.unwrap_or_default();
        let [cc, bcc] = if headers.is_empty() {
            [None; 2]
        } else {
            [keys(headers, "CC")?, keys(headers, "BCC")?]
        };
        let flags = flag(PERSISTENT, properties.delivery_mode == Some(Properties::PERSISTENT))
            | flag(HAS_TTL, ttl_ms.is_some())
            | flag(ROUTES_BY_CC, cc.is_some())
            | flag(HAS_USER_ID, properties.user_id.is_some())
            | flag(IS_OSLO, looks_like_oslo(properties, body));
        let without_bcc = bcc.map(|_| {
            let headers: TableBuf = headers.iter().filter(|(key, _)| *key != b"BCC").collect();
            Properties { headers: Some(headers.as_table()), ..*properties }.to_vec()
        });
        let encoded = without_bcc.as_deref().unwrap_or(encoded);
        let parts = [exchange, routing_key, encoded, bcc.unwrap_or_default().as_bytes(), body];
        let (priority, ttl_ms) = (properties.priority.unwrap_or(0), ttl_ms.unwrap_or(0));
        Ok(Self::assemble(Head { flags, priority, ttl_ms, ..Head::default() }, parts, missing_len))
    }

    /// Sets the lengths in `head` from `parts`
    #[inline(always)]
    fn assemble(head: Head, parts: [&[u8]; 5], missing_len: usize) -> Self {
        let [exchange, routing_key, properties, annex, _] = parts.map(<[u8]>::len);
        let head = Head {
            exchange_len: exchange.try_into().expect("an exchange's name is a short string"),
            routing_key_len: routing_key.try_into().expect("every protocol limits a routing key"),
            properties_len: properties.try_into().expect("properties fit in a frame"),
            annex_len: annex.try_into().expect("every protocol limits a message"),
            ..head
        };
        let len = Head::LEN + parts.iter().map(|part| part.len()).sum::<usize>();
        let zeros = std::iter::repeat_n(0, len + missing_len);
        let bytes = Arc::from_header_and_iter(OnceLock::new(), zeros).try_into();
        let Ok(bytes) = bytes else { unreachable!("nothing shares a new allocation") };
        let mut draft = Self { bytes, filled_len: 0 };
        draft.extend(&head.encode());
        for part in parts {
            if !part.is_empty() {
                draft.extend(part);
            }
        }
        draft
    }

    /// Adds the next piece of the body
    ///
    /// # Panics
    /// If that is more than is missing.
    #[inline(always)]
    pub fn extend(&mut self, piece: &[u8]) {
        self.bytes.slice[self.filled_len..][..piece.len()].copy_from_slice(piece);
        self.filled_len += piece.len();
    }

    /// Makes it shareable
    ///
    /// # Panics
    /// If some of the body is missing.
    #[inline(always)]
    pub fn finish(self) -> Message {
        assert_eq!(self.filled_len, self.bytes.slice.len(), "the body is whole");
        Message(self.bytes.shareable())
    }
}

impl Message {
    /// Makes a message from a publish; `encoded` is the wire form of `properties`
    ///
    /// # Panics
    /// If the exchange or the routing key is longer than 255 bytes.
    pub fn new(
        exchange: &[u8],
        routing_key: &[u8],
        properties: &Properties<'_>,
        encoded: &[u8],
        body: &[u8],
    ) -> Result<Self, Refusal> {
        Draft::new(exchange, routing_key, properties, encoded, body, 0).map(Draft::finish)
    }

    /// As [`Self::new`], for one that another broker has delivered, whose `x-death` is to be trusted
    pub fn imported(
        exchange: &[u8],
        routing_key: &[u8],
        properties: &Properties<'_>,
        encoded: &[u8],
        body: &[u8],
        redelivered: bool,
    ) -> Result<Self, Refusal> {
        let mut draft = Draft::new(exchange, routing_key, properties, encoded, body, 0)?;
        let has_died = properties.headers.is_some_and(|it| it.get("x-death").is_some());
        draft.bytes.slice[0] |= flag(HAS_DIED, has_died) | flag(MAY_BE_REPEAT, redelivered);
        Ok(draft.finish())
    }

    /// A transient message with this one's body, and with no property but `headers`
    pub(crate) fn body_with(&self, exchange: &[u8], key: &[u8], headers: Table<'_>) -> Self {
        let properties = Properties { headers: Some(headers), ..Properties::default() }.to_vec();
        Draft::assemble(Head::default(), [exchange, key, &properties, &[], self.body()], 0).finish()
    }

    pub(crate) fn rewrite(&self, change: Rewrite<'_>) -> Self {
        let (mut head, mut properties, mut annex) = (self.head(), self.properties(), self.annex());
        properties.headers = change.headers.or(properties.headers);
        if self.dialect() != Dialect::Amqp091 {
            head.foreign_flags |= flag(foreign::HAS_NEW_HEADERS, change.headers.is_some());
        } else if change.routing_key.is_some() {
            annex = &[];
        }
        if change.routing_key.is_some() {
            head.flags &= !ROUTES_BY_CC;
        }
        if change.died {
            (head.flags, properties.expiration) = (head.flags & !HAS_TTL | HAS_DIED, None);
        }
        head.flags |= flag(MAY_BE_REPEAT, change.may_be_repeat);
        let exchange = change.exchange.unwrap_or(self.exchange());
        let routing_key = change.routing_key.unwrap_or(self.routing_key());
        let parts = [exchange, routing_key, &properties.to_vec(), annex, self.body()];
        Draft::assemble(head, parts, 0).finish()
    }

    /// A copy to publish again, whose every delivery is marked as redelivered
    #[must_use]
    pub fn to_repeat(&self) -> Self {
        let mut copy = Arc::from_header_and_slice(OnceLock::new(), self.as_bytes());
        Arc::get_mut(&mut copy).expect("nothing shares it yet").slice[0] |= MAY_BE_REPEAT;
        Self(copy)
    }

    /// The inverse of [`Self::as_bytes`]
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let [.., body] = Head::decode(bytes.first_chunk()?).offsets();
        (body <= bytes.len()).then(|| Self(Arc::from_header_and_slice(OnceLock::new(), bytes)))
    }

    /// Whether nothing else refers to it, and it holds nothing on disk
    #[inline]
    pub fn is_last_copy(&self) -> bool {
        self.is_unique() && self.stub().is_none()
    }

    /// Its form on disk
    #[inline(always)]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0.slice
    }

    #[inline(always)]
    pub(crate) fn stub(&self) -> Option<&StubRef> {
        self.0.header.get()
    }

    /// Makes it count once in memory, and be written once to disk, whichever entries get it from now on
    pub(crate) fn share(&self, ledger: &std::sync::Arc<Ledger>) -> &StubRef {
        self.0.header.get_or_init(|| Stub::new(ledger, Outline::of(self)))
    }

    /// Gives a message that has just been read the stub that knows where from
    pub(crate) fn with_stub(mut self, stub: StubRef) -> Self {
        Arc::get_mut(&mut self.0).expect("nothing shares it yet").header = stub.into();
        self
    }

    /// Whether nothing else has this copy
    #[inline]
    pub(crate) fn is_unique(&self) -> bool {
        self.0.is_unique()
    }

    #[inline(always)]
    fn head(&self) -> Head {
        Head::decode(self.as_bytes().first_chunk().expect("a message begins with its head"))
    }

    /// The exchange that it was published, or last dead-lettered, to
    #[inline]
    pub fn exchange(&self) -> &[u8] {
        &self.as_bytes()[Head::LEN..self.head().offsets()[0]]
    }

    /// The routing key that consumers see
    #[inline]
    pub fn routing_key(&self) -> &[u8] {
        let [start, end, ..] = self.head().offsets();
        &self.as_bytes()[start..end]
    }

    /// As much of [`Self::routing_key`] as AMQP 0-9-1 can carry. Only MQTT's may be longer
    #[inline]
    pub fn short_routing_key(&self) -> &[u8] {
        let key = self.routing_key();
        &key[..key.len().min(SHORT_STRING_BYTES_MAX)]
    }

    /// The properties in wire form
    #[inline]
    pub fn encoded_properties(&self) -> &[u8] {
        let [_, start, end, _] = self.head().offsets();
        &self.as_bytes()[start..end]
    }

    /// The properties, decoded anew
    pub fn properties(&self) -> Properties<'_> {
        Properties::decode(self.encoded_properties()).unwrap_or_default()
    }

    /// The `user_id` property of a message that has just been published
    #[inline(always)]
    pub fn claimed_user(&self) -> Option<&[u8]> {
        if self.as_bytes()[0] & HAS_USER_ID == 0 { None } else { self.properties().user_id }
    }

    /// The body
    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.as_bytes()[self.head().offsets()[3]..]
    }

    /// The size of all its parts
    #[inline]
    pub fn size(&self) -> usize {
        self.as_bytes().len()
    }

    /// Its `headers` property, or an empty table
    pub fn headers(&self) -> Table<'_> {
        self.properties().headers.unwrap_or_default()
    }

    /// The headers, with `changes` in place of any that have the same keys
    pub(crate) fn headers_with(&self, changes: &[(&str, Value<'_>)]) -> TableBuf {
        let is_kept = |key: &[u8]| changes.iter().all(|(changed, _)| changed.as_bytes() != key);
        let kept = self.headers().iter().filter(|(key, _)| is_kept(key));
        kept.chain(changes.iter().map(|&(key, value)| (key.as_bytes(), value))).collect()
    }

    /// Whether its `delivery_mode` asks that it outlive a restart
    #[inline]
    pub fn is_persistent(&self) -> bool {
        self.head().flags & PERSISTENT != 0
    }

    /// Whether this broker has dead-lettered it
    pub fn has_died(&self) -> bool {
        self.head().flags & HAS_DIED != 0
    }

    /// Whether it was made again after a crash or a failover, and may have been delivered before that
    #[inline]
    pub fn may_be_repeat(&self) -> bool {
        self.as_bytes()[0] & MAY_BE_REPEAT != 0
    }

    #[inline]
    pub(crate) fn is_oslo(&self) -> bool {
        self.head().flags & IS_OSLO != 0
    }

    pub(crate) fn priority(&self) -> u8 {
        self.head().priority
    }

    /// Its `expiration`
    pub fn ttl_ms(&self) -> Option<u64> {
        (self.head().flags & HAS_TTL != 0).then_some(self.head().ttl_ms)
    }

    /// Whether anything but [`Self::routing_key`] routes it
    pub(crate) fn has_copy_keys(&self) -> bool {
        let head = self.head();
        head.flags & ROUTES_BY_CC != 0 || head.annex_len > 0 && head.dialect == 0
    }

    /// The further keys that consumers can see
    pub(crate) fn cc_keys(&self) -> impl Iterator<Item = &[u8]> {
        let routes = self.head().flags & ROUTES_BY_CC != 0;
        strings(routes.then(|| keys(self.headers(), "CC").ok()?).flatten().unwrap_or_default())
    }

    /// The keys of the `CC` and `BCC` headers
    pub fn copy_keys(&self) -> impl Iterator<Item = &[u8]> {
        self.cc_keys().chain(strings(self.bcc()))
    }

    fn bcc(&self) -> Array<'_> {
        let keys = Some(self.annex()).filter(|_| self.dialect() == Dialect::Amqp091);
        keys.and_then(|keys| Array::decode(keys).ok()).unwrap_or_default()
    }

    #[inline]
    fn annex(&self) -> &[u8] {
        let [.., start, end] = self.head().offsets();
        &self.as_bytes()[start..end]
    }
}

fn keys<'a>(headers: Table<'a>, header: &'static str) -> Result<Option<Array<'a>>, Refusal> {
    match headers.get(header) {
        None => Ok(None),
        Some(Value::Array(keys)) => Ok(Some(keys)),
        Some(other) => Err(Refusal::BadKeysHeader { header, kind: type_name(other) }),
    }
}

pub(crate) fn strings(array: Array<'_>) -> impl Iterator<Item = &[u8]> {
    array.iter().filter_map(|value| match value {
        Value::String(string) => Some(string),
        _ => None,
    })
}

fn parse_expiration(text: &[u8]) -> Result<u64, Refusal> {
    let text = String::from_utf8_lossy(text);
    let sign_len = usize::from(text.starts_with(['+', '-']));
    let leftover = text[sign_len..].trim_start_matches(|c: char| c.is_ascii_digit());
    let number = &text[..text.len() - leftover.len()];
    let fault = match number.parse::<i64>() {
        _ if number.len() == sign_len => "no_integer".into(),
        _ if !leftover.is_empty() => format!("{{leftover_string,{leftover:?}}}"),
        Ok(ms @ 0..=TTL_MS_MAX) => return Ok(ms.unsigned_abs()),
        _ if number.starts_with('-') => format!("{{value_negative,{number}}}"),
        _ => format!("{{value_too_large,{number}}}"),
    };
    Err(Refusal::BadExpiration { text: text.into_owned(), fault })
}

impl PartialEq for Message {
    fn eq(&self, other: &Self) -> bool {
        self.as_bytes() == other.as_bytes()
    }
}

impl Eq for Message {}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.as_bytes())
    }
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_bytes(Deserialize::deserialize(deserializer)?)
            .ok_or_else(|| serde::de::Error::custom("a message is cut short"))
    }
}

/// Leaves out the content, which may hold tokens
impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [exchange, key] = [self.exchange(), self.routing_key()].map(<[u8]>::escape_ascii);
        write!(f, "Message({} bytes to '{exchange}' with key '{key}')", self.body().len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expiration_is_a_whole_number_of_milliseconds() {
        for (text, ms) in [("0", 0), ("+10", 10), ("010", 10), ("315360000000", 315_360_000_000)] {
            assert_eq!(parse_expiration(text.as_bytes()), Ok(ms));
        }
        for (text, fault) in [
            ("", "no_integer"),
            (" 10", "no_integer"),
            ("-", "no_integer"),
            ("-1", "{value_negative,-1}"),
            ("1.5", "{leftover_string,\".5\"}"),
            ("99999999999999999999", "{value_too_large,99999999999999999999}"),
        ] {
            let refusal = parse_expiration(text.as_bytes()).unwrap_err();
            assert_eq!(refusal.to_string(), format!("invalid expiration '{text}': {fault}"));
        }
    }
}
