//! `POST /volumes/ID/action`

use hyper::StatusCode;

use super::guards::{self, invalid_volume};
use super::{connecting, encryption, images, legacy_attach, managing, migration, quotas, volumes};
use crate::api::auth::Role;
use crate::api::call::{Call, Owned, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::{Fields, invalid};
use crate::model::VolumeStatus::{self, Available, InUse};
use crate::model::{MigrationStatus, Operation, Snapshot, SnapshotStatus, Task, Usage, Volume};

pub(in crate::api) fn act(call: &Call, id: &str) -> Result<Reply> {
    let (name, arguments) = call.action()?;
    let action: fn(&Call, Volume, Fields) -> Result<Reply> = match name {
        "os-extend" => extend,
        "os-retype" => migration::retype,
        "os-migrate_volume" => migration::migrate,
        "os-migrate_volume_completion" => migration::complete,
        "os-unmanage" => managing::unmanage_volume,
        "revert" => revert,
        "os-reimage" => images::reimage,
        "os-volume_upload_image" => images::upload,
        "os-show_image_metadata" => images::show_metadata,
        "os-set_image_metadata" => images::set_metadata,
        "os-unset_image_metadata" => images::unset_metadata,
        "os-set_bootable" => set_bootable,
        "os-update_readonly_flag" => set_read_only,
        "os-reset_status" => reset_status,
        "os-force_delete" => |call, volume, _| volumes::force_delete(call, volume, false),
        "os-reserve" => legacy_attach::reserve,
        "os-unreserve" => legacy_attach::unreserve,
        "os-initialize_connection" => legacy_attach::initialize_connection,
        "os-attach" => legacy_attach::attach,
        "os-begin_detaching" => legacy_attach::begin_detaching,
        "os-roll_detaching" => legacy_attach::roll_detaching,
        "os-terminate_connection" => legacy_attach::terminate_connection,
        "os-detach" => legacy_attach::detach,
        "os-force_detach" => legacy_attach::force_detach,
        _ => return Err(unknown_action(name)),
    };
    action(call, call.find(id)?, arguments)
}

pub(super) fn unknown_action(name: &str) -> Fault {
    match name {
        "os-extend_volume_completion" => Fault::not_implemented("extensions that Nova completes"),
        "enable_replication"
        | "disable_replication"
        | "failover_replication"
        | "list_replication_targets" => Fault::not_implemented("replication"),
        _ => Fault::bad_request(format!("There is no such action: {name}")),
    }
}

fn extend(call: &Call, mut volume: Volume, arguments: Fields) -> Result<Reply> {
    let new_size = arguments.required("new_size", Fields::size)?;
    guards::status(&volume, if call.version >= 42 { &[Available, InUse] } else { &[Available] })?;
    if new_size <= volume.size {
        return Err(Fault::bad_request(format!(
            "Invalid input received: New size for extend must be greater than current size. \
             (current: {}, extended: {new_size}).",
            volume.size
        )));
    }
    guards::not_being_copied(call, &volume)?;
    let pool = guards::pool(call, &volume)?;
    if !pool.stats.can_extend_attached && !volume.connections(call.tx)?.is_empty() {
        return Err(invalid_volume(
            &volume,
            "is attached, and its backend can extend it only when it is not",
        ));
    }
    let usage = Usage { gigabytes: new_size - volume.size, ..Usage::default() };
    quotas::admit(call, &volume.project_id, &call.tx.get(&volume.type_id)?, usage, Some(new_size))?;
    volume.new_size = Some(new_size);
    begin(call, volume, VolumeStatus::Extending, Task::ExtendVolume { new_size })
}

fn revert(call: &Call, volume: Volume, arguments: Fields) -> Result<Reply> {
    call.since(40)?;
    let snapshot_id = arguments.required("snapshot_id", Fields::name)?;
    let latest = volume
        .snapshots(call.tx)?
        .pop()
        .filter(|latest| latest.id == snapshot_id && latest.project_id == volume.project_id);
    let mut snapshot = latest
        .ok_or_else(|| invalid_volume(&volume, "can be reverted only to its latest snapshot"))?;
    if volume.size != snapshot.size {
        return Err(Fault::bad_request(format!(
            "Can't revert volume {} to its latest snapshot {snapshot_id}. The volume size must be equal to the snapshot size.",
            volume.id
        )));
    }
    // Cinder answers a wrong state with 409 here, and with 400 everywhere else.
    let as_conflict = |mut fault: Fault| {
        fault.status = StatusCode::CONFLICT;
        fault
    };
    guards::status(&volume, &[Available]).map_err(as_conflict)?;
    guards::status_among(
        Snapshot::KIND,
        &snapshot.id,
        snapshot.status,
        &[SnapshotStatus::Available],
    )
    .map_err(as_conflict)?;
    guards::not_being_copied(call, &volume).map_err(as_conflict)?;
    if volume.is_attached(call.tx)? {
        return Err(as_conflict(invalid_volume(&volume, "must not be attached")));
    }
    snapshot.save_as(call.tx, SnapshotStatus::Restoring)?;
    begin(call, volume, VolumeStatus::Reverting, Task::RevertVolume { snapshot_id })
}

pub(super) fn begin(
    call: &Call,
    mut volume: Volume,
    status: VolumeStatus,
    task: Task,
) -> Result<Reply> {
    volume.save_as(call.tx, status)?;
    let needs_key = matches!(task, Task::ReimageVolume { .. });
    let key_token = encryption::lend_token(call, &volume).filter(|_| needs_key);
    call.outbox.begin(
        call.tx,
        Operation { key_token, ..Operation::on_volume(task, &volume, &call.context) },
        &volume,
    )?;
    Ok(Reply::accepted())
}

fn set_bootable(call: &Call, mut volume: Volume, arguments: Fields) -> Result<Reply> {
    volume.is_bootable = arguments.required("bootable", Fields::flag)?;
    volume.save(call.tx)?;
    Ok(Reply::empty(StatusCode::OK))
}

fn set_read_only(call: &Call, mut volume: Volume, arguments: Fields) -> Result<Reply> {
    volume.read_only_flag = Some(arguments.required("readonly", Fields::flag)?);
    guards::status(&volume, &[Available])?;
    if volume.is_read_only() && volume.connections(call.tx)?.iter().any(|it| !it.is_read_only) {
        return Err(invalid_volume(&volume, "has a writable connection; terminate it first"));
    }
    volume.save(call.tx)?;
    Ok(Reply::accepted())
}

fn reset_status(call: &Call, mut volume: Volume, arguments: Fields) -> Result<Reply> {
    call.require(Role::Admin)?;

    if !["status", "attach_status", "migration_status"].iter().any(|key| arguments.is_set(key)) {
        return Err(Fault::bad_request(
            "Must specify 'status', 'attach_status' or 'migration_status' for update.",
        ));
    }
    if let Some(name) = arguments.name("migration_status")?.map(|it| it.to_lowercase()) {
        let status = MigrationStatus::parse(&name).filter(|it| *it != MigrationStatus::Migrating);
        if status.is_none() && name != "none" {
            return Err(invalid("migration_status", "none, success or error"));
        } else if volume.is_migrating() {
            Operation::cancel_on_volume(call.tx, &mut volume)?;
        }
        volume.migration_status = status;
        volume.save(call.tx)?;
    }
    let mut attachments = volume.attachments(call.tx)?;
    let mut connections = Vec::new();
    match arguments.name("attach_status")?.map(|it| it.to_lowercase()).as_deref() {
        Some("detached") => connections = volume.connections(call.tx)?,
        Some("attached") if attachments.is_empty() => {
            return Err(invalid_volume(&volume, "has no attachment"));
        }
        Some("attached") | None => attachments.clear(),
        Some(_) => return Err(invalid("attach_status", "attached or detached")),
    }
    if let Some(status) = arguments.name("status")? {
        let status = VolumeStatus::parse(&status.to_lowercase());
        Operation::cancel_on_volume(call.tx, &mut volume)?;
        volume.save_as(call.tx, status.ok_or_else(|| invalid("status", "a volume's status"))?)?;
    }
    connecting::detach(call, volume, attachments, connections, |_, _| Ok(Reply::accepted()))
}
