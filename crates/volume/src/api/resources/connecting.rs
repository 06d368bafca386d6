//! The steps that the two attachment interfaces share.
//!
//! The API only marks a connection as opening or closing, and then calls the node. If that call is
//! lost, the node finds the mark by itself.

use arneb_rpc::Timestamp;

use super::guards::{self, invalid_volume};
use crate::api::call::{Call, Errand, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::{Fields, invalid};
use crate::api::questions::{Answer, Question};
use crate::driver::{ConnectionInfo, Connector};
use crate::model::{
    Attachment, AttachmentStatus, Connection, ConnectionState, Message, Volume, new_id,
};

/// For each volume, of attachments and of connections
const COUNT_MAX: usize = 256;

/// Checks that the volume can take one more attachment, and returns it unsaved
pub(super) fn new_attachment(
    call: &Call,
    volume: &Volume,
    instance_id: Option<String>,
    mode: Option<String>,
) -> Result<Attachment> {
    guards::can_be_attached(call, volume)?;
    let others = volume.attachments(call.tx)?;
    // During a live migration, one instance is attached on two hosts.
    let is_same_instance =
        |other: &Attachment| instance_id.is_some() && other.instance_id == instance_id;
    if !volume.is_multiattach && !others.iter().all(is_same_instance) {
        return Err(invalid_volume(
            volume,
            "is already attached, and its type does not allow multiattach",
        ));
    }
    check_count(others.len())?;
    let is_read_only = match mode.as_deref() {
        Some("ro") => true,
        Some("rw") if volume.is_read_only() => return Err(invalid_volume(volume, "is read-only")),
        None | Some("rw" | "null") => volume.is_read_only(),
        Some(_) => return Err(invalid("mode", "rw or ro")),
    };
    Ok(Attachment {
        id: new_id(),
        volume_id: volume.id.clone(),
        project_id: volume.project_id.clone(),
        instance_id,
        host_name: None,
        mountpoint: None,
        status: AttachmentStatus::Reserved,
        is_read_only,
        created_at: Timestamp::now(),
        attached_at: None,
    })
}

pub(super) fn mark_attached(call: &Call, mut volume: Volume, attachment: Attachment) -> Result<()> {
    call.outbox.volume_event(&call.context, "attach.start", &volume);
    let attached_at = attachment.attached_at.or(Some(Timestamp::now()));
    call.tx.update(&Attachment {
        status: AttachmentStatus::Attached,
        attached_at,
        ..attachment
    })?;
    volume.follow_attachments(call.tx)?;
    call.outbox.volume_event(&call.context, "attach.end", &volume);
    Ok(())
}

/// What tells one client from another in the older interface
pub(super) fn initiator(connector: Fields) -> Result<Option<String>> {
    Ok(connector.name("initiator")?.or(connector.name("host")?))
}

/// Returns the attachments that have no connection of their own, as the older interface makes them
pub(super) fn unconnected(call: &Call, volume: &Volume) -> Result<Vec<Attachment>> {
    let (mut attachments, connections) =
        (volume.attachments(call.tx)?, volume.connections(call.tx)?);
    attachments.retain(|it| {
        it.status == AttachmentStatus::Attached
            && connections.iter().all(|other| other.attachment_id.as_ref() != Some(&it.id))
    });
    Ok(attachments)
}

/// Whether every attachment that this connector could belong to is read-only
fn is_for_a_reader(call: &Call, volume: &Volume, connector: Fields) -> Result<bool> {
    let (mut owners, host) = (unconnected(call, volume)?, connector.name("host")?);
    if host.is_some() && owners.iter().any(|it| it.host_name == host) {
        owners.retain(|it| it.host_name == host);
    } else if volume.awaits_another_client(call.tx)? {
        return Ok(false);
    }
    Ok(!owners.is_empty() && owners.iter().all(|it| it.is_read_only))
}

/// Opens the attachment's connection, or without an attachment the connector's, unless it is open.
/// `then` is told how to reach the volume, or else why that could not be arranged.
pub(super) fn connect(
    call: &Call,
    volume: &Volume,
    attachment: Option<&Attachment>,
    connector: Fields,
    then: impl FnOnce(&Call, Result<ConnectionInfo>) -> Result<Reply> + Send + 'static,
) -> Result<Reply> {
    guards::can_be_attached(call, volume)?;
    let wanted = Connection {
        id: new_id(),
        volume_id: volume.id.clone(),
        backend: guards::pool(call, volume)?.service.host,
        attachment_id: attachment.map(|it| it.id.clone()),
        initiator: initiator(connector)?,
        connector: Connector {
            host: connector.name("host")?,
            ip: connector.name("ip")?,
            initiator: connector.name("initiator")?,
        },
        secret: uuid::Uuid::new_v4().simple().to_string(),
        is_read_only: match attachment {
            Some(attachment) => attachment.is_read_only,
            None => volume.is_read_only() || is_for_a_reader(call, volume, connector)?,
        },
        state: ConnectionState::Opening,
        info: None,
    };
    let others = volume.connections(call.tx)?;
    let known = others.iter().find(|other| {
        other.attachment_id == wanted.attachment_id
            && (attachment.is_some() || other.initiator == wanted.initiator)
    });
    let Connection { id, backend, volume_id, .. } = match known {
        Some(known) if known.state == ConnectionState::Closing => {
            return Err(invalid_volume(volume, "is still being disconnected; try again shortly"));
        }
        Some(known) => known.clone(),
        None => {
            check_count(others.len())?;
            call.tx.insert(&wanted)?;
            wanted
        }
    };
    let (connection_ids, pending) = (vec![id.clone()], ConnectionState::Opening);
    let then = Box::new(move |call: &Call| {
        match call.tx.find::<Connection>(&id)? {
            Some(Connection { state: ConnectionState::Open, info: Some(info), .. }) => {
                return then(call, Ok(info));
            }
            Some(connection) => connection.close(call.tx)?,
            None => {}
        }
        let fault = match call.tx.find::<Message>(&id)? {
            Some(refusal) => Fault::bad_request(refusal.text),
            None => Fault::unavailable("The volume's node did not export it; the logs say why."),
        };
        then(call, Err(fault))
    });
    Ok(Reply::after(Errand { backend, volume_id, connection_ids, pending }, then))
}

/// Refuses to let a user take a volume from an instance behind Nova's back (CVE-2023-2088)
///
/// The instance's host would keep the device, which could then reach another volume or share this
/// one with a second writer. `named` holds the attachments that the request could mean.
pub(super) fn check_may_detach(call: &Call, volume: &Volume, named: &[Attachment]) -> Result<()> {
    let problem = match named {
        _ if call.caller.is_service => return Ok(()),
        [] => return Ok(()),
        [attachment] => match &attachment.instance_id {
            Some(instance) if is_connected(call, volume, attachment)? => {
                if has_let_go(call, instance, attachment)? {
                    return Ok(());
                }
                format!("is in use by the instance {instance}")
            }
            _ => return Ok(()),
        },
        _ => "has several attachments, and the request names none of them".into(),
    };
    Err(Fault::conflict(format!(
        "Volume {} {problem}. Detach it from an instance with the Compute API; Nova must be \
         configured to send its service token.",
        volume.id
    )))
}

/// Whether Nova says that the server is gone, lacks the volume, or holds it by another attachment
fn has_let_go(call: &Call, server: &str, attachment: &Attachment) -> Result<bool> {
    match call.answer.get() {
        Some(Answer::Attachment { server_id, attachment_id }) if server_id == server => {
            Ok(attachment_id.as_ref() != Some(&attachment.id))
        }
        _ if !call.settings.peers.knows_nova() => Ok(false),
        _ => {
            let (server_id, volume_id) = (server.into(), attachment.volume_id.clone());
            Err(Question::Attachment { server_id, volume_id }.into())
        }
    }
}

/// An attachment of the older interface may be using any of that interface's connections
fn is_connected(call: &Call, volume: &Volume, attachment: &Attachment) -> Result<bool> {
    let connections = match attachment.connection(call.tx)? {
        Some(own) => vec![own],
        None if attachment.status == AttachmentStatus::Attached => {
            let all = volume.connections(call.tx)?.into_iter();
            all.filter(|it| it.attachment_id.is_none()).collect()
        }
        None => Vec::new(),
    };
    Ok(connections.iter().any(|it| it.state == ConnectionState::Open))
}

/// Returns the older interface's connections, if nobody is left to use them once `leaving` are gone
pub(super) fn forgotten(
    call: &Call,
    volume: &Volume,
    leaving: &[Attachment],
) -> Result<Vec<Connection>> {
    let stays = |it: &Attachment| {
        it.status != AttachmentStatus::Detaching && leaving.iter().all(|other| other.id != it.id)
    };
    if volume.attachments(call.tx)?.iter().any(stays) || volume.awaits_another_client(call.tx)? {
        return Ok(Vec::new());
    }
    Ok(volume.connections(call.tx)?.into_iter().filter(|it| it.attachment_id.is_none()).collect())
}

/// Removes attachments with their connections, and closes further connections. `then` runs once
/// access has been cut off.
pub(super) fn detach(
    call: &Call,
    mut volume: Volume,
    attachments: Vec<Attachment>,
    mut connections: Vec<Connection>,
    then: fn(&Call, &Volume) -> Result<Reply>,
) -> Result<Reply> {
    let is_detach = !attachments.is_empty();
    let is_awaiting = volume.awaits_another_client(call.tx)?;
    for attachment in attachments {
        if let Some(connection) = attachment.connection(call.tx)? {
            connections.push(connection);
            call.tx.update(&Attachment { status: AttachmentStatus::Detaching, ..attachment })?;
        } else {
            call.tx.delete::<Attachment>(&attachment.id)?;
        }
    }
    if is_detach {
        call.outbox.volume_event(&call.context, "detach.start", &volume);
        if !is_awaiting {
            volume.follow_attachments(call.tx)?;
        }
    }
    let finish = move |call: &Call, volume: &Volume| {
        if is_detach {
            call.outbox.volume_event(&call.context, "detach.end", volume);
        }
        then(call, volume)
    };
    let Some(backend) = connections.first().map(|it| it.backend.clone()) else {
        return finish(call, &volume);
    };
    let errand = Errand {
        backend,
        volume_id: volume.id.clone(),
        connection_ids: connections.iter().map(|it| it.id.clone()).collect(),
        pending: ConnectionState::Closing,
    };
    connections.into_iter().try_for_each(|connection| connection.close(call.tx))?;
    Ok(Reply::after(
        errand.clone(),
        Box::new(move |call| {
            if !errand.is_done(call.tx)? {
                return Err(Fault::detach_unfinished());
            }
            finish(call, &call.tx.find(&volume.id)?.unwrap_or(volume))
        }),
    ))
}

fn check_count(count: usize) -> Result<()> {
    if count >= COUNT_MAX {
        return Err(Fault::over_limit(format!(
            "A volume can have at most {COUNT_MAX} attachments."
        )));
    }
    Ok(())
}
