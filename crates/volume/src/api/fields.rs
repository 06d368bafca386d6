//! Reading a request's JSON. Clients send unused fields as null, which counts as absent.

use std::fmt::Display;
use std::ops::RangeInclusive;

use serde_json::Value;

use super::fault::{Fault, Result};
use crate::model::{Metadata, flag_from_text};

pub(super) const TEXT_CHARS_MAX: usize = 255;
/// Of sizes in GiB and of quotas, as in Cinder
pub(super) const INTEGER_MAX: i64 = i32::MAX as i64;
const PAIRS_MAX: usize = 256;
const ITEMS_MAX: usize = 1000;
/// The fields that [`Fields::update_labels`] reads
pub(super) const LABELS: [&str; 4] = ["name", "description", "display_name", "display_description"];

#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(&'a Value);

impl<'a> Fields<'a> {
    pub(super) fn of(name: &str, value: &'a Value) -> Result<Self> {
        if value.is_object() { Ok(Self(value)) } else { Err(invalid(name, "an object")) }
    }

    /// Takes anything but an object for an empty one, since clients fill bare actions as they like
    pub(super) fn lenient(value: &'a Value) -> Self {
        Self(value)
    }

    pub(super) fn keys(self) -> impl Iterator<Item = &'a str> {
        self.0.as_object().into_iter().flat_map(|object| object.keys().map(String::as_str))
    }

    pub(super) fn get(self, key: &str) -> Option<&'a Value> {
        self.0.get(key).filter(|value| !value.is_null())
    }

    /// Whether the field asks for something: it is not null, false or empty
    pub(super) fn is_set(self, key: &str) -> bool {
        self.get(key).is_some_and(|value| {
            value != false && value != "" && value.as_object().is_none_or(|it| !it.is_empty())
        })
    }

    pub(super) fn allow_only(self, known: &[&str]) -> Result<()> {
        match self.keys().find(|key| !known.contains(key) && self.is_set(key)) {
            Some(key) => Err(Fault::bad_request(format!(
                "Additional properties are not allowed ('{key}' was unexpected)."
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn object(self, key: &str) -> Result<Self> {
        Self::of(key, &self.0[key])
    }

    pub(super) fn text(self, key: &str) -> Result<Option<String>> {
        self.get(key).map(|value| text(key, value)).transpose()
    }

    /// Takes an empty text for none
    pub(super) fn name(self, key: &str) -> Result<Option<String>> {
        Ok(self.text(key)?.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()))
    }

    pub(super) fn uuid(self, key: &str) -> Result<Option<String>> {
        let check =
            |id: String| uuid::Uuid::try_parse(&id).map(|_| id).map_err(|_| invalid(key, "a UUID"));
        self.name(key)?.map(check).transpose()
    }

    /// Takes a list of texts, or one text with commas
    pub(super) fn list(self, key: &str) -> Result<Vec<String>> {
        let items = match self.get(key) {
            None => Vec::new(),
            Some(Value::Array(items)) => {
                items.iter().map(|it| text(key, it)).collect::<Result<_>>()?
            }
            Some(Value::String(text)) => text
                .split(',')
                .map(|it| it.trim().into())
                .filter(|it: &String| !it.is_empty())
                .collect(),
            Some(_) => return Err(invalid(key, "a list")),
        };
        if items.len() > ITEMS_MAX {
            Err(invalid(key, format!("at most {ITEMS_MAX} items long")))
        } else {
            Ok(items)
        }
    }

    /// Takes `1` and `"1"`
    pub(super) fn integer(self, key: &str, range: RangeInclusive<i64>) -> Result<Option<i64>> {
        let read = |value: &Value| {
            let number = value.as_i64().or_else(|| value.as_str()?.parse().ok());
            // Clients match on these words, which are those of Python's jsonschema.
            let (min, max) = (range.start(), range.end());
            match number {
                None => Err(invalid(key, format!("an integer from {min} to {max}"))),
                Some(it) if it < *min => {
                    Err(breaks_schema(key, it, format!("{it} is less than the minimum of {min}")))
                }
                Some(it) if it > *max => Err(breaks_schema(
                    key,
                    it,
                    format!("{it} is greater than the maximum of {max}"),
                )),
                Some(it) => Ok(it),
            }
        };
        self.get(key).map(read).transpose()
    }

    pub(super) fn size(self, key: &str) -> Result<Option<i64>> {
        self.integer(key, 1..=INTEGER_MAX)
    }

    /// Takes `true` and `"True"`
    pub(super) fn flag(self, key: &str) -> Result<Option<bool>> {
        let read = |value: &Value| match value {
            Value::Bool(flag) => Ok(*flag),
            value => parse_flag(key, value.as_str().unwrap_or_default()),
        };
        self.get(key).map(read).transpose()
    }

    pub(super) fn pairs(self, key: &str) -> Result<Option<Metadata>> {
        self.get(key).map(|value| Self::of(key, value)?.into_pairs()).transpose()
    }

    /// Reads the whole object as metadata or extra specs
    pub(super) fn into_pairs(self) -> Result<Metadata> {
        let read = |key: &str| {
            if !(1..=TEXT_CHARS_MAX).contains(&key.chars().count()) {
                return Err(invalid("key", format!("1 to {TEXT_CHARS_MAX} characters long")));
            }
            Ok((key.to_owned(), text(key, &self.0[key])?))
        };
        let pairs = self.keys().map(read).collect::<Result<_>>()?;
        check_pair_count(&pairs)?;
        Ok(pairs)
    }

    /// Reads a field that must be there
    pub(super) fn required<T>(
        self,
        key: &str,
        read: fn(Self, &str) -> Result<Option<T>>,
    ) -> Result<T> {
        read(self, key)?
            .ok_or_else(|| Fault::bad_request(format!("'{key}' is a required property.")))
    }

    /// Sets the name and the description, each if its field or the older `display_` one is there
    pub(super) fn update_labels(
        self,
        name: &mut Option<String>,
        description: &mut Option<String>,
    ) -> Result<()> {
        for (key, label) in [("name", name), ("description", description)] {
            let older = format!("display_{key}");
            if self.0.get(key).is_some() || self.0.get(&older).is_some() {
                *label = self.text(key)?.or(self.text(&older)?);
            }
        }
        Ok(())
    }
}

pub(super) fn invalid(key: &str, expected: impl Display) -> Fault {
    Fault::bad_request(format!("Invalid input for field/attribute {key}. It must be {expected}."))
}

fn breaks_schema(key: &str, value: i64, problem: String) -> Fault {
    Fault::bad_request(format!(
        "Invalid input for field/attribute {key}. Value: {value}. {problem}"
    ))
}

pub(super) fn parse_flag(key: &str, text: &str) -> Result<bool> {
    flag_from_text(text).ok_or_else(|| invalid(key, "true or false"))
}

pub(super) fn check_pair_count(pairs: &Metadata) -> Result<()> {
    if pairs.len() > PAIRS_MAX {
        return Err(Fault::over_limit(format!("A resource can have at most {PAIRS_MAX} keys.")));
    }
    Ok(())
}

fn text(key: &str, value: &Value) -> Result<String> {
    let text = value.as_str().filter(|text| text.chars().count() <= TEXT_CHARS_MAX);
    text.map(String::from)
        .ok_or_else(|| invalid(key, format!("a string of at most {TEXT_CHARS_MAX} characters")))
}
