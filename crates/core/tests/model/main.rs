//! Holds the state machine against models that are too simple to be wrong.

mod delays;
mod driver;
mod limits;
mod policies;
mod queues;
mod routing;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
