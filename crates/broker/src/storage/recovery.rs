//! Builds a broker from its data folder.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arneb_store::{Damage, Disk, Found, Recovery, Sizes};

use super::checkpoints::Schedule;
use super::jobs::JobRunner;
use super::{Change, JournalWorker, KeeperWorker, Replayer, SegmentWorker, Workers};
use crate::access::first_edits;
use crate::pressure::Pressure;
use crate::replica::{Follower, Replication, SharedLog, Standing};
use crate::shared::Shared;
use crate::{Broker, Clock, Config, EditError, Error};

/// The broker's part of a data directory, which other services may share
pub(crate) fn data_folder(data_dir: &Path) -> PathBuf {
    data_dir.join("broker")
}

/// Recovers a broker and starts its vhosts; refuses a folder that has lost confirmed data
pub(crate) fn open(
    disk: Arc<dyn Disk>,
    sizes: Sizes,
    config: Config,
    clock: Clock,
) -> Result<(Broker, Workers), Error> {
    let broker = Broker::new(Shared::new(clock, Pressure::new(&config), None), config, sizes);
    let replay = Replay::run(disk, sizes, broker.clone(), true, refuse)?;
    replay.log_losses();
    let stopped_cleanly = replay.recovery.was_closed_cleanly();
    let workers = replay.finish_alone()?;
    start(&broker, stopped_cleanly)?;
    Ok((broker, workers))
}

/// Recovers a broker up to its checkpoint; the cluster says how much of `log` is to be applied
pub(crate) fn open_replica(
    disk: Arc<dyn Disk>,
    log: &Arc<SharedLog>,
    config: Config,
    clock: Clock,
) -> Result<(Broker, Workers), Error> {
    let shared = Shared::new(clock, Pressure::new(&config), Some(Replication::new(log.clone())));
    let (broker, path) = (Broker::new(shared, config, log.sizes), disk.path().to_owned());
    let replay = Replay::run(disk, log.sizes, broker.clone(), true, refuse)?;
    replay.log_losses();
    log.handle_recovery(replay.dropped.is_some())?;
    let mut workers = replay.finish()?;
    if log.log().flushed_serial() != workers.journal.committed_index() {
        return Err(Error::Damaged(Damage {
            path,
            detail: "the journal's last entries are lost".into(),
        }));
    }
    workers.segments.runner.refuses_damage = true;
    workers.segments.follower = broker.shared().replication.as_ref().map(Follower::new);
    Ok((broker, workers))
}

fn refuse(damage: Damage) -> Result<(), Error> {
    Err(Error::Damaged(damage))
}

/// Ends the replay of every vhost
pub(crate) fn start(broker: &Broker, stopped_cleanly: bool) -> Result<(), Error> {
    // Until now a cluster's node has followed, and has seen no call.
    if let Some(observer) = broker.observer() {
        observer.begin();
    }
    broker.hosts().iter().for_each(|host| host.turn().start(stopped_cleanly));
    let is_new = broker.shared().log.last_index() == 0;
    let plan =
        |directory: &_| Ok::<_, EditError>((first_edits(directory, broker.config(), is_new), ()));
    Ok(broker.edit_now(plan)?)
}

/// A broker whose state has been read back, and whose folder is still as it was found
pub(super) struct Replay {
    pub(super) recovery: Recovery,
    pub(super) broker: Broker,
    pub(super) runner: JobRunner,
    /// The journal's end, if that was unreadable and not known to be synced
    pub(super) dropped: Option<Damage>,
    next_segment: u64,
    sizes: Sizes,
}

impl Replay {
    /// With `may_spill`, memory stays within its budget at the price of new segment files
    pub(super) fn run(
        disk: Arc<dyn Disk>,
        sizes: Sizes,
        broker: Broker,
        may_spill: bool,
        mut handle_damage: impl FnMut(Damage) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let (path, shared) = (disk.path().to_owned(), broker.shared());
        let cluster_log = || match &shared.replication {
            Some(replication) => Ok(replication.log()),
            None => Err(Error::ClusterData(path.clone())),
        };
        let (mut recovery, mut runner) = (Recovery::begin(disk)?, JobRunner::default());
        let mut replayer = Replayer { broker: &broker, runner: &mut runner, next_segment: None };
        recovery.read_checkpoint(|found| match found {
            Found::Record(payload) | Found::Entry { payload, .. } => {
                replayer.apply(postcard::from_bytes(payload)?, None)
            }
            Found::Damage(damage) | Found::Dropped(damage) => handle_damage(damage),
        })?;
        let (index, note) = recovery.checkpoint().unwrap_or_default();
        let standing = Standing::decode(index, note)?;
        shared.log.resume(standing.last_change);
        if broker.is_replica() || !note.is_empty() {
            cluster_log()?.begin_recovery(index, standing);
        }

        let (mut next_segment, mut dropped) = (recovery.unused_segment_id(), None);
        replayer.next_segment = Some(&mut next_segment).filter(|_| may_spill);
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
            match postcard::from_bytes(payload)? {
                Change::Log(record) => cluster_log()?.handle_recovered(index, place, record),
                change => {
                    replayer.apply(change, Some(segments))?;
                    shared.log.resume(index);
                    shared.replication.iter().for_each(|it| it.log().pass_over(index));
                }
            }
            replayer.catch_up(segments)
        })?;
        Ok(Self { recovery, broker, runner, dropped, next_segment, sizes })
    }

    fn log_losses(&self) {
        if let Some(dropped) = &self.dropped {
            tracing::warn!("{dropped}. If a crash tore that write, none of it was confirmed");
        }
    }

    /// Opens the store for a broker whose changes are the journal's entries
    pub(super) fn finish_alone(self) -> Result<Workers, Error> {
        let (broker, workers) = (self.broker.clone(), self.finish()?);
        broker.shared().log.resume(workers.journal.committed_index());
        Ok(workers)
    }

    fn finish(self) -> Result<Workers, Error> {
        let Self { recovery, broker, runner, next_segment, sizes, .. } = self;
        let schedule = Schedule::new(sizes, broker.shared().now(), !recovery.was_closed_cleanly());
        let store = recovery.finish(sizes)?;
        let marks = store.keeper.marks();
        Ok(Workers {
            journal: JournalWorker::new(store.journal, marks.clone()),
            segments: SegmentWorker::new(
                store.segments,
                runner,
                next_segment,
                marks,
                sizes,
                schedule,
            ),
            keeper: KeeperWorker::new(store.keeper),
        })
    }
}
