//! One attempt at an operation: lock, lease, run, record.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arneb_rpc::{BoxError, Timestamp};
use tracing::{info, warn};

use super::backups::{self, BackupWork};
use super::holder::Holder;
use super::images::ImageWork;
use super::job::Job;
use super::locks::Key;
use super::{Backend, panicked};
use crate::db::{Result, Tx};
use crate::driver::{self, Disk, Driver, Error, Progress};
use crate::model::{Group, Lease, Operation, Snapshot, Standing, Task, Volume};
use crate::outbox::Outbox;

/// Also how soon a job learns that it has been cancelled
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// See [`NodeOptions::silence_max`](super::NodeOptions::silence_max)
const SILENCE_MAX: Duration = Duration::from_secs(600);
/// The wait after a transient error
const RETRY_DELAY: Duration = Duration::from_secs(2);
/// See [`NodeOptions::retry_patience`](super::NodeOptions::retry_patience)
const RETRY_PATIENCE: Duration = Duration::from_secs(120);

/// Stops a job's thread when the node stops, which drops the future that waits for it
struct StopOnDrop(Arc<Holder>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop(Standing::Lost);
    }
}

impl Backend {
    pub(super) async fn perform(
        self: Arc<Self>,
        operation: Operation,
        keys: Vec<Key>,
    ) -> Result<(), BoxError> {
        let (held, place) = self.locks.take(&keys, self.lane(&operation)).await;
        let (publisher_id, claimed_at) = (format!("volume.{}", self.name), Instant::now());
        let Some((job, lease)) = self.claim(&publisher_id, &operation, &keys).await? else {
            return Ok(());
        };
        let holder = Holder::new(&self.backbone, &publisher_id, lease.clone(), claimed_at);
        let outcome = self.run(Arc::clone(&job), Arc::new(holder)).await;
        drop(place);
        let patience = self.options.retry_patience.unwrap_or(RETRY_PATIENCE);
        let disk_id = job.volume.disk_id().to_owned();
        let conclude = move |tx: &Tx, outbox: &Outbox| {
            lease.release(tx, || conclude(tx, outbox, &job, outcome, patience))
        };
        if !self.backbone.write(&publisher_id, conclude).await? {
            warn!(id = operation.resource_id, "another node has taken an operation over");
            self.remove_orphan(operation.clone(), disk_id).await?;
        }
        drop(held);

        if is_delete(&operation) {
            self.publish_capabilities(&operation.context).await?;
        }
        Ok(())
    }

    /// Returns `None` if there is nothing to do now. A sweep returns to whatever is left.
    async fn claim(
        &self,
        publisher_id: &str,
        operation: &Operation,
        keys: &[Key],
    ) -> Result<Option<(Arc<Job>, Lease)>> {
        let (id, backend, owner) = (operation.id.clone(), self.name.clone(), self.id.clone());
        let (disk_ids, is_healthy) =
            (keys.iter().filter_map(Key::disk_id).collect(), self.is_healthy());
        let (store, is_shared) = (self.options.backups.clone(), self.stats.is_shared);
        let claim = move |tx: &Tx, outbox: &Outbox| {
            // Only now that nothing else runs on the volume is it sure what remains to be done.
            let Some(job) = Job::load(tx, &id, &backend)? else { return Ok(None) };
            if job.closes_exports() && !is_healthy {
                // It would keep a place in the lane from deletes that need no exporter.
                return Ok(None);
            }
            if is_shared && backups::is_for_another_host(tx, &job.operation, store.as_deref())? {
                return Ok(None);
            }
            let lease = Lease::claim(tx, &job.operation, disk_ids, &owner, Timestamp::now())?;
            if lease.is_none() {
                // Another node has one of its disks, and no message will say when that is free.
                tx.update(&Operation { due_at: Timestamp::now(), ..job.operation.clone() })?;
            } else if job.operation.failing_since.is_none() {
                match job.operation.backup_id() {
                    Some(_) => backups::announce(tx, outbox, &job.operation, "start")?,
                    None => job.announce_start(outbox),
                }
            }
            Ok(lease.map(|lease| (Arc::new(job), lease)))
        };
        self.backbone.write(publisher_id, claim).await
    }

    /// Runs the job on its own thread, and renews its lease until that returns
    async fn run(&self, job: Arc<Job>, holder: Arc<Holder>) -> driver::Result<()> {
        let _stop = StopOnDrop(Arc::clone(&holder));
        let progress =
            Progress::resume(holder.clone(), self.throttle.clone(), job.operation.mark());
        let progress = Arc::new(progress);
        let running = self.drive({
            let (progress, holder) = (Arc::clone(&progress), Arc::clone(&holder));
            let (settings, can_clone_images) =
                (self.options.images.clone(), self.stats.can_clone_images);
            let (store, can_copy_attached) =
                (self.options.backups.clone(), self.stats.can_copy_attached);
            move |driver| {
                progress.check()?;
                let (operation, volume) = (&job.operation, &job.volume);
                let (settings, progress, holder) = (&settings, &*progress, &holder);
                let images = ImageWork {
                    settings,
                    driver,
                    progress,
                    holder,
                    operation,
                    volume,
                    can_clone_images,
                };
                let store = store.as_deref();
                let backups = BackupWork {
                    store,
                    driver,
                    progress,
                    holder,
                    operation,
                    volume,
                    can_copy_attached,
                };
                let run = AssertUnwindSafe(|| job.run(driver, progress, &images, &backups));
                let outcome = catch_unwind(run).unwrap_or_else(|_| Err(panicked()));
                tidy_up(driver, &job, progress, holder, outcome)
            }
        });
        let renewing = async {
            while holder.silence() < self.options.silence_max.unwrap_or(SILENCE_MAX) {
                tokio::time::sleep(RENEWAL_INTERVAL).await;
                holder.renew(progress.percent()).await;
            }
        };
        tokio::select! {
            outcome = running => outcome,
            () = renewing => Err(Error::transient("the driver hangs")),
        }
    }

    /// A node that was frozen in a create may have made its disk after another node had deleted it
    async fn remove_orphan(&self, operation: Operation, disk_id: String) -> Result<(), BoxError> {
        use Task::{
            CreateSnapshot, CreateVolume, MigrateVolume, ReimageVolume, RestoreBackup, RevertVolume,
        };
        let is_snapshot = match operation.task {
            CreateSnapshot => true,
            CreateVolume { .. }
            | MigrateVolume { .. }
            | ReimageVolume { .. }
            | RestoreBackup { .. }
            | RevertVolume { .. } => false,
            _ => return Ok(()),
        };
        let id = if is_snapshot { operation.resource_id } else { disk_id.clone() };
        let key = id.clone();
        let is_known = self.backbone.database.read(move |tx| {
            let is_volume = tx.exists::<Volume>("WHERE id = ?1 OR name_id = ?1", &[&key])?;
            Result::<_>::Ok(is_volume || tx.find::<Snapshot>(&key)?.is_some())
        });
        if is_known.await? {
            return Ok(());
        }
        let delete = self.drive(move |driver| {
            let snapshot = Disk::Snapshot { volume_id: &disk_id, id: &id };
            driver.delete(
                if is_snapshot { snapshot } else { Disk::Volume(&id) },
                &Progress::default(),
            )
        });
        Ok(delete.await?)
    }
}

/// Brings the storage in line with the volume's record, after work that will not be tried again
fn tidy_up(
    driver: &dyn Driver,
    Job { operation, volume, .. }: &Job,
    progress: &Progress,
    holder: &Arc<Holder>,
    outcome: driver::Result<()>,
) -> driver::Result<()> {
    let has_failed = matches!(outcome, Err(Error::Failed(_) | Error::Refused(_)));
    let tidied = match operation.task {
        // The volume loses its backend, so nothing of it may stay there.
        Task::CreateVolume { .. } if has_failed => {
            progress.rewind().and_then(|()| driver.delete(Disk::Volume(volume.disk_id()), progress))
        }
        Task::ReimageVolume { .. } if has_failed || outcome.is_err() && progress.is_cancelled() => {
            replace_missing_disk(driver, volume, &holder.tidying())
        }
        _ => Ok(()),
    };
    match tidied {
        Err(error @ (Error::Transient(_) | Error::Stopped)) => return Err(error),
        Err(error) => warn!(id = volume.id, %error, "the storage was not tidied after a failure"),
        Ok(()) => {}
    }
    outcome
}

/// A reimage deletes the old disk before it makes the new one
fn replace_missing_disk(
    driver: &dyn Driver,
    volume: &Volume,
    progress: &Progress,
) -> driver::Result<()> {
    let disk = Disk::Volume(volume.disk_id());
    if driver.exists(disk)? {
        return Ok(());
    }
    // A part of the new one may be there.
    driver.delete(disk, progress)?;
    driver.create(disk, volume.size.cast_unsigned(), None, progress)
}

/// Records the outcome, or leaves the operation for another attempt
fn conclude(
    tx: &Tx,
    outbox: &Outbox,
    job: &Job,
    outcome: driver::Result<()>,
    patience: Duration,
) -> Result<()> {
    let id = &job.operation.resource_id;
    match (outcome, tx.find::<Operation>(&job.operation.id)?) {
        (Err(Error::Stopped), _) => {
            info!(id, "an operation was stopped");
            Ok(())
        }
        (Err(Error::Transient(error)), Some(mut operation)) if may_retry(&operation, patience) => {
            warn!(id, %error, "a step failed, and will be tried again");
            let now = Timestamp::now();
            operation.failing_since.get_or_insert(now);
            operation.due_at = Timestamp(now.0 + RETRY_DELAY);
            tx.update(&operation)
        }
        (outcome, _) => {
            job.record(tx, outbox, outcome)?;
            if job.volume.group_id.is_some() { Group::settle_all(tx) } else { Ok(()) }
        }
    }
}

fn may_retry(operation: &Operation, patience: Duration) -> bool {
    is_delete(operation)
        || operation.failing_since.is_none_or(|since| Timestamp::now().0 < since.0 + patience)
}

fn is_delete(operation: &Operation) -> bool {
    matches!(operation.task, Task::DeleteVolume | Task::DeleteSnapshot)
}
