//! Bounds how many requests hold messages in memory, from loading them until the reply is sent.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::response::Response;
use hyper::body::{Frame, SizeHint};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::request::json_reply;

const REQUESTS_MAX: usize = 4;
const PIECE_BYTES: usize = 64 << 10;
/// For each piece and not for the whole, or a slow link would lose what a get has acknowledged
const PIECE_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Bulk {
    permits: Arc<Semaphore>,
    piece_timeout: Duration,
}

/// Lets one request hold messages
pub(crate) struct Permit {
    _held: OwnedSemaphorePermit,
    piece_timeout: Duration,
}

impl Default for Bulk {
    fn default() -> Self {
        Self { permits: Arc::new(Semaphore::new(REQUESTS_MAX)), piece_timeout: PIECE_TIMEOUT }
    }
}

impl Bulk {
    pub(crate) async fn admit(&self) -> Permit {
        let held = self.permits.clone().acquire_owned().await.expect("it is never closed");
        Permit { _held: held, piece_timeout: self.piece_timeout }
    }
}

impl Permit {
    /// Keeps the permit until the client has taken the reply, has left or has stopped reading
    pub(crate) fn reply(self, json: Vec<u8>) -> Response {
        let (sender, receiver) = mpsc::channel(1);
        let pieces = Pieces { receiver, left_bytes: json.len() as u64 };
        // A task of its own, since nothing polls the body while the socket is full.
        tokio::spawn(async move {
            for piece in json.chunks(PIECE_BYTES).map(Bytes::copy_from_slice) {
                if sender.send_timeout(piece, self.piece_timeout).await.is_err() {
                    break;
                }
            }
            drop((json, self));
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

    #[tokio::test]
    async fn a_reply_that_nobody_reads_gives_up_its_permit_and_its_bytes() {
        let permits = Arc::new(Semaphore::new(1));
        let bulk = Bulk { permits, piece_timeout: Duration::from_millis(1) };
        let unread = bulk.admit().await.reply(vec![b' '; 10 * PIECE_BYTES]);
        assert_eq!(bulk.permits.available_permits(), 0);
        bulk.admit().await;
        assert_eq!(unread.into_body().collect().await.unwrap().to_bytes().len(), PIECE_BYTES);
    }
}
