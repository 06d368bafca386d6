//! Accepts sockets, but never the file descriptors that the store needs.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::{debug, warn};

use super::descriptors::Permit;
use super::proxy;
use crate::{Accept, Descriptors, Endpoints, ServerTls, Socket};

/// A thousand agents that reconnect at once must not wait for a SYN to be sent again
const BACKLOG: u32 = 4096;

/// Listening sockets that refuse connections rather than run out of file descriptors
pub struct Listener {
    /// Never empty. The one that accepted last is at the back, so that none is starved
    ports: Vec<Port>,
    address: SocketAddr,
    /// Each has a task, so that a slow client holds up no other
    handshakes: JoinSet<Option<(Socket, Endpoints)>>,
    /// How many sockets the whole process may have before this listener refuses more
    socket_count_max: fn(&Descriptors) -> u64,
    connection_count_max: usize,
    /// So that a run of refusals is logged once
    is_refusing: bool,
}

/// An address that cannot be listened on, usually since its port is taken
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {error}")]
pub struct ListenError {
    /// The address
    pub address: SocketAddr,
    /// What the system said
    pub error: io::Error,
}

struct Port {
    socket: TcpListener,
    opening: Opening,
}

/// What comes before a connection's own bytes, in this order
#[derive(Clone, Default)]
struct Opening {
    /// How long a load balancer has for its PROXY header; `None` if there is no such header
    proxy_timeout: Option<Duration>,
    tls: Option<ServerTls>,
}

impl Listener {
    /// Listens on `address`, with every descriptor that sockets may have. Call it inside a tokio runtime
    pub fn bind(address: SocketAddr) -> Result<Self, ListenError> {
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.set_nodelay(true)?;
            // Finds out about a vanished client that has turned heartbeats off.
            socket.set_keepalive(true)?;
            socket.bind(address)?;
            Ok((socket.local_addr()?, socket.listen(BACKLOG)?))
        };
        let (address, socket) = listen().map_err(|error| ListenError { address, error })?;
        Ok(Self {
            ports: vec![Port { socket, opening: Opening::default() }],
            address,
            handshakes: JoinSet::new(),
            socket_count_max: Descriptors::socket_count_max,
            connection_count_max: usize::MAX,
            is_refusing: false,
        })
    }

    /// Has every connection begin with a TLS handshake
    pub fn with_tls(mut self, tls: &ServerTls) -> Self {
        self.ports.iter_mut().for_each(|port| port.opening.tls = Some(tls.clone()));
        self
    }

    /// Has every connection begin with a header of the PROXY protocol, which must come in `timeout`
    pub fn with_proxy_protocol(mut self, timeout: Duration) -> Self {
        self.ports.iter_mut().for_each(|port| port.opening.proxy_timeout = Some(timeout));
        self
    }

    /// Also accepts what `other` would, so that one server can serve both
    pub fn merge(mut self, other: Self) -> Self {
        self.ports.extend(other.ports);
        self
    }

    /// Leaves the last few descriptors to the listeners of operators and of a cluster's nodes
    pub fn for_clients(mut self) -> Self {
        self.socket_count_max = Descriptors::client_count_max;
        self
    }

    /// Has an [`Acceptor`](crate::Acceptor) serve at most `count` at once. More wait in the backlog
    pub fn with_connection_count_max(mut self, count: usize) -> Self {
        self.connection_count_max = count;
        self
    }

    /// Where it was bound, with the port that the system chose
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    fn admit(&mut self, endpoints: &Endpoints) -> Option<Permit> {
        let descriptors = Descriptors::of_process();
        let Some(permit) = descriptors.take((self.socket_count_max)(descriptors)) else {
            let (count, max) = (descriptors.socket_count(), descriptors.max());
            let why = format!("{count} sockets are all that the limit of {max} open files allows");
            self.refuse(endpoints.local, why);
            return None;
        };
        self.is_refusing = false;
        Some(permit)
    }

    fn refuse(&mut self, address: SocketAddr, why: impl std::fmt::Display) {
        if !std::mem::replace(&mut self.is_refusing, true) {
            warn!(%address, "refusing new connections: {why}");
        }
    }
}

impl Accept for Listener {
    type Stream = Socket;

    fn connection_count_max(&self) -> usize {
        self.connection_count_max
    }

    /// Waits for the next connection that there is room for, past its PROXY header and TLS handshake. Cancel safe
    async fn accept(&mut self) -> (Socket, Endpoints) {
        loop {
            let accepted = tokio::select! {
                accepted = poll_fn(|cx| poll_accept(&mut self.ports, cx)) => accepted,
                Some(shaken) = self.handshakes.join_next() => match shaken {
                    Ok(Some(connection)) => return connection,
                    _ => continue,
                },
            };
            match accepted {
                Ok((stream, endpoints, opening)) => match (self.admit(&endpoints), opening) {
                    (None, _) => {}
                    (Some(permit), Opening { proxy_timeout: None, tls: None }) => {
                        return (Socket::plain(stream, permit), endpoints);
                    }
                    (Some(permit), opening) => {
                        self.handshakes.spawn(opening.run(stream, endpoints, permit));
                    }
                },
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    self.refuse(self.address, error);
                    // The connection stays in the backlog, so trying again at once would spin.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            }
        }
    }
}

fn poll_accept(
    ports: &mut [Port],
    cx: &mut Context<'_>,
) -> Poll<io::Result<(TcpStream, Endpoints, Opening)>> {
    for index in 0..ports.len() {
        if let Poll::Ready((stream, peer)) = ports[index].socket.poll_accept(cx)? {
            let endpoints = Endpoints::new(peer, stream.local_addr()?);
            let opening = ports[index].opening.clone();
            ports.rotate_left(index + 1);
            return Poll::Ready(Ok((stream, endpoints, opening)));
        }
    }
    Poll::Pending
}

impl Opening {
    async fn run(
        self,
        mut stream: TcpStream,
        mut endpoints: Endpoints,
        permit: Permit,
    ) -> Option<(Socket, Endpoints)> {
        if let Some(time) = self.proxy_timeout {
            let header =
                step("a PROXY handshake", &endpoints, time, proxy::read(&mut stream)).await?;
            endpoints = endpoints.behind_balancer(header);
        }
        let Some(tls) = self.tls else { return Some((Socket::plain(stream, permit), endpoints)) };
        let (stream, session) =
            step("a TLS handshake", &endpoints, tls.handshake_timeout(), tls.accept(stream))
                .await?;
        let endpoints = Endpoints { tls: Some(session.into()), ..endpoints };
        Some((Socket::encrypted(stream, permit), endpoints))
    }
}

/// Gives one step of an opening its time, and logs why it has failed
async fn step<T>(
    what: &str,
    &Endpoints { peer, .. }: &Endpoints,
    time: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> Option<T> {
    match timeout(time, work).await {
        Ok(Ok(outcome)) => return Some(outcome),
        Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
            warn!(%peer, "{what} has failed: {error}");
        }
        // A load balancer's check connects and leaves.
        Ok(Err(error)) => debug!(%peer, "a client has left during {what}: {error}"),
        Err(_) => warn!(%peer, "{what} took too long"),
    }
    None
}
