use crate::{Disk, StoreError};

const MIB: u64 = 1 << 20;

/// How much of the disk the store uses for itself
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    /// The size of one journal file, and of one segment
    pub file_bytes: u64,
    /// The space that is held back for a checkpoint on a full disk
    pub reserve_bytes: u64,
}

impl Sizes {
    const FILES_PER_CHECKPOINT: usize = 8;
    /// Enough for the traffic that arrives while a checkpoint is written
    pub(crate) const SPARE_FILES_MIN: usize = 2;
    pub(crate) const SPARE_FILES_MAX: usize =
        Self::FILES_PER_CHECKPOINT + 2 * Self::SPARE_FILES_MIN;

    /// Sizes that keep the journal and the reserve well under a quarter of the disk
    pub fn for_disk(disk: &dyn Disk) -> Result<Self, StoreError> {
        let failed = |error| StoreError::Io { action: "measure", path: disk.path().into(), error };
        let total_bytes = disk.space().map_err(failed)?.total_bytes;
        Ok(Self {
            file_bytes: (total_bytes / 128).clamp(MIB / 16, 8 * MIB),
            reserve_bytes: (total_bytes / 16).clamp(MIB / 16, 32 * MIB),
        })
    }

    /// How much is copied or written to a segment in one go
    pub(crate) fn stretch_bytes(self) -> u64 {
        self.file_bytes / 8
    }

    /// Up to so many extents, none is rewritten just to have fewer
    pub(crate) fn loose_extent_count_max(self) -> usize {
        (self.file_bytes / 512) as usize
    }

    /// How much journal should gather before a checkpoint
    pub fn checkpoint_bytes(self) -> u64 {
        self.file_bytes * Self::FILES_PER_CHECKPOINT as u64
    }
}
