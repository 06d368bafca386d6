//! Everything that reaches standard output passes through here, and is escaped.

use std::io::Write;

use clap::{Args, ValueEnum};
use serde_json::{Map, Value};

use crate::Error;
use crate::cell::Notation;
use crate::text::{Escaped, SafeJson, padded};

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
    /// Quoted columns, separated by commas
    Csv,
    /// Aligned columns in a frame
    #[value(name = "pretty_table")]
    PrettyTable,
}

impl Style {
    pub(crate) fn is_json(self) -> bool {
        self.json || self.formatter == Formatter::Json
    }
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
    has_printed_json: bool,
}

impl<'a> Output<'a> {
    pub(crate) fn new(out: &'a mut dyn Write, style: Style) -> Self {
        Self { out, style, has_printed_json: false }
    }

    pub(crate) fn reborrow(&mut self) -> Output<'_> {
        Output::new(self.out, self.style)
    }

    pub(crate) fn is_json(&self) -> bool {
        self.style.is_json()
    }

    /// Whether the JSON is to have `rabbitmqctl`'s shapes
    pub(crate) fn is_rabbitmq_json(&self) -> bool {
        self.style.formatter == Formatter::Json
    }

    pub(crate) fn owes_json(&self) -> bool {
        self.is_json() && !self.has_printed_json
    }

    /// Says what is being done. A reader that has left must not keep it from being done.
    pub(crate) fn say(&mut self, text: impl AsRef<str>) {
        let is_for_programs = self.is_json() || self.style.formatter == Formatter::Csv;
        if !(self.style.quiet || self.style.silent || is_for_programs) {
            let _ = self.line(text.as_ref()).and_then(|()| Ok(self.out.flush()?));
        }
    }

    pub(crate) fn line(&mut self, text: &str) -> Result<(), Error> {
        Ok(writeln!(self.out, "{}", Escaped(text))?)
    }

    pub(crate) fn json(&mut self, value: &Value) -> Result<(), Error> {
        self.has_printed_json = true;
        Ok(writeln!(self.out, "{}", SafeJson(value))?)
    }

    /// An outcome, in words or as JSON
    pub(crate) fn result(&mut self, text: &str, value: &Value) -> Result<(), Error> {
        if self.is_json() { self.json(value) } else { self.line(text) }
    }

    /// One word, such as a version
    pub(crate) fn value(&mut self, text: &str) -> Result<(), Error> {
        self.result(text, &serde_json::json!({"result": "ok", "value": text}))
    }

    /// The outcome of a check that has passed, which --silent leaves to the exit status
    pub(crate) fn passed(&mut self, text: &str) -> Result<(), Error> {
        match self.style.silent && !self.is_json() {
            true => Ok(()),
            false => self.result(text, &serde_json::json!({"result": "ok", "message": text})),
        }
    }

    /// Lines under their titles, as in `status`
    pub(crate) fn sections(&mut self, sections: &[(&str, Vec<String>)]) -> Result<(), Error> {
        for (index, (title, lines)) in sections.iter().enumerate() {
            let heading = ["", title, ""].into_iter().skip(usize::from(index == 0));
            let lines =
                lines.iter().map(String::as_str).chain(lines.is_empty().then_some("(none)"));
            heading.chain(lines).try_for_each(|line| self.line(line))?;
        }
        Ok(())
    }

    /// A value that is JSON in every format
    pub(crate) fn document(&mut self, value: &Value) -> Result<(), Error> {
        match self.style.formatter {
            Formatter::Json => {
                self.json(&serde_json::json!({"result": "ok", "value": value.to_string()}))
            }
            _ => self.json(value),
        }
    }

    pub(crate) fn omit_headers(&mut self) {
        self.style.no_table_headers = true;
    }

    pub(crate) fn table(&mut self, columns: &[Column], rows: &[Value]) -> Result<(), Error> {
        if self.is_json() {
            return self.json_rows(columns, rows);
        }
        let has_header = !(self.style.no_table_headers || self.style.silent || rows.is_empty());
        let header = has_header.then(|| columns.iter().map(|it| it.item.clone()).collect());
        let cell = |column: &Column, row| {
            Escaped(&Notation::of(&column.item).text(column.value(row))).to_string()
        };
        let rows = rows.iter().map(|row| columns.iter().map(|it| cell(it, row)).collect());
        let rows: Vec<Vec<String>> = header.into_iter().chain(rows).collect();
        let quoted = |cell: &String| format!("\"{}\"", cell.replace('"', "\"\""));
        let lines = match self.style.formatter {
            Formatter::PrettyTable => framed(&rows, has_header),
            Formatter::Csv => {
                rows.iter().map(|row| Vec::from_iter(row.iter().map(quoted)).join(",")).collect()
            }
            _ => rows.iter().map(|row| row.join("\t")).collect(),
        };
        Ok(lines.iter().try_for_each(|line| writeln!(self.out, "{line}"))?)
    }

    /// An array with a row to a line
    fn json_rows(&mut self, columns: &[Column], rows: &[Value]) -> Result<(), Error> {
        self.has_printed_json = true;
        writeln!(self.out, "[")?;
        for (index, row) in rows.iter().enumerate() {
            let fields = columns.iter().map(|column| {
                let value = match self.style.formatter {
                    Formatter::Json => Notation::of(&column.item).json(column.value(row)),
                    _ => column.value(row).clone(),
                };
                (column.item.clone(), value)
            });
            let object = Map::from_iter(fields).into();
            writeln!(self.out, "{}{}", if index == 0 { "" } else { "," }, SafeJson(&object))?;
        }
        Ok(writeln!(self.out, "]")?)
    }
}

fn framed(rows: &[Vec<String>], has_header: bool) -> Vec<String> {
    let Some(first) = rows.first() else { return Vec::new() };
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..first.len()).filter_map(width).collect();
    let rule = |left, middle, right| {
        let spans = Vec::from_iter(widths.iter().map(|width| "─".repeat(width + 2)));
        format!("{left}{}{right}", spans.join(middle))
    };
    let mut lines = vec![rule("┌", "┬", "┐")];
    lines.extend(rows.iter().map(|row| {
        let cells =
            row.iter().zip(&widths).map(|(cell, &width)| format!(" {} ", padded(cell, width)));
        format!("│{}│", Vec::from_iter(cells).join("│"))
    }));
    if has_header {
        lines.insert(2, rule("├", "┼", "┤"));
    }
    lines.push(rule("└", "┴", "┘"));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_fits_a_cell_of_any_width() {
        let lines = framed(&[vec!["payload".to_owned()], vec!["é".repeat(70_000)]], true);
        assert_eq!(Vec::from_iter(lines.iter().map(|line| line.chars().count())), [70_004; 5]);
    }
}
