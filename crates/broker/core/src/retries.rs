//! The messages that consumers have given back, and that wait before they are delivered again.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use crate::backlog::Spiller;
use crate::memory::Holder;
use crate::{Effects, Entry, Memory, Millis, NEVER};

/// The journal has them as given back, so a restart or a failover ends their wait
#[derive(Default)]
pub(crate) struct Retries {
    /// By due time and number, each with its lane
    waiting: BTreeMap<(Millis, u64), (u8, Entry)>,
    /// Those whose messages may still be in memory
    unevicted: BTreeSet<(Millis, u64)>,
}

impl Retries {
    /// So many may wait even while memory is short
    const FEW_MAX: usize = 32;

    pub(crate) fn len(&self) -> usize {
        self.waiting.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Whether nothing more may leave the queue, since any message that does could join these
    #[inline]
    pub(crate) fn is_full(&self, is_memory_short: bool) -> bool {
        is_memory_short && self.len() >= Self::FEW_MAX
    }

    pub(crate) fn has_messages(&self) -> bool {
        !self.unevicted.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &(u8, Entry)> {
        self.waiting.values()
    }

    pub(crate) fn first_due(&self) -> Millis {
        self.waiting.first_key_value().map_or(NEVER, |(&(due, _), _)| due)
    }

    pub(crate) fn push(&mut self, due: Millis, lane: u8, entry: Entry, memory: &mut Memory) {
        memory.add(Holder::Delivered, &entry);
        self.unevicted.insert((due, entry.seq));
        self.waiting.insert((due, entry.seq), (lane, entry));
    }

    pub(crate) fn take_first(&mut self, memory: &mut Memory) -> Option<(u8, Entry)> {
        let (key, (lane, entry)) = self.waiting.pop_first()?;
        self.unevicted.remove(&key);
        memory.subtract(Holder::Delivered, &entry);
        Some((lane, entry))
    }

    pub(crate) fn clear(&mut self, effects: &mut Effects) {
        self.iter().for_each(|(_, entry)| effects.memory.subtract(Holder::Delivered, entry));
        effects.discard(self.len(), mem::take(self));
    }

    /// Evicts the messages of up to `count_max`, those first that wait longest. Returns how many
    pub(crate) fn evict(&mut self, count_max: usize, spiller: &mut Spiller<'_>) -> usize {
        let mut count = 0;
        while count < count_max
            && let Some((_, entry)) =
                self.unevicted.last().and_then(|key| self.waiting.get_mut(key))
            && spiller.evict(Holder::Delivered, entry, true)
        {
            self.unevicted.pop_last();
            count += 1;
        }
        count
    }
}
