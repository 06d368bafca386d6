//! A file that vouches for the journal's last sync, as each entry does for the sync before it.

use super::entry::EntryHeader;
use crate::StoreError;
use crate::folder::{FileHeader, Folder, Name};
use crate::handle::Handle;

/// Says that the entries up to `synced_index` were synced, so that their loss is damage
///
/// It is one sector, overwritten in place: a file header, and the header of an entry that has no
/// payload. A seal that is missing or damaged vouches for nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Seal {
    pub(super) synced_index: u64,
    /// The journal file that has that entry
    pub(super) file: u64,
    /// That file's salt, with which it can be read if its own header is lost
    pub(super) salt: u64,
}

impl Seal {
    const LEN: usize = FileHeader::LEN + EntryHeader::LEN;

    pub(super) fn read(folder: &Folder) -> Result<Option<Self>, StoreError> {
        let Some(file) = folder.open_if_present(Name::Seal)? else { return Ok(None) };
        let bytes = file.read_start(Self::LEN as u64)?;
        let entry = bytes.get(FileHeader::LEN..).and_then(EntryHeader::decode);
        Ok(file.header()?.zip(entry).map(|(header, EntryHeader { salt, synced_index, .. })| Self {
            synced_index,
            file: header.key,
            salt,
        }))
    }

    /// Opens the file, and takes its room on the disk if it is new
    pub(super) fn open_file(folder: &Folder) -> Result<Handle, StoreError> {
        if let Some(file) = folder.open_if_present(Name::Seal)? {
            return Ok(file);
        }
        let file = folder.create(Name::Seal)?;
        file.write(0, &[0; Self::LEN])?;
        folder.sync().map(|()| file)
    }

    pub(super) fn write(self, to: &Handle) -> Result<(), StoreError> {
        let Self { synced_index, file, salt } = self;
        let entry = EntryHeader { salt, index: synced_index + 1, synced_index, len: 0, crc: 0 };
        to.write(0, &[&FileHeader::new(file).encode()[..], &entry.encode()].concat())?;
        to.sync()
    }
}
