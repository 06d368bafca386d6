//! Where the vhosts leave observations. It is bounded, and never makes a vhost wait for room.

use std::mem;

use arneb_core::{Arrival, Observation};

use crate::{Micros, VhostId};

/// Observations in the order in which they happened, and then perhaps a gap
#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) observations: Vec<(Micros, VhostId, Observation)>,
    /// When the first observation was dropped. All after it were too, so there is only one gap
    pub(crate) gap_at: Option<Micros>,
    pub(crate) dropped_count: u64,
    bytes: usize,
    largest_bytes: usize,
}

impl Batch {
    /// Twice an item, since a list's capacity can be twice its length
    const ITEM_BYTES: usize = 2 * size_of::<(Micros, VhostId, Observation)>();
    /// What a list keeps of the capacity that a burst gave it
    const SPARE_ITEMS_MAX: usize = 2048;

    pub(crate) fn is_empty(&self) -> bool {
        self.observations.is_empty() && self.gap_at.is_none()
    }

    /// Takes observations until it is full. The largest is not counted, so one of any size fits
    pub(crate) fn add(
        &mut self,
        now: Micros,
        vhost_id: VhostId,
        observations: impl Iterator<Item = Observation>,
        bytes_max: usize,
    ) {
        for observation in observations {
            let item_bytes = Self::ITEM_BYTES + held_bytes(&observation);
            let (bytes, largest_bytes) =
                (self.bytes + item_bytes, self.largest_bytes.max(item_bytes));
            if self.gap_at.is_none() && bytes - largest_bytes < bytes_max {
                (self.bytes, self.largest_bytes) = (bytes, largest_bytes);
                self.observations.push((now, vhost_id, observation));
            } else {
                self.gap_at.get_or_insert(now);
                self.dropped_count += 1;
            }
        }
    }

    /// Empties it for its next use
    pub(crate) fn reset(&mut self) {
        let mut observations = mem::take(&mut self.observations);
        observations.clear();
        observations.shrink_to(Self::SPARE_ITEMS_MAX);
        *self = Self { observations, ..Self::default() };
    }
}

fn held_bytes(observation: &Observation) -> usize {
    match observation {
        Observation::Published(it) => it.message.size() + it.arrivals.len() * size_of::<Arrival>(),
        Observation::Delivered { recovered: Some(message), .. } => message.size(),
        Observation::Clashed { difference, .. } => difference.len() + 512,
        _ => 0,
    }
}
