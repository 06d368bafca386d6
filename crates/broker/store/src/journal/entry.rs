use super::JournalMark;
use crate::StoreError;
use crate::folder::{Folder, Name};

/// Where an entry lies, until a checkpoint retires its file
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JournalPlace {
    pub(super) file: u64,
    pub(super) offset: u64,
    /// Of its payload
    pub(super) len: u32,
}

impl JournalPlace {
    /// The mark from which recovery finds this entry and all later ones
    pub fn mark(self) -> JournalMark {
        JournalMark { file: self.file, exists: true }
    }

    /// The payload of the entry `index`, which was written here
    pub(crate) fn read(self, folder: &Folder, index: u64) -> Result<Vec<u8>, StoreError> {
        let name = Name::Journal(self.file);
        let mut bytes = vec![0; EntryHeader::LEN + self.len as usize];
        folder.open(name)?.read(self.offset, &mut bytes)?;
        let header = EntryHeader::decode(&bytes).filter(|header| header.index == index);
        if header.and_then(|header| header.payload(&bytes)).is_none() {
            return Err(folder.damage(name, format!("entry {index} is unreadable")).into());
        }
        bytes.drain(..EntryHeader::LEN);
        Ok(bytes)
    }
}

/// What precedes an entry's payload: these fields in order, little-endian, then their CRC
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct EntryHeader {
    pub(super) salt: u64,
    pub(super) index: u64,
    pub(super) synced_index: u64,
    pub(super) len: u32,
    pub(super) crc: u32,
}

impl EntryHeader {
    pub(super) const LEN: usize = Self::FIELDS_LEN + 4;
    const FIELDS_LEN: usize = 32;

    pub(super) fn encode(self) -> [u8; Self::LEN] {
        let sizes = u64::from(self.crc) << 32 | u64::from(self.len);
        let words = [self.salt, self.index, self.synced_index, sizes].map(u64::to_le_bytes);
        let mut bytes = [0; Self::LEN];
        let (fields, crc) = bytes.split_at_mut(Self::FIELDS_LEN);
        fields.copy_from_slice(words.as_flattened());
        crc.copy_from_slice(&crc32fast::hash(fields).to_le_bytes());
        bytes
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        Self::decode_unchecked(bytes).filter(|header| bytes.starts_with(&header.encode()))
    }

    /// The fields as they stand, whether or not their CRC holds
    pub(super) fn decode_unchecked(bytes: &[u8]) -> Option<Self> {
        let bytes: &[u8; Self::LEN] = bytes.first_chunk()?;
        let [salt, index, synced_index, sizes] =
            [0, 1, 2, 3].map(|i| u64::from_le_bytes(bytes.as_chunks().0[i]));
        Some(Self { salt, index, synced_index, len: sizes as u32, crc: (sizes >> 32) as u32 })
    }

    /// The payload that follows this header at the start of `bytes`, if it is whole
    pub(super) fn payload(self, bytes: &[u8]) -> Option<&[u8]> {
        let payload = bytes.get(Self::LEN..)?.get(..self.len as usize)?;
        (crc32fast::hash(payload) == self.crc).then_some(payload)
    }
}
