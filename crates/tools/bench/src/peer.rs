//! One connection's side of the protocol: login, calls, confirms and deliveries. It does no I/O.

use std::collections::VecDeque;

use arneb_amqp::{ContentHeader, Frame, FrameKind, Method, Table, TableBuf, Value};
use hdrhistogram::Histogram;

use crate::call::{CHANNEL, Call, Declared};
use crate::check::{Checker, Confirms};
use crate::error::printable;
use crate::{Error, Fault, Target};

pub(crate) const FRAME_BYTES_MAX: u32 = 131_072;
/// The least that the specification lets a broker offer
const FRAME_BYTES_MIN: u32 = 4096;

/// What all connections of a session add up to
pub(crate) struct Tally {
    pub(crate) checker: Checker,
    /// From publish to delivery
    pub(crate) latency_us: Histogram<u64>,
    /// When the frames in hand were read
    pub(crate) now_us: u32,
    pub(crate) confirmed: u64,
    pub(crate) logins_pending: usize,
    pub(crate) calls_pending: usize,
    pub(crate) calls_answered: u64,
    pub(crate) declared: Declared,
    /// Messages that were in queues when those were deleted
    pub(crate) left_over: u64,
    /// The broker's product and version
    pub(crate) server: String,
    /// Why the broker has stopped reading from publishers
    pub(crate) blocked: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Greeting,
    LoggingIn,
    Open,
    Closed,
}

/// Which frame of a delivery is due
#[derive(Clone, Copy)]
enum Due {
    Method,
    Header,
    Body,
}

pub(crate) struct Peer {
    pub(crate) phase: Phase,
    pub(crate) frame_max: u32,
    pub(crate) confirms: Confirms,
    /// Whether each delivery gets an ack of its own
    pub(crate) acks: bool,
    /// The checker's numbers for this connection's consumers
    pub(crate) consumers: Vec<usize>,
    /// Once the channel is open, the first of these is on its way
    calls: VecDeque<Call>,
    due: Due,
    consumer: usize,
    delivery_tag: u64,
    /// The start of a body that spans frames
    pieces: Vec<u8>,
}

impl Peer {
    pub(crate) fn new() -> Self {
        Self {
            phase: Phase::Greeting,
            frame_max: FRAME_BYTES_MAX,
            confirms: Confirms::default(),
            acks: false,
            consumers: Vec::new(),
            calls: VecDeque::new(),
            due: Due::Method,
            consumer: 0,
            delivery_tag: 0,
            pieces: Vec::new(),
        }
    }

    /// Makes the call once those before it are answered, as client libraries do
    pub(crate) fn call(&mut self, call: Call, tally: &mut Tally, out: &mut Vec<u8>) {
        self.calls.push_back(call);
        tally.calls_pending += 1;
        if self.phase == Phase::Open && self.calls.len() == 1 {
            self.send_call(tally, out);
        }
    }

    /// Drops the calls that have not been sent
    pub(crate) fn abandon_calls(&mut self, tally: &mut Tally) {
        let sent = self.calls.len().min(usize::from(self.phase == Phase::Open));
        tally.calls_pending -= self.calls.drain(sent..).len();
    }

    fn send_call(&self, tally: &mut Tally, out: &mut Vec<u8>) {
        if let Some(call) = self.calls.front() {
            tally.declared.extend(call.declares.clone());
            out.extend_from_slice(&call.frame);
        }
    }

    /// Handles the whole frames in `input`, and returns the rest
    pub(crate) fn handle_input<'a>(
        &mut self,
        mut input: &'a [u8],
        target: &Target,
        tally: &mut Tally,
        out: &mut Vec<u8>,
    ) -> Result<&'a [u8], Error> {
        while let Some(frame) = Frame::decode(input, FRAME_BYTES_MAX).map_err(|error| {
            if self.phase == Phase::Greeting { Error::NoGreeting } else { error.into() }
        })? {
            input = &input[frame.wire_len()..];
            match (self.due, frame.kind) {
                (_, FrameKind::Heartbeat) => {}
                (Due::Method, FrameKind::Method) => match Method::decode(frame.payload)? {
                    Method::BasicDeliver { consumer_tag, delivery_tag, .. } => {
                        self.consumer = consumer_number(consumer_tag);
                        (self.delivery_tag, self.due) = (delivery_tag, Due::Header);
                    }
                    Method::BasicAck { delivery_tag, multiple } => {
                        tally.confirmed += self.confirms.handle_ack(delivery_tag, multiple)?;
                    }
                    method => self.handle_method(method, target, tally, out)?,
                },
                (Due::Header, FrameKind::Header) => {
                    let size = ContentHeader::decode(frame.payload)?.body_len;
                    if size != tally.checker.bodies.size() as u64 {
                        return Err(Fault::Altered.into());
                    }
                    self.due = Due::Body;
                }
                (Due::Body, FrameKind::Body) => self.handle_body(frame.payload, tally, out)?,
                // The connection can be closed in the middle of a delivery.
                (_, FrameKind::Method) if frame.channel == 0 => {
                    self.handle_method(Method::decode(frame.payload)?, target, tally, out)?;
                }
                _ => return Err(Error::Unexpected("frame")),
            }
        }
        Ok(input)
    }

    #[inline]
    fn handle_body(
        &mut self,
        piece: &[u8],
        tally: &mut Tally,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let size = tally.checker.bodies.size();
        let mut body = piece;
        if piece.len() < size || !self.pieces.is_empty() {
            self.pieces.extend_from_slice(piece);
            if self.pieces.len() < size {
                return Ok(());
            }
            body = &self.pieces;
        }
        let label = tally.checker.handle_delivery(self.consumer, body)?;
        tally.latency_us.saturating_record(tally.now_us.wrapping_sub(label.sent_us).into());
        self.pieces.clear();
        self.due = Due::Method;
        if self.acks {
            self.ack_latest(false, out);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn ack_latest(&self, multiple: bool, out: &mut Vec<u8>) {
        Method::BasicAck { delivery_tag: self.delivery_tag, multiple }.encode_frame(CHANNEL, out);
    }

    #[cold]
    fn handle_method(
        &mut self,
        method: Method<'_>,
        target: &Target,
        tally: &mut Tally,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        match (self.phase, method) {
            (Phase::Greeting, Method::ConnectionStart { server_properties, .. }) => {
                tally.server = server_name(server_properties);
                self.phase = Phase::LoggingIn;
                log_in(target, out);
            }
            (Phase::LoggingIn, Method::ConnectionTune { frame_max, .. }) => {
                if frame_max != 0 {
                    self.frame_max = frame_max.clamp(FRAME_BYTES_MIN, FRAME_BYTES_MAX);
                }
                let (channel_max, frame_max) = (CHANNEL, self.frame_max);
                Method::ConnectionTuneOk { channel_max, frame_max, heartbeat: 0 }
                    .encode_frame(0, out);
                Method::ConnectionOpen { vhost: &target.vhost }.encode_frame(0, out);
            }
            (Phase::LoggingIn, Method::ConnectionOpenOk) => {
                Method::ChannelOpen.encode_frame(CHANNEL, out);
            }
            (Phase::LoggingIn, Method::ChannelOpenOk) => {
                self.phase = Phase::Open;
                tally.logins_pending -= 1;
                self.send_call(tally, out);
            }
            (_, Method::ConnectionBlocked { reason }) => {
                tally.blocked = Some(printable(reason.as_bytes()));
            }
            (_, Method::ConnectionUnblocked) => tally.blocked = None,
            (_, Method::BasicNack { .. }) => return Err(Fault::Nacked.into()),
            (_, Method::ConnectionClose { code, text, .. }) => {
                return Err(Error::Refused { code, text: printable(text) });
            }
            (_, Method::ChannelClose { code, text, .. }) => {
                if let Some(refused) = self.calls.front().and_then(|call| call.declares.as_ref()) {
                    tally.declared.remove(refused);
                }
                return Err(Error::Refused { code, text: printable(text) });
            }
            (_, reply) => return self.handle_reply(reply, tally, out),
        }
        Ok(())
    }

    fn handle_reply(
        &mut self,
        reply: Method<'_>,
        tally: &mut Tally,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let call = self.calls.pop_front_if(|call| call.reply == reply.id());
        if let Some(deleted) = call.ok_or(Error::Unexpected(reply.name()))?.deletes {
            tally.declared.remove(&deleted);
        }
        match reply {
            Method::QueueDeleteOk { message_count } => tally.left_over += u64::from(message_count),
            Method::ConnectionCloseOk => self.phase = Phase::Closed,
            _ => {}
        }
        tally.calls_pending -= 1;
        tally.calls_answered += 1;
        self.send_call(tally, out);
        Ok(())
    }
}

/// Reads a decimal tag. The checker refuses whatever another tag comes to.
#[inline]
fn consumer_number(tag: &[u8]) -> usize {
    let digits = tag.iter().map(|byte| usize::from(byte.wrapping_sub(b'0')));
    digits.fold(0, |number: usize, digit| number.saturating_mul(10).saturating_add(digit))
}

/// Arneb's `product` and `version` are RabbitMQ's, for the sake of clients
fn server_name(properties: Table<'_>) -> String {
    let keys = match properties.get("implementation") {
        Some(_) => ["implementation", "implementation_version"],
        None => ["product", "version"],
    };
    let words = keys.into_iter().filter_map(|key| properties.get(key)?.as_str());
    printable(words.collect::<Vec<_>>().join(" ").as_bytes())
}

fn log_in(target: &Target, out: &mut Vec<u8>) {
    let capabilities =
        ["authentication_failure_close", "connection.blocked", "consumer_cancel_notify"];
    let capabilities = TableBuf::from_iter(capabilities.map(|name| (name, Value::Bool(true))));
    let properties = TableBuf::from_iter([
        ("product", Value::String(b"arneb bench")),
        ("version", Value::String(env!("CARGO_PKG_VERSION").as_bytes())),
        ("capabilities", Value::Table(capabilities.as_table())),
    ]);
    let start_ok = Method::ConnectionStartOk {
        client_properties: properties.as_table(),
        mechanism: "PLAIN",
        response: &target.login(),
        locale: "en_US",
    };
    start_ok.encode_frame(0, out);
}
