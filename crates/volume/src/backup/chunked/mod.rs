//! Version 1.0.0 of Cinder's chunked format.
//!
//! | Object | Holds |
//! |---|---|
//! | `PREFIX-00001` onwards | the chunks: runs of the volume's bytes, each compressed by itself |
//! | `PREFIX_sha256file` | the hash of every block of the volume, which the next incremental compares with |
//! | `PREFIX_metadata` | the manifest: each chunk's offset, length, compression and MD5. It is written last |
//!
//! A full backup's chunks cover the whole volume, and an incremental's the blocks that differ from
//! its parent's. Cinder restores by writing the chunks and nothing else, so a hole must be a chunk
//! too, or the target would keep its old bytes there. [`zeros`] makes such a chunk at no cost.

mod hashes;
mod manifest;
mod restoring;
#[cfg(test)]
mod tests;
mod writing;
mod zeros;

use std::io::{self, ErrorKind, Read};

pub(super) use self::manifest::Label;
pub(super) use self::restoring::restore;
pub(super) use self::writing::Writing;
use super::objects::Objects;
use super::parallel::in_parallel;
use crate::driver::{Error, Progress, Result};

const VERSION: &str = "1.0.0";
/// A volume is read in cells of this length, which divides every volume's size. A chunk that holds
/// data lies within one cell.
const CELL_BYTES: u64 = 8 << 20;

/// One backup in its container
pub(super) struct Stored<'a> {
    pub(super) objects: Box<dyn Objects + 'a>,
    pub(super) prefix: String,
    /// Of the volume
    pub(super) size_bytes: u64,
}

impl Stored<'_> {
    fn manifest_name(&self) -> String {
        format!("{}_metadata", self.prefix)
    }

    fn hashes_name(&self) -> String {
        format!("{}_sha256file", self.prefix)
    }

    fn chunk_name(&self, number: usize) -> String {
        format!("{}-{number:05}", self.prefix)
    }

    fn is_chunk_name(&self, name: &str) -> bool {
        let number = name.strip_prefix(&self.prefix).and_then(|rest| rest.strip_prefix('-'));
        number.is_some_and(|it| !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_digit()))
    }

    /// Runs `read` on an object, and tells a store that fails meanwhile from bytes that are wrong
    fn read<T>(
        &self,
        name: &str,
        progress: &Progress,
        read: impl FnOnce(&mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        let bytes = self.objects.get(name)?.ok_or_else(|| missing(name))?;
        let mut watched = Watched { bytes, progress, failure: None };
        let outcome = read(&mut watched);
        watched.failure.map_or(outcome, Err)
    }
}

struct Watched<'a> {
    bytes: Box<dyn Read>,
    progress: &'a Progress,
    /// Why a read failed, which a decoder would report as damage
    failure: Option<Error>,
}

impl Read for Watched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read =
            self.progress.check().and_then(|()| self.bytes.read(buffer).map_err(Error::transient));
        read.map_err(|error| {
            self.failure = Some(error);
            ErrorKind::Other.into()
        })
    }
}

pub(super) fn delete(stored: &Stored, progress: &Progress) -> Result<()> {
    let names = stored.objects.list(&stored.prefix)?.into_keys();
    let delete = |name: String| progress.check().and_then(|()| stored.objects.delete(&name));
    in_parallel(delete, |submit| {
        names.filter(|it| it.starts_with(&stored.prefix)).try_for_each(submit)
    })?;
    stored.objects.finish_delete()
}

fn missing(name: &str) -> Error {
    Error::Refused(format!("The backup's object {name} is missing."))
}

fn damaged(name: &str, problem: &str) -> Error {
    Error::Refused(format!("The backup's object {name} is damaged: {problem}."))
}
