use crate::{Message, Millis};

/// A message's place in one queue
#[derive(Clone, Debug, PartialEq, Eq)]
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
    pub durable: bool,
    /// The message
    pub message: Message,
}

impl Entry {
    /// What the store adds to each entry of a segment, which offsets have to allow for
    pub const FRAME_BYTES: usize = 12;
    const HEAD_BYTES: usize = 21;
    /// An entry, its share of a list's spare capacity, and the allocator's part of its message
    const OVERHEAD_BYTES: usize = 96;

    /// Appends the form that it has in a segment
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self.seq.to_le_bytes());
        out.extend(self.time.to_le_bytes());
        out.extend(self.returns.to_le_bytes());
        out.push(u8::from(self.redelivered) | u8::from(self.durable) << 1);
        out.extend_from_slice(self.message.as_bytes());
    }

    /// The inverse of [`Self::encode`]
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (seq, bytes) = bytes.split_first_chunk()?;
        let (time, bytes) = bytes.split_first_chunk()?;
        let (returns, bytes) = bytes.split_first_chunk()?;
        let (flags, message) = bytes.split_first()?;
        Some(Self {
            seq: u64::from_le_bytes(*seq),
            time: u64::from_le_bytes(*time),
            returns: u32::from_le_bytes(*returns),
            redelivered: flags & 1 != 0,
            durable: flags & 2 != 0,
            message: Message::from_bytes(message)?,
        })
    }

    /// The room that it takes in a segment
    pub fn disk_bytes(&self) -> u64 {
        (Self::FRAME_BYTES + Self::HEAD_BYTES + self.message.size()) as u64
    }

    /// The memory that it takes, if no other queue shares its message
    #[inline]
    pub fn memory_bytes(&self) -> u64 {
        Self::memory_bytes_for(&self.message)
    }

    #[inline]
    pub(crate) fn memory_bytes_for(message: &Message) -> u64 {
        (Self::OVERHEAD_BYTES + message.size()) as u64
    }
}

/// A number of messages, and the size of their bodies
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) count: u64,
    pub(crate) bytes: u64,
}

impl Tally {
    #[inline]
    pub(crate) fn of(message: &Message) -> Self {
        Self { count: 1, bytes: message.body().len() as u64 }
    }
}

impl std::ops::Add for Tally {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self { count: self.count + other.count, bytes: self.bytes + other.bytes }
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
        *self = Self { count: self.count - other.count, bytes: self.bytes - other.bytes };
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |sum, tally| sum + tally)
    }
}
