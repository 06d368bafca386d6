//! The values that forms are made of. Like RabbitMQ, they take `"true"` for `true` and `"5"` for `5`.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use arneb_amqp::SHORT_STRING_BYTES_MAX;
use serde::Deserialize;
use serde_json::Value;

/// Text that fits an AMQP short string, as every name and key must
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Name(pub(crate) Box<str>);

impl Name {
    /// As the name of an exchange, where `amq.default` stands for the empty one
    pub(crate) fn as_exchange(&self) -> &str {
        if &**self == "amq.default" { "" } else { self }
    }

    /// As a declare over AMQP would have it, or no client could name what is declared
    pub(crate) fn without_line_breaks(&self) -> Self {
        Self(self.replace(['\r', '\n'], "").into())
    }

    pub(crate) fn shared(&self) -> Arc<str> {
        Arc::from(&**self)
    }
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.len() {
            ..=SHORT_STRING_BYTES_MAX => Ok(Self(text.into())),
            len => Err(format!("{len} bytes are more than the {SHORT_STRING_BYTES_MAX} of a name")),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Flag(pub(crate) bool);

impl TryFrom<Value> for Flag {
    type Error = &'static str;

    fn try_from(json: Value) -> Result<Self, &'static str> {
        let flag = json.as_bool().or_else(|| json.as_str()?.parse().ok());
        flag.map(Self).ok_or("expected true or false")
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Integer<T: TryFrom<i64>>(pub(crate) T);

impl<T: TryFrom<i64>> TryFrom<Value> for Integer<T> {
    type Error = String;

    fn try_from(json: Value) -> Result<Self, String> {
        let integer = json.as_i64().or_else(|| json.as_str()?.parse().ok());
        let integer = integer.ok_or("expected an integer")?;
        T::try_from(integer).map(Self).map_err(|_| format!("{integer} is out of range"))
    }
}

/// A list, or text with commas as RabbitMQ before 3.9 writes it
#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "expected a list of tags, or text with commas between them")]
pub(crate) enum Tags {
    List(Vec<String>),
    Text(String),
}

impl Tags {
    pub(super) fn to_vec(&self) -> Vec<String> {
        let tags: Vec<&str> = match self {
            Self::List(tags) => tags.iter().map(String::as_str).collect(),
            Self::Text(text) => text.split(',').collect(),
        };
        tags.into_iter().map(str::trim).filter(|it| !it.is_empty()).map(Into::into).collect()
    }
}

/// Text that no error may quote, as Serde's own errors would
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Secret(pub(crate) String);

impl TryFrom<Value> for Secret {
    type Error = &'static str;

    fn try_from(json: Value) -> Result<Self, &'static str> {
        match json {
            Value::String(text) => Ok(Self(text)),
            Value::Null => Ok(Self::default()),
            _ => Err("expected a string"),
        }
    }
}
