//! One connection: the login, the tuning, the vhost and the close.

use std::sync::Arc;
use std::task::{Poll, ready};

use arneb_amqp::{SHORT_STRING_BYTES_MAX, TableBuf};
use arneb_core::{ConsumerSpec, Delivery};
use arneb_engine::identity::{IMPLEMENTATION, IMPLEMENTATION_VERSION, PRODUCT, PRODUCT_VERSION};
use arneb_engine::{Event, Failure, Mechanism, Tuning};
use arneb_gateway::LoginFailure;
use arneb_session::{Applicant, Context, Heartbeats, Introduction, Protocol, Received, Stage};

use crate::Advertised;
use crate::open::Open;
use crate::wire::{Code, Error, Frame, Writer, key};

/// Before the vhost is open. It has room for a large token
const FIRST_FRAME_BYTES_MAX: u32 = 64 << 10;
/// What is offered, as in RabbitMQ. A client that asks for more can send the largest message
const FRAME_BYTES: u32 = 1 << 20;
const FRAME_BYTES_MIN: u32 = 512;

/// RabbitMQ's stream protocol, for one connection
pub struct Stream {
    advertised: Arc<Advertised>,
    state: State,
    client_properties: TableBuf,
    tuning: Tuning,
    /// What the client is told once the connection has left its vhost
    farewell: Option<Farewell>,
}

enum State {
    New,
    LoggingIn(Box<Applicant>),
    LoggedIn(Box<Applicant>),
    Open(Box<Open>),
    /// The broker has sent `Close`
    Closing,
}

enum Farewell {
    /// The response to the client's `Close`, with its correlation id
    Agreed(u32),
    Error(Error),
}

impl Stream {
    /// For a connection to the listener that `advertised` is about
    pub fn new(advertised: Arc<Advertised>) -> Self {
        let tuning = Tuning { frame_bytes_max: FRAME_BYTES, ..Tuning::default() };
        Self {
            advertised,
            state: State::New,
            client_properties: TableBuf::default(),
            tuning,
            farewell: None,
        }
    }

    fn close(&mut self, cx: &mut Context, farewell: Farewell) {
        if let Farewell::Error(error) = farewell {
            cx.log_close(error);
        }
        self.farewell.get_or_insert(farewell);
        if let State::Open(_) = self.state { cx.leave() } else { self.handle_end(cx, None) }
    }

    /// If this is pending, the frame is offered again
    #[inline]
    fn handle_frame(&mut self, cx: &mut Context, mut frame: Frame<'_>) -> Poll<Result<(), Error>> {
        match (frame.key, &mut self.state) {
            (key::HEARTBEAT, _) => {}
            (key::CLOSE, _) => {
                self.close(cx, Farewell::Agreed(frame.reader.u32("a correlation id")?))
            }
            (_, State::Open(open)) => return open.handle_frame(cx, frame),
            (tune, State::LoggedIn(_)) if tune & !key::RESPONSE == key::TUNE => {
                let largest = (cx.config().body_bytes_max as u32).max(FRAME_BYTES);
                let frame_bytes_max =
                    Some(frame.reader.u32("a frame size")?).filter(|&it| it > 0).unwrap_or(largest);
                self.tuning.frame_bytes_max = frame_bytes_max.clamp(FRAME_BYTES_MIN, largest);
                self.tuning.heartbeat_seconds =
                    frame.reader.u32("a heartbeat")?.try_into().unwrap_or(u16::MAX);
            }
            _ => return self.shake_hands(cx, frame),
        }
        Poll::Ready(Ok(()))
    }

    fn shake_hands(&mut self, cx: &mut Context, mut frame: Frame<'_>) -> Poll<Result<(), Error>> {
        let (key, id) = (frame.key, frame.reader.u32("a correlation id")?);
        match (key, &mut self.state) {
            (key::PEER_PROPERTIES, State::New) => {
                let pairs = frame
                    .pairs()?
                    .into_iter()
                    .filter(|(name, _)| name.len() <= SHORT_STRING_BYTES_MAX);
                self.client_properties = pairs.map(|(name, value)| (name, value.into())).collect();
                Writer::response(cx.outbox.bytes(), key, id, Code::Ok).pairs([
                    ("cluster_name", &*cx.gateway.cluster_name()),
                    ("implementation", IMPLEMENTATION),
                    ("implementation_version", IMPLEMENTATION_VERSION),
                    ("platform", "Rust"),
                    ("product", PRODUCT),
                    ("version", PRODUCT_VERSION),
                ]);
            }
            (key::SASL_HANDSHAKE, _) => {
                let names = Vec::from_iter(cx.mechanisms().map(Mechanism::name));
                Writer::response(cx.outbox.bytes(), key, id, Code::Ok).list(names, Writer::string);
            }
            (key::SASL_AUTHENTICATE, State::New | State::LoggingIn(_)) => {
                let code = ready!(self.log_in(cx, frame.string()?, frame.bytes()?));
                Writer::response(cx.outbox.bytes(), key, id, code);
                match code {
                    Code::Ok => {
                        _ = Writer::new(cx.outbox.bytes(), key::TUNE, 1)
                            .u32(FRAME_BYTES)
                            .u32(cx.gateway.config().heartbeat_seconds.into())
                    }
                    _ => cx.stage = Stage::Closed,
                }
            }
            (key::OPEN, State::LoggedIn(applicant)) => {
                let (client_properties, tuning) = (self.client_properties.clone(), self.tuning);
                let introduce = || Introduction {
                    protocol: "stream",
                    client_id: None,
                    client_properties,
                    tuning,
                };
                if let Err(failure) = ready!(applicant.poll_open(cx, frame.string()?, introduce)) {
                    Writer::response(cx.outbox.bytes(), key, id, Code::VirtualHostAccessFailure)
                        .pairs([]);
                    cx.hang_up(failure);
                    return Poll::Ready(Ok(()));
                }
                let local = cx.endpoints.local;
                let host = self.advertised.host.clone().unwrap_or_else(|| local.ip().to_string());
                let port = self.advertised.port.unwrap_or(local.port());
                Writer::response(cx.outbox.bytes(), key, id, Code::Ok)
                    .pairs([("advertised_host", &*host), ("advertised_port", &port.to_string())]);
                cx.stage = Stage::Open(Heartbeats::every(tuning.heartbeat_seconds.into()));
                self.state = State::Open(Open::new(host, port, tuning.frame_bytes_max).into());
            }
            _ => return Poll::Ready(Err(frame.unknown())),
        }
        Poll::Ready(Ok(()))
    }

    fn log_in(&mut self, cx: &Context, mechanism: &str, response: &[u8]) -> Poll<Code> {
        let mut applicant = match std::mem::replace(&mut self.state, State::New) {
            State::LoggingIn(applicant) => applicant,
            _ if cx.mechanisms().all(|it| it.name() != mechanism) => {
                return Poll::Ready(Code::SaslMechanismNotSupported);
            }
            _ if let Some(applicant) = cx.log_in_by(mechanism.as_bytes(), response) => applicant,
            _ => return Poll::Ready(Code::AuthenticationFailure),
        };
        let verdict = applicant.poll_verdict(cx);
        self.state = if verdict.is_pending() {
            State::LoggingIn(applicant)
        } else {
            State::LoggedIn(applicant)
        };
        verdict.map(|verdict| match verdict {
            Ok(()) => Code::Ok,
            Err(LoginFailure::Refused { .. }) => Code::AuthenticationFailure,
            Err(LoginFailure::Unserved(_)) => Code::InternalError,
        })
    }
}

impl Protocol for Stream {
    #[inline]
    fn receive(&mut self, cx: &mut Context, input: &[u8]) -> Received {
        let len_max = match self.state {
            State::Open(_) => self.tuning.frame_bytes_max,
            State::Closing => {
                cx.stage = Stage::Closed;
                return Received::Took(input.len());
            }
            _ => FIRST_FRAME_BYTES_MAX,
        };
        let (len, handled) = match Frame::decode(input, len_max) {
            Ok(Ok(frame)) => (frame.len, self.handle_frame(cx, frame)),
            Ok(Err(len)) => return Received::PartialOf(len),
            Err(error) => (input.len(), Poll::Ready(Err(error))),
        };
        let Poll::Ready(handled) = handled else { return Received::Paused };
        if let Err(error) = handled {
            self.close(cx, Farewell::Error(error));
        }
        Received::Took(len)
    }

    #[inline]
    fn takes_input(&self) -> bool {
        !matches!(&self.state, State::Open(open) if open.is_waiting())
    }

    fn handle_event(&mut self, cx: &mut Context, event: Event) {
        if let State::Open(open) = &mut self.state {
            open.handle_event(cx, event);
        }
    }

    #[inline]
    fn handle_delivery(&mut self, _: &mut Context, _: &Arc<ConsumerSpec>, delivery: &Delivery) {
        if let State::Open(open) = &mut self.state {
            open.handle_delivery(delivery);
        }
    }

    #[inline]
    fn finish_poll(&mut self, cx: &mut Context) {
        if let State::Open(open) = &mut self.state {
            open.finish_poll(cx);
        }
    }

    fn handle_end(&mut self, cx: &mut Context, failure: Option<Failure>) {
        self.state = State::Closing;
        let (code, text) = match (self.farewell.take(), failure) {
            (Some(Farewell::Error(error @ Error::FrameTooLarge { .. })), _) => {
                (Code::FrameTooLarge, error.to_string())
            }
            (Some(Farewell::Error(error)), _) => (Code::UnknownFrame, error.to_string()),
            (Some(Farewell::Agreed(id)), _) => {
                Writer::response(cx.outbox.bytes(), key::CLOSE, id, Code::Ok);
                // The client hangs up first, or it might take the socket's end for a failure.
                return cx.stage = Stage::Closing;
            }
            // RabbitMQ sends no `Close` for an operator's close or a stop, and its JavaScript client throws on one.
            (None, _) => return,
        };
        Writer::new(cx.outbox.bytes(), key::CLOSE, 1).u32(1).u16(code as u16).string(&text);
        cx.stage = Stage::Closing;
    }

    fn send_heartbeat(&mut self, cx: &mut Context) {
        Writer::new(cx.outbox.bytes(), key::HEARTBEAT, 1);
    }

    fn held_bytes(&self) -> usize {
        if let State::Open(open) = &self.state { open.waiting_bytes } else { 0 }
    }
}
