//! Prepares and reuses journal files, away from the thread that syncs entries.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::folder::{FileHeader, Folder, Name};
use crate::handle::Handle;
use crate::{Sizes, StoreError};

/// For a file of 8 MiB, this makes 256 KiB a commit
const BULK_COMMIT_COUNT_MAX: u64 = 32;

#[derive(Clone, Copy, Debug)]
pub(super) struct Spare {
    pub(super) number: u64,
    pub(super) salt: u64,
}

#[derive(Debug)]
struct Pool {
    /// The file being written
    current: Option<u64>,
    /// Synced, empty, and numbered consecutively up to `next_number`
    spares: VecDeque<Spare>,
    next_number: u64,
    /// Whether the last full file was written in few, large commits
    is_bulk: bool,
}

/// A place in the journal: every entry made after the mark was taken lies at or past it
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct JournalMark {
    pub(crate) file: u64,
    /// False only in a new folder, or if the disk was too full to make the file
    pub(crate) exists: bool,
}

/// Tells any thread where the journal is being written
#[derive(Clone, Debug)]
pub struct JournalMarks(Arc<Mutex<Pool>>);

impl JournalMarks {
    fn pool(&self) -> MutexGuard<'_, Pool> {
        self.0.lock().expect("no holder of the pool panics")
    }

    /// Take this before the state that a checkpoint will hold
    pub fn now(&self) -> JournalMark {
        let pool = self.pool();
        let file = pool.current.or(pool.spares.front().map(|spare| spare.number));
        JournalMark { file: file.unwrap_or(pool.next_number), exists: file.is_some() }
    }

    /// Whether the [`Checkpointer`](crate::Checkpointer) should prepare another file
    pub fn is_short_of_files(&self) -> bool {
        self.pool().spares.len() < Sizes::SPARE_FILES_MIN
    }

    /// Whether the journal is being written in large commits, which sync no faster over zeros
    pub(crate) fn is_bulk(&self) -> bool {
        self.pool().is_bulk
    }

    /// Moves on to the next spare file, if there is one and it can be opened
    ///
    /// `commit_count` is that of the file which is full; zero if there is none.
    pub(super) fn advance(
        &self,
        folder: &Folder,
        commit_count: u64,
    ) -> Result<(Handle, Spare), StoreError> {
        let mut pool = self.pool();
        pool.is_bulk = (1..=BULK_COMMIT_COUNT_MAX).contains(&commit_count);
        let spare = *pool.spares.front().ok_or(StoreError::NoJournalFile)?;
        let file = folder.open_to_append(Name::Journal(spare.number))?;
        pool.spares.pop_front();
        pool.current = Some(spare.number);
        Ok((file, spare))
    }
}

pub(crate) struct JournalFiles {
    folder: Folder,
    sizes: Sizes,
    marks: JournalMarks,
    /// Files before this one are gone
    oldest: u64,
}

impl JournalFiles {
    /// Takes over the files `oldest..next_number`, of which those from `first_unused` are empty
    pub(crate) fn recover(
        folder: Folder,
        sizes: Sizes,
        [oldest, first_unused, next_number]: [u64; 3],
    ) -> Result<Self, StoreError> {
        let mut spares = VecDeque::new();
        for number in first_unused..next_number {
            let file = folder.open(Name::Journal(number))?;
            let salt = match file.header()? {
                // The first may hold a torn write, which must never be taken for an entry.
                Some(header) if number > first_unused => header.key,
                _ => salt_anew(&file)?,
            };
            spares.push_back(Spare { number, salt });
        }
        let pool = Pool { current: None, spares, next_number, is_bulk: false };
        Ok(Self { folder, sizes, marks: JournalMarks(Arc::new(Mutex::new(pool))), oldest })
    }

    pub(crate) fn marks(&self) -> &JournalMarks {
        &self.marks
    }

    /// Makes a new spare file. A quick one is not filled with zeros, so small commits to it take longer
    pub(crate) fn add(&mut self, quick: bool) -> Result<(), StoreError> {
        let file = self.folder.create(Name::NextJournal)?;
        let sized = if quick {
            file.allocate(self.sizes.file_bytes)
        } else {
            self.folder
                .open_to_append(Name::NextJournal)
                .and_then(|it| it.fill(self.sizes.file_bytes))
        };
        let added = sized.and_then(|()| self.enlist(&file, Name::NextJournal));
        if added.as_ref().is_err_and(|error| !error.is_fatal()) {
            self.folder.remove(Name::NextJournal)?;
        }
        added
    }

    /// Reuses or removes the files that a durable checkpoint has made needless
    pub(crate) fn retire_before(&mut self, mark: JournalMark) -> Result<(), StoreError> {
        while self.oldest < mark.file {
            let name = Name::Journal(self.oldest);
            let wanted = self.marks.pool().spares.len() < Sizes::SPARE_FILES_MAX;
            match self.folder.open_if_present(name)? {
                // A file that recovery has cut short may have a bad sector, and would be slow to sync.
                Some(file) if wanted && file.size()? >= self.sizes.file_bytes => {
                    file.limit(self.sizes.file_bytes)?;
                    self.enlist(&file, name)?;
                }
                _ => self.folder.remove(name)?,
            }
            self.oldest += 1;
        }
        Ok(())
    }

    /// Gives back the spare files that only heavy traffic needs
    pub(crate) fn shrink(&mut self) -> Result<(), StoreError> {
        loop {
            let mut pool = self.marks.pool();
            if pool.spares.len() <= Sizes::SPARE_FILES_MIN {
                return Ok(());
            }
            pool.spares.pop_back();
            pool.next_number -= 1;
            let last = Name::Journal(pool.next_number);
            drop(pool);
            self.folder.remove(last)?;
            // One at a time, or a crash could leave a gap in the numbers.
            self.folder.sync()?;
        }
    }

    fn enlist(&self, file: &Handle, name: Name) -> Result<(), StoreError> {
        let spare = Spare { number: self.marks.pool().next_number, salt: salt_anew(file)? };
        self.folder.rename(name, Name::Journal(spare.number))?;
        self.folder.sync()?;
        let mut pool = self.marks.pool();
        pool.spares.push_back(spare);
        pool.next_number += 1;
        Ok(())
    }
}

fn salt_anew(file: &Handle) -> Result<u64, StoreError> {
    let salt = getrandom::u64().expect("the system has a source of randomness");
    file.write(0, &FileHeader::new(salt).encode())?;
    file.sync().map(|()| salt)
}
