//! The queues and the consumers that a frame's headers ask for.

use arneb_amqp::{SHORT_STRING_BYTES_MAX, TableBuf, Value};
use arneb_core::QueueSpec;
use arneb_session::generate_name;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use md5::{Digest, Md5};

use crate::destination::Destination;
use crate::error::Error;
use crate::frame::{Frame, parse};

const SUBSCRIPTION_PREFIX: &str = "stomp-subscription-";
const NUMBER_ARGUMENTS: [&str; 7] = [
    "x-message-ttl",
    "x-expires",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-stream-max-segment-size-bytes",
    "x-stream-filter-size-bytes",
];
const TEXT_ARGUMENTS: [&str; 5] = [
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-overflow",
    "x-queue-type",
    "x-max-age",
];

fn flag(frame: &Frame<'_>, name: &str) -> Result<Option<bool>, Error> {
    let read = |value: &[u8]| parse(&value.to_ascii_lowercase());
    frame
        .header(name)
        .map(|it| read(it).ok_or_else(|| Error::bad_header(name, "true or false")))
        .transpose()
}

pub(crate) fn number<T: std::str::FromStr>(
    frame: &Frame<'_>,
    name: &str,
) -> Result<Option<T>, Error> {
    frame
        .header(name)
        .map(|it| parse(it).ok_or_else(|| Error::bad_header(name, "a number")))
        .transpose()
}

/// In a `SEND`, `persistent` is about the message alone
pub(crate) fn is_durable(frame: &Frame<'_>) -> Result<Option<bool>, Error> {
    let persistent = if frame.command == b"SEND" { None } else { flag(frame, "persistent")? };
    Ok(flag(frame, "durable")?.or(persistent))
}

/// The queue that a frame has declared for its destination, if any
pub(crate) fn spec(
    frame: &Frame<'_>,
    destination: &Destination<'_>,
) -> Result<Option<QueueSpec>, Error> {
    let mut arguments = TableBuf::default();
    for name in NUMBER_ARGUMENTS {
        number(frame, name)?.inspect(|&it| arguments.push(name, Value::I64(it)));
    }
    for name in TEXT_ARGUMENTS {
        frame.header(name).inspect(|it| arguments.push(name, Value::String(it)));
    }
    let durable = is_durable(frame)?.unwrap_or(matches!(destination, Destination::Queue(_)));
    let (name, exclusive, auto_delete) = match destination {
        Destination::ExistingQueue(_) => return Ok(None),
        Destination::Queue(name) => ((**name).into(), !durable, !durable),
        Destination::Topic(key) => (subscription_queue(frame, key)?, false, true),
        Destination::Exchange(exchange, _) => (subscription_queue(frame, exchange)?, true, true),
    };
    let is_stream = frame.header("x-queue-type") == Some(b"stream");
    Ok(Some(QueueSpec {
        name,
        durable: durable || is_stream,
        exclusive: !is_stream && flag(frame, "exclusive")?.unwrap_or(exclusive),
        auto_delete: !is_stream && flag(frame, "auto-delete")?.unwrap_or(auto_delete),
        arguments,
    }))
}

/// `source` is the topic's key, or the exchange
fn subscription_queue(frame: &Frame<'_>, source: &str) -> Result<Box<str>, Error> {
    if let Some(name) = frame.header("x-queue-name") {
        let name =
            str::from_utf8(name).ok().filter(|it| (1..=SHORT_STRING_BYTES_MAX).contains(&it.len()));
        return name
            .map(Into::into)
            .ok_or_else(|| Error::bad_header("x-queue-name", "1 to 255 bytes of text"));
    }
    Ok(match (is_durable(frame)?, frame.header("id")) {
        (Some(true), Some(id)) => durable_name(source.as_bytes(), id).into(),
        (Some(true), None) => {
            return Err(Error::new(
                "Missing Header",
                "Header 'id' is required for durable subscriptions",
            ));
        }
        _ => generate_name(SUBSCRIPTION_PREFIX).into(),
    })
}

/// RabbitMQ's name, so that a subscription finds the queue that has been moved from there
///
/// It hashes the two strings as Erlang's external format writes a pair of them.
fn durable_name(source: &[u8], id: &[u8]) -> String {
    let mut hash = Md5::new_with_prefix(b"\x83h\x02");
    for text in [source, id] {
        hash.update([b"k", &(text.len() as u16).to_be_bytes()[..], text].concat());
    }
    format!("{SUBSCRIPTION_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(hash.finalize()))
}

pub(crate) fn consumer_arguments(frame: &Frame<'_>) -> Result<TableBuf, Error> {
    let mut arguments = TableBuf::default();
    if let Some(offset) = frame.header("x-stream-offset") {
        let after = |prefix: &str| offset.strip_prefix(prefix.as_bytes());
        let value = matches!(offset, b"first" | b"last" | b"next").then_some(Value::String(offset));
        let value = (value.or_else(|| after("offset=").and_then(parse).map(Value::I64)))
            .or_else(|| after("timestamp=").and_then(parse).map(Value::Timestamp));
        let expected = "first, last, next, offset=NUMBER or timestamp=SECONDS";
        arguments.push(
            "x-stream-offset",
            value.ok_or_else(|| Error::bad_header("x-stream-offset", expected))?,
        );
    }
    if let Some(filter) = frame.header("x-stream-filter") {
        let values =
            arneb_amqp::ArrayBuf::from_iter(filter.split(|&it| it == b',').map(Value::String));
        arguments.push("x-stream-filter", Value::Array(values.as_array()));
    }
    let unfiltered = "x-stream-match-unfiltered";
    flag(frame, unfiltered)?.inspect(|&it| arguments.push(unfiltered, Value::Bool(it)));
    number(frame, "x-priority")?.inspect(|&it| arguments.push("x-priority", Value::I64(it)));
    Ok(arguments)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_durable_subscription_has_the_queue_that_rabbitmq_gives_it() {
        assert_eq!(super::durable_name(b"a", b"my"), "stomp-subscription-0tLFTuNf6eYYVraqR3JjPQ");
    }
}
