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
    for_clients: Vec<Wanted>,
    protocols: super::protocols::Protocols,
    intake: Intake,
    clients: Acceptor,
    /// For the protocols beside AMQP, whose listeners come and go with RabbitMQ's plugins
    other_clients: Acceptor,
    http: Vec<(Wanted, SocketAddr, HttpPort)>,
    /// Those of the cluster, which others serve
    clustering: Vec<SocketAddr>,
}

/// Whether the listeners for clients are open
#[derive(Clone, Copy, PartialEq, Eq)]
enum Intake {
    Open,
    Suspended,
    Drained,
}

impl Ports {
    /// Opens the listeners, but those for clients only with [`Self::resume`] if it `is_suspended`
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
        let (for_clients, http) =
            Wanted::all(settings).into_iter().partition(Wanted::is_for_clients);
        let (intake, clients) = (Intake::Suspended, Acceptor::default());
        let mut ports = Self {
            broker,
            admin,
            certificates,
            for_clients,
            protocols: settings.protocols.clone(),
            intake,
            clients,
            other_clients: Acceptor::default(),
            http: Vec::new(),
            clustering,
        };
        ports.describe(settings);
        // First, so that whoever gets an answer from a health check can connect.
        if !is_suspended {
            ports.open_for_clients()?;
        }
        ports.open_http(http)?;
        Ok(ports)
    }

    /// Opens and closes all listeners but AMQP's as `settings` now say
    pub(super) async fn reload(&mut self, settings: &Settings) -> Result<()> {
        self.certificates.add_missing(settings)?;
        self.describe(settings);
        let mut missing = Wanted::all(settings);
        self.reload_others(settings, &missing).await?;
        for (.., port) in Vec::from_iter(self.http.extract_if(.., |it| !missing.contains(&it.0))) {
            port.stop().await;
        }
        self.publish();
        missing.retain(|wanted| {
            !wanted.is_for_clients() && self.http.iter().all(|it| it.0 != *wanted)
        });
        self.open_http(missing)
    }

    /// The clients that are connected go on
    async fn reload_others(&mut self, settings: &Settings, wanted: &[Wanted]) -> Result<()> {
        let wanted = Vec::from_iter(wanted.iter().copied().filter(Wanted::is_beside_amqp));
        let has = self.for_clients.iter().filter(|it| it.is_beside_amqp());
        if has.clone().count() == wanted.len()
            && has.zip(&wanted).all(|(has, wanted)| has.fulfils(wanted))
        {
            return Ok(());
        }
        self.other_clients.stop_accepting().await;
        let before = self.for_clients.clone();
        let protocols = mem::replace(&mut self.protocols, settings.protocols.clone());
        self.for_clients.retain(|it| !it.is_beside_amqp());
        self.for_clients.extend(wanted);
        if self.intake == Intake::Open
            && let Err(error) = self.listen(Wanted::is_beside_amqp)
        {
            (self.for_clients, self.protocols) = (before, protocols);
            return self.listen(Wanted::is_beside_amqp).and(Err(error));
        }
        Ok(())
    }

    /// Opens these of the listeners for clients, all or none
    fn listen(&mut self, is_meant: fn(&Wanted) -> bool) -> Result<()> {
        let listeners =
            self.bind(&Vec::from_iter(self.for_clients.iter().copied().filter(is_meant)))?;
        for (listener, wanted) in
            listeners.into_iter().zip(self.for_clients.iter_mut().filter(|it| is_meant(it)))
        {
            wanted.address = listener.address();
            let clients =
                if wanted.is_beside_amqp() { &mut self.other_clients } else { &mut self.clients };
            self.protocols.serve(wanted.protocol, &self.broker, clients, listener);
        }
        Ok(())
    }

    async fn stop_accepting_clients(&mut self) {
        self.clients.stop_accepting().await;
        self.other_clients.stop_accepting().await;
    }

    /// Cuts the clients that have not left after `grace`
    async fn stop_clients(&mut self, grace: Duration) {
        tokio::join!(
            mem::take(&mut self.clients).stop(grace),
            mem::take(&mut self.other_clients).stop(grace)
        );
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
        self.stop_accepting_clients().await;
        if self.intake == Intake::Open {
            self.intake = Intake::Suspended;
        }
        self.publish();
    }

    pub(super) fn resume(&mut self) -> Result<()> {
        ensure!(self.intake != Intake::Drained, "the node has been drained: revive it");
        self.open_for_clients()
    }

    pub(super) async fn drain(&mut self) {
        info!("draining: the clients are sent away, and none is let in until revive");
        self.intake = Intake::Drained;
        self.suspend().await;
        self.broker.dismiss_clients(MAINTENANCE);
        self.stop_clients(FAREWELL).await;
        if let Some(cluster) = self.broker.cluster() {
            cluster.step_down().await;
        }
    }

    pub(super) fn revive(&mut self) -> Result<()> {
        if self.is_drained() { self.open_for_clients() } else { Ok(()) }
    }

    pub(super) fn is_drained(&self) -> bool {
        self.intake == Intake::Drained
    }

    fn open_for_clients(&mut self) -> Result<()> {
        if self.intake != Intake::Open {
            self.listen(|_| true)?;
            self.intake = Intake::Open;
            self.publish();
        }
        Ok(())
    }

    /// Closes every listener. The clients that are connected go on
    pub(super) async fn stop_accepting(&mut self) {
        self.stop_accepting_clients().await;
        for (.., port) in mem::take(&mut self.http) {
            port.stop().await;
        }
    }

    /// Cuts the clients that have not left after `grace`
    pub(super) async fn close(mut self, grace: Duration) {
        self.stop_clients(grace).await;
    }

    /// What is open now, and known to others than this process
    pub(super) fn listeners(&self) -> Vec<(Protocol, SocketAddr)> {
        let open =
            self.for_clients.iter().filter(|it| self.intake == Intake::Open && it.flag.is_some());
        open.map(|it| (it.protocol, it.address))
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
            all: listeners.clone(),
            for_service: self.for_clients.iter().find(|it| it.suits_service()).map(|it| it.address),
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
