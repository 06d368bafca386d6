//! One connection, from bytes to bytes, with no socket and no timer.

use std::cell::RefCell;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

use arneb_core::{ConsumerSpec, Delivery, SocketLoad};
use arneb_engine::{Account, Buffers, Event, Failure, Progress, Sink};
use arneb_gateway::{Client, Gateway};
use arneb_net::Endpoints;
use tracing::debug;

use crate::context::LEAVE;
use crate::{Context, Outbox, Stage};

/// So many messages are still in the CPU's cache when the engine routes them
const UNPOLLED_COUNT_MAX: u32 = 256;
/// The vhost may send more once no more than this is unwritten
const ROOM_BYTES: usize = 64 << 10;

thread_local! {
    /// Lent to whichever session runs on this thread, so that an idle one owns no large buffer
    static SPARE_BUFFER: RefCell<Vec<u8>> = RefCell::default();
}

/// The frames of one protocol, and what they mean to the engine
pub trait Protocol {
    /// Handles the frame at the start of `input`, which is not empty
    fn receive(&mut self, cx: &mut Context, input: &[u8]) -> Received;

    /// False while the next frame must wait for one of the engine's replies
    fn takes_input(&self) -> bool {
        true
    }

    /// False while it would only hold further deliveries back
    fn takes_deliveries(&self) -> bool {
        true
    }

    /// Passes on any event but a delivery, and the end of the client
    fn handle_event(&mut self, cx: &mut Context, event: Event);

    /// Passes a delivery on
    fn handle_delivery(
        &mut self,
        cx: &mut Context,
        consumer: &Arc<ConsumerSpec>,
        delivery: &Delivery,
    );

    /// Follows the events of each poll, for what is better done once for many
    fn finish_poll(&mut self, _cx: &mut Context) {}

    /// The connection has left its vhost, by [`Context::leave`] or for `failure`. The stage is `Closed`
    fn handle_end(&mut self, cx: &mut Context, failure: Option<Failure>);

    /// Writes what shows that the broker lives, if the protocol has such a frame
    fn send_heartbeat(&mut self, _cx: &mut Context) {}

    /// The size of the deliveries that it holds back, which count as unwritten
    fn held_bytes(&self) -> usize {
        0
    }
}

/// What a protocol has made of some input
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Received {
    /// It is done with so many bytes
    Took(usize),
    /// The frame is not whole
    Partial,
    /// The same for one that may be large, and has at least this size. It counts as an arriving message
    PartialOf(usize),
    /// The frame is to be offered again after a wake-up
    Paused,
}

/// A protocol, driven by the engine's rules
///
/// Offer it input with [`Self::receive`], call [`Self::poll`] before writing, and write what is in
/// [`Self::outbox`]. Publishes and settlements are submitted as they are parsed, and the engine is
/// polled once for all of them. After a request it is polled at once.
pub struct Session<P> {
    pub(crate) cx: Context,
    protocol: P,
    /// Whether it stopped short of its input's end, and is to be offered the rest after a wake-up
    is_paused: bool,
    /// Whether the input's first frame has been admitted as an arriving message
    has_large_frame: bool,
}

/// Gives the engine's events to a protocol, but keeps the last for the session
struct Tap<'a, P> {
    protocol: &'a mut P,
    cx: &'a mut Context,
    end: &'a mut Option<Option<Failure>>,
}

impl<P: Protocol> Sink for Tap<'_, P> {
    fn handle_event(&mut self, event: Event) {
        match event {
            Event::Deliver(consumer, delivery) => self.handle_delivery(&consumer, &delivery),
            Event::Reply { label: LEAVE, .. } => *self.end = Some(None),
            Event::Closed(failure) => *self.end = Some(Some(*failure)),
            other => self.protocol.handle_event(self.cx, other),
        }
    }

    #[inline(always)]
    fn handle_delivery(&mut self, consumer: &Arc<ConsumerSpec>, delivery: &Delivery) {
        self.protocol.handle_delivery(self.cx, consumer, delivery);
    }
}

#[inline]
fn has_room(client: &Client, outbox: &Outbox) -> bool {
    outbox.is_empty()
        || outbox.len() <= ROOM_BYTES && client.account().socket_load() == SocketLoad::Light
}

impl<P: Protocol> Session<P> {
    /// `task` is woken whenever there is reason to [`Self::poll`]
    pub fn new(protocol: P, gateway: Gateway, endpoints: Endpoints, task: Waker) -> Self {
        let cx = Context::new(gateway, endpoints, task);
        Self { cx, protocol, is_paused: false, has_large_frame: false }
    }

    /// Handles the whole frames at the start of `input`, and returns how many bytes they were
    pub fn receive(&mut self, input: &[u8]) -> usize {
        self.is_paused = false;
        let mut rest = input;
        while let Some(len) = self.receive_one(rest) {
            rest = &rest[len..];
            if self.cx.has_request || self.cx.unpolled_count >= UNPOLLED_COUNT_MAX {
                self.poll();
            }
        }
        if self.cx.has_news {
            self.poll();
        }
        self.is_paused |= !self.takes_input();
        let len = input.len() - rest.len();
        self.cx.traffic.received_bytes.fetch_add(len as u64, Relaxed);
        len
    }

    /// Returns how many bytes it took, or `None` if it can go no further for now
    #[inline]
    fn receive_one(&mut self, input: &[u8]) -> Option<usize> {
        let received = match self.cx.stage {
            _ if input.is_empty() => return None,
            Stage::Closed => return Some(input.len()),
            _ if self.is_backed_up() || !self.takes_input() => Received::Paused,
            _ => self.protocol.receive(&mut self.cx, input),
        };
        match received {
            Received::Took(len) => {
                if mem::take(&mut self.has_large_frame) {
                    _ = self.cx.poll_unfinished(0);
                }
                return Some(len);
            }
            // Not for a header alone, which costs its sender nothing.
            Received::PartialOf(len) if input.len() as u64 > Account::UNADMITTED_BYTES_MAX => {
                self.admit_large_frame(len.max(input.len()))
            }
            Received::Partial | Received::PartialOf(_) => {}
            Received::Paused => self.is_paused = true,
        }
        None
    }

    #[cold]
    fn admit_large_frame(&mut self, len: usize) {
        match self.cx.poll_unfinished(len as u64) {
            Poll::Ready(Ok(())) => self.has_large_frame = true,
            Poll::Ready(Err(failure)) => self.cx.hang_up(failure),
            Poll::Pending => self.is_paused = true,
        }
    }

    /// Frames wait while commands are left, and while a close is under way
    #[inline]
    fn takes_input(&self) -> bool {
        self.cx.client.is_none()
            || self.cx.progress == Progress::Idle
                && !self.cx.is_leaving
                && self.protocol.takes_input()
    }

    /// Lets the engine take a turn, and brings the outbox up to date
    #[inline]
    pub fn poll(&mut self) {
        let Self { cx, protocol, .. } = self;
        let is_busy = cx.progress == Progress::Busy;
        let Some(mut client) = cx.client.take_if(|_| !is_busy) else { return };
        (cx.has_news, cx.has_request, cx.unpolled_count) = (false, false, 0);
        let (has_room, mut end) =
            (has_room(&client, &cx.outbox) && protocol.takes_deliveries(), None);
        cx.progress = client.poll(has_room, Tap { protocol, cx, end: &mut end });
        if !cx.deferred.is_empty() {
            mem::take(&mut cx.deferred).into_iter().for_each(|command| client.submit(command));
        }
        cx.client = Some(client);
        protocol.finish_poll(cx);
        if let Some(failure) = end {
            debug!(peer = %cx.endpoints.peer, "a connection has closed");
            (cx.stage, cx.client, cx.progress) = (Stage::Closed, None, Progress::Idle);
            protocol.handle_end(cx, failure);
        } else if cx.has_news {
            cx.progress = Progress::Busy;
        }
    }

    /// Once the socket is gone: carries out what came whole before that, unless an alarm holds it up
    ///
    /// Poll again after a yield, for as long as this is `Busy`.
    pub fn poll_rest(&mut self) -> Poll<Progress> {
        let Some(client) = &mut self.cx.client else { return Poll::Ready(Progress::Idle) };
        match client.poll_rest() {
            Progress::Waiting if !client.is_under_alarm() => Poll::Pending,
            progress => Poll::Ready(progress),
        }
    }

    /// Whether it has had its share of the thread, and does nothing until [`Self::handle_yield`]
    pub fn must_yield(&self) -> bool {
        self.cx.progress == Progress::Busy
    }

    /// Notes that the other tasks have had a chance to run
    pub fn handle_yield(&mut self) {
        if self.must_yield() {
            self.cx.progress = Progress::Waiting;
        }
    }

    /// How far along it is
    pub fn stage(&self) -> Stage {
        self.cx.stage
    }

    /// Whether it is to be offered the rest of its input after a wake-up
    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// Has it offered the input that was read before it began
    pub(crate) fn pause(&mut self) {
        self.is_paused = true;
    }

    /// Whether it is paused during an alarm, when any pause may last
    pub(crate) fn is_blocked(&self) -> bool {
        self.is_paused && !self.must_yield() && self.client().is_some_and(Client::is_under_alarm)
    }

    /// Whether the client has so much unread that its further requests must wait
    #[inline]
    pub(crate) fn is_backed_up(&self) -> bool {
        let (bytes, copied_bytes) = (self.outbox().len() as u64, self.outbox().copied_len() as u64);
        self.client().is_some_and(|it| it.account().is_backed_up(bytes, copied_bytes))
    }

    /// Whether its driver should read little at a time, since what it reads may have to wait
    pub(crate) fn must_read_little(&self) -> bool {
        !self.has_large_frame && self.client().is_some_and(|it| it.account().must_read_little())
    }

    /// Whether a confirm or a reply waits for the journal
    pub(crate) fn awaits_commit(&self) -> bool {
        self.client().is_some_and(Client::awaits_commit)
    }

    #[inline]
    fn client(&self) -> Option<&Client> {
        self.cx.client.as_deref()
    }

    /// Tells the engine what memory the connection holds, as it comes to rest with so much unparsed
    #[inline]
    pub fn count_buffers(&mut self, unread_bytes: usize) {
        if let Some(client) = &mut self.cx.client {
            let unread_bytes = if self.has_large_frame { 0 } else { unread_bytes };
            let unwritten_bytes = self.cx.outbox.copied_len() + self.protocol.held_bytes();
            client.count_buffers(Buffers { unread_bytes, unwritten_bytes });
        }
    }

    /// Borrows this thread's large buffer, or gives it back
    pub(crate) fn swap_buffer(&mut self) {
        self.cx.outbox.seal();
        SPARE_BUFFER.with_borrow_mut(|bytes| mem::swap(bytes, self.cx.outbox.bytes()));
    }

    /// What is to be written
    pub fn outbox(&self) -> &Outbox {
        &self.cx.outbox
    }

    /// Notes that so much of the outbox has been written
    pub fn handle_written(&mut self, len: usize) {
        self.cx.outbox.advance(len);
        if self.is_paused && !self.is_backed_up() {
            self.cx.wake();
        }
        // After a large write, the window that it had filled opens again.
        if let Some(client) = &mut self.cx.client
            && len > ROOM_BYTES
            && has_room(client, &self.cx.outbox)
        {
            client.handle_room();
        }
        self.cx.traffic.sent_bytes.fetch_add(len as u64, Relaxed);
    }

    pub(crate) fn send_heartbeat(&mut self) {
        self.protocol.send_heartbeat(&mut self.cx);
    }
}
