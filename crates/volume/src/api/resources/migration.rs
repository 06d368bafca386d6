//! Retypes, and migrations. [`model::migration`](crate::model) describes how a volume moves.

use serde_json::json;

use super::guards::{self, invalid_volume};
use super::{quotas, services, types};
use crate::api::auth::Role;
use crate::api::call::{Call, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::{Fields, invalid};
use crate::model::VolumeStatus::{self, Available, InUse};
use crate::model::{
    Encryption, Group, MigrationStatus, Operation, Pool, QosSpecs, Task, Usage, Volume, VolumeType,
};
use crate::scheduler::{self, Demand};

/// Where a volume may move, and how
struct Plan {
    /// It goes to the best of these that is in `zone`
    pools: Vec<Pool>,
    zone: Option<String>,
    /// What it has meanwhile
    status: VolumeStatus,
    /// Even within one storage
    must_copy: bool,
}

/// It is done by the time of the answer, unless bytes must move
pub(super) fn retype(call: &Call, mut volume: Volume, arguments: Fields) -> Result<Reply> {
    let new_type = types::find_by_name_or_id(call, &arguments.required("new_type", Fields::name)?)?;
    let may_move = match arguments.name("migration_policy")?.as_deref() {
        None | Some("never") => false,
        Some("on-demand") => true,
        Some(_) => return Err(invalid("migration_policy", "never or on-demand")),
    };
    guards::status(&volume, &[Available, InUse])?;
    check_may_become(call, &volume, &new_type)?;
    let usage = Usage { volumes: 1, gigabytes: volume.size, ..Usage::default() };
    quotas::admit_to_type(call, &volume.project_id, &new_type, usage)?;

    match scheduler::mismatch(&new_type, &guards::pool(call, &volume)?) {
        None => {
            (volume.is_multiattach, volume.type_id) = (new_type.is_multiattach(), new_type.id);
            volume.save(call.tx)?;
            call.outbox.volume_event(&call.context, "retype", &volume);
            Ok(Reply::accepted())
        }
        Some(refusal) if !may_move => Err(invalid_volume(
            &volume,
            format!(
                "needs a migration for that type, and the migration_policy is never: its pool was turned away by {refusal}"
            ),
        )),
        Some(_) => {
            let zone = volume.zone.clone().filter(|zone| new_type.allows_zone(zone));
            let (pools, status) = (Pool::all(call.tx)?, VolumeStatus::Retyping);
            begin(call, volume, &new_type, Plan { pools, zone, status, must_copy: false })
        }
    }
}

fn check_may_become(call: &Call, volume: &Volume, new_type: &VolumeType) -> Result<()> {
    let is_attached = volume.is_attached(call.tx)?;
    let limits = |volume_type| QosSpecs::for_hypervisor(call.tx, volume_type, volume.size);
    let group = volume.group_id.as_ref().map(|id| call.tx.get::<Group>(id)).transpose()?;
    let problem = if new_type.id == volume.type_id {
        "has that type already"
    } else if group.is_some_and(|it| !it.volume_type_ids.0.contains(&new_type.id)) {
        "is in a group that lacks that type"
    } else if is_attached && new_type.is_multiattach() != volume.is_multiattach {
        "must be detached for multiattach to change"
    } else if is_attached && limits(new_type)? != limits(&call.tx.get(&volume.type_id)?)? {
        "must be detached for its front-end QoS specs to change"
    } else if call.tx.find::<Encryption>(&new_type.id)?.is_some()
        != volume.encryption_key_id.is_some()
    {
        return Err(Fault::unsupported("a retype that adds or removes encryption"));
    } else {
        return Ok(());
    };
    Err(invalid_volume(volume, problem))
}

pub(super) fn migrate(call: &Call, volume: Volume, arguments: Fields) -> Result<Reply> {
    call.require(Role::Admin)?;
    arguments.allow_only(&["host", "cluster", "force_host_copy", "lock_volume"])?;
    let pool = services::named_pool(call, arguments.name("host")?, arguments.name("cluster")?)?;
    guards::status(&volume, &[Available, InUse])?;
    if volume.backend.as_ref() == Some(&pool.service.host) {
        return Err(invalid_volume(&volume, "is on that host already"));
    }
    let locks = arguments.flag("lock_volume")?.unwrap_or(false) && volume.status == Available;
    let status = if locks { VolumeStatus::Maintenance } else { volume.status };
    let volume_type = call.tx.get(&volume.type_id)?;
    let must_copy = arguments.flag("force_host_copy")?.unwrap_or(false);
    begin(call, volume, &volume_type, Plan { pools: vec![pool], zone: None, status, must_copy })
}

fn begin(call: &Call, mut volume: Volume, new_type: &VolumeType, plan: Plan) -> Result<Reply> {
    guards::not_in_a_group(&volume)?;
    guards::no_snapshots(call, &volume)?;
    guards::not_being_copied(call, &volume)?;
    let from = guards::pool(call, &volume)?;
    guards::not_frozen(&from)?;
    let to = Demand::new(volume.size, new_type, plan.zone.as_deref()).choose(&plan.pools).map_err(
        |refusals| {
            Fault::bad_request(format!(
                "No valid backend was found. {}",
                scheduler::explain(&refusals)
            ))
        },
    )?;
    if to.stats.is_shared && to.stats.storage_id == from.stats.storage_id && !plan.must_copy {
        return hand_over(call, volume, new_type, to);
    }

    let task = Task::MigrateVolume { server_id: server_to_swap(call, &volume)? };
    let target = Volume {
        name: volume.name.clone(),
        zone: Some(to.service.zone.clone()),
        backend: Some(to.service.host.clone()),
        claimed_gib: volume.size,
        is_bootable: volume.is_bootable,
        image_metadata: volume.image_metadata.clone(),
        migration_status: Some(MigrationStatus::Migrating),
        target_of: Some(volume.id.clone()),
        encryption_key_id: volume.encryption_key_id.clone(),
        ..Volume::new(&volume.project_id, &volume.user_id, volume.size, new_type)
    };
    call.tx.insert(&target)?;
    volume.migration_status = Some(MigrationStatus::Migrating);
    volume.save_as(call.tx, plan.status)?;
    call.outbox.begin(call.tx, Operation::on_volume(task, &target, &call.context), &target)?;
    Ok(Reply::accepted())
}

/// Between two backends on one storage nothing moves, and clients go on as they were
fn hand_over(call: &Call, mut volume: Volume, new_type: &VolumeType, to: &Pool) -> Result<Reply> {
    let step = if volume.type_id == new_type.id { "migrate.end" } else { "retype" };
    call.tx.execute(
        "UPDATE connections SET backend = ?1 WHERE volume_id = ?2",
        &[&to.service.host, &volume.id],
    )?;
    (volume.backend, volume.zone) = (Some(to.service.host.clone()), Some(to.service.zone.clone()));
    (volume.is_multiattach, volume.type_id) = (new_type.is_multiattach(), new_type.id.clone());
    volume.migration_status = Some(MigrationStatus::Success);
    volume.save(call.tx)?;
    call.outbox.volume_event(&call.context, step, &volume);
    Ok(Reply::accepted())
}

/// Returns the server that has the volume. Only its hypervisor can copy it while it is written.
fn server_to_swap(call: &Call, volume: &Volume) -> Result<Option<String>> {
    if !volume.is_attached(call.tx)? {
        return Ok(None);
    }
    let problem = match &volume.attachments(call.tx)?[..] {
        _ if volume.encryption_key_id.is_some() => {
            "is encrypted, and Nova cannot swap such a volume"
        }
        _ if volume.is_read_only() => "is read-only, and Nova cannot swap such a volume",
        _ if !call.settings.peers.knows_nova() => "is attached, and the service knows of no Nova",
        [only] if only.instance_id.is_some() && !only.is_read_only => {
            return Ok(only.instance_id.clone());
        }
        _ => "is not attached to exactly one server, for writing",
    };
    Err(invalid_volume(volume, format!("{problem}. Detach it to migrate it")))
}

/// Nova says that a swap has ended
pub(super) fn complete(call: &Call, mut volume: Volume, arguments: Fields) -> Result<Reply> {
    call.require(Role::Admin)?;
    let target_id = arguments.required("new_volume", Fields::uuid)?;
    let target = volume.migration_target(call.tx)?.filter(|it| it.id == target_id);
    let target = target
        .ok_or_else(|| invalid_volume(&volume, format!("is not migrating to {target_id}")))?;
    if arguments.flag("error")?.unwrap_or(false) {
        volume.abandon_migration(call.tx, &call.context)?;
    } else if target.is_attached(call.tx)? {
        call.outbox.finish_migration(call.tx, &mut volume, target, &call.context)?;
    } else {
        return Err(invalid_volume(
            &target,
            "is not attached, so no server has been swapped to it",
        ));
    }
    Ok(Reply::ok(json!({"save_volume_id": volume.id})))
}
