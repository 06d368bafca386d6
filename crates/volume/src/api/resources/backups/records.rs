//! A backup's record, which takes it to another database: Cinder's row as JSON, in Base64.

use arneb_rpc::Timestamp;
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::StatusCode;
use serde_json::{Value, json};

use super::{invalid_backup, views};
use crate::api::auth::Role;
use crate::api::call::{Call, Reply, has_nul};
use crate::api::fault::{Fault, Result};
use crate::api::fields::{Fields, invalid};
use crate::api::resources::quotas;
use crate::model::backup::{Backup, BackupStatus, ReachableStore};

pub(super) fn export(call: &Call, id: &str) -> Result<Reply> {
    call.require(Role::Admin)?;
    let backup: Backup = call.find(id)?;
    if backup.status != BackupStatus::Available {
        return Err(invalid_backup(format!(
            "Backup status must be available and not {}.",
            backup.status
        )));
    }
    let time = |time: Timestamp| format!("{time}Z");
    let sql = "SELECT id FROM backups WHERE parent_id = ?1 AND project_id = ?2";
    let dependents = call.tx.column::<String>(sql, &[&backup.id, &backup.project_id])?;
    let record = json!({
        "id": backup.id,
        "project_id": backup.project_id,
        "user_id": backup.user_id,
        "display_name": backup.name,
        "display_description": backup.description,
        "metadata": backup.metadata,
        "status": backup.status,
        "fail_reason": backup.fail_reason,
        "size": backup.size,
        "volume_id": backup.volume_id,
        "snapshot_id": backup.snapshot_id,
        "parent_id": backup.parent_id,
        "num_dependent_backups": dependents.len(),
        "availability_zone": backup.zone,
        "host": backup.host,
        "service": backup.service,
        "container": backup.container,
        "service_metadata": backup.service_metadata,
        "object_count": backup.object_count,
        "encryption_key_id": backup.encryption_key_id,
        "restore_volume_id": backup.restore_volume_id,
        "temp_volume_id": null,
        "temp_snapshot_id": null,
        "data_timestamp": time(backup.data_timestamp),
        "created_at": time(backup.created_at),
        "updated_at": backup.updated_at.map(time),
        "deleted_at": null,
        "deleted": false,
        "driver_info": {},
    });
    let url = BASE64_STANDARD.encode(record.to_string());
    Ok(Reply::ok(json!({"backup-record": {"backup_service": backup.service, "backup_url": url}})))
}

pub(super) fn import(call: &Call) -> Result<Reply> {
    call.require(Role::Admin)?;
    let fields = call.fields("backup-record")?;
    fields.allow_only(&["backup_service", "backup_url"])?;
    let service = fields.required("backup_service", Fields::name)?;
    let record = decode(fields.get("backup_url").and_then(Value::as_str).unwrap_or_default())?;
    let mut backup = read(call, Fields::lenient(&record), service)?;
    if call.tx.find::<Backup>(&backup.id)?.is_some() {
        return Err(invalid_backup("Backup already exists in database."));
    }
    quotas::admit_backup(call, &backup.project_id, backup.size)?;
    let place = backup.place().map_err(|problem| invalid_backup(format!("{problem}.")))?;
    let place = place
        .ok_or_else(|| invalid_backup("The record has no container or no service_metadata."))?;

    // The record's host counts only if this cloud has it, with a folder of its own.
    let mut stores = ReachableStore::enabled(call.tx)?;
    backup
        .host
        .take_if(|host| !stores.iter().any(|(store, _)| store.is_local && store.host == *host));
    stores.retain(|(store, _)| store.holds(&backup));
    let (store, service) = stores.into_iter().next().ok_or_else(|| {
        invalid_backup(format!("No backup service here has the driver {}.", backup.service))
    })?;
    (backup.service, backup.zone) = (store.service, Some(service.zone));

    // Cinder takes such a record, and its clients rely on that. Here it leads nowhere.
    let neighbours = backup.neighbours(call.tx)?;
    if neighbours
        .iter()
        .any(|(it, its)| it.project_id != backup.project_id && its.name == place.name)
    {
        (backup.container, backup.service_metadata, backup.encryption_key_id) = (None, None, None);
        backup.fail_reason = Some("Its record names the data of another project's backup.".into());
    }
    call.tx.insert(&backup)?;
    Ok(Reply::json(StatusCode::CREATED, &json!({"backup": views::summary(call, &backup)})))
}

/// A record that has been pasted or saved may have line breaks in it
fn decode(url: &str) -> Result<Value> {
    let text = url.trim_start_matches('\u{feff}').replace(char::is_whitespace, "");
    let bytes = BASE64_STANDARD.decode(text).map_err(|_| invalid("backup_url", "Base64"))?;
    let record =
        serde_json::from_slice::<Value>(&bytes).ok().filter(|it| it.is_object() && !has_nul(it));
    record.ok_or_else(|| Fault::bad_request("Invalid input received: Can't parse backup record."))
}

/// As in Cinder, the backup becomes the caller's, whoever had it
fn read(call: &Call, record: Fields, service: String) -> Result<Backup> {
    let time = |key: &str| {
        let parse = |text: String| text.parse::<Timestamp>().map_err(|_| invalid(key, "a time"));
        record.text(key)?.map(parse).transpose()
    };
    let now = Timestamp::now();
    let created_at = time("created_at")?.unwrap_or(now);
    Ok(Backup {
        id: record.required("id", Fields::uuid)?,
        project_id: call.caller.project_id.clone(),
        user_id: call.caller.user_id.clone(),
        name: record.text("display_name")?,
        description: record.text("display_description")?,
        metadata: record.pairs("metadata")?.unwrap_or_default(),
        status: BackupStatus::Available,
        fail_reason: None,
        size: record.required("size", Fields::size)?,
        volume_id: record.required("volume_id", Fields::uuid)?,
        snapshot_id: record.uuid("snapshot_id")?,
        parent_id: record.uuid("parent_id")?,
        zone: None,
        service,
        container: record.text("container")?,
        service_metadata: record.name("service_metadata")?,
        object_count: record.integer("object_count", 0..=i64::MAX)?.unwrap_or(0),
        host: record.text("host")?,
        encryption_key_id: record.uuid("encryption_key_id")?,
        restore_volume_id: None,
        token: None,
        delete_due_at: None,
        data_timestamp: time("data_timestamp")?.unwrap_or(created_at),
        created_at,
        updated_at: Some(now),
    })
}
