//! Finds who answers an HTTP request. Each has a link of its own to the leader.

use arneb_engine::Engine;
use arneb_net::Endpoints;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, mpsc};
use tokio::time::{sleep, timeout};

use super::{HOLD, RETRY, Traffic};
use crate::link::Purpose;
use crate::reports::Route;
use crate::{Cluster, Stream};

/// Who answers an HTTP request
pub enum Upstream {
    /// This node leads
    Here(Engine),
    /// A link to the leader, which has been told who the client is
    Leader(Box<dyn Stream>),
    /// There has been no leader for as long as a client is held
    Nobody,
}

/// How an HTTP request has reached its node. Only the node says so, never the request
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entrance {
    /// An HTTP port, whose clients log in
    Port,
    /// The control socket, or its twin on the cluster's port: the client is the local administrator
    Control,
}

type Connection = (Box<dyn Stream>, Endpoints);

/// The connections that other nodes have passed on, on their way to the HTTP server
pub(super) struct Forwarded {
    sender: mpsc::Sender<Connection>,
    receiver: Mutex<mpsc::Receiver<Connection>>,
}

impl Default for Forwarded {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(1);
        Self { sender, receiver: receiver.into() }
    }
}

impl Forwarded {
    pub(super) async fn push(&self, stream: Box<dyn Stream>, client: Endpoints) {
        _ = self.sender.send((stream, client)).await;
    }
}

impl Cluster {
    /// Finds who answers an HTTP client, and waits for that during an election
    pub async fn http_upstream(&self, client: &Endpoints, entrance: Entrance) -> Upstream {
        if client.via.is_some() && *self.route.borrow() != Route::Here {
            return Upstream::Nobody;
        }
        let client = self.via_here(client);
        let find = async {
            loop {
                tokio::select! {
                    biased;
                    () = self.leader_changed() => {}
                    upstream = self.try_upstream(&client, entrance) => match upstream {
                        Some(upstream) => return upstream,
                        None => sleep(RETRY).await,
                    },
                }
            }
        };
        timeout(HOLD, find).await.unwrap_or(Upstream::Nobody)
    }

    async fn try_upstream(&self, client: &Endpoints, entrance: Entrance) -> Option<Upstream> {
        let route = *self.route.borrow();
        match route {
            Route::Here => self.reigning_engine().map(Upstream::Here),
            Route::There { leader, .. } => {
                let traffic = Traffic::Http(client.clone(), entrance);
                let link = self.open_link(leader, Purpose::Clients(traffic));
                link.await.ok().map(|link| Upstream::Leader(link.0))
            }
            Route::Nowhere => std::future::pending().await,
        }
    }

    /// Waits for the next HTTP connection that another node has passed on from `entrance`.
    /// Cancel safe
    pub async fn accept_http(&self, entrance: Entrance) -> (Box<dyn Stream>, Endpoints) {
        let mut receiver = self.clients.forwarded_http(entrance).receiver.lock().await;
        receiver.recv().await.expect("the cluster keeps a sender")
    }
}
