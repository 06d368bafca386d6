//! The form that entries and messages have in a spool.
//!
//! Every frame begins with an entry's number (8), time (8), returns (4) and flags (1). What follows
//! is a message or, with the flag `REFERENCES`, a list of entries whose messages lie elsewhere.

use serde::{Deserialize, Serialize};

use crate::entry::Content;
use crate::stub::StubRef;
use crate::{Address, Entry, Message, Outline, Span};

const HEAD_BYTES: usize = 21;

const REDELIVERED: u8 = 1;
const DURABLE: u8 = 2;
const PREDATES_CRASH: u8 = 4;
/// Only in a reference
const IS_OSLO: u8 = 8;
const REFERENCES: u8 = 128;

/// One record of a spool, on its way there
#[derive(Debug)]
pub struct Frame(Kind);

#[derive(Debug)]
enum Kind {
    /// An entry with a message that nothing else has
    Inline(Entry),
    /// A message to which entries refer. The stub keeps its hold until the frame is written
    Message(Message, #[expect(dead_code, reason = "it is only held")] StubRef),
    References(Vec<u8>),
}

/// The first bytes of a frame, which are also all of an entry but its message
#[derive(Clone, Copy, Default)]
pub(crate) struct Head {
    seq: u64,
    time: u64,
    returns: u32,
    flags: u8,
}

/// An entry in a list. Each step is from the one before it, so that it takes about 11 bytes
#[derive(Serialize, Deserialize)]
struct Reference {
    seq_step: i64,
    time_step: i64,
    returns: u32,
    flags: u8,
    spool_step: i64,
    /// From the end of the last message
    offset_step: i64,
    body_len: u32,
    rest_len: u32,
    ttl_ms: Option<u32>,
}

impl Head {
    fn of(entry: &Entry) -> Self {
        let flag = |flag, is_set| if is_set { flag } else { 0 };
        let flags = flag(REDELIVERED, entry.redelivered)
            | flag(DURABLE, entry.durable)
            | flag(PREDATES_CRASH, entry.predates_crash);
        Self { seq: entry.seq, time: entry.time, returns: entry.returns, flags }
    }

    pub(crate) fn entry(self, content: Content) -> Entry {
        let mut entry = Entry::new(self.seq, self.time, self.flags & DURABLE != 0, content);
        entry.returns = self.returns;
        entry.redelivered = self.flags & REDELIVERED != 0;
        entry.predates_crash = self.flags & PREDATES_CRASH != 0;
        entry
    }

    fn encode(self, out: &mut Vec<u8>) {
        out.extend(self.seq.to_le_bytes());
        out.extend(self.time.to_le_bytes());
        out.extend(self.returns.to_le_bytes());
        out.push(self.flags);
    }

    /// Returns it with the rest of its frame
    pub(crate) fn decode(frame: &[u8]) -> Option<(Self, &[u8])> {
        let (seq, rest) = frame.split_first_chunk()?;
        let (time, rest) = rest.split_first_chunk()?;
        let (returns, rest) = rest.split_first_chunk()?;
        let (&flags, rest) = rest.split_first()?;
        let (seq, time) = (u64::from_le_bytes(*seq), u64::from_le_bytes(*time));
        Some((Self { seq, time, returns: u32::from_le_bytes(*returns), flags }, rest))
    }

    pub(crate) fn has_references(self) -> bool {
        self.flags & REFERENCES != 0
    }

    /// The entries in `rest`, which follows a head that [`Self::has_references`]
    pub(crate) fn references(
        self,
        mut rest: &[u8],
    ) -> impl Iterator<Item = (Self, Address, Outline)> {
        let (mut head, mut next) = (self, Address::default());
        std::iter::from_fn(move || {
            let reference: Reference;
            (reference, rest) = postcard::take_from_bytes(rest).ok()?;
            let Reference { returns, flags, body_len, ttl_ms, .. } = reference;
            let seq = head.seq.wrapping_add_signed(reference.seq_step);
            let time = head.time.wrapping_add_signed(reference.time_step);
            let spool = next.spool.wrapping_add_signed(reference.spool_step);
            let offset = next.offset.wrapping_add_signed(reference.offset_step);
            let size = body_len.checked_add(reference.rest_len)?;
            let outline = Outline { size, body_len, ttl_ms, is_oslo: flags & IS_OSLO != 0 };
            head = Self { seq, time, returns, flags };
            next = Address {
                spool,
                offset: offset.checked_add(Frame::disk_bytes_for(size as usize))?,
            };
            Some((head, Address { spool, offset }, outline))
        })
    }
}

impl Frame {
    /// What the store adds to each frame, which offsets have to allow for
    pub const OVERHEAD_BYTES: usize = 12;
    /// A read brings a frame's entries together, and 10,000 queues may each be read at once
    pub(crate) const REFERENCE_COUNT_MAX: usize = 16;

    pub(crate) fn inline(entry: Entry) -> Self {
        Self(Kind::Inline(entry))
    }

    pub(crate) fn message(message: Message, stub: StubRef) -> Self {
        Self(Kind::Message(message, stub))
    }

    /// For some entries, each with the span of its message
    pub(crate) fn references(entries: &[(Entry, Span)]) -> Self {
        let (mut last, mut next) = (Head::of(&entries[0].0), Address::default());
        let mut bytes = Vec::with_capacity(HEAD_BYTES + 16 * entries.len());
        Head { flags: REFERENCES, ..last }.encode(&mut bytes);
        let step = |to: u64, from: u64| to.wrapping_sub(from).cast_signed();
        for (entry, span) in entries {
            let (head, stub) = (Head::of(entry), entry.referred_stub());
            let Outline { size, body_len, ttl_ms, is_oslo } = stub.expect("it has a span").outline;
            let reference = Reference {
                seq_step: step(head.seq, last.seq),
                time_step: step(head.time, last.time),
                returns: head.returns,
                flags: head.flags | if is_oslo { IS_OSLO } else { 0 },
                spool_step: step(span.spool, next.spool),
                offset_step: step(span.start, next.offset),
                body_len,
                rest_len: size - body_len,
                ttl_ms,
            };
            bytes = postcard::to_extend(&reference, bytes).expect("a reference is plain data");
            (last, next) = (head, Address { spool: span.spool, offset: span.end });
        }
        Self(Kind::References(bytes))
    }

    /// Appends what the store is to keep
    pub fn encode(&self, out: &mut Vec<u8>) {
        let (head, message) = match &self.0 {
            Kind::Inline(entry) => (Head::of(entry), entry.loaded()),
            Kind::Message(message, _) => (Head::default(), message),
            Kind::References(bytes) => return out.extend_from_slice(bytes),
        };
        head.encode(out);
        out.extend_from_slice(message.as_bytes());
    }

    /// The messages to which an encoded frame refers, and on each of which it has a hold
    pub fn referred_spans(frame: &[u8]) -> impl Iterator<Item = Span> {
        let list = Head::decode(frame).filter(|(head, _)| head.has_references());
        let references = list.into_iter().flat_map(|(head, rest)| head.references(rest));
        references.map(|(_, address, outline)| outline.span_at(address))
    }

    /// The room that it takes in a spool
    pub fn disk_bytes(&self) -> u64 {
        match &self.0 {
            Kind::Inline(entry) => Self::disk_bytes_for(entry.loaded().size()),
            Kind::Message(message, _) => Self::disk_bytes_for(message.size()),
            Kind::References(bytes) => (Self::OVERHEAD_BYTES + bytes.len()) as u64,
        }
    }

    /// About how much memory it takes
    pub fn memory_bytes(&self) -> u64 {
        self.disk_bytes() + 4 * size_of::<Self>() as u64
    }

    pub(crate) fn disk_bytes_for(message_size: usize) -> u64 {
        (Self::OVERHEAD_BYTES + HEAD_BYTES + message_size) as u64
    }
}
