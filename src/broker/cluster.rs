//! A broker as one node of a cluster.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::{Pin, pin};
use std::time::Duration;

use anyhow::{Context, Result};
use arneb_cluster::{Cluster, Invitation, MemberAddress, MemberList, Membership, Node, Secret};
use arneb_settings::value::{address, count};
use tokio::time::{Instant, sleep};

use super::settings::read_password;
use super::{Addresses, Ports, Prepared, Settings, service_login};
use crate::{advice, daemon};

/// For the answer to `join_cluster` to leave, before the ports are closed
const FAREWELL: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct ClusterSettings {
    /// Which of the cluster's members this is
    #[arg(long, value_name = "NUMBER", value_parser = count(0..=u16::MAX))]
    node: Option<u16>,
    /// Every member, with the name or address at which the others reach it
    #[arg(long, value_name = "NUMBER=HOST:PORT", value_delimiter = ',')]
    cluster: Vec<MemberAddress>,
    /// A file with a secret that all members share
    #[arg(long, value_name = "FILE")]
    cluster_secret_file: Option<PathBuf>,
    /// Where the other members connect [default: this one's address in --cluster]
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    cluster_listen: Option<SocketAddr>,
}

impl ClusterSettings {
    /// `None` for a broker that runs alone
    pub(crate) fn membership(&self) -> Result<Option<Membership>> {
        let listen = self.cluster_listen;
        let (number, path) = match (self.node, &self.cluster[..], &self.cluster_secret_file) {
            (None, [], None) if listen.is_none() => return Ok(None),
            (Some(number), [_, ..], Some(path)) => (number, path),
            _ => {
                anyhow::bail!("a cluster's node needs all of node, cluster and cluster_secret_file")
            }
        };
        let secret = read_password(path)
            .map_err(anyhow::Error::from)
            .and_then(|text| Ok(Secret::new(&text)?));
        let secret = secret
            .with_context(|| format!("cannot read the cluster secret from {}", path.display()))?;
        let member_list = MemberList::new(&self.cluster)?;
        Ok(Some(Membership { number, member_list, secret, listen, invitation: None }))
    }
}

/// A node that can serve clients, as what runs beside it sees it
pub(crate) struct Serving<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) addresses: &'a Addresses,
    /// Completes when the node is to stop
    pub(crate) end: Pin<&'a mut dyn Future<Output = ()>>,
}

/// Runs a node until `signal` completes, and starts it again whenever it joins another cluster
///
/// `serve` is called each time that it has started and can serve, and the node stops after it.
pub(crate) async fn run(
    settings: &Settings,
    mut membership: Membership,
    signal: impl Future<Output = ()>,
    serve: impl AsyncFn(Serving<'_>) -> Result<()>,
) -> Result<()> {
    let mut signal = pin!(signal);
    loop {
        let mut is_stopped = false;
        let stop = async {
            signal.as_mut().await;
            is_stopped = true;
        };
        membership.invitation = run_once(settings, membership.clone(), stop, &serve).await?;
        if is_stopped || membership.invitation.is_none() {
            return Ok(());
        }
    }
}

async fn run_once(
    settings: &Settings,
    membership: Membership,
    stop: impl Future<Output = ()>,
    serve: impl AsyncFn(Serving<'_>) -> Result<()>,
) -> Result<Option<Invitation>> {
    let Prepared { config, tls, definitions, reloader: _reloader } = Prepared::new(settings)?;
    let secret = membership.secret.clone();
    let mut node = Node::open(&settings.data_dir, config, membership)
        .map_err(advice::for_data_dir(&settings.data_dir))?;
    let cluster = node.cluster().clone();
    let Ports { clients, management, addresses, deployment } = Ports::bind(settings, tls.as_ref())?;
    clients.into_iter().for_each(|listener| node.serve(listener));
    let admin = arneb_admin::Admin::for_node(&cluster, deployment);
    let _port = management.map(|listener| admin.serve(listener));
    addresses.log_listening();

    let mut outcome = Ok(());
    let serving = async {
        let mut end = pin!(async {
            tokio::select! { () = stop => {} () = cluster.invited() => sleep(FAREWELL).await }
        });
        tokio::select! { () = &mut end => return, () = cluster.ready() => {} }
        outcome = serve(Serving { cluster: &cluster, addresses: &addresses, end }).await;
    };
    let importing = async {
        // Not at a later election, which could undo months of changes.
        if let Some((definitions, engine)) = definitions.zip(cluster.leader_found().await) {
            tokio::select! {
                imported = definitions.import(&engine) => imported?,
                () = cluster.leader_changed() => {}
            }
        }
        std::future::pending().await
    };
    let invitation = tokio::select! {
        stopped = node.run_until(serving) => stopped?,
        never = admin.run() => match never {},
        never = service_login::admit_while_leading(&cluster, &secret) => match never {},
        never = report_hindrances(&cluster) => match never {},
        failed = importing => return failed,
    };
    outcome.map(|()| invitation)
}

/// Keeps the service manager's status line current, and has it wait for as long as this node does
async fn report_hindrances(cluster: &Cluster) -> Infallible {
    const POLL: Duration = Duration::from_millis(250);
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
