//! Raft's requests as they travel on a link.

use std::io;
use std::time::Duration;

use arneb_engine::Piece;
use arneb_format::{Batch, Position};
use bytes::Bytes;
use openraft::EntryPayload;
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Empty, Join, ReadHalf, Sink, WriteHalf};

use super::{Types, Vote};
use crate::Stream;
use crate::link::Link;

/// Longer than any sync should take. A large request gets a second more for each MiB
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
/// A link that carries nothing for this long is closed, so none outlives a vanished node
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// The changes of a batch this large follow their request as they are, which saves a copy at each end
const DETACHED_BYTES_MIN: usize = 16 << 10;
/// More is allocated only as it arrives
const TRUSTED_BYTES_MAX: usize = 4 << 20;

/// The first on a link. Only `Append` is followed by more requests, all of its own kind
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Append(Append),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    /// Followed by a [`Part`] for each piece, and one that is `None`
    Snapshot(Vote, Position),
}

pub(super) type Part = Option<(Piece, Bytes)>;

#[derive(Serialize, Deserialize)]
pub(super) struct Append {
    request: AppendEntriesRequest<Types>,
    /// For each of its batches whose changes are left out, how many bytes of them follow the frame
    detached_lens: Vec<usize>,
}

fn batches(request: &mut AppendEntriesRequest<Types>) -> impl Iterator<Item = &mut Batch> {
    request.entries.iter_mut().filter_map(|entry| match &mut entry.payload {
        EntryPayload::Normal(batch) => Some(batch),
        _ => None,
    })
}

/// About how much a request takes on the link
pub(super) fn weigh(request: &AppendEntriesRequest<Types>) -> usize {
    let sizes = request.entries.iter().map(|entry| match &entry.payload {
        EntryPayload::Normal(batch) => batch.changes.len() + 32,
        _ => 0,
    });
    sizes.sum()
}

/// Not cancel safe
pub(super) async fn send_append(
    link: &mut Link<impl Stream>,
    mut request: AppendEntriesRequest<Types>,
) -> io::Result<()> {
    let large = batches(&mut request).filter(|batch| batch.changes.len() >= DETACHED_BYTES_MIN);
    let detached: Vec<Bytes> = large.map(|batch| std::mem::take(&mut batch.changes)).collect();
    let (bytes_hint, detached_lens) = (weigh(&request), detached.iter().map(Bytes::len).collect());
    link.send(&Request::Append(Append { request, detached_lens }), bytes_hint).await?;
    for changes in detached {
        link.0.write_all(&changes).await?;
    }
    link.0.flush().await
}

impl Append {
    /// Reads the changes that follow its frame. Not cancel safe
    pub(super) async fn complete(
        self,
        link: &mut Link<impl Stream>,
    ) -> io::Result<AppendEntriesRequest<Types>> {
        let (mut request, mut lens) = (self.request, self.detached_lens.into_iter());
        for batch in batches(&mut request).filter(|batch| batch.changes.is_empty()) {
            let len = lens.next().ok_or(io::ErrorKind::InvalidData)?;
            let mut changes = Vec::with_capacity(len.min(TRUSTED_BYTES_MAX));
            if (&mut link.0).take(len as u64).read_to_end(&mut changes).await? < len {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            batch.changes = changes.into();
        }
        Ok(request)
    }
}

type Receiving<S> = Link<Join<ReadHalf<S>, Sink>>;
type Sending<S> = Link<Join<Empty, WriteHalf<S>>>;

/// Makes a link that only receives and one that only sends, so that neither waits for the other
pub(super) fn split<S: Stream>(stream: S) -> (Receiving<S>, Sending<S>) {
    use tokio::io::{empty, join, sink};
    let (reader, writer) = tokio::io::split(stream);
    (Link(join(reader, sink())), Link(join(empty(), writer)))
}
