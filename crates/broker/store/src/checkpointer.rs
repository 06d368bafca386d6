use crate::folder::{Folder, Name};
use crate::journal::JournalFiles;
use crate::manifest::{self, Summary};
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
}

impl Checkpointer {
    pub(crate) fn new(
        folder: Folder,
        sizes: Sizes,
        files: JournalFiles,
        reserve_bytes: u64,
    ) -> Self {
        Self { folder, sizes, files, mark: None, held_from: None, reserve_bytes }
    }

    /// A handle that tells where the journal is
    pub fn marks(&self) -> JournalMarks {
        self.files.marks().clone()
    }

    /// Makes `records` the state that recovery starts from, and returns their size
    ///
    /// `records` may be called twice, and none may be empty. After an error, the previous checkpoint or this one stands.
    pub fn checkpoint<R: Iterator>(
        &mut self,
        checkpoint: &Checkpoint,
        records: impl Fn() -> R,
        encode: impl Fn(R::Item, &mut Vec<u8>),
    ) -> Result<u64, StoreError> {
        let Checkpoint { index: JournalIndex(index), mark, ref note, ref segments } = *checkpoint;
        segments.files.iter().try_for_each(|file| file.sync())?;
        if !segments.lengths.is_empty() {
            self.folder.sync()?;
        }
        let summary =
            Summary { index, mark, note: note.clone(), segments: segments.lengths.clone() };
        let folder = self.folder.clone();
        let write = || {
            manifest::write(&folder, &summary, records(), &encode).or_else(|error| {
                if !error.is_fatal() {
                    folder.remove(Name::NextManifest)?;
                }
                Err(error)
            })
        };
        let manifest_bytes = match write() {
            // The reserve is free for just this write, or the journal would grow into it and
            // nothing could ever free the segments that consumers have emptied.
            Err(error) if error.is_disk_full() && self.reserve_bytes > 0 => {
                let reserve_bytes = self.reserve_bytes;
                self.resize_reserve(0)?;
                let written = write();
                if !written.as_ref().is_err_and(StoreError::is_fatal) {
                    self.resize_reserve(reserve_bytes.min(self.folder.space()?.free_bytes))?;
                }
                written?
            }
            written => written?,
        };
        self.mark = Some(mark);
        self.hold_journal(self.held_from).map(|()| manifest_bytes)
    }

    /// Keeps the journal's files from a mark on, and retires those that nothing needs any more
    pub fn hold_journal(&mut self, from: Option<JournalMark>) -> Result<(), StoreError> {
        self.held_from = from;
        let Some(mark) = self.mark else { return Ok(()) };
        self.files.retire_before(from.filter(|from| from.file < mark.file).unwrap_or(mark))
    }

    /// Prepares journal files until there are enough to spare
    pub fn replenish(&mut self) -> Result<(), StoreError> {
        while self.files.marks().is_short_of_files() {
            self.files.add(false)?;
        }
        Ok(())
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

    /// Frees half of the reserve, for segments that must be written before a checkpoint can be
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
