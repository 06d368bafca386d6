//! `CONNECT`: the version, the login, the vhost and the heartbeats.

use std::task::{Poll, ready};

use arneb_amqp::TableBuf;
use arneb_engine::identity::{PRODUCT, PRODUCT_VERSION};
use arneb_engine::{Request, Tuning};
use arneb_gateway::LoginFailure;
use arneb_session::{Channels, Context, Heartbeats, Introduction, Stage, generate_name};

use super::{Handled, Open, Role, State, Stomp, Version, end_frame};
use crate::error::Error;
use crate::frame::{Frame, Head, parse};

/// As in RabbitMQ
const HEARTBEAT_MS_MIN: u32 = 1000;

impl Version {
    fn agreed_with(frame: &Frame<'_>) -> Result<Self, Error> {
        let accepted = frame.header("accept-version").unwrap_or(b"1.0");
        let is_accepted = |version: &Self| {
            accepted
                .split(|&byte| byte == b',')
                .any(|it| it.trim_ascii() == version.name().as_bytes())
        };
        let version = [Self::V12, Self::V11, Self::V10].into_iter().find(is_accepted);
        version
            .ok_or_else(|| Error::new("Version mismatch", "Supported versions are 1.0,1.1,1.2\n"))
    }

    fn name(self) -> &'static str {
        ["1.0", "1.1", "1.2"][self as usize]
    }

    fn protocol(self, is_websocket: bool) -> &'static str {
        let name = ["Web STOMP 1.0", "Web STOMP 1.1", "Web STOMP 1.2"][self as usize];
        if is_websocket { name } else { &name["Web ".len()..] }
    }
}

/// The intervals in which the client and the broker send, as the broker agrees to them
fn intervals(frame: &Frame<'_>) -> Result<[u32; 2], Error> {
    let Some(text) = frame.header("heart-beat") else { return Ok([0, 0]) };
    let agree = |ms: u32| if ms == 0 { 0 } else { ms.max(HEARTBEAT_MS_MIN) };
    let numbers: Option<Vec<_>> =
        text.split(|&byte| byte == b',').map(|it| parse(it).map(agree)).collect();
    let expected = || Error::bad_header("heart-beat", "two numbers of milliseconds, such as 0,0");
    numbers.and_then(|numbers| numbers.try_into().ok()).ok_or_else(expected)
}

impl Stomp {
    pub(super) fn connect(&mut self, cx: &mut Context, frame: &Frame<'_>) -> Handled {
        self.poll_connect(cx, frame).map_err(Error::closing)
    }

    fn poll_connect(&mut self, cx: &mut Context, frame: &Frame<'_>) -> Handled {
        if !matches!(frame.command, b"CONNECT" | b"STOMP") {
            return Poll::Ready(Err(Error::new(
                "Illegal command",
                "You must log in using CONNECT first",
            )));
        }
        let (version, [client_ms, broker_ms]) = (Version::agreed_with(frame)?, intervals(frame)?);
        let refused = |detail: &dyn std::fmt::Display| Error::new("Bad CONNECT", detail);
        if let State::New = self.state {
            let applicant = match (frame.header("login"), frame.header("passcode")) {
                (Some(user), password) => Some(cx.log_in_with(user, password.unwrap_or_default())),
                (None, _) => cx.log_in_unnamed(true),
            };
            self.state = State::LoggingIn(
                applicant.ok_or_else(|| refused(&"Missing login or passcode header(s)"))?,
            );
        }
        let State::LoggingIn(applicant) = &mut self.state else { unreachable!("it is not open") };
        ready!(applicant.poll_verdict(cx)).map_err(|failure| match failure {
            LoginFailure::Refused { .. } => refused(&"Access refused"),
            LoginFailure::Unserved(reason) => refused(&reason),
        })?;

        let vhost = frame.header("host").map(String::from_utf8_lossy);
        let vhost = vhost.map_or_else(|| cx.config().defaults.vhost.clone(), Into::into);
        let introduce = || Introduction {
            protocol: version.protocol(self.is_websocket),
            client_properties: TableBuf::from_iter([("product", "STOMP client".into())]),
            tuning: Tuning {
                heartbeat_seconds: (client_ms / 1000).try_into().unwrap_or(u16::MAX),
                ..Tuning::default()
            },
            client_id: None,
        };
        ready!(applicant.poll_open(cx, &vhost, introduce)).map_err(|failure| {
            cx.log_close(&failure);
            refused(&format_args!("Virtual host '{vhost:.255}' access denied: {failure}"))
        })?;

        let open = Open::new(cx, version);
        Head::new(cx.outbox.bytes(), "CONNECTED", false)
            .header("server", format!("{PRODUCT}/{PRODUCT_VERSION}"))
            .header("session", &open.session_name)
            .header("heart-beat", format!("{broker_ms},{client_ms}"))
            .header("version", version.name())
            .end();
        end_frame(cx, self.is_websocket);
        cx.stage = Stage::Open(Heartbeats { broker_ms, client_ms: client_ms.saturating_mul(2) });
        self.decoder.has_escapes = version > Version::V10;
        self.decoder.body_bytes_max = cx.config().body_bytes_max as usize;
        self.state = State::Open(open.into());
        Poll::Ready(Ok(()))
    }
}

impl Open {
    fn new(cx: &mut Context, version: Version) -> Self {
        let mut channels = Channels::default();
        let sending_channel = channels.open(cx, Role::Sending).expect("it is the first");
        cx.tell(sending_channel, Request::SelectConfirms);
        Self {
            version,
            session_name: generate_name("session-"),
            channels,
            sending_channel,
            subscriptions: Default::default(),
            transactions: Default::default(),
            declared: Default::default(),
            reply_queues: Default::default(),
            receipts: Default::default(),
            held: Vec::new(),
            committing: None,
            is_disconnecting: false,
        }
    }
}
