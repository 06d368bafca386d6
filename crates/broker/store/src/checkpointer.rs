use crate::folder::{Folder, Name};
use crate::journal::JournalFiles;
use crate::manifest::{self, ManifestWriter, Summary};
use crate::{JournalIndex, JournalMark, JournalMarks, Sizes, StoreError, Unsynced};

/// Where a state stands in the journal and the segments
pub struct Checkpoint {
    /// The last journal entry that recovery passes over; it need not be committed
    pub index: JournalIndex,
    /// Taken before the state was
    pub mark: JournalMark,
    /// Given back by [`Recovery::checkpoint`](crate::Recovery::checkpoint)
    pub note: Vec<u8>,
    /// From [`Segments::begin_checkpoint`](crate::Segments::begin_checkpoint)
    pub segments: Unsynced,
}

/// Does the store's slow work: checkpoints, spare journal files and the reserve
///
/// On a full disk only a checkpoint can free space, and it needs some first. So the reserve is drawn
/// on as follows, and what is drawn below half is taken back before anything else gets room:
///
/// | For | Down to |
/// |---|---|
/// | a compaction, or a new file | half |
/// | a checkpoint's manifest, which frees the one before it | nothing |
/// | what the disk has refused of the segments that it refers to | a further quarter |
/// | those refused bytes, if the checkpoint frees as many | nothing |
///
/// A checkpoint that does not fit takes nothing, so the next can do with less once consumers have.
pub struct Checkpointer {
    folder: Folder,
    sizes: Sizes,
    files: JournalFiles,
    /// Of the last checkpoint that this checkpointer wrote
    mark: Option<JournalMark>,
    /// The journal from here on is still being read, whatever the checkpoint says
    held_from: Option<JournalMark>,
    /// The size of the reserve, now
    reserve_bytes: u64,
    /// Whether a checkpoint has drawn on it since it was last half full
    is_overdrawn: bool,
}

impl Checkpointer {
    pub(crate) fn new(
        folder: Folder,
        sizes: Sizes,
        files: JournalFiles,
        reserve_bytes: u64,
    ) -> Self {
        let is_overdrawn = reserve_bytes > 0;
        Self { folder, sizes, files, mark: None, held_from: None, reserve_bytes, is_overdrawn }
    }

    /// A handle that tells where the journal is
    pub fn marks(&self) -> JournalMarks {
        self.files.marks().clone()
    }

    /// Makes what `write_records` writes the state that recovery starts from, and returns its size
    ///
    /// That may be called twice, and is dropped before the slow part, with all that it holds. After
    /// an error, the previous checkpoint or this one stands.
    pub fn checkpoint(
        &mut self,
        checkpoint: &Checkpoint,
        write_records: impl Fn(&mut ManifestWriter) -> Result<(), StoreError>,
    ) -> Result<u64, StoreError> {
        let Checkpoint { index: JournalIndex(index), mark, ref note, ref segments } = *checkpoint;
        let summary =
            Summary { index, mark, note: note.clone(), segments: segments.lengths.clone() };
        let (folder, reserve_bytes) = (self.folder.clone(), self.reserve_bytes);
        let write_draft = || {
            let draft = manifest::draft(&folder, &summary, &segments.extents, &write_records);
            if draft.as_ref().is_err_and(|error| !error.is_fatal()) {
                folder.remove(Name::NextManifest)?;
            }
            draft
        };
        // The manifest comes first, since its room can be had back and that of the segments cannot.
        let draft = self.with_reserve(0, 0, write_draft)?;
        drop(write_records);
        let manifest_bytes = draft.bytes;
        if let Err(error) = self.complete_segments(segments, manifest_bytes) {
            if !error.is_fatal() {
                folder.remove(Name::NextManifest)?;
                self.refill_reserve(reserve_bytes)?;
            }
            return Err(error);
        }
        draft.install(&folder, Name::Manifest)?;
        self.mark = Some(mark);
        self.hold_journal(self.held_from).map(|()| manifest_bytes)
    }

    fn complete_segments(
        &mut self,
        segments: &Unsynced,
        manifest_bytes: u64,
    ) -> Result<(), StoreError> {
        let missing = segments.files.iter().map(|file| file.missing_bytes());
        let missing_bytes = missing.sum::<Result<u64, _>>()?;
        let kept_bytes = match segments.dead_bytes >= missing_bytes {
            true => 0,
            false => (self.sizes.reserve_bytes / 4 * 3).saturating_sub(manifest_bytes),
        };
        let write = || segments.files.iter().try_for_each(|file| file.write());
        self.with_reserve(kept_bytes, missing_bytes, write)?;
        segments.files.iter().try_for_each(|file| file.sync())?;
        if segments.lengths.is_empty() { Ok(()) } else { self.folder.sync() }
    }

    /// If the disk is full, tries again with all of the reserve but `kept_bytes`, unless that is
    /// less than `needed_bytes`
    ///
    /// It is free for just this write, or the journal would grow into it.
    fn with_reserve<T>(
        &mut self,
        kept_bytes: u64,
        needed_bytes: u64,
        write: impl Fn() -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let reserve_bytes = self.reserve_bytes;
        match write() {
            Err(error) if error.is_disk_full() && reserve_bytes > kept_bytes + needed_bytes => {}
            written => return written,
        }
        self.is_overdrawn = true;
        self.resize_reserve(kept_bytes)?;
        let written = write();
        if !written.as_ref().is_err_and(StoreError::is_fatal) {
            self.refill_reserve(reserve_bytes)?;
        }
        written
    }

    /// Brings the reserve up to `bytes`, as far as there is room
    fn refill_reserve(&mut self, bytes: u64) -> Result<(), StoreError> {
        if self.reserve_bytes >= bytes {
            return Ok(());
        }
        match self.folder.space()?.free_bytes {
            0 => Ok(()),
            free_bytes => self.resize_reserve(bytes.min(self.reserve_bytes + free_bytes)),
        }
    }

    /// Keeps the journal's files from a mark on, and retires those that nothing needs any more
    pub fn hold_journal(&mut self, from: Option<JournalMark>) -> Result<(), StoreError> {
        self.held_from = from;
        let Some(mark) = self.mark else { return Ok(()) };
        self.files.retire_before(from.filter(|from| from.file < mark.file).unwrap_or(mark))
    }

    /// Prepares the spare journal files that are missing now
    ///
    /// It does not keep up with a journal that uses them as fast, since that would put off the
    /// checkpoint which frees old files for reuse.
    pub fn replenish(&mut self) -> Result<(), StoreError> {
        let marks = self.marks();
        let mut missing = (0..Sizes::SPARE_FILES_MIN).take_while(|_| marks.is_short_of_files());
        missing.try_for_each(|_| self.files.add(marks.is_bulk()))
    }

    /// Gives back the journal files that only heavy traffic needs
    pub fn shrink(&mut self) -> Result<(), StoreError> {
        self.files.shrink()
    }

    /// Sets space aside for a checkpoint, if that leaves `free_bytes_min`
    pub fn take_reserve(&mut self, free_bytes_min: u64) -> Result<(), StoreError> {
        let missing_bytes = self.sizes.reserve_bytes.saturating_sub(self.reserve_bytes);
        if missing_bytes > 0
            && self.folder.space()?.free_bytes >= free_bytes_min.saturating_add(missing_bytes)
        {
            self.resize_reserve(self.sizes.reserve_bytes)?;
        }
        Ok(())
    }

    /// Fills the reserve up to half with whatever room there is, if checkpoints have drawn it lower
    pub fn repay_reserve(&mut self) -> Result<(), StoreError> {
        let half_bytes = self.sizes.reserve_bytes / 2;
        self.is_overdrawn &= self.reserve_bytes < half_bytes;
        if self.is_overdrawn { self.refill_reserve(half_bytes) } else { Ok(()) }
    }

    /// Frees half of the reserve, for a compaction or a new file
    pub fn lend_reserve(&mut self) -> Result<(), StoreError> {
        let kept_bytes = self.sizes.reserve_bytes / 2;
        if self.reserve_bytes > kept_bytes { self.resize_reserve(kept_bytes) } else { Ok(()) }
    }

    /// Settles for less if the disk has no room for all of `bytes`
    fn resize_reserve(&mut self, mut bytes: u64) -> Result<(), StoreError> {
        let file = self
            .folder
            .open_if_present(Name::Reserve)?
            .map_or_else(|| self.folder.create(Name::Reserve), Ok)?;
        while bytes > self.reserve_bytes {
            match file.allocate(bytes) {
                Err(error) if error.is_disk_full() => bytes = self.reserve_bytes.midpoint(bytes),
                allocated => self.reserve_bytes = allocated.map(|()| bytes)?,
            }
        }
        file.limit(bytes)?;
        self.reserve_bytes = bytes;
        // Some file systems hand freed space out only once its release is durable.
        file.sync()
    }

    /// Notes that nothing has happened since the last checkpoint, and that nothing will
    pub fn close(mut self) -> Result<(), StoreError> {
        self.shrink()?;
        self.folder.create(Name::Clean)?;
        self.folder.sync()
    }
}
