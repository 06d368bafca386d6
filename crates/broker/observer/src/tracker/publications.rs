//! Requests, which begin hops, and the replies to them.

use std::borrow::Cow;

use arneb_core::{Message, Publication};
use arneb_oslo::Compression;

use super::{FANOUT_SUFFIX, REPLY_PREFIX, Tracker, queued};
use crate::complaints::Subject;
use crate::glance::{self, Glance, cut, glance};
use crate::hop::{Call, Dropped, Fanout, Fate, Hop, Name, Names, Reply};
use crate::hops::HopKey;
use crate::methods::Event;
use crate::parties::Parties;
use crate::{Kind, Micros, NEVER, VhostId};

impl Tracker {
    pub(super) fn handle_publication(&mut self, vhost_id: VhostId, publication: &Publication) {
        let message = &publication.message;
        match self.plain_body(message).as_deref().map(glance) {
            Some(Some(Glance::Request(request))) => {
                self.handle_request(vhost_id, publication, &request)
            }
            Some(Some(Glance::Reply(reply))) => self.handle_reply(vhost_id, publication, reply),
            // Its caller may well be able to read it.
            None if message.routing_key().starts_with(REPLY_PREFIX.as_bytes()) => {
                self.handle_unreadable_reply(vhost_id, cut(&text(message.routing_key())));
            }
            _ => {}
        }
        let bytes_max = self.budget.hop_bytes.saturating_sub(self.parties.bytes());
        while let Some((key, mut hop)) = self.hops.evict(bytes_max, self.now) {
            stop_running(&mut self.parties, self.gap_at, &mut hop);
            if hop.call.as_ref().is_some_and(|call| call.is_open) {
                self.deadlines.remove(&(hop.deadline(), key));
                self.methods.count(
                    self.now,
                    hop.vhost_id,
                    hop.row,
                    Event::End { is_timeout: false },
                );
            }
        }
    }

    pub(super) fn plain_body<'a>(&self, message: &'a Message) -> Option<Cow<'a, [u8]>> {
        if message.body().starts_with(b"{") {
            return Some(message.body().into());
        }
        let name = message.properties().headers?.get(Compression::HEADER)?.as_str()?;
        let compression = Compression::from_header(name).ok()?;
        compression.inflate_within(message.body(), self.budget.inflated_bytes).ok().map(Cow::from)
    }

    fn handle_request(
        &mut self,
        vhost_id: VhostId,
        sent: &Publication,
        request: &glance::Request<'_>,
    ) {
        let mut hop = self.new_hop(vhost_id, sent, request);
        let mut event = if hop.call.is_some() { Event::Call } else { Event::Cast };
        if let Some(earlier) = self.hops.find_call(vhost_id, &request.msg_id) {
            if self.hops[earlier].reply().is_some() {
                return;
            }
            // The caller's timeout starts anew, so only this attempt is judged.
            self.close(earlier, false);
            stop_running(&mut self.parties, self.gap_at, &mut self.hops[earlier]);
            self.hops.supersede(earlier);
            event = Event::Repeat;
        }
        self.parties.meet(&sent.from);
        hop.row = self.methods.row(vhost_id, hop.name(Name::Topic), &request.method);
        self.methods.count(self.now, vhost_id, hop.row, event);
        if hop.kind == Kind::Cast && sent.queue_count == 0 {
            let [exchange, routing_key] =
                [Name::Exchange, Name::RoutingKey].map(|it| hop.name(it).into());
            let subject = Subject::UnroutableCast { exchange, routing_key };
            self.complaints.add(self.now, vhost_id, subject, (&*sent.from).into(), &request.method);
        }
        // A sender learns of these at once, and does not wait.
        let is_told = hop.dropped.is_some() || sent.mandatory && sent.queue_count == 0;
        let deadline = hop.deadline();
        let key = self.hops.insert(hop);
        if is_told {
            self.close(key, false);
        } else if deadline != NEVER {
            self.deadlines.insert((deadline, key));
        }
        self.review(key);
    }

    fn new_hop(&self, vhost_id: VhostId, sent: &Publication, request: &glance::Request<'_>) -> Hop {
        let (message, first) = (&sent.message, sent.arrivals.first());
        let [exchange, routing_key, topic] =
            [message.exchange(), message.routing_key(), &message.routing_key()[..sent.topic_len]]
                .map(text);
        let (kind, topic) = match exchange.strip_suffix(FANOUT_SUFFIX) {
            _ if !request.msg_id.is_empty() => (Kind::Call, &*topic),
            Some(topic) => (Kind::Fanout, topic),
            None => (Kind::Cast, &*topic),
        };
        let spots = sent.arrivals.iter().filter_map(|arrival| arrival.spot);
        let line = first.map(|arrival| arrival.line).unwrap_or_default();
        Hop {
            number: self.methods.totals.calls + self.methods.totals.casts,
            vhost_id,
            kind,
            names: Names::new([
                &request.msg_id,
                &request.request_id,
                &request.global_request_id,
                &request.reply_queue,
                &exchange,
                &routing_key,
                first.map_or("", |arrival| &arrival.queue.name),
                topic,
                &request.method,
            ]),
            row: Default::default(),
            sent_at: self.now,
            may_be_repeat: message.may_be_repeat(),
            sender: sent.from.clone(),
            queue_count: sent.queue_count,
            spot: first.and_then(|arrival| arrival.spot).filter(|_| kind != Kind::Fanout),
            ahead_count: line.ready_count,
            line: (self.now, line),
            delivery: None,
            dropped: first.filter(|it| it.spot.is_none()).map(|_| (self.now, Dropped::Refused)),
            call: (kind == Kind::Call).then(|| Call {
                timeout: message.ttl_ms().map(|ms| ms * 1000),
                monitor: request.monitor,
                is_open: true,
                ..Call::default()
            }),
            fanout: (kind == Kind::Fanout)
                .then(|| Box::new(Fanout { spots: spots.collect(), receivers: Vec::new() })),
        }
    }

    fn handle_reply(&mut self, vhost_id: VhostId, sent: &Publication, reply: glance::Reply<'_>) {
        let key = self.hops.find_call(vhost_id, &reply.msg_id);
        if sent.queue_count == 0 {
            let subject = Subject::MissingReplyQueue(text(sent.message.routing_key()).into());
            let method = key.map_or("", |key| self.hops[key].name(Name::Method));
            self.complaints.add(self.now, vhost_id, subject, (&*sent.from).into(), method);
        }
        if !reply.is_final {
            return key.into_iter().for_each(|key| self.handle_keep_alive(key));
        }
        let is_routed = sent.queue_count > 0;
        let server = match key {
            Some(key) => self.hops[key].delivery.as_ref().map(|it| it.to.clone()),
            None => self.handle_recovered_reply(vhost_id, &reply.msg_id, is_routed),
        };
        if let Some(server) = server.map(|it| self.parties.meet(&it)) {
            *if is_routed { &mut server.replied_at } else { &mut server.failed_to_reply_at } =
                self.now;
        }
        let Some(key) = key else { return };
        let arrival = sent.arrivals.first().filter(|arrival| arrival.spot.is_some());
        let spot = arrival.and_then(|arrival| arrival.spot);
        let fate = arrival.map_or(Fate::Unroutable, |arrival| queued(arrival.line));
        let hop = &mut self.hops[key];
        stop_running(&mut self.parties, self.gap_at, hop);
        match hop.call.as_mut().map(|call| &mut call.reply) {
            Some(Some(earlier @ Reply { fate: Fate::Unroutable, .. })) => {
                (earlier.spot, earlier.fate) = (spot, fate);
            }
            Some(first @ None) => {
                let failure_bytes = reply.failure.as_ref().map(|class| class.len() + 32);
                *first = Some(Reply { sent_at: self.now, failure: reply.failure, spot, fate });
                let (latency, is_error) = (self.now - hop.sent_at, failure_bytes.is_some());
                self.methods.count(self.now, vhost_id, hop.row, Event::Reply { latency, is_error });
                self.timeouts.handle_reply(hop, self.now);
                self.hops.charge(key, failure_bytes.unwrap_or(0));
            }
            _ => return,
        }
        self.hops.spots.extend(spot.map(|spot| ((vhost_id, spot), key)));
        self.review(key);
    }

    fn handle_unreadable_reply(&mut self, vhost_id: VhostId, reply_queue: &str) {
        self.dropped_count += 1;
        for hop in self.hops.iter_mut() {
            if hop.vhost_id == vhost_id
                && hop.delivery.is_some()
                && hop.name(Name::ReplyQueue) == reply_queue
                && let Some(call @ Call { reply: None, .. }) = &mut hop.call
            {
                call.may_be_answered = true;
                stop_running(&mut self.parties, self.gap_at, hop);
            }
        }
    }

    fn handle_keep_alive(&mut self, key: HopKey) {
        let hop = &mut self.hops[key];
        if self.deadlines.remove(&(hop.deadline(), key))
            && let Some(call) = &mut hop.call
        {
            call.heard_at = Some(self.now);
            self.deadlines.insert((hop.deadline(), key));
        }
    }
}

fn text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes)
        .map_or_else(|_| cut(&String::from_utf8_lossy(bytes)).to_owned().into(), Cow::from)
}

/// Takes a call out of its server's count, unless a gap has reset that since
fn stop_running(parties: &mut Parties, gap_at: Option<Micros>, hop: &mut Hop) {
    if let Hop { call: Some(call), delivery: Some(delivery), .. } = hop
        && std::mem::take(&mut call.is_running)
        && delivery.acked_at > gap_at
    {
        let server = parties.meet(&delivery.to);
        server.running_count = server.running_count.saturating_sub(1);
    }
}
