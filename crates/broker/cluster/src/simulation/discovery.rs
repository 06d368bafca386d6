//! Nodes that are given peers, and no list of members.

use std::sync::atomic::Ordering::Relaxed;

use super::World;
use crate::Role;

impl World {
    fn of_peers(seed: u64, node_count: u16) -> Self {
        let world = Self::new(seed, node_count);
        world.machines.discovers.store(true, Relaxed);
        world
    }
}

#[test]
fn the_first_peer_serves_alone_and_the_others_join_it_in_turn() {
    let world = World::of_peers(0, 3);
    for number in [3, 1, 2] {
        world.start(number);
        world.wait_until_served_by(number);
        if number == 3 {
            world.keep_message(3);
        }
    }
    world.restore();
    world.assert_kept_by(2);
}

#[test]
fn peers_make_one_cluster_whenever_they_start() {
    for seed in 0..12 {
        let world = World::of_peers(seed, 2 + seed as u16 % 4);
        let mut numbers = Vec::from_iter(world.member_list.iter().map(|member| member.number));
        fastrand::shuffle(&mut numbers);
        for number in numbers {
            world.start(number);
            // Half of the starts fall near the moment at which the one before founds a cluster.
            world.pass(if fastrand::bool() {
                fastrand::u64(..200)
            } else {
                fastrand::u64(2800..3300)
            });
        }
        world.wait_until("they are one cluster", || world.machines.is_whole(&world.member_list));
    }
}

#[test]
fn a_peer_that_has_lost_its_disk_takes_its_old_place() {
    let world = World::of_peers(0, 3);
    world.restore();
    world.keep_message(1);
    world.machines.wipe(1);
    world.restore();
    world.assert_kept_by(1);
}

#[test]
fn an_emptied_peer_that_began_alone_stops_when_the_others_return() {
    let world = World::of_peers(0, 3);
    world.restore();
    world.keep_message(1);
    (1..=3).for_each(|number| world.machines.kill(number));
    world.machines.wipe(1);
    world.start(1);
    world.wait_until_served_by(1);

    [2, 3].into_iter().for_each(|number| world.start(number));
    world.wait_until("it stops", || world.machines.node(1).is_none());
    assert!(world.machines.exits.lock().unwrap()[&1].contains("serves another cluster"));
    world.machines.wipe(1);
    world.restore();
    world.assert_kept_by(1);
}

#[test]
fn of_two_peers_that_each_began_alone_the_later_stops() {
    let world = World::of_peers(0, 2);
    world.start(1);
    world.wait_until_served_by(1);
    world.keep_message(1);
    world.machines.kill(1);
    world.start(2);
    world.wait_until_served_by(2);

    world.start(1);
    world.wait_until("the later stops", || world.machines.node(2).is_none());
    world.machines.wipe(2);
    world.restore();
    world.assert_kept_by(2);
}

#[test]
fn a_member_leaves_whether_or_not_it_leads() {
    let world = World::of_peers(0, 3);
    world.restore();
    let (leader, follower) = (world.leader().member_address.number, world.follower());
    for number in [follower, leader] {
        world.runtime.run_until(world.machines.node(number).unwrap().leave()).unwrap();
        world.machines.kill(number);
    }
    let last = world.leader();
    assert_eq!(Vec::from_iter(last.nodes().iter().map(|node| node.role)), [Role::Leader]);
}
