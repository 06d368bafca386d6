//! Takes a backlog apart for a snapshot or a peek, and puts it together again in replay.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use super::{Backlog, Lane, Order, Run, Spiller};
use crate::effects::Reader;
use crate::entry::Tally;
use crate::record::QueueId;
use crate::{DiskJob, Effects, Entry, Millis, Record};

/// Part of a queue, as [`Vhost::peek`](crate::Vhost::peek) finds it
#[derive(Clone, Debug)]
pub enum Stretch {
    /// One message in memory
    Resident(Entry),
    /// Messages in a segment
    Stored {
        /// Where they are
        run: Run,
        /// How many at its start were not asked for
        skip_count: u64,
    },
}

impl Backlog {
    pub(crate) fn runs(&self) -> impl Iterator<Item = &Run> {
        self.lanes.iter().flat_map(|lane| &lane.runs)
    }

    /// Describes the messages at the positions `wanted`, highest lane first
    pub(crate) fn peek(&self, wanted: Range<u64>) -> Vec<Stretch> {
        enum Part<'a> {
            Entry(&'a Entry),
            Run(&'a Run),
        }
        let parts = self.lanes.iter().flat_map(|lane| {
            let front = lane.returned.values().chain(&lane.head).map(Part::Entry);
            front.chain(lane.runs.iter().map(Part::Run)).chain(lane.tail.iter().map(Part::Entry))
        });
        let (mut stretches, mut position) = (Vec::new(), 0);
        for part in parts {
            if position >= wanted.end {
                break;
            }
            let skip_count = wanted.start.saturating_sub(position);
            position += match part {
                Part::Entry(_) => 1,
                Part::Run(run) => run.count(),
            };
            if position > wanted.start {
                stretches.push(match part {
                    Part::Entry(entry) => Stretch::Resident(entry.clone()),
                    Part::Run(run) => Stretch::Stored { run: run.clone(), skip_count },
                });
            }
        }
        stretches
    }

    /// Adds the records that bring back what is durable, and the segments that they refer to
    pub(crate) fn snapshot(
        &self,
        queue: QueueId,
        records: &mut Vec<Record>,
        segments: &mut Vec<(u64, u64)>,
    ) {
        let resident = |lane, in_tail| {
            move |entry: &Entry| {
                entry.durable.then(|| Record::Resident {
                    queue,
                    lane,
                    in_tail,
                    entry: entry.clone(),
                })
            }
        };
        for lane in &self.lanes {
            let runs: Vec<_> =
                lane.runs.iter().filter(|run| run.durable.count > 0).cloned().collect();
            if !runs.is_empty() {
                segments.extend(runs.iter().map(|run| (run.segment, run.offsets.end)));
                records.push(Record::Runs { queue, lane: lane.level, runs });
            }
            records.extend(
                lane.returned.values().chain(&lane.head).filter_map(resident(lane.level, false)),
            );
            records.extend(lane.tail.iter().filter_map(resident(lane.level, true)));
        }
        if let Order::Delayed { fresh, .. } = &self.order {
            records.extend(fresh.values().filter_map(resident(0, true)));
        }
    }

    pub(crate) fn restore_runs(&mut self, level: u8, runs: Vec<Run>) {
        self.ready += runs.iter().map(Run::tally).sum();
        match &mut self.order {
            Order::Delayed { .. } => {
                return self.lanes.push(Lane { runs: runs.into(), ..Lane::new(level) });
            }
            Order::Stream { latest, .. } => *latest = runs.last().map_or(0, |run| run.latest),
            _ => {}
        }
        self.lane(level).runs.extend(runs);
    }

    pub(crate) fn restore(
        &mut self,
        level: u8,
        in_tail: bool,
        entry: Entry,
        effects: &mut Effects,
    ) {
        if in_tail || matches!(self.order, Order::Delayed { .. }) {
            return self.push(level, entry, effects);
        }
        self.ready += Tally::of(&entry.message);
        self.lane(level).put_back(entry, effects);
    }

    /// A run that is only partly below `below_seq` stays, since each node cuts its own segments
    pub(crate) fn replay_trim(&mut self, below_seq: u64, effects: &mut Effects) {
        let Some(lane) = self.lanes.first_mut() else { return };
        let oldest_end = |lane: &Lane| {
            lane.runs.front().map(|run| run.seqs.end).or(lane.tail.front().map(|it| it.seq + 1))
        };
        while oldest_end(lane).is_some_and(|end| end <= below_seq) {
            self.ready -= lane.discard_oldest(effects);
        }
    }

    // Each of the following returns false, having asked for a read, if it must be called again.

    pub(crate) fn replay_settle(
        &mut self,
        level: u8,
        seqs: Range<u64>,
        reader: Reader,
        effects: &mut Effects,
    ) -> bool {
        let (lane, mut removed) = (self.lane(level), Tally::default());
        let is_done = lane.remove(seqs, &mut removed, effects);
        if !is_done {
            lane.read_ahead(reader, effects);
        }
        self.ready -= removed;
        is_done
    }

    /// Makes the entry `seq` a returned one, as the delivery that left no record did
    fn replay_delivery(
        &mut self,
        level: u8,
        seq: u64,
        reader: Reader,
        effects: &mut Effects,
    ) -> bool {
        let lane = self.lane(level);
        let is_done = lane.set_aside_before(seq + 1, effects);
        if !is_done {
            lane.read_ahead(reader, effects);
        }
        is_done
    }

    pub(crate) fn replay_return(
        &mut self,
        (level, seq): (u8, u64),
        returns: u32,
        reader: Reader,
        effects: &mut Effects,
    ) -> bool {
        let is_done = self.replay_delivery(level, seq, reader, effects);
        if let Some(entry) = self.lane(level).returned.get_mut(&seq) {
            (entry.returns, entry.redelivered) = (returns, true);
        }
        is_done
    }

    pub(crate) fn replay_purge(
        &mut self,
        kept: &[(u8, u64)],
        reader: Reader,
        effects: &mut Effects,
    ) -> bool {
        let mut last_of_each_lane = kept.chunk_by(|a, b| a.0 == b.0).filter_map(<[_]>::last);
        if !last_of_each_lane.all(|&(level, seq)| self.replay_delivery(level, seq, reader, effects))
        {
            return false;
        }
        let mut entries = Vec::new();
        for &(level, seq) in kept {
            entries.extend(self.lane(level).returned.get(&seq).map(|entry| (level, entry.clone())));
        }
        self.clear(effects);
        entries.into_iter().for_each(|(level, entry)| self.restore(level, false, entry, effects));
        true
    }

    pub(crate) fn replay_release(
        &mut self,
        last: (Millis, u64),
        reader: Reader,
        effects: &mut Effects,
    ) -> bool {
        while let Some(pick) = self.next().filter(|pick| pick.front.time <= last.0) {
            if !pick.front.is_loaded {
                self.read_ahead(pick, reader, effects);
                return false;
            }
            if (pick.front.time, pick.front.seq) > last {
                break;
            }
            self.take(pick, effects);
        }
        true
    }

    /// Puts new runs of `entries` in the place of the run in `segment`, if this backlog has it
    pub(crate) fn replace_run(
        &mut self,
        segment: u64,
        entries: &mut Vec<Entry>,
        spiller: &mut Spiller<'_>,
    ) {
        for lane in &mut self.lanes {
            let Some(at) = lane.runs.iter().position(|run| run.segment == segment) else {
                continue;
            };
            let mut behind = lane.runs.split_off(at);
            self.ready -= behind.pop_front().map(|run| run.tally()).unwrap_or_default();
            self.ready += entries.iter().map(|entry| Tally::of(&entry.message)).sum();
            let mut replacement = VecDeque::new();
            spiller.append(&mut replacement, mem::take(entries));
            spiller.effects.jobs.push(DiskJob::Discard { segment });
            lane.runs.extend(replacement.into_iter().chain(behind));
        }
    }
}
