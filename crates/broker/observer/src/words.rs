//! Times and counts as people read them.

use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use crate::Micros;

/// A length of time in milliseconds, which prints with about three digits and its unit
#[derive(Clone, Copy, Debug)]
pub struct Span(pub f64);

impl Span {
    pub(crate) fn of(micros: Micros) -> Self {
        Self(milliseconds(micros))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (number, unit) = match self.0 {
            ms @ ..999.5 => (ms, "ms"),
            ms @ ..300e3 => (ms / 1e3, "s"),
            ms @ ..10_800e3 => (ms / 60e3, "min"),
            ms => (ms / 3_600e3, "h"),
        };
        let scale = match number {
            ..10.0 => 100.0,
            ..100.0 => 10.0,
            _ => 1.0,
        };
        write!(f, "{} {unit}", (number * scale).round() / scale)
    }
}

pub(crate) fn milliseconds(micros: Micros) -> f64 {
    micros as f64 / 1e3
}

pub(crate) fn timestamp(at: Micros) -> String {
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_micros(at)).to_string()
}

/// A number with its noun, such as `1 message` or `2 messages`
pub(crate) fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_has_three_digits_and_a_unit() {
        let spans =
            [0.0, 0.412, 12.34, 999.7, 60e3, 61_234.0, 600e3, 36e6].map(|ms| Span(ms).to_string());
        assert_eq!(
            spans,
            ["0 ms", "0.41 ms", "12.3 ms", "1 s", "60 s", "61.2 s", "10 min", "10 h"]
        );
    }
}
