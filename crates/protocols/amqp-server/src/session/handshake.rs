//! From the protocol header to an open vhost.

use std::task::{Poll, ready};

use arneb_amqp::{Method, PROTOCOL_HEADER, ReplyCode, Table, TableBuf, Value};
use arneb_engine::identity::{IMPLEMENTATION, IMPLEMENTATION_VERSION, PRODUCT, PRODUCT_VERSION};
use arneb_engine::{Mechanism, Tuning};
use arneb_gateway::LoginFailure;
use arneb_session::{Applicant, Context, Heartbeats, Introduction, Stage};

use super::channels::Channels;
use super::fault::Fault;
use super::frames::Frames;
use super::open::Open;
use super::{Amqp, State};

/// The limit before tuning
pub(super) const FIRST_FRAME_BYTES_MAX: u32 = 8192;
/// The least that a client may ask for, which is the protocol's own minimum
const FRAME_BYTES_MIN: u32 = 4096;

/// Some clients that speak 0-9-1 greet with this, and RabbitMQ lets them
const HEADER_OF_0_9: [u8; 8] = *b"AMQP\x01\x01\x00\x09";

const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

/// What is known of a client from its `connection.start-ok` on
pub(super) struct Candidate {
    applicant: Box<Applicant>,
    client_properties: TableBuf,
    tuning: Tuning,
}

/// Whether a client says that it understands an extension
pub(super) fn has_capability(client_properties: Table<'_>, name: &str) -> bool {
    matches!(client_properties.get("capabilities"), Some(Value::Table(all)) if all.get(name) == Some(Value::Bool(true)))
}

impl Amqp {
    /// Takes the first eight bytes
    pub(super) fn handle_greeting(&mut self, cx: &mut Context, greeting: &[u8; 8]) {
        if ![PROTOCOL_HEADER, HEADER_OF_0_9].contains(greeting) {
            cx.outbox.raw(&PROTOCOL_HEADER);
            return cx.hang_up(format_args!(
                "it began with \"{}\", which is not AMQP",
                greeting.escape_ascii()
            ));
        }
        let capabilities: TableBuf =
            CAPABILITIES.into_iter().map(|name| (name, Value::Bool(true))).collect();
        let cluster_name = cx.gateway.cluster_name();
        let properties = TableBuf::from_iter([
            ("capabilities", Value::Table(capabilities.as_table())),
            ("cluster_name", cluster_name.as_str().into()),
            ("copyright", "Copyright the Arneb authors".into()),
            ("implementation", IMPLEMENTATION.into()),
            ("implementation_version", IMPLEMENTATION_VERSION.into()),
            ("information", "Licensed under the Apache License, Version 2.0".into()),
            ("platform", "Rust".into()),
            ("product", PRODUCT.into()),
            ("version", PRODUCT_VERSION.into()),
        ]);
        let mechanisms = Vec::from_iter(cx.mechanisms().map(Mechanism::name)).join(" ");
        let start = Method::ConnectionStart {
            version_major: 0,
            version_minor: 9,
            server_properties: properties.as_table(),
            mechanisms: mechanisms.as_bytes(),
            locales: b"en_US",
        };
        cx.method(0, start);
        self.state = State::Starting;
    }

    /// If this is pending, a cluster's leader is being asked: offer the same method again after a wake-up
    pub(super) fn handle_handshake(
        &mut self,
        cx: &mut Context,
        method: Method<'_>,
    ) -> Poll<Result<(), Fault>> {
        match (&mut self.state, method) {
            (
                State::Starting,
                Method::ConnectionStartOk { client_properties, mechanism, response, .. },
            ) => {
                let Some(applicant) = cx.log_in_by(mechanism.as_bytes(), response) else {
                    cx.hang_up(format_args!(
                        "its login by {mechanism:?} is malformed, or that mechanism is not offered"
                    ));
                    return Poll::Ready(Ok(()));
                };
                let (client_properties, tuning) = (client_properties.into(), Tuning::default());
                self.state =
                    State::LoggingIn(Candidate { applicant, client_properties, tuning }.into());
                self.handle_handshake(cx, method)
            }
            (State::LoggingIn(candidate), Method::ConnectionStartOk { .. }) => {
                let verdict = ready!(candidate.applicant.poll_verdict(cx));
                let candidate = self.take_candidate();
                Poll::Ready(self.handle_verdict(cx, candidate, verdict))
            }
            (State::Tuning(_), Method::ConnectionTuneOk { channel_max, frame_max, heartbeat }) => {
                self.tune(
                    cx,
                    Tuning {
                        channel_count_max: channel_max,
                        frame_bytes_max: frame_max,
                        heartbeat_seconds: heartbeat,
                    },
                );
                Poll::Ready(Ok(()))
            }
            (State::Opening(candidate), Method::ConnectionOpen { vhost }) => {
                let opened = ready!(candidate.poll_open(cx, vhost));
                let open = opened.map_err(|fault| fault.caused_by(method.id()))?;
                cx.method(0, Method::ConnectionOpenOk);
                cx.stage = Stage::Open(Heartbeats::every(open.tuning.heartbeat_seconds.into()));
                self.state = State::Open(Box::new(open));
                Poll::Ready(Ok(()))
            }
            _ => {
                let explanation = format_args!("unexpected {} in the handshake", method.name());
                Poll::Ready(Err(
                    Fault::new(ReplyCode::CommandInvalid, explanation).caused_by(method.id())
                ))
            }
        }
    }

    /// The caller goes on to the next state, or closes the connection
    fn take_candidate(&mut self) -> Box<Candidate> {
        match std::mem::replace(&mut self.state, State::Starting) {
            State::LoggingIn(candidate) | State::Tuning(candidate) => candidate,
            _ => unreachable!("it is called only in these states"),
        }
    }

    fn handle_verdict(
        &mut self,
        cx: &mut Context,
        candidate: Box<Candidate>,
        verdict: Result<(), LoginFailure>,
    ) -> Result<(), Fault> {
        match verdict {
            Ok(()) => {
                let config = cx.config();
                let (channel_max, frame_max) = (config.channel_count_max, config.frame_bytes_max);
                let heartbeat = config.heartbeat_seconds;
                cx.method(0, Method::ConnectionTune { channel_max, frame_max, heartbeat });
                self.state = State::Tuning(candidate);
            }
            Err(LoginFailure::Unserved(reason)) => {
                return Err(Fault::new(ReplyCode::ConnectionForced, reason));
            }
            Err(LoginFailure::Refused { .. }) => {
                if has_capability(
                    candidate.client_properties.as_table(),
                    "authentication_failure_close",
                ) {
                    let mechanism = candidate.applicant.mechanism().name();
                    let text = format_args!(
                        "Login was refused using authentication mechanism {mechanism}. For details see the broker logfile."
                    );
                    return Err(Fault::new(ReplyCode::AccessRefused, text));
                }
                cx.stage = Stage::Closed;
            }
        }
        Ok(())
    }

    fn tune(&mut self, cx: &mut Context, tuning: Tuning) {
        let config = cx.config();
        let bounds = [
            ("frame_max", tuning.frame_bytes_max, FRAME_BYTES_MIN, config.frame_bytes_max),
            ("channel_max", tuning.channel_count_max.into(), 1, config.channel_count_max.into()),
        ];
        if let Some((name, value, min, max)) =
            bounds.into_iter().find(|&(_, value, min, max)| !(min..=max).contains(&value))
        {
            return cx.hang_up(format_args!(
                "negotiated {name} = {value} is not between {min} and {max}"
            ));
        }
        let candidate = Candidate { tuning, ..*self.take_candidate() };
        (self.frame_bytes_max, self.state) =
            (tuning.frame_bytes_max, State::Opening(candidate.into()));
    }
}

impl Candidate {
    fn poll_open(&mut self, cx: &mut Context, vhost: &str) -> Poll<Result<Open, Fault>> {
        let Self { applicant, client_properties, tuning } = self;
        let introduce = || Introduction {
            protocol: "AMQP 0-9-1",
            client_id: None,
            client_properties: client_properties.clone(),
            tuning: *tuning,
        };
        ready!(applicant.poll_open(cx, vhost, introduce))?;
        let channels = Channels::new(client_properties.as_table());
        Poll::Ready(Ok(Open { channels, tuning: *tuning, farewell: None }))
    }
}
