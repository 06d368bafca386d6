//! An image, as Glance describes it and as an operation remembers it.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Metadata;
use crate::peers::SealedToken;

pub(crate) const GIB: u64 = 1 << 30;
/// Glance's own fields, besides those that [`Image`] names. Any other is a property.
const OTHER_FIELDS: &[&str] =
    &["created_at", "file", "os_hidden", "schema", "self", "stores", "tags"];
/// The keys of a volume's image metadata that describe the image, and so are not passed on
const DESCRIPTIVE_KEYS: &[&str] = &[
    "checksum",
    "container_format",
    "disk_format",
    "image_id",
    "image_name",
    "min_disk",
    "min_ram",
    "signature_verified",
    "size",
];
/// The fields that [`Image`] names. As a property, each would set that field of a new image.
const NAMED_FIELDS: &[&str] = &[
    "direct_url",
    "id",
    "locations",
    "name",
    "os_hash_algo",
    "os_hash_value",
    "owner",
    "protected",
    "status",
    "updated_at",
    "virtual_size",
    "visibility",
];

/// The formats of an image's bytes that the service reads
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum DiskFormat {
    Raw,
    Iso,
    Qcow2,
}

impl DiskFormat {
    pub(crate) fn parse(name: &str) -> Option<Self> {
        [Self::Raw, Self::Iso, Self::Qcow2].into_iter().find(|format| format.name() == name)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Raw => "raw",
            Self::Iso => "iso",
            Self::Qcow2 => "qcow2",
        }
    }
}

/// Glance's record of an image
#[derive(Clone, Deserialize)]
pub(crate) struct Image {
    pub(crate) id: String,
    pub(crate) name: Option<String>,
    pub(crate) status: String,
    pub(crate) owner: Option<String>,
    pub(crate) visibility: Option<String>,
    #[serde(default)]
    pub(crate) protected: bool,
    pub(crate) disk_format: Option<String>,
    pub(crate) container_format: Option<String>,
    /// In bytes, as is `virtual_size`
    pub(crate) size: Option<u64>,
    pub(crate) virtual_size: Option<u64>,
    /// In GiB
    pub(crate) min_disk: Option<u64>,
    min_ram: Option<u64>,
    /// MD5
    checksum: Option<String>,
    os_hash_algo: Option<String>,
    os_hash_value: Option<String>,
    updated_at: Option<String>,
    pub(crate) direct_url: Option<String>,
    #[serde(default)]
    pub(crate) locations: Value,
    #[serde(flatten)]
    others: Map<String, Value>,
}

/// The image that a volume is to be filled from
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ImageSource {
    pub(crate) id: String,
    pub(crate) format: DiskFormat,
    pub(crate) size_bytes: u64,
    /// None if Glance never saw the bytes, as of a snapshot that Nova made in Ceph
    pub(crate) hash: Option<Hash>,
    /// Differs whenever the bytes or their owner may. An id alone can be used again.
    pub(crate) version: String,
    /// What the volume gets as its image metadata
    pub(crate) metadata: Metadata,
    pub(crate) token: SealedToken,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Hash {
    /// As Python's `hashlib` names it
    pub(crate) algorithm: String,
    pub(crate) hex: String,
}

/// The image that a volume is to be uploaded to
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ImageTarget {
    pub(crate) id: String,
    pub(crate) format: DiskFormat,
    /// Which of Glance's stores is to keep it
    pub(crate) store: Option<String>,
    pub(crate) token: SealedToken,
}

impl Image {
    pub(crate) fn property(&self, key: &str) -> Option<&str> {
        self.others.get(key)?.as_str()
    }

    /// Returns the snapshot that holds the bytes, if this is Nova's image of a server on a volume
    pub(crate) fn boot_snapshot_id(&self) -> Option<String> {
        let devices: Vec<Value> =
            serde_json::from_str(self.property("block_device_mapping")?).ok()?;
        let boots = |it: &&Value| it["source_type"] == "snapshot" && it["boot_index"] == 0;
        let id = devices.iter().find(boots)?["snapshot_id"].as_str()?;
        uuid::Uuid::try_parse(id).ok().map(|id| id.to_string())
    }

    pub(crate) fn hash(&self) -> Option<Hash> {
        let strong = self.os_hash_algo.clone().zip(self.os_hash_value.clone());
        let (algorithm, hex) = strong.or_else(|| Some(("md5".into(), self.checksum.clone()?)))?;
        Some(Hash { algorithm: algorithm.to_lowercase(), hex: hex.to_lowercase() })
    }

    pub(crate) fn version(&self) -> String {
        let content = self.hash().map(|hash| hash.hex).or(self.updated_at.clone());
        serde_json::json!([self.owner, self.disk_format, self.size, content]).to_string()
    }

    /// Returns what a volume remembers of it, and Nova boots by
    pub(crate) fn to_metadata(&self) -> Metadata {
        let properties =
            self.others.iter().filter(|(key, _)| !OTHER_FIELDS.contains(&key.as_str()));
        let properties =
            properties.map(|(key, value)| (key.as_str(), value.as_str().map(String::from)));
        let text = |number: Option<u64>| number.map(|it| it.to_string());
        let description = [
            ("image_id", Some(self.id.clone())),
            ("image_name", self.name.clone()),
            ("checksum", self.checksum.clone()),
            ("container_format", self.container_format.clone()),
            ("disk_format", self.disk_format.clone()),
            ("min_disk", text(self.min_disk)),
            ("min_ram", text(self.min_ram)),
            ("size", text(self.size)),
        ];
        let pairs =
            properties.chain(description).filter_map(|(key, it)| Some((key.to_owned(), it?)));
        // PostgreSQL could not search a row with that character.
        pairs.filter(|(key, value)| !key.contains('\0') && !value.contains('\0')).collect()
    }

    /// Whether a key of a volume's image metadata becomes a property of an image made from it
    pub(crate) fn inherits(key: &str) -> bool {
        ![DESCRIPTIVE_KEYS, NAMED_FIELDS, OTHER_FIELDS].iter().any(|keys| keys.contains(&key))
            && !["os_glance", "img_signature"].iter().any(|prefix| key.starts_with(prefix))
    }
}

impl ImageSource {
    /// Returns what an operation from this image has as its source. A user can choose an image's
    /// id, so it must not pass for a volume's.
    pub(crate) fn source_id(image_id: &str) -> String {
        format!("image-{image_id}")
    }
}
