//! An engine without threads, whose workers a test steps in an order of its own choosing.

use std::sync::Arc;

use arneb_core::ChangeNumber;
use arneb_format::Change;
use arneb_store::{SimDisk, Sizes};

use crate::workers::Workers;
use crate::{Clock, Config, DataReport, Engine, Error, Repairs, recovery};

/// A [`Standalone`](crate::Standalone) on a simulated disk
pub struct Simulated {
    engine: Engine,
    workers: Workers,
}

impl Simulated {
    /// Creates or recovers the data on `disk`
    pub fn open(disk: &SimDisk, sizes: Sizes, config: Config, clock: Clock) -> Result<Self, Error> {
        let (engine, workers) = recovery::open(Arc::new(disk.clone()), sizes, config, clock)?;
        Ok(Self { engine, workers })
    }

    /// The engine
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Runs the timers, and then the first other worker that has anything to do, counting from `first`
    pub fn step(&mut self, first: usize) -> Result<bool, Error> {
        self.workers.step_one(&self.engine, first)
    }

    /// Gives a step to the journal's worker alone
    pub fn step_journal(&mut self) -> Result<bool, Error> {
        Ok(self.workers.journal.step(&self.engine)?)
    }

    /// Gives a step to the timers and to the segment worker, as if a sync were taking long
    pub fn step_without_journal(&mut self) -> Result<bool, Error> {
        self.workers.monitor.step(&self.engine);
        self.workers.segments.step(&self.engine)
    }

    /// The last change that has been made, and the last that is committed
    pub fn changes(&self) -> (ChangeNumber, ChangeNumber) {
        (self.engine.shared().log.last(), self.engine.shared().log.committed())
    }

    /// How much waits for the journal
    pub fn unsynced_bytes(&self) -> u64 {
        self.engine.shared().pressure.gauges.unsynced_bytes.get()
    }

    /// How many jobs wait for the segment worker
    pub fn job_count(&self) -> usize {
        self.engine.shared().jobs.len()
    }

    /// Journals a change without making it
    pub fn forge(&self, change: Change) {
        self.engine.shared().append(change);
    }
}

/// As [`check_data`](crate::check_data), on a simulated disk
pub fn check_data(disk: &SimDisk, sizes: Sizes, repairs: Repairs) -> Result<DataReport, Error> {
    recovery::inspect(Arc::new(disk.clone()), sizes, repairs)
}

/// Keeps a vhost locked for as long as `wait` runs, as a turn that never ends would
pub fn hold(vhost: &Arc<crate::VhostHandle>, wait: impl FnOnce()) {
    let _turn = vhost.turn("a test");
    wait();
}
