//! The questions that can be put to a tracker. None changes it.

use std::cmp::Reverse;
use std::sync::Arc;

use arneb_core::Party;
use foldhash::{HashMap, HashSet};

use crate::doctor::{History, Silence};
use crate::explain::Story;
use crate::glance::cut;
use crate::hop::{Hop, Name};
use crate::tracker::Tracker;
use crate::words::{counted, milliseconds, timestamp};
use crate::{Coverage, Edge, Explanation, HopReport, Kind, Scope, Verdict, VhostId};

/// The most hops in a trace, and edges in a map
const ITEMS_MAX: usize = 1000;

pub(crate) fn vhost_name<'a>(scope: Scope<'a>, vhost_id: VhostId) -> Option<&'a str> {
    scope.iter().find(|(id, _)| *id == vhost_id).map(|&(_, name)| name)
}

impl Tracker {
    pub(crate) fn coverage(&self) -> Coverage {
        Coverage {
            since: timestamp(self.hops.all_since),
            failures_since: timestamp(self.hops.failed_since),
            dropped: self.dropped_count,
            last_gap_at: self.gap_at.map(timestamp),
            memory_bytes: self.hops.bytes() + self.parties.bytes() + self.methods.bytes(),
        }
    }

    pub(crate) fn why(&self, scope: Scope<'_>, msg_id: &str) -> Explanation {
        let msg_id = cut(msg_id);
        let find =
            |&(vhost_id, vhost)| Some((&self.hops[self.hops.find_call(vhost_id, msg_id)?], vhost));
        match scope.iter().filter_map(find).max_by_key(|(hop, _)| hop.sent_at) {
            Some((hop, vhost)) => self.explain(hop, vhost),
            None => Story::of_unseen_call(msg_id, self.coverage()),
        }
    }

    pub(crate) fn trace(&self, scope: Scope<'_>, request_id: &str) -> Vec<HopReport> {
        let request_id = cut(request_id);
        let mut hops = self.select(scope, |hop| {
            let ids = [Name::RequestId, Name::GlobalRequestId].map(|name| hop.name(name));
            !request_id.is_empty() && ids.contains(&request_id)
        });
        hops.truncate(ITEMS_MAX);
        let mut roles = Roles::default();
        let report = |&(hop, vhost): &(&'_ Hop, &str)| HopReport {
            offset_ms: milliseconds(hop.sent_at - hops[0].0.sent_at),
            ..self.report(hop, vhost)
        };
        let mut reports: Vec<_> = hops.iter().map(report).collect();
        for (report, (hop, _)) in reports.iter_mut().zip(&hops) {
            report.from = roles.follow(hop).into();
        }
        reports
    }

    pub(crate) fn failures(&self, scope: Scope<'_>, count_max: usize) -> Vec<Explanation> {
        let hops = self.select(scope, |hop| {
            hop.has_failed(self.now) && self.verdict(hop) != Some(Verdict::Unknown)
        });
        hops.iter().rev().take(count_max).map(|(hop, vhost)| self.explain(hop, vhost)).collect()
    }

    pub(crate) fn history(&self, vhost_id: VhostId) -> History {
        let mut silences = HashMap::<_, Silence>::default();
        for hop in self.hops.iter().filter(|hop| hop.vhost_id == vhost_id) {
            if let Hop { call: Some(call), delivery: Some(delivery), .. } = hop
                && call.is_running
                && !self.is_in_doubt(hop)
                && let Some(server) =
                    self.parties.get(&delivery.to).filter(|it| it.left_at.is_none())
                && call.heard_at.is_none()
                && delivery.at + Silence::SPAN_MIN <= self.now
                && server.replied_at <= delivery.at
            {
                let silence =
                    silences.entry(Arc::as_ptr(&delivery.to)).or_insert_with(|| Silence {
                        server: (&*delivery.to).into(),
                        routing_key: hop.name(Name::RoutingKey).into(),
                        call_count: 0,
                        since: delivery.at,
                    });
                (silence.call_count, silence.since) =
                    (silence.call_count + 1, silence.since.min(delivery.at));
            }
        }
        History {
            now: self.now,
            complaints: self.complaints.recent(vhost_id, self.now),
            streaks: self.timeouts.recent(vhost_id, self.now),
            silences: silences.into_values().collect(),
        }
    }

    pub(crate) fn requests(&self, scope: Scope<'_>, count_max: usize) -> Vec<HopReport> {
        let mut hops = self.select(scope, |hop| !hop.name(Name::RequestId).is_empty());
        let mut seen = HashSet::default();
        hops.retain(|&(hop, _)| seen.insert(hop.name(Name::RequestId)));
        hops.iter().rev().take(count_max).map(|(hop, vhost)| self.report(hop, vhost)).collect()
    }

    pub(crate) fn map(&self, scope: Scope<'_>) -> Vec<Edge> {
        let (mut roles, mut edges) = (Roles::default(), HashMap::<_, Edge>::default());
        for (hop, _) in self.select(scope, |hop| hop.queue_count > 0 || hop.kind != Kind::Fanout) {
            let edge = edges.entry((roles.follow(hop), service(hop))).or_default();
            *if hop.kind == Kind::Call { &mut edge.calls } else { &mut edge.casts } += 1;
            let is_known = || self.verdict(hop) != Some(Verdict::Unknown);
            edge.failures += u64::from(hop.has_failed(self.now) && is_known());
        }
        let mut edges = Vec::from_iter(edges);
        edges.sort_by_key(|(ends, edge)| (Reverse(edge.calls + edge.casts), *ends));
        let name = |((from, to), edge): ((&str, &str), _)| Edge {
            from: from.into(),
            to: to.into(),
            ..edge
        };
        edges.into_iter().take(ITEMS_MAX).map(name).collect()
    }

    /// The hops in scope that are wanted, oldest first, with the names of their vhosts
    fn select<'a>(
        &self,
        scope: Scope<'a>,
        is_wanted: impl Fn(&Hop) -> bool,
    ) -> Vec<(&Hop, &'a str)> {
        let names: HashMap<_, _> = scope.iter().copied().collect();
        let wanted = self.hops.iter().filter(|hop| is_wanted(hop));
        let mut hops: Vec<_> =
            wanted.filter_map(|hop| Some((hop, *names.get(&hop.vhost_id)?))).collect();
        hops.sort_unstable_by_key(|(hop, _)| hop.number);
        hops
    }

    /// `None` for a cast or a fanout
    fn verdict(&self, hop: &Hop) -> Option<Verdict> {
        let is_certain = hop.call.as_ref()?.is_certain || !self.is_in_doubt(hop);
        Some(if is_certain {
            hop.verdict(self.now, self.server_left_at(hop))
        } else {
            Verdict::Unknown
        })
    }

    fn explain(&self, hop: &Hop, vhost: &str) -> Explanation {
        let story = Story { hop, now: self.now, server_left_at: self.server_left_at(hop) };
        story.tell(self.report(hop, vhost), self.coverage())
    }

    fn report(&self, hop: &Hop, vhost: &str) -> HopReport {
        let id = |name| Some(hop.name(name)).filter(|id| !id.is_empty()).map(String::from);
        let since_sent = |at| milliseconds(at - hop.sent_at);
        let (verdict, reply) = (self.verdict(hop), hop.reply());
        let failure = reply.and_then(|reply| reply.failure.as_deref());
        let receivers = hop.fanout.iter().flat_map(|fanout| &fanout.receivers);
        HopReport {
            vhost: vhost.into(),
            kind: hop.kind,
            topic: hop.name(Name::Topic).into(),
            method: hop.name(Name::Method).into(),
            exchange: hop.name(Name::Exchange).into(),
            routing_key: hop.name(Name::RoutingKey).into(),
            msg_id: id(Name::MsgId),
            request_id: id(Name::RequestId),
            global_request_id: id(Name::GlobalRequestId),
            sent_at: timestamp(hop.sent_at),
            offset_ms: 0.0,
            from: program(&hop.sender).into(),
            to: service(hop).into(),
            sender: (&*hop.sender).into(),
            receiver: hop.delivery.as_ref().map(|delivery| (&*delivery.to).into()),
            receivers: receivers.map(|party| (&**party).into()).collect(),
            queues: hop.queue_count,
            queued_ms: hop.delivery.as_ref().map(|delivery| since_sent(delivery.at)),
            reply_ms: reply.map(|reply| since_sent(reply.sent_at)),
            failure: failure.map(String::from),
            verdict,
            outcome: match (verdict, failure) {
                (Some(Verdict::Answered), Some(class)) => format!("raised {class}"),
                (Some(verdict), _) => verdict.to_string(),
                (None, _) => self.outcome_of_cast(hop),
            },
        }
    }

    fn outcome_of_cast(&self, hop: &Hop) -> String {
        match &hop.delivery {
            _ if hop.queue_count == 0 => "unroutable".into(),
            _ if hop.kind == Kind::Fanout => {
                format!("sent to {}", counted(hop.queue_count, "queue"))
            }
            _ if hop.dropped.is_some() => "dropped".into(),
            Some(delivery) if delivery.acked_at.is_some() => "accepted".into(),
            _ if self.is_in_doubt(hop) => "unknown".into(),
            Some(delivery) if delivery.returned_at.is_none() => "delivered".into(),
            _ => "queued".into(),
        }
    }
}

fn program(party: &Party) -> &str {
    if party.program.is_empty() { "client" } else { &party.program }
}

/// The service that a hop goes to. One program can be several, and then only the topic tells
fn service(hop: &Hop) -> &str {
    match hop.delivery.as_ref().map(|delivery| &*delivery.to) {
        Some(to) if to.pid.is_some() && to.program != hop.sender.program => &to.program,
        _ => hop.name(Name::Topic),
    }
}

/// For each request, the service that a process last received it as, and so sends it on as
#[derive(Default)]
struct Roles<'a>(HashMap<(&'a str, &'a str, Option<u32>), &'a str>);

impl<'a> Roles<'a> {
    /// Takes the hops in order, and returns the service that sent each
    fn follow(&mut self, hop: &'a Hop) -> &'a str {
        let request_id = hop.name(Name::RequestId);
        let key = |party: &'a Party| (request_id, &*party.program, party.pid);
        let from = self.0.get(&key(&hop.sender)).copied().unwrap_or(program(&hop.sender));
        // A caller goes on as itself once it has its answer.
        if let Some(delivery) = hop.delivery.as_ref().filter(|_| !request_id.is_empty())
            && (hop.kind == Kind::Cast || key(&delivery.to) != key(&hop.sender))
        {
            self.0.insert(key(&delivery.to), service(hop));
        }
        from
    }
}
