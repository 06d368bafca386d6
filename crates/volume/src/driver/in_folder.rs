//! The [`Driver`] of any storage that is a [`Folder`].

use super::folder::Folder;
use super::{Access, Blocks, Disk, Driver, Exporter, Progress, Result, Stats, Stored};

/// What sets one such storage apart. Its other methods are [`Driver`]'s.
pub(super) trait InFolder: Send + Sync + 'static {
    fn folder(&self) -> &Folder;
    fn stats(&self) -> Result<Stats>;
    fn check(&self) -> Result<()>;
    fn exporter(&self) -> &dyn Exporter;
}

impl<T: InFolder> Driver for T {
    fn stats(&self) -> Result<Stats> {
        InFolder::stats(self)
    }

    fn check(&self) -> Result<()> {
        InFolder::check(self)
    }

    fn exists(&self, disk: Disk<'_>) -> Result<bool> {
        self.folder().exists(disk)
    }

    fn create(
        &self,
        disk: Disk<'_>,
        size_gib: u64,
        source: Option<Disk<'_>>,
        progress: &Progress,
    ) -> Result<()> {
        self.folder().create(disk, size_gib, source, progress)
    }

    fn delete(&self, disk: Disk<'_>, _: &Progress) -> Result<()> {
        self.folder().delete(disk)
    }

    fn extend(&self, volume_id: &str, size_gib: u64, _: &Progress) -> Result<()> {
        self.folder().extend(volume_id, size_gib)
    }

    fn revert(
        &self,
        volume_id: &str,
        size_gib: u64,
        snapshot_id: &str,
        progress: &Progress,
    ) -> Result<()> {
        self.folder().revert(volume_id, size_gib, snapshot_id, progress)
    }

    fn inventory(&self, _: Option<&str>) -> Result<Vec<Stored>> {
        self.folder().inventory()
    }

    fn adopt(&self, name: &str, disk: Disk<'_>) -> Result<()> {
        self.folder().adopt(name, disk)
    }

    fn open(&self, disk: Disk<'_>, access: Access) -> Result<Box<dyn Blocks>> {
        self.folder().open_disk(disk, access)
    }

    fn exporter(&self) -> &dyn Exporter {
        InFolder::exporter(self)
    }
}
