//! What stays in memory of a message that is shared, or on disk.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};

use crate::{Frame, Ledger, Message};

/// Where a frame begins on disk. It never changes, though the store may move the bytes
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Address {
    /// The spool: an append-only sequence of frames
    pub spool: u64,
    /// The offset in it
    pub offset: u64,
}

/// Consecutive frames of one spool
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    /// The spool
    pub spool: u64,
    /// The offset of the first
    pub start: u64,
    /// The offset after the last
    pub end: u64,
}

impl Span {
    /// Where it begins
    pub fn address(self) -> Address {
        Address { spool: self.spool, offset: self.start }
    }

    /// Adds it to a list, as part of the last span if it follows that
    pub fn add_to(self, spans: &mut Vec<Self>) {
        match spans.last_mut() {
            Some(last) if (last.spool, last.end) == (self.spool, self.start) => last.end = self.end,
            _ => spans.push(self),
        }
    }
}

/// What a queue has to know of a message without reading it
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outline {
    /// As [`Message::size`]
    pub size: u32,
    /// The size of its body
    pub body_len: u32,
    /// Its `expiration`, up to 49 days. Only the observer is told this
    pub ttl_ms: Option<u32>,
    /// Whether it looks like one of oslo.messaging's
    pub is_oslo: bool,
}

impl Outline {
    pub(crate) fn of(message: &Message) -> Self {
        Self {
            size: message.size().try_into().expect("a message is smaller than 4 GiB"),
            body_len: message.body().len() as u32,
            ttl_ms: message.ttl_ms().map(|ms| ms.try_into().unwrap_or(u32::MAX)),
            is_oslo: message.is_oslo(),
        }
    }

    /// The frame of the message, if that begins at `address`
    pub(crate) fn span_at(self, Address { spool, offset }: Address) -> Span {
        Span { spool, start: offset, end: offset + Frame::disk_bytes_for(self.size as usize) }
    }
}

/// Stands for one copy of a message in memory, and outlives it
///
/// Once it has an address it holds those bytes on disk, until it is dropped.
#[derive(Debug)]
pub(crate) struct Stub {
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) outline: Outline,
    address: OnceLock<Address>,
    is_lost: AtomicBool,
    /// How many entries have the copy, for each [`Holder`](crate::memory::Holder). Only a turn of
    /// its vhost changes these
    pub(crate) entry_counts: [AtomicU32; 3],
    pub(crate) socket_count: AtomicU32,
}

pub(crate) type StubRef = triomphe::Arc<Stub>;

impl Stub {
    /// With the allocator's part
    pub(crate) const MEMORY_BYTES: u64 = 96;

    pub(crate) fn new(ledger: &Arc<Ledger>, outline: Outline) -> StubRef {
        Self::with_address(ledger, outline, OnceLock::new())
    }

    fn with_address(ledger: &Arc<Ledger>, outline: Outline, address: OnceLock<Address>) -> StubRef {
        StubRef::new(Self {
            ledger: ledger.clone(),
            outline,
            address,
            is_lost: AtomicBool::new(false),
            entry_counts: Default::default(),
            socket_count: AtomicU32::new(0),
        })
    }

    /// For a message that is on disk already
    pub(crate) fn at(ledger: &Arc<Ledger>, outline: Outline, address: Address) -> StubRef {
        ledger.hold(outline.span_at(address));
        Self::with_address(ledger, outline, address.into())
    }

    /// Takes over the hold that appending the message makes
    pub(crate) fn set_address(&self, address: Address) {
        self.address.set(address).expect("a message is stored once");
    }

    /// `None` until the message is stored
    pub(crate) fn span(&self) -> Option<Span> {
        self.address.get().map(|&address| self.outline.span_at(address))
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.is_lost.load(Relaxed)
    }

    /// Notes that the message's bytes on disk are damaged
    pub(crate) fn mark_lost(&self) {
        self.is_lost.store(true, Relaxed);
    }
}

impl Drop for Stub {
    fn drop(&mut self) {
        if let Some(span) = self.span() {
            self.ledger.release(span);
        }
    }
}
