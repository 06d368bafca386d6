//! Taking over what the storage has already, and forgetting what it is to keep.

use hyper::StatusCode;
use serde_json::{Value, json};

use super::guards::{self, invalid_volume};
use super::{quotas, services, snapshots, types, volume_views};
use crate::api::auth::Role;
use crate::api::call::{Call, Owned, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::{Fields, invalid};
use crate::api::listing::{PAGE_RECORDS_MAX, number};
use crate::api::questions::{Answer, Question};
use crate::driver::{Disk, Stored};
use crate::model::backup::TemporarySnapshot;
use crate::model::{
    CachedImage, Encryption, GIB, Operation, Pool, Snapshot, SnapshotStatus, Task, Usage, Volume,
    VolumeStatus, VolumeType,
};
use crate::scheduler;

const ID_BYTES: usize = uuid::fmt::Hyphenated::LENGTH;

pub(in crate::api) fn volume_routes(call: &Call, method: &str, rest: &[&str]) -> Result<Reply> {
    routes(call, method, rest, false)
}

pub(in crate::api) fn snapshot_routes(call: &Call, method: &str, rest: &[&str]) -> Result<Reply> {
    routes(call, method, rest, true)
}

fn routes(call: &Call, method: &str, rest: &[&str], of_snapshots: bool) -> Result<Reply> {
    call.require(Role::Admin)?;
    match (method, rest) {
        ("POST", []) if of_snapshots => manage_snapshot(call),
        ("POST", []) => manage_volume(call),
        ("GET", []) => list(call, of_snapshots, false),
        ("GET", ["detail"]) => list(call, of_snapshots, true),
        _ => Err(Fault::no_route()),
    }
}

fn manage_volume(call: &Call) -> Result<Reply> {
    let fields = call.fields("volume")?;
    let pool = services::named_pool(call, fields.name("host")?, fields.name("cluster")?)?;
    let name = source_name(fields)?;
    let volume_type = match fields.name("volume_type")? {
        Some(name) => types::find_by_name_or_id(call, &name).map_err(Fault::into_bad_request)?,
        None => types::default(call)?,
    };
    check_fit(call, &pool, &volume_type, fields.name("availability_zone")?)?;
    let found = inventory(call, &pool, Some(name.clone()))?
        .iter()
        .find(|it| it.name == name && !it.is_snapshot);
    let size = size_to_manage(call, &name, found)?;
    let mut volume = Volume {
        metadata: fields.pairs("metadata")?.unwrap_or_default(),
        is_bootable: fields.flag("bootable")?.unwrap_or(false),
        zone: Some(pool.service.zone),
        backend: Some(pool.service.host),
        claimed_gib: size,
        ..Volume::new(&call.caller.project_id, &call.caller.user_id, size, &volume_type)
    };
    fields.update_labels(&mut volume.name, &mut volume.description)?;
    let usage = Usage { volumes: 1, gigabytes: size, ..Usage::default() };
    quotas::admit(call, &volume.project_id, &volume_type, usage, Some(size))?;
    call.tx.insert(&volume)?;
    call.outbox.begin(
        call.tx,
        Operation::on_volume(Task::Manage { stored_name: name }, &volume, &call.context),
        &volume,
    )?;
    Ok(Reply::json(
        StatusCode::ACCEPTED,
        &json!({"volume": volume_views::view_alone(call, &volume)?}),
    ))
}

fn check_fit(
    call: &Call,
    pool: &Pool,
    volume_type: &VolumeType,
    zone: Option<String>,
) -> Result<()> {
    guards::not_frozen(pool)?;
    if call.tx.find::<Encryption>(&volume_type.id)?.is_some() {
        Err(Fault::bad_request(
            "Invalid volume type: Managing to an encrypted volume type is not supported.",
        ))
    } else if zone.is_some_and(|zone| zone != pool.service.zone) {
        Err(invalid("availability_zone", format!("{}, as the host's is", pool.service.zone)))
    } else if let Some(refusal) = scheduler::mismatch(volume_type, pool) {
        Err(Fault::bad_request(format!("{} was turned away by {refusal}.", pool.name())))
    } else {
        Ok(())
    }
}

fn manage_snapshot(call: &Call) -> Result<Reply> {
    let fields = call.fields("snapshot")?;
    let (volume, name): (Volume, _) =
        (call.find(&fields.required("volume_id", Fields::name)?)?, source_name(fields)?);
    guards::status(&volume, &[VolumeStatus::Available, VolumeStatus::InUse])?;
    let (pool, origin) = (guards::pool(call, &volume)?, Disk::Volume(volume.disk_id()).to_string());
    guards::not_frozen(&pool)?;
    let is_its = |it: &&Stored| {
        it.name == name && it.is_snapshot && it.origin.as_ref().is_none_or(|it| *it == origin)
    };
    let size = size_to_manage(
        call,
        &name,
        inventory(call, &pool, Some(origin.clone()))?.iter().find(is_its),
    )?;
    if size > volume.size {
        return Err(invalid_volume(
            &volume,
            format!("is smaller than {name}, which so is no snapshot of it"),
        ));
    }
    let metadata = fields.pairs("metadata")?.unwrap_or_default();
    let mut snapshot = Snapshot {
        size,
        claimed_gib: size,
        metadata,
        ..Snapshot::new(&volume, &call.caller.user_id)
    };
    fields.update_labels(&mut snapshot.name, &mut snapshot.description)?;
    snapshots::begin(call, &snapshot, &volume, Task::Manage { stored_name: name })?;
    Ok(Reply::json(
        StatusCode::ACCEPTED,
        &json!({"snapshot": snapshots::view(call, &snapshot, false)}),
    ))
}

fn source_name(fields: Fields) -> Result<String> {
    fields.object("ref")?.required("source-name", Fields::name)
}

fn inventory<'a>(call: &'a Call, pool: &Pool, only: Option<String>) -> Result<&'a [Stored]> {
    match call.answer.get() {
        Some(Answer::Inventory(found)) => Ok(found),
        _ => Err(Question::Inventory { backend: pool.service.host.clone(), only }.into()),
    }
}

/// In GiB, rounded up
fn size_to_manage(call: &Call, name: &str, found: Option<&Stored>) -> Result<i64> {
    let problem = match found {
        None => "the backend has nothing of that name",
        Some(it) if owner_of(call, it)?.is_some() => "it is managed already",
        Some(it) => return Ok(size_of(it)),
    };
    Err(Fault::bad_request(format!(
        "Manage existing failed due to invalid backend reference {name}: {problem}."
    )))
}

fn size_of(stored: &Stored) -> i64 {
    stored.size_bytes.div_ceil(GIB).max(1).cast_signed()
}

/// Returns the id of the record that has it, on whichever backend, since several may share a storage
fn owner_of(call: &Call, stored: &Stored) -> Result<Option<String>> {
    let tx = call.tx;
    let source_id = Operation::source_id_of_stored(&stored.name);
    if let Some(operation) = tx.select::<Operation>("WHERE source_id = ?1", &[&source_id])?.pop() {
        return Ok(Some(operation.resource_id));
    }
    // Drivers put an id into each name that they make, for their passing disks too.
    let starts = 0..(stored.name.len() + 1).saturating_sub(ID_BYTES);
    for id in starts
        .filter_map(|at| stored.name.get(at..at + ID_BYTES))
        .filter(|it| uuid::Uuid::try_parse(it).is_ok())
    {
        let clauses = "WHERE id = ?1 AND name_id IS NULL OR name_id = ?1";
        if let Some(volume) = tx.select::<Volume>(clauses, &[&id])?.pop() {
            return Ok(Some(volume.id));
        } else if tx.find::<Snapshot>(id)?.is_some()
            || tx.find::<CachedImage>(id)?.is_some()
            || tx.find::<TemporarySnapshot>(id)?.is_some()
        {
            return Ok(Some(id.into()));
        }
    }
    Ok(None)
}

fn list(call: &Call, of_snapshots: bool, in_detail: bool) -> Result<Reply> {
    let [host, cluster] = ["host", "cluster"].map(|key| call.parameter(key).map(String::from));
    let pool = services::named_pool(call, host, cluster)?;
    let mut found = Vec::from_iter(
        inventory(call, &pool, None)?.iter().filter(|it| it.is_snapshot == of_snapshots),
    );
    let order = call.parameter("sort").unwrap_or("reference");
    let (key, direction) = order.split_once(':').unwrap_or((order, "desc"));
    match key {
        "reference" => found.sort_by_key(|it| &it.name),
        "size" => found.sort_by_key(|it| (size_of(it), &it.name)),
        _ => return Err(invalid("sort", "reference or size")),
    }
    if direction != "asc" {
        found.reverse();
    }
    if let Some(marker) = call.parameter("marker") {
        let marker: Value = serde_json::from_str(marker).unwrap_or_default();
        let place = found.iter().position(|it| marker["source-name"] == it.name);
        found.drain(..=place.ok_or_else(|| invalid("marker", "the reference of an entry"))?);
    }
    let limit = number(call, "limit")?.unwrap_or(PAGE_RECORDS_MAX).min(PAGE_RECORDS_MAX);
    let page =
        found.into_iter().skip(number(call, "offset")?.unwrap_or(0) as usize).take(limit as usize);
    let views = page.map(|it| view(call, it, in_detail)).collect::<Result<Vec<_>>>()?;
    Ok(Reply::ok(
        json!({if of_snapshots { "manageable-snapshots" } else { "manageable-volumes" }: views}),
    ))
}

fn view(call: &Call, stored: &Stored, in_detail: bool) -> Result<Value> {
    let owner = owner_of(call, stored)?;
    let mut view = json!({"reference": {"source-name": stored.name}, "size": size_of(stored), "safe_to_manage": owner.is_none()});
    if stored.is_snapshot {
        view["source_reference"] = json!({"source-name": stored.origin});
    }
    if in_detail {
        view["reason_not_safe"] = json!(owner.as_ref().map(|_| "already managed"));
        (view["cinder_id"], view["extra_info"]) = (json!(owner), Value::Null);
    }
    Ok(view)
}

/// Whether a delete may cancel the work on a volume or a snapshot: not if its data was there before
pub(super) fn may_cancel(call: &Call, id: &str) -> Result<bool> {
    Ok(Operation::of(call.tx, id)?.is_some_and(|it| !matches!(it.task, Task::Manage { .. })))
}

pub(super) fn unmanage_volume(call: &Call, volume: Volume, _: Fields) -> Result<Reply> {
    use VolumeStatus::{Available, Error, ErrorExtending, ErrorManaging, ErrorRestoring};
    call.require(Role::Admin)?;
    guards::status(&volume, &[Available, Error, ErrorExtending, ErrorManaging, ErrorRestoring])?;
    guards::not_in_a_group(&volume)?;
    if volume.encryption_key_id.is_some() {
        return Err(invalid_volume(
            &volume,
            "is encrypted, and unmanaging such a volume is not supported",
        ));
    }
    forget(call, &volume)
}

/// Removes a volume's record, and leaves its data
pub(super) fn forget(call: &Call, volume: &Volume) -> Result<Reply> {
    guards::no_snapshots(call, volume)?;
    guards::not_being_copied(call, volume)?;
    if volume.is_attached(call.tx)? {
        return Err(invalid_volume(volume, "must not be attached"));
    }
    for step in ["unmanage.start", "unmanage.end"] {
        call.outbox.volume_event(&call.context, step, volume);
    }
    call.tx.delete::<Volume>(&volume.id)?;
    Ok(Reply::accepted())
}

pub(super) fn unmanage_snapshot(call: &Call, snapshot: &Snapshot) -> Result<Reply> {
    use SnapshotStatus::{Available, Error, ErrorManaging};
    guards::status_among(
        Snapshot::KIND,
        &snapshot.id,
        snapshot.status,
        &[Available, Error, ErrorManaging],
    )?;
    snapshots::check_not_in_a_group(snapshot)?;
    guards::not_being_copied(call, snapshot)?;
    for step in ["unmanage.start", "unmanage.end"] {
        call.outbox.snapshot_event(&call.context, step, snapshot);
    }
    call.tx.delete::<Snapshot>(&snapshot.id)?;
    Ok(Reply::accepted())
}
