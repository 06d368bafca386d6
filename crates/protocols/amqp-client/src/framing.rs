//! From bytes to frames, and from frames to whole messages.
//!
//! A client needs none of this. It is public for whoever plays a broker, as a test double does.

use std::collections::HashMap;

use arneb_amqp::{ContentHeader, Frame, FrameKind};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::Fault;

/// The largest frame that is negotiated
pub(crate) const FRAME_BYTES_MAX: u32 = 128 << 10;
/// The largest body that RabbitMQ can be configured to take
const BODY_BYTES_MAX: u64 = 512 << 20;
const READ_BYTES: usize = 64 << 10;

/// Holds what was read and not yet cut into frames
#[derive(Default)]
pub struct FrameReader {
    buffer: Vec<u8>,
    /// How much of the buffer's start has been handed out as frames
    taken: usize,
}

impl FrameReader {
    /// Reads once from the stream. Cancel safe.
    pub async fn fill(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> Result<(), Fault> {
        self.buffer.drain(..std::mem::take(&mut self.taken));
        self.buffer.reserve(READ_BYTES);
        match stream.read_buf(&mut self.buffer).await? {
            0 => Err(Fault::lost("the broker closed the connection")),
            _ => Ok(()),
        }
    }

    /// Returns the next frame, if all of it has been read
    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>, Fault> {
        let frame = Frame::decode(&self.buffer[self.taken..], FRAME_BYTES_MAX)?;
        self.taken += frame.map_or(0, |frame| frame.wire_len());
        Ok(frame)
    }
}

/// What follows a method that carries a message
#[derive(Default)]
pub struct Content {
    /// As on the wire
    pub properties: Vec<u8>,
    /// Joined from its frames
    pub body: Vec<u8>,
}

/// Joins each channel's header and body frames to the method, a `T`, that announced them
pub struct Assembler<T>(HashMap<u16, Partial<T>>);

struct Partial<T> {
    method: T,
    content: Content,
    /// Known once the header frame has come
    body_len: Option<usize>,
}

impl<T> Default for Assembler<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> Assembler<T> {
    /// Takes a method that announces a message. The last one on its channel must be whole
    pub fn begin(&mut self, channel: u16, method: T) -> Result<(), Fault> {
        let partial = Partial { method, content: Content::default(), body_len: None };
        self.0.insert(channel, partial).map_or(Ok(()), |_unfinished| Err(malformed()))
    }

    /// Takes a header or body frame, and returns the message if that completes it
    pub fn push(&mut self, frame: Frame<'_>) -> Result<Option<(T, Content)>, Fault> {
        let partial = self.0.get_mut(&frame.channel).ok_or_else(malformed)?;
        let Content { properties, body } = &mut partial.content;
        match (frame.kind, partial.body_len) {
            (FrameKind::Header, None) => {
                let header = ContentHeader::decode(frame.payload)?;
                if header.body_len > BODY_BYTES_MAX {
                    return Err(malformed());
                }
                partial.body_len = Some(header.body_len as usize);
                properties.extend_from_slice(header.properties);
            }
            (FrameKind::Body, Some(len)) if body.len() + frame.payload.len() <= len => {
                body.extend_from_slice(frame.payload);
            }
            _ => return Err(malformed()),
        }
        if partial.body_len != Some(body.len()) {
            return Ok(None);
        }
        Ok(self.0.remove(&frame.channel).map(|whole| (whole.method, whole.content)))
    }
}

fn malformed() -> Fault {
    Fault::lost("the peer sent a malformed message")
}
