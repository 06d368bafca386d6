//! Where a node listens for the others: on each address of its name that this machine has.
//!
//! A pod's name may not resolve at its start, or still lead to the pod that it replaces. So the name
//! is looked up again for as long as the node runs.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use arneb_net::{Acceptor, ClusterTls, Listener};
use tokio::runtime::Handle;
use tokio::time::sleep;
use tracing::{debug, info, warn};

use crate::link::SOCKET_COUNT_MAX;
use crate::node::answer;
use crate::readiness::Hindrance;
use crate::{Cluster, Error, MemberAddress};

/// Between lookups, until the node listens somewhere
const RETRY: Duration = Duration::from_millis(500);
/// Between lookups after that
const REFRESH: Duration = Duration::from_secs(5);

/// The sockets on which a node takes links
pub(crate) struct Ports {
    member_address: MemberAddress,
    /// Set if there is no name to follow
    fixed: Option<SocketAddr>,
    bound: BTreeSet<SocketAddr>,
    /// Bound, and not yet served. A node that dials one finds this one silent, and not absent
    waiting: Vec<Listener>,
    acceptor: Acceptor,
}

impl Ports {
    /// Binds what can be bound now, or else `listen`. This blocks. Call it inside a tokio runtime
    pub(crate) fn bind(
        member_address: MemberAddress,
        listen: Option<SocketAddr>,
    ) -> Result<Self, Error> {
        let fixed = listen.or(member_address.address.socket());
        let (bound, waiting, acceptor) = Default::default();
        let mut ports = Self { member_address, fixed, bound, waiting, acceptor };
        ports.bind_more(match fixed {
            Some(socket) => vec![socket],
            None => {
                member_address.address.to_string().to_socket_addrs().into_iter().flatten().collect()
            }
        })?;
        Ok(ports)
    }

    fn bind_more(&mut self, sockets: Vec<SocketAddr>) -> Result<(), Error> {
        let MemberAddress { number, address } = self.member_address;
        for socket in sockets {
            if self.bound.contains(&socket) || self.bound.len() == SOCKET_COUNT_MAX {
                continue;
            }
            match Listener::bind(socket) {
                Ok(listener) => self.waiting.push(listener),
                Err(it) if self.fixed.is_none() && is_not_ours(&it.error) => continue,
                Err(error) => return Err(Error::Listen { number, error }),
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
    pub(crate) async fn open(&mut self, answerer: &Answerer) -> Result<(), Error> {
        let Answerer { cluster, .. } = answerer;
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
    pub(crate) async fn follow_name(&mut self, answerer: &Answerer) -> Infallible {
        loop {
            sleep(REFRESH).await;
            if self.fixed.is_none() {
                let sockets = answerer.cluster.dialer.resolve(&self.member_address.address).await;
                // No reason to stop a node that is serving.
                if let Err(error) = self.bind_more(sockets.unwrap_or_default()) {
                    debug!("{error}");
                }
                self.serve_waiting(answerer);
            }
        }
    }

    fn serve_waiting(&mut self, answerer: &Answerer) {
        for listener in self.waiting.drain(..) {
            let answerer = answerer.clone();
            self.acceptor.serve(listener, move |socket, endpoints| {
                let Answerer { cluster, tls, clients } = answerer.clone();
                async move {
                    if let Err(error) = answer(cluster, tls, socket, clients).await {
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

/// What answers the links
#[derive(Clone)]
pub(crate) struct Answerer {
    pub(crate) cluster: Cluster,
    pub(crate) tls: ClusterTls,
    /// The runtime that serves clients
    pub(crate) clients: Handle,
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::sync::Mutex;

    use arneb_engine::{Config, Replica};
    use futures_util::future::BoxFuture;

    use super::*;
    use crate::link::{Dial, Lookup};
    use crate::{Address, Stream};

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
        let list = [member].into_iter().collect();
        let cluster = Cluster::new(replica, member, list, Box::new(names)).unwrap();
        let answerer = Answerer { cluster, tls: ClusterTls::new(b""), clients: Handle::current() };
        let takes_links = |socket: SocketAddr| std::net::TcpStream::connect(socket).is_ok();

        let mut ports = Ports::bind(member, None).unwrap();
        ports.open(&answerer).await.unwrap();
        assert_eq!([first, second].map(takes_links), [true, false]);

        _ = tokio::time::timeout(2 * REFRESH, ports.follow_name(&answerer)).await;
        assert_eq!([first, second].map(takes_links), [true, true]);
        answerer.cluster.replica.close();
    }
}
