//! `/backups`

mod create;
mod records;
mod restore;
mod views;

use arneb_rpc::Timestamp;
use serde_json::json;

pub(super) use self::restore::{begin as begin_restore, check_restorable};
pub(super) use self::views::LISTING;
use super::{encryption, volume_actions};
use crate::api::auth::Role;
use crate::api::call::{Call, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::{Fields, invalid};
use crate::model::backup::{Backup, BackupStatus, ReachableStore};

pub(in crate::api) fn routes(call: &Call, method: &str, rest: &[&str]) -> Result<Reply> {
    match (method, rest) {
        ("POST", []) => create::create(call),
        ("GET", []) => views::list(call),
        ("GET", ["detail"]) => views::list_in_detail(call),
        ("POST", ["import_record"]) => records::import(call),
        ("GET", [id]) => views::show(call, id),
        ("PUT", [id]) => update(call, id),
        ("DELETE", [id]) => delete(call, id),
        ("POST", [id, "restore"]) => restore::restore(call, id),
        ("GET", [id, "export_record"]) => records::export(call, id),
        ("POST", [id, "action"]) => act(call, id),
        _ => Err(Fault::no_route()),
    }
}

fn update(call: &Call, id: &str) -> Result<Reply> {
    call.since(9)?;
    let mut backup: Backup = call.find(id)?;
    let fields = nullable_fields(call, "backup")?;
    let known = ["name", "description", "metadata"];
    fields.allow_only(if call.version >= 43 { &known } else { &known[..2] })?;
    fields.update_labels(&mut backup.name, &mut backup.description)?;
    if let Some(metadata) = fields.pairs("metadata")?.filter(|_| call.version >= 43) {
        backup.metadata = metadata;
    }
    backup.save_as(call.tx, backup.status)?;
    Ok(Reply::ok(json!({"backup": views::summary(call, &backup)})))
}

fn delete(call: &Call, id: &str) -> Result<Reply> {
    let backup: Backup = call.find(id)?;
    if !matches!(backup.status, BackupStatus::Available | BackupStatus::Error) {
        return Err(invalid_backup("Backup status must be available or error"));
    }
    begin_delete(call, backup, false)
}

fn act(call: &Call, id: &str) -> Result<Reply> {
    let (name, arguments) = call.action()?;
    let mut backup: Backup = call.find(id)?;
    match name {
        "os-force_delete" => {
            call.require(Role::Admin)?;
            begin_delete(call, backup, true)
        }
        "os-reset_status" => {
            call.require(Role::Admin)?;
            let status =
                BackupStatus::parse(&arguments.required("status", Fields::name)?.to_lowercase());
            let status =
                status.filter(|it| matches!(it, BackupStatus::Available | BackupStatus::Error));
            backup.cancel(call.tx)?;
            backup.settle_as(
                call.tx,
                status.ok_or_else(|| invalid("status", "available or error"))?,
            )?;
            call.outbox.backup_event(&call.context, "reset_status.end", &backup);
            Ok(Reply::accepted())
        }
        _ => Err(volume_actions::unknown_action(name)),
    }
}

/// With `is_forced`, a backup whose store no node reaches loses its row and keeps its data
fn begin_delete(call: &Call, mut backup: Backup, is_forced: bool) -> Result<Reply> {
    if backup.has_dependents(call.tx)? {
        return Err(invalid_backup("Incremental backups exist for this backup."));
    }
    backup.cancel(call.tx)?;
    encryption::release_key(call, &backup.encryption_key_id, &backup.volume_id)?;
    call.outbox.backup_event(&call.context, "delete.start", &backup);
    let has_data = matches!(backup.place(), Ok(Some(_)));
    match ReachableStore::holding(call.tx, &backup)?.first() {
        Some(store) if has_data => {
            lend_token(call, store, &mut backup);
            backup.delete_due_at = Some(Timestamp::now());
            backup.save_as(call.tx, BackupStatus::Deleting)?;
        }
        None if has_data && !is_forced => {
            return Err(no_service("that reaches this backup's store"));
        }
        _ => {
            call.outbox.backup_event(&call.context, "delete.end", &backup);
            backup.remove(call.tx)?;
        }
    }
    Ok(Reply::accepted())
}

/// Keeps the caller's token with a backup for the work that now begins, if its store needs one
fn lend_token(call: &Call, store: &ReachableStore, backup: &mut Backup) {
    backup.token =
        store.needs_token.then(|| call.settings.peers.seal_for_swift(&call.token, &backup.id));
}

/// Returns the object under `key` in the body, for which Cinder also takes null
fn nullable_fields<'a>(call: &'a Call, key: &str) -> Result<Fields<'a>> {
    match call.body.get(key) {
        Some(value) if value.is_null() => Ok(Fields::lenient(value)),
        _ => call.fields(key),
    }
}

fn invalid_backup(reason: impl std::fmt::Display) -> Fault {
    Fault::bad_request(format!("Invalid backup: {reason}"))
}

fn no_service(wanted: &str) -> Fault {
    Fault::unavailable(format!(
        "Service cinder-backup could not be found: none is enabled {wanted}."
    ))
}
