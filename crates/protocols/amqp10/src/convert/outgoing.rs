//! From the engine's message to sections.

use arneb_amqp::{Properties, Table, Value as Field};
use arneb_core::{Delivery, Dialect, Message, Stamp};
use uuid::Uuid;

use super::values::{annotations_to_table, put_field, text_or_binary};
use super::{CC, CORRELATION_ID, ENCODED_BODY, Native, QUEUES, TYPE, escape};
use crate::descriptor::*;
use crate::writing::put_len;
use crate::{Descriptor, Fields, Items, Sections, Value};

const EXCHANGE: &[u8] = b"x-exchange";
const ROUTING_KEY: &[u8] = b"x-routing-key";
const STREAM_OFFSET: &[u8] = b"x-stream-offset";
const DEATHS: &[u8] = b"x-opt-deaths";
/// MQTT's response topic, as a routing key
const RESPONSE_KEY: &str = "x-reply-to-topic";

/// What follows the bytes that [`encode_head`] has written
#[derive(Clone, Copy, Debug, Default)]
pub struct Rest<'a> {
    /// The message's body, or nothing
    pub body: &'a [u8],
    /// What comes after that
    pub after: &'a [u8],
}

/// The pieces of a message as the stream protocol has brought it, unless another has
#[inline]
pub fn as_it_came(message: &Message) -> Option<[&[u8]; 3]> {
    match Native::of(message) {
        _ if !message.skips_exchanges() => None,
        Some(native) => {
            Some([native.before, if native.has_body { message.body() } else { &[] }, native.after])
        }
        None => Some([&[], message.body(), &[]]),
    }
}

/// Appends a message's sections up to the content of its body, which can be sent from where it is
#[inline]
pub fn encode_head<'a>(delivery: &'a Delivery, out: &mut Vec<u8>) -> Rest<'a> {
    let message = &delivery.message;
    let Some(Native { has_body, bare_start, before, after }) = Native::of(message) else {
        return convert(delivery, out);
    };
    let own = Sections::decode_head(&before[..bare_start]).unwrap_or_default();
    let [durable, priority, ttl] = own.header.fields().unwrap_or_default();
    put_header(out, delivery, [durable, priority, ttl]);
    match message.has_new_headers() {
        true => put_changed_annotations(out, delivery, own.annotations),
        false => {
            let mut map = begin_annotations(out, delivery);
            for (key, value) in
                own.annotations.pairs().filter(|(key, _)| !is_the_brokers(key.as_bytes(), delivery))
            {
                map.all([key, value]);
            }
        }
    }
    out.extend_from_slice(&before[bare_start..]);
    Rest { body: if has_body { message.body() } else { &[] }, after }
}

#[inline]
fn put_header(out: &mut Vec<u8>, delivery: &Delivery, [durable, priority, ttl]: [Value<'_>; 3]) {
    let has_died = delivery.message.has_died();
    let count = if let Some(Stamp::DeliveryCount(count)) = delivery.stamp { count } else { 0 };
    let is_first = Value::Bool(!delivery.redelivered && !has_died);
    Fields::described(out, HEADER).all([
        durable,
        priority,
        if has_died { Value::Null } else { ttl },
        is_first,
        Value::Uint(count),
    ]);
}

/// Whether [`begin_annotations`] has written this one
#[inline]
fn is_the_brokers(key: Option<&[u8]>, delivery: &Delivery) -> bool {
    match key {
        Some(EXCHANGE | ROUTING_KEY) => true,
        Some(STREAM_OFFSET) => matches!(delivery.stamp, Some(Stamp::StreamOffset(..))),
        Some(DEATHS | b"x-death") => delivery.message.has_died(),
        _ => false,
    }
}

#[inline]
fn begin_annotations<'a>(out: &'a mut Vec<u8>, delivery: &Delivery) -> Fields<'a> {
    Descriptor::Code(MESSAGE_ANNOTATIONS).encode(out);
    let (mut map, message) = (Fields::map(out), &delivery.message);
    map.all([Value::Symbol(EXCHANGE), text_or_binary(message.exchange())]);
    map.all([Value::Symbol(ROUTING_KEY), text_or_binary(message.routing_key())]);
    if let Some(Stamp::StreamOffset(offset, _)) = delivery.stamp {
        map.all([Value::Symbol(STREAM_OFFSET), Value::Long(offset.cast_signed())]);
    }
    if message.has_died()
        && let Some(Field::Array(deaths)) = message.headers().get("x-death")
    {
        let mut array = Fields::array(map.push(Value::Symbol(DEATHS)).nested(), 0xd1);
        for death in deaths
            .iter()
            .filter_map(|it| if let Field::Table(table) = it { Some(table) } else { None })
        {
            // An element has no code of its own.
            array.nested().extend_from_slice(&death_map(death)[1..]);
        }
    }
    map
}

fn death_map(death: Table<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    let mut map = Fields::map(&mut out);
    for (key, field) in death.iter() {
        match (key, field) {
            (b"original-expiration", _) => {
                let ttl = field.as_str().and_then(|ms| ms.parse().ok());
                map.all([Value::symbol("ttl"), ttl.map_or(Value::Null, Value::Uint)]);
            }
            (b"reason", Field::String(reason)) => {
                _ = map.all([Value::Symbol(key), Value::Symbol(reason)])
            }
            (b"count", Field::I64(count)) => {
                _ = map.all([Value::Symbol(key), Value::Ulong(count.cast_unsigned())])
            }
            (b"time", _) => ["first-time", "last-time"]
                .into_iter()
                .for_each(|it| put_field(map.push(Value::symbol(it)).nested(), field)),
            (b"routing-keys", Field::Array(keys)) => Fields::texts(
                map.push(Value::Symbol(key)).nested(),
                false,
                keys.iter().filter_map(Field::as_str),
            ),
            _ => put_field(map.push(Value::Symbol(key)).nested(), field),
        }
    }
    drop(map);
    out
}

fn is_annotation(key: &[u8]) -> bool {
    key.starts_with(b"x-") && key.is_ascii()
}

/// For a message that has died or been modified: the headers that it did not come with become annotations
#[cold]
fn put_changed_annotations(out: &mut Vec<u8>, delivery: &Delivery, annotations: Items<'_>) {
    let message = &delivery.message;
    let before = Native::of(message)
        .and_then(|it| Sections::decode_head(it.before).ok())
        .unwrap_or_default();
    let (converted, mut changed) =
        (annotations_to_table(annotations), std::collections::BTreeMap::new());
    let mut came_with = std::collections::HashMap::<_, _>::from_iter(
        converted.as_table().iter().map(|(key, it)| (key, Some(it))),
    );
    let from_elsewhere =
        before.application_properties.pairs().filter_map(|(key, _)| key.as_bytes());
    from_elsewhere
        .chain([&b"x-message-id"[..], CORRELATION_ID.as_bytes()])
        .for_each(|key| _ = came_with.entry(key).or_insert(None));
    for (key, field) in message.headers().iter().filter(|(key, _)| is_annotation(key)) {
        if came_with.get(key).is_none_or(|old| old.is_some_and(|old| old != field)) {
            changed.entry(key).or_insert(field);
        }
    }
    let mut map = begin_annotations(out, delivery);
    for (key, value) in annotations.pairs() {
        if !is_the_brokers(key.as_bytes(), delivery)
            && key.as_bytes().is_none_or(|it| !changed.contains_key(it))
        {
            map.all([key, value]);
        }
    }
    for (key, field) in changed.into_iter().filter(|(key, _)| !is_the_brokers(Some(key), delivery))
    {
        put_field(map.push(Value::Symbol(key)).nested(), field);
    }
}

/// For a message that has come in another protocol
fn convert<'a>(delivery: &'a Delivery, out: &mut Vec<u8>) -> Rest<'a> {
    let message = &delivery.message;
    let (properties, body, is_mqtt) =
        (message.properties(), message.body(), message.dialect() == Dialect::Mqtt);
    let ttl = message
        .ttl_ms()
        .filter(|_| !is_mqtt)
        .map_or(Value::Null, |ms| Value::Uint(ms.try_into().unwrap_or(u32::MAX)));
    put_header(
        out,
        delivery,
        [
            Value::Bool(message.is_persistent()),
            properties.priority.map_or(Value::Null, Value::Ubyte),
            ttl,
        ],
    );

    let is_body_alone = |it: Sections<'_>| it.body == (0..body.len());
    let is_encoded =
        properties.kind == Some(ENCODED_BODY) && Sections::decode(body).is_ok_and(is_body_alone);
    let is_property = |key: &[u8]| {
        is_mqtt && [RESPONSE_KEY, CORRELATION_ID].iter().any(|it| it.as_bytes() == key)
    };
    let headers =
        properties.headers.unwrap_or_default().iter().filter(|(key, _)| !is_property(key));
    let mut map = begin_annotations(out, delivery);
    if let Some(kind) = properties.kind.filter(|_| !is_encoded) {
        map.all([Value::Symbol(TYPE), text_or_binary(kind)]);
    }
    for (key, field) in
        headers.clone().map(|(key, field)| (if key == b"CC" { CC } else { key }, field))
    {
        if is_annotation(key) && !is_the_brokers(Some(key), delivery) {
            put_field(map.push(Value::Symbol(key)).nested(), field);
        }
    }
    drop(map);

    put_properties(out, message, &properties);
    let is_simple = |(key, field): &(&[u8], Field<'_>)| {
        !key.starts_with(b"x-")
            && str::from_utf8(key).is_ok()
            && !matches!(field, Field::Array(_) | Field::Table(_))
    };
    let mut simple = headers.filter(is_simple).peekable();
    if simple.peek().is_some() {
        Descriptor::Code(APPLICATION_PROPERTIES).encode(out);
        let mut map = Fields::map(out);
        simple.for_each(|(key, field)| put_field(map.push(Value::String(key)).nested(), field));
    }
    if !is_encoded {
        Descriptor::Code(DATA).encode(out);
        put_len(out, 0xa0, body.len());
    }
    Rest { body, after: &[] }
}

fn put_properties(out: &mut Vec<u8>, message: &Message, properties: &Properties<'_>) {
    let header = |name| match properties
        .headers?
        .get(name)
        .filter(|_| message.dialect() == Dialect::Mqtt)?
    {
        Field::String(bytes) | Field::Bytes(bytes) => Some(bytes),
        _ => None,
    };
    let reply_to =
        (properties.reply_to.map(|queue| format!("{QUEUES}{}", escape(queue)))).or_else(|| {
            Some(format!(
                "/exchanges/{}/{}",
                escape(message.exchange()),
                escape(header(RESPONSE_KEY)?)
            ))
        });
    let uuids = [properties.message_id, properties.correlation_id]
        .map(|id| Uuid::try_parse_ascii(id.filter(|it| it.starts_with(b"urn:uuid:"))?).ok());
    fn id<'a>(bytes: Option<&'a [u8]>, uuid: &'a Option<Uuid>) -> Option<Value<'a>> {
        uuid.as_ref().map(|it| Value::Uuid(it.as_bytes())).or(bytes.map(text_or_binary))
    }
    let correlation_id = match message.dialect() {
        Dialect::Mqtt if uuids[1].is_none() => {
            properties.correlation_id.or(header(CORRELATION_ID)).map(Value::Binary)
        }
        _ => id(properties.correlation_id, &uuids[1]),
    };
    let symbol = |bytes| Some(Value::Symbol(bytes)).filter(|_| bytes.is_ascii());
    let fields = [
        id(properties.message_id, &uuids[0]),
        properties.user_id.map(Value::Binary),
        None,
        None,
        reply_to.as_deref().map(Value::from),
        correlation_id,
        properties.content_type.and_then(symbol),
        properties.content_encoding.and_then(symbol),
        None,
        properties
            .timestamp
            .map(|seconds| Value::Timestamp(seconds.cast_signed().saturating_mul(1000))),
        properties.app_id.filter(|it| str::from_utf8(it).is_ok()).map(Value::String),
    ];
    if fields.iter().any(Option::is_some) {
        Fields::described(out, PROPERTIES).all(fields.map(Option::unwrap_or_default));
    }
}
