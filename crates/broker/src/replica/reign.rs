use std::sync::atomic::Ordering::SeqCst;

use super::{Batch, EntryId, Replica, ReplicatedLog, Replication};
use crate::Broker;
use crate::storage::handle_commit;

/// A batch is closed once it is this large
const BATCH_BYTES: usize = 1 << 20;

/// A broker that serves clients, and whose changes the cluster has to commit
///
/// Its state runs ahead of the log, so whatever ends a reign, [`Replica::rebuild`] must follow.
pub struct Reign {
    broker: Broker,
    /// Of the batch that is out, as it was counted among the unsynced bytes
    proposed_bytes: u64,
}

impl Replica {
    /// Starts the broker once it has applied `barrier`, a committed entry of this node's own term
    ///
    /// [`Self::rebuild`] must follow even if this is cancelled.
    pub async fn lead(&self, barrier: EntryId) -> Reign {
        let reign = Reign { broker: self.broker(), proposed_bytes: 0 };
        reign.replication().lead_after.set(barrier).expect("a broker leads once");
        reign.broker.shared().bells.segments.ring();
        self.shared().wait_until(|| reign.replication().is_leading.load(SeqCst)).await;
        reign
    }
}

impl Reign {
    /// The broker
    pub fn broker(&self) -> &Broker {
        &self.broker
    }

    /// Waits for changes, and takes what has gathered. Commit it before taking more. Cancel safe
    pub async fn next_batch(&mut self) -> Batch {
        let log = &self.broker.shared().log;
        let mut changes = Vec::new();
        let first_change = log.committed_index() + 1;
        let mut next_change = first_change;
        while changes.len() < BATCH_BYTES {
            match log.pop() {
                Some((change, bytes)) => {
                    changes.reserve(bytes as usize);
                    change.encode(&mut changes);
                    (next_change, self.proposed_bytes) =
                        (next_change + 1, self.proposed_bytes + bytes);
                }
                None if changes.is_empty() => self.replication().proposer.notified().await,
                None => break,
            }
        }
        let weight = ReplicatedLog::weight(self.replication().shared.sizes, changes.len());
        log.owe(weight - changes.len() as u64);
        Batch {
            first_change,
            last_change: next_change - 1,
            changes: changes.into_boxed_slice().into(),
        }
    }

    /// Confirms what the batch holds, now that a majority has synced it
    pub fn handle_commit(&mut self, batch: &Batch) {
        handle_commit(&self.broker, batch.last_change, std::mem::take(&mut self.proposed_bytes));
    }

    fn replication(&self) -> &Replication {
        self.broker.shared().replication.as_ref().expect("it is a replica's broker")
    }
}
