use std::fs::File;
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate};

use crate::driver::{Blocks, Progress, Result};

const CHUNK_BYTES: u64 = 64 << 20;
const CHECKPOINT_BYTES: u64 = 1 << 30;

/// Fills a device with zeros from `start` on. With `saves`, it records checkpoints to resume from.
pub(super) fn wipe(device: &Path, start: u64, saves: bool, progress: &Progress) -> Result<()> {
    let device = File::options().write(true).open(device)?;
    let size_bytes = device.size_bytes()?;
    for offset in (start..size_bytes).step_by(CHUNK_BYTES as usize) {
        let length_bytes = CHUNK_BYTES.min(size_bytes - offset);
        progress.throttle(length_bytes)?;
        // The kernel has the disk do it if that can, and else writes the zeros itself.
        let mode = FallocateFlags::ZERO_RANGE | FallocateFlags::KEEP_SIZE;
        fallocate(&device, mode, offset, length_bytes)?;
        let end = offset + length_bytes;
        progress.report(end, size_bytes)?;
        if saves && end % CHECKPOINT_BYTES == 0 {
            device.flush()?;
            progress.save(end)?;
        }
    }
    device.flush()
}
