//! Volumes with extents of their own.
//!
//! LVM hands out extents as they were left. So each is wiped or overwritten before a volume gets it, under a name
//! that no client sees, and again before it is given back, as Cinder does.
//!
//! | Name | Is |
//! |---|---|
//! | `volume-ID.partial` | a new volume that is being filled |
//! | `clone-snap-ID` | the source of that volume, held still |
//! | `volume-ID.growth` | the extents that an extension will add |

use std::sync::Mutex;

use super::device::{Device, wipe};
use super::group::{Group, Logical};
use super::lv_name;
use crate::driver::copy::overwrite;
use crate::driver::{Access, Disk, Error, Progress, Result};
use crate::lock;

pub(super) struct Thick {
    pub(super) group: Group,
    /// Held while extents are handed out, so that those which are freed for an extension go to it
    pub(super) allocating: Mutex<()>,
}

/// The logical volume that a new one is a copy of
pub(super) enum Source {
    /// A snapshot, or a cached image
    Unchanging(String),
    /// A volume, which must be held still
    Changing(String),
}

impl Thick {
    pub(super) fn create_snapshot(&self, name: &str, origin: &str) -> Result<()> {
        self.group.activate(origin)?;
        let _allocating = lock(&self.allocating);
        self.group.create_snapshot(name, origin, false)
    }

    pub(super) fn create(
        &self,
        volume_id: &str,
        size_bytes: u64,
        source: Option<Source>,
        progress: &Progress,
    ) -> Result<()> {
        let name = lv_name(Disk::Volume(volume_id));
        let (partial, passing) = (format!("{name}.partial"), format!("clone-snap-{volume_id}"));
        let known = self.group.list()?;
        let find = |name: &str| known.iter().find(|it| it.lv_name == name);
        if find(&name).is_none() {
            let moving = match &source {
                Some(Source::Changing(origin)) if find(&passing).is_none() => Some(origin),
                _ => None,
            };
            if moving.is_some() || find(&partial).is_none() {
                progress.save(0)?;
            }
            if let Some(origin) = moving {
                self.create_snapshot(&passing, origin)?;
            }
            if find(&partial).is_none() {
                progress.check()?;
                let _allocating = lock(&self.allocating);
                self.group.create_thick(&partial, size_bytes)?;
            }
            let still = source.as_ref().map(|source| match source {
                Source::Unchanging(name) => name.as_str(),
                Source::Changing(_) => &passing,
            });
            self.fill(&partial, still, progress)?;
            progress.check()?;
            self.group.rename(&partial, &name)?;
        }
        if let Some(Source::Changing(_)) = source
            && let Some(snapshot) = self.group.find(&passing)?
        {
            self.remove(&snapshot, progress)?;
        }
        Ok(())
    }

    fn fill(&self, name: &str, source: Option<&str>, progress: &Progress) -> Result<()> {
        let device = self.group.activate(name)?;
        let Some(source) = source else {
            return wipe(&device, progress.checkpoint(), true, progress);
        };
        let source = Device::open(&self.group.activate(source)?, Access::Read)?;
        overwrite(&source, &Device::open(&device, Access::Write)?, progress)
    }

    pub(super) fn delete(&self, disk: Disk<'_>, progress: &Progress) -> Result<()> {
        let name = lv_name(disk);
        let mut names = vec![name.clone()];
        if let Disk::Volume(id) = disk {
            names.extend([
                format!("{name}.partial"),
                format!("{name}.growth"),
                format!("clone-snap-{id}"),
            ]);
        }
        // A clone that was cancelled has left its `clone-snap`, which `lvremove` would not wipe.
        let mut known = self.group.list()?;
        known.retain(|it| names.contains(&it.lv_name) || it.origin == name);
        known.sort_by_key(|it| it.lv_name == name);
        known.iter().try_for_each(|it| self.remove(it, progress))
    }

    fn remove(&self, volume: &Logical, progress: &Progress) -> Result<()> {
        let name = &volume.lv_name;
        let device = self.group.activate(name)?;
        if volume.is_thick_snapshot() {
            wipe(&self.group.cow_device(name), 0, false, progress)?;
        } else {
            // One checkpoint serves one disk, and the volume itself is the one worth resuming.
            let is_volume = !name.contains('.');
            let start = if is_volume { progress.checkpoint() } else { 0 };
            wipe(&device, start, is_volume, progress)?;
            if is_volume {
                progress.save(0)?;
            }
        }
        progress.check()?;
        self.group.remove(name)
    }

    pub(super) fn extend(&self, name: &str, size_bytes: u64, progress: &Progress) -> Result<()> {
        let growth = format!("{name}.growth");
        let outcome = self.extend_by(name, &growth, size_bytes, progress);
        // No attempt will follow, and the extents would take room that nothing claims.
        let is_over = matches!(outcome, Err(Error::Failed(_))) || progress.is_cancelled();
        if is_over && self.group.find(&growth)?.is_some() {
            self.group.remove(&growth)?;
        }
        outcome
    }

    fn extend_by(
        &self,
        name: &str,
        growth: &str,
        size_bytes: u64,
        progress: &Progress,
    ) -> Result<()> {
        let known = self.group.list()?;
        let missing_bytes = size_bytes.saturating_sub(self.group.get(name)?.size_bytes());
        if missing_bytes == 0 {
            let _allocating = lock(&self.allocating);
            return self.grow_snapshots(name, size_bytes);
        }
        let has_snapshots = known.iter().any(|it| it.origin == name);
        if has_snapshots && known.iter().any(|it| it.lv_name == name && it.is_open()) {
            return Err(Error::Refused(
                "A thick LVM volume that has snapshots can be extended only while it is detached."
                    .into(),
            ));
        }
        match known.iter().find(|it| it.lv_name == growth) {
            Some(begun) if begun.size_bytes() == missing_bytes => {}
            stale => {
                stale.map_or(Ok(()), |_| self.group.remove(growth))?;
                progress.save(0)?;
                let _allocating = lock(&self.allocating);
                self.group.create_thick(growth, missing_bytes)?;
            }
        }
        wipe(&self.group.activate(growth)?, progress.checkpoint(), true, progress)?;
        let ranges = self.group.extents(growth)?;
        progress.check()?;
        let _allocating = lock(&self.allocating);
        self.group.remove(growth)?;
        if has_snapshots {
            self.group.deactivate(name)?;
        }
        let extended = self.group.extend(name, size_bytes, &ranges);
        self.group.activate(name).and(extended)?;
        self.grow_snapshots(name, size_bytes)
    }

    /// A snapshot grows with its origin, and LVM drops one whose own room overflows
    fn grow_snapshots(&self, origin: &str, size_bytes: u64) -> Result<()> {
        self.group.activate(origin)?;
        let mut snapshots = self.group.list()?;
        snapshots.retain(|it| it.origin == origin && it.size_bytes() <= size_bytes);
        // It needs 16 bytes for each chunk, of 4 KiB at the least, and LVM gives it no more than it can use.
        let room_bytes = size_bytes + size_bytes / 128;
        snapshots.iter().try_for_each(|it| self.group.extend(&it.lv_name, room_bytes, &[]))
    }
}
