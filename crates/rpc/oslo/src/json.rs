//! JSON as Python writes it.

use std::fmt;

use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::{DecodeError, EncodeError};

/// What Python writes for the floats that JSON lacks
const NON_FINITE: [(&str, f64); 3] =
    [("NaN", f64::NAN), ("Infinity", f64::INFINITY), ("-Infinity", f64::NEG_INFINITY)];

/// Any JSON value, kept as text until somebody asks for a type
///
/// Passing one on costs no parsing, and keeps key order and integers beyond 64 bits. `Debug` hides
/// the value, which may hold a secret.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Json(Box<RawValue>);

impl Json {
    /// Serializes a value
    pub fn new(value: &(impl Serialize + ?Sized)) -> Result<Self, EncodeError> {
        Ok(Self(serde_json::value::to_raw_value(value)?))
    }

    /// Deserializes the value
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, DecodeError> {
        serde_json::from_str(self.text()).map_err(|error| DecodeError::json("value", &error))
    }

    /// Returns the JSON text
    pub fn text(&self) -> &str {
        self.0.get()
    }

    /// Tells whether the value is `null`
    pub fn is_null(&self) -> bool {
        self.text() == "null"
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Json({} bytes)", self.text().len())
    }
}

/// A float that may be `NaN` or infinite
///
/// Python writes those as bare words that JSON doesn't allow. They are read as the strings `"NaN"`,
/// `"Infinity"` and `"-Infinity"`, which this type takes as well as numbers. It writes the same
/// strings, which Python's `float()` understands; a plain `f64` would write `null`.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Float(pub f64);

impl Serialize for Float {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let is_same = |value: f64| value == self.0 || value.is_nan() && self.0.is_nan();
        match NON_FINITE.iter().find(|(_, value)| is_same(*value)) {
            Some((word, _)) => serializer.serialize_str(word),
            None => serializer.serialize_f64(self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Float {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        let named = || NON_FINITE.iter().find(|(word, _)| value == *word).map(|(_, float)| *float);
        value.as_f64().or_else(named).map(Self).ok_or_else(|| de::Error::custom("expected a float"))
    }
}

/// Parses a text that may hold Python's bare `NaN` and `Infinity`
pub(crate) fn from_python<T: DeserializeOwned>(what: &str, text: &str) -> Result<T, DecodeError> {
    serde_json::from_str(text)
        .or_else(|error| match error.is_syntax() {
            true => serde_json::from_str(&quote_non_finite(text)),
            false => Err(error),
        })
        .map_err(|error| DecodeError::json(what, &error))
}

fn quote_non_finite(text: &str) -> String {
    let mut quoted = String::with_capacity(text.len() + 16);
    let (mut in_string, mut escaped) = (false, false);
    let mut rest = text;
    while let Some(next) = rest.chars().next() {
        if !in_string && let Some((word, _)) = NON_FINITE.iter().find(|(w, _)| rest.starts_with(w))
        {
            quoted.extend(["\"", word, "\""]);
            rest = &rest[word.len()..];
            continue;
        }
        in_string ^= next == '"' && !escaped;
        escaped = next == '\\' && !escaped;
        quoted.push(next);
        rest = &rest[next.len_utf8()..];
    }
    quoted
}

/// Writes a value that is made only of strings, numbers and other JSON
pub(crate) fn to_text(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("every part of a message has a JSON form")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn bare_non_finite_floats_become_strings_and_strings_are_left_alone() {
        let text = r#"[NaN, Infinity, -Infinity, "NaN \" Infinity", "\\", NaN]"#;
        let expected = json!(["NaN", "Infinity", "-Infinity", "NaN \" Infinity", "\\", "NaN"]);
        assert_eq!(from_python::<Value>("value", text).unwrap(), expected);
    }

    #[test]
    fn float_reads_and_writes_every_kind() {
        let floats: Vec<Float> = from_python("value", "[1, 2.5, -Infinity, NaN]").unwrap();
        assert_eq!(floats[..3], [Float(1.0), Float(2.5), Float(f64::NEG_INFINITY)]);
        assert!(floats[3].0.is_nan());
        assert_eq!(to_text(&floats), r#"[1.0,2.5,"-Infinity","NaN"]"#);
        assert!(from_python::<Float>("value", r#""many""#).is_err());
    }

    #[test]
    fn integers_beyond_64_bits_stay_exact() {
        let big: Json = from_python("value", "1180591620717411303425").unwrap();
        assert_eq!(big.parse::<u128>().unwrap(), (1 << 70) + 1);
        assert_eq!(Json::new(&big).unwrap().text(), "1180591620717411303425");
    }

    #[test]
    fn neither_errors_nor_debug_quote_a_string() {
        let secret = Json::new("hunter2, expected hunter2").unwrap();
        let errors =
            [secret.parse::<u8>().unwrap_err(), secret.parse::<Result<u8, u8>>().unwrap_err()];
        assert!(errors[0].to_string().starts_with("bad value: invalid type: string, expected u8"));
        assert!(!format!("{errors:?} {secret:?}").contains("hunter2"));
    }

    #[test]
    fn an_error_quotes_no_number_either() {
        let pin = Json::new(&90210).unwrap();
        let errors = [pin.parse::<String>().unwrap_err(), pin.parse::<u8>().unwrap_err()];
        assert!(
            errors[1].to_string().starts_with("bad value: invalid value: integer, expected u8")
        );
        assert!(!format!("{errors:?}").contains("90210"));
    }
}
