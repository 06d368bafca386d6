//! From the protocol header to an open vhost.

use std::task::{Poll, ready};

use arneb_amqp::{Method, PROTOCOL_HEADER, ReplyCode, Table, TableBuf, Value};
use arneb_engine::identity::{IMPLEMENTATION, IMPLEMENTATION_VERSION, PRODUCT, PRODUCT_VERSION};
use arneb_engine::{Config, Mechanism, Profile, Tuning};
use arneb_gateway::{Credentials, Login, LoginFailure, Proof};
use arneb_net::Endpoints;
use tracing::{debug, warn};

use super::channels::Channels;
use super::fault::Fault;
use super::open::Open;
use super::renewal::Renewal;
use super::{Context, Session, State};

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
pub(super) struct Applicant {
    login: Login,
    mechanism: &'static str,
    client_properties: TableBuf,
}

/// Whether a client says that it understands an extension
pub(super) fn has_capability(client_properties: Table<'_>, name: &str) -> bool {
    matches!(client_properties.get("capabilities"), Some(Value::Table(all)) if all.get(name) == Some(Value::Bool(true)))
}

fn offered(config: &Config, endpoints: &Endpoints) -> impl Iterator<Item = Mechanism> {
    let is_certified = endpoints.certified_user().is_some();
    config.mechanisms.iter().copied().filter(move |&it| it != Mechanism::External || is_certified)
}

/// What the response to a mechanism says
fn credentials(
    mechanism: Mechanism,
    response: &[u8],
    endpoints: &Endpoints,
) -> Option<Credentials> {
    let password = |bytes: &[u8]| Proof::Password(bytes.into());
    let (user, proof): (&[u8], _) = match mechanism {
        Mechanism::Plain => {
            let mut fields = response.splitn(3, |&byte| byte == 0).skip(1);
            (fields.next()?, password(fields.next()?))
        }
        Mechanism::AmqPlain => match Table::decode(response)
            .ok()
            .map(|table| (table.get("LOGIN"), table.get("PASSWORD")))?
        {
            (Some(Value::String(user)), Some(Value::String(secret))) => (user, password(secret)),
            _ => return None,
        },
        Mechanism::Anonymous => (b"guest", password(b"guest")),
        Mechanism::External => (endpoints.certified_user()?.as_bytes(), Proof::Certificate),
    };
    let user = String::from_utf8_lossy(user).into();
    Some(Credentials { user, proof, from: endpoints.origin })
}

impl Session {
    /// Takes the first eight bytes
    pub(super) fn handle_greeting(&mut self, greeting: &[u8; 8]) {
        if ![PROTOCOL_HEADER, HEADER_OF_0_9].contains(greeting) {
            self.cx.outbox.raw(&PROTOCOL_HEADER);
            return self.hang_up(format_args!(
                "it began with \"{}\", which is not AMQP 0-9-1",
                greeting.escape_ascii()
            ));
        }
        let capabilities: TableBuf =
            CAPABILITIES.into_iter().map(|name| (name, Value::Bool(true))).collect();
        let cluster_name = self.cx.gateway.cluster_name();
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
        let mechanisms = offered(self.cx.gateway.config(), &self.cx.endpoints);
        let mechanisms = Vec::from_iter(mechanisms.map(Mechanism::name)).join(" ");
        let start = Method::ConnectionStart {
            version_major: 0,
            version_minor: 9,
            server_properties: properties.as_table(),
            mechanisms: mechanisms.as_bytes(),
            locales: b"en_US",
        };
        self.cx.outbox.method(0, start);
        self.state = State::Starting;
    }

    /// If this is pending, a cluster's leader is being asked: offer the same method again after a wake-up
    pub(super) fn handle_handshake(&mut self, method: Method<'_>) -> Poll<Result<(), Fault>> {
        match (&mut self.state, method) {
            (
                State::Starting,
                Method::ConnectionStartOk { client_properties, mechanism, response, .. },
            ) => {
                let endpoints = &self.cx.endpoints;
                let chosen =
                    offered(self.cx.gateway.config(), endpoints).find(|it| it.name() == mechanism);
                let Some((mechanism, credentials)) =
                    chosen.and_then(|it| Some((it.name(), credentials(it, response, endpoints)?)))
                else {
                    self.hang_up(format_args!(
                        "its login by {mechanism:?} is malformed, or that mechanism is not offered"
                    ));
                    return Poll::Ready(Ok(()));
                };
                let login = self.cx.gateway.log_in(credentials, self.cx.task.clone());
                let client_properties = client_properties.into();
                self.state =
                    State::LoggingIn(Applicant { login, mechanism, client_properties }.into());
                self.handle_handshake(method)
            }
            (State::LoggingIn(applicant), Method::ConnectionStartOk { .. }) => {
                let verdict = ready!(applicant.login.poll_verdict());
                let applicant = self.take_applicant();
                Poll::Ready(self.handle_verdict(applicant, verdict))
            }
            (State::Tuning(_), Method::ConnectionTuneOk { channel_max, frame_max, heartbeat }) => {
                self.tune(Tuning {
                    channel_count_max: channel_max,
                    frame_bytes_max: frame_max,
                    heartbeat_seconds: heartbeat,
                });
                Poll::Ready(Ok(()))
            }
            (State::Opening(applicant), Method::ConnectionOpen { vhost }) => {
                let opened = ready!(applicant.poll_open(&self.cx, vhost));
                let open = opened.map_err(|fault| fault.caused_by(method.id()))?;
                self.cx.outbox.method(0, Method::ConnectionOpenOk);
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

    /// Leaves the session closed, unless the caller goes on to the next state
    fn take_applicant(&mut self) -> Box<Applicant> {
        match std::mem::replace(&mut self.state, State::Closed) {
            State::LoggingIn(applicant) | State::Tuning(applicant) => applicant,
            _ => unreachable!("it is called only in these states"),
        }
    }

    fn handle_verdict(
        &mut self,
        applicant: Box<Applicant>,
        verdict: Result<(), LoginFailure>,
    ) -> Result<(), Fault> {
        match verdict {
            Ok(()) => {
                let config = self.cx.gateway.config();
                let (channel_max, frame_max) = (config.channel_count_max, config.frame_bytes_max);
                let heartbeat = config.heartbeat_seconds;
                self.cx
                    .outbox
                    .method(0, Method::ConnectionTune { channel_max, frame_max, heartbeat });
                self.state = State::Tuning(applicant);
            }
            Err(LoginFailure::Unserved(reason)) => {
                return Err(Fault::new(ReplyCode::ConnectionForced, reason));
            }
            Err(LoginFailure::Refused { error, is_name }) => {
                let Applicant { login, mechanism, client_properties } = *applicant;
                let is_named = is_name || self.cx.gateway.config().logs_unknown_users;
                let user = if is_named { &login.credentials().user } else { "(unknown)" };
                warn!(peer = %self.cx.endpoints.peer, user, "login refused: {error}");
                if has_capability(client_properties.as_table(), "authentication_failure_close") {
                    let text = format_args!(
                        "Login was refused using authentication mechanism {mechanism}. For details see the broker logfile."
                    );
                    return Err(Fault::new(ReplyCode::AccessRefused, text));
                }
            }
        }
        Ok(())
    }

    fn tune(&mut self, tuning: Tuning) {
        let config = self.cx.gateway.config();
        let bounds = [
            ("frame_max", tuning.frame_bytes_max, FRAME_BYTES_MIN, config.frame_bytes_max),
            ("channel_max", tuning.channel_count_max.into(), 1, config.channel_count_max.into()),
        ];
        if let Some((name, value, min, max)) =
            bounds.into_iter().find(|&(_, value, min, max)| !(min..=max).contains(&value))
        {
            return self.hang_up(format_args!(
                "negotiated {name} = {value} is not between {min} and {max}"
            ));
        }
        (self.cx.tuning, self.state) = (tuning, State::Opening(self.take_applicant()));
    }
}

impl Applicant {
    fn poll_open(&mut self, cx: &Context, vhost: &str) -> Poll<Result<Open, Fault>> {
        let profile = || Profile {
            endpoints: cx.endpoints.clone(),
            mechanism: self.mechanism.into(),
            client_properties: self.client_properties.clone(),
            tuning: cx.tuning,
            traffic: cx.traffic.clone(),
        };
        let client = ready!(self.login.poll_open(vhost, profile))?;
        let user = &self.login.credentials().user;
        debug!(peer = %cx.endpoints.peer, ?user, ?vhost, "a connection is open");
        let renewal = self.login.credentials().pass().and_then(|pass| Renewal::of(pass));
        Poll::Ready(Ok(Open::new(
            client,
            Channels::new(self.client_properties.as_table()),
            renewal,
        )))
    }
}
