//! The arguments as a person needs them explained.
//!
//! A declaration is refused in RabbitMQ's words, and like RabbitMQ ignores what it does not know.
//! A form asks [`review_arguments`] first, which is stricter and says what is allowed.

use arneb_amqp::{Table, Value};
use serde::Serialize;

use super::declare::arguments_of;
use super::{Rule, show};
use crate::QueueType;

/// A misspelt name is at least this much like the right one, on a scale from 0 to 1
const SIMILARITY_MIN: f64 = 0.8;

const OF_EXCHANGES: &[(&str, Rule)] = &[
    ("alternate-exchange", Rule::Name),
    ("x-delayed-type", Rule::Name),
    ("hash-header", Rule::Name),
    ("hash-property", Rule::Name),
];

/// The arguments that have an effect. The others are accepted for the sake of RabbitMQ's clients
const PURPOSES: &[(&str, &str)] = &[
    ("x-max-length", "The most messages that may be ready."),
    ("x-max-length-bytes", "The most bytes of messages to keep."),
    ("x-overflow", "What happens at those limits. By default the oldest message goes."),
    ("x-message-ttl", "A message expires after so many milliseconds."),
    ("x-max-age", "Older messages are removed. For example 12h or 7D."),
    ("x-expires", "The queue is deleted once it has been unused for so many milliseconds."),
    ("x-dead-letter-exchange", "Gets the messages that are rejected, expire or overflow."),
    ("x-dead-letter-routing-key", "Replaces their routing key."),
    ("x-dead-letter-strategy", "at-least-once also needs x-overflow to be reject-publish."),
    ("x-max-priority", "The highest priority, up to 255."),
    (
        "x-delivery-limit",
        "How often a message may be requeued: by default 20, and -1 for no limit.",
    ),
    ("x-delayed-retry-type", "Which requeued messages wait before their next delivery."),
    ("x-delayed-retry-min", "Their first wait, in milliseconds."),
    ("x-delayed-retry-max", "Their longest wait, in milliseconds."),
    ("x-consumer-timeout", "A consumer must acknowledge within so many milliseconds."),
    ("x-stream-max-segment-size-bytes", "Retention removes at most so many bytes at a time."),
    ("x-single-active-consumer", "Only one consumer at a time gets messages."),
    ("x-message-deduplication", "Drops a message whose id the queue has seen lately."),
    ("x-cache-ttl", "For how many milliseconds it remembers an id."),
];

/// One argument that a form can offer
#[derive(Clone, Debug, Serialize)]
pub struct ArgumentGuide {
    /// With its `x-`
    pub name: &'static str,
    /// What it does, as a sentence
    pub purpose: &'static str,
    /// `integer`, `boolean` or `text`
    pub kind: &'static str,
    /// If it is one of a few words
    pub choices: &'static [&'static str],
}

/// What is wrong with some arguments, in whole sentences
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ArgumentReview {
    /// Those that would be refused, or ignored for their value
    pub faults: Vec<String>,
    /// Those whose names are unknown
    pub warnings: Vec<String>,
}

/// Those of a queue of this type, or with `None` of an exchange
fn rules(kind: Option<QueueType>) -> Vec<(&'static str, Rule)> {
    let Some(kind) = kind else { return OF_EXCHANGES.into() };
    let stricter = arguments_of(kind).iter().map(|&(name, rule)| match name {
        "x-delivery-limit" => (name, Rule::Integer),
        "x-stream-max-segment-size-bytes" => (name, Rule::SegmentSize),
        _ => (name, rule),
    });
    let filter =
        (kind == QueueType::Stream).then_some(("x-stream-filter-size-bytes", Rule::FilterSize));
    stricter.chain([("x-consumer-timeout", Rule::Count)]).chain(filter).collect()
}

impl ArgumentGuide {
    /// The arguments that have an effect on a queue of this type
    pub fn all_of(kind: QueueType) -> Vec<Self> {
        let rules = rules(Some(kind));
        let guide = |&(name, purpose): &(_, _)| {
            let &(_, rule) = rules.iter().find(|(known, _)| *known == name)?;
            let kind = match rule {
                Rule::Bool => "boolean",
                _ if rule.check(Value::I64(16)).is_ok() => "integer",
                _ => "text",
            };
            Some(Self { name, purpose, kind, choices: rule.choices() })
        };
        PURPOSES.iter().filter_map(guide).collect()
    }
}

/// For a queue of this type, or with `None` for an exchange
pub fn review_arguments(kind: Option<QueueType>, arguments: Table<'_>) -> ArgumentReview {
    let (own, mut review) = (rules(kind), ArgumentReview::default());
    for (name, value) in arguments.iter() {
        let name = &*String::from_utf8_lossy(name);
        let has_it = |other: &QueueType| rules(Some(*other)).iter().any(|it| it.0 == name);
        match (own.iter().find(|it| it.0 == name), kind) {
            (Some((_, rule)), _) if rule.check(value).is_err() => {
                review.faults.push(format!(
                    "{name} must be {}, but is {}.",
                    rule.describe(),
                    quote(value)
                ));
            }
            (Some(_), _) => {}
            (None, Some(kind)) if QueueType::ALL.iter().any(has_it) => {
                let others =
                    Vec::from_iter(QueueType::ALL.into_iter().filter(has_it).map(QueueType::name));
                let (others, kind) = (others.join(" and "), kind.name());
                review
                    .faults
                    .push(format!("{name} is for {others} queues, and this is a {kind} queue."));
            }
            (None, _) => review.warnings.push(describe_unknown(name, &own)),
        }
    }
    let lacks = |name| arguments.get(name).is_none();
    if kind.is_some() && lacks("x-dead-letter-exchange") && !lacks("x-dead-letter-routing-key") {
        review.faults.push("x-dead-letter-routing-key needs x-dead-letter-exchange too.".into());
    }
    review
}

fn describe_unknown(name: &str, known: &[(&str, Rule)]) -> String {
    let similarities =
        known.iter().map(|it| (strsim::normalized_damerau_levenshtein(name, it.0), it.0));
    let likeliest =
        similarities.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|it| it.0 >= SIMILARITY_MIN);
    let guess = likeliest.map(|(_, right)| format!(" Did you mean {right}?")).unwrap_or_default();
    format!("{name} is unknown, so it will have no effect.{guess}")
}

fn quote(value: Value<'_>) -> String {
    match value {
        Value::String(_) => format!("the text \"{}\"", show(value)),
        Value::Array(_) => "a list".into(),
        Value::Table(_) => "an object".into(),
        Value::Void => "null".into(),
        _ => show(value),
    }
}

#[cfg(test)]
mod tests {
    use arneb_amqp::TableBuf;

    use super::*;
    use QueueType::{Classic, Quorum, Stream};

    fn review(kind: QueueType, name: &str, value: Value<'_>) -> ArgumentReview {
        review_arguments(Some(kind), TableBuf::from_iter([(name, value)]).as_table())
    }

    #[test]
    fn a_fault_says_what_is_allowed() {
        for (kind, name, value, words) in [
            (Stream, "x-max-age", "7d".into(), "such as 7D, but is the text \"7d\"."),
            (Stream, "x-max-age", Value::I64(7), "such as 7D, but is 7."),
            (Classic, "x-max-priority", Value::I64(300), "from 0 to 255, but is 300."),
            (Quorum, "x-delivery-limit", "3".into(), "a whole number, but is the text \"3\"."),
            (Quorum, "x-overflow", "drop".into(), "one of drop-head, reject-publish,"),
            (Stream, "x-max-length", Value::I64(1), "is for classic and quorum queues"),
            (Classic, "x-dead-letter-routing-key", "k".into(), "needs x-dead-letter-exchange"),
        ] {
            let ArgumentReview { faults, warnings } = review(kind, name, value);
            assert!(faults.len() == 1 && faults[0].contains(words), "{faults:?}");
            assert_eq!(warnings, [""; 0]);
        }
    }

    #[test]
    fn an_unknown_name_is_a_warning_with_the_likely_one() {
        let warnings = |name| review(Classic, name, Value::I64(5)).warnings;
        assert!(warnings("x-max-priorty")[0].ends_with("Did you mean x-max-priority?"));
        assert!(warnings("max-length")[0].ends_with("Did you mean x-max-length?"));
        assert_eq!(warnings("owner"), ["owner is unknown, so it will have no effect."]);
    }

    #[test]
    fn every_argument_that_is_offered_takes_a_value_of_its_kind() {
        let mut offered = std::collections::BTreeSet::new();
        for kind in QueueType::ALL {
            for guide in ArgumentGuide::all_of(kind) {
                let value = match guide.kind {
                    "integer" => Value::I64(100),
                    "boolean" => Value::Bool(true),
                    _ => (*guide.choices.first().unwrap_or(&"7D")).into(),
                };
                let is_paired = guide.name == "x-dead-letter-routing-key";
                assert_eq!(review(kind, guide.name, value).faults.len(), usize::from(is_paired));
                offered.insert(guide.name);
            }
        }
        assert_eq!(offered.len(), PURPOSES.len());
    }
}
