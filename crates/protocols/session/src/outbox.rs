//! The bytes that a connection has yet to write.

use std::collections::VecDeque;
use std::io::IoSlice;

use arneb_core::Message;
use arneb_gateway::Gateway;
use bytes::{Buf, Bytes};

struct Piece {
    bytes: Bytes,
    /// Whether it is part of a message, and not a copy
    is_shared: bool,
}

/// The bytes that a connection has yet to write
#[derive(Default)]
pub struct Outbox {
    /// These go first, and then `open` from `open_start` on
    sealed: VecDeque<Piece>,
    sealed_len: usize,
    /// The part of that which is in bodies
    shared_len: usize,
    open: Vec<u8>,
    open_start: usize,
}

impl Outbox {
    /// A body this large is written from its message, where a fanout shares it, and not copied
    pub const SHARED_BODY_BYTES_MIN: usize = 16 << 10;

    /// Whether all has been written
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How much is left to write
    #[inline]
    pub fn len(&self) -> usize {
        self.sealed_len + self.open.len() - self.open_start
    }

    /// The part of [`Self::len`] that takes memory of its own
    pub(crate) fn copied_len(&self) -> usize {
        self.len() - self.shared_len
    }

    /// Where frames are appended. What is there already must be left as it is
    #[inline(always)]
    pub fn bytes(&mut self) -> &mut Vec<u8> {
        &mut self.open
    }

    /// Appends a copy
    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) {
        self.open.extend_from_slice(bytes);
    }

    /// Appends a message's body in one piece
    #[inline]
    pub fn body(&mut self, message: &Message, gateway: &Gateway) {
        match message.body() {
            body if body.len() < Self::SHARED_BODY_BYTES_MIN => self.raw(body),
            _ => self.share(Self::shareable_body(message, gateway)),
        }
    }

    /// A message's body for [`Self::share`], which the broker counts for as long as any of it is held
    pub fn shareable_body(message: &Message, gateway: &Gateway) -> Bytes {
        Bytes::from_owner(gateway.sending(message.clone()))
    }

    /// Appends some of a [`Self::shareable_body`], with no copy
    pub fn share(&mut self, bytes: Bytes) {
        self.seal();
        (self.sealed_len, self.shared_len) =
            (self.sealed_len + bytes.len(), self.shared_len + bytes.len());
        self.sealed.push_back(Piece { bytes, is_shared: true });
    }

    /// Fills `slices` with the start of what is waiting, and returns those that it filled
    pub fn slices<'a, 'b>(&'a self, slices: &'b mut [IoSlice<'a>]) -> &'b [IoSlice<'a>] {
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

    /// Ends a piece, which over a WebSocket is one message. It empties `open`, so that can be lent
    pub fn seal(&mut self) {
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
