//! Members that have names, and members that move.

use std::net::SocketAddr;
use std::time::Duration;

use super::runtime::NOBODY;
use super::{World, member_address, socket_of};
use crate::{Address, Hindrance, MemberAddress, MemberList};

const SEEDS: std::ops::Range<u64> = 0..3;

fn named(number: u16) -> MemberAddress {
    format!("{number}=node-{number}.example.com:25672").parse().unwrap()
}

fn elsewhere(number: u16) -> SocketAddr {
    ([198, 51, 100, number as u8], 25672).into()
}

impl World {
    fn set_name(&self, address: Address, sockets: &[SocketAddr]) {
        self.machines.network.names.lock().unwrap().insert(address, sockets.into());
    }

    fn with_names(seed: u64) -> Self {
        let mut world = Self::new(seed, 3);
        world.member_list = (1..=3).map(named).collect();
        (1..=3).for_each(|number| world.set_name(named(number).address, &[socket_of(number)]));
        world
    }

    /// Stops a machine and gives it `socket`. Nobody has its first socket any more, unless one has taken it
    fn move_machine(&self, number: u16, socket: SocketAddr) {
        self.machines.kill(number);
        let mut machines = self.machines.network.machines.lock().unwrap();
        machines.entry(socket_of(number)).or_insert(NOBODY);
        machines.insert(socket, number);
    }

    /// Changes the list with which nodes are started from now on
    fn relist(&mut self, member: MemberAddress) {
        let others = self.member_list.without(member.number);
        self.member_list = others.iter().copied().chain([member]).collect();
    }

    fn move_member(&mut self, number: u16, socket: SocketAddr) {
        self.move_machine(number, socket);
        self.relist(MemberAddress::new(number, socket.into()));
    }

    #[track_caller]
    fn assert_kept_by_all(&self) {
        for number in 1..=3 {
            self.assert_kept_by(number);
            self.restore();
        }
        assert_eq!(*self.machines.exits.lock().unwrap(), Default::default());
    }
}

#[test]
fn a_name_that_does_not_resolve_is_tried_until_it_does() {
    let world = World::with_names(0);
    world.machines.network.names.lock().unwrap().clear();
    (1..=3).for_each(|number| world.start(number));
    world.pass(10_000);
    let absent = world.member_list.without(1);
    let hindrance = world.machines.node(1).unwrap().hindrance();
    assert_eq!(hindrance, Some(Hindrance::TooFewToFound { absent }));

    (1..=3).for_each(|number| world.set_name(named(number).address, &[socket_of(number)]));
    world.restore();
}

#[test]
fn a_name_is_resolved_anew_when_its_node_comes_back() {
    for seed in SEEDS {
        let world = World::with_names(seed);
        world.restore();
        world.keep_message(1);
        for number in 1..=3 {
            world.move_machine(number, elsewhere(number));
            world.set_name(named(number).address, &[elsewhere(number)]);
            world.restore();
        }
        world.assert_kept_by_all();
    }
}

#[test]
fn of_a_names_sockets_the_one_with_the_right_node_is_found() {
    let world = World::with_names(0);
    // Nothing comes back from machine 7, machine 6 is off, and the third socket is another member's.
    world.machines.isolate(7);
    for number in 1..=3 {
        world.set_name(named(number).address, &[7, 6, number % 3 + 1, number].map(socket_of));
        world.start(number);
    }
    world.wait_until("the cluster is whole", || world.machines.is_whole(&world.member_list));

    let leader = world.leader().member_address.number;
    world.machines.kill(leader);
    assert!(world.wait_for_leader_but(leader) < Duration::from_millis(500));
}

#[test]
fn a_failover_needs_no_name_service() {
    let world = World::with_names(0);
    world.restore();
    world.machines.network.names.lock().unwrap().clear();
    let leader = world.leader().member_address.number;
    world.machines.kill(leader);
    assert!(world.wait_for_leader_but(leader) < Duration::from_millis(500));
}

#[test]
fn a_node_comes_back_at_a_new_address_while_the_others_keep_their_list() {
    for seed in SEEDS {
        let mut world = World::formed(seed, 3);
        let (old_list, number) = (world.member_list.clone(), seed as u16 + 1);
        world.keep_message(1);
        world.move_member(number, elsewhere(number));
        world.restore();

        // The others have stored where it is.
        (1..=3).for_each(|other| world.machines.cut_power(other));
        for other in old_list.without(number).iter() {
            world.runtime.run_until(async { world.machines.start(other.number, old_list.clone()) });
        }
        world.restore();
        world.assert_kept_by_all();
    }
}

#[test]
fn a_node_at_a_new_address_makes_a_majority_with_one_that_knows_only_the_old() {
    let mut world = World::with_message();
    world.restore();
    world.machines.kill(1);
    world.move_member(2, elsewhere(2));
    world.pass(5000);
    world.start(2);
    world.assert_kept_by(world.leader().member_address.number);
}

#[test]
fn all_nodes_come_back_at_new_addresses_or_at_each_others() {
    for seed in SEEDS {
        for place in [elsewhere, |number| socket_of(number % 3 + 1)] {
            let mut world = World::formed(seed, 3);
            world.keep_message(1);
            (1..=3).for_each(|number| world.move_member(number, place(number)));
            world.restore();
            world.assert_kept_by_all();
        }
    }
}

#[test]
fn the_members_go_from_addresses_to_names_one_at_a_time() {
    let mut world = World::with_message();
    let names: MemberList = (1..=3).map(named).collect();
    (1..=3).for_each(|number| world.set_name(named(number).address, &[socket_of(number)]));
    for number in 1..=3 {
        world.machines.kill(number);
        world.runtime.run_until(async { world.machines.start(number, names.clone()) });
        world.relist(named(number));
        world.restore();
    }
    world.assert_kept_by_all();
}

#[test]
fn a_stranger_at_a_members_old_address_is_refused_and_gets_nothing() {
    let mut world = World::with_message();
    world.restore();
    // A cluster of its own, with the same secret, number and address.
    let alone: MemberList = [member_address(3)].into_iter().collect();
    world.machines.kill(3);
    world.runtime.run_until(async { world.machines.start_as(4, member_address(3), alone) });
    world.wait_until("it serves", || world.machines.node(4).unwrap().has_leader());
    world.move_member(3, elsewhere(3));
    world.machines.network.machines.lock().unwrap().insert(socket_of(3), 4);

    // It does not make up a majority.
    world.machines.kill(2);
    world.pass(10_000);
    let missing = [2, 3].map(member_address).into_iter().collect();
    let hindrance = world.runtime.run_until(async { world.machines.node(1).unwrap().hindrance() });
    assert_eq!(hindrance, Some(Hindrance::NoMajority { missing }));
    assert!(world.connect(4).unwrap().count("q").is_none());

    // Nor does it stop the member that has left that address.
    world.start(3);
    world.wait_until("two of three serve", || world.machines.node(3).unwrap().has_leader());
    world.machines.kill(4);
    world.restore();
    world.assert_kept_by_all();
}

#[test]
fn a_copy_of_a_running_nodes_folder_is_refused_at_another_address() {
    let world = World::with_message();
    world.restore();
    world.machines.kill(3);
    let disk = world.machines.disk(3);
    world.machines.disks.lock().unwrap().extend([3, 4].map(|number| (number, disk.cut_power())));
    world.restore();

    let copy = MemberAddress { number: 3, ..member_address(4) };
    let list = [member_address(1), member_address(2), copy].into_iter().collect();
    world.runtime.run_until(async { world.machines.start_as(4, copy, list) });
    assert!(world.exit_of(4).contains("is in use at 192.0.2.1:3 too"));
    world.restore();
    world.assert_kept_by_all();
}
