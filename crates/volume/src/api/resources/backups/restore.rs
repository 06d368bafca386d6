//! Restoring a backup, over a volume or into a new one.

use hyper::StatusCode;
use serde_json::json;

use super::{invalid_backup, lend_token, no_service, nullable_fields};
use crate::api::call::{Call, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::Fields;
use crate::api::resources::guards::{self, invalid_volume};
use crate::api::resources::{encryption, volume_create};
use crate::backup::VolumeMeta;
use crate::model::backup::{Backup, BackupStatus, ReachableStore};
use crate::model::{Operation, Task, Volume, VolumeStatus};

pub(super) fn restore(call: &Call, id: &str) -> Result<Reply> {
    let fields = nullable_fields(call, "restore")?;
    fields.allow_only(&["volume_id", "name"])?;
    let (volume_id, name) = (fields.uuid("volume_id")?, fields.name("name")?);
    let backup: Backup = call.find(id)?;
    check_restorable(call, &backup)?;
    let volume = match volume_id {
        Some(volume_id) => {
            let mut volume: Volume = call.find(&volume_id)?;
            check_target(call, &volume, &backup)?;
            encryption::release_key(call, &volume.encryption_key_id, &volume.id)?;
            volume.save_as(call.tx, VolumeStatus::RestoringBackup)?;
            begin(call, backup, &volume)?;
            volume
        }
        None => {
            let fields = json!({
                "backup_id": id,
                "name": name.unwrap_or_else(|| VolumeMeta::stand_in_name(id)),
                "description": "auto-created_from_restore_from_backup",
            });
            let mut volume = volume_create::begin(call, Fields::lenient(&fields), None)?;
            volume.save_as(call.tx, VolumeStatus::RestoringBackup)?;
            volume
        }
    };
    let view = json!({"backup_id": id, "volume_id": volume.id, "volume_name": volume.name});
    Ok(Reply::json(StatusCode::ACCEPTED, &json!({"restore": view})))
}

pub(in crate::api::resources) fn check_restorable(call: &Call, backup: &Backup) -> Result<()> {
    if backup.status != BackupStatus::Available {
        return Err(invalid_backup("Backup status must be available"));
    }
    let chain = backup.clone().chain(call.tx)?.map_err(|id| {
        invalid_backup(format!("It builds on backup {id}, which its project does not have."))
    })?;
    match chain.into_iter().find(|it| it.container.is_none()) {
        Some(Backup { id, fail_reason, .. }) => Err(invalid_backup(format!(
            "Backup {id} has no data. {}",
            fail_reason.unwrap_or_default()
        ))),
        None => Ok(()),
    }
}

fn check_target(call: &Call, volume: &Volume, backup: &Backup) -> Result<()> {
    if volume.status != VolumeStatus::Available {
        return Err(Fault::bad_request(
            "Invalid volume: Volume to be restored to must be available",
        ));
    } else if volume.size < backup.size {
        return Err(Fault::bad_request(format!(
            "Invalid volume: volume size {} is too small to restore backup of size {}.",
            volume.size, backup.size
        )));
    } else if volume.is_attached(call.tx)? {
        return Err(invalid_volume(volume, "must have no connection"));
    } else if volume.encryption_key_id.is_some() != backup.encryption_key_id.is_some() {
        return Err(invalid_volume(volume, "must be encrypted if the backup is, and only then"));
    } else if volume.encryption_key_id != backup.encryption_key_id {
        // A revert would bring back bytes that the volume's new key does not open.
        guards::no_snapshots(call, volume)?;
    }
    guards::not_migrating(volume)?;
    guards::pool(call, volume)?;
    guards::not_being_copied(call, volume)
}

/// Begins the operation. A volume that has no backend yet is made by it too.
pub(in crate::api::resources) fn begin(
    call: &Call,
    mut backup: Backup,
    volume: &Volume,
) -> Result<()> {
    let stores = ReachableStore::holding(call.tx, &backup)?;
    let store =
        stores.iter().find(|it| volume.backend.as_ref().is_none_or(|own| *own == it.backend));
    let store =
        store.ok_or_else(|| no_service("that reaches both this backup's store and the volume"))?;
    lend_token(call, store, &mut backup);
    backup.restore_volume_id = Some(volume.id.clone());
    backup.save_as(call.tx, BackupStatus::Restoring)?;
    let task = Task::RestoreBackup { backup_id: backup.id, is_new: volume.backend.is_none() };
    Ok(call.outbox.begin(call.tx, Operation::on_volume(task, volume, &call.context), volume)?)
}
