//! A connection that has been accepted, before its protocol has begun.

use arneb_gateway::Gateway;
use arneb_net::Endpoints;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::time::{Instant, timeout_at};
use tracing::warn;

use crate::connection::TOO_SLOW;
use crate::websocket::{self, Subprotocol, WebSocket};

/// An accepted connection, which [`Self::serve`] gives to a protocol
pub struct Incoming<S> {
    pub(crate) gateway: Gateway,
    pub(crate) socket: S,
    pub(crate) endpoints: Endpoints,
    /// For the whole handshake
    pub(crate) deadline: Instant,
    /// What has been read, and is still for the protocol
    pub(crate) unread: Vec<u8>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Incoming<S> {
    /// Starts the clock of the handshake
    pub fn new(gateway: Gateway, socket: S, endpoints: Endpoints) -> Self {
        let deadline = Instant::now() + gateway.config().handshake_timeout;
        Self { gateway, socket, endpoints, deadline, unread: Vec::new() }
    }

    /// The client's first eight bytes, which its protocol still gets. `None` if they do not come
    pub async fn peek_greeting(&mut self) -> Option<[u8; 8]> {
        let mut greeting = [0; 8];
        let read = timeout_at(self.deadline, self.socket.read_exact(&mut greeting)).await;
        read.inspect_err(
            |_| warn!(peer = %self.endpoints.peer, "dropping a connection: {TOO_SLOW}"),
        )
        .ok()?
        .ok()?;
        self.unread = greeting.into();
        Some(greeting)
    }

    /// Takes the HTTP request that opens a WebSocket. `None` if it is refused, or does not come
    pub async fn upgrade(self, subprotocol: &Subprotocol) -> Option<Incoming<WebSocket<S>>> {
        let Self { gateway, socket, mut endpoints, deadline, unread } = self;
        let accepting = Box::pin(websocket::accept(socket, subprotocol, &mut endpoints));
        let accepted = timeout_at(deadline, accepting).await.unwrap_or(Err(TOO_SLOW.into()));
        let refuse =
            |error: &String| warn!(peer = %endpoints.peer, "dropping a connection: {error}");
        let socket = accepted.inspect_err(refuse).ok()?;
        Some(Incoming { gateway, socket, endpoints, deadline, unread })
    }
}
