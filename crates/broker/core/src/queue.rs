use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use arneb_amqp::Value;
use slotmap::new_key_type;

use crate::arguments::{Overflow, Settings, queue_type};
use crate::backlog::{Backlog, Order, Pick};
use crate::consumer::Rota;
use crate::entry::Tally;
use crate::exchange::ExchangeKey;
use crate::held_letters::HeldLetters;
use crate::message::Rewrite;
use crate::record::{Place, QueueId};
use crate::retries::Retries;
use crate::{
    AppliedPolicy, Binding, ChannelKey, ConnectionKey, Counter, Counters, Effects, Entry, Message,
    Millis, NEVER, QueueSpec, QueueType, Takeover,
};

new_key_type! { pub(crate) struct QueueKey; }

pub(crate) struct Queue {
    pub(crate) id: QueueId,
    pub(crate) spec: Arc<QueueSpec>,
    pub(crate) kind: QueueType,
    /// Whether it is journalled, and so outlives the process
    pub(crate) is_kept: bool,
    pub(crate) owner: Option<ConnectionKey>,
    /// Set on the hidden queue in which a delayed exchange holds its messages
    pub(crate) holds_for: Option<ExchangeKey>,
    pub(crate) policy: Option<Arc<AppliedPolicy>>,
    pub(crate) settings: Settings,
    pub(crate) incoming: foldhash::HashSet<Arc<Binding>>,

    pub(crate) backlog: Backlog,
    pub(crate) next_seq: u64,
    /// What came before the last crash may have been delivered, though no record says so
    pub(crate) redelivered_below: u64,
    /// All zero, unless it is a stream into which messages have been imported
    pub(crate) takeover: Takeover,
    /// A persistent map, so that a snapshot copies it in one step
    pub(crate) marks: imbl::OrdMap<Arc<str>, u128>,
    pub(crate) unacked: Tally,
    pub(crate) held_letters: HeldLetters,
    pub(crate) retries: Retries,
    /// Only in replay: the lanes and numbers of the entries that become held letters when it ends
    pub(crate) rejected: BTreeSet<(u8, u64)>,
    /// No [`Notice`](crate::Notice) tells of its dropped dead letters before then
    pub(crate) next_notice_at: Millis,

    pub(crate) consumers: Rota,
    /// Requests that wait for the next message to be read, or for expired ones to be cleared
    pub(crate) waiters: Vec<Waker>,
    /// Until then its front stays in memory, since those were woken for it and have yet to ask again
    pub(crate) awaited_until: Millis,
    /// The message that has just arrived: a waiting consumer gets it even if its TTL is zero
    pub(crate) arrival: Option<u64>,
    /// It may be over its limit, and is to be cut down before more is delivered
    pub(crate) is_trimming: bool,
    /// Where the messages begin that a stream has committed last. It is not stored
    pub(crate) last_batch_seq: Option<u64>,
    /// A quorum queue that has been over its limit, and has not drained enough since
    pub(crate) is_refusing: bool,
    /// How many channels are giving messages back to it, over several turns
    pub(crate) requeuer_count: u32,
    /// Whether it is among the vhost's chores
    pub(crate) is_due: bool,
    /// Whether it is among the vhost's waiting or postponed readers
    pub(crate) awaits_read: bool,
    /// It is auto-delete, not durable, and has had a consumer: only a failover leaves it with none
    pub(crate) lives_for_consumers: bool,
    /// What `x-expires` counts from
    pub(crate) used_at: Millis,
    pub(crate) active_at: Millis,
    pub(crate) timer_at: Millis,
    /// The last routing that reached it, so that it gets one copy
    pub(crate) routing_mark: u64,
    pub(crate) counters: Counters,
    /// When a consumer last left, or else when it was made; and that consumer's channel
    pub(crate) last_consumer: (Millis, ChannelKey),
    /// Whether the observer was told of a message for it
    pub(crate) carries_oslo: bool,
    /// The entries below this were there at the start, so no observer has seen them published
    pub(crate) recovered_below: u64,
}

impl Queue {
    /// Above this, a message goes to a quorum queue's high lane
    const QUORUM_NORMAL_PRIORITY_MAX: u8 = 4;
    /// How long the consumers that a failover has dropped have to come back to an auto-delete queue
    const COMEBACK_MS: u64 = 60_000;

    pub(crate) fn new(
        id: QueueId,
        spec: Arc<QueueSpec>,
        is_kept: bool,
        holds_for: Option<ExchangeKey>,
        now: Millis,
    ) -> Self {
        let kind = queue_type(&spec).unwrap_or_default();
        let order = match kind {
            _ if holds_for.is_some() => Order::Delayed { fresh: BTreeMap::new(), fresh_bytes: 0 },
            QueueType::Classic => Order::Priority,
            QueueType::Quorum => Order::Quorum { returns: VecDeque::new(), picked_count: 0 },
            QueueType::Stream => Order::Stream { committed_below: 0, latest: 0 },
        };
        Self {
            id,
            spec,
            kind,
            is_kept,
            owner: None,
            holds_for,
            policy: None,
            settings: Settings::default(),
            incoming: Default::default(),
            backlog: Backlog::new(order),
            next_seq: 0,
            redelivered_below: 0,
            takeover: Takeover::default(),
            marks: Default::default(),
            unacked: Tally::default(),
            held_letters: HeldLetters::default(),
            retries: Retries::default(),
            rejected: BTreeSet::new(),
            next_notice_at: 0,
            consumers: Rota::default(),
            waiters: Vec::new(),
            awaited_until: 0,
            arrival: None,
            is_trimming: false,
            last_batch_seq: None,
            is_refusing: false,
            requeuer_count: 0,
            is_due: false,
            awaits_read: false,
            lives_for_consumers: false,
            used_at: now,
            active_at: now,
            timer_at: NEVER,
            routing_mark: 0,
            counters: Counters::default(),
            last_consumer: (now, ChannelKey::default()),
            carries_oslo: false,
            recovered_below: 0,
        }
    }

    /// Takes other arguments
    pub(crate) fn amend(&mut self, spec: Arc<QueueSpec>) {
        self.spec = spec;
        self.set_policy(self.policy.clone());
    }

    pub(crate) fn set_policy(&mut self, policy: Option<Arc<AppliedPolicy>>) {
        self.settings = Settings::new(self.kind, self.spec.arguments.as_table(), policy.as_deref());
        self.policy = policy;
        self.is_trimming = true;
    }

    #[inline]
    pub(crate) fn refuses(&self, message: &Message) -> bool {
        self.refuses_body_of(message.body().len() as u64)
    }

    #[inline]
    pub(crate) fn refuses_body_of(&self, bytes: u64) -> bool {
        match self.kind {
            _ if self.settings.overflow == Overflow::DropHead => false,
            QueueType::Quorum => self.is_refusing,
            _ => self.settings.is_over_limit(self.backlog.ready + Tally::new(1, bytes, false)),
        }
    }

    /// Whether `entry` may have been delivered or sent on, in a turn that a crash has undone
    #[inline]
    pub(crate) fn predates_crash(&self, entry: &Entry) -> bool {
        entry.seq < self.redelivered_below || entry.predates_crash
    }

    /// The message of `entry`, for another queue, in which [`Self::predates_crash`] would not know it
    pub(crate) fn message_to_move(&self, entry: &Entry) -> Message {
        match self.predates_crash(entry) {
            true => entry.loaded().rewrite(Rewrite { may_be_repeat: true, ..Rewrite::default() }),
            false => entry.loaded().clone(),
        }
    }

    /// Whether it would make a dead letter of this message, rather than take it
    pub(crate) fn dead_letters_at_once(&self, message: &Message) -> bool {
        self.settings.overflow == Overflow::RejectAndDeadLetter && self.refuses(message)
    }

    /// Whether it would be over its length limit with this message too
    pub(crate) fn lacks_room_for(&self, message: &Message) -> bool {
        self.kind != QueueType::Stream
            && self.settings.is_over_limit(self.backlog.ready + Tally::of(message))
    }

    pub(crate) fn update_refusing(&mut self) {
        let tally = self.backlog.ready + self.held_letters.tally();
        self.is_refusing = self.settings.is_over_limit(tally)
            || self.is_refusing && !self.settings.has_room_to_resume(tally);
    }

    #[inline]
    pub(crate) fn must_drop_head(&self) -> bool {
        self.settings.overflow == Overflow::DropHead
            && self.settings.is_over_limit(self.backlog.ready)
    }

    /// Whether this message would overtake none that is about to be requeued
    #[inline]
    pub(crate) fn may_deliver(&self, pick: Pick) -> bool {
        self.requeuer_count == 0 || self.backlog.is_returned(pick)
    }

    pub(crate) fn add_waiter(&mut self, waker: &Waker) {
        if !self.waiters.iter().any(|waiter| waiter.will_wake(waker)) {
            self.waiters.push(waker.clone());
        }
    }

    /// Whether the message would outlive the process here
    #[inline]
    pub(crate) fn keeps(&self, message: &Message) -> bool {
        self.is_kept && (message.is_persistent() || !matches!(self.backlog.order, Order::Priority))
    }

    /// Whether a new message could go to a consumer without ever lying in the backlog
    #[inline]
    pub(crate) fn lets_through(&self, message: &Message) -> bool {
        self.backlog.ready.count == 0
            && matches!(self.backlog.order, Order::Priority)
            && !self.is_trimming
            && self.settings.deduplication_ms.is_none()
            && self.requeuer_count == 0
            && !self.refuses(message)
    }

    /// Adds a new message, and returns its place if that has to be journalled
    #[inline]
    pub(crate) fn accept(
        &mut self,
        message: Message,
        now: Millis,
        effects: &mut Effects,
    ) -> Option<Place> {
        let (place, durable) = self.admit(&message, now);
        self.arrival = Some(place.seq);
        self.backlog.push(place.lane, Entry::at(&place, durable, message), effects);
        durable.then_some(place)
    }

    /// Counts and numbers a new message, and returns its place, and whether that is durable
    #[inline(always)]
    pub(crate) fn admit(&mut self, message: &Message, now: Millis) -> (Place, bool) {
        self.admit_as(self.next_published_seq(), message, now)
    }

    /// The number that the next publish gets
    #[inline(always)]
    pub(crate) fn next_published_seq(&self) -> u64 {
        self.next_seq.max(self.takeover.reserved_below)
    }

    /// As [`Self::admit`], under a number that is no lower than `next_seq`
    #[inline(always)]
    pub(crate) fn admit_as(&mut self, seq: u64, message: &Message, now: Millis) -> (Place, bool) {
        let ttl_ms = || [self.settings.ttl_ms, message.ttl_ms()].into_iter().flatten().min();
        let expiry = || ttl_ms().map_or(NEVER, |ttl_ms| now + ttl_ms);
        let (lane, time) = match self.backlog.order {
            Order::Priority => (message.priority().min(self.settings.priority_max), expiry()),
            Order::Quorum { .. } => {
                ((message.priority() > Self::QUORUM_NORMAL_PRIORITY_MAX).into(), expiry())
            }
            // Times must ascend for a search by time, even if the clock is set back.
            Order::Stream { latest, .. } => (0, now.max(latest)),
            Order::Delayed { .. } => (0, now + delay_ms(message).unwrap_or(0)),
        };
        self.counters.add(Counter::Published, 1);
        (self.active_at, self.next_seq) = (now, seq + 1);
        (Place { queue: self.id, lane, seq, time, returns: 0 }, self.keeps(message))
    }

    /// Puts an entry last in the lowest lane, under a new number, which it returns
    pub(crate) fn move_to_back(&mut self, mut entry: Entry, effects: &mut Effects) -> u64 {
        entry.predates_crash = self.predates_crash(&entry);
        (entry.seq, self.next_seq) = (self.next_seq, self.next_seq + 1);
        self.backlog.push(0, entry, effects);
        self.next_seq - 1
    }

    /// When it will be deleted, if nothing uses it until then
    #[inline]
    pub(crate) fn expires_at(&self) -> Millis {
        let comeback_ms = self.lives_for_consumers.then_some(Self::COMEBACK_MS);
        match self.settings.expires_ms.into_iter().chain(comeback_ms).min() {
            Some(ms) if self.consumers.is_empty() => self.used_at + ms,
            _ => NEVER,
        }
    }
}

/// The `x-delay` of a message, if a delayed exchange would hold it
///
/// As in RabbitMQ's plugin it may be any number or a number as text, and what is not positive is no delay.
pub(crate) fn delay_ms(message: &Message) -> Option<u64> {
    let ms = match message.headers().get("x-delay")? {
        Value::F32(ms) => ms as i64,
        Value::F64(ms) => ms as i64,
        text @ Value::String(_) => text.as_str()?.parse().ok()?,
        other => other.as_integer()?,
    };
    (ms > 0).then_some(ms.unsigned_abs())
}
