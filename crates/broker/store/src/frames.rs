//! The records of a segment or a manifest.
//!
//! A frame is its payload's length (4), the payload's CRC (4), a seal (4) and the payload. The seal
//! covers the first two and the frame's place, so a frame that lands in the wrong file or at the
//! wrong offset is damage too, and the next good frame can be found in one pass.

use crate::StoreError;

/// What the store adds to each record of a segment
pub const FRAME_OVERHEAD_BYTES: usize = 12;

fn seal(key: u64, offset: u64, len: u32, crc: u32) -> u32 {
    let words = [key, offset, u64::from(len) << 32 | u64::from(crc)];
    let mix =
        |hash: u64, word: u64| (hash ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(32);
    words.into_iter().fold(1, mix) as u32
}

/// Records on their way into one file
#[derive(Debug, Default)]
pub struct Frames {
    key: u64,
    /// Where in the file `bytes` begins
    pub(crate) offset: u64,
    pub(crate) bytes: Vec<u8>,
}

impl Frames {
    pub(crate) fn new(key: u64, offset: u64, mut buffer: Vec<u8>) -> Self {
        buffer.clear();
        Self { key, offset, bytes: buffer }
    }

    /// Adds one record, whose payload is whatever `encode` appends
    pub fn push(&mut self, encode: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        self.bytes.extend([0; FRAME_OVERHEAD_BYTES]);
        encode(&mut self.bytes);
        let (head, payload) = self.bytes[start..].split_at_mut(FRAME_OVERHEAD_BYTES);
        let len = u32::try_from(payload.len()).expect("a record is smaller than 4 GiB");
        let crc = crc32fast::hash(payload);
        let words = [len, crc, seal(self.key, self.offset + start as u64, len, crc)];
        head.copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
    }

    pub(crate) fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }

    /// Forgets what has been written out
    pub(crate) fn advance(&mut self) {
        self.offset = self.end();
        self.bytes.clear();
    }
}

/// Reads the frames of one file, a stretch at a time
pub(crate) struct Scanner {
    pub(crate) key: u64,
    /// Where the next frame is expected
    pub(crate) offset: u64,
    pub(crate) end: u64,
    /// How many bytes were passed over because they are no good frame
    pub(crate) damaged_bytes: u64,
}

impl Scanner {
    /// Reads about `bytes_max` and passes on each good payload; always makes progress
    pub(crate) fn scan(
        &mut self,
        bytes_max: usize,
        buffer: &mut Vec<u8>,
        read: impl Fn(u64, &mut [u8]) -> Result<(), StoreError>,
        mut each: impl FnMut(&[u8]),
    ) -> Result<(), StoreError> {
        let start = self.offset;
        let mut wanted = bytes_max.max(FRAME_OVERHEAD_BYTES);
        while self.offset == start && start < self.end {
            let len = (self.end - start).min(wanted as u64) as usize;
            buffer.resize(buffer.len().max(len), 0);
            read(start, &mut buffer[..len])?;
            wanted = self.parse(&buffer[..len], &mut each);
        }
        Ok(())
    }

    /// Goes as far as `bytes` allows, and returns how many the next step needs
    fn parse(&mut self, mut bytes: &[u8], each: &mut impl FnMut(&[u8])) -> usize {
        loop {
            let left = self.end - self.offset;
            let Some((head, rest)) = bytes.split_first_chunk::<FRAME_OVERHEAD_BYTES>() else {
                if left == bytes.len() as u64 {
                    (self.offset, self.damaged_bytes) = (self.end, self.damaged_bytes + left);
                }
                return FRAME_OVERHEAD_BYTES;
            };
            let [len, crc, sealed] = [0, 1, 2].map(|i| u32::from_le_bytes(head.as_chunks().0[i]));
            let frame_len = FRAME_OVERHEAD_BYTES + len as usize;
            let plausible =
                sealed == seal(self.key, self.offset, len, crc) && frame_len as u64 <= left;
            let step = match rest.get(..len as usize) {
                None if plausible => return frame_len,
                Some(payload) if plausible && crc32fast::hash(payload) == crc => {
                    each(payload);
                    frame_len
                }
                _ => {
                    self.damaged_bytes += 1;
                    1
                }
            };
            self.offset += step as u64;
            bytes = &bytes[step..];
        }
    }
}
