//! From the protocol header to an open vhost.

use std::sync::Arc;

use arneb_amqp::{Method, PROTOCOL_HEADER, ReplyCode, Table, TableBuf, Value};
use arneb_auth::{LoginError, User};
use arneb_engine::identity::{IMPLEMENTATION, IMPLEMENTATION_VERSION, PRODUCT, PRODUCT_VERSION};
use arneb_engine::{Profile, Tuning};
use arneb_net::Endpoints;
use tracing::{debug, warn};

use super::channels::Channels;
use super::fault::Fault;
use super::open::Open;
use super::{Context, Session, State};

/// The limit before tuning, and the least that a client may ask for
pub(super) const FRAME_BYTES_MIN: u32 = 8192;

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

/// What is known of a client that has logged in
pub(super) struct Login {
    user: Arc<User>,
    mechanism: &'static str,
    client_properties: TableBuf,
}

/// Whether a client says that it understands an extension
pub(super) fn has_capability(client_properties: Table<'_>, name: &str) -> bool {
    matches!(client_properties.get("capabilities"), Some(Value::Table(all)) if all.get(name) == Some(Value::Bool(true)))
}

/// What shows that a client is who it says
enum Proof<'a> {
    Password(&'a [u8]),
    Certificate,
}

/// The mechanism's name, the user's and the proof
fn credentials<'a>(
    mechanism: &str,
    response: &'a [u8],
    endpoints: &'a Endpoints,
) -> Option<(&'static str, &'a [u8], Proof<'a>)> {
    match mechanism {
        "PLAIN" => {
            let mut fields = response.splitn(3, |&byte| byte == 0).skip(1);
            Some(("PLAIN", fields.next()?, Proof::Password(fields.next()?)))
        }
        "AMQPLAIN" => match Table::decode(response)
            .ok()
            .map(|table| (table.get("LOGIN"), table.get("PASSWORD")))?
        {
            (Some(Value::String(name)), Some(Value::String(password))) => {
                Some(("AMQPLAIN", name, Proof::Password(password)))
            }
            _ => None,
        },
        "ANONYMOUS" => Some(("ANONYMOUS", b"guest", Proof::Password(b"guest"))),
        "EXTERNAL" => {
            Some(("EXTERNAL", endpoints.certified_user()?.as_bytes(), Proof::Certificate))
        }
        _ => None,
    }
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
        let cluster_name = self.cx.engine.cluster_name();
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
        let mechanisms: &[u8] = match self.cx.endpoints.certified_user() {
            Some(_) => b"PLAIN AMQPLAIN ANONYMOUS EXTERNAL",
            None => b"PLAIN AMQPLAIN ANONYMOUS",
        };
        let start = Method::ConnectionStart {
            version_major: 0,
            version_minor: 9,
            server_properties: properties.as_table(),
            mechanisms,
            locales: b"en_US",
        };
        self.cx.outbox.method(0, start);
        self.state = State::Starting;
    }

    pub(super) fn handle_handshake(&mut self, method: Method<'_>) -> Result<(), Fault> {
        match (std::mem::replace(&mut self.state, State::Closed), method) {
            (
                State::Starting,
                Method::ConnectionStartOk { client_properties, mechanism, response, .. },
            ) => {
                self.log_in(client_properties, mechanism, response)?;
            }
            (
                State::Tuning(login),
                Method::ConnectionTuneOk { channel_max, frame_max, heartbeat },
            ) => {
                self.tune(
                    login,
                    Tuning {
                        channel_count_max: channel_max,
                        frame_bytes_max: frame_max,
                        heartbeat_seconds: heartbeat,
                    },
                )?;
            }
            (State::Opening(login), Method::ConnectionOpen { vhost }) => {
                let open = open_vhost(&self.cx, *login, vhost)
                    .map_err(|fault| fault.caused_by(method.id()))?;
                self.cx.outbox.method(0, Method::ConnectionOpenOk);
                self.state = State::Open(Box::new(open));
            }
            _ => {
                let fault = Fault::new(
                    ReplyCode::CommandInvalid,
                    format_args!("unexpected {} in the handshake", method.name()),
                );
                return Err(fault.caused_by(method.id()));
            }
        }
        Ok(())
    }

    fn log_in(
        &mut self,
        client_properties: Table<'_>,
        mechanism: &str,
        response: &[u8],
    ) -> Result<(), Fault> {
        let Some((mechanism, name, proof)) = credentials(mechanism, response, &self.cx.endpoints)
        else {
            self.hang_up(format_args!(
                "its login by {mechanism:?} is malformed, or that mechanism is not offered"
            ));
            return Ok(());
        };
        let name = String::from_utf8_lossy(name);
        let (engine, peer) = (&self.cx.engine, self.cx.endpoints.peer);
        let user = match proof {
            Proof::Password(password) => engine.log_in(&name, password, peer.ip()),
            Proof::Certificate => {
                let user = engine.directory().user(&name).cloned();
                let user = user.ok_or(LoginError::BadCredentials);
                user.and_then(|user| engine.check_origin(&name, peer.ip()).map(|()| user))
            }
        };
        match user {
            Ok(user) => {
                let config = engine.config();
                let (channel_max, frame_max) = (config.channel_count_max, config.frame_bytes_max);
                self.cx.outbox.method(
                    0,
                    Method::ConnectionTune {
                        channel_max,
                        frame_max,
                        heartbeat: config.heartbeat_seconds,
                    },
                );
                self.state = State::Tuning(Box::new(Login {
                    user,
                    mechanism,
                    client_properties: client_properties.into(),
                }));
            }
            Err(error) => {
                // A name that is no user's may be a password in the wrong field.
                let is_name =
                    matches!(proof, Proof::Certificate) || engine.directory().user(&name).is_some();
                let user = if is_name { &name } else { "(unknown)" };
                warn!(%peer, user, "login refused: {error}");
                if has_capability(client_properties, "authentication_failure_close") {
                    let text = format_args!(
                        "Login was refused using authentication mechanism {mechanism}. For details see the broker logfile."
                    );
                    return Err(Fault::new(ReplyCode::AccessRefused, text));
                }
            }
        }
        Ok(())
    }

    fn tune(&mut self, login: Box<Login>, tuning: Tuning) -> Result<(), Fault> {
        let config = self.cx.engine.config();
        let bounds = [
            ("frame_max", tuning.frame_bytes_max, FRAME_BYTES_MIN, config.frame_bytes_max),
            ("channel_max", tuning.channel_count_max.into(), 1, config.channel_count_max.into()),
        ];
        if let Some((name, value, min, max)) =
            bounds.into_iter().find(|&(_, value, min, max)| !(min..=max).contains(&value))
        {
            self.hang_up(format_args!(
                "negotiated {name} = {value} is not between {min} and {max}"
            ));
            return Ok(());
        }
        (self.cx.tuning, self.state) = (tuning, State::Opening(login));
        Ok(())
    }
}

fn open_vhost(cx: &Context, login: Login, vhost: &str) -> Result<Open, Fault> {
    let Login { user, mechanism, client_properties } = login;
    let channels = Channels::new(client_properties.as_table());
    let (endpoints, traffic) = (cx.endpoints.clone(), cx.traffic.clone());
    let profile = Profile { endpoints, mechanism, client_properties, tuning: cx.tuning, traffic };
    let client = cx.engine.open(&user, vhost, profile, cx.task.clone())?;
    debug!(peer = %cx.endpoints.peer, user = ?user.name, ?vhost, "a connection is open");
    Ok(Open::new(client, channels))
}
