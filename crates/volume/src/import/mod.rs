//! Taking over from a stopped Cinder: its rows are copied, and its storage stays where it lies.
//!
//! [`Import::check`] reads and checks everything, and changes nothing. [`Checked::commit`] then writes
//! all of it in one transaction.

mod catalog;
mod groups;
mod rows;
mod source;
mod storage;
mod volumes;
mod writing;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arneb_rpc::Timestamp;

use self::catalog::Catalog;
use self::rows::Reader;
use self::source::Source;
use self::storage::Pools;
use self::volumes::Holdings;
use crate::db::Database;
use crate::driver::{self, Driver};
use crate::{DatabaseError, DatabaseUrl, Name};

/// Cinder's schemas from Xena to release 29, as Alembic names them
const REVISIONS: [&str; 8] = [
    "921e1a36b076",
    "c92a3e68beed",
    "daa98075b90d",
    "89aa6f9639f9",
    "b8660621f1b9",
    "9ab1b092a404",
    "b7b88f50aab5",
    "9c74c1c6971f",
];
/// A service of Cinder's that has been silent for so long is stopped, even by another machine's clock
const SILENCE_MIN: Duration = Duration::from_secs(300);

/// What to take over. It has no `Debug`, since it holds a password.
pub struct Import {
    /// Cinder's `[database] connection`: MySQL, PostgreSQL or SQLite, as SQLAlchemy writes them
    pub url: String,
    /// The backends whose storage this machine reaches
    pub backends: Vec<Backend>,
    /// Further backends, as `HOST@BACKEND`, whose rows are taken although their disks cannot be seen
    pub unchecked: Vec<String>,
    /// The limits of `cinder.conf` by their resource, for those that the class `default` lacks
    pub default_quotas: BTreeMap<String, i64>,
    /// How often Cinder's services write their sign of life
    pub report_interval: Duration,
}

/// One of `enabled_backends`
pub struct Backend {
    /// Its host, or its cluster
    pub host: Name,
    /// Its section
    pub name: Name,
    /// Its availability zone
    pub zone: Name,
    /// Its storage
    pub driver: Arc<dyn Driver>,
}

/// Is told the name of a stage, and how many of how many items are done
pub type OnProgress<'a> = &'a (dyn Fn(&'static str, u64, u64) + Sync);

/// Why nothing was imported
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Its URL is wrong, it is out of reach, or it lacks a table
    #[error("cannot read Cinder's database: {0}")]
    Source(String),
    /// A later Cinder may mean other things by its rows
    #[error("Cinder's schema is {0:?}, and only those from Xena to release 29 are known")]
    Schema(String),
    /// A backend's storage could not be looked at
    #[error("backend {0}: {1}")]
    Storage(Name, driver::Error),
    /// Each names a row, and what is wrong with it
    #[error("{} of Cinder's rows cannot be taken, so none was:\n{}", .0.len(), .0.join("\n"))]
    Rows(Vec<String>),
    /// What Cinder did from then on would be lost
    #[error("Cinder is still running: {0} has just reported. Stop all its services first")]
    Running(String),
    /// Two sets of ids, names and quotas cannot be merged
    #[error("Arneb's database is not empty: it has volumes, backups, types, QoS specs or quotas")]
    NotEmpty,
    /// Arneb's own database failed
    #[error(transparent)]
    Database(#[from] DatabaseError),
}

/// Cinder's rows, all of which can be taken
pub struct Checked {
    import: Import,
    read_at: Instant,
    heartbeats: BTreeMap<String, Timestamp>,
    catalog: Catalog,
    holdings: Holdings,
    pools: Pools,
}

impl Import {
    /// Blocks, and must not be called within a runtime
    pub fn check(self, on_progress: OnProgress) -> Result<Checked, Error> {
        let mut reader = Reader::new(Source::open(&self.url)?, on_progress);
        let read_at = Instant::now();
        let revision = reader.revision()?;
        if !REVISIONS.contains(&&*revision) {
            return Err(Error::Schema(revision));
        }
        let heartbeats = reader.heartbeats()?;
        let catalog = Catalog::read(&mut reader, &self.default_quotas)?;
        let holdings = Holdings::read(&mut reader, &catalog)?;
        let disabled = reader.disabled_backends()?;
        let mut problems = reader.into_problems();
        let pools = Pools::check(&self, &holdings, disabled, &mut problems, on_progress)?;
        if !problems.is_empty() {
            return Err(Error::Rows(problems));
        }
        Ok(Checked { import: self, read_at, heartbeats, catalog, holdings, pools })
    }
}

impl Checked {
    /// Returns how many there are of each kind of record, and of volumes on each backend
    pub fn counts(&self) -> Vec<(String, usize)> {
        let Self { catalog, holdings, .. } = self;
        let mut by_backend = BTreeMap::<_, usize>::new();
        for backend in holdings.volumes.iter().filter_map(|it| it.backend.as_ref()) {
            *by_backend.entry(backend).or_default() += 1;
        }
        let kinds = [
            ("volumes", holdings.volumes.len()),
            ("snapshots", holdings.snapshots.len()),
            ("attachments", holdings.attachments.len()),
            ("backups", holdings.backups.len()),
            ("transfers", holdings.transfers.len()),
            ("groups", holdings.groups.len()),
            ("volume types", catalog.types.len()),
            ("QoS specs", catalog.qos_specs.len()),
            ("quota limits", catalog.limits.len()),
        ];
        let by_backend =
            by_backend.into_iter().map(|(name, count)| (format!("volumes on {name}"), count));
        kinds.into_iter().map(|(kind, count)| (kind.into(), count)).chain(by_backend).collect()
    }

    /// Fails if a service of Cinder's has reported since the check. It waits for long enough to
    /// know, unless all have long been silent. Like the check, it blocks.
    pub fn confirm_stopped(&self) -> Result<(), Error> {
        if self.heartbeats.values().all(|it| it.0 + SILENCE_MIN < Timestamp::now().0) {
            return Ok(());
        }
        let patience = self.import.report_interval + Duration::from_secs(2);
        std::thread::sleep(patience.saturating_sub(self.read_at.elapsed()));
        let later = Reader::new(Source::open(&self.import.url)?, &|_, _, _| {}).heartbeats()?;
        match later.into_iter().find(|(service, time)| self.heartbeats.get(service) != Some(time)) {
            Some((service, _)) => Err(Error::Running(service)),
            None => Ok(()),
        }
    }

    /// Writes everything to a database that has nothing yet, or else nothing
    pub async fn commit(self, database: &DatabaseUrl) -> Result<(), Error> {
        let Self { catalog, holdings, pools, .. } = self;
        Database::open(database)
            .await?
            .write(move |tx| writing::write(tx, &catalog, &holdings, pools))
            .await
    }
}
