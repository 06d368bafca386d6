//! Finds the entries that follow a checkpoint.
//!
//! Every whole entry is one of these cases:
//!
//! | its index | its synced index | meaning |
//! |---|---|---|
//! | below the next due | | in the checkpoint already, or written twice after a full disk |
//! | the next due | | replayed |
//! | above | below the next due | the rest of a write whose start is lost |
//! | above | at or above the next due | entries that were synced are gone: damage |
//!
//! And the journal ends in one of these ways:
//!
//! | after the last entry that was replayed | meaning |
//! |---|---|
//! | the seal names a later one | damage |
//! | there are traces of another, or the disk cannot read its place | it is dropped, and reported |
//! | anything else, readable or not | nothing was written there |

use memchr::memmem;

use super::entry::EntryHeader;
use super::seal::Seal;
use super::{JournalMark, JournalPlace};
use crate::folder::{FileHeader, Folder, Name};
use crate::handle::Handle;
use crate::{Found, JournalIndex, StoreError};

/// A header whose salt is wrong in so few bits is a damaged entry's, and no leftover
const SALT_FLIPS_MAX: u32 = 8;

pub(crate) struct JournalReader {
    folder: Folder,
    /// Whether the last process stopped cleanly, so that no entry follows the checkpoint
    is_clean: bool,
    seal: Option<Seal>,
    pub(crate) next_index: u64,
    /// The file after the last one that has an entry
    pub(crate) first_unused: u64,
    /// The checkpoint's mark
    first_file: u64,
    /// The number and the salt of the file that had the last entry
    pub(crate) last_replayed: Option<(u64, u64)>,
    /// The files and offsets at which the entry `next_index` may have begun
    dropped: Vec<(u64, u64)>,
}

impl JournalReader {
    pub(crate) fn new(
        folder: Folder,
        mark: JournalMark,
        checkpoint_index: u64,
        is_clean: bool,
    ) -> Result<Self, StoreError> {
        Ok(Self {
            seal: Seal::read(&folder)?,
            folder,
            is_clean,
            next_index: checkpoint_index + 1,
            first_unused: mark.file,
            first_file: mark.file,
            last_replayed: None,
            dropped: Vec::new(),
        })
    }

    /// Call this for each file from the mark on, in order, and then [`Self::end`]
    pub(crate) fn read<E: From<StoreError>>(
        &mut self,
        number: u64,
        each: &mut impl FnMut(Found<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let name = Name::Journal(number);
        let Some(file) = self.folder.open_if_present(name)? else {
            self.first_unused = number + 1;
            let damage = Found::Damage(self.folder.damage(name, "it is missing"));
            return if self.is_clean { Ok(()) } else { each(damage) };
        };
        let start = file.read_start((FileHeader::LEN + EntryHeader::LEN) as u64)?;
        let first = start.get(FileHeader::LEN..).and_then(EntryHeader::decode);
        let sealed_salt = self.seal.filter(|seal| seal.file == number).map(|seal| seal.salt);
        // A reused file begins with an entry of its last use, until it is written to again.
        let first_salt = first.filter(|it| it.index >= self.next_index).map(|it| it.salt);
        let salt = file.header()?.map(|header| header.key).or(first_salt).or(sealed_salt);
        // Spare files are many and large, and only the first can have been begun.
        let is_begun = sealed_salt.is_some() || first.is_some_and(|it| Some(it.salt) == salt);
        if number > self.first_unused && !is_begun {
            return Ok(());
        }
        // After a kill, what is about to be relied on may be in the page cache alone.
        file.sync()?;
        match salt {
            Some(salt) => self.scan(number, salt, &file, each),
            None => self.search_without_salt(number, &file, each),
        }
    }

    fn scan<E: From<StoreError>>(
        &mut self,
        number: u64,
        salt: u64,
        file: &Handle,
        each: &mut impl FnMut(Found<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut bytes = vec![0; file.size()? as usize];
        let unreadable = file.read(0, &mut bytes)?;
        let salt_bytes = salt.to_le_bytes();
        let finder = memmem::Finder::new(&salt_bytes);
        let mut rest = bytes.get(FileHeader::LEN..).unwrap_or_default();
        // Where the last good entry ends, and whether an entry that is due comes after it.
        let (mut end, mut has_more) = (FileHeader::LEN, false);
        while let Some(at) = finder.find(rest) {
            let candidate = &rest[at..];
            rest = &candidate[1..];
            let Some(header) = EntryHeader::decode(candidate) else { continue };
            let offset = (bytes.len() - candidate.len()) as u64;
            self.first_unused = number + 1;
            let begins_file = offset == FileHeader::LEN as u64;
            let previous = self.last_replayed.map_or(self.first_file, |(number, _)| number);
            let previous = self.dropped.last().map_or(previous, |&(number, _)| number);
            let suspect = if begins_file { previous } else { number };
            self.expect_synced(header.synced_index, suspect, each)?;
            has_more |= header.index >= self.next_index;
            let Some(payload) = header.payload(candidate) else { continue };
            rest = &candidate[EntryHeader::LEN + payload.len()..];
            if header.index == self.next_index {
                let place = JournalPlace { file: number, offset, len: header.len };
                each(Found::Entry { index: JournalIndex(header.index), place, payload })?;
                (self.next_index, self.last_replayed) = (header.index + 1, Some((number, salt)));
                self.dropped.clear();
            }
            if header.index < self.next_index {
                (end, has_more) = (bytes.len() - rest.len(), false);
            }
        }
        let has_trace =
            bytes.get(end..).and_then(EntryHeader::decode_unchecked).is_some_and(|it| {
                it.salt == salt
                    || it.index == self.next_index
                        && (it.salt ^ salt).count_ones() <= SALT_FLIPS_MAX
            });
        let next_header = end as u64..(end + EntryHeader::LEN) as u64;
        let is_hidden =
            unreadable.iter().any(|it| it.start < next_header.end && next_header.start < it.end);
        if has_more || has_trace || is_hidden {
            self.dropped.push((number, end as u64));
        }
        Ok(())
    }

    /// Looks whether a file whose salt is lost has entries that are due. None is replayed, since
    /// without the salt a message's body could pass for one
    fn search_without_salt<E: From<StoreError>>(
        &mut self,
        number: u64,
        file: &Handle,
        each: &mut impl FnMut(Found<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let bytes = file.read_start(u64::MAX)?;
        let is_due = |bytes: &[u8]| {
            EntryHeader::decode_unchecked(bytes).is_some_and(|it| it.index >= self.next_index)
                && EntryHeader::decode(bytes).is_some()
        };
        if self.is_clean || !bytes.windows(EntryHeader::LEN).any(is_due) {
            self.dropped.push((number, 0));
            return Ok(());
        }
        self.first_unused = number + 1;
        each(Found::Damage(self.folder.damage(Name::Journal(number), "its header is unreadable")))
    }

    /// Reports the entries up to `synced_index` as lost from the file `number`, unless they were found
    fn expect_synced<E>(
        &mut self,
        synced_index: u64,
        number: u64,
        each: &mut impl FnMut(Found<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        if synced_index >= self.next_index {
            let detail = format!("entries {} to {synced_index} are lost", self.next_index);
            each(Found::Damage(self.folder.damage(Name::Journal(number), detail)))?;
            self.next_index = synced_index + 1;
            self.dropped.clear();
        }
        Ok(())
    }

    /// Judges the journal's end, once every file has been read
    pub(crate) fn end<E>(
        &mut self,
        each: &mut impl FnMut(Found<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        if let Some(Seal { synced_index, file, .. }) = self.seal {
            self.expect_synced(synced_index, file, each)?;
        }
        match self.dropped.first().filter(|_| !self.is_clean) {
            Some(&(number, _)) => {
                let detail = format!("entry {} and any after it are dropped", self.next_index);
                each(Found::Dropped(self.folder.damage(Name::Journal(number), detail)))
            }
            None => Ok(()),
        }
    }

    /// Erases what was dropped. If the disk could read it again one day, recovery would take it for
    /// the entries that are about to get its indexes
    pub(crate) fn erase_dropped(&self) -> Result<(), StoreError> {
        self.dropped.iter().try_for_each(|&(number, offset)| {
            let file = self.folder.open(Name::Journal(number))?;
            file.limit(offset)?;
            file.sync()
        })
    }
}
