//! The tap: turns what happens to oslo.messaging's messages into [`Observation`]s.

use std::sync::Arc;
use std::task::Poll;

use super::{Routes, Vhost};
use crate::queue::{Queue, QueueKey};
use crate::{
    Arrival, ChannelKey, ConnectionKey, Entry, Held, Line, Listing, Message, Observation, Party,
    Publication, Refusal, Spot,
};

/// How many of a channel's oldest deliveries [`Vhost::list_held`] looks at
const HELD_PER_CHANNEL_MAX: usize = 64;

impl Vhost {
    /// Adds observations to the effects from now on
    pub fn start_observing(&mut self) {
        self.is_observed = true;
    }

    /// Says who is behind a connection
    pub fn introduce(&mut self, key: ConnectionKey, party: Party) {
        self.connections[key].party = Arc::new(party);
    }

    /// Notes that a connection's declare was refused, if that shows services at odds
    pub fn observe_refusal(&mut self, key: ConnectionKey, refusal: &Refusal) {
        let by = &self.connections[key].party;
        if let Refusal::Inequivalent { argument, resource, difference } = refusal
            && self.is_observed
            && by.pid.is_some()
        {
            let (by, resource) = (by.clone(), resource.clone());
            let difference = format!("{argument}: {difference}");
            self.effects.observations.push(Observation::Clashed { by, resource, difference });
        }
    }

    /// Each channel's oldest deliveries of oslo.messaging's messages, of those held for `ms_min`
    pub fn list_held(&self, ms_min: u64, listing: &mut Listing<Held>) -> Poll<()> {
        listing.add_page(self.channels.keys(), HELD_PER_CHANNEL_MAX, |key| {
            self.channels.get(key).into_iter().flat_map(move |channel| {
                let oldest = channel.unacked.iter_from(0).take(HELD_PER_CHANNEL_MAX);
                oldest.filter_map(move |unacked| {
                    let held_ms = self.now.saturating_sub(unacked.delivered_at);
                    let queue = self.queues.get(unacked.queue)?;
                    (unacked.entry.is_oslo() && held_ms >= ms_min).then(|| Held {
                        by: self.connections[channel.connection].party.clone(),
                        queue: queue.spec.clone(),
                        held_ms,
                        ttl_ms: unacked.entry.outline().ttl_ms.map(u64::from),
                        unacked_count: channel.unacked.len(),
                    })
                })
            })
        })
    }

    #[inline]
    pub(super) fn observes(&self, message: &Message) -> bool {
        message.is_oslo() && self.is_observed
    }

    /// Call it just before the message is enqueued
    pub(super) fn observe_publish(
        &mut self,
        channel: ChannelKey,
        message: &Message,
        routes: &Routes,
        mandatory: bool,
    ) {
        let routing_key = message.routing_key();
        let mut publication = Publication {
            from: self.connections[self.channels[channel].connection].party.clone(),
            message: message.clone(),
            mandatory,
            topic_len: self.topic_len(routing_key),
            queue_count: 0,
            arrivals: Default::default(),
        };
        for &key in &routes.queues {
            let Some(queue) = self.queues.get_volatile(key) else { continue };
            queue.carries_oslo = true;
            publication.queue_count += 1;
            let (queue, arrivals) = (&self.queues[key], &mut publication.arrivals);
            let at = if queue.spec.name.as_bytes() == routing_key { 0 } else { arrivals.len() };
            if at < Publication::ARRIVALS_MAX {
                let spot =
                    (!queue.refuses(message)).then(|| queue.spot(queue.next_published_seq()));
                arrivals.truncate(Publication::ARRIVALS_MAX - 1);
                let line = self.line(queue);
                arrivals.insert(at, Arrival { queue: queue.spec.clone(), spot, line });
            }
        }
        self.effects.observations.push(Observation::Published(publication));
    }

    /// Topics and servers both may have dots, but a server also declares a queue for its topic
    fn topic_len(&self, routing_key: &[u8]) -> usize {
        let mut dots = (0..routing_key.len()).filter(|&at| routing_key[at] == b'.');
        dots.find(|&at| self.queue_names.contains_key(&routing_key[..at]))
            .unwrap_or(routing_key.len())
    }

    /// Tells of `entry`, if it is observed and its queue still exists
    #[inline]
    pub(super) fn observe_entry(
        &mut self,
        key: QueueKey,
        entry: &Entry,
        describe: impl FnOnce(Spot, Line) -> Observation,
    ) {
        if entry.is_oslo()
            && self.is_observed
            && let Some(queue) = self.queues.get(key)
        {
            self.effects.observations.push(describe(queue.spot(entry.seq), self.line(queue)));
        }
    }

    #[inline]
    pub(super) fn observe_delivery(
        &mut self,
        key: QueueKey,
        channel: ChannelKey,
        entry: &Entry,
        no_ack: bool,
    ) {
        if self.is_observed {
            let connection = &mut self.connections[self.channels[channel].connection];
            connection.is_observed = true;
            let queue = &self.queues[key];
            let (spot, to) = (queue.spot(entry.seq), connection.party.clone());
            let recovered = entry.message().filter(|_| entry.seq < queue.recovered_below).cloned();
            self.effects.observations.push(Observation::Delivered { spot, to, no_ack, recovered });
        }
    }

    pub(super) fn observe_clearing(&mut self, key: QueueKey) {
        let queue = &self.queues[key];
        if queue.carries_oslo && queue.backlog.ready.count > 0 {
            self.effects.observations.push(Observation::Cleared { queue: queue.id.0 });
        }
    }

    pub(super) fn line(&self, queue: &Queue) -> Line {
        let consumer_count = queue.consumers.len();
        let (left_at, channel) = queue.last_consumer;
        Line {
            ready_count: queue.backlog.ready.count,
            consumer_count,
            unread_ms: if consumer_count == 0 { self.now.saturating_sub(left_at) } else { 0 },
            is_paused: consumer_count == 0 && self.channels.contains_key(channel),
        }
    }
}

impl Queue {
    pub(super) fn spot(&self, seq: u64) -> Spot {
        Spot { queue: self.id.0, seq }
    }
}
