use std::fs;

use arneb_testing::{Client, Letter};
use rustix::process::Signal;

use super::traffic::Traffic;
use super::{Cluster, PEER_PORT, assert_refused, assert_stops, start};
use crate::harness::{arneb, number_of, numbered};

#[test]
fn nodes_are_added_replaced_and_removed_under_load() {
    let mut cluster = Cluster::formed();
    let traffic = Traffic::start(&cluster);

    cluster.ctl(2, &format!("add_node 4 {}", cluster.address(4, PEER_PORT)));
    cluster.members.insert(4, 4);
    cluster.restore();
    traffic.wait_for_confirms();

    cluster.ctl(2, &format!("replace_node 3 {}", cluster.address(5, PEER_PORT)));
    let replaced = cluster.take(3);
    cluster.members.insert(3, 5);
    cluster.restore();
    assert_stops(replaced, "another has taken its number");
    traffic.wait_for_confirms();

    let leader = cluster.leader();
    cluster.ctl(leader, &format!("remove_node {leader}"));
    assert_stops(cluster.take(leader), "has been removed from the cluster");
    cluster.members.remove(&leader);
    cluster.restore();
    traffic.wait_for_confirms();

    let follower = cluster.follower();
    cluster.kill(follower);
    fs::remove_dir_all(cluster.data_dir(cluster.members[&follower])).unwrap();
    cluster.restore();
    traffic.wait_for_confirms();
    traffic.assert_kept_by_each(&mut cluster);
}

#[test]
fn a_single_broker_grows_into_a_cluster_and_a_survivor_becomes_one_again() {
    const COUNT: u64 = 300;
    let assert_backlog = |client: &mut Client| {
        client.consume("backlog", "all", &[]);
        assert!((0..COUNT).all(|number| number_of(&client.delivery().body) == number));
    };
    let mut cluster = Cluster::new();
    let mut single = start(cluster.alone(2).args(["--backlog-memory", "64KiB"]));
    let mut client = cluster.client(2);
    client.queue("backlog", &[]);
    (0..COUNT).for_each(|number| client.publish(Letter::to("backlog", &numbered(number, 10_000))));
    client.sync();
    single.stop_with(Signal::KILL);

    cluster.restore();
    assert_backlog(&mut cluster.client_of_leader(3));
    let mut client = cluster.client(1);
    client.queue("later", &[]);
    client.select_confirms();
    assert!(client.publish_confirmed(Letter::to("later", "confirmed by the cluster")));
    // Once it has led, it has all that was confirmed before.
    drop(cluster.client_of_leader(1));
    (1..=3).for_each(|number| cluster.kill(number));

    assert_refused(&mut cluster.alone(1), "is that of a cluster's node");
    assert!(
        arneb()
            .args(["check-data", "--detach"])
            .arg(cluster.data_dir(1))
            .status()
            .unwrap()
            .success()
    );
    let _survivor = start(&mut cluster.alone(1));
    assert_eq!(cluster.client(1).drain_texts("later"), ["confirmed by the cluster"]);
    assert_backlog(&mut cluster.client(1));
}
