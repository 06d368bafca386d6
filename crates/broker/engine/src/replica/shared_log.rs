//! The cluster's log as the threads share it, and as consensus uses it.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use arneb_format::{Body, EntryId, JournalEntry, LogEntry, LogRecord, Position, RaftIndex};
use arneb_store::{Archive, Sizes};
use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::log::Slot;
use super::{Need, Replica, ReplicatedLog};
use crate::Error;

pub(crate) struct SharedLog {
    log: Mutex<ReplicatedLog>,
    pub(super) archive: Archive,
    pub(crate) sizes: Sizes,
    /// Rung after a checkpoint, and when an engine begins to lead
    pub(crate) progress: Notify,
    /// A copy of [`Archive::is_incomplete`]
    pub(super) is_incomplete: AtomicBool,
}

impl SharedLog {
    pub(crate) fn new(archive: Archive, sizes: Sizes) -> Self {
        let (log, is_incomplete) = (ReplicatedLog::new(sizes).into(), AtomicBool::new(false));
        Self { log, archive, sizes, progress: Notify::new(), is_incomplete }
    }

    /// Takes the outcome of a recovery, which must not yet have erased what it dropped
    pub(crate) fn handle_recovery(&self, has_dropped: bool) -> Result<(), Error> {
        match has_dropped || self.archive.is_incomplete()? {
            true => self.set_incomplete(true),
            false => Ok(()),
        }
    }

    pub(super) fn set_incomplete(&self, is_incomplete: bool) -> Result<(), Error> {
        self.archive.set_incomplete(is_incomplete)?;
        self.is_incomplete.store(is_incomplete, Ordering::SeqCst);
        Ok(())
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, ReplicatedLog> {
        self.log.lock()
    }

    /// Calls those who waited for what has just been flushed
    pub(crate) fn report_flushed(&self) {
        let flushed = self.lock().take_flushed();
        flushed.into_iter().for_each(|flushed| flushed());
    }

    /// The first entries of `indexes`, up to about `weight_max`. This may block
    pub(crate) fn read(
        &self,
        indexes: Range<RaftIndex>,
        weight_max: u64,
    ) -> Result<Vec<LogEntry>, Error> {
        let whole = |slot: Slot| {
            let Some(place) = slot.place.filter(|_| slot.is_outline()) else {
                return Ok(slot.entry);
            };
            match JournalEntry::decode(&self.archive.read_entry(slot.journal_index, place)?)? {
                JournalEntry::Log(LogRecord::Append(entry)) => Ok(entry),
                _ => unreachable!("the entry's index and checksum are as they were written"),
            }
        };
        let slots = self.lock().first_slots(indexes, weight_max);
        slots.into_iter().map(whole).collect()
    }

    pub(super) async fn wait_until(&self, is_done: impl Fn() -> bool) {
        loop {
            let progress = self.progress.notified();
            if is_done() {
                return;
            }
            progress.await;
        }
    }
}

/// The log. A change to it can be read at once, and is durable after [`Self::flush`]
impl Replica {
    /// The last entry that was let go of, and the last of all
    pub fn log_bounds(&self) -> (Option<EntryId>, Option<EntryId>) {
        let log = self.shared().lock();
        (log.purged, log.last_id())
    }

    /// Adds entries at the end
    pub fn append(&self, entries: impl IntoIterator<Item = LogEntry>) {
        let mut log = self.shared().lock();
        entries.into_iter().for_each(|entry| log.push(LogRecord::Append(entry)));
    }

    /// Voids the entries from `index` on
    pub fn truncate(&self, index: RaftIndex) {
        self.shared().lock().push(LogRecord::Truncate(index));
    }

    /// Lets go of the entries up to `last`, which a checkpoint must hold
    pub fn purge(&self, last: EntryId) {
        self.shared().lock().purge(last);
    }

    /// What [`Self::change_local`] last made; empty in a folder that has never been a cluster's
    pub fn local(&self) -> Bytes {
        self.shared().lock().local.clone()
    }

    /// Keeps a few bytes about this node alone, which `change` makes of those before
    pub fn change_local(&self, change: impl FnOnce(&[u8]) -> Bytes) {
        let mut log = self.shared().lock();
        let local = change(&log.local);
        log.push(LogRecord::Local(local));
    }

    /// Has all that was changed so far synced, and then calls `flushed`
    pub fn flush(&self, flushed: impl FnOnce() + Send + 'static) {
        let due = self.shared().lock().when_flushed(Box::new(flushed));
        due.map_or_else(|| self.engine().shared().bells.journal.ring(), |flushed| flushed());
    }

    /// The first entries of `indexes`, up to about `bytes_max`, if they are all in memory
    pub fn read_cached(&self, indexes: Range<RaftIndex>, bytes_max: u64) -> Option<Vec<LogEntry>> {
        let slots = self.shared().lock().first_slots(indexes, bytes_max);
        slots.into_iter().map(|slot| (!slot.is_outline()).then_some(slot.entry)).collect()
    }

    /// As [`Self::read_cached`], from the journal if need be. This blocks
    pub fn read(&self, indexes: Range<RaftIndex>, bytes_max: u64) -> Result<Vec<LogEntry>, Error> {
        self.shared().read(indexes, bytes_max)
    }

    /// The entries of `indexes` that are the cluster's own, and the ids of the others
    pub fn outline(&self, indexes: Range<RaftIndex>) -> Vec<(EntryId, Option<Bytes>)> {
        let outline = |slot: &Slot| match &slot.entry.body {
            Body::Batch(_) => (slot.entry.id, None),
            Body::Other(bytes) => (slot.entry.id, Some(bytes.clone())),
        };
        self.shared().lock().slots(indexes).map(outline).collect()
    }

    /// The last that [`Self::commit`] was given or, after a restart, the checkpoint's
    pub fn committed(&self) -> Option<Position> {
        self.shared().lock().committed.clone()
    }

    /// Has the log applied up to `position`, in the background
    pub fn commit(&self, position: Position) {
        self.shared().lock().committed = Some(position);
        let engine = self.engine();
        if !engine.shared().commit.is_serving() {
            engine.shared().bells.segments.ring();
        }
    }

    /// Has the next checkpoints keep what other nodes need, within limits
    pub fn keep_for(&self, needs: Vec<Need>) {
        self.shared().lock().needs = needs;
    }

    /// Where the durable checkpoint stands, and the last entry that it lets go of
    pub fn checkpointed(&self) -> Option<(Position, Option<EntryId>)> {
        let standing = self.shared().lock().checkpoint.clone()?;
        Some((standing.position?, standing.purged))
    }

    /// Waits for a checkpoint that holds all that is committed. Cancel safe
    pub async fn checkpoint(&self) {
        let wanted = self.committed().map(|position| position.id);
        self.shared().lock().checkpoint_wanted = wanted;
        self.engine().shared().bells.segments.ring();
        self.shared().wait_until(|| self.shared().lock().checkpointed_id() >= wanted).await;
    }
}
