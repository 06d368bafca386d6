//! Moves extents: out of segments that are mostly dead, and together when they are many and small.

use super::{Extent, Segments};
use crate::StoreError;

/// So many extents at the end of a spool are worth making one
const GATHERED_COUNT_MIN: usize = 8;

impl Segments {
    /// The size of all that is held
    pub fn live_bytes(&self) -> u64 {
        self.extents.live_bytes()
    }

    /// The size of what is not held, in segments that have something else which is
    pub fn wasted_bytes(&self) -> u64 {
        self.files.bytes().saturating_sub(self.live_bytes())
    }

    /// The room on the disk, now
    pub fn free_bytes(&self) -> Result<u64, StoreError> {
        self.files.folder.space().map(|space| space.free_bytes)
    }

    /// Copies part of the most wasteful segment to the newest. Says whether any was worth that
    ///
    /// An error changes nothing, and leaves nothing to retry.
    pub fn compact(&mut self) -> Result<bool, StoreError> {
        let live_permille =
            |(id, live_bytes)| (live_bytes * 1000 / self.files.len_of(id).max(1), id);
        let sound = self.extents.segments().filter(|(id, _)| !self.spoiled.contains(id));
        let Some((0..875, victim)) = sound.map(live_permille).min() else { return Ok(false) };
        self.files.flush()?;
        self.files.close(victim);
        let mut moved_bytes = 0;
        let extents = self.extents.in_segment(victim).take_while(|extent| {
            moved_bytes += extent.len();
            moved_bytes - extent.len() < self.sizes.stretch_bytes()
        });
        let (extents, target) = (Vec::from_iter(extents), self.files.open());
        let copied = self.copy(&extents, target, true);
        if copied.is_err() {
            self.files.drop_unwritten(target);
        }
        self.relocate(copied, target).map(|()| true)
    }

    /// Copies the small extents that end at `offset` to the end of `target`, if that is worth it
    ///
    /// With 10,000 queues, each spill adds a few hundred bytes to each spool, and the extents would
    /// take more memory than the messages. An extent is copied only with twice its size of later
    /// ones, so a byte moves only a few times.
    pub(super) fn gather(
        &mut self,
        spool: u64,
        offset: u64,
        target: u64,
    ) -> Result<(), StoreError> {
        let (mut extents, mut later_bytes, mut count) = (Vec::<Extent>::new(), 0, 0);
        while let Some(extent) =
            self.extents.before(spool, extents.last().map_or(offset, |it| it.offsets.start))
            && extent.len() < self.sizes.stretch_bytes() / 4
            && extents.len() < 4 * GATHERED_COUNT_MIN
            && !self.spoiled.contains(&extent.segment)
        {
            count = if 2 * extent.len() <= later_bytes { extents.len() + 1 } else { count };
            later_bytes += extent.len();
            extents.push(extent);
        }
        if count < GATHERED_COUNT_MIN {
            return Ok(());
        }
        extents.truncate(count);
        extents.reverse();
        let copied = self.copy(&extents, target, false);
        self.relocate(copied, target)
    }

    /// Appends the bytes of `extents` to `target`, and returns where the readable ones now are too
    fn copy(
        &mut self,
        extents: &[Extent],
        target: u64,
        must_write: bool,
    ) -> Result<Vec<Extent>, StoreError> {
        let (mut copies, stretch_bytes) = (Vec::new(), self.sizes.stretch_bytes());
        for extent in extents {
            let (position, mut is_whole) = (self.files.len_of(target), true);
            for start in (0..extent.len()).step_by(stretch_bytes as usize) {
                let len = (extent.len() - start).min(stretch_bytes) as usize;
                self.read_buffer.resize(self.read_buffer.len().max(len), 0);
                let piece = &mut self.read_buffer[..len];
                is_whole &= self.files.read(extent.segment, extent.position + start, piece)?;
                self.files.append(target, |out| out.extend_from_slice(piece));
                if must_write && self.files.unwritten_bytes() >= stretch_bytes {
                    self.files.flush()?;
                }
            }
            match is_whole {
                true => copies.push(Extent { segment: target, position, ..extent.clone() }),
                // The disk may yet read that sector, while a copy would have zeros for good.
                false => _ = self.spoiled.insert(extent.segment),
            }
        }
        if must_write {
            self.files.flush()?;
        }
        Ok(copies)
    }

    /// Makes the copies the ones that count
    fn relocate(
        &mut self,
        copies: Result<Vec<Extent>, StoreError>,
        target: u64,
    ) -> Result<(), StoreError> {
        let mut emptied = Vec::new();
        for copy in copies.iter().flatten() {
            self.extents.remove(copy.spool, copy.offsets.clone(), &mut emptied);
            self.extents.insert(copy.clone());
        }
        emptied.push(target);
        let discarded = self.discard_unused(emptied);
        copies.and(discarded)
    }
}
