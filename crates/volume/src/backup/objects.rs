use std::collections::BTreeMap;
use std::io::{self, Cursor, Read};

use crate::driver::Result;

/// Returns an object's bytes from their start, as often as it is called
pub(super) type Body<'a> = &'a dyn Fn() -> Box<dyn Read + 'a>;

/// One container of a store
pub(super) trait Objects: Sync {
    /// Makes the container, unless it is there
    fn make_container(&self) -> Result<()>;

    /// Returns the length of each object whose name begins with `prefix`. A missing container has none.
    fn list(&self, prefix: &str) -> Result<BTreeMap<String, u64>>;

    /// Returns `None` if it is missing
    fn get(&self, name: &str) -> Result<Option<Box<dyn Read>>>;

    /// Makes or replaces an object. One that has its name is whole, also after a crash.
    fn put(&self, name: &str, body: Body) -> Result<()>;

    /// Does nothing if it is gone already
    fn delete(&self, name: &str) -> Result<()>;

    /// Returns once all puts so far would survive a power cut
    fn flush(&self) -> Result<()> {
        Ok(())
    }

    /// Tidies up after the last of a backup's objects has been deleted
    fn finish_delete(&self) -> Result<()> {
        Ok(())
    }
}

/// Reads bytes that are made piece by piece
pub(super) struct Pieces<I> {
    rest: I,
    current: Cursor<Vec<u8>>,
}

impl<I> Pieces<I> {
    pub(super) fn new(pieces: I) -> Self {
        Self { rest: pieces, current: Cursor::default() }
    }
}

impl<I: Iterator<Item = Result<Vec<u8>>>> Read for Pieces<I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.position() == self.current.get_ref().len() as u64
            && let Some(piece) = self.rest.next()
        {
            self.current = Cursor::new(piece.map_err(io::Error::other)?);
        }
        self.current.read(buffer)
    }
}
