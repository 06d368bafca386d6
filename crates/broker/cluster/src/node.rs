//! One member with its data folder and its sockets.

use std::io;
use std::path::Path;
use std::time::Duration;

use arneb_engine::{Config, Replica};
use arneb_net::{Acceptor, ClusterTls, Listener, Socket};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinSet;
use tracing::debug;

use crate::link::{OPEN_TIMEOUT, Purpose, within};
use crate::raft::blocking;
use crate::{Cluster, Error, MemberList, Secret};

/// What makes a broker a node
#[derive(Clone, Debug)]
pub struct Membership {
    /// Which of `member_list` it is
    pub number: u16,
    /// All members
    pub member_list: MemberList,
    /// What they share
    pub secret: Secret,
}

/// One member of a cluster, with its data folder open
///
/// It stays in the cluster when it is dropped, and the others take that for a crash.
pub struct Node {
    cluster: Cluster,
    acceptor: Acceptor,
    raft_thread: RaftThread,
}

/// Runs Raft, the reports and their links, apart from the threads that clients can keep busy
struct RaftThread(Option<Runtime>);

impl RaftThread {
    fn start() -> io::Result<Self> {
        let mut builder = Builder::new_multi_thread();
        Ok(Self(Some(builder.worker_threads(1).thread_name("arneb-raft").enable_all().build()?)))
    }

    fn handle(&self) -> &Handle {
        self.0.as_ref().expect("only the drop takes it").handle()
    }
}

impl Drop for RaftThread {
    fn drop(&mut self) {
        // A plain drop would wait for the thread, which tokio forbids inside another runtime.
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// Serves another node's link on this thread or, if it carries a client, on those of `clients`
async fn answer(
    cluster: Cluster,
    tls: ClusterTls,
    socket: Socket,
    clients: Handle,
) -> io::Result<()> {
    let mut stream = Box::new(within(OPEN_TIMEOUT, tls.accept(socket)).await?);
    let greeting = cluster.admit(&mut stream).await?;
    if matches!(greeting.purpose, Purpose::Watch | Purpose::Raft(_)) {
        return cluster.answer(stream, greeting).await;
    }
    let serve = async move {
        stream.get_mut().0.move_to_current_runtime()?;
        cluster.answer(stream, greeting).await
    };
    // A `JoinSet`, so that the client's task ends with this one.
    let mut task = JoinSet::new();
    task.spawn_on(serve, &clients);
    task.join_next().await.expect("one was started")?
}

impl Node {
    /// Opens the data in `data_dir`, and listens for the other nodes. Call it inside a tokio runtime
    pub fn open(data_dir: &Path, config: Config, membership: Membership) -> Result<Self, Error> {
        let Membership { number, member_list, secret } = membership;
        let Some(member_address) = member_list.get(number) else {
            return Err(Error::NotListed { number, member_list });
        };
        let replica =
            Replica::open(data_dir, Config { node_name: Some(member_address.name()), ..config })?;
        let tls = secret.tls();
        let cluster = Cluster::new(replica, member_address, member_list, Box::new(tls.clone()))?;
        let raft_thread = RaftThread::start().map_err(arneb_engine::Error::Thread)?;
        let (clients, on_raft_thread) = (Handle::current(), raft_thread.handle().enter());
        let listener = Listener::bind(member_address.socket)
            .map_err(|error| Error::Listen { number, error })?;
        let (mut acceptor, answering) = (Acceptor::default(), cluster.clone());
        acceptor.serve(listener, move |socket, endpoints| {
            let answered = answer(answering.clone(), tls.clone(), socket, clients.clone());
            async move {
                if let Err(error) = answered.await {
                    debug!(peer = %endpoints.peer, "a link between nodes has ended: {error}");
                }
            }
        });
        drop(on_raft_thread);
        Ok(Self { cluster, acceptor, raft_thread })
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
        let mut running = JoinSet::new();
        running.spawn_on(async move { cluster.run().await }, self.raft_thread.handle());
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
