//! What is written down when a backup has been made or restored, or has failed to be.

use tracing::error;

use crate::db::{Result, Tx};
use crate::driver;
use crate::model::backup::{Backup, BackupStatus};
use crate::model::{Message, Operation, Pool, Task, Volume, VolumeStatus};
use crate::outbox::Outbox;

/// The key of a volume's metadata that names the backup of another volume that it was restored from
const SOURCE_KEY: &str = "src_backup_id";

/// Sends `backup.create.STAGE` or `backup.restore.STAGE`, and for a new volume `volume.create.STAGE`
pub(in crate::node) fn announce(
    tx: &Tx,
    outbox: &Outbox,
    operation: &Operation,
    stage: &str,
) -> Result<()> {
    if let Some(id) = operation.backup_id() {
        let verb = if matches!(operation.task, Task::CreateBackup) { "create" } else { "restore" };
        if let Task::RestoreBackup { is_new: true, .. } = operation.task {
            outbox.volume_event(
                &operation.context,
                &format!("create.{stage}"),
                &tx.get(&operation.volume_id)?,
            );
        }
        outbox.backup_event(&operation.context, &format!("{verb}.{stage}"), &tx.get(id)?);
    }
    Ok(())
}

/// Records nothing of an operation that has been cancelled
pub(in crate::node) fn record(
    tx: &Tx,
    outbox: &Outbox,
    operation: &Operation,
    outcome: driver::Result<()>,
) -> Result<()> {
    let Some(id) = operation.backup_id() else { return Ok(()) };
    if tx.find::<Operation>(&operation.id)?.is_none() {
        return Ok(());
    }
    tx.delete::<Operation>(&operation.id)?;
    operation.release_backup_source(tx)?;
    let (backup, volume): (Backup, Volume) = (tx.get(id)?, tx.get(&operation.volume_id)?);
    if let Err(error) = outcome {
        error!(id, volume_id = volume.id, %error, "a backup or its restore failed");
        return record_failure(tx, operation, &backup, volume, &error);
    }
    if let Task::RestoreBackup { .. } = operation.task {
        record_restored(tx, &backup, volume)?;
    }
    Backup { fail_reason: None, ..backup }.settle_as(tx, BackupStatus::Available)?;
    announce(tx, outbox, operation, "end")
}

fn record_restored(tx: &Tx, backup: &Backup, mut volume: Volume) -> Result<()> {
    if backup.volume_id != volume.id || volume.metadata.contains_key(SOURCE_KEY) {
        volume.metadata.insert(SOURCE_KEY.into(), backup.id.clone());
    }
    volume.encryption_key_id = backup.encryption_key_id.clone();
    let pool = Pool::find(tx, volume.backend.as_deref().unwrap_or_default())?;
    volume.zone = pool.map(|pool| pool.service.zone);
    volume.save_at_rest(tx)
}

fn record_failure(
    tx: &Tx,
    operation: &Operation,
    backup: &Backup,
    mut volume: Volume,
    error: &driver::Error,
) -> Result<()> {
    let reason = Message::reason(operation.backend.as_deref().unwrap_or_default(), error);
    operation.abandon_backup(tx, &reason)?;
    tx.insert(&Message::backup_failed(backup, Some(operation), &reason))?;
    if let Task::RestoreBackup { .. } = operation.task {
        tx.insert(&Message::driver_failed(operation, &volume.project_id, error))?;
        let was_creating = volume.status == VolumeStatus::Creating;
        volume.save_as(
            tx,
            if was_creating { VolumeStatus::Error } else { VolumeStatus::ErrorRestoring },
        )?;
    }
    Ok(())
}
