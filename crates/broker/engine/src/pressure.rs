//! How much the broker holds, and the two ways in which it pushes back.
//!
//! *Congestion* is brief and silent: a client that is ahead of the disk has to wait for a moment.
//! An *alarm* can last: every publisher is blocked, and told so.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use arneb_core::JournalPace;
use serde::{Deserialize, Serialize};

use crate::signal::Waiters;
use crate::{Config, machine};

/// Which resources have run short
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alarms {
    /// Messages have filled the memory limit
    pub memory: bool,
    /// The disk is nearly full, or refuses writes
    pub disk: bool,
}

impl Alarms {
    /// The reason that `connection.blocked` gives, if there is an alarm
    #[inline]
    pub fn reason(self) -> Option<&'static str> {
        match (self.memory, self.disk) {
            (false, false) => None,
            (true, false) => Some("low on memory"),
            (false, true) => Some("low on disk"),
            (true, true) => Some("low on disk & memory"),
        }
    }

    fn bits(self) -> u8 {
        u8::from(self.memory) | u8::from(self.disk) << 1
    }

    fn from_bits(bits: u8) -> Self {
        Self { memory: bits & 1 != 0, disk: bits & 2 != 0 }
    }
}

/// A number of bytes that several threads add to and take from
#[derive(Default)]
pub(crate) struct Gauge(AtomicU64);

impl Gauge {
    pub(crate) fn get(&self) -> u64 {
        self.0.load(SeqCst)
    }

    pub(crate) fn add(&self, bytes: u64) {
        self.change(0, bytes);
    }

    pub(crate) fn subtract(&self, bytes: u64) {
        self.change(bytes, 0);
    }

    /// Follows one contributor's share from `before` to `after`
    #[inline]
    pub(crate) fn change(&self, before: u64, after: u64) {
        if before != after {
            self.0.fetch_add(after.wrapping_sub(before), SeqCst);
        }
    }
}

pub(crate) struct Pressure {
    pub(crate) memory_bytes_max: u64,
    /// Tails beyond this are spilled
    pub(crate) tail_bytes_max: u64,
    /// At the back of queues
    pub(crate) tail_bytes: Gauge,
    /// In any other place of a vhost
    pub(crate) held_bytes: Gauge,
    /// On their way into segments
    pub(crate) unspilled_bytes: Gauge,
    /// On their way into the journal
    pub(crate) unsynced_bytes: Gauge,
    /// Bodies of which some frames have yet to arrive
    pub(crate) partial_bytes: Gauge,
    /// As last measured
    pub(crate) disk_free_bytes: AtomicU64,
    /// Each is set while the disk refuses what that part of the store has to write
    pub(crate) journal_is_stalled: AtomicBool,
    pub(crate) segments_are_stalled: AtomicBool,
    pub(crate) checkpoint_is_stalled: AtomicBool,
    alarms: AtomicU8,
    /// Those of a cluster's other nodes
    others_alarms: AtomicU8,
    /// Publishers that wait for an alarm to end
    pub(crate) blocked: Waiters,
    /// Clients that wait for congestion to end
    pub(crate) slowed: Waiters,
}

impl Pressure {
    const UNSYNCED_BYTES_MAX: u64 = 8 << 20;

    pub(crate) fn new(config: &Config) -> Self {
        let memory_bytes_max =
            config.memory_bytes_max.unwrap_or_else(|| machine::memory_bytes() / 5 * 3);
        Self {
            memory_bytes_max,
            tail_bytes_max: config.backlog_memory_bytes.min(memory_bytes_max / 8),
            tail_bytes: Gauge::default(),
            held_bytes: Gauge::default(),
            unspilled_bytes: Gauge::default(),
            unsynced_bytes: Gauge::default(),
            partial_bytes: Gauge::default(),
            disk_free_bytes: AtomicU64::new(0),
            journal_is_stalled: AtomicBool::new(false),
            segments_are_stalled: AtomicBool::new(false),
            checkpoint_is_stalled: AtomicBool::new(false),
            alarms: AtomicU8::new(0),
            others_alarms: AtomicU8::new(0),
            blocked: Waiters::default(),
            slowed: Waiters::default(),
        }
    }

    /// This node's own
    pub(crate) fn alarms(&self) -> Alarms {
        Alarms::from_bits(self.alarms.load(SeqCst))
    }

    /// Any node's, which is what blocks publishers
    #[inline]
    pub(crate) fn all_alarms(&self) -> Alarms {
        Alarms::from_bits(self.alarms.load(SeqCst) | self.others_alarms.load(SeqCst))
    }

    pub(crate) fn set_alarms(&self, alarms: Alarms) {
        self.alarms.store(alarms.bits(), SeqCst);
        self.blocked.wake_all();
        self.slowed.wake_all();
    }

    pub(crate) fn set_others_alarms(&self, alarms: Alarms) {
        self.others_alarms.store(alarms.bits(), SeqCst);
        self.blocked.wake_all();
        self.slowed.wake_all();
    }

    /// All memory that messages take
    pub(crate) fn message_bytes(&self) -> u64 {
        let gauges = [
            &self.tail_bytes,
            &self.held_bytes,
            &self.unspilled_bytes,
            &self.unsynced_bytes,
            &self.partial_bytes,
        ];
        gauges.into_iter().map(Gauge::get).sum()
    }

    /// What is in memory and may have to go to disk
    pub(crate) fn backlog_bytes(&self) -> u64 {
        self.tail_bytes.get() + self.unspilled_bytes.get()
    }

    pub(crate) fn must_spill(&self) -> bool {
        self.tail_bytes.get() > self.tail_bytes_max
    }

    /// Clients wait at `UNSYNCED_BYTES_MAX`, so only timers and tasks can bring it to twice that
    #[inline]
    pub(crate) fn journal_pace(&self) -> JournalPace {
        match self.unsynced_bytes.get() > 2 * Self::UNSYNCED_BYTES_MAX {
            false => JournalPace::KeepingUp,
            true if self.journal_is_stalled.load(Relaxed) => JournalPace::Stalled,
            true => JournalPace::Behind,
        }
    }

    pub(crate) fn is_congested(&self) -> bool {
        self.unsynced_bytes.get() > Self::UNSYNCED_BYTES_MAX
            || self.backlog_bytes() > self.tail_bytes_max / 2 * 3
    }

    /// Lets slowed clients go on, if the progress that was just made has ended the congestion
    pub(crate) fn relieve(&self) {
        if !self.is_congested() {
            self.slowed.wake_all();
        }
    }

    pub(crate) fn is_store_stalled(&self) -> bool {
        [&self.journal_is_stalled, &self.segments_are_stalled, &self.checkpoint_is_stalled]
            .iter()
            .any(|it| it.load(Relaxed))
    }
}
