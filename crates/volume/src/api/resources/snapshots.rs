use hyper::StatusCode;
use serde_json::{Value, json};

use super::guards::{self, invalid_volume};
use super::{encryption, managing, quotas, volume_actions};
use crate::api::auth::Role;
use crate::api::call::{Call, Owned, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::{Fields, LABELS, invalid, parse_flag};
use crate::api::listing::{self, Listing, in_scope};
use crate::db::Selection;
use crate::model::SnapshotStatus::{self, Available, Creating, Deleting, Error, ErrorDeleting};
use crate::model::{Operation, Snapshot, Task, Usage, Volume, VolumeStatus};

const PROGRESS: &str = "os-extended-snapshot-attributes:progress";

pub(super) const LISTING: Listing<Snapshot> = Listing {
    collection: "snapshots",
    sort_keys: &[
        ("name", "COALESCE(name, '')"),
        ("display_name", "COALESCE(name, '')"),
        ("status", "status"),
        ("size", "size"),
        ("volume_size", "size"),
        ("volume_id", "volume_id"),
        ("updated_at", "COALESCE(updated_at, 0)"),
    ],
    text_filters: &[
        ("id", "id"),
        ("name", "name"),
        ("display_name", "name"),
        ("description", "description"),
        ("status", "status"),
        ("volume_id", "volume_id"),
        ("user_id", "user_id"),
        ("group_snapshot_id", "group_snapshot_id"),
    ],
    filter,
};

pub(in crate::api) fn create(call: &Call) -> Result<Reply> {
    let fields = call.fields("snapshot")?;
    fields.allow_only(&[&LABELS[..], &["volume_id", "force", "metadata"]].concat())?;
    // As in Cinder, a null is an id that names nothing.
    let has_null_id = fields.keys().any(|key| key == "volume_id" && fields.get(key).is_none());
    let volume_id =
        if has_null_id { "None".into() } else { fields.required("volume_id", Fields::name)? };
    let volume: Volume = call.find(&volume_id)?;
    let is_forced = fields.flag("force")?.unwrap_or(call.version >= 66);
    if call.version >= 66 && !is_forced {
        return Err(Fault::bad_request("From API version 3.66 on, force is always true."));
    }
    guards::can_be_copied(call, &volume)?;
    if volume.status == VolumeStatus::InUse && !is_forced {
        return Err(invalid_volume(&volume, "is in-use, so a snapshot needs force"));
    }
    let mut snapshot = Snapshot::new(&volume, &call.caller.user_id);
    snapshot.metadata = fields.pairs("metadata")?.unwrap_or_default();
    fields.update_labels(&mut snapshot.name, &mut snapshot.description)?;
    begin(call, &snapshot, &volume, Task::CreateSnapshot)?;
    Ok(Reply::json(StatusCode::ACCEPTED, &json!({"snapshot": view(call, &snapshot, false)})))
}

/// Records a new snapshot, and begins the task that makes it
pub(super) fn begin(call: &Call, snapshot: &Snapshot, volume: &Volume, task: Task) -> Result<()> {
    let usage = Usage { snapshots: 1, gigabytes: snapshot.size, ..Usage::default() };
    quotas::admit(call, &snapshot.project_id, &call.tx.get(&snapshot.type_id)?, usage, None)?;
    call.tx.insert(snapshot)?;
    Ok(call.outbox.begin(
        call.tx,
        Operation::on_snapshot(task, snapshot, volume, &call.context),
        volume,
    )?)
}

pub(in crate::api) fn show(call: &Call, id: &str) -> Result<Reply> {
    Ok(Reply::ok(json!({"snapshot": current_view(call, &call.find(id)?, true)?})))
}

pub(in crate::api) fn list(call: &Call, in_detail: bool) -> Result<Reply> {
    LISTING.page(call, in_scope(call)?)?.reply(|snapshot| current_view(call, snapshot, in_detail))
}

pub(in crate::api) fn update(call: &Call, id: &str) -> Result<Reply> {
    let mut snapshot: Snapshot = call.find(id)?;
    let fields = call.fields("snapshot")?;
    fields.allow_only(&LABELS)?;
    call.outbox.snapshot_event(&call.context, "update.start", &snapshot);
    fields.update_labels(&mut snapshot.name, &mut snapshot.description)?;
    snapshot.save(call.tx)?;
    call.outbox.snapshot_event(&call.context, "update.end", &snapshot);
    Ok(Reply::ok(json!({"snapshot": view(call, &snapshot, false)})))
}

pub(in crate::api) fn delete(call: &Call, id: &str) -> Result<Reply> {
    let snapshot: Snapshot = call.find(id)?;
    check_not_in_a_group(&snapshot)?;
    if snapshot.status == SnapshotStatus::ErrorManaging {
        return managing::unmanage_snapshot(call, &snapshot);
    } else if snapshot.status == Creating && managing::may_cancel(call, id)? {
        Operation::cancel_on_snapshot(call.tx, &snapshot)?;
    } else {
        guards::status_among(Snapshot::KIND, id, snapshot.status, &[Available, Error])?;
    }
    guards::not_being_copied(call, &snapshot)?;
    begin_delete(call, snapshot)
}

pub(in crate::api) fn act(call: &Call, id: &str) -> Result<Reply> {
    let (name, arguments) = call.action()?;
    let mut snapshot: Snapshot = call.find(id)?;
    let status = || {
        let status =
            SnapshotStatus::parse(&arguments.required("status", Fields::name)?.to_lowercase());
        status.ok_or_else(|| invalid("status", "a snapshot's status"))
    };
    match name {
        "os-force_delete" => {
            call.require(Role::Admin)?;
            Operation::cancel_on_snapshot(call.tx, &snapshot)?;
            return begin_delete(call, snapshot);
        }
        "os-unmanage" => {
            call.require(Role::Admin)?;
            return managing::unmanage_snapshot(call, &snapshot);
        }
        "os-reset_status" => {
            call.require(Role::Admin)?;
            Operation::cancel_on_snapshot(call.tx, &snapshot)?;
        }
        "os-update_snapshot_status" => {
            check_reported_status(call, &snapshot, status()?)?;
            snapshot.progress = arguments.name("progress")?.unwrap_or(snapshot.progress);
        }
        _ => return Err(volume_actions::unknown_action(name)),
    }
    snapshot.save_as(call.tx, status()?)?;
    Ok(Reply::accepted())
}

/// A member may report only on work that no node is doing
fn check_reported_status(call: &Call, snapshot: &Snapshot, reported: SnapshotStatus) -> Result<()> {
    let is_next = matches!(
        (snapshot.status, reported),
        (Creating, Creating | Available | Error) | (Deleting, Deleting | ErrorDeleting)
    );
    if !is_next || Operation::of(call.tx, &snapshot.id)?.is_some() {
        let current = snapshot.status;
        return Err(Fault::bad_request(format!(
            "This snapshot cannot go from {current} to {reported} now."
        )));
    }
    Ok(())
}

pub(super) fn check_not_in_a_group(snapshot: &Snapshot) -> Result<()> {
    match &snapshot.group_snapshot_id {
        Some(id) => Err(Fault::bad_request(format!(
            "Invalid snapshot: Snapshot {} must not be part of a group, and is in {id}.",
            snapshot.id
        ))),
        None => Ok(()),
    }
}

pub(super) fn begin_delete(call: &Call, mut snapshot: Snapshot) -> Result<Reply> {
    let volume: Volume = call.tx.get(&snapshot.volume_id)?;
    guards::not_frozen(&guards::pool(call, &volume)?)?;
    snapshot.save_as(call.tx, Deleting)?;
    encryption::release_key(call, &snapshot.encryption_key_id, &volume.id)?;
    let operation = Operation::on_snapshot(Task::DeleteSnapshot, &snapshot, &volume, &call.context);
    call.outbox.begin(call.tx, operation, &volume)?;
    Ok(Reply::accepted())
}

/// The row has no progress of a copy that is under way
fn current_view(call: &Call, snapshot: &Snapshot, in_detail: bool) -> Result<Value> {
    let mut view = view(call, snapshot, in_detail);
    if in_detail
        && snapshot.status == Creating
        && let Some(operation) = Operation::of(call.tx, &snapshot.id)?
    {
        view[PROGRESS] = format!("{}%", operation.percent).into();
    }
    Ok(view)
}

pub(super) fn view(call: &Call, snapshot: &Snapshot, in_detail: bool) -> Value {
    let mut view = json!({
        "id": snapshot.id,
        "name": snapshot.name,
        "description": snapshot.description,
        "status": snapshot.status,
        "size": snapshot.size,
        "volume_id": snapshot.volume_id,
        "metadata": snapshot.metadata,
        "created_at": snapshot.created_at,
        "updated_at": snapshot.updated_at,
    });
    if in_detail {
        view["os-extended-snapshot-attributes:project_id"] = json!(snapshot.project_id);
        view[PROGRESS] = json!(snapshot.progress);
    }
    let later_fields = [
        ("group_snapshot_id", 14, json!(snapshot.group_snapshot_id)),
        ("user_id", 41, json!(snapshot.user_id)),
        ("consumes_quota", 65, json!(true)),
    ];
    for (key, _, value) in later_fields.into_iter().filter(|(_, since, _)| call.version >= *since) {
        view[key] = value;
    }
    view
}

fn filter(
    call: &Call,
    selection: &mut Selection<Snapshot>,
    key: &str,
    value: &str,
) -> Result<bool> {
    match key {
        "metadata" => listing::require_metadata(call, selection, value)?,
        "availability_zone" => {
            selection.require("volume_id IN (SELECT id FROM volumes WHERE zone = ?)", &value);
        }
        "consumes_quota" => selection.only_if(parse_flag(key, value)?),
        _ => return Ok(false),
    }
    Ok(true)
}
