//! One way to talk to SQLite and to PostgreSQL.
//!
//! - Writers take turns, across all processes. What a write has read stays true until it commits,
//!   so "check, then change" needs no further lock.
//! - Writes that wait together share one commit, each behind a savepoint of its own.
//! - A read sees one moment, and waits for no writer.

mod page;
mod postgres;
mod record;
mod schema;
mod sqlite;
mod tx;
mod value;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::{Arc, Mutex, mpsc};
use std::{fmt, thread};

use tokio::sync::oneshot;

pub(crate) use self::page::{Page, Selection, SortKey};
pub(crate) use self::record::{OnChange, Record, record};
pub(crate) use self::tx::Tx;
use self::tx::{Access, Connection};
pub(crate) use self::value::{FromValue, Row, ToValue, Value, json_column, stored_as, text_enum};
use crate::lock;

const READER_COUNT: usize = 3;
/// Bounds how long one process keeps the others from writing
const BATCH_JOBS_MAX: usize = 64;

/// Why the database could not be used
#[derive(Clone, Debug, thiserror::Error)]
pub enum DatabaseError {
    /// The URL is of neither kind. It is not repeated, since it may hold a password.
    #[error("a database URL is sqlite:PATH or postgresql://USER:PASSWORD@HOST/NAME")]
    Url,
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

pub(crate) type Result<T, E = DatabaseError> = std::result::Result<T, E>;

/// Where the database is: `sqlite:PATH` or `postgresql://USER:PASSWORD@HOST/NAME`
#[derive(Clone)]
pub struct DatabaseUrl(Location);

#[derive(Clone)]
enum Location {
    Sqlite(PathBuf),
    Postgres(Box<::postgres::Config>),
}

impl DatabaseUrl {
    /// Names an SQLite file, which is created if it is missing
    pub fn sqlite(path: impl Into<PathBuf>) -> Self {
        Self(Location::Sqlite(path.into()))
    }

    fn connect(&self) -> Result<Box<dyn Connection>> {
        Ok(match &self.0 {
            Location::Sqlite(path) => Box::new(sqlite::Sqlite::open(path)?),
            Location::Postgres(config) => Box::new(postgres::Postgres::connect(config)?),
        })
    }
}

impl FromStr for DatabaseUrl {
    type Err = DatabaseError;

    fn from_str(url: &str) -> Result<Self> {
        match url.split_once(':') {
            Some(("sqlite", path)) if !path.is_empty() => Ok(Self::sqlite(path)),
            Some(("postgres" | "postgresql", _)) => {
                Ok(Self(Location::Postgres(Box::new(url.parse()?))))
            }
            _ => Err(DatabaseError::Url),
        }
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DatabaseUrl").finish_non_exhaustive()
    }
}

/// The way to the threads that hold the connections, which end with the last clone
#[derive(Clone)]
pub(crate) struct Database {
    reads: mpsc::Sender<Box<dyn Job>>,
    writes: mpsc::Sender<Box<dyn Job>>,
}

impl Database {
    /// Connects, and brings the schema up to date
    pub(crate) async fn open(url: &DatabaseUrl) -> Result<Self> {
        let database = Self {
            reads: spawn_workers(url, Access::Read, READER_COUNT)?,
            writes: spawn_workers(url, Access::Write, 1)?,
        };
        database.write(schema::migrate).await?;
        Ok(database)
    }

    pub(crate) async fn read<T: Send + 'static, E: From<DatabaseError> + Send + 'static>(
        &self,
        work: impl FnOnce(&Tx) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        submit(&self.reads, work).await
    }

    /// Returns once the changes would survive a power cut. If `work` fails, none is made.
    ///
    /// Dropping the future does not stop the write.
    pub(crate) async fn write<T: Send + 'static, E: From<DatabaseError> + Send + 'static>(
        &self,
        work: impl FnOnce(&Tx) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        submit(&self.writes, work).await
    }
}

trait Job: Send {
    /// Returns whether to keep its changes
    fn run(&mut self, tx: &Tx) -> bool;
    fn finish(self: Box<Self>, committed: Result<()>);
}

struct Submitted<F, T, E> {
    work: Option<F>,
    outcome: Option<Result<T, E>>,
    caller: oneshot::Sender<Result<T, E>>,
}

impl<F, T, E> Job for Submitted<F, T, E>
where
    F: FnOnce(&Tx) -> Result<T, E> + Send,
    T: Send,
    E: From<DatabaseError> + Send,
{
    fn run(&mut self, tx: &Tx) -> bool {
        self.outcome = self.work.take().map(|work| work(tx));
        matches!(self.outcome, Some(Ok(_)))
    }

    fn finish(self: Box<Self>, committed: Result<()>) {
        let Self { outcome, caller, .. } = *self;
        let outcome = committed.map_or_else(|error| Some(Err(error.into())), |()| outcome);
        if let Some(outcome) = outcome {
            _ = caller.send(outcome);
        }
    }
}

async fn submit<T: Send + 'static, E: From<DatabaseError> + Send + 'static>(
    queue: &mpsc::Sender<Box<dyn Job>>,
    work: impl FnOnce(&Tx) -> Result<T, E> + Send + 'static,
) -> Result<T, E> {
    let (caller, outcome) = oneshot::channel();
    _ = queue.send(Box::new(Submitted { work: Some(work), outcome: None, caller }));
    outcome.await.map_err(|_| DatabaseError::Failed("the transaction panicked".into()))?
}

fn spawn_workers(
    url: &DatabaseUrl,
    access: Access,
    count: usize,
) -> Result<mpsc::Sender<Box<dyn Job>>> {
    let (sender, queue) = mpsc::channel();
    let queue = Arc::new(Mutex::new(queue));
    for _ in 0..count {
        let worker = Worker { url: url.clone(), access, connection: None };
        let queue = Arc::clone(&queue);
        let spawned =
            thread::Builder::new().name("database".into()).spawn(move || worker.run(&queue));
        spawned.map_err(|error| DatabaseError::Failed(error.to_string()))?;
    }
    Ok(sender)
}

struct Worker {
    url: DatabaseUrl,
    access: Access,
    /// Made at first use, and dropped after a failure, which also rolls its transaction back
    connection: Option<Box<dyn Connection>>,
}

impl Worker {
    fn run(mut self, queue: &Mutex<mpsc::Receiver<Box<dyn Job>>>) {
        let batch_max = if self.access == Access::Write { BATCH_JOBS_MAX } else { 1 };
        loop {
            let mut batch: Vec<_> = {
                let queue = lock(queue);
                let Ok(first) = queue.recv() else { return };
                [first].into_iter().chain(queue.try_iter()).take(batch_max).collect()
            };
            let committed = self.transact(&mut batch);
            batch.into_iter().for_each(|job| job.finish(committed.clone()));
        }
    }

    fn transact(&mut self, batch: &mut [Box<dyn Job>]) -> Result<()> {
        let connection = self.begin()?;
        let tx = Tx::new(&*connection);
        let run = |job: &mut Box<dyn Job>| {
            catch_unwind(AssertUnwindSafe(|| job.run(&tx))).unwrap_or(false)
        };
        if let [job] = batch {
            connection.script(if run(job) { "COMMIT" } else { "ROLLBACK" })?;
        } else {
            for job in batch {
                connection.script("SAVEPOINT job")?;
                connection.script(if run(job) {
                    "RELEASE job"
                } else {
                    "ROLLBACK TO job; RELEASE job"
                })?;
            }
            connection.script("COMMIT")?;
        }
        self.connection = Some(connection);
        Ok(())
    }

    fn begin(&mut self) -> Result<Box<dyn Connection>> {
        // A server that has restarted shows only now.
        if let Some(connection) = self.connection.take()
            && connection.begin(self.access).is_ok()
        {
            return Ok(connection);
        }
        let connection = self.url.connect()?;
        connection.begin(self.access)?;
        Ok(connection)
    }
}

#[cfg(test)]
mod tests {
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
    async fn database_of_a_later_release_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let url = DatabaseUrl::sqlite(folder.path().join("db"));
        let database = Database::open(&url).await.unwrap();
        database.write(|tx| tx.execute("INSERT INTO migrations VALUES (99)", &[])).await.unwrap();
        assert!(matches!(Database::open(&url).await, Err(DatabaseError::TooNew { found: 99, .. })));
    }

    #[test]
    fn bad_url_is_refused_without_showing_its_password() {
        for url in ["mysql://u:secret@h/d", "postgresql://u:secret@h:port/d", "sqlite:", "secret"] {
            let error = url.parse::<DatabaseUrl>().unwrap_err().to_string();
            assert!(!error.contains("secret"), "{error}");
        }
    }
}
