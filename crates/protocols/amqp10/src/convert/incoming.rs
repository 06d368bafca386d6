//! From sections to the engine's message.

use std::borrow::Cow;

use arneb_amqp::{Properties, SHORT_STRING_BYTES_MAX, TableBuf, Value as Field};
use arneb_core::{Dialect, Foreign, Mark, Message, Refusal};
use percent_encoding::percent_decode;

use super::values::{annotations_to_table, extend_table, urn};
use super::{CC, CORRELATION_ID, ENCODED_BODY, Native, QUEUES, TYPE};
use crate::{Sections, Value};

/// Where a message goes. The fields are those of [`Foreign`]
#[derive(Clone, Copy, Default)]
#[expect(missing_docs, reason = "see `Foreign`")]
pub struct Envelope<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    pub skips_exchanges: bool,
    pub mark: Option<Mark<'a>>,
    /// What the stream protocol gives beside the message, for consumers' filters
    pub filter_value: Option<&'a [u8]>,
}

impl Envelope<'_> {
    fn filter_header(&self) -> TableBuf {
        self.filter_value.iter().map(|it| ("x-stream-filter-value", Field::String(it))).collect()
    }

    #[inline]
    fn seal(&self, foreign: Foreign<'_>) -> Result<Message, Refusal> {
        let Self { exchange, routing_key, skips_exchanges, mark, .. } = *self;
        Foreign { exchange, routing_key, skips_exchanges, mark, ..foreign }.to_message()
    }

    /// A message of bytes that are no sections, which the stream protocol allows
    pub fn to_opaque_message(&self, body: &[u8]) -> Result<Message, Refusal> {
        let headers = self.filter_header();
        let properties = Properties {
            headers: self.filter_value.map(|_| headers.as_table()),
            ..Properties::default()
        };
        self.seal(Foreign { dialect: Dialect::Opaque, properties, body, ..Foreign::default() })
    }
}

fn short(value: Value<'_>) -> Option<&[u8]> {
    value.as_bytes().filter(|bytes| bytes.len() <= SHORT_STRING_BYTES_MAX)
}

/// An id that no short string can hold goes into the header `name`
fn convert_id<'a>(id: Value<'a>, name: &str, headers: &mut TableBuf) -> Option<Cow<'a, [u8]>> {
    match id {
        Value::Ulong(number) => return Some(number.to_string().into_bytes().into()),
        Value::Uuid(bytes) => return Some(urn(bytes).into_bytes().into()),
        Value::String(text) if short(id).is_some() && !text.contains(&0) => {
            return Some(text.into());
        }
        Value::String(text) => headers.push(name, Field::String(text)),
        Value::Binary(bytes) => headers.push(name, Field::Bytes(bytes)),
        _ => {}
    }
    None
}

fn convert_reply_to(address: &[u8]) -> Option<Cow<'_, [u8]>> {
    let queue = address.strip_prefix(QUEUES.as_bytes());
    Some(queue.map_or(address.into(), |it| percent_decode(it).into()))
        .filter(|it: &Cow<'_, [u8]>| it.len() <= SHORT_STRING_BYTES_MAX)
}

/// Keeps all of the sections' bytes, and works out what a consumer of 0-9-1 gets
#[inline]
pub fn to_message(sections: &Sections<'_>, envelope: &Envelope<'_>) -> Result<Message, Refusal> {
    let [durable, priority, ttl] = sections.header.fields().unwrap_or_default();
    let mut headers = annotations_to_table(sections.annotations);
    if envelope.filter_value.is_some() {
        headers =
            envelope.filter_header().as_table().iter().chain(headers.as_table().iter()).collect();
    }
    let (mut properties, mut owned) = (Properties::default(), [None, None, None]);
    if !sections.properties.is_empty() {
        let [id, user, _, _, reply_to, correlation_id, content_type, encoding, _, created, group] =
            sections.properties.fields().unwrap_or_default();
        // Left out, it would escape the check that it is the publisher's.
        if user.as_bytes().is_some() && short(user).is_none() {
            return Err(Refusal::Limit { what: "bytes in a user id", max: SHORT_STRING_BYTES_MAX });
        }
        properties.user_id = short(user).filter(|it| !it.is_empty());
        (properties.content_type, properties.content_encoding) =
            (short(content_type), short(encoding));
        properties.app_id = short(group);
        properties.timestamp =
            if let Value::Timestamp(ms) = created { (ms / 1000).try_into().ok() } else { None };
        owned = [
            convert_id(id, "x-message-id", &mut headers),
            convert_id(correlation_id, CORRELATION_ID, &mut headers),
            reply_to.as_bytes().and_then(convert_reply_to),
        ];
    }
    // A header of that name would route, and only the annotation's keys are to.
    extend_table(&mut headers, sections.application_properties, |key| {
        Some(key).filter(|key| key != b"CC")
    });

    let Sections { bytes, bare_start, ref body, data, .. } = *sections;
    let (mut native, joined) = (
        Native {
            has_body: true,
            bare_start,
            before: &bytes[..body.start],
            after: &bytes[body.end..],
        },
        joined_data(sections),
    );
    let body = match sections.data_count {
        0 => &bytes[body.clone()],
        1 => {
            native.before = &bytes[..body.end - data.len()];
            data
        }
        _ => {
            native = Native { has_body: false, bare_start, before: bytes, after: &[] };
            &joined
        }
    };
    let expiration = ttl.as_u32().map(|ms| ms.to_string());
    let [message_id, correlation_id, reply_to] = owned.each_ref().map(Option::as_deref);
    let properties = Properties {
        headers: Some(headers.as_table()).filter(|it| !it.is_empty()),
        delivery_mode: if let Value::Bool(is_durable) = durable {
            Some(1 + u8::from(is_durable))
        } else {
            None
        },
        priority: priority.as_integer().and_then(|it| it.try_into().ok()),
        expiration: expiration.as_ref().map(String::as_bytes),
        kind: if sections.data_count == 0 {
            Some(ENCODED_BODY)
        } else {
            short(sections.annotations.get(TYPE))
        },
        message_id,
        correlation_id,
        reply_to,
        ..properties
    };
    envelope.seal(Foreign {
        dialect: Dialect::Amqp10,
        properties,
        routes_by_cc: !envelope.skips_exchanges && sections.annotations.get(CC) != Value::Null,
        native: &[&native.head(), native.before, native.after],
        body,
        ..Foreign::default()
    })
}

/// What several `data` sections hold together, and nothing if there are not several
#[inline]
fn joined_data(sections: &Sections<'_>) -> Vec<u8> {
    let pieces =
        (sections.data_count > 1).then(|| sections.body_values().filter_map(Value::as_bytes));
    pieces.into_iter().flatten().flatten().copied().collect()
}
