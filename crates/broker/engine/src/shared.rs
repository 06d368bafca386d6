//! Where the vhosts leave work for the workers.

use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use arneb_core::{ChangeNumber, Millis};
use arneb_format::Change;
use parking_lot::{Mutex, RwLock};

use crate::bulletin::BulletinBoard;
use crate::commit::{Commit, Log};
use crate::herald::Herald;
use crate::pressure::Pressure;
use crate::signal::Bell;
use crate::timing::TurnTimer;
use crate::workers::{Handover, Jobs};
use crate::{Clock, Config, VhostHandle};

/// Every vhost holds this, so nothing in it may hold a vhost or the engine
pub(crate) struct Shared {
    pub(crate) clock: Clock,
    pub(crate) pressure: Pressure,
    pub(crate) log: Log,
    pub(crate) commit: Box<dyn Commit>,
    /// Counts the snapshots. Whoever makes a change holds it for reading, so that a snapshot, which
    /// begins by raising it, begins between two changes
    pub(crate) gate: RwLock<u64>,
    pub(crate) jobs: Jobs,
    pub(crate) bulletins: BulletinBoard,
    pub(crate) herald: Mutex<Herald>,
    /// While anybody holds a clone, no segment of a checkpoint is removed
    pub(crate) segment_loans: Arc<()>,
    pub(crate) handover: Mutex<Handover>,
    /// For the checkpointer to free
    pub(crate) garbage: Mutex<Vec<Box<dyn Send>>>,
    /// The vhosts whose streams have messages that they may deliver only after a commit
    pub(crate) awaiting_commit: Mutex<Vec<Weak<VhostHandle>>>,
    /// When the monitor will next look at the vhosts' timers
    pub(crate) monitor_at: AtomicU64,
    pub(crate) is_stopping: AtomicBool,
    pub(crate) checks_invariants: bool,
    pub(crate) turn_timer: TurnTimer,
    pub(crate) bells: Bells,
}

/// One for each worker
#[derive(Default)]
pub(crate) struct Bells {
    pub(crate) journal: Bell,
    pub(crate) segments: Bell,
    pub(crate) checkpointer: Bell,
    pub(crate) monitor: Bell,
}

impl Shared {
    pub(crate) fn new(config: &Config, clock: Clock, commit: impl Commit) -> Self {
        Self {
            clock,
            pressure: Pressure::new(config),
            log: Log::default(),
            commit: Box::new(commit),
            gate: RwLock::default(),
            jobs: Jobs::default(),
            bulletins: BulletinBoard::default(),
            herald: Mutex::default(),
            segment_loans: Arc::default(),
            handover: Mutex::default(),
            garbage: Mutex::default(),
            awaiting_commit: Mutex::default(),
            monitor_at: AtomicU64::new(0),
            is_stopping: AtomicBool::new(false),
            checks_invariants: config.internals.checks_invariants,
            turn_timer: TurnTimer::default(),
            bells: Bells::default(),
        }
    }

    /// Adds a change that belongs to no vhost, and has it committed
    pub(crate) fn append(&self, change: Change) -> ChangeNumber {
        let appended = self.log.append(change, &self.pressure, || true);
        self.commit.handle_append(&self.bells);
        appended.expect("nothing forbids it").number
    }

    #[inline]
    pub(crate) fn now(&self) -> Millis {
        self.clock.now()
    }
}
