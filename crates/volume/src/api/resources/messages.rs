//! User messages, which say why a step in the background failed.

use arneb_rpc::Timestamp;
use hyper::StatusCode;
use serde_json::{Value, json};

use crate::api::call::{Call, Reply};
use crate::api::fault::Result;
use crate::api::listing::{Listing, in_scope};
use crate::model::Message;

const LEVEL: &str = "ERROR";

pub(super) const LISTING: Listing<Message> = Listing {
    collection: "messages",
    sort_keys: &[("event_id", "event_id"), ("resource_uuid", "resource_id")],
    text_filters: &[
        ("resource_uuid", "resource_id"),
        ("resource_type", "resource_type"),
        ("event_id", "event_id"),
        ("request_id", "request_id"),
    ],
    filter: |_, selection, key, value| {
        selection.only_if(value == LEVEL);
        Ok(key == "message_level")
    },
};

pub(in crate::api) fn list(call: &Call) -> Result<Reply> {
    LISTING.page(call, in_scope(call)?)?.reply(|message| Ok(view(call, message)))
}

pub(in crate::api) fn show(call: &Call, id: &str) -> Result<Reply> {
    Ok(Reply::ok(json!({"message": view(call, &call.find(id)?)})))
}

pub(in crate::api) fn delete(call: &Call, id: &str) -> Result<Reply> {
    call.find::<Message>(id)?;
    call.tx.delete::<Message>(id)?;
    Ok(Reply::empty(StatusCode::NO_CONTENT))
}

fn view(call: &Call, message: &Message) -> Value {
    json!({
        "id": message.id,
        "event_id": message.event_id,
        "user_message": message.text,
        "message_level": LEVEL,
        "resource_type": message.resource_type,
        "resource_uuid": message.resource_id,
        "request_id": message.request_id,
        "created_at": message.created_at,
        "guaranteed_until": Timestamp(message.created_at.0 + Message::LIFETIME),
        "links": call.links("messages", &message.id),
    })
}
