use std::time::Duration;

use arneb_rpc::{Context, Timestamp};

use super::backup::Backup;
use super::{Duty, FollowUp, Group, Operation, ServerEvent, Task, Volume, new_id};
use crate::db::{Result, Tx, record};
use crate::driver;

record! {
    /// Tells a user why something failed in the background
    #[table("messages")]
    struct Message {
        id: String,
        project_id: String,
        resource_type: String,
        resource_id: String,
        event_id: String,
        text: String,
        request_id: String,
        created_at: Timestamp,
    }
}

impl Message {
    pub(crate) const LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

    /// The scheduler found no pool
    pub(crate) fn unplaced(operation: &Operation, project_id: &str, reasons: &str) -> Self {
        let action = match operation.task {
            Task::CreateVolume { .. } => ("001", "schedule allocate volume"),
            _ => action(&operation.task),
        };
        let detail = format!("Could not find any available weighted backend. {reasons}");
        Self::new(operation, project_id, action, ("003", &detail))
    }

    /// Returns what a user may know of a driver's error. Unless it refused, its words are for the
    /// log, since they may name the node's files.
    pub(crate) fn reason(backend: &str, error: &driver::Error) -> String {
        match error {
            driver::Error::Refused(reason) => reason.clone(),
            driver::Error::Transient(_) => format!(
                "What {backend} needs for this stayed busy or out of reach; that node's log says more."
            ),
            _ => format!("The driver of {backend} failed; that node's log says why."),
        }
    }

    pub(crate) fn driver_failed(
        operation: &Operation,
        project_id: &str,
        error: &driver::Error,
    ) -> Self {
        let detail = Self::reason(operation.backend.as_deref().unwrap_or_default(), error);
        let number = match operation.task {
            Task::CreateVolume { .. } => "012",
            Task::ExtendVolume { .. } => "010",
            Task::CreateSnapshot => "013",
            Task::DeleteSnapshot => "016",
            Task::UploadVolume { .. } => "004",
            Task::CreateBackup => "020",
            Task::RestoreBackup { .. } => "026",
            // Cinder's "unknown error"
            Task::DeleteVolume
            | Task::RevertVolume { .. }
            | Task::ReimageVolume { .. }
            | Task::MigrateVolume { .. }
            | Task::Manage { .. } => "001",
        };
        Self::new(operation, project_id, action(&operation.task), (number, &detail))
    }

    /// `operation` made or restored the backup. Without one, it was being deleted.
    pub(crate) fn backup_failed(
        backup: &Backup,
        operation: Option<&Operation>,
        reason: &str,
    ) -> Self {
        let (numbers, what) = match operation.map(|operation| &operation.task) {
            Some(Task::CreateBackup) => ("013_020", "create backup"),
            Some(_) => ("015_026", "restore backup"),
            None => ("014_025", "delete backup"),
        };
        Self {
            id: new_id(),
            project_id: backup.project_id.clone(),
            resource_type: "VOLUME_BACKUP".into(),
            resource_id: backup.id.clone(),
            event_id: format!("VOLUME_VOLUME_BACKUP_{numbers}"),
            text: format!("{what}:{reason}"),
            request_id: operation.and_then(|it| it.context.request_id()).unwrap_or_default().into(),
            created_at: Timestamp::now(),
        }
    }

    /// An exporter turned a connector away. The message has the connection's id, by which the API
    /// finds it.
    pub(crate) fn connection_refused(connection_id: &str, volume: &Volume, reason: &str) -> Self {
        Self {
            id: connection_id.into(),
            project_id: volume.project_id.clone(),
            resource_type: "VOLUME".into(),
            resource_id: volume.id.clone(),
            event_id: "VOLUME_VOLUME_002_001".into(),
            text: format!("attach volume:{reason}"),
            request_id: String::new(),
            created_at: Timestamp::now(),
        }
    }

    /// No backend meets all of a group's volume types
    pub(crate) fn unplaced_group(group: &Group, context: &Context, reasons: &str) -> Self {
        Self {
            id: new_id(),
            project_id: group.project_id.clone(),
            resource_type: "GROUP".into(),
            resource_id: group.id.clone(),
            event_id: "VOLUME_GROUP_001_003".into(),
            text: format!(
                "schedule allocate group:Could not find any available weighted backend. {reasons}"
            ),
            request_id: context.request_id().unwrap_or_default().into(),
            created_at: Timestamp::now(),
        }
    }

    /// Another service has not taken what the service owes it
    pub(crate) fn follow_up_failed(follow_up: &FollowUp, reason: &str, is_retried: bool) -> Self {
        let (numbers, what) = match &follow_up.duty {
            Duty::TellNova { server_id, event: ServerEvent::Extended } => (
                "007_009",
                format!("extend volume:Server {server_id} was not told of the new size"),
            ),
            Duty::TellNova { server_id, .. } => (
                "016_028",
                format!("reimage volume:Server {server_id} was not told of the outcome"),
            ),
            Duty::DeleteImage { image_id, .. } => (
                "003_004",
                format!("copy volume to image:The unfinished image {image_id} was not deleted"),
            ),
            Duty::SwapVolume { server_id, .. } => (
                "000_001",
                format!("migrate volume:Server {server_id} was not moved to the new disk"),
            ),
            Duty::DeleteKey { key_id, .. } => {
                ("000_001", format!("delete key:The unused key {key_id} was not deleted"))
            }
        };
        let outlook = if is_retried { " The service keeps trying." } else { "" };
        Self {
            id: new_id(),
            project_id: follow_up.project_id.clone(),
            resource_type: "VOLUME".into(),
            resource_id: follow_up.volume_id.clone(),
            event_id: format!("VOLUME_VOLUME_{numbers}"),
            text: format!("{what}: {reason}.{outlook}"),
            request_id: follow_up.request_id.clone(),
            created_at: Timestamp::now(),
        }
    }

    pub(crate) fn delete_expired(tx: &Tx) -> Result<()> {
        let cutoff = Timestamp(Timestamp::now().0 - Self::LIFETIME);
        tx.execute("DELETE FROM messages WHERE created_at < ?1", &[&cutoff])
    }

    /// The action and the detail each come with Cinder's number for them
    fn new(
        operation: &Operation,
        project_id: &str,
        action: (&str, &str),
        detail: (&str, &str),
    ) -> Self {
        let resource_type = if operation.is_on_snapshot() { "VOLUME_SNAPSHOT" } else { "VOLUME" };
        Self {
            id: new_id(),
            project_id: project_id.into(),
            resource_type: resource_type.into(),
            resource_id: operation.resource_id.clone(),
            event_id: format!("VOLUME_{resource_type}_{}_{}", action.0, detail.0),
            text: format!("{}:{}", action.1, detail.1),
            request_id: operation.context.request_id().unwrap_or_default().into(),
            created_at: Timestamp::now(),
        }
    }
}

/// Cinder has no number for some, which get 000
fn action(task: &Task) -> (&'static str, &'static str) {
    match task {
        Task::CreateVolume { image: Some(_), .. } => ("005", "copy image to volume"),
        Task::ReimageVolume { .. } => ("016", "reimage volume"),
        Task::UploadVolume { .. } => ("003", "copy volume to image"),
        Task::CreateVolume { .. } => ("008", "create volume from backend storage"),
        Task::ExtendVolume { .. } => ("007", "extend volume"),
        Task::CreateSnapshot => ("009", "create snapshot"),
        Task::DeleteSnapshot => ("010", "delete snapshot"),
        Task::CreateBackup => ("013", "create backup"),
        Task::RestoreBackup { .. } => ("015", "restore backup"),
        Task::MigrateVolume { .. } => ("000", "migrate volume"),
        Task::Manage { .. } => ("000", "manage"),
        Task::DeleteVolume => ("000", "delete volume"),
        Task::RevertVolume { .. } => ("000", "revert volume"),
    }
}
