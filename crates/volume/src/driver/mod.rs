//! What stores the bytes. A [`Driver`] makes and removes disks, its [`Exporter`] lets clients in, and
//! [`Blocks`] are a disk's bytes, which [`copy`] moves.

mod blocks;
#[cfg(test)]
mod contract;
mod copy;
mod error;
mod export;
mod extents;
mod file;
mod folder;
mod holes;
mod in_folder;
mod iscsi;
mod location;
mod lvm;
mod nfs;
mod program;
mod progress;
mod rbd;
mod settings;
mod stats;

use std::fmt;

use serde::{Deserialize, Serialize};

pub(crate) use self::blocks::Buffer;
pub use self::blocks::{Access, Blocks};
pub use self::copy::copy;
pub(crate) use self::copy::{are_equal, write_changes};
pub use self::error::{Error, Result};
pub use self::export::{ConnectionInfo, Connector, Export, Exporter};
pub use self::file::{FileDriver, FileSettings};
pub(crate) use self::holes::{Holes, is_zeros};
pub use self::iscsi::Iscsi;
pub use self::location::Location;
pub use self::lvm::{LvmDriver, LvmSettings, Provisioning, Target};
pub(crate) use self::nfs::mount;
pub use self::nfs::{NfsDriver, NfsSettings};
pub(crate) use self::program::run;
pub use self::progress::Progress;
#[cfg(test)]
pub(crate) use self::progress::testing;
pub(crate) use self::progress::{Mark, Supervisor, Throttle};
pub(crate) use self::rbd::CephStore;
pub use self::rbd::{RbdDriver, RbdSettings};
pub use self::settings::DriverSettings;
pub use self::stats::Stats;

const GIB: u64 = 1 << 30;

/// One backend's storage
///
/// Methods may block, and are called from several threads. Two calls that name the same volume or
/// snapshot never run at once, on any node, except that a volume can be connected, disconnected and
/// restored while it is the source of a copy. A volume can be in any call while one of its snapshots
/// is being copied.
///
/// Every wait for another program needs a deadline, after which the error is
/// [transient](Error::Transient). A call that may take long reports to its [`Progress`], and returns
/// when that tells it to stop. A node that stops does not wait for its calls. After that, after a
/// crash and after a transient error, the call is made again with its last checkpoint, so:
///
/// - a call whose work is already done succeeds, and changes nothing;
/// - a call finishes what an earlier attempt has half done, and `delete` removes it;
/// - what a call has done when it returns survives a power cut.
pub trait Driver: Send + Sync + 'static {
    /// Describes the storage. It is asked at the start and once a minute.
    fn stats(&self) -> Result<Stats>;

    /// Fails if the storage or its exporter is out of order. It is called at the start and every few
    /// seconds, and the backend is down while it fails or hangs.
    fn check(&self) -> Result<()> {
        self.exporter().restore(&[])
    }

    /// Whether it holds a volume or a snapshot. A node does not start on storage that has lost all.
    fn exists(&self, disk: Disk<'_>) -> Result<bool>;

    /// Makes a volume, or a snapshot of its own volume. It holds the bytes of `source`, and zeros
    /// beyond them.
    fn create(
        &self,
        disk: Disk<'_>,
        size_gib: u64,
        source: Option<Disk<'_>>,
        progress: &Progress,
    ) -> Result<()>;

    /// Readies a volume that now holds a cached image, and so never changes again, for its clones
    fn prepare_cached(&self, _volume_id: &str, _progress: &Progress) -> Result<()> {
        Ok(())
    }

    /// Makes a volume from one that has been [prepared](Self::prepare_cached)
    fn clone_cached(
        &self,
        volume_id: &str,
        size_gib: u64,
        cached: Cached<'_>,
        progress: &Progress,
    ) -> Result<()> {
        self.create(Disk::Volume(volume_id), size_gib, Some(Disk::Volume(cached.id)), progress)
    }

    /// Makes a volume that shares the blocks of a raw image, which Glance keeps at `location`
    ///
    /// Returns `false`, and makes nothing, if that is not on this storage.
    fn clone_image(
        &self,
        _volume_id: &str,
        _size_gib: u64,
        _location: &str,
        _progress: &Progress,
    ) -> Result<bool> {
        Ok(false)
    }

    /// Removes a snapshot, or a volume that has none. Those that were made from it keep their bytes.
    fn delete(&self, disk: Disk<'_>, progress: &Progress) -> Result<()>;

    /// Adds zeros at a volume's end
    fn extend(&self, volume_id: &str, size_gib: u64, progress: &Progress) -> Result<()>;

    /// Gives a volume the bytes of one of its snapshots, and zeros beyond them
    fn revert(
        &self,
        volume_id: &str,
        size_gib: u64,
        snapshot_id: &str,
        progress: &Progress,
    ) -> Result<()>;

    /// Describes the volumes and snapshots in the storage, whoever made them
    ///
    /// With `only`, it may leave out all but the volume of that name and what could be its snapshots.
    fn inventory(&self, _only: Option<&str>) -> Result<Vec<Stored>> {
        Err(cannot_manage())
    }

    /// Returns the names of at least the volumes in its [inventory](Self::inventory), if that is quicker
    fn names(&self) -> Result<Vec<String>> {
        Ok(self.inventory(None)?.into_iter().map(|it| it.name).collect())
    }

    /// Turns what has this name in its [inventory](Self::inventory) into `disk`, and moves no byte
    fn adopt(&self, _name: &str, _disk: Disk<'_>) -> Result<()> {
        Err(cannot_manage())
    }

    /// Gives the node itself a disk's bytes
    fn open(&self, disk: Disk<'_>, access: Access) -> Result<Box<dyn Blocks>>;

    /// Returns what lets clients in
    fn exporter(&self) -> &dyn Exporter;
}

fn cannot_manage() -> Error {
    Error::Refused("This backend's driver cannot manage what it has not made.".into())
}

/// A volume or a snapshot, as the storage knows it
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    /// Its name there
    pub name: String,
    /// Its length
    pub size_bytes: u64,
    /// Whether it is a snapshot
    pub is_snapshot: bool,
    /// The name of a snapshot's volume, if the storage keeps that
    pub origin: Option<String>,
}

/// A volume that holds a cached image
#[derive(Clone, Copy, Debug)]
pub struct Cached<'a> {
    /// Its id
    pub id: &'a str,
    /// The size that it was made with
    pub size_gib: u64,
}

/// A volume or a snapshot, by its id: a UUID that the service chose
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disk<'a> {
    /// It displays as `volume-ID`
    Volume(&'a str),
    /// It displays as `snapshot-ID`
    Snapshot {
        /// The volume that it was taken of
        volume_id: &'a str,
        /// Its own id
        id: &'a str,
    },
}

impl fmt::Display for Disk<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Volume(id) => write!(f, "volume-{id}"),
            Self::Snapshot { id, .. } => write!(f, "snapshot-{id}"),
        }
    }
}
