//! A publish whose three frames have arrived together, as those of nearly every message do.

use crate::wire::Reader;
use crate::{ContentHeader, Frame, FrameKind, MethodId};

/// A `basic.publish` with its content
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish<'a> {
    /// The channel of all its frames
    pub channel: u16,
    /// Where it is sent
    pub exchange: &'a [u8],
    /// What it is routed by
    pub routing_key: &'a [u8],
    /// Whether it is to be returned if no queue gets it
    pub mandatory: bool,
    /// Not checked yet: the input of [`Properties::decode`](crate::Properties::decode)
    pub properties: &'a [u8],
    /// All of the body
    pub body: &'a [u8],
}

impl<'a> Publish<'a> {
    /// The method's numbers
    pub const ID: MethodId = MethodId { class: 60, method: 40 };

    /// Decodes a method, a header and one body frame at the start of `input`, and returns their length
    ///
    /// Anything else gives `None`: another method, a longer body, the `immediate` flag, a fault.
    /// Reading frame by frame then says which.
    #[inline(always)]
    pub fn decode(input: &'a [u8], frame_max: u32) -> Option<(Self, usize)> {
        let method = Frame::decode(input, frame_max).ok()??;
        let mut fields = Reader::new(method.payload);
        let id = MethodId { class: fields.u16("class").ok()?, method: fields.u16("method").ok()? };
        if method.kind != FrameKind::Method || id != Self::ID {
            return None;
        }
        let _reserved = fields.u16("reserved field").ok()?;
        let exchange = fields.short("exchange").ok()?;
        let routing_key = fields.short("routing key").ok()?;
        let mandatory = match fields.rest() {
            [0] => false,
            [1] => true,
            _ => return None,
        };

        let channel = method.channel;
        let header = Frame::decode(&input[method.wire_len()..], frame_max).ok()??;
        let head_len = method.wire_len() + header.wire_len();
        let piece = Frame::decode(&input[head_len..], frame_max).ok()??;
        let ContentHeader { body_len, properties } = ContentHeader::decode(header.payload).ok()?;
        let body = piece.payload;
        let is_whole = (header.kind, header.channel) == (FrameKind::Header, channel)
            && (piece.kind, piece.channel) == (FrameKind::Body, channel)
            && body_len > 0
            && body_len == body.len() as u64;
        let publish = Self { channel, exchange, routing_key, mandatory, properties, body };
        is_whole.then_some((publish, head_len + piece.wire_len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Method, Properties, encode_body_frames, encode_header_frame};

    const FRAME_MAX: u32 = 8192;

    fn wire(body: &[u8]) -> Vec<u8> {
        let mut wire = Vec::new();
        Method::BasicPublish {
            exchange: b"nova",
            routing_key: b"compute",
            mandatory: true,
            immediate: false,
        }
        .encode_frame(3, &mut wire);
        encode_header_frame(3, &Properties::default().to_vec(), body.len(), &mut wire);
        encode_body_frames(3, body, FRAME_MAX, &mut wire);
        wire
    }

    fn read_frame_by_frame(input: &[u8]) -> Option<(Publish<'_>, usize)> {
        let mut len = 0;
        let frames = [FrameKind::Method, FrameKind::Header, FrameKind::Body].map(|kind| {
            let frame = Frame::decode(&input[len..], FRAME_MAX).ok()??;
            len += frame.wire_len();
            (frame.kind == kind).then_some(frame)
        });
        let [Some(method), Some(header), Some(piece)] = frames else { return None };
        let Ok(Method::BasicPublish { exchange, routing_key, mandatory, immediate: false }) =
            Method::decode(method.payload)
        else {
            return None;
        };
        let ContentHeader { body_len, properties } = ContentHeader::decode(header.payload).ok()?;
        let (channel, body) = (method.channel, piece.payload);
        ([header.channel, piece.channel] == [channel; 2] && body_len == body.len() as u64)
            .then_some((
                Publish { channel, exchange, routing_key, mandatory, properties, body },
                len,
            ))
    }

    #[test]
    fn whatever_is_taken_whole_reads_the_same_frame_by_frame() {
        let sound = wire(b"reboot");
        assert_eq!(Publish::decode(&sound, FRAME_MAX).unwrap().0.body, b"reboot");
        for at in 0..sound.len() {
            assert_eq!(Publish::decode(&sound[..at], FRAME_MAX), None);
            for byte in 0..=u8::MAX {
                let mut changed = sound.clone();
                changed[at] = byte;
                if let whole @ Some(_) = Publish::decode(&changed, FRAME_MAX) {
                    assert_eq!(whole, read_frame_by_frame(&changed), "{byte} at {at}");
                }
            }
        }
    }

    #[test]
    fn a_body_in_no_frame_or_in_several_is_left_alone() {
        let mut empty = wire(b"");
        // The stray frame is a fault of its own.
        empty.extend([FrameKind::Body as u8, 0, 3, 0, 0, 0, 0, crate::FRAME_END]);
        assert_eq!(Publish::decode(&empty, FRAME_MAX), None);
        assert_eq!(Publish::decode(&wire(&[0; FRAME_MAX as usize]), FRAME_MAX), None);
    }
}
