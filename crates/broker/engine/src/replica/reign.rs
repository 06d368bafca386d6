//! A leader's side of the log: its changes become batches, and their commits confirms.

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
    /// Of the batch that is out, as it was counted among the unsynced bytes
    proposed_bytes: u64,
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
        Reign { engine, proposed_bytes: 0 }
    }
}

impl Reign {
    /// The engine
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Waits for changes, and takes what has gathered. Commit it before taking more. Cancel safe
    pub async fn next_batch(&mut self) -> Batch {
        let (log, replicated) = (&self.engine.shared().log, self.engine.replicated());
        let (first, mut changes) = (log.committed().next(), Vec::new());
        let mut numbers = first..first;
        while changes.len() < BATCH_BYTES {
            match log.pop() {
                Some((change, bytes)) => {
                    changes.reserve(bytes as usize);
                    change.encode(&mut changes);
                    numbers.end = numbers.end.next();
                    self.proposed_bytes += bytes;
                }
                None if changes.is_empty() => replicated.proposer.notified().await,
                None => break,
            }
        }
        log.owe(ReplicatedLog::weight(replicated.log.sizes, changes.len()) - changes.len() as u64);
        Batch::new(numbers, changes.into_boxed_slice().into())
    }

    /// Confirms what the batch holds, now that a majority has synced it. This locks no vhost
    pub fn handle_commit(&mut self, batch: &Batch) {
        let shared = self.engine.shared();
        shared.handle_commit(batch.last_change(), std::mem::take(&mut self.proposed_bytes));
        if !shared.awaiting_commit.lock().is_empty() {
            shared.bells.monitor.ring();
        }
        if shared.handover.lock().to_write.is_some() {
            shared.bells.checkpointer.ring();
        }
    }
}
