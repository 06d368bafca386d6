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
                // It is another machine's, or of a family that this one lacks.
                Err(it) if self.fixed.is_none() && it.error.kind() != io::ErrorKind::AddrInUse => {
                    continue;
                }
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

    /// Serves links from when it listens somewhere, and returns then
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

/// What answers the links
#[derive(Clone)]
pub(crate) struct Answerer {
    pub(crate) cluster: Cluster,
    pub(crate) tls: ClusterTls,
    /// The runtime that serves clients
    pub(crate) clients: Handle,
}
