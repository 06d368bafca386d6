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
}

impl DirectFile {
    /// Takes one file, opened without and with `O_DIRECT`
    pub(crate) fn new(cached: fs::File, direct: fs::File) -> Self {
        Self { cached, direct, state: Mutex::default() }
    }
}

impl File for DirectFile {
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_out(offset, &mut bytes.to_vec())
    }

    /// Aligns the bytes within their own allocation, since a second buffer would be as large
    fn write_out(&self, offset: u64, bytes: &mut Vec<u8>) -> io::Result<()> {
        let mut state = self.state.lock().expect("no write panics");
        let (head_len, len) = ((offset % BLOCK_BYTES as u64) as usize, bytes.len());
        let start = offset - head_len as u64;
        if offset != state.end {
            let mut tail = vec![0; head_len];
            self.cached.read(start, &mut tail)?;
            *state = State { end: offset, tail };
        }
        let (used_len, blocks_len) =
            (head_len + len, (head_len + len).next_multiple_of(BLOCK_BYTES));
        bytes.reserve_exact(blocks_len + BLOCK_BYTES - len);
        let shift = bytes.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
        bytes.resize(shift + blocks_len, 0);
        bytes.copy_within(..len, shift + head_len);
        let blocks = &mut bytes[shift..];
        blocks[..head_len].copy_from_slice(&state.tail);

        let written = match self.direct.write(start, blocks) {
            // The disk's sectors are larger, or it has filled up and taken only a part.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                self.cached.write(offset, &blocks[head_len..used_len])
            }
            written => written,
        };
        if written.is_ok() {
            state.end = offset + len as u64;
            blocks[used_len - used_len % BLOCK_BYTES..used_len].clone_into(&mut state.tail);
            bytes.clear();
        } else {
            bytes.truncate(shift + used_len);
            bytes.drain(..shift + head_len);
        }
        written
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
        for len in [1, BLOCK_BYTES - 9, BLOCK_BYTES, 5, 3 * BLOCK_BYTES, (2 << 20) + 7, 100] {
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

    #[test]
    fn bytes_that_could_not_be_written_are_left_as_they_were() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "a header").unwrap();
        let [cached, direct] = [(); 2].map(|()| fs::File::open(&file).unwrap());
        let mut bytes = b"an entry".to_vec();
        DirectFile::new(cached, direct).write_out(8, &mut bytes).unwrap_err();
        assert_eq!(bytes, b"an entry");
    }
}
