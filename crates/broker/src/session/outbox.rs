//! The bytes that a connection has yet to write.

use std::collections::VecDeque;
use std::io::IoSlice;

use arneb_amqp::{
    FRAME_END, FRAME_OVERHEAD_BYTES, FrameKind, Method, encode_body_frames, encode_header_frame,
};
use arneb_core::{Message, Stamp};
use bytes::{Buf, Bytes};

/// A body this large is written from its message, where a fanout shares it, and not copied
const SHARED_BODY_BYTES_MIN: usize = 16 << 10;

struct Body(Message);

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        self.0.body()
    }
}

#[derive(Default)]
pub(crate) struct Outbox {
    /// These go first, and then `open` from `open_start` on
    sealed: VecDeque<Bytes>,
    sealed_len: usize,
    pub(super) open: Vec<u8>,
    open_start: usize,
    written_len: u64,
    /// Ascending: nothing from this position on may be written before that index is committed
    holds: VecDeque<(u64, u64)>,
}

impl Outbox {
    /// What is waiting, held or not
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.sealed_len + self.open.len() - self.open_start
    }

    /// What may be written now
    pub(crate) fn writable_len(&self) -> usize {
        self.holds
            .front()
            .map_or(self.len(), |&(position, _)| (position - self.written_len) as usize)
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
        message: Message,
        stamp: Option<Stamp>,
        frame_bytes_max: u32,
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
                encode_header_frame(channel, &stamp.apply(&message), body.len(), &mut self.open)
            }
        }
        if body.len() < SHARED_BODY_BYTES_MIN {
            return encode_body_frames(channel, body, frame_bytes_max, &mut self.open);
        }
        let mut body = Bytes::from_owner(Body(message));
        while !body.is_empty() {
            let piece =
                body.split_to(body.len().min(frame_bytes_max as usize - FRAME_OVERHEAD_BYTES));
            FrameKind::Body.encode_head(channel, piece.len(), &mut self.open);
            self.seal();
            self.sealed_len += piece.len();
            self.sealed.push_back(piece);
            self.open.push(FRAME_END);
        }
    }

    /// Keeps back all that is added from now on, until journal entry `index` is committed
    pub(super) fn hold_until(&mut self, index: u64) {
        if self.holds.back().is_none_or(|&(_, last)| last < index) {
            self.holds.push_back((self.written_len + self.len() as u64, index));
        }
    }

    /// The index that the first hold waits for
    pub(super) fn awaited_index(&self) -> Option<u64> {
        self.holds.front().map(|&(_, index)| index)
    }

    pub(super) fn handle_commit(&mut self, committed_index: u64) {
        while self.holds.pop_front_if(|&mut (_, index)| index <= committed_index).is_some() {}
    }

    /// Fills `slices` with the start of what may be written, and returns those that it filled
    pub(crate) fn slices<'a, 'b>(&'a self, slices: &'b mut [IoSlice<'a>]) -> &'b [IoSlice<'a>] {
        let pieces =
            self.sealed.iter().map(|piece| &piece[..]).chain([&self.open[self.open_start..]]);
        let (mut left, mut count) = (self.writable_len(), 0);
        for (slice, piece) in slices.iter_mut().zip(pieces) {
            let len = piece.len().min(left);
            if len == 0 {
                break;
            }
            *slice = IoSlice::new(&piece[..len]);
            (left, count) = (left - len, count + 1);
        }
        &slices[..count]
    }

    /// Forgets `len` bytes that have been written
    pub(crate) fn advance(&mut self, mut len: usize) {
        self.written_len += len as u64;
        while let Some(piece) = self.sealed.front_mut().filter(|_| len > 0) {
            let step = len.min(piece.len());
            piece.advance(step);
            (len, self.sealed_len) = (len - step, self.sealed_len - step);
            self.sealed.pop_front_if(|piece| piece.is_empty());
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
            self.sealed.push_back(Bytes::copy_from_slice(rest));
        } else if self.sealed.is_empty() {
            self.sealed.shrink_to(4);
        }
        self.open.clear();
    }
}
