//! Looks for damage in the folder of a broker that is not running, and salvages what is left.

use std::path::Path;
use std::sync::Arc;

use arneb_core::{Address, Entry, Run};
use arneb_format::{Body, LogEntry, RaftIndex};
use arneb_store::{Archive, Damage, Disk, LocalDisk, Sizes, StoreError};
use foldhash::HashSet;
use serde::Serialize;

use super::{Replay, Replayer};
use crate::commit::Replicated;
use crate::data_dir::data_folder;
use crate::replica::SharedLog;
use crate::shared::Shared;
use crate::workers::Reader;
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

/// Some damaged messages of a queue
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
    let reader = Reader { segments: replay.recovery.segments(), loader: &mut replay.runner.loader };
    let mut checker = Checker { reader, readable: HashSet::default() };
    for vhost in engine.vhosts() {
        let totals = vhost.turn(CHECK).totals();
        report.queue_count += totals.queue_count as u64;
        report.message_count += totals.ready_count + totals.delayed_count;
        let runs = checker.check(&vhost, &mut report.damaged_queues)?;
        damaged_runs.extend(runs.into_iter().map(|run| (vhost.clone(), run)));
    }
    report.message_count -= report.damaged_queues.iter().map(|it| it.lost_count).sum::<u64>();
    let salvages = repairs.salvage && !report.is_whole();
    if salvages && report.is_of_cluster && !repairs.detach {
        return Err(Error::SalvageOfNode);
    }
    if salvages || repairs.detach && report.is_of_cluster && report.is_whole() {
        rewrite(replay, &engine, damaged_runs)?;
    }
    Ok(report)
}

/// Reads every message that is on disk
struct Checker<'a> {
    reader: Reader<'a>,
    /// Shared messages that have been read, so that a fanout's are not read for each queue
    readable: HashSet<Address>,
}

impl Checker<'_> {
    /// Returns the damaged runs. An entry outside of those whose message is damaged is marked as lost
    fn check(
        &mut self,
        vhost: &Arc<VhostHandle>,
        found: &mut Vec<QueueDamage>,
    ) -> Result<Vec<Run>, StoreError> {
        let turn = vhost.turn(CHECK);
        let runs = Vec::from_iter(turn.runs().map(|(queue, run)| (queue.to_owned(), run.clone())));
        let entries = turn.evicted_entries().map(|(queue, it)| (queue.to_owned(), it.clone()));
        let entries = Vec::from_iter(entries);
        drop(turn);
        let mut report = |queue, lost_count, damage| {
            found.push(QueueDamage { vhost: vhost.name().clone(), queue, lost_count, damage })
        };
        for (queue, entry) in entries {
            if let Err(damage) = is_readable(&mut self.reader, &mut self.readable, &entry)? {
                entry.mark_lost();
                report(queue, 1, damage);
            }
        }
        let mut damaged_runs = Vec::new();
        for (queue, run) in runs {
            let mut lost_count = run.count();
            let damage = self.read_run(&run, |_| lost_count -= 1)?;
            // Replay may have passed over the damaged bytes already, which leaves only the count.
            if damage.is_some() || lost_count > 0 {
                report(queue, lost_count, damage);
                damaged_runs.push(run);
            }
        }
        Ok(damaged_runs)
    }

    /// Passes on the entries whose messages are whole, and returns the first damage
    fn read_run(
        &mut self,
        run: &Run,
        mut each: impl FnMut(Entry),
    ) -> Result<Option<Damage>, StoreError> {
        let mut first_damage = None;
        let read = self.reader.read_run(run, |reader, entry| {
            match is_readable(reader, &mut self.readable, &entry)? {
                Ok(()) => each(entry),
                Err(damage) => first_damage = first_damage.take().or(damage),
            }
            Ok(true)
        })?;
        Ok(read.damage.or(first_damage))
    }
}

fn is_readable(
    reader: &mut Reader<'_>,
    readable: &mut HashSet<Address>,
    entry: &Entry,
) -> Result<Result<(), Option<Damage>>, StoreError> {
    const REMEMBERED_COUNT_MAX: usize = 1 << 20;
    let unchecked = entry.evicted_to().filter(|span| !readable.contains(&span.address()));
    let Some(span) = unchecked else { return Ok(Ok(())) };
    if let (None, damage) = reader.message_of(entry)? {
        return Ok(Err(damage));
    }
    if readable.len() == REMEMBERED_COUNT_MAX {
        readable.clear();
    }
    readable.insert(span.address());
    Ok(Ok(()))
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
        let reader = Reader { segments: &mut worker.segments, loader: &mut worker.runner.loader };
        let (mut checker, mut entries) =
            (Checker { reader, readable: HashSet::default() }, Vec::new());
        checker.read_run(&run, |entry| entries.push(entry))?;
        vhost.turn(CHECK).salvage(&run, entries, &mut worker.spiller.spools);
        worker.runner.run_waiting(&shared.jobs, &mut worker.segments, &shared.pressure);
    }
    Ok(workers.checkpoint_now(engine)?)
}
