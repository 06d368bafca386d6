//! Decides which messages leave memory, and has their vhosts make the jobs for that.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use arneb_core::{Millis, SpillPlan, Vhost};

use crate::{Engine, VhostHandle};

pub(crate) struct Spiller {
    /// The vhosts share one numbering
    pub(crate) next_segment: u64,
    requeued_spilled_at: Millis,
}

impl Spiller {
    pub(crate) fn new(next_segment: u64) -> Self {
        Self { next_segment, requeued_spilled_at: 0 }
    }

    /// Moves the largest tails to disk, if they are over their budget, until they are at half of it
    pub(crate) fn spill_excess(&mut self, engine: &Engine) {
        let pressure = &engine.shared().pressure;
        if !pressure.must_spill() {
            return;
        }
        let mut vhosts = engine.vhosts();
        vhosts.sort_by_cached_key(|vhost| Reverse(vhost.tail_bytes.load(SeqCst)));
        for vhost in vhosts {
            match pressure.tail_bytes.get().saturating_sub(pressure.tail_bytes_max / 2) {
                0 => break,
                goal_bytes => self.spill(&vhost, |vhost| vhost.plan_spill(goal_bytes)),
            }
        }
    }

    /// Only a client that takes a whole backlog and gives it back leaves enough for this
    pub(super) fn spill_requeued(&mut self, engine: &Engine) {
        /// On a follower it may be what the leader's clients still hold, and be read back at once
        const FOLLOWER_PAUSE_MS: u64 = 10_000;
        let (shared, pressure) = (engine.shared(), &engine.shared().pressure);
        let is_rested = shared.now().abs_diff(self.requeued_spilled_at) >= FOLLOWER_PAUSE_MS;
        if pressure.held_bytes.get() > pressure.tail_bytes_max
            && (is_rested || shared.commit.is_serving())
        {
            self.requeued_spilled_at = shared.now();
            for vhost in engine.vhosts() {
                self.spill(&vhost, |vhost| vhost.plan_requeued_spill(pressure.tail_bytes_max / 64));
            }
        }
    }

    /// Moves to disk each durable tail that has `bytes_min`
    pub(super) fn spill_durable(&mut self, engine: &Engine, bytes_min: u64) {
        for vhost in engine.vhosts().iter().filter(|it| it.tail_bytes.load(SeqCst) >= bytes_min) {
            self.spill(vhost, |vhost| vhost.plan_durable_spill(bytes_min));
        }
    }

    fn spill(&mut self, vhost: &Arc<VhostHandle>, make_plan: impl Fn(&Vhost) -> SpillPlan) {
        let mut plan = None;
        vhost.finish("a spill", |vhost| {
            let plan = plan.get_or_insert_with(|| make_plan(vhost));
            vhost.spill(plan, &mut self.next_segment)
        });
    }
}
