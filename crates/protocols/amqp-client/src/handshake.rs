//! Logging in.

use std::time::Duration;

use arneb_amqp::{FrameKind, Method, PROTOCOL_HEADER, ReplyCode, TableBuf, Value};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use crate::framing::{FRAME_BYTES_MAX, FrameReader};
use crate::{Connection, Driver, Fault};

/// The smallest frame size that the specification lets a broker ask for
const FRAME_BYTES_MIN: u32 = 4096;

/// A SASL mechanism
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    /// A name and a password in a field table, which is what py-amqp sends
    AmqPlain,
    /// A name and a password
    Plain,
    /// The TLS client certificate names the user
    External,
}

impl Mechanism {
    /// Every one
    pub const ALL: [Self; 3] = [Self::AmqPlain, Self::Plain, Self::External];

    /// What AMQP calls it
    pub fn name(self) -> &'static str {
        match self {
            Self::AmqPlain => "AMQPLAIN",
            Self::Plain => "PLAIN",
            Self::External => "EXTERNAL",
        }
    }

    /// The specification has a broker hang up without a word on a mechanism that it did not offer
    fn check_offer(self, offered: &[u8]) -> Result<(), Fault> {
        if offered.split(|&byte| byte == b' ').any(|name| name == self.name().as_bytes()) {
            return Ok(());
        }
        let (ours, theirs) = (self.name(), offered.escape_ascii());
        let text = format!("the login method is {ours}, and the broker offers only {theirs}");
        Err(Fault::Refused { code: ReplyCode::AccessRefused as u16, text })
    }
}

/// Who connects, and to what
pub struct Login<'a> {
    /// How the user is proved
    pub mechanism: Mechanism,
    /// Not sent with [`Mechanism::External`]
    pub user: &'a str,
    /// Likewise
    pub password: &'a str,
    /// The vhost to open
    pub vhost: &'a str,
    /// The library or program that the broker lists as the client
    pub product: &'a str,
    /// What the broker lists this connection as
    pub connection_name: &'a str,
    /// The longest heartbeat timeout to agree to. Zero turns heartbeats off
    pub heartbeat_seconds: u16,
}

/// What both ends agreed on
#[derive(Clone, Copy)]
pub struct Tuning {
    /// The highest number of a channel
    pub channel_max: u16,
    /// The largest frame, in bytes
    pub frame_max: u32,
    /// Zero turns heartbeats off
    pub heartbeat: Duration,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { channel_max: 2047, frame_max: FRAME_BYTES_MAX, heartbeat: Duration::ZERO }
    }
}

/// Logs in on `stream`. It waits for as long as the broker takes, so give it a timeout
pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
    mut stream: S,
    login: &Login<'_>,
) -> Result<(Connection, Driver<S>), Fault> {
    let mut reader = FrameReader::default();
    let (tuning, server_properties) = handshake(&mut stream, &mut reader, login).await?;
    Ok(Driver::new(stream, reader, tuning, server_properties))
}

/// Opens a connection, and also returns the server properties. What follows stays in `reader`
pub(crate) async fn handshake(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    reader: &mut FrameReader,
    login: &Login<'_>,
) -> Result<(Tuning, TableBuf), Fault> {
    let (mut tuning, mut introduction) = (Tuning::default(), TableBuf::default());
    let mut out = PROTOCOL_HEADER.to_vec();
    loop {
        send(stream, &mut out).await?;
        reader.fill(stream).await?;
        while let Some(frame) = reader.next_frame()? {
            if frame.kind == FrameKind::Heartbeat {
                continue;
            }
            match Method::decode(frame.payload)? {
                Method::ConnectionStart { mechanisms, server_properties, .. } => {
                    introduction = server_properties.iter().collect();
                    login.mechanism.check_offer(mechanisms)?;
                    login.encode_start_ok(&mut out);
                }
                Method::ConnectionTune { channel_max, frame_max, heartbeat } => {
                    tuning = login.encode_tune_ok(channel_max, frame_max, heartbeat, &mut out);
                    Method::ConnectionOpen { vhost: login.vhost }.encode_frame(0, &mut out);
                }
                Method::ConnectionOpenOk => return Ok((tuning, introduction)),
                Method::ConnectionClose { code, text, .. } => {
                    let denials = [ReplyCode::AccessRefused as u16, ReplyCode::NotAllowed as u16];
                    let fault = Fault::refused(code, text);
                    Method::ConnectionCloseOk.encode_frame(0, &mut out);
                    // The refusal matters more than whether the broker stays for the answer.
                    _ = send(stream, &mut out).await;
                    return Err(if denials.contains(&code) { fault } else { Fault::lost(fault) });
                }
                other => return Err(Fault::Lost(format!("unexpected {} at login", other.name()))),
            }
        }
    }
}

async fn send(stream: &mut (impl AsyncWrite + Unpin), out: &mut Vec<u8>) -> std::io::Result<()> {
    stream.write_all(&std::mem::take(out)).await?;
    stream.flush().await
}

impl<'a> Login<'a> {
    /// With `PLAIN`, no name for the connection, and a heartbeat timeout of a minute
    pub fn new(user: &'a str, password: &'a str, vhost: &'a str) -> Self {
        let (mechanism, product) = (Mechanism::Plain, env!("CARGO_PKG_NAME"));
        Self {
            mechanism,
            user,
            password,
            vhost,
            product,
            connection_name: "",
            heartbeat_seconds: 60,
        }
    }

    fn encode_start_ok(&self, out: &mut Vec<u8>) {
        let mut capabilities = TableBuf::default();
        for name in ["authentication_failure_close", "connection.blocked", "consumer_cancel_notify"]
        {
            capabilities.push(name, Value::Bool(true));
        }
        let mut properties = TableBuf::default();
        properties.push("product", Value::String(self.product.as_bytes()));
        properties.push("version", Value::String(env!("CARGO_PKG_VERSION").as_bytes()));
        properties.push("connection_name", Value::String(self.connection_name.as_bytes()));
        properties.push("capabilities", Value::Table(capabilities.as_table()));

        let response = match self.mechanism {
            Mechanism::AmqPlain => {
                let mut table = TableBuf::default();
                table.push("LOGIN", Value::String(self.user.as_bytes()));
                table.push("PASSWORD", Value::String(self.password.as_bytes()));
                table.as_table().as_bytes().to_vec()
            }
            Mechanism::Plain => format!("\0{}\0{}", self.user, self.password).into(),
            Mechanism::External => Vec::new(),
        };
        let client_properties = properties.as_table();
        Method::ConnectionStartOk {
            client_properties,
            mechanism: self.mechanism.name(),
            response: &response,
            locale: "en_US",
        }
        .encode_frame(0, out);
    }

    fn encode_tune_ok(
        &self,
        channel_max: u16,
        frame_max: u32,
        heartbeat: u16,
        out: &mut Vec<u8>,
    ) -> Tuning {
        // Zero is the broker's way of saying "no limit".
        let ours = Tuning::default();
        let channel_max = if channel_max == 0 { ours.channel_max } else { channel_max };
        let frame_max = if frame_max == 0 { ours.frame_max } else { frame_max };
        let frame_max = frame_max.clamp(FRAME_BYTES_MIN, FRAME_BYTES_MAX);
        // As in py-amqp: the shorter of the two, and only the client can turn heartbeats off.
        let heartbeat =
            self.heartbeat_seconds.min(if heartbeat == 0 { u16::MAX } else { heartbeat });
        Method::ConnectionTuneOk { channel_max, frame_max, heartbeat }.encode_frame(0, out);
        Tuning { channel_max, frame_max, heartbeat: Duration::from_secs(heartbeat.into()) }
    }
}
