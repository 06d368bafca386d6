//! How clusters come about: of one node, from a majority, and by one joining another.

use std::collections::BTreeSet;

use arneb_engine::Repairs;
use arneb_engine::simulation::check_data;
use arneb_testing::Letter;

use super::runtime::NOBODY;
use super::{SIZES, World, member_address, socket_of};
use crate::{Hindrance, JoinError, MemberList};

fn list(numbers: impl IntoIterator<Item = u16>) -> MemberList {
    numbers.into_iter().map(member_address).collect()
}

impl World {
    fn hindrance_of(&self, number: u16) -> Option<Hindrance> {
        self.runtime.run_until(async { self.machines.node(number).unwrap().hindrance() })
    }

    fn start_alone(&self, number: u16) {
        self.runtime.run_until(async { self.machines.start(number, list([number])) });
    }

    #[track_caller]
    pub(super) fn wait_until_served_by(&self, number: u16) {
        let serves = || self.machines.node(number).is_some_and(|node| node.has_leader());
        self.wait_until("the node serves", serves);
    }

    fn restart_empty(&self, numbers: [u16; 2]) {
        numbers.into_iter().for_each(|number| self.machines.wipe(number));
        numbers.into_iter().for_each(|number| self.start(number));
    }

    async fn join(&self, number: u16, other: u16) -> Result<bool, JoinError> {
        let node = self.machines.node(number).unwrap();
        node.join_cluster(&member_address(other).address, || async { Ok(()) }).await
    }

    #[track_caller]
    fn assert_none_founded_by(&self, numbers: [u16; 2]) {
        self.pass(20_000);
        for number in numbers {
            assert!(self.machines.node(number).unwrap().replica.committed().is_none());
        }
    }
}

#[test]
fn a_cluster_of_one_serves_outlives_a_power_cut_and_grows() {
    let mut world = World::formed(0, 1);
    world.keep_message(1);
    world.machines.cut_power(1);
    world.restore();
    world.pass(10_000);
    assert_eq!(world.hindrance_of(1), None);

    for number in [2, 3] {
        world.runtime.run_until(world.leader().add_node(member_address(number))).unwrap();
    }
    world.member_list = list(1..=3);
    world.restore();
    world.assert_kept_by(3);
}

#[test]
fn a_majority_founds_a_cluster_and_the_last_node_joins_it_later() {
    for (seed, [first, second, last]) in [[1, 2, 3], [3, 2, 1], [3, 1, 2]].into_iter().enumerate() {
        let world = World::new(seed as u64, 3);
        world.start(first);
        world.pass(10_000);
        let absent = list([second, last]);
        assert_eq!(world.hindrance_of(first), Some(Hindrance::TooFewToFound { absent }));

        world.start(second);
        world.wait_until_served_by(first);
        world.keep_message(first);
        // The absent node's vote is counted, so one of the two is no majority.
        world.machines.cut_power(second);
        world.pass(5000);
        let missing = list([second, last]);
        assert_eq!(world.hindrance_of(first), Some(Hindrance::NoMajority { missing }));

        world.restore();
        world.assert_kept_by(last);
    }
}

#[test]
fn no_partition_lets_two_clusters_of_one_list_serve() {
    for seed in 0..6 {
        let node_count = if seed % 2 == 0 { 3 } else { 5 };
        let (world, mut served) = (World::new(seed, node_count), BTreeSet::new());
        (1..=node_count).for_each(|number| world.start(number));
        for _ in 0..4 {
            world.machines.heal();
            for _ in 0..fastrand::u16(1..2 * node_count) {
                let [one, other] = [(); 2].map(|()| fastrand::u16(1..=node_count));
                world.machines.cut(one, other);
            }
            for _ in 0..fastrand::u8(1..80) {
                world.pass(100);
                let nodes = (1..=node_count).filter_map(|number| world.machines.node(number));
                served.extend(nodes.filter(|it| it.has_leader()).map(|it| it.cluster_id()));
            }
        }
        world.machines.heal();
        served.insert(world.leader().cluster_id());
        assert_eq!(served.len(), 1, "seed {seed}");
    }
}

#[test]
fn a_founder_that_was_cut_off_at_once_never_serves_beside_the_next() {
    let world = World::new(0, 3);
    (1..=3).for_each(|number| world.start(number));
    let founder = world.machines.node(1).unwrap();
    while founder.replica.committed().is_none() {
        world.pass(1);
    }
    world.machines.isolate(1);
    world.wait_until_served_by(2);
    assert_ne!(founder.cluster_id(), world.leader().cluster_id());

    world.machines.heal();
    assert!(world.exit_of(1).contains("is from another cluster"));
}

#[test]
fn empty_disks_found_nothing_once_they_have_heard_of_the_data() {
    let world = World::with_message();
    world.restart_empty([1, 2]);
    world.pass(1000);
    world.machines.kill(3);
    world.assert_none_founded_by([1, 2]);

    for number in [1, 2] {
        world.machines.cut_power(number);
        world.start(number);
    }
    world.assert_none_founded_by([1, 2]);
    assert_eq!(world.hindrance_of(1), Some(Hindrance::NoData));
}

#[test]
fn empty_disks_wait_for_a_node_that_is_reading_its_data() {
    let world = World::with_message();
    world.machines.kill(3);
    world.machines.network.silent.lock().unwrap().insert(3);
    world.restart_empty([1, 2]);
    world.assert_none_founded_by([1, 2]);
    let address = member_address(3).address.into();
    assert_eq!(world.hindrance_of(1), Some(Hindrance::Unanswered { address }));
}

#[test]
fn empty_disks_wait_for_a_node_that_calls_them_and_that_they_cannot_call() {
    let world = World::with_message();
    let nowhere = (socket_of(3), NOBODY);
    world.machines.network.machines.lock().unwrap().extend([nowhere]);
    world.restart_empty([1, 2]);
    world.assert_none_founded_by([1, 2]);
    let address = member_address(3).address.into();
    assert_eq!(world.hindrance_of(1), Some(Hindrance::DataElsewhere { address }));
}

#[test]
fn a_node_whose_peers_began_anew_while_it_was_off_stops_and_keeps_its_data() {
    let world = World::with_message();
    world.restore();
    world.machines.kill(3);
    world.restart_empty([1, 2]);
    world.wait_until_served_by(1);
    assert!(world.connect(1).unwrap().count("q").is_none());

    world.start(3);
    assert!(world.exit_of(3).contains("is from another cluster"));
    let report = check_data(&world.machines.disk(3), SIZES, Repairs::default()).unwrap();
    assert_eq!(report.message_count, 1);
}

#[test]
fn a_running_node_joins_through_any_member_and_again_with_an_empty_disk() {
    let mut world = World::formed(0, 1);
    world.keep_message(1);
    for number in [2, 3] {
        world.start_alone(number);
        world.wait_until_served_by(number);
        assert!(world.runtime.run_until(world.join(number, number - 1)).unwrap());
        assert_eq!(world.hindrance_of(number), Some(Hindrance::Leaving));
        world.machines.wipe(number);
        world.start_alone(number);
        world.member_list = list(1..=number);
        world.restore();
    }
    assert!(!world.runtime.run_until(world.join(3, 1)).unwrap(), "it is a member already");

    // Its list still has only itself, and yet it founds nothing.
    world.machines.wipe(1);
    world.start_alone(1);
    world.restore();
    world.assert_kept_by(1);
}

#[test]
fn a_node_that_cannot_join_goes_on_as_it_was() {
    let world = World::formed(0, 3);
    world.start_alone(4);
    world.wait_until_served_by(4);
    let join = |number, other| world.runtime.run_until(world.join(number, other)).unwrap_err();
    assert!(matches!(join(1, 4), JoinError::NotAlone(_)));
    assert!(matches!(join(4, 4), JoinError::Itself(_)));
    assert!(matches!(join(4, 5), JoinError::Unreachable { .. }));
    let nowhere = (socket_of(4), NOBODY);
    world.machines.network.machines.lock().unwrap().extend([nowhere]);
    assert!(join(4, 1).to_string().contains("its leader cannot reach this node"));

    assert_eq!(world.machines.node(1).unwrap().known_members(), list(1..=3));
    assert!(world.publisher(4).publish_confirmed(Letter::to("nowhere", "m")));
}

#[test]
fn two_nodes_that_are_told_to_join_each_other_do_not_both_leave() {
    for seed in 0..5 {
        let world = World::new(seed, 2);
        (1..=2).for_each(|number| world.start_alone(number));
        (1..=2).for_each(|number| world.wait_until_served_by(number));
        let both = futures_util::future::join(world.join(1, 2), world.join(2, 1));
        let (one, other) = world.runtime.run_until(both);
        assert!(one.is_err() || other.is_err());
    }
}
