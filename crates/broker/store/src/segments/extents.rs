//! Where in the segments each part of a spool lies.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeMap;
use serde::{Deserialize, Serialize};

use super::{Address, addresses, clip};

/// Whole frames of one spool that lie together in one segment
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub(crate) spool: u64,
    pub(crate) offsets: Range<u64>,
    pub(crate) segment: u64,
    /// Where in the segment it begins
    pub(crate) position: u64,
}

impl Extent {
    pub(crate) fn len(&self) -> u64 {
        self.offsets.end - self.offsets.start
    }

    /// Where in the segment an offset of the spool lies
    pub(crate) fn position_of(&self, offset: u64) -> u64 {
        self.position + (offset - self.offsets.start)
    }
}

/// Equal for two extents that follow each other in both the spool and the segment, which merges them
#[derive(Clone, Copy, PartialEq, Eq)]
struct Location {
    segment: u64,
    /// The position less the offset, wrapping
    shift: u64,
}

impl Location {
    fn extent(self, spool: u64, offsets: Range<u64>) -> Extent {
        let position = offsets.start.wrapping_add(self.shift);
        Extent { spool, offsets, segment: self.segment, position }
    }
}

struct Usage {
    live_bytes: u64,
    /// Covers the spools that have had an extent in the segment, which shortens a search for them
    spools: Range<u64>,
}

#[derive(Default)]
pub(super) struct Extents {
    map: RangeMap<Address, Location>,
    /// Of each segment that has an extent
    usages: BTreeMap<u64, Usage>,
    live_bytes: u64,
}

impl Extents {
    pub(super) fn len(&self) -> usize {
        self.map.len()
    }

    pub(super) fn live_bytes(&self) -> u64 {
        self.live_bytes
    }

    /// Each segment that has an extent, with the size of its extents
    pub(super) fn segments(&self) -> impl Iterator<Item = (u64, u64)> {
        self.usages.iter().map(|(&segment, usage)| (segment, usage.live_bytes))
    }

    pub(super) fn is_used(&self, segment: u64) -> bool {
        self.usages.contains_key(&segment)
    }

    /// Its offsets must have no place yet
    pub(super) fn insert(&mut self, extent: Extent) {
        let (Extent { spool, segment, position, .. }, len) = (extent.clone(), extent.len());
        if len == 0 {
            return;
        }
        let shift = position.wrapping_sub(extent.offsets.start);
        self.map.insert(addresses(spool, extent.offsets), Location { segment, shift });
        let usage = self.usages.entry(segment).or_insert(Usage { live_bytes: 0, spools: spool..0 });
        usage.spools = usage.spools.start.min(spool)..usage.spools.end.max(spool + 1);
        usage.live_bytes += len;
        self.live_bytes += len;
    }

    /// Adds to `emptied` the segments that this leaves with no extent
    pub(super) fn remove(&mut self, spool: u64, offsets: Range<u64>, emptied: &mut Vec<u64>) {
        for extent in Vec::from_iter(self.within(spool, offsets)) {
            let usage = self.usages.get_mut(&extent.segment).expect("it has this extent");
            usage.live_bytes -= extent.len();
            self.live_bytes -= extent.len();
            if usage.live_bytes == 0 {
                self.usages.remove(&extent.segment);
                emptied.push(extent.segment);
            }
            self.map.remove(addresses(spool, extent.offsets));
        }
    }

    /// The extents of `offsets`, cut to fit them
    pub(super) fn within(
        &self,
        spool: u64,
        offsets: Range<u64>,
    ) -> impl DoubleEndedIterator<Item = Extent> {
        let parts = self.map.overlapping(addresses(spool, offsets.clone()));
        let parts = parts.map(move |(range, at)| at.extent(spool, clip(range, &offsets)));
        parts.filter(|extent| !extent.offsets.is_empty())
    }

    /// The extent that ends at `offset`, cut off there if it goes on
    pub(super) fn before(&self, spool: u64, offset: u64) -> Option<Extent> {
        let (range, at) = self.map.get_key_value(&(spool, offset.checked_sub(1)?))?;
        Some(at.extent(spool, range.start.1..offset))
    }

    pub(super) fn of_spools(&self, spools: Range<u64>) -> impl Iterator<Item = Extent> {
        let parts = self.map.overlapping((spools.start, 0)..(spools.end, 0));
        parts.map(|(range, at)| at.extent(range.start.0, range.start.1..range.end.1))
    }

    pub(super) fn in_segment(&self, segment: u64) -> impl Iterator<Item = Extent> {
        let spools = self.usages.get(&segment).map_or(0..0, |usage| usage.spools.clone());
        self.of_spools(spools).filter(move |extent| extent.segment == segment)
    }
}
