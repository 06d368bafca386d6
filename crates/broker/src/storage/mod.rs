//! Drives the store: three workers while the broker runs, and recovery before it does.
//!
//! A worker's `step` does one bounded piece of work and says whether there may be more. An error
//! from it is fatal; whatever can be tried again is, and raises the disk alarm meanwhile.

mod check;
mod checkpoints;
mod jobs;
mod journal;
mod keeper;
mod log;
mod recovery;
mod replay;
mod segments;

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arneb_core::Record;
use arneb_store::StoreError;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

#[cfg(test)]
pub(crate) use check::inspect;
pub use check::{DataReport, QueueDamage, Repairs, check_data};
pub(crate) use checkpoints::Handover;
pub(crate) use jobs::{Jobs, read_run};
pub(crate) use journal::JournalWorker;
pub(crate) use keeper::KeeperWorker;
pub(crate) use log::{Log, handle_commit};
pub(crate) use recovery::{data_folder, open, open_replica, start};
pub(crate) use replay::Replayer;
pub(crate) use segments::SegmentWorker;

use crate::replica::LogRecord;
use crate::shared::Shared;
use crate::{Broker, Edit, Error};

/// A journal entry, or one record of a checkpoint. Variants are stored by position
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Change<'a> {
    Directory(Cow<'a, [Edit]>),
    Vhost {
        name: Arc<str>,
        records: Cow<'a, [Record]>,
    },
    /// In a cluster the journal has only these, and the others are inside them
    Log(LogRecord),
}

impl Change<'_> {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        postcard::to_io(self, out).expect("a change is plain data");
    }

    /// About how much it adds to the journal, and how much its queues will write to segments
    fn weigh(&self) -> (u64, u64) {
        const EDIT_BYTES: u64 = 128;
        match self {
            Self::Directory(edits) => {
                (EDIT_BYTES * edits.len() as u64, EDIT_BYTES * edits.len() as u64)
            }
            Self::Vhost { records, .. } => records
                .iter()
                .map(Record::weigh)
                .fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1)),
            Self::Log(_) => (0, 0),
        }
    }
}

pub(crate) struct Workers {
    pub(crate) journal: JournalWorker,
    pub(crate) segments: SegmentWorker,
    pub(crate) keeper: KeeperWorker,
}

impl Workers {
    /// Gives a step to the first worker that has anything to do, counting from `first`
    pub(crate) fn step_one(&mut self, broker: &Broker, first: usize) -> Result<bool, Error> {
        for turn in first..first + 3 {
            let has_worked = match turn % 3 {
                0 => self.journal.step(broker)?,
                1 => self.segments.step(broker)?,
                _ => self.keeper.step(broker)?,
            };
            if has_worked {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Writes a last checkpoint, from which the next start knows exactly what has been delivered
    pub(crate) fn close(mut self, broker: &Broker) -> Result<(), Error> {
        while self.step_one(broker, 0)? {}
        self.checkpoint_now(broker)?;
        Ok(self.keeper.close()?)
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
