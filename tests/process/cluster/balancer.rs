//! A load balancer in front of a cluster.

use arneb_testing::Failure;

use super::Cluster;
use crate::harness::Process;
use crate::proxy::{FROM_AFAR, FROM_HERE, connect};

#[test]
fn the_client_that_a_header_names_is_judged_and_listed_through_a_follower() {
    let mut cluster = Cluster::new();
    for (number, host) in cluster.members.clone() {
        let process = Process::spawn(cluster.command(number).arg("--proxy-protocol"));
        process.wait_for_log(" listening ");
        cluster.processes.insert(host, process);
    }
    cluster.restore();
    let follower = cluster.follower();
    let refused = connect(cluster.amqp(follower), FROM_AFAR);
    assert!(matches!(refused, Err(Failure::Closed { code: 403, .. })));

    let _client = connect(cluster.amqp(follower), FROM_HERE).unwrap();
    assert_eq!(cluster.api(follower, "connections")[0]["peer_port"], 40000);
}
