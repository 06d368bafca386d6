use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use arneb_amqp::{ContentHeader, Frame, FrameKind, Method, PROTOCOL_HEADER, Value};

use crate::{Reply, table};

/// Only a test that is failing waits this long
const PATIENCE: Duration = Duration::from_secs(30);

/// What a client says and asks for in its handshake
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the fields are those of the handshake's methods")]
pub struct Login<'a> {
    pub mechanism: &'a str,
    pub user: &'a str,
    pub password: &'a str,
    pub vhost: &'a str,
    pub channel_max: u16,
    pub frame_max: u32,
    pub heartbeat: u16,
}

impl Default for Login<'_> {
    fn default() -> Self {
        let (user, password) = ("guest", "guest");
        Self {
            mechanism: "PLAIN",
            user,
            password,
            vhost: "/",
            channel_max: 2047,
            frame_max: 128 << 10,
            heartbeat: 0,
        }
    }
}

/// Why there was no reply
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The broker closed a channel, or with channel zero the connection
    #[error("channel {channel} closed with {code}: {text}")]
    #[expect(missing_docs, reason = "the fields are those of the close")]
    Closed { channel: u16, code: u16, text: String },
    /// The stream ended or failed
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// One connection
pub struct Client<S = TcpStream> {
    /// For bytes that no method would make
    pub stream: S,
    /// Where requests go
    pub channel: u16,
    /// The heartbeats that have arrived
    pub heartbeat_count: u32,
    pub(crate) frame_max: u32,
    input: Vec<u8>,
    input_start: usize,
    /// What arrived unasked while a reply was awaited
    pub(crate) events: VecDeque<Reply>,
}

impl Client {
    /// Connects as guest, with channel 1 open
    pub fn connect(address: SocketAddr) -> Self {
        Self::connect_as(address, Login::default()).expect("guest can log in")
    }

    /// Connects, with channel 1 open
    pub fn connect_as(address: SocketAddr, login: Login<'_>) -> Result<Self, Failure> {
        Self::bare(address)?.log_in(login)
    }

    /// Connects, and sends nothing
    pub fn bare(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self::new(stream))
    }
}

impl<S: Read + Write> Client<S> {
    /// A client that has sent nothing yet
    pub fn new(stream: S) -> Self {
        Self {
            stream,
            channel: 0,
            heartbeat_count: 0,
            frame_max: 8192,
            input: Vec::new(),
            input_start: 0,
            events: VecDeque::new(),
        }
    }

    /// Sends the protocol header, and returns `connection.start`
    pub fn greet(&mut self) -> Result<Reply, Failure> {
        self.stream.write_all(&PROTOCOL_HEADER)?;
        self.read()
    }

    /// Goes through the handshake, and opens channel 1
    pub fn log_in(mut self, login: Login<'_>) -> Result<Self, Failure> {
        let Login { mechanism, user, password, vhost, channel_max, frame_max, heartbeat } = login;
        self.greet()?;
        let capabilities =
            ["authentication_failure_close", "connection.blocked", "consumer_cancel_notify"];
        let capabilities = table(&capabilities.map(|name| (name, Value::Bool(true))));
        let properties = table(&[("capabilities", Value::Table(capabilities.as_table()))]);
        let response = match mechanism {
            "AMQPLAIN" => table(&[("LOGIN", user.into()), ("PASSWORD", password.into())])
                .as_table()
                .as_bytes()
                .to_vec(),
            _ => format!("\0{user}\0{password}").into_bytes(),
        };
        self.call(Method::ConnectionStartOk {
            client_properties: properties.as_table(),
            mechanism,
            response: &response,
            locale: "en_US",
        })?;
        self.send(Method::ConnectionTuneOk { channel_max, frame_max, heartbeat })?;
        self.frame_max = frame_max;
        self.call(Method::ConnectionOpen { vhost })?;
        self.open_channel(1)?;
        Ok(self)
    }

    /// Opens a channel, and sends requests there from now on
    pub fn open_channel(&mut self, number: u16) -> Result<(), Failure> {
        self.channel = number;
        self.call(Method::ChannelOpen).map(drop)
    }

    /// Sends a method, and waits for nothing
    pub fn send(&mut self, method: Method<'_>) -> io::Result<()> {
        let mut out = Vec::new();
        method.encode_frame(self.channel, &mut out);
        self.stream.write_all(&out)
    }

    /// Sends a method, and returns its reply
    pub fn call(&mut self, method: Method<'_>) -> Result<Reply, Failure> {
        self.send(method)?;
        loop {
            match self.read()? {
                event if event.is_unasked() => self.events.push_back(event),
                reply => return Ok(reply),
            }
        }
    }

    /// The next delivery, confirm, return or notice
    pub fn event(&mut self) -> Result<Reply, Failure> {
        self.events.pop_front().map_or_else(|| self.read(), Ok)
    }

    /// Waits for the broker to close something, and returns the channel, the code and the text
    pub fn closing(&mut self) -> (u16, u16, String) {
        loop {
            match self.event() {
                Err(Failure::Closed { channel, code, text }) => return (channel, code, text),
                Err(Failure::Io(error)) => panic!("the stream ended with no close: {error}"),
                Ok(_) => {}
            }
        }
    }

    /// Reads the next method with its content, and answers a close
    fn read(&mut self) -> Result<Reply, Failure> {
        let (channel, payload) = self.read_frame()?;
        let mut reply = Reply { channel, payload, ..Reply::default() };
        let (code, text, answer) = match reply.method() {
            Method::ConnectionClose { code, text, .. } => (code, text, Method::ConnectionCloseOk),
            Method::ChannelClose { code, text, .. } => (code, text, Method::ChannelCloseOk),
            Method::BasicDeliver { .. }
            | Method::BasicGetOk { .. }
            | Method::BasicReturn { .. } => {
                let (_, header) = self.read_frame()?;
                let header = ContentHeader::decode(&header).expect("a header follows");
                reply.properties = header.properties.into();
                while (reply.body.len() as u64) < header.body_len {
                    reply.body.extend(self.read_frame()?.1);
                }
                return Ok(reply);
            }
            _ => return Ok(reply),
        };
        let mut out = Vec::new();
        answer.encode_frame(channel, &mut out);
        // The broker need not wait for it.
        _ = self.stream.write_all(&out);
        Err(Failure::Closed { channel, code, text: String::from_utf8_lossy(text).into() })
    }

    fn read_frame(&mut self) -> io::Result<(u16, Vec<u8>)> {
        loop {
            // Strictly: the limit is on the whole frame.
            let payload_max = self.frame_max.saturating_sub(8).max(4096);
            match Frame::decode(&self.input[self.input_start..], payload_max)
                .map_err(io::Error::other)?
            {
                Some(frame) => {
                    self.input_start += frame.wire_len();
                    match frame.kind {
                        FrameKind::Heartbeat => self.heartbeat_count += 1,
                        _ => return Ok((frame.channel, frame.payload.into())),
                    }
                }
                None => {
                    self.input.drain(..std::mem::take(&mut self.input_start));
                    let mut buffer = [0; 16 << 10];
                    match self.stream.read(&mut buffer)? {
                        0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                        len => self.input.extend_from_slice(&buffer[..len]),
                    }
                }
            }
        }
    }
}
