//! The one seam: changes go in, and a commit index comes out.
//!
//! Alone, the journal's worker takes the changes. In a cluster a [`Reign`](crate::Reign) does.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;

use super::Change;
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
    /// Goes on from a state that holds the changes up to `index`, which are durable
    pub(super) fn resume(&self, index: u64) {
        lock(&self.queue).last_index = index;
        self.committed_index.store(index, SeqCst);
    }

    /// Returns the change's index and its size. The caller rings for it
    pub(crate) fn append(&self, change: Change<'static>, pressure: &Pressure) -> (u64, u64) {
        let (bytes, owed_bytes) = change.weigh();
        pressure.unsynced_bytes.add(bytes);
        let mut queue = lock(&self.queue);
        queue.changes.push_back((change, bytes));
        queue.last_index += 1;
        queue.owed_bytes += owed_bytes;
        (queue.last_index, bytes)
    }

    /// Takes the oldest change, with its size
    pub(crate) fn pop(&self) -> Option<(Change<'static>, u64)> {
        lock(&self.queue).changes.pop_front()
    }

    /// Brings the next checkpoint nearer
    pub(crate) fn owe(&self, bytes: u64) {
        lock(&self.queue).owed_bytes += bytes;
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

/// Lets all go on that waited for the changes up to `index`, which took `unsynced_bytes`
pub(crate) fn handle_commit(broker: &Broker, index: u64, unsynced_bytes: u64) {
    let shared = broker.shared();
    // Streams first, so that a publisher that has its confirm finds its message there.
    for host in broker.catalog().hosts.values().filter(|host| host.awaits_commit.load(SeqCst)) {
        let mut turn = host.turn();
        turn.handle_commit(index);
        host.awaits_commit.store(turn.awaits_commit(), SeqCst);
    }
    shared.log.committed_index.store(index, SeqCst);
    shared.log.waiters.wake_all();
    shared.pressure.unsynced_bytes.subtract(unsynced_bytes);
    shared.pressure.relieve();
    if broker.is_replica() && lock(&shared.handover).to_write.is_some() {
        shared.bells.keeper.ring();
    }
}
