//! Filters, sorts, pages and columns, for every list of the API.
//!
//! A row yields each field on demand. So a page of 50 out of 10,000 queues costs one field of
//! each queue, for the sort, and all fields of only 50.

use std::cmp::Ordering;
use std::sync::Arc;

use arneb_core::Pattern;
use arneb_engine::VhostHandle;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::request::{Scope, reply};

const PAGE_SIZE_DEFAULT: usize = 100;
const PAGE_SIZE_MAX: usize = 500;
const COLUMNS_MAX: usize = 200;

/// One object of a list
pub(crate) trait Row {
    /// What the `name` filter looks at
    fn name(&self) -> &str;
    fn field(&self, name: &str) -> Option<Value>;
    fn object(&self) -> Value;
}

impl Row for Value {
    fn name(&self) -> &str {
        self["name"].as_str().unwrap_or_default()
    }

    fn field(&self, name: &str) -> Option<Value> {
        self.get(name).cloned()
    }

    fn object(&self) -> Value {
        self.clone()
    }
}

/// Implements [`Row`] from a table of fields. An `optional` one is left out while it is `None`
macro_rules! row {
    (
        $type:ty, |$row:ident| $name:expr,
        { $($key:literal => $value:expr,)* }
        optional { $($optional_key:literal => $optional_value:expr,)* }
    ) => {
        impl $crate::listing::Row for $type {
            fn name(&self) -> &str {
                let $row = self;
                $name
            }

            fn field(&self, name: &str) -> Option<serde_json::Value> {
                let $row = self;
                match name {
                    $($key => Some(serde_json::json!($value)),)*
                    $($optional_key => $optional_value.map(|value| serde_json::json!(value)),)*
                    _ => None,
                }
            }

            fn object(&self) -> serde_json::Value {
                let keys = [$($key,)* $($optional_key,)*];
                keys.into_iter().filter_map(|key| Some((key, self.field(key)?))).collect()
            }
        }
    };
}
pub(crate) use row;

/// The query string of a list
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Listing {
    page: Option<usize>,
    page_size: Option<usize>,
    name: String,
    /// Further fields in which `name` is looked for
    search_in: String,
    use_regex: String,
    sort: String,
    sort_reverse: String,
    columns: String,
}

impl Listing {
    /// Gathers rows, in their default order, and answers with those that were asked for
    pub(crate) async fn answer<R: Row>(
        self,
        caller: Caller,
        rows: impl FnOnce(&Caller) -> Result<Vec<R>> + Send + 'static,
    ) -> Result {
        caller.app.clone().offload(move || self.reply(&rows(&caller)?)).await
    }

    /// Answers with the objects of each vhost in `scope` that is the caller's own
    pub(crate) async fn answer_by_vhost<R: Row>(
        self,
        caller: Caller,
        scope: Scope,
        rows: impl Fn(&Caller, &Arc<VhostHandle>) -> Vec<R> + Send + 'static,
    ) -> Result {
        self.answer(caller, move |caller| {
            let vhosts = caller.own_scope(scope.vhost.as_deref())?;
            Ok(vhosts.iter().flat_map(|vhost| rows(caller, vhost)).collect())
        })
        .await
    }

    /// Answers with the columns of one object
    pub(crate) fn one(&self, row: &impl Row) -> Result {
        Ok(reply(&project(row, &field_list(&self.columns)?)))
    }

    fn reply<R: Row>(&self, all: &[R]) -> Result {
        let columns = field_list(&self.columns)?;
        let mut rows = self.filter(all)?;
        self.sort(&mut rows);
        let Some(page) = self.page else { return Ok(reply(&Items(&rows, &columns))) };

        let page_size = self.page_size.unwrap_or(PAGE_SIZE_DEFAULT);
        if page == 0 || !(1..=PAGE_SIZE_MAX).contains(&page_size) {
            let reason = format!("page must be 1 or more, and page_size 1 to {PAGE_SIZE_MAX}");
            return Err(Error::BadRequest(reason));
        }
        let items = rows.chunks(page_size).nth(page - 1).or(rows.is_empty().then_some(&[]));
        let items = items.ok_or(Error::PageOutOfRange)?;
        Ok(reply(&json!({
            "items": Items(items, &columns),
            "page": page,
            "page_size": page_size,
            "page_count": rows.len().div_ceil(page_size),
            "item_count": items.len(),
            "filtered_count": rows.len(),
            "total_count": all.len(),
        })))
    }

    fn filter<'a, R: Row>(&self, all: &'a [R]) -> Result<Vec<&'a R>> {
        if self.name.is_empty() {
            return Ok(all.iter().collect());
        }
        let source =
            if self.use_regex == "true" { &self.name } else { &Pattern::escape(&self.name) };
        let pattern = Pattern::new(&format!("(?i){source}")).map_err(Error::bad)?;
        let fields = field_list(&self.search_in)?;
        let matches = |row: &&R| {
            let mut values = fields.iter().filter_map(|path| look_up(*row, path));
            pattern.is_match(row.name()) || values.any(|value| has_match(&value, &pattern))
        };
        Ok(all.iter().filter(matches).collect())
    }

    fn sort<R: Row>(&self, rows: &mut Vec<&R>) {
        let is_reversed = self.sort_reverse == "true";
        if self.sort.is_empty() {
            if is_reversed {
                rows.reverse();
            }
            return;
        }
        let mut keyed: Vec<_> = rows.iter().map(|&row| (look_up(row, &self.sort), row)).collect();
        keyed.sort_by(|(a, _), (b, _)| if is_reversed { compare(b, a) } else { compare(a, b) });
        *rows = keyed.into_iter().map(|(_, row)| row).collect();
    }
}

fn field_list(text: &str) -> Result<Vec<&str>> {
    let fields: Vec<_> = text.split(',').filter(|it| !it.is_empty()).collect();
    let too_many = || Error::bad(format_args!("at most {COLUMNS_MAX} columns may be named"));
    (fields.len() <= COLUMNS_MAX).then_some(fields).ok_or_else(too_many)
}

/// Whether any text or number in it matches
fn has_match(value: &Value, pattern: &Pattern) -> bool {
    match value {
        Value::String(text) => pattern.is_match(text),
        Value::Number(number) => pattern.is_match(&number.to_string()),
        Value::Array(items) => items.iter().any(|it| has_match(it, pattern)),
        Value::Object(fields) => fields.values().any(|it| has_match(it, pattern)),
        Value::Null | Value::Bool(_) => false,
    }
}

/// Serializes one row at a time, so that a long list is never in memory as a tree
struct Items<'a, R>(&'a [&'a R], &'a [&'a str]);

impl<R: Row> Serialize for Items<'_, R> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|&row| project(row, self.1)))
    }
}

/// The field at a dotted path, such as `message_stats.publish`
fn look_up(row: &impl Row, path: &str) -> Option<Value> {
    let mut keys = path.split('.');
    let field = row.field(keys.next()?)?;
    keys.try_fold(field, |mut value, key| value.get_mut(key).map(Value::take))
}

fn project(row: &impl Row, columns: &[&str]) -> Value {
    if columns.is_empty() {
        return row.object();
    }
    let mut object = Value::Object(Map::new());
    for path in columns {
        if let Some(value) = look_up(row, path) {
            *path.split('.').fold(&mut object, |parent, key| &mut parent[key]) = value;
        }
    }
    object
}

fn compare(a: &Option<Value>, b: &Option<Value>) -> Ordering {
    fn key(value: Option<&Value>) -> (f64, Option<&str>, Option<bool>) {
        let value = value.unwrap_or(&Value::Null);
        (value.as_f64().unwrap_or(f64::MIN), value.as_str(), value.as_bool())
    }
    key(a.as_ref()).partial_cmp(&key(b.as_ref())).expect("JSON has no NaN")
}
