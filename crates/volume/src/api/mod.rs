//! The part that speaks Block Storage API v3.
//!
//! `server` reads a request and finds out who sent it. `routes` then picks one of the `resources`'
//! handlers: a plain function that runs inside one transaction, so that what it has checked still
//! holds when it writes.

mod auth;
mod call;
mod fault;
mod fields;
mod keystone;
mod listing;
mod python;
mod resources;
mod routes;
mod server;
mod version;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::warn;

pub use self::auth::Auth;
use self::server::Server;
use crate::{Backbone, Error, STOP_TIMEOUT};

/// Further clients wait in the listen queue
const CONNECTIONS_MAX: usize = 1024;
/// For a request's head, and so also for an idle connection
const HEAD_TIMEOUT: Duration = Duration::from_secs(120);
const HEAD_BYTES_MAX: usize = 64 << 10;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A running API. Any number can serve one database. Dropping it stops it as a crash would.
#[must_use = "an API stops when it is dropped"]
pub struct Api {
    is_stopping: watch::Sender<bool>,
    acceptor: JoinSet<()>,
}

/// An API that has its address and answers nobody yet
pub struct BoundApi {
    listener: TcpListener,
    address: SocketAddr,
    auth: Auth,
}

impl Api {
    /// Takes the address, which must be a loopback one unless `auth` checks tokens
    pub async fn bind(address: SocketAddr, auth: Auth) -> Result<BoundApi, Error> {
        if !auth.checks_tokens() && !address.ip().is_loopback() {
            return Err(Error::Exposed(address));
        }
        let failed = |error| Error::Listen(address, error);
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        Ok(BoundApi { address: listener.local_addr().map_err(failed)?, listener, auth })
    }

    /// Takes no more requests, and gives those that it has a few seconds to finish
    pub async fn stop(mut self) {
        self.is_stopping.send_replace(true);
        _ = tokio::time::timeout(STOP_TIMEOUT, self.acceptor.join_next()).await;
    }
}

impl BoundApi {
    /// Returns the address, with the port that the system chose
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Starts to answer, beginning with the clients that have connected meanwhile
    pub fn serve(self, backbone: &Backbone) -> Api {
        let server = Server { backbone: backbone.clone(), auth: self.auth, address: self.address };
        let is_stopping = watch::Sender::new(false);
        let mut acceptor = JoinSet::new();
        acceptor.spawn(accept(self.listener, Arc::new(server), is_stopping.subscribe()));
        Api { is_stopping, acceptor }
    }
}

async fn accept(
    listener: TcpListener,
    server: Arc<Server>,
    mut is_stopping: watch::Receiver<bool>,
) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < CONNECTIONS_MAX => match accepted {
                Ok((socket, _)) => {
                    connections.spawn(converse(socket, Arc::clone(&server), is_stopping.clone()));
                }
                Err(error) => {
                    warn!(%error, "cannot accept a client of the volume API");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            },
            Some(_) = connections.join_next() => {}
            _ = is_stopping.changed() => break,
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

async fn converse(socket: TcpStream, server: Arc<Server>, mut is_stopping: watch::Receiver<bool>) {
    _ = socket.set_nodelay(true);
    let answer = service_fn(|request| async { Ok::<_, Infallible>(server.answer(request).await) });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(HEAD_BYTES_MAX)
        .serve_connection(TokioIo::new(socket), answer);
    let mut connection = pin!(connection);
    tokio::select! {
        _ = &mut connection => return,
        _ = is_stopping.changed() => connection.as_mut().graceful_shutdown(),
    }
    _ = connection.await;
}
