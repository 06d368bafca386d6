//! Applies changes that were made before: by an earlier process, or by the cluster's leader.

use std::sync::Arc;

use arneb_auth::{Edit, VhostSpec};
use arneb_core::{Record, Replayed};
use arneb_format::{Batch, Change};
use arneb_store::{Segments, Sizes};

use crate::replica::ReplicatedLog;
use crate::workers::{JobRunner, Outlet, Spiller, empty_departed};
use crate::{Engine, Error, VhostHandle};

pub(crate) struct Replayer<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) runner: &'a mut JobRunner,
    /// With this, memory stays within its budget at the price of new segment files
    pub(crate) spiller: Option<&'a mut Spiller>,
}

impl Replayer<'_> {
    /// Makes those of the batch's changes that the engine lacks
    ///
    /// A leader's checkpoint may hold changes 1 to 12 and stand at the entry that ends with 10.
    /// Of the next entry, which has 11 to 14, only 13 and 14 are made.
    pub(crate) fn apply_batch(
        &mut self,
        batch: &Batch,
        sizes: Sizes,
        segments: &mut Segments,
    ) -> Result<(), Error> {
        let log = &self.engine.shared().log;
        let (mut number, mut rest, mut owed_bytes) = (batch.first_change(), &*batch.changes, 0);
        let last_made = log.last();
        while number <= batch.last_change() {
            let change;
            (change, rest) = Change::decode(rest)?;
            if number > last_made {
                owed_bytes += change.weigh();
                self.apply(change, Some(segments))?;
            }
            number = number.next();
        }
        log.resume(last_made.max(batch.last_change()));
        log.owe(owed_bytes.max(ReplicatedLog::weight(sizes, batch.changes.len())));
        self.catch_up(segments)
    }

    /// A checkpoint's records need no segments
    pub(super) fn apply(
        &mut self,
        change: Change,
        mut segments: Option<&mut Segments>,
    ) -> Result<(), Error> {
        match change {
            Change::Directory(edits) => {
                edits.into_iter().for_each(|edit| self.edit(edit));
                while empty_departed(self.engine) {}
            }
            Change::Vhost { name, records } => {
                let vhost = self.vhost(name);
                let mut records = records.into_iter();
                let mut again: Option<Record> = None;
                loop {
                    let mut turn = vhost.turn("a replay");
                    again = again.into_iter().chain(&mut records).find_map(|record| {
                        match turn.replay(record) {
                            Ok(Replayed::Done) => {}
                            Ok(Replayed::AfterRead(record)) => return Some(record),
                            Err(error) => self
                                .runner
                                .note_misfit(format_args!("vhost '{}': {error}", vhost.name())),
                        }
                        None
                    });
                    drop(turn);
                    match (&again, &mut segments) {
                        (Some(_), Some(segments)) => self.run_jobs(segments)?,
                        _ => break,
                    }
                }
            }
            Change::Level(level) => self.engine.replay_level(level)?,
        }
        Ok(())
    }

    /// Does what the changes so far have left for the segments
    pub(super) fn catch_up(&mut self, segments: &mut Segments) -> Result<(), Error> {
        if let Some(spiller) = &mut self.spiller {
            spiller.spill_excess(
                &mut Outlet { engine: self.engine, runner: self.runner, segments },
                true,
            );
        }
        self.run_jobs(segments)
    }

    fn edit(&mut self, edit: Edit) {
        if let Err(error) = self.engine.replay(edit) {
            self.runner.note_misfit(format_args!("a record is passed over: {error}"));
        }
    }

    /// Makes a vhost anew if a salvage has lost its record, since its messages are worth keeping
    fn vhost(&mut self, name: Arc<str>) -> Arc<VhostHandle> {
        self.engine.vhost(&name).unwrap_or_else(|| {
            self.runner.note_misfit(format_args!("vhost '{name}' is lost, and is made anew"));
            self.edit(Edit::PutVhost(Arc::new(VhostSpec {
                name: name.clone(),
                ..VhostSpec::default()
            })));
            self.engine.vhost(&name).expect("a name that was valid once still is")
        })
    }

    /// A write that fails stays in memory for later, but replay cannot go on without a read
    fn run_jobs(&mut self, segments: &mut Segments) -> Result<(), Error> {
        let (shared, failed_count) = (self.engine.shared(), self.runner.failed_count());
        while self.runner.run_next(&shared.jobs, segments, &shared.pressure) {
            if self.runner.failed_count() > failed_count {
                return Err(self.runner.error.take().expect("a failure leaves its error").into());
            }
        }
        self.runner.tidy(segments, &shared.pressure);
        Ok(())
    }
}
