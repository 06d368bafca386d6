//! An engine that runs alone, with listeners for AMQP clients.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use arneb_engine::{Config, Engine, Error, Standalone};
use arneb_gateway::Gateway;
use arneb_net::{Acceptor, Endpoints, ListenError, Listener};
use arneb_session::Incoming;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::Amqp;

/// How long clients have to answer the close that a stop sends them
const FAREWELL: Duration = Duration::from_secs(1);

/// Serves one client until either side closes
pub async fn serve(
    gateway: Gateway,
    socket: impl AsyncRead + AsyncWrite + Unpin,
    endpoints: Endpoints,
) {
    Incoming::new(gateway, socket, endpoints).serve(Amqp::default()).await;
}

/// A broker with its data folder open
///
/// Dropping it stops it at once, and the next start recovers as after a crash.
pub struct Server {
    acceptor: Acceptor,
    standalone: Standalone,
}

impl Server {
    /// Creates or recovers the data in `data_dir`, and starts the engine's threads. This blocks
    pub fn open(data_dir: &Path, config: Config) -> Result<Self, Error> {
        Ok(Self { acceptor: Acceptor::default(), standalone: Standalone::open(data_dir, config)? })
    }

    /// The handle for a management layer
    pub fn engine(&self) -> &Engine {
        self.standalone.engine()
    }

    /// Serves AMQP clients on `address` from now on, and returns it with the port that the system chose
    ///
    /// Call it inside a tokio runtime.
    pub fn listen(&mut self, address: SocketAddr) -> Result<SocketAddr, ListenError> {
        let listener = Listener::bind(address)?;
        let address = listener.address();
        self.serve(listener);
        Ok(address)
    }

    /// Serves AMQP clients from now on with a listener that the caller has set up, as for TLS
    pub fn serve(&mut self, listener: Listener) {
        let gateway = Gateway::Alone(self.engine().clone());
        self.acceptor.serve(listener.for_clients(), move |socket, endpoints| {
            crate::serve(gateway.clone(), socket, endpoints)
        });
    }

    /// Runs until `stop` completes, then closes every connection and writes a last checkpoint
    ///
    /// It returns early, with an error, only if the disk fails a sync.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let Self { acceptor, mut standalone } = self;
        tokio::select! {
            () = stop => {}
            error = standalone.failure() => return Err(error),
        }
        standalone.engine().begin_stopping(Engine::STOPPING);
        acceptor.stop(FAREWELL).await;
        tokio::task::spawn_blocking(|| standalone.close()).await.expect("closing does not panic")
    }
}
