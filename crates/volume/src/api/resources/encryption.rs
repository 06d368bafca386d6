//! Encrypted types, and the keys of their volumes.

use arneb_rpc::Timestamp;
use serde_json::{Value, json};

use super::types;
use crate::api::auth::Role;
use crate::api::call::{Call, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::{Fields, INTEGER_MAX, invalid};
use crate::api::questions::Question;
use crate::model::{Duty, Encryption, FollowUp, Volume, VolumeType, new_id};
use crate::peers::SealedToken;

const FIELDS: [&str; 4] = ["provider", "control_location", "cipher", "key_size"];

/// `/types/ID/encryption`
pub(in crate::api) fn routes(
    call: &Call,
    method: &str,
    type_id: &str,
    rest: &[&str],
) -> Result<Reply> {
    call.require(Role::Admin)?;
    types::find(call, type_id)?;
    let known = call.tx.find::<Encryption>(type_id)?;
    if method != "GET" && types::is_in_use(call, type_id)? {
        return Err(Fault::bad_request(
            "Cannot change the encryption specs of a volume type that is in use.",
        ));
    }
    match (method, rest, known) {
        ("GET", [], known) => Ok(Reply::ok(known.as_ref().map_or(json!({}), view))),
        ("GET", [field], Some(known)) => match view(&known).get(field) {
            Some(value) => Ok(Reply::ok(json!({*field: value}))),
            None => Err(Fault::not_found("Encryption spec", field)),
        },
        ("POST", [], None) => create(call, type_id),
        ("POST", [], Some(_)) => Err(Fault::bad_request(format!(
            "Volume type encryption for type {type_id} already exists."
        ))),
        ("PUT", [_], Some(mut known)) => {
            read_into(call.fields("encryption")?, &mut known)?;
            call.tx.update(&Encryption { updated_at: Some(Timestamp::now()), ..known })?;
            Ok(Reply::ok(json!({"encryption": call.body["encryption"]})))
        }
        ("DELETE", [_], Some(_)) => {
            Ok(call.tx.delete::<Encryption>(type_id).map(|()| Reply::accepted())?)
        }
        (_, [_], None) => Err(Fault::not_found("Volume type encryption for type", type_id)),
        _ => Err(Fault::no_route()),
    }
}

fn create(call: &Call, type_id: &str) -> Result<Reply> {
    let fields = call.fields("encryption")?;
    let mut encryption = Encryption {
        id: type_id.into(),
        encryption_id: new_id(),
        provider: fields.required("provider", Fields::name)?,
        control_location: "front-end".into(),
        cipher: None,
        key_size: None,
        created_at: Timestamp::now(),
        updated_at: None,
    };
    read_into(fields, &mut encryption)?;
    call.tx.insert(&encryption)?;
    let mut view = specs(&encryption);
    (view["volume_type_id"], view["encryption_id"]) =
        (type_id.into(), encryption.encryption_id.into());
    Ok(Reply::ok(json!({"encryption": view})))
}

fn read_into(fields: Fields, encryption: &mut Encryption) -> Result<()> {
    fields.allow_only(&FIELDS)?;
    if let Some(location) = fields.name("control_location")? {
        if location != "front-end" && location != "back-end" {
            return Err(invalid("control_location", "front-end or back-end"));
        }
        encryption.control_location = location;
    }
    encryption.provider = fields.name("provider")?.unwrap_or(encryption.provider.clone());
    encryption.cipher = fields.name("cipher")?.or(encryption.cipher.take());
    encryption.key_size = fields.integer("key_size", 0..=INTEGER_MAX)?.or(encryption.key_size);
    Ok(())
}

fn specs(it: &Encryption) -> Value {
    json!({"provider": it.provider, "control_location": it.control_location, "cipher": it.cipher, "key_size": it.key_size})
}

fn view(it: &Encryption) -> Value {
    let mut view = specs(it);
    (view["volume_type_id"], view["encryption_id"]) = (json!(it.id), json!(it.encryption_id));
    (view["created_at"], view["updated_at"]) = (json!(it.created_at), json!(it.updated_at));
    (view["deleted"], view["deleted_at"]) = (false.into(), Value::Null);
    view
}

/// Nova asks before each attach
pub(in crate::api) fn show_for_volume(call: &Call, id: &str, rest: &[&str]) -> Result<Reply> {
    let volume: Volume = call.find(id)?;
    let mut view = call.tx.find(&volume.type_id)?.as_ref().map_or(json!({}), specs);
    view["encryption_key_id"] = json!(volume.encryption_key_id);
    match rest {
        [] => Ok(Reply::ok(view)),
        [field] if let Some(value) = view.get(field) => Ok(Reply::ok(value.clone())),
        _ => Err(Fault::no_route()),
    }
}

/// `inherited` is the key of what the volume is a copy of, if it is a copy
pub(super) fn key_of_new_volume(
    call: &Call,
    volume_type: &VolumeType,
    inherited: Option<Option<String>>,
) -> Result<Option<String>> {
    match (call.tx.find::<Encryption>(&volume_type.id)?, inherited) {
        (None, None) => Ok(None),
        (encryption, Some(key_id)) if encryption.is_some() == key_id.is_some() => Ok(key_id),
        (_, Some(_)) => Err(Fault::bad_request(
            "Invalid input received: The volume's type must be encrypted if its source is, and only then.",
        )),
        (Some(encryption), None) => {
            let bits = encryption.key_bits().map_err(Fault::unsupported)?;
            call.new_key_id.get().cloned().map(Some).ok_or_else(|| Question::NewKey(bits).into())
        }
    }
}

/// Returns what lets a node read the volume's key, if it has one
pub(super) fn lend_token(call: &Call, volume: &Volume) -> Option<SealedToken> {
    Some(call.settings.peers.barbican().seal(&call.token, volume.encryption_key_id.as_ref()?))
}

/// Has a key deleted, if nothing needs it once this request's work is done
pub(super) fn release_key(call: &Call, key_id: &Option<String>, volume_id: &str) -> Result<()> {
    let Some(key_id) = key_id.clone() else { return Ok(()) };
    let duty = Duty::DeleteKey {
        token: call.settings.peers.barbican().seal(&call.token, &key_id),
        key_id,
    };
    Ok(call.tx.insert(&FollowUp::about(duty, volume_id, &call.caller.project_id, &call.context))?)
}
