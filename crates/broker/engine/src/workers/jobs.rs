//! The queue of work on segments. Its order is what lets a vhost read what it has just spilled.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use arneb_core::{DiskJob, Entry, Read, Run};
use arneb_store::{Damage, FRAME_OVERHEAD_BYTES, Segments, StoreError};
use parking_lot::Mutex;

use crate::VhostHandle;
use crate::pressure::Pressure;

const _: () =
    assert!(Entry::FRAME_BYTES == FRAME_OVERHEAD_BYTES, "a vhost computes the store's offsets");

pub(super) enum Job {
    /// Weak, since the vhost holds this queue
    Disk(Weak<VhostHandle>, DiskJob),
    Call(Box<dyn FnOnce(&mut Segments) + Send>),
}

/// `None` once no worker will ever run them
pub(crate) struct Jobs(Mutex<Option<VecDeque<Job>>>);

impl Default for Jobs {
    fn default() -> Self {
        Self(Mutex::new(Some(VecDeque::new())))
    }
}

impl Jobs {
    /// The caller rings the segment worker's bell
    pub(crate) fn submit(
        &self,
        vhost: &Arc<VhostHandle>,
        jobs: impl Iterator<Item = DiskJob>,
        pressure: &Pressure,
    ) {
        let Some(queue) = &mut *self.0.lock() else { return };
        for job in jobs {
            if let DiskJob::Append { entries, .. } = &job {
                pressure.unspilled_bytes.add(memory_bytes(entries));
            }
            queue.push_back(Job::Disk(Arc::downgrade(vhost), job));
        }
    }

    pub(crate) fn call(&self, work: impl FnOnce(&mut Segments) + Send + 'static) {
        if let Some(queue) = &mut *self.0.lock() {
            queue.push_back(Job::Call(Box::new(work)));
        }
    }

    pub(crate) fn close(&self) {
        self.0.lock().take();
    }

    pub(crate) fn len(&self) -> usize {
        self.0.lock().as_ref().map_or(0, VecDeque::len)
    }

    /// What the entries take that wait to be appended
    pub(super) fn memory_bytes(&self) -> u64 {
        let bytes = |job: &Job| match job {
            Job::Disk(_, DiskJob::Append { entries, .. }) => memory_bytes(entries),
            _ => 0,
        };
        self.0.lock().iter().flatten().map(bytes).sum()
    }

    fn pop(&self) -> Option<Job> {
        self.0.lock().as_mut()?.pop_front()
    }
}

fn memory_bytes(entries: &[Entry]) -> u64 {
    entries.iter().map(Entry::memory_bytes).sum()
}

/// Runs jobs, and keeps what is to be tried again
#[derive(Default)]
pub(crate) struct JobRunner {
    failed_reads: Vec<(Arc<VhostHandle>, Read)>,
    /// While a snapshot is being taken: the segments that were discarded, and that it may refer to
    deferred_discards: Option<Vec<u64>>,
    /// What the segments hold for a disk that refuses it, as last counted among the unspilled bytes
    unwritten_bytes: u64,
    /// Set on a cluster's node, which must not go on without what the others still have
    pub(crate) refuses_damage: bool,
    /// The first records that replay could not apply
    pub(crate) misfits: Vec<String>,
    /// The last error since [`Self::retry`]
    pub(crate) error: Option<StoreError>,
}

impl JobRunner {
    /// Runs the next job, and says whether there was one
    pub(crate) fn run_next(
        &mut self,
        jobs: &Jobs,
        segments: &mut Segments,
        pressure: &Pressure,
    ) -> bool {
        let outcome = match jobs.pop() {
            None => return false,
            Some(Job::Call(work)) => {
                work(segments);
                Ok(())
            }
            Some(Job::Disk(vhost, DiskJob::Read(read))) => {
                vhost.upgrade().map_or(Ok(()), |vhost| self.read(vhost, read, segments))
            }
            Some(Job::Disk(_, DiskJob::Discard { segment })) => match &mut self.deferred_discards {
                Some(deferred) => {
                    deferred.push(segment);
                    Ok(())
                }
                None => segments.discard(segment),
            },
            Some(Job::Disk(_, DiskJob::Append { segment, offset, entries })) => {
                let written = segments.append(segment, offset, |frames| {
                    entries.iter().for_each(|entry| frames.push(|out| entry.encode(out)));
                });
                pressure.unspilled_bytes.subtract(memory_bytes(&entries));
                written
            }
        };
        self.note(outcome, segments, pressure);
        true
    }

    /// Runs the jobs that are waiting now
    pub(crate) fn run_waiting(
        &mut self,
        jobs: &Jobs,
        segments: &mut Segments,
        pressure: &Pressure,
    ) {
        for _ in 0..jobs.len() {
            self.run_next(jobs, segments, pressure);
        }
    }

    pub(super) fn defer_discards(&mut self) {
        self.deferred_discards = Some(Vec::new());
    }

    pub(super) fn resume_discards(&mut self, segments: &mut Segments, pressure: &Pressure) {
        for segment in self.deferred_discards.take().into_iter().flatten() {
            let outcome = segments.discard(segment);
            self.note(outcome, segments, pressure);
        }
    }

    /// Tries again all that has failed
    pub(super) fn retry(&mut self, segments: &mut Segments, pressure: &Pressure) {
        self.error = None;
        let mut outcome = segments.retry();
        for (vhost, read) in std::mem::take(&mut self.failed_reads) {
            outcome = outcome.and(self.read(vhost, read, segments));
        }
        self.note(outcome, segments, pressure);
    }

    /// Logs and keeps the first few, since one lost record can put millions out of place
    pub(crate) fn note_misfit(&mut self, error: impl std::fmt::Display) {
        const MISFITS_MAX: usize = 100;
        let text = error.to_string();
        if self.misfits.len() < MISFITS_MAX && !self.misfits.contains(&text) {
            tracing::error!(error = ?text, "a stored record does not fit the ones before it");
            self.misfits.push(text);
        }
    }

    pub(crate) fn has_failed_reads(&self) -> bool {
        !self.failed_reads.is_empty()
    }

    fn note(&mut self, outcome: Result<(), StoreError>, segments: &Segments, pressure: &Pressure) {
        let unwritten_bytes = segments.unwritten_bytes();
        pressure
            .unspilled_bytes
            .change(std::mem::replace(&mut self.unwritten_bytes, unwritten_bytes), unwritten_bytes);
        self.error = self.error.take_if(|it| it.is_fatal()).or(outcome.err()).or(self.error.take());
    }

    fn read(
        &mut self,
        vhost: Arc<VhostHandle>,
        read: Read,
        segments: &mut Segments,
    ) -> Result<(), StoreError> {
        let mut entries = Vec::new();
        let each = |bytes: &[u8]| entries.extend(Entry::decode(bytes));
        let outcome = segments.read(read.segment, read.range.clone(), read.bytes_max, each);
        match outcome.and_then(|done| match done.damage {
            Some(damage) if self.refuses_damage => Err(damage.into()),
            _ => Ok(done),
        }) {
            Ok(done) => {
                if let Some(damage) = done.damage {
                    tracing::error!(vhost = ?vhost.name(), "{damage}; the messages there are lost");
                }
                vhost.turn("a read from disk").handle_read(&read, entries, done.next_offset);
                Ok(())
            }
            Err(error) => {
                self.failed_reads.push((vhost, read));
                Err(error)
            }
        }
    }
}

/// How [`read_run`] went
pub(crate) struct RunRead {
    /// Whether it went on to the run's end
    pub(crate) is_whole: bool,
    pub(crate) damage: Option<Damage>,
}

/// Passes on a run's messages for as long as `each` returns true
pub(crate) fn read_run(
    segments: &mut Segments,
    run: &Run,
    mut each: impl FnMut(Entry) -> bool,
) -> Result<RunRead, StoreError> {
    const STRETCH_BYTES: usize = 256 << 10;
    let (mut offsets, mut read) = (run.offsets(), RunRead { is_whole: true, damage: None });
    while read.is_whole && !offsets.is_empty() {
        let done = segments.read(run.segment(), offsets.clone(), STRETCH_BYTES, |bytes| {
            read.is_whole = read.is_whole
                && Entry::decode(bytes).filter(|entry| run.holds(entry)).is_none_or(&mut each);
        })?;
        offsets.start = done.next_offset;
        read.damage = read.damage.or(done.damage);
    }
    Ok(read)
}
