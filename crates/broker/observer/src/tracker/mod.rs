//! The state machine that observations drive. It has no clock.

mod publications;
mod queues;
mod recovered;

use std::collections::BTreeSet;

use arneb_core::{Line, Observation, Outcome};
use foldhash::HashMap;

use crate::complaints::{Complaints, Subject};
use crate::hop::{Dropped, Fate, Hop};
use crate::hops::{HopKey, Hops};
use crate::inbox::Batch;
use crate::methods::{Event, Methods};
use crate::parties::Parties;
use crate::timeouts::Timeouts;
use crate::{Budget, Micros, SECOND, Verdict, VhostId};
use recovered::RecoveredCall;

pub(crate) const FANOUT_SUFFIX: &str = "_fanout";
pub(crate) const REPLY_PREFIX: &str = "reply_";

pub(crate) struct Tracker {
    budget: Budget,
    pub(crate) now: Micros,
    pub(crate) hops: Hops,
    pub(crate) parties: Parties,
    pub(crate) methods: Methods,
    pub(crate) complaints: Complaints,
    pub(crate) timeouts: Timeouts,
    /// By `_msg_id`
    recovered: HashMap<(VhostId, Box<str>), RecoveredCall>,
    /// Of the open calls that have one
    deadlines: BTreeSet<(Micros, HopKey)>,
    /// The end of the latest gap. What was under way then may have gone on unseen
    pub(crate) gap_at: Option<Micros>,
    pub(crate) dropped_count: u64,
    swept_at: Micros,
}

impl Tracker {
    pub(crate) fn new(budget: Budget, now: Micros) -> Self {
        Self {
            budget,
            now,
            hops: Hops::new(now),
            parties: Parties::default(),
            methods: Methods::new(budget.method_bytes),
            complaints: Complaints::default(),
            timeouts: Timeouts::default(),
            recovered: HashMap::default(),
            deadlines: BTreeSet::new(),
            gap_at: None,
            dropped_count: 0,
            swept_at: now,
        }
    }

    /// Takes all that happened until `now`, and leaves the batch empty
    pub(crate) fn handle_batch(&mut self, batch: &mut Batch, now: Micros) {
        for (at, vhost_id, observation) in batch.observations.drain(..) {
            self.advance(at);
            self.handle(vhost_id, observation);
        }
        if let Some(began_at) = batch.gap_at {
            self.advance(began_at);
            self.handle_gap(now, batch.dropped_count);
        }
        batch.reset();
        self.advance(now);
        if now - self.swept_at >= SECOND / 10 {
            self.swept_at = now;
            self.recovered.retain(|_, call| self.parties.left_at(&call.server).is_none());
            self.parties.sweep();
        }
    }

    pub(crate) fn handle_gap(&mut self, ended_at: Micros, dropped_count: u64) {
        self.gap_at = Some(ended_at);
        self.dropped_count += dropped_count;
        self.parties.forget_running_calls();
        self.recovered.clear();
    }

    pub(crate) fn has_gap_since(&self, at: Micros) -> bool {
        self.gap_at.is_some_and(|gap_at| gap_at >= at)
    }

    /// Whether something may have become of it unseen
    pub(crate) fn is_in_doubt(&self, hop: &Hop) -> bool {
        self.has_gap_since(hop.sent_at)
            || hop.may_be_repeat
            || hop.call.as_ref().is_some_and(|call| call.may_be_answered && call.reply.is_none())
    }

    /// When the connection closed that it was last delivered to
    pub(crate) fn server_left_at(&self, hop: &Hop) -> Option<Micros> {
        self.parties.left_at(&hop.delivery.as_ref()?.to)
    }

    /// Ends the calls whose deadlines pass
    fn advance(&mut self, now: Micros) {
        self.now = now;
        while let Some(&(_, key)) = self.deadlines.first().filter(|&&(at, _)| at < now) {
            let hop = &self.hops[key];
            let is_timeout = !self.is_in_doubt(hop);
            if is_timeout {
                let verdict = hop.verdict(now, self.server_left_at(hop));
                self.timeouts.handle_timeout(hop, verdict, hop.deadline());
            }
            self.close(key, is_timeout);
            let Hop { call: Some(call), delivery, sent_at, .. } = &mut self.hops[key] else {
                continue;
            };
            if let Some(delivery) = delivery.as_ref().filter(|_| call.is_running) {
                let server = self.parties.meet(&delivery.to);
                call.others_count = server.running_count.saturating_sub(1);
                call.was_held_up_by_replies = server.failed_to_reply_at >= *sent_at;
            }
            self.review(key);
        }
    }

    /// The caller waits no longer
    fn close(&mut self, key: HopKey, is_timeout: bool) {
        let hop = &mut self.hops[key];
        if hop.call.as_mut().is_some_and(|call| std::mem::take(&mut call.is_open)) {
            self.deadlines.remove(&(hop.deadline(), key));
            self.methods.count(self.now, hop.vhost_id, hop.row, Event::End { is_timeout });
        }
    }

    /// Puts a verdict beyond the reach of later gaps, if nothing that they hide could change it
    fn review(&mut self, key: HopKey) {
        let hop = &self.hops[key];
        let is_final = match hop.verdict(self.now, None) {
            Verdict::Unroutable | Verdict::ExpiredInQueue | Verdict::LateReply => true,
            Verdict::ReplyUnroutable | Verdict::ReplyMisdelivered => self.now > hop.deadline(),
            Verdict::Answered => hop.reply().is_some_and(|reply| reply.spot.is_none()),
            _ => false,
        };
        if is_final
            && !self.is_in_doubt(hop)
            && let Some(call) = &mut self.hops[key].call
        {
            call.is_certain = true;
        }
    }

    fn handle(&mut self, vhost_id: VhostId, observation: Observation) {
        match observation {
            Observation::Published(publication) => self.handle_publication(vhost_id, &publication),
            Observation::Delivered { spot, to, no_ack, recovered } => {
                recovered.inspect(|message| self.handle_recovered(vhost_id, message, &to));
                self.handle_delivery(vhost_id, spot, to);
                if no_ack {
                    self.handle_ack(vhost_id, spot);
                }
            }
            Observation::Settled { spot, outcome: Outcome::Ack, .. } => {
                self.handle_ack(vhost_id, spot)
            }
            Observation::Settled { spot, line, .. } => self.handle_return(vhost_id, spot, line),
            Observation::Moved { from, to } => self.handle_move(vhost_id, from, to),
            Observation::Died { spot, reason, line } => {
                self.handle_drop(vhost_id, spot, Dropped::Died(reason), Some(line));
            }
            Observation::Cleared { queue } => self.handle_clearing(vhost_id, queue),
            Observation::Closed(party) => self.parties.meet(&party).left_at = Some(self.now),
            Observation::Clashed { by, resource, difference } => {
                let (kind, name) = resource.kind_and_name();
                let detail = &difference[..difference.floor_char_boundary(256)];
                let subject = Subject::Clash(kind, name.into());
                self.complaints.add(self.now, vhost_id, subject, (&*by).into(), detail);
            }
        }
    }
}

fn queued(line: Line) -> Fate {
    Fate::Queued { consumer_count: line.consumer_count.try_into().unwrap_or(u32::MAX) }
}
