//! Entries on their way to a follower: requests follow each other on one link, as do their answers.
//!
//! openraft has another link for heartbeats, and one for each vote, so those never wait behind entries.
//! A follower answers once it has synced, so what is unanswered is all that its memory has to hold.

use std::io;
use std::pin::pin;
use std::time::Duration;

use arneb_engine::Replica;
use futures_util::stream::{self, FusedStream, Stream, StreamExt};
use openraft::raft::{AppendEntriesRequest, AppendResult, StreamAppendResult};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::time::{Instant, timeout, timeout_at};

use super::wire::{Append, IDLE_TIMEOUT, REQUEST_TIMEOUT, Request, send_append, split, weigh};
use super::{Raft, Types, flush};
use crate::link::{Link, within};

const UNANSWERED_BYTES_MAX: usize = 8 << 20;
/// Past this, entries gather into larger requests
const UNANSWERED_COUNT_MAX: usize = 32;
/// A request that only tells of a commit waits this long for one with entries, which tells of it too
const COMMIT_NOTICE_DELAY: Duration = Duration::from_millis(2);

type Entries = AppendEntriesRequest<Types>;

/// The leader's end. Sends `requests` until they end or pause for long, and passes the answers on
///
/// Returns whether the link is fit for more.
pub(super) async fn send_entries(
    link: &mut Link,
    requests: impl Stream<Item = Entries> + Unpin,
    mut pass_on: impl FnMut(AppendResult<Types>),
) -> io::Result<bool> {
    let (mut receiving, mut sending) = split(&mut link.0);
    let room = Semaphore::new(UNANSWERED_BYTES_MAX);
    let (sent, mut unanswered) = mpsc::channel::<SemaphorePermit<'_>>(UNANSWERED_COUNT_MAX);
    let send = async {
        let (sent, mut requests) = (sent, requests.fuse());
        while let Ok(place) = sent.reserve().await
            && let Some(request) = next_request(&mut requests).await
        {
            let bytes = weigh(&request).min(UNANSWERED_BYTES_MAX) as u32;
            place.send(room.acquire_many(bytes).await.expect("it is never closed"));
            send_append(&mut sending, request).await?;
        }
        io::Result::Ok(requests.is_terminated())
    };
    let mut is_refused = false;
    let receive = async {
        while let Some(bytes) = unanswered.recv().await {
            let patience = REQUEST_TIMEOUT + Duration::from_secs(bytes.num_permits() as u64 >> 20);
            let answer: StreamAppendResult<Types> = within(patience, receiving.receive()).await?;
            is_refused |= answer.is_err();
            pass_on(answer.map_err(Into::into));
        }
        Ok(())
    };
    let (have_ended, ()) = tokio::try_join!(biased; send, receive)?;
    Ok(have_ended && !is_refused)
}

/// Returns `None` at the end of `requests`, and before the follower would close an idle link
async fn next_request(
    requests: &mut (impl FusedStream<Item = Entries> + Unpin),
) -> Option<Entries> {
    let mut request = timeout(IDLE_TIMEOUT / 2, requests.next()).await.ok()??;
    let send_by = Instant::now() + COMMIT_NOTICE_DELAY;
    while request.entries.is_empty()
        && let Ok(Some(later)) = timeout_at(send_by, requests.next()).await
    {
        request = later;
    }
    Some(request)
}

/// The follower's end. Serves the link until Raft refuses a request, or the link fails or falls idle
pub(super) async fn receive_entries(
    raft: &Raft,
    replica: Replica,
    link: Link,
    first: Append,
) -> io::Result<()> {
    let (link, mut sending) = split(link.0);
    let arrivals = Arrivals { link, replica, first: Some(first), has_had_entries: false };
    let requests = stream::unfold(arrivals, |mut arrivals| async {
        Some((arrivals.next().await.ok()?, arrivals))
    });
    let mut answers = pin!(raft.stream_append(requests));
    // A full disk holds an answer back for as long as it lasts, and the leader tries anew.
    while let Some(answer) = timeout(IDLE_TIMEOUT, answers.next()).await? {
        let answer = answer.map_err(|error| io::Error::other(error.to_string()))?;
        let answer: StreamAppendResult<Types> = answer.map_err(Into::into);
        within(IDLE_TIMEOUT, sending.send(&answer, 0)).await?;
    }
    Ok(())
}

struct Arrivals<S> {
    link: Link<S>,
    replica: Replica,
    first: Option<Append>,
    has_had_entries: bool,
}

impl<S: crate::Stream> Arrivals<S> {
    async fn next(&mut self) -> io::Result<Entries> {
        let append = match self.first.take() {
            Some(first) => first,
            None => match self.link.receive().await? {
                Request::Append(append) => append,
                _ => return Err(io::ErrorKind::InvalidData.into()),
            },
        };
        let request = append.complete(&mut self.link).await?;
        // A leader that gets no answer opens link after link. Behind a hung disk, what each of
        // them brought would pile up in Raft's queue.
        if !request.entries.is_empty() && !std::mem::replace(&mut self.has_had_entries, true) {
            timeout(REQUEST_TIMEOUT, flush(&self.replica)).await?;
        }
        Ok(request)
    }
}
