//! What all lists share: the project, filters, sorting and pages.

use std::collections::BTreeMap;

use hyper::StatusCode;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::call::{Call, Owned, Reply};
use super::fault::{Fault, Result};
use super::fields::{TEXT_CHARS_MAX, invalid};
use super::python::parse_dict;
use crate::db::{Page, Record, Selection, SortKey};
use crate::model::Metadata;

pub(super) const PAGE_RECORDS_MAX: i64 = 1000;
const PARAMETERS_MAX: usize = 64;
const FILTER_PAIRS_MAX: usize = 64;
/// The parameters that are no filters
const CONTROLS: &[&str] = &[
    "limit",
    "offset",
    "marker",
    "sort",
    "sort_key",
    "sort_dir",
    "with_count",
    "all_tenants",
    "project_id",
    "detail",
];

/// How one kind of record is listed
pub(super) struct Listing<R> {
    pub(super) collection: &'static str,
    /// The API's sort keys with their SQL, besides `id` and `created_at`
    pub(super) sort_keys: &'static [(&'static str, &'static str)],
    /// The API's filters with their text columns
    pub(super) text_filters: &'static [(&'static str, &'static str)],
    /// Applies any other filter, and returns whether it knows it
    pub(super) filter: fn(&Call, &mut Selection<R>, &str, &str) -> Result<bool>,
}

pub(super) struct Listed<R> {
    pub(super) records: Vec<R>,
    collection: &'static str,
    next_url: Option<String>,
    count: Option<i64>,
}

/// Selects the caller's project's records, or for an administrator those asked for
pub(super) fn in_scope<R: Owned>(call: &Call) -> Result<Selection<R>> {
    let mut selection = Selection::all();
    if !(call.flag("all_tenants")? && call.is_admin()) {
        selection.require("project_id = ?", &call.caller.project_id);
    } else if let Some(project_id) = call.parameter("project_id") {
        selection.require("project_id = ?", &project_id);
    }
    Ok(selection)
}

/// Reads a filter whose value is a dict
pub(super) fn pairs(key: &str, text: &str) -> Result<Metadata> {
    let is_plain = |text: &String| !text.contains('\0');
    let is_usable = |pairs: &Metadata| {
        pairs.len() <= FILTER_PAIRS_MAX && pairs.keys().chain(pairs.values()).all(is_plain)
    };
    let expected = format!("like {{'key': 'value'}}, with at most {FILTER_PAIRS_MAX} pairs");
    parse_dict(text).filter(is_usable).ok_or_else(|| invalid(key, expected))
}

/// Applies the filter `metadata`
pub(super) fn require_metadata<R: Record>(
    call: &Call,
    selection: &mut Selection<R>,
    text: &str,
) -> Result<()> {
    for (key, value) in pairs("metadata", text)? {
        selection.has_pair(call.tx, "metadata", &key, &value);
    }
    Ok(())
}

impl<R: Record> Listing<R> {
    pub(super) fn page(&self, call: &Call, mut selection: Selection<R>) -> Result<Listed<R>> {
        // Before the filters, since the record may have changed since the page before.
        let marker = call.parameter("marker");
        if let Some(marker) = marker
            && !selection.includes(call.tx, marker)?
        {
            return Err(Fault::not_found("Marker", marker));
        }
        self.apply_filters(call, &mut selection)?;
        let wants_count = call.version >= 45 && call.flag("with_count")?;
        let count = wants_count.then(|| selection.total(call.tx, "COUNT(*)")).transpose()?;
        let page = Page {
            order: self.order(call)?,
            marker,
            offset: number(call, "offset")?.unwrap_or(0),
            limit: number(call, "limit")?.unwrap_or(PAGE_RECORDS_MAX).min(PAGE_RECORDS_MAX),
        };
        let records = selection.page(call.tx, &page)?;
        let last = records.last().filter(|_| records.len() as i64 == page.limit);
        let next_url = last.map(|last| next_url(call, last.id()));
        Ok(Listed { records, collection: self.collection, next_url, count })
    }

    pub(super) fn apply_filters(&self, call: &Call, selection: &mut Selection<R>) -> Result<()> {
        if call.query.len() > PARAMETERS_MAX {
            return Err(Fault::bad_request(format!(
                "A list takes at most {PARAMETERS_MAX} parameters."
            )));
        }
        // As in Cinder, the last value of a filter counts. That also bounds the statement's size.
        let filters: BTreeMap<_, _> = call.query.iter().map(|(key, value)| (key, value)).collect();
        for (key, value) in filters.into_iter().filter(|(key, _)| !CONTROLS.contains(&key.as_str()))
        {
            let inexact_key = key.strip_suffix('~').filter(|_| call.version >= 34);
            match (look_up(self.text_filters, inexact_key.unwrap_or(key)), inexact_key) {
                (Some(column), None) => selection.compare(column, "=", value),
                // No text is that long, and SQLite refuses a very long pattern.
                (Some(_), Some(_)) if value.chars().count() > TEXT_CHARS_MAX => {
                    selection.only_if(false)
                }
                (Some(column), Some(_)) => selection.contains(column, value),
                (None, _) if (self.filter)(call, selection, key, value)? => {}
                (None, _) => {
                    return Err(Fault::bad_request(format!(
                        "Invalid filters {key} are found in query options."
                    )));
                }
            }
        }
        Ok(())
    }

    fn order(&self, call: &Call) -> Result<Vec<SortKey>> {
        let asked: Vec<_> = match ["sort", "sort_key", "sort_dir"].map(|key| call.parameter(key)) {
            [Some(sort), None, None] => {
                sort.split(',').map(|it| it.split_once(':').unwrap_or((it, "desc"))).collect()
            }
            [None, key, direction] => {
                vec![(key.unwrap_or("created_at"), direction.unwrap_or("desc"))]
            }
            _ => {
                return Err(Fault::bad_request(
                    "'sort' cannot be used with 'sort_key' or 'sort_dir'.",
                ));
            }
        };
        let tie_breakers = [("created_at", "created_at"), ("id", "id")];
        let first_direction = asked.first().map_or("desc", |&(_, direction)| direction);
        let mut order = Vec::<SortKey>::new();
        for (key, direction) in
            asked.into_iter().chain(tie_breakers.map(|(key, _)| (key, first_direction)))
        {
            let expression =
                look_up(self.sort_keys, key.trim()).or(look_up(&tie_breakers, key.trim()));
            let expression = expression
                .ok_or_else(|| Fault::bad_request(format!("Invalid sort key: {key}.")))?;
            let is_descending = match direction.trim() {
                "asc" => false,
                "desc" => true,
                _ => return Err(invalid("sort direction", "asc or desc")),
            };
            if order.iter().all(|earlier| earlier.expression != expression) {
                order.push(SortKey { expression, is_descending });
            }
        }
        Ok(order)
    }
}

impl<R> Listed<R> {
    pub(super) fn reply(&self, mut view: impl FnMut(&R) -> Result<Value>) -> Result<Reply> {
        // Each view becomes text at once, which takes a tenth of the memory.
        let views = self.records.iter().map(|record| Ok(as_text(&view(record)?)));
        let views = views.collect::<Result<Vec<_>>>()?;
        let mut body = BTreeMap::from([(self.collection.to_owned(), as_text(&views))]);
        if let Some(url) = &self.next_url {
            let links = json!([{"rel": "next", "href": url}]);
            body.insert(format!("{}_links", self.collection), as_text(&links));
        }
        if let Some(count) = self.count {
            body.insert("count".into(), as_text(&count));
        }
        Ok(Reply::json(StatusCode::OK, &body))
    }
}

fn as_text(value: &impl serde::Serialize) -> Box<RawValue> {
    to_raw_value(value).expect("every key is a string")
}

fn look_up(table: &[(&str, &'static str)], key: &str) -> Option<&'static str> {
    table.iter().find(|(name, _)| *name == key).map(|&(_, sql)| sql)
}

pub(super) fn number(call: &Call, key: &str) -> Result<Option<i64>> {
    let parse = |text: &str| text.parse().ok().filter(|&number| number >= 0);
    let expected = || invalid(key, "an integer that is not negative");
    call.parameter(key).map(|text| parse(text).ok_or_else(expected)).transpose()
}

fn next_url(call: &Call, marker: &str) -> String {
    let kept = call.query.iter().filter(|(key, _)| key != "marker" && key != "offset");
    let mut query = form_urlencoded::Serializer::new(String::new());
    format!("{}?{}", call.url, query.extend_pairs(kept).append_pair("marker", marker).finish())
}
