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
            (Self::Overflow, "drop-head" | "reject-publish" | "reject-publish-dlx")
            | (Self::Strategy, "at-most-once" | "at-least-once")
            | (Self::RetryType, "disabled" | "all" | "failed" | "returned")
            | (Self::Mode, "default" | "lazy")
            | (Self::MasterLocator, "min-masters")
            | (
                Self::Locator | Self::MasterLocator,
                "client-local" | "balanced" | "random" | "least-leaders",
            ) => {
                return Ok(());
            }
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
