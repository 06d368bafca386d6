use arneb_testing::{Client, Letter, Login};

use super::Cluster;
use crate::harness::eventually;

#[test]
fn clients_the_api_and_the_console_work_through_any_node() {
    let cluster = Cluster::formed();
    let (leader, follower) = (cluster.leader(), cluster.follower());
    cluster.ctl(follower, "add_user nova secret");
    cluster.ctl(follower, "set_permissions nova .* .* .*");
    let nova = Login { user: "nova", password: "secret", ..Login::default() };
    let mut consumer = Client::connect_as(cluster.amqp(follower), nova).unwrap();
    consumer.queue("q", &[]);
    consumer.consume("q", "c", &[]);

    for number in 1..=3 {
        let (mut publisher, body) = (cluster.client(number), vec![number as u8; 3 << 20]);
        publisher.select_confirms();
        assert!(publisher.publish_confirmed(Letter::to("q", &body)));
        assert!(consumer.delivery().body == body);

        let nodes = cluster.api(number, "nodes");
        let leaders = nodes.as_array().unwrap().iter().filter(|node| node["leader"] == true);
        assert_eq!(Vec::from_iter(leaders.map(|node| &node["number"])), [leader]);
        assert_eq!(cluster.api(number, "overview")["node"], nodes[usize::from(number) - 1]["name"]);
        assert!(cluster.get(number, "/").1.contains("<title>"));
        assert_eq!(cluster.get(number, "/health").0, 200);
    }
    let connection = &cluster.api(leader, "connections/username/nova")[0];
    assert_eq!(connection["node"], cluster.api(follower, "overview")["node"]);
    assert!(cluster.ctl(follower, "status").contains(&format!("data-{follower}")));
}

#[test]
fn status_metrics_and_health_show_roles_and_lag() {
    let mut cluster = Cluster::formed();
    let (leader, follower) = (cluster.leader(), cluster.follower());
    let other = 6 - leader - follower;
    let row = |status: &str, number: u16| {
        let row = status.lines().find(|row| row.starts_with(&format!("{number}\t"))).unwrap();
        row.split('\t').skip(3).map(String::from).collect::<Vec<_>>()
    };
    assert_eq!(cluster.get(other, "/api/health/checks/node-is-quorum-critical").0, 200);
    cluster.stop(follower);
    cluster.client(other).queue("q", &[]);

    let status = cluster.ctl(other, "cluster_status");
    assert_eq!(row(&status, leader)[..2], ["true", "leader"]);
    assert_eq!(row(&status, follower)[..2], ["false", "follower"]);
    assert!(row(&status, follower)[2].parse::<u64>().unwrap() > 0);
    let (status, verdict) = cluster.get(other, "/api/health/checks/node-is-quorum-critical");
    assert!(status == 503 && verdict.contains("rabbitmq_metadata"), "{verdict}");
    let [leaders, others] = [leader, other].map(|number| cluster.get(number, "/metrics").1);
    assert!(leaders.contains("rabbitmq_queues 1") && others.contains("rabbitmq_queues 0"));
    assert!(
        others.contains("arneb_cluster_is_leader 0")
            && others.contains("arneb_cluster_member_lag_entries{")
    );

    assert!(leaders.contains("rabbitmq_unreachable_cluster_peers_count 1"));

    cluster.client(other).queue("replicated", &[("x-queue-type", "quorum".into())]);
    let queue = cluster.api(other, "queues/%2F/replicated");
    assert_eq!(["members", "online"].map(|it| queue[it].as_array().unwrap().len()), [3, 2]);

    cluster.kill(leader);
    eventually("the last node says that it is of no use", || {
        cluster.get(other, "/health").0 == 503
    });
    let output = cluster.try_ctl(other, "cluster_status");
    assert!(!output.status.success());
    assert_eq!(row(str::from_utf8(&output.stdout).unwrap(), leader)[0], "false");
}

#[test]
fn a_new_leaders_observer_answers_only_for_the_time_that_it_has_led() {
    let mut cluster = Cluster::formed();
    let follower = cluster.follower();
    // A time by the old leader's observer, at which every node was running.
    let call = r#"{"oslo.version": "2.0", "oslo.message": "{\"method\": \"m\", \"_context_request_id\": \"req-1\"}"}"#;
    let mut client = cluster.client(follower);
    client.publish(Letter::to("compute", call));
    client.sync();
    let sent_at = cluster.api(follower, "rpc/requests")[0]["sent_at"].take();

    cluster.client_of_leader(follower);
    let window = cluster.api(follower, "rpc");
    for since in ["since", "failures_since"] {
        assert!(window[since].as_str().unwrap() >= sent_at.as_str().unwrap(), "{window} {sent_at}");
    }
}
