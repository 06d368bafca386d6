//! Showing and listing backups.

use serde_json::{Value, json};

use crate::api::call::{Call, Reply};
use crate::api::fault::Result;
use crate::api::listing::{self, Listing, in_scope};
use crate::db::Selection;
use crate::model::Operation;
use crate::model::backup::{Backup, BackupStatus};

/// As for a volume, it is a key of the metadata
const PROGRESS: &str = "arneb:progress";

pub(in crate::api::resources) const LISTING: Listing<Backup> = Listing {
    collection: "backups",
    sort_keys: &[
        ("name", "COALESCE(name, '')"),
        ("display_name", "COALESCE(name, '')"),
        ("status", "status"),
        ("size", "size"),
        ("volume_id", "volume_id"),
        ("availability_zone", "COALESCE(zone, '')"),
        ("container", "COALESCE(container, '')"),
        ("object_count", "object_count"),
        ("data_timestamp", "data_timestamp"),
        ("updated_at", "COALESCE(updated_at, 0)"),
    ],
    text_filters: &[
        ("id", "id"),
        ("name", "name"),
        ("display_name", "name"),
        ("description", "description"),
        ("status", "status"),
        ("volume_id", "volume_id"),
        ("snapshot_id", "snapshot_id"),
        ("parent_id", "parent_id"),
        ("container", "container"),
        ("availability_zone", "zone"),
        ("user_id", "user_id"),
    ],
    filter,
};

pub(super) fn show(call: &Call, id: &str) -> Result<Reply> {
    Ok(Reply::ok(json!({"backup": view(call, &call.find(id)?)?})))
}

pub(super) fn list(call: &Call) -> Result<Reply> {
    LISTING.page(call, in_scope(call)?)?.reply(|backup| Ok(summary(call, backup)))
}

pub(super) fn list_in_detail(call: &Call) -> Result<Reply> {
    LISTING.page(call, in_scope(call)?)?.reply(|backup| view(call, backup))
}

pub(super) fn summary(call: &Call, backup: &Backup) -> Value {
    json!({"id": backup.id, "name": backup.name, "links": call.links("backups", &backup.id)})
}

fn view(call: &Call, backup: &Backup) -> Result<Value> {
    let mut view = json!({
        "id": backup.id,
        "name": backup.name,
        "description": backup.description,
        "status": backup.status,
        "fail_reason": backup.fail_reason,
        "size": backup.size,
        "object_count": backup.object_count,
        "availability_zone": backup.zone,
        "container": backup.container,
        "volume_id": backup.volume_id,
        "snapshot_id": backup.snapshot_id,
        "is_incremental": backup.parent_id.is_some(),
        "has_dependent_backups": backup.has_dependents(call.tx)?,
        "data_timestamp": backup.data_timestamp,
        "created_at": backup.created_at,
        "updated_at": backup.updated_at,
        "links": call.links("backups", &backup.id),
    });
    if call.version >= 18 && call.is_admin() {
        view["os-backup-project-attr:project_id"] = json!(backup.project_id);
    }
    if call.version >= 43 {
        view["metadata"] = json!(backup.metadata);
        if backup.status == BackupStatus::Creating
            && let Some(operation) = call.tx.find::<Operation>(&backup.id)?
        {
            view["metadata"][PROGRESS] = format!("{}%", operation.percent).into();
        }
    }
    if call.version >= 56 && call.is_admin() {
        view["user_id"] = json!(backup.user_id);
    }
    if let Some(id) = backup.encryption_key_id.as_ref().filter(|_| call.version >= 64) {
        view["encryption_key_id"] = json!(id);
    }
    Ok(view)
}

fn filter(call: &Call, selection: &mut Selection<Backup>, key: &str, value: &str) -> Result<bool> {
    if key == "metadata" {
        listing::require_metadata(call, selection, value)?;
    }
    Ok(key == "metadata")
}
