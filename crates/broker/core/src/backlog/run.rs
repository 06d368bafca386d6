use std::collections::VecDeque;
use std::ops::Range;

use crate::entry::Tally;
use crate::{DiskJob, Effects, Entry, Millis, NEVER};

/// The unread part of one segment: all that is kept in memory about the messages in it
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub(crate) segment: u64,
    pub(crate) offsets: Range<u64>,
    /// Covers the numbers of its entries, which need not be consecutive
    pub(crate) seqs: Range<u64>,
    /// Bounds on the times of its entries
    pub(crate) earliest: Millis,
    pub(crate) latest: Millis,
    /// The entries that outlive this process
    pub(crate) durable: Tally,
    pub(crate) transient: Tally,
    /// False once it has been through a restart: its transient entries no longer count, and it
    /// is never appended to
    is_of_this_life: bool,
}

/// What outlives the process of a [`Run`]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredRun {
    /// The segment
    pub segment: u64,
    /// The offsets that are still to be read
    pub offsets: Range<u64>,
    /// Covers the numbers of its entries
    pub seqs: Range<u64>,
    /// No entry's time is before this
    pub earliest: Millis,
    /// Or after this
    pub latest: Millis,
    /// Its durable entries
    pub count: u64,
    /// The size of their bodies
    pub bytes: u64,
}

impl From<StoredRun> for Run {
    fn from(
        StoredRun { segment, offsets, seqs, earliest, latest, count, bytes }: StoredRun,
    ) -> Self {
        let (durable, transient) = (Tally { count, bytes }, Tally::default());
        Self {
            segment,
            offsets,
            seqs,
            earliest,
            latest,
            durable,
            transient,
            is_of_this_life: false,
        }
    }
}

impl Run {
    /// `None` if none of its entries is durable
    pub(super) fn stored(&self) -> Option<StoredRun> {
        let Self { segment, offsets, seqs, earliest, latest, durable, .. } = self.clone();
        let Tally { count, bytes } = durable;
        (count > 0).then_some(StoredRun { segment, offsets, seqs, earliest, latest, count, bytes })
    }

    /// The segment
    pub fn segment(&self) -> u64 {
        self.segment
    }

    /// The offsets that are still to be read
    pub fn offsets(&self) -> Range<u64> {
        self.offsets.clone()
    }

    /// How many messages it should hold
    pub fn count(&self) -> u64 {
        self.tally().count
    }

    /// Whether an entry that was read from its offsets is one of its messages
    pub fn holds(&self, entry: &Entry) -> bool {
        entry.durable || self.is_of_this_life
    }

    pub(crate) fn tally(&self) -> Tally {
        self.durable + self.transient
    }

    pub(super) fn disk_bytes(&self) -> u64 {
        self.offsets.end - self.offsets.start
    }

    pub(super) fn tally_of(&mut self, entry: &Entry) -> &mut Tally {
        if entry.durable { &mut self.durable } else { &mut self.transient }
    }

    fn push(&mut self, entry: &Entry) {
        self.offsets.end += entry.disk_bytes();
        self.seqs.end = entry.seq + 1;
        self.earliest = self.earliest.min(entry.time);
        self.latest = self.latest.max(entry.time);
        *self.tally_of(entry) += Tally::of(&entry.message);
    }
}

/// Turns entries into runs, and into the jobs that write them
pub(crate) struct Spiller<'a> {
    pub(crate) next_segment: &'a mut u64,
    pub(crate) segment_bytes_max: u64,
    /// A segment spans no more time than this, so that retention can drop it whole
    pub(crate) segment_ms_max: u64,
    pub(crate) effects: &'a mut Effects,
}

impl Spiller<'_> {
    /// Bounds the buffer that one job is encoded in
    const JOB_BYTES_MAX: u64 = 1 << 20;

    /// Returns how many entries that was
    pub(super) fn append(
        &mut self,
        runs: &mut VecDeque<Run>,
        entries: impl IntoIterator<Item = Entry>,
    ) -> usize {
        let mut count = 0;
        for entry in entries {
            count += 1;
            let has_room = |run: &Run| {
                run.is_of_this_life
                    && run.offsets.end < self.segment_bytes_max
                    && entry.time.saturating_sub(run.earliest) <= self.segment_ms_max
            };
            if !runs.back().is_some_and(has_room) {
                runs.push_back(self.new_run(entry.seq));
            }
            let run = runs.back_mut().expect("one was just made");
            let end = run.offsets.end;
            run.push(&entry);
            match self.effects.jobs.last_mut() {
                Some(DiskJob::Append { segment, offset, entries })
                    if *segment == run.segment && end - *offset < Self::JOB_BYTES_MAX =>
                {
                    entries.push(entry);
                }
                _ => self.effects.jobs.push(DiskJob::Append {
                    segment: run.segment,
                    offset: end,
                    entries: vec![entry],
                }),
            }
        }
        count
    }

    fn new_run(&mut self, first_seq: u64) -> Run {
        *self.next_segment += 1;
        Run {
            segment: *self.next_segment - 1,
            offsets: 0..0,
            seqs: first_seq..first_seq,
            earliest: NEVER,
            latest: 0,
            durable: Tally::default(),
            transient: Tally::default(),
            is_of_this_life: true,
        }
    }
}
