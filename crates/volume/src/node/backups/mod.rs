//! A node's work with backups: making and restoring them, and what is left to do afterwards.

mod outcome;
mod tidying;

use std::sync::Arc;

use tracing::warn;

pub(super) use self::outcome::{announce, record};
use super::holder::Holder;
use crate::BackupStore;
use crate::backup::VolumeMeta;
use crate::db::{self, Tx};
use crate::driver::{self, Access, Disk, Driver, Error, Progress, Result};
use crate::model::backup::{Backup, ReachableStore, TemporarySnapshot};
use crate::model::{Operation, Service, Task, Volume};

/// How often an attached volume is copied in the hope that nothing writes to it meanwhile
const QUIET_COPIES_MAX: usize = 3;

/// One attempt at making or restoring a backup. Its methods block.
pub(super) struct BackupWork<'a> {
    pub(super) store: Option<&'a BackupStore>,
    pub(super) driver: &'a dyn Driver,
    pub(super) progress: &'a Progress,
    pub(super) holder: &'a Arc<Holder>,
    pub(super) operation: &'a Operation,
    pub(super) volume: &'a Volume,
    /// See [`Stats::can_copy_attached`](crate::driver::Stats::can_copy_attached)
    pub(super) can_copy_attached: bool,
}

impl BackupWork<'_> {
    pub(super) fn create(&self) -> Result<()> {
        let (store, id) = (self.store()?, self.operation.id.clone());
        let (backup, parent, is_attached) = self.holder.write(move |tx, _| {
            let backup: Backup = tx.get(&id)?;
            let parent = backup.parent(tx)?;
            Ok((backup, parent, tx.find::<TemporarySnapshot>(&id)?.is_some()))
        })?;
        let snapshot_id = backup.snapshot_id.as_ref().or(is_attached.then_some(&backup.id));
        let source = match snapshot_id {
            Some(id) => Disk::Snapshot { volume_id: self.volume.disk_id(), id },
            None => self.disk(),
        };
        let outcome = self.fill(store, &backup, parent.as_ref(), source, is_attached);
        let has_failed = matches!(outcome, Err(Error::Failed(_) | Error::Refused(_)));
        let tidying = self.holder.tidying();
        // Half a backup is of no use, and may be what has filled the store.
        if has_failed && let Err(error) = store.delete(&backup, &tidying) {
            warn!(id = backup.id, %error, "a failed backup keeps its data until it is deleted");
        }
        if is_attached && (outcome.is_ok() || has_failed) {
            // If this fails, or the backup is cancelled, the tidying finds the snapshot's row.
            _ = self.driver.delete(source, &tidying);
        }
        outcome
    }

    fn fill(
        &self,
        store: &BackupStore,
        backup: &Backup,
        parent: Option<&Backup>,
        source: Disk<'_>,
        is_attached: bool,
    ) -> Result<()> {
        let start = if is_attached && !self.can_copy_attached { 20 } else { 0 };
        if is_attached {
            self.progress.step(0, 0..start, || self.hold_still(source))?;
        }
        self.progress.step(1, start..100, || {
            let meta = VolumeMeta::text_of(self.volume, backup.encryption_key_id.as_deref());
            let disk = self.driver.open(source, Access::Read)?;
            let count = store.write(backup, parent, &*disk, &meta, self.progress)? as i64;
            let (sql, id) =
                ("UPDATE backups SET object_count = ?1 WHERE id = ?2", backup.id.clone());
            self.holder.write(move |tx, _| tx.execute(sql, &[&count, &id]))
        })
    }

    /// Takes a snapshot that shows one instant of the volume, although that is attached
    ///
    /// Some storage can only copy it bit by bit. If the volume then still equals the copy, every
    /// part of it had those bytes at the moment between the two passes.
    fn hold_still(&self, snapshot: Disk<'_>) -> Result<()> {
        let (driver, progress) = (self.driver, self.progress);
        for _ in 0..QUIET_COPIES_MAX {
            driver.create(
                snapshot,
                self.volume.size.cast_unsigned(),
                Some(self.disk()),
                progress,
            )?;
            if self.can_copy_attached
                || driver::are_equal(
                    &*driver.open(snapshot, Access::Read)?,
                    &*driver.open(self.disk(), Access::Read)?,
                    progress,
                )?
            {
                return Ok(());
            }
            driver.delete(snapshot, progress)?;
        }
        Err(Error::Refused(
            "The volume kept changing, and its backend cannot copy it in one instant (the file \
             system has no reflink). Pause its writes or detach it, and try again."
                .into(),
        ))
    }

    pub(super) fn restore(&self, backup_id: &str, is_new: bool) -> Result<()> {
        let (store, id) = (self.store()?, backup_id.to_owned());
        let chain = self.holder.write(move |tx, _| tx.get::<Backup>(&id)?.chain(tx))?;
        let chain = chain
            .map_err(|id| Error::Refused(format!("It builds on backup {id}, which is missing.")))?;
        if is_new {
            let size_gib = self.volume.size.cast_unsigned();
            let create = || self.driver.create(self.disk(), size_gib, None, self.progress);
            self.progress.step(0, 0..0, create)?;
        }
        self.progress.last_step(1, 0..100, || {
            // An earlier attempt may have written to it.
            let is_blank = is_new && self.operation.mark().step == 0;
            let target = self.driver.open(self.disk(), Access::Write)?;
            let meta = store.restore(&chain, target, is_blank, self.progress)?;
            let meta = meta.as_deref().map_or(Ok(VolumeMeta::default()), VolumeMeta::parse)?;
            let id = self.volume.id.clone();
            self.holder.write(move |tx, _| {
                let mut volume: Volume = tx.get(&id)?;
                meta.apply_to(&mut volume);
                volume.save(tx)
            })
        })
    }

    fn store(&self) -> Result<&BackupStore> {
        self.store.ok_or_else(|| Error::Refused("This node has no backup store.".into()))
    }

    fn disk(&self) -> Disk<'_> {
        Disk::Volume(self.volume.disk_id())
    }
}

/// Whether a node whose pool is shared should leave an operation to one that reaches its backup
pub(super) fn is_for_another_host(
    tx: &Tx,
    operation: &Operation,
    store: Option<&BackupStore>,
) -> db::Result<bool> {
    let Some(id) = operation.backup_id() else { return Ok(false) };
    let (backup, backend) =
        (tx.get::<Backup>(id)?, operation.backend.as_deref().unwrap_or_default());
    if store.is_some_and(|store| store.describe(backend).holds(&backup)) {
        return Ok(false);
    }
    let holds_it = |(store, service): &(ReachableStore, Service)| {
        store.backend == backend && store.holds(&backup) && service.is_up()
    };
    Ok(ReachableStore::enabled(tx)?.iter().any(holds_it))
}

/// Returns what an operation that makes a backup must lock, unless it is another operation
///
/// It leaves the volume's exports alone, and for a snapshot the volume too. The last key keeps two
/// backups of one volume from writing to one image in Ceph.
pub(super) fn locked_ids(operation: &Operation) -> Option<[String; 2]> {
    matches!(operation.task, Task::CreateBackup)
        .then(|| [operation.resource_id.clone(), format!("backups-{}", operation.volume_id)])
}
