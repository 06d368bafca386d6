//! Addresses, in RabbitMQ's two forms.

use std::borrow::Cow;

use arneb_amqp::SHORT_STRING_BYTES_MAX;
use percent_encoding::percent_decode_str;

use crate::fault::{Fault, INVALID_FIELD};

pub(crate) const MANAGEMENT: &str = "/management";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Address<'a> {
    Queue {
        name: Cow<'a, str>,
        /// Whether it is made if it is missing, as the older form has it
        declares: bool,
    },
    /// Only the older form can be a source, which binds a new queue
    Exchange {
        name: Cow<'a, str>,
        /// If there is none, each message's `subject` is its key
        key: Option<Cow<'a, str>>,
        is_old: bool,
    },
}

/// One part of a path, which no name or key is too long for
pub(crate) fn unescape(part: &str) -> Option<Cow<'_, str>> {
    percent_decode_str(part).decode_utf8().ok().filter(|it| it.len() <= SHORT_STRING_BYTES_MAX)
}

fn unescape_old(part: &str) -> Option<Cow<'_, str>> {
    let part = if part.contains("%2F") { Cow::from(part.replace("%2F", "/")) } else { part.into() };
    Some(part).filter(|it| it.len() <= SHORT_STRING_BYTES_MAX)
}

impl<'a> Address<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Self, Fault> {
        Self::parse_new(text).or_else(|| Self::parse_old(text)).ok_or_else(|| Self::unknown(text))
    }

    /// For a message's `to`, which cannot have the older form
    pub(crate) fn parse_to(text: &'a str) -> Result<Self, Fault> {
        Self::parse_new(text).ok_or_else(|| Self::unknown(text))
    }

    pub(crate) fn unknown(text: &str) -> Fault {
        let expected = "a source is /queues/NAME, and a target that or /exchanges/NAME/KEY";
        Fault::new(INVALID_FIELD, format_args!("unknown address \"{text:.200}\": {expected}"))
    }

    fn parse_new(text: &'a str) -> Option<Self> {
        let is_one_part = |it: &&str| !it.contains('/');
        if let Some(name) = text.strip_prefix("/queues/") {
            return Some(Self::Queue {
                name: unescape(Some(name).filter(|it| !it.is_empty()).filter(is_one_part)?)?,
                declares: false,
            });
        }
        let rest = text.strip_prefix("/exchanges/")?;
        let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
        let name = unescape(name).filter(|it| !["", "amq.default"].contains(&&**it))?;
        Some(Self::Exchange {
            name,
            key: Some(unescape(Some(key).filter(is_one_part)?)?),
            is_old: false,
        })
    }

    fn parse_old(text: &'a str) -> Option<Self> {
        let queue = |name, declares| {
            Some(Self::Queue { name: unescape_old(name).filter(|it| !it.is_empty())?, declares })
        };
        let exchange = |name, key: Option<&'a str>| {
            let key = if let Some(key) = key { Some(unescape_old(key)?) } else { None };
            Some(Self::Exchange { name: unescape_old(name)?, key, is_old: true })
        };
        match Vec::from_iter(text.splitn(5, '/'))[..] {
            [name] | ["", "queue", name] => queue(name, true),
            ["", "amq", "queue", name] => queue(name, false),
            ["", "queue"] => exchange("", None),
            ["", "topic", key] => exchange("amq.topic", Some(key)),
            ["", "exchange", name] => exchange(name, None),
            ["", "exchange", name, key] => exchange(name, Some(key)),
            _ => None,
        }
    }

    /// The exchange and the key that lead there
    pub(crate) fn route(&self) -> (&str, Option<&str>) {
        match self {
            Self::Queue { name, .. } => ("", Some(name)),
            Self::Exchange { name, key, .. } => (name, key.as_deref()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_name_an_exchange_and_a_key() {
        for (text, route) in [
            ("/queues/a%2Fb%20c", ("", Some("a/b c"))),
            ("/exchanges/x", ("x", Some(""))),
            ("/exchanges/x/k%2F1", ("x", Some("k/1"))),
            ("plain", ("", Some("plain"))),
            ("/queue/q", ("", Some("q"))),
            ("/amq/queue/q", ("", Some("q"))),
            ("/queue", ("", None)),
            ("/topic/a.#", ("amq.topic", Some("a.#"))),
            ("/exchange/x", ("x", None)),
        ] {
            assert_eq!(Address::parse(text).unwrap().route(), route);
        }
        for text in [
            "",
            "/queues/",
            "/queues/a/b",
            "/exchanges/",
            "/exchanges/amq.default",
            "/other/a",
            "a/b",
        ] {
            assert!(Address::parse(text).is_err(), "{text}");
        }
    }
}
