//! Groups of volumes, which share a backend and are copied in one instant.

use arneb_rpc::Timestamp;
use hyper::StatusCode;
use serde_json::{Value, json};

use super::guards::{self, invalid_volume};
use super::{group_types, quotas, types, volume_actions, volume_create, volumes};
use crate::api::auth::Role;
use crate::api::call::{Call, Owned, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::{Fields, invalid};
use crate::api::listing::{Listing, in_scope};
use crate::model::GroupStatus::{self, Available, Creating, Deleting, Error, ErrorDeleting};
use crate::model::{
    Group, GroupSnapshot, IdList, Message, Operation, Pool, Volume, VolumeStatus, new_id,
};
use crate::scheduler::{self, Demand};

/// A request about a group is one transaction, which every other write waits for
const MEMBERS_MAX: usize = 256;

pub(super) const LISTING: Listing<Group> = Listing {
    collection: "groups",
    sort_keys: &[("name", "COALESCE(name, '')"), ("status", "status")],
    text_filters: &[
        ("id", "id"),
        ("name", "name"),
        ("status", "status"),
        ("availability_zone", "zone"),
        ("group_type_id", "group_type_id"),
    ],
    filter: |call, _, key, _| Ok(key == "list_volume" && call.version >= 25),
};

pub(in crate::api) fn routes(call: &Call, method: &str, rest: &[&str]) -> Result<Reply> {
    call.since(13)?;
    match (method, rest) {
        ("POST", []) => create(call),
        ("POST", ["action"]) => create_from_source(call),
        ("GET", []) => LISTING.page(call, in_scope(call)?)?.reply(|it| Ok(summary(it))),
        ("GET", ["detail"]) => LISTING.page(call, in_scope(call)?)?.reply(|it| view(call, it)),
        ("GET", [id]) => Ok(Reply::ok(json!({"group": view(call, &call.find(id)?)?}))),
        ("PUT", [id]) => update(call, find_available(call, id)?),
        ("POST", [id, "action"]) => match (call.action()?, call.find::<Group>(id)?) {
            (("delete", arguments), group) => delete(call, group, arguments),
            (("reset_status", arguments), group) => {
                call.since(20)?;
                call.tx.update(&Group {
                    status: status_to_reset(call, arguments)?,
                    is_changing: false,
                    ..group
                })?;
                Ok(Reply::accepted())
            }
            ((name, _), _) => Err(volume_actions::unknown_action(name)),
        },
        _ => Err(Fault::no_route()),
    }
}

pub(super) fn find_available(call: &Call, id: &str) -> Result<Group> {
    let group: Group = call.find(id)?;
    guards::status_among(Group::KIND, id, group.status, &[Available]).map(|()| group)
}

pub(super) fn status_to_reset(call: &Call, arguments: Fields) -> Result<GroupStatus> {
    call.require(Role::Admin)?;
    let status = GroupStatus::parse(&arguments.required("status", Fields::name)?.to_lowercase());
    status.ok_or_else(|| invalid("status", "a group's status"))
}

fn create(call: &Call) -> Result<Reply> {
    let fields = call.fields("group")?;
    let group_type = group_types::find(call, &fields.required("group_type", Fields::name)?)?;
    let volume_types =
        fields.list("volume_types")?.into_iter().map(|it| types::find_by_name_or_id(call, &it));
    let volume_types = volume_types.collect::<Result<Vec<_>>>()?;
    let Some(first) = volume_types.first() else {
        return Err(invalid("volume_types", "a list of at least one type"));
    };
    let type_ids = IdList(volume_types.iter().map(|it| it.id.clone()).collect());
    let mut group = new_group(call, fields, group_type.id, type_ids)?;
    group.zone = volume_create::choose_zone(call, fields.name("availability_zone")?, None)?;

    let mut pools = Pool::all(call.tx)?;
    pools.retain(|pool| volume_types.iter().all(|it| scheduler::mismatch(it, pool).is_none()));
    match Demand::new(0, first, group.zone.as_deref()).choose(&pools) {
        Ok(Pool { service, .. }) => {
            (group.backend, group.zone) = (Some(service.host.clone()), Some(service.zone.clone()));
            group.status = Available;
        }
        Err(refusals) => {
            let reasons = if refusals.is_empty() {
                "None meets all of its volume types.".into()
            } else {
                scheduler::explain(&refusals)
            };
            call.tx.insert(&Message::unplaced_group(&group, &call.context, &reasons))?;
            group.status = Error;
        }
    }
    call.tx.insert(&group)?;
    Ok(Reply::json(StatusCode::ACCEPTED, &json!({"group": summary(&group)})))
}

fn create_from_source(call: &Call) -> Result<Reply> {
    call.since(14)?;
    let fields = call.fields("create-from-src")?;
    let (group_snapshot_id, source_group_id) =
        (fields.uuid("group_snapshot_id")?, fields.uuid("source_group_id")?);
    let (source, members): (Group, Vec<_>) = match (&group_snapshot_id, &source_group_id) {
        (Some(id), None) => {
            let it: GroupSnapshot = call.find(id)?;
            guards::status_among(GroupSnapshot::KIND, id, it.status, &[Available])?;
            let members =
                it.snapshots(call.tx)?.into_iter().map(|it| json!({"snapshot_id": it.id}));
            (call.tx.get(&it.group_id)?, members.collect())
        }
        (None, Some(id)) => {
            let group = find_available(call, id)?;
            let members =
                volumes_to_copy(call, &group)?.into_iter().map(|it| json!({"source_volid": it.id}));
            (group, members.collect())
        }
        _ => {
            return Err(Fault::bad_request(
                "Give exactly one of group_snapshot_id and source_group_id.",
            ));
        }
    };
    let group = Group {
        is_changing: true,
        zone: source.zone,
        backend: source.backend,
        group_snapshot_id,
        source_group_id,
        ..new_group(call, fields, source.group_type_id, source.volume_type_ids)?
    };
    call.tx.insert(&group)?;
    for fields in &members {
        volume_create::begin(call, Fields::lenient(fields), Some(&group))?;
    }
    Ok(Reply::json(StatusCode::ACCEPTED, &json!({"group": summary(&group)})))
}

fn new_group(
    call: &Call,
    fields: Fields,
    group_type_id: String,
    volume_type_ids: IdList,
) -> Result<Group> {
    quotas::admit_group(call, &call.caller.project_id)?;
    Ok(Group {
        id: new_id(),
        project_id: call.caller.project_id.clone(),
        user_id: call.caller.user_id.clone(),
        name: fields.text("name")?,
        description: fields.text("description")?,
        status: Creating,
        is_changing: false,
        group_type_id,
        volume_type_ids,
        zone: None,
        backend: None,
        group_snapshot_id: None,
        source_group_id: None,
        created_at: Timestamp::now(),
    })
}

/// Returns a group's volumes, if copies of them would show one instant
///
/// A driver copies one volume at a time. None can be attached until all are done, so only those that
/// are attached already can change, and the instant is that at which the one such volume is copied.
pub(super) fn volumes_to_copy(call: &Call, group: &Group) -> Result<Vec<Volume>> {
    let (volumes, mut writer_count) = (group.volumes(call.tx)?, 0);
    for volume in &volumes {
        guards::can_be_copied(call, volume)?;
        writer_count += usize::from(volume.is_attached(call.tx)? && !volume.is_read_only());
    }
    let problem = match writer_count {
        _ if volumes.is_empty() => "has no volumes",
        0 | 1 => return Ok(volumes),
        _ => {
            "has several volumes that are attached, and its backend cannot copy them all in one instant. Detach all but one"
        }
    };
    Err(invalid_group(group, problem))
}

pub(super) fn check_may_join(call: &Call, group: &Group, volume: &Volume) -> Result<()> {
    let problem = if volume.project_id != group.project_id {
        "is in another project than the group"
    } else if !group.volume_type_ids.0.contains(&volume.type_id) {
        "has a type that the group lacks"
    } else if volume.backend != group.backend {
        "is not on the group's backend"
    } else if group.volumes(call.tx)?.len() >= MEMBERS_MAX {
        return Err(Fault::over_limit(format!("A group can have at most {MEMBERS_MAX} volumes.")));
    } else {
        return Ok(());
    };
    Err(invalid_volume(volume, problem))
}

fn update(call: &Call, mut group: Group) -> Result<Reply> {
    let fields = call.fields("group")?;
    let (joining, leaving) = (fields.list("add_volumes")?, fields.list("remove_volumes")?);
    if joining.is_empty()
        && leaving.is_empty()
        && fields.get("name").or(fields.get("description")).is_none()
    {
        return Err(Fault::bad_request(
            "Name, description, add_volumes, and remove_volumes can not be all empty in the request body.",
        ));
    } else if !(joining.is_empty() && leaving.is_empty())
        && Group::is_being_copied(call.tx, &group.id)?
    {
        return Err(invalid_group(&group, "is being copied; try again when that is done"));
    }
    for id in &leaving {
        let mut volume: Volume = call.find(id).map_err(Fault::into_bad_request)?;
        if volume.group_id.take().as_ref() != Some(&group.id) || joining.contains(id) {
            return Err(invalid_volume(&volume, "is not in the group, or is to be added as well"));
        }
        volume.save(call.tx)?;
    }
    for id in &joining {
        let mut volume: Volume = call.find(id).map_err(Fault::into_bad_request)?;
        if volume.group_id.as_ref() != Some(&group.id) {
            guards::status(&volume, &[VolumeStatus::Available, VolumeStatus::InUse])?;
            guards::not_in_a_group(&volume)?;
            check_may_join(call, &group, &volume)?;
            volume.group_id = Some(group.id.clone());
            volume.save(call.tx)?;
        }
    }
    group.name = fields.text("name")?.or(group.name);
    group.description = fields.text("description")?.or(group.description);
    call.tx.update(&group)?;
    Ok(Reply::accepted())
}

fn delete(call: &Call, group: Group, arguments: Fields) -> Result<Reply> {
    let members = group.volumes(call.tx)?;
    if !arguments.flag("delete-volumes")?.unwrap_or(false) {
        guards::status_among(
            Group::KIND,
            &group.id,
            group.status,
            &[Available, Error, ErrorDeleting],
        )?;
        if !members.is_empty() {
            return Err(invalid_group(
                &group,
                "still contains volumes. The delete-volumes flag is required to delete it",
            ));
        }
    }
    if call.tx.exists::<GroupSnapshot>("WHERE group_id = ?1", &[&group.id])? {
        return Err(invalid_group(&group, "has existing snapshots"));
    }
    for mut volume in members {
        if volume.is_attached(call.tx)? {
            return Err(invalid_volume(&volume, "must not be attached"));
        } else if !matches!(volume.status, VolumeStatus::Creating | VolumeStatus::Deleting)
            && Operation::of(call.tx, &volume.id)?.is_some()
        {
            return Err(invalid_volume(
                &volume,
                format!("is {}; try again when that is done", volume.status),
            ));
        }
        guards::not_being_copied(call, &volume)?;
        Operation::cancel_on_volume(call.tx, &mut volume)?;
        volumes::begin_delete(call, volume, false)?;
    }
    call.tx.update(&Group { status: Deleting, is_changing: true, ..group })?;
    Group::settle_all(call.tx)?;
    Ok(Reply::accepted())
}

fn invalid_group(group: &Group, problem: &str) -> Fault {
    Fault::bad_request(format!("Invalid Group: Group {} {problem}.", group.id))
}

fn summary(group: &Group) -> Value {
    json!({"id": group.id, "name": group.name})
}

fn view(call: &Call, group: &Group) -> Result<Value> {
    let mut view = json!({
        "id": group.id,
        "name": group.name,
        "description": group.description,
        "status": group.status,
        "availability_zone": group.zone,
        "group_type": group.group_type_id,
        "volume_types": group.volume_type_ids,
        "created_at": group.created_at,
    });
    if call.version >= 14 {
        view["group_snapshot_id"] = json!(group.group_snapshot_id);
        view["source_group_id"] = json!(group.source_group_id);
    }
    if call.version >= 25 && call.flag("list_volume")? {
        view["volumes"] = group.volumes(call.tx)?.into_iter().map(|it| it.id).collect();
    }
    if call.version >= 38 {
        view["replication_status"] = "disabled".into();
    }
    if call.version >= 58 && call.is_admin() {
        view["project_id"] = json!(group.project_id);
    }
    Ok(view)
}
