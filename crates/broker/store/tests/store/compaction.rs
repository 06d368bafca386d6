//! Many spools in shared segments, against a map of their records.

use std::collections::BTreeMap;

use arneb_store::{Disk, FRAME_OVERHEAD_BYTES, Segments, SimDisk};

use crate::{SIZES, checkpoint, recover};

/// By spool and offset: each record's number, and how often it is held
type Model = BTreeMap<(u64, u64), (u64, u32)>;

fn record(number: u64) -> Vec<u8> {
    number.to_le_bytes().repeat(1 + (number % 5) as usize)
}

fn end_of(offset: u64, number: u64) -> u64 {
    offset + (FRAME_OVERHEAD_BYTES + record(number).len()) as u64
}

fn append(segments: &mut Segments, spool: u64, end: &mut u64, number: u64, model: &mut Model) {
    segments.append(spool, *end, |frames| frames.push(|out| out.extend(record(number)))).unwrap();
    model.insert((spool, *end), (number, 1));
    *end = end_of(*end, number);
}

fn assert_has(segments: &mut Segments, model: &Model) {
    for (&(spool, offset), &(number, _)) in model {
        let mut found = Vec::new();
        let offsets = offset..end_of(offset, number);
        segments.read(spool, offsets, 0, |_, bytes| found = bytes.to_vec()).unwrap();
        assert_eq!(found, record(number));
    }
}

fn segment_sizes(disk: &SimDisk) -> Vec<u64> {
    let names = disk.list().unwrap().into_iter().filter(|name| name.starts_with("segment"));
    names.map(|name| disk.open(&name).unwrap().size().unwrap()).collect()
}

#[test]
fn what_is_held_can_be_read_through_compactions_checkpoints_and_power_cuts() {
    for seed in 0..10 {
        let (mut rng, mut disk) = (fastrand::Rng::with_seed(seed), SimDisk::new(seed));
        let (mut store, mut ends) = (recover(&disk).0, BTreeMap::new());
        let (mut model, mut checkpointed, mut first_spool) = (Model::new(), Model::new(), 0);
        for number in 0..3000 {
            let segments = &mut store.segments;
            let chosen = rng.choice(model.keys().copied());
            match (rng.u8(..100), chosen) {
                (0..50, _) => {
                    let spool = first_spool + rng.u64(..6);
                    append(segments, spool, ends.entry(spool).or_default(), number, &mut model);
                }
                (50..55, Some(key @ (spool, offset))) => {
                    segments.hold(spool, offset..end_of(offset, model[&key].0));
                    model.entry(key).and_modify(|(_, count)| *count += 1);
                }
                (55..94, Some(key @ (spool, offset))) => {
                    segments.release(spool, offset..end_of(offset, model[&key].0)).unwrap();
                    model.entry(key).and_modify(|(_, count)| *count -= 1);
                    model.retain(|_, (_, count)| *count > 0);
                }
                (94..98, _) => _ = segments.compact().unwrap(),
                (98, _) => {
                    checkpoint(&mut store, 0, &Vec::from_iter(ends.keys().copied()));
                    checkpointed = model.clone();
                }
                _ => {
                    assert_has(segments, &model);
                    (disk, model) = (disk.cut_power(), checkpointed.clone());
                    store = recover(&disk).0;
                    for (&(spool, offset), &(number, count)) in &model {
                        (0..count).for_each(|_| {
                            store.segments.hold(spool, offset..end_of(offset, number))
                        });
                    }
                    first_spool = store.segments.drop_unheld().unwrap();
                    ends.retain(|&spool, _| spool < first_spool);
                    assert_has(&mut store.segments, &model);
                }
            }
            store.segments.check_invariants().unwrap();
        }
    }
}

#[test]
fn segments_stay_within_twice_what_is_held_when_one_record_in_many_outlives_the_rest() {
    let (disk, mut end, mut model) = (SimDisk::new(0), 0, Model::new());
    let mut store = recover(&disk).0;
    (0..10_000).for_each(|number| append(&mut store.segments, 1, &mut end, number, &mut model));
    checkpoint(&mut store, 0, &[1]);
    for ((_, offset), (number, _)) in model.extract_if(.., |_, (number, _)| *number % 100 != 0) {
        store.segments.release(1, offset..end_of(offset, number)).unwrap();
    }
    while store.segments.compact().unwrap() {}
    checkpoint(&mut store, 0, &[1]);
    assert!(segment_sizes(&disk).iter().sum::<u64>() <= 2 * store.segments.live_bytes());
    assert_has(&mut store.segments, &model);
}

#[test]
fn many_small_spools_share_few_segments_and_few_extents() {
    let (disk, mut ends, mut model) = (SimDisk::new(0), [0; 50], Model::new());
    let mut store = recover(&disk).0;
    for (number, spool) in (0..2000).zip((0..50).cycle()) {
        // The smallest records, of which many fit in what is still a small extent.
        append(&mut store.segments, spool, &mut ends[spool as usize], 5 * number, &mut model);
        while store.segments.wasted_bytes() > store.segments.live_bytes() {
            store.segments.compact().unwrap();
        }
    }
    assert!(
        segment_sizes(&disk).len() as u64 <= 2 * store.segments.live_bytes() / SIZES.file_bytes + 2
    );
    assert!(store.segments.index_bytes() < 2000 * 80 / 4, "{}", store.segments.index_bytes());
    assert_has(&mut store.segments, &model);
}

#[test]
fn a_compaction_that_the_disk_refuses_changes_nothing() {
    let (disk, mut end, mut model) = (SimDisk::new(0), 0, Model::new());
    let mut store = recover(&disk).0;
    (0..100).for_each(|number| append(&mut store.segments, 1, &mut end, number, &mut model));
    for ((_, offset), (number, _)) in model.extract_if(.., |_, (number, _)| *number % 2 == 0) {
        store.segments.release(1, offset..end_of(offset, number)).unwrap();
    }
    store.segments.flush().unwrap();
    disk.set_free_bytes(0);
    assert!(store.segments.compact().unwrap_err().is_disk_full());
    assert_eq!(store.segments.unwritten_bytes(), 0);
    store.segments.check_invariants().unwrap();
    assert_has(&mut store.segments, &model);
}

#[test]
fn a_sector_that_cannot_be_read_is_not_copied_as_zeros() {
    let (disk, mut end, mut model) = (SimDisk::new(0), 0, Model::new());
    let mut store = recover(&disk).0;
    (0..2).for_each(|number| append(&mut store.segments, 1, &mut end, number, &mut model));
    store.segments.release(1, 0..end_of(0, 0)).unwrap();
    store.segments.flush().unwrap();
    disk.spoil("segment-0000000001", 0);
    while store.segments.compact().unwrap() {}
    let damage = store.segments.read(1, end_of(0, 0)..end, 0, |_, _| {}).unwrap().damage;
    assert!(damage.unwrap().path.ends_with("segment-0000000001"));
}
