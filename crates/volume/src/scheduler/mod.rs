//! The part that finds room.

mod filters;
mod placing;
mod specs;

use std::sync::Arc;
use std::time::Duration;

use arneb_rpc::service::{self, Identity, Manager, Periodic, Report};
use arneb_rpc::{BoxError, Context, Endpoint, Failure, Incoming, Timestamp};
use serde_json::Value;
use tracing::debug;

pub(crate) use self::filters::{Demand, mismatch};
use self::placing::Placing;
pub(crate) use self::placing::explain;
use crate::db::{Result, Tx};
use crate::model::{Group, Lease, Message, Operation, Program, Service};
use crate::rpc::SchedulerRpc;
use crate::{Backbone, Error, Name, STOP_TIMEOUT};

const PROGRAM: Program = Program::Scheduler;
/// The zone that Cinder lists its schedulers in
const ZONE: &str = "nova";
const SWEEP_BATCH_MAX: usize = 64;

/// A running scheduler. Any number can serve one database. Dropping it stops it as a crash would.
#[must_use = "a scheduler stops when it is dropped"]
pub struct Scheduler(service::Service<Placer>);

impl Scheduler {
    /// Returns once it takes requests
    pub async fn start(backbone: &Backbone, host: &Name) -> Result<Self, Error> {
        let name = host.to_string();
        backbone
            .database
            .write(move |tx| Service::register(tx, PROGRAM, &name, ZONE, None))
            .await?;
        let identity = Identity::new(PROGRAM.to_string(), PROGRAM.to_string()).host(host.as_str());
        let placer =
            Placer { backbone: backbone.clone(), host: host.clone(), started_at: Timestamp::now() };
        let builder = service::Service::builder(&backbone.transport, identity);
        builder.stop_timeout(STOP_TIMEOUT).start(placer).await.map(Self).map_err(Error::Rpc)
    }

    /// Gives the requests that it has taken a few seconds to finish, and marks itself as down
    pub async fn stop(self) {
        self.0.stop().await;
    }
}

struct Placer {
    backbone: Backbone,
    host: Name,
    started_at: Timestamp,
}

impl Placer {
    /// Places the operations on these volumes and snapshots, unless a node has them already
    async fn place(&self, resource_ids: Vec<String>) -> Result<()> {
        let scheduler_started_at = self.started_at;
        let place = move |tx: &Tx, outbox: &_| {
            let placing = Placing { tx, outbox, scheduler_started_at };
            resource_ids.iter().try_for_each(|id| match Operation::of(tx, id)? {
                Some(operation) if operation.backend.is_none() => placing.place(operation),
                _ => Ok(()),
            })
        };
        self.backbone.write(&format!("scheduler.{}", self.host), place).await
    }

    async fn handle(&self, resource_id: String) -> Result<(), Failure> {
        Ok(self.place(vec![resource_id]).await?)
    }

    async fn sweep(self: Arc<Self>, _: Context) -> Result<(), BoxError> {
        self.take_up(self.started_at).await?;
        // A node settles a group when it ends an operation. This is for members that have ended otherwise.
        if self.backbone.database.read(Group::any_is_unsettled).await? {
            self.backbone.database.write(Group::settle_all).await?;
        }
        Ok(())
    }

    /// Places the operations that are due, and those that were begun before `cutoff`
    async fn take_up(&self, cutoff: Timestamp) -> Result<()> {
        let sql = "SELECT resource_id FROM operations \
                   WHERE backend IS NULL AND (due_at < ?1 OR begun_at < ?2) ORDER BY begun_at";
        let due =
            self.backbone.database.read(move |tx| tx.column(sql, &[&Timestamp::now(), &cutoff]));
        for batch in due.await?.chunks(SWEEP_BATCH_MAX) {
            self.place(batch.to_vec()).await?;
        }
        Ok(())
    }

    async fn tidy(self: Arc<Self>, _: Context) -> Result<(), BoxError> {
        let tidy = |tx: &Tx| Message::delete_expired(tx).and_then(|()| Lease::delete_abandoned(tx));
        Ok(self.backbone.database.write(tidy).await?)
    }
}

impl Manager for Placer {
    fn endpoints(self: Arc<Self>) -> Vec<Endpoint> {
        vec![self.endpoint()]
    }

    fn periodic_tasks(&self) -> Vec<Periodic<Self>> {
        let hour = Duration::from_secs(3600);
        vec![
            Periodic::new("sweep", Operation::SWEEP_INTERVAL, Self::sweep).run_immediately(),
            Periodic::new("tidy", hour, Self::tidy).run_immediately(),
        ]
    }

    async fn report(&self, _: Report) -> Result<(), BoxError> {
        let host = self.host.to_string();
        Ok(self
            .backbone
            .database
            .write(move |tx| Service::report(tx, PROGRAM, &host, false))
            .await?)
    }

    async fn after_stop(&self) {
        self.backbone.report_stop(PROGRAM, self.host.as_str()).await;
    }
}

impl SchedulerRpc for Placer {
    async fn create_volume(
        &self,
        _: &Incoming,
        _topic: String,
        volume_id: String,
        _snapshot_id: Option<String>,
        _image_id: Option<String>,
        _request_spec: Value,
        _filter_properties: Value,
    ) -> Result<(), Failure> {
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

    async fn log_level(&self, _: &Incoming, level: Option<String>) -> Result<String, Failure> {
        Ok(self.backbone.log_level(level.as_deref()))
    }

    /// The figures are in the database already. What is new is that requests which wait for this
    /// node can go ahead.
    async fn update_service_capabilities(
        &self,
        _: &Incoming,
        _service_name: String,
        host: String,
        _capabilities: Value,
    ) -> Result<(), Failure> {
        debug!(host, "a backend has reported");
        Ok(self.take_up(Timestamp::now()).await?)
    }
}
