//! What stands in for one proxy on the leader.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arneb_core::{ConsumerSpec, Delivery, SocketLoad};
use arneb_engine::{Buffers, Client, Command, Event, Progress, Sink};

use super::bodies::{Bodies, BodyKey, SHARED_BYTES_MIN};
use super::wire::Frame;
use super::{Mail, SocketProgress, Status, ToProxy, UNTOLD_BYTES_MAX};
use crate::feeder::{Feeder, Source, shrink, weigh};

/// The vhost may send a further window once no more than this is unread
const ROOM_BYTES: u64 = 256 << 10;

pub(super) struct Agent {
    feeder: Feeder,
    queue: Queue,
    /// The size of all events so far, and of those that the client has read
    sent_bytes: u64,
    read_bytes: u64,
    lent: Lent,
    told: Status,
    has_proxy: bool,
}

#[derive(Default)]
struct Queue {
    commands: VecDeque<Command>,
    /// The weight of all that have come, and of all that have been taken
    received_bytes: u64,
    taken_bytes: u64,
    /// Since the last poll
    has_taken: bool,
}

impl Source for Queue {
    #[inline]
    fn take_if(&mut self, admits: impl FnOnce(&Command) -> bool) -> Option<Command> {
        let command = self.commands.pop_front_if(|command| admits(command))?;
        (self.taken_bytes, self.has_taken) = (self.taken_bytes + weigh(&command), true);
        Some(command)
    }
}

/// The large messages that the client has yet to read
#[derive(Default)]
struct Lent {
    /// Each with the agent's `sent_bytes` before its frame, and its size
    bodies: VecDeque<(u64, BodyKey, u64)>,
    bytes: u64,
}

impl Agent {
    pub(super) fn new(client: Client) -> Self {
        let (queue, lent, told) = Default::default();
        Self {
            feeder: Feeder::new(client),
            queue,
            sent_bytes: 0,
            read_bytes: 0,
            lent,
            told,
            has_proxy: true,
        }
    }

    #[inline]
    pub(super) fn handle_command(&mut self, command: Command) {
        self.queue.received_bytes += weigh(&command);
        self.queue.commands.push_back(command);
    }

    pub(super) fn handle_progress(&mut self, progress: SocketProgress) {
        self.read_bytes = progress.read_bytes.min(self.sent_bytes);
        if let Some(connection) = self.feeder.client.connection() {
            connection.profile.traffic.received_bytes.store(progress.received_bytes, Relaxed);
            connection.profile.traffic.sent_bytes.store(progress.sent_bytes, Relaxed);
        }
    }

    pub(super) fn handle_hangup(&mut self) {
        self.feeder.handle_hangup();
    }

    pub(super) fn handle_leave(&mut self) {
        self.handle_hangup();
        (self.has_proxy, self.read_bytes) = (false, self.sent_bytes);
    }

    /// Takes one turn at most, and adds what there is to tell to `frame`. `None` once it is to be dropped
    pub(super) fn poll(&mut self, frame: &mut Frame<'_>, bodies: &mut Bodies) -> Option<Progress> {
        while let Some((_, key, size)) =
            self.lent.bodies.pop_front_if(|(at, ..)| *at < self.read_bytes)
        {
            self.lent.bytes -= size;
            bodies.take_back(key, frame);
        }
        if !self.has_proxy {
            return self.poll_rest();
        }
        let unread_bytes = self.sent_bytes - self.read_bytes;
        let has_room = unread_bytes < UNTOLD_BYTES_MAX
            || unread_bytes <= ROOM_BYTES
                && self.feeder.client.account().socket_load() == SocketLoad::Light;
        self.feeder.feed(&mut self.queue, unread_bytes);
        let (len_before, at) = (frame.len(), self.sent_bytes);
        let mut encoder =
            Encoder { frame, bodies, lent: &mut self.lent, at, consumer: None, unsent_bytes: 0 };
        let progress = self.feeder.poll(has_room, &mut encoder);
        self.sent_bytes += encoder.unsent_bytes + (frame.len() - len_before) as u64;
        self.tell_status(frame);
        self.count_buffers();
        Some(self.feeder.overall(progress, !self.queue.commands.is_empty()))
    }

    fn poll_rest(&mut self) -> Option<Progress> {
        self.feeder.feed(&mut self.queue, 0);
        let progress = self.feeder.poll(false, drop);
        self.count_buffers();
        match self.feeder.overall(progress, !self.queue.commands.is_empty()) {
            Progress::Idle => None,
            Progress::Waiting if self.feeder.client.is_under_alarm() => None,
            progress => Some(progress),
        }
    }

    fn tell_status(&mut self, frame: &mut Frame<'_>) {
        let (standing, taken_bytes) = (self.feeder.client.standing(), self.queue.taken_bytes);
        if (standing, self.sent_bytes) != (self.told.standing, self.told.sent_bytes)
            || taken_bytes - self.told.taken_bytes >= UNTOLD_BYTES_MAX
        {
            self.told = Status { standing, taken_bytes, sent_bytes: self.sent_bytes };
            frame.push(&ToProxy::Mail(Mail::Status(self.told)));
        }
    }

    /// What the other node holds for the client counts here too, so that one budget paces all deliveries
    fn count_buffers(&mut self) {
        let Queue { commands, received_bytes, taken_bytes, has_taken } = &mut self.queue;
        shrink(commands, !std::mem::take(has_taken));
        let unwritten_bytes = match self.sent_bytes - self.read_bytes {
            ..UNTOLD_BYTES_MAX => 0,
            bytes => bytes.saturating_sub(self.lent.bytes) as usize,
        };
        let unread_bytes = (*received_bytes - *taken_bytes) as usize;
        self.feeder.client.count_buffers(Buffers { unread_bytes, unwritten_bytes });
    }
}

/// Turns a client's events into the items of a frame
struct Encoder<'a, 'b> {
    frame: &'a mut Frame<'b>,
    bodies: &'a mut Bodies,
    lent: &'a mut Lent,
    /// The agent's `sent_bytes` before this frame
    at: u64,
    /// The last that the frame has named
    consumer: Option<Arc<ConsumerSpec>>,
    /// The size of the bodies that the other end had already
    unsent_bytes: u64,
}

impl Sink for &mut Encoder<'_, '_> {
    fn handle_event(&mut self, event: Event) {
        match event {
            Event::Deliver(consumer, delivery) => self.handle_delivery(&consumer, &delivery),
            event => self.frame.push(&ToProxy::Mail(Mail::Event(event))),
        }
    }

    #[inline]
    fn handle_delivery(&mut self, consumer: &Arc<ConsumerSpec>, delivery: &Delivery) {
        if self.consumer.as_ref().is_none_or(|last| !Arc::ptr_eq(last, consumer)) {
            self.frame.push(&ToProxy::Consumer(self.consumer.insert(consumer.clone()).clone()));
        }
        let Delivery { channel, tag, redelivered, stamp, ref message } = *delivery;
        if message.size() < SHARED_BYTES_MIN {
            return self.frame.push(&ToProxy::Deliver(Cow::Borrowed(delivery)));
        }
        let (len_before, size) = (self.frame.len(), message.size() as u64);
        let (key, body) = self.bodies.lend(message, self.frame);
        self.unsent_bytes += if self.frame.len() == len_before { size } else { 0 };
        self.lent.bodies.push_back((self.at, key, size));
        self.lent.bytes += size;
        self.frame.push(&ToProxy::DeliverBody { body, channel, tag, redelivered, stamp });
    }
}
