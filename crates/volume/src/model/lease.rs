//! A node's right to work on an operation.
//!
//! - No two leases of a backend name the same operation or the same disk.
//! - A lease is taken from its owner only after it has expired, and each one on an operation has a
//!   higher epoch than the last.
//! - Whatever a node records about an operation, it records in a transaction that has first found
//!   its lease, with its epoch, still there.
//! - A lease outlasts the cancelling of its operation. The delete that follows therefore waits until
//!   the node has stopped writing.
//!
//! The caller supplies the time, so that a simulation can.

#[cfg(test)]
mod simulation;

use std::collections::BTreeSet;
use std::time::Duration;

use arneb_rpc::Timestamp;

use super::Operation;
use crate::db::{Result, Tx, json_column, record};
use crate::driver::Mark;

record! {
    #[table("leases")]
    struct Lease {
        /// The operation's
        id: String,
        backend: String,
        /// One run of one node
        owner: String,
        epoch: i64,
        /// The volumes and snapshots that the operation reads or changes
        disk_ids: BTreeSet<String>,
        expires_at: Timestamp,
    }
}

json_column!(BTreeSet<String>);

/// What has become of a lease
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Held,
    /// It is still held, but its operation has been cancelled
    Cancelled,
    /// It expired, and has been taken
    Lost,
}

impl Lease {
    pub(crate) const TERM: Duration = Duration::from_secs(10);

    /// Grants a lease on `operation`, unless one that has not expired is in its way
    pub(crate) fn claim(
        tx: &Tx,
        operation: &Operation,
        disk_ids: BTreeSet<String>,
        owner: &str,
        now: Timestamp,
    ) -> Result<Option<Self>> {
        let backend = operation.backend.clone().unwrap_or_default();
        let mut rivals =
            tx.select::<Self>("WHERE backend = ?1 OR id = ?2", &[&backend, &operation.id])?;
        rivals.retain(|it| it.id == operation.id || !it.disk_ids.is_disjoint(&disk_ids));
        // Within one node the locks have settled it, so a lease of its own is one that it failed to
        // give back.
        if rivals.iter().any(|it| it.owner != owner && it.expires_at > now) {
            return Ok(None);
        }
        rivals.iter().try_for_each(|it| tx.delete::<Self>(&it.id))?;
        let (id, epoch) = (operation.id.clone(), operation.epoch + 1);
        tx.execute("UPDATE operations SET epoch = ?1 WHERE id = ?2", &[&epoch, &id])?;
        let expires_at = Timestamp(now.0 + Self::TERM);
        let lease = Self { id, backend, owner: owner.into(), epoch, disk_ids, expires_at };
        tx.insert(&lease)?;
        Ok(Some(lease))
    }

    pub(crate) fn standing(&self, tx: &Tx) -> Result<Standing> {
        Ok(if !tx.exists::<Self>("WHERE id = ?1 AND epoch = ?2", &[&self.id, &self.epoch])? {
            Standing::Lost
        } else if tx.exists::<Operation>("WHERE id = ?1", &[&self.id])? {
            Standing::Held
        } else {
            Standing::Cancelled
        })
    }

    /// Gives it another term, and notes how far the work has come
    pub(crate) fn renew(&self, tx: &Tx, percent: u8, now: Timestamp) -> Result<Standing> {
        let standing = self.standing(tx)?;
        if standing != Standing::Lost {
            tx.update(&Self { expires_at: Timestamp(now.0 + Self::TERM), ..self.clone() })?;
            let sql = "UPDATE operations SET percent = ?1, failing_since = NULL \
                       WHERE id = ?2 AND percent < ?1";
            tx.execute(sql, &[&i64::from(percent), &self.id])?;
        }
        Ok(standing)
    }

    /// Records where to resume, if it is still held
    pub(crate) fn save(&self, tx: &Tx, mark: Mark) -> Result<Standing> {
        let standing = self.standing(tx)?;
        if standing == Standing::Held {
            let sql = "UPDATE operations SET step = ?1, checkpoint = ?2, failing_since = NULL \
                       WHERE id = ?3";
            tx.execute(sql, &[&i64::from(mark.step), &mark.checkpoint.cast_signed(), &self.id])?;
        }
        Ok(standing)
    }

    /// Gives it back and runs `record`, unless it has been lost. Returns whether it was not.
    pub(crate) fn release(&self, tx: &Tx, record: impl FnOnce() -> Result<()>) -> Result<bool> {
        if self.standing(tx)? == Standing::Lost {
            return Ok(false);
        }
        tx.delete::<Self>(&self.id)?;
        record().map(|()| true)
    }

    /// Ends every lease of a backend, for the only node that can serve it
    pub(crate) fn revoke_all(tx: &Tx, backend: &str) -> Result<()> {
        tx.execute("DELETE FROM leases WHERE backend = ?1", &[&backend])
    }

    /// Removes the leases that dead nodes had on cancelled operations
    pub(crate) fn delete_abandoned(tx: &Tx) -> Result<()> {
        let sql =
            "DELETE FROM leases WHERE expires_at < ?1 AND id NOT IN (SELECT id FROM operations)";
        tx.execute(sql, &[&Timestamp::now()])
    }
}

impl Operation {
    pub(crate) fn mark(&self) -> Mark {
        let step = self.step.try_into().unwrap_or_default();
        Mark { step, checkpoint: self.checkpoint.cast_unsigned() }
    }
}
