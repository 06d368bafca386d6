use arneb_amqp::{SHORT_STRING_BYTES_MAX, Value};

use super::{show, type_name, unacceptable};

/// Ten years
pub(crate) const TTL_MS_MAX: i64 = 315_360_000_000;

/// The values that an argument may have
#[derive(Clone, Copy, Debug)]
pub(crate) enum Rule {
    Anything,
    Bool,
    Integer,
    /// Zero or more
    Count,
    Positive,
    Ttl,
    Expires,
    Priority,
    Version,
    FilterSize,
    SegmentSize,
    /// An exchange or a routing key
    Name,
    Overflow,
    Strategy,
    RetryType,
    Mode,
    Locator,
    MasterLocator,
    Age,
}

impl Rule {
    /// Returns the fault as RabbitMQ words it
    pub(crate) fn check(self, value: Value<'_>) -> Result<(), String> {
        match self {
            Self::Anything => Ok(()),
            Self::Bool if matches!(value, Value::Bool(_)) => Ok(()),
            Self::Integer
            | Self::Count
            | Self::Positive
            | Self::Ttl
            | Self::Expires
            | Self::Priority
            | Self::Version
            | Self::FilterSize
            | Self::SegmentSize => {
                let fault = || format!("\"expected integer, got {}\"", type_name(value));
                self.check_integer(value.as_integer().ok_or_else(fault)?)
            }
            Self::Name
            | Self::Overflow
            | Self::Strategy
            | Self::RetryType
            | Self::Mode
            | Self::Locator
            | Self::MasterLocator
            | Self::Age
                if matches!(value, Value::String(_)) =>
            {
                self.check_text(&show(value))
            }
            _ => Err(unacceptable(value)),
        }
    }

    /// All the values that it allows, if they are a few words
    pub(crate) fn choices(self) -> &'static [&'static str] {
        const LOCATORS: &[&str] =
            &["min-masters", "client-local", "balanced", "random", "least-leaders"];
        match self {
            Self::Overflow => &["drop-head", "reject-publish", "reject-publish-dlx"],
            Self::Strategy => &["at-most-once", "at-least-once"],
            Self::RetryType => &["disabled", "all", "failed", "returned"],
            Self::Mode => &["default", "lazy"],
            Self::Locator => &LOCATORS[1..],
            Self::MasterLocator => LOCATORS,
            _ => &[],
        }
    }

    /// What it allows, in plain words
    pub(crate) fn describe(self) -> String {
        let text = match self {
            Self::Anything => "anything",
            Self::Bool => "true or false",
            Self::Integer => "a whole number",
            Self::Count => "a whole number, 0 or more",
            Self::Positive => "a whole number, 1 or more",
            Self::Ttl => "a whole number of milliseconds, from 0 to ten years",
            Self::Expires => "a whole number of milliseconds, from 1 to ten years",
            Self::Priority => "a whole number from 0 to 255",
            Self::Version => "1 or 2",
            Self::FilterSize => "a whole number from 16 to 255",
            Self::SegmentSize => "a whole number from 0 to 3,000,000,000",
            Self::Name => "a text of up to 255 bytes",
            Self::Age => "a number followed by one of the units Y, M, D, h, m and s, such as 7D",
            _ => return format!("one of {}", self.choices().join(", ")),
        };
        text.into()
    }

    fn check_integer(self, n: i64) -> Result<(), String> {
        Err(match (self, n) {
            (Self::Integer, _) | (Self::Version, 1 | 2) => return Ok(()),
            _ if n < 0 => format!("{{value_negative,{n}}}"),
            (Self::Version, _) => format!("\"unsupported queue version '{n}'\""),
            (Self::Positive | Self::Expires, 0) => "{value_zero,0}".into(),
            (Self::Ttl | Self::Expires, _) if n > TTL_MS_MAX => format!("{{value_too_large,{n}}}"),
            (Self::Priority, 256..) | (Self::SegmentSize, 3_000_000_001..) => {
                format!("{{max_value_exceeded,{n}}}")
            }
            (Self::FilterSize, ..16 | 256..) => format!("{n} is not between 16 and 255"),
            _ => return Ok(()),
        })
    }

    fn check_text(self, text: &str) -> Result<(), String> {
        Err(match (self, text) {
            _ if self.choices().contains(&text) => return Ok(()),
            (Self::Overflow, _) => "invalid_overflow".into(),
            (Self::Strategy, _) => "invalid_dlx_strategy".into(),
            (Self::RetryType, _) => "invalid_delayed_retry_type".into(),
            (Self::Mode, _) => format!("\"unsupported queue mode '{text}'\""),
            (Self::Locator | Self::MasterLocator, _) => "invalid_queue_locator_arg".into(),
            (Self::Age, _) if parse_age(text).is_none() => "invalid_max_age".into(),
            (Self::Name, _) if text.len() > SHORT_STRING_BYTES_MAX => {
                "\"longer than 255 bytes\"".into()
            }
            _ => return Ok(()),
        })
    }
}

/// Reads an age such as `30m` or `7D` as milliseconds
pub(crate) fn parse_age(text: &str) -> Option<u64> {
    const DAY: u64 = 24 * 3600;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit_seconds = match unit {
        "Y" => 365 * DAY,
        "M" => 30 * DAY,
        "D" => DAY,
        "h" => 3600,
        "m" => 60,
        "s" => 1,
        _ => return None,
    };
    let count: u64 = count.parse().ok().filter(|&count| count > 0)?;
    Some(count.saturating_mul(unit_seconds * 1000))
}
