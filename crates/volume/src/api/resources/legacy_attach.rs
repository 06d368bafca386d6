//! The older attachment interface, where connections and attachments are made and ended apart.

use serde_json::json;

use super::connecting;
use super::guards::{self, invalid_volume};
use crate::api::auth::Role;
use crate::api::call::{Call, Owned, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::Fields;
use crate::model::VolumeStatus::{Attaching, Available, Detaching, InUse};
use crate::model::{Attachment, Connection, Operation, Volume};

pub(super) fn reserve(call: &Call, mut volume: Volume, _: Fields) -> Result<Reply> {
    guards::status(
        &volume,
        if volume.is_multiattach { &[Available, InUse] } else { &[Available] },
    )?;
    guards::can_be_attached(call, &volume)?;
    volume.save_as(call.tx, Attaching)?;
    Ok(Reply::accepted())
}

pub(super) fn unreserve(call: &Call, mut volume: Volume, _: Fields) -> Result<Reply> {
    if volume.status != Attaching {
        return Ok(Reply::accepted());
    }
    volume.save_at_rest(call.tx)?;
    remove(call, volume, Vec::new())
}

pub(super) fn initialize_connection(
    call: &Call,
    volume: Volume,
    arguments: Fields,
) -> Result<Reply> {
    connecting::connect(call, &volume, None, arguments.object("connector")?, |_, outcome| {
        Ok(outcome.map_or_else(Reply::from, |info| Reply::ok(json!({"connection_info": info}))))
    })
}

pub(super) fn attach(call: &Call, volume: Volume, arguments: Fields) -> Result<Reply> {
    let (instance_id, host_name) = (arguments.uuid("instance_uuid")?, arguments.name("host_name")?);
    if instance_id.is_none() && host_name.is_none() {
        return Err(Fault::bad_request(
            "Invalid request to attach volume: give instance_uuid or host_name.",
        ));
    }
    let is_repeat = |it: &Attachment| it.instance_id == instance_id && it.host_name == host_name;
    let attachment = match volume.attachments(call.tx)?.into_iter().find(is_repeat) {
        Some(attachment) => attachment,
        None => {
            let new =
                connecting::new_attachment(call, &volume, instance_id, arguments.name("mode")?)?;
            let attachment =
                Attachment { host_name, mountpoint: arguments.name("mountpoint")?, ..new };
            call.tx.insert(&attachment)?;
            attachment
        }
    };
    connecting::mark_attached(call, volume, attachment)?;
    Ok(Reply::accepted())
}

pub(super) fn begin_detaching(call: &Call, mut volume: Volume, _: Fields) -> Result<Reply> {
    guards::status(&volume, &[InUse])?;
    volume.save_as(call.tx, Detaching)?;
    Ok(Reply::accepted())
}

pub(super) fn roll_detaching(call: &Call, mut volume: Volume, _: Fields) -> Result<Reply> {
    if volume.status == Detaching {
        volume.save_at_rest(call.tx)?;
    }
    Ok(Reply::accepted())
}

pub(super) fn terminate_connection(
    call: &Call,
    volume: Volume,
    arguments: Fields,
) -> Result<Reply> {
    let connections = connections_of(call, &volume, arguments.object("connector")?)?;
    connecting::detach(call, volume, Vec::new(), connections, |_, _| Ok(Reply::accepted()))
}

pub(super) fn detach(call: &Call, mut volume: Volume, arguments: Fields) -> Result<Reply> {
    let attachments = chosen_attachments(call, &volume, arguments)?;
    if attachments.len() > 1 {
        return Err(invalid_volume(&volume, "has several attachments, so give an attachment_id"));
    }
    volume.follow_attachments(call.tx)?;
    remove(call, volume, attachments)
}

/// Also takes the volume out of an error status
pub(super) fn force_detach(call: &Call, mut volume: Volume, arguments: Fields) -> Result<Reply> {
    call.require(Role::Admin)?;
    let attachments = chosen_attachments(call, &volume, arguments)?;
    if !attachments.is_empty() && Operation::of(call.tx, &volume.id)?.is_none() {
        volume.save_at_rest(call.tx)?;
    }
    if arguments.is_set("connector") {
        for connection in connections_of(call, &volume, arguments.object("connector")?)? {
            connection.close(call.tx)?;
        }
    }
    remove(call, volume, attachments)
}

/// Returns the one that is named, or else all
fn chosen_attachments(call: &Call, volume: &Volume, arguments: Fields) -> Result<Vec<Attachment>> {
    let mut attachments = volume.attachments(call.tx)?;
    if let Some(id) = arguments.name("attachment_id")? {
        attachments.retain(|attachment| attachment.id == id);
        attachments.first().ok_or_else(|| Fault::not_found(Attachment::KIND, &id))?;
    }
    Ok(attachments)
}

fn connections_of(call: &Call, volume: &Volume, connector: Fields) -> Result<Vec<Connection>> {
    let initiator = connecting::initiator(connector)?;
    let connections = volume.connections(call.tx)?.into_iter();
    Ok(connections.filter(|it| it.attachment_id.is_none() && it.initiator == initiator).collect())
}

/// With the last attachment go the connections that their clients forgot to end
fn remove(call: &Call, volume: Volume, attachments: Vec<Attachment>) -> Result<Reply> {
    let is_last = volume.attachments(call.tx)?.len() == attachments.len();
    let connections = if is_last { volume.connections(call.tx)? } else { Vec::new() };
    connecting::detach(call, volume, attachments, connections, |_, _| Ok(Reply::accepted()))
}
