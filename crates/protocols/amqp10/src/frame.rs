//! Frames: a size, a type, a channel, a performative and a payload.

use arneb_amqp::Reader;

use crate::descriptor::SASL_MECHANISMS;
use crate::{Descriptor, Error, Fields, Items, Value};

/// What each side sends before the login
pub const SASL_HEADER: [u8; 8] = *b"AMQP\x03\x01\x00\x00";
/// What each side sends after it
pub const AMQP_HEADER: [u8; 8] = *b"AMQP\x00\x01\x00\x00";
/// A heartbeat
pub const EMPTY_FRAME: [u8; 8] = [0, 0, 0, 8, 2, 0, 0, 0];

/// One frame, of AMQP or of SASL
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame<'a> {
    /// The session
    pub channel: u16,
    /// The performative's descriptor; `None` for a heartbeat
    pub code: Option<u64>,
    /// The performative's fields, which are not checked yet
    pub fields: Items<'a>,
    /// What follows them
    pub payload: &'a [u8],
    /// Of all of it
    pub len: usize,
}

impl<'a> Frame<'a> {
    /// The frame at the start of `input`, or `None` if that is not whole
    #[inline]
    pub fn decode(input: &'a [u8], len_max: u32) -> Result<Option<Self>, Error> {
        let Some(&[s0, s1, s2, s3, offset, _, c0, c1]) = input.first_chunk() else {
            return Ok(None);
        };
        let (len, start) = (u32::from_be_bytes([s0, s1, s2, s3]), usize::from(offset) * 4);
        if len > len_max {
            return Err(Error::FrameTooLarge { len, max: len_max });
        } else if start < 8 || start > len as usize {
            return Err(Error::Malformed("a frame's body begins outside of it"));
        }
        let Some(body) = input.get(start..len as usize) else { return Ok(None) };
        let (frame, mut reader) = (
            Self { channel: u16::from_be_bytes([c0, c1]), len: len as usize, ..Self::default() },
            Reader::new(body),
        );
        if body.is_empty() {
            return Ok(Some(frame));
        }
        match (
            reader.u8("a performative")?,
            Descriptor::decode(&mut reader)?,
            Value::decode(&mut reader)?,
        ) {
            (0, Descriptor::Code(code), Value::List(fields)) => {
                Ok(Some(Self { code: Some(code), fields, payload: reader.rest(), ..frame }))
            }
            _ => Err(Error::Malformed("a frame does not begin with a performative")),
        }
    }
}

/// Appends a frame up to its payload, of which the caller appends `payload_len` bytes
#[inline(always)]
pub fn put_frame(
    out: &mut Vec<u8>,
    channel: u16,
    code: u64,
    payload_len: usize,
    write: impl FnOnce(&mut Fields<'_>),
) {
    let (start, [c0, c1]) = (out.len(), channel.to_be_bytes());
    out.extend_from_slice(&[0, 0, 0, 0, 2, (code >= SASL_MECHANISMS).into(), c0, c1]);
    write(&mut Fields::described(out, code));
    let len = (out.len() - start + payload_len) as u32;
    out[start..][..4].copy_from_slice(&len.to_be_bytes());
}
