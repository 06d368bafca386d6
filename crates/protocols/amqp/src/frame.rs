use crate::DecodeError;
use crate::wire::long_len;

/// What a client sends first, and what a server answers to any other greeting
pub const PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x00\x00\x09\x01";
/// The last octet of every frame
pub const FRAME_END: u8 = 0xCE;
/// What a frame adds to its payload
pub const FRAME_OVERHEAD_BYTES: usize = HEAD_BYTES + 1;
/// A whole heartbeat frame
pub const HEARTBEAT: [u8; 8] = [FrameKind::Heartbeat as u8, 0, 0, 0, 0, 0, 0, FRAME_END];

const HEAD_BYTES: usize = 7;

/// What a frame's payload is
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    /// A [`Method`](crate::Method)
    Method = 1,
    /// A [`ContentHeader`](crate::ContentHeader)
    Header = 2,
    /// A piece of a message's body
    Body = 3,
    /// Nothing but a sign of life
    Heartbeat = 8,
}

impl FrameKind {
    /// Appends what precedes a payload of `len` bytes, which [`FRAME_END`] must then follow
    #[inline]
    pub fn encode_head(self, channel: u16, len: usize, out: &mut Vec<u8>) {
        let ([c0, c1], [l0, l1, l2, l3]) = (channel.to_be_bytes(), long_len(len));
        out.extend_from_slice(&[self as u8, c0, c1, l0, l1, l2, l3]);
    }

    /// Starts a frame of unknown length, and returns where its payload begins
    #[inline]
    pub(crate) fn begin(self, channel: u16, out: &mut Vec<u8>) -> usize {
        self.encode_head(channel, 0, out);
        out.len()
    }

    #[inline]
    pub(crate) fn end(payload_start: usize, out: &mut Vec<u8>) {
        let len = long_len(out.len() - payload_start);
        out[payload_start - len.len()..payload_start].copy_from_slice(&len);
        out.push(FRAME_END);
    }
}

/// One frame, borrowed from the buffer that it arrived in
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// How to read the payload
    pub kind: FrameKind,
    /// Zero for the connection itself
    pub channel: u16,
    /// The bytes between the frame's head and its end marker
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Decodes the frame at the start of `input`, or returns `None` if more bytes are needed
    ///
    /// A wrong type or size is refused from the first seven bytes. As in RabbitMQ, `frame_max`
    /// bounds the payload alone, since some clients forget to count the overhead.
    #[inline]
    pub fn decode(input: &'a [u8], frame_max: u32) -> Result<Option<Self>, DecodeError> {
        let Some((&[kind, c0, c1, size @ ..], rest)) = input.split_first_chunk::<HEAD_BYTES>()
        else {
            return Ok(None);
        };
        let kind = match kind {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            other => return Err(DecodeError::UnknownFrameKind(other)),
        };
        let size = u32::from_be_bytes(size);
        if size > frame_max {
            return Err(DecodeError::FrameTooLarge { size, max: frame_max });
        }
        match rest.split_at_checked(size as usize) {
            Some((payload, [FRAME_END, ..])) => {
                Ok(Some(Self { kind, channel: u16::from_be_bytes([c0, c1]), payload }))
            }
            Some((_, [end, ..])) => Err(DecodeError::BadFrameEnd(*end)),
            _ => Ok(None),
        }
    }

    /// How many bytes of the input this frame took
    #[inline]
    pub fn wire_len(&self) -> usize {
        self.payload.len() + FRAME_OVERHEAD_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partial_frame_asks_for_more() {
        let wire = [3, 0, 9, 0, 0, 0, 2, b'h', b'i', FRAME_END];
        for len in 0..wire.len() {
            assert_eq!(Frame::decode(&wire[..len], 8192), Ok(None));
        }
        let frame = Frame { kind: FrameKind::Body, channel: 9, payload: b"hi" };
        assert_eq!(Frame::decode(&wire, 8192), Ok(Some(frame)));
    }

    #[test]
    fn a_bad_head_is_refused_before_its_payload_arrives() {
        assert_eq!(
            Frame::decode(&[1, 0, 0, 0, 0, 0x20, 1], 8192),
            Err(DecodeError::FrameTooLarge { size: 8193, max: 8192 })
        );
        assert_eq!(
            Frame::decode(&[9, 0, 0, 0, 0, 0, 4], 8192),
            Err(DecodeError::UnknownFrameKind(9))
        );
    }

    #[test]
    fn a_wrong_end_marker_is_refused() {
        assert_eq!(
            Frame::decode(&[8, 0, 0, 0, 0, 0, 0, 0], 8192),
            Err(DecodeError::BadFrameEnd(0))
        );
    }
}
