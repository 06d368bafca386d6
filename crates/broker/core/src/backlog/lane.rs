use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use imbl::OrdMap;

use super::{Run, Spiller, read_bytes};
use crate::effects::Reader;
use crate::entry::Tally;
use crate::{DiskJob, Effects, Entry, Millis, Read};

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
    pub(super) returned_bytes: u64,
    pub(super) head_bytes: u64,
    pub(super) tail_bytes: u64,
    /// No entry from this number on has ever been taken, so none of those is out with a consumer
    pub(super) taken_below: u64,
    /// The segment of the read that is under way
    pub(super) reading: Option<u64>,
}

/// What comes next in a lane. If it is on disk, its number and time are lower bounds
#[derive(Clone, Copy, Debug)]
pub(crate) struct Front {
    pub(crate) seq: u64,
    pub(crate) time: Millis,
    pub(crate) is_loaded: bool,
}

impl Front {
    #[inline]
    pub(super) fn of(entry: &Entry) -> Self {
        Self { seq: entry.seq, time: entry.time, is_loaded: true }
    }
}

impl Lane {
    pub(super) fn new(level: u8) -> Self {
        Self { level, ..Self::default() }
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
                Some(Front { seq: run.seqs.start, time: run.earliest, is_loaded: false })
            }
            (None, None) => self.tail.front().map(Front::of),
        }
    }

    #[inline]
    pub(super) fn push(&mut self, entry: Entry, effects: &mut Effects) {
        self.tail_bytes += entry.memory_bytes();
        effects.memory.tail_bytes += entry.memory_bytes();
        self.tail.push_back(entry);
    }

    pub(super) fn put_back(&mut self, entry: Entry, effects: &mut Effects) {
        self.returned_bytes += entry.memory_bytes();
        effects.memory.front_bytes += entry.memory_bytes();
        self.returned.insert(entry.seq, entry);
    }

    /// Takes the returned entry with this number or else the first in line, which must be loaded
    #[inline(always)]
    pub(super) fn take(&mut self, seq: u64, effects: &mut Effects) -> Entry {
        self.taken_below = self.taken_below.max(seq + 1);
        if !self.returned.is_empty()
            && let Some(entry) = self.returned.remove(&seq)
        {
            self.returned_bytes -= entry.memory_bytes();
            effects.memory.front_bytes -= entry.memory_bytes();
            return entry;
        }
        let (list, own_bytes, all_bytes) = if self.head.is_empty() {
            (&mut self.tail, &mut self.tail_bytes, &mut effects.memory.tail_bytes)
        } else {
            (&mut self.head, &mut self.head_bytes, &mut effects.memory.front_bytes)
        };
        let entry = list.pop_front().expect("the front is loaded");
        *own_bytes -= entry.memory_bytes();
        *all_bytes -= entry.memory_bytes();
        if list.is_empty() && list.capacity() > IDLE_CAPACITY {
            *list = VecDeque::new();
        }
        entry
    }

    /// Asks for more of the first run, early enough that a fast consumer need not wait
    #[inline]
    pub(super) fn read_ahead(&mut self, reader: Reader, effects: &mut Effects) {
        let Some(run) = self.runs.front() else { return };
        let bytes_max = read_bytes(effects);
        if self.reading.is_none() && self.head_bytes <= bytes_max as u64 / 2 {
            self.reading = Some(run.segment);
            effects.jobs.push(DiskJob::Read(Read {
                segment: run.segment,
                range: run.offsets(),
                bytes_max,
                reader,
            }));
        }
    }

    /// Takes in what was read, and returns what turned out to be unreadable
    pub(super) fn handle_read(
        &mut self,
        read: &Read,
        entries: Vec<Entry>,
        next_offset: u64,
        effects: &mut Effects,
    ) -> Tally {
        self.reading = None;
        let asked = (read.segment, read.range.start);
        let Some(run) =
            self.runs.front_mut().filter(|run| (run.segment, run.offsets.start) == asked)
        else {
            return Tally::default();
        };
        run.offsets.start = next_offset;
        for entry in entries {
            if run.holds(&entry) {
                *run.tally_of(&entry) -= Tally::of(&entry.message);
                run.seqs.start = entry.seq + 1;
                self.head_bytes += entry.memory_bytes();
                effects.memory.front_bytes += entry.memory_bytes();
                self.head.push_back(entry);
            }
        }
        if run.offsets.is_empty() || run.count() == 0 {
            self.discard_run(effects)
        } else {
            Tally::default()
        }
    }

    /// Drops a stream's first run or, if it has none, its first entry
    pub(super) fn discard_oldest(&mut self, effects: &mut Effects) -> Tally {
        match self.front() {
            Some(Front { seq, is_loaded: true, .. }) => Tally::of(&self.take(seq, effects).message),
            _ => self.discard_run(effects),
        }
    }

    /// Drops the first run, and returns what was left in it
    pub(super) fn discard_run(&mut self, effects: &mut Effects) -> Tally {
        let Some(run) = self.runs.pop_front() else { return Tally::default() };
        effects.jobs.push(DiskJob::Discard { segment: run.segment });
        run.tally()
    }

    /// Returns how many entries that was
    pub(super) fn spill_tail(&mut self, spiller: &mut Spiller<'_>) -> usize {
        spiller.effects.memory.tail_bytes -= mem::take(&mut self.tail_bytes);
        spiller.append(&mut self.runs, mem::take(&mut self.tail))
    }

    /// Moves the last `count_max` of the requeued entries that lie ahead of the runs to runs of their
    /// own, with the head. Returns how many requeued ones that was
    pub(super) fn spill_returned(&mut self, count_max: usize, spiller: &mut Spiller<'_>) -> usize {
        let first_behind = self.runs.front().map(|run| run.seqs.start);
        let first_behind = first_behind.or(self.tail.front().map(|entry| entry.seq));
        let ahead = || self.returned.range(..first_behind.unwrap_or(u64::MAX)).rev();
        // Those that lie among the head's go with it, or they would end up behind the new runs.
        let first_of_head = self.head.front().map_or(u64::MAX, |entry| entry.seq);
        let is_taken =
            |&(count, (&seq, _)): &(usize, (&u64, _))| count < count_max || seq > first_of_head;
        let seqs =
            Vec::from_iter(ahead().enumerate().take_while(is_taken).map(|(_, (&seq, _))| seq));
        if seqs.is_empty() {
            return 0;
        }
        let mut entries = Vec::from(mem::take(&mut self.head));
        spiller.effects.memory.front_bytes -= mem::take(&mut self.head_bytes);
        entries.extend(seqs.iter().rev().map(|&seq| self.take(seq, spiller.effects)));
        entries.sort_by_key(|entry| entry.seq);

        let mut runs = VecDeque::new();
        spiller.append(&mut runs, entries);
        runs.into_iter().rev().for_each(|run| self.runs.push_front(run));
        seqs.len()
    }

    /// In replay, where deliveries leave no trace: moves the entries before `seq` out of the line
    ///
    /// Returns false if some of them have to be read first.
    pub(super) fn set_aside_before(&mut self, seq: u64, effects: &mut Effects) -> bool {
        while let Some(front) = self.front_in_line().filter(|front| front.seq < seq) {
            if !front.is_loaded {
                return false;
            }
            let entry = self.take(front.seq, effects);
            self.put_back(entry, effects);
        }
        true
    }

    /// In replay: removes what is loaded of `seqs`, and says whether that was all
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
            *removed += Tally::of(&self.take(seq, effects).message);
        }
        while let Some(front) = self.front_in_line().filter(|front| front.seq < seqs.end) {
            if !front.is_loaded {
                return false;
            }
            *removed += Tally::of(&self.take(front.seq, effects).message);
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
        effects.memory.front_bytes -= full.returned_bytes + full.head_bytes;
        effects.memory.tail_bytes -= full.tail_bytes;
        effects.discard(full.returned.len() + full.head.len() + full.tail.len(), full);
    }

    /// The entries that are in memory
    pub(super) fn resident(&self) -> impl Iterator<Item = &Entry> {
        self.returned.values().chain(&self.head).chain(&self.tail)
    }
}
