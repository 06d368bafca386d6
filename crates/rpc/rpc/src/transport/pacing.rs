//! When the connection that receives reads and writes, so that calls wait the least.
//!
//! - It reads a slice, and then lets the tasks that this has woken run and publish. Without that,
//!   all calls under way move as one batch, and client, broker and server each wait for the others.
//! - It writes its acknowledgements after those tasks have run, so that their messages leave first.
//! - While deliveries follow each other closely, it [polls](busy_poll) for the next one.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use arneb_net::busy_poll::{self, PollerId};
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf, Take};
use tokio::sync::Notify;
use tokio::task::yield_now;

use crate::task::Task;

/// About a dozen requests. Smaller slices cost more in system calls than they save in waiting.
const SLICE_BYTES: u64 = 24 << 10;
/// A little more than a round trip on one host, when nobody sleeps
const BUSY_POLL_SPAN: Duration = Duration::from_micros(60);

pub(super) struct Paced<S> {
    stream: Take<S>,
    has_read_slice: bool,
    has_yielded_to_write: bool,
    /// The task that polls, and what tells it of each read
    poller: Option<(Task, Arc<Notify>)>,
}

impl<S: AsyncRead> Paced<S> {
    pub(super) fn new(stream: S, polls_busily: bool) -> Self {
        let poller = polls_busily.then(|| {
            let reads = Arc::<Notify>::default();
            (Task::new(tokio::spawn(poll_busily(Arc::clone(&reads)))), reads)
        });
        let stream = stream.take(SLICE_BYTES);
        Self { stream, has_read_slice: false, has_yielded_to_write: false, poller }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Paced<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if std::mem::take(&mut self.has_read_slice) {
            return let_others_run(context);
        }
        self.stream.set_limit(SLICE_BYTES);
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.has_read_slice = self.stream.limit() == 0;
        if let Some((_, reads)) = &self.poller {
            reads.notify_one();
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Paced<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if !std::mem::replace(&mut self.has_yielded_to_write, true) {
            return let_others_run(context);
        }
        let written = ready!(Pin::new(self.stream.get_mut()).poll_write(context, bytes));
        self.has_yielded_to_write = false;
        Poll::Ready(written)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self.stream.get_mut()).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self.stream.get_mut()).poll_shutdown(context)
    }
}

/// Has the task woken once the runtime has run its other tasks and looked at its sockets
fn let_others_run<T>(context: &mut Context<'_>) -> Poll<T> {
    if pin!(yield_now()).poll(context).is_ready() {
        context.waker().wake_by_ref();
    }
    Poll::Pending
}

async fn poll_busily(reads: Arc<Notify>) {
    let id = PollerId::unique();
    let handle_read = || busy_poll::handle_work(id, true, BUSY_POLL_SPAN, Instant::now());
    loop {
        reads.notified().await;
        handle_read();
        while busy_poll::is_due(id, BUSY_POLL_SPAN, Instant::now) {
            yield_now().await;
            match reads.notified().now_or_never() {
                Some(()) => handle_read(),
                None => busy_poll::offer_core(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use tokio::io::AsyncWriteExt;

    use super::*;

    /// Starts a task, and returns a function that tells whether it has run
    fn other_task() -> impl Fn() -> bool {
        let has_run = Arc::new(AtomicBool::new(false));
        let seen = Arc::clone(&has_run);
        tokio::spawn(async move { has_run.store(true, Ordering::Relaxed) });
        move || seen.load(Ordering::Relaxed)
    }

    #[tokio::test]
    async fn other_tasks_run_between_slices_and_before_a_write_and_no_byte_is_lost() {
        let input: Vec<_> = (0..100_000_u32).map(|number| (number % 251) as u8).collect();
        let mut paced = Paced::new(tokio::io::join(&input[..], Vec::new()), true);
        let mut read = Vec::with_capacity(input.len());

        let has_run = other_task();
        assert_eq!(paced.read_buf(&mut read).await.unwrap() as u64, SLICE_BYTES);
        assert!(!has_run());
        paced.read_to_end(&mut read).await.unwrap();
        assert!(has_run() && read == input);

        let has_run = other_task();
        paced.write_all(b"ack").await.unwrap();
        assert!(has_run() && paced.stream.get_ref().writer() == b"ack");
    }
}
