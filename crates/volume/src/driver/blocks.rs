use std::fs::File;
use std::ops::{Deref, DerefMut, Range};
use std::os::unix::fs::FileExt;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use super::Result;

/// What direct I/O asks of a buffer's address and length, and of the offset, on any disk
pub(super) const ALIGNMENT_BYTES: usize = 4096;

/// Zeroed memory that begins at a multiple of [`ALIGNMENT_BYTES`]
pub(crate) struct Buffer {
    memory: Vec<u8>,
    start: usize,
}

impl Buffer {
    pub(crate) fn new(length_bytes: usize) -> Self {
        let mut memory = vec![0; length_bytes + ALIGNMENT_BYTES];
        let start = memory.as_ptr().addr().wrapping_neg() % ALIGNMENT_BYTES;
        memory.truncate(start + length_bytes);
        Self { memory, start }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[self.start..]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..]
    }
}

/// What [`Driver::open`](super::Driver::open) allows
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Reading alone
    Read,
    /// Reading and writing, of a volume
    Write,
}

/// The bytes of a volume, a snapshot or an image
pub trait Blocks: Send {
    /// Its length
    fn size_bytes(&self) -> Result<u64>;

    /// Fills all of `buffer`
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()>;

    /// Writes all of `bytes`
    fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()>;

    /// Returns the first range from `offset` on that may hold other bytes than zeros. It is never
    /// empty.
    fn next_data(&self, offset: u64) -> Result<Option<Range<u64>>> {
        Ok(Some(offset..self.size_bytes()?).filter(|rest| !rest.is_empty()))
    }

    /// Returns once all that was written would survive a power cut
    fn flush(&self) -> Result<()>;
}

/// A raw file, or a block device
impl Blocks for File {
    fn size_bytes(&self) -> Result<u64> {
        // A device's metadata has no length.
        Ok(seek(self, SeekFrom::End(0))?)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        Ok(self.read_exact_at(buffer, offset)?)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        Ok(self.write_all_at(bytes, offset)?)
    }

    fn next_data(&self, offset: u64) -> Result<Option<Range<u64>>> {
        match seek(self, SeekFrom::Data(offset)) {
            Ok(start) => Ok(Some(start..seek(self, SeekFrom::Hole(start))?)),
            Err(Errno::NXIO) => Ok(None),
            // A device does not know its holes.
            Err(Errno::INVAL) => Ok(Some(offset..self.size_bytes()?).filter(|it| !it.is_empty())),
            Err(errno) => Err(errno.into()),
        }
    }

    fn flush(&self) -> Result<()> {
        Ok(self.sync_data()?)
    }
}
