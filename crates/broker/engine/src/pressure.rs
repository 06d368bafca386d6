//! How much the broker holds, and the three ways in which it pushes back.
//!
//! *Congestion* is brief and silent: a client that is ahead of the disk has to wait for a moment.
//! A *shortage* holds back deliveries, from consumers that settle or read too little.
//! An *alarm* can last: every publisher is blocked, and told so.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};

use arneb_core::{JournalPace, Ledger, Memory, Shortage, SocketLoad};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::Config;
use crate::budget::Budget;
use crate::signal::Waiters;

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

/// Where an operator has moved the alarms to, while the broker runs. The budget's shares stay
#[derive(Clone, Copy, Debug, Default)]
pub struct AlarmLimits {
    /// In place of [`Config::memory_bytes_max`]
    pub memory_bytes_max: Option<u64>,
    /// In place of [`Config::disk_free_bytes_min`]
    pub disk_free_bytes_min: Option<u64>,
}

/// A number of bytes that several threads add to and take from
#[derive(Default)]
pub(crate) struct Gauge(AtomicU64);

impl Gauge {
    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(SeqCst)
    }

    pub(crate) fn add(&self, bytes: u64) {
        self.change(0, bytes);
    }

    /// Returns what it was before
    pub(crate) fn subtract(&self, bytes: u64) -> u64 {
        self.0.fetch_sub(bytes, SeqCst)
    }

    /// Follows one contributor's share from `before` to `after`
    #[inline]
    pub(crate) fn change(&self, before: u64, after: u64) {
        if before != after {
            self.0.fetch_add(after.wrapping_sub(before), SeqCst);
        }
    }
}

/// The memory that messages take, beside what the [`Ledger`] counts
#[derive(Default)]
pub(crate) struct Gauges {
    /// The next five are the sums of the vhosts' [`Memory`]
    pub(crate) tail_bytes: Gauge,
    pub(crate) front_bytes: Gauge,
    pub(crate) delivered_bytes: Gauge,
    pub(crate) unsettled_bytes: Gauge,
    pub(crate) output_bytes: Gauge,
    /// On their way into segments
    pub(crate) unspilled_bytes: Gauge,
    /// On their way into the journal or, in a cluster, to a majority
    pub(crate) unsynced_bytes: Gauge,
    /// Committed by other nodes, and still on their way into this one's journal
    pub(crate) unflushed_bytes: Gauge,
    /// Messages of which some frames have yet to arrive, or whose publish waits for its turn
    pub(crate) arriving_bytes: Gauge,
    /// Read from sockets and not yet parsed
    pub(crate) unread_bytes: Gauge,
    /// Copied for sockets and not yet written
    pub(crate) unwritten_bytes: Gauge,
    /// What the store knows of where messages lie
    pub(crate) index_bytes: Gauge,
}

impl Gauges {
    /// Follows one vhost's share
    #[inline]
    pub(crate) fn follow(&self, before: Memory, after: Memory) {
        self.tail_bytes.change(before.tail_bytes, after.tail_bytes);
        self.front_bytes.change(before.front_bytes, after.front_bytes);
        self.delivered_bytes.change(before.delivered_bytes, after.delivered_bytes);
        self.unsettled_bytes.change(before.unsettled_bytes, after.unsettled_bytes);
        self.output_bytes.change(before.output_bytes, after.output_bytes);
    }

    pub(crate) fn of_vhosts(&self) -> Memory {
        Memory {
            tail_bytes: self.tail_bytes.get(),
            front_bytes: self.front_bytes.get(),
            delivered_bytes: self.delivered_bytes.get(),
            unsettled_bytes: self.unsettled_bytes.get(),
            output_bytes: self.output_bytes.get(),
        }
    }
}

pub(crate) struct Pressure {
    pub(crate) budget: Budget,
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) gauges: Gauges,
    /// A leader's limit on `unsynced_bytes`, which keeps the queue ahead of a confirm short
    pub(crate) window_bytes: AtomicU64,
    /// As last measured
    pub(crate) disk_free_bytes: AtomicU64,
    /// Each is set while the disk refuses what that part of the store has to write
    pub(crate) journal_is_stalled: AtomicBool,
    pub(crate) segments_are_stalled: AtomicBool,
    pub(crate) checkpoint_is_stalled: AtomicBool,
    pub(crate) moved_limits: Mutex<AlarmLimits>,
    alarms: AtomicU8,
    /// Those of a cluster's other nodes
    others_alarms: AtomicU8,
    /// A [`Shortage`]: its count, or zero for none, and then two bits for its sockets
    shortage: AtomicUsize,
    /// Publishers that wait for an alarm to end
    pub(crate) blocked: Waiters,
    /// Clients that wait for congestion to end
    pub(crate) slowed: Waiters,
    /// Clients that wait for room among the arriving messages
    pub(crate) unadmitted: Waiters,
}

impl Pressure {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            budget: Budget::new(config),
            ledger: Arc::default(),
            gauges: Gauges::default(),
            window_bytes: AtomicU64::new(u64::MAX),
            disk_free_bytes: AtomicU64::new(0),
            journal_is_stalled: AtomicBool::new(false),
            segments_are_stalled: AtomicBool::new(false),
            checkpoint_is_stalled: AtomicBool::new(false),
            moved_limits: Mutex::default(),
            alarms: AtomicU8::new(0),
            others_alarms: AtomicU8::new(0),
            shortage: AtomicUsize::new(0),
            blocked: Waiters::default(),
            slowed: Waiters::default(),
            unadmitted: Waiters::default(),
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

    #[inline]
    pub(crate) fn shortage(&self) -> Shortage {
        let bits = self.shortage.load(Relaxed);
        let sockets = match bits & 3 {
            0 => SocketLoad::Light,
            1 => SocketLoad::Heavy,
            _ => SocketLoad::Full,
        };
        Shortage { unsettled_count_max: Some(bits >> 2).filter(|&count| count > 0), sockets }
    }

    /// Says whether that is a change
    pub(crate) fn set_shortage(&self, shortage: Shortage) -> bool {
        let bits = shortage.unsettled_count_max.unwrap_or(0) << 2 | shortage.sockets as usize;
        self.shortage.swap(bits, SeqCst) != bits
    }

    /// All memory that messages take
    pub(crate) fn message_bytes(&self) -> u64 {
        let waiting_bytes = self.gauges.arriving_bytes.get() + self.gauges.unread_bytes.get();
        self.drainable_bytes()
            + self.unsettled_bytes()
            + self.ledger.transaction_bytes()
            + waiting_bytes
    }

    /// The part of that which falls by itself while publishers are blocked
    ///
    /// The rest waits for a commit or a settlement, which may well lie behind a blocked publish.
    pub(crate) fn drainable_bytes(&self) -> u64 {
        let Gauges { front_bytes, delivered_bytes, index_bytes, .. } = &self.gauges;
        self.backlog_bytes()
            + front_bytes.get().min(self.budget.front_bytes_max)
            + delivered_bytes.get()
            + self.journal_bytes()
            + index_bytes.get()
            + self.socket_bytes()
    }

    /// Unsettled deliveries, and requeued ones that are still in memory
    pub(crate) fn unsettled_bytes(&self) -> u64 {
        let front_bytes = self.gauges.front_bytes.get();
        self.gauges.unsettled_bytes.get() + front_bytes.saturating_sub(self.budget.front_bytes_max)
    }

    /// What waits to be written to sockets
    pub(crate) fn socket_bytes(&self) -> u64 {
        self.gauges.unwritten_bytes.get() + self.ledger.sending_bytes()
    }

    /// What is in memory and may have to go to disk
    pub(crate) fn unstored_bytes(&self) -> u64 {
        self.backlog_bytes() + self.gauges.delivered_bytes.get()
    }

    /// What waits for the journal, or for a majority
    #[inline]
    fn journal_bytes(&self) -> u64 {
        self.gauges.unsynced_bytes.get() + self.gauges.unflushed_bytes.get()
    }

    fn backlog_bytes(&self) -> u64 {
        self.gauges.tail_bytes.get() + self.gauges.unspilled_bytes.get()
    }

    /// Whether a turn that has changed its vhost's memory so has passed a share that a spill frees
    #[inline]
    pub(crate) fn must_spill(&self, before: Memory, after: Memory) -> bool {
        let (gauges, budget) = (&self.gauges, &self.budget);
        after.tail_bytes > before.tail_bytes && gauges.tail_bytes.get() > budget.tail_bytes_max
            || after.front_bytes > before.front_bytes
                && gauges.front_bytes.get() > budget.front_bytes_max
            || after.delivered_bytes > before.delivered_bytes
                && gauges.delivered_bytes.get() > budget.delivered_bytes_max
    }

    /// Clients wait at `unsynced_bytes_max`, so only timers and tasks can bring it to twice that
    ///
    /// `is_ahead` says that those of one vhost have added as much as they may until the next commit.
    #[inline]
    pub(crate) fn journal_pace(&self, is_ahead: bool) -> JournalPace {
        let is_full = self.journal_bytes() > 2 * self.budget.unsynced_bytes_max;
        if !is_ahead && !is_full {
            return JournalPace::KeepingUp;
        }
        // On a full disk no commit comes, and consumers may wait behind a message that has expired.
        match (self.journal_is_stalled.load(Relaxed), is_full) {
            (true, true) => JournalPace::Stalled,
            (true, false) => JournalPace::KeepingUp,
            (false, _) => JournalPace::Behind,
        }
    }

    /// Whether the clients that have added much must wait
    pub(crate) fn is_congested(&self) -> bool {
        self.journal_bytes() > self.budget.unsynced_bytes_max
            || self.gauges.unsynced_bytes.get() > self.window_bytes.load(Relaxed)
            || self.backlog_bytes() > self.budget.tail_bytes_max / 4 * 5
            || self.gauges.delivered_bytes.get() > self.budget.delivered_bytes_max / 2 * 3
    }

    /// Whether every publisher must, since very many that have each added little add up too
    #[inline]
    pub(crate) fn is_overrun(&self) -> bool {
        let Budget { unsynced_bytes_max, tail_bytes_max, delivered_bytes_max, .. } = self.budget;
        self.journal_bytes() > 4 * unsynced_bytes_max
            || self.unstored_bytes() > 2 * (tail_bytes_max + delivered_bytes_max)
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
