//! The settings that make a broker one node of a cluster, or let it become one.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use arneb_cluster::{Formation, MemberAddress, MemberList, Membership, NodeName, Secret};
use arneb_settings::value::{address, count};
use tracing::warn;

use super::users::read_password;

/// RabbitMQ's, for a node that neither a list nor `cluster_listen` gives a port
const PORT: u16 = 25672;

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct ClusterSettings {
    /// Which of the cluster's members this is
    #[arg(long, value_name = "NUMBER", value_parser = count(0..=u16::MAX))]
    node: Option<u16>,
    /// What the API and RabbitMQ's commands call this node; the other nodes reach it at HOST
    /// [default: arneb@ and the machine's name]
    #[arg(long, value_name = "NAME@HOST")]
    pub(super) node_name: Option<NodeName>,
    /// Every member, with the name or address at which the others reach it; or NAME@HOST:PORT
    #[arg(long, value_name = "NUMBER=HOST:PORT", value_delimiter = ',')]
    cluster: Vec<MemberAddress>,
    /// In place of --cluster: an empty node joins the cluster of these, or else founds one alone
    #[arg(long, value_name = "NAME@HOST:PORT", value_delimiter = ',')]
    cluster_peers: Vec<MemberAddress>,
    /// A file with a secret that all members share
    #[arg(long, value_name = "FILE")]
    cluster_secret_file: Option<PathBuf>,
    /// RabbitMQ's, which counts if there is no `cluster_secret_file`
    #[arg(skip)]
    pub(crate) cookie: Option<String>,
    /// Where the other members connect [default: this one's address in --cluster]
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    cluster_listen: Option<SocketAddr>,
}

impl ClusterSettings {
    pub(crate) fn has_secret_file(&self) -> bool {
        self.cluster_secret_file.is_some()
    }

    /// `None` for a broker that runs alone, and takes no links
    pub(crate) fn membership(&self) -> Result<Option<Membership>> {
        let Self { node, node_name, cluster, cluster_peers, cluster_listen: listen, .. } = self;
        ensure!(
            cluster.is_empty() || cluster_peers.is_empty(),
            "give cluster or cluster_peers, not both"
        );
        let has_others = node.is_some() || !cluster.is_empty() || !cluster_peers.is_empty();
        let has_secret = self.cluster_secret_file.is_some() || self.cookie.is_some();
        let (member_address, formation) = match (node, node_name) {
            _ if !has_secret && !has_others && listen.is_none() => return Ok(None),
            (Some(_), _) | (_, Some(_)) if has_secret && !cluster.is_empty() => {
                let member_list = MemberList::new(cluster)?;
                (self.find_in(&member_list)?, Formation::Listed(member_list))
            }
            (None, &Some(name)) if has_secret => {
                let peers = MemberList::new(cluster_peers)?;
                let listed = peers.iter().find(|peer| peer.node_name == Some(name)).copied();
                let named = || MemberAddress::named(name, listen.map_or(PORT, |it| it.port()));
                match listed.map_or_else(named, Ok) {
                    Ok(member_address) => (member_address, Formation::Discovered(peers)),
                    // A container's host name may be all digits, and its broker must still start.
                    Err(_) if !has_others => {
                        warn!("no other node could reach {name}, so it has no cluster port");
                        return Ok(None);
                    }
                    Err(error) => bail!("no other node could reach {name}: {error}"),
                }
            }
            _ => bail!(
                "a cluster's node needs all of node, cluster and cluster_secret_file, or else node_name and cluster_secret_file"
            ),
        };
        Ok(Some(Membership { member_address, formation, secret: self.secret()?, listen: *listen }))
    }

    fn find_in(&self, member_list: &MemberList) -> Result<MemberAddress> {
        let is_this = |member: &&MemberAddress| {
            self.node.is_none_or(|number| member.number == number)
                && self.node_name.is_none_or(|name| member.name() == name.to_string())
        };
        member_list.iter().find(is_this).copied().with_context(|| {
            let given = self
                .node
                .map(|it| it.to_string())
                .into_iter()
                .chain(self.node_name.map(String::from));
            let given = Vec::from_iter(given).join("=");
            format!("node {given} is not in the list of members, {member_list}")
        })
    }

    fn secret(&self) -> Result<Secret> {
        let Some(path) = &self.cluster_secret_file else {
            return Secret::of_cookie(self.cookie.as_deref().unwrap_or_default())
                .context("the cookie cannot be used");
        };
        let secret = read_password(path)
            .map_err(anyhow::Error::from)
            .and_then(|text| Ok(Secret::new(&text)?));
        secret.with_context(|| format!("cannot read the cluster secret from {}", path.display()))
    }
}
