//! Bounds the memory of the requests that carry messages.
//!
//! Nothing that a get or a peek waits for is held at a client's pace, so a slow one delays no other.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::response::Response;
use hyper::body::{Frame, SizeHint};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit, mpsc};

use crate::error::{Error, Result};
use crate::request::{BODY_BYTES_MAX, json_reply};

const LOADS_MAX: usize = 4;
const UPLOADS_BYTES_MAX: usize = 128 << 20;
const UNREAD_BYTES_MAX: usize = 256 << 20;
const PIECE_BYTES: usize = 64 << 10;
/// For each piece and not for the whole, or a slow network would lose what a get has acknowledged
const PIECE_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Bulk {
    /// A permit for each request that is turning messages into a reply
    loads: Semaphore,
    /// A permit for each byte of the large publishes that are arriving
    uploads: Semaphore,
    /// A permit for each byte of the large replies that clients have yet to take
    unread: Arc<Semaphore>,
    piece_timeout: Duration,
}

/// A reply for which there is room
pub(crate) struct Reply {
    json: Vec<u8>,
    /// `None` if it is small
    room: Option<OwnedSemaphorePermit>,
    piece_timeout: Duration,
}

impl Default for Bulk {
    fn default() -> Self {
        Self {
            loads: Semaphore::new(LOADS_MAX),
            uploads: Semaphore::new(UPLOADS_BYTES_MAX),
            unread: Arc::new(Semaphore::new(UNREAD_BYTES_MAX)),
            piece_timeout: PIECE_TIMEOUT,
        }
    }
}

/// What any request may hold needs no share of a budget, and what is larger than it needs it all
fn share(bytes: usize, budget_bytes: usize) -> Option<u32> {
    (bytes > BODY_BYTES_MAX).then(|| bytes.min(budget_bytes) as u32)
}

impl Bulk {
    pub(crate) async fn admit_load(&self) -> SemaphorePermit<'_> {
        self.loads.acquire().await.expect("it is never closed")
    }

    pub(crate) async fn admit_upload(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        let admitting = self.uploads.acquire_many(share(bytes, UPLOADS_BYTES_MAX)?);
        Some(admitting.await.expect("it is never closed"))
    }

    /// Refuses, and does not wait: the caller holds a load's permit, which others need
    pub(crate) fn admit_reply(&self, json: Vec<u8>) -> Result<Reply> {
        let take = |share| self.unread.clone().try_acquire_many_owned(share);
        let room = share(json.len(), UNREAD_BYTES_MAX).map(take).transpose();
        let room = room.map_err(|_| Error::NoRoomForReply)?;
        Ok(Reply { json, room, piece_timeout: self.piece_timeout })
    }
}

impl Reply {
    /// Keeps its room until the client has taken it, has left or has stopped reading
    pub(crate) fn send(self) -> Response {
        if self.room.is_none() {
            return json_reply(self.json.into());
        }
        let (sender, receiver) = mpsc::channel(1);
        let pieces = Pieces { receiver, left_bytes: self.json.len() as u64 };
        // A task of its own, since nothing polls the body while the socket is full.
        tokio::spawn(async move {
            for piece in self.json.chunks(PIECE_BYTES).map(Bytes::copy_from_slice) {
                if sender.send_timeout(piece, self.piece_timeout).await.is_err() {
                    break;
                }
            }
            drop(self);
        });
        json_reply(Body::new(pieces))
    }
}

/// If it ends short of the length that it gave, hyper closes the connection
struct Pieces {
    receiver: mpsc::Receiver<Bytes>,
    left_bytes: u64,
}

impl HttpBody for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.receiver.poll_recv(cx).map(|piece| {
            let piece = piece?;
            self.left_bytes -= piece.len() as u64;
            Some(Ok(Frame::data(piece)))
        })
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left_bytes)
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;

    use super::*;

    const LARGE_BYTES: usize = BODY_BYTES_MAX + 1;

    fn with_room_for_one_reply() -> Bulk {
        let unread = Arc::new(Semaphore::new(LARGE_BYTES));
        Bulk { unread, piece_timeout: Duration::from_millis(1), ..Bulk::default() }
    }

    #[test]
    fn without_room_only_a_large_reply_is_refused() {
        let bulk = with_room_for_one_reply();
        let _unread = bulk.admit_reply(vec![b' '; LARGE_BYTES]).unwrap();
        assert!(matches!(bulk.admit_reply(vec![b' '; LARGE_BYTES]), Err(Error::NoRoomForReply)));
        assert!(bulk.admit_reply(vec![b' '; BODY_BYTES_MAX]).is_ok());
    }

    #[tokio::test]
    async fn a_reply_that_nobody_reads_gives_up_its_room_and_its_bytes() {
        let bulk = with_room_for_one_reply();
        let unread = bulk.admit_reply(vec![b' '; LARGE_BYTES]).unwrap().send();
        assert_eq!(bulk.unread.available_permits(), 0);
        drop(bulk.unread.acquire().await);
        assert_eq!(unread.into_body().collect().await.unwrap().to_bytes().len(), PIECE_BYTES);
    }
}
