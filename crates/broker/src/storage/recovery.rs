//! Builds a broker from its data folder.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arneb_core::{Pattern, Record, Replayed};
use arneb_store::{Damage, Disk, Found, Recovery, Segments, Sizes};

use super::checkpoints::Schedule;
use super::jobs::JobRunner;
use super::segments::spill_excess;
use super::{Change, JournalWorker, KeeperWorker, SegmentWorker, Workers};
use crate::pressure::Pressure;
use crate::shared::{Clock, Shared};
use crate::{
    Broker, Config, Directory, Edit, EditError, Error, FirstUser, HashAlgorithm, Host,
    PasswordHash, Permission, User, VhostSpec,
};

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
    let replay =
        Replay::run(disk, sizes, config, clock, true, |damage| Err(Error::Damaged(damage)))?;
    let stopped_cleanly = replay.recovery.was_closed_cleanly();
    let (broker, workers) = replay.finish()?;
    broker.hosts().iter().for_each(|host| host.turn().start(stopped_cleanly));
    let is_new = broker.shared().log.last_index() == 0;
    broker.edit_now(|directory| {
        Ok::<_, EditError>((first_edits(directory, broker.config(), is_new), ()))
    })?;
    Ok((broker, workers))
}

/// The first user also comes back if no other is left, since nobody could ever make one
fn first_edits(directory: &Directory, config: &Config, is_new: bool) -> Vec<Edit> {
    let first_user = config.first_user.as_ref().filter(|_| directory.users().next().is_none());
    let mut edits = Vec::new();
    if (is_new || first_user.is_some()) && directory.vhost("/").is_none() {
        let vhost = VhostSpec {
            name: "/".into(),
            description: "Default virtual host".into(),
            ..VhostSpec::default()
        };
        edits.push(Edit::PutVhost(Arc::new(vhost)));
    }
    if let Some(FirstUser { name, password }) = first_user {
        let name: Arc<str> = name.as_str().into();
        let password = Some(PasswordHash::new(HashAlgorithm::default(), password.as_bytes()));
        let user = User {
            name: name.clone(),
            password,
            tags: vec!["administrator".into()],
            ..User::default()
        };
        let [configure, write, read] =
            [".*"; 3].map(|all| Pattern::new(all).expect("it is a pattern"));
        let permission = Permission { user: name, vhost: "/".into(), configure, write, read };
        edits.extend([Edit::PutUser(Arc::new(user)), Edit::PutPermission(Arc::new(permission))]);
    }
    edits
}

/// A broker whose state has been read back, and whose folder is still as it was found
pub(super) struct Replay {
    pub(super) recovery: Recovery,
    pub(super) state: State,
    sizes: Sizes,
}

pub(super) struct State {
    pub(super) broker: Broker,
    runner: JobRunner,
    pub(super) next_segment: u64,
}

impl Replay {
    /// With `may_spill`, memory stays within its budget at the price of new segment files
    pub(super) fn run(
        disk: Arc<dyn Disk>,
        sizes: Sizes,
        config: Config,
        clock: Clock,
        may_spill: bool,
        mut handle_damage: impl FnMut(Damage) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let shared = Shared::new(clock, Pressure::new(&config));
        let broker = Broker::new(config, sizes.file_bytes, shared);
        let mut recovery = Recovery::begin(disk)?;
        let mut state = State { broker, runner: JobRunner::default(), next_segment: 0 };
        recovery.read_checkpoint(|found| match found {
            Found::Payload(payload) => state.apply(payload, None),
            Found::Damage(damage) => handle_damage(damage),
        })?;
        state.next_segment = recovery.unused_segment_id();
        recovery.read_journal(|found, segments| {
            match found {
                Found::Payload(payload) => state.apply(payload, Some(segments))?,
                Found::Damage(damage) => handle_damage(damage)?,
            }
            if may_spill {
                spill_excess(&state.broker, &mut state.next_segment);
            }
            state.run_jobs(segments)
        })?;
        Ok(Self { recovery, state, sizes })
    }

    pub(super) fn finish(self) -> Result<(Broker, Workers), Error> {
        let Self { recovery, state: State { broker, runner, next_segment }, sizes } = self;
        let schedule = Schedule::new(sizes, broker.shared().now(), !recovery.was_closed_cleanly());
        let store = recovery.finish(sizes)?;
        broker.shared().log.resume(store.journal.committed_index());
        let marks = store.keeper.marks();
        let workers = Workers {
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
        };
        Ok((broker, workers))
    }
}

impl State {
    /// A checkpoint's records need no segments
    fn apply(&mut self, payload: &[u8], mut segments: Option<&mut Segments>) -> Result<(), Error> {
        match postcard::from_bytes(payload)? {
            Change::Directory(edits) => {
                edits.into_owned().into_iter().for_each(|edit| self.broker.replay(edit))
            }
            Change::Vhost { name, records } => {
                let host = self.host(name);
                let mut records = records.into_owned().into_iter();
                let mut again: Option<Record> = None;
                loop {
                    let mut turn = host.turn();
                    again = again.into_iter().chain(&mut records).find_map(|record| {
                        match turn.replay(record) {
                            Replayed::Done => None,
                            Replayed::AfterRead(record) => Some(record),
                        }
                    });
                    drop(turn);
                    match (&again, &mut segments) {
                        (Some(_), Some(segments)) => self.run_jobs(segments)?,
                        _ => break,
                    }
                }
            }
        }
        Ok(())
    }

    /// Makes a vhost anew if a salvage has lost its record, since its messages are worth keeping
    fn host(&self, name: Arc<str>) -> Arc<Host> {
        self.broker.host(&name).unwrap_or_else(|| {
            self.broker.replay(Edit::PutVhost(Arc::new(VhostSpec {
                name: name.clone(),
                ..VhostSpec::default()
            })));
            self.broker.host(&name).expect("a name that was valid once still is")
        })
    }

    /// A write that fails stays in memory for later, but replay cannot go on without a read
    fn run_jobs(&mut self, segments: &mut Segments) -> Result<(), Error> {
        let shared = self.broker.shared();
        while self.runner.run_next(&shared.jobs, segments, &shared.pressure) {
            if self.runner.has_failed_reads() {
                return Err(self.runner.error.take().expect("a failure leaves its error").into());
            }
        }
        Ok(())
    }
}
