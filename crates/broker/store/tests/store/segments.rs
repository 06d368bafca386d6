use arneb_store::{Checkpoint, Disk, Frames, JournalIndex, SimDisk, Store, StoreError};

use crate::{SIZES, checkpoint, payload, records_up_to, recover};

const SPOOL: std::ops::Range<u64> = 7..8;

fn read_spool(store: &mut Store, end: u64) -> (Vec<Vec<u8>>, bool) {
    let (mut payloads, mut offset, mut is_damaged) = (Vec::new(), 0, false);
    while offset < end {
        let read = store
            .segments
            .read(7, offset..end, 300, |_, bytes| payloads.push(bytes.to_vec()))
            .unwrap();
        (offset, is_damaged) = (read.next_offset, is_damaged || read.damage.is_some());
    }
    (payloads, is_damaged)
}

fn append(store: &mut Store, end: &mut u64, number: u64) -> Result<(), StoreError> {
    let offset = *end;
    *end += (arneb_store::FRAME_OVERHEAD_BYTES + payload(number).len()) as u64;
    let fill = |frames: &mut Frames| frames.push(|out| out.extend(payload(number)));
    store.segments.append(7, offset, fill).and_then(|()| store.segments.flush())
}

#[test]
fn what_a_full_disk_refuses_is_read_from_memory_and_written_later() {
    let disk = SimDisk::new(0);
    let ((mut store, _), mut end) = (recover(&disk), 0);
    disk.set_free_bytes(1500);
    let outcomes: Vec<_> = (1..=6).map(|number| append(&mut store, &mut end, number)).collect();
    assert!(outcomes[0].is_ok() && outcomes[5].as_ref().is_err_and(StoreError::is_disk_full));
    let all = ((1..=6).map(payload).collect(), false);
    assert_eq!(read_spool(&mut store, end), all);

    disk.set_free_bytes(1 << 20);
    checkpoint(&mut store, 0, &[7]);
    assert_eq!(store.segments.unwritten_bytes(), 0);
    assert_eq!(read_spool(&mut recover(&disk.cut_power()).0, end), all);
}

#[test]
fn a_checkpoint_writes_what_a_full_disk_has_refused_into_the_reserve() {
    let disk = SimDisk::new(0);
    let ((mut store, _), mut end) = (recover(&disk), 0);
    store.checkpointer.take_reserve(0).unwrap();
    disk.set_free_bytes(0);
    assert!(append(&mut store, &mut end, 1).is_err());
    checkpoint(&mut store, 0, &[7]);
    let all = (vec![payload(1)], false);
    assert_eq!(read_spool(&mut recover(&disk.cut_power()).0, end), all);
    store.segments.flush().unwrap();
}

#[test]
fn a_checkpoint_that_does_not_fit_leaves_the_reserve_to_the_next() {
    let disk = SimDisk::new(0);
    let ((mut store, _), mut end) = (recover(&disk), 0);
    store.checkpointer.take_reserve(0).unwrap();
    disk.set_free_bytes(0);
    (1..=30).for_each(|number| assert!(append(&mut store, &mut end, number).is_err()));
    let (mark, segments) =
        (store.checkpointer.marks().now(), store.segments.begin_checkpoint([SPOOL]).unwrap());
    let large = Checkpoint { index: JournalIndex(0), mark, note: Vec::new(), segments };
    let outcome = store.checkpointer.checkpoint(&large, records_up_to(3));
    assert!(outcome.unwrap_err().is_disk_full());
    assert_eq!(disk.open("reserve").unwrap().size().unwrap(), SIZES.reserve_bytes);

    store.segments.release(7, 0..end).unwrap();
    checkpoint(&mut store, 0, &[]);
}

#[test]
fn any_altered_byte_of_a_segment_costs_one_record() {
    let disk = SimDisk::new(0);
    let ((mut store, _), mut end) = (recover(&disk), 0);
    (1..=4).for_each(|number| append(&mut store, &mut end, number).unwrap());
    for from_end in 1..=end as usize {
        let flip = |bytes: &mut Vec<u8>| *bytes.iter_mut().nth_back(from_end - 1).unwrap() ^= 1;
        disk.alter("segment-0000000001", flip);
        let (payloads, is_damaged) = read_spool(&mut store, end);
        assert!(
            is_damaged
                && payloads.len() == 3
                && payloads.iter().all(|it| (1..=4).any(|n| *it == payload(n)))
        );
        disk.alter("segment-0000000001", flip);
    }
}

#[test]
fn a_segment_outlives_the_checkpoint_that_refers_to_it() {
    let disk = SimDisk::new(0);
    let ((mut store, _), mut end) = (recover(&disk), 0);
    append(&mut store, &mut end, 1).unwrap();
    checkpoint(&mut store, 0, &[7]);
    store.segments.release(7, 0..end).unwrap();
    assert_eq!(store.segments.dead_bytes(), end);
    assert_eq!(read_spool(&mut recover(&disk.cut_power()).0, end), (vec![payload(1)], false));

    checkpoint(&mut store, 0, &[]);
    assert!(disk.list().unwrap().iter().all(|name| !name.starts_with("segment")));
}

#[test]
fn an_unreadable_sector_costs_the_records_in_it_and_holds_up_no_append() {
    let disk = SimDisk::new(0);
    let ((mut store, _), mut end) = (recover(&disk), 0);
    (1..=30).for_each(|number| append(&mut store, &mut end, number).unwrap());
    let last =
        disk.list().unwrap().into_iter().filter(|it| it.starts_with("segment")).max().unwrap();
    disk.spoil("segment-0000000002", 1000);
    disk.spoil(&last, 100);
    append(&mut store, &mut end, 31).unwrap();

    let (payloads, is_damaged) = read_spool(&mut store, end);
    assert!(is_damaged && (12..30).contains(&payloads.len()), "{}", payloads.len());
    assert_eq!((&payloads[0], payloads.last().unwrap()), (&payload(1), &payload(31)));
}

#[test]
fn a_write_that_the_kernel_loses_later_fails_the_checkpoint_however_many_files_are_open() {
    for other_count in [0, 10] {
        let disk = SimDisk::new(0);
        let ((mut store, _), mut end) = (recover(&disk), 0);
        append(&mut store, &mut end, 1).unwrap();
        disk.lose_writes("segment-0000000001");
        for id in 8..8 + other_count {
            _ = store.segments.append(id, 0, |frames| frames.push(|out| out.extend([1; 4096])));
        }
        let segments = store.segments.begin_checkpoint([SPOOL]).unwrap();
        let (mark, note) = (store.checkpointer.marks().now(), Vec::new());
        let checkpoint = Checkpoint { index: Default::default(), mark, note, segments };
        let outcome = store.checkpointer.checkpoint(&checkpoint, records_up_to(0));
        assert!(outcome.unwrap_err().is_fatal());
    }
}
