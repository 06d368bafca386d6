//! A checkpoint's file: a [`Summary`], the extents, the user's records, and an empty last frame.

use serde::{Deserialize, Serialize};

use crate::folder::{FileHeader, Folder, Name};
use crate::frames::{Frames, Scanner};
use crate::handle::Handle;
use crate::segments::Extent;
use crate::{Found, JournalMark, StoreError};

const KEY: u64 = u64::MAX;
const STRETCH_BYTES: usize = 256 << 10;
/// The first byte of a frame of extents, and of no record
const EXTENTS_TAG: u8 = 0xff;
/// Few, so that damage to one frame costs little
const EXTENTS_PER_FRAME: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Summary {
    /// The last journal entry that recovery passes over
    pub(crate) index: u64,
    pub(crate) mark: JournalMark,
    /// What the user says of this folder alone, so a copy of the checkpoint gets another
    pub(crate) note: Vec<u8>,
    /// The segments that the records refer to, and how much of each is synced
    pub(crate) segments: Vec<(u64, u64)>,
}

impl Summary {
    pub(crate) fn empty() -> Self {
        Self {
            index: 0,
            note: Vec::new(),
            mark: JournalMark { file: 1, exists: false },
            segments: Vec::new(),
        }
    }
}

/// A manifest that is being written under a temporary name
pub struct ManifestWriter {
    file: Handle,
    frames: Frames,
}

impl ManifestWriter {
    pub(crate) fn new(folder: &Folder, summary: &Summary) -> Result<Self, StoreError> {
        let mut frames = Frames::after(KEY, 0, Vec::new());
        frames.bytes.extend(FileHeader::new(KEY).encode());
        let summary = postcard::to_stdvec(summary).expect("a summary is plain data");
        frames.push(|out| out.extend(summary));
        Ok(Self { file: folder.create(Name::NextManifest)?, frames })
    }

    /// Adds the record that `encode` appends, which must not be empty, or begin with the byte 255
    pub fn push(&mut self, encode: impl FnOnce(&mut Vec<u8>)) -> Result<(), StoreError> {
        self.frames.push(encode);
        if self.frames.bytes.len() >= STRETCH_BYTES {
            self.file.write(self.frames.offset, &self.frames.bytes)?;
            self.frames.advance();
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<Draft, StoreError> {
        self.frames.push(|_| {});
        self.file.write(self.frames.offset, &self.frames.bytes)?;
        self.file.sync().map(|()| Draft { bytes: self.frames.end() })
    }
}

/// A manifest that is whole and synced, and still has its temporary name
#[must_use]
pub(crate) struct Draft {
    pub(crate) bytes: u64,
}

impl Draft {
    /// Gives it its name, atomically
    pub(crate) fn install(self, folder: &Folder, name: Name) -> Result<(), StoreError> {
        folder.rename(Name::NextManifest, name)?;
        folder.sync()
    }
}

pub(crate) fn draft(
    folder: &Folder,
    summary: &Summary,
    extents: &[Extent],
    write_records: impl Fn(&mut ManifestWriter) -> Result<(), StoreError>,
) -> Result<Draft, StoreError> {
    let mut writer = ManifestWriter::new(folder, summary)?;
    for some in extents.chunks(EXTENTS_PER_FRAME) {
        let frame = postcard::to_stdvec(&(EXTENTS_TAG, some)).expect("an extent is plain data");
        writer.push(|out| out.extend(frame))?;
    }
    write_records(&mut writer)?;
    writer.finish()
}

/// The extents in a frame that [`read`] has passed on, unless that is a record
pub(crate) fn extents_in(payload: &[u8]) -> Option<Vec<Extent>> {
    postcard::from_bytes(payload.strip_prefix(&[EXTENTS_TAG])?).ok()
}

/// Returns the summary if that is whole, and a scanner that stands after it
pub(crate) fn read_summary(file: &Handle) -> Result<(Option<Summary>, Scanner), StoreError> {
    let end = file.size()?;
    let offset = end.min(FileHeader::LEN as u64);
    let (mut summary, mut scanner) = (None, Scanner::new(KEY, offset..end));
    let read = |offset, buffer: &mut [u8]| file.read(offset, buffer).map(drop);
    // The smallest stretch holds the first frame, or one damaged byte, and nothing more.
    scanner.scan(0, &mut Vec::new(), read, |_, payload| {
        summary = postcard::from_bytes(payload).ok()
    })?;
    Ok((summary, scanner))
}

/// Passes on the frames after the summary and any damage, and returns the summary if that is whole
pub(crate) fn read<E: From<StoreError>>(
    folder: &Folder,
    file: &Handle,
    each: &mut impl FnMut(Found<'_>) -> Result<(), E>,
) -> Result<Option<Summary>, E> {
    let damage = |detail: &str| Found::Damage(folder.damage(file.name(), detail));
    if file.header()?.is_none() {
        each(damage("its header is unreadable"))?;
    }
    let (summary, mut scanner) = read_summary(file)?;
    let read = |offset, buffer: &mut [u8]| file.read(offset, buffer).map(drop);
    let (mut buffer, mut ended, mut outcome) = (Vec::new(), false, Ok(()));
    while scanner.offset < scanner.end && outcome.is_ok() {
        scanner.scan(STRETCH_BYTES, &mut buffer, read, |_, payload| {
            ended = payload.is_empty();
            if !ended && outcome.is_ok() {
                outcome = each(Found::Record(payload));
            }
        })?;
    }
    outcome?;
    if scanner.damaged_bytes > 0 {
        each(damage(&format!("{} bytes are unreadable", scanner.damaged_bytes)))?;
    } else if !ended || summary.is_none() {
        each(damage("it is cut short"))?;
    }
    Ok(summary)
}
