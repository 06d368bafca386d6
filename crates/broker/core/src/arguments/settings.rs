use arneb_amqp::{Table, Value};

use super::parse_age;
use crate::entry::Tally;
use crate::{AppliedPolicy, QueueType};

/// What a queue does with a publish when it is full
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Overflow {
    #[default]
    DropHead,
    Reject,
    RejectAndDeadLetter,
}

/// How long a quorum queue keeps a message back that a consumer has given back
#[derive(Clone, Debug)]
pub(crate) struct RetryDelay {
    delays_failed: bool,
    delays_returned: bool,
    step_ms: u64,
    max_ms: u64,
}

impl RetryDelay {
    const STEP_MS_DEFAULT: u64 = 1000;

    /// For a message that has come back so many times
    pub(crate) fn ms(&self, returns: u32, has_failed: bool) -> Option<u64> {
        let applies = if has_failed { self.delays_failed } else { self.delays_returned };
        applies.then(|| self.step_ms.saturating_mul(returns.into()).min(self.max_ms))
    }
}

/// How a queue behaves, from its arguments and its policies together
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub(crate) expires_ms: Option<u64>,
    pub(crate) ttl_ms: Option<u64>,
    pub(crate) dead_letter_exchange: Option<Box<[u8]>>,
    pub(crate) dead_letter_key: Option<Box<[u8]>>,
    /// Keep a dead letter until all its queues can take it
    pub(crate) dead_letter_at_least_once: bool,
    pub(crate) length_max: Option<u64>,
    pub(crate) bytes_max: Option<u64>,
    pub(crate) overflow: Overflow,
    pub(crate) priority_max: u8,
    pub(crate) single_active_consumer: bool,
    pub(crate) returns_max: Option<u64>,
    pub(crate) consumer_timeout_ms: Option<u64>,
    pub(crate) age_max_ms: Option<u64>,
    pub(crate) segment_bytes_max: Option<u64>,
    /// For how long a message's id makes another with the same one a duplicate
    pub(crate) deduplication_ms: Option<u64>,
    pub(crate) retry_delay: Option<Box<RetryDelay>>,
}

impl Settings {
    const RETURNS_MAX_DEFAULT: i64 = 20;
    const DEDUPLICATION_MS_DEFAULT: u64 = 10 * 60 * 1000;

    pub(crate) fn new(
        kind: QueueType,
        arguments: Table<'_>,
        policy: Option<&AppliedPolicy>,
    ) -> Self {
        let policy = policy.map(|policy| policy.definition.as_table()).unwrap_or_default();
        let value = |argument: &str| {
            let (own, given) = (arguments.get(argument), policy.get(&argument["x-".len()..]));
            if policy_prevails(kind, argument) { given.or(own) } else { stricter(own, given) }
        };
        let integer = |argument| value(argument).and_then(Value::as_integer);
        let count = |argument| integer(argument).and_then(|n| u64::try_from(n).ok());
        let text = |argument| value(argument).and_then(Value::as_str);
        let name = |argument| text(argument).map(|name| name.as_bytes().into());

        let deduplicates = value("x-message-deduplication") == Some(Value::Bool(true));
        let common = Self {
            bytes_max: count("x-max-length-bytes"),
            consumer_timeout_ms: count("x-consumer-timeout"),
            deduplication_ms: deduplicates
                .then(|| count("x-cache-ttl").unwrap_or(Self::DEDUPLICATION_MS_DEFAULT)),
            ..Self::default()
        };
        if kind == QueueType::Stream {
            let age_max_ms = text("x-max-age").and_then(parse_age);
            return Self {
                age_max_ms,
                segment_bytes_max: count("x-stream-max-segment-size-bytes"),
                ..common
            };
        }
        let is_quorum = kind == QueueType::Quorum;
        let overflow = match text("x-overflow") {
            Some("reject-publish") => Overflow::Reject,
            Some("reject-publish-dlx") if !is_quorum => Overflow::RejectAndDeadLetter,
            _ => Overflow::DropHead,
        };
        let returns_max = integer("x-delivery-limit").unwrap_or(Self::RETURNS_MAX_DEFAULT);
        let retry_type = text("x-delayed-retry-type").filter(|&it| is_quorum && it != "disabled");
        let retry_delay = retry_type.map(|kind| {
            let step_ms = count("x-delayed-retry-min").unwrap_or(RetryDelay::STEP_MS_DEFAULT);
            Box::new(RetryDelay {
                delays_failed: matches!(kind, "all" | "failed"),
                delays_returned: matches!(kind, "all" | "returned"),
                step_ms,
                max_ms: count("x-delayed-retry-max").unwrap_or(step_ms),
            })
        });
        Self {
            retry_delay,
            expires_ms: count("x-expires"),
            ttl_ms: count("x-message-ttl"),
            dead_letter_exchange: name("x-dead-letter-exchange"),
            dead_letter_key: name("x-dead-letter-routing-key"),
            dead_letter_at_least_once: is_quorum
                && overflow == Overflow::Reject
                && text("x-dead-letter-strategy") == Some("at-least-once"),
            length_max: count("x-max-length"),
            overflow,
            // RabbitMQ gives two levels even to a queue that asks for one.
            priority_max: count("x-max-priority").map_or(0, |n| n.clamp(1, 255) as u8),
            single_active_consumer: value("x-single-active-consumer") == Some(Value::Bool(true)),
            returns_max: u64::try_from(returns_max).ok().filter(|_| is_quorum),
            ..common
        }
    }

    #[inline]
    pub(crate) fn is_over_limit(&self, tally: Tally) -> bool {
        self.length_max.is_some_and(|max| tally.count > max)
            || self.bytes_max.is_some_and(|max| tally.bytes > max)
    }

    /// A quorum queue that has begun to refuse goes on until it is down to four fifths
    pub(crate) fn has_room_to_resume(&self, tally: Tally) -> bool {
        let is_low = |n: u64, max: Option<u64>| {
            max.is_none_or(|max| u128::from(n) * 5 <= u128::from(max) * 4)
        };
        is_low(tally.count, self.length_max) && is_low(tally.bytes, self.bytes_max)
    }
}

/// The few settings for which RabbitMQ takes a policy's value over the queue's own, lower or not
fn policy_prevails(kind: QueueType, argument: &str) -> bool {
    match kind {
        QueueType::Classic => false,
        QueueType::Quorum => argument == "x-overflow",
        QueueType::Stream => argument != "x-consumer-timeout",
    }
}

/// Of two limits the lower, where a negative one is no limit; of other values the first
pub(crate) fn stricter<'a>(
    first: Option<Value<'a>>,
    second: Option<Value<'a>>,
) -> Option<Value<'a>> {
    match [first, second].map(|value| value?.as_integer().map(i64::cast_unsigned)) {
        [Some(a), Some(b)] if b < a => second,
        _ => first.or(second),
    }
}
