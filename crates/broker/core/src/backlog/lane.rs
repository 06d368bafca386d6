use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use imbl::OrdMap;

use super::{Loaded, Run, Spiller};
use crate::entry::{Presence, Tally};
use crate::memory::Holder;
use crate::{Effects, Entry, Memory, Millis, Read};

/// An empty list keeps no more room than this
const IDLE_CAPACITY: usize = 32;

/// The ready messages of one priority, oldest first
///
/// Entries ascend through `head`, `runs` and `tail`. Those in `returned` can lie anywhere among
/// them, and nearly always lie before.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lane {
    pub(super) level: u8,
    /// A persistent map, so that a snapshot or a peek copies it in one step
    pub(super) returned: OrdMap<u64, Entry>,
    /// Read from the first run, so empty unless there has been one
    pub(super) head: VecDeque<Entry>,
    pub(super) runs: VecDeque<Run>,
    pub(super) tail: VecDeque<Entry>,
    /// Each is the sum of [`Entry::memory_bytes`]
    pub(super) returned_bytes: u64,
    pub(super) head_bytes: u64,
    pub(super) tail_bytes: u64,
    /// No entry from this number on has ever been taken, so none of those is out with a consumer
    pub(super) taken_below: u64,
    /// No entry in `returned` below this number has a message to evict
    evicted_below: u64,
    /// Whether any entry may share its message, so that the sums above are not what [`Memory`] has
    has_shared: bool,
}

/// What comes next in a lane. If it is unread, its number and time are lower bounds
#[derive(Clone, Copy, Debug)]
pub(crate) struct Front {
    pub(crate) seq: u64,
    pub(crate) time: Millis,
    pub(crate) presence: Presence,
}

impl Front {
    #[inline]
    pub(super) fn of(entry: &Entry) -> Self {
        Self { seq: entry.seq, time: entry.time, presence: entry.presence() }
    }

    /// Whether its entry is in memory, with or without the message
    #[inline]
    pub(crate) fn is_read(self) -> bool {
        self.presence != Presence::Unread
    }
}

impl Lane {
    pub(super) fn new(level: u8) -> Self {
        Self { level, ..Self::default() }
    }

    pub(super) fn with_runs(level: u8, runs: Vec<Run>) -> Self {
        Self { runs: runs.into(), ..Self::new(level) }
    }

    #[inline]
    pub(super) fn front(&self) -> Option<Front> {
        let in_line = self.front_in_line();
        if self.returned.is_empty() {
            return in_line;
        }
        match self.returned.get_min() {
            Some(&(seq, ref entry)) if in_line.is_none_or(|front| seq < front.seq) => {
                Some(Front::of(entry))
            }
            _ => in_line,
        }
    }

    #[inline]
    fn front_in_line(&self) -> Option<Front> {
        match (self.head.front(), self.runs.front()) {
            (Some(entry), _) => Some(Front::of(entry)),
            (None, Some(run)) => {
                Some(Front { seq: run.seqs.start, time: run.earliest, presence: Presence::Unread })
            }
            (None, None) => self.tail.front().map(Front::of),
        }
    }

    #[inline]
    pub(super) fn push(&mut self, entry: Entry, effects: &mut Effects) {
        self.tail_bytes += entry.memory_bytes();
        self.has_shared |= entry.shared_stub().is_some();
        effects.memory.add(Holder::Tail, &entry);
        self.tail.push_back(entry);
    }

    pub(super) fn put_back(&mut self, entry: Entry, effects: &mut Effects) {
        self.returned_bytes += entry.memory_bytes();
        self.has_shared |= entry.shared_stub().is_some();
        if entry.message().is_some() {
            self.evicted_below = self.evicted_below.min(entry.seq);
        }
        effects.memory.add(Holder::Front, &entry);
        self.returned.insert(entry.seq, entry);
    }

    /// Takes the returned entry with this number or else the first in line, which must be read
    #[inline(always)]
    pub(super) fn take(&mut self, seq: u64, effects: &mut Effects) -> Entry {
        self.taken_below = self.taken_below.max(seq + 1);
        if !self.returned.is_empty()
            && let Some(entry) = self.returned.remove(&seq)
        {
            self.returned_bytes -= entry.memory_bytes();
            effects.memory.subtract(Holder::Front, &entry);
            return entry;
        }
        let (list, bytes, holder) = self.line();
        let entry = list.pop_front().expect("the front is read");
        *bytes -= entry.memory_bytes();
        effects.memory.subtract(holder, &entry);
        if list.is_empty() && list.capacity() > IDLE_CAPACITY {
            *list = VecDeque::new();
        }
        entry
    }

    /// The list that has the first entry in line, if that is read
    #[inline(always)]
    fn line(&mut self) -> (&mut VecDeque<Entry>, &mut u64, Holder) {
        match self.head.is_empty() {
            true => (&mut self.tail, &mut self.tail_bytes, Holder::Tail),
            false => (&mut self.head, &mut self.head_bytes, Holder::Front),
        }
    }

    /// Takes in what was read of its first run, and returns what turned out to be unreadable
    pub(super) fn handle_read(
        &mut self,
        entries: Vec<Entry>,
        next_offset: u64,
        effects: &mut Effects,
    ) -> Tally {
        let run = self.runs.front_mut().expect("the read was of this lane");
        self.head.reserve(entries.len());
        for entry in entries {
            if run.holds(&entry) {
                *run.tally_of(&entry) -= entry.tally();
                run.seqs.start = entry.seq + 1;
                self.head_bytes += entry.memory_bytes();
                self.has_shared |= entry.shared_stub().is_some();
                effects.memory.add(Holder::Front, &entry);
                self.head.push_back(entry);
            }
        }
        if next_offset == run.span.end || run.count() == 0 {
            return self.discard_run(effects);
        }
        run.discard_before(next_offset, &mut effects.jobs);
        Tally::default()
    }

    /// Whether `read` is of its first run, as that is now
    pub(super) fn has_asked_for(&self, read: &Read) -> bool {
        self.runs.front().is_some_and(|run| run.span.address() == read.span.address())
    }

    pub(super) fn handle_load(&mut self, mut loaded: Loaded, memory: &mut Memory) {
        self.has_shared = true;
        if !self.returned.is_empty() {
            for seq in loaded.seqs() {
                if let Some(entry) = self.returned.get_mut(&seq) {
                    self.returned_bytes += loaded.fill([entry], Holder::Front, memory);
                    self.evicted_below = self.evicted_below.min(seq);
                }
            }
        }
        let (list, bytes, holder) = self.line();
        *bytes += loaded.fill(list, holder, memory);
    }

    /// Drops a stream's first run or, if it has none, its first entry
    pub(super) fn discard_oldest(&mut self, effects: &mut Effects) -> Tally {
        match self.front() {
            Some(front) if front.is_read() => self.take(front.seq, effects).tally(),
            _ => self.discard_run(effects),
        }
    }

    /// Drops the first run, and returns what was left in it
    pub(super) fn discard_run(&mut self, effects: &mut Effects) -> Tally {
        let Some(mut run) = self.runs.pop_front() else { return Tally::default() };
        run.discard_before(run.span.end, &mut effects.jobs);
        if self.runs.is_empty() {
            self.runs = VecDeque::new();
        }
        run.tally()
    }

    /// Returns how many entries that was
    pub(super) fn spill_tail(&mut self, spiller: &mut Spiller<'_>) -> usize {
        self.tail.iter().for_each(|entry| spiller.effects.memory.subtract(Holder::Tail, entry));
        self.tail_bytes = 0;
        spiller.append(&mut self.runs, mem::take(&mut self.tail).into())
    }

    /// Moves to runs of their own the head, and about `count_max` of the requeued entries that lie
    /// outside all runs. Returns how many entries that was
    pub(super) fn spill_front(&mut self, count_max: usize, spiller: &mut Spiller<'_>) -> usize {
        let mut count = self.spill_gap(0, count_max, spiller);
        // From the back, since new runs move those behind them.
        for at in (1..=self.runs.len()).rev() {
            if self.returned.is_empty() || count >= count_max {
                break;
            }
            count += self.spill_gap(at, count_max - count, spiller);
        }
        count
    }

    /// The same, for the last of the entries that lie just before the run at `at`, or else the tail
    fn spill_gap(&mut self, at: usize, count_max: usize, spiller: &mut Spiller<'_>) -> usize {
        let start = at.checked_sub(1).map_or(0, |before| self.runs[before].seqs.end);
        let end = self.runs.get(at).map(|run| run.seqs.start);
        let end = end.or(self.tail.front().map(|entry| entry.seq)).unwrap_or(u64::MAX);
        let mut entries = Vec::new();
        if at == 0 {
            (entries, self.head_bytes) = (mem::take(&mut self.head).into(), 0);
            entries.iter().for_each(|entry| spiller.effects.memory.subtract(Holder::Front, entry));
        }
        // Those that lie among the head's go with it, or they would end up behind the new runs.
        let first_of_head = entries.first().map_or(u64::MAX, |entry| entry.seq);
        let is_taken = |&(count, seq): &(usize, u64)| count < count_max || seq > first_of_head;
        let in_gap = self.returned.range(start..end).rev().map(|(&seq, _)| seq);
        let seqs = Vec::from_iter(in_gap.enumerate().take_while(is_taken).map(|(_, seq)| seq));
        if !seqs.is_empty() {
            entries.extend(seqs.iter().rev().map(|&seq| self.take(seq, spiller.effects)));
            entries.sort_by_key(|entry| entry.seq);
        }
        let mut runs = VecDeque::new();
        let count = spiller.append(&mut runs, entries);
        self.runs.reserve_exact(runs.len());
        runs.into_iter().rev().for_each(|run| self.runs.insert(at, run));
        count
    }

    /// Evicts the messages of the head and of up to `count_max` requeued entries, which all stay.
    /// Returns how many requeued ones it has looked at
    pub(super) fn evict_front(&mut self, count_max: usize, spiller: &mut Spiller<'_>) -> usize {
        let mut evict = |entry: &mut Entry, bytes: &mut u64| {
            *bytes -= entry.memory_bytes();
            let is_evicted = spiller.evict(Holder::Front, entry, true);
            *bytes += entry.memory_bytes();
            is_evicted
        };
        self.head.iter_mut().for_each(|entry| _ = evict(entry, &mut self.head_bytes));
        let unseen = self.returned.range(self.evicted_below..).take(count_max);
        let seqs = Vec::from_iter(unseen.map(|(&seq, entry)| (seq, entry.memory_parts().1 > 0)));
        for &(seq, is_evictable) in &seqs {
            // Only then, since to change an entry copies its part of the map for a snapshot.
            if is_evictable && !evict(&mut self.returned[&seq], &mut self.returned_bytes) {
                return 0;
            }
            self.evicted_below = seq + 1;
        }
        seqs.len()
    }

    /// In replay, where deliveries leave no trace: moves the entries before `seq` out of the line
    ///
    /// Returns false if some of them have to be read first.
    pub(super) fn set_aside_before(&mut self, seq: u64, effects: &mut Effects) -> bool {
        while let Some(front) = self.front_in_line().filter(|front| front.seq < seq) {
            if !front.is_read() {
                return false;
            }
            let entry = self.take(front.seq, effects);
            self.put_back(entry, effects);
        }
        true
    }

    /// In replay: removes what is read of `seqs`, and says whether that was all
    pub(super) fn remove(
        &mut self,
        seqs: Range<u64>,
        removed: &mut Tally,
        effects: &mut Effects,
    ) -> bool {
        if !self.set_aside_before(seqs.start, effects) {
            return false;
        }
        while let Some(seq) = self
            .returned
            .get_next(&seqs.start)
            .map(|(&seq, _)| seq)
            .filter(|seq| seqs.contains(seq))
        {
            *removed += self.take(seq, effects).tally();
        }
        while let Some(front) = self.front_in_line().filter(|front| front.seq < seqs.end) {
            if !front.is_read() {
                return false;
            }
            *removed += self.take(front.seq, effects).tally();
        }
        true
    }

    /// Drops every entry
    pub(super) fn clear(&mut self, effects: &mut Effects) {
        while !self.runs.is_empty() {
            self.discard_run(effects);
        }
        let empty = Self { taken_below: self.taken_below, ..Self::new(self.level) };
        let full = mem::replace(self, empty);
        if full.has_shared {
            full.held().for_each(|(holder, entry)| effects.memory.subtract(holder, entry));
        } else {
            effects.memory.front_bytes -= full.returned_bytes + full.head_bytes;
            effects.memory.tail_bytes -= full.tail_bytes;
        }
        effects.discard(full.returned.len() + full.head.len() + full.tail.len(), full);
    }

    /// The entries that are in memory
    pub(super) fn held(&self) -> impl Iterator<Item = (Holder, &Entry)> {
        let front = self.returned.values().chain(&self.head).map(|entry| (Holder::Front, entry));
        front.chain(self.tail.iter().map(|entry| (Holder::Tail, entry)))
    }
}
