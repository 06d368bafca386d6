use std::sync::Arc;

use crate::stub::{Stub, StubRef};
use crate::{Address, Amount, Ledger, Message, Millis, Outline, Place, Span};

/// A message's place in one queue
#[derive(Clone, Debug)]
pub struct Entry {
    /// Counts the queue's messages from zero; a stream's offset
    pub seq: u64,
    /// When it expires; in a stream, when it arrived; if it is delayed, when it is due
    pub time: Millis,
    /// How often a consumer has given it back; counted in quorum queues only
    pub returns: u32,
    /// Whether it is known to have been delivered before
    pub redelivered: bool,
    /// Whether the journal knows of it, and must be told when it goes
    pub(crate) durable: bool,
    /// Whether it was in its queue before a crash, under a lower number
    pub(crate) predates_crash: bool,
    /// Whether its message had a stub when it got it. Only then does [`Memory`](crate::Memory) count
    /// the message once for all its entries
    is_shared: bool,
    pub(crate) content: Content,
}

#[derive(Clone, Debug)]
pub(crate) enum Content {
    Loaded(Message),
    Evicted(StubRef),
}

/// How much of a queue's message is in memory
// A whole word, since a copy of a `Front` that was made with one byte of it stalls the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub(crate) enum Presence {
    /// Not even its entry
    Unread,
    /// Its entry, with a stub
    Evicted,
    /// Its entry, whose message has turned out to be unreadable
    Lost,
    Loaded,
}

/// A durable [`Entry`] as a checkpoint has it
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are those of `Entry`")]
pub struct StoredEntry {
    pub seq: u64,
    pub time: Millis,
    pub returns: u32,
    pub redelivered: bool,
    pub predates_crash: bool,
    pub content: StoredContent,
}

/// The message of a [`StoredEntry`]
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoredContent {
    /// All of it
    Inline(Message),
    /// Where it is
    Reference(Address, Outline),
}

impl Entry {
    /// An entry, its share of a list's spare capacity, and the allocator's part of its message
    pub(crate) const OVERHEAD_BYTES: u64 = 96;
    /// A smaller message takes little more than a stub would, so it stays with its entry
    pub(crate) const EVICTED_BYTES_MIN: usize = 256;

    /// One that has never been delivered
    #[inline(always)]
    pub(crate) fn new(seq: u64, time: Millis, durable: bool, content: Content) -> Self {
        let is_shared = matches!(&content, Content::Loaded(message) if message.stub().is_some());
        let (returns, redelivered, predates_crash) = (0, false, false);
        Self { seq, time, returns, redelivered, durable, predates_crash, is_shared, content }
    }

    /// For a message that a queue has just admitted
    #[inline(always)]
    pub(crate) fn at(place: &Place, durable: bool, message: Message) -> Self {
        Self::new(place.seq, place.time, durable, Content::Loaded(message))
    }

    pub(crate) fn restore(stored: StoredEntry, ledger: &Arc<Ledger>) -> Self {
        let StoredEntry { seq, time, returns, redelivered, predates_crash, content } = stored;
        let content = match content {
            StoredContent::Inline(message) => Content::Loaded(message),
            StoredContent::Reference(address, outline) => {
                Content::Evicted(Stub::at(ledger, outline, address))
            }
        };
        Self { returns, redelivered, predates_crash, ..Self::new(seq, time, true, content) }
    }

    /// `None` unless it is durable and readable. A shared message must have been stored
    pub(crate) fn stored(&self) -> Option<StoredEntry> {
        let Self { seq, time, returns, redelivered, durable, predates_crash, .. } = *self;
        if !durable || self.presence() == Presence::Lost {
            return None;
        }
        let content = match self.referred_stub() {
            Some(stub) => {
                let span = stub.span().expect("`Snapshot::store_shared` has come first");
                StoredContent::Reference(span.address(), stub.outline)
            }
            None => StoredContent::Inline(self.loaded().clone()),
        };
        Some(StoredEntry { seq, time, returns, redelivered, predates_crash, content })
    }

    /// Its message, unless that is on disk
    #[inline(always)]
    pub fn message(&self) -> Option<&Message> {
        match &self.content {
            Content::Loaded(message) => Some(message),
            Content::Evicted(_) => None,
        }
    }

    /// Where its message is, if that is not in memory
    pub fn evicted_to(&self) -> Option<Span> {
        self.evicted_stub()?.span()
    }

    /// Notes that what is at [`Self::evicted_to`] is damaged, which drops every entry that shares it
    pub fn mark_lost(&self) {
        self.evicted_stub().inspect(|stub| stub.mark_lost());
    }

    #[inline(always)]
    pub(crate) fn loaded(&self) -> &Message {
        self.message().expect("the message has been loaded")
    }

    #[inline(always)]
    pub(crate) fn presence(&self) -> Presence {
        match &self.content {
            Content::Loaded(_) => Presence::Loaded,
            Content::Evicted(stub) if stub.is_lost() => Presence::Lost,
            Content::Evicted(_) => Presence::Evicted,
        }
    }

    pub(crate) fn evicted_stub(&self) -> Option<&StubRef> {
        match &self.content {
            Content::Loaded(_) => None,
            Content::Evicted(stub) => Some(stub),
        }
    }

    #[inline(always)]
    pub(crate) fn shared_stub(&self) -> Option<&StubRef> {
        if self.is_shared { self.message()?.stub() } else { None }
    }

    /// Set if the entry goes to disk as a reference, and not with a copy of its message
    pub(crate) fn referred_stub(&self) -> Option<&StubRef> {
        self.evicted_stub().or_else(|| self.shared_stub())
    }

    /// Takes the message that was at [`Self::evicted_to`]
    pub(crate) fn load(&mut self, message: Message) {
        (self.is_shared, self.content) = (message.stub().is_some(), Content::Loaded(message));
    }

    /// Lets go of its message, for which `stub` stands from now on
    pub(crate) fn evict(&mut self, stub: StubRef) {
        (self.is_shared, self.content) = (false, Content::Evicted(stub));
    }

    pub(crate) fn evict_if_stored(&mut self) {
        if let Some(stub) = self.shared_stub().filter(|stub| stub.span().is_some()) {
            self.evict(stub.clone());
        }
    }

    pub(crate) fn outline(&self) -> Outline {
        match &self.content {
            Content::Loaded(message) => Outline::of(message),
            Content::Evicted(stub) => stub.outline,
        }
    }

    #[inline(always)]
    pub(crate) fn tally(&self) -> Tally {
        let bytes = match &self.content {
            Content::Loaded(message) => message.body().len() as u64,
            Content::Evicted(stub) => stub.outline.body_len.into(),
        };
        Tally::new(1, bytes, self.durable)
    }

    #[inline(always)]
    pub(crate) fn is_oslo(&self) -> bool {
        match &self.content {
            Content::Loaded(message) => message.is_oslo(),
            Content::Evicted(stub) => stub.outline.is_oslo,
        }
    }

    /// The memory that it takes itself, and that of a message which it could let go of
    #[inline(always)]
    pub(crate) fn memory_parts(&self) -> (u64, u64) {
        match self.message().map(Message::size) {
            None => (Self::OVERHEAD_BYTES + Stub::MEMORY_BYTES, 0),
            // A fanout grows many short lists at once, and the blocks that they outgrow stay unused.
            Some(size) if self.is_shared => {
                (2 * Self::OVERHEAD_BYTES, size as u64 + Stub::MEMORY_BYTES)
            }
            Some(size) if size < Self::EVICTED_BYTES_MIN => (Self::OVERHEAD_BYTES + size as u64, 0),
            Some(size) => (Self::OVERHEAD_BYTES, size as u64),
        }
    }

    /// The memory that it takes, if no other entry shares its message
    #[inline(always)]
    pub fn memory_bytes(&self) -> u64 {
        let (own_bytes, message_bytes) = self.memory_parts();
        own_bytes + message_bytes
    }
}

/// A number of messages, and the size of their bodies
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) count: u64,
    pub(crate) bytes: u64,
    /// The share of those that outlives the process, for listings
    pub(crate) durable: Amount,
}

impl Tally {
    #[inline]
    pub(crate) fn new(count: u64, bytes: u64, is_durable: bool) -> Self {
        Self {
            count,
            bytes,
            durable: if is_durable { Amount { count, bytes } } else { Amount::default() },
        }
    }

    #[inline]
    pub(crate) fn of(message: &Message) -> Self {
        Self::new(1, message.body().len() as u64, false)
    }
}

impl std::ops::Add for Tally {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        let (ours, theirs) = (self.durable, other.durable);
        Self {
            count: self.count + other.count,
            bytes: self.bytes + other.bytes,
            durable: Amount { count: ours.count + theirs.count, bytes: ours.bytes + theirs.bytes },
        }
    }
}

impl std::ops::AddAssign for Tally {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl std::ops::SubAssign for Tally {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        self.count -= other.count;
        self.bytes -= other.bytes;
        self.durable.count -= other.durable.count;
        self.durable.bytes -= other.durable.bytes;
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |sum, tally| sum + tally)
    }
}
