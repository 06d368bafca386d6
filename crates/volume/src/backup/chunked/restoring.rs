//! Restoring a chain of backups.
//!
//! The chunks of one backup never overlap, so several are written at once, and one that is written
//! twice does no harm. The checkpoint counts the chunks that are done, through the whole chain.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Mutex;

use md5::{Digest, Md5};

use super::manifest::{Entry, Manifest};
use super::{CELL_BYTES, Stored, damaged, missing, zeros};
use crate::backup::Compression;
use crate::backup::parallel::in_parallel;
use crate::driver::{Blocks, Buffer, Progress, Result, is_zeros, write_changes};
use crate::lock;

/// A checkpoint is saved after so many chunks
const BATCH_CHUNKS: usize = 64;
/// So much of a chunk is in memory at once. Cinder's can have 2 GB.
const PIECE_BYTES: u64 = 4 << 20;

/// Gives `disk` the bytes of the last backup of `chain`, and returns its `volume_meta`
pub(in crate::backup) fn restore(
    chain: &[Stored],
    disk: Box<dyn Blocks>,
    is_blank: bool,
    progress: &Progress,
) -> Result<Option<String>> {
    // Every list is checked first, so that a chunk that is missing costs the volume no byte.
    let manifests = chain.iter().map(|stored| read_and_check(stored, progress));
    let mut manifests = manifests.collect::<Result<Vec<_>>>()?;
    let size_bytes = chain.last().map_or(0, |last| last.size_bytes);
    let target = Target::new(disk, size_bytes, is_blank, progress)?;

    let total: usize = manifests.iter().map(|it| it.objects.len()).sum();
    let (resumed_at, mut done) = (progress.checkpoint(), 0);
    for (stored, manifest) in chain.iter().zip(&manifests) {
        for batch in manifest.objects.chunks(BATCH_CHUNKS) {
            let first = done;
            done += batch.len() as u64;
            if done <= resumed_at {
                continue;
            }
            in_parallel(
                |entry| restore_chunk(stored, entry, &target),
                |submit| {
                    (first..).zip(batch).try_for_each(|(number, entry)| {
                        progress.report(number, total as u64).and_then(|()| submit(entry))
                    })
                },
            )?;
            lock(&target.state).disk.flush()?;
            progress.save(done)?;
        }
    }
    Ok(manifests.pop().and_then(|last| last.volume_meta))
}

/// Returns a backup's manifest, if that lists exactly the chunks that the container has
fn read_and_check(stored: &Stored, progress: &Progress) -> Result<Manifest> {
    let manifest = Manifest::read(stored, progress)?;
    let names = stored.objects.list(&stored.prefix)?.into_keys();
    let mut present: BTreeSet<_> = names.filter(|name| stored.is_chunk_name(name)).collect();
    if let Some(entry) = manifest.objects.iter().find(|entry| !present.remove(&entry.name)) {
        return Err(missing(&entry.name));
    }
    match present.first() {
        Some(name) => Err(damaged(&stored.manifest_name(), &format!("it does not list {name}"))),
        None => Ok(manifest),
    }
}

fn restore_chunk(stored: &Stored, entry: &Entry, target: &Target) -> Result<()> {
    let Entry { name, chunk } = entry;
    stored.read(name, target.progress, |bytes| {
        let unreadable = |_| damaged(name, "it does not unpack to its length");
        let mut head = Vec::new();
        if chunk.compression == Compression::Zstd && zeros::can_stand_for(chunk.length) {
            let frame = zeros::frame(chunk.length);
            (&mut *bytes)
                .take(frame.len() as u64 + 1)
                .read_to_end(&mut head)
                .map_err(unreadable)?;
            if head == frame && chunk.md5 == zeros::md5(chunk.length) {
                return target.clear(chunk.range());
            }
        }
        let mut plain = chunk.compression.decoder(head.chain(bytes)).map_err(unreadable)?;
        let (mut buffer, mut md5) =
            (Buffer::new(chunk.length.min(PIECE_BYTES) as usize), Md5::new());
        for piece in pieces(chunk.range()) {
            let bytes = &mut buffer[..(piece.end - piece.start) as usize];
            plain.read_exact(bytes).map_err(unreadable)?;
            md5.update(&*bytes);
            target.write(bytes, piece.start)?;
        }
        if plain.read(&mut [0]).map_err(unreadable)? > 0 {
            Err(unreadable(io::ErrorKind::InvalidData.into()))
        } else if !hex::encode(md5.finalize()).eq_ignore_ascii_case(&chunk.md5) {
            Err(damaged(name, "its MD5 is wrong"))
        } else {
            Ok(())
        }
    })
}

fn pieces(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    range
        .clone()
        .step_by(PIECE_BYTES as usize)
        .map(move |start| start..range.end.min(start + PIECE_BYTES))
}

fn cells(range: &Range<u64>) -> Range<u64> {
    range.start / CELL_BYTES..range.end.div_ceil(CELL_BYTES)
}

/// The volume. Zeros are written to it only over other bytes, so that its holes stay.
struct Target<'a> {
    state: Mutex<State>,
    /// Nothing is written past this. Cinder may give a backup a parent that is larger.
    size_bytes: u64,
    progress: &'a Progress,
}

struct State {
    disk: Box<dyn Blocks>,
    /// Every other cell holds only zeros
    used_cells: HashSet<u64>,
}

impl<'a> Target<'a> {
    fn new(
        disk: Box<dyn Blocks>,
        size_bytes: u64,
        is_blank: bool,
        progress: &'a Progress,
    ) -> Result<Self> {
        let (mut used_cells, mut offset) = (HashSet::new(), 0);
        while !is_blank
            && offset < size_bytes
            && let Some(data) = disk.next_data(offset)?
        {
            progress.check()?;
            used_cells.extend(cells(&data));
            offset = cells(&data).end * CELL_BYTES;
        }
        Ok(Self { state: Mutex::new(State { disk, used_cells }), size_bytes, progress })
    }

    fn write(&self, bytes: &[u8], offset: u64) -> Result<()> {
        let bytes =
            &bytes[..self.size_bytes.saturating_sub(offset).min(bytes.len() as u64) as usize];
        self.progress.throttle(bytes.len() as u64)?;
        let (mut state, range) = (lock(&self.state), offset..offset + bytes.len() as u64);
        // The wait for the lock may have taken longer than the lease.
        self.progress.check()?;
        write_changes(&*state.disk, bytes, offset, state.may_hold_data(&range))?;
        if !is_zeros(bytes) {
            state.used_cells.extend(cells(&range));
        }
        Ok(())
    }

    fn clear(&self, range: Range<u64>) -> Result<()> {
        let zeros = Buffer::new(PIECE_BYTES as usize);
        for piece in pieces(range) {
            if lock(&self.state).may_hold_data(&piece) {
                self.write(&zeros[..(piece.end - piece.start) as usize], piece.start)?;
            }
        }
        Ok(())
    }
}

impl State {
    fn may_hold_data(&self, range: &Range<u64>) -> bool {
        cells(range).any(|cell| self.used_cells.contains(&cell))
    }
}
