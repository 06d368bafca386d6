//! Work that has been promised and is not finished.
//!
//! An operation is written in the transaction that changes the status, and deleted in the one that
//! records the outcome. Whoever it is handed to is told by a message. If that is lost or a process
//! dies, a sweep takes the operation up once it is due. A node works on it only under a
//! [`Lease`](super::Lease), and resumes from its step and checkpoint. Every step is safe to repeat.

use std::time::Duration;

use arneb_rpc::{Context, Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    Duty, FollowUp, ImageSource, ImageTarget, ServerEvent, Snapshot, SnapshotStatus, Volume, new_id,
};
use crate::db::{Result, Tx, json_column, record};
use crate::peers::SealedToken;

/// How long sweeps leave an operation to the message that announces it
const NUDGE_TIMEOUT: Duration = Duration::from_secs(4);
/// The `fail_reason` of a backup whose volume or snapshot was reset or deleted meanwhile
const CANCELLED: &str = "The work on it was cancelled.";

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "snake_case")]
pub(crate) enum Task {
    CreateVolume {
        /// The backends whose drivers have failed at it
        tried: Vec<String>,
        image: Option<Box<ImageSource>>,
        #[serde(default)]
        hints: Hints,
    },
    /// Makes the target of a migration
    MigrateVolume {
        /// The server for which Nova is to copy the bytes. Without one, the node does.
        server_id: Option<String>,
    },
    /// Makes a volume or a snapshot of what the storage has under this name
    Manage {
        stored_name: String,
    },
    /// With its snapshots
    DeleteVolume,
    ExtendVolume {
        new_size: i64,
    },
    RevertVolume {
        snapshot_id: String,
    },
    ReimageVolume {
        image: Box<ImageSource>,
    },
    UploadVolume {
        image: ImageTarget,
    },
    CreateSnapshot,
    DeleteSnapshot,
    /// Of a volume or a snapshot. The backup has the operation's id.
    CreateBackup,
    RestoreBackup {
        backup_id: String,
        /// Whether the volume is yet to be made
        is_new: bool,
    },
}

json_column!(Task);

/// The backends that a user wants a new volume on, or not on
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Hints {
    /// Empty if any will do
    pub(crate) wanted: Vec<String>,
    pub(crate) unwanted: Vec<String>,
}

record! {
    #[table("operations")]
    struct Operation {
        id: String,
        /// The volume or the snapshot that it changes, which has no other operation
        resource_id: String,
        /// That volume, or that snapshot's
        volume_id: String,
        /// The volume, the snapshot or the image that it copies, which must hold still meanwhile
        source_id: Option<String>,
        task: Task,
        /// The node that has it, or none while the schedulers do
        backend: Option<String>,
        /// Who asked; it holds no token
        context: Context,
        begun_at: Timestamp,
        /// Sweeps leave it alone until then
        due_at: Timestamp,
        /// How many leases have been granted on it
        epoch: i64,
        /// Where to resume: the first step that is not done, and how far that has come
        step: i64,
        checkpoint: i64,
        /// How much of the whole is done
        percent: i64,
        /// When the transient errors began, if it has made no progress since
        failing_since: Option<Timestamp>,
        /// Of the user who asked, if the node needs the volume's key from Barbican
        key_token: Option<SealedToken>,
    }
}

impl Operation {
    /// How often schedulers and nodes look for operations that are due
    pub(crate) const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

    /// Returns an operation on a volume. A task that needs space goes to a scheduler first.
    pub(crate) fn on_volume(task: Task, volume: &Volume, context: &Context) -> Self {
        let (source_id, backend) = match &task {
            Task::CreateVolume { image: Some(image), .. } | Task::ReimageVolume { image } => {
                (Some(ImageSource::source_id(&image.id)), volume.backend.clone())
            }
            Task::CreateVolume { .. } => {
                (volume.snapshot_id.clone().or(volume.source_volume_id.clone()), None)
            }
            Task::ExtendVolume { .. } => (None, None),
            Task::MigrateVolume { .. } => (volume.target_of.clone(), volume.backend.clone()),
            Task::Manage { stored_name: name } => {
                (Some(Self::source_id_of_stored(name)), volume.backend.clone())
            }
            Task::CreateBackup | Task::RestoreBackup { .. } => (None, volume.backend.clone()),
            Task::CreateSnapshot => (Some(volume.id.clone()), None),
            Task::RevertVolume { snapshot_id } => {
                (Some(snapshot_id.clone()), volume.backend.clone())
            }
            Task::DeleteVolume | Task::DeleteSnapshot | Task::UploadVolume { .. } => {
                (None, volume.backend.clone())
            }
        };
        let now = Timestamp::now();
        Self {
            id: new_id(),
            resource_id: volume.id.clone(),
            volume_id: volume.id.clone(),
            source_id,
            task,
            backend,
            context: context.clone(),
            begun_at: now,
            due_at: Timestamp(now.0 + NUDGE_TIMEOUT),
            epoch: 0,
            step: 0,
            checkpoint: 0,
            percent: 0,
            failing_since: None,
            key_token: None,
        }
    }

    pub(crate) fn on_snapshot(
        task: Task,
        snapshot: &Snapshot,
        volume: &Volume,
        context: &Context,
    ) -> Self {
        Self { resource_id: snapshot.id.clone(), ..Self::on_volume(task, volume, context) }
    }

    /// Returns the source of an operation that manages what has this name
    pub(crate) fn source_id_of_stored(name: &str) -> String {
        format!("stored-{name}")
    }

    pub(crate) fn of(tx: &Tx, resource_id: &str) -> Result<Option<Self>> {
        Ok(tx.select("WHERE resource_id = ?1", &[&resource_id])?.pop())
    }

    /// Whether an operation is copying from this volume or snapshot
    pub(crate) fn is_copying(tx: &Tx, source_id: &str) -> Result<bool> {
        tx.exists::<Self>("WHERE source_id = ?1", &[&source_id])
    }

    /// Whether it downloads or uploads an image, unless a clone will do
    pub(crate) fn involves_an_image(&self) -> bool {
        matches!(
            self.task,
            Task::CreateVolume { image: Some(_), .. }
                | Task::ReimageVolume { .. }
                | Task::UploadVolume { .. }
        )
    }

    /// Whether it may take long enough for its percentage to matter
    pub(crate) fn moves_bytes(&self) -> bool {
        self.source_id.is_some() || self.involves_an_image() || self.backup_id().is_some()
    }

    pub(crate) fn is_on_snapshot(&self) -> bool {
        self.resource_id != self.volume_id
    }

    /// Hands it to a node, or to the schedulers, to be done from its start
    pub(crate) fn hand_to(&mut self, tx: &Tx, backend: Option<&str>) -> Result<()> {
        self.backend = backend.map(Into::into);
        self.due_at = Timestamp(Timestamp::now().0 + NUDGE_TIMEOUT);
        (self.step, self.checkpoint, self.percent, self.failing_since) = (0, 0, 0, None);
        tx.update(self)
    }

    /// Cancels what is under way on a volume, and frees what that held. The caller saves the volume.
    pub(crate) fn cancel_on_volume(tx: &Tx, volume: &mut Volume) -> Result<()> {
        volume.cancel_migration(tx)?;
        let Some(operation) = Self::of(tx, &volume.id)? else { return Ok(()) };
        volume.drop_extension();
        operation.abandon_snapshots(tx, volume)?;
        operation.abandon_image(tx, volume)?;
        operation.abandon_backup(tx, CANCELLED)?;
        tx.delete::<Self>(&operation.id)
    }

    pub(crate) fn cancel_on_snapshot(tx: &Tx, snapshot: &Snapshot) -> Result<()> {
        let Some(operation) = Self::of(tx, &snapshot.id)? else { return Ok(()) };
        operation.abandon_backup(tx, CANCELLED)?;
        tx.delete::<Self>(&operation.id)
    }

    /// Sees to it that Glance keeps no empty image, and that Nova does not wait for a reimage
    pub(crate) fn abandon_image(&self, tx: &Tx, volume: &Volume) -> Result<()> {
        match &self.task {
            Task::UploadVolume { image } => {
                let duty =
                    Duty::DeleteImage { image_id: image.id.clone(), token: image.token.clone() };
                tx.insert(&FollowUp::new(duty, volume, &self.context))
            }
            Task::ReimageVolume { .. } => {
                FollowUp::tell_nova(tx, ServerEvent::ReimageFailed, volume, &self.context)
            }
            _ => Ok(()),
        }
    }

    /// Gives a lasting status to the snapshots that a revert or a cascading delete has marked
    pub(crate) fn abandon_snapshots(&self, tx: &Tx, volume: &Volume) -> Result<()> {
        let (marked, lasting) = match self.task {
            Task::RevertVolume { .. } => (SnapshotStatus::Restoring, SnapshotStatus::Available),
            Task::DeleteVolume => (SnapshotStatus::Deleting, SnapshotStatus::ErrorDeleting),
            _ => return Ok(()),
        };
        let mut snapshots = volume.snapshots(tx)?.into_iter().filter(|it| it.status == marked);
        snapshots.try_for_each(|mut snapshot| snapshot.save_as(tx, lasting))
    }
}
