//! How `rabbitmqctl` writes a value, given the same value as the API returns it.

use serde_json::{Map, Value, json};

/// The notation of a column. Most of the odd ones are Erlang's.
#[derive(Clone, Copy)]
pub(crate) enum Notation {
    Plain,
    /// JSON text, even inside JSON
    Json,
    /// `[{"x-expires",60000}]`
    AmqpTable,
    /// `[{<<"max-length">>, 3}]`
    PolicyKeys,
    /// `[{rabbit@host, running}]`
    Pairs,
    /// `{0,9,1}`
    Protocol,
}

impl Notation {
    pub(crate) fn of(item: &str) -> Self {
        match item {
            "definition" | "limits" | "properties" | "value" => Self::Json,
            "arguments" | "client_properties" => Self::AmqpTable,
            "effective_policy_definition" => Self::PolicyKeys,
            "cluster_state" => Self::Pairs,
            "protocol" => Self::Protocol,
            _ => Self::Plain,
        }
    }

    /// The cell of a table, not yet escaped
    pub(crate) fn text(self, value: &Value) -> String {
        match (self, value) {
            (Self::Json, _) => value.to_string(),
            (Self::AmqpTable, Value::Object(_)) => erlang_term(value),
            (Self::PolicyKeys, Value::Object(keys)) => {
                pairs(keys, ", ", |key, value| format!("<<\"{key}\">>, {}", plain(value)))
            }
            (Self::Pairs, Value::Object(entries)) => {
                pairs(entries, ", ", |key, value| format!("{key}, {}", plain(value)))
            }
            (Self::Protocol, Value::String(name)) => match protocol_parts(name) {
                ("AMQP", version) => format!("{{{}}}", version.join(",")),
                (_, version) if version.is_empty() => name.clone(),
                (family, version) => format!("{{'{family}',{{{}}}}}", version.join(",")),
            },
            _ => plain(value),
        }
    }

    /// The value under `--formatter json`
    pub(crate) fn json(self, value: &Value) -> Value {
        match (self, value) {
            (Self::Json, _) => value.to_string().into(),
            (Self::AmqpTable, Value::Object(_)) => typed(value).1,
            (Self::PolicyKeys, Value::Object(keys)) => {
                keys.iter().map(|pair| json!(pair)).collect()
            }
            (Self::Protocol, Value::String(name))
                if let ("AMQP", version) = protocol_parts(name) =>
            {
                version.iter().map(|it| json!(it.parse::<u8>().ok())).collect()
            }
            (_, Value::Null) => "".into(),
            _ => value.clone(),
        }
    }
}

/// Text without quotes, and nothing for a value that is absent
pub(crate) fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(values) => list(values.iter().map(plain), ", "),
        _ => value.to_string(),
    }
}

/// The items of an array, and none of any other value
pub(crate) fn elements(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// `Web MQTT 3.1.1` is its family, and the numbers of its version
fn protocol_parts(name: &str) -> (&str, Vec<&str>) {
    name.rsplit_once(' ').map_or((name, Vec::new()), |(family, version)| {
        (family, version.split(['.', '-']).collect())
    })
}

fn erlang_term(value: &Value) -> String {
    match value {
        Value::Object(table) => {
            pairs(table, ",", |key, value| format!("{},{}", json!(key), erlang_term(value)))
        }
        Value::Array(values) => list(values.iter().map(erlang_term), ","),
        _ => value.to_string(),
    }
}

/// The AMQP type that the API gives to such a JSON value, and the value with its fields typed
fn typed(value: &Value) -> (&'static str, Value) {
    let field = |(key, value)| {
        let (kind, value) = typed(value);
        json!([key, kind, value])
    };
    match value {
        Value::Object(table) => ("table", table.iter().map(field).collect()),
        Value::Array(_) => ("array", value.clone()),
        Value::String(_) => ("longstr", value.clone()),
        Value::Number(number) if number.is_f64() => ("double", value.clone()),
        Value::Number(_) => ("long", value.clone()),
        Value::Bool(_) => ("bool", value.clone()),
        Value::Null => ("void", Value::Null),
    }
}

fn pairs(
    map: &Map<String, Value>,
    separator: &str,
    pair: impl Fn(&str, &Value) -> String,
) -> String {
    list(map.iter().map(|(key, value)| format!("{{{}}}", pair(key, value))), separator)
}

pub(crate) fn list(items: impl Iterator<Item = String>, separator: &str) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(separator))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_read_as_rabbitmqctl_prints_them() {
        for (item, value, text) in [
            ("tags", json!(["monitoring", "policymaker"]), "[monitoring, policymaker]"),
            ("policy", Value::Null, ""),
            ("value", json!("cl"), r#""cl""#),
            (
                "arguments",
                json!({"a": 5, "z": ["a", {"b": 1.5}]}),
                r#"[{"a",5},{"z",["a",[{"b",1.5}]]}]"#,
            ),
            (
                "effective_policy_definition",
                json!({"a": "x", "b": 3}),
                r#"[{<<"a">>, x}, {<<"b">>, 3}]"#,
            ),
            ("cluster_state", json!({"rabbit@mq": "running"}), "[{rabbit@mq, running}]"),
        ] {
            assert_eq!(Notation::of(item).text(&value), text);
        }
    }
}
