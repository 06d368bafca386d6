//! What a backlog needs from the disk, and how it takes that in.

use foldhash::HashMap;

use super::{Backlog, Order, Pick, Run};
use crate::effects::{List, Reader};
use crate::entry::Presence;
use crate::memory::Holder;
use crate::{DiskJob, Effects, Entry, Load, Memory, Message, Read, Span};

/// A load looks at no more entries than this
const LOADED_COUNT_MAX: usize = 4096;

/// A job that brings entries or messages into memory
pub(crate) struct Fetch {
    pub(crate) job: DiskJob,
    /// About the least that it brings
    pub(crate) bytes_min: u64,
}

/// For whom a [`Fetch`] is, and how much memory it may fill
#[derive(Clone, Copy)]
pub(crate) struct FetchPlanner {
    pub(crate) reader: Reader,
    pub(crate) bytes_max: u64,
}

impl FetchPlanner {
    pub(super) fn read(self, run: &Run, start: u64) -> Fetch {
        let (span, bytes_max) = (Span { start, ..run.span }, run.bytes_to_read(self.bytes_max));
        let job = DiskJob::Read(Read { span, bytes_max, reader: self.reader });
        Fetch { job, bytes_min: run.frame_bytes() }
    }

    /// For the first messages of `entries`, if the very first is evicted
    pub(crate) fn load<'a>(
        self,
        list: List,
        entries: impl IntoIterator<Item = &'a Entry>,
    ) -> Option<Fetch> {
        let mut entries = entries.into_iter().take(LOADED_COUNT_MAX).peekable();
        let first = entries.peek().filter(|entry| entry.presence() == Presence::Evicted)?;
        let (bytes_min, mut bytes) = (u64::from(first.outline().size), 0);
        let evicted = entries.filter_map(|entry| Some((entry.seq, entry.evicted_stub()?.clone())));
        let wanted = evicted.take_while(|(_, stub)| {
            bytes += u64::from(stub.outline.size);
            bytes <= self.bytes_max.max(bytes_min)
        });
        let job = DiskJob::Load(Load { wanted: wanted.collect(), list, reader: self.reader });
        Some(Fetch { job, bytes_min })
    }
}

/// The messages that a [`Load`] has brought, by the numbers of their entries
pub(crate) struct Loaded(HashMap<u64, Message>);

impl Loaded {
    /// Marks as lost what is `None` among `messages`
    pub(crate) fn new(load: &Load, messages: Vec<Option<Message>>) -> Self {
        let readable = load.wanted.iter().zip(messages).filter_map(|((seq, stub), message)| {
            if message.is_none() {
                stub.mark_lost();
            }
            Some((*seq, message?))
        });
        Self(readable.collect())
    }

    pub(super) fn seqs(&self) -> Vec<u64> {
        self.0.keys().copied().collect()
    }

    /// Gives their messages to the first of `entries`. Returns what that adds to their `memory_bytes`
    pub(crate) fn fill<'a>(
        &mut self,
        entries: impl IntoIterator<Item = &'a mut Entry>,
        holder: Holder,
        memory: &mut Memory,
    ) -> u64 {
        let mut added_bytes = 0;
        for entry in entries.into_iter().take(LOADED_COUNT_MAX) {
            if let Some(message) = self.0.remove(&entry.seq).filter(|_| entry.message().is_none()) {
                let bytes_before = entry.memory_bytes();
                memory.update(holder, entry, |entry| entry.load(message));
                added_bytes += entry.memory_bytes() - bytes_before;
            }
            if self.0.is_empty() {
                break;
            }
        }
        added_bytes
    }
}

impl Backlog {
    /// Whether the lane of `pick` has entries on disk, and few enough in memory to read on
    #[inline]
    pub(crate) fn is_running_low(&self, pick: Pick, bytes_max: u64) -> bool {
        let lane = pick.lane.map(|at| &self.lanes[at]);
        lane.is_some_and(|lane| !lane.runs.is_empty() && lane.head_bytes <= bytes_max / 2)
    }

    /// More of the first run of the lane of `pick`
    pub(crate) fn plan_read(&self, pick: Pick, planner: FetchPlanner) -> Option<Fetch> {
        let run = self.lanes[pick.lane?].runs.front()?;
        Some(planner.read(run, run.span.start))
    }

    /// What has to come before `pick` can be taken, with its message if `needs_message`
    pub(crate) fn plan_fetch(
        &self,
        pick: Pick,
        needs_message: bool,
        planner: FetchPlanner,
    ) -> Option<Fetch> {
        match pick.front.presence {
            Presence::Unread => self.plan_read(pick, planner),
            Presence::Evicted if needs_message => self.plan_load(pick, planner),
            _ => None,
        }
    }

    fn plan_load(&self, pick: Pick, planner: FetchPlanner) -> Option<Fetch> {
        let list = List::Lane(pick.lane);
        if let (None, Order::Delayed { fresh, .. }) = (pick.lane, &self.order) {
            return planner.load(list, fresh.values());
        }
        let lane = &self.lanes[pick.lane?];
        match &self.order {
            Order::Quorum { returns, .. } if !returns.is_empty() => {
                let in_lane = returns.iter().take_while(|(level, _)| *level == lane.level);
                planner.load(list, in_lane.filter_map(|(_, seq)| lane.returned.get(seq)))
            }
            _ if self.is_returned(pick) => planner.load(list, lane.returned.values()),
            _ => planner.load(list, if lane.head.is_empty() { &lane.tail } else { &lane.head }),
        }
    }

    /// Takes in what was read, and returns how many messages turned out to be unreadable
    pub(crate) fn handle_read(
        &mut self,
        read: &Read,
        entries: Vec<Entry>,
        next_offset: u64,
        effects: &mut Effects,
    ) -> u64 {
        let Some(lane) = self.lanes.iter_mut().find(|lane| lane.has_asked_for(read)) else {
            return 0;
        };
        let lost = lane.handle_read(entries, next_offset, effects);
        self.ready -= lost;
        lost.count
    }

    /// If the lanes have changed meanwhile, nothing may fit, and the queue asks again
    pub(crate) fn handle_load(
        &mut self,
        lane: Option<usize>,
        mut loaded: Loaded,
        memory: &mut Memory,
    ) {
        match (lane, &mut self.order) {
            (Some(at), _) if let Some(lane) = self.lanes.get_mut(at) => {
                lane.handle_load(loaded, memory)
            }
            (None, Order::Delayed { fresh, fresh_bytes }) => {
                *fresh_bytes += loaded.fill(fresh.values_mut(), Holder::Tail, memory)
            }
            _ => {}
        }
    }
}
