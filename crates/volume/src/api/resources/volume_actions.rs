//! `POST /volumes/ID/action`

use hyper::StatusCode;

use super::guards::{self, invalid_volume};
use super::{connecting, images, legacy_attach, quotas, types, volumes};
use crate::api::auth::Role;
use crate::api::call::{Call, Owned, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::{Fields, invalid};
use crate::model::VolumeStatus::{self, Available, InUse};
use crate::model::{Operation, Snapshot, SnapshotStatus, Task, Usage, Volume};
use crate::scheduler;

pub(in crate::api) fn act(call: &Call, id: &str) -> Result<Reply> {
    let (name, arguments) = call.action()?;
    let action: fn(&Call, Volume, Fields) -> Result<Reply> = match name {
        "os-extend" => extend,
        "os-retype" => retype,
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
    Fault::not_implemented(match name {
        "os-migrate_volume" | "os-migrate_volume_completion" => "migration",
        "os-unmanage" => "managing and unmanaging",
        "os-extend_volume_completion" => "extensions that Nova completes",
        _ => return Fault::bad_request(format!("There is no such action: {name}")),
    })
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
    let latest = volume.snapshots(call.tx)?.pop().filter(|latest| latest.id == snapshot_id);
    let mut snapshot = latest
        .ok_or_else(|| invalid_volume(&volume, "can be reverted only to its latest snapshot"))?;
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
    call.outbox.begin(call.tx, Operation::on_volume(task, &volume, &call.context), &volume)?;
    Ok(Reply::accepted())
}

/// No byte moves, so it is done by the time of the answer
fn retype(call: &Call, mut volume: Volume, arguments: Fields) -> Result<Reply> {
    let new_type = types::find_by_name_or_id(call, &arguments.required("new_type", Fields::name)?)?;
    if arguments.name("migration_policy")?.is_some_and(|it| it != "never" && it != "on-demand") {
        return Err(invalid("migration_policy", "never or on-demand"));
    }
    guards::status(&volume, &[Available, InUse])?;
    if new_type.id == volume.type_id {
        return Err(invalid_volume(&volume, "has that type already"));
    }
    if new_type.is_multiattach() != volume.is_multiattach && volume.is_attached(call.tx)? {
        return Err(invalid_volume(&volume, "must be detached for multiattach to change"));
    }
    if let Some(refusal) = scheduler::mismatch(&new_type, &guards::pool(call, &volume)?) {
        return Err(Fault::unsupported(&format!(
            "migration, which this retype needs: the volume's pool was turned away by {refusal}"
        )));
    }
    let usage = Usage { volumes: 1, gigabytes: volume.size, ..Usage::default() };
    quotas::admit_to_type(call, &volume.project_id, &new_type, usage)?;
    volume.is_multiattach = new_type.is_multiattach();
    volume.type_id = new_type.id;
    volume.save(call.tx)?;
    call.outbox.volume_event(&call.context, "retype", &volume);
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
    if arguments.name("migration_status")?.is_some_and(|it| !it.eq_ignore_ascii_case("none")) {
        return Err(Fault::unsupported("migration"));
    }
    if !["status", "attach_status", "migration_status"].iter().any(|key| arguments.is_set(key)) {
        return Err(Fault::bad_request("Must specify 'status' or 'attach_status' for update."));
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
