//! Images that share blocks, and how they part.
//!
//! As in Cinder, a clone of a volume hangs on the snapshot `SOURCE@CLONE.clone_snap`. A source that is
//! deleted before its clones is only renamed to `SOURCE.deleted`, and goes with the last of them. A
//! user's snapshot is removed at once, so its clones are flattened first. The clones of a cached image
//! share one `.clone_snap`, which stays for as long as that image, since to take one waits for the monitors.
//!
//! Cloning and parting each take several calls. So that a crash between two leaves nothing behind, a
//! *note* is written before the first and removed after the last. It is a plain object that names the
//! `.clone_snap`, if there is one:
//!
//! | Note | Means |
//! |---|---|
//! | `arneb.cloning.IMAGE` | the image may be half made, and is made again |
//! | `arneb.parting.IMAGE` | once the image is gone or flat, its `.clone_snap` must go too |
//! | `arneb.removing.IMAGE` | the image may be half removed. This note holds its id instead |

use std::io::{self, ErrorKind};
use std::sync::Arc;

use arneb_rbd::{Image, Link, OnProgress, Pool};

use crate::driver::{Error, Progress, Result};

pub(super) const CLONE_SNAP: &str = ".clone_snap";
pub(super) const CACHED_SNAP: &str = "cached.clone_snap";
pub(super) const DELETED: &str = ".deleted";

/// A pool, for the length of one call
pub(super) struct Family<'a> {
    pub(super) pool: Arc<Pool>,
    pub(super) progress: &'a Progress,
}

impl Family<'_> {
    /// Counts the `.clone_snap`s between an image and its first ancestor, up to `depth_max`
    pub(super) fn depth(&self, name: &str, depth_max: u32) -> Result<u32> {
        let (mut image, mut depth) = (self.view(name)?, 0);
        while depth < depth_max
            && let Some((parent, _)) = image.as_ref().map(clone_snap_under).transpose()?.flatten()
        {
            (image, depth) = (if_found(self.pool.view_image_by_id(&parent.id))?, depth + 1);
        }
        Ok(depth)
    }

    pub(super) fn flatten(&self, name: &str) -> Result<()> {
        let image = self.pool.open_image(name)?;
        self.note_parting(name, &image)?;
        self.flatten_image(&image)?;
        self.settle(&parting_note(name))
    }

    /// Deletes a volume, with whatever was kept only for its sake
    pub(super) fn delete(&self, name: &str) -> Result<()> {
        let hidden = format!("{name}{DELETED}");
        self.mend_rename(name, &hidden)?;
        // A volume that is given a new image is deleted and made again, so the name may be taken.
        let (can_hide, mut has_clones) = (self.view(&hidden)?.is_none(), false);
        for snapshot in self.view(name)?.map_or(Ok(Vec::new()), |image| image.snapshots())? {
            if can_hide
                && snapshot.ends_with(CLONE_SNAP)
                && !self.children(name, &snapshot)?.is_empty()
            {
                has_clones = true;
            } else {
                self.delete_snapshot(name, &snapshot)?;
            }
        }
        if has_clones {
            self.progress.check()?;
            self.pool.rename_image(name, &hidden)?;
            // A flatten that was cancelled has left it. The hidden image will write its own.
            self.settle(&parting_note(name))?;
        } else {
            self.remove(name)?;
        }
        // Its last clone may have gone a moment ago, before it could find the new name.
        self.collect(&hidden)?;
        self.settle(&cloning_note(name))
    }

    pub(super) fn delete_snapshot(&self, name: &str, snapshot: &str) -> Result<()> {
        for child in self.children(name, snapshot)? {
            let pool = Pool::open(self.pool.cluster(), &child.pool)?;
            if let Some(image) = if_found(pool.open_image_by_id(&child.id))? {
                self.flatten_image(&image)?;
            }
        }
        self.remove_snapshot(name, snapshot)
    }

    fn flatten_image(&self, image: &Image) -> Result<()> {
        if image.parent()?.is_none() {
            return Ok(());
        }
        self.reporting(|on_progress| image.flatten(on_progress))
    }

    fn remove_snapshot(&self, name: &str, snapshot: &str) -> Result<()> {
        let Some(image) = if_found(self.pool.open_image(name))? else { return Ok(()) };
        self.progress.check()?;
        if_found(unless(ErrorKind::InvalidInput, image.unprotect_snapshot(snapshot)))?;
        self.progress.check()?;
        Ok(unless(ErrorKind::NotFound, image.remove_snapshot(snapshot))?)
    }

    /// Removes an image that has no snapshots, or what a crash has left of it
    pub(super) fn remove(&self, name: &str) -> Result<()> {
        let note = removing_note(name);
        let is_gone = match self.view(name)? {
            Some(image) => {
                self.note_parting(name, &image)?;
                self.pool.write_object(&note, image.id()?.as_bytes())?;
                false
            }
            None => self.resume_removal(&note)?,
        };
        if !is_gone {
            self.reporting(|on_progress| {
                unless(ErrorKind::NotFound, self.pool.remove_image(name, on_progress))
            })?;
        }
        self.settle(&parting_note(name))?;
        Ok(unless(ErrorKind::NotFound, self.pool.remove_object(&note))?)
    }

    /// librbd moves an image to the trash before it removes the data, and if that is cut short it
    /// can go on only by the image's id. Returns whether that was the case.
    fn resume_removal(&self, note: &str) -> Result<bool> {
        let Some(id) = if_found(self.pool.read_object(note))? else { return Ok(false) };
        let id = String::from_utf8_lossy(&id);
        match self.reporting(|on_progress| self.pool.remove_from_trash(&id, on_progress)) {
            Err(Error::Failed(_)) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Removes a `.deleted` image if it has no clones left
    fn collect(&self, hidden: &str) -> Result<()> {
        let Some(image) = self.view(hidden)? else {
            let is_begun = if_found(self.pool.read_object(&removing_note(hidden)))?.is_some();
            return if is_begun { self.remove(hidden) } else { Ok(()) };
        };
        let snapshots = image.snapshots()?;
        for snapshot in &snapshots {
            if !self.children(hidden, snapshot)?.is_empty() {
                return Ok(());
            }
        }
        // Cinder leaves the `.clone_snap` of a clone that it deletes.
        snapshots.iter().try_for_each(|snapshot| self.remove_snapshot(hidden, snapshot))?;
        self.remove(hidden)
    }

    fn note_parting(&self, name: &str, image: &Image) -> Result<()> {
        let Some((parent, snapshot)) = clone_snap_under(image)? else { return Ok(()) };
        let text = format!("{}@{snapshot}", parent.name.trim_end_matches(DELETED));
        self.progress.check()?;
        Ok(self.pool.write_object(&parting_note(name), text.as_bytes())?)
    }

    /// Removes the `.clone_snap` that a note names unless it has a clone, and then the note
    fn settle(&self, note: &str) -> Result<()> {
        let Some(text) = if_found(self.pool.read_object(note))? else { return Ok(()) };
        if let Some((parent, snapshot)) = String::from_utf8_lossy(&text).split_once('@') {
            let hidden = format!("{parent}{DELETED}");
            // In this order, since the parent may be renamed meanwhile.
            for name in [parent, &hidden] {
                let is_kept = name == parent && snapshot == CACHED_SNAP;
                if !is_kept && self.children(name, snapshot)?.is_empty() {
                    self.remove_snapshot(name, snapshot)?;
                }
            }
            self.collect(&hidden)?;
        }
        self.progress.check()?;
        Ok(unless(ErrorKind::NotFound, self.pool.remove_object(note))?)
    }

    /// A rename that is cut short leaves an image with two names, of which the pool lists one
    fn mend_rename(&self, name: &str, hidden: &str) -> Result<()> {
        let Some(renamed) = self.view(hidden)? else { return Ok(()) };
        let id = renamed.id()?;
        if self.view(name)?.map(|image| image.id()).transpose()?.as_ref() == Some(&id) {
            let stale =
                if self.pool.view_image_by_id(&id)?.name()? == name { hidden } else { name };
            self.pool.remove_object(&format!("rbd_id.{stale}"))?;
        }
        Ok(())
    }

    fn children(&self, name: &str, snapshot: &str) -> Result<Vec<Link>> {
        let Some(image) = if_found(self.pool.view_image(name, Some(snapshot)))? else {
            return Ok(Vec::new());
        };
        // A child that is removed while it is being listed makes the listing fail.
        if_found(image.children())?
            .ok_or_else(|| Error::transient(format!("a clone of {name} is being removed")))
    }

    pub(super) fn view(&self, name: &str) -> Result<Option<Image>> {
        Ok(if_found(self.pool.view_image(name, None))?)
    }

    /// Makes a long call, which reports its progress and ends early if it must stop
    pub(super) fn reporting(&self, call: impl FnOnce(OnProgress) -> io::Result<()>) -> Result<()> {
        self.progress.check()?;
        let outcome = call(&|done, total| self.progress.report(done, total).is_ok());
        match outcome {
            Err(error) if error.kind() == ErrorKind::Interrupted => Err(Error::Stopped),
            // Somebody else has begun to remove the same image.
            Err(error) if error.kind() == ErrorKind::StaleNetworkFileHandle => {
                Err(Error::Transient(error))
            }
            outcome => self.progress.check().and(outcome.map_err(Into::into)),
        }
    }
}

/// Returns the volume that an image is a clone of, and the `.clone_snap`
fn clone_snap_under(image: &Image) -> io::Result<Option<(Link, String)>> {
    Ok(image.parent()?.filter(|(_, snapshot)| snapshot.ends_with(CLONE_SNAP)))
}

pub(super) fn cloning_note(name: &str) -> String {
    format!("arneb.cloning.{name}")
}

fn removing_note(name: &str) -> String {
    format!("arneb.removing.{name}")
}

fn parting_note(name: &str) -> String {
    format!("arneb.parting.{name}")
}

pub(super) fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Takes the error that says that the work is already done for success
pub(super) fn unless(done: ErrorKind, outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == done { Ok(()) } else { Err(error) })
}
