//! `PREFIX_sha256file`
//!
//! It takes 2 MiB for each GiB of a volume, so it is never in memory. Meanwhile the hashes are in a
//! scratch file, where a block of zeros has [`BLANK`] and so is a hole too.

use std::fmt;
use std::fs::File;
use std::io::{BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use ring::digest::{SHA256, digest};
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::json;

use super::{CELL_BYTES, Label, Stored, VERSION, damaged};
use crate::backup::objects::Pieces;
use crate::driver::{Error, Progress, Result, is_zeros};

/// Cinder's default, with which alone it builds on a backup of ours
const BLOCK_BYTES_MIN: u64 = 32 << 10;
/// With more blocks the list would outgrow the 5 GB that S3 and Swift allow an object
const BLOCK_COUNT_MAX: u64 = 1 << 26;
/// More than Cinder takes to write one hash
const HASH_TEXT_BYTES_MAX: u64 = 80;
const OTHER_BYTES_MAX: u64 = 1 << 20;

pub(super) type Hash = [u8; 32];
const BLANK: Hash = [0; _];

pub(super) struct Hashes {
    file: File,
    pub(super) block_bytes: u64,
    /// So many cells, from the first on, have their hashes
    cell_count: u64,
    /// The true hash of a block of zeros, in hex
    blank_text: String,
}

impl Hashes {
    /// Returns those of a volume that holds only zeros
    pub(super) fn blank(folder: &Path, size_bytes: u64) -> Result<Self> {
        let block_bytes = size_bytes.div_ceil(BLOCK_COUNT_MAX).next_power_of_two();
        Self::new(folder, size_bytes, block_bytes.clamp(BLOCK_BYTES_MIN, CELL_BYTES))
    }

    fn new(folder: &Path, size_bytes: u64, block_bytes: u64) -> Result<Self> {
        let file = tempfile::tempfile_in(folder)?;
        file.set_len(size_bytes / block_bytes * size_of::<Hash>() as u64)?;
        let blank_text = hex::encode(digest(&SHA256, &vec![0; block_bytes as usize]));
        Ok(Self { file, block_bytes, cell_count: size_bytes / CELL_BYTES, blank_text })
    }

    /// Returns a stored backup's, or `None` if its blocks have another length
    pub(super) fn read(
        stored: &Stored,
        folder: &Path,
        block_bytes: u64,
        progress: &Progress,
    ) -> Result<Option<Self>> {
        let (name, hashes) =
            (stored.hashes_name(), Self::new(folder, stored.size_bytes, block_bytes)?);
        let mut reading = Reading { hashes, block_bytes: None, block_count: 0, failure: None };
        let bytes_max = OTHER_BYTES_MAX + stored.size_bytes / block_bytes * HASH_TEXT_BYTES_MAX;
        let is_whole = stored.read(&name, progress, |bytes| {
            let bytes = BufReader::with_capacity(1 << 16, bytes.take(bytes_max));
            Ok((&mut reading)
                .deserialize(&mut serde_json::Deserializer::from_reader(bytes))
                .is_ok())
        })?;
        match reading {
            Reading { failure: Some(error), .. } => Err(error),
            Reading { block_bytes: Some(found), .. } if found != block_bytes => Ok(None),
            Reading { block_bytes: Some(_), mut hashes, block_count, .. } if is_whole => {
                hashes.cell_count = hashes.cell_count.min(block_count / hashes.blocks_in_cell());
                Ok(Some(hashes))
            }
            _ => Err(damaged(&name, "it is no list of hashes")),
        }
    }

    pub(super) fn write(&self, stored: &Stored, label: &Label, progress: &Progress) -> Result<()> {
        let mut head = json!(label);
        head["version"] = VERSION.into();
        head["chunk_size"] = self.block_bytes.into();
        let head = head.to_string();
        let head = format!("{},\"sha256s\":[", &head[..head.len() - 1]);
        let blank_cell = self.text_of(&self.of_blank_cell());
        let cell_text = |cell| {
            progress.check()?;
            let hashes = self.of_cell(cell)?.unwrap_or_default();
            let mut text =
                if is_blank(&hashes) { blank_cell.clone() } else { self.text_of(&hashes) };
            if cell + 1 == self.cell_count {
                text.pop();
                text.extend(b"]}");
            }
            Ok(text)
        };
        let pieces = || {
            [Ok(head.clone().into_bytes())].into_iter().chain((0..self.cell_count).map(&cell_text))
        };
        let outcome =
            stored.objects.put(&stored.hashes_name(), &|| Box::new(Pieces::new(pieces())));
        progress.check().and(outcome)
    }

    pub(super) fn of_blank_cell(&self) -> Vec<Hash> {
        vec![BLANK; self.blocks_in_cell() as usize]
    }

    /// Returns `None` for a cell beyond the volume's end
    pub(super) fn of_cell(&self, cell: u64) -> Result<Option<Vec<Hash>>> {
        if cell >= self.cell_count {
            return Ok(None);
        }
        let mut hashes = self.of_blank_cell();
        self.file.read_exact_at(
            hashes.as_flattened_mut(),
            self.position(cell * self.blocks_in_cell()),
        )?;
        Ok(Some(hashes))
    }

    /// Hashes a cell's bytes, and keeps and returns the hashes
    pub(super) fn record(&self, cell: u64, bytes: &[u8]) -> Result<Vec<Hash>> {
        let mut hashes = self.of_blank_cell();
        for (hash, block) in hashes.iter_mut().zip(bytes.chunks(self.block_bytes as usize)) {
            if !is_zeros(block) {
                hash.copy_from_slice(digest(&SHA256, block).as_ref());
            }
        }
        if !is_blank(&hashes) {
            self.file
                .write_all_at(hashes.as_flattened(), self.position(cell * self.blocks_in_cell()))?;
        }
        Ok(hashes)
    }

    fn blocks_in_cell(&self) -> u64 {
        CELL_BYTES / self.block_bytes
    }

    fn position(&self, block: u64) -> u64 {
        block * size_of::<Hash>() as u64
    }

    /// Returns them as JSON strings, each with a comma after it
    fn text_of(&self, hashes: &[Hash]) -> Vec<u8> {
        let text =
            |hash: &Hash| if *hash == BLANK { self.blank_text.clone() } else { hex::encode(hash) };
        hashes.iter().map(|hash| format!("\"{}\",", text(hash))).collect::<String>().into()
    }
}

pub(super) fn is_blank(hashes: &[Hash]) -> bool {
    is_zeros(hashes.as_flattened())
}

/// Fills [`Hashes`] while the JSON is parsed. It visits both the whole object and its list.
struct Reading {
    hashes: Hashes,
    block_bytes: Option<u64>,
    block_count: u64,
    /// Of the scratch file, which is no fault of the backup's
    failure: Option<Error>,
}

impl<'de> DeserializeSeed<'de> for &mut Reading {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Reading {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of hashes")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "chunk_size" => self.block_bytes = Some(map.next_value()?),
                "sha256s" => map.next_value_seed(&mut *self)?,
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while let Some(text) = list.next_element::<String>()? {
            if text != self.hashes.blank_text {
                let mut hash = BLANK;
                hex::decode_to_slice(text, &mut hash).map_err(de::Error::custom)?;
                let written =
                    self.hashes.file.write_all_at(&hash, self.hashes.position(self.block_count));
                written.map_err(|error| de::Error::custom(self.failure.insert(error.into())))?;
            }
            self.block_count += 1;
        }
        Ok(())
    }
}
