//! Backlogs on disk: any number of spools, in few files.
//!
//! A *spool* is a sequence of records that is only appended to, and whose offsets never change. Its
//! bytes lie in *extents* of *segments*, the files, which all spools share. So a checkpoint syncs few
//! files however many queues there are, and bytes can move without anybody who refers to them knowing.
//!
//! Bytes are kept while they are *held*. An append makes the first hold, and anybody who comes to
//! refer to them adds another. A checkpoint stores the extents and no holds: after a recovery the
//! user holds anew what it refers to, so no miscount outlives the process.

mod compaction;
mod extents;
mod files;
mod holds;

use std::collections::BTreeSet;
use std::mem;
use std::ops::Range;

pub(crate) use extents::Extent;
use extents::Extents;
use files::{Files, UnsyncedFile};
use holds::Holds;
use rangemap::RangeSet;

use crate::folder::{FileHeader, Folder, Name};
use crate::frames::{Frames, Scanner};
use crate::{Damage, Sizes, StoreError};

/// Positions in a segment count from the end of its file header
pub(crate) const BASE: u64 = FileHeader::LEN as u64;
const BUFFER_BYTES_KEPT: usize = 2 << 20;

/// A spool, and an offset in it
type Address = (u64, u64);

fn addresses(spool: u64, offsets: Range<u64>) -> Range<Address> {
    (spool, offsets.start)..(spool, offsets.end)
}

/// What `range` has of `offsets`
fn clip(range: &Range<Address>, offsets: &Range<u64>) -> Range<u64> {
    range.start.1.max(offsets.start)..range.end.1.min(offsets.end)
}

/// The segments of one folder, and the spools in them
pub struct Segments {
    sizes: Sizes,
    files: Files,
    /// Covers only what is held, except in a recovery until [`Self::drop_unheld`]
    extents: Extents,
    holds: Holds,
    /// The segments of which some part could not be read, and which are therefore not compacted
    spoiled: BTreeSet<u64>,
    read_buffer: Vec<u8>,
}

/// How a [`Segments::read`] went
#[derive(Debug, PartialEq, Eq)]
pub struct SegmentRead {
    /// Where to go on
    pub next_offset: u64,
    /// Set if bytes were passed over
    pub damage: Option<Damage>,
}

/// The segments of a checkpoint in progress, and which of them it has to sync
pub struct Unsynced {
    pub(crate) extents: Vec<Extent>,
    pub(crate) lengths: Vec<(u64, u64)>,
    pub(crate) files: Vec<UnsyncedFile>,
    /// What it will give back
    pub(crate) dead_bytes: u64,
}

impl Segments {
    pub(crate) fn new(folder: Folder, sizes: Sizes) -> Self {
        Self {
            sizes,
            files: Files::new(folder, sizes.file_bytes),
            extents: Extents::default(),
            holds: Holds::default(),
            spoiled: BTreeSet::new(),
            read_buffer: Vec::new(),
        }
    }

    /// Adds the records that `fill` pushes at `offset`, which is the spool's end, and holds them
    ///
    /// They may stay in memory until [`Self::flush`]. An error loses nothing, but that must then be
    /// called until it succeeds.
    pub fn append(
        &mut self,
        spool: u64,
        offset: u64,
        fill: impl FnOnce(&mut Frames),
    ) -> Result<(), StoreError> {
        let is_behind = self.unwritten_bytes() >= self.sizes.stretch_bytes();
        let mut gathered = Ok(());
        if self.extents.len() > self.sizes.loose_extent_count_max() && !is_behind {
            let target = self.files.open();
            gathered = self.gather(spool, offset, target);
        }
        let segment = self.files.open();
        let positions = self.files.append(segment, |out| {
            let mut frames = Frames::after(spool, offset, mem::take(out));
            fill(&mut frames);
            *out = frames.bytes;
        });
        let offsets = offset..offset + (positions.end - positions.start);
        self.holds.add(spool, offsets.clone());
        self.extents.insert(Extent { spool, offsets, segment, position: positions.start });
        let is_due = self.unwritten_bytes() >= self.sizes.stretch_bytes() / 4;
        gathered.and(if is_due { self.flush() } else { Ok(()) })
    }

    /// Writes what has gathered, or what the disk refused before
    pub fn flush(&mut self) -> Result<(), StoreError> {
        self.files.flush()
    }

    /// How much waits in memory for [`Self::flush`]
    pub fn unwritten_bytes(&self) -> u64 {
        self.files.unwritten_bytes()
    }

    /// About how much memory it takes to know where everything is, and how often it is held
    pub fn index_bytes(&self) -> u64 {
        const RANGE_BYTES: usize = 80;
        (RANGE_BYTES * (self.extents.len() + self.holds.len())) as u64
    }

    /// Passes on each whole record in about `bytes_max` from the start of `offsets`, with its offset
    ///
    /// Altered and missing bytes are passed over and reported.
    pub fn read(
        &mut self,
        spool: u64,
        offsets: Range<u64>,
        bytes_max: usize,
        each: impl FnMut(u64, &[u8]),
    ) -> Result<SegmentRead, StoreError> {
        let mut scanner = Scanner::new(spool, offsets);
        let read = |start: u64, buffer: &mut [u8]| {
            let mut filled_len = 0;
            for extent in self.extents.within(spool, start..start + buffer.len() as u64) {
                let skipped_len = (extent.offsets.start - start) as usize;
                buffer[filled_len..skipped_len].fill(0);
                filled_len = skipped_len + extent.len() as usize;
                let part = &mut buffer[skipped_len..filled_len];
                self.files.read(extent.segment, extent.position, part)?;
            }
            buffer[filled_len..].fill(0);
            Ok(())
        };
        scanner.scan(bytes_max, &mut self.read_buffer, read, each)?;
        if self.read_buffer.len() > BUFFER_BYTES_KEPT {
            self.read_buffer = Vec::new();
        }
        let damage = (scanner.damaged_bytes > 0).then(|| self.describe_damage(&scanner));
        Ok(SegmentRead { next_offset: scanner.offset, damage })
    }

    fn describe_damage(&self, scanner: &Scanner) -> Damage {
        let (folder, bytes) = (&self.files.folder, scanner.damaged_bytes);
        match self.extents.before(scanner.key, scanner.damage_end) {
            Some(extent) => {
                let end = BASE + extent.position_of(scanner.damage_end);
                let detail = format!("{bytes} bytes before offset {end} are unreadable");
                folder.damage(Name::Segment(extent.segment), detail)
            }
            None => folder.damage(Name::Manifest, format!("it has no place for {bytes} bytes")),
        }
    }

    /// Adds a hold on whole records
    pub fn hold(&mut self, spool: u64, offsets: Range<u64>) {
        self.holds.add(spool, offsets);
    }

    /// Adds a hold on all that is left of some spools, given as a range of their numbers
    pub fn hold_whole(&mut self, spools: Range<u64>) {
        self.extents.of_spools(spools).for_each(|it| self.holds.add(it.spool, it.offsets));
    }

    /// Ends one hold. A segment in which nothing is held goes as soon as no checkpoint refers to it
    pub fn release(&mut self, spool: u64, offsets: Range<u64>) -> Result<(), StoreError> {
        let mut emptied = Vec::new();
        for freed in self.holds.remove(spool, offsets) {
            self.extents.remove(spool, freed, &mut emptied);
        }
        self.discard_unused(emptied)
    }

    fn discard_unused(&mut self, mut segments: Vec<u64>) -> Result<(), StoreError> {
        segments.retain(|&id| !self.extents.is_used(id));
        segments.iter().for_each(|id| _ = self.spoiled.remove(id));
        segments.into_iter().map(|id| self.files.discard(id)).fold(Ok(()), Result::and)
    }

    /// How much space the next checkpoint will give back
    pub fn dead_bytes(&self) -> u64 {
        self.files.dead_bytes()
    }

    /// Keeps for a new checkpoint all that is held of some spools, given as ranges of their numbers
    pub fn begin_checkpoint(
        &mut self,
        spools: impl IntoIterator<Item = Range<u64>>,
    ) -> Result<Unsynced, StoreError> {
        let spools = RangeSet::from_iter(spools.into_iter().filter(|range| !range.is_empty()));
        let extents = Vec::from_iter(spools.into_iter().flat_map(|it| self.extents.of_spools(it)));
        let ids = BTreeSet::from_iter(extents.iter().map(|extent| extent.segment));
        let lengths = Vec::from_iter(ids.into_iter().map(|id| (id, self.files.len_of(id))));
        Ok(Unsynced {
            files: self.files.pin(&lengths)?,
            extents,
            lengths,
            dead_bytes: self.dead_bytes(),
        })
    }

    /// Removes what only older checkpoints needed, now that this one is durable
    ///
    /// With `keeps_older`, as for an [`Export`](crate::Export), that is left to the next.
    pub fn end_checkpoint(
        &mut self,
        synced: Unsynced,
        keeps_older: bool,
    ) -> Result<(), StoreError> {
        self.files.handle_synced(&synced.lengths);
        if keeps_older { Ok(()) } else { self.files.pin_only(synced.lengths) }
    }

    /// Takes up the extents of a checkpoint, and the segments that may be its own, with their lengths
    pub(crate) fn restore(&mut self, extents: Vec<Extent>, lengths: &[(u64, u64)]) {
        extents.into_iter().for_each(|extent| self.extents.insert(extent));
        for &(id, len) in lengths {
            self.files.adopt(id, len);
            // Format 1 has no extents: each segment is the whole spool of its own number.
            if !self.extents.is_used(id) && self.extents.of_spools(id..id + 1).next().is_none() {
                self.extents.insert(Extent {
                    spool: id,
                    offsets: 0..len,
                    segment: id,
                    position: 0,
                });
            }
        }
    }

    /// In a recovery, once all that the checkpoint refers to is held: frees the rest
    ///
    /// Returns a number above that of every spool which is held.
    pub fn drop_unheld(&mut self) -> Result<u64, StoreError> {
        for Extent { spool, offsets, .. } in Vec::from_iter(self.extents.of_spools(0..u64::MAX)) {
            for gap in self.holds.gaps(spool, offsets) {
                self.extents.remove(spool, gap, &mut Vec::new());
            }
        }
        self.discard_unused(self.files.ids().collect())?;
        Ok(self.holds.last_spool().map_or(1, |spool| spool + 1))
    }

    /// Panics unless its accounts agree with each other and with the folder. For simulations
    pub fn check_invariants(&self) -> Result<(), StoreError> {
        let mut live_bytes = 0;
        for extent in self.extents.of_spools(0..u64::MAX) {
            assert_eq!(self.holds.gaps(extent.spool, extent.offsets.clone()), [], "{extent:?}");
            live_bytes += extent.len();
        }
        assert_eq!(self.live_bytes(), live_bytes);
        assert!(self.files.ids().all(|id| self.extents.is_used(id)));
        self.files.check_invariants()
    }

    /// Whether all of these bytes are held
    pub fn is_held(&self, spool: u64, offsets: Range<u64>) -> bool {
        self.holds.gaps(spool, offsets).is_empty()
    }
}
