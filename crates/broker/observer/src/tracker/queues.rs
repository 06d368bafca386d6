//! What queues and consumers then do with a request or a reply, which is known by its spot.

use std::sync::Arc;

use arneb_core::{Line, Party, Publication, Spot};

use super::{Tracker, queued};
use crate::VhostId;
use crate::hop::{Call, Delivery, Dropped, Fanout, Fate, Hop, Reply, is_same_process};
use crate::hops::HopKey;

impl Tracker {
    /// The hop that a message belongs to
    fn find(&self, vhost_id: VhostId, spot: Spot) -> Option<HopKey> {
        self.hops.spots.get(&(vhost_id, spot)).copied()
    }

    pub(super) fn handle_delivery(&mut self, vhost_id: VhostId, spot: Spot, to: Arc<Party>) {
        let Some(key) = self.find(vhost_id, spot) else { return };
        let hop = &mut self.hops[key];
        self.parties.meet(&to);
        if let Some(reply) = reply_at(&mut hop.call, spot) {
            if let Fate::Queued { consumer_count } = reply.fate {
                let is_caller = is_same_process(&hop.sender, &to, consumer_count);
                reply.fate = Fate::Taken { at: self.now, by: to, is_caller, acked_at: None };
            }
            return;
        }
        if self.now > hop.deadline() {
            // A server that gets it only now is not why the call failed.
            hop.spot = None;
            self.hops.spots.remove(&(vhost_id, spot));
            return;
        }
        if let Some(Fanout { receivers, .. }) = hop.fanout.as_deref_mut() {
            if receivers.len() < Publication::ARRIVALS_MAX && !receivers.contains(&to) {
                receivers.push(to.clone());
            }
            if hop.delivery.is_some() {
                return;
            }
        }
        let count = hop.delivery.as_ref().map_or(1, |earlier| earlier.count.saturating_add(1));
        hop.delivery =
            Some(Delivery { at: self.now, to, count, acked_at: None, returned_at: None });
    }

    pub(super) fn handle_ack(&mut self, vhost_id: VhostId, spot: Spot) {
        // A stream's other consumers have yet to read the same spot.
        let Some(key) = self.find(vhost_id, spot).filter(|&key| self.hops[key].fanout.is_none())
        else {
            return;
        };
        self.hops.spots.remove(&(vhost_id, spot));
        let hop = &mut self.hops[key];
        if let Some(reply) = reply_at(&mut hop.call, spot) {
            reply.spot = None;
            if let Fate::Taken { is_caller: true, acked_at, .. } = &mut reply.fate {
                *acked_at = Some(self.now);
                self.close(key, false);
                self.review(key);
            }
            return;
        }
        hop.spot = None;
        let Some(delivery) = &mut hop.delivery else { return };
        delivery.acked_at = Some(self.now);
        if let Some(call) = hop.call.as_mut().filter(|call| call.reply.is_none()) {
            let server = self.parties.meet(&delivery.to);
            (call.is_running, call.others_count) = (true, server.running_count);
            server.running_count += 1;
        }
    }

    pub(super) fn handle_return(&mut self, vhost_id: VhostId, spot: Spot, line: Line) {
        let Some(key) = self.find(vhost_id, spot) else { return };
        let hop = &mut self.hops[key];
        let is_in_time = self.now <= hop.deadline();
        if let Some(reply) = reply_at(&mut hop.call, spot) {
            // Later on, who held it as the time ran out is what matters.
            if is_in_time {
                reply.fate = queued(line);
            }
        } else if let Some(delivery) = hop.delivery.as_mut().filter(|_| hop.fanout.is_none()) {
            delivery.returned_at = Some(self.now);
            hop.line = (self.now, line);
        }
    }

    pub(super) fn handle_move(&mut self, vhost_id: VhostId, from: Spot, to: Spot) {
        let Some(key) = self.find(vhost_id, from) else { return };
        let hop = &mut self.hops[key];
        match reply_at(&mut hop.call, from) {
            Some(reply) => reply.spot = Some(to),
            None if hop.fanout.is_some() => return,
            None => hop.spot = Some(to),
        }
        self.hops.spots.remove(&(vhost_id, from));
        self.hops.spots.insert((vhost_id, to), key);
    }

    pub(super) fn handle_drop(
        &mut self,
        vhost_id: VhostId,
        spot: Spot,
        why: Dropped,
        line: Option<Line>,
    ) {
        let Some(key) = self.hops.spots.remove(&(vhost_id, spot)) else { return };
        let hop = &mut self.hops[key];
        if hop.spot.take_if(|it| *it == spot).is_some() {
            hop.dropped = Some((self.now, why));
            hop.line = line.map_or(hop.line, |line| (self.now, line));
            self.review(key);
        }
    }

    pub(super) fn handle_clearing(&mut self, vhost_id: VhostId, queue: u64) {
        let waits = |hop: &Hop| hop.delivery.as_ref().is_none_or(|it| it.returned_at.is_some());
        let cleared: Vec<_> = (self.hops.spots.iter())
            .filter(|&(&(of, spot), &key)| {
                (of, spot.queue) == (vhost_id, queue) && waits(&self.hops[key])
            })
            .map(|(&(_, spot), _)| spot)
            .collect();
        for spot in cleared {
            self.handle_drop(vhost_id, spot, Dropped::Cleared, None);
        }
    }
}

/// The call's reply, if that is what is at `spot`
fn reply_at(call: &mut Option<Call>, spot: Spot) -> Option<&mut Reply> {
    call.as_mut()?.reply.as_mut().filter(|reply| reply.spot == Some(spot))
}
