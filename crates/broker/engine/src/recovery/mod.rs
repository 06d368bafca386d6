//! Builds an engine from its data folder.

mod check;
mod first_user;
mod holds;
mod replay;

use std::sync::Arc;

use arneb_auth::EditError;
use arneb_core::{ChangeNumber, TaskId};
use arneb_format::{Change, CheckpointNote, ClockReading, JournalEntry};
use arneb_store::{Damage, Disk, Found, Recovery, Sizes};

#[cfg(feature = "simulation")]
pub(crate) use check::inspect;
pub use check::{DataReport, QueueDamage, Repairs, check_data};
use first_user::first_edits;
use holds::restore_holds;
pub(crate) use replay::Replayer;

use crate::commit::{Local, Replicated};
use crate::replica::SharedLog;
use crate::shared::Shared;
use crate::workers::{
    CheckpointWorker, Compactor, JobRunner, JournalWorker, Monitor, Schedule, SegmentWorker,
    Snapshotter, Spiller, Workers,
};
use crate::{Clock, Config, Engine, Error};

/// Recovers an engine and starts its vhosts; refuses a folder that has lost confirmed data
pub(crate) fn open(
    disk: Arc<dyn Disk>,
    sizes: Sizes,
    config: Config,
    clock: Clock,
) -> Result<(Engine, Workers), Error> {
    let shared = Shared::new(&config, clock, Local::new(disk.path().into()));
    let engine = Engine::new(shared, config, sizes);
    let replay = Replay::run(disk, sizes, engine.clone(), true, refuse)?;
    replay.log_losses();
    let stopped_cleanly = replay.recovery.was_closed_cleanly();
    let mut workers = replay.finish_alone()?;
    start(&engine, stopped_cleanly)?;
    engine.raise_format_level(engine.config().internals.format_level);
    // An alarm is raised before the first client can publish.
    workers.monitor.step(&engine);
    Ok((engine, workers))
}

/// Recovers an engine up to its checkpoint; the cluster says how much of `log` is to be applied
pub(crate) fn open_replica(
    disk: Arc<dyn Disk>,
    log: &Arc<SharedLog>,
    config: Config,
    clock: Clock,
) -> Result<(Engine, Workers), Error> {
    let shared = Shared::new(&config, clock, Replicated::new(log.clone()));
    let (engine, path) = (Engine::new(shared, config, log.sizes), disk.path().to_owned());
    let replay = Replay::run(disk, log.sizes, engine.clone(), true, refuse)?;
    replay.log_losses();
    log.handle_recovery(replay.dropped.is_some())?;
    let mut workers = replay.finish()?;
    if log.lock().flushed() != workers.journal.committed_index() {
        let detail = "the journal's last entries are lost".into();
        return Err(Error::Damaged(Damage { path, detail }));
    }
    workers.segments.runner.refuses_damage = true;
    Ok((engine, workers))
}

fn refuse(damage: Damage) -> Result<(), Error> {
    Err(Error::Damaged(damage))
}

/// Ends the replay of every vhost, and completes the commits that were cut short. This blocks
pub(crate) fn start(engine: &Engine, stopped_cleanly: bool) -> Result<(), Error> {
    // Until now a cluster's node has followed, and has seen no call.
    if let Some(observer) = engine.observer() {
        observer.begin();
    }
    let is_new = engine.shared().log.last() == ChangeNumber::NONE;
    for vhost in engine.vhosts() {
        vhost.turn("the start").start(stopped_cleanly);
        vhost.finish("the start", |vhost| vhost.run_tasks(TaskId::default()..vhost.next_task()));
    }
    let plan =
        |directory: &_| Ok::<_, EditError>((first_edits(directory, engine.config(), is_new), ()));
    Ok(engine.edit_now(plan)?)
}

/// An engine whose state has been read back, and whose folder is still as it was found
struct Replay {
    disk: Arc<dyn Disk>,
    recovery: Recovery,
    engine: Engine,
    runner: JobRunner,
    spiller: Spiller,
    /// The journal's end, if that was unreadable and not known to be synced
    dropped: Option<Damage>,
    /// What the checkpoint has, unless there is none or it is of format 1
    clock: Option<ClockReading>,
    sizes: Sizes,
}

impl Replay {
    /// With `may_spill`, memory stays within its budget at the price of new segment files
    fn run(
        disk: Arc<dyn Disk>,
        sizes: Sizes,
        engine: Engine,
        may_spill: bool,
        mut handle_damage: impl FnMut(Damage) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let shared = engine.shared();
        let mut recovery = Recovery::begin(disk.clone(), sizes)?;
        let mut runner = JobRunner::new(&shared.pressure);
        let mut replayer = Replayer { engine: &engine, runner: &mut runner, spiller: None };
        recovery.read_checkpoint(|found| match found {
            Found::Record(payload) | Found::Entry { payload, .. } => {
                replayer.apply(Change::decode(payload)?.0, None)
            }
            Found::Damage(damage) | Found::Dropped(damage) => handle_damage(damage),
        })?;
        let (index, note) = recovery.checkpoint().unwrap_or_default();
        let CheckpointNote { standing, clock } = CheckpointNote::decode(note)?;
        shared.clock.resume(clock);
        shared.log.resume(standing.as_ref().map_or(Local::change_at(index), |it| it.last_change()));
        shared.commit.recover_checkpoint(index, standing)?;

        let spools = restore_holds(&engine, replayer.runner, recovery.segments())?;
        let (mut spiller, mut dropped) = (Spiller::new(spools, shared.now()), None);
        replayer.spiller = Some(&mut spiller).filter(|_| may_spill);
        recovery.read_journal(|found, segments| {
            let (index, place, payload) = match found {
                Found::Entry { index, place, payload } => (index, place, payload),
                Found::Record(_) => unreachable!("the journal has entries"),
                Found::Damage(damage) => return handle_damage(damage),
                Found::Dropped(damage) => {
                    dropped = Some(damage);
                    return Ok(());
                }
            };
            match JournalEntry::decode(payload)? {
                JournalEntry::Log(record) => {
                    shared.commit.recover_entry(index, place, Some(record))?
                }
                JournalEntry::Change(change) => {
                    replayer.apply(change, Some(segments))?;
                    shared.log.resume(Local::change_at(index));
                    shared.commit.recover_entry(index, place, None)?;
                }
            }
            replayer.catch_up(segments)
        })?;
        Ok(Self { disk, recovery, engine, runner, spiller, dropped, clock, sizes })
    }

    fn log_losses(&self) {
        if let Some(dropped) = &self.dropped {
            tracing::warn!("{dropped}. If a crash tore that write, none of it was confirmed");
        }
    }

    /// Opens the store for an engine whose changes are the journal's entries
    fn finish_alone(self) -> Result<Workers, Error> {
        let (engine, workers) = (self.engine.clone(), self.finish()?);
        engine.shared().log.resume(Local::change_at(workers.journal.committed_index()));
        Ok(workers)
    }

    fn finish(self) -> Result<Workers, Error> {
        let Self { disk, recovery, engine, runner, spiller, clock, sizes, .. } = self;
        let is_checkpoint_due = !recovery.was_closed_cleanly() || clock.is_none();
        let schedule = Schedule::new(sizes, engine.shared().now(), is_checkpoint_due);
        let clock = clock.unwrap_or_else(|| engine.shared().clock.read());
        let store = recovery.finish()?;
        let marks = store.checkpointer.marks();
        let snapshotter = Snapshotter::new(marks.clone(), sizes, schedule, clock);
        Ok(Workers {
            journal: JournalWorker::new(store.journal, marks),
            segments: SegmentWorker {
                segments: store.segments,
                runner,
                spiller,
                snapshotter,
                compactor: Compactor::new(sizes, engine.shared().now()),
                retried_at: 0,
            },
            checkpointer: CheckpointWorker::new(store.checkpointer),
            monitor: Monitor::new(disk),
        })
    }
}
