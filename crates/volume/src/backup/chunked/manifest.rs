//! `PREFIX_metadata`

use std::collections::BTreeMap;
use std::io::{BufReader, Read};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{CELL_BYTES, Stored, VERSION, damaged};
use crate::backup::Compression;
use crate::driver::{Error, Progress, Result};
use crate::model::backup::Backup;

/// Past so many chunks, an incremental stores all of each cell that has changed
pub(super) const SMALL_CHUNKS_MAX: usize = 1 << 20;
/// More than Cinder takes to write one chunk's entry
const ENTRY_BYTES_MAX: u64 = 512;
const OTHER_BYTES_MAX: u64 = 4 << 20;
/// No incremental has more than one chunk in so many bytes of its volume
const CHUNK_SPACING_BYTES_MIN: u64 = 8 << 10;

/// What both of a backup's lists begin with
#[derive(Serialize)]
#[cfg_attr(test, derive(Default))]
pub(in crate::backup) struct Label {
    backup_id: String,
    volume_id: String,
    parent_id: Option<String>,
    backup_name: Option<String>,
    backup_description: Option<String>,
    created_at: String,
}

impl Label {
    pub(in crate::backup) fn of(backup: &Backup) -> Self {
        Self {
            backup_id: backup.id.clone(),
            volume_id: backup.volume_id.clone(),
            parent_id: backup.parent_id.clone(),
            backup_name: backup.name.clone(),
            backup_description: backup.description.clone(),
            created_at: backup.created_at.0.format("%F %T%:z").to_string(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Chunk {
    pub(super) offset: u64,
    pub(super) length: u64,
    pub(super) compression: Compression,
    /// Of its plain bytes, in hex
    pub(super) md5: String,
}

impl Chunk {
    pub(super) fn range(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.length)
    }
}

/// A chunk with its object's name. In JSON it is an object with that one key.
#[derive(Deserialize)]
#[serde(try_from = "BTreeMap<String, Chunk>")]
pub(super) struct Entry {
    pub(super) name: String,
    pub(super) chunk: Chunk,
}

impl TryFrom<BTreeMap<String, Chunk>> for Entry {
    type Error = &'static str;

    fn try_from(mut pairs: BTreeMap<String, Chunk>) -> Result<Self, Self::Error> {
        let (name, chunk) =
            pairs.pop_first().filter(|_| pairs.is_empty()).ok_or("expected one chunk")?;
        Ok(Self { name, chunk })
    }
}

impl Serialize for Entry {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([(&self.name, &self.chunk)])
    }
}

#[derive(Deserialize)]
pub(super) struct Manifest {
    version: String,
    /// In the order of their offsets, and none overlaps another
    pub(super) objects: Vec<Entry>,
    pub(super) volume_meta: Option<String>,
}

impl Manifest {
    pub(super) fn write(
        stored: &Stored,
        label: &Label,
        objects: &[Entry],
        volume_meta: &str,
    ) -> Result<()> {
        #[derive(Serialize)]
        struct Whole<'a> {
            version: &'a str,
            #[serde(flatten)]
            label: &'a Label,
            objects: &'a [Entry],
            volume_meta: &'a str,
        }
        let text = serde_json::to_vec(&Whole { version: VERSION, label, objects, volume_meta })
            .map_err(Error::failed)?;
        stored.objects.put(&stored.manifest_name(), &|| Box::new(&text[..]))
    }

    /// Whoever can write to the container may have written it, so nothing in it is taken on trust
    pub(super) fn read(stored: &Stored, progress: &Progress) -> Result<Self> {
        let (name, size_bytes) = (stored.manifest_name(), stored.size_bytes);
        let entry_count_max = (size_bytes / CHUNK_SPACING_BYTES_MIN)
            .min(SMALL_CHUNKS_MAX as u64 + size_bytes / CELL_BYTES);
        let manifest: Self = stored.read(&name, progress, |bytes| {
            let bytes =
                BufReader::new(bytes.take(OTHER_BYTES_MAX + entry_count_max * ENTRY_BYTES_MAX));
            serde_json::from_reader(bytes).map_err(|_| damaged(&name, "it is no list of chunks"))
        })?;
        if manifest.version != VERSION {
            return Err(damaged(&name, "its version is not 1.0.0"));
        }
        let mut covered_bytes = 0;
        for Entry { name: chunk_name, chunk } in &manifest.objects {
            if !stored.is_chunk_name(chunk_name) {
                return Err(damaged(&name, "it lists an object that is not this backup's"));
            } else if chunk.offset < covered_bytes || chunk.range().end > size_bytes {
                return Err(damaged(&name, "its chunks overlap, or do not fit in the volume"));
            }
            covered_bytes = chunk.range().end;
        }
        Ok(manifest)
    }
}
