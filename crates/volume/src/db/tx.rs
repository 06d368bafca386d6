//! Statements. Their text is `'static`, so what users send can only be a parameter: `?1`, `?2`.

use super::{FromValue, Result, Row, ToValue, Value};

pub(super) type Params<'a> = &'a [&'a dyn ToValue];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    /// Waits until no other connection writes
    Write,
}

/// All that differs between the two databases
pub(super) trait Connection: Send {
    fn begin(&self, access: Access) -> Result<()>;
    /// Runs statements that have no parameters and no results
    fn script(&self, sql: &str) -> Result<()>;
    fn query(&self, sql: &str, params: &[Value]) -> Result<Vec<Row>>;
    /// A table of the `key` and `value` pairs in a column that holds a JSON object
    fn pairs_in(&self, column: &str) -> String;
}

/// An open transaction
pub(crate) struct Tx<'a> {
    pub(super) connection: &'a dyn Connection,
}

impl<'a> Tx<'a> {
    pub(super) fn new(connection: &'a dyn Connection) -> Self {
        Self { connection }
    }

    pub(crate) fn execute(&self, sql: &'static str, params: Params) -> Result<()> {
        self.run(sql, params).map(drop)
    }

    pub(crate) fn rows(&self, sql: &'static str, params: Params) -> Result<Vec<Row>> {
        self.run(sql, params)
    }

    /// Returns the first column of each row
    pub(crate) fn column<T: FromValue>(&self, sql: &'static str, params: Params) -> Result<Vec<T>> {
        self.run(sql, params)?.iter_mut().map(|row| row.take(sql)).collect()
    }

    pub(super) fn run(&self, sql: &str, params: Params) -> Result<Vec<Row>> {
        self.connection.query(sql, &params.iter().map(|it| it.to_value()).collect::<Vec<_>>())
    }
}
