//! Changing and deleting volumes.

use serde_json::json;

use super::guards::{self, invalid_volume};
use super::metadata::Tagged;
use super::{encryption, managing, snapshots, volume_views};
use crate::api::auth::Role;
use crate::api::call::{Call, Owned, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::LABELS;
use crate::model::{Operation, Snapshot, SnapshotStatus, Task, Volume, VolumeStatus};

pub(in crate::api) fn update(call: &Call, id: &str) -> Result<Reply> {
    let mut volume: Volume = call.find(id)?;
    let fields = call.fields("volume")?;
    if call.version >= 53 {
        fields.allow_only(&[&LABELS[..], &["metadata"]].concat())?;
        if fields.keys().next().is_none() {
            return Err(Fault::bad_request("Give a name, a description or metadata to change."));
        }
    }
    call.outbox.volume_event(&call.context, "update.start", &volume);
    fields.update_labels(&mut volume.name, &mut volume.description)?;
    if let Some(metadata) = fields.pairs("metadata")? {
        volume.metadata = metadata;
    }
    volume.store(call)?;
    call.outbox.volume_event(&call.context, "update.end", &volume);
    Ok(Reply::ok(json!({"volume": volume_views::view_alone(call, &volume)?})))
}

pub(in crate::api) fn delete(call: &Call, id: &str) -> Result<Reply> {
    let mut volume: Volume = call.find(id)?;
    let cascades = call.flag("cascade")?;
    if call.version >= 23 && call.flag("force")? {
        return force_delete(call, volume, cascades);
    }
    guards::not_migrating(&volume)?;
    guards::not_in_a_group(&volume)?;
    if volume.status == VolumeStatus::ErrorManaging {
        return managing::forget(call, &volume);
    }
    use VolumeStatus::{Available, Creating, Downloading, Error, ErrorExtending, ErrorRestoring};
    // Only work that fills the volume is cancelled. After an upload's, its bytes would be nowhere.
    if matches!(volume.status, Creating | Downloading) && managing::may_cancel(call, id)? {
        Operation::cancel_on_volume(call.tx, &mut volume)?;
    } else {
        guards::status(&volume, &[Available, Error, ErrorExtending, ErrorRestoring])?;
    }
    if !volume.attachments(call.tx)?.is_empty() {
        return Err(invalid_volume(&volume, "must not be attached"));
    }
    guards::not_being_copied(call, &volume)?;
    for snapshot in volume.snapshots(call.tx)?.iter().filter(|_| cascades) {
        use SnapshotStatus::{Available, Deleting, Error};
        guards::status_among(
            Snapshot::KIND,
            &snapshot.id,
            snapshot.status,
            &[Available, Error, Deleting],
        )?;
        guards::not_being_copied(call, snapshot)?;
        if snapshot.project_id != volume.project_id && !call.is_admin() {
            return Err(invalid_volume(
                &volume,
                "must not have snapshots that a transfer has left with another project",
            ));
        }
        snapshots::check_not_in_a_group(snapshot)?;
    }
    begin_delete(call, volume, cascades)
}

/// Deletes a volume in any state. What is under way is cancelled, and clients are cut off.
pub(super) fn force_delete(call: &Call, mut volume: Volume, cascades: bool) -> Result<Reply> {
    call.require(Role::Admin)?;
    Operation::cancel_on_volume(call.tx, &mut volume)?;
    begin_delete(call, volume, cascades)
}

pub(super) fn begin_delete(call: &Call, mut volume: Volume, cascades: bool) -> Result<Reply> {
    let snapshots: Vec<Snapshot> = volume.snapshots(call.tx)?;
    if !cascades && !snapshots.is_empty() {
        return Err(invalid_volume(
            &volume,
            "must not have snapshots; delete them first, or use cascade",
        ));
    }
    encryption::release_key(call, &volume.encryption_key_id, &volume.id)?;
    if volume.backend.is_none() {
        for step in ["delete.start", "delete.end"] {
            call.outbox.volume_event(&call.context, step, &volume);
        }
        call.tx.delete::<Volume>(&volume.id)?;
        return Ok(Reply::accepted());
    }
    guards::not_frozen(&guards::pool(call, &volume)?)?;
    for mut snapshot in snapshots {
        Operation::cancel_on_snapshot(call.tx, &snapshot)?;
        encryption::release_key(call, &snapshot.encryption_key_id, &volume.id)?;
        snapshot.save_as(call.tx, SnapshotStatus::Deleting)?;
    }
    volume.save_as(call.tx, VolumeStatus::Deleting)?;
    let operation = Operation::on_volume(Task::DeleteVolume, &volume, &call.context);
    call.outbox.begin(call.tx, operation, &volume)?;
    Ok(Reply::accepted())
}
