//! The frames of a link, and the stream that they travel on.
//!
//! A frame is its length and its client's id, in eight bytes each, and then its items as `postcard`.

use std::io;
use std::mem;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use arneb_core::ProxyId;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::time::{Interval, MissedTickBehavior, interval};

const HEAD_BYTES: usize = 16;
/// How much is read, or gathered to be written, before the other tasks get their turn
pub(super) const BATCH_BYTES: usize = 256 << 10;
/// An idle end sends an empty frame this often
const TICK: Duration = Duration::from_secs(1);
/// The cluster knows sooner when a node is gone. This is for a link that alone has been cut
const SILENT_TICKS_MAX: u8 = 10;

/// Adds one frame to a buffer. With no item, it adds nothing
pub(super) struct Frame<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
}

impl<'a> Frame<'a> {
    pub(super) fn new(out: &'a mut Vec<u8>, id: ProxyId) -> Self {
        let start = out.len();
        out.extend([0; 8]);
        out.extend(id.0.to_le_bytes());
        Self { out, start }
    }

    #[inline]
    pub(super) fn push(&mut self, item: &impl Serialize) {
        postcard::to_io(item, &mut *self.out)
            .expect("a client makes no request that is for visits");
    }

    /// Of its items
    pub(super) fn len(&self) -> usize {
        self.out.len() - self.start - HEAD_BYTES
    }
}

impl Drop for Frame<'_> {
    fn drop(&mut self) {
        match self.len() as u64 {
            0 => self.out.truncate(self.start),
            len => self.out[self.start..][..8].copy_from_slice(&len.to_le_bytes()),
        }
    }
}

/// Takes the next item from what is left of a frame
#[inline]
pub(super) fn take_item<'a, T: Deserialize<'a>>(items: &mut &'a [u8]) -> io::Result<Option<T>> {
    if items.is_empty() {
        return Ok(None);
    }
    let (item, rest) = postcard::take_from_bytes(items).map_err(io::Error::other)?;
    *items = rest;
    Ok(Some(item))
}

pub(super) struct Wire<S> {
    stream: S,
    /// What has arrived of the next frame
    input: Vec<u8>,
    /// Whole frames, which are on their way from `written_len` on
    pub(super) output: Vec<u8>,
    written_len: usize,
    ticks: Interval,
    silent_ticks: u8,
    has_written: bool,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Wire<S> {
    pub(super) fn new(stream: S) -> Self {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (input, output) = Default::default();
        Self { stream, input, output, written_len: 0, ticks, silent_ticks: 0, has_written: false }
    }

    /// Reads a batch, and passes each whole frame on. Says whether there may be more to read
    pub(super) fn read(
        &mut self,
        cx: &mut Context<'_>,
        mut each: impl FnMut(ProxyId, &[u8], &mut Vec<u8>) -> io::Result<()>,
    ) -> io::Result<bool> {
        let (len_max, mut outcome) = (self.input.len() + BATCH_BYTES, Ok(true));
        self.input.reserve(BATCH_BYTES);
        while self.input.len() < len_max && matches!(outcome, Ok(true)) {
            match pin!(self.stream.read_buf(&mut self.input)).poll(cx) {
                Poll::Ready(Ok(1..)) => self.silent_ticks = 0,
                Poll::Ready(ended) => outcome = ended.and(Err(io::ErrorKind::UnexpectedEof.into())),
                Poll::Pending => outcome = Ok(false),
            }
        }
        let mut rest = &self.input[..];
        while let Some((id, items)) = take_frame(&mut rest) {
            each(id, items, &mut self.output)?;
        }
        let taken_len = self.input.len() - rest.len();
        self.input.drain(..taken_len);
        if taken_len > 0 {
            self.input.shrink_to(4 * BATCH_BYTES);
        }
        outcome
    }

    /// Writes as much as the stream takes. If `output` is not empty then, the task will be woken
    pub(super) fn write(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        while self.ticks.poll_tick(cx).is_ready() {
            self.silent_ticks += 1;
            if self.silent_ticks > SILENT_TICKS_MAX {
                return Err(io::ErrorKind::TimedOut.into());
            }
            if !mem::take(&mut self.has_written) {
                self.output.extend([0; HEAD_BYTES]);
            }
        }
        while self.written_len < self.output.len() {
            match Pin::new(&mut self.stream).poll_write(cx, &self.output[self.written_len..])? {
                Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
                Poll::Ready(len) => {
                    (self.written_len, self.has_written) = (self.written_len + len, true)
                }
                Poll::Pending => return Ok(()),
            }
        }
        self.written_len = 0;
        self.output.clear();
        self.output.shrink_to(4 * BATCH_BYTES);
        // TLS holds bytes of its own.
        _ = Pin::new(&mut self.stream).poll_flush(cx)?;
        Ok(())
    }

    pub(super) fn into_stream(self) -> S {
        self.stream
    }
}

fn take_frame<'a>(input: &mut &'a [u8]) -> Option<(ProxyId, &'a [u8])> {
    let (len, rest) = input.split_first_chunk()?;
    let (id, rest) = rest.split_first_chunk()?;
    let (items, rest) = rest.split_at_checked(u64::from_le_bytes(*len).try_into().ok()?)?;
    *input = rest;
    Some((ProxyId(u64::from_le_bytes(*id)), items))
}
