//! The store on a simulated disk, used to keep a list of numbered entries.

use std::collections::BTreeSet;
use std::sync::Arc;

use arneb_store::{
    Archive, Checkpoint, Damage, Disk, Found, Recovery, SimDisk, Sizes, Store, StoreError,
};

const SIZES: Sizes = Sizes { file_bytes: 4096, reserve_bytes: 4096 };

fn payload(number: u64) -> Vec<u8> {
    number.to_le_bytes().repeat(1 + (number * 37 % 150) as usize)
}

#[derive(Debug, Default, PartialEq)]
struct Recovered {
    numbers: Vec<u64>,
    damage: Vec<Damage>,
}

impl Recovered {
    fn take(&mut self, found: Found<'_>) -> Result<(), StoreError> {
        match found {
            Found::Record(bytes) | Found::Entry { payload: bytes, .. } => {
                let number = u64::from_le_bytes(*bytes.first_chunk().unwrap());
                assert_eq!(bytes, payload(number));
                self.numbers.push(number);
            }
            Found::Damage(damage) => self.damage.push(damage),
        }
        Ok(())
    }
}

fn recover(disk: &SimDisk) -> (Store, Recovered) {
    let (mut recovery, mut recovered) =
        (Recovery::begin(Arc::new(disk.clone())).unwrap(), Recovered::default());
    recovery.read_checkpoint(|found| recovered.take(found)).unwrap();
    recovery.read_journal(|found, _| recovered.take(found)).unwrap();
    (recovery.finish(SIZES).unwrap(), recovered)
}

fn stage(store: &mut Store, number: u64) {
    assert_eq!(store.journal.stage(|out| out.extend(payload(number))), number);
}

fn checkpoint(store: &mut Store, index: u64, lengths: Vec<(u64, u64)>) {
    let (mark, segments) =
        (store.keeper.marks().now(), store.segments.begin_checkpoint(lengths).unwrap());
    let checkpoint = Checkpoint { index, mark, note: Vec::new(), segments };
    store
        .keeper
        .checkpoint(&checkpoint, 1..=index, |number, out| out.extend(payload(number)))
        .unwrap();
    store.segments.end_checkpoint(checkpoint.segments, false).unwrap();
}

/// A disk with the entries `1..=count`, each synced alone, over several journal files
fn disk_with(count: u64) -> SimDisk {
    let disk = SimDisk::new(0);
    let (mut store, _) = recover(&disk);
    for number in 1..=count {
        store.keeper.replenish().unwrap();
        stage(&mut store, number);
        store.journal.commit().unwrap();
    }
    disk
}

fn alter_entry(disk: &SimDisk, number: u64, offset: isize) {
    let wanted = payload(number);
    for name in disk.list().unwrap() {
        disk.alter(&name, |bytes| {
            if let Some(at) = bytes.windows(wanted.len()).position(|window| window == wanted) {
                bytes[at.strict_add_signed(offset)] ^= 0x10;
            }
        });
    }
}

#[test]
fn a_power_cut_at_any_write_leaves_a_prefix_with_all_that_was_committed() {
    for seed in 0..8 {
        let (mut rng, mut disk, mut committed) =
            (fastrand::Rng::with_seed(seed), SimDisk::new(seed), 0);
        // Each life begins on what a cut left of the one before.
        for _life in 0..4 {
            disk.take_cuts();
            let (mut store, recovered) = recover(&disk);
            let mut staged = recovered.numbers.len() as u64;
            let mut last_cut = None;
            for _ in 0..12 {
                let before = committed;
                match rng.u8(..8) {
                    0 => store.keeper.replenish().unwrap(),
                    1 => store.keeper.shrink().unwrap(),
                    2 => checkpoint(&mut store, staged, Vec::new()),
                    choice => {
                        for _ in 0..rng.u8(1..4) {
                            staged += 1;
                            stage(&mut store, staged);
                        }
                        if choice > 3 {
                            store.journal.commit().unwrap();
                            committed = staged;
                        }
                    }
                }
                let cuts = disk
                    .take_cuts()
                    .into_iter()
                    .map(|cut| (cut, before))
                    .chain([(disk.cut_power(), committed)]);
                for (cut, owed) in cuts {
                    let (_, Recovered { numbers, damage }) = recover(&cut.cut_power());
                    assert_eq!(damage, [], "seed {seed}");
                    assert!((owed..=staged).contains(&(numbers.len() as u64)), "seed {seed}");
                    assert!(numbers.iter().copied().eq(1..=numbers.len() as u64), "seed {seed}");
                    last_cut = if last_cut.is_none() || rng.u8(..8) == 0 {
                        Some((cut, owed))
                    } else {
                        last_cut
                    };
                }
            }
            (disk, committed) = last_cut.unwrap();
        }
    }
}

#[test]
fn a_bad_entry_is_damage_if_a_later_one_saw_it_synced() {
    // Its payload, its header, and the salt with which it begins.
    for offset in [3, -10, -36] {
        for lost in 1..20 {
            let disk = disk_with(20);
            alter_entry(&disk, lost, offset);
            let (_, Recovered { numbers, damage }) = recover(&disk);
            assert!(numbers.into_iter().eq((1..=20).filter(|&number| number != lost)));
            assert_eq!(damage.len(), 1);
            assert!(
                damage[0]
                    .to_string()
                    .ends_with(&format!("is damaged: entries {lost} to {lost} are lost"))
            );
        }
    }
}

#[test]
fn a_bad_entry_that_none_saw_synced_is_a_torn_tail_and_never_comes_back() {
    let disk = disk_with(1);
    let (mut store, _) = recover(&disk);
    (2..=4).for_each(|number| stage(&mut store, number));
    store.journal.commit().unwrap();
    alter_entry(&disk, 2, -36);

    let (mut store, recovered) = recover(&disk);
    assert_eq!(recovered, Recovered { numbers: vec![1], damage: vec![] });
    stage(&mut store, 2);
    store.journal.commit().unwrap();
    assert_eq!(recover(&disk).1, Recovered { numbers: vec![1, 2], damage: vec![] });
}

#[test]
fn a_missing_or_blanked_file_is_damage() {
    for name in ["manifest", "journal-0000000001", "journal-0000000003"] {
        let (removed, blanked) = (disk_with(20), disk_with(20));
        removed.remove(name).unwrap();
        blanked.alter(name, |bytes| bytes.fill(0));
        for disk in [removed, blanked] {
            assert!(recover(&disk).1.damage[0].path.ends_with(name), "{name}");
        }
    }
}

#[test]
fn a_failed_sync_is_fatal_and_commits_nothing() {
    let disk = disk_with(1);
    let (mut store, _) = recover(&disk);
    stage(&mut store, 2);
    disk.fail_syncs();
    assert!(store.journal.commit().unwrap_err().is_fatal());
    assert_eq!(store.journal.committed_index(), 1);
}

#[test]
fn a_restart_after_a_failed_sync_relies_on_nothing_that_only_the_cache_holds() {
    let disk = disk_with(1);
    let (mut store, _) = recover(&disk);
    stage(&mut store, 2);
    disk.fail_syncs();
    store.journal.commit().unwrap_err();
    disk.mend_syncs();

    let (mut store, _) = recover(&disk);
    let next = store.journal.committed_index() + 1;
    stage(&mut store, next);
    store.journal.commit().unwrap();
    let all = Recovered { numbers: (1..=next).collect(), damage: vec![] };
    assert_eq!(recover(&disk.cut_power()).1, all);
}

fn read_segment(store: &mut Store, end: u64) -> (Vec<Vec<u8>>, bool) {
    let (mut payloads, mut offset, mut is_damaged) = (Vec::new(), 0, false);
    while offset < end {
        let read = store
            .segments
            .read(7, offset..end, 300, |bytes| payloads.push(bytes.to_vec()))
            .unwrap();
        (offset, is_damaged) = (read.next_offset, is_damaged || read.damage.is_some());
    }
    (payloads, is_damaged)
}

fn append(store: &mut Store, end: &mut u64, number: u64) -> Result<(), StoreError> {
    let offset = *end;
    *end += (arneb_store::FRAME_OVERHEAD_BYTES + payload(number).len()) as u64;
    store.segments.append(7, offset, |frames| frames.push(|out| out.extend(payload(number))))
}

#[test]
fn what_a_full_disk_refuses_is_read_from_memory_and_written_later() {
    let disk = SimDisk::new(0);
    let ((mut store, _), mut end) = (recover(&disk), 0);
    disk.set_free_bytes(1500);
    let outcomes: Vec<_> = (1..=6).map(|number| append(&mut store, &mut end, number)).collect();
    assert!(outcomes[0].is_ok() && outcomes[5].as_ref().is_err_and(StoreError::is_disk_full));
    let all = ((1..=6).map(payload).collect(), false);
    assert_eq!(read_segment(&mut store, end), all);
    assert!(store.segments.begin_checkpoint(vec![(7, end)]).is_err());

    disk.set_free_bytes(1 << 20);
    checkpoint(&mut store, 0, vec![(7, end)]);
    assert_eq!(store.segments.unwritten_bytes(), 0);
    assert_eq!(read_segment(&mut recover(&disk.cut_power()).0, end), all);
}

#[test]
fn any_altered_byte_of_a_segment_costs_one_record() {
    let disk = SimDisk::new(0);
    let ((mut store, _), mut end) = (recover(&disk), 0);
    (1..=4).for_each(|number| append(&mut store, &mut end, number).unwrap());
    for from_end in 1..=end as usize {
        let flip = |bytes: &mut Vec<u8>| *bytes.iter_mut().nth_back(from_end - 1).unwrap() ^= 1;
        disk.alter("segment-0000000007", flip);
        let (payloads, is_damaged) = read_segment(&mut store, end);
        assert!(
            is_damaged
                && payloads.len() == 3
                && payloads.iter().all(|it| (1..=4).any(|n| *it == payload(n)))
        );
        disk.alter("segment-0000000007", flip);
    }
}

#[test]
fn a_segment_outlives_the_checkpoint_that_refers_to_it() {
    let disk = SimDisk::new(0);
    let ((mut store, _), mut end) = (recover(&disk), 0);
    append(&mut store, &mut end, 1).unwrap();
    checkpoint(&mut store, 0, vec![(7, end)]);
    store.segments.discard(7).unwrap();
    assert_eq!(store.segments.dead_bytes(), end);
    assert_eq!(read_segment(&mut recover(&disk.cut_power()).0, end), (vec![payload(1)], false));

    checkpoint(&mut store, 0, Vec::new());
    assert!(disk.list().unwrap().iter().all(|name| !name.starts_with("segment")));
}

#[test]
fn a_power_cut_at_any_write_of_an_import_leaves_the_old_state_or_the_new() {
    // Both folders have a segment 1, each with other records.
    let filled = |count: u64| {
        let disk = disk_with(count);
        let (mut store, _) = recover(&disk);
        let fill = |frames: &mut arneb_store::Frames| frames.push(|out| out.extend(payload(count)));
        store.segments.append(1, 0, fill).unwrap();
        let len = (payload(count).len() + arneb_store::FRAME_OVERHEAD_BYTES) as u64;
        checkpoint(&mut store, count, vec![(1, len)]);
        (disk, store, len)
    };
    let ((source, _, new_len), (target, store, old_len)) = (filled(9), filled(4));
    target.take_cuts();
    let mut export = Archive::new(Arc::new(source)).export().unwrap();
    let mut import = Archive::new(Arc::new(target.clone())).import().unwrap();
    while let Some((piece, bytes)) = export.next_piece().unwrap() {
        import.write(piece, &bytes).unwrap();
    }
    import.finish(4, store.keeper.marks().now(), Vec::new()).unwrap();
    let decided = target.cut_power();
    recover(&target);

    let count_in = |disk: &SimDisk| {
        let (mut store, Recovered { numbers, damage }) = recover(disk);
        let (count, mut records) = (numbers.len() as u64, Vec::new());
        let len = if count == 9 { new_len } else { old_len };
        store.segments.read(1, 0..len, 1 << 20, |record| records.push(record.to_vec())).unwrap();
        assert_eq!((damage, records), (vec![], vec![payload(count)]));
        assert!(disk.list().unwrap().iter().all(|name| !name.starts_with("incoming")));
        count
    };
    let counts: BTreeSet<_> = target.take_cuts().iter().map(count_in).collect();
    assert_eq!((counts, count_in(&decided)), ([4, 9].into(), 9));
}

#[test]
fn a_damaged_segment_is_not_exported() {
    let disk = disk_with(1);
    let (mut store, _) = recover(&disk);
    store.segments.append(1, 0, |frames| frames.push(|out| out.extend([7; 100]))).unwrap();
    checkpoint(&mut store, 1, vec![(1, 100 + arneb_store::FRAME_OVERHEAD_BYTES as u64)]);
    disk.alter("segment-0000000001", |bytes| bytes[80] ^= 1);

    let mut export = Archive::new(Arc::new(disk)).export().unwrap();
    export.next_piece().expect("the manifest is whole");
    assert!(matches!(export.next_piece(), Err(StoreError::Damaged(_))));
}
