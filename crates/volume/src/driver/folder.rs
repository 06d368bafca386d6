//! Volumes and snapshots as sparse raw files in one folder, on a disk or on an NFS share.
//!
//! A file is filled under a name that ends in `.partial`, synced, and then renamed, so one that has
//! its own name is whole. A partial file outlasts a crash, so that its copy can resume.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{StatVfs, fstatvfs, ioctl_ficlone};

use super::{Access, Blocks, Disk, Error, GIB, Progress, Result, Stored, copy};

const PARTIAL: &str = "partial";

pub(super) struct Folder {
    pub(super) path: PathBuf,
    pub(super) handle: File,
    pub(super) has_reflink: bool,
    /// A copy leaves so much of the disk free
    pub(super) free_bytes_min: u64,
    /// The permissions of a volume's file
    mode: u32,
}

impl Folder {
    pub(super) fn open(path: &Path, mode: u32) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let (handle, has_reflink) = (File::open(&path)?, has_reflink(&path)?);
        Ok(Self { path, handle, has_reflink, free_bytes_min: 0, mode })
    }

    pub(super) fn file(&self, disk: Disk<'_>) -> PathBuf {
        self.path.join(disk.to_string())
    }

    /// It hangs or fails if the folder is on a network share that has gone
    pub(super) fn file_system(&self) -> Result<StatVfs> {
        Ok(fstatvfs(&self.handle)?)
    }

    pub(super) fn exists(&self, disk: Disk<'_>) -> Result<bool> {
        Ok(self.file(disk).try_exists()?)
    }

    pub(super) fn create(
        &self,
        disk: Disk<'_>,
        size_gib: u64,
        source: Option<Disk<'_>>,
        progress: &Progress,
    ) -> Result<()> {
        if !self.exists(disk)? {
            self.write(disk, size_gib, source, progress)?;
        }
        Ok(self.handle.sync_all().inspect_err(|_| _ = fs::remove_file(self.file(disk)))?)
    }

    pub(super) fn delete(&self, disk: Disk<'_>) -> Result<()> {
        let file = self.file(disk);
        remove_if_there(&file.with_extension(PARTIAL))?;
        remove_if_there(&file)?;
        Ok(self.handle.sync_all()?)
    }

    pub(super) fn extend(&self, volume_id: &str, size_gib: u64) -> Result<()> {
        let file = File::options().write(true).open(self.file(Disk::Volume(volume_id)))?;
        file.set_len(size_gib.saturating_mul(GIB).max(file.metadata()?.len()))?;
        Ok(file.sync_all()?)
    }

    pub(super) fn revert(
        &self,
        volume_id: &str,
        size_gib: u64,
        snapshot_id: &str,
        progress: &Progress,
    ) -> Result<()> {
        let snapshot = Disk::Snapshot { volume_id, id: snapshot_id };
        self.write(Disk::Volume(volume_id), size_gib, Some(snapshot), progress)?;
        Ok(self.handle.sync_all()?)
    }

    pub(super) fn inventory(&self) -> Result<Vec<Stored>> {
        let mut found = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            // A file may go meanwhile, and a link could lead anywhere.
            if let (Ok(name), Ok(file)) = (entry.file_name().into_string(), entry.metadata())
                && file.is_file()
                && !name.starts_with('.')
                && entry.path().extension().is_none_or(|it| it != PARTIAL)
            {
                let is_snapshot = name.starts_with("snapshot-");
                found.push(Stored { name, size_bytes: file.len(), is_snapshot, origin: None });
            }
        }
        Ok(found)
    }

    pub(super) fn adopt(&self, name: &str, disk: Disk<'_>) -> Result<()> {
        if !self.exists(disk)? {
            fs::set_permissions(self.path.join(name), Permissions::from_mode(self.mode))?;
            fs::rename(self.path.join(name), self.file(disk))?;
        }
        Ok(self.handle.sync_all()?)
    }

    pub(super) fn open_disk(&self, disk: Disk<'_>, access: Access) -> Result<Box<dyn Blocks>> {
        let file =
            File::options().read(true).write(access == Access::Write).open(self.file(disk))?;
        Ok(Box::new(SparingFile { file, free_bytes_min: self.free_bytes_min }))
    }

    /// Makes a disk's file anew, or else leaves it as it was
    fn write(
        &self,
        disk: Disk<'_>,
        size_gib: u64,
        source: Option<Disk<'_>>,
        progress: &Progress,
    ) -> Result<()> {
        let (file, partial) = (self.file(disk), self.file(disk).with_extension(PARTIAL));
        let written = self.fill(&partial, size_gib, source, progress).and_then(|()| {
            progress.check()?;
            Ok(fs::rename(&partial, file)?)
        });
        // A cancelled copy is never resumed, and its file would take room that nothing claims.
        if matches!(written, Err(Error::Failed(_))) || progress.is_cancelled() {
            _ = fs::remove_file(&partial);
        }
        written
    }

    fn fill(
        &self,
        partial: &Path,
        size_gib: u64,
        source: Option<Disk<'_>>,
        progress: &Progress,
    ) -> Result<()> {
        if progress.checkpoint() > 0 && !partial.try_exists()? {
            progress.save(0)?;
        }
        if progress.checkpoint() == 0 {
            remove_if_there(partial)?;
        }
        let file =
            File::options().write(true).create(true).truncate(false).mode(0o600).open(partial)?;
        let mut length_bytes = size_gib.saturating_mul(GIB);
        if let Some(source) = source {
            let source = File::open(self.file(source))?;
            // An extension that was cut short leaves a source longer than its recorded size.
            length_bytes = length_bytes.max(source.metadata()?.len());
            if self.has_reflink {
                ioctl_ficlone(&file, &source)?;
            } else {
                self.check_room(&source, &file)?;
                file.set_len(length_bytes)?;
                copy(&source, &file, progress)?;
            }
        }
        file.set_len(length_bytes)?;
        if file.metadata()?.mode() & 0o777 != self.mode {
            file.set_permissions(Permissions::from_mode(self.mode))?;
        }
        Ok(file.sync_all()?)
    }

    /// A revert has claimed no room for its copy, and other programs may have taken any claim's
    fn check_room(&self, source: &File, target: &File) -> Result<()> {
        let disk = self.file_system()?;
        let spare_bytes = (disk.f_bavail * disk.f_frsize).saturating_sub(self.free_bytes_min);
        let needed_bytes =
            source.metadata()?.blocks().saturating_sub(target.metadata()?.blocks()) * 512;
        if needed_bytes > spare_bytes {
            let problem =
                format!("a copy needs {needed_bytes} bytes, and the disk can spare {spare_bytes}");
            return Err(io::Error::new(ErrorKind::StorageFull, problem).into());
        }
        Ok(())
    }
}

/// A file whose writes leave so much of its disk free, which other volumes and the broker share
struct SparingFile {
    file: File,
    free_bytes_min: u64,
}

impl Blocks for SparingFile {
    fn size_bytes(&self) -> Result<u64> {
        self.file.size_bytes()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.file.read_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        let disk = fstatvfs(&self.file)?;
        if (disk.f_bavail * disk.f_frsize).saturating_sub(self.free_bytes_min) < bytes.len() as u64
        {
            return Err(Error::Refused("The backend has no room for the data.".into()));
        }
        self.file.write_at(bytes, offset)
    }

    fn next_data(&self, offset: u64) -> Result<Option<Range<u64>>> {
        self.file.next_data(offset)
    }

    fn flush(&self) -> Result<()> {
        Blocks::flush(&self.file)
    }
}

fn remove_if_there(file: &Path) -> io::Result<()> {
    match fs::remove_file(file) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}

/// Takes no blocks, so that a node starts on a full disk and can delete volumes
fn has_reflink(folder: &Path) -> io::Result<bool> {
    let probe = |name| {
        let path = folder.join(name).with_extension(PARTIAL);
        let file =
            File::options().read(true).write(true).create(true).truncate(true).open(&path)?;
        remove_if_there(&path).map(|()| file)
    };
    let (source, copy) = match (probe("source"), probe("copy")) {
        (Err(error), _) | (_, Err(error)) if error.kind() == ErrorKind::StorageFull => {
            return Ok(false);
        }
        (source, copy) => (source?, copy?),
    };
    source.set_len(1)?;
    Ok(ioctl_ficlone(copy, source).is_ok())
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    const VOLUME: Disk = Disk::Volume("v");
    const SNAPSHOT: Disk = Disk::Snapshot { volume_id: "v", id: "s" };

    fn new_folder() -> (TempDir, Folder) {
        let place = tempfile::tempdir().unwrap();
        let folder = Folder::open(place.path(), 0o600).unwrap();
        (place, folder)
    }

    #[test]
    fn reflink_goes_into_a_file_that_is_private_from_the_start() {
        let (place, folder) = new_folder();
        let folder = Folder { has_reflink: true, ..folder };
        // With no source the copy ends at its first step, and leaves the file as it was made.
        let path = place.path().join("copy");
        folder.fill(&path, 1, Some(VOLUME), &Progress::default()).unwrap_err();
        assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600);
    }

    #[test]
    fn revert_whose_copy_would_fill_the_disk_fails_and_changes_nothing() {
        let (_place, folder) = new_folder();
        let folder = Folder { has_reflink: false, free_bytes_min: u64::MAX, ..folder };
        fs::write(folder.file(VOLUME), "new").unwrap();
        let noise = Vec::from_iter((0..1 << 16).map(|_| fastrand::u8(..)));
        fs::write(folder.file(SNAPSHOT), noise).unwrap();

        let outcome = folder.revert("v", 1, "s", &Progress::default());
        assert!(matches!(outcome, Err(Error::Failed(it)) if it.kind() == ErrorKind::StorageFull));
        assert_eq!(fs::read(folder.file(VOLUME)).unwrap(), b"new");
    }

    #[test]
    fn write_that_would_take_the_disks_headroom_is_refused() {
        let (_place, folder) = new_folder();
        let folder = Folder { free_bytes_min: u64::MAX, ..folder };
        folder.create(VOLUME, 1, None, &Progress::default()).unwrap();
        let written = folder.open_disk(VOLUME, Access::Write).unwrap().write_at(b"image", 0);
        assert!(matches!(written, Err(Error::Refused(_))));
    }

    #[test]
    fn copy_is_never_shorter_than_its_source() {
        let ((_place, folder), progress) = (new_folder(), Progress::default());
        folder.create(VOLUME, 2, None, &progress).unwrap();
        folder.open_disk(VOLUME, Access::Write).unwrap().write_at(b"tail", GIB).unwrap();

        folder.create(SNAPSHOT, 1, Some(VOLUME), &progress).unwrap();
        let (copy, mut bytes) = (folder.open_disk(SNAPSHOT, Access::Read).unwrap(), [0; 4]);
        assert_eq!(copy.size_bytes().unwrap(), 2 * GIB);
        copy.read_at(&mut bytes, GIB).unwrap();
        assert_eq!(&bytes, b"tail");
    }

    #[test]
    fn copy_whose_partial_file_is_gone_starts_again() {
        let ((_place, folder), progress) = (new_folder(), Progress::default());
        fs::write(folder.file(VOLUME), "head").unwrap();
        progress.save(4).unwrap();

        folder.create(SNAPSHOT, 0, Some(VOLUME), &progress).unwrap();
        assert_eq!(fs::read(folder.file(SNAPSHOT)).unwrap(), b"head");
    }
}
