//! The phase in which the broker runs, alone or as a cluster's node.

use std::future::pending;
use std::mem;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, bail};
use arneb_admin::{Admin, Deployment};
use arneb_cluster::{Address, Formation, Membership, Node, Occupant, Standby};
use arneb_control::{Order, Phase};
use arneb_engine::{Engine, Standalone};
use arneb_links::Links;
use tokio::sync::{oneshot, watch};
use tokio::time::sleep;
use tracing::info;

use super::{Next, Prepared, Serving, Supervisor, listener_statuses, signalled};
use crate::advice;
use crate::broker::definitions::Definitions;
use crate::broker::ports::{self, Ports};
use crate::broker::{Broker, service_login};

/// For the API's answer to `join_cluster` to leave, before the ports are closed
const ANSWERING: Duration = Duration::from_millis(300);

/// What one run has besides its data
struct Run {
    broker: Broker,
    ports: Ports,
    /// The cluster port of a single broker
    standby: Option<Standby>,
}

impl Supervisor<'_> {
    pub(super) async fn run_broker(
        &mut self,
        prepared: Prepared,
        as_node: bool,
        serve: &impl AsyncFn(Serving<'_>) -> Result<()>,
        is_signalled: &watch::Sender<bool>,
    ) -> Result<Next> {
        let (setup, membership) = (self.setup.clone(), self.membership.clone());
        let data_dir = &setup.broker.data_dir;
        if !as_node && membership.as_ref().is_none_or(Membership::may_stand_alone) {
            match Standalone::open(data_dir, prepared.config.clone()) {
                // It has joined a cluster, or has been joined.
                Err(arneb_engine::Error::ClusterData(_)) if membership.is_some() => {}
                opened => {
                    let standalone = opened.map_err(advice::for_data_dir(data_dir))?;
                    return self.run_alone(standalone, prepared, serve, is_signalled).await;
                }
            }
        }
        let (config, controls) = (prepared.config.clone(), self.control.controls.clone());
        let node = Node::open(data_dir, config, self.membership()?, controls);
        self.run_node(node.map_err(advice::for_data_dir(data_dir))?, prepared, serve, is_signalled)
            .await
    }

    async fn run_alone(
        &mut self,
        mut standalone: Standalone,
        mut prepared: Prepared,
        serve: &impl AsyncFn(Serving<'_>) -> Result<()>,
        is_signalled: &watch::Sender<bool>,
    ) -> Result<Next> {
        let engine = standalone.engine().clone();
        self.occupant = Occupant::Data(None);
        if let Some(definitions) = prepared.definitions.take() {
            definitions.import(&engine).await?;
        }
        let open =
            |membership| Standby::open(membership, Occupant::Broker, self.control.controls.clone());
        let standby = self.membership.as_ref().map(open).transpose()?;
        let clustering = standby.as_ref().map(Standby::sockets).unwrap_or_default();
        let broker = Broker::Alone(engine.clone());
        let ports = self.open_ports(&broker, &mut prepared, clustering)?;
        let mut run = Run { broker, ports, standby };

        let admin = run.ports.admin.clone();
        let ended = tokio::select! {
            ended = self.serve_until_next(&mut run, None, serve, is_signalled) => ended,
            error = standalone.failure() => return Err(error.into()),
            never = admin.run() => match never {},
        };
        engine.begin_stopping(Engine::STOPPING);
        run.ports.close(ports::FAREWELL).await;
        tokio::task::spawn_blocking(|| standalone.close()).await??;
        // Last, so that no empty node takes this one for absent meanwhile.
        if let Some(standby) = run.standby {
            standby.close().await;
        }
        ended
    }

    async fn run_node(
        &mut self,
        node: Node,
        mut prepared: Prepared,
        serve: &impl AsyncFn(Serving<'_>) -> Result<()>,
        is_signalled: &watch::Sender<bool>,
    ) -> Result<Next> {
        let (cluster, secret) = (node.cluster().clone(), self.membership()?.secret.clone());
        let broker = Broker::Node(cluster.clone());
        let ports = self.open_ports(&broker, &mut prepared, node.sockets())?;
        ports.addresses().log_listening();
        let mut run = Run { broker, ports, standby: None };

        let (admin, mut ended) = (run.ports.admin.clone(), Ok(Next::Exit));
        let serving = async {
            ended = self
                .serve_until_next(&mut run, prepared.definitions.take(), serve, is_signalled)
                .await;
        };
        let stopped = tokio::select! {
            stopped = node.run_until(serving) => stopped,
            never = admin.run() => match never {},
            never = service_login::admit_while_leading(&cluster, &secret) => match never {},
        };
        run.ports.close(Duration::ZERO).await;
        self.occupant = Occupant::Data(Some(cluster.standing().into()));
        stopped?;
        ended
    }

    fn open_ports(
        &self,
        broker: &Broker,
        prepared: &mut Prepared,
        clustering: Vec<SocketAddr>,
    ) -> Result<Ports> {
        let certificates = mem::take(&mut prepared.certificates);
        let (settings, is_suspended) = (&self.setup.broker, prepared.suspends_listeners);
        let deployment = Deployment { sign_in: prepared.sign_in.take(), ..Deployment::default() };
        Ports::open(broker.clone(), settings, deployment, certificates, clustering, is_suspended)
    }

    /// Runs `serve` once the broker can serve, and obeys orders all along. Afterwards no listener is open
    async fn serve_until_next(
        &mut self,
        run: &mut Run,
        definitions: Option<Definitions>,
        serve: &impl AsyncFn(Serving<'_>) -> Result<()>,
        is_signalled: &watch::Sender<bool>,
    ) -> Result<Next> {
        let (broker, admin, addresses) =
            (run.broker.clone(), run.ports.admin.clone(), run.ports.addresses());
        let (setup, view, limits) =
            (self.setup.clone(), self.view.clone(), self.limits.subscribe());
        let (membership, links) = (self.membership.clone(), Links::default());
        admin.update(|deployment| deployment.links = links.clone());
        view.send_modify(|view| {
            (view.admin, view.cluster) = (Some(admin.clone()), broker.cluster().cloned())
        });
        let (is_ending, end) = oneshot::channel::<()>();
        let obeying = async {
            let _is_ending = is_ending;
            tokio::select! { next = self.obey(run) => Ok(next), () = signalled(is_signalled) => Ok(Next::Exit) }
        };
        let serving = async {
            let mut end = pin!(async { _ = end.await });
            tokio::select! {
                biased;
                () = &mut end => return Ok(()),
                ready = get_ready(&broker, &admin, definitions, membership.as_ref()) => ready?,
            }
            view.send_modify(|view| view.status.phase = Phase::Serving);
            serve(Serving {
                broker: &broker,
                admin: &admin,
                settings: &setup.broker,
                addresses: &addresses,
                end,
            })
            .await
        };
        let ended = tokio::select! {
            ended = async { tokio::try_join!(obeying, serving) } => ended.map(|(next, ())| next),
            never = broker.follow_limits(limits) => match never {},
            never = broker.report_hindrances() => match never {},
            never = broker.run_links(&links) => match never {},
        };
        self.show_phase(Phase::Starting, &[]);
        run.ports.stop_accepting().await;
        ended
    }

    async fn obey(&mut self, run: &mut Run) -> Next {
        let mut outcome = Ok(());
        loop {
            self.view.send_modify(|view| {
                view.status.listeners = listener_statuses(run.ports.listeners());
                view.status.is_under_maintenance = run.ports.is_drained();
            });
            self.answer_owed(outcome);
            let order = tokio::select! { biased; next = run.called_away() => return next, order = self.next_order() => order };
            outcome = match self.carry_out(order, run).await {
                Ok(Some(next)) => return next,
                outcome => outcome.map(drop),
            };
        }
    }

    async fn carry_out(&mut self, order: Order, run: &mut Run) -> Result<Option<Next>> {
        match order {
            Order::StopApp => return Ok(Some(Next::Stop)),
            Order::Shutdown => return Ok(Some(Next::Exit)),
            Order::JoinCluster { address } => return self.join(&address.parse()?, run).await,
            Order::StartApp => {}
            Order::Reset { .. } => bail!("the broker is running: stop it with stop_app first"),
            Order::Drain => run.ports.drain().await,
            Order::Revive => run.ports.revive()?,
            Order::SuspendListeners => run.ports.suspend().await,
            Order::ResumeListeners => run.ports.resume()?,
            Order::ReloadListeners => {
                let settings = &(self.reload)()?.broker;
                run.ports.reload(settings).await?;
                run.broker.engine().set_announcing(settings.event_exchange);
            }
            Order::SetDiskFreeLimit { bytes } => {
                self.limits.send_modify(|it| it.disk_free_bytes_min = Some(bytes))
            }
            Order::SetLogLevel { level } => crate::logging::set_level(&level)?,
            Order::SetMemoryLimit { bytes } => {
                self.limits.send_modify(|it| it.memory_bytes_max = Some(bytes))
            }
        }
        Ok(None)
    }

    async fn join(&self, address: &Address, run: &Run) -> Result<Option<Next>> {
        self.membership()?;
        let invitation = match (&run.broker, &run.standby) {
            (Broker::Node(cluster), _) => {
                match cluster.join_cluster(address, async || Ok(())).await? {
                    true => Some(cluster.invited().await),
                    false => None,
                }
            }
            (_, standby) => standby.as_ref().expect("it has a membership").apply(address).await?,
        };
        Ok(invitation.map(Next::Join))
    }
}

impl Run {
    /// Completes when the API has had this node invited, or another node wants to join it. Cancel safe
    async fn called_away(&self) -> Next {
        match (&self.broker, &self.standby) {
            (Broker::Node(cluster), _) => {
                let invitation = cluster.invited().await;
                sleep(ANSWERING).await;
                Next::Join(invitation)
            }
            (_, Some(standby)) => {
                standby.wanted().await;
                info!(
                    "another node wants to join, so this broker starts again as a cluster of one"
                );
                Next::Run { as_node: true }
            }
            _ => pending().await,
        }
    }
}

/// Waits until a node knows a leader, and has imported its definitions if that falls to it
async fn get_ready(
    broker: &Broker,
    admin: &Admin,
    definitions: Option<Definitions>,
    membership: Option<&Membership>,
) -> Result<()> {
    let Some(cluster) = broker.cluster() else { return Ok(()) };
    cluster.ready().await;
    let Some(definitions) = definitions else { return Ok(()) };
    // Not at a later election, which could undo months of changes.
    match (cluster.leader_found().await, membership.map(|it| &it.formation)) {
        (Some(engine), _) => tokio::select! {
            imported = definitions.import(&engine) => imported,
            () = cluster.leader_changed() => Ok(()),
        },
        // RabbitMQ's tools change a password in that file, and then restart one node at a time.
        (None, Some(Formation::Discovered(_))) => definitions.import_at_leader(admin).await,
        (None, _) => Ok(()),
    }
}
