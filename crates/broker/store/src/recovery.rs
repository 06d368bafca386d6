use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::folder::{Folder, Name};
use crate::journal::{JournalFiles, JournalReader};
use crate::manifest::{self, Summary};
use crate::segments::BASE;
use crate::transfer;
use crate::{
    Checkpointer, Damage, Disk, Journal, JournalIndex, JournalMark, JournalPlace, Segments, Sizes,
    StoreError,
};

/// What recovery comes across
#[derive(Debug, PartialEq, Eq)]
pub enum Found<'a> {
    /// A record of the checkpoint
    Record(&'a [u8]),
    /// A journal entry
    Entry {
        /// Its number in the journal
        index: JournalIndex,
        /// Where it can be read again
        place: JournalPlace,
        /// What was staged
        payload: &'a [u8],
    },
    /// Something is lost. Return an error to stop, or go on to salvage the rest
    Damage(Damage),
    /// The journal's end is unreadable, and nothing says that it was ever synced. Usually a crash
    /// tore it, and none of it was confirmed; but damage in the moment before a seal looks the same
    Dropped(Damage),
}

/// The three parts of an open store
pub struct Store {
    /// Goes on from the last entry that was recovered
    pub journal: Journal,
    /// Holds the segments of the checkpoint, and any that were written during recovery
    pub segments: Segments,
    /// Has yet to make spare journal files and the reserve
    pub checkpointer: Checkpointer,
}

/// Reads a folder back. Until [`Self::finish`] it changes none of the files that it found
pub struct Recovery {
    folder: Folder,
    sizes: Sizes,
    /// What was there at the start
    names: Vec<Name>,
    /// `None` if that part of the manifest is damaged
    summary: Option<Summary>,
    journal: JournalReader,
    segments: Segments,
}

impl Recovery {
    /// Lists the folder, sets it up if it is new, and completes an [`Import`](crate::Import)
    pub fn begin(disk: Arc<dyn Disk>, sizes: Sizes) -> Result<Self, StoreError> {
        let folder = Folder::new(disk);
        transfer::complete_import(&folder)?;
        let names = folder.list()?;
        let summary = Summary::empty();
        if names.iter().all(|&name| name == Name::NextManifest) {
            manifest::ManifestWriter::new(&folder, &summary)?
                .finish()?
                .install(&folder, Name::Manifest)?;
        }
        let journal = JournalReader::new(folder.clone(), summary.mark, summary.index, false)?;
        let segments = Segments::new(folder.clone(), sizes);
        Ok(Self { folder, sizes, names, summary: None, journal, segments })
    }

    /// Whether the last process stopped with [`Checkpointer::close`]
    pub fn was_closed_cleanly(&self) -> bool {
        self.names.contains(&Name::Clean)
    }

    /// The index and the note of the checkpoint that has been read, unless they are damaged
    pub fn checkpoint(&self) -> Option<(JournalIndex, &[u8])> {
        self.summary.as_ref().map(|summary| (JournalIndex(summary.index), &*summary.note))
    }

    /// Passes on the records of the checkpoint
    ///
    /// Then hold what they refer to, and call [`Segments::drop_unheld`].
    pub fn read_checkpoint<E: From<StoreError>>(
        &mut self,
        mut each: impl FnMut(Found<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        // After a kill, the rename that put the manifest in place may not be durable yet.
        self.folder.sync()?;
        let mut extents = Vec::new();
        let mut sort = |found: Found<'_>| match found {
            Found::Record(payload) if let Some(more) = manifest::extents_in(payload) => {
                extents.extend(more);
                Ok(())
            }
            found => each(found),
        };
        self.summary = match self.folder.open_if_present(Name::Manifest)? {
            Some(file) => manifest::read(&self.folder, &file, &mut sort)?,
            None => each(Found::Damage(self.folder.damage(Name::Manifest, "it is missing")))
                .map(|()| None)?,
        };
        self.segments.restore(extents, &self.segment_lengths()?);
        Ok(())
    }

    /// Of each segment that is listed or found. One that the checkpoint cannot refer to counts as empty
    fn segment_lengths(&self) -> Result<Vec<(u64, u64)>, StoreError> {
        let mut lengths = BTreeMap::from_iter(self.segments_found().map(|id| (id, 0)));
        match &self.summary {
            Some(summary) => lengths.extend(summary.segments.iter().copied()),
            None => {
                for (&id, len) in &mut lengths {
                    *len = self.folder.open(Name::Segment(id))?.size()?.saturating_sub(BASE);
                }
            }
        }
        Ok(lengths.into_iter().collect())
    }

    /// Passes on the journal entries that came after the checkpoint, with the segments to work on
    pub fn read_journal<E: From<StoreError>>(
        &mut self,
        mut each: impl FnMut(Found<'_>, &mut Segments) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mark, index) = match &self.summary {
            Some(summary) => (summary.mark, summary.index),
            None => {
                (JournalMark { file: self.journals_found().next().unwrap_or(1), exists: false }, 0)
            }
        };
        let is_clean = self.was_closed_cleanly() && self.summary.is_some();
        self.journal = JournalReader::new(self.folder.clone(), mark, index, is_clean)?;
        let after_last = self.journals_found().last().map_or(0, |number| number + 1);
        for number in mark.file..after_last.max(mark.file + u64::from(mark.exists)) {
            self.journal.read(number, &mut |found| each(found, &mut self.segments))?;
        }
        self.journal.end(&mut |found| each(found, &mut self.segments))
    }

    /// The segments, to read them without opening the store
    pub fn segments(&mut self) -> &mut Segments {
        &mut self.segments
    }

    /// Clears away what the last process left half done, and opens the store for writing
    pub fn finish(self) -> Result<Store, StoreError> {
        let sizes = self.sizes;
        self.journal.erase_dropped()?;
        let mut leftovers = vec![Name::Clean, Name::NextManifest, Name::NextJournal];
        leftovers.extend(self.names.iter().filter(|name| matches!(name, Name::Incoming(_))));
        if let Some(summary) = &self.summary {
            let listed: BTreeSet<_> = summary.segments.iter().map(|&(id, _)| id).collect();
            leftovers
                .extend(self.segments_found().filter(|id| !listed.contains(id)).map(Name::Segment));
            for &(id, len) in &summary.segments {
                if let Some(file) = self.folder.open_if_present(Name::Segment(id))? {
                    file.limit(BASE + len)?;
                }
            }
        }
        leftovers.into_iter().try_for_each(|name| self.folder.remove(name))?;
        self.folder.sync()?;

        let first_unused = self.journal.first_unused;
        let oldest = self.journals_found().next().unwrap_or(first_unused);
        let next_number = self.journals_found().last().map_or(0, |last| last + 1).max(first_unused);
        let mut files =
            JournalFiles::recover(self.folder.clone(), sizes, [oldest, first_unused, next_number])?;
        if first_unused == next_number {
            // A full disk must not keep consumers from draining it.
            files
                .add(true)
                .or_else(|error| if error.is_disk_full() { Ok(()) } else { Err(error) })?;
        }
        let committed_index = self.journal.next_index - 1;
        let reserve_bytes =
            self.folder.open_if_present(Name::Reserve)?.map_or(Ok(0), |file| file.size())?;
        Ok(Store {
            journal: Journal::new(
                self.folder.clone(),
                sizes,
                files.marks().clone(),
                committed_index,
                self.journal.last_replayed,
            ),
            segments: self.segments,
            checkpointer: Checkpointer::new(self.folder, sizes, files, reserve_bytes),
        })
    }

    fn journals_found(&self) -> impl Iterator<Item = u64> {
        self.names.iter().filter_map(|name| match name {
            Name::Journal(number) => Some(*number),
            _ => None,
        })
    }

    fn segments_found(&self) -> impl Iterator<Item = u64> {
        self.names.iter().filter_map(|name| match name {
            Name::Segment(id) => Some(*id),
            _ => None,
        })
    }
}
