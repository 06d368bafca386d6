//! The stores that keep backups, in Cinder's formats.
//!
//! A folder, S3 and Swift are all [`Objects`], and hold the [`chunked`] format. Ceph has a format of
//! its own, in [`CephStore`]. Every call blocks.

mod chunked;
mod compression;
mod folder;
mod http;
mod objects;
mod parallel;
mod s3;
mod settings;
mod swift;
mod volume_meta;

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

pub use self::compression::Compression;
use self::folder::Folder;
use self::objects::Objects;
pub(crate) use self::parallel::in_parallel;
use self::s3::S3;
pub use self::settings::{BackupSettings, S3Settings, StoreSettings, SwiftLogin, SwiftSettings};
use self::swift::Swift;
pub(crate) use self::volume_meta::VolumeMeta;
use crate::driver::{self, Blocks, CephStore, Error, Progress, Result};
use crate::model::GIB;
use crate::model::backup::{Backup, Place, ReachableStore};
use crate::{Name, Peers};

/// Where a host keeps backups. Its nodes share one.
pub struct BackupStore {
    pub(crate) host: Name,
    pub(crate) zone: Name,
    store: Store,
    service: &'static str,
    compression: Compression,
    creates_containers: bool,
    scratch_folder: PathBuf,
    free_bytes_min: u64,
}

enum Store {
    Folder { path: PathBuf, is_local: bool },
    Nfs { share: String, mount_base: PathBuf, mount_options: Option<String> },
    S3(S3),
    Swift(Box<Swift>),
    Ceph(CephStore),
}

impl BackupStore {
    /// Checks the settings, and contacts nobody. The node's own files go in `data_dir`, and leave
    /// `free_bytes_min` of its disk free.
    pub fn open(
        settings: BackupSettings,
        host: Name,
        zone: Name,
        data_dir: PathBuf,
        free_bytes_min: u64,
        peers: &Peers,
    ) -> Result<Self, crate::Error> {
        let BackupSettings { store, compression, creates_containers } = settings;
        let service = store.service();
        let store = match store {
            StoreSettings::Folder(None) => {
                Store::Folder { path: data_dir.join("backups"), is_local: true }
            }
            StoreSettings::Folder(Some(path)) => {
                let made = DirBuilder::new().recursive(true).mode(0o770).create(&path);
                made.map_err(|error| crate::Error::Folder(path.clone(), error))?;
                Store::Folder { path, is_local: false }
            }
            StoreSettings::Nfs { share, mount_base, mount_options } => {
                Store::Nfs { share, mount_base, mount_options }
            }
            StoreSettings::S3(settings) => Store::S3(S3::new(settings)?),
            StoreSettings::Swift(settings) => Store::Swift(Swift::new(*settings, peers)?.into()),
            StoreSettings::Ceph(settings) => Store::Ceph(CephStore::new(settings)),
        };
        let scratch_folder = data_dir;
        Ok(Self {
            host,
            zone,
            store,
            service,
            compression,
            creates_containers,
            scratch_folder,
            free_bytes_min,
        })
    }

    /// Returns what the API needs to know of it
    pub(crate) fn describe(&self, backend: &str) -> ReachableStore {
        ReachableStore {
            id: ReachableStore::id_of(backend, self.host.as_str()),
            backend: backend.into(),
            host: self.host.to_string(),
            service: self.service.into(),
            default_container: match &self.store {
                Store::Folder { .. } | Store::Nfs { .. } => None,
                Store::S3(s3) => Some(s3.default_bucket().into()),
                Store::Swift(swift) => Some(swift.default_container().into()),
                Store::Ceph(ceph) => Some(ceph.default_pool().into()),
            },
            is_local: matches!(self.store, Store::Folder { is_local: true, .. }),
            needs_token: matches!(&self.store, Store::Swift(swift) if swift.needs_token()),
        }
    }

    /// Stores the bytes of `source` as `backup`, and returns the count of its chunks
    pub(crate) fn write(
        &self,
        backup: &Backup,
        parent: Option<&Backup>,
        source: &dyn Blocks,
        volume_meta: &str,
        progress: &Progress,
    ) -> Result<usize> {
        let place = self.place_of(backup)?;
        if let Store::Ceph(ceph) = &self.store {
            return ceph.write(&place, source, volume_meta, progress).map(|()| 0);
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.scratch_folder)?;
        let parent = parent.map(|parent| self.stored(parent, backup)).transpose()?;
        let stored = self.stored(backup, backup)?;
        if self.creates_containers {
            stored.objects.make_container()?;
        }
        let writing = chunked::Writing {
            stored: &stored,
            label: chunked::Label::of(backup),
            compression: self.compression,
            scratch_folder: &self.scratch_folder,
            progress,
        };
        writing.write(source, parent.as_ref(), volume_meta)
    }

    /// Gives `target` the bytes of the last backup of `chain`, and returns its `volume_meta`
    ///
    /// If `is_blank`, the target is known to read as zeros.
    pub(crate) fn restore(
        &self,
        chain: &[Backup],
        target: Box<dyn Blocks>,
        is_blank: bool,
        progress: &Progress,
    ) -> Result<Option<String>> {
        let Some(backup) = chain.last() else { return Ok(None) };
        if let Store::Ceph(ceph) = &self.store {
            return ceph.restore(&self.place_of(backup)?, &*target, is_blank, progress);
        }
        let chain = chain.iter().map(|it| self.stored(it, backup)).collect::<Result<Vec<_>>>()?;
        chunked::restore(&chain, target, is_blank, progress)
    }

    /// Deletes whatever there is of a backup's data
    pub(crate) fn delete(&self, backup: &Backup, progress: &Progress) -> Result<()> {
        match &self.store {
            Store::Ceph(ceph) => ceph.delete(&self.place_of(backup)?, progress),
            _ => chunked::delete(&self.stored(backup, backup)?, progress),
        }
    }

    fn place_of(&self, backup: &Backup) -> Result<Place> {
        let refusal =
            |problem| Error::Refused(format!("Backup {} is of no use: {problem}.", backup.id));
        if !self.describe("").holds(backup) {
            return Err(refusal("it is in another store than the one that this node has"));
        }
        backup.place().map_err(refusal)?.ok_or_else(|| refusal("it has no data"))
    }

    /// Opens the container of `backup`, for the request that is under way on `subject`
    fn stored(&self, backup: &Backup, subject: &Backup) -> Result<chunked::Stored<'_>> {
        let Place { container, name: prefix, stored_id, .. } = self.place_of(backup)?;
        let folder = |root: PathBuf, is_local| {
            let is_own = container.ends_with(&stored_id);
            let free_bytes_min = if is_local { self.free_bytes_min } else { 0 };
            Folder::open(root, &container, is_own, free_bytes_min)
        };
        let objects: Box<dyn Objects> = match &self.store {
            Store::Folder { path, is_local } => {
                if *is_local {
                    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
                }
                Box::new(folder(path.clone(), *is_local)?)
            }
            Store::Nfs { share, mount_base, mount_options } => Box::new(folder(
                driver::mount(share, mount_base, mount_options.as_deref())?,
                false,
            )?),
            Store::S3(s3) => Box::new(s3.bucket(container.clone())),
            Store::Swift(swift) => Box::new(swift.container(container.clone(), subject)),
            Store::Ceph(_) => return Err(Error::failed("Ceph's format has no objects")),
        };
        Ok(chunked::Stored { objects, prefix, size_bytes: backup.size.cast_unsigned() * GIB })
    }
}
