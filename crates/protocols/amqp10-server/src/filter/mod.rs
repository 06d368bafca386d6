//! The filters of a link that reads a stream.
//!
//! Where it starts, and the values that the stream protocol's publishers give, are the engine's to
//! apply. Filters on a message's properties, and SQL, become one [`Selector`].

mod expression;
mod sql;

use arneb_amqp::{ArrayBuf, TableBuf, Value as Field};
use arneb_amqp10::descriptor::{APPLICATION_PROPERTIES_FILTER, PROPERTIES_FILTER, SQL_FILTER};
use arneb_amqp10::{Descriptor, Fields, Items, Sections, Value, convert};
use arneb_core::Delivery;

use crate::fault::{Fault, INVALID_FIELD};
use expression::{Comparison, Expression, Operand, Part, Pattern};

/// Of a filter on properties
const CONDITION_COUNT_MAX: usize = 64;

#[derive(Default)]
pub(crate) struct Filters {
    /// For the engine's consumer
    pub(crate) arguments: TableBuf,
    pub(crate) selector: Option<Selector>,
    /// Those that are understood, as a map
    pub(crate) applied: Vec<u8>,
}

/// Conditions that must all hold
pub(crate) struct Selector(Vec<Expression>);

impl Selector {
    pub(crate) fn matches(&self, delivery: &Delivery, scratch: &mut Vec<u8>) -> bool {
        scratch.clear();
        convert::encode_head(delivery, scratch);
        Sections::decode_head(scratch)
            .is_ok_and(|sections| self.0.iter().all(|it| it.holds_for(&sections)))
    }
}

fn invalid(text: impl std::fmt::Display) -> Fault {
    Fault::new(INVALID_FIELD, text)
}

impl Filters {
    /// One that is unknown is left out of the answer. One that is wrong refuses the link, which would otherwise get all
    pub(crate) fn read(asked: Items<'_>) -> Result<Self, Fault> {
        let (mut arguments, mut conditions, mut applied) =
            (TableBuf::default(), Vec::new(), Vec::new());
        let mut map = Fields::map(&mut applied);
        for (key, filter) in asked.pairs() {
            let descriptor = if let Value::Described(it, _) = filter {
                it
            } else {
                Descriptor::Symbol(key.as_bytes().unwrap_or_default())
            };
            let value = filter.undescribed();
            match descriptor {
                Descriptor::Symbol(b"rabbitmq:stream-offset-spec") => {
                    match (value, value.as_integer(), value.as_str()) {
                        (Value::Timestamp(ms), ..) => {
                            arguments.push("x-stream-offset-ms", Field::I64(ms))
                        }
                        (_, Some(offset), _) => arguments.push(
                            "x-stream-offset",
                            Field::I64(offset.try_into().unwrap_or(i64::MAX)),
                        ),
                        (_, _, Some(text)) => arguments.push("x-stream-offset", text.into()),
                        _ => {
                            return Err(invalid(
                                "an offset must be a number, a timestamp, first, last, next or an age",
                            ));
                        }
                    }
                }
                Descriptor::Symbol(b"rabbitmq:stream-filter") => {
                    let values = value.items().iter().chain([value]).filter_map(Value::as_bytes);
                    arguments.push(
                        "x-stream-filter",
                        Field::Array(ArrayBuf::from_iter(values.map(Field::String)).as_array()),
                    );
                }
                Descriptor::Symbol(b"rabbitmq:stream-match-unfiltered") => {
                    arguments.push("x-stream-match-unfiltered", Field::Bool(value.is_true()))
                }
                Descriptor::Code(SQL_FILTER) => {
                    let text =
                        value.as_str().ok_or_else(|| invalid("an SQL filter must be a string"))?;
                    conditions.push(sql::parse(text).map_err(|error| {
                        invalid(format_args!("the SQL filter is wrong: {error}"))
                    })?);
                }
                Descriptor::Code(code @ (PROPERTIES_FILTER | APPLICATION_PROPERTIES_FILTER)) => {
                    for (name, wanted) in value.items().pairs().take(CONDITION_COUNT_MAX + 1) {
                        conditions.extend(condition(
                            code == PROPERTIES_FILTER,
                            name.as_str().unwrap_or_default(),
                            wanted,
                        )?);
                    }
                }
                _ => continue,
            }
            if conditions.len() > CONDITION_COUNT_MAX {
                return Err(invalid(format_args!(
                    "a link's filters may have {CONDITION_COUNT_MAX} conditions"
                )));
            }
            map.all([key, filter]);
        }
        drop(map);
        Ok(Self {
            arguments,
            selector: (!conditions.is_empty()).then_some(Selector(conditions)),
            applied,
        })
    }
}

/// `None` for a null, which anything matches
fn condition(
    is_standard: bool,
    name: &str,
    wanted: Value<'_>,
) -> Result<Option<Expression>, Fault> {
    let part = match is_standard {
        true => Part::property(&name.replace('-', "_"))
            .ok_or_else(|| invalid(format_args!("there is no property {name:.64}")))?,
        false => Part::Application(name.into()),
    };
    let part = Box::new(Expression::Part(part));
    let text =
        if let Value::String(_) | Value::Symbol(_) = wanted { wanted.as_str() } else { None };
    let wanted = match text.and_then(|text| text.strip_prefix('&')) {
        _ if wanted == Value::Null => return Ok(None),
        None => Operand::of(wanted).into_owned(),
        Some(rest) if let Some(prefix) = rest.strip_prefix("p:") => {
            return Ok(Some(Expression::Like(part, Pattern::prefix(prefix))));
        }
        Some(rest) if let Some(suffix) = rest.strip_prefix("s:") => {
            return Ok(Some(Expression::Like(part, Pattern::suffix(suffix))));
        }
        Some(rest) if rest.starts_with('&') => Operand::Text(rest.to_owned().into()),
        Some(_) => {
            return Err(invalid("a value that begins with & must go on with p:, s: or another &"));
        }
    };
    Ok(Some(Expression::Compare(Comparison::Equal, [*part, Expression::Literal(wanted)].into())))
}
