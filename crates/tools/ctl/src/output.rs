//! Everything that reaches standard output passes through here, and is escaped.

use std::io::Write;

use clap::{Args, ValueEnum};
use serde_json::{Map, Value};

use crate::Error;
use crate::cell::Notation;
use crate::text::{Escaped, SafeJson};

#[derive(Args, Clone, Copy)]
pub(crate) struct Style {
    /// Print only data, without the lines that say what is being done
    #[arg(short, long, global = true)]
    quiet: bool,
    /// Both --quiet and --no-table-headers
    #[arg(short, long, global = true)]
    silent: bool,
    /// Leave out the names of the columns
    #[arg(long, global = true)]
    no_table_headers: bool,
    /// Print data in one of rabbitmqctl's formats
    #[arg(long, global = true, value_name = "FORMAT", default_value = "table")]
    formatter: Formatter,
    /// Print data as plain JSON, with tables as objects
    #[arg(long, global = true, conflicts_with = "formatter")]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Formatter {
    /// Columns separated by tabs
    Table,
    /// JSON in rabbitmqctl's shapes
    Json,
}

/// A name to print, and a JSON pointer to its value in the API's object
pub(crate) struct Column {
    pub(crate) item: String,
    pub(crate) pointer: String,
}

impl Column {
    /// Reads `item` or `item=path/in/object`, separated by white space
    pub(crate) fn list(columns: &str) -> Vec<Self> {
        let column = |word: &str| {
            let (item, path) = word.split_once('=').unwrap_or((word, word));
            Self { item: item.to_owned(), pointer: format!("/{path}") }
        };
        columns.split_whitespace().map(column).collect()
    }

    fn value<'a>(&self, row: &'a Value) -> &'a Value {
        row.pointer(&self.pointer).unwrap_or(&Value::Null)
    }
}

pub(crate) struct Output<'a> {
    out: &'a mut dyn Write,
    style: Style,
}

impl<'a> Output<'a> {
    pub(crate) fn new(out: &'a mut dyn Write, style: Style) -> Self {
        Self { out, style }
    }

    pub(crate) fn is_json(&self) -> bool {
        self.style.json || self.style.formatter == Formatter::Json
    }

    /// Says what is being done. A reader that has left must not keep it from being done.
    pub(crate) fn say(&mut self, text: impl AsRef<str>) {
        if !(self.style.quiet || self.style.silent || self.is_json()) {
            let _ = self.line(text.as_ref()).and_then(|()| Ok(self.out.flush()?));
        }
    }

    pub(crate) fn line(&mut self, text: &str) -> Result<(), Error> {
        Ok(writeln!(self.out, "{}", Escaped(text))?)
    }

    pub(crate) fn json(&mut self, value: &Value) -> Result<(), Error> {
        Ok(writeln!(self.out, "{}", SafeJson(value))?)
    }

    /// An outcome, in words or as JSON
    pub(crate) fn result(&mut self, text: &str, value: &Value) -> Result<(), Error> {
        if self.is_json() { self.json(value) } else { self.line(text) }
    }

    /// A value that is JSON in every format
    pub(crate) fn document(&mut self, value: &Value) -> Result<(), Error> {
        match self.style.formatter {
            Formatter::Table => self.json(value),
            Formatter::Json => {
                self.json(&serde_json::json!({"result": "ok", "value": value.to_string()}))
            }
        }
    }

    pub(crate) fn omit_headers(&mut self) {
        self.style.no_table_headers = true;
    }

    pub(crate) fn table(&mut self, columns: &[Column], rows: &[Value]) -> Result<(), Error> {
        if self.is_json() {
            return self.json_rows(columns, rows);
        }
        if !(self.style.no_table_headers || self.style.silent || rows.is_empty()) {
            let items: Vec<_> = columns.iter().map(|column| column.item.as_str()).collect();
            writeln!(self.out, "{}", items.join("\t"))?;
        }
        for row in rows {
            let cells = columns.iter().map(|column| {
                Escaped(&Notation::of(&column.item).text(column.value(row))).to_string()
            });
            writeln!(self.out, "{}", cells.collect::<Vec<_>>().join("\t"))?;
        }
        Ok(())
    }

    /// An array with a row to a line
    fn json_rows(&mut self, columns: &[Column], rows: &[Value]) -> Result<(), Error> {
        writeln!(self.out, "[")?;
        for (index, row) in rows.iter().enumerate() {
            let fields = columns.iter().map(|column| {
                let value = match self.style.formatter {
                    Formatter::Json => Notation::of(&column.item).json(column.value(row)),
                    Formatter::Table => column.value(row).clone(),
                };
                (column.item.clone(), value)
            });
            let object = Map::from_iter(fields).into();
            writeln!(self.out, "{}{}", if index == 0 { "" } else { "," }, SafeJson(&object))?;
        }
        Ok(writeln!(self.out, "]")?)
    }
}
