//! Brings entries and messages back from the disk, for one reader at a time.
//!
//! What to read is decided only when a reader's turn comes. By then the last read counts in memory,
//! and a reader whose consumer has no room any more is passed over. So however many queues and
//! cursors wait, nothing is read that could only pile up.

use std::collections::VecDeque;
use std::mem;

use super::serve::Step;
use super::{Chore, Phase, Vhost};
use crate::backlog::{Fetch, FetchPlanner, Loaded};
use crate::consumer::ConsumerKey;
use crate::effects::{List, Reader};
use crate::queue::QueueKey;
use crate::{Counter, DiskJob, Entry, Load, Message, Read};

/// Large reads drain one backlog quickly; small ones keep thousands of slow ones within bounds
const READ_BYTES_MAX: u64 = 1 << 20;
const READ_BYTES_MIN: u64 = 4 << 10;
/// How long what was read for a request is kept from a spill, in case its client has gone
const AWAITED_MS: u64 = 1000;

#[derive(Default)]
pub(super) struct Readers {
    /// The one for which the driver has a job. A spill leaves its entries alone
    pub(super) current: Option<Reader>,
    waiting: VecDeque<Reader>,
    /// Those whose next message is large, while sockets are full
    postponed: Vec<Reader>,
}

impl Readers {
    pub(super) fn resume_postponed(&mut self) {
        self.waiting.extend(mem::take(&mut self.postponed));
    }
}

impl Vhost {
    /// Takes the entries that a [`Read`] found, and where it stopped
    pub fn handle_read(&mut self, read: &Read, mut entries: Vec<Entry>, next_offset: u64) {
        if self.phase == Phase::Replaying {
            // Replay needs no message, and one record can have it read a whole backlog.
            entries.iter_mut().for_each(Entry::evict_if_stored);
        }
        match read.reader {
            Reader::Queue(key) if let Some(queue) = self.queues.get_mut(key) => {
                let lost_count =
                    queue.backlog.handle_read(read, entries, next_offset, &mut self.effects);
                self.count_damaged(key, lost_count);
            }
            Reader::StreamConsumer(key) if let Some(consumer) = self.consumers.get_mut(key) => {
                let cursor = consumer.cursor.as_mut().expect("a stream's consumer has one");
                cursor.handle_read(read, entries, next_offset, &mut self.effects.memory);
            }
            _ => {}
        }
        self.serve_current_reader(read.reader);
        // Entries that refer to their messages are of no use alone, so the reader keeps its turn.
        match self.plan(read.reader).filter(|fetch| matches!(fetch.job, DiskJob::Load(_))) {
            Some(fetch) if !self.must_postpone(&fetch) => self.effects.jobs.push(fetch.job),
            _ => self.readers.current = None,
        }
        self.do_chores();
    }

    /// Takes the message at each of [`Load::spans`], or `None` if that is damaged
    pub fn handle_load(&mut self, load: &Load, messages: Vec<Option<Message>>) {
        let (loaded, memory) = (Loaded::new(load, messages), &mut self.effects.memory);
        match load.reader {
            Reader::Queue(key) if let Some(queue) = self.queues.get_mut(key) => match load.list {
                List::Lane(lane) => queue.backlog.handle_load(lane, loaded, memory),
                _ => queue.held_letters.handle_load(loaded, memory),
            },
            Reader::StreamConsumer(key) if let Some(consumer) = self.consumers.get_mut(key) => {
                let cursor = consumer.cursor.as_mut().expect("a stream's consumer has one");
                cursor.handle_load(loaded, memory);
            }
            _ => {}
        }
        self.serve_current_reader(load.reader);
        self.readers.current = None;
        self.do_chores();
    }

    /// Lets a reader use what has been read. If it wants more, it waits behind the others
    fn serve_current_reader(&mut self, reader: Reader) {
        match reader {
            _ if self.phase == Phase::Replaying => {}
            Reader::Queue(key) if let Some(queue) = self.queues.get_mut(key) => {
                if !queue.waiters.is_empty() {
                    queue.awaited_until = self.now + AWAITED_MS;
                    self.effects.wakers.append(&mut queue.waiters);
                }
                if !queue.held_letters.is_empty() {
                    self.chores.push_back(Chore::Forward(key));
                }
                self.schedule(key);
            }
            Reader::StreamConsumer(key) if self.consumers.contains_key(key) => {
                self.resume_if_starved(key)
            }
            _ => {}
        }
        self.do_chores();
    }

    pub(super) fn count_damaged(&mut self, key: QueueKey, count: u64) {
        self.queues[key].counters.add(Counter::Damaged, count);
        self.totals.counters.add(Counter::Damaged, count);
    }

    /// Has a reader wait for its turn, unless it does. Leaves a chore
    pub(super) fn want_read(&mut self, reader: Reader) {
        if self.set_awaiting(reader, true) == Some(false) {
            self.readers.waiting.push_back(reader);
        }
    }

    /// Returns whether it awaited a read until now, unless it is gone
    fn set_awaiting(&mut self, reader: Reader, awaits_read: bool) -> Option<bool> {
        let flag = match reader {
            Reader::Queue(key) => &mut self.queues.get_volatile(key)?.awaits_read,
            Reader::StreamConsumer(key) => {
                &mut self.consumers.get_mut(key)?.cursor.as_mut()?.awaits_read
            }
        };
        Some(mem::replace(flag, awaits_read))
    }

    /// The last of the chores: gives the next reader its turn. Says whether there was one
    #[inline]
    pub(super) fn serve_next_reader(&mut self) -> bool {
        let is_due = !self.readers.waiting.is_empty() && self.readers.current.is_none();
        if is_due {
            let reader = self.readers.waiting.pop_front().expect("one waits");
            self.serve_reader(reader);
        }
        is_due
    }

    fn serve_reader(&mut self, reader: Reader) {
        self.set_awaiting(reader, false);
        let Some(fetch) = self.plan(reader) else {
            // What a request waited for has gone meanwhile, or something else has come before it.
            if let Reader::Queue(key) = reader
                && let Some(queue) = self.queues.get_volatile(key)
            {
                self.effects.wakers.append(&mut queue.waiters);
            }
            return;
        };
        if self.must_postpone(&fetch) {
            self.set_awaiting(reader, true);
            self.readers.postponed.push(reader);
        } else {
            self.effects.jobs.push(fetch.job);
            self.readers.current = Some(reader);
        }
    }

    fn must_postpone(&self, fetch: &Fetch) -> bool {
        self.shortage.holds_back(fetch.bytes_min)
    }

    /// What a reader needs now. Leaves chores
    fn plan(&mut self, reader: Reader) -> Option<Fetch> {
        match reader {
            _ if self.phase == Phase::Replaying => None,
            Reader::Queue(key) => self.plan_for_queue(key),
            Reader::StreamConsumer(key) => self.plan_for_cursor(key),
        }
    }

    /// How much memory the next read may fill
    #[inline]
    pub(super) fn read_bytes(&self) -> u64 {
        let room_bytes =
            self.config.front_bytes_max.saturating_sub(self.effects.memory.front_bytes);
        (room_bytes / 4).clamp(READ_BYTES_MIN, READ_BYTES_MAX)
    }

    pub(super) fn planner(&self, reader: Reader) -> FetchPlanner {
        FetchPlanner { reader, bytes_max: self.read_bytes() }
    }

    fn plan_for_queue(&mut self, key: QueueKey) -> Option<Fetch> {
        let (planner, queue) = (self.planner(Reader::Queue(key)), self.queues.get(key)?);
        if queue.holds_for.is_some() {
            let due = queue.backlog.next().filter(|pick| pick.front.time <= self.now)?;
            return queue.backlog.plan_fetch(due, true, planner);
        }
        let has_outlet = queue.settings.dead_letter_exchange.is_some();
        if let Some(fetch) = queue.held_letters.plan_load(planner).filter(|_| has_outlet) {
            return Some(fetch);
        }
        let step = self.next_step(key, None).ok();
        let (queue, backlog) = (&self.queues[key], &self.queues[key].backlog);
        // Each pick is with whether its message is needed too: for a step, a get or a purge.
        let step = step.map(|(pick, step)| (pick, has_outlet || matches!(step, Step::Deliver(_))));
        let awaited = [(backlog.next(), true), (backlog.next_among_taken(), false)];
        let is_awaited = !queue.waiters.is_empty() || queue.awaited_until > self.now;
        let awaited = awaited.into_iter().filter(|_| is_awaited);
        let mut needed =
            step.into_iter().chain(awaited.filter_map(|(it, needs)| Some((it?, needs))));
        let read_ahead = || {
            let next =
                backlog.next().filter(|&it| backlog.is_running_low(it, planner.bytes_max))?;
            let has_room = planner.bytes_max > READ_BYTES_MIN && !queue.consumers.is_empty();
            backlog
                .plan_read(next, planner)
                .filter(|it| has_room && it.bytes_min <= planner.bytes_max)
        };
        needed
            .find_map(|(pick, needs)| backlog.plan_fetch(pick, needs, planner))
            .or_else(read_ahead)
    }

    /// Leaves a chore
    fn plan_for_cursor(&mut self, key: ConsumerKey) -> Option<Fetch> {
        let planner = self.planner(Reader::StreamConsumer(key));
        let consumer = self.consumers.get_mut(key)?;
        let connection = &self.connections[self.channels[consumer.channel].connection];
        let cursor = consumer.cursor.as_mut().filter(|_| connection.has_room(self.shortage));
        let stream = &self.queues[consumer.queue].backlog;
        let fetch = cursor.and_then(|it| it.plan_fetch(stream, planner, &mut self.effects.memory));
        if fetch.is_none() {
            // It then waits for its connection, or finds that retention has dropped what it lacked.
            self.resume_if_starved(key);
        }
        fetch
    }
}
