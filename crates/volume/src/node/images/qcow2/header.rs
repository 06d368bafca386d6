use super::{ENTRY_BYTES, MAGIC, refusal};
use crate::driver::Result;

/// Up to the compression type, and padded
pub(super) const HEADER_BYTES: usize = 112;
/// QEMU's own limits, which also bound the reader's memory
const CLUSTER_BITS: std::ops::RangeInclusive<u32> = 9..=21;
const L1_BYTES_MAX: u64 = 32 << 20;

/// Only the reference counts may be stale, and reading needs none
const DIRTY: u64 = 1;
const CORRUPT: u64 = 1 << 1;
const DATA_FILE: u64 = 1 << 2;
const COMPRESSION_TYPE: u64 = 1 << 3;

#[derive(Clone, Copy)]
pub(super) enum Compression {
    Deflate,
    Zstd,
}

/// The header of an image that is whole in itself
pub(super) struct Header {
    pub(super) cluster_bits: u32,
    pub(super) virtual_bytes: u64,
    pub(super) l1_offset: u64,
    /// As many entries as cover `virtual_bytes`
    pub(super) l1_count: u64,
    pub(super) compression: Compression,
}

impl Header {
    pub(super) fn decode(bytes: &[u8; HEADER_BYTES]) -> Result<Self> {
        let field = |offset: usize, length: usize| {
            bytes[offset..offset + length].iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
        };
        let (version, backing_offset, cluster_bits) =
            (field(4, 4), field(8, 8), field(20, 4) as u32);
        let (virtual_bytes, encryption) = (field(24, 8), field(32, 4));
        let (l1_count_stored, l1_offset) = (field(36, 4), field(40, 8));
        let features = if version == 3 { field(72, 8) } else { 0 };
        let checks = [
            (bytes.starts_with(MAGIC), "its content is of another format"),
            (matches!(version, 2 | 3), "its version is neither 2 nor 3"),
            (backing_offset == 0, "it has a backing file"),
            (features & DATA_FILE == 0, "it has a data file"),
            (features & CORRUPT == 0, "it is marked as corrupt"),
            (
                features & !(DIRTY | COMPRESSION_TYPE) == 0,
                "it needs a feature that is not supported",
            ),
            (encryption == 0, "it is encrypted"),
            (CLUSTER_BITS.contains(&cluster_bits), "its cluster size is out of range"),
        ];
        if let Some((_, problem)) = checks.iter().find(|(holds, _)| !holds) {
            return Err(refusal(problem));
        }
        let compression = match (features & COMPRESSION_TYPE, field(104, 1)) {
            (0, _) => Compression::Deflate,
            (_, 1) => Compression::Zstd,
            _ => return Err(refusal("its compression is unknown")),
        };
        let l1_count = virtual_bytes.div_ceil((1 << (2 * cluster_bits)) / ENTRY_BYTES);
        if l1_count > l1_count_stored || l1_count * ENTRY_BYTES > L1_BYTES_MAX {
            return Err(refusal("its L1 table does not suit its size"));
        }
        Ok(Self { cluster_bits, virtual_bytes, l1_offset, l1_count, compression })
    }

    /// Returns a header of version 3, with 16-bit reference counts and no feature
    pub(super) fn encode(
        &self,
        refcount_table_offset: u64,
        refcount_table_clusters: u64,
    ) -> Vec<u8> {
        let mut bytes = vec![0; HEADER_BYTES];
        bytes[..MAGIC.len()].copy_from_slice(MAGIC);
        for (offset, length, value) in [
            (4, 4, 3),
            (20, 4, self.cluster_bits.into()),
            (24, 8, self.virtual_bytes),
            (36, 4, self.l1_count),
            (40, 8, self.l1_offset),
            (48, 8, refcount_table_offset),
            (56, 4, refcount_table_clusters),
            (96, 4, 4),
            (100, 4, HEADER_BYTES as u64),
        ] {
            bytes[offset..offset + length].copy_from_slice(&value.to_be_bytes()[8 - length..]);
        }
        bytes
    }
}
