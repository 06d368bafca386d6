//! Giving a volume to whichever project has the transfer's key.

use arneb_rpc::Timestamp;
use hyper::StatusCode;
use ring::hmac;
use serde_json::{Value, json};

use super::guards::{self, invalid_volume};
use super::{quotas, types};
use crate::api::call::{Call, Owned, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::Fields;
use crate::api::listing::{Listing, in_scope};
use crate::model::VolumeStatus::{Available, AwaitingTransfer};
use crate::model::{Snapshot, SnapshotStatus, Transfer, Usage, Volume, new_id};
use crate::random;

const LISTING: Listing<Transfer> = Listing {
    collection: "transfers",
    sort_keys: &[
        ("name", "COALESCE(name, '')"),
        ("display_name", "COALESCE(name, '')"),
        ("volume_id", "volume_id"),
    ],
    text_filters: &[
        ("id", "id"),
        ("name", "name"),
        ("display_name", "name"),
        ("volume_id", "volume_id"),
    ],
    filter: |_, _, _, _| Ok(false),
};

/// `path` is the older or the newer name of the collection
pub(in crate::api) fn routes(
    call: &Call,
    path: &str,
    method: &str,
    rest: &[&str],
) -> Result<Reply> {
    let list = |view: fn(&Call, &str, &Transfer) -> Value| {
        LISTING.page(call, in_scope(call)?)?.reply(|it| Ok(view(call, path, it)))
    };
    let accepted = |view| Reply::json(StatusCode::ACCEPTED, &json!({"transfer": view}));
    match (method, rest) {
        ("POST", []) => create(call, path).map(accepted),
        ("GET", []) => list(summary),
        ("GET", ["detail"]) => list(view),
        ("GET", [id]) => Ok(Reply::ok(json!({"transfer": view(call, path, &call.find(id)?)}))),
        ("DELETE", [id]) => delete(call, &call.find(id)?),
        ("POST", [id, "accept"]) => Ok(accepted(summary(call, path, &accept(call, id)?))),
        _ => Err(Fault::no_route()),
    }
}

fn create(call: &Call, path: &str) -> Result<Value> {
    let fields = call.fields("transfer")?;
    fields.allow_only(&["volume_id", "name", "no_snapshots"])?;
    let mut volume: Volume = call.find(&fields.required("volume_id", Fields::uuid)?)?;
    let leaves_snapshots = fields.flag("no_snapshots")?.unwrap_or(false);
    guards::status(&volume, &[Available])?;
    guards::not_in_a_group(&volume)?;
    if volume.encryption_key_id.is_some() {
        return Err(Fault::unsupported("transferring an encrypted volume"));
    } else if volume.is_attached(call.tx)? {
        return Err(invalid_volume(&volume, "must have no connection"));
    }
    let (salt, key) = (hex::encode(random::<8>()), hex::encode(random::<16>()));
    let transfer = Transfer {
        id: new_id(),
        volume_id: volume.id.clone(),
        project_id: volume.project_id.clone(),
        name: fields.text("name")?,
        key_hash: hex::encode(hmac::sign(&salted(&salt), key.as_bytes())),
        salt,
        leaves_snapshots,
        created_at: Timestamp::now(),
    };
    snapshots_that_go(call, &transfer, &volume)?;
    // A reset of the status has left any earlier one without effect.
    call.tx.execute("DELETE FROM transfers WHERE volume_id = ?1", &[&volume.id])?;
    call.tx.insert(&transfer)?;
    call.outbox.volume_event(&call.context, "transfer.create.start", &volume);
    volume.save_as(call.tx, AwaitingTransfer)?;
    call.outbox.volume_event(&call.context, "transfer.create.end", &volume);
    let mut view = view(call, path, &transfer);
    view["auth_key"] = key.into();
    Ok(view)
}

fn accept(call: &Call, id: &str) -> Result<Transfer> {
    let key = call.fields("accept")?.required("auth_key", Fields::name)?;
    let transfer: Transfer =
        call.tx.find(id)?.ok_or_else(|| Fault::not_found(Transfer::KIND, id))?;
    let hash = hex::decode(&transfer.key_hash).unwrap_or_default();
    hmac::verify(&salted(&transfer.salt), key.as_bytes(), &hash).map_err(|_| {
        Fault::bad_request(format!(
            "Invalid auth key: Attempt to transfer {id} with invalid auth key."
        ))
    })?;
    let mut volume: Volume = call.tx.get(&transfer.volume_id)?;
    guards::status(&volume, &[AwaitingTransfer])?;
    call.outbox.volume_event(&call.context, "transfer.accept.start", &volume);

    let (project_id, user_id) = (&call.caller.project_id, &call.caller.user_id);
    let admit = |owner: &String, type_id, usage, size| {
        let volume_type = call.tx.get(type_id)?;
        types::check_usable_by(call, &volume_type, project_id)?;
        if owner == project_id {
            Ok(())
        } else {
            quotas::admit(call, project_id, &volume_type, usage, size)
        }
    };
    let snapshots = snapshots_that_go(call, &transfer, &volume)?;
    for snapshot in &snapshots {
        let usage = Usage { snapshots: 1, gigabytes: snapshot.size, ..Usage::default() };
        admit(&snapshot.project_id, &snapshot.type_id, usage, None)?;
        Snapshot { project_id: project_id.clone(), user_id: user_id.clone(), ..snapshot.clone() }
            .save(call.tx)?;
    }
    let usage = Usage { volumes: 1, gigabytes: volume.size, ..Usage::default() };
    admit(&volume.project_id, &volume.type_id, usage, Some(volume.size))?;
    (volume.project_id, volume.user_id) = (project_id.clone(), user_id.clone());
    volume.save_at_rest(call.tx)?;
    call.tx.delete::<Transfer>(id)?;
    call.outbox.volume_event(&call.context, "transfer.accept.end", &volume);
    Ok(transfer)
}

fn delete(call: &Call, transfer: &Transfer) -> Result<Reply> {
    let mut volume: Volume = call.tx.get(&transfer.volume_id)?;
    call.outbox.volume_event(&call.context, "transfer.delete.start", &volume);
    call.tx.delete::<Transfer>(&transfer.id)?;
    if volume.status == AwaitingTransfer {
        volume.save_at_rest(call.tx)?;
    }
    call.outbox.volume_event(&call.context, "transfer.delete.end", &volume);
    Ok(Reply::accepted())
}

/// Fails unless all of them are at rest
fn snapshots_that_go(call: &Call, transfer: &Transfer, volume: &Volume) -> Result<Vec<Snapshot>> {
    let mut snapshots = volume.snapshots(call.tx)?;
    // An earlier transfer may have left some with a third project.
    snapshots.retain(|it| !transfer.leaves_snapshots && it.project_id == volume.project_id);
    for it in &snapshots {
        guards::status_among(Snapshot::KIND, &it.id, it.status, &[SnapshotStatus::Available])?;
        super::snapshots::check_not_in_a_group(it)?;
    }
    Ok(snapshots)
}

fn salted(salt: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt.as_bytes())
}

fn summary(call: &Call, path: &str, it: &Transfer) -> Value {
    json!({"id": it.id, "volume_id": it.volume_id, "name": it.name, "links": call.links(path, &it.id)})
}

fn view(call: &Call, path: &str, transfer: &Transfer) -> Value {
    let mut view = summary(call, path, transfer);
    view["created_at"] = json!(transfer.created_at);
    if call.version >= 55 {
        view["no_snapshots"] = transfer.leaves_snapshots.into();
    }
    if call.version >= 57 {
        view["source_project_id"] = json!(transfer.project_id);
        (view["destination_project_id"], view["accepted"]) = (Value::Null, false.into());
    }
    view
}
