use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::backup::Compression;
use crate::backup::folder::Folder;
use crate::driver::testing::Fuse;

const SIZE_BYTES: u64 = 3 * CELL_BYTES;

fn new_disk() -> File {
    let disk = tempfile::tempfile().unwrap();
    disk.set_len(SIZE_BYTES).unwrap();
    disk
}

fn contents(disk: &File) -> Vec<u8> {
    let mut bytes = vec![0; SIZE_BYTES as usize];
    disk.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

fn stored(root: &Path, prefix: &str) -> Stored<'static> {
    let objects = Box::new(Folder::open(root.into(), "", false, 0).unwrap());
    Stored { objects, prefix: prefix.into(), size_bytes: SIZE_BYTES }
}

fn writing<'a>(
    stored: &'a Stored,
    scratch_folder: &'a Path,
    progress: &'a Progress,
) -> Writing<'a> {
    Writing {
        stored,
        label: Label::default(),
        compression: Compression::Zstd,
        scratch_folder,
        progress,
    }
}

fn restore_to(chain: &[Stored], disk: &File, progress: &Progress) -> Result<()> {
    restore(chain, Box::new(disk.try_clone().unwrap()), false, progress).map(drop)
}

/// Returns a folder with the backup `a`, whose second chunk holds data
fn one_backup(compression: Compression) -> (TempDir, File) {
    let (root, disk, progress) = (tempfile::tempdir().unwrap(), new_disk(), Progress::default());
    disk.write_all_at(b"data", CELL_BYTES + 5).unwrap();
    let stored = stored(root.path(), "a");
    Writing { compression, ..writing(&stored, root.path(), &progress) }
        .write(&disk, None, "")
        .unwrap();
    (root, disk)
}

fn refusal(root: &TempDir) -> String {
    match restore_to(&[stored(root.path(), "a")], &new_disk(), &Progress::default()) {
        Err(Error::Refused(reason)) => reason,
        outcome => panic!("{outcome:?}"),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 6, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn chain_that_is_stopped_again_and_again_restores_over_other_bytes(
        rounds in vec(vec((0..SIZE_BYTES, 1..CELL_BYTES * 2, 0..=1_u8), 0..3), 1..4),
        checks in 1..30_usize,
    ) {
        let (root, disk, target) = (tempfile::tempdir().unwrap(), new_disk(), new_disk());
        let mut chain = Vec::new();
        for (round, writes) in (0_u8..).zip(rounds) {
            for (start, length, bit) in writes {
                let bytes = vec![bit * (round + 1); length.min(SIZE_BYTES - start) as usize];
                disk.write_all_at(&bytes, start).unwrap();
            }
            let (stored, fuse) = (stored(root.path(), &format!("r{round}")), Arc::new(Fuse::default()));
            let attempt = |checks| writing(&stored, root.path(), &fuse.allow(checks)).write(&disk, chain.last(), "");
            attempt(checks).or_else(|_| attempt(usize::MAX)).unwrap();
            chain.push(stored);
        }
        (0..SIZE_BYTES).step_by(3 << 20).for_each(|at| target.write_all_at(b"stale", at).unwrap());
        let fuse = Arc::new(Fuse::default());
        let attempt = |checks| restore_to(&chain, &target, &fuse.allow(checks));
        attempt(checks * 4).or_else(|_| attempt(usize::MAX)).unwrap();
        prop_assert!(contents(&target) == contents(&disk));
    }
}

#[test]
fn each_compression_restores_and_keeps_the_holes() {
    for compression in [Compression::None, Compression::Zlib, Compression::Bz2, Compression::Zstd] {
        let ((root, disk), target) = (one_backup(compression), new_disk());
        restore_to(&[stored(root.path(), "a")], &target, &Progress::default()).unwrap();
        assert!(contents(&target) == contents(&disk));
        assert!(target.metadata().unwrap().blocks() * 512 < 1 << 20);
        let is_packed = fs::metadata(root.path().join("a-00002")).unwrap().len() < CELL_BYTES;
        assert_eq!(is_packed, compression != Compression::None);
    }
}

#[test]
fn incremental_stores_only_the_blocks_that_have_changed() {
    let ((root, disk), progress) = (one_backup(Compression::Zstd), Progress::default());
    disk.write_all_at(b"more", CELL_BYTES + (64 << 10)).unwrap();
    let [parent, child] = ["a", "b"].map(|prefix| stored(root.path(), prefix));
    writing(&child, root.path(), &progress).write(&disk, Some(&parent), "").unwrap();
    let entries = manifest::Manifest::read(&child, &progress).unwrap().objects;
    let (ranges, start) =
        (Vec::from_iter(entries.iter().map(|it| it.chunk.range())), CELL_BYTES + (64 << 10));
    assert_eq!(ranges, Vec::from_iter(Some(start..start + (32 << 10))));
}

#[test]
fn chunk_that_is_changed_cut_or_missing_is_named() {
    for compression in [Compression::None, Compression::Zstd] {
        let (root, _) = one_backup(compression);
        for name in ["a-00001", "a-00002", "a_metadata"] {
            let path = root.path().join(name);
            let whole = fs::read(&path).unwrap();
            let mut changed = whole.clone();
            *changed.last_mut().unwrap() ^= 1;
            for bytes in
                [changed, whole[..whole.len() / 2].into(), [&whole[..], b"x"].concat(), Vec::new()]
            {
                fs::write(&path, bytes).unwrap();
                assert!(refusal(&root).contains(&format!("{name} is damaged")));
            }
            fs::remove_file(&path).unwrap();
            assert!(refusal(&root).contains(&format!("{name} is missing")));
            fs::write(&path, whole).unwrap();
        }
    }
}

#[test]
fn manifest_cannot_lead_out_of_its_backup_or_its_volume() {
    let (root, _) = one_backup(Compression::Zstd);
    let path = root.path().join("a_metadata");
    let whole: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let chunk = |offset: u64, length: u64| json!({"offset": offset, "length": length, "compression": "none", "md5": ""});
    for (entry, problem) in [
        (json!({"../b-00003": chunk(2 * CELL_BYTES, 1)}), "not this backup's"),
        (json!({"a-00003/../b": chunk(2 * CELL_BYTES, 1)}), "not this backup's"),
        (json!({"a-00003": chunk(0, 1)}), "overlap"),
        (json!({"a-00003": chunk(2 * CELL_BYTES, u64::MAX)}), "do not fit"),
    ] {
        let mut manifest = whole.clone();
        manifest["objects"][2] = entry;
        fs::write(&path, manifest.to_string()).unwrap();
        assert!(refusal(&root).contains(problem), "{problem}");
    }
    let mut manifest = whole;
    manifest["objects"].as_array_mut().unwrap().pop();
    fs::write(&path, manifest.to_string()).unwrap();
    assert!(refusal(&root).contains("does not list a-00003"));
}
