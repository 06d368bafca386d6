//! Append-only files of records, for backlogs.
//!
//! Invariants:
//! - An append is never lost while the process lives: what the disk refuses stays in memory, is
//!   read from there, and is written later.
//! - A segment counts as synced only once a checkpoint refers to it. Until then the journal or the
//!   previous checkpoint holds its durable records, and recovery removes it.
//! - A file stays open from a write until a sync. Linux may forget a failed write once the file is
//!   closed, and a sync through a new descriptor would then succeed.
//! - A file that a checkpoint refers to stays until a later checkpoint is durable.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use crate::folder::{FileHeader, Folder, Name};
use crate::frames::{Frames, Scanner};
use crate::handle::Handle;
use crate::{Damage, StoreError};

/// A segment's offsets count from the end of its file header
const BASE: u64 = FileHeader::LEN as u64;
const BUFFER_BYTES_KEPT: usize = 2 << 20;

/// The segments of one folder
pub struct Segments {
    folder: Folder,
    /// The end of each segment whose last write failed
    unwritten: BTreeMap<u64, Frames>,
    /// Written and not yet synced
    unsynced: BTreeMap<u64, Arc<Handle>>,
    /// Written since the checkpoint in progress began
    recent: BTreeSet<u64>,
    /// The length of each segment that the durable checkpoint, or one in progress, refers to
    pinned: BTreeMap<u64, u64>,
    /// Discarded while pinned
    dead: BTreeSet<u64>,
    write_buffer: Vec<u8>,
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
    pub(crate) lengths: Vec<(u64, u64)>,
    pub(crate) files: Vec<Arc<Handle>>,
}

impl Segments {
    pub(crate) fn new(folder: Folder) -> Self {
        Self {
            folder,
            unwritten: BTreeMap::new(),
            unsynced: BTreeMap::new(),
            recent: BTreeSet::new(),
            pinned: BTreeMap::new(),
            dead: BTreeSet::new(),
            write_buffer: Vec::new(),
            read_buffer: Vec::new(),
        }
    }

    /// Adds the records that `fill` pushes at `offset`, which is zero or the segment's end
    ///
    /// An error loses nothing, but [`Self::retry`] must be called until it succeeds.
    pub fn append(
        &mut self,
        id: u64,
        offset: u64,
        fill: impl FnOnce(&mut Frames),
    ) -> Result<(), StoreError> {
        let mut frames = self
            .unwritten
            .remove(&id)
            .unwrap_or_else(|| Frames::new(id, offset, mem::take(&mut self.write_buffer)));
        assert_eq!(frames.end(), offset, "a segment is only appended to");
        fill(&mut frames);
        self.write(id, frames)
    }

    /// Writes what the disk refused before
    pub fn retry(&mut self) -> Result<(), StoreError> {
        while let Some((id, frames)) = self.unwritten.pop_first() {
            self.write(id, frames)?;
        }
        Ok(())
    }

    /// How much is held in memory because the disk refused it
    pub fn unwritten_bytes(&self) -> u64 {
        self.unwritten.values().map(|frames| frames.bytes.len() as u64).sum()
    }

    fn write(&mut self, id: u64, mut frames: Frames) -> Result<(), StoreError> {
        self.recent.insert(id);
        let written = self.file_to_write(id, frames.offset == 0).and_then(|file| {
            if frames.offset == 0 {
                file.write(0, &FileHeader::new(id).encode())?;
            }
            file.write(BASE + frames.offset, &frames.bytes)
        });
        if written.is_err() {
            frames.bytes.shrink_to_fit();
            self.unwritten.insert(id, frames);
        } else if frames.bytes.capacity() <= BUFFER_BYTES_KEPT {
            self.write_buffer = frames.bytes;
        }
        written
    }

    /// Opens the file unless it is open, after syncing and closing the oldest if too many are
    fn file_to_write(&mut self, id: u64, is_new: bool) -> Result<Arc<Handle>, StoreError> {
        if let Some(file) = self.unsynced.get(&id) {
            return Ok(file.clone());
        }
        let is_full = self.unsynced.len() >= self.folder.open_files_max();
        if let Some(oldest) = self.unsynced.first_entry().filter(|_| is_full) {
            oldest.get().sync()?;
            oldest.remove();
        }
        let name = Name::Segment(id);
        let file = if is_new { self.folder.create(name) } else { self.folder.open(name) }?;
        Ok(self.unsynced.entry(id).or_insert(file.into()).clone())
    }

    /// Passes on the whole records in about `bytes_max` from the start of `range`
    ///
    /// Altered and missing bytes are passed over and reported.
    pub fn read(
        &mut self,
        id: u64,
        range: Range<u64>,
        bytes_max: usize,
        each: impl FnMut(&[u8]),
    ) -> Result<SegmentRead, StoreError> {
        let name = Name::Segment(id);
        let mut scanner =
            Scanner { key: id, offset: range.start, end: range.end, damaged_bytes: 0 };
        let unwritten = self.unwritten.get(&id);
        if let Some(frames) = unwritten.filter(|frames| frames.offset <= range.start) {
            let read = |offset: u64, buffer: &mut [u8]| {
                buffer.copy_from_slice(
                    &frames.bytes[(offset - frames.offset) as usize..][..buffer.len()],
                );
                Ok(())
            };
            scanner.scan(bytes_max, &mut self.read_buffer, read, each)?;
        } else {
            let written_end = unwritten.map_or(range.end, |frames| frames.offset.min(range.end));
            let file = self.folder.open_if_present(name)?;
            let size = file.as_ref().map_or(Ok(0), |file| file.size())?.saturating_sub(BASE);
            scanner.end = written_end.min(size);
            if let Some(file) = file.filter(|_| range.start < size) {
                let read = |offset, buffer: &mut [u8]| file.read(BASE + offset, buffer).map(drop);
                scanner.scan(bytes_max, &mut self.read_buffer, read, each)?;
            } else {
                (scanner.offset, scanner.damaged_bytes) = (written_end, written_end - range.start);
            }
        }
        if self.read_buffer.len() > BUFFER_BYTES_KEPT {
            self.read_buffer = Vec::new();
        }
        let Scanner { offset: next_offset, damaged_bytes, .. } = scanner;
        let damage = (damaged_bytes > 0).then(|| {
            let end = BASE + next_offset;
            self.folder
                .damage(name, format!("{damaged_bytes} bytes before offset {end} are unreadable"))
        });
        Ok(SegmentRead { next_offset, damage })
    }

    /// Removes a segment, as soon as no checkpoint refers to it
    pub fn discard(&mut self, id: u64) -> Result<(), StoreError> {
        self.unwritten.remove(&id);
        if self.pinned.contains_key(&id) {
            self.dead.insert(id);
            return Ok(());
        }
        self.unsynced.remove(&id);
        self.recent.remove(&id);
        self.folder.remove(Name::Segment(id))
    }

    /// How much space the next checkpoint will give back
    pub fn dead_bytes(&self) -> u64 {
        self.dead.iter().map(|id| self.pinned[id]).sum()
    }

    /// Holds on to the segments that a new checkpoint refers to, given with their lengths
    pub fn begin_checkpoint(&mut self, lengths: Vec<(u64, u64)>) -> Result<Unsynced, StoreError> {
        for (id, _) in &lengths {
            if let Some(frames) = self.unwritten.remove(id) {
                self.write(*id, frames)?;
            }
        }
        self.pin(lengths.clone());
        self.recent.clear();
        let files = lengths.iter().filter_map(|(id, _)| self.unsynced.get(id).cloned()).collect();
        Ok(Unsynced { lengths, files })
    }

    /// Removes what only older checkpoints needed, now that this one is durable
    ///
    /// With `keeps_older`, as for an [`Export`](crate::Export), that is left to the next.
    pub fn end_checkpoint(
        &mut self,
        synced: Unsynced,
        keeps_older: bool,
    ) -> Result<(), StoreError> {
        for (id, _) in synced.lengths.iter().filter(|(id, _)| !self.recent.contains(id)) {
            self.unsynced.remove(id);
        }
        if keeps_older {
            return Ok(());
        }
        self.pinned = synced.lengths.into_iter().collect();
        mem::take(&mut self.dead).into_iter().map(|id| self.discard(id)).fold(Ok(()), Result::and)
    }

    /// Panics unless the files are those that `needed` lists, or a checkpoint's. For simulations
    ///
    /// `needed` has each segment that its user has not discarded, and how far it may be read.
    pub fn check_invariants(&self, needed: &BTreeMap<u64, u64>) -> Result<(), StoreError> {
        assert!(
            self.dead.iter().all(|id| self.pinned.contains_key(id) && !needed.contains_key(id))
        );
        assert!(self.unwritten.keys().all(|id| needed.contains_key(id)));
        assert!(self.unsynced.len() <= self.folder.open_files_max());
        for name in self.folder.list()? {
            let Name::Segment(id) = name else { continue };
            assert!(
                needed.contains_key(&id) || self.pinned.contains_key(&id),
                "{name} is left over"
            );
        }
        // A segment that a checkpoint refers to may have been damaged while no broker ran.
        for (&id, &end) in needed.iter().filter(|(id, _)| !self.pinned.contains_key(id)) {
            let len = match self.unwritten.get(&id) {
                Some(frames) => frames.end(),
                None => self.folder.open(Name::Segment(id))?.size()? - BASE,
            };
            assert!(end <= len, "segment {id} has {len} of {end} bytes");
        }
        Ok(())
    }

    pub(crate) fn pin(&mut self, lengths: Vec<(u64, u64)>) {
        self.pinned.extend(lengths);
    }

    /// Pins the segments of the checkpoint that was recovered, and cuts off what came after it
    pub(crate) fn adopt(&mut self, lengths: &[(u64, u64)]) -> Result<(), StoreError> {
        self.pin(lengths.to_vec());
        for &(id, len) in lengths {
            if let Some(file) = self.folder.open_if_present(Name::Segment(id))? {
                file.limit(BASE + len)?;
            }
        }
        Ok(())
    }
}
