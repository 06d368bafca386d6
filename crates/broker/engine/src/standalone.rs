//! An engine that runs alone, with its data folder and its workers' threads.

use std::path::Path;
use std::sync::Arc;

use arneb_store::{Disk, LocalDisk, Sizes};
use tokio::sync::mpsc;

use crate::data_dir::data_folder;
use crate::workers::Threads;
use crate::{Clock, Config, Engine, Error, recovery};

/// An engine with its data folder open
///
/// Dropping it stops it at once, and the next start recovers as after a crash.
pub struct Standalone {
    engine: Engine,
    threads: Threads,
    failures: mpsc::UnboundedReceiver<Error>,
}

impl Standalone {
    /// Creates or recovers the data in `data_dir`, and starts the workers' threads. This blocks
    pub fn open(data_dir: &Path, config: Config) -> Result<Self, Error> {
        let disk = LocalDisk::open(&data_folder(data_dir))?;
        let sizes = Sizes::for_disk(&disk)?;
        Self::on_disk(Arc::new(disk), sizes, config)
    }

    /// As [`Self::open`], for a test that brings its own disk
    pub fn on_disk(disk: Arc<dyn Disk>, sizes: Sizes, config: Config) -> Result<Self, Error> {
        let (engine, workers) = recovery::open(disk, sizes, config, Clock::system())?;
        let (failed, failures) = mpsc::unbounded_channel();
        let threads = Threads::start(&engine, workers, failed)?;
        Ok(Self { engine, threads, failures })
    }

    /// The engine
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Waits until a worker meets an error that the engine must not outlive. Cancel safe
    pub async fn failure(&mut self) -> Error {
        self.failures.recv().await.expect("a worker's thread ends only with an error")
    }

    /// Stops the threads, and writes a last checkpoint. This blocks
    pub fn close(mut self) -> Result<(), Error> {
        match self.threads.stop() {
            Some(workers) => workers.close(&self.engine),
            None => Err(self.failures.try_recv().expect("a worker that fails says why")),
        }
    }
}
