//! The one transaction of an import.

use super::Error;
use super::catalog::{Catalog, Limit};
use super::storage::Pools;
use super::volumes::Holdings;
use crate::db::{Result, Tx};
use crate::model::quota::Owner;
use crate::model::{Program, Service, VolumeType, ledger};

pub(super) fn write(
    tx: &Tx,
    catalog: &Catalog,
    holdings: &Holdings,
    pools: Pools,
) -> Result<(), Error> {
    let anything = "SELECT id FROM volumes UNION ALL SELECT id FROM backups UNION ALL SELECT id FROM qos_specs \
                    UNION ALL SELECT id FROM group_types UNION ALL SELECT id FROM default_types \
                    UNION ALL SELECT owner FROM quota_limits UNION ALL SELECT id FROM volume_types WHERE id <> ?1 LIMIT 1";
    if !tx.rows(anything, &[&VolumeType::DEFAULT_ID])?.is_empty() {
        return Err(Error::NotEmpty);
    }
    write_catalog(tx, catalog)?;
    write_pools(tx, pools)?;
    tx.insert_all(&holdings.groups)?;
    tx.insert_all(&holdings.group_snapshots)?;
    tx.insert_all(&holdings.volumes)?;
    tx.insert_all(&holdings.snapshots)?;
    tx.insert_all(&holdings.attachments)?;
    tx.insert_all(&holdings.connections)?;
    tx.insert_all(&holdings.transfers)?;
    tx.insert_all(&holdings.backups)?;
    Ok(ledger::recount(tx)?)
}

fn write_catalog(tx: &Tx, catalog: &Catalog) -> Result<()> {
    if catalog.types.iter().any(|it| it.name == VolumeType::DEFAULT_NAME) {
        tx.delete::<VolumeType>(VolumeType::DEFAULT_ID)?;
    }
    tx.insert_all(&catalog.qos_specs)?;
    tx.insert_all(&catalog.types)?;
    tx.insert_all(&catalog.encryptions)?;
    tx.insert_all(&catalog.default_types)?;
    tx.insert_all(&catalog.group_types)?;
    for (type_id, project_id) in &catalog.access {
        tx.execute(
            "INSERT INTO type_access VALUES (?1, ?2) ON CONFLICT DO NOTHING",
            &[type_id, project_id],
        )?;
    }
    for Limit { is_class, owner, resource, type_id, value } in &catalog.limits {
        let owner = if *is_class { Owner::Class(owner) } else { Owner::Project(owner) };
        owner.set(tx, *resource, type_id, *value)?;
    }
    Ok(())
}

/// Each is down until its node starts, which must then find the storage that was checked
fn write_pools(tx: &Tx, Pools(pools): Pools) -> Result<()> {
    for (name, pool) in pools {
        Service::register(tx, Program::Node, &name, &pool.zone, pool.stats)?;
        let sql = "UPDATE services SET is_stopped = 1, is_disabled = ?1, disabled_reason = ?2 WHERE host = ?3";
        tx.execute(sql, &[&pool.disabled.is_some(), &pool.disabled.flatten(), &name])?;
    }
    Ok(())
}
