//! Decides which messages leave memory, and has their vhosts make the jobs for that, which it runs.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use arneb_core::{Millis, SpillPlan, Spools, Vhost};
use arneb_store::Segments;

use super::JobRunner;
use crate::{Engine, VhostHandle};

/// A delivery is idle once it is this old, and what is idle is looked for this often
const IDLE_MS: u64 = 1000;
/// In a replay, requeued entries may be ones that clients still hold, and be read back at once
const REPLAY_PAUSE_MS: u64 = 10_000;

/// Where a spill goes
pub(crate) struct Outlet<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) runner: &'a mut JobRunner,
    pub(crate) segments: &'a mut Segments,
}

pub(crate) struct Spiller {
    pub(crate) spools: Spools,
    /// False while the disk refuses writes, when a spill would only move messages within memory
    pub(crate) may_write: bool,
    swept_at: Millis,
    entries_spilled_at: Millis,
    /// What the last spill of each could not free, which is no reason for another
    front_floor_bytes: u64,
    delivered_floor_bytes: u64,
}

impl Spiller {
    pub(crate) fn new(spools: Spools, now: Millis) -> Self {
        Self {
            spools,
            may_write: true,
            swept_at: now,
            entries_spilled_at: now,
            front_floor_bytes: 0,
            delivered_floor_bytes: 0,
        }
    }

    /// Frees what is over its share of the budget; each second, also what is idle
    pub(crate) fn spill_excess(&mut self, outlet: &mut Outlet<'_>, is_replaying: bool) {
        let (now, pressure) = (outlet.engine.shared().now(), &outlet.engine.shared().pressure);
        let (budget, is_alarmed) = (&pressure.budget, pressure.alarms().memory);
        let is_sweep =
            now.abs_diff(self.swept_at) >= if is_alarmed { IDLE_MS / 10 } else { IDLE_MS };
        if is_sweep {
            self.swept_at = now;
        }
        let (memory, frees_all) = (pressure.gauges.of_vhosts(), is_sweep && is_alarmed);

        if self.may_write && (memory.tail_bytes > budget.tail_bytes_max || frees_all) {
            self.spill_tails(outlet, if frees_all { 0 } else { budget.tail_bytes_max / 2 });
        }
        self.front_floor_bytes = self.front_floor_bytes.min(memory.front_bytes);
        if memory.front_bytes > self.front_floor_bytes + budget.front_bytes_max
            || is_sweep && memory.front_bytes > budget.front_bytes_max / 2
            || frees_all
        {
            self.spill_fronts(outlet, is_replaying);
        }
        self.delivered_floor_bytes = self.delivered_floor_bytes.min(memory.delivered_bytes);
        if memory.delivered_bytes > self.delivered_floor_bytes + budget.delivered_bytes_max
            || is_sweep && memory.delivered_bytes > budget.delivered_bytes_max
            || frees_all
        {
            self.spill_all(outlet, |vhost| vhost.plan_eviction(0));
            let left_bytes = pressure.gauges.delivered_bytes.get();
            self.delivered_floor_bytes = if self.may_write { 0 } else { left_bytes };
        } else if is_sweep && memory.delivered_bytes > budget.idle_delivered_bytes_max {
            self.spill_all(outlet, |vhost| vhost.plan_eviction(IDLE_MS));
        }
    }

    /// Moves the largest tails to disk, until about `kept_bytes` are left
    fn spill_tails(&mut self, outlet: &mut Outlet<'_>, kept_bytes: u64) {
        /// Each round takes half of a vhost's tails at least, so this is enough for a million
        const ROUNDS_MAX: usize = 20;
        let gauge = &outlet.engine.shared().pressure.gauges.tail_bytes;
        let mut vhosts = outlet.engine.vhosts();
        vhosts.sort_by_cached_key(|vhost| Reverse(vhost.tail_bytes.load(SeqCst)));
        for vhost in vhosts {
            // A shared message is freed only with the last of its queues, so one round may not do.
            for _ in 0..ROUNDS_MAX {
                let (goal_bytes, own_bytes) =
                    (gauge.get().saturating_sub(kept_bytes), vhost.tail_bytes.load(SeqCst));
                if goal_bytes <= kept_bytes / 2 || own_bytes == 0 {
                    break;
                }
                self.spill(outlet, &vhost, |it| it.plan_tail_spill(goal_bytes.max(own_bytes / 2)));
            }
        }
    }

    fn spill_fronts(&mut self, outlet: &mut Outlet<'_>, is_replaying: bool) {
        let (now, pressure) = (outlet.engine.shared().now(), &outlet.engine.shared().pressure);
        let with_entries = !is_replaying
            || now.abs_diff(self.entries_spilled_at) >= REPLAY_PAUSE_MS
            || pressure.gauges.front_bytes.get() > 2 * pressure.budget.unsettled_bytes_max;
        if with_entries {
            self.entries_spilled_at = now;
        }
        self.spill_all(outlet, |vhost| vhost.plan_front_spill(with_entries));
        self.front_floor_bytes = pressure.gauges.front_bytes.get();
    }

    /// Moves durable tails to disk, but for the smallest `kept_bytes` of each vhost
    pub(super) fn spill_durable(&mut self, outlet: &mut Outlet<'_>, kept_bytes: u64) {
        /// Publishers refill the tails during each round, though more slowly than it empties them
        const ROUNDS_MAX: usize = 8;
        let (vhosts, plan) =
            (outlet.engine.vhosts(), |it: &Vhost| it.plan_durable_spill(kept_bytes));
        for _ in 0..ROUNDS_MAX {
            let mut has_spilled = false;
            for vhost in vhosts.iter().filter(|vhost| vhost.tail_bytes.load(SeqCst) > kept_bytes) {
                has_spilled |= self.spill(outlet, vhost, plan);
            }
            if !has_spilled || !self.may_write {
                break;
            }
        }
    }

    fn spill_all(&mut self, outlet: &mut Outlet<'_>, make_plan: impl Fn(&Vhost) -> SpillPlan) {
        outlet.engine.vhosts().iter().for_each(|vhost| _ = self.spill(outlet, vhost, &make_plan));
    }

    /// Runs each turn's jobs before the next, so that they do not pile up in memory
    ///
    /// Says whether the plan has chosen anything.
    fn spill(
        &mut self,
        Outlet { engine, runner, segments }: &mut Outlet<'_>,
        vhost: &Arc<VhostHandle>,
        make_plan: impl Fn(&Vhost) -> SpillPlan,
    ) -> bool {
        let mut plan = make_plan(&vhost.turn("the plan for a spill"));
        let has_chosen = !plan.is_empty();
        while !plan.is_empty() {
            if !self.may_write {
                plan = plan.without_writes();
            }
            _ = vhost.turn("a spill").spill(&mut plan, &mut self.spools);
            runner.run_waiting(&engine.shared().jobs, segments, &engine.shared().pressure);
            self.may_write &= runner.error.is_none();
        }
        has_chosen
    }
}
