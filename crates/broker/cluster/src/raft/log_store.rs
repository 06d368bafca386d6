//! Raft's log is the journal.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};

use arneb_engine::Replica;
use arneb_format::{Body, EntryId, LogEntry, RaftIndex};
use bytes::Bytes;
use futures_util::{Stream, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::EntryOf;
use openraft::{Entry, EntryPayload, LogState, RaftLogReader};

use super::stored::{decode_members, encode_members};
use super::{Local, LogId, Types, Vote, blocking, entry_id, log_id};

/// How much goes to a follower in one request
const REQUEST_BYTES: u64 = 2 << 20;

#[derive(Clone)]
pub(crate) struct LogStore(pub(crate) Replica);

impl LogStore {
    async fn read(
        &self,
        indexes: Range<RaftIndex>,
        bytes_max: u64,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let entries = match self.0.read_cached(indexes.clone(), bytes_max) {
            Some(entries) => entries,
            None => {
                let replica = self.0.clone();
                blocking(move || replica.read(indexes, bytes_max))
                    .await
                    .map_err(io::Error::other)?
            }
        };
        let entry = |LogEntry { id, body }| match body {
            Body::Batch(batch) => {
                Entry { log_id: log_id(id), payload: EntryPayload::Normal(batch) }
            }
            Body::Other(bytes) => own_entry(id, Some(bytes)),
        };
        Ok(entries.into_iter().map(entry).collect())
    }
}

fn own_entry(id: EntryId, bytes: Option<Bytes>) -> EntryOf<Types> {
    let members = bytes.filter(|bytes| !bytes.is_empty()).map(|bytes| decode_members(&bytes));
    Entry {
        log_id: log_id(id),
        payload: members.map_or(EntryPayload::Blank, EntryPayload::Membership),
    }
}

fn indexes(range: impl RangeBounds<u64>) -> Range<RaftIndex> {
    let start = match range.start_bound() {
        Bound::Included(&index) => index,
        Bound::Excluded(&index) => index + 1,
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&index) => index + 1,
        Bound::Excluded(&index) => index,
        Bound::Unbounded => u64::MAX,
    };
    RaftIndex(start)..RaftIndex(end)
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read(indexes(range), u64::MAX).await
    }

    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        self.read(indexes(start..end), REQUEST_BYTES).await
    }

    /// Only the state machine reads this, and openraft gathers all of it in memory first. So
    /// batches come as blanks: the replica reads them itself, a few at a time
    async fn entries_stream<R>(
        &mut self,
        range: R,
    ) -> impl Stream<Item = io::Result<EntryOf<Types>>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        stream::iter(
            self.0.outline(indexes(range)).into_iter().map(|(id, bytes)| Ok(own_entry(id, bytes))),
        )
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(Local::load(&self.0).and_then(|local| local.vote))
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let (purged, last) = self.0.log_bounds();
        Ok(LogState { last_purged_log_id: purged.map(log_id), last_log_id: last.map(log_id) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        Local::change(&self.0, |local| local.vote = Some(*vote)).await;
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        self.0.append(entries.into_iter().map(|Entry { log_id, payload }| {
            let body = match payload {
                EntryPayload::Normal(batch) => Body::Batch(batch),
                EntryPayload::Blank => Body::Other(Bytes::new()),
                EntryPayload::Membership(members) => Body::Other(encode_members(&members)),
            };
            LogEntry { id: entry_id(log_id), body }
        }));
        self.0.flush(|| flushed.io_completed(Ok(())));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.0.truncate(RaftIndex::after(last.map(entry_id)));
        Ok(())
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.0.purge(entry_id(last));
        Ok(())
    }
}
