//! Looks for damage in the folder of a broker that is not running, and salvages what is left.

use std::path::Path;
use std::sync::Arc;

use arneb_core::{Entry, Run};
use arneb_format::{Body, LogEntry, RaftIndex};
use arneb_store::{Archive, Damage, Disk, LocalDisk, Segments, Sizes, StoreError};
use serde::Serialize;

use super::{Replay, Replayer, data_folder};
use crate::commit::Replicated;
use crate::replica::SharedLog;
use crate::shared::Shared;
use crate::workers::read_run;
use crate::{Clock, Config, Engine, Error, VhostHandle};

/// No client waits for a turn here
const CHECK: &str = "a check of the data";

/// What a data folder holds, and what it has lost
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct DataReport {
    /// Whether it is, or was until now, the data of a cluster's node
    pub is_of_cluster: bool,
    /// The durable queues
    pub queue_count: u64,
    /// The messages that can be read
    pub message_count: u64,
    /// Damage to the journal or the checkpoint, with which the broker refuses to start
    ///
    /// What was recorded there is unknown: messages and definitions may be missing, and messages
    /// that were acknowledged may be back.
    pub damaged_files: Vec<Damage>,
    /// The journal's end, if it is unreadable and nothing says that it was synced. A start drops it
    pub dropped_end: Option<Damage>,
    /// The first records that do not fit those before them. A start passes over them
    pub misfit_records: Vec<String>,
    /// Damage to backlogs, which costs only the messages in the damaged bytes
    pub damaged_queues: Vec<QueueDamage>,
}

impl DataReport {
    /// Whether nothing is damaged
    pub fn is_whole(&self) -> bool {
        self.damaged_files.is_empty()
            && self.dropped_end.is_none()
            && self.misfit_records.is_empty()
            && self.damaged_queues.is_empty()
    }
}

/// One damaged segment of a queue
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct QueueDamage {
    /// The vhost
    pub vhost: Arc<str>,
    /// The queue, or a delayed exchange
    pub queue: String,
    /// The messages that cannot be read
    pub lost_count: u64,
    /// Where
    pub damage: Option<Damage>,
}

/// What [`check_data`] may change
#[derive(Clone, Copy, Debug, Default)]
pub struct Repairs {
    /// Rewrite what is damaged, so that it holds all that could be read
    pub salvage: bool,
    /// Make a cluster's node a broker that runs alone, with all of its log applied
    pub detach: bool,
}

/// Reads all of a data directory, and changes nothing but by `repairs`
pub fn check_data(data_dir: &Path, repairs: Repairs) -> Result<DataReport, Error> {
    let (disk, sizes) = open_disk(data_dir)?;
    inspect(disk, sizes, repairs)
}

fn open_disk(data_dir: &Path) -> Result<(Arc<dyn Disk>, Sizes), Error> {
    let folder = data_folder(data_dir);
    let no_data = || Error::NoData(data_dir.into());
    if !folder.exists() {
        return Err(no_data());
    }
    let disk = LocalDisk::open(&folder)?;
    if disk.list().is_ok_and(|names| names.is_empty()) {
        return Err(no_data());
    }
    let sizes = Sizes::for_disk(&disk)?;
    Ok((Arc::new(disk), sizes))
}

pub(crate) fn inspect(
    disk: Arc<dyn Disk>,
    sizes: Sizes,
    repairs: Repairs,
) -> Result<DataReport, Error> {
    let (mut report, config) = (DataReport::default(), Config::default());
    let log = Arc::new(SharedLog::new(Archive::new(disk.clone()), sizes));
    let shared = Shared::new(&config, Clock::system(), Replicated::new(log.clone()));
    let engine = Engine::new(shared, config, sizes);
    let mut replay = Replay::run(disk, sizes, engine.clone(), false, |damage| {
        report.damaged_files.push(damage);
        Ok(())
    })?;
    report.is_of_cluster = log.lock().is_used();
    apply_whole_log(&mut replay, &log)?;
    report.dropped_end = replay.dropped.take();
    report.misfit_records.clone_from(&replay.runner.misfits);

    let mut damaged_runs = Vec::new();
    for vhost in engine.vhosts() {
        let runs: Vec<_> =
            vhost.turn(CHECK).runs().map(|(queue, run)| (queue.to_owned(), run.clone())).collect();
        let totals = vhost.turn(CHECK).totals();
        report.queue_count += totals.queue_count as u64;
        report.message_count += totals.ready_count + totals.delayed_count;
        for (queue, run) in runs {
            let mut lost_count = run.count();
            let read = read_run(replay.recovery.segments(), &run, |_| {
                lost_count -= 1;
                true
            })?;
            // Replay may have passed over the damaged bytes already, which leaves only the count.
            if read.damage.is_some() || lost_count > 0 {
                report.message_count -= lost_count;
                report.damaged_queues.push(QueueDamage {
                    vhost: vhost.name().clone(),
                    queue,
                    lost_count,
                    damage: read.damage,
                });
                damaged_runs.push((vhost.clone(), run));
            }
        }
    }
    let salvages = repairs.salvage && !report.is_whole();
    if salvages && report.is_of_cluster && !repairs.detach {
        return Err(Error::SalvageOfNode);
    }
    if salvages || repairs.detach && report.is_of_cluster && report.is_whole() {
        rewrite(replay, &engine, damaged_runs)?;
    }
    Ok(report)
}

/// A node cannot know alone which of its entries are committed; the others were just not confirmed
fn apply_whole_log(replay: &mut Replay, log: &SharedLog) -> Result<(), Error> {
    let Replay { recovery, engine, runner, .. } = replay;
    let mut replayer = Replayer { engine, runner, spiller: None };
    log.lock().reconcile();
    let mut next_index =
        RaftIndex::after(log.lock().committed.as_ref().map(|position| position.id));
    while let Some(LogEntry { id, body }) = log.read(next_index..RaftIndex::END, 1)?.pop() {
        if let Body::Batch(batch) = body {
            replayer.apply_batch(&batch, log.sizes, recovery.segments())?;
        }
        next_index = id.index + 1;
    }
    Ok(())
}

fn rewrite(
    replay: Replay,
    engine: &Engine,
    damaged_runs: Vec<(Arc<VhostHandle>, Run)>,
) -> Result<(), Error> {
    // The vhosts stay unstarted, so nothing expires. With no clean stop noted, the next start marks
    // every message as redelivered, since lost records may have acknowledged it.
    let mut workers = replay.finish_alone()?;
    engine.replicated().is_detached.store(true, std::sync::atomic::Ordering::SeqCst);
    let (shared, worker) = (engine.shared(), &mut workers.segments);
    for (vhost, run) in damaged_runs {
        let entries = readable_entries(&mut worker.segments, &run)?;
        vhost.turn(CHECK).salvage(run.segment(), entries, &mut worker.spiller.next_segment);
        worker.runner.run_waiting(&shared.jobs, &mut worker.segments, &shared.pressure);
    }
    Ok(workers.checkpoint_now(engine)?)
}

fn readable_entries(segments: &mut Segments, run: &Run) -> Result<Vec<Entry>, StoreError> {
    let mut entries = Vec::new();
    read_run(segments, run, |entry| {
        entries.push(entry);
        true
    })?;
    Ok(entries)
}
