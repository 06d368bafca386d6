//! oslo's time formats, which are always UTC.

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, NaiveDateTime, SubsecRound, Timelike, Utc};
use serde::{Deserialize, Serialize};

use crate::DecodeError;

/// A time in arguments, results and contexts: `2026-03-21T07:26:33.337831`
///
/// It reads every form that oslo writes: with a `T` or a space, with or without a fraction, and with
/// `Z`, an offset or neither.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Timestamp(pub DateTime<Utc>);

/// A time in a field of a [versioned object](crate::Versioned): `2026-03-21T07:26:33Z`
///
/// It reads what [`Timestamp`] reads, and writes whole seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Timestamp", into = "String")]
pub struct FieldTimestamp(pub DateTime<Utc>);

impl Timestamp {
    /// Returns the present time, to the microsecond as in Python
    pub fn now() -> Self {
        Self(Utc::now().trunc_subsecs(6))
    }

    /// Writes the form of a notification's `timestamp`, which is Python's `str(datetime)`
    pub fn to_notification_form(self) -> String {
        let has_fraction = self.0.nanosecond() >= 1000;
        self.0.format(if has_fraction { "%F %T%.6f" } else { "%F %T" }).to_string()
    }
}

impl FromStr for Timestamp {
    type Err = DecodeError;

    fn from_str(text: &str) -> Result<Self, DecodeError> {
        let naive = || text.replacen(' ', "T", 1).parse().map(|time: NaiveDateTime| time.and_utc());
        let time = text.parse().or_else(|_| naive());
        time.map(Self).map_err(|error| DecodeError::invalid("time", error))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.format("%FT%T%.6f").fmt(f)
    }
}

impl fmt::Display for FieldTimestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.format("%FT%TZ").fmt(f)
    }
}

impl TryFrom<String> for Timestamp {
    type Error = DecodeError;

    fn try_from(text: String) -> Result<Self, DecodeError> {
        text.parse()
    }
}

impl From<Timestamp> for FieldTimestamp {
    fn from(time: Timestamp) -> Self {
        Self(time.0)
    }
}

impl From<Timestamp> for String {
    fn from(time: Timestamp) -> Self {
        time.to_string()
    }
}

impl From<FieldTimestamp> for String {
    fn from(time: FieldTimestamp) -> Self {
        time.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_read_as_utc() {
        for (text, expected) in [
            ("2031-05-06T07:08:09.000120", "2031-05-06T07:08:09.000120"),
            ("2031-05-06 07:08:09.5", "2031-05-06T07:08:09.500000"),
            ("2031-05-06 07:08:09", "2031-05-06T07:08:09.000000"),
            ("2031-05-06T07:08:09Z", "2031-05-06T07:08:09.000000"),
            ("2031-05-06T07:08:09.25+02:00", "2031-05-06T05:08:09.250000"),
        ] {
            assert_eq!(text.parse::<Timestamp>().unwrap().to_string(), expected);
        }
        assert!("yesterday".parse::<Timestamp>().is_err());
    }

    #[test]
    fn each_place_has_its_own_form() {
        let time: Timestamp = "2031-05-06T07:08:09.12".parse().unwrap();
        assert_eq!(time.to_notification_form(), "2031-05-06 07:08:09.120000");
        let field = FieldTimestamp::from(time).to_string();
        assert_eq!(field, "2031-05-06T07:08:09Z");
        assert_eq!(
            field.parse::<Timestamp>().unwrap().to_notification_form(),
            "2031-05-06 07:08:09"
        );
    }
}
