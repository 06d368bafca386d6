use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Location;

/// What a backend has and can do
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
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
    /// What is left of the total, on storage that other programs fill too
    pub free_gib: Option<i64>,
    /// So much of the total is not offered. The node sets it from its options.
    pub reserved_percent: u8,
    /// If set, sizes may add up to this many times the total
    pub thin_ratio: Option<f64>,
    /// Whether a volume can have several connections at once
    pub can_multiattach: bool,
    /// Whether a copy is of one instant even while its source is being written
    pub can_copy_attached: bool,
    /// Whether a copy shares its source's blocks, and so need not wait behind long ones
    pub has_instant_copies: bool,
    /// Whether [`Driver::clone_image`](super::Driver::clone_image) can ever succeed
    pub can_clone_images: bool,
    /// Whether several nodes may serve this storage at once. If not, the driver must keep a second
    /// one from opening it.
    pub is_shared: bool,
    /// Whether a volume can grow while it is connected
    pub can_extend_attached: bool,
    /// Further capabilities, for extra specs to match
    pub extra: Map<String, Value>,
}

impl Stats {
    /// What is the same for all of this crate's drivers
    pub(super) fn of_own_driver() -> Self {
        Self {
            vendor_name: "Open Source".into(),
            driver_version: env!("CARGO_PKG_VERSION").into(),
            ..Self::default()
        }
    }
}
