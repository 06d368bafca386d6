//! AMQP field tables as JSON.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{ArrayBuf, SHORT_STRING_BYTES_MAX, Table, TableBuf, Value as Field};

/// As much as a client can send in one frame
const TABLE_BYTES_MAX: usize = 128 << 10;

/// A table that came as a JSON object
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Arguments(pub TableBuf);

impl TryFrom<Value> for Arguments {
    type Error = String;

    fn try_from(json: Value) -> Result<Self, String> {
        let table = match json {
            Value::Object(entries) => from_json(&entries)?,
            // Erlang writes an empty table as an empty list.
            Value::Array(items) if items.is_empty() => TableBuf::default(),
            Value::Null => TableBuf::default(),
            _ => return Err("expected an object".into()),
        };
        let bytes = table.as_table().as_bytes();
        if bytes.len() > TABLE_BYTES_MAX {
            return Err(format!("the table is larger than the limit of {TABLE_BYTES_MAX} bytes"));
        }
        Table::decode(bytes).map_err(|too_deep| too_deep.to_string())?;
        Ok(Self(table))
    }
}

fn from_json(entries: &Map<String, Value>) -> Result<TableBuf, String> {
    let mut table = TableBuf::default();
    for (key, value) in entries {
        if key.len() > SHORT_STRING_BYTES_MAX {
            return Err(format!("a key is longer than {SHORT_STRING_BYTES_MAX} bytes"));
        }
        with_field(value, &mut |field| table.push(key, field))?;
    }
    Ok(table)
}

fn with_field(json: &Value, take: &mut dyn FnMut(Field<'_>)) -> Result<(), String> {
    match json {
        Value::Null => take(Field::Void),
        Value::Bool(flag) => take(Field::Bool(*flag)),
        Value::Number(number) => take(match (number.as_i64(), number.as_f64()) {
            (Some(integer), _) => Field::I64(integer),
            (_, Some(float)) if number.is_f64() => Field::F64(float),
            _ => return Err(format!("{number} does not fit a signed 64-bit integer")),
        }),
        Value::String(text) => take(text.as_str().into()),
        Value::Array(items) => {
            let mut array = ArrayBuf::default();
            items.iter().try_for_each(|item| with_field(item, &mut |field| array.push(field)))?;
            take(Field::Array(array.as_array()));
        }
        Value::Object(entries) => take(Field::Table(from_json(entries)?.as_table())),
    }
    Ok(())
}

/// An object with the same keys
pub fn to_json(table: Table<'_>) -> Value {
    table.iter().map(|(key, field)| (text(key), field_to_json(field))).collect()
}

/// Bytes that are no text get RabbitMQ's marker, which loses none of them
pub fn text(bytes: &[u8]) -> String {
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn json_comes_back_as_it_went_in() {
        let json = json!({"a": [1, -2, 0.5, "é", null, true, []], "b": {"c": {"d": i64::MAX}}});
        assert_eq!(to_json(Arguments::try_from(json.clone()).unwrap().0.as_table()), json);
    }

    #[test]
    fn what_no_table_can_hold_is_refused() {
        let too_deep = (0..64).fold(json!({}), |inner, _| json!({ "k": inner }));
        let too_large = json!({"k": "v".repeat(TABLE_BYTES_MAX)});
        for json in [json!({"k".repeat(256): 1}), json!({"k": u64::MAX}), too_deep, too_large] {
            assert!(Arguments::try_from(json).is_err());
        }
    }
}
