use super::entry::EntryHeader;
use super::files::Spare;
use super::seal::Seal;
use super::{JournalIndex, JournalMarks, JournalPlace};
use crate::folder::{FileHeader, Folder};
use crate::handle::Handle;
use crate::{Sizes, StoreError};

/// Makes entries durable: stage what has gathered, then commit it with one write and one sync
pub struct Journal {
    folder: Folder,
    sizes: Sizes,
    marks: JournalMarks,
    file: Option<OpenFile>,
    committed_index: u64,
    /// What the seal would say of the last commit, until it does
    unsealed: Option<Seal>,
    seal_file: Option<Handle>,
    /// Room for each staged entry's header, then its payload
    batch: Vec<u8>,
    /// The latest commits and rests in a row that left most of `batch` unused
    lean_round_count: u32,
    /// The length and CRC of each staged payload
    staged: Vec<(u32, u32)>,
    /// Of the entries of the last commit
    places: Vec<JournalPlace>,
}

struct OpenFile {
    handle: Handle,
    number: u64,
    salt: u64,
    offset: u64,
    commit_count: u64,
}

impl Journal {
    /// `last_replayed` is the number and the salt of the file that has the entry `committed_index`
    pub(crate) fn new(
        folder: Folder,
        sizes: Sizes,
        marks: JournalMarks,
        committed_index: u64,
        last_replayed: Option<(u64, u64)>,
    ) -> Self {
        Self {
            unsealed: last_replayed.map(|(file, salt)| Seal {
                synced_index: committed_index,
                file,
                salt,
            }),
            // Now, while the disk may still have room. `seal` tries again, and reports a failure.
            seal_file: Seal::open_file(&folder).ok(),
            folder,
            sizes,
            marks,
            file: None,
            committed_index,
            batch: Vec::new(),
            lean_round_count: 0,
            staged: Vec::new(),
            places: Vec::new(),
        }
    }

    /// The last entry that would survive a power cut
    pub fn committed_index(&self) -> JournalIndex {
        JournalIndex(self.committed_index)
    }

    /// Where the entries lie that [`Self::commit`] has just made durable, in order
    pub fn committed_places(&self) -> &[JournalPlace] {
        &self.places
    }

    /// The index of the last entry that was staged, or else committed
    pub fn staged_index(&self) -> JournalIndex {
        self.committed_index() + self.staged.len() as u64
    }

    /// Whether anything waits for [`Self::commit`]
    pub fn has_staged(&self) -> bool {
        !self.staged.is_empty()
    }

    /// Whether more entries should join the batch before it is committed
    pub fn has_room(&self) -> bool {
        (self.batch.len() as u64) < self.sizes.file_bytes / 8
    }

    /// Adds the next entry, whose payload is whatever `encode` appends, and returns its index
    ///
    /// Recovery finds an entry whole or not at all.
    pub fn stage(&mut self, encode: impl FnOnce(&mut Vec<u8>)) -> JournalIndex {
        self.batch.extend([0; EntryHeader::LEN]);
        let start = self.batch.len();
        encode(&mut self.batch);
        let payload = &self.batch[start..];
        let len = u32::try_from(payload.len()).expect("an entry is smaller than 4 GiB");
        self.staged.push((len, crc32fast::hash(payload)));
        self.staged_index()
    }

    /// Writes and syncs what is staged, and returns how many bytes that was
    ///
    /// After an error that is not fatal the entries stay staged, for another try.
    pub fn commit(&mut self) -> Result<u64, StoreError> {
        let batch_len = self.batch.len() as u64;
        let fits = |file: &OpenFile| {
            file.offset == FileHeader::LEN as u64
                || file.offset + batch_len <= self.sizes.file_bytes
        };
        let file = match self.file.take() {
            Some(file) if fits(&file) => file,
            full => match self
                .marks
                .advance(&self.folder, full.as_ref().map_or(0, |it| it.commit_count))
            {
                Ok((handle, Spare { number, salt })) => OpenFile {
                    handle,
                    number,
                    salt,
                    offset: FileHeader::LEN as u64,
                    commit_count: 0,
                },
                // Growing a full file is slower, but better than waiting for the next.
                Err(error) => full.ok_or(error)?,
            },
        };
        let file = self.file.insert(file);

        let (salt, synced_index) = (file.salt, self.committed_index);
        let mut start = 0;
        self.places.clear();
        for (index, &(len, crc)) in (synced_index + 1..).zip(&self.staged) {
            let header = EntryHeader { salt, index, synced_index, len, crc };
            self.batch[start..][..EntryHeader::LEN].copy_from_slice(&header.encode());
            self.places.push(JournalPlace {
                file: file.number,
                offset: file.offset + start as u64,
                len,
            });
            start += EntryHeader::LEN + len as usize;
        }
        file.handle.write_out(file.offset, &mut self.batch)?;
        file.handle.sync()?;

        file.offset += batch_len;
        file.commit_count += 1;
        self.committed_index += self.staged.len() as u64;
        self.unsealed = Some(Seal { synced_index: self.committed_index, file: file.number, salt });
        self.staged.clear();
        self.handle_round(batch_len);
        Ok(batch_len)
    }

    /// Whether [`Self::seal`] has anything to do
    pub fn is_unsealed(&self) -> bool {
        self.unsealed.is_some()
    }

    /// Records that the last commit was synced, so that damage to it is never taken for a torn write
    ///
    /// The next commit does the same, so call this when none follows soon. It costs a sync.
    pub fn seal(&mut self) -> Result<(), StoreError> {
        let Some(seal) = self.unsealed else { return Ok(()) };
        let file = self.seal_file.take().map_or_else(|| Seal::open_file(&self.folder), Ok)?;
        seal.write(self.seal_file.insert(file))?;
        self.unsealed = None;
        Ok(())
    }

    /// Notes that there was nothing to commit, which in time gives back what a large batch took
    pub fn rest(&mut self) {
        self.handle_round(0);
    }

    /// Fresh pages cost more than the copy into them, so a large buffer stays while it is needed
    fn handle_round(&mut self, batch_len: u64) {
        const LEAN_ROUNDS_MAX: u32 = 16;
        let is_lean = batch_len < self.batch.capacity() as u64 / 4;
        self.lean_round_count = if is_lean { self.lean_round_count + 1 } else { 0 };
        if self.lean_round_count == LEAN_ROUNDS_MAX {
            self.lean_round_count = 0;
            self.batch.shrink_to(self.sizes.file_bytes as usize / 2);
        }
    }
}
