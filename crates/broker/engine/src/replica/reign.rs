//! A leader's side of the log: its changes become batches, and their commits confirms.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arneb_core::ChangeNumber;
use arneb_format::{Batch, EntryId};

use super::{Replica, ReplicatedLog};
use crate::Engine;
use crate::commit::Commit;

/// A batch is closed once it is this large
const BATCH_BYTES: usize = 1 << 20;

/// An engine that serves clients, and whose changes the cluster has to commit
///
/// Its state runs ahead of the log, so whatever ends a reign, [`Replica::rebuild`] must follow.
pub struct Reign {
    engine: Engine,
    /// The last change that is in a batch
    proposed: ChangeNumber,
}

impl Replica {
    /// Starts the engine once it has applied `barrier`, a committed entry of this node's own term
    ///
    /// [`Self::rebuild`] must follow even if this is cancelled.
    pub async fn lead(&self, barrier: EntryId) -> Reign {
        let engine = self.engine();
        engine.replicated().lead_after.set(barrier).expect("an engine leads once");
        engine.shared().bells.segments.ring();
        self.shared().wait_until(|| engine.replicated().is_serving()).await;
        Reign { proposed: engine.shared().log.committed(), engine }
    }
}

impl Reign {
    /// The engine
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Waits for changes, and takes what has gathered since the last batch. Cancel safe
    ///
    /// With it come the bytes that it counts for in the budget, until it is committed and flushed.
    pub async fn next_batch(&mut self) -> (Batch, u64) {
        let (log, replicated) = (&self.engine.shared().log, self.engine.replicated());
        let (first, mut changes, mut bytes) = (self.proposed.next(), Vec::new(), 0);
        while changes.len() < BATCH_BYTES {
            match log.pop() {
                Some((change, change_bytes)) => {
                    changes.reserve(change_bytes as usize);
                    change.encode(&mut changes);
                    self.proposed = self.proposed.next();
                    bytes += change_bytes;
                }
                None if changes.is_empty() => replicated.proposer.notified().await,
                None => break,
            }
        }
        log.owe(ReplicatedLog::weight(replicated.log.sizes, changes.len()) - changes.len() as u64);
        (Batch::new(first..self.proposed.next(), changes.into_boxed_slice().into()), bytes)
    }

    /// Gives [`Self::next_batch`] something to return, even if no client does
    pub fn make_empty_change(&self) {
        self.engine.fence();
    }

    /// How long this node's last sync of its journal took, in whole milliseconds
    pub fn sync_time(&self) -> Duration {
        Duration::from_millis(self.engine.shared().log.last_sync_ms.load(Relaxed))
    }

    /// Has the clients that add much wait while more than `bytes` are uncommitted
    ///
    /// Those that wait already look again at the next [`Self::handle_commit`].
    pub fn set_window(&self, bytes: u64) {
        self.engine.shared().pressure.window_bytes.store(bytes, Relaxed);
    }

    /// Confirms the oldest batch, now that a majority has synced it. This locks no vhost
    pub fn handle_commit(&self, batch: &Batch, bytes: u64) {
        let shared = self.engine.shared();
        shared.pressure.gauges.unflushed_bytes.add(bytes);
        shared.handle_commit(batch.last_change(), bytes);
        if !shared.awaiting_commit.lock().is_empty() {
            shared.bells.monitor.ring();
        }
        if shared.handover.lock().to_write.is_some() {
            shared.bells.checkpointer.ring();
        }
    }

    /// Takes the size of committed batches that this node's own journal now has too
    pub fn handle_flush(&self, bytes: u64) {
        let pressure = &self.engine.shared().pressure;
        pressure.gauges.unflushed_bytes.subtract(bytes);
        pressure.relieve();
    }
}
