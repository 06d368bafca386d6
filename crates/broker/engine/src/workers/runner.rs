//! Runs the vhosts' jobs on the segments, and keeps what is to be tried again.

use std::mem;
use std::sync::{Arc, Weak};

use arneb_core::{DiskJob, Frame, Load, Loader, Read, Span, Stubs};
use arneb_store::{Damage, FRAME_OVERHEAD_BYTES, Segments, StoreError};

use super::jobs::{Job, memory_bytes};
use super::{Jobs, Reader, read_references};
use crate::VhostHandle;
use crate::pressure::Pressure;

const _: () =
    assert!(Frame::OVERHEAD_BYTES == FRAME_OVERHEAD_BYTES, "a vhost computes the store's offsets");

pub(crate) struct JobRunner {
    pub(crate) loader: Loader,
    /// The jobs that have failed to read
    failed: Vec<Job>,
    /// While a snapshot is being taken: the discards, of runs to which it may refer
    deferred_discards: Option<Vec<Job>>,
    /// What the segments take in memory, as last counted among the unspilled and the index bytes
    counted_bytes: (u64, u64),
    /// Set on a cluster's node, which must not go on without what the others still have
    pub(crate) refuses_damage: bool,
    /// The first records that replay could not apply
    pub(crate) misfits: Vec<String>,
    /// The last error since [`Self::retry`]
    pub(crate) error: Option<StoreError>,
}

impl JobRunner {
    pub(crate) fn new(pressure: &Pressure) -> Self {
        Self {
            loader: Loader::new(pressure.ledger.clone()),
            failed: Vec::new(),
            deferred_discards: None,
            counted_bytes: (0, 0),
            refuses_damage: false,
            misfits: Vec::new(),
            error: None,
        }
    }

    /// Runs the next job, and says whether there was one
    pub(crate) fn run_next(
        &mut self,
        jobs: &Jobs,
        segments: &mut Segments,
        pressure: &Pressure,
    ) -> bool {
        jobs.pop().map(|job| self.run(job, segments, pressure)).is_some()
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

    fn run(&mut self, job: Job, segments: &mut Segments, pressure: &Pressure) {
        let outcome = match job {
            Job::Call(work) => {
                work(&mut Reader { segments, loader: &mut self.loader });
                Ok(())
            }
            Job::Disk(_, DiskJob::Append { address, frames }) => {
                let written = segments.append(address.spool, address.offset, |out| {
                    frames.iter().for_each(|frame| out.push(|out| frame.encode(out)));
                });
                pressure.gauges.unspilled_bytes.subtract(memory_bytes(&frames));
                written
            }
            job @ Job::Disk(_, DiskJob::Discard { .. })
                if let Some(deferred) = &mut self.deferred_discards =>
            {
                return deferred.push(job);
            }
            Job::Disk(_, DiskJob::Discard { span, has_references }) => {
                let passed = pass_on_holds(segments, pressure);
                passed.and(self.discard(span, has_references, segments))
            }
            Job::Disk(vhost, job) => {
                let fetched = vhost.upgrade().map_or(Ok(()), |vhost| match &job {
                    DiskJob::Read(read) => self.read(&vhost, read, stubs_for(pressure), segments),
                    DiskJob::Load(load) => self.load(&vhost, load, segments),
                    _ => unreachable!("the other jobs bring nothing back"),
                });
                fetched.inspect_err(|_| self.failed.push(Job::Disk(vhost, job)))
            }
        };
        self.note(outcome, segments, pressure);
    }

    fn discard(
        &mut self,
        mut span: Span,
        has_references: bool,
        segments: &mut Segments,
    ) -> Result<(), StoreError> {
        let mut outcome = Ok(());
        while span.start < span.end {
            let (referred, end) = match has_references.then(|| read_references(segments, span)) {
                None => (Vec::new(), span.end),
                Some(Ok((referred, done))) => (referred, done.next_offset),
                Some(Err(error)) => {
                    let rest = DiskJob::Discard { span, has_references };
                    self.failed.push(Job::Disk(Weak::new(), rest));
                    return Err(error);
                }
            };
            for Span { spool, start, end } in referred.into_iter().chain([Span { end, ..span }]) {
                outcome = outcome.and(segments.release(spool, start..end));
            }
            span.start = end;
        }
        outcome
    }

    fn read(
        &mut self,
        vhost: &Arc<VhostHandle>,
        read: &Read,
        stubs: Stubs,
        segments: &mut Segments,
    ) -> Result<(), StoreError> {
        let Span { spool, start, end } = read.span;
        // A read that is tried again can come after the discard of its run.
        let (entries, next_offset) = if segments.is_held(spool, start..end) {
            let mut reader = Reader { segments, loader: &mut self.loader };
            let (entries, done) = reader.read(read.span, read.bytes_max, stubs)?;
            self.report(vhost, done.damage)?;
            (entries, done.next_offset)
        } else {
            (Vec::new(), end)
        };
        vhost.unprompted_turn("a read from disk").handle_read(read, entries, next_offset);
        Ok(())
    }

    fn load(
        &mut self,
        vhost: &Arc<VhostHandle>,
        load: &Load,
        segments: &mut Segments,
    ) -> Result<(), StoreError> {
        let mut reader = Reader { segments, loader: &mut self.loader };
        let (messages, damage) = reader.load(&Vec::from_iter(load.spans()))?;
        self.report(vhost, damage)?;
        vhost.unprompted_turn("a read from disk").handle_load(load, messages);
        Ok(())
    }

    fn report(&self, vhost: &VhostHandle, damage: Option<Damage>) -> Result<(), StoreError> {
        match damage {
            Some(damage) if self.refuses_damage => return Err(damage.into()),
            Some(damage) => {
                tracing::error!(vhost = ?vhost.name(), "{damage}; the messages there are lost")
            }
            None => {}
        }
        Ok(())
    }

    pub(super) fn defer_discards(&mut self) {
        self.deferred_discards = Some(Vec::new());
    }

    pub(super) fn resume_discards(&mut self, segments: &mut Segments, pressure: &Pressure) {
        for job in self.deferred_discards.take().into_iter().flatten() {
            self.run(job, segments, pressure);
        }
    }

    /// Frees on disk what dropped entries have held
    pub(crate) fn tidy(&mut self, segments: &mut Segments, pressure: &Pressure) {
        let outcome = pass_on_holds(segments, pressure);
        self.note(outcome, segments, pressure);
    }

    /// Writes what the jobs have gathered
    pub(super) fn flush(&mut self, segments: &mut Segments, pressure: &Pressure) {
        let outcome = segments.flush();
        self.note(outcome, segments, pressure);
    }

    /// Tries again all that has failed
    pub(super) fn retry(&mut self, segments: &mut Segments, pressure: &Pressure) {
        self.error = None;
        self.flush(segments, pressure);
        mem::take(&mut self.failed).into_iter().for_each(|job| self.run(job, segments, pressure));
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

    /// How many jobs wait for [`Self::retry`]
    pub(crate) fn failed_count(&self) -> usize {
        self.failed.len()
    }

    /// Keeps the worst error, and counts what the segments now take in memory
    pub(super) fn note(
        &mut self,
        outcome: Result<(), StoreError>,
        segments: &Segments,
        pressure: &Pressure,
    ) {
        let after = (segments.unwritten_bytes(), segments.index_bytes());
        let before = mem::replace(&mut self.counted_bytes, after);
        pressure.gauges.unspilled_bytes.change(before.0, after.0);
        pressure.gauges.index_bytes.change(before.1, after.1);
        self.error = self.error.take_if(|it| it.is_fatal()).or(outcome.err()).or(self.error.take());
    }
}

/// While consumers keep up and the disk has room, what is read is not about to be evicted
fn stubs_for(pressure: &Pressure) -> Stubs {
    let held_bytes = pressure.gauges.front_bytes.get() + pressure.gauges.delivered_bytes.get();
    let is_keeping_up = held_bytes < pressure.budget.front_bytes_max / 2;
    let has_room = !pressure.alarms().disk && !pressure.is_store_stalled();
    if is_keeping_up && has_room { Stubs::Large } else { Stubs::All }
}

fn pass_on_holds(segments: &mut Segments, pressure: &Pressure) -> Result<(), StoreError> {
    let changes = pressure.ledger.take_hold_changes();
    changes.added.into_iter().for_each(|it| segments.hold(it.spool, it.start..it.end));
    let released =
        changes.released.into_iter().map(|it| segments.release(it.spool, it.start..it.end));
    released.fold(Ok(()), Result::and)
}
