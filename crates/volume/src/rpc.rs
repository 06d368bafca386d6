//! The messages between the parts, with the names and the plain arguments of Cinder's 1.x RPC.
//!
//! A receiver uses only the id in a message, and reads the rest from the database, so a message
//! that comes late or twice does no harm. The other arguments are for whoever watches the traffic.

use std::ops::Range;
use std::time::Duration;

use arneb_rpc::exceptions::RuntimeError;
use arneb_rpc::{Client, Context, Error, Failure, Target, Transport};
use serde_json::{Value, json};

use crate::db::{DatabaseError, Result, Tx};
use crate::driver::Stored;
use crate::model::{Operation, Pool, Program, Task, Volume, VolumeType};

/// A cast that takes longer has been overtaken by the sweep
const CAST_TIMEOUT: Duration = Duration::from_secs(5);

arneb_rpc::interface! {
    #[rpc(client = SchedulerClient, version = "1.4")]
    pub(crate) trait SchedulerRpc {
        #[since = "1.2"]
        cast fn create_volume(
            topic: String,
            volume_id: String,
            snapshot_id: Option<String>,
            image_id: Option<String>,
            request_spec: Value,
            filter_properties: Value,
        );
        #[since = "1.3"]
        cast fn extend_volume(volume_id: String, new_size: i64);
        #[since = "1.3"]
        cast fn create_snapshot(volume_id: String, snapshot_id: String);
        cast fn update_service_capabilities(service_name: String, host: String, capabilities: Value);
        /// Sets the level if one is given, and returns the one in force
        #[since = "1.4"]
        call fn log_level(level: Option<String>) -> String;
    }
}

arneb_rpc::interface! {
    #[rpc(client = NodeClient, version = "1.18")]
    pub(crate) trait NodeRpc {
        #[since = "1.4"]
        cast fn create_volume(
            volume_id: String,
            request_spec: Value,
            filter_properties: Value,
            allow_reschedule: bool,
            snapshot_id: Option<String>,
            image_id: Option<String>,
            source_volid: Option<String>,
            source_replicaid: Option<String>,
            consistencygroup_id: Option<String>,
        );
        #[since = "1.15"]
        cast fn delete_volume(volume_id: String, unmanage_only: bool);
        #[since = "1.14"]
        cast fn extend_volume(volume_id: String, new_size: i64);
        cast fn create_snapshot(volume_id: String, snapshot_id: String);
        cast fn delete_snapshot(snapshot_id: String);
        #[since = "1.16"]
        cast fn revert_to_snapshot(volume_id: String, snapshot_id: String);
        #[since = "1.3"]
        cast fn copy_volume_to_image(volume_id: String, image_meta: Value);
        #[since = "1.17"]
        cast fn reimage(volume_id: String, image_meta: Value);
        /// `source_id` is a volume's or a snapshot's
        #[since = "1.18"]
        cast fn create_backup(backup_id: String, source_id: String);
        #[since = "1.18"]
        cast fn restore_backup(backup_id: String, volume_id: String);
        /// Opens and closes a volume's connections, as their rows ask
        #[since = "1.16"]
        call fn update_connections(volume_id: String);
        #[since = "1.18"]
        cast fn migrate_volume(target_id: String);
        /// `resource_id` is a volume's or a snapshot's
        #[since = "1.18"]
        cast fn manage_existing(resource_id: String, name: String);
        /// See [`Driver::inventory`](crate::driver::Driver::inventory)
        #[since = "1.18"]
        call fn inventory(only: Option<String>) -> Vec<Stored>;
        /// Returns the length of a migrating volume, and its next range of data from `offset` on
        #[since = "1.18"]
        call fn find_data(volume_id: String, offset: u64) -> (u64, Option<Range<u64>>);
        /// Returns bytes of a migrating volume in Base64, unless all are zeros
        #[since = "1.18"]
        call fn read_data(volume_id: String, range: Range<u64>) -> Option<String>;
        /// Sets the level if one is given, and returns the one in force
        #[since = "1.18"]
        call fn log_level(level: Option<String>) -> String;
    }
}

impl SchedulerClient {
    pub(crate) fn any(transport: &Transport) -> Self {
        let target = Target::new(Program::Scheduler.to_string());
        Self::new(Client::new(transport, target).with_timeout(CAST_TIMEOUT))
    }
}

impl NodeClient {
    pub(crate) fn of(transport: &Transport, backend: &str) -> Self {
        let target = Target::new(Program::Node.to_string()).server(backend);
        Self::new(Client::new(transport, target).with_timeout(CAST_TIMEOUT))
    }
}

impl From<DatabaseError> for Failure {
    fn from(error: DatabaseError) -> Self {
        RuntimeError(error.to_string()).into()
    }
}

/// The cast that tells a scheduler or a node that it has been handed an operation
pub(crate) struct Nudge {
    operation: Operation,
    /// Null unless a volume is being created
    request_spec: Value,
}

impl Nudge {
    pub(crate) fn new(tx: &Tx, operation: Operation, volume: &Volume) -> Result<Self> {
        let request_spec = match &operation.task {
            Task::CreateVolume { image, .. } => {
                request_spec(volume, &tx.get(&volume.type_id)?, image.as_ref().map(|it| &*it.id))
            }
            Task::RestoreBackup { is_new: true, .. } => {
                request_spec(volume, &tx.get(&volume.type_id)?, None)
            }
            _ => Value::Null,
        };
        Ok(Self { operation, request_spec })
    }

    pub(crate) async fn send(self, transport: &Transport) -> Result<(), Error> {
        let Self { operation, request_spec: spec } = self;
        let Operation { id, context, task, backend, volume_id, resource_id, .. } = operation;
        let context = &context;
        let scheduler = SchedulerClient::any(transport);
        let node = NodeClient::of(transport, backend.as_deref().unwrap_or_default());
        let text = |key: &str| spec[key].as_str().map(String::from);
        let (snapshot, source) = (text("snapshot_id"), text("source_volid"));
        match (task, backend) {
            (Task::CreateVolume { tried, image, .. }, None) => {
                let (topic, filters) = (Program::Node.to_string(), filter_properties(&tried));
                scheduler
                    .create_volume(
                        context,
                        topic,
                        volume_id,
                        snapshot,
                        image.map(|it| it.id),
                        spec,
                        filters,
                    )
                    .await
            }
            (Task::CreateVolume { mut tried, image, .. }, Some(backend)) => {
                tried.push(backend);
                let filters = filter_properties(&tried);
                let may_move = snapshot.is_none() && source.is_none();
                node.create_volume(
                    context,
                    volume_id,
                    spec,
                    filters,
                    may_move,
                    snapshot,
                    image.map(|it| it.id),
                    source,
                    None,
                    None,
                )
                .await
            }
            (Task::ExtendVolume { new_size }, None) => {
                scheduler.extend_volume(context, volume_id, new_size).await
            }
            (Task::ExtendVolume { new_size }, Some(_)) => {
                node.extend_volume(context, volume_id, new_size).await
            }
            (Task::CreateSnapshot, None) => {
                scheduler.create_snapshot(context, volume_id, resource_id).await
            }
            (Task::CreateSnapshot, Some(_)) => {
                node.create_snapshot(context, volume_id, resource_id).await
            }
            (Task::ReimageVolume { image }, _) => {
                node.reimage(context, volume_id, json!({"id": image.id})).await
            }
            (Task::UploadVolume { image }, _) => {
                node.copy_volume_to_image(context, volume_id, json!({"id": image.id})).await
            }
            (Task::CreateBackup, _) => node.create_backup(context, id, resource_id).await,
            (Task::RestoreBackup { .. }, None) => {
                let (topic, filters) = (Program::Node.to_string(), filter_properties(&[]));
                scheduler.create_volume(context, topic, volume_id, None, None, spec, filters).await
            }
            (Task::RestoreBackup { backup_id, .. }, Some(_)) => {
                node.restore_backup(context, backup_id, volume_id).await
            }
            (Task::MigrateVolume { .. }, _) => node.migrate_volume(context, volume_id).await,
            (Task::Manage { stored_name: name }, _) => {
                node.manage_existing(context, resource_id, name).await
            }
            (Task::DeleteVolume, _) => node.delete_volume(context, volume_id, false).await,
            (Task::DeleteSnapshot, _) => node.delete_snapshot(context, resource_id).await,
            (Task::RevertVolume { snapshot_id }, _) => {
                node.revert_to_snapshot(context, volume_id, snapshot_id).await
            }
        }
    }
}

/// Tells every scheduler what a backend has
pub(crate) async fn publish_capabilities(
    transport: &Transport,
    context: &Context,
    pool: &Pool,
) -> Result<(), Error> {
    let figures = pool.capabilities();
    let capabilities = json!({
        "volume_backend_name": figures["volume_backend_name"],
        "vendor_name": figures["vendor_name"],
        "driver_version": figures["driver_version"],
        "storage_protocol": figures["storage_protocol"],
        "pools": [figures],
    });
    let (schedulers, host) =
        (SchedulerClient::any(transport).with_fanout(), pool.service.host.clone());
    schedulers.update_service_capabilities(context, "volume".into(), host, capabilities).await
}

fn filter_properties(backends: &[String]) -> Value {
    let hosts: Vec<_> = backends.iter().map(|backend| Pool::full_name(backend)).collect();
    match hosts.len() {
        0 => json!({}),
        attempts => json!({"retry": {"num_attempts": attempts, "hosts": hosts}}),
    }
}

fn request_spec(volume: &Volume, volume_type: &VolumeType, image_id: Option<&str>) -> Value {
    json!({
        "volume_id": volume.id,
        "snapshot_id": volume.snapshot_id,
        "source_volid": volume.source_volume_id,
        "image_id": image_id,
        "source_replicaid": null,
        "consistencygroup_id": null,
        "volume_type": {
            "id": volume_type.id,
            "name": volume_type.name,
            "extra_specs": volume_type.extra_specs,
        },
        "volume_properties": {
            "id": volume.id,
            "size": volume.size,
            "status": volume.status,
            "attach_status": "detached",
            "availability_zone": volume.zone,
            "display_name": volume.name,
            "display_description": volume.description,
            "metadata": volume.metadata,
            "project_id": volume.project_id,
            "user_id": volume.user_id,
            "volume_type_id": volume.type_id,
            "snapshot_id": volume.snapshot_id,
            "source_volid": volume.source_volume_id,
        },
    })
}
