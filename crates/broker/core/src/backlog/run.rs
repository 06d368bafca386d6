use std::ops::Range;

use crate::entry::Tally;
use crate::{DiskJob, Entry, Millis, NEVER, Span};

/// A landmark takes 24 bytes of memory for this much of a stream
const BYTES_PER_LANDMARK: u64 = 256 << 10;

/// The unread entries of one spool: all that is kept in memory about them
///
/// It holds its frames, and each message to which they refer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub(crate) span: Span,
    /// Covers the numbers of its entries, which need not be consecutive
    pub(crate) seqs: Range<u64>,
    /// Bounds on the times of its entries
    pub(crate) earliest: Millis,
    pub(crate) latest: Millis,
    /// The entries that outlive this process
    pub(crate) durable: Tally,
    pub(crate) transient: Tally,
    /// Covers the spools of the messages to which it refers
    referred_spools: Range<u64>,
    /// The size that those messages had when they were added
    referred_bytes: u64,
    /// False once it has been through a restart: its transient entries no longer count, and it
    /// is never appended to
    pub(super) is_of_this_life: bool,
    /// Where a stream's reader can begin, in ascending order. They are not stored
    landmarks: Vec<Landmark>,
}

/// The start of a frame inside a [`Run`], and what all entries before it have in common
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Landmark {
    offset: u64,
    end_seq: u64,
    latest: Millis,
}

/// What outlives the process of a [`Run`]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredRun {
    /// The frames that are still to be read
    pub span: Span,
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
    /// As [`Run::referred_spools`]
    pub referred_spools: Range<u64>,
    /// The size of the messages to which it refers
    pub referred_bytes: u64,
}

impl From<StoredRun> for Run {
    fn from(stored: StoredRun) -> Self {
        let StoredRun { span, seqs, earliest, latest, count, bytes, .. } = stored;
        Self {
            span,
            seqs,
            earliest,
            latest,
            durable: Tally::new(count, bytes, true),
            transient: Tally::default(),
            referred_spools: stored.referred_spools,
            referred_bytes: stored.referred_bytes,
            is_of_this_life: false,
            landmarks: Vec::new(),
        }
    }
}

impl Run {
    pub(super) fn new(spool: u64, first_seq: u64) -> Self {
        Self {
            span: Span { spool, start: 0, end: 0 },
            seqs: first_seq..first_seq,
            earliest: NEVER,
            latest: 0,
            durable: Tally::default(),
            transient: Tally::default(),
            referred_spools: 0..0,
            referred_bytes: 0,
            is_of_this_life: true,
            landmarks: Vec::new(),
        }
    }

    /// `None` if none of its entries is durable
    pub(super) fn stored(&self) -> Option<StoredRun> {
        let Self { span, earliest, latest, referred_bytes, .. } = *self;
        let (seqs, referred_spools) = (self.seqs.clone(), self.referred_spools());
        let Tally { count, bytes, .. } = self.durable;
        (count > 0).then_some(StoredRun {
            span,
            seqs,
            earliest,
            latest,
            count,
            bytes,
            referred_spools,
            referred_bytes,
        })
    }

    /// The frames that are still to be read
    pub fn span(&self) -> Span {
        self.span
    }

    /// Covers the spools of the messages to which it refers. Empty if each entry has its own
    pub fn referred_spools(&self) -> Range<u64> {
        self.referred_spools.clone()
    }

    /// How many messages it should hold
    pub fn count(&self) -> u64 {
        self.tally().count
    }

    /// Whether an entry that was read from its frames is one of its messages
    pub fn holds(&self, entry: &Entry) -> bool {
        entry.durable || self.is_of_this_life
    }

    pub(crate) fn tally(&self) -> Tally {
        self.durable + self.transient
    }

    /// The size of its frames and messages, whether or not others share those
    pub(super) fn disk_bytes(&self) -> u64 {
        self.span.end - self.span.start + self.referred_bytes
    }

    /// The mean size of its entries' frames, which is about the least that a read brings
    pub(super) fn frame_bytes(&self) -> u64 {
        (self.span.end - self.span.start) / self.count().max(1)
    }

    /// How much to read of it so as to fill `memory_bytes`. A reference grows 16-fold in memory
    pub(super) fn bytes_to_read(&self, memory_bytes: u64) -> usize {
        let frame_bytes = self.frame_bytes();
        (memory_bytes * frame_bytes / (frame_bytes + 2 * Entry::OVERHEAD_BYTES)) as usize
    }

    pub(super) fn tally_of(&mut self, entry: &Entry) -> &mut Tally {
        if entry.durable { &mut self.durable } else { &mut self.transient }
    }

    /// Counts an entry that is being appended, with the span of its message if it refers to that
    pub(super) fn add(&mut self, entry: &Entry, referred: Option<Span>) {
        self.seqs.end = entry.seq + 1;
        self.earliest = self.earliest.min(entry.time);
        self.latest = self.latest.max(entry.time);
        *self.tally_of(entry) += entry.tally();
        if let Some(Span { spool, start, end }) = referred {
            let spools = Some(self.referred_spools()).filter(|it| !it.is_empty());
            let spools = spools.unwrap_or(spool..spool);
            self.referred_spools = spools.start.min(spool)..spools.end.max(spool + 1);
            self.referred_bytes += end - start;
        }
    }

    /// Notes its end as a landmark, if the last one is far enough back. Call it between two frames
    pub(super) fn add_landmark(&mut self) {
        if self.disk_bytes() / BYTES_PER_LANDMARK > self.landmarks.len() as u64 {
            let (offset, end_seq, latest) = (self.span.end, self.seqs.end, self.latest);
            self.landmarks.push(Landmark { offset, end_seq, latest });
        }
    }

    /// Where to begin reading, if nothing below `seq` or before `time` is wanted
    pub(super) fn seek(&self, seq: u64, time: Millis) -> u64 {
        let passed = self.landmarks.partition_point(|it| it.end_seq <= seq || it.latest < time);
        self.landmarks[..passed].last().map_or(0, |it| it.offset).max(self.span.start)
    }

    /// Lets go of its frames before `offset`
    pub(super) fn discard_before(&mut self, offset: u64, jobs: &mut Vec<DiskJob>) {
        let span = Span { end: offset, ..self.span };
        jobs.push(DiskJob::Discard { span, has_references: !self.referred_spools.is_empty() });
        self.span.start = offset;
    }
}
