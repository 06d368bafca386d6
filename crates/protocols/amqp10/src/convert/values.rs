//! Between the values of 1.0 and those of a field table.

use arneb_amqp::{ArrayBuf, SHORT_STRING_BYTES_MAX, Table, TableBuf, Value as Field};
use uuid::Uuid;

use super::{CC, TYPE};
use crate::{Fields, Items, Value};

/// Gives `take` the field that stands for a checked value, unless there is none
pub(super) fn with_field(value: Value<'_>, take: &mut dyn FnMut(Field<'_>)) {
    take(match value {
        Value::Null => Field::Void,
        Value::Bool(flag) => Field::Bool(flag),
        Value::Ubyte(n) => Field::U8(n),
        Value::Ushort(n) => Field::U16(n),
        Value::Uint(n) => Field::U32(n),
        Value::Ulong(n) => Field::I64(n.cast_signed()),
        Value::Byte(n) => Field::I8(n),
        Value::Short(n) => Field::I16(n),
        Value::Int(n) => Field::I32(n),
        Value::Long(n) => Field::I64(n),
        // RabbitMQ's clients of 0-9-1 could not read these.
        Value::Float(n) if !n.is_finite() => return,
        Value::Double(n) if !n.is_finite() => return,
        Value::Float(n) => Field::F32(n),
        Value::Double(n) => Field::F64(n),
        Value::Timestamp(ms) => Field::Timestamp(u64::try_from(ms / 1000).unwrap_or(0)),
        Value::Binary(bytes) | Value::String(bytes) | Value::Symbol(bytes) => Field::String(bytes),
        Value::Uuid(bytes) => return take(urn(bytes).as_str().into()),
        Value::Char(code) => {
            return char::from_u32(code)
                .into_iter()
                .for_each(|it| take(it.to_string().as_str().into()));
        }
        Value::Decimal(_) => return,
        Value::Described(..) => return with_field(value.undescribed(), take),
        Value::Map(items) => return take(Field::Table(to_table(items).as_table())),
        Value::List(items) | Value::Array(items) => {
            let mut array = ArrayBuf::default();
            items.iter().for_each(|item| with_field(item, &mut |field| array.push(field)));
            return take(Field::Array(array.as_array()));
        }
    })
}

pub(super) fn urn(bytes: &[u8; 16]) -> String {
    Uuid::from_bytes(*bytes).urn().to_string()
}

/// Adds the entries under the keys that `rename` gives them. It leaves out those that a table cannot have
pub(super) fn extend_table(
    table: &mut TableBuf,
    map: Items<'_>,
    rename: impl Fn(&[u8]) -> Option<&[u8]>,
) {
    for (key, value) in map.pairs() {
        if let Some(key) =
            key.as_bytes().and_then(&rename).filter(|key| key.len() <= SHORT_STRING_BYTES_MAX)
        {
            with_field(value, &mut |field| table.push(key, field));
        }
    }
}

/// A checked map, as arguments
pub fn to_table(map: Items<'_>) -> TableBuf {
    let mut table = TableBuf::default();
    extend_table(&mut table, map, |key| Some(key));
    table
}

/// Checked annotations, as headers
#[inline]
pub fn annotations_to_table(annotations: Items<'_>) -> TableBuf {
    let mut table = TableBuf::default();
    if !annotations.is_empty() {
        extend_table(&mut table, annotations, |key| match key {
            CC => Some(b"CC"),
            TYPE => None,
            _ => key.starts_with(b"x-").then_some(key),
        });
    }
    table
}

/// Text is a string, and other bytes are a binary
pub(super) fn text_or_binary(bytes: &[u8]) -> Value<'_> {
    if str::from_utf8(bytes).is_ok() { Value::String(bytes) } else { Value::Binary(bytes) }
}

pub(super) fn put_field(out: &mut Vec<u8>, field: Field<'_>) {
    let value = match field {
        Field::Void => Value::Null,
        Field::Bool(flag) => Value::Bool(flag),
        Field::I8(n) => Value::Byte(n),
        Field::U8(n) => Value::Ubyte(n),
        Field::I16(n) => Value::Short(n),
        Field::U16(n) => Value::Ushort(n),
        Field::I32(n) => Value::Int(n),
        Field::U32(n) => Value::Uint(n),
        Field::I64(n) => Value::Long(n),
        Field::F32(n) => Value::Float(n),
        Field::F64(n) => Value::Double(n),
        Field::Decimal { scale, digits } => {
            Value::Double(f64::from(digits) / 10f64.powi(scale.into()))
        }
        Field::String(bytes) => text_or_binary(bytes),
        Field::Bytes(bytes) => Value::Binary(bytes),
        Field::Timestamp(seconds) => Value::Timestamp(seconds.cast_signed().saturating_mul(1000)),
        Field::Table(table) => return put_table(out, table, true),
        Field::Array(array) => {
            let mut list = Fields::list(out);
            return array.iter().for_each(|field| put_field(list.nested(), field));
        }
    };
    value.encode(out);
}

/// Appends a table as a map, whose keys are strings unless they `are_symbols`
pub fn put_table(out: &mut Vec<u8>, table: Table<'_>, are_symbols: bool) {
    let mut map = Fields::map(out);
    for (key, field) in table.iter().filter(|(key, _)| str::from_utf8(key).is_ok()) {
        put_field(
            map.push(if are_symbols { Value::Symbol(key) } else { Value::String(key) }).nested(),
            field,
        );
    }
}
