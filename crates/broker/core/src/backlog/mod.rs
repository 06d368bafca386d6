//! The ready messages of a queue, in memory and on disk.
//!
//! Every kind of queue keeps them in [`Lane`]s, and differs only in its [`Order`]. Nothing is held
//! in memory for an entry that is in a run.

mod cursor;
mod fetch;
mod image;
mod lane;
mod restore;
mod run;
mod spiller;

use std::collections::{BTreeMap, VecDeque};
use std::mem;

pub(crate) use cursor::{Cursor, Next};
pub(crate) use fetch::{Fetch, FetchPlanner, Loaded};
pub use image::{BacklogImage, Stretch};
pub(crate) use lane::Front;
use lane::Lane;
pub use run::{Run, StoredRun};
pub(crate) use spiller::Spiller;

use crate::entry::Tally;
use crate::memory::Holder;
use crate::{Effects, Entry, Millis, NEVER};

/// How the next message is chosen
#[derive(Debug)]
pub(crate) enum Order {
    /// From the highest lane that has any
    Priority,
    /// What consumers gave back, as they gave it; then two of the high lane for each other one
    Quorum { returns: VecDeque<(u8, u64)>, picked_count: u8 },
    /// One lane, which consumers read with a [`Cursor`] each
    Stream { committed_below: u64, latest: Millis },
    /// By due time. New messages are sorted in `fresh`, and each spill of it makes a sorted lane
    Delayed { fresh: BTreeMap<(Millis, u64), Entry>, fresh_bytes: u64 },
}

#[derive(Debug)]
pub(crate) struct Backlog {
    /// Made as they are needed, highest level first
    lanes: Vec<Lane>,
    pub(crate) order: Order,
    pub(crate) ready: Tally,
}

/// A message that could be taken next, and where it is
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pick {
    pub(crate) front: Front,
    /// `None` for a delayed message that is in no lane yet
    lane: Option<usize>,
}

impl Backlog {
    pub(crate) fn new(order: Order) -> Self {
        Self { lanes: Vec::new(), order, ready: Tally::default() }
    }

    #[inline]
    fn lane(&mut self, level: u8) -> &mut Lane {
        let at = self.lanes.partition_point(|lane| lane.level > level);
        if self.lanes.get(at).is_none_or(|lane| lane.level != level) {
            self.lanes.reserve_exact(1);
            self.lanes.insert(at, Lane::new(level));
        }
        &mut self.lanes[at]
    }

    #[inline]
    pub(crate) fn push(&mut self, level: u8, entry: Entry, effects: &mut Effects) {
        self.ready += entry.tally();
        match &mut self.order {
            Order::Delayed { fresh, fresh_bytes } => {
                *fresh_bytes += entry.memory_bytes();
                effects.memory.add(Holder::Tail, &entry);
                fresh.insert((entry.time, entry.seq), entry);
            }
            Order::Stream { latest, .. } => {
                *latest = entry.time;
                self.lane(level).push(entry, effects);
            }
            _ => self.lane(level).push(entry, effects),
        }
    }

    pub(crate) fn put_back(&mut self, level: u8, entry: Entry, effects: &mut Effects) {
        self.ready += entry.tally();
        if let Order::Quorum { returns, .. } = &mut self.order {
            returns.push_back((level, entry.seq));
        }
        self.lane(level).put_back(entry, effects);
    }

    #[inline]
    fn picks(&self) -> impl Iterator<Item = Pick> {
        let lanes = self.lanes.iter().enumerate();
        lanes.filter_map(|(at, lane)| Some(Pick { front: lane.front()?, lane: Some(at) }))
    }

    /// The message that a consumer would get
    #[inline(always)]
    pub(crate) fn next(&self) -> Option<Pick> {
        match &self.order {
            Order::Priority | Order::Stream { .. } => self.picks().next(),
            Order::Quorum { returns, picked_count } => {
                let returned = returns.front().and_then(|(level, seq)| {
                    let at = self.lanes.iter().position(|lane| lane.level == *level)?;
                    Some(Pick {
                        front: Front::of(self.lanes[at].returned.get(seq)?),
                        lane: Some(at),
                    })
                });
                let oldest = || self.picks().min_by_key(|pick| pick.front.seq);
                returned.or_else(|| if *picked_count < 2 { self.picks().next() } else { oldest() })
            }
            Order::Delayed { fresh, .. } => {
                let fresh =
                    fresh.values().next().map(|entry| Pick { front: Front::of(entry), lane: None });
                // The numbers in a run that is sorted by time have no lower bound.
                let rank =
                    |Pick { front, .. }: &Pick| (front.time, front.is_read().then_some(front.seq));
                self.picks().chain(fresh).min_by_key(rank)
            }
        }
    }

    /// The message that is the first to expire, of those that are at a head
    #[inline(always)]
    pub(crate) fn next_to_expire(&self) -> Option<Pick> {
        match self.order {
            Order::Priority => self.picks().min_by_key(|pick| pick.front.time),
            _ => self.next(),
        }
    }

    /// A ready message that is older than one which has been taken from its lane
    pub(crate) fn next_among_taken(&self) -> Option<Pick> {
        match &self.order {
            Order::Quorum { returns, .. } if !returns.is_empty() => self.next(),
            _ => self
                .picks()
                .find(|it| it.lane.is_some_and(|at| it.front.seq < self.lanes[at].taken_below)),
        }
    }

    /// Notes a message that has gone to a consumer without entering its lane
    #[inline]
    pub(crate) fn handle_passed(&mut self, level: u8, seq: u64) {
        self.lane(level).taken_below = seq + 1;
    }

    /// For each lane, a number above that of every message which has been taken from it
    pub(crate) fn taken_below(&self) -> Vec<(u8, u64)> {
        self.lanes.iter().map(|lane| (lane.level, lane.taken_below)).collect()
    }

    /// Whether a consumer has given this message back
    pub(crate) fn is_returned(&self, pick: Pick) -> bool {
        pick.lane.is_some_and(|at| self.lanes[at].returned.contains_key(&pick.front.seq))
    }

    /// Looks at an entry in a lane that is read
    pub(crate) fn entry(&self, pick: Pick) -> &Entry {
        let lane = &self.lanes[pick.lane.expect("it is in a lane")];
        let entry = lane.returned.get(&pick.front.seq).or(lane.head.front()).or(lane.tail.front());
        entry.expect("the front is read")
    }

    /// Takes an entry that is read, and returns it with its lane's level
    #[inline(always)]
    pub(crate) fn take(&mut self, pick: Pick, effects: &mut Effects) -> (u8, Entry) {
        let (level, entry) = match (pick.lane, &mut self.order) {
            (Some(at), _) => (self.lanes[at].level, self.lanes[at].take(pick.front.seq, effects)),
            (None, Order::Delayed { fresh, fresh_bytes }) => {
                let (_, entry) = fresh.pop_first().expect("it was picked");
                *fresh_bytes -= entry.memory_bytes();
                effects.memory.subtract(Holder::Tail, &entry);
                (0, entry)
            }
            (None, _) => unreachable!("only delayed messages are in no lane"),
        };
        match &mut self.order {
            Order::Quorum { returns, picked_count } => match returns.pop_front() {
                Some(_) if returns.is_empty() => *returns = VecDeque::new(),
                Some(_) => {}
                None => *picked_count = (*picked_count + 1) % 3,
            },
            Order::Delayed { .. } => self.lanes.retain(|lane| lane.front().is_some()),
            _ => {}
        }
        self.ready -= entry.tally();
        (level, entry)
    }

    /// What [`Self::spill_tails`] would free, if no other queue shared its messages
    pub(crate) fn tail_bytes(&self) -> u64 {
        match self.order {
            Order::Delayed { fresh_bytes, .. } => fresh_bytes,
            _ => self.lanes.iter().map(|lane| lane.tail_bytes).sum(),
        }
    }

    /// The same for [`Self::spill_fronts`]
    pub(crate) fn front_bytes(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.returned_bytes + lane.head_bytes).sum()
    }

    /// The entries that are in runs
    pub(crate) fn spilled(&self) -> Tally {
        self.lanes.iter().flat_map(|lane| &lane.runs).map(Run::tally).sum()
    }

    /// The property `timestamp` of the next message, while that is in memory
    pub(crate) fn head_timestamp(&self) -> Option<u64> {
        let pick = self.next().filter(|pick| pick.lane.is_some() && pick.front.is_read())?;
        self.entry(pick).message()?.properties().timestamp
    }

    pub(crate) fn memory_bytes(&self) -> u64 {
        self.tail_bytes() + self.front_bytes()
    }

    /// Returns how many messages that was
    pub(crate) fn spill_tails(&mut self, spiller: &mut Spiller<'_>) -> usize {
        let Order::Delayed { fresh, fresh_bytes } = &mut self.order else {
            return self.lanes.iter_mut().map(|lane| lane.spill_tail(spiller)).sum();
        };
        let Some(&(first_due, _)) = fresh.keys().next() else { return 0 };
        // With one delay for all messages, one lane is enough.
        let continues = |lane: &Lane| lane.runs.back().is_some_and(|run| run.latest <= first_due);
        let at = self.lanes.iter().position(continues).unwrap_or_else(|| {
            self.lanes.push(Lane::new(0));
            self.lanes.len() - 1
        });
        fresh.values().for_each(|entry| spiller.effects.memory.subtract(Holder::Tail, entry));
        *fresh_bytes = 0;
        spiller.append(&mut self.lanes[at].runs, mem::take(fresh).into_values().collect())
    }

    /// Moves the heads and about `count_max` requeued entries to runs. Returns how many entries it was
    pub(crate) fn spill_fronts(&mut self, count_max: usize, spiller: &mut Spiller<'_>) -> usize {
        if let Order::Quorum { returns, .. } = &mut self.order {
            *returns = VecDeque::new();
        }
        self.in_each_lane(count_max, |lane, count_max| lane.spill_front(count_max, spiller))
    }

    /// As [`Self::spill_fronts`], but the entries stay and only their messages go
    pub(crate) fn evict_fronts(&mut self, count_max: usize, spiller: &mut Spiller<'_>) -> usize {
        self.in_each_lane(count_max, |lane, count_max| lane.evict_front(count_max, spiller))
    }

    fn in_each_lane(
        &mut self,
        count_max: usize,
        mut work: impl FnMut(&mut Lane, usize) -> usize,
    ) -> usize {
        let go_on = |count, lane: &mut Lane| match count < count_max {
            true => count + work(lane, count_max - count),
            false => count,
        };
        self.lanes.iter_mut().fold(0, go_on)
    }

    /// Drops everything, and returns how many messages that was
    pub(crate) fn clear(&mut self, effects: &mut Effects) -> u64 {
        self.lanes.iter_mut().for_each(|lane| lane.clear(effects));
        match &mut self.order {
            Order::Quorum { returns, picked_count } => {
                (*returns, *picked_count) = Default::default()
            }
            Order::Delayed { fresh, fresh_bytes } => {
                fresh.values().for_each(|entry| effects.memory.subtract(Holder::Tail, entry));
                effects.discard(fresh.len(), mem::take(fresh));
                *fresh_bytes = 0;
            }
            _ => {}
        }
        mem::take(&mut self.ready).count
    }

    /// The entries that are in memory
    pub(crate) fn held(&self) -> impl Iterator<Item = (Holder, &Entry)> {
        let fresh = if let Order::Delayed { fresh, .. } = &self.order { Some(fresh) } else { None };
        let fresh = fresh.into_iter().flatten().map(|(_, entry)| (Holder::Tail, entry));
        self.lanes.iter().flat_map(Lane::held).chain(fresh)
    }

    /// Checks its own counts
    pub(crate) fn check_invariants(&self) {
        let bytes = |entries: &mut dyn Iterator<Item = &Entry>| {
            entries.map(Entry::memory_bytes).sum::<u64>()
        };
        let held = self.held().map(|(_, entry)| entry.tally());
        assert_eq!(self.ready, self.runs().map(Run::tally).chain(held).sum());
        for lane in &self.lanes {
            assert_eq!(lane.returned_bytes, bytes(&mut lane.returned.values()));
            assert_eq!(lane.head_bytes, bytes(&mut lane.head.iter()));
            assert_eq!(lane.tail_bytes, bytes(&mut lane.tail.iter()));
            let in_line = (lane.head.iter().map(|entry| entry.seq))
                .chain(lane.runs.iter().map(|run| run.seqs.start))
                .chain(lane.tail.iter().map(|entry| entry.seq));
            assert!(in_line.is_sorted() || matches!(self.order, Order::Delayed { .. }));
        }
        if let Order::Delayed { fresh, fresh_bytes } = &self.order {
            assert_eq!(*fresh_bytes, bytes(&mut fresh.values()));
        }
    }

    /// Drops the oldest of a stream, as far as all of a run is too old or is not needed to
    /// keep `bytes_max`. Returns when more will be too old
    pub(crate) fn retain(
        &mut self,
        now: Millis,
        age_max_ms: Option<u64>,
        bytes_max: Option<u64>,
        effects: &mut Effects,
    ) -> Millis {
        let Some(lane) = self.lanes.first_mut() else { return NEVER };
        let mut excess_bytes = bytes_max.map_or(0, |max| {
            (lane.runs.iter().map(Run::disk_bytes).sum::<u64>() + lane.tail_bytes)
                .saturating_sub(max)
        });
        loop {
            let (time, bytes) = match (lane.runs.front(), lane.tail.front()) {
                (Some(run), _) => (run.latest, run.disk_bytes()),
                (None, Some(entry)) => (entry.time, entry.memory_bytes()),
                (None, None) => return NEVER,
            };
            let too_old_at = age_max_ms.map_or(NEVER, |age| time.saturating_add(age));
            if too_old_at > now && bytes > excess_bytes {
                return too_old_at;
            }
            excess_bytes = excess_bytes.saturating_sub(bytes);
            self.ready -= lane.discard_oldest(effects);
        }
    }
}
