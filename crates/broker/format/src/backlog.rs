//! The stored form of a backlog in a checkpoint: its runs, and the entries that are in none.

use std::ops::Range;

use arneb_core::{Address, Outline, Span, StoredContent, StoredEntry, StoredRun};
use minicbor::{Decode, Encode};
use serde::Deserialize;

use crate::FormatError;
use crate::encoding::Blob;
use crate::record::load_message;

#[rustfmt::skip]
#[derive(Encode, Decode, Deserialize)]
pub(crate) struct Run {
    #[n(0)] spool: u64,
    #[n(1)] offsets: Range<u64>,
    #[n(2)] seqs: Range<u64>,
    #[n(3)] earliest: u64,
    #[n(4)] latest: u64,
    #[n(5)] count: u64,
    #[n(6)] bytes: u64,
    /// The spools and the size of the messages to which it refers
    #[n(7)] #[serde(skip)] referred: Option<(Range<u64>, u64)>,
}

#[rustfmt::skip]
#[derive(Encode, Decode, Deserialize)]
pub(crate) struct Entry<'a> {
    #[n(0)] seq: u64,
    #[n(1)] time: u64,
    #[n(2)] returns: u32,
    #[n(3)] redelivered: bool,
    /// Always true
    #[n(4)] durable: bool,
    /// Empty if there is a `reference`
    #[b(5)] #[serde(borrow)] message: Blob<'a>,
    #[n(6)] #[serde(skip)] reference: Option<Reference>,
    #[n(7)] #[serde(skip)] predates_crash: Option<bool>,
}

#[rustfmt::skip]
#[derive(Encode, Decode)]
struct Reference {
    #[n(0)] spool: u64,
    #[n(1)] offset: u64,
    #[n(2)] size: u32,
    #[n(3)] body_len: u32,
    #[n(4)] is_oslo: bool,
    #[n(5)] ttl_ms: Option<u32>,
}

impl Run {
    pub(crate) fn of(run: &StoredRun) -> Self {
        let StoredRun { span, seqs, earliest, latest, count, bytes, referred_spools, .. } =
            run.clone();
        let referred =
            (!referred_spools.is_empty()).then_some((referred_spools, run.referred_bytes));
        let (spool, offsets) = (span.spool, span.start..span.end);
        Self { spool, offsets, seqs, earliest, latest, count, bytes, referred }
    }

    pub(crate) fn load(self) -> StoredRun {
        let Self { spool, offsets, seqs, earliest, latest, count, bytes, referred } = self;
        let (referred_spools, referred_bytes) = referred.unwrap_or_default();
        let span = Span { spool, start: offsets.start, end: offsets.end };
        StoredRun { span, seqs, earliest, latest, count, bytes, referred_spools, referred_bytes }
    }
}

impl<'a> Entry<'a> {
    pub(crate) fn of(entry: &'a StoredEntry) -> Self {
        let StoredEntry { seq, time, returns, redelivered, predates_crash, ref content } = *entry;
        let (message, reference) = match *content {
            StoredContent::Inline(ref message) => (Blob(message.as_bytes()), None),
            StoredContent::Reference(Address { spool, offset }, outline) => {
                let Outline { size, body_len, ttl_ms, is_oslo } = outline;
                (Blob(&[]), Some(Reference { spool, offset, size, body_len, is_oslo, ttl_ms }))
            }
        };
        let predates_crash = predates_crash.then_some(true);
        Self { seq, time, returns, redelivered, durable: true, message, reference, predates_crash }
    }

    pub(crate) fn load(self) -> Result<StoredEntry, FormatError> {
        let Self { seq, time, returns, redelivered, .. } = self;
        let content = match self.reference {
            None => StoredContent::Inline(load_message(self.message)?),
            Some(Reference { spool, offset, size, body_len, is_oslo, ttl_ms }) => {
                let outline = Outline { size, body_len, ttl_ms, is_oslo };
                StoredContent::Reference(Address { spool, offset }, outline)
            }
        };
        let predates_crash = self.predates_crash == Some(true);
        Ok(StoredEntry { seq, time, returns, redelivered, predates_crash, content })
    }
}
