//! A hash that is the same on every node and in every release, since what it decides is stored.

use arneb_amqp::Value;
use twox_hash::XxHash3_128;

use crate::arguments::show;

/// A number and its digits as text have the same one, whatever the number's width
pub(crate) fn digest(value: Value<'_>) -> u128 {
    match value {
        Value::String(bytes) | Value::Bytes(bytes) => XxHash3_128::oneshot(bytes),
        Value::Array(array) => XxHash3_128::oneshot(array.as_bytes()),
        Value::Table(table) => XxHash3_128::oneshot(table.as_bytes()),
        Value::Decimal { scale, digits } => digest(format!("{digits}e-{scale}").as_str().into()),
        scalar => XxHash3_128::oneshot(show(scalar).as_bytes()),
    }
}
