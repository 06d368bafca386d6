//! The backend that needs nothing installed: files on a disk of the node's own.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::export::Local;
use super::extents::distinct_bytes;
use super::folder::Folder;
use super::in_folder::InFolder;
use super::iscsi::Tgt;
use super::{Exporter, GIB, Iscsi, Location, Result, Stats};
use crate::model::new_id;
use crate::{Error, Name};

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
pub struct FileDriver {
    /// Locked for as long as the driver lives
    folder: Folder,
    exporter: Box<dyn Exporter>,
    storage_id: String,
    location: Location,
    settings: FileSettings,
}

impl FileDriver {
    /// Makes or opens the backend's folder under `data_dir`
    pub fn open(data_dir: &Path, backend: &Name, settings: FileSettings) -> Result<Self, Error> {
        let path = data_dir.join("volumes").join(backend.as_str());
        Self::open_folder(&path, backend, settings).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => Error::FolderInUse(path),
            _ => Error::Folder(path, error),
        })
    }

    fn open_folder(path: &Path, backend: &Name, settings: FileSettings) -> io::Result<Self> {
        fs::create_dir_all(path)?;
        let folder = Folder::open(path, 0o600)?;
        folder.handle.try_lock()?;
        let path = folder.path.clone();
        let storage_id = storage_id(&path.with_file_name(format!(".{backend}.id")))?;
        let location = Location::of(&path)?;
        let exporter: Box<dyn Exporter> = match settings.iscsi.clone() {
            Some(daemon) => {
                Box::new(Tgt { daemon, folder: path, has_cinder_names: false, can_discard: true })
            }
            None => Box::new(Local { folder: path }),
        };
        Ok(Self { folder, exporter, storage_id, location, settings })
    }

    /// Leaves so much of the disk free, besides the headroom, for a broker that needs it
    #[must_use]
    pub fn leaving_free(mut self, free_bytes_min: u64) -> Self {
        self.folder.free_bytes_min = free_bytes_min;
        self
    }

    fn room_on_disk_gib(&self) -> Result<u64> {
        let disk = self.folder.file_system()?;
        let files = fs::read_dir(&self.folder.path)?.filter_map(Result::ok);
        let taken_bytes = if self.folder.has_reflink {
            distinct_bytes(files.map(|file| file.path()))
        } else {
            files.filter_map(|file| Some(file.metadata().ok()?.blocks() * 512)).sum()
        };
        let room_bytes =
            (disk.f_bavail * disk.f_frsize + taken_bytes).min(disk.f_blocks * disk.f_frsize);
        Ok(less_headroom(room_bytes.saturating_sub(self.folder.free_bytes_min)) / GIB)
    }
}

impl InFolder for FileDriver {
    fn folder(&self) -> &Folder {
        &self.folder
    }

    fn stats(&self) -> Result<Stats> {
        let FileSettings { total_gib, thin_ratio, ref iscsi } = self.settings;
        Ok(Stats {
            storage_id: self.storage_id.clone(),
            location: Some(self.location.clone()),
            storage_protocol: if iscsi.is_some() { "iSCSI" } else { "local" }.into(),
            total_gib: match total_gib {
                Some(total_gib) => total_gib.into(),
                None => self.room_on_disk_gib()?.cast_signed(),
            },
            thin_ratio,
            can_multiattach: true,
            can_copy_attached: self.folder.has_reflink,
            has_instant_copies: self.folder.has_reflink,
            can_extend_attached: true,
            ..Stats::of_own_driver()
        })
    }

    fn check(&self) -> Result<()> {
        self.folder.file_system()?;
        self.exporter.restore(&[])
    }

    fn exporter(&self) -> &dyn Exporter {
        &*self.exporter
    }
}

fn less_headroom(room_bytes: u64) -> u64 {
    room_bytes.saturating_sub((room_bytes / HEADROOM_DIVISOR).max(GIB))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headroom_is_a_tenth_and_at_least_one_gib() {
        assert_eq!(
            [0, 1, 2, 10, 1000].map(|gib| less_headroom(gib * GIB) / GIB),
            [0, 0, 1, 9, 900]
        );
    }
}
