//! Moves the bytes of a few clients, and keeps count.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use mio::{Events, Poll, Token};

use super::Client;
use crate::check::{Checker, Confirms};
use crate::flow::Amount;
use crate::message::Label;
use crate::session::{Context, TICK};
use crate::stream::Stream;
use crate::{Error, Fault, Shape};

const READ_BYTES: usize = 256 << 10;
const WRITE_BYTES: usize = 64 << 10;

pub(super) struct Tally {
    checker: Checker,
    pub(super) confirms: Confirms,
    pub(super) latency_us: Histogram<u64>,
    /// The product and version that the broker has announced
    pub(super) server: String,
    /// Of the last read, by a clock that wraps
    now_us: u32,
}

impl Tally {
    #[inline]
    pub(super) fn handle_delivery(&mut self, body: &[u8]) -> Result<(), Fault> {
        let label = self.checker.handle_delivery(0, body)?;
        self.latency_us.saturating_record(self.now_us.wrapping_sub(label.sent_us).into());
        Ok(())
    }
}

struct Connection<'a> {
    stream: Stream,
    client: Box<dyn Client + 'a>,
    /// The first `unread_len` bytes have been read, and are no whole frame
    input: Vec<u8>,
    unread_len: usize,
    may_have_input: bool,
}

pub(super) struct Driver<'a> {
    pub(super) context: Context<'a>,
    pub(super) tally: Tally,
    poll: Poll,
    events: Events,
    /// The first is the publisher
    connections: Vec<Connection<'a>>,
    unconfirmed_max: Option<u64>,
    sent: u64,
    started: Instant,
    progressed: Instant,
}

impl<'a> Driver<'a> {
    pub(super) fn new(context: Context<'a>, shape: &Shape) -> Result<Self, Error> {
        let mut checker = Checker::new(shape.size, 1);
        let queue = checker.add_queue(0);
        checker.add_consumer(queue);
        let latency_us =
            Histogram::new_with_max(u32::MAX.into(), 3).expect("the bounds are in order");
        let tally = Tally {
            checker,
            confirms: Confirms::default(),
            latency_us,
            server: String::new(),
            now_us: 0,
        };
        let (poll, events, now) = (Poll::new()?, Events::with_capacity(4), Instant::now());
        Ok(Self {
            context,
            tally,
            poll,
            events,
            connections: Vec::new(),
            unconfirmed_max: shape.confirms,
            sent: 0,
            started: now,
            progressed: now,
        })
    }

    /// Returns once the client is ready
    pub(super) fn connect(&mut self, mut client: Box<dyn Client + 'a>) -> Result<(), Error> {
        let at = self.connections.len();
        let mut stream =
            Stream::open(self.context.target, self.context.stall, self.poll.registry(), Token(at))?;
        client.greet(&mut stream.output);
        self.connections.push(Connection {
            stream,
            client,
            input: Vec::new(),
            unread_len: 0,
            may_have_input: false,
        });
        self.progressed = Instant::now();
        while !self.connections[at].client.is_ready() {
            self.exchange(TICK, "the set-up")?;
        }
        Ok(())
    }

    /// Publishes `amount`, and returns how many that was once all is confirmed and, with a `window`, delivered
    pub(super) fn flow(&mut self, amount: Amount, window: Option<u64>) -> Result<u64, Error> {
        let (start, sent_before) = (Instant::now(), self.sent);
        let batch = (WRITE_BYTES / (self.tally.checker.bodies.size() + 64)).max(1) as u64;
        loop {
            let left = match amount {
                Amount::For(time) if start.elapsed() < time => u64::MAX,
                Amount::For(_) => 0,
                Amount::Messages(total) => total - (self.sent - sent_before),
            };
            let undelivered =
                window.map_or(0, |_| self.sent.saturating_sub(self.tally.checker.delivered));
            let unconfirmed = self.tally.confirms.outstanding();
            if [left, undelivered, unconfirmed] == [0; 3] {
                return Ok(self.sent - sent_before);
            }
            let limits = [(window, undelivered), (self.unconfirmed_max, unconfirmed)];
            // Waiting for a tenth of each keeps our writes from shrinking to the broker's own.
            let room = |(max, used): (Option<u64>, u64)| {
                max.map_or(u64::MAX, |max| {
                    Some(max.saturating_sub(used))
                        .filter(|&it| it >= batch.min(max / 10))
                        .unwrap_or(0)
                })
            };
            let count = self.publish(limits.map(room).into_iter().fold(left.min(batch), u64::min));
            let exchanged = self.exchange(
                if count > 0 { Duration::ZERO } else { TICK },
                if unconfirmed > 0 { "a confirm" } else { "a delivery" },
            );
            if matches!(exchanged, Err(Error::Stalled { .. }))
                && unconfirmed == 0
                && window.is_some()
            {
                self.tally.checker.expect_total(self.sent)?;
            }
            exchanged?;
        }
    }

    /// Returns how many it could
    fn publish(&mut self, count: u64) -> u64 {
        let Connection { stream, client, .. } = &mut self.connections[0];
        let count = if stream.output.is_empty() { count.min(client.room()) } else { 0 };
        if count > 0 {
            let (sent, sent_us) = (&mut self.sent, self.started.elapsed().as_micros() as u32);
            client.publish(count, &mut stream.output, &mut |out| {
                self.tally
                    .checker
                    .bodies
                    .write(Label { publisher: 0, address: 0, index: *sent, sent_us }, out);
                *sent += 1;
            });
            self.tally.confirms.published += self.unconfirmed_max.map_or(0, |_| count);
        }
        count
    }

    /// Writes what is due, waits for the sockets, and handles what has come
    fn exchange(&mut self, timeout: Duration, awaited: &'static str) -> Result<(), Error> {
        self.connections.iter_mut().try_for_each(|it| it.stream.flush())?;
        let has_more = self.connections.iter().any(|it| it.may_have_input);
        match self
            .poll
            .poll(&mut self.events, Some(if has_more { Duration::ZERO } else { timeout }))
        {
            Err(error) if error.kind() != std::io::ErrorKind::Interrupted => {
                return Err(error.into());
            }
            _ => self.events.iter().for_each(|event| {
                self.connections[event.token().0].may_have_input |= event.is_readable()
            }),
        }
        let now = Instant::now();
        self.tally.now_us = (now - self.started).as_micros() as u32;
        let done = |tally: &Tally| (tally.checker.delivered, tally.confirms.outstanding());
        let before = done(&self.tally);
        for connection in self.connections.iter_mut().filter(|it| it.may_have_input) {
            connection.read(&mut self.tally)?;
            connection.stream.flush()?;
        }
        self.progressed = if done(&self.tally) == before { self.progressed } else { now };
        match now - self.progressed {
            _ if self.context.interrupted.load(Relaxed) => Err(Error::Interrupted),
            waited if waited > self.context.stall => {
                Err(Error::Stalled { awaited, waited: self.context.stall })
            }
            _ => Ok(()),
        }
    }
}

impl Connection<'_> {
    fn read(&mut self, tally: &mut Tally) -> Result<(), Error> {
        self.input.resize(self.input.len().max(self.unread_len + READ_BYTES), 0);
        let len = self.stream.read(&mut self.input[self.unread_len..][..READ_BYTES])?;
        let (mut start, end) = (0, self.unread_len + len);
        while start < end
            && let Some(len) =
                self.client.receive(&self.input[start..end], &mut self.stream.output, tally)?
        {
            start += len;
        }
        self.client.finish_read(&mut self.stream.output);
        if start > 0 {
            self.input.copy_within(start..end, 0);
        }
        (self.unread_len, self.may_have_input) = (end - start, len == READ_BYTES);
        Ok(())
    }
}
