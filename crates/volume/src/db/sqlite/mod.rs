mod reserve;

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use arneb_rpc::BoxError;
use rusqlite::types::ValueRef;
use rusqlite::{OpenFlags, params_from_iter};
use tracing::warn;

use self::reserve::Reserve;
use super::tx::{Access, Connection};
use super::{DatabaseError, Result, Row, Value};

const LOCK_TIMEOUT: Duration = Duration::from_secs(20);
const CACHED_STATEMENTS_MAX: usize = 96;

pub(super) struct Sqlite {
    connection: rusqlite::Connection,
    reserve: Reserve,
}

impl Sqlite {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let failed = |error| DatabaseError::Failed(format!("{}: {error}", path.display()));
        Self::open_file(path).map_err(failed)
    }

    fn open_file(path: &Path) -> Result<Self, BoxError> {
        // SQLite gives the relative names `:memory:` and `file:...` meanings of its own.
        let path = &std::path::absolute(path)?;
        // Processes that start together go one at a time: the switch to WAL does not wait for a lock.
        let folder = File::open(path.with_file_name(""))?;
        folder.lock()?;
        // It holds the secrets of iSCSI exports. One that exists is left unopened, since closing
        // it would drop the locks of this process's other connections.
        if !path.exists() {
            File::options().write(true).create_new(true).mode(0o600).open(path)?;
        }
        // The first connection makes the files of the write-ahead log, which need room too.
        let reserve = Reserve::open(path)?;
        reserve.adjust()?;
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = rusqlite::Connection::open_with_flags(path, flags)?;
        connection.busy_timeout(LOCK_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS_MAX);
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON",
        )?;
        Ok(Self { connection, reserve })
    }

    /// On a full disk, empties the write-ahead log into the database, so that the next transaction
    /// writes over the log's own blocks. That goes on working when the reserve is used up.
    fn make_room(&self) -> io::Result<()> {
        if self.reserve.adjust()? {
            while self.script("PRAGMA wal_checkpoint(RESTART)").is_err()
                && self.reserve.release_step()?
            {}
        }
        Ok(())
    }
}

impl Connection for Sqlite {
    fn begin(&self, access: Access) -> Result<()> {
        if access == Access::Read {
            return self.script("BEGIN");
        }
        if let Err(error) = self.make_room() {
            warn!(%error, "cannot adjust the database's reserve of disk space");
        }
        self.script("BEGIN IMMEDIATE")
    }

    fn script(&self, sql: &str) -> Result<()> {
        Ok(self.connection.execute_batch(sql)?)
    }

    fn query(&self, sql: &str, params: &[Value]) -> Result<Vec<Row>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let width = statement.column_count();
        let rows = statement.query_map(params_from_iter(params.iter().map(borrowed)), |row| {
            let values = (0..width).map(|index| match row.get_ref(index)? {
                ValueRef::Null => Ok(Value::Null),
                ValueRef::Integer(number) => Ok(Value::Integer(number)),
                _ => row.get(index).map(Value::Text),
            });
            Ok(Row(values.collect::<Result<Vec<_>, _>>()?.into_iter()))
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    fn pairs_in(&self, column: &str) -> String {
        format!("json_each({column})")
    }
}

fn borrowed(value: &Value) -> ValueRef<'_> {
    match value {
        Value::Null => ValueRef::Null,
        Value::Integer(number) => ValueRef::Integer(*number),
        Value::Text(text) => ValueRef::Text(text.as_bytes()),
    }
}

impl From<rusqlite::Error> for DatabaseError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Failed(error.to_string())
    }
}
