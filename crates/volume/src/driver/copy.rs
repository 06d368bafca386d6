//! The one copier, for clones and images alike.

use std::time::{Duration, Instant};

use super::{Blocks, Error, Progress, Result};

const CHUNK_BYTES: usize = 4 << 20;
/// A run of zeros this long is not written, and so stays a hole
const HOLE_BYTES: usize = 64 << 10;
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
    let (mut buffer, mut offset) = (vec![0; chunk_bytes], progress.checkpoint());
    let (mut unsaved_bytes, mut saved_at) = (0, Instant::now());
    while let Some(data) = source.next_data(offset)? {
        for start in data.clone().step_by(chunk_bytes) {
            let length_bytes = (data.end - start).min(chunk_bytes as u64);
            let chunk = &mut buffer[..length_bytes as usize];
            progress.throttle(length_bytes)?;
            source.read_at(chunk, start)?;
            // The read may have taken longer than the lease.
            progress.report(start, size_bytes)?;
            write_all_but_zeros(target, chunk, start)?;
            unsaved_bytes += length_bytes;
            if unsaved_bytes >= checkpoint_bytes || saved_at.elapsed() >= CHECKPOINT_INTERVAL {
                target.flush()?;
                progress.save(start + length_bytes)?;
                (unsaved_bytes, saved_at) = (0, Instant::now());
            }
        }
        offset = data.end;
    }
    target.flush()
}

fn write_all_but_zeros(target: &dyn Blocks, chunk: &[u8], offset: u64) -> Result<()> {
    static ZEROS: [u8; HOLE_BYTES] = [0; HOLE_BYTES];
    let are_zeros = Vec::from_iter(chunk.chunks(HOLE_BYTES).map(|it| *it == ZEROS[..it.len()]));
    let mut start = 0;
    for run in are_zeros.chunk_by(PartialEq::eq) {
        let end = chunk.len().min(start + run.len() * HOLE_BYTES);
        if !run[0] {
            target.write_at(&chunk[start..end], offset + start as u64)?;
        }
        start = end;
    }
    Ok(())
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
    fn zeros_become_holes() {
        let [source, target] = new_files();
        source.write_at(&vec![0; FILE_BYTES], 0).unwrap();
        source.write_at(b"data", 70_000).unwrap();
        copy(&source, &target, &Progress::default()).unwrap();
        assert!(target.metadata().unwrap().blocks() * 512 < FILE_BYTES as u64 / 4);
    }
}
