//! The node's name and folders, and how it finds the others.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::listeners::ip_in;
use super::{Mapper, Result, as_is};
use crate::Environment;
use crate::conf::Entry;

impl Mapper<'_> {
    pub(super) fn cluster(&mut self) -> Result {
        self.map("cluster_name", "cluster_name", as_is)?;
        let peers = self.conf.take_list("cluster_formation.classic_config.nodes");
        let [interface, port] = ["interface", "port_range.min"]
            .map(|name| self.conf.take(&format!("distribution.listener.{name}")));
        let everywhere: IpAddr = match self.has_ipv6_peers {
            true => Ipv6Addr::UNSPECIFIED.into(),
            false => Ipv4Addr::UNSPECIFIED.into(),
        };
        let ip = interface.as_ref().map_or(Ok(everywhere), ip_in)?;
        let port = port.as_ref().map(Entry::port).transpose()?;
        let environment = match self.node {
            Some(environment) => environment.clone(),
            None if peers.is_empty() => return Ok(()),
            None => Environment::from_variables(self.variables.clone())?,
        };
        let port = port.unwrap_or(environment.dist_port());
        self.give_default("node_name", environment.node_name().to_string());
        self.give_default("cluster_listen", SocketAddr::new(ip, port).to_string());
        for peer in &peers {
            let name = environment.parse_node_name(&peer.value).map_err(|why| peer.error(why))?;
            // There is no epmd to ask, so every node is taken to have the same port.
            self.give("cluster_peers", peer, format!("{name}:{port}"));
        }
        if self.node.is_some() {
            self.folders(&environment)?;
        }
        self.mapping.environment = Some(environment);
        Ok(())
    }

    fn folders(&mut self, environment: &Environment) -> Result {
        for name in ["QUORUM_DIR", "STREAM_DIR"] {
            if let Some(entry) = self.variable(name)? {
                return Err(entry.error("Arneb keeps all its data in RABBITMQ_MNESIA_DIR"));
            }
        }
        self.give_default("data_dir", environment.data_dir());
        self.give_default("pid_file", environment.pid_file());
        Ok(())
    }
}
