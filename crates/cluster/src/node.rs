//! One member with its data folder and its sockets.

use std::path::Path;

use arneb_broker::{Config, Listener, Replica};
use tokio::task::JoinSet;
use tracing::debug;

use crate::link::{OPEN_TIMEOUT, Tls, within};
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
    /// One for each listener, which owns that listener's connections
    acceptors: JoinSet<()>,
}

impl Node {
    /// Opens the data in `data_dir`, and listens for the other nodes. Call it inside a tokio runtime
    pub fn open(data_dir: &Path, config: Config, membership: Membership) -> Result<Self, Error> {
        let Membership { number, seats, secret } = membership;
        let Some(seat) = seats.get(number) else { return Err(Error::NotListed { number, seats }) };
        let replica = Replica::open(data_dir, Config { node_name: Some(seat.name()), ..config })?;
        let tls = Tls::new(&secret);
        let cluster = Cluster::new(replica, seat, seats, Box::new(tls.clone()))?;
        let listener = Listener::bind(&cluster.replica.broker(), seat.address)
            .map_err(|error| Error::Listen { number, error })?;
        let mut node = Self { cluster, acceptors: JoinSet::new() };
        node.accept(listener, move |cluster, socket, link| {
            let tls = tls.clone();
            async move {
                let answering =
                    async { cluster.answer(within(OPEN_TIMEOUT, tls.accept(socket)).await?).await };
                if let Err(error) = answering.await {
                    debug!(peer = %link.peer, "a link between nodes has ended: {error}");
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
        let serve = async |cluster: Cluster, socket, link| cluster.serve_client(socket, link).await;
        self.accept(listener.for_forwarded_clients(), serve);
    }

    fn accept<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        mut listener: Listener,
        serve: impl Fn(Cluster, arneb_broker::Socket, arneb_broker::Link) -> F + Send + 'static,
    ) {
        let cluster = self.cluster.clone();
        self.acceptors.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    (socket, link) = listener.accept() => { connections.spawn(serve(cluster.clone(), socket, link)); }
                    Some(_) = connections.join_next() => {}
                }
            }
        });
    }

    /// Runs until `stop` completes, and then hands any leadership over
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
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
        self.acceptors.shutdown().await;
        let replica = self.cluster.replica.clone();
        blocking(move || replica.close()).await;
        outcome
            .expect("one was started")
            .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }
}
