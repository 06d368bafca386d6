//! One AMQP connection, from bytes to bytes, with no socket and no timer.
//!
//! Its driver offers it input with [`Session::receive`], calls [`Session::poll`] before it writes,
//! and writes what is in [`Session::outbox`]. All parsing and encoding is done outside the vhost's
//! lock, which a whole batch of publishes and acknowledgements takes once.

mod assembly;
mod channels;
mod confirms;
mod consuming;
mod declaring;
mod fault;
mod handshake;
mod open;
mod outbox;
mod publishing;
mod request;

use std::cell::RefCell;
use std::fmt::Display;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use arneb_amqp::{Frame, FrameKind, HEARTBEAT, Method, MethodId, Publish, ReplyCode};
use arneb_core::Output;
use arneb_net::Endpoints;
use tracing::{debug, warn};

use crate::peers::Vitals;
use crate::signal::WaiterId;
use crate::{Broker, PeerState, Tuning};
use fault::Fault;
use handshake::{FRAME_BYTES_MIN, Login};
use open::Open;
pub(crate) use outbox::Outbox;
use publishing::Command;

pub(crate) struct Session {
    cx: Context,
    state: State,
    doorbell: Arc<Doorbell>,
    /// Whether it stopped at a frame that has to wait, and is to be offered again after a wake-up
    is_paused: bool,
}

/// What a session has in every state
struct Context {
    broker: Broker,
    id: WaiterId,
    endpoints: Endpoints,
    vitals: Arc<Vitals>,
    tuning: Tuning,
    outbox: Outbox,
    /// Empty between calls, and kept for their capacity
    commands: Vec<Command>,
    outputs: Vec<Output>,
}

enum State {
    Greeting,
    Starting,
    Tuning(Box<Login>),
    Opening(Box<Login>),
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

/// Tells a wake-up by the broker from one by the socket, which needs no look at the vhost
struct Doorbell {
    has_rung: AtomicBool,
    task: Waker,
}

impl Wake for Doorbell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.has_rung.swap(true, SeqCst) {
            self.task.wake_by_ref();
        }
    }
}

thread_local! {
    /// Lent to whichever session runs on this thread, so that an idle one owns no large buffer
    static SPARE_BUFFERS: RefCell<(Vec<u8>, Vec<Command>, Vec<Output>)> = RefCell::default();
}

impl Session {
    /// `task` is woken whenever there is reason to [`Self::poll`]
    pub(crate) fn new(broker: Broker, endpoints: Endpoints, task: Waker) -> Self {
        let doorbell = Arc::new(Doorbell { has_rung: AtomicBool::new(false), task });
        let cx = Context {
            broker,
            id: WaiterId::new(),
            endpoints,
            vitals: Arc::new(Vitals::new(doorbell.clone().into())),
            tuning: Tuning { frame_bytes_max: FRAME_BYTES_MIN, ..Tuning::default() },
            outbox: Outbox::default(),
            commands: Vec::new(),
            outputs: Vec::new(),
        };
        Self { cx, state: State::Greeting, doorbell, is_paused: false }
    }

    /// Borrows this thread's large buffers, or gives them back
    pub(crate) fn swap_buffers(&mut self) {
        self.cx.outbox.seal();
        SPARE_BUFFERS.with_borrow_mut(|(bytes, commands, outputs)| {
            mem::swap(bytes, &mut self.cx.outbox.open);
            mem::swap(commands, &mut self.cx.commands);
            mem::swap(outputs, &mut self.cx.outputs);
        });
    }

    pub(crate) fn stage(&self) -> Stage {
        let seconds = self.cx.tuning.heartbeat_seconds;
        match self.state {
            State::Greeting | State::Starting | State::Tuning(_) | State::Opening(_) => {
                Stage::Handshake
            }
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

    /// Whether it is paused by an alarm, which may last
    pub(crate) fn is_blocked(&self) -> bool {
        self.is_paused && self.cx.vitals.state.load(Relaxed) == PeerState::Blocked as u8
    }

    /// Whether the client has so much unread that its further requests must wait
    ///
    /// Deliveries alone never come to this, so a client that reads only between writes is safe.
    #[inline]
    pub(crate) fn is_backed_up(&self) -> bool {
        const REPLY_BYTES_MAX: u64 = 4 << 20;
        self.cx.outbox.len() as u64 > self.cx.broker.config().body_bytes_max + REPLY_BYTES_MAX
    }

    pub(crate) fn outbox(&self) -> &Outbox {
        &self.cx.outbox
    }

    pub(crate) fn handle_written(&mut self, len: usize) {
        let was_backed_up = self.is_backed_up();
        self.cx.outbox.advance(len);
        if was_backed_up && !self.is_backed_up() {
            self.cx.vitals.waker.wake_by_ref();
        }
        if let State::Open(open) = &self.state {
            open.handle_written(len, &self.cx.outbox);
        }
        self.cx.vitals.sent_bytes.fetch_add(len as u64, Relaxed);
    }

    pub(crate) fn send_heartbeat(&mut self) {
        self.cx.outbox.raw(&HEARTBEAT);
    }

    /// Handles the whole frames at the start of `input`, and returns how many bytes they were
    pub(crate) fn receive(&mut self, input: &[u8]) -> usize {
        self.review();
        self.is_paused = false;
        let mut rest = input;
        while let Some(len) = self.receive_one(rest) {
            rest = &rest[len..];
        }
        if let State::Open(open) = &mut self.state {
            open.run_commands(&mut self.cx);
        }
        let len = input.len() - rest.len();
        self.cx.vitals.received_bytes.fetch_add(len as u64, Relaxed);
        len
    }

    /// Brings the outbox up to date. Returns whether a paused session should be offered its input again
    pub(crate) fn poll(&mut self) -> bool {
        let has_rung =
            self.doorbell.has_rung.load(Relaxed) && self.doorbell.has_rung.swap(false, SeqCst);
        if has_rung {
            self.review();
        }
        if let State::Open(open) = &mut self.state {
            open.collect_outputs(&mut self.cx, has_rung);
        }
        let log = &self.cx.broker.shared().log;
        while let Some(index) = self.awaited_index()
            && log.poll_committed(index, self.cx.id, &self.cx.vitals.waker)
        {
            let committed_index = log.committed_index();
            self.cx.outbox.handle_commit(committed_index);
            if let State::Open(open) = &mut self.state {
                open.send_confirms(&mut self.cx.outbox, committed_index);
            }
        }
        has_rung && self.is_paused
    }

    /// Whether a confirm or a reply waits for the journal
    pub(crate) fn awaits_commit(&self) -> bool {
        self.awaited_index().is_some()
    }

    fn awaited_index(&self) -> Option<u64> {
        let confirms =
            if let State::Open(open) = &self.state { open.awaited_index() } else { None };
        confirms.into_iter().chain(self.cx.outbox.awaited_index()).min()
    }

    /// Acts on what an operator has done
    fn review(&mut self) {
        let State::Open(open) = &mut self.state else { return };
        let vitals = &self.cx.vitals;
        let outcome = match vitals.close_reason.get() {
            Some(reason) => Err(Fault::new(ReplyCode::ConnectionForced, reason)),
            None if vitals.rights_changed.load(SeqCst) => open.review_rights(&mut self.cx),
            None => Ok(()),
        };
        outcome.unwrap_or_else(|fault| self.fail(&fault, true));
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
        if self.is_backed_up() {
            self.is_paused = true;
            return None;
        }
        let frame_bytes_max = self.cx.tuning.frame_bytes_max;
        if let State::Open(open) = &mut self.state
            && let Some((publish, len)) = Publish::decode(input, frame_bytes_max)
            && let Some(outcome) = open.try_publish(&mut self.cx, publish)
        {
            if let Err(fault) = outcome {
                self.handle_fault(publish.channel, &fault.caused_by(Publish::ID));
            }
            return Some(len);
        }
        let frame = match Frame::decode(input, frame_bytes_max) {
            Ok(frame) => frame?,
            Err(error) => {
                self.fail(&error.into(), false);
                return Some(input.len());
            }
        };
        match self.handle_frame(frame) {
            Poll::Pending => self.is_paused = true,
            Poll::Ready(Ok(())) => {}
            Poll::Ready(Err(fault)) => self.handle_fault(frame.channel, &fault),
        }
        (!self.is_paused).then_some(frame.wire_len())
    }

    fn handle_fault(&mut self, channel: u16, fault: &Fault) {
        match &mut self.state {
            State::Open(open) if channel != 0 && !fault.code().closes_connection() => {
                open.run_commands(&mut self.cx);
                open.fail_channel(&mut self.cx, channel, fault);
            }
            _ => self.fail(fault, true),
        }
    }

    #[inline]
    fn handle_frame(&mut self, frame: Frame<'_>) -> Poll<Result<(), Fault>> {
        let unexpected = |what| Err(Fault::new(ReplyCode::UnexpectedFrame, what));
        Poll::Ready(match (frame.kind, frame.channel, &mut self.state) {
            (FrameKind::Heartbeat, 0, _) => Ok(()),
            (FrameKind::Method, 0, _) => self.handle_connection_method(frame.payload),
            (_, _, State::Closing { .. }) => Ok(()),
            (FrameKind::Heartbeat, ..) => unexpected("a heartbeat on a channel"),
            (_, 0, _) => unexpected("content on channel 0"),
            (_, _, State::Open(open)) => return open.handle_frame(&mut self.cx, frame),
            _ => unexpected("a channel's frame before the connection is open"),
        })
    }

    fn handle_connection_method(&mut self, payload: &[u8]) -> Result<(), Fault> {
        let method = decode_method(payload)?;
        match (&self.state, method) {
            (_, Method::ConnectionClose { .. }) => {
                // The client hangs up first, or it might see the socket's end before this reply.
                self.leave(State::Closing { can_decode: true });
                self.cx.outbox.method(0, Method::ConnectionCloseOk);
            }
            (State::Closing { .. }, Method::ConnectionCloseOk) => self.state = State::Closed,
            (State::Closing { .. }, _) => {}
            // RabbitMQ also takes no notice of it, unless tokens are in use.
            (State::Open(_), Method::ConnectionUpdateSecret { .. }) => {
                self.cx.outbox.method(0, Method::ConnectionUpdateSecretOk)
            }
            (State::Open(_), _) => {
                let fault = Fault::new(
                    ReplyCode::ChannelError,
                    "unexpected method in connection state running",
                );
                return Err(fault.caused_by(method.id()));
            }
            _ => self.handle_handshake(method)?,
        }
        Ok(())
    }

    /// Closes the connection, and tells the client why
    fn fail(&mut self, fault: &Fault, can_decode: bool) {
        if !matches!(self.state, State::Closing { .. }) {
            let (peer, text) = (self.cx.endpoints.peer, fault.text());
            match fault.code() {
                ReplyCode::ConnectionForced | ReplyCode::AccessRefused => {
                    debug!(%peer, reason = ?text, "closing a connection")
                }
                _ => warn!(%peer, reason = ?text, "closing a connection"),
            }
            self.leave(State::Closed);
            self.cx.outbox.method(0, fault.close_method(0));
        }
        self.state = State::Closing { can_decode };
    }

    /// Closes the connection without a word to the client
    pub(crate) fn hang_up(&mut self, reason: impl Display) {
        warn!(peer = %self.cx.endpoints.peer, "dropping a connection: {reason}");
        self.leave(State::Closed);
    }

    /// Gives back all that the connection holds in the broker
    fn leave(&mut self, next: State) {
        self.is_paused = false;
        if let State::Open(open) = mem::replace(&mut self.state, next) {
            open.leave(&mut self.cx);
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.leave(State::Closed);
        self.cx.broker.shared().pressure.waiters.withdraw(self.cx.id);
    }
}

#[inline]
fn decode_method(payload: &[u8]) -> Result<Method<'_>, Fault> {
    Method::decode(payload)
        .map_err(|error| Fault::from(error).caused_by(MethodId::of(payload).unwrap_or_default()))
}
