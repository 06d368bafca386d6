//! The ready messages of a queue, in memory and on disk.
//!
//! Every kind of queue keeps them in [`Lane`]s, and differs only in its [`Order`]. Nothing is held
//! in memory for a message that is in a segment.

mod cursor;
mod lane;
mod restore;
mod run;

use std::collections::{BTreeMap, VecDeque};
use std::mem;

pub(crate) use cursor::Cursor;
pub(crate) use lane::Front;
use lane::Lane;
pub use restore::Stretch;
pub use run::Run;
pub(crate) use run::Spiller;

use crate::effects::Reader;
use crate::entry::Tally;
use crate::{Effects, Entry, Millis, NEVER, Read};

/// Large reads drain one backlog quickly; small ones keep a thousand slow ones within bounds
fn read_bytes(effects: &Effects) -> usize {
    if effects.memory.front_bytes < 4 << 20 { 512 << 10 } else { 32 << 10 }
}

/// How the next message is chosen
#[derive(Debug)]
pub(crate) enum Order {
    /// From the highest lane that has any
    Priority,
    /// What consumers gave back, as they gave it; then two of the high lane for each other one
    Quorum { returns: VecDeque<(u8, u64)>, turn: u8 },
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
        self.ready += Tally::of(&entry.message);
        match &mut self.order {
            Order::Delayed { fresh, fresh_bytes } => {
                *fresh_bytes += entry.memory_bytes();
                effects.memory.tail_bytes += entry.memory_bytes();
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
        self.ready += Tally::of(&entry.message);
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
            Order::Quorum { returns, turn } => {
                let returned = returns.front().and_then(|(level, seq)| {
                    let at = self.lanes.iter().position(|lane| lane.level == *level)?;
                    Some(Pick {
                        front: Front::of(self.lanes[at].returned.get(seq)?),
                        lane: Some(at),
                    })
                });
                let oldest = || self.picks().min_by_key(|pick| pick.front.seq);
                returned.or_else(|| if *turn < 2 { self.picks().next() } else { oldest() })
            }
            Order::Delayed { fresh, .. } => {
                let fresh =
                    fresh.values().next().map(|entry| Pick { front: Front::of(entry), lane: None });
                // The numbers in a run that is sorted by time have no lower bound.
                let rank =
                    |Pick { front, .. }: &Pick| (front.time, front.is_loaded.then_some(front.seq));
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

    /// Looks at a message in a lane that is loaded
    pub(crate) fn entry(&self, pick: Pick) -> &Entry {
        let lane = &self.lanes[pick.lane.expect("it is in a lane")];
        let entry = lane.returned.get(&pick.front.seq).or(lane.head.front()).or(lane.tail.front());
        entry.expect("the front is loaded")
    }

    /// Takes a message that is loaded, and returns it with its lane's level
    #[inline(always)]
    pub(crate) fn take(&mut self, pick: Pick, effects: &mut Effects) -> (u8, Entry) {
        let (level, entry) = match (pick.lane, &mut self.order) {
            (Some(at), _) => (self.lanes[at].level, self.lanes[at].take(pick.front.seq, effects)),
            (None, Order::Delayed { fresh, fresh_bytes }) => {
                let (_, entry) = fresh.pop_first().expect("it was picked");
                *fresh_bytes -= entry.memory_bytes();
                effects.memory.tail_bytes -= entry.memory_bytes();
                (0, entry)
            }
            (None, _) => unreachable!("only delayed messages are in no lane"),
        };
        match &mut self.order {
            Order::Quorum { returns, turn } => match returns.pop_front() {
                Some(_) if returns.is_empty() => *returns = VecDeque::new(),
                Some(_) => {}
                None => *turn = (*turn + 1) % 3,
            },
            Order::Delayed { .. } => self.lanes.retain(|lane| lane.front().is_some()),
            _ => {}
        }
        self.ready -= Tally::of(&entry.message);
        (level, entry)
    }

    /// Keeps the lane of `pick` supplied from disk
    #[inline]
    pub(crate) fn read_ahead(&mut self, pick: Pick, reader: Reader, effects: &mut Effects) {
        if let Some(at) = pick.lane {
            self.lanes[at].read_ahead(reader, effects);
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
        let lane = self.lanes.iter_mut().find(|lane| lane.reading == Some(read.segment));
        let lost = lane
            .map(|lane| lane.handle_read(read, entries, next_offset, effects))
            .unwrap_or_default();
        self.ready -= lost;
        lost.count
    }

    /// What [`Self::spill_tails`] would free
    pub(crate) fn tail_bytes(&self) -> u64 {
        match self.order {
            Order::Delayed { fresh_bytes, .. } => fresh_bytes,
            _ => self.lanes.iter().map(|lane| lane.tail_bytes).sum(),
        }
    }

    /// What [`Self::spill_returned`] would free
    pub(crate) fn returned_bytes(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.returned_bytes).sum()
    }

    pub(crate) fn memory_bytes(&self) -> u64 {
        self.tail_bytes()
            + self.returned_bytes()
            + self.lanes.iter().map(|lane| lane.head_bytes).sum::<u64>()
    }

    pub(crate) fn spill_tails(&mut self, spiller: &mut Spiller<'_>) {
        let Order::Delayed { fresh, fresh_bytes } = &mut self.order else {
            return self.lanes.iter_mut().for_each(|lane| lane.spill_tail(spiller));
        };
        let Some(&(first_due, _)) = fresh.keys().next() else { return };
        // With one delay for all messages, one lane is enough.
        let continues = |lane: &Lane| lane.runs.back().is_some_and(|run| run.latest <= first_due);
        let at = self.lanes.iter().position(continues).unwrap_or_else(|| {
            self.lanes.push(Lane::new(0));
            self.lanes.len() - 1
        });
        spiller.effects.memory.tail_bytes -= mem::take(fresh_bytes);
        spiller.append(&mut self.lanes[at].runs, mem::take(fresh).into_values());
    }

    pub(crate) fn spill_returned(&mut self, spiller: &mut Spiller<'_>) {
        if let Order::Quorum { returns, .. } = &mut self.order {
            *returns = VecDeque::new();
        }
        self.lanes
            .iter_mut()
            .filter(|lane| lane.returned_bytes > 0)
            .for_each(|lane| lane.spill_returned(spiller));
    }

    /// Drops everything, and returns how many messages that was
    pub(crate) fn clear(&mut self, effects: &mut Effects) -> u64 {
        mem::take(&mut self.lanes).into_iter().for_each(|lane| lane.discard(effects));
        match &mut self.order {
            Order::Quorum { returns, turn } => (*returns, *turn) = (VecDeque::new(), 0),
            Order::Delayed { fresh, fresh_bytes } => {
                fresh.clear();
                effects.memory.tail_bytes -= mem::take(fresh_bytes);
            }
            _ => {}
        }
        mem::take(&mut self.ready).count
    }

    /// Drops the oldest of a stream, as far as all of a segment is too old or is not needed to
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
