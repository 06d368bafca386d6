//! What stores the bytes: the [`Driver`] trait, and the [`FileDriver`].

mod copy;
mod extents;
mod file;
mod location;
mod tgt;

use std::{fmt, io};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::file::{FileDriver, FileSettings};
pub use self::location::Location;
pub use self::tgt::Iscsi;

/// One backend's storage
///
/// Methods may block, and are called from several threads. Two calls that name the same volume or
/// snapshot never run at once, except that a volume can be connected, disconnected and restored
/// while it is the source of a copy. A volume can be in any call while one of its snapshots is being
/// copied.
///
/// Every wait for another program needs a deadline. An error of the kind
/// [`TimedOut`](io::ErrorKind::TimedOut) says that one has passed, and a delete is then tried again
/// and does not fail. A node that stops does not wait for its calls. After that, or after a crash,
/// the interrupted call is made again, so:
///
/// - a call whose work is already done succeeds, and changes nothing;
/// - a call that fails or is cut short leaves no half-made volume or snapshot under its name;
/// - what a call has done when it returns survives a power cut.
pub trait Driver: Send + Sync + 'static {
    /// Describes the storage. It is asked at the start and once a minute.
    fn stats(&self) -> io::Result<Stats>;

    /// Fails if the storage or its exporter is out of order. It is called at the start and every few
    /// seconds, and the backend is down while it fails or hangs.
    fn check(&self) -> io::Result<()> {
        self.restore(&[])
    }

    /// Whether it holds a volume or a snapshot. A node does not start on storage that has lost all.
    fn exists(&self, disk: Disk<'_>) -> io::Result<bool>;

    /// Makes a volume or a snapshot. It holds the bytes of `source`, and zeros beyond them.
    fn create(&self, disk: Disk<'_>, size_gib: u64, source: Option<Disk<'_>>) -> io::Result<()>;

    /// Removes a volume or a snapshot. Those that were made from it keep their bytes.
    fn delete(&self, disk: Disk<'_>) -> io::Result<()>;

    /// Adds zeros at a volume's end
    fn extend(&self, volume_id: &str, size_gib: u64) -> io::Result<()>;

    /// Gives a volume the bytes of one of its snapshots, and zeros beyond them
    fn revert(&self, volume_id: &str, size_gib: u64, snapshot_id: &str) -> io::Result<()>;

    /// Opens a way in to a volume, and says how to take it
    fn connect(&self, export: &Export) -> io::Result<ConnectionInfo>;

    /// Closes that way, and ends the sessions that use it
    fn disconnect(&self, export: &Export) -> io::Result<()>;

    /// Opens again those of `exports` that have been lost. It is called at the start and every few
    /// seconds, if any export is open.
    fn restore(&self, exports: &[Export]) -> io::Result<()>;
}

/// A volume or a snapshot, by its id: a UUID that the service chose
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disk<'a> {
    /// It displays as `volume-ID`
    Volume(&'a str),
    /// It displays as `snapshot-ID`
    Snapshot(&'a str),
}

impl fmt::Display for Disk<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Volume(id) => write!(f, "volume-{id}"),
            Self::Snapshot(id) => write!(f, "snapshot-{id}"),
        }
    }
}

/// What a backend has and can do
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stats {
    /// Tells this storage from any other, and never changes
    pub storage_id: String,
    /// For storage in a folder. A node does not start if the disk that this named is not mounted.
    pub location: Option<Location>,
    /// Who made the driver
    pub vendor_name: String,
    /// The driver's version
    pub driver_version: String,
    /// How volumes are attached, such as `iSCSI`
    pub storage_protocol: String,
    /// The room for volumes and snapshots, those that exist included
    pub total_gib: i64,
    /// If set, sizes may add up to this many times the total
    pub thin_ratio: Option<f64>,
    /// Whether a volume can have several connections at once
    pub can_multiattach: bool,
    /// Whether a copy is of one instant even while its source is being written
    pub can_copy_attached: bool,
    /// Whether a volume can grow while it is connected
    pub can_extend_attached: bool,
    /// Further capabilities, for extra specs to match
    pub extra: Map<String, Value>,
}

/// One client's way in to a volume. It has no `Debug`, since it holds a secret.
#[derive(Clone)]
pub struct Export {
    /// A UUID of its own
    pub id: String,
    /// The volume
    pub volume_id: String,
    /// Random letters and digits, for the driver to use as a password
    pub secret: String,
    /// Whether the client must not write
    pub is_read_only: bool,
    /// The `driver_volume_type` that its client was given, if it has been opened
    pub opened_as: Option<String>,
}

/// How to reach a volume, in the terms of os-brick. It has no `Debug`, since it may hold a secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct ConnectionInfo {
    /// The kind of connector, such as `iscsi`
    pub driver_volume_type: String,
    /// What that connector needs
    pub data: Value,
}
