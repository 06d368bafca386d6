use std::sync::Mutex;
use std::sync::atomic::AtomicU64;

use arneb_core::Millis;

use crate::pressure::Pressure;
use crate::signal::Bell;
use crate::storage::{Handover, Jobs, Log};

/// Tells the time, so that a simulation can choose it
pub(crate) type Clock = Box<dyn Fn() -> Millis + Send + Sync>;

pub(crate) fn system_clock() -> Clock {
    Box::new(|| std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as Millis))
}

/// Where the vhosts leave work for the workers
pub(crate) struct Shared {
    pub(crate) clock: Clock,
    pub(crate) pressure: Pressure,
    pub(crate) log: Log,
    pub(crate) jobs: Jobs,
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
    pub(crate) fn new(clock: Clock, pressure: Pressure) -> Self {
        Self {
            clock,
            pressure,
            log: Log::default(),
            jobs: Jobs::default(),
            handover: Mutex::default(),
            monitor_at: AtomicU64::new(0),
            bells: Bells::default(),
        }
    }

    #[inline]
    pub(crate) fn now(&self) -> Millis {
        (self.clock)()
    }
}
