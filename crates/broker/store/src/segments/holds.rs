//! Counts who needs each byte of a spool.

use std::ops::Range;

use rangemap::RangeMap;

use super::{Address, addresses, clip};

/// No count is zero. Neighbours with the same count are one range, so a backlog takes few
#[derive(Default)]
pub(super) struct Holds(RangeMap<Address, u32>);

impl Holds {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn last_spool(&self) -> Option<u64> {
        self.0.last_range_value().map(|(range, _)| range.start.0)
    }

    pub(super) fn add(&mut self, spool: u64, offsets: Range<u64>) {
        let held = self.within(spool, &offsets);
        if !offsets.is_empty() {
            self.0.insert(addresses(spool, offsets), 1);
        }
        held.into_iter().for_each(|(part, count)| self.0.insert(addresses(spool, part), count + 1));
    }

    /// Returns the parts whose last hold this was. A part that had none is passed over
    pub(super) fn remove(&mut self, spool: u64, offsets: Range<u64>) -> Vec<Range<u64>> {
        let mut freed = Vec::new();
        for (part, count) in self.within(spool, &offsets) {
            if count > 1 {
                self.0.insert(addresses(spool, part), count - 1);
            } else {
                self.0.remove(addresses(spool, part.clone()));
                freed.push(part);
            }
        }
        freed
    }

    /// The parts of `offsets` that nobody holds
    pub(super) fn gaps(&self, spool: u64, offsets: Range<u64>) -> Vec<Range<u64>> {
        self.0.gaps(&addresses(spool, offsets)).map(|gap| gap.start.1..gap.end.1).collect()
    }

    fn within(&self, spool: u64, offsets: &Range<u64>) -> Vec<(Range<u64>, u32)> {
        let parts = self.0.overlapping(addresses(spool, offsets.clone()));
        let parts = parts.map(|(range, &count)| (clip(range, offsets), count));
        parts.filter(|(part, _)| !part.is_empty()).collect()
    }
}
