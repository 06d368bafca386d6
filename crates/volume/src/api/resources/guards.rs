//! The conditions that several requests put on a volume.

use std::fmt::Display;

use crate::api::call::{Call, Owned};
use crate::api::fault::{Fault, Result};
use crate::model::{Group, Operation, Pool, Snapshot, Volume, VolumeStatus};

pub(super) fn invalid_volume(volume: &Volume, problem: impl Display) -> Fault {
    Fault::bad_request(format!("Invalid volume: Volume {} {problem}.", volume.id))
}

pub(super) fn status_among<S: PartialEq + Display>(
    kind: &str,
    id: &str,
    status: S,
    allowed: &[S],
) -> Result<()> {
    if allowed.contains(&status) {
        return Ok(());
    }
    let allowed = allowed.iter().map(S::to_string).collect::<Vec<_>>().join(" or ");
    Err(Fault::bad_request(format!(
        "Invalid {}: {kind} {id} status must be {allowed}, but current status is: {status}.",
        kind.to_lowercase()
    )))
}

pub(super) fn status(volume: &Volume, allowed: &[VolumeStatus]) -> Result<()> {
    not_migrating(volume)?;
    status_among(Volume::KIND, &volume.id, volume.status, allowed)
}

/// The same for an attach, which is how Nova fills the target of a migration
pub(super) fn status_to_attach(volume: &Volume, allowed: &[VolumeStatus]) -> Result<()> {
    match volume.target_of {
        Some(_) => status_among(Volume::KIND, &volume.id, volume.status, allowed),
        None => status(volume, allowed),
    }
}

pub(super) fn not_migrating(volume: &Volume) -> Result<()> {
    if volume.is_migrating() {
        Err(invalid_volume(volume, "must not be migrating"))
    } else {
        Ok(())
    }
}

pub(super) fn not_in_a_group(volume: &Volume) -> Result<()> {
    match &volume.group_id {
        Some(id) => {
            Err(invalid_volume(volume, format!("must not belong to a group, and is in {id}")))
        }
        None => Ok(()),
    }
}

pub(super) fn no_snapshots(call: &Call, volume: &Volume) -> Result<()> {
    match call.tx.exists::<Snapshot>("WHERE volume_id = ?1", &[&volume.id])? {
        true => Err(invalid_volume(volume, "must not have snapshots")),
        false => Ok(()),
    }
}

/// Returns the volume's pool. A volume that was never made can be reset to any status.
pub(super) fn pool(call: &Call, volume: &Volume) -> Result<Pool> {
    let pool = Pool::find(call.tx, volume.backend.as_deref().unwrap_or_default())?;
    pool.ok_or_else(|| invalid_volume(volume, "was never made on a backend"))
}

pub(super) fn not_frozen(pool: &Pool) -> Result<()> {
    if pool.service.is_frozen {
        return Err(Fault::bad_request("Invalid input received: The volume's backend is frozen."));
    }
    Ok(())
}

/// A volume or a snapshot must hold still while it is copied
pub(super) fn not_being_copied<R: Owned>(call: &Call, source: &R) -> Result<()> {
    if Operation::is_copying(call.tx, source.id())? {
        let (kind, id) = (R::KIND, source.id());
        return Err(Fault::bad_request(format!(
            "{kind} {id} is being copied; try again when that is done."
        )));
    }
    Ok(())
}

/// Checks that a snapshot or a clone of the volume would be whole
pub(super) fn can_be_copied(call: &Call, volume: &Volume) -> Result<()> {
    status(volume, &[VolumeStatus::Available, VolumeStatus::InUse])?;
    let pool = pool(call, volume)?;
    not_frozen(&pool)?;
    if !pool.stats.can_copy_attached && volume.is_attached(call.tx)? {
        let problem = "is attached, and its backend cannot copy it in one instant (the file system \
                       has no reflink), so the copy would be torn. Detach it first";
        return Err(invalid_volume(volume, problem));
    }
    Ok(())
}

/// Checks that the volume may be written from now on
pub(super) fn can_be_attached(call: &Call, volume: &Volume) -> Result<()> {
    if !volume.status.follows_attachments() || volume.is_migrating() && volume.target_of.is_none() {
        return status(volume, &[VolumeStatus::Available, VolumeStatus::InUse]);
    } else if let Some(id) = &volume.group_id
        && Group::is_being_copied(call.tx, id)?
    {
        return Err(invalid_volume(
            volume,
            "is in a group that is being copied; try again when that is done",
        ));
    }
    if pool(call, volume)?.stats.can_copy_attached {
        Ok(())
    } else {
        not_being_copied(call, volume)
    }
}
