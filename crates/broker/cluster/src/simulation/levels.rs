//! Nodes of two releases, of which the later one has a new format level.

use arneb_format::FormatLevel;

use super::World;
use crate::link::{Greeting, Link, Purpose};

const OLD: FormatLevel = FormatLevel::NEWEST;
const NEW: FormatLevel = FormatLevel(OLD.0 + 1);

impl World {
    fn install(&self, number: u16, level: FormatLevel) {
        self.machines.kill(number);
        self.machines.levels.lock().unwrap().insert(number, level);
    }

    /// After time enough for any raise
    fn level(&self) -> FormatLevel {
        self.leader();
        self.pass(1000);
        self.leader().replica.engine().format_level()
    }
}

#[test]
fn releases_roll_in_any_order_and_the_level_rises_with_the_last_node() {
    for (seed, order) in [[1, 2, 3], [3, 1, 2], [2, 3, 1]].into_iter().enumerate() {
        let world = World::formed(seed as u64, 3);
        for number in order {
            assert_eq!(world.level(), OLD);
            world.install(number, NEW);
            // A node that is away may come back with either release.
            assert_eq!(world.level(), OLD);
            world.restore();
        }
        assert_eq!(world.level(), NEW);
    }
}

#[test]
fn a_release_can_be_rolled_back_until_the_last_node_has_it() {
    let world = World::formed(0, 3);
    for (number, level) in [(1, NEW), (2, NEW), (1, OLD), (2, OLD)] {
        world.install(number, level);
        world.restore();
        assert_eq!(world.level(), OLD);
    }
}

#[test]
fn an_empty_node_that_cannot_read_the_level_is_refused_and_harms_nobody() {
    let world = World::new(0, 3);
    (1..=3).for_each(|number| world.install(number, NEW));
    world.restore();
    assert_eq!(world.level(), NEW);
    let number = world.follower();
    world.machines.wipe(number);
    world.install(number, OLD);
    world.start(number);
    assert!(world.exit_of(number).contains(&format!("format level {NEW}, and this release")));
    world.install(number, NEW);
    world.restore();
}

#[test]
fn a_node_of_the_first_release_is_refused_and_harms_nobody() {
    let world = World::formed(0, 3);
    let leader = world.leader();
    let (follower, to) = (world.machines.node(world.follower()).unwrap(), leader.member_address);
    for purpose in [Purpose::Watch, Purpose::Raft(leader.id)] {
        let greeting = Greeting { version: 1, ..follower.greeting(None, purpose) };
        let opening = follower.dialer.open(&to.address, &greeting);
        let error = world.runtime.run_until(opening).err().unwrap();
        assert_eq!(error.kind(), Link::REFUSED);
        assert_eq!(error.to_string(), "it speaks version 2 between nodes, and not 1");
    }
    assert_eq!(world.leader().id, leader.id);
}
