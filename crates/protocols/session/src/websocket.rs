//! A WebSocket as a stream of bytes.
//!
//! `tungstenite` does the handshake and the frames' headers. Its own stream would gather each
//! message whole, before any login and outside the broker's memory budget, so payloads pass through here.

use std::io::{self, Cursor, IoSlice};
use std::net::{IpAddr, Ipv4Addr};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use arneb_net::Endpoints;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::tungstenite::handshake::server::{ErrorResponse, Request, Response};
use tokio_tungstenite::tungstenite::http::header::{ORIGIN, SEC_WEBSOCKET_PROTOCOL};
use tokio_tungstenite::tungstenite::http::{HeaderValue, StatusCode, Uri};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Control, Data, OpCode};

const HEADER_BYTES_MAX: usize = 14;
const CONTROL_BYTES_MAX: u64 = 125;
/// How much is framed for one write
const BATCH_BYTES: usize = 64 << 10;
const NORMAL_CLOSURE: [u8; 2] = 1000u16.to_be_bytes();

/// What a WebSocket listener speaks
#[derive(Clone, Debug)]
pub struct Subprotocol {
    /// The path of its URL
    pub path: String,
    /// The names by which a client may ask for it, the preferred one first
    pub names: &'static [&'static str],
    /// Whether a message that is UTF-8 is sent as text
    pub prefers_text: bool,
}

/// Reads the payloads of the client's messages, and writes each slice as a message of its own
pub struct WebSocket<S> {
    socket: S,
    prefers_text: bool,
    /// What has come of the next frame's header
    header: Vec<u8>,
    frame: Option<Frame>,
    /// The payload of the last ping, until it is answered
    ping: Vec<u8>,
    is_pong_due: bool,
    has_peer_closed: bool,
    /// Whole frames, which are on their way from `written_len` on
    output: Vec<u8>,
    written_len: usize,
    /// Whether the last slice was framed only in part
    is_continuing: bool,
    has_closed: bool,
}

/// A frame whose payload is arriving
struct Frame {
    opcode: OpCode,
    /// Turned so that its first byte is for the payload's next
    mask: [u8; 4],
    left_len: u64,
}

/// Whether a browser's page is from this machine. Other clients send no `Origin`, or their target's
fn is_local(origin: &HeaderValue) -> bool {
    let uri = Uri::try_from(origin.as_bytes()).ok();
    let host = uri.as_ref().and_then(Uri::host).unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

pub(crate) async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
    socket: S,
    subprotocol: &Subprotocol,
    endpoints: &mut Endpoints,
) -> Result<WebSocket<S>, String> {
    let answer = |request: &Request, mut response: Response| {
        if request.uri().path() != subprotocol.path {
            let mut refusal = ErrorResponse::new(None);
            *refusal.status_mut() = StatusCode::NOT_FOUND;
            return Err(refusal);
        }
        // Or any site that is open in a browser here could log in as `guest`.
        if !request.headers().get_all(ORIGIN).iter().all(is_local) {
            endpoints.origin = Ipv4Addr::UNSPECIFIED.into();
        }
        let offers = request.headers().get_all(SEC_WEBSOCKET_PROTOCOL);
        let offered =
            || offers.iter().filter_map(|it| it.to_str().ok()).flat_map(|it| it.split(','));
        if let Some(name) = subprotocol.names.iter().find(|&&it| offered().any(|o| o.trim() == it))
        {
            response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(name));
        }
        Ok(response)
    };
    let config = WebSocketConfig::default().read_buffer_size(0);
    let accepted = tokio_tungstenite::accept_hdr_async_with_config(socket, answer, Some(config));
    let accepted = accepted.await.map_err(|error| format!("no WebSocket was opened: {error}"))?;
    Ok(WebSocket::new(accepted.into_inner(), subprotocol.prefers_text))
}

fn malformed(what: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.to_string())
}

impl<S> WebSocket<S> {
    /// On a socket whose handshake is over
    pub fn new(socket: S, prefers_text: bool) -> Self {
        Self {
            socket,
            prefers_text,
            header: Vec::new(),
            frame: None,
            ping: Vec::new(),
            is_pong_due: false,
            has_peer_closed: false,
            output: Vec::new(),
            written_len: 0,
            is_continuing: false,
            has_closed: false,
        }
    }

    /// Leaves at the start of `bytes` the payload that is in them, and returns its length
    fn unframe(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let (mut at, mut payload_len) = (0, 0);
        while !self.has_peer_closed {
            let Some(frame) = &mut self.frame else {
                match self.take_header(&bytes[at..])? {
                    Some(len) => at += len,
                    None => break,
                }
                continue;
            };
            let len = frame.left_len.min((bytes.len() - at) as u64) as usize;
            let (piece, mask) = (&mut bytes[at..at + len], frame.mask);
            piece.iter_mut().enumerate().for_each(|(index, byte)| *byte ^= mask[index % 4]);
            frame.mask.rotate_left(len % 4);
            frame.left_len -= len as u64;
            match frame.opcode {
                OpCode::Control(Control::Ping) => self.ping.extend_from_slice(piece),
                OpCode::Control(_) => {}
                OpCode::Data(_) => {
                    bytes.copy_within(at..at + len, payload_len);
                    payload_len += len;
                }
            }
            at += len;
            let Some(frame) = self.frame.take_if(|frame| frame.left_len == 0) else { break };
            self.is_pong_due |= frame.opcode == OpCode::Control(Control::Ping);
            self.has_peer_closed = frame.opcode == OpCode::Control(Control::Close);
        }
        Ok(payload_len)
    }

    /// Returns how many of `bytes` have completed a header, or `None` if all do not
    fn take_header(&mut self, bytes: &[u8]) -> io::Result<Option<usize>> {
        let known_len = self.header.len();
        self.header.extend(bytes.iter().take(HEADER_BYTES_MAX - known_len));
        let mut cursor = Cursor::new(&self.header);
        let Some((header, left_len)) = FrameHeader::parse(&mut cursor).map_err(malformed)? else {
            return Ok(None);
        };
        let len = cursor.position() as usize - known_len;
        self.header.clear();
        let FrameHeader { is_final, rsv1, rsv2, rsv3, opcode, mask } = header;
        let is_bad_control =
            matches!(opcode, OpCode::Control(_)) && (!is_final || left_len > CONTROL_BYTES_MAX);
        let mask = mask.filter(|_| !(rsv1 || rsv2 || rsv3 || is_bad_control));
        let mask = mask.ok_or_else(|| malformed("a WebSocket frame is unmasked or malformed"))?;
        if opcode == OpCode::Control(Control::Ping) {
            (self.ping, self.is_pong_due) = (Vec::new(), false);
        }
        self.frame = Some(Frame { opcode, mask, left_len });
        Ok(Some(len))
    }

    fn push_frame(&mut self, opcode: OpCode, is_final: bool, payload: &[u8]) {
        let header = FrameHeader { is_final, opcode, ..FrameHeader::default() };
        header.format(payload.len() as u64, &mut self.output).expect("a vector takes any bytes");
        self.output.extend_from_slice(payload);
    }
}

impl<S: AsyncWrite + Unpin> WebSocket<S> {
    fn poll_output(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.written_len < self.output.len() {
            let rest = &self.output[self.written_len..];
            match ready!(Pin::new(&mut self.socket).poll_write(cx, rest))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                len => self.written_len += len,
            }
        }
        (self.output, self.written_len) = (Vec::new(), 0);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for WebSocket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        if self.has_peer_closed {
            return Poll::Ready(Ok(()));
        }
        ready!(Pin::new(&mut self.socket).poll_read(cx, buffer))?;
        let has_ended = buffer.filled().len() == start;
        let len = self.unframe(&mut buffer.filled_mut()[start..])?;
        buffer.set_filled(start + len);
        if len > 0 || has_ended || self.has_peer_closed {
            return Poll::Ready(Ok(()));
        }
        // An empty read would mean the end, and a loop here would let pings keep the thread.
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for WebSocket<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    /// What is left of a slice that was taken in part must come first in the next call
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_output(cx))?;
        let mut taken_len = 0;
        for slice in slices {
            let kind = match self.is_continuing {
                true => Data::Continue,
                false if self.prefers_text && str::from_utf8(slice).is_ok() => Data::Text,
                false => Data::Binary,
            };
            let piece = &slice[..slice.len().min(BATCH_BYTES)];
            let is_final = piece.len() == slice.len();
            self.push_frame(OpCode::Data(kind), is_final, piece);
            (self.is_continuing, taken_len) = (!is_final, taken_len + piece.len());
            if taken_len >= BATCH_BYTES {
                break;
            }
        }
        Poll::Ready(Ok(taken_len))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_output(cx))?;
        let is_open = !self.has_closed;
        if std::mem::take(&mut self.is_pong_due) && is_open {
            let payload = std::mem::take(&mut self.ping);
            self.push_frame(OpCode::Control(Control::Pong), true, &payload);
        }
        if self.has_peer_closed && is_open {
            self.has_closed = true;
            self.push_frame(OpCode::Control(Control::Close), true, &NORMAL_CLOSURE);
        }
        ready!(self.poll_output(cx))?;
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.has_closed, true) {
            self.push_frame(OpCode::Control(Control::Close), true, &NORMAL_CLOSURE);
        }
        ready!(self.poll_output(cx))?;
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::test_runner::{Config as ProptestConfig, RngSeed};
    use tokio_tungstenite::tungstenite::{self, protocol::Role};

    use super::*;

    fn masked(opcode: OpCode, payload: &[u8]) -> Vec<u8> {
        let (mask, mut bytes) = ([1, 2, 3, 4], Vec::new());
        let header = FrameHeader { opcode, mask: Some(mask), ..FrameHeader::default() };
        header.format(payload.len() as u64, &mut bytes).unwrap();
        bytes.extend(payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask));
        bytes
    }

    #[test]
    fn payloads_come_out_whole_however_the_frames_are_cut() {
        let long = Vec::from_iter((0..=255).cycle().take(301));
        let frames = [
            masked(OpCode::Data(Data::Text), b"one"),
            masked(OpCode::Control(Control::Ping), b"there?"),
            masked(OpCode::Data(Data::Binary), b""),
            masked(OpCode::Data(Data::Binary), &long),
            masked(OpCode::Control(Control::Close), b""),
        ];
        for step in 1..40 {
            let (mut socket, mut payloads) = (WebSocket::new((), true), Vec::new());
            for piece in frames.concat().chunks_mut(step) {
                let len = socket.unframe(piece).unwrap();
                payloads.extend_from_slice(&piece[..len]);
            }
            assert_eq!(payloads, [b"one", &long[..]].concat());
            assert!(socket.has_peer_closed && socket.is_pong_due && socket.ping == b"there?");
        }
        assert!(WebSocket::new((), true).unframe(&mut [0x81, 1, b'x']).is_err(), "it has no mask");
    }

    proptest::proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_tungstenite_writes_is_read(lens in vec(0..70_000usize, 1..4), step in 1..5000usize) {
            let messages = Vec::from_iter(lens.into_iter().map(|len| Vec::from_iter((len..len + (len >> (len % 12))).map(|it| it as u8))));
            let mut client = tungstenite::WebSocket::from_raw_socket(io::Cursor::new(Vec::new()), Role::Client, None);
            messages.iter().for_each(|it| client.send(it.clone().into()).unwrap());
            let (mut socket, mut payloads) = (WebSocket::new((), true), Vec::new());
            for piece in client.get_mut().get_mut().chunks_mut(step) {
                let len = socket.unframe(piece).unwrap();
                payloads.extend_from_slice(&piece[..len]);
            }
            assert!(payloads == messages.concat());
        }
    }

    #[test]
    fn only_a_page_of_this_machine_is_local() {
        let is_local = |origin| is_local(&HeaderValue::from_static(origin));
        assert!(
            ["http://localhost:3000", "https://127.0.0.1", "http://[::1]:80"].map(is_local)
                == [true; 3]
        );
        assert!(["https://localhost.example.org", "null", ""].map(is_local) == [false; 3]);
    }
}
