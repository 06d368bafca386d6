use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use arneb_core::Millis;

use crate::Clock;
use crate::pressure::Pressure;
use crate::replica::Replication;
use crate::signal::Bell;
use crate::storage::{Change, Handover, Jobs, Log};

/// Where the vhosts leave work for the workers
pub(crate) struct Shared {
    pub(crate) clock: Clock,
    pub(crate) pressure: Pressure,
    pub(crate) log: Log,
    /// `None` if the broker runs alone
    pub(crate) replication: Option<Replication>,
    pub(crate) jobs: Jobs,
    /// While anybody holds a clone, no segment of a checkpoint is removed
    pub(crate) segment_loans: Arc<()>,
    pub(crate) handover: Mutex<Handover>,
    /// When the monitor will next look at the vhosts' timers
    pub(crate) monitor_at: AtomicU64,
    pub(crate) bells: Bells,
}

#[derive(Default)]
pub(crate) struct Bells {
    pub(crate) journal: Bell,
    pub(crate) segments: Bell,
    pub(crate) keeper: Bell,
    pub(crate) monitor: Bell,
}

impl Shared {
    pub(crate) fn new(clock: Clock, pressure: Pressure, replication: Option<Replication>) -> Self {
        Self {
            clock,
            pressure,
            log: Log::default(),
            replication,
            jobs: Jobs::default(),
            segment_loans: Arc::default(),
            handover: Mutex::default(),
            monitor_at: AtomicU64::new(0),
            bells: Bells::default(),
        }
    }

    /// Wakes whoever takes the changes that are in the log
    #[inline]
    pub(crate) fn ring_for_changes(&self) {
        match &self.replication {
            None => self.bells.journal.ring(),
            Some(replication) => replication.proposer.notify_one(),
        }
    }

    /// Appends an empty change and returns its number. Its commit proves that this node still leads
    pub(crate) fn append_nothing(&self) -> u64 {
        let (index, _) = self.log.append(Change::Directory(Vec::new().into()), &self.pressure);
        self.ring_for_changes();
        index
    }

    #[inline]
    pub(crate) fn now(&self) -> Millis {
        self.clock.now()
    }
}
