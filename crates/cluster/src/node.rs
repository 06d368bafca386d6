//! A node's shared state, its life from start to stop, and its sockets.

use std::io;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};

use arneb_broker::{Broker, Config, Listener, Replica};
use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::JoinSet;
use tracing::debug;

use crate::forwarding::FAREWELL;
use crate::leading::{Serving, Wish};
use crate::link::{Dial, Greeting, Link, OPEN_TIMEOUT, Purpose, Tls, within};
use crate::raft::{self, Local, Raft, blocking, random_id};
use crate::reports::{Route, Sightings};
use crate::{Error, Seat, Seats, Secret, Stream};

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

/// A handle on a running node. Clones are cheap, and all are the same node
#[derive(Clone)]
pub struct Cluster(Arc<State>);

#[derive(Clone)]
pub(crate) struct WeakCluster(Weak<State>);

type Forwarded = (Box<dyn Stream>, arneb_broker::Link);

/// What a node's tasks share
pub struct State {
    /// Of its data folder
    pub(crate) id: u64,
    pub(crate) seat: Seat,
    /// As it was told; once there is a cluster, Raft's membership counts
    pub(crate) seats: Seats,
    pub(crate) started_at: u64,
    pub(crate) facts: OnceLock<serde_json::Value>,
    pub(crate) replica: Replica,
    dialer: Box<dyn Dial>,
    /// Set once it has joined
    pub(crate) raft: OnceLock<Raft>,
    pub(crate) sightings: watch::Sender<Sightings>,
    /// Rung when a node that was running is gone, which is rare, as reports are not
    pub(crate) losses: watch::Sender<()>,
    pub(crate) reign: watch::Sender<Option<Serving>>,
    /// Follows from the sightings and the reign
    pub(crate) route: watch::Sender<Route>,
    pub(crate) wish: watch::Sender<Wish>,
    /// Held for a change of the members
    pub(crate) changing: Mutex<()>,
    /// Held from a checkpoint's first piece until it is installed. Another checkpoint or a rebuild
    /// would void it meanwhile, and Raft stops if an install fails
    pub(crate) receiving: Mutex<()>,
    pub(crate) forwarded_http: (mpsc::Sender<Forwarded>, Mutex<mpsc::Receiver<Forwarded>>),
}

impl Deref for Cluster {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

impl WeakCluster {
    pub(crate) fn upgrade(&self) -> Option<Cluster> {
        self.0.upgrade().map(Cluster)
    }
}

impl Cluster {
    pub(crate) fn new(
        replica: Replica,
        seat: Seat,
        seats: Seats,
        dialer: Box<dyn Dial>,
    ) -> Result<Self, Error> {
        let id = match Local::load(&replica) {
            Some(local) if local.number == seat.number => local.id,
            Some(local) => {
                return Err(Error::OtherNumber { found: local.number, given: seat.number });
            }
            None => random_id(),
        };
        let (sender, receiver) = mpsc::channel(1);
        Ok(Self(Arc::new(State {
            id,
            seat,
            seats,
            started_at: replica.broker().status().started_at,
            facts: OnceLock::new(),
            replica,
            dialer,
            raft: OnceLock::new(),
            sightings: watch::Sender::default(),
            losses: watch::Sender::default(),
            reign: watch::Sender::default(),
            route: watch::Sender::new(Route::Nowhere),
            wish: watch::Sender::new(Wish::Serve),
            changing: Mutex::default(),
            receiving: Mutex::default(),
            forwarded_http: (sender, receiver.into()),
        })))
    }

    /// Tells of this node's broker, which is replaced after each reign and each checkpoint received
    ///
    /// Change it only through [`Upstream::Here`](crate::Upstream::Here).
    pub fn brokers(&self) -> watch::Receiver<Broker> {
        self.replica.brokers()
    }

    /// Waits until some node leads, and returns the broker if it is this one. Cancel safe
    pub async fn leader_found(&self) -> Option<Broker> {
        _ = self.route.subscribe().wait_for(|&route| route != Route::Nowhere).await;
        self.reign.borrow().as_ref().map(|reign| reign.broker.clone())
    }

    pub(crate) fn downgrade(&self) -> WeakCluster {
        WeakCluster(Arc::downgrade(&self.0))
    }

    pub(crate) fn raft(&self) -> &Raft {
        self.raft.get().expect("it has joined")
    }

    pub(crate) async fn open_link(
        &self,
        address: SocketAddr,
        purpose: Purpose,
    ) -> io::Result<Link> {
        Link::open(
            &*self.dialer,
            address,
            &Greeting::new(self.seat.address, self.cluster_id(), purpose),
        )
        .await
    }

    pub(crate) fn begin_stopping(&self) {
        self.wish.send_replace(Wish::Stop);
    }

    /// Takes part until it is to stop and has handed over, or cannot go on
    pub(crate) async fn run(&self) -> Result<(), Error> {
        let taking_part = async {
            let mut wish = self.wish.subscribe();
            tokio::select! {
                biased;
                () = async { _ = wish.wait_for(|&wish| wish == Wish::Stop).await } => return Ok(()),
                joined = self.join() => joined?,
            }
            let raft = raft::start(self).await?;
            self.raft.get_or_init(|| raft);
            tokio::select! {
                biased;
                stopped = self.lead_when_elected() => stopped,
                Err(error) = self.steward() => Err(error),
            }
        };
        let outcome = tokio::select! {
            biased;
            error = self.replica.failure() => Err(error.into()),
            outcome = taking_part => outcome,
            never = self.watch_others() => match never {},
        };
        self.reign.send_replace(None);
        self.route.send_replace(Route::Nowhere);
        if let Some(raft) = self.raft.get() {
            // It may be waiting for a disk that has failed.
            _ = tokio::time::timeout(FAREWELL, raft.shutdown()).await;
        }
        outcome
    }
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
