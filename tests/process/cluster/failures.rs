use arneb_testing::{Client, Declare, Letter};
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
    assert!(client.closing().2.contains("exclusive queues are gone"));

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

#[test]
fn a_followers_client_outlives_a_kill_a_freeze_and_a_handover() {
    let mut cluster = Cluster::formed();
    let home = cluster.follower();
    let mut client = cluster.client(home);
    client.queue("q", &[]);
    client.select_confirms();
    client.consume("q", "c", &[]);
    let round_trip = |client: &mut Client, body: &str| {
        assert!(client.publish_confirmed(Letter::to("q", body)));
        let is_due = |delivery: &arneb_testing::Reply| delivery.text() == body;
        let delivery = std::iter::repeat_with(|| client.delivery()).find(is_due).unwrap();
        client.ack(delivery.tag());
    };
    let lead_elsewhere = |cluster: &mut Cluster| {
        let other = home % 3 + 1;
        drop(cluster.client_of_leader(other));
        other
    };

    let leader = lead_elsewhere(&mut cluster);
    cluster.kill(leader);
    round_trip(&mut client, "after a kill");
    cluster.restore();

    let leader = lead_elsewhere(&mut cluster);
    cluster.processes[&cluster.members[&leader]].signal(Signal::STOP);
    round_trip(&mut client, "during a freeze");
    cluster.processes[&cluster.members[&leader]].signal(Signal::CONT);
    cluster.restore();

    drop(cluster.client_of_leader(home));
    round_trip(&mut client, "on the leader");
    lead_elsewhere(&mut cluster);
    round_trip(&mut client, "after a handover");

    cluster.stop(home);
    let farewell = "CONNECTION_FORCED - broker forced connection closure with reason 'shutdown'";
    assert_eq!(client.closing(), (0, 320, farewell.into()));
}

#[test]
fn a_console_login_outlives_the_leader() {
    let mut cluster = Cluster::formed();
    let api =
        format!("http://{}/api", cluster.address(cluster.members[&cluster.follower()], HTTP_PORT));
    let login = r#"{"username": "guest", "password": "guest"}"#;
    let answer =
        ureq::post(format!("{api}/login")).content_type("application/json").send(login).unwrap();
    let cookie = answer.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap();

    cluster.kill(cluster.leader());
    cluster.leader();
    let whoami = ureq::get(format!("{api}/whoami")).header("x-requested-with", "arneb-console");
    assert_eq!(whoami.header("cookie", cookie).call().unwrap().status(), 200);
}
