//! Volumes as raw files on an NFS share, with Cinder's names.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use md5::{Digest, Md5};
use serde_json::json;

use super::folder::Folder;
use super::in_folder::InFolder;
use super::{ConnectionInfo, Disk, Error, Export, Exporter, GIB, Result, Stats, run};

const MOUNT_TIMEOUT: Duration = Duration::from_secs(60);
/// Cinder's with `nas_secure_file_permissions`: QEMU reaches a file through its group
const FILE_MODE: u32 = 0o660;
/// The node that serves a share has a lock on this file there
const LOCK_FILE: &str = ".arneb.lock";

/// Which share an [`NfsDriver`] uses
#[derive(Clone, Debug)]
pub struct NfsSettings {
    /// `HOST:/PATH`
    pub share: String,
    /// The share is mounted in this folder, under the MD5 of its name
    pub mount_base: PathBuf,
    /// What `mount` gets after `-o`, here and on clients
    pub mount_options: Option<String>,
    /// Sizes may add up to this many times the room
    pub thin_ratio: f64,
}

/// Keeps each volume as the sparse raw file `volume-ID` on a share, which clients mount too
pub struct NfsDriver {
    folder: Folder,
    settings: NfsSettings,
    _lock: File,
}

impl NfsDriver {
    /// Mounts the share unless it is mounted, which takes root. It stays mounted afterwards.
    pub fn open(settings: NfsSettings) -> Result<Self> {
        let NfsSettings { share, mount_base, mount_options, .. } = &settings;
        let path = mount(share, mount_base, mount_options.as_deref())?;
        let lock = File::options().append(true).create(true).open(path.join(LOCK_FILE))?;
        lock.try_lock().map_err(|error| match std::io::Error::from(error) {
            error if error.kind() == ErrorKind::WouldBlock => {
                Error::failed(format!("another node is serving {share}"))
            }
            error => error.into(),
        })?;
        Ok(Self { folder: Folder::open(&path, FILE_MODE)?, settings, _lock: lock })
    }
}

impl InFolder for NfsDriver {
    fn folder(&self) -> &Folder {
        &self.folder
    }

    fn stats(&self) -> Result<Stats> {
        let share = self.folder.file_system()?;
        Ok(Stats {
            storage_id: format!("nfs:{}", self.settings.share),
            storage_protocol: "NFS".into(),
            total_gib: (share.f_blocks * share.f_frsize / GIB).cast_signed(),
            free_gib: Some((share.f_bavail * share.f_frsize / GIB).cast_signed()),
            thin_ratio: Some(self.settings.thin_ratio),
            can_multiattach: true,
            can_copy_attached: self.folder.has_reflink,
            has_instant_copies: self.folder.has_reflink,
            // Nova's libvirt driver has no way to see a file on NFS grow.
            can_extend_attached: false,
            ..Stats::of_own_driver()
        })
    }

    fn check(&self) -> Result<()> {
        self.folder.file_system()?;
        // After a lazy unmount, files would be made on the disk underneath.
        match is_mount_point(&self.folder.path)? {
            true => Ok(()),
            false => Err(Error::failed(format!("{} is no longer mounted", self.settings.share))),
        }
    }

    fn exporter(&self) -> &dyn Exporter {
        self
    }
}

/// The share's server decides who may mount it, so there is nothing to open or to close
impl Exporter for NfsDriver {
    fn connect(&self, export: &Export, _: &[Export]) -> Result<ConnectionInfo> {
        let disk = Disk::Volume(&export.volume_id);
        self.folder.file(disk).metadata()?;
        let data = json!({
            "export": self.settings.share,
            "name": disk.to_string(),
            // A client that guessed would believe whatever header a guest has written.
            "format": "raw",
            "options": self.settings.mount_options.as_ref().map(|options| format!("-o {options}")),
        });
        Ok(ConnectionInfo { driver_volume_type: "nfs".into(), data })
    }

    fn disconnect(&self, _: &Export, _: &[Export]) -> Result<()> {
        Ok(())
    }
}

/// Mounts a share where Cinder would, unless it is mounted, and returns that folder
pub(crate) fn mount(share: &str, mount_base: &Path, options: Option<&str>) -> Result<PathBuf> {
    if share.starts_with('-') || !share.contains(":/") {
        return Err(Error::failed(format!("the share {share:?} is not HOST:/PATH")));
    }
    let path = mount_base.join(mount_name(share));
    fs::create_dir_all(&path)?;
    if !is_mount_point(&path)? {
        let options = options.unwrap_or("defaults");
        run("mount", &[&"-t", &"nfs", &"-o", &options, &share, &path], MOUNT_TIMEOUT)?;
    }
    Ok(path)
}

fn mount_name(share: &str) -> String {
    hex::encode(Md5::digest(share))
}

fn is_mount_point(path: &Path) -> Result<bool> {
    Ok(path.metadata()?.dev() != path.join("..").metadata()?.dev())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn share_is_mounted_where_cinder_mounts_it() {
        assert_eq!(mount_name("filer:/volumes"), "cca85ded9bc233ea1aa5162065ceeb1a");
    }
}
