//! One member with its data folder and its sockets.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use arneb_engine::{Config, Replica};
use arneb_net::{Acceptor, ClusterTls, Listener, Socket};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tracing::info;

use crate::link::{OPEN_TIMEOUT, Purpose, within};
use crate::listening::{Answerer, Ports};
use crate::raft::blocking;
use crate::{Cluster, Error, Invitation, MemberList, Secret};

/// What makes a broker a node
#[derive(Clone, Debug)]
pub struct Membership {
    /// Which of `member_list` it is
    pub number: u16,
    /// All members
    pub member_list: MemberList,
    /// What they share
    pub secret: Secret,
    /// Where it listens for the others, if not on its address in `member_list`
    pub listen: Option<SocketAddr>,
    /// What [`Node::run_until`] has returned, if the node is starting again to join a cluster
    pub invitation: Option<Invitation>,
}

/// One member of a cluster, with its data folder open
///
/// It stays in the cluster when it is dropped, and the others take that for a crash.
pub struct Node {
    cluster: Cluster,
    data_dir: PathBuf,
    ports: Ports,
    answerer: Answerer,
    /// Of the clients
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
pub(crate) async fn answer(
    cluster: Cluster,
    tls: ClusterTls,
    socket: Socket,
    clients: Handle,
) -> io::Result<()> {
    let mut stream = Box::new(within(OPEN_TIMEOUT, tls.accept(socket)).await?);
    let greeting = cluster.admit(&mut stream).await?;
    if matches!(greeting.purpose, Purpose::Watch | Purpose::Raft(_) | Purpose::Join) {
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
        let Membership { number, member_list, secret, listen, invitation } = membership;
        let Some(member_address) = member_list.get(number) else {
            return Err(Error::NotListed { number, member_list });
        };
        let raft_thread = RaftThread::start().map_err(arneb_engine::Error::Thread)?;
        // Before the data is read, which can take minutes: meanwhile no empty nodes may found a cluster.
        let ports = {
            let _on_raft_thread = raft_thread.handle().enter();
            Ports::bind(member_address, listen)?
        };
        let replica =
            Replica::open(data_dir, Config { node_name: Some(member_address.name()), ..config })?;
        let tls = secret.tls();
        let cluster = Cluster::new(replica, member_address, member_list, Box::new(tls.clone()))?;
        if let Some(Invitation { cluster_id }) = invitation {
            cluster.cluster_id.get_or_init(|| cluster_id);
        }
        let answerer = Answerer { cluster: cluster.clone(), tls, clients: Handle::current() };
        let (data_dir, acceptor) = (data_dir.into(), Acceptor::default());
        Ok(Self { cluster, data_dir, ports, answerer, acceptor, raft_thread })
    }

    /// The handle for a management layer
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Takes AMQP clients from now on
    pub fn serve(&mut self, listener: Listener) {
        let cluster = self.cluster.clone();
        self.acceptor.serve(listener.for_clients(), move |socket, client| {
            let cluster = cluster.clone();
            async move { cluster.serve_client(socket, client).await }
        });
    }

    /// Runs until `stop` completes, and then hands any leadership over
    ///
    /// If the node has been [invited](Cluster::invited), its data is set aside. Open it again with
    /// the invitation that is returned.
    pub async fn run_until(
        self,
        stop: impl Future<Output = ()>,
    ) -> Result<Option<Invitation>, Error> {
        let mut running = JoinSet::new();
        running.spawn_on(take_part(self.ports, self.answerer), self.raft_thread.handle());
        let (mut carrying, cluster) = (JoinSet::new(), self.cluster.clone());
        carrying.spawn(async move { cluster.carry_clients().await });
        let stopping = async {
            stop.await;
            self.cluster.begin_stopping();
            std::future::pending().await
        };
        let outcome =
            tokio::select! { outcome = running.join_next() => outcome, never = stopping => never };
        self.cluster.dismiss_clients().await;
        self.acceptor.stop(Duration::ZERO).await;
        carrying.shutdown().await;
        let replica = self.cluster.replica.clone();
        blocking(move || replica.close()).await;
        outcome
            .expect("one was started")
            .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?;
        let invitation = *self.cluster.invitation.borrow();
        if invitation.is_some() {
            let folder = blocking(move || Replica::set_aside(&self.data_dir)).await?;
            info!("the data of this node's own cluster is kept in {}", folder.display());
        }
        Ok(invitation)
    }
}

/// All that runs on the thread of Raft
async fn take_part(mut ports: Ports, answerer: Answerer) -> Result<(), Error> {
    let (opened, is_open) = oneshot::channel();
    let listening = async {
        ports.open(&answerer).await?;
        _ = opened.send(());
        match ports.follow_name(&answerer).await {}
    };
    let outcome = tokio::select! {
        biased;
        failed = listening => failed,
        outcome = answerer.cluster.run(async { _ = is_open.await }) => outcome,
    };
    ports.close().await;
    outcome
}
