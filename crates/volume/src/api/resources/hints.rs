//! Scheduler hints, which put a new volume on the backend of others or keep it off theirs.

use crate::api::call::Call;
use crate::api::fault::{Fault, Result};
use crate::api::fields::Fields;
use crate::model::{Hints, Volume};

use super::guards;

const KEY: &str = "OS-SCH-HNT:scheduler_hints";

pub(super) fn read(call: &Call) -> Result<Hints> {
    let Some(hints) = Fields::lenient(&call.body).get(KEY) else { return Ok(Hints::default()) };
    let hints = Fields::of(KEY, hints)?;
    if let Some(name) =
        hints.keys().find(|&key| hints.is_set(key) && key != "same_host" && key != "different_host")
    {
        return Err(Fault::unsupported(&format!("the scheduler hint {name}")));
    }
    let backends = |key| -> Result<Vec<_>> {
        let backend = |id: &String| Ok(guards::pool(call, &call.find::<Volume>(id)?)?.service.host);
        hints.list(key)?.iter().map(backend).collect()
    };
    Ok(Hints { wanted: backends("same_host")?, unwanted: backends("different_host")? })
}
