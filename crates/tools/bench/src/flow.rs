//! Publishing, as fast as the broker and the limits on messages in flight allow.

use std::time::{Duration, Instant};

use arneb_amqp::{
    FRAME_END, FRAME_OVERHEAD_BYTES, FrameKind, Method, Properties, encode_body_frames,
    encode_header_frame,
};

use crate::Error;
use crate::call::CHANNEL;
use crate::message::Label;
use crate::session::{Connection, ConnectionId, Session, TICK};

/// In a routing key, stands for a word that differs from message to message
pub(crate) const ANY_WORD: &str = "????";
const WRITE_BYTES: usize = 64 * 1024;

/// Where a message goes: its method and header frames, encoded once
pub(crate) struct Route {
    head: Vec<u8>,
    address: u16,
    /// Where in `head` the routing key has [`ANY_WORD`]
    word_at: Option<usize>,
}

impl Route {
    pub(crate) fn new(
        (exchange, key): (&str, &str),
        address: u16,
        properties: Properties<'_>,
        body_size: usize,
    ) -> Self {
        let mut head = Vec::new();
        let (exchange, routing_key) = (exchange.as_bytes(), key.as_bytes());
        Method::BasicPublish { exchange, routing_key, mandatory: false, immediate: false }
            .encode_frame(CHANNEL, &mut head);
        // The flags and the frame's end follow the key.
        let word_at = key.find(ANY_WORD).map(|at| head.len() - 2 - key.len() + at);
        encode_header_frame(CHANNEL, &properties.to_vec(), body_size, &mut head);
        Self { head, address, word_at }
    }
}

pub(crate) fn delivery_mode(persistent: bool) -> Properties<'static> {
    let mode = if persistent { Properties::PERSISTENT } else { 1 };
    Properties { delivery_mode: Some(mode), ..Properties::default() }
}

/// Sends to its routes in turn
pub(crate) struct Publisher {
    number: u16,
    connection: ConnectionId,
    /// How many publishes may be unconfirmed, if the channel is in confirm mode
    confirms: Option<u64>,
    next_route: usize,
    /// By address, with [`EVERY_QUEUE`](crate::message::EVERY_QUEUE) last
    sent_to: Vec<u64>,
}

impl Publisher {
    pub(crate) fn new(
        number: u16,
        connection: ConnectionId,
        addresses: usize,
        confirms: Option<u64>,
    ) -> Self {
        Self { number, connection, confirms, next_route: 0, sent_to: vec![0; addresses + 1] }
    }

    pub(crate) fn publish(
        &mut self,
        session: &mut Session<'_>,
        routes: &[Route],
        count: u64,
    ) -> Result<(), Error> {
        let sent_us = session.micros(Instant::now());
        let (Connection { stream, peer, .. }, tally) = session.connection(self.connection);
        let (bodies, out, last) =
            (&tally.checker.bodies, &mut stream.output, self.sent_to.len() - 1);
        let fits_a_frame = bodies.size() + FRAME_OVERHEAD_BYTES <= peer.frame_max as usize;
        let mut large_body = Vec::new();
        for _ in 0..count {
            let Route { head, address, word_at } = &routes[self.next_route];
            self.next_route += 1;
            if self.next_route == routes.len() {
                self.next_route = 0;
            }
            let sent = &mut self.sent_to[usize::from(*address).min(last)];
            let label = Label { publisher: self.number, address: *address, index: *sent, sent_us };
            *sent += 1;

            let start = out.len();
            out.extend_from_slice(head);
            if let Some(at) = word_at {
                let word = [0, 4, 8, 12].map(|shift| b'a' + (label.index >> shift & 15) as u8);
                out[start + at..][..word.len()].copy_from_slice(&word);
            }
            if fits_a_frame {
                FrameKind::Body.encode_head(CHANNEL, bodies.size(), out);
                bodies.write(label, out);
                out.push(FRAME_END);
            } else {
                large_body.clear();
                bodies.write(label, &mut large_body);
                encode_body_frames(CHANNEL, &large_body, peer.frame_max, out);
            }
        }
        if self.confirms.is_some() {
            peer.confirms.published += count;
        }
        Ok(stream.flush()?)
    }

    /// How many messages it may add now
    fn room(&self, session: &mut Session<'_>) -> u64 {
        let (Connection { stream, peer, .. }, _) = session.connection(self.connection);
        match self.confirms {
            _ if !stream.output.is_empty() => 0,
            Some(limit) => limit.saturating_sub(peer.confirms.outstanding()),
            None => u64::MAX,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Amount {
    For(Duration),
    Messages(u64),
}

/// Publishers that share their routes and their limits
pub(crate) struct Flow {
    pub(crate) publishers: Vec<Publisher>,
    pub(crate) routes: Vec<Route>,
    /// Deliveries per message: none while a backlog fills, many in a fanout
    pub(crate) copies: u64,
    /// How far the publishers may run ahead of the consumers
    pub(crate) window: u64,
    /// Messages a second
    pub(crate) rate: Option<u64>,
    pub(crate) sent: u64,
    /// The publisher that is first in line
    next: usize,
}

impl Flow {
    pub(crate) fn new(publishers: Vec<Publisher>, routes: Vec<Route>, window: u64) -> Self {
        Self { publishers, routes, copies: 1, window, rate: None, sent: 0, next: 0 }
    }

    /// Publishes `amount`, and returns once all of it is confirmed and delivered
    pub(crate) fn run(&mut self, session: &mut Session<'_>, amount: Amount) -> Result<(), Error> {
        let (start, sent_before) = (Instant::now(), self.sent);
        let confirms = self.publishers[0].confirms;
        let message_bytes = self.routes[0].head.len() + session.tally.checker.bodies.size();
        let batch = (WRITE_BYTES / message_bytes).max(1) as u64;
        // Waiting for this much room keeps our writes from shrinking to the broker's own.
        let least = batch.min(self.window.min(confirms.unwrap_or(u64::MAX)) / 10).max(1);
        loop {
            let (now, sent) = (Instant::now(), self.sent - sent_before);
            let left = match amount {
                Amount::For(time) if now - start < time => u64::MAX,
                Amount::For(_) => 0,
                Amount::Messages(total) => total - sent,
            };
            let undelivered = self.undelivered(session);
            let unconfirmed = confirms.map_or(0, |_| self.sent - session.tally.confirmed);
            if undelivered == 0 && unconfirmed == 0 {
                if left == 0 {
                    return Ok(());
                }
                session.note_progress(now);
            }
            let (due, until_next) = self.pace(now - start, sent);
            let room = self.window.saturating_sub(undelivered);
            let allowed = if room >= least { room.min(left).min(due) } else { 0 };
            let published = self.publish_round(session, allowed, least, batch)?;

            // With room to spare, only a look at the sockets is due before the next batch.
            let timeout =
                if 0 < published && published < allowed { Duration::ZERO } else { until_next };
            if unconfirmed > 0 {
                session.exchange_frames(timeout, "a confirm")?;
            } else {
                let result = session.exchange_frames(timeout, "a delivery");
                result.map_err(|error| session.explain_stall(error, self.sent * self.copies))?;
            }
        }
    }

    fn undelivered(&self, session: &Session<'_>) -> u64 {
        let checker = &session.tally.checker;
        match self.copies {
            0 => 0,
            1 => self.sent.saturating_sub(checker.delivered),
            _ => self.sent.saturating_sub(checker.delivered_by_slowest()),
        }
    }

    /// How many messages the rate calls for now, and how long until it calls for another
    fn pace(&self, elapsed: Duration, sent: u64) -> (u64, Duration) {
        let Some(rate) = self.rate else { return (u64::MAX, TICK) };
        let scheduled = (elapsed.as_secs_f64() * rate as f64) as u64 + 1;
        let next = Duration::from_secs_f64(scheduled as f64 / rate as f64);
        (scheduled.saturating_sub(sent), next.saturating_sub(elapsed).min(TICK))
    }

    /// Lets each publisher write one batch, until `allowed` messages have gone
    fn publish_round(
        &mut self,
        session: &mut Session<'_>,
        allowed: u64,
        least: u64,
        batch: u64,
    ) -> Result<u64, Error> {
        let (mut published, publishers) = (0, self.publishers.len());
        for _ in 0..publishers {
            if published == allowed {
                break;
            }
            let publisher = &mut self.publishers[self.next];
            self.next = (self.next + 1) % publishers;
            let room = publisher.room(session);
            if room >= least {
                let count = room.min(batch).min(allowed - published);
                publisher.publish(session, &self.routes, count)?;
                published += count;
            }
        }
        self.sent += published;
        Ok(published)
    }
}
