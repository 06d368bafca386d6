//! Finding the parts of a disk that need not be read or written.

use std::ops::Range;

use super::{Blocks, Result};

/// A walk through a disk from its start to its end, which asks once for each stretch of data
pub(crate) struct Holes<'a> {
    disk: &'a dyn Blocks,
    /// None once the last data has been passed
    next_data: Option<Range<u64>>,
}

impl<'a> Holes<'a> {
    pub(crate) fn of(disk: &'a dyn Blocks) -> Self {
        Self { disk, next_data: Some(0..0) }
    }

    /// Whether `range` is known to read as zeros. It must not begin before an earlier one.
    pub(crate) fn cover(&mut self, range: Range<u64>) -> Result<bool> {
        if self.next_data.as_ref().is_some_and(|data| data.end <= range.start) {
            self.next_data = self.disk.next_data(range.start)?;
        }
        Ok(self.next_data.as_ref().is_none_or(|data| data.start >= range.end))
    }
}

pub(crate) fn is_zeros(bytes: &[u8]) -> bool {
    static ZEROS: [u8; 4096] = [0; _];
    bytes.chunks(ZEROS.len()).all(|chunk| *chunk == ZEROS[..chunk.len()])
}
