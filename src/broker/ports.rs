//! A running broker's listeners, which an operator may close and open again.

mod addresses;
mod wanted;

use std::mem;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use arneb_admin::{Admin, Deployment, HttpPort, Protocol};
use arneb_net::{Acceptor, Listener};
use tracing::info;

use super::tls::Certificates;
use super::{Broker, Settings};
pub(crate) use addresses::Addresses;
use wanted::Wanted;

/// How long clients have to answer the close that they are sent
pub(super) const FAREWELL: Duration = Duration::from_secs(1);
/// RabbitMQ's words
const MAINTENANCE: &str = "Node was put into maintenance mode";

pub(super) struct Ports {
    broker: Broker,
    pub(super) admin: Admin,
    certificates: Certificates,
    /// Once bound, each has the port that the system chose, and keeps it while it is closed
    amqp: Vec<Wanted>,
    intake: Intake,
    clients: Acceptor,
    http: Vec<(Wanted, SocketAddr, HttpPort)>,
    /// Those of the cluster, which others serve
    clustering: Vec<SocketAddr>,
}

/// Whether the AMQP listeners are open
#[derive(Clone, Copy, PartialEq, Eq)]
enum Intake {
    Open,
    Suspended,
    Drained,
}

impl Ports {
    /// Opens the listeners, but those for AMQP only with [`Self::resume`] if it `is_suspended`
    pub(super) fn open(
        broker: Broker,
        settings: &Settings,
        deployment: Deployment,
        certificates: Certificates,
        clustering: Vec<SocketAddr>,
        is_suspended: bool,
    ) -> Result<Self> {
        let data_dir = std::path::absolute(&settings.data_dir)?;
        let admin = broker.admin(Deployment { data_dir, ..deployment });
        let (amqp, http) = Wanted::all(settings).into_iter().partition(Wanted::is_for_clients);
        let (intake, clients) = (Intake::Suspended, Acceptor::default());
        let mut ports = Self {
            broker,
            admin,
            certificates,
            amqp,
            intake,
            clients,
            http: Vec::new(),
            clustering,
        };
        ports.describe(settings);
        // First, so that whoever gets an answer from a health check can connect.
        if !is_suspended {
            ports.open_amqp()?;
        }
        ports.open_http(http)?;
        Ok(ports)
    }

    /// Opens and closes HTTP listeners as `settings` now say
    pub(super) async fn reload(&mut self, settings: &Settings) -> Result<()> {
        self.certificates.add_missing(&settings.tls, settings.handshake_timeout())?;
        self.describe(settings);
        let mut missing = Wanted::all(settings);
        for (.., port) in Vec::from_iter(self.http.extract_if(.., |it| !missing.contains(&it.0))) {
            port.stop().await;
        }
        self.publish();
        missing.retain(|wanted| {
            !wanted.is_for_clients() && self.http.iter().all(|it| it.0 != *wanted)
        });
        self.open_http(missing)
    }

    fn open_http(&mut self, wanted: Vec<Wanted>) -> Result<()> {
        for (wanted, listener) in wanted.iter().zip(self.bind(&wanted)?) {
            let address = listener.address();
            let port = match wanted.protocol {
                Protocol::Prometheus | Protocol::PrometheusTls => {
                    self.admin.serve_metrics(listener)
                }
                _ => self.admin.serve(listener),
            };
            self.http.push((*wanted, address, port));
        }
        self.publish();
        Ok(())
    }

    /// All or none
    fn bind(&self, wanted: &[Wanted]) -> Result<Vec<Listener>> {
        wanted.iter().map(|wanted| wanted.bind(&self.certificates)).collect()
    }

    pub(super) async fn suspend(&mut self) {
        self.clients.stop_accepting().await;
        if self.intake == Intake::Open {
            self.intake = Intake::Suspended;
        }
        self.publish();
    }

    pub(super) fn resume(&mut self) -> Result<()> {
        ensure!(self.intake != Intake::Drained, "the node has been drained: revive it");
        self.open_amqp()
    }

    pub(super) async fn drain(&mut self) {
        info!("draining: the clients are sent away, and none is let in until revive");
        self.intake = Intake::Drained;
        self.suspend().await;
        self.broker.dismiss_clients(MAINTENANCE);
        mem::take(&mut self.clients).stop(FAREWELL).await;
        if let Some(cluster) = self.broker.cluster() {
            cluster.step_down().await;
        }
    }

    pub(super) fn revive(&mut self) -> Result<()> {
        if self.is_drained() { self.open_amqp() } else { Ok(()) }
    }

    pub(super) fn is_drained(&self) -> bool {
        self.intake == Intake::Drained
    }

    fn open_amqp(&mut self) -> Result<()> {
        if self.intake != Intake::Open {
            for (listener, wanted) in self.bind(&self.amqp)?.into_iter().zip(&mut self.amqp) {
                wanted.address = listener.address();
                self.broker.serve(&mut self.clients, listener);
            }
            self.intake = Intake::Open;
            self.publish();
        }
        Ok(())
    }

    /// Closes every listener. The clients that are connected go on
    pub(super) async fn stop_accepting(&mut self) {
        self.clients.stop_accepting().await;
        for (.., port) in mem::take(&mut self.http) {
            port.stop().await;
        }
    }

    /// Cuts the clients that have not left after `grace`
    pub(super) async fn close(self, grace: Duration) {
        self.clients.stop(grace).await;
    }

    /// What is open now, and known to others than this process
    pub(super) fn listeners(&self) -> Vec<(Protocol, SocketAddr)> {
        let amqp = self.amqp.iter().filter(|it| self.intake == Intake::Open && it.flag.is_some());
        amqp.map(|it| (it.protocol, it.address))
            .chain(self.http.iter().map(|&(wanted, address, _)| (wanted.protocol, address)))
            .chain(self.clustering.iter().map(|&address| (Protocol::Clustering, address)))
            .collect()
    }

    pub(super) fn addresses(&self) -> Addresses {
        let listeners = self.listeners();
        let of = |protocol| listeners.iter().filter(|it| it.0 == protocol).map(|it| it.1).collect();
        Addresses {
            amqp: of(Protocol::Amqp),
            amqps: of(Protocol::Amqps),
            http: of(Protocol::Http),
            https: of(Protocol::Https),
            prometheus: of(Protocol::Prometheus),
            prometheus_tls: of(Protocol::PrometheusTls),
            for_service: self.amqp.iter().find(|it| it.suits_service()).map(|it| it.address),
        }
    }

    fn describe(&self, settings: &Settings) {
        self.admin.update(|deployment| {
            deployment.tls = self.certificates.all().cloned().collect();
            let Settings { inherited, http_options: options, .. } = settings;
            deployment.plugins = inherited.plugins.clone().unwrap_or_default();
            deployment.config_files = inherited.config_files.clone();
            deployment.log_files = Vec::from_iter(inherited.log_file.clone());
            deployment.path_prefix = options.http_path_prefix.clone();
            deployment.hsts_policy = options.http_hsts.clone();
            deployment.metrics_per_object = options.metrics_per_object;
            deployment.metrics_need_login = options.metrics_need_login;
            // RabbitMQ has no metrics on this port, so nothing in its files would guard them.
            deployment.http_metrics_need_login = inherited.plugins.is_some();
        });
    }

    fn publish(&self) {
        self.admin.update(|deployment| {
            deployment.listeners = self.listeners();
            deployment.is_under_maintenance = self.is_drained();
        });
    }
}
