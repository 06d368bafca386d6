//! The write-ahead log.
//!
//! Invariants:
//! - Entries have consecutive indexes, and files consecutive numbers.
//! - A file is written from start to end in one life of the process, and is synced before the next
//!   is begun. After a recovery, writing starts in a new file.
//! - Each use of a file has a random salt, with which its entries begin. What an earlier use left
//!   behind is therefore never taken for an entry, and neither is a message's body.
//! - An entry records the index that was synced before it was written, and the seal does the same
//!   for the last sync. A missing entry at or below such an index is damage. Past it, it may be a
//!   write that a crash tore, and is dropped and reported.

mod entry;
mod files;
mod reader;
mod seal;
mod writer;

pub use entry::JournalPlace;
pub(crate) use files::JournalFiles;
pub use files::{JournalMark, JournalMarks};
pub(crate) use reader::JournalReader;
pub use writer::Journal;

/// Counts the entries of one folder's journal from one
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct JournalIndex(pub u64);

impl std::ops::Add<u64> for JournalIndex {
    type Output = Self;

    fn add(self, count: u64) -> Self {
        Self(self.0 + count)
    }
}

impl JournalIndex {
    /// The one before this, which must not be zero
    #[must_use]
    pub fn previous(self) -> Self {
        Self(self.0 - 1)
    }
}
