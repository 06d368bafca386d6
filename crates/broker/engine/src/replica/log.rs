//! The cluster's log on this node: an index over the journal, and the records on their way there.
//!
//! Invariants:
//! - A record gets its journal index as it is made, so a checkpoint can name exactly where recovery
//!   begins.
//! - A batch's changes stay in memory until they are in the journal, and the latest for longer.
//! - The log outlives the engines that are built from it.
//!
//! The journal is only ever appended to, while Raft may take entries back. So the two are counted
//! apart. Here a new leader has replaced entry 8:
//!
//! | `JournalIndex` | 41 | 42 | 43 | 44 | 45 |
//! |---|---|---|---|---|---|
//! | record | append 7 | append 8 | a vote | truncate 8 | append 8 |
//!
//! The slot of `RaftIndex` 8 then has the journal index 45, and 42 is never read again.

use std::collections::VecDeque;
use std::ops::Range;

use arneb_format::{Body, EntryId, LogEntry, LogRecord, Position, RaftIndex, Standing};
use arneb_store::{JournalIndex, JournalMark, JournalPlace, Sizes};
use bytes::Bytes;

/// Called once all records before it are durable
pub(crate) type Flushed = Box<dyn FnOnce() + Send>;

/// What another node has yet to get
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Need {
    /// The first entry that it is not known to have
    pub index: RaftIndex,
    /// Whether it is catching up, and not away
    pub is_running: bool,
}

#[derive(Clone)]
pub(super) struct Slot {
    /// Its batch is an outline once that has left memory
    pub(super) entry: LogEntry,
    pub(super) journal_index: JournalIndex,
    pub(super) place: Option<JournalPlace>,
    /// The weights of all entries before it, and its own
    pub(super) weights: Range<u64>,
}

impl Slot {
    /// Whether its batch's changes have left memory
    pub(super) fn is_outline(&self) -> bool {
        matches!(&self.entry.body, Body::Batch(batch) if batch.changes.is_empty())
    }
}

pub(crate) struct ReplicatedLog {
    sizes: Sizes,
    /// Consecutive
    slots: VecDeque<Slot>,
    pub(super) purged: Option<EntryId>,
    pub(crate) local: Bytes,
    /// The first has the journal index after `flushed`
    unflushed: VecDeque<LogRecord>,
    flushed: JournalIndex,
    waiting: VecDeque<(JournalIndex, Flushed)>,
    /// The slots before this index have been made outlines
    cached_from: RaftIndex,
    pub(crate) committed: Option<Position>,
    /// Of the durable checkpoint; `None` until one has been read
    pub(crate) checkpoint: Option<Standing>,
    /// A checkpoint has been asked for that holds this entry
    pub(crate) checkpoint_wanted: Option<EntryId>,
    pub(super) needs: Vec<Need>,
}

impl ReplicatedLog {
    /// How many checkpoints' worth of the log is kept for a node that is away, and one that runs
    const ABSENT_CHECKPOINTS_MAX: u64 = 4;
    const RUNNING_CHECKPOINTS_MAX: u64 = 64;

    pub(crate) fn new(sizes: Sizes) -> Self {
        Self {
            sizes,
            slots: VecDeque::new(),
            purged: None,
            local: Bytes::new(),
            unflushed: VecDeque::new(),
            flushed: JournalIndex::default(),
            waiting: VecDeque::new(),
            cached_from: RaftIndex::FIRST,
            committed: None,
            checkpoint: None,
            checkpoint_wanted: None,
            needs: Vec::new(),
        }
    }

    /// Whether the folder has ever been a cluster's
    pub(crate) fn is_used(&self) -> bool {
        !self.local.is_empty() || self.committed.is_some() || !self.slots.is_empty()
    }

    /// What an entry counts for in every limit. A small one costs a slot, so it counts for more
    pub(crate) fn weight(sizes: Sizes, bytes: usize) -> u64 {
        (bytes as u64).max(sizes.file_bytes / 2048)
    }

    pub(super) fn last_id(&self) -> Option<EntryId> {
        self.slots.back().map(|slot| slot.entry.id).or(self.purged)
    }

    /// Those of `indexes` that the log has
    pub(super) fn slots(&self, indexes: Range<RaftIndex>) -> impl Iterator<Item = &Slot> {
        let end = self.offset_of(indexes.end);
        self.slots.range(self.offset_of(indexes.start).min(end)..end)
    }

    /// The first of `indexes`, and as many more as weigh up to about `weight_max`
    pub(super) fn first_slots(&self, indexes: Range<RaftIndex>, weight_max: u64) -> Vec<Slot> {
        let mut slots = self.slots(indexes).peekable();
        let start = slots.peek().map_or(0, |slot| slot.weights.start);
        slots.take_while(|slot| slot.weights.start - start < weight_max).cloned().collect()
    }

    pub(crate) fn checkpointed_id(&self) -> Option<EntryId> {
        Some(self.checkpoint.as_ref()?.position.as_ref()?.id)
    }

    fn offset_of(&self, index: RaftIndex) -> usize {
        let first = self.slots.front().map_or(RaftIndex::FIRST, |slot| slot.entry.id.index);
        index.since(first).min(self.slots.len() as u64) as usize
    }

    pub(super) fn weight_of(&self, indexes: Range<RaftIndex>) -> u64 {
        let weight_before = |index| match self.slots.get(self.offset_of(index)) {
            Some(slot) => slot.weights.start,
            None => self.slots.back().map_or(0, |slot| slot.weights.end),
        };
        weight_before(indexes.end).saturating_sub(weight_before(indexes.start))
    }

    fn last_journal_index(&self) -> JournalIndex {
        self.flushed + self.unflushed.len() as u64
    }

    /// Takes effect at once, and goes to the journal after the records before it
    pub(super) fn push(&mut self, record: LogRecord) {
        self.unflushed.push_back(record.clone());
        match record {
            LogRecord::Append(entry) => {
                self.truncate(entry.id.index);
                // Only a salvage leaves a gap, and what lies before it is worth keeping.
                while let Some(index) = self.slots.back().map(|slot| slot.entry.id.index + 1)
                    && index < entry.id.index
                {
                    let id = EntryId { index, ..entry.id };
                    self.add_slot(LogEntry { id, body: Body::Other(Bytes::new()) });
                }
                self.add_slot(entry);
            }
            LogRecord::Truncate(from) => self.truncate(from),
            LogRecord::Local(local) => self.local = local,
        }
    }

    fn add_slot(&mut self, entry: LogEntry) {
        let bytes = match &entry.body {
            Body::Batch(batch) => batch.changes.len(),
            Body::Other(bytes) => bytes.len(),
        };
        let start = self.slots.back().map_or(0, |slot| slot.weights.end);
        let weights = start..start + Self::weight(self.sizes, bytes);
        self.slots.push_back(Slot {
            entry,
            journal_index: self.last_journal_index(),
            place: None,
            weights,
        });
    }

    fn truncate(&mut self, from: RaftIndex) {
        self.slots.truncate(self.offset_of(from));
        self.cached_from = self.cached_from.min(from);
    }

    /// Needs no record: after a restart, the checkpoint says where the log begins
    pub(super) fn purge(&mut self, last: EntryId) {
        self.slots.drain(..self.offset_of(last.index + 1));
        self.slots.shrink_to(2 * self.slots.len());
        self.purged = self.purged.max(Some(last));
    }

    /// Hands `callback` back if it is due already
    pub(super) fn when_flushed(&mut self, callback: Flushed) -> Option<Flushed> {
        if self.unflushed.is_empty() {
            return Some(callback);
        }
        self.waiting.push_back((self.last_journal_index(), callback));
        None
    }

    pub(crate) fn flushed(&self) -> JournalIndex {
        self.flushed
    }

    /// The record that follows the journal's entry `journal_index`
    pub(crate) fn record_after(&self, journal_index: JournalIndex) -> Option<LogRecord> {
        self.unflushed.get((journal_index.0 - self.flushed.0) as usize).cloned()
    }

    /// Notes that the oldest unflushed record is in the journal, or is one that recovery passes over
    pub(crate) fn handle_flushed(&mut self, place: Option<JournalPlace>) {
        self.flushed = self.flushed + 1;
        let Some(LogRecord::Append(LogEntry { id, .. })) = self.unflushed.pop_front() else {
            return;
        };
        let (offset, journal_index) = (self.offset_of(id.index), self.flushed);
        let Some(slot) =
            self.slots.get_mut(offset).filter(|slot| slot.journal_index == journal_index)
        else {
            return;
        };
        slot.place = place;

        let cached = self.offset_of(self.cached_from).min(offset)..=offset;
        let weight_min = self.slots[offset].weights.end.saturating_sub(self.sizes.file_bytes);
        for slot in self.slots.range_mut(cached).take_while(|slot| slot.weights.end <= weight_min) {
            if let (Body::Batch(batch), Some(_)) = (&mut slot.entry.body, slot.place) {
                batch.changes = Bytes::new();
            }
            self.cached_from = slot.entry.id.index + 1;
        }
    }

    /// To be called without the lock
    pub(crate) fn take_flushed(&mut self) -> Vec<Flushed> {
        let count =
            self.waiting.partition_point(|&(journal_index, _)| journal_index <= self.flushed);
        self.waiting.drain(..count).map(|(_, callback)| callback).collect()
    }

    /// The journal from here on holds entries that may be asked for
    pub(crate) fn held_from(&self) -> Option<JournalMark> {
        self.slots.iter().find_map(|slot| slot.place).map(JournalPlace::mark)
    }

    /// The last entry that a checkpoint at `position` lets go of
    ///
    /// A node that lacks one needs a whole checkpoint, so a few more are kept than any is known to need.
    /// Say the checkpoint holds entry 900, and a node that is away needs 700. If the entries from 700
    /// on weigh less than four checkpoints, they stay, with two journal files' worth before them.
    /// If they weigh more, that node is given up, and only the last two files' worth stays.
    pub(crate) fn purgeable(&self, position: EntryId, is_disk_short: bool) -> Option<EntryId> {
        let weight_from = |index| self.weight_of(index..RaftIndex::END);
        let first_kept = RaftIndex::after(self.purged);
        let needed = self.needs.iter().filter_map(|&Need { index, is_running }| {
            let checkpoints_max = match is_running {
                true => Self::RUNNING_CHECKPOINTS_MAX,
                false if index >= first_kept => Self::ABSENT_CHECKPOINTS_MAX,
                false => return None,
            };
            Some(weight_from(index))
                .filter(|&it| it <= checkpoints_max * self.sizes.checkpoint_bytes())
        });
        let kept =
            if is_disk_short { 0 } else { needed.max().unwrap_or(0) + 2 * self.sizes.file_bytes };
        let unneeded_count =
            self.slots.partition_point(|slot| weight_from(slot.entry.id.index) > kept);
        let end = unneeded_count.min(self.offset_of(position.index + 1));
        let last = end.checked_sub(1).map(|offset| self.slots[offset].entry.id);
        last.max(self.purged).max(self.checkpoint.as_ref().and_then(|it| it.purged))
    }

    /// Where recovery must begin to find the entries after `purged`. Take `now` before the lock
    ///
    /// In the table above, with 7 purged, it passes over all up to 44. The vote at 43 is not lost,
    /// since the checkpoint has a copy of `local`.
    pub(crate) fn start_after(
        &self,
        purged: Option<EntryId>,
        now: JournalMark,
    ) -> (JournalIndex, JournalMark) {
        match self.slots(RaftIndex::after(purged)..RaftIndex::END).next() {
            Some(slot) => {
                (slot.journal_index.previous(), slot.place.map_or(now, JournalPlace::mark))
            }
            None => (self.last_journal_index(), now),
        }
    }

    /// Takes the checkpoint from which a recovery begins
    pub(crate) fn begin_recovery(&mut self, journal_index: JournalIndex, standing: Standing) {
        if self.checkpoint.is_none() {
            (self.purged, self.local) = (standing.purged, standing.local.clone());
        }
        self.pass_over(journal_index);
        let id = |position: &Option<Position>| position.as_ref().map(|it| it.id);
        if id(&self.committed) < id(&standing.position) {
            self.committed.clone_from(&standing.position);
        }
        self.checkpoint = Some(standing);
    }

    /// Takes a journal entry that recovery has read
    ///
    /// A rebuild reads the journal while this log lives on, so then it has the record already.
    pub(crate) fn handle_recovered(
        &mut self,
        journal_index: JournalIndex,
        place: JournalPlace,
        record: LogRecord,
    ) {
        self.pass_over(journal_index.previous());
        if journal_index > self.last_journal_index() {
            self.push(record);
        }
        if journal_index > self.flushed {
            self.handle_flushed(Some(place));
        }
    }

    /// Notes that the journal's entries up to `journal_index` will never be read
    pub(crate) fn pass_over(&mut self, journal_index: JournalIndex) {
        while self.flushed < journal_index && !self.unflushed.is_empty() {
            self.handle_flushed(None);
        }
        self.flushed = self.flushed.max(journal_index);
    }

    /// Ends the first recovery
    ///
    /// The other nodes can commit an entry before this one has synced it, and a checkpoint may then
    /// hold it. Say the checkpoint holds entry 12 of term 3. After a crash the journal may end with
    /// entry 10, or have a 12 of term 2 that the leader had replaced. This node had acknowledged
    /// neither 11 nor the new 12, so it drops the log, which begins anew after 12.
    pub(crate) fn reconcile(&mut self) {
        let Some(position) = self.committed.as_ref().map(|position| position.id) else { return };
        let first = self.slots.front().map(|slot| slot.entry.id.index);
        if self.slots(position.index..position.index + 1).any(|slot| slot.entry.id == position) {
            return;
        }
        if first.is_some_and(|first| first <= position.index) {
            self.push(LogRecord::Truncate(RaftIndex::FIRST));
        }
        self.purged = Some(position);
    }
}
