use std::collections::BTreeMap;

use serde::de::{self, DeserializeOwned, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::error::excerpt;
use crate::{DecodeError, EncodeError, Json};

/// A request's keyword arguments: a JSON object
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Args(Json);

impl Args {
    /// Serializes a struct or a map; `()` stands for no arguments
    pub fn new(args: &(impl Serialize + ?Sized)) -> Result<Self, EncodeError> {
        let json = Json::new(args)?;
        if json.is_null() {
            return Ok(Self::default());
        }
        Self::from_json(json).ok_or(EncodeError::NotAnObject)
    }

    pub(crate) fn from_json(json: Json) -> Option<Self> {
        json.text().starts_with('{').then_some(Self(json))
    }

    pub(crate) fn text(&self) -> &str {
        self.0.text()
    }

    /// Deserializes all the arguments at once, into a struct or a map
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, DecodeError> {
        serde_json::from_str(self.0.text()).map_err(|error| DecodeError::json("arguments", &error))
    }

    /// Splits the arguments, to take them one by one as a Python function does
    pub fn keywords(&self) -> Result<Keywords<'_>, DecodeError> {
        self.parse().map(Keywords)
    }
}

impl Default for Args {
    fn default() -> Self {
        Self(Json::new(&serde_json::Map::new()).expect("an empty map has a JSON form"))
    }
}

/// Gathers [`Args`] one by one
#[derive(Debug, Default)]
pub struct ArgsBuilder<'a>(BTreeMap<&'a str, Json>);

impl<'a> ArgsBuilder<'a> {
    /// Adds one argument
    pub fn with(mut self, name: &'a str, value: &impl Serialize) -> Result<Self, EncodeError> {
        self.0.insert(name, Json::new(value)?);
        Ok(self)
    }
}

impl Serialize for ArgsBuilder<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

/// The arguments that have not been taken yet
pub struct Keywords<'a>(BTreeMap<String, &'a RawValue>);

impl Keywords<'_> {
    /// Takes one argument, which may be absent only if `T` is an `Option`
    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<T, DecodeError> {
        let what = || format!("argument {name:?}");
        match self.0.remove(name) {
            Some(value) => {
                serde_json::from_str(value.get()).map_err(|error| DecodeError::json(what(), &error))
            }
            None => T::deserialize(Absent).map_err(|_| DecodeError::Missing(what())),
        }
    }

    /// Fails if an argument is left
    pub fn finish(self) -> Result<(), DecodeError> {
        match self.0.keys().next() {
            Some(name) => Err(DecodeError::UnexpectedArgument(excerpt(name))),
            None => Ok(()),
        }
    }
}

/// Deserializes as `None`, and as nothing else
struct Absent;

impl<'de> Deserializer<'de> for Absent {
    type Error = de::value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("absent"))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        visitor.visit_none()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn arguments_are_an_object_or_nothing() {
        assert_eq!(Args::new(&()).unwrap().parse::<Value>().unwrap(), json!({}));
        assert_eq!(Args::new(&[1, 2]).unwrap_err(), EncodeError::NotAnObject);
    }

    #[test]
    fn keywords_are_checked_as_python_checks_them() {
        let args = Args::new(&json!({"size": 2, "name": 7, "extra": null})).unwrap();
        let mut keywords = args.keywords().unwrap();
        assert_eq!(keywords.take::<u8>("size"), Ok(2));
        assert_eq!(keywords.take::<Option<u8>>("zone"), Ok(None));

        let missing = keywords.take::<Value>("id").unwrap_err();
        assert_eq!(missing.to_string(), r#"missing argument "id""#);
        let mistyped = keywords.take::<String>("name").unwrap_err().to_string();
        assert!(
            mistyped.starts_with(r#"bad argument "name": invalid type: integer"#),
            "{mistyped}"
        );
        assert_eq!(keywords.finish(), Err(DecodeError::UnexpectedArgument("extra".into())));
    }
}
