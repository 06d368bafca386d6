//! The node as a `cinder-backup` service, and the work that is no operation: deleting backups, and
//! the temporary snapshots that a crash or a cancel has left.
//!
//! A deletion is safe to do twice, even at once, so it needs no lease. Its node keeps
//! `delete_due_at` in the future only to spare the others the work.

use std::sync::Arc;
use std::time::Duration;

use arneb_rpc::{BoxError, Context, Timestamp};
use tracing::{error, warn};

use crate::BackupStore;
use crate::db::{Result, Tx};
use crate::driver::{self, Disk, Progress};
use crate::model::backup::{Backup, BackupStatus, ReachableStore, TemporarySnapshot};
use crate::model::{Lease, Message, Program, Service};
use crate::node::Backend;
use crate::node::locks::Key;
use crate::outbox::Outbox;

const RENEWAL_INTERVAL: Duration = Duration::from_secs(3);

impl Backend {
    /// Records which store this node has for its backend
    pub(in crate::node) async fn register_store(&self) -> Result<()> {
        let (backend, store) = (self.name.clone(), self.options.backups.clone());
        let is_alone = !self.stats.is_shared;
        let register = move |tx: &Tx| {
            if is_alone {
                tx.execute("DELETE FROM reachable_stores WHERE backend = ?1", &[&backend])?;
            }
            let Some(store) = store else { return Ok(()) };
            let row = store.describe(&backend);
            tx.delete::<ReachableStore>(&row.id)?;
            tx.insert(&row)?;
            Service::register(tx, Program::Backup, &row.host, store.zone.as_str(), None)
        };
        self.backbone.database.write(register).await
    }

    /// Records a sign of life of its `cinder-backup` service, or that service's goodbye
    pub(in crate::node) async fn report_store(&self, is_stopped: bool) -> Result<()> {
        let Some(store) = self.options.backups.clone() else { return Ok(()) };
        let report =
            move |tx: &Tx| Service::report(tx, Program::Backup, store.host.as_str(), is_stopped);
        self.backbone.database.write(report).await
    }

    /// Starts on what is due, and does not wait for it
    pub(in crate::node) async fn tidy_backups(self: &Arc<Self>) -> Result<()> {
        let name = self.name.clone();
        // A backup whose making was cancelled is written to for as long as that has a lease.
        let find = move |tx: &Tx| {
            let due = "WHERE delete_due_at <= ?1 AND id NOT IN (SELECT id FROM leases WHERE expires_at > ?1)";
            let left = "WHERE backend = ?1 AND id NOT IN (SELECT id FROM operations) \
                        AND id NOT IN (SELECT id FROM leases WHERE expires_at > ?2)";
            let now = Timestamp::now();
            Result::<_>::Ok((tx.select::<Backup>(due, &[&now])?, tx.select(left, &[&name, &now])?))
        };
        let (backups, snapshots): (_, Vec<TemporarySnapshot>) =
            self.backbone.database.read(find).await?;
        for snapshot in snapshots {
            self.spawn(
                format!("snapshot-{}", snapshot.id),
                Arc::clone(self).delete_snapshot(snapshot),
            );
        }
        let Some(store) = &self.options.backups else { return Ok(()) };
        let reach = store.describe(&self.name);
        for Backup { id, .. } in backups.into_iter().filter(|backup| reach.holds(backup)) {
            self.spawn(
                format!("backup-{id}"),
                Arc::clone(self).delete_backup(Arc::clone(store), id),
            );
        }
        Ok(())
    }

    async fn delete_snapshot(self: Arc<Self>, snapshot: TemporarySnapshot) -> Result<(), BoxError> {
        let keys = [Key::Disk(snapshot.volume_id.clone())];
        let _held = self.locks.take(&keys, &self.other_lane).await;
        let TemporarySnapshot { id, disk_id, .. } = snapshot.clone();
        let delete = self.drive(move |driver| {
            driver.delete(Disk::Snapshot { volume_id: &disk_id, id: &id }, &Progress::default())
        });
        delete.await?;
        Ok(self
            .backbone
            .database
            .write(move |tx| tx.delete::<TemporarySnapshot>(&snapshot.id))
            .await?)
    }

    async fn delete_backup(
        self: Arc<Self>,
        store: Arc<BackupStore>,
        id: String,
    ) -> Result<(), BoxError> {
        let _place = self.backup_deletion_lane.acquire().await?;
        let (publisher_id, key) = (format!("backup.{}", store.host), id.clone());
        let claimed = self.backbone.write(&publisher_id, move |tx, _| claim(tx, &key));
        let Some((backup, is_shared)) = claimed.await? else { return Ok(()) };
        let deleting = self.drive(move |_| match is_shared {
            true => Ok(()),
            false => store.delete(&backup, &Progress::default()),
        });
        let renewing = async {
            loop {
                tokio::time::sleep(RENEWAL_INTERVAL).await;
                let id = id.clone();
                // If this fails, another node may do the same work.
                _ = self.backbone.database.write(move |tx| postpone(tx, &id)).await;
            }
        };
        let outcome = tokio::select! {
            outcome = deleting => outcome,
            never = renewing => never,
        };
        let backend = self.name.clone();
        let conclude = move |tx: &Tx, outbox: &Outbox| conclude(tx, outbox, &id, &backend, outcome);
        Ok(self.backbone.write(&publisher_id, conclude).await?)
    }
}

/// Returns the backup if its deletion is still due, and whether another record needs its data
fn claim(tx: &Tx, id: &str) -> Result<Option<(Backup, bool)>> {
    let due =
        tx.select::<Backup>("WHERE id = ?1 AND delete_due_at <= ?2", &[&id, &Timestamp::now()]);
    let Some(backup) = due?.pop() else { return Ok(None) };
    postpone(tx, id)?;
    let Ok(Some(place)) = backup.place() else { return Ok(Some((backup, false))) };
    // Of two records that are deleted at once, neither may leave the data to the other.
    let is_shared = backup.neighbours(tx)?.iter().any(|(other, others_place)| {
        other.delete_due_at.is_none() && place.has_the_data_of(others_place)
    });
    Ok(Some((backup, is_shared)))
}

fn postpone(tx: &Tx, id: &str) -> Result<()> {
    let sql = "UPDATE backups SET delete_due_at = ?1 WHERE id = ?2 AND delete_due_at IS NOT NULL";
    tx.execute(sql, &[&Timestamp(Timestamp::now().0 + Lease::TERM), &id])
}

fn conclude(
    tx: &Tx,
    outbox: &Outbox,
    id: &str,
    backend: &str,
    outcome: driver::Result<()>,
) -> Result<()> {
    let Some(backup) = tx.find::<Backup>(id)? else { return Ok(()) };
    match outcome {
        // Its data is gone, even if an administrator has reset its status meanwhile.
        Ok(()) => {
            outbox.backup_event(&Context::new(), "delete.end", &backup);
            backup.cancel(tx)?;
            backup.remove(tx)
        }
        Err(error) if error.is_transient() || backup.delete_due_at.is_none() => {
            warn!(id, %error, "a backup was not deleted yet");
            Ok(())
        }
        Err(error) => {
            error!(id, %error, "a backup could not be deleted");
            let reason = Message::reason(backend, &error);
            tx.insert(&Message::backup_failed(&backup, None, &reason))?;
            // As in Cinder, so that its user can try again.
            Backup { fail_reason: Some(reason), ..backup }.settle_as(tx, BackupStatus::Error)
        }
    }
}
