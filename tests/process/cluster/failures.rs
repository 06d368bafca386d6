use arneb_testing::{Declare, Letter};
use rustix::process::Signal;

use super::traffic::Traffic;
use super::{Cluster, HTTP_PORT};

#[test]
fn kills_of_the_leader_and_of_all_lose_nothing_that_was_confirmed() {
    let mut cluster = Cluster::formed();
    let traffic = Traffic::start(&cluster);
    for _ in 0..2 {
        cluster.kill(cluster.leader());
        traffic.wait_for_confirms();
        cluster.restore();
    }
    (1..=3).for_each(|number| cluster.kill(number));
    cluster.restore();
    traffic.wait_for_confirms();
    traffic.assert_kept_by_each(&mut cluster);
}

#[test]
fn a_leader_that_stops_hands_over_and_all_but_exclusive_queues_goes_on() {
    let mut cluster = Cluster::formed();
    let (leader, follower) = (cluster.leader(), cluster.follower());
    cluster.ctl(follower, r#"set_policy short ^q$ {"max-length":5}"#);
    let mut client = cluster.client(follower);
    client.must(Declare { exclusive: true, ..Declare::default() }.queue("own"));
    client.queue("q", &[]);
    client.select_confirms();
    ["acked", "held"]
        .iter()
        .for_each(|body| assert!(client.publish_confirmed(Letter::to("q", body))));
    let acked = client.get("q").unwrap();
    client.ack(acked.tag());
    assert!(!client.get("q").unwrap().is_redelivered());

    let mut process = cluster.take(leader);
    process.signal(Signal::TERM);
    process.wait_for_log("handing the leadership over");
    assert!(process.wait().success());
    assert_eq!(cluster.get(follower, "/api/overview").0, 200);
    assert!(client.event().is_err());

    let mut client = cluster.client(follower);
    assert_eq!(client.count("own"), None);
    assert_eq!(cluster.api(follower, "queues/%2F/q")["policy"], "short");
    let [held] = &client.drain("q")[..] else { panic!("one message is left") };
    assert!(held.text() == "held" && held.is_redelivered());
}

#[test]
fn a_leader_without_a_majority_acknowledges_no_publish_over_http() {
    let cluster = Cluster::formed();
    let leader = cluster.leader();
    cluster.client(leader).queue("q", &[]);
    let url = format!(
        "http://guest:guest@{}/api/exchanges/%2F/amq.default/publish",
        cluster.address(cluster.members[&leader], HTTP_PORT)
    );
    let transient = r#"{"routing_key": "q", "payload": "m"}"#;
    let publish = || ureq::post(&url).content_type("application/json").send(transient);
    assert_eq!(publish().unwrap().status(), 200);

    let followers = cluster.processes.iter().filter(|(host, _)| **host != cluster.members[&leader]);
    followers.for_each(|(_, process)| process.signal(Signal::STOP));
    assert!(matches!(publish(), Err(ureq::Error::StatusCode(503))));
}
