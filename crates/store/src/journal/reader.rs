//! Finds the entries that follow a checkpoint.
//!
//! Every whole entry is one of these cases:
//!
//! | its index | its synced index | meaning |
//! |---|---|---|
//! | below the next due | | in the checkpoint already, or written twice after a full disk |
//! | the next due | | replayed |
//! | above | below the next due | the rest of a torn write, never confirmed |
//! | above | at or above the next due | entries that were synced are gone: damage |

use memchr::memmem;

use super::entry::EntryHeader;
use super::{JournalMark, JournalPlace};
use crate::folder::{FileHeader, Folder, Name};
use crate::{Found, StoreError};

pub(crate) struct JournalReader {
    folder: Folder,
    pub(crate) next_index: u64,
    /// The file after the last one that has an entry
    pub(crate) first_unused: u64,
    /// The file in which `next_index` was last expected
    last_replayed: u64,
}

impl JournalReader {
    pub(crate) fn new(folder: Folder, mark: JournalMark, checkpoint_index: u64) -> Self {
        Self {
            folder,
            next_index: checkpoint_index + 1,
            first_unused: mark.file,
            last_replayed: mark.file,
        }
    }

    /// Call this for each file from the mark on, in order
    pub(crate) fn read<E: From<StoreError>>(
        &mut self,
        number: u64,
        each: &mut impl FnMut(Found<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let name = Name::Journal(number);
        let Some(file) = self.folder.open_if_present(name)? else {
            self.first_unused = number + 1;
            return each(Found::Damage(self.folder.damage(name, "it is missing")));
        };
        let start = file.read_start((FileHeader::LEN + EntryHeader::LEN) as u64)?;
        let first_salt =
            start.get(FileHeader::LEN..).and_then(EntryHeader::decode).map(|first| first.salt);
        let salt = match file.header()? {
            Some(header) => header.key,
            None => {
                self.first_unused = number + 1;
                each(Found::Damage(self.folder.damage(name, "its header is unreadable")))?;
                let Some(salt) = first_salt else { return Ok(()) };
                salt
            }
        };
        // Spare files are many and large, and only the first can have been begun.
        if number > self.first_unused && first_salt != Some(salt) {
            return Ok(());
        }
        // After a kill, what is about to be relied on may be in the page cache alone.
        file.sync()?;
        self.scan(number, salt, &file.read_start(u64::MAX)?, each)
    }

    fn scan<E>(
        &mut self,
        number: u64,
        salt: u64,
        bytes: &[u8],
        each: &mut impl FnMut(Found<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let salt = salt.to_le_bytes();
        let finder = memmem::Finder::new(&salt);
        let mut rest = bytes.get(FileHeader::LEN..).unwrap_or_default();
        while let Some(at) = finder.find(rest) {
            let candidate = &rest[at..];
            rest = &candidate[1..];
            let Some(header) = EntryHeader::decode(candidate) else { continue };
            let offset = (bytes.len() - candidate.len()) as u64;
            self.first_unused = number + 1;
            if header.synced_index >= self.next_index {
                let detail =
                    format!("entries {} to {} are lost", self.next_index, header.synced_index);
                let begins_file = offset == FileHeader::LEN as u64;
                let file = if begins_file { self.last_replayed } else { number };
                each(Found::Damage(self.folder.damage(Name::Journal(file), detail)))?;
                self.next_index = header.synced_index + 1;
            }
            let Some(payload) = header.payload(candidate) else { continue };
            rest = &candidate[EntryHeader::LEN + payload.len()..];
            if header.index == self.next_index {
                let place = JournalPlace { file: number, offset, len: header.len };
                each(Found::Entry { index: header.index, place, payload })?;
                (self.next_index, self.last_replayed) = (header.index + 1, number);
            }
        }
        Ok(())
    }
}
