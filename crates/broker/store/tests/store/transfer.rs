use std::collections::BTreeSet;
use std::sync::Arc;

use arneb_store::{Archive, Disk, SimDisk, StoreError};

use crate::{Recovered, alter_entry, checkpoint, disk_with, payload, recover};

#[test]
fn a_power_cut_at_any_write_of_an_import_leaves_the_old_state_or_the_new() {
    // Both folders have a segment 1, each with other records.
    let filled = |count: u64| {
        let disk = disk_with(count);
        let (mut store, _) = recover(&disk);
        let fill = |frames: &mut arneb_store::Frames| frames.push(|out| out.extend(payload(count)));
        store.segments.append(1, 0, fill).unwrap();
        let len = (payload(count).len() + arneb_store::FRAME_OVERHEAD_BYTES) as u64;
        checkpoint(&mut store, count, &[1]);
        (disk, store, len)
    };
    let ((source, _, new_len), (target, store, old_len)) = (filled(9), filled(4));
    target.take_cuts();
    let mut export = Archive::new(Arc::new(source)).export().unwrap();
    let mut import = Archive::new(Arc::new(target.clone())).import().unwrap();
    while let Some((piece, bytes)) = export.next_piece().unwrap() {
        import.write(piece, &bytes).unwrap();
    }
    import
        .finish(arneb_store::JournalIndex(4), store.checkpointer.marks().now(), Vec::new())
        .unwrap();
    let decided = target.cut_power();
    recover(&target);

    let count_in = |disk: &SimDisk| {
        let (mut store, Recovered { numbers, damage, .. }) = recover(disk);
        let (count, mut records) = (numbers.len() as u64, Vec::new());
        let len = if count == 9 { new_len } else { old_len };
        store.segments.read(1, 0..len, 1 << 20, |_, record| records.push(record.to_vec())).unwrap();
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
    checkpoint(&mut store, 1, &[1]);
    disk.alter("segment-0000000001", |bytes| bytes[80] ^= 1);

    let mut export = Archive::new(Arc::new(disk)).export().unwrap();
    export.next_piece().expect("the manifest is whole");
    assert!(matches!(export.next_piece(), Err(StoreError::Damaged(_))));
}

#[test]
fn a_damaged_manifest_is_not_exported() {
    let disk = disk_with(9);
    checkpoint(&mut recover(&disk).0, 9, &[]);
    alter_entry(&disk, 5, 0);
    let mut export = Archive::new(Arc::new(disk)).export().unwrap();
    assert!(matches!(export.next_piece(), Err(StoreError::Damaged(_))));
}
