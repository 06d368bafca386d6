//! Whether the driver can do its job. While it cannot, the backend is down and gets no new volumes.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tracing::{error, info};

use super::{Backend, PROGRAM};
use crate::db::Result;
use crate::driver;
use crate::model::{ClusterMember, Service};

/// Longer than the file driver's own deadlines, whose errors say more
const CHECK_TIMEOUT: Duration = Duration::from_secs(15);

impl Backend {
    pub(super) fn is_healthy(&self) -> bool {
        self.is_healthy.load(Relaxed)
    }

    pub(super) async fn check_health(&self) -> Result<()> {
        let mut check = pin!(self.drive(|driver| driver.check()));
        if let Ok(outcome) = tokio::time::timeout(CHECK_TIMEOUT, &mut check).await {
            return self.set_health(outcome).await;
        }
        let recorded = self.set_health(Err(driver::Error::transient("timed out"))).await;
        // The call cannot be cancelled, and another would only hang beside it.
        _ = check.await;
        recorded
    }

    async fn set_health(&self, outcome: driver::Result<()>) -> Result<()> {
        if self.is_healthy.swap(outcome.is_ok(), Relaxed) == outcome.is_ok() {
            return Ok(());
        }
        match outcome {
            Ok(()) => info!(backend = self.name, "the backend is up again"),
            Err(error) => error!(backend = self.name, %error, "the backend is down"),
        }
        self.report().await
    }

    /// Nodes that share storage share one service too. When one of them marks it as down, a healthy
    /// one marks it as up again.
    pub(super) async fn speak_for_the_pool(&self) -> Result<()> {
        if !self.stats.is_shared || !self.is_healthy() {
            return Ok(());
        }
        let name = self.name.clone();
        let service = self.backbone.database.read(move |tx| Service::find(tx, PROGRAM, &name));
        if service.await?.is_some_and(|it| it.is_stopped) { self.report().await } else { Ok(()) }
    }

    /// Records a sign of life, and whether the backend is down
    pub(super) async fn report(&self) -> Result<()> {
        let (name, is_down) = (self.name.clone(), !self.is_healthy());
        self.backbone
            .database
            .write(move |tx| Service::report(tx, PROGRAM, &name, is_down))
            .await?;
        self.report_member(is_down).await
    }

    /// Does the same for this node alone, if it is one of a cluster
    pub(super) async fn report_member(&self, is_down: bool) -> Result<()> {
        let Some(host) = self.options.cluster_member.clone() else { return Ok(()) };
        let name = self.name.clone();
        self.backbone
            .database
            .write(move |tx| ClusterMember::report(tx, &name, host.as_str(), is_down))
            .await
    }
}
