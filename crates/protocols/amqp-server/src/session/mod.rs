//! One connection of AMQP 0-9-1, from its greeting to its close.

mod assembly;
mod channels;
mod events;
mod fault;
mod frames;
mod handshake;
mod open;
mod publishing;
mod requests;

use std::mem;
use std::sync::Arc;
use std::task::Poll;

use arneb_amqp::{Frame, FrameKind, HEARTBEAT, Method, MethodId, Publish, ReplyCode};
use arneb_core::{ConsumerSpec, Delivery};
use arneb_engine::{Event, Failure};
use arneb_session::{Context, Protocol, Received, Stage};
use tracing::debug;

use fault::Fault;
use frames::Frames;
use handshake::{Candidate, FIRST_FRAME_BYTES_MAX};
use open::{Farewell, Open};

/// AMQP 0-9-1, for one connection
pub struct Amqp {
    state: State,
    frame_bytes_max: u32,
}

enum State {
    Greeting,
    Starting,
    LoggingIn(Box<Candidate>),
    Tuning(Box<Candidate>),
    Opening(Box<Candidate>),
    Open(Box<Open>),
    /// One side has sent `connection.close`. Frames may be past decoding if one was the cause
    Closing {
        can_decode: bool,
    },
}

impl Default for Amqp {
    fn default() -> Self {
        Self { state: State::Greeting, frame_bytes_max: FIRST_FRAME_BYTES_MAX }
    }
}

impl Protocol for Amqp {
    #[inline(always)]
    fn receive(&mut self, cx: &mut Context, input: &[u8]) -> Received {
        match &mut self.state {
            State::Greeting => {
                let Some(greeting) = input.first_chunk() else { return Received::Partial };
                self.handle_greeting(cx, greeting);
                return Received::Took(greeting.len());
            }
            State::Closing { can_decode: false } => return Received::Took(input.len()),
            State::Open(open) => {
                if let Some((publish, len)) = Publish::decode(input, self.frame_bytes_max)
                    && let Some(outcome) = open.try_publish(cx, publish)
                {
                    if let Err(fault) = outcome {
                        self.handle_fault(cx, publish.channel, fault.caused_by(Publish::ID));
                    }
                    return Received::Took(len);
                }
            }
            _ => {}
        }
        let frame = match Frame::decode(input, self.frame_bytes_max) {
            Ok(Some(frame)) => frame,
            Ok(None) => return Received::Partial,
            Err(error) => {
                self.fail(cx, error.into(), false);
                return Received::Took(input.len());
            }
        };
        match self.handle_frame(cx, frame) {
            Poll::Pending => return Received::Paused,
            Poll::Ready(Ok(())) => {}
            Poll::Ready(Err(fault)) => self.handle_fault(cx, frame.channel, fault),
        }
        Received::Took(frame.wire_len())
    }

    #[inline]
    fn takes_input(&self) -> bool {
        !matches!(&self.state, State::Open(open) if open.channels.closing.is_some())
    }

    fn handle_event(&mut self, cx: &mut Context, event: Event) {
        if let State::Open(open) = &mut self.state {
            open.handle_event(cx, event);
        }
    }

    #[inline(always)]
    fn handle_delivery(
        &mut self,
        cx: &mut Context,
        consumer: &Arc<ConsumerSpec>,
        delivery: &Delivery,
    ) {
        events::deliver(cx, consumer, delivery, self.frame_bytes_max);
    }

    #[inline]
    fn finish_poll(&mut self, cx: &mut Context) {
        if let State::Open(open) = &mut self.state
            && mem::take(&mut open.channels.has_released)
        {
            _ = cx.poll_unfinished(open.channels.partial_bytes);
            cx.wake();
        }
    }

    fn handle_end(&mut self, cx: &mut Context, failure: Option<Failure>) {
        let State::Open(open) = mem::replace(&mut self.state, State::Starting) else { return };
        let forced = failure.map(|it| Farewell::Fault { fault: it.into(), can_decode: true });
        match open.farewell.or(forced) {
            Some(Farewell::Fault { fault, can_decode }) => self.fail(cx, fault, can_decode),
            _ => self.answer_close(cx),
        }
    }

    fn send_heartbeat(&mut self, cx: &mut Context) {
        cx.outbox.raw(&HEARTBEAT);
    }
}

impl Amqp {
    fn handle_fault(&mut self, cx: &mut Context, channel: u16, fault: Fault) {
        match &mut self.state {
            State::Open(open) if channel != 0 && !fault.code().closes_connection() => {
                open.fail_channel(cx, channel, fault);
            }
            _ => self.fail(cx, fault, true),
        }
    }

    #[inline]
    fn handle_frame(&mut self, cx: &mut Context, frame: Frame<'_>) -> Poll<Result<(), Fault>> {
        let unexpected = |what| Err(Fault::new(ReplyCode::UnexpectedFrame, what));
        Poll::Ready(match (frame.kind, frame.channel, &mut self.state) {
            (FrameKind::Heartbeat, 0, _) => Ok(()),
            (FrameKind::Method, 0, _) => return self.handle_connection_method(cx, frame.payload),
            (_, _, State::Closing { .. }) => Ok(()),
            (FrameKind::Heartbeat, ..) => unexpected("a heartbeat on a channel"),
            (_, 0, _) => unexpected("content on channel 0"),
            (_, _, State::Open(open)) => return open.handle_frame(cx, frame),
            _ => unexpected("a channel's frame before the connection is open"),
        })
    }

    fn handle_connection_method(
        &mut self,
        cx: &mut Context,
        payload: &[u8],
    ) -> Poll<Result<(), Fault>> {
        let method = decode_method(payload)?;
        match (&mut self.state, method) {
            (State::Open(open), Method::ConnectionClose { .. }) => {
                open.close(cx, Farewell::CloseOk)
            }
            (_, Method::ConnectionClose { .. }) => self.answer_close(cx),
            (State::Closing { .. }, Method::ConnectionCloseOk) => cx.stage = Stage::Closed,
            (State::Closing { .. }, _) => {}
            (State::Open(_), Method::ConnectionUpdateSecret { secret, .. }) => {
                return open::update_secret(cx, secret);
            }
            (State::Open(_), _) => {
                let fault = Fault::new(
                    ReplyCode::ChannelError,
                    "unexpected method in connection state running",
                );
                return Poll::Ready(Err(fault.caused_by(method.id())));
            }
            _ => return self.handle_handshake(cx, method),
        }
        Poll::Ready(Ok(()))
    }

    /// The client hangs up first, or it might see the socket's end before this reply
    fn answer_close(&mut self, cx: &mut Context) {
        cx.method(0, Method::ConnectionCloseOk);
        (self.state, cx.stage) = (State::Closing { can_decode: true }, Stage::Closing);
    }

    /// Closes the connection, and tells the client why once it has left its vhost
    fn fail(&mut self, cx: &mut Context, fault: Fault, can_decode: bool) {
        match &mut self.state {
            State::Open(open) => return open.close(cx, Farewell::Fault { fault, can_decode }),
            State::Closing { .. } => {}
            _ => {
                let (peer, text) = (cx.endpoints.peer, fault.text());
                match fault.code() {
                    ReplyCode::ConnectionForced | ReplyCode::AccessRefused => {
                        debug!(%peer, reason = ?text, "closing a connection")
                    }
                    _ => cx.log_close(text),
                }
                cx.method(0, fault.close_method(0));
            }
        }
        (self.state, cx.stage) = (State::Closing { can_decode }, Stage::Closing);
    }
}

#[inline]
fn decode_method(payload: &[u8]) -> Result<Method<'_>, Fault> {
    Method::decode(payload)
        .map_err(|error| Fault::from(error).caused_by(MethodId::of(payload).unwrap_or_default()))
}
