//! Counts and latencies by topic and method, in a table of bounded size.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::hash::BuildHasher;

use foldhash::HashMap;
use slotmap::{SlotMap, new_key_type};

use crate::queries::vhost_name;
use crate::words::{milliseconds, timestamp};
use crate::{Latencies, MethodReport, Micros, Moment, SECOND, Scope, VhostId};

new_key_type! { pub(crate) struct RowKey; }

/// The topic and method of the row that rare methods are folded into once the table is full
const OTHER: &str = "(other)";
/// Percentiles are of this many of the latest replies
const LATEST_MAX: usize = 512;
const SLOT: Micros = 5 * SECOND;
const SLOTS_MAX: u32 = 120;
/// A row with the longest names and all its history
const ROW_BYTES: usize = 2 * size_of::<Row>() + 512 + LATEST_MAX * 4 + 128 * size_of::<Slot>();

/// How many replies took how long
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    /// For each of [`Self::BOUNDS_MICROS`], those above the bound before it; then the rest
    pub counts: [u64; 18],
    /// Their sum
    pub sum_micros: u64,
}

impl Histogram {
    /// From half a millisecond to two minutes
    #[rustfmt::skip]
    pub const BOUNDS_MICROS: [u64; 17] = [
        500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
        1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000, 60_000_000, 120_000_000,
    ];
}

/// What has been counted since the broker started
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Tally {
    /// Calls, whatever became of them
    pub calls: u64,
    /// Casts and fanouts
    pub casts: u64,
    /// Replies that carried an exception
    pub errors: u64,
    /// Calls whose caller had no reply by the deadline
    pub timeouts: u64,
    /// Calls whose caller is waiting now
    pub open: u64,
    /// From call to reply, late replies too
    #[serde(skip)]
    pub histogram: Histogram,
}

impl Tally {
    fn count(&mut self, event: Event) {
        match event {
            Event::Call => (self.calls, self.open) = (self.calls + 1, self.open + 1),
            Event::Cast => self.casts += 1,
            Event::Repeat => self.open += 1,
            Event::Reply { latency, is_error } => {
                let index = Histogram::BOUNDS_MICROS.partition_point(|&bound| bound < latency);
                self.histogram.counts[index] += 1;
                self.histogram.sum_micros += latency;
                self.errors += u64::from(is_error);
            }
            Event::End { is_timeout } => {
                self.open = self.open.saturating_sub(1);
                self.timeouts += u64::from(is_timeout);
            }
        }
    }

    fn absorb(&mut self, other: &Self) {
        self.calls += other.calls;
        self.casts += other.casts;
        self.errors += other.errors;
        self.timeouts += other.timeouts;
        self.open += other.open;
        self.histogram.sum_micros += other.histogram.sum_micros;
        for (sum, count) in self.histogram.counts.iter_mut().zip(other.histogram.counts) {
            *sum += count;
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Event {
    Call,
    Cast,
    /// A call was published again, after a lost connection
    Repeat,
    Reply {
        latency: Micros,
        is_error: bool,
    },
    /// A caller waits no longer
    End {
        is_timeout: bool,
    },
}

/// What happened in one [`SLOT`] of time
#[derive(Default)]
struct Slot {
    number: u32,
    sent_count: u32,
    reply_count: u32,
    sum_micros: f32,
    max_micros: u32,
}

struct Row {
    vhost_id: VhostId,
    topic: Box<str>,
    method: Box<str>,
    tally: Tally,
    used_at: Micros,
    latest: VecDeque<u32>,
    /// Ascending, without the idle ones
    slots: VecDeque<Slot>,
}

impl Row {
    fn count(&mut self, now: Micros, event: Event) {
        self.tally.count(event);
        self.used_at = now;
        match event {
            Event::Call | Event::Cast => self.slot(now).sent_count += 1,
            Event::Reply { latency, .. } => {
                let latency = latency.try_into().unwrap_or(u32::MAX);
                let slot = self.slot(now);
                slot.reply_count += 1;
                slot.sum_micros += latency as f32;
                slot.max_micros = slot.max_micros.max(latency);
                if self.latest.len() == LATEST_MAX {
                    self.latest.pop_front();
                }
                self.latest.push_back(latency);
            }
            Event::Repeat | Event::End { .. } => {}
        }
    }

    fn slot(&mut self, now: Micros) -> &mut Slot {
        let number = (now / SLOT) as u32;
        if self.slots.back().is_none_or(|slot| slot.number != number) {
            while self.slots.pop_front_if(|slot| slot.number + SLOTS_MAX <= number).is_some() {}
            self.slots.push_back(Slot { number, ..Slot::default() });
        }
        self.slots.back_mut().expect("one was just added")
    }

    fn latencies(&self) -> Option<Latencies> {
        let mut sorted = Vec::from(self.latest.clone());
        sorted.sort_unstable();
        let at = |percent: usize| {
            let rank = (sorted.len() * percent).div_ceil(100).checked_sub(1)?;
            Some(milliseconds(sorted[rank].into()))
        };
        Some(Latencies { p50: at(50)?, p90: at(90)?, p99: at(99)?, max: at(100)? })
    }

    fn report(&self, vhost: &str, now: Micros, with_history: bool) -> MethodReport {
        let number = (now / SLOT) as u32;
        let since = |count| self.slots.iter().filter(move |slot| slot.number + count > number);
        let sent_count: u32 = since(2).map(|slot| slot.sent_count).sum();
        let rate = f64::from(sent_count) * SECOND as f64 / (SLOT + now % SLOT) as f64;
        let moment = |slot: &Slot| Moment {
            at: timestamp(Micros::from(slot.number) * SLOT),
            seconds_ago: u64::from(number - slot.number) * SLOT / SECOND,
            sent: slot.sent_count,
            replies: slot.reply_count,
            mean_ms: milliseconds((slot.sum_micros / slot.reply_count.max(1) as f32) as Micros),
            max_ms: milliseconds(slot.max_micros.into()),
        };
        MethodReport {
            vhost: vhost.into(),
            topic: self.topic.to_string(),
            method: self.method.to_string(),
            tally: self.tally.clone(),
            rate: (rate * 100.0).round() / 100.0,
            latency_ms: self.latencies(),
            history: with_history.then(|| since(SLOTS_MAX).map(moment).collect()),
        }
    }
}

pub(crate) struct Methods {
    rows: SlotMap<RowKey, Row>,
    /// By the hash of vhost, topic and method
    index: HashMap<u64, RowKey>,
    rows_max: usize,
    pub(crate) totals: Tally,
}

impl Methods {
    pub(crate) fn new(bytes_max: usize) -> Self {
        let rows_max = (bytes_max / ROW_BYTES).max(8);
        Self {
            rows: SlotMap::default(),
            index: HashMap::default(),
            rows_max,
            totals: Tally::default(),
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.rows.len() * ROW_BYTES
    }

    fn hash(&self, vhost_id: VhostId, topic: &str, method: &str) -> u64 {
        self.index.hasher().hash_one((vhost_id, topic, method))
    }

    pub(crate) fn row(&mut self, vhost_id: VhostId, topic: &str, method: &str) -> RowKey {
        let hash = self.hash(vhost_id, topic, method);
        if let Some(&key) = self.index.get(&hash) {
            return key;
        }
        while self.rows.len() >= self.rows_max {
            self.fold_rarest();
        }
        self.find_or_add(vhost_id, topic, method)
    }

    fn find_or_add(&mut self, vhost_id: VhostId, topic: &str, method: &str) -> RowKey {
        let hash = self.hash(vhost_id, topic, method);
        *self.index.entry(hash).or_insert_with(|| {
            self.rows.insert(Row {
                vhost_id,
                topic: topic.into(),
                method: method.into(),
                tally: Tally::default(),
                used_at: 0,
                latest: VecDeque::new(),
                slots: VecDeque::new(),
            })
        })
    }

    /// Folds a quarter of the rows, so that a flood of made-up names displaces only itself
    fn fold_rarest(&mut self) {
        let rank =
            |(key, row): (RowKey, &Row)| (row.tally.calls + row.tally.casts, row.used_at, key);
        let mut ranks: Vec<_> = self.rows.iter().map(rank).collect();
        let (rarest, ..) = ranks.select_nth_unstable(self.rows_max / 4);
        for &mut (.., key) in rarest {
            let row = self.rows.remove(key).expect("it was just ranked");
            self.index.remove(&self.hash(row.vhost_id, &row.topic, &row.method));
            if (&*row.topic, &*row.method) != (OTHER, OTHER) {
                let other = self.find_or_add(row.vhost_id, OTHER, OTHER);
                self.rows[other].tally.absorb(&row.tally);
            }
        }
    }

    pub(crate) fn count(&mut self, now: Micros, vhost_id: VhostId, key: RowKey, event: Event) {
        self.totals.count(event);
        let other = || self.index.get(&self.hash(vhost_id, OTHER, OTHER)).copied();
        if let Some(key) = self.rows.contains_key(key).then_some(key).or_else(other) {
            self.rows[key].count(now, event);
        }
    }

    pub(crate) fn report(
        &self,
        scope: Scope<'_>,
        now: Micros,
        only: Option<&str>,
    ) -> Vec<MethodReport> {
        let report =
            |row: &Row| Some(row.report(vhost_name(scope, row.vhost_id)?, now, only.is_some()));
        let wanted = self.rows.values().filter(|row| only.is_none_or(|name| *row.method == *name));
        let mut reports: Vec<_> = wanted.filter_map(report).collect();
        reports.sort_by(|a, b| {
            let [a, b] = [a, b].map(|it| {
                (Reverse(it.tally.calls + it.tally.casts), &it.vhost, &it.topic, &it.method)
            });
            a.cmp(&b)
        });
        reports
    }
}
