//! The way of this node's clients to the leader, and the leader's side of that.
//!
//! An AMQP client's session runs here, on the node that has its socket. The crate `arneb-gateway`
//! takes it from one leader to the next, and this module tells that where the leader is.

mod amqp;
mod http;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arneb_engine::Engine;
use arneb_gateway::Hub;
use arneb_net::Endpoints;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub use http::{Entrance, Upstream};

use crate::reports::Route;
use crate::{Cluster, Stream};

/// How long clients wait for a leader: longer than an election, and shorter than they wait for an answer
const HOLD: Duration = Duration::from_secs(4);
/// After a link to the leader has failed, or was refused since its reign had yet to begin
const RETRY: Duration = Duration::from_millis(20);

/// What a link for clients carries
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Traffic {
    /// All AMQP clients of the node with this id. It is `is_back` if they were at this leader before
    Amqp { node_id: u64, is_back: bool },
    /// One HTTP connection
    Http(Endpoints, Entrance),
}

/// What a node keeps for its own clients and, while it leads, for those of the others
#[derive(Default)]
pub(crate) struct Clients {
    hub: OnceLock<Arc<Hub>>,
    /// Whether the hub has a leader
    is_served: watch::Sender<bool>,
    /// Each AMQP connection holds a receiver
    connections: watch::Sender<()>,
    /// By the ids of their nodes
    uplinks: std::sync::Mutex<BTreeMap<u64, Arc<amqp::UplinkSlot>>>,
    from_ports: http::Forwarded,
    from_control: http::Forwarded,
}

impl Clients {
    fn forwarded_http(&self, entrance: Entrance) -> &http::Forwarded {
        match entrance {
            Entrance::Port => &self.from_ports,
            Entrance::Control => &self.from_control,
        }
    }
}

impl Cluster {
    /// Whether this node can take clients, by itself or through the leader
    pub fn has_leader(&self) -> bool {
        *self.route.borrow() != Route::Nowhere
    }

    /// How many AMQP connections have their sockets on this node
    pub fn connection_count(&self) -> u64 {
        self.clients.connections.receiver_count() as u64
    }

    /// Completes once the leader of this moment has ended its reign, or cannot be heard. Cancel safe
    pub fn leader_changed(&self) -> impl Future<Output = ()> + use<> {
        let mut route = self.route.subscribe();
        async move { _ = route.changed().await }
    }

    /// Serves the clients of another node, until `is_lost` says that it is gone
    pub(crate) async fn answer_clients(
        &self,
        stream: Box<dyn Stream>,
        traffic: Traffic,
        is_lost: impl Future<Output = ()>,
    ) -> io::Result<()> {
        match traffic {
            Traffic::Amqp { node_id, is_back } => tokio::select! {
                biased;
                () = is_lost => Ok(()),
                served = self.serve_uplink(stream, node_id, is_back) => served,
            },
            Traffic::Http(client, entrance) => {
                self.clients.forwarded_http(entrance).push(stream, client).await;
                Ok(())
            }
        }
    }

    fn reigning_engine(&self) -> Option<Engine> {
        self.reign.borrow().as_ref().map(|reign| reign.engine.clone())
    }

    fn via_here(&self, client: &Endpoints) -> Endpoints {
        Endpoints { via: Some(self.member_address.name().into()), ..client.clone() }
    }
}
