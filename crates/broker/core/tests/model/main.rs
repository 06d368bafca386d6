//! Holds the state machine against models that are too simple to be wrong.

mod dead_letters;
mod delays;
mod disk;
mod driver;
mod imports;
mod limits;
mod memory;
mod policies;
mod queues;
mod redeclaring;
mod routing;
mod streams;
mod tracing;
mod transactions;
mod turns;

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// For work that takes about a second, and many minutes if it grows faster than its input
fn must_end(work: impl FnOnce() + Send + 'static) {
    let (done, ended) = mpsc::channel();
    thread::spawn(move || {
        work();
        done.send(())
    });
    ended.recv_timeout(Duration::from_secs(60)).expect("the work should end");
}
