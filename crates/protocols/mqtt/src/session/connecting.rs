//! `CONNECT`: the login and the vhost.

use std::sync::Arc;
use std::task::{Poll, ready};

use arneb_amqp::TableBuf;
use arneb_core::Will;
use arneb_engine::Tuning;
use arneb_gateway::LoginFailure;
use arneb_session::{Context, Heartbeats, Introduction, Stage, generate_name};

use super::delivering::Outbound;
use super::resuming::{Arrival, will_queue};
use super::{Mqtt, Open, State, reason_string};
use crate::Settings;
use crate::message::{self, Sender};
use crate::packet::{Connect, Fault, Property, Reason, Version, kind, put_packet};

/// The names of a session's queues must stay within 255 bytes
const CLIENT_ID_BYTES_MAX: usize = 233;
/// The engine's limit on a message's time to live, less the time for which a will's queue outlasts that
const WILL_DELAY_SECONDS_MAX: u32 = 315_000_000;

impl Settings {
    /// The expiry that a session gets which asks for this one
    pub(super) fn grant(&self, seconds: u32) -> u32 {
        seconds.min(self.session_seconds_max.unwrap_or(u32::MAX))
    }
}

pub(super) fn refuse(cx: &mut Context, version: Version, fault: &Fault, packet_bytes_max: u32) {
    use Reason::*;
    cx.stage = Stage::Closed;
    let code = match fault.reason {
        // These three are for a `DISCONNECT` alone.
        SessionTakenOver | ServerShuttingDown | AdministrativeAction if version == Version::V5 => {
            ServerUnavailable as u8
        }
        reason if version == Version::V5 => reason as u8,
        UnsupportedVersion => 1,
        ClientIdNotValid => 2,
        BadUserNameOrPassword => 4,
        NotAuthorized | QuotaExceeded => 5,
        // Earlier versions answer a malformed packet with nothing.
        MalformedPacket | ProtocolError | TopicNameInvalid => return,
        _ => 3,
    };
    let properties =
        if version == Version::V5 { reason_string(fault, packet_bytes_max) } else { Vec::new() };
    put_packet(cx.outbox.bytes(), kind::CONNACK, &[&[0, code], &properties]);
}

impl Mqtt {
    /// If this is pending, the packet is offered again
    pub(super) fn connect(&mut self, cx: &mut Context, body: &[u8]) -> Poll<()> {
        let version = Version::of_connect(body).unwrap_or(Version::V311);
        let connect = Connect::decode(body);
        let packet_bytes_max =
            connect.as_ref().ok().and_then(|it| it.properties.number(Property::MaximumPacketSize));
        if let Err(fault) = ready!(
            connect
                .map_or_else(|it| Poll::Ready(Err(it)), |it| self.poll_connect(cx, version, &it))
        ) {
            // The login has been logged.
            if fault.reason != Reason::BadUserNameOrPassword {
                cx.log_close(&fault);
            }
            refuse(cx, version, &fault, packet_bytes_max.unwrap_or(u32::MAX));
        }
        Poll::Ready(())
    }

    fn poll_connect(
        &mut self,
        cx: &mut Context,
        version: Version,
        connect: &Connect<'_>,
    ) -> Poll<Result<(), Fault>> {
        check(version, connect)?;
        let (named_vhost, user) = match connect.user.map(|name| (name, name.rsplit_once(':'))) {
            Some((_, Some((vhost, user)))) => (Some(vhost), Some(user)),
            other => (None, other.map(|(name, _)| name)),
        };
        if let State::New = self.state {
            let applicant = match user {
                Some(user) => {
                    Some(cx.log_in_with(user.as_bytes(), connect.password.unwrap_or_default()))
                }
                None => {
                    cx.log_in_unnamed(self.settings.allows_anonymous && connect.password.is_none())
                }
            };
            let nameless = || Reason::NotAuthorized.because("a client must give a user name");
            self.state = State::LoggingIn(applicant.ok_or_else(nameless)?);
        }
        let State::LoggingIn(applicant) = &mut self.state else { unreachable!("it is not open") };
        ready!(applicant.poll_verdict(cx)).map_err(|failure| match failure {
            LoginFailure::Refused { .. } => {
                Reason::BadUserNameOrPassword.because("the login is refused")
            }
            LoginFailure::Unserved(reason) => Reason::ServerUnavailable.because(reason),
        })?;

        // While the vhost is being opened, this runs more than once, and must come to the same id.
        let client_id = self
            .client_id
            .get_or_insert_with(|| match connect.client_id {
                "" => generate_name("").into(),
                given => given.into(),
            })
            .clone();
        let asked_seconds = match version {
            Version::V5 => connect.properties.number(Property::SessionExpiry).unwrap_or(0),
            _ if connect.clean_start => 0,
            _ => u32::MAX,
        };
        let session_seconds = self.settings.grant(asked_seconds);
        let will = will(connect, &self.settings, &client_id, session_seconds)?;
        let vhost = named_vhost.map_or_else(|| default_vhost(cx, &self.settings), Into::into);
        let introduce =
            || introduce(version, self.is_websocket, &client_id, connect.keep_alive_seconds);
        ready!(applicant.poll_open(cx, &vhost, introduce))?;

        let client_ms = u32::from(connect.keep_alive_seconds) * 1500;
        let arrival = Arrival {
            is_clean: connect.clean_start,
            has_assigned_id: connect.client_id.is_empty(),
            has_other_expiry: session_seconds != asked_seconds,
            heartbeats: Heartbeats { broker_ms: 0, client_ms },
            will,
            ..Arrival::default()
        };
        let open = Open {
            settings: self.settings.clone(),
            version,
            client_id,
            session_seconds,
            arrival: Some(arrival.into()),
            answer: None,
            fault: None,
            subscriptions: Default::default(),
            inbound: Default::default(),
            outbound: Outbound::new(connect.properties, self.settings.prefetch),
        };
        open.begin_arriving(cx);
        self.state = State::Open(open.into());
        Poll::Ready(Ok(()))
    }
}

fn check(version: Version, connect: &Connect<'_>) -> Result<(), Fault> {
    if connect.properties.get(Property::AuthenticationMethod).is_some() {
        Err(Reason::BadAuthenticationMethod.because("only a user name and a password are taken"))
    } else if connect.client_id.len() > CLIENT_ID_BYTES_MAX {
        Err(Reason::ClientIdNotValid
            .because(format_args!("a client id may have {CLIENT_ID_BYTES_MAX} bytes")))
    } else if connect.client_id.is_empty() && !connect.clean_start && version != Version::V5 {
        Err(Reason::ClientIdNotValid.because("a session that is to last needs a client id"))
    } else {
        Ok(())
    }
}

fn will(
    connect: &Connect<'_>,
    settings: &Settings,
    client_id: &str,
    session_seconds: u32,
) -> Result<Option<Will>, Fault> {
    let Some(will) = &connect.will else { return Ok(None) };
    let delay_seconds =
        will.properties.number(Property::WillDelay).unwrap_or(0).min(session_seconds);
    let delay_ms = u64::from(delay_seconds.min(WILL_DELAY_SECONDS_MAX)) * 1000;
    let sender = Sender {
        exchange: &settings.exchange,
        is_will: true,
        is_delayed: delay_ms > 0,
        ..Sender::default()
    };
    let delay = (delay_ms > 0).then(|| (will_queue(client_id), delay_ms));
    Ok(Some(Will { message: message::from_publish(will, sender)?, delay }))
}

/// As in RabbitMQ, global parameters may give one for a certificate's subject or for a port
fn default_vhost(cx: &Context, settings: &Settings) -> String {
    let look_up = |parameter, key: &str| {
        let map: serde_json::Value =
            serde_json::from_str(&cx.gateway.global_parameter(parameter)?).ok()?;
        Some(map.get(key)?.as_str()?.to_owned())
    };
    let certificate = cx.endpoints.tls.as_ref().and_then(|tls| tls.client.as_ref());
    (certificate.and_then(|it| look_up("mqtt_default_vhosts", &it.subject)))
        .or_else(|| look_up("mqtt_port_to_vhost_mapping", &cx.endpoints.local.port().to_string()))
        .or_else(|| settings.vhost.clone())
        .unwrap_or_else(|| cx.config().defaults.vhost.clone())
}

fn introduce(
    version: Version,
    is_websocket: bool,
    client_id: &Arc<str>,
    heartbeat_seconds: u16,
) -> Introduction {
    let name = ["Web MQTT 3.1.0", "Web MQTT 3.1.1", "Web MQTT 5.0"][version as usize];
    Introduction {
        protocol: if is_websocket { name } else { &name["Web ".len()..] },
        client_id: Some(client_id.clone()),
        client_properties: TableBuf::from_iter([("client_id", (**client_id).into())]),
        tuning: Tuning { heartbeat_seconds, ..Tuning::default() },
    }
}
