//! `/attachments`, the interface that Nova uses.

use hyper::StatusCode;
use serde_json::{Value, json};

use super::{connecting, guards, volume_actions};
use crate::api::auth::Role;
use crate::api::call::{Call, Owned, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::Fields;
use crate::api::listing::{Listing, in_scope};
use crate::driver::ConnectionInfo;
use crate::model::AttachmentStatus::{Attached, Attaching, Reserved};
use crate::model::{Attachment, Volume, VolumeStatus};

pub(super) const LISTING: Listing<Attachment> = Listing {
    collection: "attachments",
    sort_keys: &[("status", "status"), ("volume_id", "volume_id")],
    text_filters: &[
        ("volume_id", "volume_id"),
        ("instance_id", "instance_id"),
        ("status", "status"),
        ("attach_status", "status"),
    ],
    filter: |_, _, _, _| Ok(false),
};

pub(in crate::api) fn create(call: &Call) -> Result<Reply> {
    let fields = call.fields("attachment")?;
    let mut volume: Volume = call.find(&fields.required("volume_uuid", Fields::name)?)?;
    if call.version < 54 && fields.is_set("mode") {
        return Err(Fault::bad_request("The field mode needs API version 3.54."));
    }
    if !volume.is_multiattach && volume.attachments(call.tx)?.is_empty() {
        // The older interface holds a volume by its status alone.
        guards::status_to_attach(&volume, &[VolumeStatus::Available])?;
    }
    let attachment = connecting::new_attachment(
        call,
        &volume,
        fields.uuid("instance_uuid")?,
        fields.name("mode")?,
    )?;
    call.tx.insert(&attachment)?;
    volume.follow_attachments(call.tx)?;
    if !fields.is_set("connector") {
        return show(call, &attachment.id);
    }
    connect(call, &volume, attachment, fields.object("connector")?, true)
}

pub(in crate::api) fn update(call: &Call, id: &str) -> Result<Reply> {
    let attachment: Attachment = call.find(id)?;
    let connector = call.fields("attachment")?.object("connector")?;
    if connector.keys().next().is_none() {
        return Err(Fault::bad_request("The connector must not be empty."));
    }
    check_not_detaching(&attachment)?;
    connect(call, &call.tx.get(&attachment.volume_id)?, attachment, connector, false)
}

fn connect(
    call: &Call,
    volume: &Volume,
    mut attachment: Attachment,
    connector: Fields,
    is_new: bool,
) -> Result<Reply> {
    attachment.host_name = connector.name("host")?;
    attachment.mountpoint = connector.name("mountpoint")?;
    call.tx.update(&attachment)?;
    let id = attachment.id.clone();
    connecting::connect(call, volume, Some(&attachment), connector, move |call, outcome| {
        let Err(fault) = outcome else { return show(call, &id) };
        // Its client has never heard of it, and so would never delete it.
        if is_new && let Some(attachment) = call.tx.find::<Attachment>(&id)? {
            call.tx.delete::<Attachment>(&id)?;
            call.tx.get::<Volume>(&attachment.volume_id)?.follow_attachments(call.tx)?;
        }
        Ok(fault.into())
    })
}

pub(in crate::api) fn complete(call: &Call, id: &str) -> Result<Reply> {
    call.since(44)?;
    let (action, _) = call.action()?;
    if action != "os-complete" {
        return Err(volume_actions::unknown_action(action));
    }
    let attachment: Attachment = call.find(id)?;
    check_not_detaching(&attachment)?;
    connecting::mark_attached(call, call.tx.get(&attachment.volume_id)?, attachment)?;
    Ok(Reply::empty(StatusCode::NO_CONTENT))
}

pub(in crate::api) fn delete(call: &Call, id: &str) -> Result<Reply> {
    let attachment: Attachment = call.find(id)?;
    let volume = call.tx.get(&attachment.volume_id)?;
    let leaving = vec![attachment];
    connecting::check_may_detach(call, &volume, &leaving)?;
    let forgotten = connecting::forgotten(call, &volume, &leaving)?;
    connecting::detach(call, volume, leaving, forgotten, |call, volume| {
        let remaining: Value = volume.attachments(call.tx)?.iter().map(brief_view).collect();
        Ok(Reply::ok(json!({"attachments": remaining})))
    })
}

pub(in crate::api) fn show(call: &Call, id: &str) -> Result<Reply> {
    Ok(Reply::ok(json!({"attachment": view(call, &call.find(id)?)?})))
}

pub(in crate::api) fn list(call: &Call, in_detail: bool) -> Result<Reply> {
    let listed = LISTING.page(call, in_scope(call)?)?;
    listed.reply(
        |attachment| if in_detail { view(call, attachment) } else { Ok(brief_view(attachment)) },
    )
}

fn check_not_detaching(Attachment { id, status, .. }: &Attachment) -> Result<()> {
    guards::status_among(Attachment::KIND, id, *status, &[Reserved, Attaching, Attached])
}

fn brief_view(attachment: &Attachment) -> Value {
    json!({
        "id": attachment.id,
        "status": attachment.status,
        "instance": attachment.instance_id,
        "volume_id": attachment.volume_id,
    })
}

fn view(call: &Call, attachment: &Attachment) -> Result<Value> {
    let mut view = brief_view(attachment);
    view["attached_at"] = attachment.attached_at.map_or(json!(""), |time| json!(time));
    view["detached_at"] = json!("");
    view["attach_mode"] = json!(if attachment.is_read_only { "ro" } else { "rw" });
    view["connection_info"] = match attachment.connection(call.tx)?.and_then(|it| it.info) {
        // Its secret would let a reader write.
        Some(ConnectionInfo { driver_volume_type, data: Value::Object(mut data) })
            if call.caller.role >= Role::Member =>
        {
            data.insert("driver_volume_type".into(), driver_volume_type.into());
            data.insert("attachment_id".into(), attachment.id.as_str().into());
            data.into()
        }
        _ => json!({}),
    };
    Ok(view)
}
