mod server;

use std::cell::RefCell;
use std::collections::HashMap;
use std::error::Error;

use arneb_rpc::BoxError;
use bytes::BytesMut;
use postgres::types::{IsNull, ToSql, Type, to_sql_checked};
use postgres::{Client, Statement};

pub(super) use self::server::Server;
use super::tx::{Access, Connection};
use super::{DatabaseError, Result, Row, Value};

const CACHED_STATEMENTS_MAX: usize = 256;

pub(super) struct Postgres {
    client: RefCell<Client>,
    statements: RefCell<HashMap<String, Statement>>,
}

impl Postgres {
    pub(super) fn connect(server: &Server) -> Result<Self> {
        let mut client = server.connect()?;
        // A process that freezes in its turn to write must not hold up the others for good.
        client.batch_execute(
            "SET idle_in_transaction_session_timeout = '10s'; SET client_min_messages = warning",
        )?;
        Ok(Self { client: RefCell::new(client), statements: RefCell::default() })
    }

    fn prepare(&self, sql: &str) -> Result<Statement> {
        let mut statements = self.statements.borrow_mut();
        if let Some(statement) = statements.get(sql) {
            return Ok(statement.clone());
        }
        if statements.len() == CACHED_STATEMENTS_MAX {
            statements.clear();
        }
        let statement = self.client.borrow_mut().prepare(&sql.replace('?', "$"))?;
        statements.insert(sql.into(), statement.clone());
        Ok(statement)
    }
}

impl Connection for Postgres {
    fn begin(&self, access: Access) -> Result<()> {
        self.script(match access {
            Access::Read => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            // Each statement must see what was committed while this one waited for the lock,
            // whose number is "arneb" in ASCII.
            Access::Write => {
                "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(418531665250)"
            }
        })
    }

    fn script(&self, sql: &str) -> Result<()> {
        Ok(self.client.borrow_mut().batch_execute(sql)?)
    }

    fn query(&self, sql: &str, params: &[Value]) -> Result<Vec<Row>> {
        let statement = self.prepare(sql)?;
        let params: Vec<_> = params.iter().map(|value| value as &(dyn ToSql + Sync)).collect();
        self.client.borrow_mut().query(&statement, &params)?.iter().map(read_row).collect()
    }

    fn metadata_pairs(&self) -> &'static str {
        "json_each_text(metadata::json)"
    }
}

fn read_row(row: &postgres::Row) -> Result<Row> {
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

impl From<postgres::Error> for DatabaseError {
    fn from(error: postgres::Error) -> Self {
        // The server's details are left out, since they may quote a row.
        Self::Failed(match (error.as_db_error(), error.source()) {
            (Some(refusal), _) => refusal.message().into(),
            (None, Some(cause)) => format!("{error}: {cause}"),
            (None, None) => error.to_string(),
        })
    }
}
