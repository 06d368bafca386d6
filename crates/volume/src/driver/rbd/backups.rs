//! Backups in a pool of Ceph, in Cinder's format.
//!
//! A full backup and its incrementals share an image, `volume-VOLUME.backup.FULL`. Each is a snapshot
//! of that, `backup.ID.snap.TIME`, and has its volume's metadata in the object `backup.ID.meta`. To
//! make one, the image is given the volume's bytes, and is written only where they differ.
//!
//! What Cinder backs up from a snapshot, or from other storage than Ceph, is an image with no snapshot.

use std::io::ErrorKind;
use std::sync::Arc;

use arneb_rbd::{Image, Pool};
use arneb_rpc::Timestamp;

use super::RbdSettings;
use super::family::{Family, if_found, unless};
use super::session::Session;
use crate::driver::copy::overwrite;
use crate::driver::{Blocks, Error, Progress, Result, copy};
use crate::model::backup::Place;

/// Cinder reads no more of it
const META_BYTES_MAX: usize = 1 << 20;

pub(crate) struct CephStore {
    session: Session,
    default_pool: String,
}

/// A backup's image, and its snapshot there unless it is the whole image
struct Found {
    image: String,
    snapshot: Option<String>,
}

impl CephStore {
    pub(crate) fn new(settings: RbdSettings) -> Self {
        Self { default_pool: settings.pool.clone(), session: Session::new(settings) }
    }

    pub(crate) fn default_pool(&self) -> &str {
        &self.default_pool
    }

    pub(crate) fn write(
        &self,
        place: &Place,
        source: &dyn Blocks,
        volume_meta: &str,
        progress: &Progress,
    ) -> Result<()> {
        let (pool, size_bytes) = (self.require_pool(place)?, source.size_bytes()?);
        let is_first = place.name.ends_with(&place.stored_id);
        if is_first {
            unless(ErrorKind::AlreadyExists, pool.create_image(&place.name, size_bytes))?;
        }
        let image = if_found(pool.open_image(&place.name))?.ok_or_else(|| missing(place))?;
        if own_snapshot(&image, place)?.is_none() {
            image.grow(size_bytes)?;
            if is_first {
                copy(source, &image, progress)?;
            } else {
                // Another incremental may have written to the image since the checkpoint.
                progress.save(0)?;
                overwrite(source, &image, progress)?;
            }
            progress.check()?;
            let time = Timestamp::now().0.format("%s%.6f");
            image.create_snapshot(&format!("{}{time}", snapshot_prefix(place)))?;
        }
        Ok(pool.write_object(&meta_name(place), volume_meta.as_bytes())?)
    }

    /// Gives `target` the backup's bytes and zeros beyond them, and returns its `volume_meta`
    pub(crate) fn restore(
        &self,
        place: &Place,
        target: &dyn Blocks,
        is_blank: bool,
        progress: &Progress,
    ) -> Result<Option<String>> {
        let pool = self.require_pool(place)?;
        let Found { image, snapshot } = find(&pool, place)?.ok_or_else(|| missing(place))?;
        let source = pool.view_image(&image, snapshot.as_deref())?;
        if source.size_bytes()? > target.size_bytes()? {
            // Cinder makes the image of an encrypted volume larger than its size, by the header.
            return Err(Error::Refused(
                "The backup holds more bytes than the volume. Restore it to a larger one.".into(),
            ));
        } else if is_blank {
            copy(&source, target, progress)?;
        } else {
            overwrite(&source, target, progress)?;
        }
        let meta = if_found(pool.read_object_up_to(&meta_name(place), META_BYTES_MAX))?;
        Ok(meta.map(|bytes| String::from_utf8_lossy(&bytes).into()))
    }

    pub(crate) fn delete(&self, place: &Place, progress: &Progress) -> Result<()> {
        let Some(pool) = self.pool(place)? else { return Ok(()) };
        let family = Family { pool: Arc::clone(&pool), progress };
        let found = find(&pool, place)?;
        if let Some(Found { image, snapshot: Some(snapshot) }) = &found {
            family.delete_snapshot(image, snapshot)?;
        }
        // A backup that was never finished has an image and no snapshot.
        let image = found.map_or_else(|| place.name.clone(), |found| found.image);
        if family.view(&image)?.map_or(Ok(Vec::new()), |it| it.snapshots())?.is_empty() {
            family.remove(&image)?;
        }
        Ok(unless(ErrorKind::NotFound, pool.remove_object(&meta_name(place)))?)
    }

    fn pool(&self, place: &Place) -> Result<Option<Arc<Pool>>> {
        self.session.check()?;
        Ok(if_found(Pool::open(self.session.pool()?.cluster(), &place.container))?)
    }

    fn require_pool(&self, place: &Place) -> Result<Arc<Pool>> {
        let missing = || Error::Refused(format!("Ceph has no pool {}.", place.container));
        self.pool(place)?.ok_or_else(missing)
    }
}

fn find(pool: &Arc<Pool>, place: &Place) -> Result<Option<Found>> {
    // A row from before Cinder recorded the image's name may mean the one that all once shared.
    let shared = place.name.rsplit_once('.').map(|(start, _)| format!("{start}.base"));
    for name in [place.name.clone()].into_iter().chain(shared.filter(|_| place.may_be_whole_image))
    {
        let Some(image) = if_found(pool.view_image(&name, None))? else { continue };
        let snapshot = own_snapshot(&image, place)?;
        let is_whole =
            place.may_be_whole_image && name == place.name && image.snapshots()?.is_empty();
        if snapshot.is_some() || is_whole {
            return Ok(Some(Found { image: name, snapshot }));
        }
    }
    Ok(None)
}

fn own_snapshot(image: &Image, place: &Place) -> Result<Option<String>> {
    let prefix = snapshot_prefix(place);
    Ok(image.snapshots()?.into_iter().find(|name| name.starts_with(&prefix)))
}

fn snapshot_prefix(place: &Place) -> String {
    format!("backup.{}.snap.", place.stored_id)
}

fn meta_name(place: &Place) -> String {
    format!("backup.{}.meta", place.stored_id)
}

fn missing(place: &Place) -> Error {
    let Place { container, name, stored_id, .. } = place;
    Error::Refused(format!(
        "The image {container}/{name} of backup {stored_id}, or its snapshot, is missing."
    ))
}
