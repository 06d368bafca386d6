//! Choosing a pool and claiming space in it. Both happen in one write, so that no other scheduler
//! can claim the same space in between.

use std::time::Duration;

use arneb_rpc::Timestamp;
use tracing::warn;

use super::filters::{Demand, Refusal};
use crate::db::{Result, Tx};
use crate::model::backup::ReachableStore;
use crate::model::{
    Message, Operation, Pool, Snapshot, SnapshotStatus, Task, Volume, VolumeStatus,
};
use crate::outbox::Outbox;

/// How long a request waits for a node that may be just about to start
const PATIENCE: Duration = Duration::from_secs(20);

pub(super) struct Placing<'a> {
    pub(super) tx: &'a Tx<'a>,
    pub(super) outbox: &'a Outbox,
    pub(super) scheduler_started_at: Timestamp,
}

impl Placing<'_> {
    /// Hands an operation to a node, fails it, or leaves it for a later sweep
    pub(super) fn place(&self, mut operation: Operation) -> Result<()> {
        let tx = self.tx;
        let mut volume: Volume = tx.get(&operation.volume_id)?;
        let snapshot: Option<Snapshot> =
            operation.is_on_snapshot().then(|| tx.get(&operation.resource_id)).transpose()?;
        let volume_type = &tx.get(&volume.type_id)?;
        let whole = Demand::new(volume.size, volume_type, volume.zone.as_deref());
        let demand = match &operation.task {
            Task::CreateVolume { tried, hints, .. } => Demand { tried, hints, ..whole },
            Task::ExtendVolume { new_size } => Demand { gib: new_size - volume.size, ..whole },
            _ => whole,
        };
        // A copy or an extension stays with its source, and so has a backend already.
        let mut pools = match &volume.backend {
            Some(backend) => Vec::from_iter(Pool::find(tx, backend)?),
            None => Pool::all(tx)?,
        };
        if let Some(id) = operation.backup_id() {
            let stores = ReachableStore::holding(tx, &tx.get(id)?)?;
            pools.retain(|pool| stores.iter().any(|store| store.backend == pool.service.host));
        }
        let service = match demand.choose(&pools) {
            Ok(pool) => &pool.service,
            Err(refusals) if self.may_wait(&operation, &refusals) => return Ok(()),
            Err(refusals) => return self.fail(&operation, volume, snapshot, &explain(&refusals)),
        };

        if let Some(mut snapshot) = snapshot {
            snapshot.claimed_gib = demand.gib;
            snapshot.save(tx)?;
        } else {
            volume.claimed_gib = volume.new_size.unwrap_or(volume.size);
            volume.backend = Some(service.host.clone());
            volume.save(tx)?;
        }
        operation.hand_to(tx, Some(&service.host))?;
        self.outbox.nudge(tx, operation, &volume)
    }

    fn may_wait(&self, operation: &Operation, refusals: &[(&Pool, Refusal)]) -> bool {
        let lacks_a_node =
            refusals.is_empty() || refusals.iter().any(|(_, it)| *it == Refusal::Down);
        let waiting_since = operation.begun_at.max(self.scheduler_started_at);
        lacks_a_node && Timestamp::now().0 < waiting_since.0 + PATIENCE
    }

    fn fail(
        &self,
        operation: &Operation,
        mut volume: Volume,
        snapshot: Option<Snapshot>,
        reasons: &str,
    ) -> Result<()> {
        let tx = self.tx;
        let method = if let Some(mut snapshot) = snapshot {
            snapshot.save_as(tx, SnapshotStatus::Error)?;
            "create_snapshot"
        } else if let Task::ExtendVolume { .. } = operation.task {
            volume.drop_extension();
            volume.save_at_rest(tx)?;
            "extend_volume"
        } else {
            volume.backend = None;
            volume.save_as(tx, VolumeStatus::Error)?;
            "create_volume"
        };
        warn!(method, id = operation.resource_id, reasons, "no pool fits");
        self.outbox.scheduler_error(operation, method, reasons);
        operation.abandon_backup(tx, "No backend could take the new volume.")?;
        tx.insert(&Message::unplaced(operation, &volume.project_id, reasons))?;
        tx.delete::<Operation>(&operation.id)
    }
}

pub(crate) fn explain(refusals: &[(&Pool, Refusal)]) -> String {
    if refusals.is_empty() {
        return "No volume node has started.".into();
    }
    let sentences =
        refusals.iter().map(|(pool, why)| format!("{} was turned away by {why}.", pool.name()));
    sentences.collect::<Vec<_>>().join(" ")
}
