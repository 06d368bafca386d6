//! One AMQP connection, from bytes to bytes, with no socket and no timer.
//!
//! Its driver offers it input with [`Session::receive`], calls [`Session::poll`] before it writes,
//! and writes what is in [`Session::outbox`]. Publishes and settlements are submitted as they are
//! parsed, and the engine is polled once for all of them. After any other method it is polled at once.

mod assembly;
mod channels;
mod events;
mod fault;
mod handshake;
mod open;
mod outbox;
mod publishing;
mod renewal;
mod requests;

use std::cell::RefCell;
use std::fmt::Display;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};
use std::time::Duration;

use arneb_amqp::{Frame, FrameKind, HEARTBEAT, Method, MethodId, Publish, ReplyCode};
use arneb_engine::{Buffers, Progress, Traffic, Tuning};
use arneb_gateway::Gateway;
use arneb_net::Endpoints;
use tracing::{debug, warn};

use fault::Fault;
use handshake::{Applicant, FIRST_FRAME_BYTES_MAX};
use open::{Farewell, Open};
pub(crate) use outbox::Outbox;

pub(crate) struct Session {
    cx: Context,
    state: State,
    /// Whether it stopped short of its input's end, and is to be offered the rest after a wake-up
    is_paused: bool,
}

/// What a session has in every state
struct Context {
    gateway: Gateway,
    endpoints: Endpoints,
    task: Waker,
    traffic: Arc<Traffic>,
    tuning: Tuning,
    outbox: Outbox,
}

enum State {
    Greeting,
    Starting,
    LoggingIn(Box<Applicant>),
    Tuning(Box<Applicant>),
    Opening(Box<Applicant>),
    Open(Box<Open>),
    /// One side has sent `connection.close`. Frames may be past decoding if one was the cause
    Closing {
        can_decode: bool,
    },
    /// Only the outbox is left to write
    Closed,
}

/// How far along a session is, for the driver's deadlines
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Handshake,
    Open { heartbeat: Option<Duration> },
    Closing,
    Closed,
}

/// So many messages are still in the CPU's cache when the engine routes them
const UNPOLLED_COUNT_MAX: u32 = 256;

thread_local! {
    /// Lent to whichever session runs on this thread, so that an idle one owns no large buffer
    static SPARE_BUFFER: RefCell<Vec<u8>> = RefCell::default();
}

impl Session {
    /// `task` is woken whenever there is reason to [`Self::poll`]
    pub(crate) fn new(gateway: Gateway, endpoints: Endpoints, task: Waker) -> Self {
        let tuning = Tuning { frame_bytes_max: FIRST_FRAME_BYTES_MAX, ..Tuning::default() };
        let (traffic, outbox) = Default::default();
        let cx = Context { gateway, endpoints, task, traffic, tuning, outbox };
        Self { cx, state: State::Greeting, is_paused: false }
    }

    /// Borrows this thread's large buffer, or gives it back
    pub(crate) fn swap_buffer(&mut self) {
        self.cx.outbox.seal();
        SPARE_BUFFER.with_borrow_mut(|bytes| mem::swap(bytes, &mut self.cx.outbox.open));
    }

    fn open(&self) -> Option<&Open> {
        if let State::Open(open) = &self.state { Some(open) } else { None }
    }

    /// Whether it has had its share of the thread, and does nothing until [`Self::handle_yield`]
    pub(crate) fn must_yield(&self) -> bool {
        self.open().is_some_and(|open| open.progress == Progress::Busy)
    }

    /// Notes that the other tasks have had a chance to run
    pub(crate) fn handle_yield(&mut self) {
        if let State::Open(open) = &mut self.state
            && open.progress == Progress::Busy
        {
            open.progress = Progress::Waiting;
        }
    }

    pub(crate) fn stage(&self) -> Stage {
        let seconds = self.cx.tuning.heartbeat_seconds;
        match self.state {
            State::Greeting
            | State::Starting
            | State::LoggingIn(_)
            | State::Tuning(_)
            | State::Opening(_) => Stage::Handshake,
            State::Open(_) => Stage::Open {
                heartbeat: (seconds > 0).then(|| Duration::from_secs(seconds.into())),
            },
            State::Closing { .. } => Stage::Closing,
            State::Closed => Stage::Closed,
        }
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// Whether it is paused during an alarm, when any pause may last
    pub(crate) fn is_blocked(&self) -> bool {
        self.is_paused
            && self
                .open()
                .is_some_and(|it| it.progress != Progress::Busy && it.client.is_under_alarm())
    }

    /// Whether the client has so much unread that its further requests must wait
    #[inline]
    pub(crate) fn is_backed_up(&self) -> bool {
        let (bytes, copied_bytes) =
            (self.cx.outbox.len() as u64, self.cx.outbox.copied_len() as u64);
        self.open().is_some_and(|open| open.client.account().is_backed_up(bytes, copied_bytes))
    }

    /// Tells the engine what memory the connection holds, as it comes to rest with so much unparsed
    #[inline]
    pub(crate) fn count_buffers(&mut self, unread_bytes: usize) {
        if let State::Open(open) = &mut self.state {
            let unwritten_bytes = self.cx.outbox.copied_len();
            open.client.count_buffers(Buffers { unread_bytes, unwritten_bytes });
        }
    }

    /// Whether its driver should read little at a time, since what it reads may have to wait
    pub(crate) fn must_read_little(&self) -> bool {
        self.open().is_some_and(|open| open.client.account().must_read_little())
    }

    pub(crate) fn outbox(&self) -> &Outbox {
        &self.cx.outbox
    }

    pub(crate) fn handle_written(&mut self, len: usize) {
        self.cx.outbox.advance(len);
        if self.is_paused && !self.is_backed_up() {
            self.cx.task.wake_by_ref();
        }
        if let State::Open(open) = &mut self.state {
            open.handle_written(len, &self.cx.outbox);
        }
        self.cx.traffic.sent_bytes.fetch_add(len as u64, Relaxed);
    }

    pub(crate) fn send_heartbeat(&mut self) {
        self.cx.outbox.raw(&HEARTBEAT);
    }

    /// Handles the whole frames at the start of `input`, and returns how many bytes they were
    pub(crate) fn receive(&mut self, input: &[u8]) -> usize {
        self.is_paused = false;
        let mut rest = input;
        while let Some(len) = self.receive_one(rest) {
            rest = &rest[len..];
            if self.open().is_some_and(|open| open.unpolled_count >= UNPOLLED_COUNT_MAX) {
                self.poll();
            }
        }
        if self.open().is_some_and(|open| open.has_news) {
            self.poll();
        }
        self.is_paused |= self.open().is_some_and(|open| !open.takes_input());
        let len = input.len() - rest.len();
        self.cx.traffic.received_bytes.fetch_add(len as u64, Relaxed);
        len
    }

    /// Lets the engine take a turn, and brings the outbox up to date
    #[inline]
    pub(crate) fn poll(&mut self) {
        let State::Open(open) = &mut self.state else { return };
        let Some(farewell) = open.poll(&mut self.cx) else { return };
        debug!(peer = %self.cx.endpoints.peer, "a connection has closed");
        self.state = State::Closed;
        match farewell {
            Farewell::CloseOk => self.answer_close(),
            Farewell::Fault { fault, can_decode } => self.fail(fault, can_decode),
        }
    }

    /// Once the socket is gone: carries out what came whole before that, unless an alarm holds it up
    ///
    /// Poll again after a yield, for as long as this is `Busy`.
    pub(crate) fn poll_rest(&mut self) -> Poll<Progress> {
        let State::Open(open) = &mut self.state else { return Poll::Ready(Progress::Idle) };
        match open.client.poll_rest() {
            Progress::Waiting if !open.client.is_under_alarm() => Poll::Pending,
            progress => Poll::Ready(progress),
        }
    }

    /// Whether a confirm or a reply waits for the journal
    pub(crate) fn awaits_commit(&self) -> bool {
        self.open().is_some_and(|open| open.client.awaits_commit())
    }

    /// Returns how many bytes it took, or `None` if it can go no further for now
    #[inline]
    fn receive_one(&mut self, input: &[u8]) -> Option<usize> {
        match self.state {
            _ if input.is_empty() => return None,
            State::Greeting => {
                let greeting = input.first_chunk()?;
                self.handle_greeting(greeting);
                return Some(greeting.len());
            }
            State::Closed | State::Closing { can_decode: false } => return Some(input.len()),
            _ => {}
        }
        if self.is_backed_up() || self.open().is_some_and(|open| !open.takes_input()) {
            self.is_paused = true;
            return None;
        }
        let frame_bytes_max = self.cx.tuning.frame_bytes_max;
        if let State::Open(open) = &mut self.state
            && let Some((publish, len)) = Publish::decode(input, frame_bytes_max)
            && let Some(outcome) = open.try_publish(&self.cx, publish)
        {
            if let Err(fault) = outcome {
                self.handle_fault(publish.channel, fault.caused_by(Publish::ID));
            }
            return Some(len);
        }
        let frame = match Frame::decode(input, frame_bytes_max) {
            Ok(frame) => frame?,
            Err(error) => {
                self.fail(error.into(), false);
                return Some(input.len());
            }
        };
        match self.handle_frame(frame) {
            Poll::Pending => self.is_paused = true,
            Poll::Ready(Ok(())) => {}
            Poll::Ready(Err(fault)) => self.handle_fault(frame.channel, fault),
        }
        if self.open().is_some_and(|open| open.has_request) {
            self.poll();
        }
        (!self.is_paused).then_some(frame.wire_len())
    }

    fn handle_fault(&mut self, channel: u16, fault: Fault) {
        match &mut self.state {
            State::Open(open) if channel != 0 && !fault.code().closes_connection() => {
                open.fail_channel(channel, fault);
            }
            _ => self.fail(fault, true),
        }
    }

    #[inline]
    fn handle_frame(&mut self, frame: Frame<'_>) -> Poll<Result<(), Fault>> {
        let unexpected = |what| Err(Fault::new(ReplyCode::UnexpectedFrame, what));
        Poll::Ready(match (frame.kind, frame.channel, &mut self.state) {
            (FrameKind::Heartbeat, 0, _) => Ok(()),
            (FrameKind::Method, 0, _) => return self.handle_connection_method(frame.payload),
            (_, _, State::Closing { .. }) => Ok(()),
            (FrameKind::Heartbeat, ..) => unexpected("a heartbeat on a channel"),
            (_, 0, _) => unexpected("content on channel 0"),
            (_, _, State::Open(open)) => return open.handle_frame(&mut self.cx, frame),
            _ => unexpected("a channel's frame before the connection is open"),
        })
    }

    fn handle_connection_method(&mut self, payload: &[u8]) -> Poll<Result<(), Fault>> {
        let method = decode_method(payload)?;
        match (&mut self.state, method) {
            (State::Open(open), Method::ConnectionClose { .. }) => open.close(Farewell::CloseOk),
            (_, Method::ConnectionClose { .. }) => self.answer_close(),
            (State::Closing { .. }, Method::ConnectionCloseOk) => self.state = State::Closed,
            (State::Closing { .. }, _) => {}
            (State::Open(open), Method::ConnectionUpdateSecret { secret, .. }) => {
                return open.update_secret(&mut self.cx, secret);
            }
            (State::Open(_), _) => {
                let fault = Fault::new(
                    ReplyCode::ChannelError,
                    "unexpected method in connection state running",
                );
                return Poll::Ready(Err(fault.caused_by(method.id())));
            }
            _ => return self.handle_handshake(method),
        }
        Poll::Ready(Ok(()))
    }

    /// The client hangs up first, or it might see the socket's end before this reply
    fn answer_close(&mut self) {
        self.cx.outbox.method(0, Method::ConnectionCloseOk);
        self.state = State::Closing { can_decode: true };
    }

    /// Closes the connection, and tells the client why once it has left its vhost
    fn fail(&mut self, fault: Fault, can_decode: bool) {
        match &mut self.state {
            State::Open(open) => return open.close(Farewell::Fault { fault, can_decode }),
            State::Closing { .. } => {}
            _ => {
                let (peer, text) = (self.cx.endpoints.peer, fault.text());
                match fault.code() {
                    ReplyCode::ConnectionForced | ReplyCode::AccessRefused => {
                        debug!(%peer, reason = ?text, "closing a connection")
                    }
                    _ => warn!(%peer, reason = ?text, "closing a connection"),
                }
                self.cx.outbox.method(0, fault.close_method(0));
            }
        }
        self.state = State::Closing { can_decode };
    }

    /// Closes the connection without a word to the client
    pub(crate) fn hang_up(&mut self, reason: impl Display) {
        warn!(peer = %self.cx.endpoints.peer, "dropping a connection: {reason}");
        (self.state, self.is_paused) = (State::Closed, false);
    }
}

#[inline]
fn decode_method(payload: &[u8]) -> Result<Method<'_>, Fault> {
    Method::decode(payload)
        .map_err(|error| Fault::from(error).caused_by(MethodId::of(payload).unwrap_or_default()))
}
