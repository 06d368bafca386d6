//! What the console's forms need to know of the arguments of queues and exchanges.

use std::collections::BTreeMap;

use arneb_core::{ArgumentGuide, QueueType, review_arguments};
use serde::Deserialize;

use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::request::{Json, reply};
use crate::table::Arguments;

#[derive(Deserialize)]
pub(super) struct Draft {
    /// A queue's type, or `exchange`
    #[serde(rename = "type")]
    kind: String,
    arguments: Arguments,
}

pub(super) async fn list(_: Caller) -> Result {
    let guides = QueueType::ALL.map(|kind| (kind.name(), ArgumentGuide::all_of(kind)));
    Ok(reply(&BTreeMap::from(guides)))
}

pub(super) async fn review(caller: Caller, Json(draft): Json<Draft>) -> Result {
    let kind = QueueType::parse(&draft.kind);
    if kind.is_none() && draft.kind != "exchange" {
        return Err(Error::bad("type must be classic, quorum, stream or exchange"));
    }
    Ok(caller
        .app
        .offload(move || reply(&review_arguments(kind, draft.arguments.0.as_table())))
        .await)
}
