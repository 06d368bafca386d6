//! Puts a backlog together again, in replay and in a salvage.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use super::{Backlog, FetchPlanner, Lane, Order, Run, Spiller, StoredRun};
use crate::entry::Tally;
use crate::{Effects, Entry, Millis};

impl Lane {
    fn ask_for_read(&self, planner: FetchPlanner, effects: &mut Effects) {
        effects.jobs.extend(self.runs.front().map(|run| planner.read(run, run.span.start).job));
    }
}

impl Backlog {
    pub(crate) fn runs(&self) -> impl Iterator<Item = &Run> {
        self.lanes.iter().flat_map(|lane| &lane.runs)
    }

    /// Takes out a message that [`Self::replay_delivery`] has set aside
    pub(crate) fn take_returned(
        &mut self,
        level: u8,
        seq: u64,
        effects: &mut Effects,
    ) -> Option<Entry> {
        let lane = Some(self.lane(level)).filter(|lane| lane.returned.contains_key(&seq))?;
        let entry = lane.take(seq, effects);
        self.ready -= entry.tally();
        Some(entry)
    }

    pub(crate) fn restore_runs(&mut self, level: u8, runs: Vec<StoredRun>) {
        let runs = Vec::from_iter(runs.into_iter().map(Run::from));
        self.ready += runs.iter().map(Run::tally).sum();
        match &mut self.order {
            Order::Delayed { .. } => {
                return self.lanes.push(Lane::with_runs(level, runs));
            }
            Order::Stream { latest, .. } => *latest = runs.last().map_or(0, |run| run.latest),
            _ => {}
        }
        let lane = self.lane(level);
        lane.runs.reserve_exact(runs.len());
        lane.runs.extend(runs);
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
        self.ready += entry.tally();
        self.lane(level).put_back(entry, effects);
    }

    /// A run that is only partly below `below_seq` stays, since each node cuts its own runs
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
        planner: FetchPlanner,
        effects: &mut Effects,
    ) -> bool {
        let (lane, mut removed) = (self.lane(level), Tally::default());
        let is_done = lane.remove(seqs, &mut removed, effects);
        if !is_done {
            lane.ask_for_read(planner, effects);
        }
        self.ready -= removed;
        is_done
    }

    /// Makes the entry `seq` a returned one, as the delivery that left no record did
    pub(crate) fn replay_delivery(
        &mut self,
        level: u8,
        seq: u64,
        planner: FetchPlanner,
        effects: &mut Effects,
    ) -> bool {
        let lane = self.lane(level);
        let is_done = lane.returned.contains_key(&seq) || lane.set_aside_before(seq + 1, effects);
        if !is_done {
            lane.ask_for_read(planner, effects);
        }
        is_done
    }

    pub(crate) fn replay_return(
        &mut self,
        (level, seq): (u8, u64),
        returns: u32,
        planner: FetchPlanner,
        effects: &mut Effects,
    ) -> bool {
        let is_done = self.replay_delivery(level, seq, planner, effects);
        if let Some(entry) = self.lane(level).returned.get_mut(&seq) {
            (entry.returns, entry.redelivered) = (returns, true);
        }
        is_done
    }

    /// Drops all but what the lanes of `kept_below` have below those numbers
    pub(crate) fn replay_purge(
        &mut self,
        kept_below: &[(u8, u64)],
        planner: FetchPlanner,
        effects: &mut Effects,
    ) -> bool {
        let mut kept = Vec::new();
        for &(level, end) in kept_below {
            let lane = self.lane(level);
            if !lane.set_aside_before(end, effects) {
                lane.ask_for_read(planner, effects);
                return false;
            }
            kept.extend(lane.returned.range(..end).map(|(&seq, _)| (level, seq)));
        }
        self.replay_purge_all_but(&kept, planner, effects)
    }

    /// Drops all but `kept`, which is in order
    pub(crate) fn replay_purge_all_but(
        &mut self,
        kept: &[(u8, u64)],
        planner: FetchPlanner,
        effects: &mut Effects,
    ) -> bool {
        let mut last_of_each_lane = kept.chunk_by(|a, b| a.0 == b.0).filter_map(<[_]>::last);
        if !last_of_each_lane
            .all(|&(level, seq)| self.replay_delivery(level, seq, planner, effects))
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
        planner: FetchPlanner,
        effects: &mut Effects,
    ) -> bool {
        while let Some(pick) = self.next().filter(|pick| pick.front.time <= last.0) {
            if !pick.front.is_read() {
                effects.jobs.extend(self.plan_read(pick, planner).map(|fetch| fetch.job));
                return false;
            }
            if (pick.front.time, pick.front.seq) > last {
                break;
            }
            self.take(pick, effects);
        }
        true
    }

    /// Puts new runs of `entries` in the place of the run in `spool`, if this backlog has it
    pub(crate) fn replace_run(
        &mut self,
        spool: u64,
        entries: &mut Vec<Entry>,
        spiller: &mut Spiller<'_>,
    ) {
        for lane in &mut self.lanes {
            let Some(at) = lane.runs.iter().position(|run| run.span.spool == spool) else {
                continue;
            };
            let mut behind = lane.runs.split_off(at);
            let mut damaged = behind.pop_front().expect("it was just found");
            self.ready -= damaged.tally();
            self.ready += entries.iter().map(Entry::tally).sum();
            let mut replacement = VecDeque::new();
            spiller.append(&mut replacement, mem::take(entries));
            damaged.discard_before(damaged.span.end, &mut spiller.effects.jobs);
            lane.runs.extend(replacement.into_iter().chain(behind));
        }
    }
}
