//! Copies a checkpoint from one folder to another, while both stores are open.
//!
//! Invariants:
//! - What arrives is kept under names of its own, since its segments' ids mean other files here.
//! - One rename decides: before it recovery removes what arrived, and after it recovery puts that
//!   in the place of what the folder held.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::folder::{Folder, Name};
use crate::frames::Scanner;
use crate::handle::Handle;
use crate::manifest::{self, ManifestWriter, Summary};
use crate::segments::{BASE, Extent};
use crate::{Disk, Found, JournalIndex, JournalMark, JournalPlace, StoreError};

const PIECE_BYTES_MAX: u64 = 1 << 20;

/// What any thread may do with the folder of an open store
#[derive(Clone)]
pub struct Archive(Folder);

impl Archive {
    /// For the store on `disk`
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self(Folder::new(disk))
    }

    /// Reads again the payload of the entry `index`, whose file the checkpointer must be holding
    pub fn read_entry(
        &self,
        index: JournalIndex,
        place: JournalPlace,
    ) -> Result<Vec<u8>, StoreError> {
        place.read(&self.0, index.0)
    }

    /// Whether [`Self::set_incomplete`] was last given true
    pub fn is_incomplete(&self) -> Result<bool, StoreError> {
        Ok(self.0.open_if_present(Name::Incomplete)?.is_some())
    }

    /// Notes durably whether the journal may lack entries that were once synced
    pub fn set_incomplete(&self, is_incomplete: bool) -> Result<(), StoreError> {
        match is_incomplete {
            true => drop(self.0.create(Name::Incomplete)?),
            false => self.0.remove(Name::Incomplete)?,
        }
        self.0.sync()
    }

    /// Begins to read the durable checkpoint, whose segments must be kept from before this call
    pub fn export(&self) -> Result<Export, StoreError> {
        let manifest = self.0.open(Name::Manifest)?;
        let Summary { note, segments, .. } = whole_summary(&self.0, &manifest)?;
        let reading =
            Some(Reading { segment: None, offset: 0, end: manifest.size()?, file: manifest });
        Ok(Export { folder: self.0.clone(), note, reading, segments, extents: BTreeMap::new() })
    }

    /// Clears away what an earlier import has left, and begins another
    pub fn import(&self) -> Result<Import, StoreError> {
        self.abandon_import().map(|()| Import { folder: self.0.clone(), writing: None })
    }

    /// Removes what has arrived. After [`Import::finish`], a recovery must come first
    pub fn abandon_import(&self) -> Result<(), StoreError> {
        let mut names = self.0.list()?;
        names.retain(|name| matches!(name, Name::Incoming(_)));
        names.into_iter().try_for_each(|name| self.0.remove(name))
    }
}

/// Where in a checkpoint some bytes belong
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Piece {
    /// `None` for the manifest
    segment: Option<u64>,
    offset: u64,
}

/// A checkpoint on its way out
pub struct Export {
    folder: Folder,
    note: Vec<u8>,
    reading: Option<Reading>,
    /// Those not yet begun, with their lengths
    segments: Vec<(u64, u64)>,
    /// By segment, once the manifest has been checked
    extents: BTreeMap<u64, Vec<Extent>>,
}

struct Reading {
    segment: Option<u64>,
    file: Handle,
    offset: u64,
    end: u64,
}

impl Export {
    /// The checkpoint's note
    pub fn note(&self) -> &[u8] {
        &self.note
    }

    /// Reads on, until all has been read. Each file is checked first, so that no damage spreads
    pub fn next_piece(&mut self) -> Result<Option<(Piece, Vec<u8>)>, StoreError> {
        loop {
            if let Some(reading) = self.reading.as_mut().filter(|it| it.offset < it.end) {
                if (reading.segment, reading.offset) == (None, 0) {
                    read_whole(&self.folder, &reading.file, |payload| {
                        for extent in manifest::extents_in(payload).into_iter().flatten() {
                            self.extents.entry(extent.segment).or_default().push(extent);
                        }
                        Ok(())
                    })?;
                }
                let piece = Piece { segment: reading.segment, offset: reading.offset };
                let mut bytes = vec![0; PIECE_BYTES_MAX.min(reading.end - reading.offset) as usize];
                if !reading.file.read(reading.offset, &mut bytes)?.is_empty() {
                    let damage = self.folder.damage(reading.file.name(), "a sector is unreadable");
                    return Err(damage.into());
                }
                reading.offset += bytes.len() as u64;
                return Ok(Some((piece, bytes)));
            }
            let Some((id, len)) = self.segments.pop() else { return Ok(None) };
            self.reading = Some(self.open_whole(id, len)?);
        }
    }

    fn open_whole(&mut self, id: u64, len: u64) -> Result<Reading, StoreError> {
        let (file, mut buffer) = (self.folder.open(Name::Segment(id))?, Vec::new());
        let damage = |detail| Err(self.folder.damage(file.name(), detail).into());
        if file.size()? < BASE + len {
            return damage("it is cut short");
        }
        for extent in self.extents.remove(&id).into_iter().flatten() {
            let mut scanner = Scanner::new(extent.spool, extent.offsets.clone());
            let read = |offset, buffer: &mut [u8]| {
                file.read(BASE + extent.position_of(offset), buffer).map(drop)
            };
            while scanner.offset < scanner.end {
                scanner.scan(PIECE_BYTES_MAX as usize, &mut buffer, read, |_, _| {})?;
            }
            if scanner.damaged_bytes > 0 {
                return damage("some of its records are unreadable");
            }
        }
        Ok(Reading { segment: Some(id), file, offset: 0, end: BASE + len })
    }
}

/// A checkpoint on its way in
pub struct Import {
    folder: Folder,
    writing: Option<Handle>,
}

impl Import {
    /// Takes the pieces of an [`Export`], in order
    pub fn write(&mut self, piece: Piece, bytes: &[u8]) -> Result<(), StoreError> {
        if piece.offset == 0 {
            self.sync()?;
            self.writing = Some(self.folder.create(Name::Incoming(piece.segment))?);
        }
        self.writing.as_ref().map_or(Ok(()), |file| file.write(piece.offset, bytes))
    }

    /// The note that the checkpoint had where it came from
    pub fn note(&self) -> Result<Vec<u8>, StoreError> {
        self.summary().map(|summary| summary.note)
    }

    fn summary(&self) -> Result<Summary, StoreError> {
        whole_summary(&self.folder, &self.folder.open(Name::Incoming(None))?)
    }

    /// Makes all that has arrived durable
    pub fn sync(&mut self) -> Result<(), StoreError> {
        self.writing.take().map_or(Ok(()), |file| file.sync())
    }

    /// Makes it the checkpoint that the next recovery starts from. The checkpointer must have stopped
    ///
    /// The arguments are those of a [`Checkpoint`](crate::Checkpoint), for this folder's journal.
    pub fn finish(
        mut self,
        JournalIndex(index): JournalIndex,
        mark: JournalMark,
        note: Vec<u8>,
    ) -> Result<(), StoreError> {
        self.sync()?;
        let (folder, segments) = (&self.folder, self.summary()?.segments);
        folder.sync()?;
        let mut writer = ManifestWriter::new(folder, &Summary { index, mark, note, segments })?;
        let incoming = folder.open(Name::Incoming(None))?;
        read_whole(folder, &incoming, |payload| writer.push(|out| out.extend(payload)))?;
        writer.finish()?.install(folder, Name::Imported)
    }
}

/// Puts a finished import in place. A crash may interrupt this any number of times
pub(crate) fn complete_import(folder: &Folder) -> Result<(), StoreError> {
    let names = folder.list()?;
    if !names.contains(&Name::Imported) {
        return Ok(());
    }
    // After a kill, the rename that decided it may not be durable yet.
    folder.sync()?;
    for name in names {
        if let Name::Incoming(Some(id)) = name {
            folder.rename(name, Name::Segment(id))?;
        }
    }
    folder.sync()?;
    folder.rename(Name::Imported, Name::Manifest)?;
    folder.sync()
}

/// Passes on a manifest's records, and fails at any damage
fn read_whole(
    folder: &Folder,
    manifest: &Handle,
    mut each: impl FnMut(&[u8]) -> Result<(), StoreError>,
) -> Result<(), StoreError> {
    let mut each = |found: Found<'_>| match found {
        Found::Record(payload) | Found::Entry { payload, .. } => each(payload),
        Found::Damage(damage) | Found::Dropped(damage) => Err(damage.into()),
    };
    manifest::read(folder, manifest, &mut each).map(drop)
}

fn whole_summary(folder: &Folder, file: &Handle) -> Result<Summary, StoreError> {
    let (summary, _) = manifest::read_summary(file)?;
    summary.ok_or_else(|| folder.damage(file.name(), "its summary is unreadable").into())
}
