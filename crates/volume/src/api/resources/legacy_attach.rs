//! The older attachment interface, where connections and attachments are made and ended apart.

use serde_json::json;

use super::connecting;
use super::guards::{self, invalid_volume};
use crate::api::auth::Role;
use crate::api::call::{Call, Owned, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::Fields;
use crate::model::VolumeStatus::{Attaching, Available, Detaching, InUse};
use crate::model::{Attachment, Connection, ConnectionState, Operation, Volume};

pub(super) fn reserve(call: &Call, mut volume: Volume, _: Fields) -> Result<Reply> {
    guards::status_to_attach(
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
    let mode = arguments.name("mode")?;
    let is_repeat = |it: &Attachment| it.instance_id == instance_id && it.host_name == host_name;
    let attachment = match volume.attachments(call.tx)?.into_iter().find(is_repeat) {
        Some(known) if mode.as_deref() == Some(if known.is_read_only { "rw" } else { "ro" }) => {
            return Err(invalid_volume(&volume, "is already attached there in the other mode"));
        }
        Some(attachment) => attachment,
        None => {
            let new = connecting::new_attachment(call, &volume, instance_id, mode)?;
            if new.is_read_only {
                check_no_spare_writer(call, &volume)?;
            }
            let attachment =
                Attachment { host_name, mountpoint: arguments.name("mountpoint")?, ..new };
            call.tx.insert(&attachment)?;
            attachment
        }
    };
    connecting::mark_attached(call, volume, attachment)?;
    Ok(Reply::accepted())
}

/// A writable connection that no writable attachment accounts for is the new attachment's
fn check_no_spare_writer(call: &Call, volume: &Volume) -> Result<()> {
    let connections = volume.connections(call.tx)?;
    let writable = connections.iter().filter(|it| it.attachment_id.is_none() && !it.is_read_only);
    let attachments = connecting::unconnected(call, volume)?;
    if writable.count() > attachments.iter().filter(|it| !it.is_read_only).count() {
        let problem = "has a writable connection, so it cannot be attached read-only. Terminate \
                       the connection, and initialize it again after os-attach";
        return Err(invalid_volume(volume, problem));
    }
    Ok(())
}

pub(super) fn begin_detaching(call: &Call, mut volume: Volume, _: Fields) -> Result<Reply> {
    // Nova begins a swap in this way.
    if volume.is_migrating() {
        return Ok(Reply::accepted());
    }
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
    connecting::check_may_detach(call, &volume, &volume.attachments(call.tx)?)?;
    connecting::detach(call, volume, Vec::new(), connections, |_, _| Ok(Reply::accepted()))
}

pub(super) fn detach(call: &Call, mut volume: Volume, arguments: Fields) -> Result<Reply> {
    // Nova repeats a detach that has timed out, which the node may have finished meanwhile.
    if call.caller.is_service
        && let Some(id) = arguments.name("attachment_id")?
        && call.tx.find::<Attachment>(&id)?.is_none()
    {
        return finish_closing(call, volume);
    }
    let attachments = chosen_attachments(call, &volume, arguments)?;
    connecting::check_may_detach(call, &volume, &attachments)?;
    if attachments.len() > 1 {
        return Err(invalid_volume(&volume, "has several attachments, so give an attachment_id"));
    }
    // With nothing to detach, it is the client that reserved the volume that gives up.
    if attachments.is_empty() {
        volume.follow_attachments(call.tx)?;
    }
    remove(call, volume, attachments)
}

/// Waits for the older interface's connections that an earlier request has begun to close
fn finish_closing(call: &Call, volume: Volume) -> Result<Reply> {
    let mut connections = volume.connections(call.tx)?;
    connections.retain(|it| it.attachment_id.is_none() && it.state == ConnectionState::Closing);
    connecting::detach(call, volume, Vec::new(), connections, |_, _| Ok(Reply::accepted()))
}

/// Also takes the volume out of an error status
pub(super) fn force_detach(call: &Call, mut volume: Volume, arguments: Fields) -> Result<Reply> {
    call.require(Role::Admin)?;
    let attachments = chosen_attachments(call, &volume, arguments)?;
    let is_awaiting = volume.awaits_another_client(call.tx)?;
    // An attachment that is named leaves alone, and another client's reservation stands.
    let must_rest =
        if is_awaiting { !arguments.is_set("attachment_id") } else { !attachments.is_empty() };
    if must_rest && Operation::of(call.tx, &volume.id)?.is_none() {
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
    let connections = connecting::forgotten(call, &volume, &attachments)?;
    connecting::detach(call, volume, attachments, connections, |_, _| Ok(Reply::accepted()))
}
