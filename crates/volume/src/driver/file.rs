//! Volumes and snapshots as sparse raw files.
//!
//! A file is filled under a name that ends in `.partial`, synced, and then renamed, so one that has
//! its own name is whole. Nothing but a partial file is ever removed unasked.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::copy::copy_data;
use super::extents::distinct_bytes;
use super::{ConnectionInfo, Disk, Driver, Export, Iscsi, Location, Stats};
use crate::model::new_id;
use crate::{Error, Name};

const GIB: u64 = 1 << 30;
const PARTIAL: &str = "partial";

/// How a [`FileDriver`] counts its room and exports its volumes
#[derive(Clone, Debug, Default)]
pub struct FileSettings {
    /// The room. Without it, what the disk has free and what this backend's files take.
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
        Ok(Self { path, folder, storage_id, location, has_reflink, settings })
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
        let source = source.map(|source| self.file(source));
        let file = match &source {
            Some(source) if self.has_reflink => {
                reflink_copy::reflink(source, path)?;
                File::options().write(true).open(path)?
            }
            Some(source) => {
                let file = create_private(path)?;
                copy_data(&File::open(source)?, &file)?;
                file
            }
            None => create_private(path)?,
        };
        // An extension that was cut short leaves a source longer than its recorded size.
        let source_bytes = source.map(fs::metadata).transpose()?.map_or(0, |it| it.len());
        file.set_len(size_gib.saturating_mul(GIB).max(source_bytes))?;
        file.sync_all()
    }

    fn room_on_disk_gib(&self) -> io::Result<u64> {
        let disk = rustix::fs::fstatvfs(&self.folder)?;
        let files = fs::read_dir(&self.path)?.filter_map(Result::ok);
        let taken_bytes = if self.has_reflink {
            distinct_bytes(files.map(|file| file.path()))
        } else {
            files.filter_map(|file| Some(file.metadata().ok()?.blocks() * 512)).sum()
        };
        Ok((disk.f_bavail * disk.f_frsize + taken_bytes).min(disk.f_blocks * disk.f_frsize) / GIB)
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
        // One that fails does not keep the others away.
        let outcomes: Vec<_> =
            iscsi.missing(exports)?.into_iter().map(|export| self.connect(export)).collect();
        outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))
    }
}

fn create_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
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

fn has_reflink(folder: &Path) -> io::Result<bool> {
    let [source, copy] = ["source", "copy"].map(|name| folder.join(name).with_extension(PARTIAL));
    fs::write(&source, "probe")?;
    let has_reflink = reflink_copy::reflink(&source, &copy).is_ok();
    fs::remove_file(source)?;
    if has_reflink {
        fs::remove_file(copy)?;
    }
    Ok(has_reflink)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn copy_is_never_shorter_than_its_source() {
        let (folder, backend) = (tempfile::tempdir().unwrap(), "a".parse().unwrap());
        let driver = FileDriver::open(folder.path(), &backend, FileSettings::default()).unwrap();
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
