//! Puts frames into an outbox.

use arneb_amqp::{
    FRAME_END, FRAME_OVERHEAD_BYTES, FrameKind, Method, encode_body_frames, encode_header_frame,
};
use arneb_core::{Message, Stamp};
use arneb_session::{Context, Outbox};

pub(super) trait Frames {
    fn method(&mut self, channel: u16, method: Method<'_>);

    /// Adds the frames that follow a method that carries a message
    fn content(
        &mut self,
        channel: u16,
        message: &Message,
        stamp: Option<Stamp>,
        frame_bytes_max: u32,
    );
}

impl Frames for Context {
    #[inline(always)]
    fn method(&mut self, channel: u16, method: Method<'_>) {
        method.encode_frame(channel, self.outbox.bytes());
    }

    #[inline]
    fn content(
        &mut self,
        channel: u16,
        message: &Message,
        stamp: Option<Stamp>,
        frame_bytes_max: u32,
    ) {
        let (body, out) = (message.body(), self.outbox.bytes());
        match stamp {
            None => encode_header_frame(channel, message.encoded_properties(), body.len(), out),
            Some(stamp) => encode_header_frame(channel, &stamp.apply(message), body.len(), out),
        }
        if body.len() < Outbox::SHARED_BODY_BYTES_MIN {
            return encode_body_frames(channel, body, frame_bytes_max, out);
        }
        let mut body = Outbox::shareable_body(message, &self.gateway);
        while !body.is_empty() {
            let piece =
                body.split_to(body.len().min(frame_bytes_max as usize - FRAME_OVERHEAD_BYTES));
            FrameKind::Body.encode_head(channel, piece.len(), self.outbox.bytes());
            self.outbox.share(piece);
            self.outbox.bytes().push(FRAME_END);
        }
    }
}
