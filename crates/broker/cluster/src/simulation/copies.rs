//! What a follower holds, and how it comes by it.

use arneb_amqp::{Method, Value};
use arneb_store::Disk;
use arneb_testing::{Client, Declare, Letter};

use super::{Socket, World};

impl World {
    fn fail_over(&self) -> Client<Socket> {
        self.machines.kill(self.leader().member_address.number);
        self.publisher(self.leader().member_address.number)
    }
}

/// Each of `bodies`, padded so that a few of them spill
fn fill(client: &mut Client<Socket>, queue: &str, bodies: impl IntoIterator<Item = u32>) {
    for number in bodies {
        assert!(client.publish_confirmed(Letter::to(queue, &format!("{number:<1000}"))));
    }
}

fn drain(client: &mut Client<Socket>, queue: &str) -> Vec<u32> {
    client.drain(queue).iter().map(|reply| reply.text().trim().parse().unwrap()).collect()
}

#[test]
fn priorities_purges_dead_letters_counts_and_timers_hold_across_a_failover() {
    let world = World::formed(0, 3);
    let mut client = world.publisher(1);
    let dead =
        [("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", "dead".into())];
    client.queue("dead", &[]);
    client.queue("short", &[dead[0], dead[1], ("x-max-length", Value::I32(10))]);
    client.queue("brief", &[dead[0], dead[1], ("x-message-ttl", Value::I32(20_000))]);
    client.queue("ranked", &[("x-max-priority", Value::I32(9))]);
    client.queue("purged", &[]);
    client.queue("counted", &[("x-queue-type", "quorum".into())]);
    client.exchange("later", "x-delayed-message", &[("x-delayed-type", "direct".into())]);
    client.bind("dead", "later", "");

    fill(&mut client, "short", 0..20);
    fill(&mut client, "brief", [20]);
    let delay = [("x-delay", Value::I32(30_000))];
    assert!(client.publish_confirmed(Letter::to("", "21").via("later").with_headers(&delay)));
    for (body, priority) in [("1", 1), ("9", 9), ("5", 5)] {
        assert!(client.publish_confirmed(Letter::to("ranked", body).with_priority(priority)));
    }
    fill(&mut client, "purged", 0..20);
    client.get("purged").unwrap();
    client.must(Method::QueuePurge { queue: "purged", no_wait: false });
    fill(&mut client, "counted", [0]);
    let returned = client.get("counted").unwrap();
    client.reject(returned.tag(), true);
    client.sync();

    let mut client = world.fail_over();
    assert_eq!(drain(&mut client, "short"), Vec::from_iter(10..20));
    assert_eq!(drain(&mut client, "dead"), Vec::from_iter(0..10));
    assert_eq!(drain(&mut client, "ranked"), [9, 5, 1]);
    assert_eq!(drain(&mut client, "purged"), [0], "it was out with a client");
    assert_eq!(client.get("counted").unwrap().header("x-delivery-count"), Some(Value::I64(1)));
    world.pass(30_000);
    assert_eq!(drain(&mut client, "dead"), [20, 21]);
}

#[test]
fn a_follower_keeps_as_much_of_a_stream_as_its_leader() {
    let world = World::formed(0, 3);
    let mut client = world.publisher(1);
    client.queue(
        "s",
        &[("x-queue-type", "stream".into()), ("x-max-length-bytes", Value::I32(20_000))],
    );
    fill(&mut client, "s", 0..400);
    world.pass(15_000);
    (1..=3).for_each(|number| {
        assert!(world.machines.disk(number).used_bytes() < 200_000, "node {number}")
    });
    let count = client.count("s").unwrap();
    assert!(count >= 15 && world.fail_over().count("s").unwrap() >= 15);
}

#[test]
fn a_leader_that_was_away_for_a_while_catches_up_from_the_log() {
    let world = World::formed(0, 3);
    let old = world.leader().member_address.number;
    world.publisher(old).queue("q", &[]);
    world.restore();
    // Three checkpoints' worth.
    fill(&mut world.fail_over(), "q", 0..90);

    world.start(old);
    let engines = world.machines.node(old).unwrap().engines();
    world.restore();
    assert!(!engines.has_changed().unwrap(), "a checkpoint would have replaced its broker");
}

#[test]
fn a_node_with_a_damaged_backlog_stops_and_the_others_deliver_it() {
    let world = World::formed(0, 3);
    let leader = world.leader().member_address.number;
    let mut client = world.publisher(leader);
    client.queue("q", &[]);
    fill(&mut client, "q", 0..30);
    world.pass(3000);
    let disk = world.machines.disk(leader);
    let segment =
        disk.list().unwrap().into_iter().find(|name| name.starts_with("segment")).unwrap();
    disk.alter(&segment, |bytes| bytes[500] ^= 1);

    client.consume("q", "c", &[]);
    assert!(world.exit_of(leader).contains("is damaged"));
    world.machines.wipe(leader);
    world.restore();
    assert_eq!(drain(&mut world.publisher(leader), "q"), Vec::from_iter(0..30));
}

#[test]
fn a_checkpoint_that_breaks_off_gives_its_room_back() {
    let world = World::formed(0, 3);
    let (leader, follower) = (world.leader().member_address.number, world.follower());
    let mut client = world.publisher(leader);
    client.queue("q", &[]);
    fill(&mut client, "q", 0..200);
    world.pass(3000);
    world.machines.wipe(follower);
    world.start(follower);
    let is_receiving = || {
        let names = world.machines.disk(follower).list().unwrap();
        names.iter().any(|name| name.starts_with("incoming"))
    };
    world.wait_until("a checkpoint is on its way", is_receiving);

    world.machines.isolate(follower);
    world.pass(5000);
    assert!(is_receiving(), "it was cut off in the middle");
    world.wait_until("its pieces are gone", || !is_receiving());
    world.restore();
}

#[test]
fn the_end_of_a_reign_voids_no_checkpoint_that_is_arriving() {
    let world = World::formed(0, 3);
    let node = world.leader();
    let turn = node.receiving.try_lock().unwrap();
    let (incoming, engines) = (node.replica.import().unwrap(), node.engines());
    world.machines.isolate(node.member_address.number);
    world.wait_until("the reign has ended", || node.reign.borrow().is_none());
    world.pass(1000);
    incoming.write(None).unwrap();

    drop(turn);
    world.wait_until("the broker is rebuilt", || engines.has_changed().unwrap());
}

#[test]
fn an_auto_delete_queue_whose_consumers_do_not_come_back_after_a_failover_is_deleted() {
    for is_in_checkpoint in [false, true] {
        let world = World::formed(0, 3);
        let mut client = world.publisher(1);
        for (queue, durable) in
            [("left", false), ("back", false), ("unused", false), ("kept", true)]
        {
            client.must(Declare { durable, auto_delete: true, ..Declare::default() }.queue(queue));
        }
        ["left", "back", "kept"].into_iter().for_each(|queue| client.consume(queue, queue, &[]));
        fill(&mut client, "unused", [0]);
        if is_in_checkpoint {
            world.restore();
            for number in 1..=3 {
                world.runtime.run_until(world.machines.node(number).unwrap().replica.checkpoint());
            }
            (1..=3).for_each(|number| world.machines.cut_power(number));
            world.restore();
        }

        let mut client = world.fail_over();
        world.pass(50_000);
        client.consume("back", "back", &[]);
        world.pass(15_000);
        // Asking for a queue that is gone closes the channel, and would end that consumer.
        let mut asker = world.connect(world.leader().member_address.number).unwrap();
        let counts = ["left", "back", "unused", "kept"].map(|queue| asker.count(queue));
        assert_eq!(counts, [None, Some(0), Some(1), Some(0)]);
    }
}

/// Flips a bit wherever `bytes` are on a node's disk, and takes away the seal that would tell
fn damage_unsealed(world: &World, number: u16, bytes: &[u8]) {
    let disk = world.machines.disk(number);
    for name in disk.list().unwrap() {
        disk.alter(&name, |file| {
            file.windows(bytes.len()).position(|it| it == bytes).inspect(|&at| file[at] ^= 1);
        });
    }
    disk.alter("seal", |file| file.fill(0));
}

#[test]
fn a_node_that_may_have_forgotten_an_entry_helps_elect_no_leader_that_lacks_it() {
    let world = World::formed(0, 3);
    let (intact, damaged) = (world.leader().member_address.number, world.follower());
    let absent = 6 - intact - damaged;
    let mut client = world.publisher(intact);
    client.queue("q", &[]);
    world.pass(3000);
    world.machines.kill(absent);
    assert!(client.publish_confirmed(Letter::to("q", "confirmed")));
    [intact, damaged].into_iter().for_each(|number| world.machines.kill(number));
    damage_unsealed(&world, damaged, b"confirmed");

    // The second start finds nothing more to drop, and must still remember the first.
    for _ in 0..2 {
        [damaged, absent].into_iter().for_each(|number| world.start(number));
        world.pass(10_000);
        assert_eq!(world.machines.leader(), None);
        [damaged, absent].into_iter().for_each(|number| world.machines.cut_power(number));
    }
    world.restore();
    assert_eq!(world.leader().member_address.number, intact);

    let node = world.machines.node(damaged).unwrap();
    world.wait_until("the node votes as usual", || !node.replica.is_incomplete());
    assert_eq!(world.fail_over().drain_texts("q"), ["confirmed"]);
}

#[test]
fn a_leader_brings_a_follower_that_dropped_its_last_entry_up_to_date() {
    let world = World::formed(0, 3);
    let (leader, follower) = (world.leader().member_address.number, world.follower());
    let mut client = world.publisher(leader);
    client.queue("q", &[]);
    world.pass(3000);
    assert!(client.publish_confirmed(Letter::to("q", "confirmed")));
    world.pass(20);
    world.machines.kill(follower);
    damage_unsealed(&world, follower, b"confirmed");

    world.start(follower);
    let node = world.machines.node(follower).unwrap();
    assert!(node.replica.is_incomplete());
    world.wait_until("the node votes as usual", || !node.replica.is_incomplete());
    world.runtime.run_until(world.leader().move_leader(follower)).unwrap();
    assert_eq!(world.publisher(follower).drain_texts("q"), ["confirmed"]);
}
