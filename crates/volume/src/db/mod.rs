//! One way to talk to SQLite and to PostgreSQL.
//!
//! - There is one writer at a time, across all processes. What a write has read stays true until it commits,
//!   so "check, then change" needs no further lock.
//! - Writes that wait together share one commit, each behind a savepoint of its own.
//! - A read sees one moment, and waits for no writer.
//! - Work that has not begun after [`QUEUE_TIMEOUT`] fails, and is never done.

mod outsider;
mod page;
mod postgres;
mod record;
mod schema;
mod sqlite;
mod tx;
mod url;
mod value;
mod worker;

use std::time::Duration;

pub(crate) use self::outsider::Outsider;
pub(crate) use self::page::{Page, Selection, SortKey};
pub(crate) use self::record::{OnChange, Record, record};
use self::tx::Access;
pub(crate) use self::tx::Tx;
pub use self::url::DatabaseUrl;
pub(crate) use self::value::{FromValue, Row, ToValue, Value, json_column, stored_as, text_enum};
use self::worker::Workers;

const READER_COUNT: usize = 3;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(20);

/// Why the database could not be used
#[derive(Clone, Debug, thiserror::Error)]
pub enum DatabaseError {
    /// The URL is of neither kind. It is not repeated, since it may hold a password.
    #[error(
        "a database URL is sqlite:PATH or postgresql://USER:PASSWORD@HOST/NAME, with %40 for any \
         other @"
    )]
    Url,
    /// The URL's `sslmode` or `sslrootcert` cannot be honoured
    #[error("database URL: {0}")]
    Tls(String),
    /// The database is out of reach, or refused a statement
    #[error("database: {0}")]
    Failed(String),
    /// A row does not hold what this program writes
    #[error("database: cannot read the column {0}")]
    Unreadable(&'static str),
    /// A later release has migrated the database
    #[error("the database has schema {found}, and this release knows only up to {known}")]
    TooNew {
        /// The database's version
        found: i64,
        /// The last migration of this release
        known: i64,
    },
}

impl DatabaseError {
    fn no_answer(waited: Duration) -> Self {
        Self::Failed(format!("no answer in {} s", waited.as_secs()))
    }
}

pub(crate) type Result<T, E = DatabaseError> = std::result::Result<T, E>;

/// Three connections that read and one that writes. Clones share them.
#[derive(Clone)]
pub(crate) struct Database {
    reads: Workers,
    writes: Workers,
}

impl Database {
    /// Connects, and brings the schema up to date
    pub(crate) async fn open(url: &DatabaseUrl) -> Result<Self> {
        let database = Self {
            reads: Workers::spawn(url, Access::Read, READER_COUNT)?,
            writes: Workers::spawn(url, Access::Write, 1)?,
        };
        // It waits until every host has been tried, however many are out of reach.
        database.writes.submit(schema::migrate, Duration::MAX).await?;
        Ok(database)
    }

    pub(crate) async fn read<T: Send + 'static, E: From<DatabaseError> + Send + 'static>(
        &self,
        work: impl FnOnce(&Tx) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        self.reads.submit(work, QUEUE_TIMEOUT).await
    }

    /// Returns once the changes would survive a power cut. If `work` fails, none is made.
    ///
    /// Dropping the future does not stop the write.
    pub(crate) async fn write<T: Send + 'static, E: From<DatabaseError> + Send + 'static>(
        &self,
        work: impl FnOnce(&Tx) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        self.writes.submit(work, QUEUE_TIMEOUT).await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn failed_write_takes_nothing_from_those_that_share_its_commit() {
        let folder = tempfile::tempdir().unwrap();
        let database =
            Database::open(&DatabaseUrl::sqlite(folder.path().join("db"))).await.unwrap();
        database.write(|tx| tx.execute("CREATE TABLE kept (n BIGINT)", &[])).await.unwrap();
        let insert = |n: i64| {
            database.write(move |tx| {
                tx.execute("INSERT INTO kept VALUES (?1)", &[&n])?;
                assert_ne!(n, 3, "this write panics");
                if n == 2 { Err(DatabaseError::Url) } else { Ok(()) }
            })
        };
        // The writer is held up until the others have gathered behind it.
        let (release, released) = mpsc::channel();
        let hold = database.write(move |_| Result::<_>::Ok(released.recv()));
        let release = async { release.send(()) };
        let (_, one, two, three, four, _) =
            tokio::join!(biased; hold, insert(1), insert(2), insert(3), insert(4), release);

        assert!(one.is_ok() && two.is_err() && three.is_err() && four.is_ok());
        let kept = database.read(|tx| tx.column::<i64>("SELECT n FROM kept ORDER BY n", &[]));
        assert_eq!(kept.await.unwrap(), [1, 4]);
    }

    #[tokio::test]
    async fn write_that_has_timed_out_in_the_queue_is_never_made() {
        let folder = tempfile::tempdir().unwrap();
        let database =
            Database::open(&DatabaseUrl::sqlite(folder.path().join("db"))).await.unwrap();
        let (release, released) = mpsc::channel();
        let hold = database.write(move |_| Result::<_>::Ok(released.recv()));
        let late = async {
            let write = |tx: &Tx| tx.execute("DELETE FROM migrations", &[]);
            let outcome = database.writes.submit(write, Duration::ZERO).await;
            release.send(()).unwrap();
            outcome
        };
        assert!(tokio::join!(biased; hold, late).1.is_err());

        let kept = database.write(|tx| tx.column::<i64>("SELECT version FROM migrations", &[]));
        assert!(!kept.await.unwrap().is_empty());
    }

    #[tokio::test]
    async fn full_database_is_reported_as_such_and_goes_on_working() {
        let folder = tempfile::tempdir().unwrap();
        let database =
            Database::open(&DatabaseUrl::sqlite(folder.path().join("db"))).await.unwrap();
        database.write(|tx| tx.execute("CREATE TABLE kept (text TEXT)", &[])).await.unwrap();
        // SQLite takes this limit for a full disk, and rolls the transaction back by itself.
        let overfill = database.write(|tx| {
            tx.execute("PRAGMA max_page_count = 1", &[])?;
            tx.execute("INSERT INTO kept VALUES (?1)", &[&"x".repeat(1 << 20)])
        });
        assert_eq!(overfill.await.unwrap_err().to_string(), "database: database or disk is full");
        database.write(|tx| tx.execute("INSERT INTO kept VALUES ('x')", &[])).await.unwrap();
    }

    #[tokio::test]
    async fn file_that_is_no_database_is_named_and_left_alone() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "some notes").unwrap();
        let error = Database::open(&DatabaseUrl::sqlite(file.path())).await.err().unwrap();
        let expected = format!("database: {}: file is not a database", file.path().display());
        assert_eq!(error.to_string(), expected);
        assert_eq!(std::fs::read(&file).unwrap(), b"some notes");
    }

    #[tokio::test]
    async fn database_of_a_later_release_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let url = DatabaseUrl::sqlite(folder.path().join("db"));
        let database = Database::open(&url).await.unwrap();
        database.write(|tx| tx.execute("INSERT INTO migrations VALUES (99)", &[])).await.unwrap();
        assert!(matches!(Database::open(&url).await, Err(DatabaseError::TooNew { found: 99, .. })));
    }
}
