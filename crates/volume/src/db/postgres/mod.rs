//! A connection to PostgreSQL, on which every wait has a deadline.
//!
//! Nothing here outlasts a transaction: no prepared statement, setting or lock. A pooler such as
//! pgbouncer may therefore give each transaction another session.

mod server;

use std::cell::Cell;
use std::error::Error;
use std::time::Duration;

use arneb_rpc::BoxError;
use bytes::BytesMut;
use tokio::runtime::{self, Runtime};
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

pub(super) use self::server::Server;
use super::tx::{Access, Connection};
use super::{DatabaseError, Result, Row, Value};

/// For each statement. A frozen server's kernel still answers keepalives, so only this finds it.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);

/// A process that freezes while it has the writers' lock loses that after 10 s. The others wait a little
/// longer than that, and less than [`ANSWER_TIMEOUT`]. Each statement then sees what was committed
/// while they waited for the lock, whose number is "arneb" in ASCII.
const BEGIN_WRITE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; \
    SET LOCAL idle_in_transaction_session_timeout = '10s'; SET LOCAL lock_timeout = '12s'; \
    SELECT pg_advisory_xact_lock(418531665250)";
const BEGIN_READ: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; \
    SET LOCAL idle_in_transaction_session_timeout = '10s'";

pub(super) struct Postgres {
    client: Client,
    /// Runs the connection's I/O while a statement is waited for
    runtime: Runtime,
    /// Set once the server has hung or turned read-only. Every statement then fails at once, and so
    /// the worker connects again.
    is_abandoned: Cell<bool>,
}

impl Postgres {
    pub(super) fn connect(server: &Server) -> Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| DatabaseError::Failed(error.to_string()))?;
        let client = runtime.block_on(server.connect())?;
        Ok(Self { client, runtime, is_abandoned: Cell::new(false) })
    }

    fn wait<T>(&self, answer: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        if self.is_abandoned.get() {
            return Err(DatabaseError::Failed("the server hangs, or takes no writes".into()));
        }
        let answer =
            self.runtime.block_on(async { tokio::time::timeout(ANSWER_TIMEOUT, answer).await });
        self.is_abandoned.set(match &answer {
            Ok(Ok(_)) => false,
            Ok(Err(error)) => error.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION),
            Err(_) => true,
        });
        Ok(answer.map_err(|_| DatabaseError::no_answer(ANSWER_TIMEOUT))??)
    }
}

impl Connection for Postgres {
    fn begin(&self, access: Access) -> Result<()> {
        self.script(match access {
            Access::Read => BEGIN_READ,
            Access::Write => BEGIN_WRITE,
        })
    }

    fn script(&self, sql: &str) -> Result<()> {
        self.wait(self.client.batch_execute(sql))
    }

    fn query(&self, sql: &str, params: &[Value]) -> Result<Vec<Row>> {
        let params: Vec<_> =
            params.iter().map(|value| (value as &(dyn ToSql + Sync), type_of(value))).collect();
        let rows = self.wait(self.client.query_typed(&sql.replace('?', "$"), &params))?;
        rows.iter().map(read_row).collect()
    }

    fn pairs_in(&self, column: &str) -> String {
        format!("json_each_text({column}::json)")
    }
}

fn type_of(value: &Value) -> Type {
    match value {
        // The server infers it from the statement.
        Value::Null => Type::UNKNOWN,
        Value::Integer(_) => Type::INT8,
        Value::Text(_) => Type::TEXT,
    }
}

fn read_row(row: &tokio_postgres::Row) -> Result<Row> {
    let values = row.columns().iter().enumerate().map(|(index, column)| {
        let value = match *column.type_() {
            Type::INT8 => row.try_get::<_, Option<_>>(index)?.map(Value::Integer),
            _ => row.try_get::<_, Option<_>>(index)?.map(Value::Text),
        };
        Ok(value.unwrap_or(Value::Null))
    });
    Ok(Row(values.collect::<Result<Vec<_>>>()?.into_iter()))
}

impl ToSql for Value {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) => number.to_sql_checked(kind, out),
            Self::Text(text) => text.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl From<tokio_postgres::Error> for DatabaseError {
    fn from(error: tokio_postgres::Error) -> Self {
        // The server's details are left out, since they may quote a row.
        Self::Failed(match (error.as_db_error(), error.source()) {
            (Some(refusal), _) => refusal.message().into(),
            (None, Some(cause)) => format!("{error}: {cause}"),
            (None, None) => error.to_string(),
        })
    }
}
