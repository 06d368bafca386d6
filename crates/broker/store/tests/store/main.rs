//! The store on a simulated disk, used to keep a list of numbered entries.

mod compaction;
mod journal;
mod segments;
mod transfer;

use std::sync::Arc;

use arneb_store::{
    Checkpoint, Damage, Disk, Found, ManifestWriter, Recovery, SimDisk, Sizes, Store, StoreError,
};

const SIZES: Sizes = Sizes { file_bytes: 4096, reserve_bytes: 4096 };

fn payload(number: u64) -> Vec<u8> {
    number.to_le_bytes().repeat(1 + (number * 37 % 150) as usize)
}

#[derive(Debug, Default, PartialEq)]
struct Recovered {
    numbers: Vec<u64>,
    damage: Vec<Damage>,
    has_dropped: bool,
}

impl Recovered {
    fn whole(count: u64) -> Self {
        Self { numbers: (1..=count).collect(), ..Self::default() }
    }

    fn take(&mut self, found: Found<'_>) -> Result<(), StoreError> {
        match found {
            Found::Record(bytes) | Found::Entry { payload: bytes, .. } => {
                let number = u64::from_le_bytes(*bytes.first_chunk().unwrap());
                assert_eq!(bytes, payload(number));
                self.numbers.push(number);
            }
            Found::Damage(damage) => self.damage.push(damage),
            Found::Dropped(_) => self.has_dropped = true,
        }
        Ok(())
    }
}

fn recover(disk: &SimDisk) -> (Store, Recovered) {
    let (mut recovery, mut recovered) =
        (Recovery::begin(Arc::new(disk.clone()), SIZES).unwrap(), Recovered::default());
    recovery.read_checkpoint(|found| recovered.take(found)).unwrap();
    recovery.read_journal(|found, _| recovered.take(found)).unwrap();
    (recovery.finish().unwrap(), recovered)
}

fn stage(store: &mut Store, number: u64) {
    assert_eq!(store.journal.stage(|out| out.extend(payload(number))).0, number);
}

fn records_up_to(last: u64) -> impl Fn(&mut ManifestWriter) -> Result<(), StoreError> {
    move |manifest| {
        (1..=last).try_for_each(|number| manifest.push(|out| out.extend(payload(number))))
    }
}

fn checkpoint(store: &mut Store, index: u64, spools: &[u64]) {
    let spools = spools.iter().map(|&spool| spool..spool + 1);
    let (mark, segments) =
        (store.checkpointer.marks().now(), store.segments.begin_checkpoint(spools).unwrap());
    let checkpoint =
        Checkpoint { index: arneb_store::JournalIndex(index), mark, note: Vec::new(), segments };
    store.checkpointer.checkpoint(&checkpoint, records_up_to(index)).unwrap();
    store.segments.end_checkpoint(checkpoint.segments, false).unwrap();
}

/// A disk with the entries `1..=count`, each synced alone, over several journal files
fn disk_with(count: u64) -> SimDisk {
    let disk = SimDisk::new(0);
    let (mut store, _) = recover(&disk);
    for number in 1..=count {
        store.checkpointer.replenish().unwrap();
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
