//! Takes each client to the leader, and sends it away when that reign ends.

use std::io;
use std::time::Duration;

use arneb_engine::Engine;
use arneb_net::Endpoints;
use serde::{Deserialize, Serialize};
use tokio::io::copy_bidirectional_with_sizes;
use tokio::sync::{Mutex, mpsc};
use tokio::time::{sleep, timeout};

use crate::link::Purpose;
use crate::reports::Route;
use crate::{Cluster, Stream};

/// How long a new client waits for a leader: longer than an election, shorter than clients wait
const HOLD: Duration = Duration::from_secs(4);
/// For a client to be told why it is sent away
const FAREWELL: Duration = Duration::from_millis(300);
/// One TLS record
const BUFFER_BYTES: usize = 16 << 10;

/// What a link for clients carries
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Traffic {
    Amqp(Endpoints),
    Http(Endpoints),
}

type Forwarded = (Box<dyn Stream>, Endpoints);

/// What a node keeps for the clients of all nodes
pub(crate) struct Clients {
    forwarded_http: (mpsc::Sender<Forwarded>, Mutex<mpsc::Receiver<Forwarded>>),
}

impl Default for Clients {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(1);
        Self { forwarded_http: (sender, receiver.into()) }
    }
}

/// Who answers a client
pub enum Upstream {
    /// This node leads
    Here(Engine),
    /// A link to the leader, which has been told who the client is
    Leader(Box<dyn Stream>),
    /// There has been no leader for as long as a client is held
    Nobody,
}

impl Cluster {
    /// Whether this node can take clients, by itself or through the leader
    pub fn has_leader(&self) -> bool {
        *self.route.borrow() != Route::Nowhere
    }

    /// Keeps this node's clients served for as long as it runs. Run it on the threads that serve them
    pub async fn carry_clients(&self) -> std::convert::Infallible {
        std::future::pending().await
    }

    /// Gives this node's clients a moment to hear that it stops
    pub async fn dismiss_clients(&self) {
        sleep(FAREWELL).await;
    }

    /// Finds who answers an HTTP client, and waits for that during an election
    pub async fn http_upstream(&self, client: &Endpoints) -> Upstream {
        if client.via.is_some() && *self.route.borrow() != Route::Here {
            return Upstream::Nobody;
        }
        self.upstream(Purpose::Clients(Traffic::Http(self.via_here(client)))).await
    }

    /// Waits for the next HTTP connection that another node has passed on. Cancel safe
    pub async fn accept_http(&self) -> (Box<dyn Stream>, Endpoints) {
        self.clients.forwarded_http.1.lock().await.recv().await.expect("the cluster keeps a sender")
    }

    /// Completes once the leader of this moment has ended its reign, or cannot be heard. Cancel safe
    pub fn leader_changed(&self) -> impl Future<Output = ()> + use<> {
        let mut route = self.route.subscribe();
        async move { _ = route.changed().await }
    }

    fn via_here(&self, client: &Endpoints) -> Endpoints {
        Endpoints { via: Some(self.member_address.name().into()), ..client.clone() }
    }

    /// Waits for a leader, and starts over whenever the route changes before the link is open
    async fn upstream(&self, purpose: Purpose) -> Upstream {
        const RETRY: Duration = Duration::from_millis(50);
        let find = async {
            loop {
                let (route, changed) = (*self.route.borrow(), self.leader_changed());
                let opening = async {
                    match route {
                        Route::Here => {
                            self.reign.borrow().as_ref().map(|it| Upstream::Here(it.engine.clone()))
                        }
                        Route::There { leader, .. } => {
                            let link = self.open_link(leader, purpose.clone()).await;
                            link.ok().map(|link| Upstream::Leader(link.0))
                        }
                        Route::Nowhere => std::future::pending().await,
                    }
                };
                tokio::select! {
                    biased;
                    () = changed => {}
                    opened = opening => match opened {
                        Some(upstream) => return upstream,
                        None => sleep(RETRY).await,
                    },
                }
            }
        };
        timeout(HOLD, find).await.unwrap_or(Upstream::Nobody)
    }

    /// Serves an AMQP client that has connected to this node
    pub(crate) async fn serve_client(&self, mut socket: impl Stream, client: Endpoints) {
        match self.upstream(Purpose::Clients(Traffic::Amqp(self.via_here(&client)))).await {
            Upstream::Here(engine) => self.serve_here(&engine, socket, client).await,
            Upstream::Leader(mut leader) => {
                let copying = copy_bidirectional_with_sizes(
                    &mut socket,
                    &mut leader,
                    BUFFER_BYTES,
                    BUFFER_BYTES,
                );
                until(self.leader_changed(), copying).await;
            }
            Upstream::Nobody => {}
        }
    }

    /// Serves the clients of another node, until `is_lost` says that it is gone
    pub(crate) async fn answer_clients(
        &self,
        stream: Box<dyn Stream>,
        traffic: Traffic,
        is_lost: impl Future<Output = ()>,
    ) -> io::Result<()> {
        let Some(engine) = self.reign.borrow().as_ref().map(|reign| reign.engine.clone()) else {
            return Ok(());
        };
        match traffic {
            Traffic::Http(client) => _ = self.clients.forwarded_http.0.send((stream, client)).await,
            Traffic::Amqp(_) if !engine.has_room_for_clients() => {}
            Traffic::Amqp(client) => until(is_lost, self.serve_here(&engine, stream, client)).await,
        }
        Ok(())
    }

    async fn serve_here(&self, engine: &Engine, socket: impl Stream, client: Endpoints) {
        let mut reign = self.reign.subscribe();
        let has_ended = async {
            _ = reign.wait_for(|it| it.as_ref().is_none_or(|it| !it.engine.is(engine))).await
        };
        until(has_ended, arneb_amqp_server::serve(engine.clone(), socket, client)).await;
    }
}

async fn until(end: impl Future<Output = ()>, work: impl Future) {
    let farewell = async {
        end.await;
        sleep(FAREWELL).await;
    };
    tokio::select! { biased; _ = work => {} () = farewell => {} }
}
