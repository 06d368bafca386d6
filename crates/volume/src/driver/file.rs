//! Volumes and snapshots as sparse raw files.
//!
//! A file is filled under a name that ends in `.partial`, synced, and then renamed, so one that has
//! its own name is whole. Nothing but a partial file is ever removed unasked.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{fstatvfs, ioctl_ficlone};
use serde_json::json;

use super::copy::copy_data;
use super::extents::distinct_bytes;
use super::{ConnectionInfo, Disk, Driver, Export, Iscsi, Location, Stats};
use crate::model::new_id;
use crate::{Error, Name};

const GIB: u64 = 1 << 30;
const PARTIAL: &str = "partial";
/// Of the disk's room, volumes are not offered one part in so many, or 1 GiB if that is more
const HEADROOM_DIVISOR: u64 = 10;

/// How a [`FileDriver`] counts its room and exports its volumes
#[derive(Clone, Debug, Default)]
pub struct FileSettings {
    /// The room. Without it, what the disk has free and what this backend's files take, less
    /// headroom for the disk's other users: a tenth, and at least 1 GiB.
    pub total_gib: Option<u32>,
    /// If set, sizes may add up to this many times the room
    pub thin_ratio: Option<f64>,
    /// If set, volumes are attached through iSCSI, and not by their path
    pub iscsi: Option<Iscsi>,
}

/// Keeps each volume as the sparse raw file `volumes/BACKEND/volume-ID`
#[derive(Debug)]
pub struct FileDriver {
    path: PathBuf,
    /// Locked for as long as the driver lives
    folder: File,
    storage_id: String,
    location: Location,
    has_reflink: bool,
    free_bytes_min: u64,
    settings: FileSettings,
}

impl FileDriver {
    /// Makes or opens the backend's folder under `data_dir`, and clears what a crash has left
    pub fn open(data_dir: &Path, backend: &Name, settings: FileSettings) -> Result<Self, Error> {
        let path = data_dir.join("volumes").join(backend.as_str());
        Self::open_folder(&path, backend, settings).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => Error::FolderInUse(path),
            _ => Error::Folder(path, error),
        })
    }

    fn open_folder(path: &Path, backend: &Name, settings: FileSettings) -> io::Result<Self> {
        fs::create_dir_all(path)?;
        let path = std::path::absolute(path)?;
        let folder = File::open(&path)?;
        folder.try_lock()?;
        for entry in fs::read_dir(&path)? {
            let file = entry?.path();
            if file.extension().is_some_and(|extension| extension == PARTIAL) {
                fs::remove_file(file)?;
            }
        }
        let storage_id = storage_id(&path.with_file_name(format!(".{backend}.id")))?;
        let (location, has_reflink) = (Location::of(&path)?, has_reflink(&path)?);
        Ok(Self { path, folder, storage_id, location, has_reflink, free_bytes_min: 0, settings })
    }

    /// Leaves so much of the disk free, besides the headroom, for a broker that needs it
    #[must_use]
    pub fn leaving_free(self, free_bytes_min: u64) -> Self {
        Self { free_bytes_min, ..self }
    }

    fn file(&self, disk: Disk<'_>) -> PathBuf {
        self.path.join(disk.to_string())
    }

    /// Makes `file` anew, or else leaves it as it was
    fn write(&self, file: &Path, size_gib: u64, source: Option<Disk<'_>>) -> io::Result<()> {
        let partial = file.with_extension(PARTIAL);
        let written =
            self.fill(&partial, size_gib, source).and_then(|()| fs::rename(&partial, file));
        if written.is_err() {
            _ = fs::remove_file(&partial);
        }
        written
    }

    fn fill(&self, path: &Path, size_gib: u64, source: Option<Disk<'_>>) -> io::Result<()> {
        let file = create_private(path)?;
        let mut length_bytes = size_gib.saturating_mul(GIB);
        if let Some(source) = source {
            let source = File::open(self.file(source))?;
            self.copy(&source, &file)?;
            // An extension that was cut short leaves a source longer than its recorded size.
            length_bytes = length_bytes.max(source.metadata()?.len());
        }
        file.set_len(length_bytes)?;
        file.sync_all()
    }

    fn copy(&self, source: &File, target: &File) -> io::Result<()> {
        if self.has_reflink {
            return Ok(ioctl_ficlone(target, source)?);
        }
        // A revert has claimed no room for its copy, and other programs may have taken any claim's.
        let disk = fstatvfs(&self.folder)?;
        let spare_bytes = (disk.f_bavail * disk.f_frsize).saturating_sub(self.free_bytes_min);
        let needed_bytes = source.metadata()?.blocks() * 512;
        if needed_bytes > spare_bytes {
            let problem =
                format!("a copy needs {needed_bytes} bytes, and the disk can spare {spare_bytes}");
            return Err(io::Error::new(ErrorKind::StorageFull, problem));
        }
        copy_data(source, target)
    }

    fn room_on_disk_gib(&self) -> io::Result<u64> {
        let disk = fstatvfs(&self.folder)?;
        let files = fs::read_dir(&self.path)?.filter_map(Result::ok);
        let taken_bytes = if self.has_reflink {
            distinct_bytes(files.map(|file| file.path()))
        } else {
            files.filter_map(|file| Some(file.metadata().ok()?.blocks() * 512)).sum()
        };
        let room_bytes =
            (disk.f_bavail * disk.f_frsize + taken_bytes).min(disk.f_blocks * disk.f_frsize);
        Ok(less_headroom(room_bytes.saturating_sub(self.free_bytes_min)) / GIB)
    }
}

impl Driver for FileDriver {
    fn stats(&self) -> io::Result<Stats> {
        let FileSettings { total_gib, thin_ratio, ref iscsi } = self.settings;
        Ok(Stats {
            storage_id: self.storage_id.clone(),
            location: Some(self.location.clone()),
            vendor_name: "Open Source".into(),
            driver_version: env!("CARGO_PKG_VERSION").into(),
            storage_protocol: if iscsi.is_some() { "iSCSI" } else { "local" }.into(),
            total_gib: match total_gib {
                Some(total_gib) => total_gib.into(),
                None => self.room_on_disk_gib()?.cast_signed(),
            },
            thin_ratio,
            can_multiattach: true,
            can_copy_attached: self.has_reflink,
            // tgt reads a file's size only when it opens it.
            can_extend_attached: iscsi.is_none(),
            ..Stats::default()
        })
    }

    fn check(&self) -> io::Result<()> {
        // It hangs or fails if the folder is on a network share that has gone.
        fstatvfs(&self.folder)?;
        self.settings.iscsi.as_ref().map_or(Ok(()), Iscsi::check)
    }

    fn exists(&self, disk: Disk<'_>) -> io::Result<bool> {
        self.file(disk).try_exists()
    }

    fn create(&self, disk: Disk<'_>, size_gib: u64, source: Option<Disk<'_>>) -> io::Result<()> {
        let file = self.file(disk);
        if !file.try_exists()? {
            self.write(&file, size_gib, source)?;
        }
        self.folder.sync_all().inspect_err(|_| _ = fs::remove_file(&file))
    }

    fn delete(&self, disk: Disk<'_>) -> io::Result<()> {
        match fs::remove_file(self.file(disk)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => self.folder.sync_all(),
        }
    }

    fn extend(&self, volume_id: &str, size_gib: u64) -> io::Result<()> {
        let file = File::options().write(true).open(self.file(Disk::Volume(volume_id)))?;
        file.set_len(size_gib.saturating_mul(GIB).max(file.metadata()?.len()))?;
        file.sync_all()
    }

    fn revert(&self, volume_id: &str, size_gib: u64, snapshot_id: &str) -> io::Result<()> {
        let file = self.file(Disk::Volume(volume_id));
        self.write(&file, size_gib, Some(Disk::Snapshot(snapshot_id)))?;
        self.folder.sync_all()
    }

    fn connect(&self, export: &Export) -> io::Result<ConnectionInfo> {
        let file = self.file(Disk::Volume(&export.volume_id));
        fs::metadata(&file)?;
        match &self.settings.iscsi {
            Some(iscsi) => iscsi.connect(export, &file),
            None => Ok(ConnectionInfo {
                driver_volume_type: "local".into(),
                data: json!({"device_path": file.to_string_lossy()}),
            }),
        }
    }

    fn disconnect(&self, export: &Export) -> io::Result<()> {
        match &self.settings.iscsi {
            Some(iscsi) => iscsi.disconnect(export),
            // tgtd outlives the node, so the client may well still be connected.
            None if export.opened_as.as_deref() == Some(Iscsi::VOLUME_TYPE) => {
                Err(io::Error::other("to close an iSCSI export, start the node with its portal"))
            }
            None => Ok(()),
        }
    }

    fn restore(&self, exports: &[Export]) -> io::Result<()> {
        let Some(iscsi) = &self.settings.iscsi else { return Ok(()) };
        let mut outcome = Ok(());
        for export in iscsi.missing(exports)? {
            match self.connect(export) {
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::TimedOut => return Err(error),
                // One that fails does not keep the others away.
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }
}

fn less_headroom(room_bytes: u64) -> u64 {
    room_bytes.saturating_sub((room_bytes / HEADROOM_DIVISOR).max(GIB))
}

fn create_private(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create_new(true).mode(0o600).open(path)
}

/// Reads the id that a folder got when it was made
fn storage_id(path: &Path) -> io::Result<String> {
    let mut file = File::options().read(true).append(true).create(true).open(path)?;
    let mut id = io::read_to_string(&file)?;
    if id.is_empty() {
        id = new_id();
        file.write_all(id.as_bytes())?;
        file.sync_all()?;
        File::open(path.with_file_name(""))?.sync_all()?;
    }
    Ok(id)
}

/// Takes no blocks, so that a node starts on a full disk and can delete volumes
fn has_reflink(folder: &Path) -> io::Result<bool> {
    let probe = |name| {
        let path = folder.join(name).with_extension(PARTIAL);
        let file = create_private(&path)?;
        fs::remove_file(path).map(|()| file)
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
    use std::os::unix::fs::FileExt;

    use tempfile::TempDir;

    use super::*;

    fn new_driver() -> (TempDir, FileDriver) {
        let (folder, backend) = (tempfile::tempdir().unwrap(), "a".parse().unwrap());
        let driver = FileDriver::open(folder.path(), &backend, FileSettings::default()).unwrap();
        (folder, driver)
    }

    #[test]
    fn headroom_is_a_tenth_and_at_least_one_gib() {
        assert_eq!(
            [0, 1, 2, 10, 1000].map(|gib| less_headroom(gib * GIB) / GIB),
            [0, 0, 1, 9, 900]
        );
    }

    #[test]
    fn reflink_goes_into_a_file_that_is_private_from_the_start() {
        let (folder, driver) = new_driver();
        let driver = FileDriver { has_reflink: true, ..driver };
        // With no source the copy ends at its first step, and leaves the file as it was made.
        let path = folder.path().join("copy");
        driver.fill(&path, 1, Some(Disk::Volume("absent"))).unwrap_err();
        assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600);
    }

    #[test]
    fn revert_whose_copy_would_fill_the_disk_fails_and_changes_nothing() {
        let (_folder, driver) = new_driver();
        let driver = FileDriver { has_reflink: false, ..driver.leaving_free(u64::MAX) };
        let (volume, snapshot) = (driver.file(Disk::Volume("v")), driver.file(Disk::Snapshot("s")));
        fs::write(&volume, "new").unwrap();
        fs::write(snapshot, Vec::from_iter((0..1 << 16).map(|_| fastrand::u8(..)))).unwrap();

        assert_eq!(driver.revert("v", 1, "s").unwrap_err().kind(), ErrorKind::StorageFull);
        assert_eq!(fs::read(volume).unwrap(), b"new");
    }

    #[test]
    fn copy_is_never_shorter_than_its_source() {
        let (_folder, driver) = new_driver();
        let (volume, snapshot) = (Disk::Volume("v"), Disk::Snapshot("s"));
        driver.create(volume, 2, None).unwrap();
        let source = File::options().write(true).open(driver.file(volume)).unwrap();
        source.write_all_at(b"tail", GIB).unwrap();

        driver.create(snapshot, 1, Some(volume)).unwrap();
        let (copy, mut bytes) = (File::open(driver.file(snapshot)).unwrap(), [0; 4]);
        assert_eq!(copy.metadata().unwrap().len(), 2 * GIB);
        copy.read_exact_at(&mut bytes, GIB).unwrap();
        assert_eq!(&bytes, b"tail");
    }
}
