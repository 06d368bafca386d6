//! What files take on a disk when they share blocks.

use std::ops::Range;
use std::path::PathBuf;

/// Counts each block once. What cannot be mapped counts for nothing, so the answer errs low.
pub(super) fn distinct_bytes(files: impl Iterator<Item = PathBuf>) -> u64 {
    let maps = files.filter_map(|file| fiemap::fiemap(file).ok());
    let extents = maps.flat_map(|map| map.map_while(Result::ok));
    union_length(extents.map(|it| it.fe_physical..it.fe_physical + it.fe_length).collect())
}

fn union_length(mut ranges: Vec<Range<u64>>) -> u64 {
    ranges.sort_unstable_by_key(|range| range.start);
    let (mut length, mut counted_to) = (0, 0);
    for range in ranges {
        length += range.end.saturating_sub(range.start.max(counted_to));
        counted_to = range.end.max(counted_to);
    }
    length
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use super::*;

    #[test]
    fn overlaps_count_once() {
        assert_eq!(union_length(vec![20..30, 0..10, 2..4, 5..12, 20..30, 30..31]), 23);
    }

    #[test]
    fn blocks_that_files_share_count_once() {
        const FILE_BYTES: u64 = 1 << 16;
        let folder = tempfile::tempdir().unwrap();
        let files = ["first", "second", "shared", "gone"].map(|name| folder.path().join(name));
        for file in &files[..2] {
            fs::write(file, Vec::from_iter((0..FILE_BYTES).map(|_| fastrand::u8(..)))).unwrap();
            File::open(file).unwrap().sync_all().unwrap();
        }
        // It has the same extents, as a reflink would, and needs no special file system.
        fs::hard_link(&files[0], &files[2]).unwrap();

        let can_map = fiemap::fiemap(&files[0]).unwrap().next().is_some_and(|it| it.is_ok());
        assert_eq!(distinct_bytes(files.into_iter()), if can_map { 2 * FILE_BYTES } else { 0 });
    }
}
