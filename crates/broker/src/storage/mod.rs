//! Drives the store: three workers while the broker runs, and recovery before it does.
//!
//! A worker's `step` does one bounded piece of work and says whether there may be more. An error
//! from it is fatal; whatever can be tried again is, and raises the disk alarm meanwhile.

mod check;
mod checkpoints;
mod jobs;
mod keeper;
mod log;
mod recovery;
mod segments;

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arneb_core::Record;
use arneb_store::StoreError;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

pub use check::{DataReport, QueueDamage, check_data, salvage_data};
pub(crate) use checkpoints::Handover;
pub(crate) use jobs::{Jobs, read_run};
pub(crate) use keeper::KeeperWorker;
pub(crate) use log::{JournalWorker, Log};
pub(crate) use recovery::{data_folder, open};
pub(crate) use segments::SegmentWorker;

use crate::shared::Shared;
use crate::{Broker, Edit};

/// A journal entry, or one record of a checkpoint. Variants are stored by position
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Change<'a> {
    Directory(Cow<'a, [Edit]>),
    Vhost { name: Arc<str>, records: Cow<'a, [Record]> },
}

impl Change<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        postcard::to_io(self, out).expect("a change is plain data");
    }
}

pub(crate) struct Workers {
    pub(crate) journal: JournalWorker,
    pub(crate) segments: SegmentWorker,
    pub(crate) keeper: KeeperWorker,
}

impl Workers {
    /// Steps each worker until none has anything to do
    pub(crate) fn run_until_idle(&mut self, broker: &Broker) -> Result<(), StoreError> {
        while self.journal.step(broker)? | self.segments.step(broker)? | self.keeper.step(broker)? {
        }
        Ok(())
    }

    /// Writes a last checkpoint, from which the next start knows exactly what has been delivered
    pub(crate) fn close(mut self, broker: &Broker) -> Result<(), StoreError> {
        self.run_until_idle(broker)?;
        self.checkpoint_now(broker)?;
        self.keeper.close()
    }

    fn checkpoint_now(&mut self, broker: &Broker) -> Result<(), StoreError> {
        let mut job = self.segments.take_snapshot(broker).or_else(|error| {
            self.keeper.lend_reserve_if(error.is_disk_full())?;
            self.segments.take_snapshot(broker)
        })?;
        self.keeper.write(&mut job)?;
        self.segments.end_checkpoint(job, broker)
    }
}

/// Keeps `is_stalled` true from a failure until the next success, and passes on only a fatal error
fn track(
    outcome: Result<(), StoreError>,
    is_stalled: &AtomicBool,
    shared: &Shared,
) -> Result<bool, StoreError> {
    let succeeded = outcome.is_ok();
    match (outcome, is_stalled.swap(!succeeded, Ordering::SeqCst)) {
        (Err(error), _) if error.is_fatal() => return Err(error),
        (Err(error), false) => warn!("{error}; this will be tried again"),
        (Ok(()), true) => info!("the disk works again"),
        _ => return Ok(succeeded),
    }
    shared.bells.monitor.ring();
    Ok(succeeded)
}
