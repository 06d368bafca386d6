//! Cuts the power at every write of the first start on data of format 1.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

use arneb_auth::Principal;
use arneb_engine::simulation::Simulated;
use arneb_engine::{Clock, Config, Internals};
use arneb_store::{Disk, SimDisk, Sizes};

const FIXTURES: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../../tests/fixtures/broker-format-1");

fn load(fixture: &str) -> SimDisk {
    let disk = SimDisk::new(0);
    for entry in std::fs::read_dir(format!("{FIXTURES}/{fixture}")).unwrap().map(Result::unwrap) {
        let file = disk.create(entry.file_name().to_str().unwrap()).unwrap();
        file.write(0, &std::fs::read(entry.path()).unwrap()).unwrap();
        file.sync().unwrap();
    }
    disk.sync().unwrap();
    disk
}

/// Long before any of the fixture's deadlines
static NOW: AtomicU64 = AtomicU64::new(0);

fn boot(disk: &SimDisk) -> Simulated {
    let internals = Internals { checks_invariants: true, ..Internals::default() };
    let config = Config { disk_free_bytes_min: 0, internals, ..Config::default() };
    let sizes = Sizes { file_bytes: 32 << 10, reserve_bytes: 64 << 10 };
    let now = || NOW.load(Relaxed);
    Simulated::open(disk, sizes, config, Clock::new(now, now)).unwrap()
}

/// A line for each thing that it holds
fn contents(simulated: &mut Simulated) -> BTreeSet<String> {
    let engine = simulated.engine().clone();
    let mut reading = pin!(async {
        let mut lines =
            BTreeSet::from_iter(engine.directory().snapshot().iter().map(|it| format!("{it:?}")));
        for vhost in engine.vhosts() {
            let mut note =
                |it: &dyn std::fmt::Debug| _ = lines.insert(format!("{} {it:?}", vhost.name()));
            vhost.exchanges().iter().for_each(|it| note(&(&it.spec, it.delayed_count)));
            vhost.bindings().iter().for_each(|it| note(it));
            vhost.policies().iter().for_each(|it| note(it));
            let mut visit = engine.visit(&Principal::Operator, vhost.name()).await.unwrap();
            for queue in vhost.queues() {
                note(&(&queue.spec, queue.ready_count));
                let entries = visit.peek(&queue.spec.name, 0..queue.ready_count).await.unwrap();
                for (place, arneb_engine::Peeked { message, returns, .. }) in
                    entries.iter().enumerate()
                {
                    note(&(&queue.spec.name, place, returns, message.properties(), message.body()));
                }
            }
        }
        lines
    });
    loop {
        if let Poll::Ready(lines) = reading.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return lines;
        }
        simulated.step(1).unwrap();
    }
}

#[test]
fn a_power_cut_at_any_write_of_the_migration_loses_nothing() {
    for fixture in ["killed", "stopped"] {
        let disk = load(fixture);
        let old_manifest_bytes = disk.open("manifest").unwrap().size().unwrap();
        disk.take_cuts();
        let mut simulated = boot(&disk);
        let whole = contents(&mut simulated);
        assert!(whole.len() > 50, "{whole:?}");
        // The first checkpoint is taken after a second.
        NOW.fetch_add(1000, Relaxed);
        while simulated.step(0).unwrap() {}
        assert_ne!(disk.open("manifest").unwrap().size().unwrap(), old_manifest_bytes, "{fixture}");
        for (number, cut) in disk.take_cuts().iter().enumerate() {
            assert!(contents(&mut boot(cut)) == whole, "{fixture}, after write {number}");
        }
    }
}
