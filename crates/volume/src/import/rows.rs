//! Cinder's rows, and the list of those that cannot be taken.

use std::collections::{BTreeMap, HashMap};

use arneb_rpc::Timestamp;

use super::source::{Source, Texts};
use super::{Error, OnProgress};
use crate::model::{Metadata, flag_from_text};

/// `deleted` is a number in some tables, and a truth value in others
const IS_LIVE: &str = "t.deleted IS NULL OR t.deleted = '0'";
/// About how many tables are read, for the progress
const TABLE_COUNT: u64 = 28;

/// What is wrong with a row, as the end of a sentence about it
pub(super) type Problem = String;

pub(super) struct Reader<'a> {
    source: Source,
    on_progress: OnProgress<'a>,
    read_count: u64,
    problems: Vec<String>,
}

pub(super) struct Row<'a> {
    columns: &'a [&'static str],
    texts: Texts,
}

impl<'a> Reader<'a> {
    pub(super) fn new(source: Source, on_progress: OnProgress<'a>) -> Self {
        Self { source, on_progress, read_count: 0, problems: Vec::new() }
    }

    pub(super) fn into_problems(self) -> Vec<String> {
        self.problems
    }

    /// Converts each row that is not deleted, and notes the problems. The first column names a row.
    pub(super) fn table<T>(
        &mut self,
        table: &str,
        columns: &'static str,
        mut convert: impl FnMut(&Row) -> Result<T, Problem>,
    ) -> Result<Vec<T>, Error> {
        (self.on_progress)("reading tables", self.read_count.min(TABLE_COUNT), TABLE_COUNT);
        self.read_count += 1;
        let (columns, mut converted) = (Vec::from_iter(columns.split_whitespace()), Vec::new());
        for texts in self.source.select(table, &columns, IS_LIVE)? {
            let row = Row { columns: &columns, texts };
            match convert(&row) {
                Ok(it) => converted.push(it),
                Err(problem) => self.problems.push(describe(
                    table,
                    row.get(columns[0]).unwrap_or_default(),
                    &problem,
                )),
            }
        }
        Ok(converted)
    }

    /// Returns a table of keys and values, by their owner in the first of `columns`
    pub(super) fn pairs(
        &mut self,
        table: &str,
        columns: &'static str,
    ) -> Result<HashMap<String, Metadata>, Error> {
        let mut pairs = HashMap::<_, Metadata>::new();
        self.table(table, columns, |row| {
            if let Some(owner) = row.text(row.columns[0]) {
                pairs
                    .entry(owner)
                    .or_default()
                    .insert(row.required("key")?, row.text("value").unwrap_or_default());
            }
            Ok(())
        })?;
        Ok(pairs)
    }

    pub(super) fn revision(&mut self) -> Result<String, Error> {
        let rows = self.source.select("alembic_version", &["version_num"], "1 = 1")?;
        Ok(rows.into_iter().flatten().flatten().collect())
    }

    /// Returns when each service last reported
    pub(super) fn heartbeats(&mut self) -> Result<BTreeMap<String, Timestamp>, Error> {
        let heartbeat = |row: &Row| {
            let service = format!("{} on {}", row.required("binary")?, row.required("host")?);
            Ok(row.time("updated_at")?.map(|time| (service, time)))
        };
        Ok(self
            .table("services", "host binary updated_at", heartbeat)?
            .into_iter()
            .flatten()
            .collect())
    }

    /// Returns the backends that an administrator has disabled, each with the reason
    pub(super) fn disabled_backends(&mut self) -> Result<HashMap<String, Option<String>>, Error> {
        let mut disabled = HashMap::new();
        for (table, columns) in [
            ("services", "host disabled disabled_reason"),
            ("clusters", "name disabled disabled_reason"),
        ] {
            let entry = |row: &Row| {
                Ok(row
                    .text(row.columns[0])
                    .filter(|_| row.flag("disabled"))
                    .map(|it| (it, row.text("disabled_reason"))))
            };
            disabled.extend(self.table(table, columns, entry)?.into_iter().flatten());
        }
        Ok(disabled)
    }
}

/// Returns a line for the list of problems, in which no text of a user's can steer a terminal
pub(super) fn describe(table: &str, id: &str, problem: &str) -> String {
    format!("{table} {id}: {problem}").replace(char::is_control, " ")
}

impl Row<'_> {
    pub(super) fn get(&self, column: &str) -> Option<&str> {
        let at = self.columns.iter().position(|it| *it == column).expect("the column was selected");
        self.texts[at].as_deref()
    }

    /// PostgreSQL can hold no U+0000, which is therefore left out
    pub(super) fn text(&self, column: &str) -> Option<String> {
        self.get(column).map(|text| text.replace('\0', ""))
    }

    /// Takes an empty text for none
    pub(super) fn name(&self, column: &str) -> Option<String> {
        self.text(column).filter(|it| !it.is_empty())
    }

    pub(super) fn required(&self, column: &str) -> Result<String, Problem> {
        self.name(column).ok_or_else(|| format!("it has no {column}"))
    }

    /// An id becomes a part of names in the storage, so it must be a UUID
    pub(super) fn id(&self, column: &str) -> Result<Option<String>, Problem> {
        match self.name(column) {
            Some(id) if uuid::Uuid::try_parse(&id).is_err() => {
                Err(format!("its {column} is no UUID"))
            }
            id => Ok(id),
        }
    }

    pub(super) fn flag(&self, column: &str) -> bool {
        self.get(column).and_then(flag_from_text).unwrap_or(false)
    }

    pub(super) fn integer(&self, column: &str) -> Result<Option<i64>, Problem> {
        self.parsed(column, |text| text.parse::<i32>().ok().map(i64::from))
    }

    pub(super) fn time(&self, column: &str) -> Result<Option<Timestamp>, Problem> {
        self.parsed(column, |text| text.parse().ok())
    }

    pub(super) fn created_at(&self) -> Result<Timestamp, Problem> {
        Ok(self.time("created_at")?.unwrap_or(Timestamp(chrono::DateTime::UNIX_EPOCH)))
    }

    /// Reads a status, which must be one that lasts
    pub(super) fn status<S: PartialEq>(
        &self,
        column: &str,
        parse: fn(&str) -> Option<S>,
        lasting: &[S],
    ) -> Result<S, Problem> {
        let text = self.required(column)?;
        parse(&text).filter(|it| lasting.contains(it)).ok_or_else(|| {
            format!("it is {text}, so an operation is under way. Let Cinder finish that, or reset the status")
        })
    }

    fn parsed<T>(
        &self,
        column: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, Problem> {
        self.get(column)
            .map(|text| parse(text).ok_or_else(|| format!("its {column} cannot be read")))
            .transpose()
    }
}
