//! Turns a `PUBLISH` into the engine's message, and any message into what a `PUBLISH` needs.
//!
//! The native bytes are one of flags, the publisher's id as a short string, the topic as a string
//! of MQTT, and the properties that subscribers get. Either string is empty unless it is needed.

use std::time::SystemTime;

use arneb_amqp::{Reader, SHORT_STRING_BYTES_MAX, TableBuf, Value};
use arneb_core::{Dialect, Foreign, Mark, Message};
use foldhash::HashSet;
use percent_encoding::percent_decode;

use crate::packet::{
    Fault, Properties, Property, PropertyValue, Publish, Reason, as_text, put_property,
};
use crate::topic;

const RETAIN: u8 = 4;
/// The engine's limit
const EXPIRY_SECONDS_MAX: u32 = 315_360_000;
const RESPONSE_TOPIC: &str = "x-reply-to-topic";
const CORRELATION: &str = "x-correlation-id";

fn now_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// What a message needs beside its `PUBLISH`
#[derive(Clone, Copy, Default)]
pub(crate) struct Sender<'a> {
    pub(crate) exchange: &'a str,
    /// The client's id, if it has a subscription that is to leave its own messages out
    pub(crate) client_id: &'a str,
    pub(crate) mark: Option<Mark<'a>>,
    /// A will's expiry cannot count from now, and must not cut its delay short
    pub(crate) is_will: bool,
    pub(crate) is_delayed: bool,
}

#[inline]
pub(crate) fn from_publish(publish: &Publish<'_>, sender: Sender<'_>) -> Result<Message, Fault> {
    let Publish { qos, retain, topic, payload, .. } = *publish;
    if !topic::is_valid_name(topic) {
        return Err(Reason::TopicNameInvalid.because("a topic is empty, or has a wildcard"));
    }
    let mut converted = Converted::default();
    let mut properties = converted.take(publish.properties, sender)?;
    let (Converted { forwarded, headers, expiration }, key) = (&converted, topic::to_key(topic));
    properties.delivery_mode = Some(if qos > 0 { arneb_amqp::Properties::PERSISTENT } else { 1 });
    properties.headers = Some(headers.as_table()).filter(|it| !it.is_empty());
    properties.expiration = expiration.as_ref().map(String::as_bytes);
    // Without a dot, the routing key tells the topic.
    let topic = if topic.contains('.') { topic.as_bytes() } else { b"" };
    let head = [qos | if retain { RETAIN } else { 0 }, sender.client_id.len() as u8];
    let foreign = Foreign {
        dialect: Dialect::Mqtt,
        exchange: sender.exchange.as_bytes(),
        routing_key: &key,
        properties,
        native: &[
            &head,
            sender.client_id.as_bytes(),
            &(topic.len() as u16).to_be_bytes(),
            topic,
            forwarded,
        ],
        body: payload,
        retains: retain,
        mark: sender.mark,
        ..Foreign::default()
    };
    foreign.to_message().map_err(|refusal| Reason::PacketTooLarge.because(refusal))
}

/// What has to be made of a `PUBLISH`'s properties
#[derive(Default)]
struct Converted {
    forwarded: Vec<u8>,
    headers: TableBuf,
    expiration: Option<String>,
}

impl Converted {
    /// Returns the properties of AMQP 0-9-1 that can borrow from the packet
    #[inline]
    fn take<'a>(
        &mut self,
        given: Properties<'a>,
        sender: Sender<'_>,
    ) -> Result<arneb_amqp::Properties<'a>, Fault> {
        let (mut properties, mut names) = (arneb_amqp::Properties::default(), None);
        let short = |bytes: &'a [u8]| {
            as_text(bytes).map(str::as_bytes).filter(|it| it.len() <= SHORT_STRING_BYTES_MAX)
        };
        for (property, value) in given.iter() {
            match (property, value) {
                (Property::TopicAlias | Property::WillDelay, _) => continue,
                (Property::SubscriptionId, _) => {
                    return Err(
                        Reason::ProtocolError.because("a client's PUBLISH has a subscription id")
                    );
                }
                (Property::MessageExpiry, PropertyValue::Number(seconds)) if !sender.is_delayed => {
                    self.expiration =
                        Some((u64::from(seconds.min(EXPIRY_SECONDS_MAX)) * 1000).to_string());
                    properties.timestamp = (!sender.is_will).then(now_seconds);
                }
                (Property::ContentType, PropertyValue::Bytes(text)) => {
                    properties.content_type = short(text)
                }
                (Property::CorrelationData, PropertyValue::Bytes(bytes)) => match short(bytes) {
                    None => self.headers.push(CORRELATION, Value::String(bytes)),
                    text => properties.correlation_id = text,
                },
                (Property::ResponseTopic, PropertyValue::Bytes(text)) => {
                    let wrong = || {
                        Reason::ProtocolError
                            .because("a response topic is empty, or has a wildcard")
                    };
                    let name =
                        as_text(text).filter(|it| topic::is_valid_name(it)).ok_or_else(wrong)?;
                    self.headers.push(RESPONSE_TOPIC, Value::String(&topic::to_key(name)));
                }
                (_, PropertyValue::Pair(name, text))
                    if name.len() <= SHORT_STRING_BYTES_MAX
                        && names.get_or_insert_with(HashSet::default).insert(name) =>
                {
                    self.headers.push(name, text.into())
                }
                _ => {}
            }
            put_property(&mut self.forwarded, property, value);
        }
        Ok(properties)
    }
}

/// How a message was published, as far as MQTT can tell
#[derive(Default)]
pub(crate) struct Origin<'a> {
    pub(crate) qos: u8,
    pub(crate) retain: bool,
    /// As in [`Sender`]
    pub(crate) client_id: &'a [u8],
    /// Set if it is not what the routing key tells
    pub(crate) topic: Option<&'a str>,
    /// `None` if it has come in another protocol
    properties: Option<Properties<'a>>,
}

impl<'a> Origin<'a> {
    #[inline]
    pub(crate) fn of(message: &'a Message) -> Self {
        let read = |native| {
            let mut reader = Reader::new(native);
            let (flags, client_id, topic) =
                (reader.u8("").ok()?, reader.short("").ok()?, reader.medium("").ok()?);
            // A dead letter may have got another key.
            let is_current = |it: &&str| *topic::to_key(it) == *message.routing_key();
            let topic =
                Some(topic).filter(|it| !it.is_empty()).and_then(as_text).filter(is_current);
            let properties = Some(Properties::written(reader.rest()));
            Some(Self { qos: flags & 3, retain: flags & RETAIN != 0, client_id, topic, properties })
        };
        let foreign = || Self { qos: message.is_persistent().into(), ..Self::default() };
        message.native(Dialect::Mqtt).and_then(read).unwrap_or_else(foreign)
    }

    /// What is left of its expiry interval, in seconds. Below zero it has expired
    pub(crate) fn seconds_left(&self, message: &Message) -> Option<i64> {
        let seconds = self.properties?.number(Property::MessageExpiry)?;
        let waited =
            message.properties().timestamp.map_or(0, |since| now_seconds().saturating_sub(since));
        Some(i64::from(seconds) - waited.cast_signed())
    }

    /// Appends the properties that every subscriber gets
    #[inline]
    pub(crate) fn put_properties(&self, message: &Message, exchange: &str, out: &mut Vec<u8>) {
        let Some(properties) = self.properties else {
            return convert_properties(message, exchange, out);
        };
        let Some(seconds) = self.seconds_left(message) else {
            return out.extend_from_slice(properties.as_bytes());
        };
        for (property, value) in properties.iter() {
            let left = PropertyValue::Number(seconds.max(0) as u32);
            put_property(
                out,
                property,
                if property == Property::MessageExpiry { left } else { value },
            );
        }
    }
}

/// For a message of another protocol
fn convert_properties(message: &Message, exchange: &str, out: &mut Vec<u8>) {
    let properties = message.properties();
    let headers = properties.headers.unwrap_or_default();
    let mut put = |property, bytes: Option<&[u8]>| {
        if let Some(bytes) = bytes.filter(|it| it.len() <= u16::MAX.into()) {
            put_property(out, property, PropertyValue::Bytes(bytes));
        }
    };
    let bytes_of = |name| match headers.get(name)? {
        Value::String(bytes) | Value::Bytes(bytes) => Some(bytes),
        _ => None,
    };
    let is_encoded = message.dialect() == Dialect::Amqp10 && properties.kind == Some(b"amqp-1.0");
    let content_type =
        if is_encoded { Some(&b"message/vnd.rabbitmq.amqp"[..]) } else { properties.content_type };
    put(Property::ContentType, content_type.filter(|it| as_text(it).is_some()));
    let in_address = || {
        let key =
            properties.reply_to?.strip_prefix(b"/exchanges/")?.strip_prefix(exchange.as_bytes())?;
        Some(Vec::from_iter(percent_decode(key.strip_prefix(b"/")?)))
    };
    let response_key = bytes_of(RESPONSE_TOPIC).map(Vec::from).or_else(in_address);
    let response_topic = response_key.map(|key| topic::from_key(&key));
    put(
        Property::ResponseTopic,
        response_topic.as_deref().filter(|it| as_text(it).is_some_and(topic::is_valid_name)),
    );
    put(Property::CorrelationData, properties.correlation_id.or_else(|| bytes_of(CORRELATION)));
    for (name, value) in headers.iter() {
        let name = as_text(name).filter(|name| ![RESPONSE_TOPIC, CORRELATION].contains(name));
        if let Some((name, text)) = name.zip(to_text(value)) {
            put_property(out, Property::User, PropertyValue::Pair(name, &text));
        }
    }
}

fn to_text(value: Value<'_>) -> Option<String> {
    Some(match value {
        Value::String(bytes) => as_text(bytes)?.into(),
        Value::Bool(flag) => flag.to_string(),
        Value::Timestamp(seconds) => seconds.to_string(),
        Value::F32(number) => format!("{number:?}"),
        Value::F64(number) => format!("{number:?}"),
        Value::Void => String::new(),
        other => other.as_integer()?.to_string(),
    })
}
