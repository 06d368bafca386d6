//! The bytes that a connection has yet to write.

use std::collections::VecDeque;
use std::io::IoSlice;

use arneb_amqp::{
    FRAME_END, FRAME_OVERHEAD_BYTES, FrameKind, Method, encode_body_frames, encode_header_frame,
};
use arneb_core::{Message, Stamp};
use arneb_gateway::Gateway;
use bytes::{Buf, Bytes};

/// A body this large is written from its message, where a fanout shares it, and not copied
const SHARED_BODY_BYTES_MIN: usize = 16 << 10;

struct Piece {
    bytes: Bytes,
    /// Whether it is part of a message, and not a copy
    is_shared: bool,
}

#[derive(Default)]
pub(crate) struct Outbox {
    /// These go first, and then `open` from `open_start` on
    sealed: VecDeque<Piece>,
    sealed_len: usize,
    /// The part of that which is in bodies
    shared_len: usize,
    pub(super) open: Vec<u8>,
    open_start: usize,
}

impl Outbox {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.sealed_len + self.open.len() - self.open_start
    }

    /// The part of [`Self::len`] that takes memory of its own
    pub(super) fn copied_len(&self) -> usize {
        self.len() - self.shared_len
    }

    #[inline(always)]
    pub(super) fn method(&mut self, channel: u16, method: Method<'_>) {
        method.encode_frame(channel, &mut self.open);
    }

    pub(super) fn raw(&mut self, bytes: &[u8]) {
        self.open.extend_from_slice(bytes);
    }

    /// Adds the frames that follow a method that carries a message
    #[inline]
    pub(super) fn content(
        &mut self,
        channel: u16,
        message: &Message,
        stamp: Option<Stamp>,
        frame_bytes_max: u32,
        gateway: &Gateway,
    ) {
        let body = message.body();
        match stamp {
            None => encode_header_frame(
                channel,
                message.encoded_properties(),
                body.len(),
                &mut self.open,
            ),
            Some(stamp) => {
                encode_header_frame(channel, &stamp.apply(message), body.len(), &mut self.open)
            }
        }
        if body.len() < SHARED_BODY_BYTES_MIN {
            return encode_body_frames(channel, body, frame_bytes_max, &mut self.open);
        }
        self.shared_len += body.len();
        let mut body = Bytes::from_owner(gateway.sending(message.clone()));
        while !body.is_empty() {
            let piece =
                body.split_to(body.len().min(frame_bytes_max as usize - FRAME_OVERHEAD_BYTES));
            FrameKind::Body.encode_head(channel, piece.len(), &mut self.open);
            self.seal();
            self.sealed_len += piece.len();
            self.sealed.push_back(Piece { bytes: piece, is_shared: true });
            self.open.push(FRAME_END);
        }
    }

    /// Fills `slices` with the start of what is waiting, and returns those that it filled
    pub(crate) fn slices<'a, 'b>(&'a self, slices: &'b mut [IoSlice<'a>]) -> &'b [IoSlice<'a>] {
        let pieces =
            self.sealed.iter().map(|piece| &piece.bytes[..]).chain([&self.open[self.open_start..]]);
        let mut count = 0;
        for (slice, piece) in slices.iter_mut().zip(pieces).filter(|(_, piece)| !piece.is_empty()) {
            (*slice, count) = (IoSlice::new(piece), count + 1);
        }
        &slices[..count]
    }

    /// Forgets `len` bytes that have been written
    pub(crate) fn advance(&mut self, mut len: usize) {
        while let Some(piece) = self.sealed.front_mut().filter(|_| len > 0) {
            let step = len.min(piece.bytes.len());
            piece.bytes.advance(step);
            self.shared_len -= if piece.is_shared { step } else { 0 };
            (len, self.sealed_len) = (len - step, self.sealed_len - step);
            self.sealed.pop_front_if(|piece| piece.bytes.is_empty());
        }
        self.open_start += len;
        // A buffer that is only ever written in part must not grow without end.
        if self.open_start >= self.open.len() / 2 {
            self.seal();
        }
    }

    /// Empties `open`, so that it can be lent to another connection
    pub(super) fn seal(&mut self) {
        let rest = &self.open[std::mem::take(&mut self.open_start)..];
        if !rest.is_empty() {
            self.sealed_len += rest.len();
            self.sealed.push_back(Piece { bytes: Bytes::copy_from_slice(rest), is_shared: false });
        } else if self.sealed.is_empty() {
            self.sealed.shrink_to(4);
        }
        self.open.clear();
    }
}
