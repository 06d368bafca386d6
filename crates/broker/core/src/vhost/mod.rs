//! The state machine. Each file adds the methods for one kind of request.
//!
//! A public method never leaves chores undone, so all that follows from one request, a dead
//! letter's leaving one queue and entering the next for instance, is in the same [`Effects`].

mod announcements;
mod bindings;
mod bookmarks;
mod connections;
mod consume;
mod credit;
mod dead_letters;
mod deduplication;
mod deleting;
mod describing;
mod exchanges;
mod federation;
mod get;
mod groups;
mod import;
mod inspect;
mod invariants;
mod marks;
mod observe;
mod policies;
mod publish;
mod queues;
mod reading;
mod replay;
mod replies;
mod retained;
mod retries;
mod serve;
mod settle;
mod snapshot;
mod spilling;
mod streams;
mod tasks;
mod timers;
mod trace;
mod transactions;
mod transfer;
mod trial;
mod wills;
mod work;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use slotmap::SlotMap;

pub use announcements::{Announcement, EVENT_EXCHANGE};
use bookmarks::Bookmarks;
pub use bookmarks::{Bookmark, ProxyId};
pub use credit::Credit;
use deduplication::SeenIds;
pub use describing::QueueDescription;
pub use get::Got;
pub use groups::Membership;
pub use import::{Import, Imported, Takeover};
pub use inspect::{Bindings, Listing};
pub use publish::Published;
pub(crate) use publish::Routes;
use publish::Sender;
pub use queues::QueueStatus;
use reading::Readers;
pub use replay::{ReplayError, Replayed};
pub use replies::DIRECT_REPLY_TO;
use replies::EarlyReplies;
pub use snapshot::Snapshot;
pub use spilling::SpillPlan;
use tasks::Task;
pub use tasks::TaskId;
use timers::Timer;
pub use trace::Identity;
pub use transfer::{Move, MoveTarget, Moved, Obstacle};
pub use trial::Trial;
pub use wills::Will;
pub use work::JournalPace;

use crate::channel::{Channel, Connection};
use crate::consumer::Consumers;
use crate::exchange::{Exchange, ExchangeKey};
use crate::policy::Policies;
use crate::queue::{Queue, QueueKey};
use crate::record::QueueId;
use crate::table::Table;
use crate::transaction::Intent;
use crate::{
    ChangeNumber, ChannelKey, ConnectionKey, Effects, Ledger, Message, Millis, Output, QueueType,
    Record, Refusal, Shortage, Totals,
};

/// What a vhost's operator can choose
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// The type of a durable queue that is declared without one
    pub default_queue_type: QueueType,
    /// Whether a declaration may differ from what exists in being classic or quorum, durable or
    /// auto-delete. What exists stays as it is
    pub relaxes_redeclaration: bool,
    /// The most queues
    pub queue_count_max: usize,
    /// How long a delivery may stay unsettled, unless its queue or consumer says otherwise
    pub consumer_timeout_ms: Option<u64>,
    /// The size at which a run is followed by another
    pub run_bytes_max: u64,
    /// Reads become smaller as [`Memory::front_bytes`](crate::Memory::front_bytes) nears this
    pub front_bytes_max: u64,
    /// For the open transactions of all vhosts that share the [`Ledger`]
    pub transaction_bytes_max: u64,
    /// The most ids that its queues remember for deduplication
    pub seen_count_max: usize,
    /// The most marks that its queues keep
    pub mark_count_max: usize,
    /// What its retained messages may take
    pub retained_bytes_max: u64,
    /// Whether it leaves [`Effects::announcements`]
    pub announces: bool,
    /// Whether it is to have [`EVENT_EXCHANGE`]. Once made, that stays
    pub has_event_exchange: bool,
    /// Whether others follow its records. Then they also tell of what is not durable, unless it is
    /// exclusive, since oslo.messaging would lose casts at a failover; and of streams' retention
    pub is_replicated: bool,
    /// A turn's allowance, in enqueues. Tests make it small, so that every request takes many turns
    pub work_per_turn: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            default_queue_type: QueueType::Classic,
            relaxes_redeclaration: false,
            queue_count_max: 1_000_000,
            consumer_timeout_ms: Some(30 * 60 * 1000),
            run_bytes_max: 8 << 20,
            front_bytes_max: 8 << 20,
            transaction_bytes_max: 1 << 30,
            seen_count_max: 1_000_000,
            mark_count_max: 1_000_000,
            retained_bytes_max: 256 << 20,
            announces: false,
            has_event_exchange: false,
            is_replicated: false,
            work_per_turn: 4096,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// Only records change anything
    Replaying,
    Running,
    /// Clients are sent away, which is not their doing: it deletes no queue and counts no return
    Stopping,
}

/// Work that is put off until the current step is whole, so that nothing recurses
enum Chore {
    Serve(QueueKey),
    /// Go on with the dead letters that a queue holds
    Forward(QueueKey),
    /// Route this copy of a message that was published or delivered
    Trace(Message),
}

/// One virtual host: its exchanges, queues, channels and consumers
///
/// # Driving it
///
/// 1. Make it with [`Self::new`], pass it the stored records with [`Self::replay`], and call
///    [`Self::start`].
/// 2. From then on, work in *turns*. A turn is [`Self::begin_turn`], then any requests until
///    [`Self::is_turn_spent`], and then [`Self::effects`].
/// 3. Carry out the effects before the next turn: journal the records as one atomic change and pass
///    its number to [`Self::handle_journalled`], run the disk jobs in order, and call the wakers.
/// 4. A connection that is woken calls [`Self::poll_outputs`] in a turn.
/// 5. Take a turn for [`Self::handle_timeout`] when [`Self::poll_timeout`] says, for
///    [`Self::handle_read`] or [`Self::handle_load`] when such a job is done, and for
///    [`Self::handle_commit`] after a commit.
/// 6. Watch [`Self::memory`]. To bound it, call [`Self::spill`] and [`Self::set_shortage`].
///
/// # Large requests
///
/// No request does much more than a turn's allowance of work. A method that is *resumable* returns
/// `Pending` when the turn is spent: call it again with the same arguments in a later turn, and make
/// no other request on that channel meanwhile. If it takes a waker, it may also be pending while the
/// turn is not spent, and then calls the waker. A method that *may leave a task* answers at once,
/// and its request is complete when [`Self::run_tasks`] says so.
pub struct Vhost {
    name: Arc<str>,
    config: Config,
    ledger: Arc<Ledger>,
    phase: Phase,
    now: Millis,
    /// How far the wall clock is ahead of `now`
    wall_offset_ms: i64,
    work_left: usize,
    deliveries_left: usize,
    shortage: Shortage,
    journal_pace: JournalPace,
    is_observed: bool,
    /// Set while the vhost is traced
    tracing_node: Option<Arc<str>>,

    exchanges: Table<ExchangeKey, Exchange>,
    exchange_names: HashMap<Box<[u8]>, ExchangeKey>,
    default_exchange: ExchangeKey,
    binding_count: usize,
    queues: Table<QueueKey, Queue>,
    /// Lacks the hidden queues of delayed exchanges
    queue_names: HashMap<Box<[u8]>, QueueKey>,
    /// Filled only while replaying
    queue_ids: HashMap<QueueId, QueueKey>,
    next_queue_id: u64,
    policies: Policies,
    /// Set only while replaying: queues and exchanges may have others than they should
    policies_are_stale: bool,
    /// For each, what [`Self::is_queue_starved`] answers
    federated_queues: HashMap<QueueKey, bool>,

    connections: SlotMap<ConnectionKey, Connection>,
    channels: Table<ChannelKey, Channel>,
    consumers: Consumers,
    /// The channel that each direct reply-to address leads to
    reply_routes: HashMap<Box<[u8]>, ChannelKey>,
    early_replies: EarlyReplies,
    bookmarks: Bookmarks,
    seen: SeenIds,
    /// Of all queues, as [`Config::mark_count_max`] counts them
    mark_count: usize,
    retained: retained::Retained,
    groups: groups::Groups,
    /// The consumers whose credit may still be one that drains
    draining: HashMap<QueueKey, Vec<crate::consumer::ConsumerKey>>,

    /// Empty between requests, as is `letters`
    chores: VecDeque<Chore>,
    /// Dead letters that have yet to be routed, with the queues that they died in
    letters: VecDeque<(QueueKey, Message)>,
    readers: Readers,
    /// The queues whose next message the shortage holds back
    awaiting_sockets: BTreeSet<QueueKey>,
    tasks: BTreeMap<TaskId, Task>,
    next_task: TaskId,
    /// The commits that the journal knows to be unfinished
    intents: BTreeMap<u64, Intent>,
    /// What [`Self::begin_snapshot`] has copied at once
    snapshot: Option<Snapshot>,
    /// At most one for each queue and channel, and never later than it needs; often earlier
    timers: BTreeSet<(Millis, Timer)>,
    /// Streams that the records in `effects` add to
    unjournalled_streams: Vec<QueueKey>,
    /// By ascending change number: how far each stream can be read once that is committed
    uncommitted_streams: VecDeque<(ChangeNumber, QueueKey, u64)>,
    signalled: Vec<ConnectionKey>,
    effects: Effects,

    routing_mark: u64,
    /// The queue that the default exchange last led to
    last_addressed: QueueKey,
    /// The exchange that was last published to
    last_exchange: ExchangeKey,
    /// Kept between calls for their capacity
    spare_routes: Option<Box<Routes>>,
    exchanges_to_visit: Vec<ExchangeKey>,
    /// Lent to a connection until it polls, so that an idle one owns none
    spare_outputs: Vec<Output>,
    /// Only its counters are kept up; the rest is summed on demand
    totals: Totals,
}

impl Vhost {
    /// A vhost with just the built-in exchanges, ready for [`Self::replay`] and then [`Self::start`]
    pub fn new(name: &str, config: Config, ledger: Arc<Ledger>) -> Self {
        let mut vhost = Self {
            name: name.into(),
            config,
            ledger,
            phase: Phase::Replaying,
            now: 0,
            wall_offset_ms: 0,
            work_left: usize::MAX,
            deliveries_left: usize::MAX,
            shortage: Shortage::default(),
            journal_pace: JournalPace::KeepingUp,
            is_observed: false,
            tracing_node: None,
            exchanges: Table::default(),
            exchange_names: HashMap::default(),
            default_exchange: ExchangeKey::default(),
            binding_count: 0,
            queues: Table::default(),
            queue_names: HashMap::default(),
            queue_ids: HashMap::default(),
            next_queue_id: 1,
            policies: Policies::default(),
            policies_are_stale: false,
            federated_queues: HashMap::default(),
            connections: SlotMap::default(),
            channels: Table::default(),
            consumers: SlotMap::default(),
            reply_routes: HashMap::default(),
            early_replies: EarlyReplies::default(),
            bookmarks: Bookmarks::default(),
            seen: SeenIds::default(),
            mark_count: 0,
            retained: Default::default(),
            groups: Default::default(),
            draining: HashMap::default(),
            chores: VecDeque::new(),
            letters: VecDeque::new(),
            readers: Readers::default(),
            awaiting_sockets: BTreeSet::new(),
            tasks: BTreeMap::new(),
            next_task: TaskId::default(),
            intents: BTreeMap::new(),
            snapshot: None,
            timers: BTreeSet::new(),
            unjournalled_streams: Vec::new(),
            uncommitted_streams: VecDeque::new(),
            signalled: Vec::new(),
            effects: Effects::default(),
            routing_mark: 0,
            last_addressed: QueueKey::default(),
            last_exchange: ExchangeKey::default(),
            spare_routes: None,
            exchanges_to_visit: Vec::new(),
            spare_outputs: Vec::new(),
            totals: Totals::default(),
        };
        vhost.add_built_in_exchanges();
        vhost
    }

    /// Its name
    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    /// Changes the settings, for what happens from now on
    pub fn configure(&mut self, config: Config) {
        self.config = config;
        self.provide_event_exchange();
    }

    /// Says how far the wall clock has been stepped ahead of the turns' time
    ///
    /// No timer heeds that. It only corrects the moments that clients name or are told.
    #[inline]
    pub fn set_wall_offset(&mut self, offset_ms: i64) {
        self.wall_offset_ms = offset_ms;
    }

    fn wall_time(&self, at: Millis) -> Millis {
        at.saturating_add_signed(self.wall_offset_ms)
    }

    /// What the driver must do before the next turn; it takes what it carries out
    #[inline]
    pub fn effects(&mut self) -> &mut Effects {
        for key in self.signalled.drain(..) {
            let Some(connection) = self.connections.get_mut(key) else { continue };
            // A connection that has polled since it was signalled needs no wake-up.
            if std::mem::take(&mut connection.is_signalled) {
                self.effects.wakers.push(connection.waker.clone());
            }
        }
        &mut self.effects
    }

    /// Ends deliveries and timers, so that closing the connections leaves the queues as they are
    pub fn stop(&mut self) {
        self.phase = Phase::Stopping;
    }

    /// Whether a new exchange or queue is journalled. What is replayed was, whatever it says
    fn keeps(&self, is_durable: bool, is_exclusive: bool) -> bool {
        is_durable || self.config.is_replicated && !is_exclusive || self.phase == Phase::Replaying
    }

    fn journal(&mut self, is_kept: bool, record: impl FnOnce() -> Record) {
        if is_kept && self.phase != Phase::Replaying {
            self.effects.records.push(record());
        }
    }

    #[inline]
    fn schedule(&mut self, key: QueueKey) {
        if let Some(queue) = self.queues.get_mut(key).filter(|queue| !queue.is_due) {
            queue.is_due = true;
            self.chores.push_back(Chore::Serve(key));
        }
    }

    #[inline]
    fn do_chores(&mut self) {
        loop {
            self.bury_letters();
            match self.chores.pop_front() {
                Some(Chore::Serve(key)) => {
                    if let Some(queue) = self.queues.get_mut(key) {
                        queue.is_due = false;
                        self.serve(key);
                    }
                }
                Some(Chore::Forward(key)) => self.forward_held_letters(key),
                Some(Chore::Trace(copy)) => self.publish_trace(&copy),
                None if self.serve_next_reader() => {}
                None => return,
            }
        }
    }
}

fn check_limit(count: usize, max: usize, what: &'static str) -> Result<(), Refusal> {
    if count < max { Ok(()) } else { Err(Refusal::Limit { what, max }) }
}
