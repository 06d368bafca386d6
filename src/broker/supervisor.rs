//! A broker's process, in which the broker can stop and start again.
//!
//! The process goes from one *phase* to the next: the broker runs (`running.rs`), or it is stopped
//! (`stopped.rs`). Each phase carries out the local administrator's orders one at a time, and ends
//! with what is to come [`Next`]. An order that ends a phase is answered once the next has begun.

mod prepared;
mod running;
mod stopped;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::Pin;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use arneb_admin::Protocol;
use arneb_cluster::{Formation, Invitation, Membership, Node, Objection, Occupant};
use arneb_control::{ListenerStatus, NodeStatus, Order, Phase};
use arneb_engine::{AlarmLimits, Config, DataDirLock};
use tokio::sync::watch;
use tracing::error;

use super::control::{Control, Reply, View};
use super::{Addresses, Broker, Settings, Setup};
use crate::{advice, daemon};
use prepared::Prepared;

#[derive(clap::Args)]
#[command(next_help_heading = "Start")]
pub(crate) struct StartSettings {
    /// A file that holds the process's id for as long as it runs
    #[arg(long, value_name = "FILE")]
    pid_file: Option<PathBuf>,
    /// Leave the AMQP ports closed until `arneb ctl resume_listeners`, as another broker still has them
    #[arg(long)]
    pub(crate) suspend_listeners: bool,
}

/// A broker that can serve clients, as what runs beside it sees it
pub(crate) struct Serving<'a> {
    pub(crate) broker: &'a Broker,
    pub(crate) admin: &'a arneb_admin::Admin,
    pub(crate) settings: &'a Settings,
    pub(crate) addresses: &'a Addresses,
    /// Completes when the broker is to stop
    pub(crate) end: Pin<&'a mut dyn Future<Output = ()>>,
}

/// What follows a phase
enum Next {
    /// As a cluster's node if it says so, and otherwise as the settings and the data say
    Run {
        as_node: bool,
    },
    /// Set the data aside, and run in the inviting cluster
    Join(Invitation),
    Stop,
    Exit,
}

struct Supervisor<'a> {
    setup: Rc<Setup>,
    reload: &'a dyn Fn() -> Result<Rc<Setup>>,
    /// As the process began with it. A command finds the process by it, so it cannot change
    membership: Option<Membership>,
    control: Control,
    view: watch::Sender<View>,
    limits: watch::Sender<AlarmLimits>,
    /// What the data folder has held since the broker last stopped
    occupant: Occupant,
    /// For the order that has ended the last phase
    owed: Option<(Order, Reply)>,
}

/// Runs the broker until SIGTERM, Ctrl-C or an order ends the process
///
/// `serve` is called each time that the broker has started and can serve, and the broker stops after it.
pub(crate) async fn supervise(
    setup: Rc<Setup>,
    reload: &dyn Fn() -> Result<Rc<Setup>>,
    serve: impl AsyncFn(Serving<'_>) -> Result<()>,
) -> Result<()> {
    let signal = daemon::stop_signal()?;
    let (membership, prepared) = check(&setup)?;
    let data_dir = &setup.broker.data_dir;
    let _lock = DataDirLock::take(data_dir).map_err(advice::for_data_dir(data_dir))?;
    let _pid_file = setup.start.pid_file.as_deref().map(daemon::PidFile::write).transpose()?;
    let status = first_status(&setup, &prepared.config, membership.as_ref())?;
    let view = watch::Sender::new(View { status, admin: None, cluster: None });
    let mut supervisor = Supervisor {
        control: Control::open(data_dir, view.subscribe()),
        setup: setup.clone(),
        reload,
        membership,
        view,
        limits: watch::Sender::default(),
        occupant: Occupant::Data(None),
        owed: None,
    };
    let is_signalled = watch::Sender::new(false);
    let outcome = tokio::select! {
        outcome = supervisor.run_phases(prepared, &serve, &is_signalled) => outcome,
        never = async { signal.await; is_signalled.send_replace(true); std::future::pending().await } => never,
    };
    // Any other order that is still owed its answer has been cut short.
    if outcome.is_ok() && matches!(supervisor.owed, Some((Order::Shutdown | Order::StopApp, _))) {
        supervisor.answer_owed(Ok(()));
    }
    drop((supervisor.owed, supervisor.view));
    supervisor.control.close().await;
    outcome
}

/// Reads all that the settings name, and leaves the data folder alone
pub(super) fn check(setup: &Setup) -> Result<(Option<Membership>, Prepared)> {
    let membership = setup.cluster.membership().map_err(advice::wrong_setting)?;
    Ok((membership, Prepared::new(setup).map_err(advice::wrong_setting)?))
}

fn first_status(
    setup: &Setup,
    config: &Config,
    membership: Option<&Membership>,
) -> Result<NodeStatus> {
    let member = membership.map(|membership| membership.member_address);
    Ok(NodeStatus {
        name: member.map_or_else(|| config.node_name(), |member| member.name()),
        pid: std::process::id(),
        phase: Phase::Starting,
        hindrance: None,
        is_under_maintenance: false,
        listeners: Vec::new(),
        cluster_address: member.map(|member| member.address.to_string()),
        machine_memory_bytes: Config::machine_memory_bytes(),
        data_dir: std::path::absolute(&setup.broker.data_dir)?,
    })
}

/// Completes once SIGTERM or Ctrl-C has come. Cancel safe
async fn signalled(is_signalled: &watch::Sender<bool>) {
    _ = is_signalled.subscribe().wait_for(|&is_signalled| is_signalled).await;
}

impl Supervisor<'_> {
    async fn run_phases(
        &mut self,
        first: Prepared,
        serve: &impl AsyncFn(Serving<'_>) -> Result<()>,
        is_signalled: &watch::Sender<bool>,
    ) -> Result<()> {
        let (mut next, mut first) = (Next::Run { as_node: false }, Some(first));
        while !*is_signalled.borrow() {
            let is_ordered_start = self.owed.is_some() && matches!(next, Next::Run { .. });
            let ended = match next {
                Next::Exit => break,
                Next::Stop => tokio::select! {
                    next = self.stand_by() => Ok(next),
                    () = signalled(is_signalled) => break,
                },
                Next::Join(invitation) => {
                    self.accept(invitation).await.map(|()| Next::Run { as_node: true })
                }
                Next::Run { as_node } => match first.take().map_or_else(|| self.prepare(), Ok) {
                    Ok(prepared) => self.run_broker(prepared, as_node, serve, is_signalled).await,
                    Err(error) => Err(error),
                },
            };
            let has_served = self.view.borrow().status.phase == Phase::Serving;
            next = match ended {
                // The process stays, so that the administrator can mend the cause and try again.
                Err(error) if is_ordered_start && !has_served || self.needs_reset(&error) => {
                    error!("the broker cannot run: {error:#}");
                    self.show_phase(Phase::Stopped, &[]);
                    self.answer_owed(Err(error));
                    Next::Stop
                }
                ended => ended?,
            };
        }
        Ok(())
    }

    /// Whether a node of RabbitMQ's tools has been shut out of its cluster. Their cure needs a process
    fn needs_reset(&self, error: &anyhow::Error) -> bool {
        use arneb_cluster::Error::Objection as Refused;
        matches!(error.downcast_ref(), Some(Refused(Objection::Removed | Objection::Rival { .. })))
            && self
                .membership
                .as_ref()
                .is_some_and(|it| matches!(it.formation, Formation::Discovered(_)))
    }

    /// Takes up the settings as they are now
    fn reload(&mut self) -> Result<()> {
        let new = (self.reload)()?;
        let place = |setup: &Setup| (setup.broker.data_dir.clone(), setup.cluster.node_name);
        ensure!(
            place(&new) == place(&self.setup),
            "another data folder or node name needs a new process"
        );
        self.setup = new;
        Ok(())
    }

    /// For each start but the first
    fn prepare(&mut self) -> Result<Prepared> {
        self.show_phase(Phase::Starting, &[]);
        Ok(Prepared { suspends_listeners: false, ..Prepared::new(&self.setup)? })
    }

    fn membership(&self) -> Result<&Membership> {
        let cure = "start it with --node-name and --cluster-secret-file";
        self.membership.as_ref().with_context(|| format!("this broker has no cluster port: {cure}"))
    }

    async fn accept(&mut self, invitation: Invitation) -> Result<()> {
        let (config, data_dir) = (Prepared::new(&self.setup)?.config, &self.setup.broker.data_dir);
        let standing = Node::accept(data_dir, config, self.membership()?, invitation).await?;
        self.occupant = Occupant::Data(Some(standing.into()));
        Ok(())
    }

    fn answer_owed(&mut self, outcome: Result<()>) {
        if let Some((_, reply)) = self.owed.take() {
            // The command may have given up.
            _ = reply.send(outcome);
        }
    }

    /// Waits for the next order, and owes its answer
    async fn next_order(&mut self) -> Order {
        loop {
            let (order, reply) =
                self.control.orders.recv().await.expect("the acceptor has a sender");
            // A command that has given up behind a slow order expects nothing to happen later.
            if !reply.is_closed() {
                return self.owed.insert((order, reply)).0.clone();
            }
        }
    }

    /// For a phase in which no broker answers
    fn show_phase(&self, phase: Phase, clustering: &[SocketAddr]) {
        let listeners = clustering.iter().map(|&address| (Protocol::Clustering, address));
        self.view.send_modify(|view| {
            (view.admin, view.cluster) = (None, None);
            view.status.phase = phase;
            view.status.is_under_maintenance = false;
            view.status.listeners = listener_statuses(listeners);
        });
    }
}

fn listener_statuses(
    listeners: impl IntoIterator<Item = (Protocol, SocketAddr)>,
) -> Vec<ListenerStatus> {
    let status = |(protocol, address): (Protocol, _)| ListenerStatus {
        protocol: protocol.name().into(),
        address,
    };
    listeners.into_iter().map(status).collect()
}
