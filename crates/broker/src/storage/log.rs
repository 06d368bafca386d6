//! The way into the journal: changes go in, and a commit index comes out.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Waker;

use arneb_core::Record;
use arneb_store::{Journal, JournalMarks, StoreError};

use super::{Change, track};
use crate::Broker;
use crate::pressure::Pressure;
use crate::signal::{WaiterId, Waiters, lock};

#[derive(Default)]
pub(crate) struct Log {
    queue: Mutex<Queue>,
    committed_index: AtomicU64,
    waiters: Waiters,
    pub(crate) sync_count: AtomicU64,
    pub(crate) synced_bytes: AtomicU64,
}

#[derive(Default)]
struct Queue {
    /// With their sizes. The last has the index `last_index`
    changes: VecDeque<(Change<'static>, u64)>,
    last_index: u64,
    /// Since the start, counting a message once for each of its queues
    owed_bytes: u64,
}

impl Log {
    /// Goes on from a journal whose entries up to `index` are durable
    pub(super) fn resume(&self, index: u64) {
        lock(&self.queue).last_index = index;
        self.committed_index.store(index, SeqCst);
    }

    /// Returns the change's index and its size. The caller rings the journal's bell
    pub(crate) fn append(&self, change: Change<'static>, pressure: &Pressure) -> (u64, u64) {
        const EDIT_BYTES: u64 = 128;
        let (bytes, owed_bytes) = match &change {
            Change::Directory(edits) => {
                (EDIT_BYTES * edits.len() as u64, EDIT_BYTES * edits.len() as u64)
            }
            Change::Vhost { records, .. } => records
                .iter()
                .map(Record::weigh)
                .fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1)),
        };
        pressure.unsynced_bytes.add(bytes);
        let mut queue = lock(&self.queue);
        queue.changes.push_back((change, bytes));
        queue.last_index += 1;
        queue.owed_bytes += owed_bytes;
        (queue.last_index, bytes)
    }

    pub(crate) fn last_index(&self) -> u64 {
        lock(&self.queue).last_index
    }

    /// What the queues would write to segments if all that was ever journalled stayed in them
    pub(super) fn owed_bytes(&self) -> u64 {
        lock(&self.queue).owed_bytes
    }

    /// The last entry that would survive a power cut
    #[inline]
    pub(crate) fn committed_index(&self) -> u64 {
        self.committed_index.load(SeqCst)
    }

    /// Whether `index` is committed. If not, `waker` is told of the next commit
    pub(crate) fn poll_committed(&self, index: u64, id: WaiterId, waker: &Waker) -> bool {
        index <= self.committed_index() || {
            self.waiters.enlist(id, waker);
            index <= self.committed_index()
        }
    }
}

/// Writes whatever has gathered, and syncs it. There is no timer: a sync's duration is the batching
pub(crate) struct JournalWorker {
    journal: Journal,
    marks: JournalMarks,
    /// The size of what is staged, as it was counted among the unsynced bytes
    staged_bytes: u64,
}

impl JournalWorker {
    pub(super) fn new(journal: Journal, marks: JournalMarks) -> Self {
        Self { journal, marks, staged_bytes: 0 }
    }

    pub(crate) fn step(&mut self, broker: &Broker) -> Result<bool, StoreError> {
        let shared = broker.shared();
        let (log, pressure) = (&shared.log, &shared.pressure);
        while self.journal.has_room() {
            let Some((change, bytes)) = lock(&log.queue).changes.pop_front() else { break };
            self.journal.stage(|out| change.encode(out));
            self.staged_bytes += bytes;
        }
        if !self.journal.has_staged() {
            return Ok(false);
        }
        let synced =
            self.journal.commit().map(|bytes| _ = log.synced_bytes.fetch_add(bytes, Relaxed));
        if self.marks.is_short_of_files() {
            shared.bells.keeper.ring();
        }
        if !track(synced, &pressure.journal_is_stalled, shared)? {
            return Ok(false);
        }

        let index = self.journal.committed_index();
        log.sync_count.fetch_add(1, Relaxed);
        // Streams first, so that a publisher that has its confirm finds its message there.
        for host in broker.catalog().hosts.values().filter(|host| host.awaits_commit.load(SeqCst)) {
            let mut turn = host.turn();
            turn.handle_commit(index);
            host.awaits_commit.store(turn.awaits_commit(), SeqCst);
        }
        log.committed_index.store(index, SeqCst);
        log.waiters.wake_all();
        pressure.unsynced_bytes.subtract(std::mem::take(&mut self.staged_bytes));
        pressure.relieve();
        Ok(true)
    }
}
