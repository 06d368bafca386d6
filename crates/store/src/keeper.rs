use crate::folder::{Folder, Name};
use crate::journal::JournalFiles;
use crate::manifest::{self, Summary};
use crate::{JournalMark, JournalMarks, Sizes, Space, StoreError, Unsynced};

/// Where a state stands in the journal and the segments
#[derive(Debug)]
pub struct Checkpoint {
    /// The last journal entry whose effect the state holds; it need not be committed
    pub index: u64,
    /// Taken before the state was
    pub mark: JournalMark,
    /// From [`Segments::begin_checkpoint`](crate::Segments::begin_checkpoint)
    pub segments: Unsynced,
}

/// Does the store's slow work: checkpoints, spare journal files and the reserve
pub struct Keeper {
    folder: Folder,
    sizes: Sizes,
    files: JournalFiles,
    has_reserve: bool,
}

impl Keeper {
    pub(crate) fn new(
        folder: Folder,
        sizes: Sizes,
        files: JournalFiles,
        has_reserve: bool,
    ) -> Self {
        Self { folder, sizes, files, has_reserve }
    }

    /// A handle that tells where the journal is
    pub fn marks(&self) -> JournalMarks {
        self.files.marks().clone()
    }

    /// The room on the disk
    pub fn space(&self) -> Result<Space, StoreError> {
        self.folder.space()
    }

    /// Makes `records` the state that recovery starts from, and returns their size
    ///
    /// No record may be empty. After an error, the previous checkpoint or this one stands.
    pub fn checkpoint<R>(
        &mut self,
        checkpoint: &Checkpoint,
        records: impl IntoIterator<Item = R>,
        encode: impl Fn(R, &mut Vec<u8>),
    ) -> Result<u64, StoreError> {
        let Checkpoint { index, mark, ref segments } = *checkpoint;
        for &id in &segments.ids {
            self.folder.open(Name::Segment(id))?.sync()?;
        }
        if !segments.ids.is_empty() {
            self.folder.sync()?;
        }
        let summary = Summary { index, term: 0, mark, segments: segments.lengths.clone() };
        let written = manifest::write(&self.folder, &summary, records, encode);
        match &written {
            Ok(_) => self.files.retire_before(mark)?,
            Err(error) if !error.is_fatal() => self.folder.remove(Name::NextManifest)?,
            Err(_) => {}
        }
        written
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
        let needed_bytes = free_bytes_min.saturating_add(self.sizes.reserve_bytes);
        if !self.has_reserve && self.space()?.free_bytes >= needed_bytes {
            let taken = self.folder.create(Name::Reserve)?.allocate(self.sizes.reserve_bytes);
            taken.or_else(|error| self.folder.remove(Name::Reserve).and(Err(error)))?;
            self.has_reserve = true;
        }
        Ok(())
    }

    /// Frees the space that was set aside: the disk is full
    pub fn release_reserve(&mut self) -> Result<(), StoreError> {
        if self.has_reserve {
            self.folder.remove(Name::Reserve)?;
            self.has_reserve = false;
            // Some file systems hand freed space out only once its release is durable.
            self.folder.sync()?;
        }
        Ok(())
    }

    /// Notes that nothing has happened since the last checkpoint, and that nothing will
    pub fn close(mut self) -> Result<(), StoreError> {
        self.shrink()?;
        self.folder.create(Name::Clean)?;
        self.folder.sync()
    }
}
