//! Giving a volume an image's bytes, by the cheapest way that is open.
//!
//! | The image is | The volume is |
//! |---|---|
//! | in the backend's cache | a clone of that entry |
//! | raw, and kept by Glance on the same storage | a clone of Glance's own copy |
//! | elsewhere | downloaded into the cache and cloned, or if the cache has no room, copied |
//!
//! An encrypted volume shares no block with anything, so its image is always downloaded.
//!
//! A later attempt may find another way open than the first did. It clones only if the volume does
//! not exist. One that exists holds zeros or some of the image's bytes, so a copy completes it.

use std::ops::Range;

use super::{ImageWork, inspect, is_zeros};
use crate::driver::{self, Access, Blocks, Buffer, Cached, Disk, Error, Result};
use crate::model::{CacheState, CachedImage, DiskFormat, GIB, ImageSource};
use crate::peers::Passphrase;

const CHUNK_BYTES: usize = 1 << 20;

/// In their order. An attempt leaves out those that its way does not need.
#[derive(Clone, Copy)]
enum Step {
    Download,
    MakeEntry,
    FillEntry,
    Clear,
    CloneEntry,
    MakeBlank,
    Copy,
}

impl Step {
    fn percents(self) -> Range<u8> {
        match self {
            Self::Download => 0..50,
            Self::MakeEntry => 50..50,
            Self::FillEntry => 50..70,
            Self::Clear | Self::MakeBlank => 50..55,
            Self::CloneEntry | Self::Copy => 55..100,
        }
    }
}

/// The image's disk, once it has been checked
enum Origin {
    Cached(CachedImage),
    Downloaded(Box<dyn Blocks>),
}

impl ImageWork<'_> {
    pub(in crate::node) fn create(&self, image: &ImageSource) -> Result<()> {
        self.with_cleanup(|| {
            if let Some(passphrase) = self.passphrase()? {
                return self.encrypt(&*self.fetch(image, self.payload_bytes())?, &passphrase);
            }
            let entry = self.find_entry(image)?;
            if entry.is_none() && self.clone_from_glance(image)? {
                return Ok(());
            }
            self.deliver(self.obtain(image, entry)?)
        })
    }

    /// Replaces the volume's bytes, which stay as they are until the image has passed its checks
    pub(in crate::node) fn reimage(&self, image: &ImageSource, has_snapshots: bool) -> Result<()> {
        self.with_cleanup(|| {
            let passphrase = self.passphrase()?;
            let origin = match passphrase {
                Some(_) => Origin::Downloaded(self.fetch(image, self.payload_bytes())?),
                None => self.obtain(image, self.find_entry(image)?)?,
            };
            if let Origin::Downloaded(disk) = &origin
                && image.format == DiskFormat::Qcow2
                && !self.has_done(Step::Clear)
            {
                // Damage in its tables shows only when they are read.
                for_each_chunk(&**disk, |_, _| self.progress.check())?;
            }
            // Some storage keeps snapshots inside their volume, which must then stay.
            self.step(Step::Clear, || match has_snapshots && self.driver.exists(self.disk())? {
                true => self.wipe(),
                false => self.driver.delete(self.disk(), self.progress),
            })?;
            match (&origin, &passphrase) {
                (Origin::Downloaded(disk), Some(passphrase)) => self.encrypt(&**disk, passphrase),
                _ => self.deliver(origin),
            }
        })
    }

    /// Keeps the download only if another attempt will follow
    fn with_cleanup(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let outcome = work();
        if !matches!(outcome, Err(Error::Transient(_) | Error::Stopped))
            || self.progress.is_cancelled()
        {
            self.discard_download();
        }
        outcome
    }

    fn clone_from_glance(&self, image: &ImageSource) -> Result<bool> {
        if !self.can_clone_images
            || image.format != DiskFormat::Raw
            || self.has_done(Step::Download)
        {
            return Ok(false);
        }
        let (current, _) = self.revisit(&image.id, &image.token)?;
        let locations = self.settings.peers.glance().locations(&current);
        for location in locations.map_err(|error| self.glance_failed(error))? {
            if self.driver.clone_image(
                self.volume.disk_id(),
                self.size_gib(),
                &location,
                self.progress,
            )? {
                let clone = self.driver.open(self.disk(), Access::Read)?;
                // Glance takes a location's word for its size.
                inspect::check_fit(clone.size_bytes()?, self.size_gib() * GIB)?;
                return inspect::check_plain(&*clone, image.format).map(|()| true);
            }
        }
        Ok(false)
    }

    fn obtain(&self, image: &ImageSource, entry: Option<CachedImage>) -> Result<Origin> {
        let volume_bytes = self.size_gib() * GIB;
        if let Some(entry) = entry.clone().filter(|entry| entry.state == CacheState::Ready) {
            inspect::check_fit(entry.size_gib.cast_unsigned() * GIB, volume_bytes)?;
            return Ok(Origin::Cached(entry));
        }
        let disk = self.fetch(image, volume_bytes)?;

        let entry = match entry {
            None if !self.has_done(Step::MakeEntry) => {
                self.reserve_entry(image, disk.size_bytes()?)?
            }
            begun => begun,
        };
        let Some(entry) = entry else { return Ok(Origin::Downloaded(disk)) };
        let (cached, size_gib) = (Disk::Volume(&entry.id), entry.size_gib.cast_unsigned());
        self.step(Step::MakeEntry, || self.driver.create(cached, size_gib, None, self.progress))?;
        self.step(Step::FillEntry, || self.copy(&*disk, cached))?;
        self.driver.prepare_cached(&entry.id, self.progress)?;
        self.publish_entry(&entry)?;
        Ok(Origin::Cached(entry))
    }

    /// Downloads an image, and returns its disk if that is sound and fits
    fn fetch(&self, image: &ImageSource, room_bytes: u64) -> Result<Box<dyn Blocks>> {
        let mut file = None;
        self.step(Step::Download, || {
            file =
                Some(self.download(image, &|bytes| self.progress.report(bytes, image.size_bytes))?);
            Ok(())
        })?;
        // The step may be recorded as done, and its file be on another node.
        let file = file.map_or_else(|| self.download(image, &|_| self.progress.check()), Ok)?;
        inspect::open(file, image.format, room_bytes)
    }

    /// An attempt cannot resume another's copy, whose master key it lacks
    fn encrypt(&self, source: &dyn Blocks, passphrase: &Passphrase) -> Result<()> {
        self.step(Step::MakeBlank, || {
            self.driver.create(self.disk(), self.size_gib(), None, self.progress)
        })?;
        self.step(Step::Copy, || self.format(Some(source), passphrase))
    }

    fn deliver(&self, origin: Origin) -> Result<()> {
        let (id, size_gib) = (self.volume.disk_id(), self.size_gib());
        let source = match &origin {
            Origin::Cached(entry)
                if !self.has_done(Step::CloneEntry) && !self.driver.exists(self.disk())? =>
            {
                let cached = Cached { id: &entry.id, size_gib: entry.size_gib.cast_unsigned() };
                let clone = || self.driver.clone_cached(id, size_gib, cached, self.progress);
                let step = Step::CloneEntry;
                return self.progress.last_step(step as u32, step.percents(), clone);
            }
            Origin::Cached(entry) => &self.driver.open(Disk::Volume(&entry.id), Access::Read)?,
            Origin::Downloaded(disk) => disk,
        };
        self.step(Step::MakeBlank, || {
            self.driver.create(self.disk(), size_gib, None, self.progress)
        })?;
        self.step(Step::Copy, || self.copy(&**source, self.disk()))
    }

    fn copy(&self, source: &dyn Blocks, target: Disk<'_>) -> Result<()> {
        driver::copy(source, &*self.driver.open(target, Access::Write)?, self.progress)
    }

    /// Writes zeros over whatever is not zeros already
    fn wipe(&self) -> Result<()> {
        let disk = self.driver.open(self.disk(), Access::Write)?;
        for_each_chunk(&*disk, |chunk, start| {
            self.progress.throttle(chunk.len() as u64)?;
            self.progress.report(start, self.size_gib() * GIB)?;
            if is_zeros(chunk) {
                return Ok(());
            }
            chunk.fill(0);
            disk.write_at(chunk, start)
        })?;
        disk.flush()
    }

    fn step(&self, step: Step, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.progress.step(step as u32, step.percents(), work)
    }

    /// Whether an earlier attempt got past this step
    fn has_done(&self, step: Step) -> bool {
        self.operation.mark().step > step as u32
    }

    pub(super) fn disk(&self) -> Disk<'_> {
        Disk::Volume(self.volume.disk_id())
    }

    pub(super) fn size_gib(&self) -> u64 {
        self.volume.size.cast_unsigned()
    }
}

/// Reads all of a disk that may hold other bytes than zeros, and passes each piece on with its offset
fn for_each_chunk(
    disk: &dyn Blocks,
    mut each: impl FnMut(&mut [u8], u64) -> Result<()>,
) -> Result<()> {
    let (mut buffer, mut offset) = (Buffer::new(CHUNK_BYTES), 0);
    while let Some(data) = disk.next_data(offset)? {
        for start in data.clone().step_by(CHUNK_BYTES) {
            let chunk = &mut buffer[..(data.end - start).min(CHUNK_BYTES as u64) as usize];
            disk.read_at(chunk, start)?;
            each(chunk, start)?;
        }
        offset = data.end;
    }
    Ok(())
}
