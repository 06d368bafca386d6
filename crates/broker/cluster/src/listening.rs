//! Where a node listens for the others: on each address of its name that this machine has.
//!
//! A pod's name may not resolve at its start, or still lead to the pod that it replaces. So the name
//! is looked up again for as long as the node runs.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use arneb_net::{Acceptor, ClusterTls, Listener, Socket};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tracing::{debug, info, warn};

use crate::link::{OPEN_TIMEOUT, SOCKET_COUNT_MAX, within};
use crate::readiness::Hindrance;
use crate::{Cluster, Error, MemberAddress, Secret, Stream};

/// Between lookups, until the node listens somewhere
const RETRY: Duration = Duration::from_millis(500);
/// Between lookups after that
const REFRESH: Duration = Duration::from_secs(5);

/// Takes the connections of commands that have shown the secret, and have orders for this process
pub type Controls = mpsc::Sender<Box<dyn Stream>>;

pub(crate) type SecureSocket = Box<tokio_rustls::server::TlsStream<Socket>>;

/// Lets in the holders of the secret, and sorts commands from nodes
#[derive(Clone)]
pub(crate) struct Gate {
    tls: ClusterTls,
    controls: Controls,
    /// The runtime of `controls`, which outlasts a node's
    runtime: Handle,
}

impl Gate {
    pub(crate) fn new(secret: &Secret, controls: Controls) -> Self {
        Self { tls: secret.tls(), controls, runtime: Handle::current() }
    }

    pub(crate) fn tls(&self) -> ClusterTls {
        self.tls.clone()
    }

    /// Returns the stream unless it is a command's
    async fn admit(&self, socket: Socket) -> io::Result<Option<SecureSocket>> {
        let mut stream = Box::new(within(OPEN_TIMEOUT, self.tls.accept(socket)).await?);
        if !ClusterTls::is_for_control(&stream) {
            return Ok(Some(stream));
        }
        {
            let _on_runtime = self.runtime.enter();
            stream.get_mut().0.move_to_current_runtime()?;
        }
        _ = self.controls.send(stream).await;
        Ok(None)
    }
}

/// Serves one link
pub(crate) trait Answerer: Clone + Send + Sync + 'static {
    fn answer(&self, stream: SecureSocket) -> impl Future<Output = io::Result<()>> + Send;
}

impl<A, F> Answerer for A
where
    A: Fn(SecureSocket) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = io::Result<()>> + Send,
{
    fn answer(&self, stream: SecureSocket) -> impl Future<Output = io::Result<()>> + Send {
        self(stream)
    }
}

/// The sockets on which a node takes links
pub(crate) struct Ports {
    member_address: MemberAddress,
    /// Set if there is no name to follow
    fixed: Option<SocketAddr>,
    bound: BTreeSet<SocketAddr>,
    /// Bound, and not yet served. A node that dials one finds this one silent, and not absent
    waiting: Vec<Listener>,
    gate: Gate,
    acceptor: Acceptor,
}

impl Ports {
    /// Binds what can be bound now, or else `listen`. This blocks. Call it inside a tokio runtime
    pub(crate) fn bind(
        member_address: MemberAddress,
        listen: Option<SocketAddr>,
        gate: Gate,
    ) -> Result<Self, Error> {
        let fixed = listen.or(member_address.address.socket());
        let (bound, waiting, acceptor) = Default::default();
        let mut ports = Self { member_address, fixed, bound, waiting, gate, acceptor };
        ports.bind_more(match fixed {
            Some(socket) => vec![socket],
            None => {
                member_address.address.to_string().to_socket_addrs().into_iter().flatten().collect()
            }
        })?;
        Ok(ports)
    }

    pub(crate) fn sockets(&self) -> Vec<SocketAddr> {
        self.bound.iter().copied().collect()
    }

    fn bind_more(&mut self, sockets: Vec<SocketAddr>) -> Result<(), Error> {
        let address = self.member_address.address;
        for socket in sockets {
            if self.bound.contains(&socket) || self.bound.len() == SOCKET_COUNT_MAX {
                continue;
            }
            match Listener::bind(socket) {
                Ok(listener) => self.waiting.push(listener),
                Err(it) if self.fixed.is_none() && is_not_ours(&it.error) => continue,
                Err(error) => {
                    return Err(Error::Listen { node: self.member_address.label(), error });
                }
            }
            self.bound.insert(socket);
            info!("the other nodes can connect at {socket}");
            if self.fixed.is_none() && socket.ip().is_loopback() && address.host() != "localhost" {
                warn!(
                    "{} is a loopback address here. For other machines, give --cluster-listen",
                    address.host()
                );
            }
        }
        Ok(())
    }

    /// Waits until the node listens somewhere, and serves links from then on
    pub(crate) async fn open(
        &mut self,
        cluster: &Cluster,
        answerer: &impl Answerer,
    ) -> Result<(), Error> {
        while self.bound.is_empty() {
            let address = self.member_address.address;
            let hindrance = Hindrance::NotListening { address: address.into() };
            cluster.forming.send_modify(|forming| forming.hindrance = Some(hindrance));
            self.bind_more(cluster.dialer.resolve(&address).await.unwrap_or_default())?;
            if self.bound.is_empty() {
                sleep(RETRY).await;
            }
        }
        cluster.forming.send_modify(|forming| forming.hindrance = None);
        self.serve_waiting(answerer);
        Ok(())
    }

    /// Listens on each address that the name gains
    pub(crate) async fn follow_name(
        &mut self,
        cluster: &Cluster,
        answerer: &impl Answerer,
    ) -> Infallible {
        loop {
            sleep(REFRESH).await;
            if self.fixed.is_none() {
                let sockets = cluster.dialer.resolve(&self.member_address.address).await;
                // No reason to stop a node that is serving.
                if let Err(error) = self.bind_more(sockets.unwrap_or_default()) {
                    debug!("{error}");
                }
                self.serve_waiting(answerer);
            }
        }
    }

    pub(crate) fn serve_waiting(&mut self, answerer: &impl Answerer) {
        for listener in self.waiting.drain(..) {
            let (gate, answerer) = (self.gate.clone(), answerer.clone());
            self.acceptor.serve(listener, move |socket, endpoints| {
                let (gate, answerer) = (gate.clone(), answerer.clone());
                async move {
                    let ended = match gate.admit(socket).await {
                        Ok(Some(stream)) => answerer.answer(stream).await,
                        other => other.map(drop),
                    };
                    if let Err(error) = ended {
                        debug!(peer = %endpoints.peer, "a link between nodes has ended: {error}");
                    }
                }
            });
        }
    }

    /// Closes the sockets and cuts their links
    pub(crate) async fn close(self) {
        self.acceptor.stop(Duration::ZERO).await;
    }
}

/// Whether a bind has failed since the address is another machine's, or of a family that this one lacks
fn is_not_ours(error: &io::Error) -> bool {
    !matches!(error.kind(), io::ErrorKind::AddrInUse | io::ErrorKind::PermissionDenied)
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::sync::Mutex;

    use arneb_engine::{Config, Replica};
    use futures_util::future::BoxFuture;

    use super::*;
    use crate::link::{Dial, Lookup};
    use crate::{Address, Formation};

    /// Gives these answers, from the last to the first
    struct NameService(Mutex<Vec<Option<SocketAddr>>>);

    impl Dial for NameService {
        fn look_up(&self, _: &Address) -> Lookup {
            let answer = self.0.lock().unwrap().pop().flatten().map(|socket| vec![socket]);
            Box::pin(async { answer.ok_or_else(|| io::Error::other("no such name")) })
        }

        fn dial(&self, _: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
            unreachable!("the node is not run")
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_node_listens_once_its_name_leads_to_this_machine_and_then_follows_the_name() {
        // The system refuses a name that begins with a hyphen, without asking any server.
        let member: MemberAddress = "1=-pod.invalid:26605".parse().unwrap();
        let network = 127 << 24 | fastrand::u32(2..0xffff) << 8;
        let [first, second] = [1, 2].map(|host| (Ipv4Addr::from(network | host), 26605).into());
        let last_pod = ([198, 51, 100, 1], 26605).into();
        let names = NameService(vec![Some(second), Some(first), Some(last_pod), None].into());
        let folder = tempfile::tempdir().unwrap();
        let replica = Replica::open(folder.path(), Config::default()).unwrap();
        let list = Formation::Listed([member].into_iter().collect());
        let cluster = Cluster::new(replica, member, list, Box::new(names)).unwrap();
        let gate = Gate::new(&Secret::new("a secret for one node").unwrap(), mpsc::channel(1).0);
        let answerer = |_| async { Ok(()) };
        let takes_links = |socket: SocketAddr| std::net::TcpStream::connect(socket).is_ok();

        let mut ports = Ports::bind(member, None, gate).unwrap();
        ports.open(&cluster, &answerer).await.unwrap();
        assert_eq!([first, second].map(takes_links), [true, false]);

        _ = tokio::time::timeout(2 * REFRESH, ports.follow_name(&cluster, &answerer)).await;
        assert_eq!([first, second].map(takes_links), [true, true]);
        cluster.replica.close();
    }
}
