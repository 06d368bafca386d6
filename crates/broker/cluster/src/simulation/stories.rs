use std::sync::Arc;
use std::time::Duration;

use arneb_amqp::Method;
use arneb_testing::{Client, Declare, Failure, Letter};

use super::{Socket, World, member_address};
use crate::ChangeError;

impl World {
    /// With the queue `q`, which holds one confirmed message
    pub(super) fn with_message() -> Self {
        let world = Self::formed(0, 3);
        world.keep_message(world.follower());
        world
    }

    pub(super) fn keep_message(&self, number: u16) {
        let mut client = self.publisher(number);
        client.queue("q", &[]);
        assert!(client.publish_confirmed(Letter::to("q", "kept")));
    }

    pub(super) fn publisher(&self, number: u16) -> Client<Socket> {
        let mut client = self.connect(number).unwrap();
        client.select_confirms();
        client
    }

    pub(super) fn wait_for_leader_but(&self, old: u16) -> Duration {
        self.wait_until("another node leads", || {
            self.machines.leader().is_some_and(|new| new != old)
        })
    }

    pub(super) fn exit_of(&self, number: u16) -> String {
        self.wait_until("the node stops", || {
            self.machines.exits.lock().unwrap().contains_key(&number)
        });
        self.machines.exits.lock().unwrap().remove(&number).unwrap()
    }

    #[track_caller]
    pub(super) fn assert_kept_by(&self, number: u16) {
        self.runtime.run_until(self.leader().move_leader(number)).unwrap();
        assert_eq!(self.connect(number).unwrap().get("q").unwrap().text(), "kept");
    }
}

#[test]
fn a_crash_of_the_leader_is_noticed_at_once_and_a_partition_soon() {
    let world = World::with_message();
    let leader = world.leader().member_address.number;
    world.machines.kill(leader);
    assert!(world.wait_for_leader_but(leader) < Duration::from_millis(500));

    world.restore();
    let leader = world.leader().member_address.number;
    world.machines.isolate(leader);
    assert!(world.wait_for_leader_but(leader) < Duration::from_secs(3));
}

#[test]
fn a_leader_that_returns_from_a_crash_does_not_depose_its_successor() {
    let world = World::with_message();
    let term = || world.leader().reign.borrow().as_ref().unwrap().term;
    for _ in 0..8 {
        let leader = world.leader().member_address.number;
        world.machines.kill(leader);
        world.wait_for_leader_but(leader);
        world.pass(fastrand::u64(500..1500));
        let before = term();
        world.restore();
        world.pass(2000);
        assert_eq!(term(), before);
    }
}

#[test]
fn a_cluster_that_restarts_whole_does_not_wait_for_rafts_timers() {
    for (seed, node_count) in [(0, 1), (1, 3), (2, 3), (3, 5)] {
        let world = World::formed(seed, node_count);
        (1..=node_count).for_each(|number| world.machines.kill(number));
        (1..=node_count).for_each(|number| world.start(number));
        let took = world.wait_until("a node leads", || world.machines.leader().is_some());
        assert!(took < Duration::from_millis(500), "{node_count} nodes took {took:?}");
    }
}

#[test]
fn a_node_that_has_just_restarted_in_a_quiet_cluster_can_take_over() {
    let world = World::with_message();
    let follower = world.follower();
    world.restore();
    world.machines.kill(follower);
    world.restore();
    world.assert_kept_by(follower);
}

#[test]
fn a_leader_in_a_minority_confirms_nothing_and_sends_its_clients_away() {
    for letter in
        [Letter::to("q", "m"), Letter::to("q", "m").transient(), Letter::to("nowhere", "m")]
    {
        let world = World::with_message();
        let leader = world.leader().member_address.number;
        let mut client = world.publisher(leader);
        world.machines.isolate(leader);

        client.publish(letter);
        world.pass(2000);
        assert!(matches!(client.try_confirm(), Err(Failure::Closed { channel: 0, code: 320, .. })));
        assert!(world.connect(leader).is_err());

        world.restore();
        assert_eq!(world.connect(leader).unwrap().drain_texts("q"), ["kept"]);
    }
}

#[test]
fn a_declare_is_answered_only_once_a_majority_has_it_durable_or_not() {
    for declare in [Declare::default().queue("q"), Declare::default().exchange("x", "topic")] {
        let world = World::formed(0, 3);
        let leader = world.leader().member_address.number;
        let mut client = world.connect(leader).unwrap();
        world.machines.isolate(leader);
        assert!(client.call(declare).is_err());
    }
}

#[test]
fn what_a_silent_nodes_client_held_goes_to_another() {
    let world = World::with_message();
    let follower = world.follower();
    let mut holder = world.connect(follower).unwrap();
    holder.get("q").unwrap();
    world.machines.isolate(follower);

    let mut other = world.connect(world.leader().member_address.number).unwrap();
    other.consume("q", "c", &[]);
    assert!(other.delivery().is_redelivered());
    assert!(holder.call(Method::BasicGet { queue: "q", no_ack: false }).is_err());
}

#[test]
fn a_follower_makes_no_remote_client_a_local_one() {
    let world = World::formed(0, 3);
    let refusal = world.connect_from(world.follower(), "198.51.100.7:40000").err().unwrap();
    assert!(matches!(refusal, Failure::Closed { code: 403, .. }), "{refusal}");
}

#[test]
fn an_empty_disk_helps_no_stale_node_to_lead() {
    let world = World::formed(0, 3);
    world.connect(1).unwrap().queue("q", &[]);
    world.restore();
    world.machines.kill(3);
    assert!(world.publisher(1).publish_confirmed(Letter::to("q", "kept")));
    world.machines.kill(1);
    world.machines.wipe(2);

    [2, 3].into_iter().for_each(|number| world.start(number));
    world.pass(20_000);
    assert_eq!(world.machines.leader(), None, "only node 1 has the message");

    world.restore();
    (1..=3).for_each(|number| world.assert_kept_by(number));
}

#[test]
fn members_come_and_go_and_each_has_all() {
    let mut world = World::with_message();
    world.runtime.run_until(world.leader().add_node(member_address(4))).unwrap();
    world.member_list = (1..=4).map(member_address).collect();
    world.restore();
    world.assert_kept_by(4);

    world.runtime.run_until(world.leader().remove_node(4)).unwrap();
    assert!(world.exit_of(4).contains("has been removed"));
    world.start(4);
    assert!(world.exit_of(4).contains("has been removed"));
    world.member_list = (1..=3).map(member_address).collect();
    world.restore();
    world.assert_kept_by(2);
}

#[test]
fn no_removal_leaves_the_cluster_without_a_majority() {
    let world = World::formed(0, 3);
    let (leader, follower) = (world.leader(), world.follower());
    world.machines.kill(follower);
    world.pass(100);

    let refusal = world.runtime.run_until(leader.remove_node(leader.member_address.number));
    assert!(matches!(refusal, Err(ChangeError::NoMajority(_))));
    assert!(matches!(
        world.runtime.run_until(leader.move_leader(follower)),
        Err(ChangeError::NotReady(_))
    ));
    world.runtime.run_until(leader.remove_node(follower)).unwrap();
}

#[test]
fn a_new_list_is_good_after_a_stop_of_all_and_for_a_node_that_was_away() {
    let mut world = World::with_message();
    world.machines.kill(3);
    world.runtime.run_until(world.leader().add_node(member_address(4))).unwrap();
    (1..=2).for_each(|number| world.machines.cut_power(number));

    world.member_list = (1..=4).map(member_address).collect();
    world.start(3);
    world.pass(10_000);
    world.restore();
    world.assert_kept_by(4);
}

#[test]
fn the_broker_of_a_reign_that_has_ended_is_freed() {
    let world = World::with_message();
    let (leader, follower) = (world.leader().member_address.number, world.follower());
    let host = Arc::downgrade(&world.leader().replica.engine().vhosts()[0]);
    let mut clients = [leader, follower].map(|number| world.publisher(number));
    for client in &mut clients {
        (0..20).for_each(|_| assert!(client.publish_confirmed(Letter::to("q", &[0; 1000]))));
    }
    world.machines.isolate(leader);
    // Confirms, a read and deliveries are under way when the reign ends.
    clients[0].publish(Letter::to("q", "unconfirmed"));
    clients[0].consume("q", "c", &[]);

    world.wait_until("the old broker is freed", || host.strong_count() == 0);
}

#[test]
fn a_followers_alarm_blocks_publishers_until_it_clears_or_that_node_stops() {
    for is_stopped in [false, true] {
        let world = World::with_message();
        let (leader, follower) = (world.leader(), world.follower());
        let mut publisher = world.publisher(leader.member_address.number);
        world.machines.disk(follower).set_free_bytes(0);
        world.wait_until("the leader knows", || leader.replica.engine().alarms().disk);
        assert!(!leader.replica.engine().status().alarms.disk, "the alarm is not its own");

        publisher.publish(Letter::to("q", "held back"));
        let blocked = Method::ConnectionBlocked { reason: "low on disk" };
        assert_eq!(publisher.event().unwrap().method(), blocked);
        assert_eq!(world.connect(follower).unwrap().drain_texts("q"), ["kept"]);

        match is_stopped {
            true => world.machines.kill(follower),
            false => world.machines.disk(follower).set_free_bytes(1 << 30),
        }
        assert_eq!(publisher.event().unwrap().method(), Method::ConnectionUnblocked);
        assert_eq!(publisher.try_confirm().unwrap(), (1, true));
    }
}
