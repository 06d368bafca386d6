use arneb_engine::Clock;
use arneb_engine::simulation::Simulated;
use arneb_store::{Disk, SimDisk};
use arneb_testing::Letter;

use super::super::{SIZES, Sim, config};
use super::Choices;

const QUEUES: [&str; 2] = ["classic", "quorum"];
const MESSAGE_COUNT: usize = 60;

thread_local! {
    static INTACT: SimDisk = intact_disk();
}

fn body(queue: &str, number: usize) -> String {
    format!("{queue} {number} ").repeat(10)
}

/// Has a checkpoint with segments, and journal entries after it that add to them and take from them
fn intact_disk() -> SimDisk {
    let sim = Sim::new(1);
    let mut client = sim.client();
    QUEUES.iter().for_each(|queue| client.queue(queue, &[("x-queue-type", (*queue).into())]));
    client.select_confirms();
    for number in 0..MESSAGE_COUNT {
        if number == MESSAGE_COUNT - 10 {
            sim.wait();
        }
        for queue in QUEUES {
            client.publish_confirmed(Letter::to(queue, &body(queue, number)));
        }
    }
    for queue in QUEUES {
        for requeue in [false, true] {
            let tag = client.get(queue).expect("it was filled").tag();
            client.reject(tag, requeue);
        }
    }
    client.sync();
    sim.disk.cut_power()
}

/// Damages a data folder as `input` says, and starts a broker on it
///
/// # Panics
/// Unless the broker refuses to start, or delivers only what was published, once and in order.
pub fn recover_from_damage(input: &[u8]) {
    let (disk, mut choices) = (INTACT.with(SimDisk::cut_power), Choices(input));
    while choices.are_left() {
        damage(&disk, &mut choices);
    }
    if Simulated::open(&disk.cut_power(), SIZES, config(), Clock::system()).is_err() {
        return;
    }
    let sim = Sim::boot(disk, 0);
    let mut client = sim.client();
    for queue in QUEUES {
        let mut published = (0..MESSAGE_COUNT).map(|number| body(queue, number));
        for delivered in client.count(queue).map_or(Vec::new(), |_| client.drain(queue)) {
            assert!(published.any(|body| body.as_bytes() == delivered.body), "{delivered:?}");
        }
    }
}

fn damage(disk: &SimDisk, choices: &mut Choices<'_>) {
    let names = disk.list().expect("a simulated disk can be listed");
    let Some(name) = names.get(usize::from(choices.byte()) % names.len().max(1)) else { return };
    let kind = choices.byte() % 6;
    if kind == 5 {
        return disk.remove(name).and_then(|()| disk.sync()).expect("the file was listed");
    }
    disk.alter(name, |bytes| {
        let Some(at) = choices.number().checked_rem(bytes.len()) else { return };
        let end = bytes.len().min(at + usize::from(choices.byte()) * 4);
        match kind {
            0 => bytes[at] ^= choices.byte(),
            1 => bytes.truncate(at),
            2 => bytes[at..end].fill(choices.byte()),
            // Whole entries, with good checksums, in the wrong place.
            3 => {
                let to = choices.number() % (bytes.len() - (end - at) + 1);
                bytes.copy_within(at..end, to);
            }
            _ => drop(bytes.splice(at..end, choices.bytes().iter().copied())),
        }
    });
}
