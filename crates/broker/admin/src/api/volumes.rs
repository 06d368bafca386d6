//! The state of a volume service that runs in the broker's process.

use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::request::reply;

pub(super) async fn get(caller: Caller) -> Result {
    caller.require_monitor()?;
    let report = caller.app.deployment().volumes.ok_or(Error::NotFound)?;
    Ok(reply(&report().await.map_err(Error::Unavailable)?))
}
