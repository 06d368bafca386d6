//! Making images, snapshots and clones. [`family`](super::family) describes their names and notes.

use std::io::ErrorKind;

use arneb_rbd::{Image, Pool};

use super::family::{CACHED_SNAP, CLONE_SNAP, Family, cloning_note, if_found, unless};
use crate::driver::{Error, Result};

/// What a clone is made from
#[derive(Clone, Copy)]
pub(super) enum Parent<'a> {
    Snapshot {
        pool: &'a Pool,
        image: &'a str,
        snapshot: &'a str,
    },
    Volume(&'a str),
    /// A volume that never changes, and has its [`CACHED_SNAP`] already
    Cached {
        image: &'a str,
        is_smaller: bool,
    },
}

impl Family<'_> {
    pub(super) fn create(&self, name: &str, size_bytes: u64) -> Result<()> {
        if self.is_half_cloned(name)? {
            self.delete(name)?;
        }
        self.progress.check()?;
        match self.pool.create_image(name, size_bytes) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            outcome => return Ok(outcome?),
        }
        if self.view(name)?.is_none() {
            // An earlier attempt took the name, and did not get as far as the header.
            self.remove(name)?;
            self.pool.create_image(name, size_bytes)?;
        }
        Ok(())
    }

    /// Returns the image, which is still open
    pub(super) fn take_snapshot(&self, name: &str, snapshot: &str) -> Result<Image> {
        let image = self.pool.open_image(name)?;
        self.progress.check()?;
        unless(ErrorKind::AlreadyExists, image.create_snapshot(snapshot))?;
        self.progress.check()?;
        unless(ErrorKind::ResourceBusy, image.protect_snapshot(snapshot))?;
        Ok(image)
    }

    pub(super) fn clone(&self, name: &str, size_bytes: u64, parent: Parent) -> Result<()> {
        if self.is_half_cloned(name)? {
            self.delete(name)?;
        } else if self.view(name)?.is_some() {
            return Ok(());
        }
        match self.clone_anew(name, size_bytes, parent) {
            Err(error @ Error::Failed(_)) => self.delete(name).and(Err(error)),
            outcome => outcome,
        }
    }

    pub(super) fn is_half_cloned(&self, name: &str) -> Result<bool> {
        Ok(if_found(self.pool.read_object(&cloning_note(name)))?.is_some())
    }

    fn clone_anew(&self, name: &str, size_bytes: u64, parent: Parent) -> Result<()> {
        let (note, clone_snap) = (cloning_note(name), format!("{name}{CLONE_SNAP}"));
        self.progress.check()?;
        let mut must_grow = true;
        let (pool, image, snapshot) = match parent {
            Parent::Snapshot { pool, image, snapshot } => {
                self.pool.write_object(&note, b"")?;
                (pool, image, snapshot)
            }
            Parent::Volume(image) => {
                self.pool.write_object(&note, format!("{image}@{clone_snap}").as_bytes())?;
                self.take_snapshot(image, &clone_snap)?;
                (&*self.pool, image, &*clone_snap)
            }
            Parent::Cached { image, is_smaller } => {
                self.pool.write_object(&note, format!("{image}@{CACHED_SNAP}").as_bytes())?;
                must_grow = is_smaller;
                (&*self.pool, image, CACHED_SNAP)
            }
        };
        self.progress.check()?;
        self.pool.clone_image(name, pool, image, snapshot)?;
        if must_grow {
            self.progress.check()?;
            self.pool.open_image(name)?.grow(size_bytes)?;
        }
        self.progress.check()?;
        Ok(self.pool.remove_object(&note)?)
    }
}
