//! What sets a node to work: messages, and the clock.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arneb_rpc::exceptions::RuntimeError;
use arneb_rpc::service::{Manager, Periodic, Report};
use arneb_rpc::{BoxError, Context, Endpoint, Failure, Incoming, Timestamp};
use serde_json::Value;

use super::{Backend, PROGRAM};
use crate::db::{Result, Tx};
use crate::driver::Stored;
use crate::lock;
use crate::model::Operation;
use crate::rpc::NodeRpc;

const CAPABILITIES_INTERVAL: Duration = Duration::from_secs(60);
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const EXPORTS_INTERVAL: Duration = Duration::from_secs(5);
const TIDY_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct NodeManager(pub(super) Arc<Backend>);

impl NodeManager {
    async fn handle(&self, resource_id: String) -> Result<(), Failure> {
        let find = move |tx: &Tx| Ok(Vec::from_iter(Operation::of(tx, &resource_id)?));
        Ok(self.0.take_up(find).await?)
    }

    async fn sweep(self: Arc<Self>, _: Context) -> Result<(), BoxError> {
        let clauses = "WHERE backend = ?1 AND (due_at < ?2 OR begun_at < ?3 AND failing_since IS NULL) \
                       AND id NOT IN (SELECT id FROM leases WHERE expires_at > ?2) ORDER BY begun_at";
        let (name, started_at) = (self.0.name.clone(), self.0.started_at);
        let due = move |tx: &Tx| tx.select(clauses, &[&name, &Timestamp::now(), &started_at]);
        self.0.take_up(due).await?;
        self.0.tidy_backups().await?;
        Ok(self.0.speak_for_the_pool().await?)
    }

    async fn check_health(self: Arc<Self>, _: Context) -> Result<(), BoxError> {
        Ok(self.0.check_health().await?)
    }

    /// Finishes the attaches and detaches whose call was lost or failed, and restores lost exports
    async fn mend_exports(self: Arc<Self>, _: Context) -> Result<(), BoxError> {
        let sql =
            "SELECT DISTINCT volume_id FROM connections WHERE backend = ?1 AND state <> 'open'";
        let name = self.0.name.clone();
        let waiting = self.0.backbone.database.read(move |tx| tx.column::<String>(sql, &[&name]));
        for volume_id in waiting.await? {
            let backend = Arc::clone(&self.0);
            self.0.spawn(
                volume_id.clone(),
                async move { backend.update_connections(volume_id).await },
            );
        }
        self.0.restore_exports().await
    }

    async fn tidy_images(self: Arc<Self>, _: Context) -> Result<(), BoxError> {
        self.0.tidy_images().await
    }

    async fn measure(self: Arc<Self>, context: Context) -> Result<(), BoxError> {
        let sql =
            "UPDATE services SET stats = ?1, measured_at = ?2 WHERE host = ?3 AND program = ?4";
        let (stats, name) = (
            self.0.options.adjust(self.0.drive(|driver| driver.stats()).await?),
            self.0.name.clone(),
        );
        let record = move |tx: &Tx| tx.execute(sql, &[&stats, &Timestamp::now(), &name, &PROGRAM]);
        self.0.backbone.database.write(record).await?;
        Ok(self.0.publish_capabilities(&context).await?)
    }
}

impl Drop for NodeManager {
    fn drop(&mut self) {
        // The tasks hold the backend that holds them.
        lock(&self.0.tasks).abort_all();
    }
}

impl Manager for NodeManager {
    fn endpoints(self: Arc<Self>) -> Vec<Endpoint> {
        vec![self.endpoint()]
    }

    fn periodic_tasks(&self) -> Vec<Periodic<Self>> {
        vec![
            Periodic::new("sweep", Operation::SWEEP_INTERVAL, Self::sweep).run_immediately(),
            Periodic::new("mend_exports", EXPORTS_INTERVAL, Self::mend_exports).run_immediately(),
            Periodic::new("check_health", CHECK_INTERVAL, Self::check_health),
            Periodic::new("tidy_images", TIDY_INTERVAL, Self::tidy_images),
            Periodic::new("measure", CAPABILITIES_INTERVAL, Self::measure).run_immediately(),
        ]
    }

    async fn report(&self, _: Report) -> Result<(), BoxError> {
        self.0.report().await?;
        Ok(self.0.report_store(false).await?)
    }

    async fn after_stop(&self) {
        let mut tasks = std::mem::take(&mut *lock(&self.0.tasks));
        tasks.shutdown().await;
        self.0.backbone.report_stop(PROGRAM, &self.0.name).await;
        // Without its goodbye it is down a minute later all the same.
        _ = self.0.report_store(true).await;
        _ = self.0.report_member(true).await;
    }
}

impl NodeRpc for NodeManager {
    async fn create_volume(
        &self,
        _: &Incoming,
        volume_id: String,
        _request_spec: Value,
        _filter_properties: Value,
        _allow_reschedule: bool,
        _snapshot_id: Option<String>,
        _image_id: Option<String>,
        _source_volid: Option<String>,
        _source_replicaid: Option<String>,
        _consistencygroup_id: Option<String>,
    ) -> Result<(), Failure> {
        self.handle(volume_id).await
    }

    async fn delete_volume(&self, _: &Incoming, volume_id: String, _: bool) -> Result<(), Failure> {
        self.handle(volume_id).await
    }

    async fn extend_volume(&self, _: &Incoming, volume_id: String, _: i64) -> Result<(), Failure> {
        self.handle(volume_id).await
    }

    async fn create_snapshot(
        &self,
        _: &Incoming,
        _: String,
        snapshot_id: String,
    ) -> Result<(), Failure> {
        self.handle(snapshot_id).await
    }

    async fn delete_snapshot(&self, _: &Incoming, snapshot_id: String) -> Result<(), Failure> {
        self.handle(snapshot_id).await
    }

    async fn revert_to_snapshot(
        &self,
        _: &Incoming,
        volume_id: String,
        _: String,
    ) -> Result<(), Failure> {
        self.handle(volume_id).await
    }

    async fn copy_volume_to_image(
        &self,
        _: &Incoming,
        volume_id: String,
        _: Value,
    ) -> Result<(), Failure> {
        self.handle(volume_id).await
    }

    async fn reimage(&self, _: &Incoming, volume_id: String, _: Value) -> Result<(), Failure> {
        self.handle(volume_id).await
    }

    async fn create_backup(
        &self,
        _: &Incoming,
        _: String,
        source_id: String,
    ) -> Result<(), Failure> {
        self.handle(source_id).await
    }

    async fn restore_backup(
        &self,
        _: &Incoming,
        _: String,
        volume_id: String,
    ) -> Result<(), Failure> {
        self.handle(volume_id).await
    }

    async fn migrate_volume(&self, _: &Incoming, target_id: String) -> Result<(), Failure> {
        self.handle(target_id).await
    }

    async fn manage_existing(
        &self,
        _: &Incoming,
        resource_id: String,
        _: String,
    ) -> Result<(), Failure> {
        self.handle(resource_id).await
    }

    async fn inventory(&self, _: &Incoming, only: Option<String>) -> Result<Vec<Stored>, Failure> {
        let found = self.0.drive(move |driver| driver.inventory(only.as_deref())).await;
        found.map_err(|error| RuntimeError(error.to_string()).into())
    }

    async fn find_data(
        &self,
        _: &Incoming,
        volume_id: String,
        offset: u64,
    ) -> Result<(u64, Option<Range<u64>>), Failure> {
        self.0.find_data(volume_id, offset).await
    }

    async fn read_data(
        &self,
        _: &Incoming,
        volume_id: String,
        range: Range<u64>,
    ) -> Result<Option<String>, Failure> {
        self.0.read_data(volume_id, range).await
    }

    async fn log_level(&self, _: &Incoming, level: Option<String>) -> Result<String, Failure> {
        Ok(self.0.backbone.log_level(level.as_deref()))
    }

    async fn update_connections(&self, _: &Incoming, volume_id: String) -> Result<(), Failure> {
        let updated = self.0.update_connections(volume_id).await;
        updated.map_err(|error| RuntimeError(error.to_string()).into())
    }
}
