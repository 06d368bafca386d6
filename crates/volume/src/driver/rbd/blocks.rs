//! The bytes of an image.

use std::ops::Range;

use arneb_rbd::Image;

use crate::driver::{Blocks, Result};

/// So much of an image is searched for data in one request
const SEARCH_BYTES: u64 = 64 << 20;

impl Blocks for Image {
    fn size_bytes(&self) -> Result<u64> {
        Ok(Image::size_bytes(self)?)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        Ok(Image::read_at(self, buffer, offset)?)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        Ok(Image::write_at(self, bytes, offset)?)
    }

    fn next_data(&self, offset: u64) -> Result<Option<Range<u64>>> {
        let size_bytes = Image::size_bytes(self)?;
        for start in (offset..size_bytes).step_by(SEARCH_BYTES as usize) {
            if let Some(data) = self.data_within(start..size_bytes.min(start + SEARCH_BYTES))? {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }

    fn flush(&self) -> Result<()> {
        Ok(Image::flush(self)?)
    }
}
