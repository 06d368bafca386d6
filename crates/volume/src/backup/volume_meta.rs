//! What a backup keeps of its volume besides the bytes, in version 2 of Cinder's form.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;

use crate::driver::{Error, Result};
use crate::model::{Metadata, Volume};

const TEXT_BYTES_MAX: usize = 1 << 20;
/// A volume with such a name takes that of the volume that was backed up
const STAND_IN_NAME: &str = "restore_backup_";

/// Cinder writes a null for a property that an image lacks
type Pairs = BTreeMap<String, Option<String>>;

#[derive(Default, Deserialize)]
pub(crate) struct VolumeMeta {
    version: u32,
    #[serde(default, rename = "volume-base-metadata")]
    labels: Labels,
    #[serde(rename = "volume-metadata")]
    metadata: Option<Pairs>,
    #[serde(rename = "volume-glance-metadata")]
    image_metadata: Option<Pairs>,
}

#[derive(Default, Deserialize)]
struct Labels {
    display_name: Option<String>,
    display_description: Option<String>,
}

impl VolumeMeta {
    /// `encryption_key_id` is the backup's
    pub(crate) fn text_of(volume: &Volume, encryption_key_id: Option<&str>) -> String {
        let mut meta = json!({"version": 2, "volume-base-metadata": {
            "id": volume.id,
            "size": volume.size,
            "display_name": volume.name,
            "display_description": volume.description,
            "volume_type_id": volume.type_id,
            "encryption_key_id": encryption_key_id,
        }});
        // An empty part would clear the target's, and make it bootable.
        for (key, pairs) in [
            ("volume-metadata", &volume.metadata),
            ("volume-glance-metadata", &volume.image_metadata),
        ] {
            if !pairs.is_empty() {
                meta[key] = json!(pairs);
            }
        }
        meta.to_string()
    }

    pub(crate) fn parse(text: &str) -> Result<Self> {
        let meta = serde_json::from_str::<Self>(text).ok().filter(|_| text.len() <= TEXT_BYTES_MAX);
        let unreadable =
            || Error::Refused("The volume's metadata in the backup is damaged.".into());
        meta.filter(|meta| matches!(meta.version, 1 | 2)).ok_or_else(unreadable)
    }

    pub(crate) fn stand_in_name(backup_id: &str) -> String {
        format!("{STAND_IN_NAME}{backup_id}")
    }

    pub(crate) fn apply_to(self, volume: &mut Volume) {
        let name = self.labels.display_name.filter(|name| !name.is_empty() && is_storable(name));
        let keeps_name =
            volume.name.as_ref().is_some_and(|it| !it.is_empty() && !it.starts_with(STAND_IN_NAME));
        if name.is_some() && !keeps_name {
            volume.name = name;
            volume.description = self.labels.display_description.filter(|it| is_storable(it));
        }
        if let Some(pairs) = self.metadata {
            volume.metadata = storable(pairs);
        }
        if let Some(pairs) = self.image_metadata {
            (volume.image_metadata, volume.is_bootable) = (storable(pairs), true);
        }
    }
}

fn storable(pairs: Pairs) -> Metadata {
    let pairs = pairs.into_iter().filter_map(|(key, value)| Some((key, value?)));
    pairs.filter(|(key, value)| is_storable(key) && is_storable(value)).collect()
}

/// PostgreSQL cannot store that character
fn is_storable(text: &str) -> bool {
    !text.contains('\0')
}
