//! Accepts sockets, but never the file descriptors that the store needs.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tracing::{debug, warn};

use super::Socket;
use super::descriptors::{Descriptors, Permit};
use crate::{Broker, Error, Link, Tls};

/// A thousand agents that reconnect at once must not wait for a SYN to be sent again
const BACKLOG: u32 = 4096;

/// Listening sockets that refuse connections rather than run out of file descriptors
pub struct Listener {
    /// Never empty. The one that accepted last is at the back, so that none is starved
    ports: Vec<Port>,
    address: SocketAddr,
    /// Each has a task, so that a slow client holds up no other
    handshakes: JoinSet<Option<(Socket, Link)>>,
    handshake_timeout: Duration,
    descriptors: Arc<Descriptors>,
    socket_count_max: u64,
    is_refusing: bool,
}

struct Port {
    socket: TcpListener,
    tls: Option<Tls>,
}

impl Listener {
    /// Listens for a management layer. Call it inside a tokio runtime
    pub fn bind(broker: &Broker, address: SocketAddr) -> Result<Self, Error> {
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.set_nodelay(true)?;
            // Finds out about a vanished client that has turned heartbeats off.
            socket.set_keepalive(true)?;
            socket.bind(address)?;
            Ok((socket.local_addr()?, socket.listen(BACKLOG)?))
        };
        let (address, socket) = listen().map_err(|error| Error::Listen { address, error })?;
        let descriptors = broker.descriptors().clone();
        Ok(Self {
            ports: vec![Port { socket, tls: None }],
            address,
            handshakes: JoinSet::new(),
            handshake_timeout: broker.config().handshake_timeout,
            socket_count_max: descriptors.socket_count_max(),
            descriptors,
            is_refusing: false,
        })
    }

    /// Has every connection begin with a TLS handshake
    pub fn with_tls(mut self, tls: &Tls) -> Self {
        self.ports.iter_mut().for_each(|port| port.tls = Some(tls.clone()));
        self
    }

    /// Also accepts what `other` would, so that one server can serve both
    pub fn merge(mut self, other: Self) -> Self {
        self.ports.extend(other.ports);
        self
    }

    pub(super) fn for_clients(mut self) -> Self {
        self.socket_count_max = self.descriptors.client_count_max();
        self
    }

    /// For the clients of a cluster's node, each of which may need a second socket to the leader
    pub fn for_forwarded_clients(mut self) -> Self {
        self.socket_count_max = self.descriptors.client_count_max() / 2;
        self
    }

    /// Where it was bound, with the port that the system chose
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Waits for the next connection that there is room for, past its TLS handshake. Cancel safe
    pub async fn accept(&mut self) -> (Socket, Link) {
        loop {
            let accepted = tokio::select! {
                accepted = poll_fn(|cx| poll_accept(&mut self.ports, cx)) => accepted,
                Some(shaken) = self.handshakes.join_next() => match shaken {
                    Ok(Some(connection)) => return connection,
                    _ => continue,
                },
            };
            match accepted {
                Ok((stream, link, tls)) => match (self.admit(&link), tls) {
                    (None, _) => {}
                    (Some(permit), None) => return (Socket::plain(stream, permit), link),
                    (Some(permit), Some(tls)) => {
                        let timeout = self.handshake_timeout;
                        self.handshakes.spawn(shake_hands(tls, stream, link, permit, timeout));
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

    fn admit(&mut self, link: &Link) -> Option<Permit> {
        let Some(permit) = self.descriptors.take(self.socket_count_max) else {
            let (count, max) = (self.descriptors.socket_count(), self.descriptors.max);
            let why = format!("{count} sockets are all that the limit of {max} open files allows");
            self.refuse(link.local, why);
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

fn poll_accept(
    ports: &mut [Port],
    cx: &mut Context<'_>,
) -> Poll<io::Result<(TcpStream, Link, Option<Tls>)>> {
    for index in 0..ports.len() {
        if let Poll::Ready((stream, peer)) = ports[index].socket.poll_accept(cx)? {
            let link = Link { peer, local: stream.local_addr()?, tls: None, via: None };
            let tls = ports[index].tls.clone();
            ports.rotate_left(index + 1);
            return Poll::Ready(Ok((stream, link, tls)));
        }
    }
    Poll::Pending
}

async fn shake_hands(
    tls: Tls,
    stream: TcpStream,
    link: Link,
    permit: Permit,
    timeout: Duration,
) -> Option<(Socket, Link)> {
    let peer = link.peer;
    match tokio::time::timeout(timeout, tls.accept(stream)).await {
        Ok(Ok((stream, session))) => {
            let link = Link { tls: Some(session.into()), ..link };
            return Some((Socket::encrypted(stream, permit), link));
        }
        Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
            warn!(%peer, "a TLS handshake has failed: {error}");
        }
        // A load balancer's check connects and leaves.
        Ok(Err(error)) => debug!(%peer, "a client has left its TLS handshake: {error}"),
        Err(_) => warn!(%peer, "a TLS handshake took too long"),
    }
    None
}
