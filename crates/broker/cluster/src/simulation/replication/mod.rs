//! Batches on their way to the followers.

mod delays;
mod slow_disks;

use std::time::Duration;

use arneb_amqp::Value;
use arneb_testing::{Client, Letter};

pub(super) use delays::{lengthen, wait_for_sync};

use super::{Socket, World};

impl World {
    /// With the queue `q`, and the queue `bulk`, which keeps only its last message
    fn with_queues(seed: u64, node_count: u16) -> Self {
        let world = Self::formed(seed, node_count);
        let mut client = world.leaders_publisher();
        client.queue("q", &[]);
        client.queue("bulk", &[("x-max-length", Value::I32(1))]);
        world
    }

    fn leaders_publisher(&self) -> Client<Socket> {
        self.publisher(self.leader().member_address.number)
    }

    /// The number of the leader, and its term
    fn reign(&self) -> (u16, u64) {
        let leader = self.leader();
        let term = leader.reign.borrow().as_ref().unwrap().term;
        (leader.member_address.number, term)
    }

    fn time_confirm(&self, client: &mut Client<Socket>) -> Duration {
        let began = self.now();
        assert!(client.publish_confirmed(Letter::to("q", "m")));
        self.now() - began
    }
}

/// Returns once the broker has read all but the 1 MiB that a socket holds
fn publish_mib(client: &mut Client<Socket>, mib: usize) {
    // Too small to be spilled, so only the log holds the publisher back.
    const BODY: &[u8] = &[0; 3072];
    client.try_publish((0..(mib << 20) / BODY.len()).map(|_| Letter::to("bulk", BODY))).unwrap();
}

#[test]
fn a_confirm_takes_one_round_trip_though_other_batches_are_out() {
    let round_trip = Duration::from_millis(100);
    delays::set_round_trip(round_trip);
    let world = World::with_queues(0, 3);
    let (mut other, mut client) = (world.leaders_publisher(), world.leaders_publisher());
    for _ in 0..5 {
        other.publish(Letter::to("q", "ahead"));
        world.pass(5);
    }
    let took = world.time_confirm(&mut client);
    assert!(round_trip <= took && took < round_trip * 5 / 4, "{took:?}");
}

#[test]
fn a_bulk_publisher_fills_the_links_and_its_neighbour_waits_under_three_round_trips() {
    let round_trip = Duration::from_millis(60);
    delays::set_round_trip(round_trip);
    let world = World::with_queues(0, 3);
    let reign = world.reign();
    let (mut bulk, mut neighbour) = (world.connect(reign.0).unwrap(), world.leaders_publisher());
    publish_mib(&mut bulk, 4);

    let (began, mut waited) = (world.now(), Duration::ZERO);
    for _ in 0..4 {
        publish_mib(&mut bulk, 3);
        waited += world.time_confirm(&mut neighbour);
    }
    let mib_per_second = 12.0 / (world.now() - began).as_secs_f64();
    // The simulated links carry about 13 MiB/s.
    assert!(mib_per_second > 8.0, "only {mib_per_second} MiB/s");
    assert!(waited / 4 < 3 * round_trip, "a confirm takes {:?}", waited / 4);
    assert_eq!(world.reign(), reign, "heartbeats and reports have come through");
}

#[test]
fn no_batch_is_committed_past_one_that_raft_has_refused() {
    for seed in 0..4 {
        let world = World::with_queues(seed, 3);
        let (leader, reign, mut client) =
            (world.leader(), world.reign(), world.leaders_publisher());
        let texts: Vec<_> = (0..30).map(|number| number.to_string()).collect();
        assert!(client.publish_confirmed(Letter::to("q", &texts[0])));
        // Long enough for Raft's lease to run out, and too short to end the reign.
        (1..=3).for_each(|number| world.machines.cut(number, reign.0));
        world.pass(1550);
        let log_bounds = leader.replica.log_bounds();
        for (number, text) in texts.iter().enumerate().skip(1) {
            client.publish(Letter::to("q", text));
            world.pass(7);
            if number == 10 {
                assert_eq!(leader.replica.log_bounds().1, log_bounds.1, "Raft refuses them");
                world.machines.heal();
            }
        }
        while client.try_confirm().unwrap() != (texts.len() as u64, true) {}
        assert_eq!(world.reign(), reign);

        let follower = world.follower();
        world.runtime.run_until(leader.move_leader(follower)).unwrap();
        assert_eq!(world.connect(follower).unwrap().drain_texts("q"), texts);
    }
}
