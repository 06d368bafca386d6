//! Writes a file from front to back, past the page cache.
//!
//! The journal syncs all that it writes, and seldom reads it. Through the cache, most of its CPU time
//! would go to finding, filling and cleaning pages, and its files would crowd the backlogs out.

use std::fs;
use std::io;
use std::sync::Mutex;

use crate::File;

/// `O_DIRECT` needs the offset, the length and the buffer to be aligned to the disk's sectors
const BLOCK_BYTES: usize = 4096;
/// A longer write is made in pieces, which bounds the buffer
const PIECE_BYTES: usize = (2 << 20) - BLOCK_BYTES;

/// See [`Disk::open_to_append`](crate::Disk::open_to_append)
pub(crate) struct DirectFile {
    /// For all but writes. Linux keeps its cache coherent with those
    cached: fs::File,
    direct: fs::File,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Where the last write ended
    end: u64,
    /// What lies before `end` in its block, which the next write has to write again
    tail: Vec<u8>,
    buffer: Vec<u8>,
}

impl DirectFile {
    /// Takes one file, opened without and with `O_DIRECT`
    pub(crate) fn new(cached: fs::File, direct: fs::File) -> Self {
        Self { cached, direct, state: Mutex::default() }
    }

    fn write_piece(&self, state: &mut State, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let head_len = (offset % BLOCK_BYTES as u64) as usize;
        let (start, len) = (offset - head_len as u64, head_len + bytes.len());
        let blocks = aligned(&mut state.buffer, len.next_multiple_of(BLOCK_BYTES));
        match offset == state.end {
            true => blocks[..head_len].copy_from_slice(&state.tail),
            false => self.cached.read(start, &mut blocks[..head_len])?,
        }
        blocks[head_len..len].copy_from_slice(bytes);
        blocks[len..].fill(0);
        match self.direct.write(start, blocks) {
            // The disk's sectors are larger, or it has filled up and taken only a part.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                self.cached.write(offset, bytes)?;
            }
            written => written?,
        }
        state.end = offset + bytes.len() as u64;
        blocks[len - len % BLOCK_BYTES..len].clone_into(&mut state.tail);
        Ok(())
    }
}

/// `len` bytes of `buffer` that begin at a multiple of `BLOCK_BYTES` in memory
fn aligned(buffer: &mut Vec<u8>, len: usize) -> &mut [u8] {
    if buffer.len() < len + BLOCK_BYTES {
        *buffer = vec![0; len.next_power_of_two() + BLOCK_BYTES];
    }
    let address = buffer.as_ptr().addr();
    &mut buffer[address.next_multiple_of(BLOCK_BYTES) - address..][..len]
}

impl File for DirectFile {
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.state.lock().expect("no write panics");
        let mut pieces = (offset..).step_by(PIECE_BYTES).zip(bytes.chunks(PIECE_BYTES));
        pieces.try_for_each(|(offset, piece)| self.write_piece(&mut state, offset, piece))
    }

    fn size(&self) -> io::Result<u64> {
        self.cached.size()
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.cached.read(offset, buffer)
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        *self.state.lock().expect("no write panics") = State::default();
        self.cached.truncate(len)
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        self.cached.allocate(len)
    }

    /// A direct write has reached the disk, but perhaps only the disk's own cache
    fn sync(&self) -> io::Result<()> {
        self.cached.sync()
    }

    fn evict(&self) -> io::Result<()> {
        self.cached.evict()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Disk, LocalDisk};

    #[test]
    fn appends_of_any_size_keep_all_before_them_and_can_be_read_at_once() {
        let folder = tempfile::tempdir().unwrap();
        let (disk, mut rng) =
            (LocalDisk::open(folder.path()).unwrap(), fastrand::Rng::with_seed(0));
        let mut expected = b"a header".to_vec();
        let reader = disk.create("file").unwrap();
        reader.write(0, &expected).unwrap();

        let writer = disk.open_to_append("file").unwrap();
        for len in [1, BLOCK_BYTES - 9, BLOCK_BYTES, 5, 3 * BLOCK_BYTES, PIECE_BYTES + 7, 100] {
            let (offset, mut bytes) = (expected.len() as u64, vec![0; len]);
            rng.fill(&mut bytes);
            writer.write(offset, &bytes).unwrap();
            if len == 5 {
                // As after a write that failed half way.
                writer.write(offset, &bytes).unwrap();
            }
            expected.extend(bytes);

            let mut found = vec![0; reader.size().unwrap() as usize];
            reader.read(0, &mut found).unwrap();
            let (written, padding) = found.split_at(expected.len());
            assert!(written == expected, "after {len} bytes");
            assert!(padding.len() < BLOCK_BYTES && padding.iter().all(|&byte| byte == 0));
        }
    }
}
