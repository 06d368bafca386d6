//! Turns a `SEND` into a message of AMQP 0-9-1, and such a message into the headers of a `MESSAGE`.

use arneb_amqp::{Properties, SHORT_STRING_BYTES_MAX, TableBuf, Value};
use arneb_core::{Message, Stamp};

use crate::destination::{self, Destination};
use crate::error::Error;
use crate::frame::{Frame, Head, parse};

/// What the broker says of a delivery. Some clients would believe a sender's header of the same name
const OWN_HEADERS: [&[u8]; 6] =
    [b"subscription", b"destination", b"message-id", b"redelivered", b"ack", b"content-length"];

/// `reply_to` takes the place of that header
#[inline]
pub(crate) fn from_frame(
    frame: &Frame<'_>,
    destination: &Destination<'_>,
    reply_to: Option<&str>,
) -> Result<Message, Error> {
    let (mut properties, mut headers) = (Properties::default(), TableBuf::default());
    for (name, value) in frame.headers() {
        let bad = |expected| {
            Error::bad_header(&format!("{:.64}", String::from_utf8_lossy(name)), expected)
        };
        let short = || match value.len() {
            ..=SHORT_STRING_BYTES_MAX => Ok(Some(value)),
            _ => Err(bad("at most 255 bytes long")),
        };
        match name {
            b"destination" => {}
            b"message-id" => {
                return Err(Error::new(
                    "Invalid header",
                    "'message-id' is not allowed on 'SEND'.\n",
                ));
            }
            b"persistent" => {
                properties.delivery_mode = (value == b"true").then_some(Properties::PERSISTENT)
            }
            b"priority" => properties.priority = Some(parse(value).ok_or_else(|| bad("0 to 255"))?),
            b"timestamp" => {
                properties.timestamp = Some(parse(value).ok_or_else(|| bad("a number"))?)
            }
            b"content-type" => properties.content_type = short()?,
            b"content-encoding" => properties.content_encoding = short()?,
            b"correlation-id" => properties.correlation_id = short()?,
            b"reply-to" if let Some(queue) = reply_to => {
                properties.reply_to = Some(queue.as_bytes())
            }
            b"reply-to" => properties.reply_to = short()?,
            b"expiration" => properties.expiration = short()?,
            b"amqp-message-id" => properties.message_id = short()?,
            b"type" => properties.kind = short()?,
            b"user-id" => properties.user_id = short()?,
            b"app-id" => properties.app_id = short()?,
            _ if name.len() > SHORT_STRING_BYTES_MAX => {
                return Err(bad("named in at most 255 bytes"));
            }
            _ => headers.push(name, Value::String(value)),
        }
    }
    properties.headers = Some(headers.as_table());
    let mut encoded = Vec::with_capacity(128);
    properties.encode(&mut encoded);
    let (exchange, key) = destination.route();
    Ok(Message::new(exchange.as_bytes(), key.as_bytes(), &properties, &encoded, frame.body)?)
}

/// Adds the headers that come from the message itself
#[inline]
pub(crate) fn write_headers(head: &mut Head<'_>, message: &Message, stamp: Option<Stamp>) {
    let properties = message.properties();
    if let Some((name, number)) = stamp.and_then(Stamp::header) {
        head.number(name, number);
    }
    let texts = [
        ("app-id", properties.app_id),
        ("user-id", properties.user_id),
        ("type", properties.kind),
        ("amqp-message-id", properties.message_id),
        ("expiration", properties.expiration),
        ("correlation-id", properties.correlation_id),
        ("content-encoding", properties.content_encoding),
        ("content-type", properties.content_type),
    ];
    for (name, text) in texts {
        text.map(|text| head.header(name, text));
    }
    properties.reply_to.map(|it| head.header("reply-to", destination::reply_prefix(it)).more(it));
    properties.timestamp.map(|it| head.number("timestamp", it));
    properties.priority.map(|it| head.number("priority", it));
    properties.delivery_mode.map(|it| {
        head.header("persistent", if it == Properties::PERSISTENT { "true" } else { "false" })
    });
    for (name, value) in properties.headers.unwrap_or_default().iter() {
        match value {
            _ if OWN_HEADERS.contains(&name) || name.is_empty() => {}
            Value::String(text) => _ = head.header(name, text),
            other => _ = other.as_integer().map(|number| head.number(name, number)),
        }
    }
    if !message.body().is_empty() {
        head.number("content-length", message.body().len());
    }
}
