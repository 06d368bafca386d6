use std::collections::BTreeMap;

use arneb_amqp::{Table, TableBuf, Value};

use super::{Target, Targets};
use crate::Refusal;
use crate::arguments::{same, show, type_name};

/// Bindings by their arguments, so that equal ones are matched once
#[derive(Debug, Default)]
pub(crate) struct HeadersRouter(BTreeMap<TableBuf, (Mode, Targets)>);

/// The value of `x-match`
#[derive(Clone, Copy, Debug)]
struct Mode {
    needs_all: bool,
    counts_x_keys: bool,
}

impl Mode {
    fn parse(arguments: Table<'_>) -> Result<Self, Refusal> {
        let (needs_all, counts_x_keys) = match arguments.get("x-match") {
            None | Some(Value::String(b"all")) => (true, false),
            Some(Value::String(b"any")) => (false, false),
            Some(Value::String(b"all-with-x")) => (true, true),
            Some(Value::String(b"any-with-x")) => (false, true),
            Some(value @ Value::String(_)) => return Err(Refusal::BadMatchValue(show(value))),
            Some(value) => {
                return Err(Refusal::BadMatchType { kind: type_name(value), value: show(value) });
            }
        };
        Ok(Self { needs_all, counts_x_keys })
    }
}

impl HeadersRouter {
    pub(super) fn bind(&mut self, arguments: &TableBuf, target: Target) -> Result<(), Refusal> {
        let mode = Mode::parse(arguments.as_table())?;
        self.0.entry(arguments.clone()).or_insert((mode, Targets::default())).1.add(target);
        Ok(())
    }

    pub(super) fn unbind(&mut self, arguments: &TableBuf, target: Target) {
        let Some((_, targets)) = self.0.get_mut(arguments) else { return };
        targets.remove(target);
        if targets.is_empty() {
            self.0.remove(arguments);
        }
    }

    pub(super) fn route(&self, headers: Table<'_>, each: &mut impl FnMut(Target)) -> usize {
        // Sorted once, or many headers against many conditions would take their product.
        let mut headers: Vec<_> = headers.iter().collect();
        headers.sort_by_key(|&(key, _)| key);
        let holds = |(key, wanted): (&[u8], Value<'_>)| {
            let found = headers.get(headers.partition_point(|&(other, _)| other < key));
            found.is_some_and(|&(other, value)| {
                other == key && (wanted == Value::Void || same(wanted, value))
            })
        };
        for (arguments, (mode, targets)) in &self.0 {
            let counts =
                |key: &[u8]| key != b"x-match" && (mode.counts_x_keys || !key.starts_with(b"x-"));
            let mut conditions = arguments.as_table().iter().filter(|&(key, _)| counts(key));
            if if mode.needs_all { conditions.all(holds) } else { conditions.any(holds) } {
                targets.for_each(each);
            }
        }
        headers.len() + self.0.len()
    }
}
