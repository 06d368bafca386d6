//! The event loop over all connections of one run.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use arneb_amqp::{FRAME_OVERHEAD_BYTES, PROTOCOL_HEADER};
use hdrhistogram::Histogram;
use mio::{Events, Poll, Token};

use crate::call::{Call, Declared};
use crate::check::{Checker, QueueId};
use crate::peer::{FRAME_BYTES_MAX, Peer, Phase, Tally};
use crate::progress::Progress;
use crate::stream::Stream;
use crate::{Error, Fault, Target};

/// The longest sleep, and so how soon an interruption is noticed
pub(crate) const TICK: Duration = Duration::from_millis(100);
const READ_BYTES: usize = 256 * 1024;
/// Logins under way at once: below the usual listen backlog, so that no SYN is dropped
const LOGINS_MAX: usize = 100;
const DELETES_PER_CONNECTION: usize = 50;

/// Takes the place of the interrupt flag while cleaning up
pub(crate) static NEVER: AtomicBool = AtomicBool::new(false);

/// A connection's place in its session
#[derive(Clone, Copy)]
pub(crate) struct ConnectionId(usize);

pub(crate) struct Connection {
    pub(crate) stream: Stream,
    pub(crate) peer: Peer,
    /// The start of a frame whose end has yet to come
    partial: Vec<u8>,
    /// Whether it is in the session's `ready` list
    ready: bool,
    /// Whether the end of the stream waits behind the data, with no further event to announce it
    ending: bool,
}

/// What a session is given by its owner
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) target: &'a Target,
    pub(crate) stall: Duration,
    pub(crate) interrupted: &'a AtomicBool,
    pub(crate) progress: &'a Progress,
}

pub(crate) struct Session<'a> {
    pub(crate) context: Context<'a>,
    pub(crate) tally: Tally,
    connections: Vec<Connection>,
    poll: Poll,
    events: Events,
    /// Connections that may have more to read, of which edge-triggered polling won't tell again
    ready: Vec<usize>,
    /// Shared, so that a thousand connections need only one
    buffer: Vec<u8>,
    started: Instant,
    /// The sum of everything that the broker has done, and when that last changed
    advanced: (u64, Instant),
}

impl<'a> Session<'a> {
    pub(crate) fn new(context: Context<'a>, checker: Checker) -> Result<Self, Error> {
        let tally = Tally {
            checker,
            latency_us: Histogram::new_with_max(u32::MAX.into(), 3).expect("the bounds are valid"),
            now_us: 0,
            confirmed: 0,
            logins_pending: 0,
            calls_pending: 0,
            calls_answered: 0,
            declared: Declared::new(),
            left_over: 0,
            server: String::new(),
            blocked: None,
        };
        Ok(Self {
            context,
            tally,
            connections: Vec::new(),
            poll: Poll::new()?,
            events: Events::with_capacity(1024),
            ready: Vec::new(),
            buffer: vec![0; FRAME_BYTES_MAX as usize + FRAME_OVERHEAD_BYTES + READ_BYTES],
            started: Instant::now(),
            advanced: (0, Instant::now()),
        })
    }

    /// The clock of the labels
    pub(crate) fn micros(&self, now: Instant) -> u32 {
        (now - self.started).as_micros() as u32
    }

    pub(crate) fn connection(&mut self, id: ConnectionId) -> (&mut Connection, &Tally) {
        (&mut self.connections[id.0], &self.tally)
    }

    /// Opens a connection that will log in and make `calls`; see [`Self::settle`]
    pub(crate) fn connect(
        &mut self,
        calls: impl IntoIterator<Item = Call>,
    ) -> Result<ConnectionId, Error> {
        self.wait_until("a login", |tally| tally.logins_pending < LOGINS_MAX)?;
        let (id, Context { target, stall, .. }) = (self.connections.len(), self.context);
        let mut stream = Stream::open(target, stall, self.poll.registry(), Token(id))?;
        stream.output.extend(PROTOCOL_HEADER);
        let (peer, partial) = (Peer::new(), Vec::new());
        self.connections.push(Connection { stream, peer, partial, ready: false, ending: false });
        self.tally.logins_pending += 1;
        self.call(ConnectionId(id), calls)?;
        Ok(ConnectionId(id))
    }

    pub(crate) fn call(
        &mut self,
        id: ConnectionId,
        calls: impl IntoIterator<Item = Call>,
    ) -> Result<(), Error> {
        let Connection { stream, peer, .. } = &mut self.connections[id.0];
        for call in calls {
            peer.call(call, &mut self.tally, &mut stream.output);
        }
        Ok(stream.flush()?)
    }

    /// Starts a consumer. With a prefetch, it acks each message singly.
    pub(crate) fn consume(
        &mut self,
        id: ConnectionId,
        (name, queue): (&str, QueueId),
        prefetch: Option<u16>,
    ) -> Result<(), Error> {
        let consumer = self.tally.checker.add_consumer(queue);
        let peer = &mut self.connections[id.0].peer;
        let qos = prefetch.filter(|_| peer.consumers.is_empty()).map(Call::qos);
        peer.acks = prefetch.is_some();
        peer.consumers.push(consumer);
        self.call(id, qos.into_iter().chain([Call::consume(name, consumer, prefetch.is_none())]))
    }

    /// Waits for every login and call to be answered
    pub(crate) fn settle(&mut self) -> Result<(), Error> {
        self.wait_until("an answer", |tally| tally.logins_pending + tally.calls_pending == 0)
    }

    /// Waits until `total` deliveries have come since the start
    pub(crate) fn await_deliveries(&mut self, total: u64) -> Result<(), Error> {
        let result = self.wait_until("a delivery", |tally| tally.checker.delivered >= total);
        result.map_err(|error| self.explain_stall(error, total))
    }

    /// A broker that falls silent while it owes deliveries has lost them
    pub(crate) fn explain_stall(&self, error: Error, deliveries_due: u64) -> Error {
        match (error, self.tally.checker.expect_total(deliveries_due)) {
            (Error::Stalled { .. }, Err(lost)) => lost.into(),
            (error, _) => error,
        }
    }

    pub(crate) fn wait_until(
        &mut self,
        awaited: &'static str,
        done: impl Fn(&Tally) -> bool,
    ) -> Result<(), Error> {
        self.note_progress(Instant::now());
        while !done(&self.tally) {
            self.exchange_frames(TICK, awaited)?;
        }
        Ok(())
    }

    /// Restarts the time that the broker has to make progress
    pub(crate) fn note_progress(&mut self, now: Instant) {
        self.advanced.1 = now;
    }

    /// Waits up to `timeout` for the sockets, and gives each that is ready one read and one write
    pub(crate) fn exchange_frames(
        &mut self,
        timeout: Duration,
        awaited: &'static str,
    ) -> Result<(), Error> {
        let timeout = if self.ready.is_empty() { timeout } else { Duration::ZERO };
        match self.poll.poll(&mut self.events, Some(timeout)) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error.into()),
            _ => {}
        }
        for event in &self.events {
            let connection = &mut self.connections[event.token().0];
            connection.ending |= event.is_read_closed() || event.is_error();
            if !std::mem::replace(&mut connection.ready, true) {
                self.ready.push(event.token().0);
            }
        }
        let mut ready = std::mem::take(&mut self.ready);
        for &id in &ready {
            self.serve(id)?;
        }
        ready.retain(|&id| self.connections[id].ready);
        self.ready = ready;
        self.watch(awaited)
    }

    fn serve(&mut self, id: usize) -> Result<(), Error> {
        let Connection { stream, peer, partial, ready, ending } = &mut self.connections[id];
        if peer.phase == Phase::Closed {
            *ready = false;
            return Ok(());
        }
        let (start, room) = self.buffer.split_at_mut(partial.len());
        let count = match stream.read(&mut room[..READ_BYTES]) {
            Err(Error::HungUp) if peer.phase == Phase::Greeting => return Err(Error::NoGreeting),
            result => result?,
        };
        *ready = count == READ_BYTES || *ending;
        if count > 0 {
            start.copy_from_slice(partial);
            self.tally.now_us = self.started.elapsed().as_micros() as u32;
            let (input, target) = (&self.buffer[..partial.len() + count], self.context.target);
            let rest = peer.handle_input(input, target, &mut self.tally, &mut stream.output)?;
            rest.clone_into(partial);
        }
        Ok(stream.flush()?)
    }

    fn watch(&mut self, awaited: &'static str) -> Result<(), Error> {
        if self.context.interrupted.load(Ordering::Relaxed) {
            return Err(Error::Interrupted);
        }
        let (now, tally, waited) = (Instant::now(), &self.tally, self.context.stall);
        self.context.progress.update(now, tally);
        let done = tally.checker.delivered + tally.confirmed + tally.calls_answered;
        if done != self.advanced.0 {
            self.advanced = (done, now);
        }
        match &tally.blocked {
            _ if now - self.advanced.1 < waited => Ok(()),
            Some(reason) => Err(Error::Blocked { reason: reason.clone(), waited }),
            None => Err(Error::Stalled { awaited, waited }),
        }
    }

    /// Closes every connection, which shows late repeats and requeues whatever the broker takes
    /// for unacked. Then deletes what was declared, all of which must be empty.
    pub(crate) fn finish(&mut self) -> Result<(), Error> {
        self.context.progress.begin("cleaning up");
        for id in 0..self.connections.len() {
            let peer = &mut self.connections[id].peer;
            if peer.phase != Phase::Closed {
                // Without a cancel, RabbitMQ's quorum queues can drop the acks just before a close.
                let cancels = std::mem::take(&mut peer.consumers).into_iter().map(Call::cancel);
                self.call(ConnectionId(id), cancels.chain([Call::close()]))?;
            }
        }
        self.settle()?;
        self.delete(self.tally.declared.clone())?;
        match self.tally.left_over {
            0 => Ok(()),
            count => Err(Fault::LeftOver { count }.into()),
        }
    }

    /// Ends a failed run, and returns what it leaves to be deleted
    pub(crate) fn abandon(mut self, cause: &Error) -> Declared {
        // A declare that is still on its way could otherwise take effect after the delete.
        if let Error::Interrupted = cause {
            self.context.interrupted = &NEVER;
            for connection in &mut self.connections {
                connection.peer.abandon_calls(&mut self.tally);
            }
            // The deletes are worth trying whatever happens here.
            let _ = self.settle();
        }
        self.tally.declared
    }

    pub(crate) fn delete(&mut self, declared: Declared) -> Result<(), Error> {
        let share = DELETES_PER_CONNECTION.max(declared.len().div_ceil(LOGINS_MAX));
        for resources in Vec::from_iter(declared).chunks(share) {
            self.connect(resources.iter().cloned().map(Call::delete).chain([Call::close()]))?;
        }
        self.settle()
    }
}
