//! One member with its data folder and its sockets.

use std::io;
use std::net::SocketAddr;
use std::path::Path;

use arneb_engine::{Config, Replica};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tracing::info;

use crate::link::Purpose;
use crate::listening::{Controls, Gate, Ports, SecureSocket};
use crate::raft::blocking;
use crate::{Cluster, Error, Invitation, Membership, Standing};

/// One member of a cluster, with its data folder open
///
/// It stays in the cluster when it is dropped, and the others take that for a crash.
pub struct Node {
    cluster: Cluster,
    ports: Ports,
    /// The runtime that serves clients
    clients: Handle,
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
async fn answer(cluster: Cluster, mut stream: SecureSocket, clients: Handle) -> io::Result<()> {
    let greeting = cluster.admit(&mut stream).await?;
    if !matches!(greeting.purpose, Purpose::Clients(_)) {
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

fn open_data(data_dir: &Path, config: Config, membership: &Membership) -> Result<Cluster, Error> {
    let Membership { member_address, formation, secret, .. } = membership.clone();
    let config = Config { node_name: Some(member_address.name()), ..config };
    let replica = Replica::open(data_dir, config)?;
    Cluster::new(replica, member_address, formation, Box::new(secret.tls()))
}

async fn close_data(cluster: &Cluster) {
    let replica = cluster.replica.clone();
    blocking(move || replica.close()).await;
}

impl Node {
    /// Opens the data in `data_dir`, and listens for the other nodes. Call it inside a tokio runtime
    pub fn open(
        data_dir: &Path,
        config: Config,
        membership: &Membership,
        controls: Controls,
    ) -> Result<Self, Error> {
        let raft_thread = RaftThread::start().map_err(arneb_engine::Error::Thread)?;
        let gate = Gate::new(&membership.secret, controls);
        // Before the data is read, which can take minutes: meanwhile no empty nodes may found a cluster.
        let ports = {
            let _on_raft_thread = raft_thread.handle().enter();
            Ports::bind(membership.member_address, membership.listen, gate)?
        };
        let cluster = open_data(data_dir, config, membership)?;
        Ok(Self { cluster, ports, clients: Handle::current(), raft_thread })
    }

    /// Sets the data of a stopped broker aside, and leaves a folder that will join the inviting cluster
    pub async fn accept(
        data_dir: &Path,
        config: Config,
        membership: &Membership,
        invitation: Invitation,
    ) -> Result<Standing, Error> {
        if let Some(folder) = arneb_engine::set_data_aside(data_dir)? {
            info!("the data that this node had is kept in {}", folder.display());
        }
        let cluster = open_data(data_dir, config, membership)?;
        cluster.accept(invitation).await;
        close_data(&cluster).await;
        Ok(cluster.standing())
    }

    /// The handle for clients and for a management layer
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Where it listens for the others, as far as its name has been resolved
    pub fn sockets(&self) -> Vec<SocketAddr> {
        self.ports.sockets()
    }

    /// Runs until `stop` completes, and then hands any leadership over
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let Self { cluster, ports, clients, raft_thread } = self;
        let mut running = JoinSet::new();
        running.spawn_on(take_part(cluster.clone(), ports, clients), raft_thread.handle());
        let (mut carrying, carrier) = (JoinSet::new(), cluster.clone());
        carrying.spawn(async move { carrier.carry_clients().await });
        let stopping = async {
            stop.await;
            cluster.begin_stopping();
            std::future::pending().await
        };
        let outcome =
            tokio::select! { outcome = running.join_next() => outcome, never = stopping => never };
        cluster.close_clients().await;
        carrying.shutdown().await;
        close_data(&cluster).await;
        outcome
            .expect("one was started")
            .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }
}

/// All that runs on the thread of Raft
async fn take_part(cluster: Cluster, mut ports: Ports, clients: Handle) -> Result<(), Error> {
    let answerer = cluster.clone();
    let answer = move |stream| answer(answerer.clone(), stream, clients.clone());
    let (opened, is_open) = oneshot::channel();
    let listening = async {
        ports.open(&cluster, &answer).await?;
        _ = opened.send(());
        match ports.follow_name(&cluster, &answer).await {}
    };
    let outcome = tokio::select! {
        biased;
        failed = listening => failed,
        outcome = cluster.run(async { _ = is_open.await }) => outcome,
    };
    ports.close().await;
    outcome
}
