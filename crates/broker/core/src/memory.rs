//! The memory that a vhost's messages take, and what it gives up when that is short.

use std::sync::atomic::Ordering::Relaxed;

use crate::Entry;

/// The memory that messages take. One that several queues share counts once in each field
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    /// At the back of queues
    pub tail_bytes: u64,
    /// At the front of queues: read from disk, or requeued
    pub front_bytes: u64,
    /// The messages of unsettled deliveries, held dead letters and retries, as far as they can go to disk
    pub delivered_bytes: u64,
    /// What stays of those until they are settled
    pub unsettled_bytes: u64,
    /// The deliveries that their connections have yet to take, each counted in full
    pub output_bytes: u64,
}

/// Where in a vhost an entry is
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holder {
    Tail,
    Front,
    Delivered,
}

impl Memory {
    #[inline(always)]
    pub(crate) fn add(&mut self, holder: Holder, entry: &Entry) {
        let is_first = entry.shared_stub().is_none_or(|stub| {
            let count = &stub.entry_counts[holder as usize];
            count.store(count.load(Relaxed) + 1, Relaxed);
            count.load(Relaxed) == 1
        });
        self.change(holder, entry, is_first, |sum, bytes| *sum += bytes);
    }

    #[inline(always)]
    pub(crate) fn subtract(&mut self, holder: Holder, entry: &Entry) {
        let is_last = entry.shared_stub().is_none_or(|stub| {
            let count = &stub.entry_counts[holder as usize];
            count.store(count.load(Relaxed) - 1, Relaxed);
            count.load(Relaxed) == 0
        });
        self.change(holder, entry, is_last, |sum, bytes| *sum -= bytes);
    }

    #[inline(always)]
    pub(crate) fn change(
        &mut self,
        holder: Holder,
        entry: &Entry,
        with_message: bool,
        apply: impl Fn(&mut u64, u64),
    ) {
        let (own_bytes, message_bytes) = entry.memory_parts();
        let message_bytes = if with_message { message_bytes } else { 0 };
        match holder {
            Holder::Tail => apply(&mut self.tail_bytes, own_bytes + message_bytes),
            Holder::Front => apply(&mut self.front_bytes, own_bytes + message_bytes),
            Holder::Delivered => {
                apply(&mut self.unsettled_bytes, own_bytes);
                apply(&mut self.delivered_bytes, message_bytes);
            }
        }
    }

    /// Loads or evicts the message of an entry that stays where it is
    pub(crate) fn update<T>(
        &mut self,
        holder: Holder,
        entry: &mut Entry,
        edit: impl FnOnce(&mut Entry) -> T,
    ) -> T {
        self.subtract(holder, entry);
        let outcome = edit(entry);
        self.add(holder, entry);
        outcome
    }
}

/// What the driver finds short, over all vhosts
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shortage {
    /// Set while too many deliveries are unsettled: a channel that has this many gets no more
    pub unsettled_count_max: Option<usize>,
    /// How much waits to be written to sockets
    pub sockets: SocketLoad,
}

impl Shortage {
    /// Whether a message of this size is neither read nor delivered for now
    #[inline]
    pub(crate) fn holds_back(self, bytes: u64) -> bool {
        /// A socket's buffer in the kernel takes this much at once
        const SMALL_BYTES_MAX: u64 = 64 << 10;
        self.sockets == SocketLoad::Full && bytes > SMALL_BYTES_MAX
    }
}

/// How much waits to be written to sockets
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum SocketLoad {
    /// Little
    #[default]
    Light,
    /// Much, so each connection's window is small
    Heavy,
    /// All that may, so no large message is read or delivered either
    Full,
}
