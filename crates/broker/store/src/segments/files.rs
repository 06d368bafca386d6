//! The segment files: appended to one after the other, and removed when a checkpoint allows it.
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

use super::{BASE, BUFFER_BYTES_KEPT};
use crate::StoreError;
use crate::folder::{FileHeader, Folder, Name};
use crate::handle::Handle;

/// A segment that a checkpoint has to sync
pub(crate) struct UnsyncedFile {
    id: u64,
    handle: Arc<Handle>,
    /// What a full disk has refused, and where it belongs. Only the checkpointer has the reserve
    /// for that. Whoever writes these bytes second finds their room taken already
    position: u64,
    end: Vec<u8>,
}

impl UnsyncedFile {
    /// How much room [`Self::write`] needs
    pub(crate) fn missing_bytes(&self) -> Result<u64, StoreError> {
        Ok((BASE + self.position + self.end.len() as u64).saturating_sub(self.handle.size()?))
    }

    pub(crate) fn write(&self) -> Result<(), StoreError> {
        if self.end.is_empty() {
            return Ok(());
        }
        write_end(&self.handle, self.id, self.position, &self.end)
    }

    pub(crate) fn sync(&self) -> Result<(), StoreError> {
        self.handle.sync()
    }
}

fn write_end(file: &Handle, id: u64, position: u64, bytes: &[u8]) -> Result<(), StoreError> {
    if position == 0 {
        file.write(0, &FileHeader::new(id).encode())?;
    }
    file.write(BASE + position, bytes)
}

pub(super) struct Files {
    pub(super) folder: Folder,
    bytes_max: u64,
    next_id: u64,
    /// The one that is being appended to
    open: Option<u64>,
    /// Of each that is in use, with its unwritten end
    lengths: BTreeMap<u64, u64>,
    /// The sum of `lengths`
    bytes: u64,
    /// The ends that are still in memory
    unwritten: BTreeMap<u64, Vec<u8>>,
    /// Written and not yet synced
    unsynced: BTreeMap<u64, Arc<Handle>>,
    /// Written since the checkpoint in progress began
    recent: BTreeSet<u64>,
    /// The length of each that the durable checkpoint, or one in progress, refers to
    pinned: BTreeMap<u64, u64>,
    /// Discarded while pinned
    dead: BTreeSet<u64>,
    /// The one that was last read, with the size that it had then
    last_read: Option<(u64, Handle, u64)>,
    spare_buffer: Vec<u8>,
}

impl Files {
    pub(super) fn new(folder: Folder, bytes_max: u64) -> Self {
        Self {
            folder,
            bytes_max,
            next_id: 1,
            open: None,
            lengths: BTreeMap::new(),
            bytes: 0,
            unwritten: BTreeMap::new(),
            unsynced: BTreeMap::new(),
            recent: BTreeSet::new(),
            pinned: BTreeMap::new(),
            dead: BTreeSet::new(),
            last_read: None,
            spare_buffer: Vec::new(),
        }
    }

    /// The size of those that are in use
    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn len_of(&self, id: u64) -> u64 {
        self.lengths.get(&id).copied().unwrap_or(0)
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = u64> {
        self.lengths.keys().copied()
    }

    pub(super) fn unwritten_bytes(&self) -> u64 {
        self.unwritten.values().map(|bytes| bytes.len() as u64).sum()
    }

    pub(super) fn dead_bytes(&self) -> u64 {
        self.dead.iter().map(|id| self.pinned[id]).sum()
    }

    fn set_len(&mut self, id: u64, len: u64) {
        self.bytes = self.bytes + len - self.lengths.insert(id, len).unwrap_or(0);
    }

    /// The segment to append to, which is a new one if the last is full
    pub(super) fn open(&mut self) -> u64 {
        self.open = self.open.filter(|&id| self.len_of(id) < self.bytes_max);
        *self.open.get_or_insert_with(|| {
            self.next_id += 1;
            self.next_id - 1
        })
    }

    /// Sees to it that nothing more is appended to a segment
    pub(super) fn close(&mut self, id: u64) {
        self.open = self.open.filter(|&open| open != id);
    }

    /// Adds, in memory, what `fill` appends to its buffer. Returns where in the segment that is
    pub(super) fn append(&mut self, id: u64, fill: impl FnOnce(&mut Vec<u8>)) -> Range<u64> {
        let start = self.len_of(id);
        let buffer = self.unwritten.entry(id).or_insert_with(|| mem::take(&mut self.spare_buffer));
        let len_before = buffer.len();
        fill(buffer);
        let end = start + (buffer.len() - len_before) as u64;
        self.set_len(id, end);
        start..end
    }

    /// Takes back what has been appended to a segment and is still in memory
    pub(super) fn drop_unwritten(&mut self, id: u64) {
        if let Some(bytes) = self.unwritten.remove(&id) {
            self.set_len(id, self.len_of(id) - bytes.len() as u64);
        }
    }

    pub(super) fn flush(&mut self) -> Result<(), StoreError> {
        while let Some((&id, _)) = self.unwritten.first_key_value() {
            self.write(id)?;
        }
        Ok(())
    }

    fn write(&mut self, id: u64) -> Result<(), StoreError> {
        let Some(mut bytes) = self.unwritten.remove(&id) else { return Ok(()) };
        let position = self.len_of(id) - bytes.len() as u64;
        self.recent.insert(id);
        let written =
            self.file_to_write(id).and_then(|file| write_end(&file, id, position, &bytes));
        if written.is_err() {
            self.unwritten.insert(id, bytes);
        } else if bytes.capacity() <= BUFFER_BYTES_KEPT {
            bytes.clear();
            self.spare_buffer = bytes;
        }
        written
    }

    /// Opens the file unless it is open, after syncing and closing the oldest if too many are
    fn file_to_write(&mut self, id: u64) -> Result<Arc<Handle>, StoreError> {
        if let Some(file) = self.unsynced.get(&id) {
            return Ok(file.clone());
        }
        let is_full = self.unsynced.len() >= self.folder.open_files_max();
        if let Some(oldest) = self.unsynced.first_entry().filter(|_| is_full) {
            oldest.get().sync()?;
            oldest.remove();
        }
        let name = Name::Segment(id);
        // A checkpoint may have written the start that was refused here, so nothing is truncated.
        let file = match self.folder.open(name) {
            Err(error) if error.is_not_found() => self.folder.create(name),
            opened => opened,
        }?;
        Ok(self.unsynced.entry(id).or_insert(file.into()).clone())
    }

    /// Fills `buffer`, with zeros for what is missing or unreadable. Says whether nothing was
    pub(super) fn read(
        &mut self,
        id: u64,
        position: u64,
        buffer: &mut [u8],
    ) -> Result<bool, StoreError> {
        let unwritten = self.unwritten.get(&id).map_or(&[][..], |bytes| bytes);
        let written_len = match unwritten.len() {
            0 => u64::MAX,
            len => self.len_of(id) - len as u64,
        };
        let stored_len = written_len.saturating_sub(position).min(buffer.len() as u64);
        let (stored, in_memory) = buffer.split_at_mut(stored_len as usize);
        let skipped_len = position.saturating_sub(written_len) as usize;
        in_memory.copy_from_slice(&unwritten[skipped_len..][..in_memory.len()]);
        if stored.is_empty() { Ok(true) } else { self.read_file(id, BASE + position, stored) }
    }

    fn read_file(&mut self, id: u64, offset: u64, buffer: &mut [u8]) -> Result<bool, StoreError> {
        let end = offset + buffer.len() as u64;
        if !self.last_read.as_ref().is_some_and(|&(last, _, size)| last == id && end <= size) {
            self.last_read = None;
            let Some(file) = self.folder.open_if_present(Name::Segment(id))? else {
                buffer.fill(0);
                return Ok(false);
            };
            let size = file.size()?;
            self.last_read = Some((id, file, size));
        }
        let (_, file, size) = self.last_read.as_ref().expect("it was just opened");
        let (present, missing) =
            buffer.split_at_mut(end.min(*size).saturating_sub(offset) as usize);
        missing.fill(0);
        Ok((present.is_empty() || file.read(offset, present)?.is_empty()) && missing.is_empty())
    }

    /// Removes a segment, as soon as no checkpoint refers to it
    pub(super) fn discard(&mut self, id: u64) -> Result<(), StoreError> {
        self.close(id);
        self.bytes -= self.lengths.remove(&id).unwrap_or(0);
        self.unwritten.remove(&id);
        self.last_read.take_if(|(last, ..)| *last == id);
        if self.pinned.contains_key(&id) {
            self.dead.insert(id);
            return Ok(());
        }
        self.unsynced.remove(&id);
        self.recent.remove(&id);
        self.folder.remove(Name::Segment(id))
    }

    /// Takes up a segment that recovery has found, and that must stay until the next checkpoint
    pub(super) fn adopt(&mut self, id: u64, len: u64) {
        self.set_len(id, len);
        self.pinned.insert(id, len);
        self.next_id = self.next_id.max(id + 1);
    }

    /// Writes and holds on to the segments of a new checkpoint. Returns the files that it must sync
    pub(super) fn pin(&mut self, lengths: &[(u64, u64)]) -> Result<Vec<UnsyncedFile>, StoreError> {
        for &(id, _) in lengths {
            match self.write(id) {
                Err(error) if error.is_disk_full() && self.unsynced.contains_key(&id) => {}
                written => written?,
            }
        }
        self.pinned.extend(lengths.iter().copied());
        self.recent.clear();
        let describe = |&(id, len): &(u64, u64)| {
            let end = self.unwritten.get(&id).cloned().unwrap_or_default();
            let (handle, position) = (self.unsynced.get(&id)?.clone(), len - end.len() as u64);
            Some(UnsyncedFile { id, handle, position, end })
        };
        Ok(lengths.iter().filter_map(describe).collect())
    }

    /// Closes what a checkpoint has synced
    pub(super) fn handle_synced(&mut self, lengths: &[(u64, u64)]) {
        for (id, _) in lengths.iter().filter(|(id, _)| !self.recent.contains(id)) {
            self.unsynced.remove(id);
        }
    }

    /// Lets go of what only older checkpoints than this one referred to
    pub(super) fn pin_only(&mut self, lengths: Vec<(u64, u64)>) -> Result<(), StoreError> {
        self.pinned = lengths.into_iter().collect();
        mem::take(&mut self.dead).into_iter().map(|id| self.discard(id)).fold(Ok(()), Result::and)
    }

    pub(super) fn check_invariants(&self) -> Result<(), StoreError> {
        let is_known = |id| self.lengths.contains_key(id);
        assert!(self.dead.iter().all(|id| self.pinned.contains_key(id) && !is_known(id)));
        assert!(self.unwritten.keys().all(is_known));
        assert!(self.unsynced.len() <= self.folder.open_files_max());
        assert_eq!(self.bytes, self.lengths.values().sum());
        for name in self.folder.list()? {
            let Name::Segment(id) = name else { continue };
            let is_needed = self.lengths.contains_key(&id) || self.pinned.contains_key(&id);
            assert!(is_needed, "{name} is left over");
        }
        Ok(())
    }
}
