//! A running broker, whether it is alone or a cluster's node.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use arneb_admin::{Admin, Deployment};
use arneb_cluster::Cluster;
use arneb_engine::{AlarmLimits, Engine};
use arneb_links::Links;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::daemon;

/// Clones are cheap, and all are the same broker
#[derive(Clone)]
pub(crate) enum Broker {
    Alone(Engine),
    Node(Cluster),
}

impl Broker {
    /// This process's own, which a node replaces from time to time
    pub(crate) fn engine(&self) -> Engine {
        match self {
            Self::Alone(engine) => engine.clone(),
            Self::Node(cluster) => cluster.engines().borrow().clone(),
        }
    }

    pub(super) fn cluster(&self) -> Option<&Cluster> {
        match self {
            Self::Alone(_) => None,
            Self::Node(cluster) => Some(cluster),
        }
    }

    pub(super) fn admin(&self, deployment: Deployment) -> Admin {
        match self {
            Self::Alone(engine) => Admin::new(engine.clone(), deployment),
            Self::Node(cluster) => Admin::for_node(cluster, deployment),
        }
    }

    /// Closes the connections of this process's clients, and tells each the reason
    pub(super) fn dismiss_clients(&self, reason: &'static str) {
        match self {
            Self::Alone(engine) => engine.connections().iter().for_each(|it| it.close(reason)),
            Self::Node(cluster) => cluster.dismiss_clients(reason),
        }
    }

    /// Runs the shovels and federation links whenever this broker is the one that serves
    pub(super) async fn run_links(&self, links: &Links) -> Infallible {
        let Some(cluster) = self.cluster() else { return links.run(self.engine(), None).await };
        loop {
            let changed = cluster.leader_changed();
            let running = async {
                match cluster.leader_found().await {
                    Some(engine) => links.run(engine, cluster.cluster_id()).await,
                    None => pending().await,
                }
            };
            tokio::select! { biased; () = changed => {} never = running => return never }
        }
    }

    /// Gives `limits` to each engine that this broker comes to have
    pub(super) async fn follow_limits(
        &self,
        mut limits: watch::Receiver<AlarmLimits>,
    ) -> Infallible {
        let mut engines = self.cluster().map(Cluster::engines);
        loop {
            self.engine().set_alarm_limits(*limits.borrow_and_update());
            let is_replaced = async {
                match &mut engines {
                    Some(engines) => _ = engines.changed().await,
                    None => pending().await,
                }
            };
            tokio::select! { _ = limits.changed() => {} () = is_replaced => {} }
        }
    }

    /// Keeps the service manager's status line current, and has it wait for as long as a node does
    pub(super) async fn report_hindrances(&self) -> Infallible {
        const POLL: Duration = Duration::from_millis(250);
        let Some(cluster) = self.cluster() else { return pending().await };
        loop {
            let (hindrance, told_at) = (cluster.hindrance(), Instant::now());
            match &hindrance {
                Some(hindrance) => daemon::notify_waiting(&format!("Cannot serve: {hindrance}")),
                None => daemon::notify_status("Serving"),
            }
            let is_due = || hindrance.is_some() && told_at.elapsed() > daemon::EXTENSION / 3;
            while cluster.hindrance() == hindrance && !is_due() {
                sleep(POLL).await;
            }
        }
    }
}
