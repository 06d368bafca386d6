//! The bytes of a logical volume.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::{FallocateFlags, OFlags, fallocate};

use crate::driver::blocks::ALIGNMENT_BYTES;
use crate::driver::{Access, Blocks, Progress, Result};

const WIPE_CHUNK_BYTES: u64 = 64 << 20;
const WIPE_CHECKPOINT_BYTES: u64 = 1 << 30;

/// Aligned requests, such as a copy's, bypass the page cache, which they would only fill with bytes that nobody
/// reads again. The kernel keeps the two ways coherent.
pub(super) struct Device {
    direct: File,
    cached: File,
}

impl Device {
    pub(super) fn open(path: &Path, access: Access) -> Result<Self> {
        let open = |flags: OFlags| {
            let flags = flags.bits().cast_signed();
            File::options().read(true).write(access == Access::Write).custom_flags(flags).open(path)
        };
        Ok(Self { direct: open(OFlags::DIRECT)?, cached: open(OFlags::empty())? })
    }

    fn file_for(&self, buffer: &[u8], offset: u64) -> &File {
        let is_aligned = [buffer.as_ptr().addr() as u64, buffer.len() as u64, offset]
            .iter()
            .all(|it| it.is_multiple_of(ALIGNMENT_BYTES as u64));
        if is_aligned { &self.direct } else { &self.cached }
    }
}

impl Blocks for Device {
    fn size_bytes(&self) -> Result<u64> {
        self.cached.size_bytes()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.file_for(buffer, offset).read_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.file_for(bytes, offset).write_at(bytes, offset)
    }

    fn flush(&self) -> Result<()> {
        self.cached.flush()
    }
}

/// Fills a device with zeros from `start` on. With `saves`, it records checkpoints to resume from.
pub(super) fn wipe(device: &Path, start: u64, saves: bool, progress: &Progress) -> Result<()> {
    let device = File::options().write(true).open(device)?;
    let size_bytes = device.size_bytes()?;
    for offset in (start..size_bytes).step_by(WIPE_CHUNK_BYTES as usize) {
        let length_bytes = WIPE_CHUNK_BYTES.min(size_bytes - offset);
        progress.throttle(length_bytes)?;
        // The kernel has the disk do it if that can, and else writes the zeros itself.
        let mode = FallocateFlags::ZERO_RANGE | FallocateFlags::KEEP_SIZE;
        fallocate(&device, mode, offset, length_bytes)?;
        let end = offset + length_bytes;
        progress.report(end, size_bytes)?;
        if saves && end % WIPE_CHECKPOINT_BYTES == 0 {
            device.flush()?;
            progress.save(end)?;
        }
    }
    device.flush()
}
