//! Snapshots of all of a group's volumes, which show one instant.

use arneb_rpc::Timestamp;
use hyper::StatusCode;
use serde_json::{Value, json};

use super::{groups, guards, snapshots, volume_actions};
use crate::api::call::{Call, Owned, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::Fields;
use crate::api::listing::{Listing, in_scope};
use crate::model::GroupStatus::{Available, Creating, Deleting, Error, ErrorDeleting};
use crate::model::{Group, GroupSnapshot, Operation, Snapshot, SnapshotStatus, Task, new_id};

pub(super) const LISTING: Listing<GroupSnapshot> = Listing {
    collection: "group_snapshots",
    sort_keys: &[("name", "COALESCE(name, '')"), ("status", "status"), ("group_id", "group_id")],
    text_filters: &[("id", "id"), ("name", "name"), ("status", "status"), ("group_id", "group_id")],
    filter: |_, _, _, _| Ok(false),
};

pub(in crate::api) fn routes(call: &Call, method: &str, rest: &[&str]) -> Result<Reply> {
    call.since(14)?;
    match (method, rest) {
        ("POST", []) => create(call),
        ("GET", []) => LISTING
            .page(call, in_scope(call)?)?
            .reply(|it| Ok(json!({"id": it.id, "name": it.name}))),
        ("GET", ["detail"]) => LISTING.page(call, in_scope(call)?)?.reply(|it| Ok(view(call, it))),
        ("GET", [id]) => Ok(Reply::ok(json!({"group_snapshot": view(call, &call.find(id)?)}))),
        ("DELETE", [id]) => delete(call, call.find(id)?),
        ("POST", [id, "action"]) => match call.action()? {
            ("reset_status", arguments) => {
                call.since(19)?;
                let status = groups::status_to_reset(call, arguments)?;
                call.tx.update(&GroupSnapshot { status, is_changing: false, ..call.find(id)? })?;
                Ok(Reply::accepted())
            }
            (name, _) => Err(volume_actions::unknown_action(name)),
        },
        _ => Err(Fault::no_route()),
    }
}

fn create(call: &Call) -> Result<Reply> {
    let fields = call.fields("group_snapshot")?;
    let group = groups::find_available(call, &fields.required("group_id", Fields::uuid)?)?;
    let it = GroupSnapshot {
        id: new_id(),
        group_id: group.id.clone(),
        project_id: group.project_id.clone(),
        user_id: call.caller.user_id.clone(),
        name: fields.text("name")?,
        description: fields.text("description")?,
        status: Creating,
        is_changing: true,
        group_type_id: group.group_type_id.clone(),
        created_at: Timestamp::now(),
    };
    call.tx.insert(&it)?;
    for volume in groups::volumes_to_copy(call, &group)? {
        let (name, description, group_snapshot_id) =
            (it.name.clone(), it.description.clone(), Some(it.id.clone()));
        let snapshot = Snapshot {
            name,
            description,
            group_snapshot_id,
            ..Snapshot::new(&volume, &it.user_id)
        };
        snapshots::begin(call, &snapshot, &volume, Task::CreateSnapshot)?;
    }
    let view = json!({"id": it.id, "name": it.name, "group_type_id": it.group_type_id});
    Ok(Reply::json(StatusCode::ACCEPTED, &json!({"group_snapshot": view})))
}

fn delete(call: &Call, it: GroupSnapshot) -> Result<Reply> {
    guards::status_among(
        GroupSnapshot::KIND,
        &it.id,
        it.status,
        &[Available, Error, ErrorDeleting],
    )?;
    for snapshot in it.snapshots(call.tx)? {
        use SnapshotStatus::{Available, Deleting, Error, ErrorDeleting};
        guards::status_among(
            Snapshot::KIND,
            &snapshot.id,
            snapshot.status,
            &[Available, Error, Deleting, ErrorDeleting],
        )?;
        guards::not_being_copied(call, &snapshot)?;
        Operation::cancel_on_snapshot(call.tx, &snapshot)?;
        snapshots::begin_delete(call, snapshot)?;
    }
    call.tx.update(&GroupSnapshot { status: Deleting, is_changing: true, ..it })?;
    Group::settle_all(call.tx)?;
    Ok(Reply::accepted())
}

fn view(call: &Call, it: &GroupSnapshot) -> Value {
    let mut view = json!({
        "id": it.id,
        "name": it.name,
        "description": it.description,
        "status": it.status,
        "group_id": it.group_id,
        "group_type_id": it.group_type_id,
        "created_at": it.created_at,
    });
    if call.version >= 58 && call.is_admin() {
        view["project_id"] = json!(it.project_id);
    }
    view
}
