use arneb_store::{Disk, SimDisk};

use crate::{Recovered, alter_entry, checkpoint, disk_with, payload, recover, stage};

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
                    0 => store.checkpointer.replenish().unwrap(),
                    1 => store.checkpointer.shrink().unwrap(),
                    2 if rng.bool() => store.journal.seal().unwrap(),
                    2 => checkpoint(&mut store, staged, &[]),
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
                    let (_, Recovered { numbers, damage, .. }) = recover(&cut.cut_power());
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
            let (_, Recovered { numbers, damage, .. }) = recover(&disk);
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
    assert_eq!(recovered, Recovered { numbers: vec![1], damage: vec![], has_dropped: true });
    stage(&mut store, 2);
    store.journal.commit().unwrap();
    assert_eq!(recover(&disk).1, Recovered::whole(2));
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
    assert_eq!(store.journal.committed_index().0, 1);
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
    let next = store.journal.committed_index().0 + 1;
    stage(&mut store, next);
    store.journal.commit().unwrap();
    let all = Recovered::whole(next);
    assert_eq!(recover(&disk.cut_power()).1, all);
}

/// The name of the file that has the entry `number`, and where its payload begins
fn place_of(disk: &SimDisk, number: u64) -> (String, usize) {
    let (wanted, mut place) = (payload(number), None);
    for name in disk.list().unwrap() {
        disk.alter(&name, |bytes| {
            let at = bytes.windows(wanted.len()).position(|window| window == wanted);
            place = place.take().or(at.map(|at| (name.clone(), at)));
        });
    }
    place.unwrap()
}

/// A disk whose last sync had the entries 2 to `last`
fn disk_with_last_sync(last: u64, is_sealed: bool) -> SimDisk {
    let disk = disk_with(1);
    let (mut store, _) = recover(&disk);
    (2..=last).for_each(|number| stage(&mut store, number));
    store.journal.commit().unwrap();
    if is_sealed {
        store.journal.seal().unwrap();
    }
    disk.cut_power()
}

#[test]
fn any_flipped_bit_in_the_last_sync_is_damage_once_sealed_and_is_reported_before() {
    for (last, is_sealed) in [(2, false), (2, true), (3, false), (3, true)] {
        for offset in -36..8 {
            let disk = disk_with_last_sync(last, is_sealed);
            alter_entry(&disk, 2, offset);
            let (_, Recovered { numbers, damage, has_dropped }) = recover(&disk);
            assert_eq!(numbers[0], 1);
            assert!(!numbers.contains(&2));
            assert_eq!((damage.len(), has_dropped), (is_sealed.into(), !is_sealed), "at {offset}");
        }
    }
}

#[test]
fn what_a_recovery_has_replayed_is_sealed_in_its_turn() {
    let disk = disk_with_last_sync(2, false);
    recover(&disk).0.journal.seal().unwrap();
    alter_entry(&disk, 2, 0);
    assert_eq!(recover(&disk).1.damage.len(), 1);
}

#[test]
fn an_unreadable_sector_in_the_last_sync_is_damage_once_sealed_and_is_reported_before() {
    for is_sealed in [false, true] {
        let disk = disk_with_last_sync(3, is_sealed);
        let (name, at) = place_of(&disk, 2);
        disk.spoil(&name, at);
        let (mut store, Recovered { numbers, damage, has_dropped }) = recover(&disk);
        assert_eq!((numbers, damage.len(), has_dropped), (vec![1], is_sealed.into(), !is_sealed));

        let next = store.journal.committed_index().0 + 1;
        stage(&mut store, next);
        store.journal.commit().unwrap();
        assert_eq!(recover(&disk).1.numbers, [1, next]);
    }
}

#[test]
fn a_dropped_end_stays_dropped_if_the_disk_can_read_it_again() {
    let disk = disk_with_last_sync(3, false);
    let (name, at) = place_of(&disk, 2);
    disk.alter(&name, |bytes| bytes[at] ^= 1);
    assert!(recover(&disk).1.has_dropped);
    disk.alter(&name, |bytes| bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= 1));
    assert_eq!(recover(&disk).1, Recovered::whole(1));
}

#[test]
fn an_unreadable_sector_that_holds_nothing_needed_is_no_damage() {
    let stopped = |is_clean| {
        let disk = disk_with(20);
        let (mut store, _) = recover(&disk);
        store.checkpointer.replenish().unwrap();
        stage(&mut store, 21);
        store.journal.commit().unwrap();
        store.journal.seal().unwrap();
        let (last_file, _) = place_of(&disk, 21);
        disk.alter(&last_file, |bytes| bytes.resize(3 * 4096, 0));
        if is_clean {
            checkpoint(&mut store, 21, &[]);
            store.checkpointer.close().unwrap();
        }
        (disk, last_file)
    };
    let is_journal = |name: &String| name.starts_with("journal");
    let (disk, last_file) = stopped(false);
    let last_spare = disk.list().unwrap().into_iter().rfind(is_journal).unwrap();
    let mut cases =
        vec![(false, last_file, 8192), (false, last_spare, 0), (false, "seal".into(), 0)];
    let after_clean_stop = stopped(true).0.list().unwrap().into_iter().filter(is_journal);
    cases.extend(after_clean_stop.map(|name| (true, name, 0)));
    for (is_clean, name, at) in cases {
        let (disk, _) = stopped(is_clean);
        disk.spoil(&name, at);
        let (mut store, Recovered { numbers, damage, .. }) = recover(&disk);
        assert_eq!((numbers.len(), damage), (21, vec![]), "{name}");

        for number in 22..=60 {
            store.checkpointer.replenish().unwrap();
            stage(&mut store, number);
            store.journal.commit().unwrap();
        }
        assert_eq!(recover(&disk.cut_power()).1, Recovered::whole(60), "{name}");
    }
}

#[test]
fn a_file_whose_first_sector_is_lost_gives_up_its_other_entries() {
    let disk = disk_with(1);
    let (mut store, _) = recover(&disk);
    // With no spare file, the one that is being written grows.
    for number in 2..=30 {
        stage(&mut store, number);
        store.journal.commit().unwrap();
    }
    store.journal.seal().unwrap();
    disk.spoil(&place_of(&disk, 30).0, 0);
    let (_, Recovered { numbers, damage, .. }) = recover(&disk);
    assert!(damage.len() == 1 && numbers.len() > 15 && numbers.ends_with(&[30]), "{numbers:?}");
}

#[test]
fn spare_files_are_filled_with_zeros_only_while_commits_are_small() {
    let writes_for_a_spare = |entry_bytes: usize| {
        let disk = SimDisk::new(0);
        let (mut store, _) = recover(&disk);
        let marks = store.checkpointer.marks();
        // The first file is begun, and then filled.
        for _ in 0..2 {
            store.checkpointer.replenish().unwrap();
            while !marks.is_short_of_files() {
                store.journal.stage(|out| out.extend(vec![1; entry_bytes]));
                store.journal.commit().unwrap();
            }
        }
        let before = disk.written_bytes();
        store.checkpointer.replenish().unwrap();
        assert!(!marks.is_short_of_files());
        disk.written_bytes() - before
    };
    assert!(writes_for_a_spare(1) >= crate::SIZES.file_bytes);
    assert!(writes_for_a_spare(crate::SIZES.file_bytes as usize / 4) < 100);
}
