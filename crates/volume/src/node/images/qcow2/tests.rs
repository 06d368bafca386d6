use std::fs::File;
use std::io::Write;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Layout, Reader};
use crate::driver::{self, Blocks, Error, Progress, Result};

const CLUSTER: u64 = 1 << 16;
/// So that there are several L2 tables, and one that is missing
const DISK_BYTES: u64 = 3 << 29;
/// In the file of a disk that has data in its first cluster alone
const L2_OFFSET: u64 = 4 * CLUSTER;

fn blank_disk() -> File {
    let disk = tempfile::tempfile().unwrap();
    disk.set_len(DISK_BYTES).unwrap();
    disk
}

fn image_of(writes: &[(u64, Vec<u8>)]) -> File {
    let (disk, mut image) = (blank_disk(), tempfile::tempfile().unwrap());
    writes.iter().for_each(|(offset, bytes)| disk.write_at(bytes, *offset).unwrap());
    let layout = Layout::of(&disk, &Progress::default()).unwrap();
    layout.pieces(&disk).for_each(|piece| image.write_all(&piece.unwrap()).unwrap());
    assert_eq!(image.size_bytes().unwrap(), layout.file_bytes());
    image
}

fn small_image() -> File {
    image_of(&[(0, b"boot".to_vec())])
}

fn unpack(image: File) -> Result<File> {
    let disk = blank_disk();
    driver::copy(&Reader::open(image)?, &disk, &Progress::default()).map(|()| disk)
}

fn bytes_at(disk: &File, offset: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![1; length];
    disk.read_at(&mut bytes, offset).unwrap();
    bytes
}

#[test]
fn what_is_written_is_read_back_and_holes_take_no_room() {
    let writes = [(5, vec![1; 70_000]), (9 * CLUSTER, vec![0; 9]), (DISK_BYTES - 3, vec![2; 3])];
    let image = image_of(&writes);
    assert_eq!(image.size_bytes().unwrap(), (4 + 2 + 3) * CLUSTER);
    let disk = unpack(image).unwrap();
    for (offset, bytes) in &writes {
        assert_eq!(bytes_at(&disk, offset - 1, bytes.len() + 1), [&[0], &bytes[..]].concat());
    }
}

/// Unpacks an image whose first cluster is compressed. `kind` is 0 for zlib, and 1 for zstd.
fn unpack_compressed(kind: u8, packed: &[u8]) -> Result<File> {
    let (image, offset) = (small_image(), 6 * CLUSTER + 7);
    let entry = (1 << 62) | ((packed.len() as u64).div_ceil(512) << 54) | offset;
    image.write_at(&entry.to_be_bytes(), L2_OFFSET).unwrap();
    image.write_at(packed, offset).unwrap();
    image.write_at(&[kind << 3], 79).unwrap();
    image.write_at(&[kind], 104).unwrap();
    unpack(image)
}

#[test]
fn compressed_cluster_is_read_and_a_damaged_one_is_refused() {
    let plain = b"0123456789abcdef".repeat(CLUSTER as usize / 16);
    let mut deflate = flate2::write::DeflateEncoder::new(Vec::new(), Default::default());
    deflate.write_all(&plain).unwrap();
    let zstd = zstd::bulk::compress(&plain, 1).unwrap();
    for (kind, packed) in [(0, deflate.finish().unwrap()), (1, zstd)] {
        assert!(bytes_at(&unpack_compressed(kind, &packed).unwrap(), 0, plain.len()) == plain);
        let damaged = unpack_compressed(kind, &packed[..packed.len() / 2]);
        assert!(matches!(damaged, Err(Error::Refused(_))));
    }
}

#[test]
fn zstd_cluster_that_asks_for_a_large_window_is_refused() {
    // RFC 8878: a frame with a window of 2^bits bytes, and one last block that repeats the byte 7.
    let block = ((CLUSTER << 3) | 0b011).to_le_bytes();
    let frame =
        |bits: u8| [&[0x28, 0xb5, 0x2f, 0xfd, 0, (bits - 10) << 3], &block[..3], &[7]].concat();
    assert_eq!(bytes_at(&unpack_compressed(1, &frame(17)).unwrap(), CLUSTER - 1, 2), [7, 0]);
    assert!(matches!(unpack_compressed(1, &frame(18)), Err(Error::Refused(_))));
}

#[test]
fn image_that_is_not_whole_in_itself_is_refused_with_the_reason() {
    for (offset, byte, reason) in [
        (0, b'X', "another format"),
        (7, 1, "version"),
        (15, 200, "backing file"),
        (23, 40, "cluster size"),
        (24, 1, "L1 table"),
        (35, 2, "encrypted"),
        (41, 1, "past its own end"),
        (79, 2, "corrupt"),
        (79, 4, "data file"),
        (79, 16, "feature"),
        (72, 128, "feature"),
        (L2_OFFSET + 3, 1, "no cluster"),
        (L2_OFFSET + 6, 2, "no cluster"),
    ] {
        let image = small_image();
        image.write_at(&[byte], offset).unwrap();
        let Err(Error::Refused(refusal)) = unpack(image) else { panic!("{reason} was taken") };
        assert!(refusal.contains(reason), "{refusal}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn damaged_image_is_read_or_refused(
        changes in vec((prop_oneof![4..112_u64, CLUSTER..CLUSTER + 24, L2_OFFSET..L2_OFFSET + 16], any::<u8>()), 1..4),
    ) {
        let image = small_image();
        changes.iter().for_each(|&(offset, byte)| image.write_at(&[byte], offset).unwrap());
        let outcome = Reader::open(image).and_then(|reader| match reader.next_data(0)? {
            Some(data) => reader.read_at(&mut vec![0; (data.end - data.start).min(4 * CLUSTER) as usize], data.start),
            None => Ok(()),
        });
        prop_assert!(matches!(outcome, Ok(()) | Err(Error::Refused(_))));
    }
}
