//! One connection, from its `CONNECT` to its end. All of its commands are on one channel of the engine.

mod connecting;
mod delivering;
mod publishing;
mod resuming;
mod subscribing;
mod subscriptions;

use std::sync::Arc;
use std::task::Poll;

use arneb_amqp::ReplyCode;
use arneb_core::{ConsumerSpec, Delivery, Refusal};
use arneb_engine::{Connection, Engine, Event, Failure, Request};
use arneb_session::{Applicant, Context, Protocol, Received, Stage};

use crate::Settings;
use crate::packet::{
    Ack, Disconnect, Fault, Packet, Properties, Property, PropertyValue, Publish, Reason,
    Subscribe, Version, kind, put_packet, put_property,
};
use delivering::Outbound;
use publishing::Inbound;
use resuming::Arrival;
use subscribing::Answer;
use subscriptions::Subscriptions;

const CHANNEL: u16 = 1;
/// Before the login: a will, a name and a password of the largest size
const CONNECT_BYTES_MAX: usize = 128 << 10;
/// What a packet may have beside the largest payload
const OVERHEAD_BYTES_MAX: usize = 192 << 10;
/// In each direction
const ALIAS_COUNT_MAX: u16 = 16;

/// Why a reply is awaited, in the low byte of its label. A packet id may be above that
#[derive(Clone, Copy)]
enum Label {
    /// A step of [`Arrival`]
    Arrival = 1,
    Answer,
    /// The deliveries that wait may be sent
    Synced,
    /// A `PUBREL` may be sent
    Release,
    /// A `PUBCOMP` may be sent
    Complete,
}

impl Label {
    fn with(self, id: u16) -> u32 {
        u32::from(id) << 8 | self as u32
    }

    fn split(label: u32) -> Option<(Self, u16)> {
        let all = [Self::Arrival, Self::Answer, Self::Synced, Self::Release, Self::Complete];
        Some((all.into_iter().find(|&it| it as u8 == label as u8)?, (label >> 8) as u16))
    }
}

/// MQTT, for one connection
pub struct Mqtt {
    settings: Arc<Settings>,
    is_websocket: bool,
    /// From the login on
    client_id: Option<Arc<str>>,
    state: State,
}

enum State {
    New,
    LoggingIn(Box<Applicant>),
    Open(Box<Open>),
}

/// A connection with an open vhost
struct Open {
    settings: Arc<Settings>,
    version: Version,
    client_id: Arc<str>,
    /// How long the session outlives the connection; `u32::MAX` for ever
    session_seconds: u32,
    /// Until the `CONNACK`
    arrival: Option<Box<Arrival>>,
    /// A `SUBACK` or an `UNSUBACK` that waits for the engine
    answer: Option<Box<Answer>>,
    /// What the client is told once the connection has left its vhost
    fault: Option<Box<Fault>>,
    subscriptions: Subscriptions,
    inbound: Inbound,
    outbound: Outbound,
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        let text = failure.to_string();
        let reason = match (failure.code(), &failure) {
            _ if text == Connection::TAKEN_OVER => Reason::SessionTakenOver,
            _ if text == Engine::STOPPING => Reason::ServerShuttingDown,
            (_, Failure::Refused(Refusal::Limit { .. } | Refusal::QueueLimit { .. })) => {
                Reason::QuotaExceeded
            }
            (
                _,
                Failure::VhostLimit { .. } | Failure::UserLimit { .. } | Failure::NodeLimit { .. },
            ) => Reason::QuotaExceeded,
            (_, Failure::TooLarge { .. }) => Reason::PacketTooLarge,
            (ReplyCode::AccessRefused | ReplyCode::NotAllowed, _) => Reason::NotAuthorized,
            (ReplyCode::ConnectionForced, _) => Reason::AdministrativeAction,
            _ => Reason::UnspecifiedError,
        };
        reason.because(text)
    }
}

/// The properties that give a fault's text, cut short enough for any client's packets
fn reason_string(fault: &Fault, packet_bytes_max: u32) -> Vec<u8> {
    let (text, mut bytes, mut out) =
        (&fault.text[..fault.text.floor_char_boundary(512)], Vec::new(), Vec::new());
    if text.len() + 16 <= packet_bytes_max as usize && !text.contains('\0') {
        put_property(&mut bytes, Property::ReasonString, PropertyValue::Bytes(text.as_bytes()));
    }
    Properties::written(&bytes).encode(&mut out);
    out
}

impl Mqtt {
    /// `is_websocket` is only for listings
    pub fn new(settings: Arc<Settings>, is_websocket: bool) -> Self {
        Self { settings, is_websocket, client_id: None, state: State::New }
    }

    fn fail(&mut self, cx: &mut Context, fault: Fault) {
        match &mut self.state {
            State::Open(open) => open.fail(cx, fault),
            _ => cx.hang_up(fault),
        }
    }
}

impl Open {
    fn fail(&mut self, cx: &mut Context, fault: Fault) {
        if self.fault.is_none() {
            cx.log_close(&fault);
            self.fault = Some(fault.into());
        }
        cx.leave();
    }

    /// Whether the session outlives the connection, so that what is under way must be stored
    fn is_lasting(&self) -> bool {
        self.session_seconds > 0
    }

    /// If this is pending, the packet is offered again
    #[inline]
    fn handle_packet(
        &mut self,
        cx: &mut Context,
        first: u8,
        body: &[u8],
    ) -> Poll<Result<(), Fault>> {
        let version = self.version;
        Poll::Ready(match first {
            _ if first & 0xf0 == kind::PUBLISH => {
                return self.publish(cx, Publish::decode(first, body, version)?);
            }
            kind::PUBACK | kind::PUBREC | kind::PUBCOMP => {
                Ack::decode(body, version).map(|ack| self.handle_ack(cx, first, ack))
            }
            kind::PUBREL => Ack::decode(body, version).map(|ack| self.release(cx, ack.id)),
            kind::SUBSCRIBE => self.subscribe(cx, Subscribe::decode(first, body, version)?),
            kind::UNSUBSCRIBE => {
                Subscribe::decode(first, body, version).map(|it| self.unsubscribe(cx, it))
            }
            kind::PINGREQ if body.is_empty() => {
                cx.outbox.raw(&[kind::PINGRESP, 0]);
                Ok(())
            }
            kind::DISCONNECT => self.disconnect(cx, Disconnect::decode(body, version)?),
            _ => Err(Reason::ProtocolError
                .because(format_args!("a packet that begins with {first:#04x} is out of place"))),
        })
    }

    fn disconnect(
        &mut self,
        cx: &mut Context,
        Disconnect { code, session_seconds }: Disconnect,
    ) -> Result<(), Fault> {
        match session_seconds {
            Some(1..) if !self.is_lasting() => {
                return Err(Reason::ProtocolError
                    .because("DISCONNECT cannot give an expiry to a session that has none"));
            }
            Some(seconds) if self.is_lasting() => {
                self.session_seconds = self.settings.grant(seconds);
                self.apply_expiry(cx);
            }
            _ => {}
        }
        if code == Reason::Success as u8 {
            cx.tell(CHANNEL, Request::SetWill(None));
        }
        cx.leave();
        Ok(())
    }
}

impl Protocol for Mqtt {
    #[inline]
    fn receive(&mut self, cx: &mut Context, input: &[u8]) -> Received {
        let len_max = match self.state {
            State::Open(_) => cx.config().body_bytes_max as usize + OVERHEAD_BYTES_MAX,
            _ => CONNECT_BYTES_MAX,
        };
        let (handled, len) = match (Packet::split(input), &mut self.state) {
            (Ok(None), _) => return Received::Partial,
            (Err(fault), _) => (Poll::Ready(Err(fault)), input.len()),
            (Ok(Some(Packet { len, .. })), _) if len > len_max => {
                let fault = Reason::PacketTooLarge.because(format_args!(
                    "a packet of {len} bytes is larger than the limit of {len_max}"
                ));
                (Poll::Ready(Err(fault)), input.len())
            }
            (Ok(Some(Packet { first, body: Some(body), len })), State::Open(open)) => {
                (open.handle_packet(cx, first, body), len)
            }
            (Ok(Some(Packet { first: kind::CONNECT, body: Some(body), len })), _) => {
                (self.connect(cx, body).map(Ok), len)
            }
            (Ok(Some(Packet { first: kind::CONNECT, len, .. })), _)
            | (Ok(Some(Packet { len, .. })), State::Open(_)) => {
                return Received::PartialOf(len);
            }
            _ => (
                Poll::Ready(Err(
                    Reason::ProtocolError.because("it did not begin with MQTT's CONNECT")
                )),
                input.len(),
            ),
        };
        let Poll::Ready(handled) = handled else { return Received::Paused };
        if let Err(fault) = handled {
            self.fail(cx, fault);
        }
        Received::Took(len)
    }

    #[inline]
    fn takes_input(&self) -> bool {
        !matches!(&self.state, State::Open(open) if open.arrival.is_some() || open.answer.is_some() || open.inbound.is_full())
    }

    fn handle_event(&mut self, cx: &mut Context, event: Event) {
        let State::Open(open) = &mut self.state else { return };
        match event {
            Event::Confirm { confirm, .. } => open.handle_confirm(cx, confirm),
            Event::Reply { label, reply, .. } => match Label::split(label) {
                Some((Label::Arrival, step)) => open.go_on_arriving(cx, step, *reply),
                Some((Label::Answer, _)) => open.send_answer(cx, None),
                Some((Label::Synced, _)) => open.handle_synced(cx),
                Some((Label::Release, id)) => {
                    Ack { id, code: 0 }.encode(kind::PUBREL, open.version, cx.outbox.bytes())
                }
                Some((Label::Complete, id)) => {
                    Ack { id, code: 0 }.encode(kind::PUBCOMP, open.version, cx.outbox.bytes())
                }
                None => {}
            },
            Event::Failed { failure, .. } => {
                let fault = Fault::from(*failure);
                open.send_answer(cx, Some(fault.reason));
                open.fail(cx, fault);
            }
            Event::Cancelled { .. } => open.fail(
                cx,
                Reason::AdministrativeAction.because("a queue of its session has been deleted"),
            ),
            _ => {}
        }
    }

    #[inline]
    fn handle_delivery(
        &mut self,
        cx: &mut Context,
        consumer: &Arc<ConsumerSpec>,
        delivery: &Delivery,
    ) {
        if let State::Open(open) = &mut self.state {
            open.deliver(cx, consumer, delivery);
        }
    }

    #[inline]
    fn finish_poll(&mut self, cx: &mut Context) {
        if let State::Open(open) = &mut self.state {
            open.outbound.finish_poll(cx);
        }
    }

    fn handle_end(&mut self, cx: &mut Context, failure: Option<Failure>) {
        let State::Open(open) = &mut self.state else { return };
        let Some(fault) = open.fault.take().map(|it| *it).or(failure.map(Into::into)) else {
            return;
        };
        let packet_bytes_max = open.outbound.packet_bytes_max;
        if open.arrival.is_some() {
            connecting::refuse(cx, open.version, &fault, packet_bytes_max);
        } else if open.version == Version::V5 {
            let properties = reason_string(&fault, packet_bytes_max);
            put_packet(cx.outbox.bytes(), kind::DISCONNECT, &[&[fault.reason as u8], &properties]);
        }
        cx.stage = Stage::Closed;
    }

    fn held_bytes(&self) -> usize {
        if let State::Open(open) = &self.state { open.outbound.waiting_bytes } else { 0 }
    }
}
