//! What the database holds, and the rules that keep its rows in step.

mod attachment;
pub(crate) mod backup;
mod cached_image;
mod cluster;
mod encryption;
mod follow_up;
mod group;
mod image;
mod lease;
pub(crate) mod ledger;
mod message;
mod migration;
mod operation;
mod qos;
pub(crate) mod quota;
mod service;
mod transfer;
mod volume;
mod volume_type;

pub(crate) use self::attachment::{Attachment, AttachmentStatus, Connection, ConnectionState};
pub(crate) use self::cached_image::{CacheState, CachedImage};
pub(crate) use self::cluster::ClusterMember;
pub(crate) use self::encryption::{Encryption, KeyUse};
pub(crate) use self::follow_up::{Duty, FollowUp, ServerEvent};
pub(crate) use self::group::{Group, GroupSnapshot, GroupStatus, GroupType, IdList};
pub(crate) use self::image::{DiskFormat, GIB, Hash, Image, ImageSource, ImageTarget};
pub(crate) use self::lease::{Lease, Standing};
pub(crate) use self::ledger::Usage;
pub(crate) use self::message::Message;
pub(crate) use self::migration::MigrationStatus;
pub(crate) use self::operation::{Hints, Operation, Task};
pub(crate) use self::qos::{Consumer, QosSpecs};
pub(crate) use self::service::{Pool, Program, Service};
pub(crate) use self::transfer::Transfer;
pub(crate) use self::volume::{Snapshot, SnapshotStatus, Volume, VolumeStatus};
pub(crate) use self::volume_type::{DefaultType, VolumeType};

pub(crate) type Metadata = std::collections::BTreeMap<String, String>;

pub(crate) fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// Reads a truth value as OpenStack writes them, in requests and in extra specs
pub(crate) fn flag_from_text(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "t" | "true" | "on" | "y" | "yes" => Some(true),
        "0" | "f" | "false" | "off" | "n" | "no" => Some(false),
        _ => None,
    }
}
