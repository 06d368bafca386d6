//! Space that is set aside for SQLite to work in once its disk is full.
//!
//! Deleting a volume is what makes room, and it begins with a write to the database.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

const RESERVE_BYTES: u64 = 16 << 20;
/// Enough for a transaction. No more is freed at a time, since whatever filled the disk may take it.
const STEP_BYTES: u64 = 2 << 20;

/// The file `DATABASE-reserve`
pub(super) struct Reserve(File);

impl Reserve {
    pub(super) fn open(database: &Path) -> io::Result<Self> {
        let mut path = database.as_os_str().to_owned();
        path.push("-reserve");
        File::options().write(true).create(true).truncate(false).mode(0o600).open(path).map(Self)
    }

    /// Frees a step if the disk is full, and takes back what is missing if the disk has room to spare
    ///
    /// Returns whether the disk was full.
    pub(super) fn adjust(&self) -> io::Result<bool> {
        let disk = fstatvfs(&self.0)?;
        let (free_bytes, held_bytes) = (disk.f_bavail * disk.f_frsize, self.0.metadata()?.len());
        if free_bytes < STEP_BYTES {
            self.release_step()?;
        } else if held_bytes < RESERVE_BYTES && free_bytes >= 2 * RESERVE_BYTES {
            // A file system that cannot set space aside still serves while it has room.
            _ = fallocate(&self.0, FallocateFlags::empty(), 0, RESERVE_BYTES);
        }
        Ok(free_bytes < STEP_BYTES)
    }

    /// Returns whether anything was left to free
    pub(super) fn release_step(&self) -> io::Result<bool> {
        let held_bytes = self.0.metadata()?.len();
        self.0.set_len(held_bytes.saturating_sub(STEP_BYTES))?;
        Ok(held_bytes > 0)
    }
}
