//! `POST /backups`

use arneb_rpc::Timestamp;
use hyper::StatusCode;
use serde_json::json;

use super::{invalid_backup, lend_token, no_service, views};
use crate::api::call::{Call, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::Fields;
use crate::api::resources::{guards, quotas};
use crate::model::backup::{Backup, BackupStatus, ReachableStore, TemporarySnapshot};
use crate::model::{
    Operation, Service, Snapshot, SnapshotStatus, Task, Volume, VolumeStatus, new_id,
};

/// Each with its first version
const FIELDS: &[(&str, u32)] = &[
    ("volume_id", 0),
    ("snapshot_id", 0),
    ("name", 0),
    ("description", 0),
    ("container", 0),
    ("incremental", 0),
    ("force", 0),
    ("metadata", 43),
    ("availability_zone", 51),
];

pub(super) fn create(call: &Call) -> Result<Reply> {
    let fields = call.fields("backup")?;
    let known = FIELDS.iter().filter(|(_, since)| call.version >= *since);
    fields.allow_only(&Vec::from_iter(known.map(|(key, _)| *key)))?;
    let volume: Volume = call.find(&fields.required("volume_id", Fields::uuid)?)?;
    let snapshot: Option<Snapshot> =
        fields.uuid("snapshot_id")?.map(|id| call.find(&id)).transpose()?;
    check_source(&volume, snapshot.as_ref(), fields.flag("force")?.unwrap_or(false))?;
    guards::not_migrating(&volume)?;
    let backend = guards::pool(call, &volume)?.service.host;
    let size = snapshot.as_ref().map_or(volume.size, |snapshot| snapshot.size);
    quotas::admit_backup(call, &call.caller.project_id, size)?;

    let now = Timestamp::now();
    let data_timestamp = snapshot.as_ref().map_or(now, |snapshot| snapshot.created_at);
    let is_incremental = fields.flag("incremental")?.unwrap_or(false);
    let parent = is_incremental.then(|| find_parent(call, &volume, data_timestamp)).transpose()?;
    let (store, service) =
        choose_store(call, &backend, fields.name("availability_zone")?, parent.as_ref())?;
    let mut backup = Backup {
        id: new_id(),
        project_id: call.caller.project_id.clone(),
        user_id: call.caller.user_id.clone(),
        name: None,
        description: None,
        metadata: fields.pairs("metadata")?.unwrap_or_default(),
        status: BackupStatus::Creating,
        fail_reason: None,
        size,
        volume_id: volume.id.clone(),
        snapshot_id: snapshot.as_ref().map(|snapshot| snapshot.id.clone()),
        parent_id: parent.as_ref().map(|parent| parent.id.clone()),
        zone: Some(service.zone),
        service: store.service.clone(),
        container: fields.name("container")?.or(store.default_container.clone()),
        service_metadata: None,
        object_count: 0,
        host: store.is_local.then(|| store.host.clone()),
        encryption_key_id: snapshot
            .as_ref()
            .map_or(&volume.encryption_key_id, |it| &it.encryption_key_id)
            .clone(),
        restore_volume_id: None,
        token: None,
        delete_due_at: None,
        data_timestamp,
        created_at: now,
        updated_at: None,
    };
    fields.update_labels(&mut backup.name, &mut backup.description)?;
    backup.choose_place(parent.as_ref());
    backup.place().map_err(|problem| invalid_backup(format!("{problem}.")))?;
    lend_token(call, &store, &mut backup);
    call.tx.insert(&backup)?;
    begin(call, &backup, volume, snapshot, backend)?;
    Ok(Reply::json(StatusCode::ACCEPTED, &json!({"backup": views::summary(call, &backup)})))
}

/// The words are Cinder's
fn check_source(volume: &Volume, snapshot: Option<&Snapshot>, is_forced: bool) -> Result<()> {
    let refusal = match (snapshot, volume.status) {
        (Some(snapshot), _) if snapshot.volume_id != volume.id => format!(
            "Invalid volume: Volume {} does not match with snapshot.volume_id {}.",
            volume.id, snapshot.volume_id
        ),
        (Some(snapshot), _) if snapshot.status != SnapshotStatus::Available => format!(
            "Invalid snapshot: Snapshot to be backed up must be available, but the current status is \"{}\".",
            snapshot.status
        ),
        (None, VolumeStatus::InUse) if !is_forced => {
            "Invalid volume: Backing up an in-use volume must use the force flag.".into()
        }
        (Some(_), _) | (None, VolumeStatus::Available | VolumeStatus::InUse) => return Ok(()),
        (None, status) => format!(
            "Invalid volume: Volume to be backed up must be available or in-use, but the current \
             status is \"{status}\"."
        ),
    };
    Err(Fault::bad_request(refusal))
}

/// Returns the project's backup of the volume whose bytes are the latest before `data_timestamp`
fn find_parent(call: &Call, volume: &Volume, data_timestamp: Timestamp) -> Result<Backup> {
    let clauses = "WHERE volume_id = ?1 AND project_id = ?2 AND status = 'available' \
                   AND container IS NOT NULL AND data_timestamp < ?3 \
                   ORDER BY data_timestamp DESC, created_at DESC LIMIT 1";
    let mut found =
        call.tx.select(clauses, &[&volume.id, &call.caller.project_id, &data_timestamp])?;
    found.pop().ok_or_else(|| invalid_backup("No backups available to do an incremental backup."))
}

fn choose_store(
    call: &Call,
    backend: &str,
    zone: Option<String>,
    parent: Option<&Backup>,
) -> Result<(ReachableStore, Service)> {
    let mut stores = ReachableStore::enabled(call.tx)?;
    stores.retain(|(store, _)| store.backend == backend);
    if stores.is_empty() {
        return Err(no_service("on this volume's node"));
    }
    stores.retain(|(_, service)| zone.as_ref().is_none_or(|zone| *zone == service.zone));
    if let Some(zone) = zone.filter(|_| stores.is_empty()) {
        return Err(Fault::bad_request(format!(
            "Availability zone '{zone}' is invalid: no backup service there reaches this volume."
        )));
    }
    let found =
        stores.into_iter().find(|(store, _)| parent.is_none_or(|parent| store.holds(parent)));
    found.ok_or_else(|| invalid_backup("The last backup is in another store. Do a full backup."))
}

fn begin(
    call: &Call,
    backup: &Backup,
    mut volume: Volume,
    snapshot: Option<Snapshot>,
    backend: String,
) -> Result<()> {
    let operation = if let Some(mut snapshot) = snapshot {
        snapshot.save_as(call.tx, SnapshotStatus::BackingUp)?;
        Operation::on_snapshot(Task::CreateBackup, &snapshot, &volume, &call.context)
    } else {
        if volume.is_attached(call.tx)? {
            let (id, volume_id) = (backup.id.clone(), volume.id.clone());
            call.tx.insert(&TemporarySnapshot {
                id,
                volume_id,
                disk_id: volume.disk_id().into(),
                backend,
            })?;
        }
        volume.save_as(call.tx, VolumeStatus::BackingUp)?;
        Operation::on_volume(Task::CreateBackup, &volume, &call.context)
    };
    Ok(call.outbox.begin(call.tx, Operation { id: backup.id.clone(), ..operation }, &volume)?)
}
