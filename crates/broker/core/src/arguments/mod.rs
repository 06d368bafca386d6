//! The `x-` arguments: which values are allowed, when two declarations agree, and what they mean.

mod compare;
mod declare;
mod guide;
mod rule;
mod settings;

use arneb_amqp::Value;

pub(crate) use compare::{compare_exchanges, compare_queues};
pub(crate) use declare::{
    check_consumer, check_exchange_name, check_new_queue, queue_type, with_queue_type,
};
pub use guide::{ArgumentGuide, ArgumentReview, review_arguments};
pub(crate) use rule::{Rule, TTL_MS_MAX, parse_age};
pub(crate) use settings::{Overflow, Settings, stricter};

/// What RabbitMQ calls the type of a value
pub fn type_name(value: Value<'_>) -> &'static str {
    match value {
        Value::Bool(_) => "bool",
        Value::I8(_) => "byte",
        Value::U8(_) => "unsignedbyte",
        Value::I16(_) => "short",
        Value::U16(_) => "unsignedshort",
        Value::I32(_) => "signedint",
        Value::U32(_) => "unsignedint",
        Value::I64(_) => "long",
        Value::F32(_) => "float",
        Value::F64(_) => "double",
        Value::Decimal { .. } => "decimal",
        Value::String(_) => "longstr",
        Value::Bytes(_) => "binary",
        Value::Timestamp(_) => "timestamp",
        Value::Void => "void",
        Value::Array(_) => "array",
        Value::Table(_) => "table",
    }
}

/// The fault of a value of the wrong type, as RabbitMQ words it
pub(crate) fn unacceptable(value: Value<'_>) -> String {
    format!("{{unacceptable_type,{}}}", type_name(value))
}

/// A value as an error shows it
pub(crate) fn show(value: Value<'_>) -> String {
    match (value, value.as_integer()) {
        (_, Some(integer)) => integer.to_string(),
        (Value::Bool(flag), _) => flag.to_string(),
        (Value::F32(number), _) => format!("{number:?}"),
        (Value::F64(number), _) => format!("{number:?}"),
        (Value::String(bytes) | Value::Bytes(bytes), _) => String::from_utf8_lossy(bytes).into(),
        (Value::Timestamp(seconds), _) => seconds.to_string(),
        (Value::Void, _) => "undefined".into(),
        _ => format!("{value:?}"),
    }
}

/// Whether two values are equal, whatever the width of a number or the letter of a string
pub(crate) fn same(a: Value<'_>, b: Value<'_>) -> bool {
    match (a, b) {
        (Value::String(a) | Value::Bytes(a), Value::String(b) | Value::Bytes(b)) => a == b,
        (Value::F32(narrow), Value::F64(wide)) | (Value::F64(wide), Value::F32(narrow)) => {
            f64::from(narrow) == wide
        }
        _ => a == b || a.as_integer().is_some_and(|integer| b.as_integer() == Some(integer)),
    }
}
