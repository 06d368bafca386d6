//! A leader or a follower whose disk falls behind.

use std::time::Duration;

use arneb_format::{Body, RaftIndex};
use arneb_testing::Letter;

use super::delays::set_sync_time;
use super::publish_mib;
use crate::simulation::World;

const SLOW: Duration = Duration::from_millis(200);
const HUNG: Duration = Duration::MAX;

impl World {
    /// Has messages confirmed for `seconds`, and returns the nodes that led, one for each reign
    fn leaders_under_traffic(&self, seconds: u64) -> Vec<u16> {
        let (end, mut reigns) = (self.now() + Duration::from_secs(seconds), Vec::new());
        while self.now() < end {
            reigns.push(self.reign());
            // A handover may cut this short.
            if let Ok(mut client) = self.connect(self.reign().0)
                && client.call(arneb_amqp::Method::ConfirmSelect { no_wait: false }).is_ok()
                && client.try_publish([Letter::to("q", "m")]).is_ok()
            {
                _ = client.try_confirm();
            }
            self.pass(100);
        }
        reigns.dedup();
        reigns.into_iter().map(|(number, _)| number).collect()
    }

    fn log_end(&self, number: u16) -> RaftIndex {
        RaftIndex::after(self.machines.node(number).unwrap().replica.log_bounds().1)
    }

    /// How many MiB of changes a node's log holds in memory, from `index` on
    fn mib_held_from(&self, number: u16, index: RaftIndex) -> usize {
        let replica = self.machines.node(number).unwrap().replica.clone();
        let entries = replica.read_cached(index..RaftIndex::END, u64::MAX).unwrap();
        let sizes = entries.iter().map(|entry| match &entry.body {
            Body::Batch(batch) => batch.changes.len(),
            Body::Other(_) => 0,
        });
        sizes.sum::<usize>() >> 20
    }
}

#[test]
fn a_leader_with_a_slow_or_hung_disk_hands_over_once_and_for_all() {
    for (seed, sync_time) in [SLOW, HUNG].into_iter().enumerate() {
        let world = World::with_queues(seed as u64, 3);
        let old = world.reign().0;
        set_sync_time(old, sync_time);
        let leaders = world.leaders_under_traffic(12);
        assert!(matches!(leaders[..], [first, new] if first == old && new != old), "{leaders:?}");

        set_sync_time(old, Duration::ZERO);
        world.restore();
        assert_eq!(world.reign().0, leaders[1]);
    }
}

#[test]
fn one_write_is_enough_to_find_a_hung_disk_and_is_kept() {
    let world = World::with_queues(0, 3);
    let (old, mut client) = (world.reign().0, world.leaders_publisher());
    set_sync_time(old, HUNG);
    assert!(client.publish_confirmed(Letter::to("q", "kept")));

    let took = world
        .wait_until("another node leads", || world.machines.leader().is_some_and(|it| it != old));
    assert!(took < Duration::from_millis(2500), "{took:?}");
    assert_eq!(world.leaders_publisher().drain_texts("q"), ["kept"]);
}

#[test]
fn a_slow_leader_does_not_hand_over_to_another_slow_node() {
    let world = World::with_queues(0, 5);
    let old = world.reign().0;
    for other in (1..=5).filter(|&number| number != old) {
        [old, other].into_iter().for_each(|number| set_sync_time(number, SLOW));
        let leaders = world.leaders_under_traffic(6);
        assert!(matches!(leaders[..], [_, new] if new != old && new != other), "{leaders:?}");

        [old, other].into_iter().for_each(|number| set_sync_time(number, Duration::ZERO));
        world.restore();
        world.runtime.run_until(world.leader().move_leader(old)).unwrap();
    }
}

#[test]
fn a_slow_leader_stays_while_no_majority_does_better() {
    let world = World::with_queues(0, 3);
    let (leader, follower) = (world.reign().0, world.follower());
    (1..=3).for_each(|number| set_sync_time(number, SLOW));
    set_sync_time(leader, SLOW * 3 / 2);
    assert_eq!(world.leaders_under_traffic(15), [leader], "all are slow");

    (1..=3).filter(|&it| it != leader).for_each(|it| set_sync_time(it, Duration::ZERO));
    world.machines.kill(follower);
    assert_eq!(world.leaders_under_traffic(15), [leader], "it is needed for a majority");
}

#[test]
fn a_short_stall_of_the_leaders_disk_causes_no_handover() {
    let world = World::with_queues(0, 3);
    let leader = world.reign().0;
    for _ in 0..3 {
        set_sync_time(leader, Duration::from_secs(1));
        assert!(world.leaders_publisher().publish_confirmed(Letter::to("q", "m")));
        world.pass(1000);
        set_sync_time(leader, Duration::ZERO);
        assert_eq!(world.leaders_under_traffic(2), [leader]);
    }
}

#[test]
fn what_the_leaders_disk_has_yet_to_sync_holds_a_bulk_publisher_back_and_no_other() {
    let world = World::with_queues(0, 3);
    let leader = world.reign().0;
    let (mut bulk, mut neighbour) = (world.connect(leader).unwrap(), world.leaders_publisher());
    let from = world.log_end(leader);
    set_sync_time(leader, HUNG);
    // The ninth MiB stays in the socket.
    publish_mib(&mut bulk, 9);
    world.pass(300);
    assert_eq!(world.mib_held_from(leader, from), 8);
    assert!(world.time_confirm(&mut neighbour) < Duration::from_millis(50));
}

#[test]
fn a_follower_with_a_hung_disk_holds_little_and_nobody_up() {
    let world = World::with_queues(0, 3);
    let (reign, follower) = (world.reign(), world.follower());
    world.restore();
    let (mut bulk, from) = (world.connect(reign.0).unwrap(), world.log_end(follower));
    set_sync_time(follower, HUNG);
    (0..14 * 8).for_each(|_| bulk.publish(Letter::to("bulk", &[0; 128 << 10])));
    let held_mib = world.mib_held_from(follower, from);
    assert!((1..=8).contains(&held_mib), "it holds {held_mib} MiB");

    set_sync_time(follower, Duration::ZERO);
    world.restore();
    assert_eq!(world.reign(), reign);
}
