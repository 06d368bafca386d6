//! AMQP field tables as JSON.

use arneb_amqp::{Table, Value as Field};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

pub(crate) fn to_json(table: Table<'_>) -> Value {
    table.iter().map(|(key, field)| (text(key), field_to_json(field))).collect()
}

/// Bytes that are no text get RabbitMQ's marker, which loses none of them
pub(crate) fn text(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(
        |_| format!("Not UTF-8, base64 is: {}", BASE64_STANDARD.encode(bytes)),
        str::to_owned,
    )
}

fn field_to_json(field: Field<'_>) -> Value {
    match field {
        Field::Bool(flag) => flag.into(),
        Field::F32(number) => number.into(),
        Field::F64(number) => number.into(),
        Field::Decimal { scale, digits } => (f64::from(digits) / 10f64.powi(scale.into())).into(),
        Field::String(bytes) | Field::Bytes(bytes) => text(bytes).into(),
        Field::Timestamp(seconds) => seconds.into(),
        Field::Void => Value::Null,
        Field::Array(array) => array.iter().map(field_to_json).collect(),
        Field::Table(table) => to_json(table),
        integer => integer.as_integer().into(),
    }
}
