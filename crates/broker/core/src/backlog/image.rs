//! A copy of a backlog, from which a snapshot or a peek is made while the vhost goes on.

use std::ops::Range;

use super::{Backlog, Lane, Order, Run};
use crate::record::QueueId;
use crate::{Entry, Record};

/// A queue's ready messages at one moment. It shares them with the queue, and reads nothing
#[derive(Clone, Debug)]
pub struct BacklogImage {
    lanes: Vec<Lane>,
    /// The delayed messages that are in no lane
    fresh: Vec<Entry>,
}

/// Part of a queue, as [`BacklogImage::stretches`] finds it
#[derive(Clone, Debug)]
pub enum Stretch<'a> {
    /// One entry in memory, whose message may not be
    Resident(&'a Entry),
    /// Entries in a run
    Stored {
        /// Where they are
        run: &'a Run,
        /// How many at its start were not asked for
        skip_count: u64,
    },
}

impl Backlog {
    pub(crate) fn image(&self) -> BacklogImage {
        let fresh = match &self.order {
            Order::Delayed { fresh, .. } => fresh.values().cloned().collect(),
            _ => Vec::new(),
        };
        BacklogImage { lanes: self.lanes.clone(), fresh }
    }

    /// How many entries [`Self::image`] copies
    pub(crate) fn image_len(&self) -> usize {
        let fresh_len =
            if let Order::Delayed { fresh, .. } = &self.order { fresh.len() } else { 0 };
        self.lanes.iter().map(|lane| lane.head.len() + lane.tail.len()).sum::<usize>() + fresh_len
    }
}

impl BacklogImage {
    /// The messages from the position `wanted.start` on, highest lane first, up to `wanted.end`
    pub fn stretches(&self, wanted: Range<u64>) -> impl Iterator<Item = Stretch<'_>> {
        let all = self.lanes.iter().flat_map(|lane| {
            let front = lane.returned.values().chain(&lane.head).map(Stretch::Resident);
            let runs = lane.runs.iter().map(|run| Stretch::Stored { run, skip_count: 0 });
            front.chain(runs).chain(lane.tail.iter().map(Stretch::Resident))
        });
        let placed = all.scan(0, move |position, mut stretch| {
            let start = Some(*position).filter(|&start| start < wanted.end)?;
            *position += match &mut stretch {
                Stretch::Resident(_) => 1,
                Stretch::Stored { run, skip_count } => {
                    *skip_count = wanted.start.saturating_sub(start);
                    run.count()
                }
            };
            Some((*position > wanted.start).then_some(stretch))
        });
        placed.flatten()
    }

    /// Covers the spools of the runs that [`Self::records`] name, and of what those refer to
    pub(crate) fn spools(&self) -> impl Iterator<Item = Range<u64>> {
        let runs = self.lanes.iter().flat_map(|lane| &lane.runs).filter_map(Run::stored);
        runs.flat_map(|run| [run.span.spool..run.span.spool + 1, run.referred_spools])
    }

    /// The entries that are in memory
    pub(crate) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.lanes.iter().flat_map(Lane::held).map(|(_, entry)| entry).chain(&self.fresh)
    }

    /// The records that bring back what is durable
    pub(crate) fn records(&self, queue: QueueId) -> impl Iterator<Item = Record> {
        let resident = move |lane, in_tail| {
            move |entry: &Entry| {
                Some(Record::Resident { queue, lane, in_tail, entry: entry.stored()? })
            }
        };
        let lanes = self.lanes.iter().flat_map(move |lane| {
            let runs = Vec::from_iter(lane.runs.iter().filter_map(Run::stored));
            let runs = (!runs.is_empty()).then_some(Record::Runs { queue, lane: lane.level, runs });
            let front = lane.returned.values().chain(&lane.head);
            runs.into_iter()
                .chain(front.filter_map(resident(lane.level, false)))
                .chain(lane.tail.iter().filter_map(resident(lane.level, true)))
        });
        lanes.chain(self.fresh.iter().filter_map(resident(0, true)))
    }
}
