//! One member with its data folder and its sockets.

use std::path::Path;
use std::time::Duration;

use arneb_broker::{Config, Replica};
use arneb_net::{Acceptor, Listener};
use tokio::task::JoinSet;
use tracing::debug;

use crate::link::{OPEN_TIMEOUT, within};
use crate::raft::blocking;
use crate::{Cluster, Error, Seats, Secret};

/// What makes a broker a node
#[derive(Clone, Debug)]
pub struct Membership {
    /// Which of `seats` it is
    pub number: u16,
    /// All members
    pub seats: Seats,
    /// What they share
    pub secret: Secret,
}

/// One member of a cluster, with its data folder open
///
/// It stays in the cluster when it is dropped, and the others take that for a crash.
pub struct Node {
    cluster: Cluster,
    acceptor: Acceptor,
}

impl Node {
    /// Opens the data in `data_dir`, and listens for the other nodes. Call it inside a tokio runtime
    pub fn open(data_dir: &Path, config: Config, membership: Membership) -> Result<Self, Error> {
        let Membership { number, seats, secret } = membership;
        let Some(seat) = seats.get(number) else { return Err(Error::NotListed { number, seats }) };
        let replica = Replica::open(data_dir, Config { node_name: Some(seat.name()), ..config })?;
        let tls = secret.tls();
        let cluster = Cluster::new(replica, seat, seats, Box::new(tls.clone()))?;
        let listener =
            Listener::bind(seat.address).map_err(|error| Error::Listen { number, error })?;
        let mut node = Self { cluster: cluster.clone(), acceptor: Acceptor::default() };
        node.acceptor.serve(listener, move |socket, endpoints| {
            let (cluster, tls) = (cluster.clone(), tls.clone());
            async move {
                let answering = async {
                    cluster.answer(Box::new(within(OPEN_TIMEOUT, tls.accept(socket)).await?)).await
                };
                if let Err(error) = answering.await {
                    debug!(peer = %endpoints.peer, "a link between nodes has ended: {error}");
                }
            }
        });
        Ok(node)
    }

    /// The handle for a management layer
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Takes AMQP clients from now on
    pub fn serve(&mut self, listener: Listener) {
        let cluster = self.cluster.clone();
        self.acceptor.serve(listener.for_forwarded_clients(), move |socket, client| {
            let cluster = cluster.clone();
            async move { cluster.serve_client(socket, client).await }
        });
    }

    /// Runs until `stop` completes, and then hands any leadership over
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let cluster = self.cluster.clone();
        // On a worker thread with the connections, since every confirm passes through it.
        let mut running = JoinSet::from_iter([async move { cluster.run().await }]);
        let stopping = async {
            stop.await;
            self.cluster.begin_stopping();
            std::future::pending().await
        };
        let outcome =
            tokio::select! { outcome = running.join_next() => outcome, never = stopping => never };
        self.acceptor.stop(Duration::ZERO).await;
        let replica = self.cluster.replica.clone();
        blocking(move || replica.close()).await;
        outcome
            .expect("one was started")
            .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }
}
