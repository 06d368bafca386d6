//! Moves entries to runs, and messages out of their entries.

use std::collections::VecDeque;

use super::Run;
use crate::memory::Holder;
use crate::spools::append;
use crate::{Address, Effects, Entry, Frame, Span, Spools};

pub(crate) struct Spiller<'a> {
    pub(crate) spools: &'a mut Spools,
    pub(crate) run_bytes_max: u64,
    /// A stream's runs get landmarks. For its retention, the messages to which they refer count
    /// towards `run_bytes_max`
    pub(crate) is_stream: bool,
    /// A run spans no more time than this, so that retention can drop it whole
    pub(crate) run_ms_max: u64,
    /// False while the disk refuses writes. Only what is on it already can leave memory then
    pub(crate) may_write: bool,
    pub(crate) effects: &'a mut Effects,
}

impl Spiller<'_> {
    /// Takes entries that no longer count in memory, and returns how many they were
    pub(super) fn append(&mut self, runs: &mut VecDeque<Run>, entries: Vec<Entry>) -> usize {
        // The messages go first and together, so that they make few jobs and are read in one go.
        entries.iter().for_each(|entry| self.spools.store_shared(entry, &mut self.effects.jobs));
        let (count, mut references, mut held) = (entries.len(), Vec::new(), Vec::new());
        for entry in entries {
            let has_room = runs.back().is_some_and(|run| self.has_room(run, &entry));
            let referred = entry.referred_stub().map(|stub| stub.span().expect("it is stored"));
            if !has_room || referred.is_none() || references.len() == Frame::REFERENCE_COUNT_MAX {
                self.append_references(runs, &mut references, &mut held);
            }
            if !has_room {
                // Most queues have one run, and there may be very many queues.
                runs.reserve_exact(usize::from(runs.is_empty()));
                runs.push_back(Run::new(self.spools.begin_spool(), entry.seq));
            }
            let run = runs.back_mut().expect("one was just made");
            if self.is_stream && references.is_empty() {
                run.add_landmark();
            }
            run.add(&entry, referred);
            match referred {
                Some(span) => references.push((entry, span)),
                None => self.append_frame(run, Frame::inline(entry)),
            }
        }
        self.append_references(runs, &mut references, &mut held);
        count
    }

    fn has_room(&self, run: &Run, entry: &Entry) -> bool {
        let bytes = if self.is_stream { run.disk_bytes() } else { run.span.end };
        run.is_of_this_life
            && bytes < self.run_bytes_max
            && entry.time.saturating_sub(run.earliest) <= self.run_ms_max
    }

    fn append_references(
        &mut self,
        runs: &mut VecDeque<Run>,
        references: &mut Vec<(Entry, Span)>,
        held: &mut Vec<Span>,
    ) {
        let Some(run) = runs.back_mut().filter(|_| !references.is_empty()) else { return };
        self.append_frame(run, Frame::references(references));
        // Before the entries are dropped, whose stubs may have the only other hold.
        references.iter().for_each(|(_, span)| span.add_to(held));
        held.drain(..).for_each(|span| self.spools.ledger().hold(span));
        references.clear();
    }

    fn append_frame(&mut self, run: &mut Run, frame: Frame) {
        let end = Address { spool: run.span.spool, offset: run.span.end };
        run.span.end = append(&mut self.effects.jobs, end, frame);
    }

    /// Leaves an entry with a stub, if that frees anything. Returns false if the disk prevents it
    ///
    /// Without `is_needed` the message is not stored, since nobody will ask for it again.
    pub(crate) fn evict(&mut self, holder: Holder, entry: &mut Entry, is_needed: bool) -> bool {
        let Some(message) = entry.message().filter(|_| entry.memory_parts().1 > 0) else {
            return true;
        };
        let stub = self.spools.stub_of(message);
        if is_needed && stub.span().is_none() {
            if !self.may_write {
                return false;
            }
            self.spools.store(message, &stub, &mut self.effects.jobs);
        }
        self.effects.memory.update(holder, entry, |entry| entry.evict(stub));
        true
    }
}
