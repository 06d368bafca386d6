//! `arneb broker` as one node of a cluster.

use std::path::PathBuf;

use anyhow::{Context, Result};
use arneb_cluster::{MemberAddress, MemberList, Membership, Node, Secret};
use arneb_settings::value::count;

use super::settings::read_password;
use super::{Ports, Prepared, Settings};
use crate::advice;

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(super) struct ClusterSettings {
    /// Which of the cluster's members this is
    #[arg(long, value_name = "NUMBER", value_parser = count(0..=u16::MAX))]
    node: Option<u16>,
    /// Every member, with the address at which the others reach it
    #[arg(long, value_name = "NUMBER=IP:PORT", value_delimiter = ',')]
    cluster: Vec<MemberAddress>,
    /// A file with a secret that all members share
    #[arg(long, value_name = "FILE")]
    cluster_secret_file: Option<PathBuf>,
}

impl ClusterSettings {
    /// `None` for a broker that runs alone
    pub(super) fn membership(&self) -> Result<Option<Membership>> {
        let (number, path) = match (self.node, &self.cluster[..], &self.cluster_secret_file) {
            (None, [], None) => return Ok(None),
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
        Ok(Some(Membership { number, member_list: MemberList::new(&self.cluster)?, secret }))
    }
}

pub(super) async fn run(
    settings: &Settings,
    membership: Membership,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let Prepared { config, tls, definitions, reloader: _reloader } = Prepared::new(settings)?;
    let mut node = Node::open(&settings.data_dir, config, membership)
        .map_err(advice::for_data_dir(&settings.data_dir))?;
    let cluster = node.cluster().clone();
    let ports = Ports::bind(settings, tls.as_ref())?;
    ports.clients.into_iter().for_each(|listener| node.serve(listener));
    ports.addresses.announce(settings, None);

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
    tokio::select! {
        stopped = node.run_until(stop) => Ok(stopped?),
        never = arneb_admin::serve_node(&cluster, ports.deployment, ports.management) => match never {},
        failed = importing => failed,
    }
}
