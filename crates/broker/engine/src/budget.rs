//! How the memory limit is shared out among all that holds messages.

use crate::{Config, machine};

const MIB: u64 = 1 << 20;
/// In two trees that are half full
const SEEN_ID_BYTES: u64 = 160;

/// Each share is for all vhosts together. `docs/architecture.md` says what happens at each
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    pub(crate) limit_bytes: u64,
    /// At the back of queues
    pub(crate) tail_bytes_max: u64,
    /// Read ahead, or requeued
    pub(crate) front_bytes_max: u64,
    /// The messages of unsettled deliveries
    pub(crate) delivered_bytes_max: u64,
    /// The same, for those that have been out for a second
    pub(crate) idle_delivered_bytes_max: u64,
    /// What stays of unsettled deliveries
    pub(crate) unsettled_bytes_max: u64,
    /// Beyond that, what all channels together may still take, in equal parts
    pub(crate) spare_unsettled_bytes: u64,
    pub(crate) transaction_bytes_max: u64,
    /// The ids that one vhost remembers for deduplication, and as many marks
    pub(crate) seen_count_max: usize,
    /// The retained messages of one vhost, which every checkpoint holds
    pub(crate) retained_bytes_max: u64,
    /// Messages of which some frames have yet to arrive
    pub(crate) arriving_bytes_max: u64,
    /// Bytes that have been read from sockets, and wait for their clients' turn
    pub(crate) unread_bytes_max: u64,
    /// What waits to be written to sockets, when windows shrink and when it is all that may
    pub(crate) heavy_socket_bytes: u64,
    pub(crate) socket_bytes_max: u64,
    /// What waits for the journal, when the clients that cause it have to wait
    pub(crate) unsynced_bytes_max: u64,
}

impl Budget {
    pub(crate) fn new(config: &Config) -> Self {
        let limit_bytes =
            config.memory_bytes_max.unwrap_or_else(|| machine::memory_bytes() / 5 * 3);
        let sixteenth = (limit_bytes / 16).max(1);
        let tail_bytes_max = config.backlog_memory_bytes.min(2 * sixteenth);
        // The caps keep the broker small on a large machine, where more would gain no speed.
        Self {
            limit_bytes,
            tail_bytes_max,
            front_bytes_max: tail_bytes_max / 3,
            delivered_bytes_max: sixteenth.min(tail_bytes_max.max(128 * MIB)),
            idle_delivered_bytes_max: tail_bytes_max / 3,
            unsettled_bytes_max: 3 * sixteenth,
            spare_unsettled_bytes: sixteenth,
            transaction_bytes_max: 4 * sixteenth,
            seen_count_max: (sixteenth / SEEN_ID_BYTES) as usize,
            retained_bytes_max: sixteenth.min(256 * MIB),
            arriving_bytes_max: 2 * sixteenth,
            unread_bytes_max: (sixteenth / 2).min(64 * MIB),
            heavy_socket_bytes: sixteenth.min(256 * MIB),
            socket_bytes_max: 3 * sixteenth,
            unsynced_bytes_max: (sixteenth / 2).min(8 * MIB),
        }
    }
}
