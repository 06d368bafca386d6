//! The one copier, for clones and images alike.

use std::iter;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::{Blocks, Buffer, Error, Holes, Progress, Result};

const CHUNK_BYTES: usize = 4 << 20;
/// A run of zeros this long is not written, and so stays a hole
const HOLE_BYTES: usize = 64 << 10;
static ZEROS: [u8; HOLE_BYTES] = [0; HOLE_BYTES];
/// A checkpoint is saved after so many bytes or so much time, whichever comes first
const CHECKPOINT_BYTES: u64 = 256 << 20;
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(2);

/// Copies `source` to the same offsets of `target`, and flushes that
///
/// `target` must read as zeros, but for what earlier attempts of this copy wrote: holes and runs of
/// zeros are skipped. The copy starts at the checkpoint of `progress`, and obeys its throttle.
pub fn copy(source: &dyn Blocks, target: &dyn Blocks, progress: &Progress) -> Result<()> {
    copy_in_chunks(source, target, progress, CHUNK_BYTES, CHECKPOINT_BYTES)
}

/// Gives `target` the bytes of `source` and zeros beyond them, whatever it held, and flushes it
///
/// It reads both, except where both have a hole, and writes only where they differ. In all else it is like [`copy`].
pub(super) fn overwrite(
    source: &dyn Blocks,
    target: &dyn Blocks,
    progress: &Progress,
) -> Result<()> {
    let (source_bytes, size_bytes) = (source.size_bytes()?, target.size_bytes()?);
    let (mut wanted, mut found) = (Buffer::new(CHUNK_BYTES), Buffer::new(CHUNK_BYTES));
    let mut checkpoints = Checkpoints::every(CHECKPOINT_BYTES);
    let mut holes = [source, target].map(Holes::of);
    for start in (progress.checkpoint()..size_bytes).step_by(CHUNK_BYTES) {
        if is_hole_in_both(&mut holes, start)? {
            progress.report(start, size_bytes)?;
            continue;
        }
        let length_in = |end: u64| end.saturating_sub(start).min(CHUNK_BYTES as u64) as usize;
        let (wanted, found) =
            (&mut wanted[..length_in(size_bytes)], &mut found[..length_in(size_bytes)]);
        progress.throttle(found.len() as u64)?;
        let (within, beyond) = wanted.split_at_mut(length_in(source_bytes.min(size_bytes)));
        if !within.is_empty() {
            source.read_at(within, start)?;
        }
        beyond.fill(0);
        target.read_at(found, start)?;
        progress.report(start, size_bytes)?;
        write_differences(target, wanted, found.chunks(HOLE_BYTES), start)?;
        checkpoints.pass(start..start + found.len() as u64, target, progress)?;
    }
    target.flush()
}

/// Whether two disks hold the same bytes
pub(crate) fn are_equal(one: &dyn Blocks, other: &dyn Blocks, progress: &Progress) -> Result<bool> {
    let (size_bytes, mut holes) = (one.size_bytes()?, [one, other].map(Holes::of));
    let mut buffers = [(); 2].map(|()| Buffer::new(CHUNK_BYTES));
    if other.size_bytes()? != size_bytes {
        return Ok(false);
    }
    for start in (0..size_bytes).step_by(CHUNK_BYTES) {
        progress.check()?;
        if is_hole_in_both(&mut holes, start)? {
            continue;
        }
        let length = (size_bytes - start).min(CHUNK_BYTES as u64) as usize;
        let [ones, others] = buffers.each_mut().map(|buffer| &mut buffer[..length]);
        one.read_at(ones, start)?;
        other.read_at(others, start)?;
        if ones != others {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Gives `target` these bytes at `offset`, and writes only where it has others. Unless it
/// `may_hold_data` there, it is taken to read as zeros.
pub(crate) fn write_changes(
    target: &dyn Blocks,
    bytes: &[u8],
    offset: u64,
    may_hold_data: bool,
) -> Result<()> {
    if !may_hold_data {
        return write_differences(target, bytes, iter::repeat(&ZEROS[..]), offset);
    }
    let mut found = Buffer::new(bytes.len());
    target.read_at(&mut found, offset)?;
    write_differences(target, bytes, found.chunks(HOLE_BYTES), offset)
}

/// Whether the chunk at `start` is known to be zeros on two disks
fn is_hole_in_both([one, other]: &mut [Holes; 2], start: u64) -> Result<bool> {
    let chunk = start..start + CHUNK_BYTES as u64;
    Ok(one.cover(chunk.clone())? && other.cover(chunk)?)
}

fn copy_in_chunks(
    source: &dyn Blocks,
    target: &dyn Blocks,
    progress: &Progress,
    chunk_bytes: usize,
    checkpoint_bytes: u64,
) -> Result<()> {
    let (size_bytes, room_bytes) = (source.size_bytes()?, target.size_bytes()?);
    if size_bytes > room_bytes {
        return Err(Error::failed(format!("{size_bytes} bytes do not fit in {room_bytes}")));
    }
    let (mut buffer, mut offset) = (Buffer::new(chunk_bytes), progress.checkpoint());
    let mut checkpoints = Checkpoints::every(checkpoint_bytes);
    while let Some(data) = source.next_data(offset)? {
        for start in data.clone().step_by(chunk_bytes) {
            let length_bytes = (data.end - start).min(chunk_bytes as u64);
            let chunk = &mut buffer[..length_bytes as usize];
            progress.throttle(length_bytes)?;
            source.read_at(chunk, start)?;
            // The read may have taken longer than the lease.
            progress.report(start, size_bytes)?;
            write_differences(target, chunk, iter::repeat(&ZEROS[..]), start)?;
            checkpoints.pass(start..start + length_bytes, target, progress)?;
        }
        offset = data.end;
    }
    target.flush()
}

/// Writes those pieces of `chunk` that are not as `found`, which yields [`HOLE_BYTES`] at a time
fn write_differences<'a>(
    target: &dyn Blocks,
    chunk: &[u8],
    found: impl Iterator<Item = &'a [u8]>,
    offset: u64,
) -> Result<()> {
    let are_same = Vec::from_iter(
        chunk.chunks(HOLE_BYTES).zip(found).map(|(it, found)| found.starts_with(it)),
    );
    let mut start = 0;
    for run in are_same.chunk_by(PartialEq::eq) {
        let end = chunk.len().min(start + run.len() * HOLE_BYTES);
        if !run[0] {
            target.write_at(&chunk[start..end], offset + start as u64)?;
        }
        start = end;
    }
    Ok(())
}

struct Checkpoints {
    spacing_bytes: u64,
    unsaved_bytes: u64,
    saved_at: Instant,
}

impl Checkpoints {
    fn every(spacing_bytes: u64) -> Self {
        Self { spacing_bytes, unsaved_bytes: 0, saved_at: Instant::now() }
    }

    /// Notes that `done` has been written, and saves its end if a checkpoint is due
    fn pass(&mut self, done: Range<u64>, target: &dyn Blocks, progress: &Progress) -> Result<()> {
        self.unsaved_bytes += done.end - done.start;
        if self.unsaved_bytes >= self.spacing_bytes
            || self.saved_at.elapsed() >= CHECKPOINT_INTERVAL
        {
            target.flush()?;
            progress.save(done.end)?;
            *self = Self::every(self.spacing_bytes);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::unix::fs::MetadataExt;
    use std::sync::Arc;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::driver::progress::testing::Fuse;

    const FILE_BYTES: usize = 1 << 20;

    fn new_files() -> [File; 2] {
        let files = [(); 2].map(|()| tempfile::tempfile().unwrap());
        files.iter().for_each(|file| file.set_len(FILE_BYTES as u64).unwrap());
        files
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn copy_that_is_stopped_again_and_again_ends_with_the_same_bytes(
            writes in vec((0..FILE_BYTES, 1..200_000_usize, 0..=3_u8), 0..8),
            checks in 3..9_usize,
        ) {
            let ([source, target], mut expected) = (new_files(), vec![0; FILE_BYTES]);
            for (start, length, byte) in writes {
                let part = &mut expected[start..(start + length).min(FILE_BYTES)];
                part.fill(byte);
                source.write_at(part, start as u64).unwrap();
            }
            // No attempt has the time to copy more than three chunks.
            let fuse = Arc::new(Fuse::default());
            let attempt = |_| copy_in_chunks(&source, &target, &fuse.allow(checks), 150_000, 1);
            prop_assert!((0..20).map(attempt).any(|outcome| outcome.is_ok()));
            let mut copied = vec![1; FILE_BYTES];
            target.read_at(&mut copied, 0).unwrap();
            prop_assert!(copied == expected);
        }
    }

    #[test]
    fn overwrite_leaves_nothing_of_what_the_target_held() {
        let [source, target] = new_files();
        source.write_at(b"data", 70_000).unwrap();
        target.write_at(&vec![7; CHUNK_BYTES + 512], 0).unwrap();
        overwrite(&source, &target, &Progress::default()).unwrap();
        let [mut found, mut expected] = [(); 2].map(|()| vec![0; CHUNK_BYTES + 512]);
        target.read_at(&mut found, 0).unwrap();
        expected[70_000..][..4].copy_from_slice(b"data");
        assert!(found == expected);
    }

    #[test]
    fn zeros_become_holes() {
        let [source, target] = new_files();
        source.write_at(&vec![0; FILE_BYTES], 0).unwrap();
        source.write_at(b"data", 70_000).unwrap();
        copy(&source, &target, &Progress::default()).unwrap();
        assert!(target.metadata().unwrap().blocks() * 512 < FILE_BYTES as u64 / 4);
    }
}
