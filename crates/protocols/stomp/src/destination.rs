//! What the header `destination` names.

use std::borrow::Cow;

use arneb_amqp::SHORT_STRING_BYTES_MAX;
use arneb_core::Message;

use crate::error::Error;
use crate::frame::{Frame, Head};

pub(crate) const TOPIC_EXCHANGE: &str = "amq.topic";
pub(crate) const TEMP_QUEUE: &str = "/temp-queue/";
pub(crate) const REPLY_QUEUE: &str = "/reply-queue/";
const PREFIXES: [&str; 6] =
    ["/exchange", "/topic", "/queue", "/amq/queue", REPLY_QUEUE, TEMP_QUEUE];

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Destination<'a> {
    /// One that is declared on first use
    Queue(Cow<'a, str>),
    ExistingQueue(Cow<'a, str>),
    Topic(Cow<'a, str>),
    /// With a key, which may be empty
    Exchange(Cow<'a, str>, Cow<'a, str>),
}

fn unescape(name: &str) -> Cow<'_, str> {
    if name.contains('%') { name.replace("%2F", "/").into() } else { name.into() }
}

impl<'a> Destination<'a> {
    #[inline]
    pub(crate) fn of(frame: &'a Frame<'_>) -> Result<Self, Error> {
        let command = frame.command.escape_ascii();
        let Some(text) = frame.header("destination") else {
            let detail = format_args!("\"{command}\" must include a 'destination' header\n");
            return Err(Error::new("Missing destination", detail));
        };
        let destination = str::from_utf8(text).ok().and_then(Self::parse);
        destination.ok_or_else(|| {
            let detail = format_args!(
                "'{:.300}' is not a valid destination for '{command}'. Give /queue/NAME, /amq/queue/NAME, \
                 /topic/KEY or /exchange/NAME/KEY, with at most 255 bytes in each name or key\n",
                String::from_utf8_lossy(text)
            );
            Error::new("Invalid destination", detail)
        })
    }

    #[inline]
    fn parse(text: &'a str) -> Option<Self> {
        let part = |text: &'a str| {
            Some(unescape(text))
                .filter(|it| it.len() <= SHORT_STRING_BYTES_MAX && !text.contains('/'))
        };
        let name = |text| part(text).filter(|name| !name.is_empty());
        if let Some(rest) = text.strip_prefix("/queue/") {
            name(rest).map(Self::Queue)
        } else if let Some(rest) = text.strip_prefix("/topic/") {
            name(rest).map(Self::Topic)
        } else if let Some(rest) = text.strip_prefix("/amq/queue/") {
            name(rest).map(Self::ExistingQueue)
        } else if let Some(rest) = text.strip_prefix("/exchange/") {
            let (exchange, key) = rest.split_once('/').unwrap_or((rest, ""));
            Some(Self::Exchange(name(exchange)?, part(key)?))
        } else if let Some(rest) = text.strip_prefix(REPLY_QUEUE) {
            // It is as the broker wrote it, with no escapes.
            (1..=SHORT_STRING_BYTES_MAX)
                .contains(&rest.len())
                .then(|| Self::ExistingQueue(rest.into()))
        } else {
            name(text).map(Self::Queue)
        }
    }

    /// The exchange and the routing key that lead there
    #[inline]
    pub(crate) fn route(&self) -> (&str, &str) {
        match self {
            Self::Queue(name) | Self::ExistingQueue(name) => ("", name),
            Self::Topic(key) => (TOPIC_EXCHANGE, key),
            Self::Exchange(exchange, key) => (exchange, key),
        }
    }
}

/// Adds the header that says where a message was sent
#[inline]
pub(crate) fn write(head: &mut Head<'_>, message: &Message) {
    let (exchange, key) = (message.exchange(), message.routing_key());
    if exchange.is_empty() {
        head.header("destination", "/queue/");
    } else if exchange == TOPIC_EXCHANGE.as_bytes() {
        head.header("destination", "/topic/");
    } else {
        write_escaped(head.header("destination", "/exchange/"), exchange);
        head.more(if key.is_empty() { "" } else { "/" });
    }
    write_escaped(head, key);
}

#[inline]
fn write_escaped(head: &mut Head<'_>, name: &[u8]) {
    let is_escaped = |byte: &u8| matches!(byte, b'/' | b'%' | ..b' ' | 0x80..);
    for piece in name.split_inclusive(is_escaped) {
        match piece.split_last().filter(|(last, _)| is_escaped(last)) {
            Some((last, plain)) => head.more(plain).more(format!("%{last:02X}")),
            None => head.more(piece),
        };
    }
}

/// What goes before the property `reply_to`, so that a `SEND` can take it as its destination
pub(crate) fn reply_prefix(reply_to: &[u8]) -> &'static str {
    if PREFIXES.iter().any(|it| reply_to.starts_with(it.as_bytes())) { "" } else { REPLY_QUEUE }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_names_an_exchange_and_a_key() {
        for (text, route) in [
            ("/queue/a%2Fb", ("", "a/b")),
            ("plain", ("", "plain")),
            ("/amq/queue/q", ("", "q")),
            ("/reply-queue/a/b", ("", "a/b")),
            ("/topic/a.*", ("amq.topic", "a.*")),
            ("/exchange/x", ("x", "")),
            ("/exchange/x/k", ("x", "k")),
        ] {
            assert_eq!(Destination::parse(text).unwrap().route(), route);
        }
        let long = "q".repeat(256);
        for text in ["", "/queue/", "/queue/a/b", "/exchange/", "/temp-queue/t", "/other/a", &long]
        {
            assert_eq!(Destination::parse(text), None, "{text}");
        }
    }
}
