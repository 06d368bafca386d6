//! A node's step of an operation: what it asks of the driver, and what it then writes down.

use tracing::{debug, error};

use super::backups::{self, BackupWork};
use super::images::ImageWork;
use super::locks::Key;
use super::migration;
use crate::db::{Result, Tx};
use crate::driver::{self, Disk, Driver, Export, Progress};
use crate::model::{
    FollowUp, Message, Operation, Pool, ServerEvent, Snapshot, SnapshotStatus, Task, Volume,
    VolumeStatus,
};
use crate::outbox::Outbox;

const CREATE_ATTEMPTS_MAX: usize = 3;

pub(super) struct Job {
    pub(super) operation: Operation,
    pub(super) volume: Volume,
    /// The one that the operation is on, or those that go with a deleted volume
    snapshots: Vec<Snapshot>,
    /// The snapshot that a new volume is made from, unless that has been deleted by force
    origin: Option<Snapshot>,
    /// That snapshot's volume, or the volume that is cloned or migrated
    source: Option<Volume>,
    has_snapshots: bool,
    /// Those that a forced delete cuts off, or that must learn of an extension
    exports: Vec<Export>,
}

impl Job {
    /// Returns `None` if the operation is over, cancelled, or somebody else's
    pub(super) fn load(tx: &Tx, operation_id: &str, backend: &str) -> Result<Option<Self>> {
        let operation = tx.find::<Operation>(operation_id)?;
        let Some(operation) = operation.filter(|it| it.backend.as_deref() == Some(backend)) else {
            return Ok(None);
        };
        let volume: Volume = tx.get(&operation.volume_id)?;
        let (snapshots, connections) = match operation.task {
            Task::DeleteVolume => (volume.snapshots(tx)?, volume.connections(tx)?),
            Task::ExtendVolume { .. } => (Vec::new(), volume.connections(tx)?),
            _ if operation.is_on_snapshot() => (vec![tx.get(&operation.resource_id)?], Vec::new()),
            _ => (Vec::new(), Vec::new()),
        };
        let origin: Option<Snapshot> = match (&operation.task, &volume.snapshot_id) {
            (Task::CreateVolume { .. }, Some(id)) => tx.find(id)?,
            _ => None,
        };
        let source_id = match &operation.task {
            Task::CreateVolume { .. } => {
                origin.as_ref().map(|it| &it.volume_id).or(volume.source_volume_id.as_ref())
            }
            Task::MigrateVolume { server_id: None } => volume.target_of.as_ref(),
            _ => None,
        };
        let source = source_id.map(|id| tx.find(id)).transpose()?.flatten();
        let exports = connections.iter().map(|it| it.export(&volume)).collect();
        let has_snapshots = tx.exists::<Snapshot>("WHERE volume_id = ?1", &[&volume.id])?;
        Ok(Some(Self { operation, volume, snapshots, origin, source, has_snapshots, exports }))
    }

    /// Returns the locks of what an operation reads or changes
    pub(super) fn keys_of(tx: &Tx, operation: &Operation) -> Result<Vec<Key>> {
        if let Some(ids) = backups::locked_ids(operation) {
            return Ok(ids.map(Key::Disk).into());
        }
        let Operation { volume_id, resource_id, source_id, task, .. } = operation;
        let mut ids = vec![volume_id.clone(), resource_id.clone()];
        ids.extend(source_id.clone());
        if matches!(task, Task::DeleteVolume) {
            let sql = "SELECT id FROM snapshots WHERE volume_id = ?1";
            ids.extend(tx.column::<String>(sql, &[volume_id])?);
        }
        // A reset of the status lets the API accept an attach while the volume is still changing.
        let exports = (!operation.is_on_snapshot()).then(|| Key::Exports(volume_id.clone()));
        Ok(ids.into_iter().map(Key::Disk).chain(exports).collect())
    }

    pub(super) fn closes_exports(&self) -> bool {
        matches!(self.operation.task, Task::DeleteVolume) && !self.exports.is_empty()
    }

    pub(super) fn announce_start(&self, outbox: &Outbox) {
        let (context, verb) = (&self.operation.context, self.verb());
        if !self.operation.is_on_snapshot() {
            outbox.volume_event(context, &format!("{verb}.start"), &self.volume);
        }
        for snapshot in &self.snapshots {
            outbox.snapshot_event(context, &format!("{verb}.start"), snapshot);
        }
    }

    /// Blocks
    pub(super) fn run(
        &self,
        driver: &dyn Driver,
        progress: &Progress,
        images: &ImageWork,
        backups: &BackupWork,
    ) -> driver::Result<()> {
        let Self { operation, volume, .. } = self;
        let (disk_id, size_gib) = (volume.disk_id(), volume.size.cast_unsigned());
        let (disk, snapshot) =
            (Disk::Volume(disk_id), |id| Disk::Snapshot { volume_id: disk_id, id });
        match &operation.task {
            Task::CreateVolume { image: Some(image), .. } => images.create(image),
            Task::ReimageVolume { image } => images.reimage(image, self.has_snapshots),
            Task::UploadVolume { image } => images.upload(image),
            Task::CreateBackup => backups.create(),
            Task::RestoreBackup { backup_id, is_new } => backups.restore(backup_id, *is_new),
            Task::CreateVolume { .. } if operation.key_token.is_some() => images.create_encrypted(),
            Task::CreateVolume { .. } => driver.create(disk, size_gib, self.source()?, progress),
            Task::MigrateVolume { .. } => {
                migration::fill(volume, self.source.as_ref(), driver, progress, images.holder)
            }
            Task::Manage { stored_name: name } if operation.is_on_snapshot() => {
                driver.adopt(name, snapshot(&operation.resource_id))
            }
            Task::Manage { stored_name: name } => {
                driver.adopt(name, disk)?;
                driver.extend(disk_id, size_gib, progress)
            }
            Task::DeleteVolume => {
                self.exports.iter().try_for_each(|it| driver.exporter().disconnect(it, &[]))?;
                self.snapshots
                    .iter()
                    .try_for_each(|it| driver.delete(snapshot(&it.id), progress))?;
                driver.delete(disk, progress)
            }
            Task::ExtendVolume { new_size } => {
                driver.extend(disk_id, new_size.cast_unsigned(), progress)?;
                if self.exports.is_empty() {
                    Ok(())
                } else {
                    driver.exporter().resize(&self.exports)
                }
            }
            Task::RevertVolume { snapshot_id } => {
                driver.revert(disk_id, size_gib, snapshot_id, progress)
            }
            Task::CreateSnapshot => {
                driver.create(snapshot(&operation.resource_id), size_gib, Some(disk), progress)
            }
            Task::DeleteSnapshot => driver.delete(snapshot(&operation.resource_id), progress),
        }
    }

    /// What a new volume is a copy of
    fn source(&self) -> driver::Result<Option<Disk<'_>>> {
        let deleted =
            |kind, id| Err(driver::Error::Refused(format!("{kind} {id} has been deleted.")));
        let Volume { snapshot_id, source_volume_id, .. } = &self.volume;
        match (
            self.source.as_ref().map(Volume::disk_id),
            &self.origin,
            snapshot_id,
            source_volume_id,
        ) {
            (Some(volume_id), Some(Snapshot { id, .. }), ..) => {
                Ok(Some(Disk::Snapshot { volume_id, id }))
            }
            (_, _, Some(id), _) => deleted("Snapshot", id),
            (None, _, _, Some(id)) => deleted("Volume", id),
            (volume_id, ..) => Ok(volume_id.map(Disk::Volume)),
        }
    }

    pub(super) fn record(
        &self,
        tx: &Tx,
        outbox: &Outbox,
        outcome: driver::Result<()>,
    ) -> Result<()> {
        if self.operation.backup_id().is_some() {
            return backups::record(tx, outbox, &self.operation, outcome);
        }
        let Operation { id, resource_id, context, .. } = &self.operation;
        let is_current = tx.find::<Operation>(id)?.is_some();
        let (verb, request_id) = (self.verb(), context.request_id());
        match outcome {
            Ok(()) => {
                debug!(verb, id = resource_id, request_id, "done");
                tx.delete::<Operation>(id)?;
                self.record_success(tx, outbox, is_current)
            }
            Err(error) => {
                error!(verb, id = resource_id, request_id, %error, "the driver failed");
                if is_current { self.record_failure(tx, outbox, &error) } else { Ok(()) }
            }
        }
    }

    /// If an administrator's reset has cancelled the operation, the status stays theirs. What the
    /// driver has removed or enlarged is a fact even so.
    fn record_success(&self, tx: &Tx, outbox: &Outbox, is_current: bool) -> Result<()> {
        let Operation { task, context, resource_id, volume_id, .. } = &self.operation;
        let Some(mut volume) = tx.find::<Volume>(volume_id)? else { return Ok(()) };
        let step = format!("{}.end", self.verb());
        match task {
            Task::DeleteSnapshot | Task::DeleteVolume => {
                for snapshot in &self.snapshots {
                    Operation::cancel_on_snapshot(tx, snapshot)?;
                    tx.delete::<Snapshot>(&snapshot.id)?;
                    outbox.snapshot_event(context, &step, snapshot);
                }
                if self.operation.is_on_snapshot() {
                    return Ok(());
                }
                if !volume.snapshots(tx)?.is_empty() {
                    // Somebody reset the volume and took a snapshot while it was being deleted.
                    return volume.save_as(tx, VolumeStatus::ErrorDeleting);
                }
                tx.delete::<Volume>(volume_id)?;
            }
            Task::ExtendVolume { new_size } => {
                volume.size = volume.size.max(*new_size);
                volume.claimed_gib = volume.claimed_gib.max(volume.size);
                FollowUp::tell_nova(tx, ServerEvent::Extended, &volume, context)?;
                if !is_current {
                    return volume.save(tx);
                }
                volume.new_size = None;
                volume.save_at_rest(tx)?;
            }
            _ if !is_current => return Ok(()),
            Task::CreateBackup | Task::RestoreBackup { .. } => return Ok(()),
            Task::MigrateVolume { server_id } => {
                return migration::record(tx, outbox, &self.operation, server_id.as_ref());
            }
            Task::Manage { .. } if !self.operation.is_on_snapshot() => volume.save_at_rest(tx)?,
            Task::UploadVolume { .. } => volume.save_at_rest(tx)?,
            Task::ReimageVolume { image } => {
                volume.take_after(image);
                volume.save_at_rest(tx)?;
                FollowUp::tell_nova(tx, ServerEvent::Reimaged, &volume, context)?;
            }
            Task::CreateVolume { image, .. } => {
                image.iter().for_each(|image| volume.take_after(image));
                let pool = Pool::find(tx, volume.backend.as_deref().unwrap_or_default())?;
                volume.zone = pool.map(|pool| pool.service.zone);
                volume.save_as(tx, VolumeStatus::Available)?;
            }
            Task::RevertVolume { .. } => {
                self.operation.abandon_snapshots(tx, &volume)?;
                volume.save_at_rest(tx)?;
            }
            Task::CreateSnapshot | Task::Manage { .. } => {
                let mut snapshot = Snapshot { progress: "100%".into(), ..tx.get(resource_id)? };
                snapshot.save_as(tx, SnapshotStatus::Available)?;
                outbox.snapshot_event(context, &step, &snapshot);
                return Ok(());
            }
        }
        outbox.volume_event(context, &step, &volume);
        Ok(())
    }

    fn record_failure(&self, tx: &Tx, outbox: &Outbox, error: &driver::Error) -> Result<()> {
        let operation: &Operation = &tx.get(&self.operation.id)?;
        let mut volume: Volume = tx.get(&operation.volume_id)?;
        operation.abandon_snapshots(tx, &volume)?;
        operation.abandon_image(tx, &volume)?;
        match &operation.task {
            // The storage may hold some of it, so it keeps its backend, and a delete goes there.
            Task::CreateVolume { .. } if error.is_transient() => {
                volume.save_as(tx, VolumeStatus::Error)?
            }
            Task::CreateVolume { tried, image, hints } => {
                let tried: Vec<_> = tried.iter().cloned().chain(volume.backend.take()).collect();
                volume.claimed_gib = 0;
                // A copy stays with its source and a member with its group. An image or a key that is
                // refused would be so anywhere.
                let is_refused = matches!(error, driver::Error::Refused(_));
                let may_move = match image.is_some() || operation.key_token.is_some() {
                    true => !is_refused,
                    false => operation.source_id.is_none(),
                } && volume.group_id.is_none();
                if may_move && tried.len() < CREATE_ATTEMPTS_MAX {
                    let task =
                        Task::CreateVolume { tried, image: image.clone(), hints: hints.clone() };
                    let mut operation = Operation { task, ..operation.clone() };
                    operation.hand_to(tx, None)?;
                    volume.save(tx)?;
                    return outbox.nudge(tx, operation, &volume);
                }
                volume.save_as(tx, VolumeStatus::Error)?;
            }
            Task::CreateBackup | Task::RestoreBackup { .. } => return Ok(()),
            Task::DeleteVolume => volume.save_as(tx, VolumeStatus::ErrorDeleting)?,
            Task::MigrateVolume { .. } => {
                let mut source: Volume = tx.get(volume.target_of.as_deref().unwrap_or_default())?;
                let message = Message::driver_failed(operation, &source.project_id, error);
                tx.insert(&Message { resource_id: source.id.clone(), ..message })?;
                return source.abandon_migration(tx, &operation.context);
            }
            Task::Manage { .. } if operation.is_on_snapshot() => {
                tx.get::<Snapshot>(&operation.resource_id)?
                    .save_as(tx, SnapshotStatus::ErrorManaging)?;
            }
            Task::Manage { .. } => volume.save_as(tx, VolumeStatus::ErrorManaging)?,
            Task::ExtendVolume { .. } => {
                volume.drop_extension();
                volume.save_as(tx, VolumeStatus::ErrorExtending)?;
            }
            Task::UploadVolume { .. } => volume.save_at_rest(tx)?,
            Task::RevertVolume { .. } | Task::ReimageVolume { .. } => {
                volume.save_as(tx, VolumeStatus::Error)?
            }
            Task::CreateSnapshot => Snapshot { claimed_gib: 0, ..tx.get(&operation.resource_id)? }
                .save_as(tx, SnapshotStatus::Error)?,
            Task::DeleteSnapshot => {
                tx.get::<Snapshot>(&operation.resource_id)?
                    .save_as(tx, SnapshotStatus::ErrorDeleting)?;
            }
        }
        tx.insert(&Message::driver_failed(operation, &volume.project_id, error))?;
        tx.delete::<Operation>(&operation.id)
    }

    /// As in Cinder's notifications
    fn verb(&self) -> &'static str {
        match self.operation.task {
            Task::CreateVolume { .. } | Task::CreateSnapshot | Task::CreateBackup => "create",
            Task::RestoreBackup { .. } => "restore",
            Task::DeleteVolume | Task::DeleteSnapshot => "delete",
            Task::ExtendVolume { .. } => "resize",
            Task::RevertVolume { .. } => "revert",
            Task::ReimageVolume { .. } => "reimage",
            Task::UploadVolume { .. } => "upload",
            Task::MigrateVolume { .. } => "migrate",
            Task::Manage { .. } => "manage_existing",
        }
    }
}
