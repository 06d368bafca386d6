//! The records of a spool or a manifest.
//!
//! A frame is its payload's length (4), the payload's CRC (4), a seal (4) and the payload. The seal
//! covers the first two and the frame's place, so a frame that lands in the wrong spool or at the
//! wrong offset is damage too, and the next good frame can be found in one pass.

use std::ops::Range;

use crate::StoreError;

/// What the store adds to each record of a spool
pub const FRAME_OVERHEAD_BYTES: usize = 12;

fn seal(key: u64, offset: u64, len: u32, crc: u32) -> u32 {
    let words = [key, offset, u64::from(len) << 32 | u64::from(crc)];
    let mix =
        |hash: u64, word: u64| (hash ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(32);
    words.into_iter().fold(1, mix) as u32
}

/// Records on their way into one spool or manifest
#[derive(Debug, Default)]
pub struct Frames {
    key: u64,
    /// The offset of the first record
    pub(crate) offset: u64,
    pub(crate) bytes: Vec<u8>,
    /// Where in `bytes` the first record begins
    skipped_len: usize,
}

impl Frames {
    /// For records that are to follow what `bytes` has
    pub(crate) fn after(key: u64, offset: u64, bytes: Vec<u8>) -> Self {
        Self { key, offset, skipped_len: bytes.len(), bytes }
    }

    /// Adds one record, whose payload is whatever `encode` appends
    pub fn push(&mut self, encode: impl FnOnce(&mut Vec<u8>)) {
        let (start, offset) = (self.bytes.len(), self.end());
        self.bytes.extend([0; FRAME_OVERHEAD_BYTES]);
        encode(&mut self.bytes);
        let (head, payload) = self.bytes[start..].split_at_mut(FRAME_OVERHEAD_BYTES);
        let len = u32::try_from(payload.len()).expect("a record is smaller than 4 GiB");
        let crc = crc32fast::hash(payload);
        let words = [len, crc, seal(self.key, offset, len, crc)];
        head.copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
    }

    pub(crate) fn end(&self) -> u64 {
        self.offset + (self.bytes.len() - self.skipped_len) as u64
    }

    /// Forgets what has been written out
    pub(crate) fn advance(&mut self) {
        (self.offset, self.skipped_len) = (self.end(), 0);
        self.bytes.clear();
    }
}

/// Reads the frames of one spool or manifest, a stretch at a time
pub(crate) struct Scanner {
    pub(crate) key: u64,
    /// Where the next frame is expected
    pub(crate) offset: u64,
    pub(crate) end: u64,
    /// How many bytes were passed over because they are no good frame
    pub(crate) damaged_bytes: u64,
    /// The offset after the last of those
    pub(crate) damage_end: u64,
}

impl Scanner {
    pub(crate) fn new(key: u64, offsets: Range<u64>) -> Self {
        Self { key, offset: offsets.start, end: offsets.end, damaged_bytes: 0, damage_end: 0 }
    }

    /// Reads about `bytes_max` and passes on each good frame's offset and payload; always makes progress
    pub(crate) fn scan(
        &mut self,
        bytes_max: usize,
        buffer: &mut Vec<u8>,
        mut read: impl FnMut(u64, &mut [u8]) -> Result<(), StoreError>,
        mut each: impl FnMut(u64, &[u8]),
    ) -> Result<(), StoreError> {
        /// So little stays in the core's cache from the read until it has been checked and copied
        const STRETCH_BYTES: u64 = 128 << 10;
        /// A frame that the end of a stretch cuts is read again, so a stretch spans several
        const FRAMES_PER_STRETCH_MIN: u64 = 8;
        let (start, mut wanted) = (self.offset, FRAME_OVERHEAD_BYTES as u64);
        while self.offset < self.end {
            let (room, left) =
                ((bytes_max as u64).saturating_sub(self.offset - start), self.end - self.offset);
            if self.offset > start && wanted.min(left) > room {
                break;
            }
            let stretch = STRETCH_BYTES.max(FRAMES_PER_STRETCH_MIN * wanted);
            let len = stretch.min(room).max(wanted).min(left) as usize;
            buffer.resize(buffer.len().max(len), 0);
            read(self.offset, &mut buffer[..len])?;
            wanted = self.parse(&buffer[..len], &mut each) as u64;
        }
        Ok(())
    }

    /// Goes as far as `bytes` allows, and returns how many the next step needs
    fn parse(&mut self, mut bytes: &[u8], each: &mut impl FnMut(u64, &[u8])) -> usize {
        loop {
            let left = self.end - self.offset;
            let Some((head, rest)) = bytes.split_first_chunk::<FRAME_OVERHEAD_BYTES>() else {
                if left > 0 && left == bytes.len() as u64 {
                    self.damaged_bytes += left;
                    (self.offset, self.damage_end) = (self.end, self.end);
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
                    each(self.offset, payload);
                    frame_len
                }
                _ => {
                    (self.damaged_bytes, self.damage_end) =
                        (self.damaged_bytes + 1, self.offset + 1);
                    1
                }
            };
            self.offset += step as u64;
            bytes = &bytes[step..];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_gives_the_frames_that_fit_or_else_one_and_reads_little_twice() {
        let mut rng = fastrand::Rng::with_seed(0);
        for len_max in [100, 70_000, 400_000] {
            let lens =
                Vec::from_iter((0..(4 << 20) / len_max).map(|_| rng.usize(len_max / 2..len_max)));
            let mut frames = Frames::after(7, 0, Vec::new());
            lens.iter().for_each(|&len| frames.push(|out| out.resize(out.len() + len, 1)));
            for bytes_max in [1000, 300_000, usize::MAX] {
                let (mut scanner, mut buffer) = (Scanner::new(7, 0..frames.end()), Vec::new());
                let (mut found, mut read_len) = (Vec::new(), 0);
                while scanner.offset < scanner.end {
                    let (start, count_before) = (scanner.offset, found.len());
                    let read = |offset: u64, into: &mut [u8]| {
                        into.copy_from_slice(&frames.bytes[offset as usize..][..into.len()]);
                        read_len += into.len();
                        Ok(())
                    };
                    scanner
                        .scan(bytes_max, &mut buffer, read, |_, it| found.push(it.len()))
                        .unwrap();
                    let taken_len = (scanner.offset - start) as usize;
                    assert!(taken_len <= bytes_max || found.len() == count_before + 1);
                    let next_len = lens.get(found.len()).map(|len| FRAME_OVERHEAD_BYTES + len);
                    assert!(next_len.is_none_or(|len| taken_len + len > bytes_max));
                }
                assert_eq!((found, scanner.damaged_bytes), (lens.clone(), 0));
                assert!(bytes_max < usize::MAX || read_len < frames.bytes.len() * 5 / 4);
            }
        }
    }
}
