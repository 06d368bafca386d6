use std::collections::VecDeque;
use std::mem;

use foldhash::HashSet;

use super::work::{JOURNAL_WAIT_MS, work_of_bytes};
use super::{Chore, JournalPace, Routes, Sender, Vhost};
use crate::arguments::Overflow;
use crate::death::{Death, Reason, would_cycle};
use crate::effects::Reader;
use crate::entry::Presence;
use crate::held_letters::HeldLetter;
use crate::queue::{Queue, QueueKey};
use crate::{Counter, DropCause, Entry, Message, Notice, Observation, Record};

/// How often a dead letter that must not be dropped is offered again
const RETRY_MS: u64 = 1000;
/// How often the log is told of one queue's dropped dead letters
const NOTICE_EVERY_MS: u64 = 60_000;
/// Of the dead letters that full queues make of one message. Queues that dead-letter to each other
/// would make one for every order in which they can be visited, all in one turn
const REFUSED_BYTES_MAX: usize = 64 << 20;
/// What a dead letter of a dead letter counts on top of its size, which allows 4,096 of them
const REPEAT_BYTES: usize = 16 << 10;

/// Messages, each with a full queue that is to dead-letter it
pub(super) type Refused = VecDeque<(QueueKey, Message)>;

impl Vhost {
    /// Ends an entry that has been taken from its queue and was not acknowledged. Leaves chores
    pub(super) fn kill(&mut self, key: QueueKey, lane: u8, entry: Entry, reason: Reason) {
        self.observe_entry(key, &entry, |spot, line| Observation::Died { spot, reason, line });
        self.spend_work(1);
        self.totals.counters.add(Counter::Died, 1);
        self.totals.deaths[reason as usize] += 1;
        let queue = &mut self.queues[key];
        queue.counters.add(Counter::Died, 1);
        if queue.settings.dead_letter_exchange.is_none() {
            return self.effects.settle(queue.id, lane, &entry);
        }
        // Behind those that are held already, so that the letters keep their order.
        let must_wait = queue.settings.dead_letter_at_least_once || !queue.held_letters.is_empty();
        if let Some(message) = entry.message().filter(|_| !must_wait) {
            self.effects.settle(queue.id, lane, &entry);
            self.spend_work(1 + work_of_bytes(message.size()));
            return self.letters.extend(self.letter_of(key, &entry, reason).map(|it| (key, it)));
        }
        // The others would die again after a restart. A reject may be part of a transaction.
        if entry.durable && reason == Reason::Rejected {
            self.effects.records.push(Record::Reject { queue: queue.id, lane, seq: entry.seq });
        }
        self.hold_letter(key, HeldLetter { lane, entry, reason });
    }

    /// Leaves a chore
    pub(super) fn hold_letter(&mut self, key: QueueKey, letter: HeldLetter) {
        self.queues[key].held_letters.push(letter, &mut self.effects.memory);
        if !matches!(self.chores.back(), Some(&Chore::Forward(last)) if last == key) {
            self.chores.push_back(Chore::Forward(key));
        }
    }

    /// Whether nothing may leave a queue until some of its held letters or retries have
    #[inline]
    pub(super) fn is_jammed(&self, queue: &Queue) -> bool {
        let is_memory_short = self.shortage.unsettled_count_max.is_some();
        queue.held_letters.is_full(is_memory_short) || queue.retries.is_full(is_memory_short)
    }

    /// Dead-letters what full queues have refused, and then those of the letters that are refused in turn
    pub(super) fn bury_refused(&mut self, mut refused: Refused) {
        let mut refused_bytes = 0;
        while refused_bytes < REFUSED_BYTES_MAX
            && let Some((key, message)) = refused.pop_front()
        {
            let Some(letter) = self.letter(key, &message, Reason::Overflowed, false) else {
                continue;
            };
            let bytes = letter.size() + if message.has_died() { REPEAT_BYTES } else { 0 };
            refused_bytes += bytes;
            self.spend_work(work_of_bytes(bytes));
            self.offer_letter(key, &letter, &mut refused);
        }
        refused.into_iter().for_each(|(key, _)| self.note_dropped(key, DropCause::Limit));
    }

    fn letter_of(&self, key: QueueKey, entry: &Entry, reason: Reason) -> Option<Message> {
        self.letter(key, entry.message()?, reason, self.queues[key].predates_crash(entry))
    }

    fn letter(
        &self,
        key: QueueKey,
        message: &Message,
        reason: Reason,
        may_be_repeat: bool,
    ) -> Option<Message> {
        let (queue, time) = (&self.queues[key], self.wall_time(self.now));
        let death = Death { queue: &queue.spec.name, reason, time, may_be_repeat };
        let (exchange, routing_key) =
            (&queue.settings.dead_letter_exchange, &queue.settings.dead_letter_key);
        Some(death.letter(message, exchange.as_deref()?, routing_key.as_deref()))
    }

    /// Routes and enqueues the dead letters that have been made. Leaves chores
    #[inline]
    pub(super) fn bury_letters(&mut self) {
        while let Some((from, letter)) = self.letters.pop_front() {
            self.bury(from, &letter);
        }
    }

    fn bury(&mut self, from: QueueKey, letter: &Message) {
        let mut refused = Refused::new();
        self.offer_letter(from, letter, &mut refused);
        self.bury_refused(refused);
    }

    fn offer_letter(&mut self, from: QueueKey, letter: &Message, refused: &mut Refused) {
        let (routes, has_cycle) = self.route_letter(letter);
        // A full queue that dead-letters what it refuses has not dropped it.
        let drops = |&key: &QueueKey| {
            let queue = &self.queues[key];
            queue.settings.overflow == Overflow::Reject && queue.refuses(letter)
        };
        let is_refused = routes.queues.iter().any(drops);
        match self.offer(letter, &routes, Sender::Broker, refused).is_routed {
            _ if has_cycle => self.note_dropped(from, DropCause::Cycle),
            _ if is_refused => self.note_dropped(from, DropCause::Refused),
            false => self.note_dropped(from, DropCause::NoRoute),
            true => {}
        }
        self.spare_routes = Some(routes);
    }

    /// Leaves out the queues with which the letter would go round for ever, and says if there were any
    fn route_letter(&mut self, letter: &Message) -> (Box<Routes>, bool) {
        let exchange = self.exchange(letter.exchange()).ok();
        let mut routes = exchange.map(|exchange| self.route(exchange, letter)).unwrap_or_default();
        let count = routes.queues.len();
        routes.queues.retain(|&key| {
            let queue = &self.queues[key];
            queue.holds_for.is_some() || !would_cycle(letter, &queue.spec.name)
        });
        let has_cycle = routes.queues.len() < count;
        (routes, has_cycle)
    }

    #[cold]
    fn note_dropped(&mut self, from: QueueKey, cause: DropCause) {
        self.totals.counters.add(Counter::DeadLetterDropped, 1);
        let Some(queue) = self.queues.get_mut(from) else { return };
        queue.counters.add(Counter::DeadLetterDropped, 1);
        if queue.next_notice_at <= self.now {
            queue.next_notice_at = self.now + NOTICE_EVERY_MS;
            let queue = self.queue_resource(from);
            self.effects.notices.push(Notice::DeadLetterDropped { queue, cause });
        }
    }

    /// Sends on a queue's held dead letters in order, past those that are stuck. Leaves chores
    pub(super) fn forward_held_letters(&mut self, key: QueueKey) {
        let Some(queue) = self.queues.get_mut(key) else { return };
        let (held, has_outlet) =
            (&mut queue.held_letters, queue.settings.dead_letter_exchange.is_some());
        if held.retry_at <= self.now {
            (held.next_at, held.retry_at) = (0, self.now + RETRY_MS);
        }
        let mut stuck = mem::take(&mut held.stuck);
        while let Some(letter) = self.queues[key].held_letters.next() {
            if self.is_turn_spent() || self.journal_pace != JournalPace::KeepingUp {
                let wait_ms = if self.is_turn_spent() { 0 } else { JOURNAL_WAIT_MS };
                self.wake_queue_at(key, self.now + wait_ms);
                break;
            }
            if has_outlet && letter.entry.presence() == Presence::Evicted {
                self.want_read(Reader::Queue(key));
                break;
            }
            let at = self.queues[key].held_letters.next_at;
            stuck.resize_with(stuck.len().max(at + 1), HashSet::default);
            if self.try_forward(key, &mut stuck[at]) {
                stuck.remove(at);
                self.release_held_letter(key);
            } else {
                self.queues[key].held_letters.next_at += 1;
            }
        }
        if !stuck.is_empty() {
            self.wake_queue_at(key, self.queues[key].held_letters.retry_at);
        }
        self.queues[key].held_letters.stuck = stuck;
    }

    /// Gives the next held letter to those of its queues that lack it and have room. Says whether it is done with
    fn try_forward(&mut self, key: QueueKey, reached: &mut HashSet<QueueKey>) -> bool {
        let queue = &self.queues[key];
        let HeldLetter { entry, reason, .. } = queue.held_letters.next().expect("it is its turn");
        // A policy may have taken away the strategy, or the exchange to wait for.
        let must_arrive = queue.settings.dead_letter_at_least_once;
        let Some(letter) = self.letter_of(key, entry, *reason) else { return true };

        self.spend_work(1 + work_of_bytes(letter.size()));
        if !must_arrive && reached.is_empty() {
            self.bury(key, &letter);
            return true;
        }
        let (mut routes, _) = self.route_letter(&letter);
        routes.queues.retain(|target| !reached.contains(target));
        let lacking_count = routes.queues.len();
        routes.queues.retain(|&target| !self.queues[target].refuses(&letter));
        let is_routed = lacking_count + reached.len() > 0;
        let is_done = !must_arrive || is_routed && routes.queues.len() == lacking_count;
        if !is_done {
            reached.extend(&routes.queues);
        }
        if !routes.queues.is_empty() {
            self.enqueue(&letter, &routes, Sender::Broker);
        }
        if is_done && routes.queues.len() < lacking_count.max(usize::from(!is_routed)) {
            self.note_dropped(key, if is_routed { DropCause::Refused } else { DropCause::NoRoute });
        }
        self.spare_routes = Some(routes);
        is_done
    }

    fn release_held_letter(&mut self, key: QueueKey) {
        let queue = &mut self.queues[key];
        let HeldLetter { lane, entry, .. } = queue.held_letters.take_next(&mut self.effects.memory);
        self.effects.wakers.append(&mut queue.waiters);
        match entry.presence() {
            Presence::Lost => self.drop_lost(key, lane, &entry),
            _ => self.effects.settle(queue.id, lane, &entry),
        }
        self.spend_work(1);
        self.schedule(key);
    }
}
