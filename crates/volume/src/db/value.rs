//! What a column can hold. The schema has only `BIGINT` and `TEXT`, which both databases treat alike.

use std::collections::BTreeMap;

use arneb_rpc::{Context, Timestamp};
use chrono::DateTime;

use super::{DatabaseError, Result};

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Null,
    Integer(i64),
    Text(String),
}

pub(crate) trait ToValue {
    fn to_value(&self) -> Value;
}

pub(crate) trait FromValue: Sized {
    fn from_value(value: Value) -> Option<Self>;
}

/// The columns of one result, which are taken from left to right
pub(crate) struct Row(pub(super) std::vec::IntoIter<Value>);

impl Row {
    pub(crate) fn take<T: FromValue>(&mut self, column: &'static str) -> Result<T> {
        self.0.next().and_then(T::from_value).ok_or(DatabaseError::Unreadable(column))
    }
}

impl ToValue for Value {
    fn to_value(&self) -> Value {
        self.clone()
    }
}

impl ToValue for str {
    fn to_value(&self) -> Value {
        Value::Text(self.into())
    }
}

impl<T: ToValue + ?Sized> ToValue for &T {
    fn to_value(&self) -> Value {
        T::to_value(self)
    }
}

impl<T: ToValue> ToValue for Option<T> {
    fn to_value(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::to_value)
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: Value) -> Option<Self> {
        match value {
            Value::Null => Some(None),
            value => T::from_value(value).map(Some),
        }
    }
}

/// Says how a type is written to one kind of column, and read back
macro_rules! stored_as {
    ($type:ty, $kind:ident, |$own:ident| $write:expr, |$stored:ident| $read:expr) => {
        impl $crate::db::ToValue for $type {
            fn to_value(&self) -> $crate::db::Value {
                let $own = self;
                $crate::db::Value::$kind($write)
            }
        }

        impl $crate::db::FromValue for $type {
            fn from_value(value: $crate::db::Value) -> Option<Self> {
                let $crate::db::Value::$kind($stored) = value else { return None };
                $read
            }
        }
    };
}

/// Stores types as JSON text
macro_rules! json_column {
    ($($type:ty),+) => {$(
        $crate::db::stored_as!(
            $type,
            Text,
            |value| serde_json::to_string(value).expect("every key is a string"),
            |text| serde_json::from_str(&text).ok()
        );
    )+};
}

/// Declares an enum that has one spelling in the database and in the API
macro_rules! text_enum {
    ($(#[$doc:meta])* enum $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
        pub(crate) enum $name {
            $($(#[$variant_doc])* #[serde(rename = $text)] $variant,)+
        }

        impl $name {
            pub(crate) fn parse(text: &str) -> Option<Self> {
                match text {
                    $($text => Some(Self::$variant),)+
                    _ => None,
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $text,)+
                })
            }
        }

        $crate::db::stored_as!($name, Text, |value| value.to_string(), |text| Self::parse(&text));
    };
}

pub(crate) use {json_column, stored_as, text_enum};

stored_as!(i64, Integer, |number| *number, |number| Some(number));
stored_as!(bool, Integer, |flag| i64::from(*flag), |number| Some(number != 0));
stored_as!(String, Text, |text| text.clone(), |text| Some(text));
stored_as!(Timestamp, Integer, |time| time.0.timestamp_micros(), |micros| {
    DateTime::from_timestamp_micros(micros).map(Timestamp)
});
json_column!(BTreeMap<String, String>, serde_json::Value, Context);
