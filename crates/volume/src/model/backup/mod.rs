//! Backups, and the rules that keep them in step with their operations.
//!
//! A backup is made and restored by an operation on its volume or snapshot. The operation that makes
//! it has the backup's own id. A deletion needs no volume, so it is no operation: any node that
//! reaches the store takes it up once `delete_due_at` has passed.

mod place;
mod row;
mod store;

use std::collections::HashSet;

use arneb_rpc::Timestamp;

pub(crate) use self::place::Place;
pub(crate) use self::row::{Backup, BackupStatus};
pub(crate) use self::store::{ReachableStore, StoreKind};
use super::{Operation, Snapshot, SnapshotStatus, Task, Volume, VolumeStatus};
use crate::db::{Result, Tx, record};

record! {
    /// The snapshot from which an attached volume is backed up. The row exists for as long as the
    /// snapshot might, and no request can name it.
    #[table("temporary_snapshots")]
    struct TemporarySnapshot {
        /// The backup's
        id: String,
        volume_id: String,
        /// See [`Volume::disk_id`]
        disk_id: String,
        backend: String,
    }
}

impl Backup {
    pub(crate) fn save_as(&mut self, tx: &Tx, status: BackupStatus) -> Result<()> {
        (self.status, self.updated_at) = (status, Some(Timestamp::now()));
        tx.update(self)
    }

    /// Saves it with no work under way
    pub(crate) fn settle_as(&mut self, tx: &Tx, status: BackupStatus) -> Result<()> {
        (self.token, self.delete_due_at) = (None, None);
        self.save_as(tx, status)
    }

    /// Deletes its row, once nothing more is to be done about its data
    pub(crate) fn remove(&self, tx: &Tx) -> Result<()> {
        tx.delete::<Self>(&self.id)
    }

    /// Returns how many a project has, and the sum of their sizes
    pub(crate) fn usage_of(tx: &Tx, project_id: &str) -> Result<(i64, i64)> {
        let sql = "SELECT COUNT(*), CAST(COALESCE(SUM(size), 0) AS BIGINT) FROM backups \
                   WHERE project_id = ?1";
        let Some(mut row) = tx.rows(sql, &[&project_id])?.pop() else { return Ok((0, 0)) };
        Ok((row.take("count")?, row.take("size")?))
    }

    pub(crate) fn has_dependents(&self, tx: &Tx) -> Result<bool> {
        let clauses = "WHERE parent_id = ?1 AND project_id = ?2 AND id <> ?1";
        tx.exists::<Self>(clauses, &[&self.id, &self.project_id])
    }

    /// An imported record may name any backup as its parent, so only one of its own project counts
    pub(crate) fn parent(&self, tx: &Tx) -> Result<Option<Self>> {
        let clauses = "WHERE id = ?1 AND project_id = ?2";
        Ok(tx.select(clauses, &[&self.parent_id, &self.project_id])?.pop())
    }

    /// Returns the backups that a restore reads, oldest first, or the id of one that is missing
    pub(crate) fn chain(self, tx: &Tx) -> Result<Result<Vec<Self>, String>> {
        // Each of Ceph's snapshots shows the whole volume.
        let is_whole = self.kind() == Some(StoreKind::Ceph);
        let (mut seen, mut chain) = (HashSet::from([self.id.clone()]), vec![self]);
        while let Some(last) = chain.last().filter(|_| !is_whole)
            && let Some(parent_id) = last.parent_id.clone()
        {
            match last.parent(tx)? {
                Some(parent) if seen.insert(parent_id.clone()) => chain.push(parent),
                _ => return Ok(Err(parent_id)),
            }
        }
        chain.reverse();
        Ok(Ok(chain))
    }

    /// Returns the other backups of its volume that have a place, in every project
    pub(crate) fn neighbours(&self, tx: &Tx) -> Result<Vec<(Self, Place)>> {
        let others: Vec<Self> =
            tx.select("WHERE volume_id = ?1 AND id <> ?2", &[&self.volume_id, &self.id])?;
        let with_place = |other: Self| other.place().ok().flatten().map(|place| (other, place));
        Ok(others.into_iter().filter_map(with_place).collect())
    }

    /// Cancels the operation that makes or restores it, and frees what that held. The caller then
    /// saves the backup.
    pub(crate) fn cancel(&self, tx: &Tx) -> Result<()> {
        let operations: Vec<Operation> =
            tx.select("WHERE id = ?1 OR resource_id = ?2", &[&self.id, &self.restore_volume_id])?;
        for operation in operations.iter().filter(|it| it.backup_id() == Some(&self.id)) {
            operation.release_backup_source(tx)?;
            if let Task::RestoreBackup { .. } = operation.task {
                tx.get::<Volume>(&operation.volume_id)?.save_as(tx, VolumeStatus::Error)?;
            }
            tx.delete::<Operation>(&operation.id)?;
        }
        Ok(())
    }
}

impl Operation {
    /// Returns the backup that it makes or restores
    pub(crate) fn backup_id(&self) -> Option<&str> {
        match &self.task {
            Task::CreateBackup => Some(&self.id),
            Task::RestoreBackup { backup_id, .. } => Some(backup_id),
            _ => None,
        }
    }

    /// Gives its backup a lasting status, since the operation ends unfinished
    pub(crate) fn abandon_backup(&self, tx: &Tx, reason: &str) -> Result<()> {
        let Some(id) = self.backup_id() else { return Ok(()) };
        let status = match self.task {
            Task::CreateBackup => BackupStatus::Error,
            _ => BackupStatus::Available,
        };
        Backup { fail_reason: Some(reason.into()), ..tx.get(id)? }.settle_as(tx, status)
    }

    /// Takes the status `backing-up` from the volume or the snapshot that it backs up
    pub(crate) fn release_backup_source(&self, tx: &Tx) -> Result<()> {
        match self.task {
            Task::CreateBackup if self.is_on_snapshot() => {
                tx.get::<Snapshot>(&self.resource_id)?.save_as(tx, SnapshotStatus::Available)
            }
            Task::CreateBackup => tx.get::<Volume>(&self.volume_id)?.save_at_rest(tx),
            _ => Ok(()),
        }
    }
}
