use std::ops::{AddAssign, Index};

/// Something that happens to messages
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// Published on a channel, or accepted by a queue
    Published,
    /// Mandatory, unroutable and sent back
    Returned,
    /// Unroutable and dropped
    Dropped,
    /// Turned away by a full queue
    Refused,
    /// Delivered to a consumer that acknowledges
    Delivered,
    /// Delivered to a consumer that does not
    DeliveredNoAck,
    /// Fetched with `basic.get`, to be acknowledged
    Got,
    /// Fetched with `basic.get` and no acknowledgement
    GotNoAck,
    /// A `basic.get` found nothing
    GotEmpty,
    /// Delivered or fetched, and marked as redelivered
    Redelivered,
    /// Acknowledged by a consumer
    Acked,
    /// Rejected, expired, pushed out or past its delivery limit, with or without a dead-letter exchange
    Died,
    /// A dead letter that one or all of its queues did not get
    DeadLetterDropped,
    /// Dropped by a queue that has had a message with the same id
    Deduplicated,
    /// Unreadable on disk
    Damaged,
}

/// How often each [`Counter`] has counted since the broker started
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters([u64; Counter::Damaged as usize + 1]);

impl Counters {
    #[inline]
    pub(crate) fn add(&mut self, counter: Counter, count: u64) {
        self.0[counter as usize] += count;
    }

    /// Deliveries and gets of every kind
    pub fn handed_out(&self) -> u64 {
        use Counter::{Delivered, DeliveredNoAck, Got, GotNoAck};
        self[Delivered] + self[DeliveredNoAck] + self[Got] + self[GotNoAck]
    }
}

impl Index<Counter> for Counters {
    type Output = u64;

    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}

impl AddAssign<&Self> for Counters {
    fn add_assign(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += count);
    }
}

/// A histogram of the sizes of bodies
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BodySizes {
    /// How many were up to each of [`Self::BOUNDS_BYTES`] and above the one before, and last the rest
    pub counts: [u64; BodySizes::BOUNDS_BYTES.len() + 1],
    /// All together
    pub sum_bytes: u64,
}

impl BodySizes {
    /// RabbitMQ's, which its dashboard names
    pub const BOUNDS_BYTES: [u64; 8] =
        [100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 50_000_000, 100_000_000];

    #[inline]
    pub(crate) fn add(&mut self, bytes: u64) {
        self.counts[Self::BOUNDS_BYTES.iter().take_while(|&&bound| bound < bytes).count()] += 1;
        self.sum_bytes += bytes;
    }
}
