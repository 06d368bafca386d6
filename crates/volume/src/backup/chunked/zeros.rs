//! Chunks that stand for holes. They are made, and checked, without going through their zeros.

use std::sync::Mutex;

use md5::{Digest, Md5};

use super::CELL_BYTES;
use crate::lock;

/// Cinder holds a whole chunk in memory when it restores
pub(super) const LENGTH_BYTES_MAX: u64 = 16 * CELL_BYTES;
/// The most that one of a zstd frame's blocks may hold
const BLOCK_BYTES: u32 = 128 << 10;

pub(super) fn can_stand_for(length_bytes: u64) -> bool {
    (1..=LENGTH_BYTES_MAX).contains(&length_bytes) && length_bytes.is_multiple_of(CELL_BYTES)
}

/// Returns a zstd frame (RFC 8878) of so many zeros, which takes four bytes for each block
pub(super) fn frame(length_bytes: u64) -> Vec<u8> {
    const MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
    /// The length follows in four bytes, and the window is one block
    const DESCRIPTORS: [u8; 2] = [0x80, 0x38];
    /// The type of a block that repeats one byte
    const REPEATS: u32 = 1 << 1;

    let mut frame = [&MAGIC[..], &DESCRIPTORS, &(length_bytes as u32).to_le_bytes()].concat();
    for left in (0..length_bytes / u64::from(BLOCK_BYTES)).rev() {
        // The header takes three bytes, and the fourth is the zero to repeat.
        frame.extend((BLOCK_BYTES << 3 | REPEATS | u32::from(left == 0)).to_le_bytes());
    }
    frame
}

/// Returns the MD5 of so many zeros, in hex. Each length is worked out once.
pub(super) fn md5(length_bytes: u64) -> String {
    static AFTER_EACH_CELL: Mutex<Vec<Md5>> = Mutex::new(Vec::new());
    let (mut states, cell_count) = (lock(&AFTER_EACH_CELL), (length_bytes / CELL_BYTES) as usize);
    while states.len() < cell_count {
        let mut state = states.last().cloned().unwrap_or_default();
        (0..CELL_BYTES / 4096).for_each(|_| state.update([0; 4096]));
        states.push(state);
    }
    hex::encode(states[cell_count - 1].clone().finalize())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frame_and_hash_are_those_of_real_zeros() {
        for length_bytes in [3 * CELL_BYTES, CELL_BYTES] {
            let zeros =
                zstd::bulk::decompress(&frame(length_bytes), length_bytes as usize).unwrap();
            assert!(zeros == vec![0; length_bytes as usize]);
            assert_eq!(md5(length_bytes), hex::encode(Md5::digest(zeros)));
        }
    }
}
