//! The changes that have been made and are not yet committed.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Poll, Waker};

use arneb_core::ChangeNumber;
use arneb_format::Change;
use parking_lot::Mutex;

use crate::pressure::Pressure;
use crate::signal::{WaiterId, Waiters};

#[derive(Default)]
pub(crate) struct Log {
    queue: Mutex<Queue>,
    committed: AtomicU64,
    waiters: Waiters,
    pub(crate) sync_count: AtomicU64,
    pub(crate) synced_bytes: AtomicU64,
    pub(crate) last_sync_ms: AtomicU64,
}

#[derive(Default)]
struct Queue {
    /// With their sizes. The last has the number `last`
    changes: VecDeque<(Change, u64)>,
    last: ChangeNumber,
    owed_bytes: u64,
}

pub(crate) struct Appended {
    pub(crate) number: ChangeNumber,
    pub(crate) bytes: u64,
}

impl Log {
    /// Goes on from a state that holds the changes up to `last`, which are committed
    pub(crate) fn resume(&self, last: ChangeNumber) {
        self.queue.lock().last = last;
        self.committed.store(last.0, SeqCst);
    }

    /// Adds a change if `admits` agrees, which runs while no other can be added
    ///
    /// The caller then calls [`Commit::handle_append`](super::Commit::handle_append).
    pub(crate) fn append(
        &self,
        change: Change,
        pressure: &Pressure,
        admits: impl FnOnce() -> bool,
    ) -> Option<Appended> {
        let bytes = change.weigh();
        let mut queue = self.queue.lock();
        admits().then(|| {
            pressure.gauges.unsynced_bytes.add(bytes);
            queue.changes.push_back((change, bytes));
            queue.last = queue.last.next();
            queue.owed_bytes += bytes;
            Appended { number: queue.last, bytes }
        })
    }

    /// Takes the oldest change, with its size
    pub(crate) fn pop(&self) -> Option<(Change, u64)> {
        self.queue.lock().changes.pop_front()
    }

    /// Brings the next checkpoint nearer
    pub(crate) fn owe(&self, bytes: u64) {
        self.queue.lock().owed_bytes += bytes;
    }

    /// The last change that has been made
    pub(crate) fn last(&self) -> ChangeNumber {
        self.queue.lock().last
    }

    /// About how much has been journalled since the start, which is what calls for checkpoints
    pub(crate) fn owed_bytes(&self) -> u64 {
        self.queue.lock().owed_bytes
    }

    /// The last change that would survive a power cut
    #[inline]
    pub(crate) fn committed(&self) -> ChangeNumber {
        ChangeNumber(self.committed.load(SeqCst))
    }

    /// Ready if `number` is committed. If not, `waker` is told of the next commit
    pub(crate) fn poll_committed(
        &self,
        number: ChangeNumber,
        id: WaiterId,
        waker: &Waker,
    ) -> Poll<()> {
        if number <= self.committed() {
            return Poll::Ready(());
        }
        self.waiters.enlist(id, waker);
        if number > self.committed() { Poll::Pending } else { Poll::Ready(()) }
    }

    /// Has all who wait for a commit look again, since none may come for long
    pub(crate) fn wake_all(&self) {
        self.waiters.wake_all();
    }

    pub(super) fn handle_commit(&self, last: ChangeNumber) {
        self.committed.store(last.0, SeqCst);
        self.waiters.wake_all();
    }
}
