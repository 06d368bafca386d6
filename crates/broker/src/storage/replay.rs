//! Applies changes that were made before: by an earlier process, or by the cluster's leader.

use std::sync::Arc;

use arneb_core::{Record, Replayed};
use arneb_store::{Segments, Sizes};

use super::Change;
use super::jobs::JobRunner;
use super::segments::spill_excess;
use crate::replica::{Batch, ReplicatedLog};
use crate::{Broker, Edit, Error, Host, VhostSpec};

pub(crate) struct Replayer<'a> {
    pub(crate) broker: &'a Broker,
    pub(super) runner: &'a mut JobRunner,
    /// With this, memory stays within its budget at the price of new segment files
    pub(super) next_segment: Option<&'a mut u64>,
}

impl Replayer<'_> {
    /// Makes those of the batch's changes that the broker lacks
    pub(crate) fn apply_batch(
        &mut self,
        batch: &Batch,
        sizes: Sizes,
        segments: &mut Segments,
    ) -> Result<(), Error> {
        let log = &self.broker.shared().log;
        let (last_made, mut rest, mut owed_bytes) = (log.last_index(), &*batch.changes, 0);
        for number in batch.first_change..=batch.last_change {
            let change: Change<'_>;
            (change, rest) = postcard::take_from_bytes(rest)?;
            if number > last_made {
                owed_bytes += change.weigh().1;
                self.apply(change, Some(segments))?;
            }
        }
        log.resume(last_made.max(batch.last_change));
        log.owe(owed_bytes.max(ReplicatedLog::weight(sizes, batch.bytes())));
        self.catch_up(segments)
    }

    /// A checkpoint's records need no segments
    pub(super) fn apply(
        &mut self,
        change: Change<'_>,
        mut segments: Option<&mut Segments>,
    ) -> Result<(), Error> {
        match change {
            Change::Directory(edits) => {
                edits.into_owned().into_iter().for_each(|edit| self.edit(edit))
            }
            Change::Vhost { name, records } => {
                let host = self.host(name);
                let mut records = records.into_owned().into_iter();
                let mut again: Option<Record> = None;
                loop {
                    let mut turn = host.turn();
                    again = again.into_iter().chain(&mut records).find_map(|record| {
                        match turn.replay(record) {
                            Ok(Replayed::Done) => {}
                            Ok(Replayed::AfterRead(record)) => return Some(record),
                            Err(error) => self
                                .runner
                                .note_misfit(format_args!("vhost '{}': {error}", host.name())),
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
            Change::Log(_) => unreachable!("the cluster's log holds changes, and not itself"),
        }
        Ok(())
    }

    /// Does what the changes so far have left for the segments
    pub(super) fn catch_up(&mut self, segments: &mut Segments) -> Result<(), Error> {
        if let Some(next_segment) = &mut self.next_segment {
            spill_excess(self.broker, next_segment);
        }
        self.run_jobs(segments)
    }

    fn edit(&mut self, edit: Edit) {
        if let Err(error) = self.broker.replay(edit) {
            self.runner.note_misfit(format_args!("a record is passed over: {error}"));
        }
    }

    /// Makes a vhost anew if a salvage has lost its record, since its messages are worth keeping
    fn host(&mut self, name: Arc<str>) -> Arc<Host> {
        self.broker.host(&name).unwrap_or_else(|| {
            self.runner.note_misfit(format_args!("vhost '{name}' is lost, and is made anew"));
            self.edit(Edit::PutVhost(Arc::new(VhostSpec {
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
