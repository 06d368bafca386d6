//! Sockets, tasks and threads.

mod connection;
mod threads;
mod vigil;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arneb_net::{Acceptor, Listener};
use arneb_store::{LocalDisk, Sizes};
use tokio::sync::mpsc;

pub(crate) use connection::serve as serve_connection;
pub(crate) use threads::Threads;

use crate::monitor::Monitor;
use crate::{Broker, Config, Error, storage};

/// How long clients have to answer the close that a stop sends them
const FAREWELL: Duration = Duration::from_secs(1);

/// A broker with its data folder open
///
/// Dropping it stops it at once, and the next start recovers as after a crash.
pub struct Server {
    broker: Broker,
    acceptor: Acceptor,
    threads: Threads,
    failures: mpsc::UnboundedReceiver<Error>,
}

impl Server {
    /// Creates or recovers the data in `data_dir`, and starts the broker's threads. This blocks
    pub fn open(data_dir: &Path, config: Config) -> Result<Self, Error> {
        let disk = Arc::new(LocalDisk::open(&storage::data_folder(data_dir))?);
        let (broker, workers) =
            storage::open(disk.clone(), Sizes::for_disk(&*disk)?, config, crate::Clock::system())?;
        let mut monitor = Monitor::new(disk);
        // An alarm is raised before the first client can publish.
        monitor.step(&broker);
        let (failed, failures) = mpsc::unbounded_channel();
        let threads = Threads::start(&broker, workers, monitor, failed)?;
        Ok(Self { broker, acceptor: Acceptor::default(), threads, failures })
    }

    /// The handle for a management layer
    pub fn broker(&self) -> &Broker {
        &self.broker
    }

    /// Serves AMQP clients on `address` from now on, and returns it with the port that the system chose
    ///
    /// Call it inside a tokio runtime.
    pub fn listen(&mut self, address: SocketAddr) -> Result<SocketAddr, Error> {
        let listener = Listener::bind(address)?;
        let address = listener.address();
        self.serve(listener);
        Ok(address)
    }

    /// Serves AMQP clients from now on with a listener that the caller has set up, as for TLS
    pub fn serve(&mut self, listener: Listener) {
        let broker = self.broker.clone();
        self.acceptor.serve(listener.for_clients(), move |socket, endpoints| {
            connection::serve(broker.clone(), socket, endpoints)
        });
    }

    /// Runs until `stop` completes, then closes every connection and writes a last checkpoint
    ///
    /// It returns early, with an error, only if the disk fails a sync.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let Self { broker, acceptor, threads, mut failures } = self;
        tokio::select! {
            () = stop => {}
            Some(error) = failures.recv() => return Err(error),
        }
        broker.begin_stopping(Broker::STOPPING);
        acceptor.stop(FAREWELL).await;
        let close = move || match threads.stop() {
            Some(workers) => workers.close(&broker),
            None => Err(failures.try_recv().expect("a worker that fails says why")),
        };
        tokio::task::spawn_blocking(close).await.expect("closing does not panic")
    }
}
