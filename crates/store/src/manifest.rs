//! A checkpoint's file: a [`Summary`], the user's records, and an empty frame to mark the end.

use serde::{Deserialize, Serialize};

use crate::folder::{FileHeader, Folder, Name};
use crate::frames::{Frames, Scanner};
use crate::{Found, JournalMark, StoreError};

const KEY: u64 = u64::MAX;
const STRETCH_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Summary {
    /// The last journal entry whose effect the checkpoint holds, and its term
    pub(crate) index: u64,
    pub(crate) term: u64,
    pub(crate) mark: JournalMark,
    /// The segments that the records refer to, and how much of each is synced
    pub(crate) segments: Vec<(u64, u64)>,
}

impl Summary {
    pub(crate) fn empty() -> Self {
        Self {
            index: 0,
            term: 0,
            mark: JournalMark { file: 1, exists: false },
            segments: Vec::new(),
        }
    }
}

/// Replaces the manifest atomically, and returns the new one's size
pub(crate) fn write<R>(
    folder: &Folder,
    summary: &Summary,
    records: impl IntoIterator<Item = R>,
    encode: impl Fn(R, &mut Vec<u8>),
) -> Result<u64, StoreError> {
    let file = folder.create(Name::NextManifest)?;
    let mut frames = Frames::new(KEY, 0, Vec::new());
    frames.bytes.extend(FileHeader::new(KEY).encode());
    frames.push(|out| out.extend(postcard::to_stdvec(summary).expect("a summary is plain data")));
    for record in records {
        frames.push(|out| encode(record, out));
        if frames.bytes.len() >= STRETCH_BYTES {
            file.write(frames.offset, &frames.bytes)?;
            frames.advance();
        }
    }
    frames.push(|_| {});
    file.write(frames.offset, &frames.bytes)?;
    file.sync()?;
    folder.rename(Name::NextManifest, Name::Manifest)?;
    folder.sync().map(|()| frames.end())
}

/// Passes on the records and any damage, and returns the summary if that is whole
pub(crate) fn read<E: From<StoreError>>(
    folder: &Folder,
    each: &mut impl FnMut(Found<'_>) -> Result<(), E>,
) -> Result<Option<Summary>, E> {
    let damage = |detail: &str| Found::Damage(folder.damage(Name::Manifest, detail));
    let Some(file) = folder.open_if_present(Name::Manifest)? else {
        return each(damage("it is missing")).map(|()| None);
    };
    if file.header()?.is_none() {
        each(damage("its header is unreadable"))?;
    }
    let end = file.size()?;
    let offset = end.min(FileHeader::LEN as u64);
    let mut scanner = Scanner { key: KEY, offset, end, damaged_bytes: 0 };
    let mut buffer = Vec::new();
    let read = |offset, buffer: &mut [u8]| file.read(offset, buffer);

    // The smallest stretch holds the first frame, or one damaged byte, and nothing more.
    let mut summary = None;
    scanner.scan(0, &mut buffer, read, |payload| summary = postcard::from_bytes(payload).ok())?;
    let (mut ended, mut outcome) = (false, Ok(()));
    while scanner.offset < end && outcome.is_ok() {
        scanner.scan(STRETCH_BYTES, &mut buffer, read, |payload| {
            ended = payload.is_empty();
            if !ended && outcome.is_ok() {
                outcome = each(Found::Payload(payload));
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
