//! Accepts sockets, but never the file descriptors that the store needs.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tracing::warn;

use crate::{Broker, Error, Link};

/// A thousand agents that reconnect at once must not wait for a SYN to be sent again
const BACKLOG: u32 = 4096;

/// Counts the sockets of all listeners against the process's limit
pub(crate) struct Descriptors {
    pub(crate) max: u64,
    socket_count: AtomicU64,
}

impl Descriptors {
    /// For the store, the runtime, and whatever else runs in the process
    const KEPT_FOR_FILES: u64 = 64;
    /// So that an operator can still get in to see what has happened
    const KEPT_FOR_MANAGEMENT: u64 = 16;

    pub(crate) fn new(max: u64) -> Self {
        Self { max, socket_count: AtomicU64::new(0) }
    }

    pub(crate) fn socket_count(&self) -> u64 {
        self.socket_count.load(Relaxed)
    }

    pub(crate) fn socket_count_max(&self) -> u64 {
        self.max - Self::KEPT_FOR_FILES.min(self.max / 2)
    }
}

/// A listening socket that refuses connections rather than run out of file descriptors
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    descriptors: Arc<Descriptors>,
    socket_count_max: u64,
    is_refusing: bool,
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
            socket,
            address,
            socket_count_max: descriptors.socket_count_max(),
            descriptors,
            is_refusing: false,
        })
    }

    pub(super) fn bind_for_clients(broker: &Broker, address: SocketAddr) -> Result<Self, Error> {
        let mut listener = Self::bind(broker, address)?;
        listener.socket_count_max -=
            Descriptors::KEPT_FOR_MANAGEMENT.min(listener.socket_count_max / 4);
        Ok(listener)
    }

    /// Where it listens, with the port that the system chose
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Waits for the next connection that there is room for. Cancel safe
    pub async fn accept(&mut self) -> (Socket, Link) {
        loop {
            let refusal = match self.socket.accept().await {
                Ok((stream, peer)) => {
                    let link = Link { peer, local: stream.local_addr().unwrap_or(self.address) };
                    let count = self.descriptors.socket_count.fetch_add(1, Relaxed);
                    let socket = Socket { stream, descriptors: self.descriptors.clone() };
                    if count < self.socket_count_max {
                        self.is_refusing = false;
                        return (socket, link);
                    }
                    format!(
                        "{count} sockets are all that the limit of {} open files allows",
                        self.descriptors.max
                    )
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                Err(error) => {
                    // The connection stays in the backlog, so trying again at once would spin.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    error.to_string()
                }
            };
            if !std::mem::replace(&mut self.is_refusing, true) {
                warn!(address = %self.address, "refusing new connections: {refusal}");
            }
        }
    }
}

/// An accepted connection, which counts against the limit until it is dropped
pub struct Socket {
    stream: TcpStream,
    descriptors: Arc<Descriptors>,
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.descriptors.socket_count.fetch_sub(1, Relaxed);
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
