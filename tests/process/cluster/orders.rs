//! What the local administrator can order a node to do, over its control socket and its cluster port.

use std::fs;
use std::net::TcpStream;

use arneb_control::{ConnectError, Endpoint, NODE_PATH, NodeStatus, Order, Phase, Refusal};
use arneb_testing::Letter;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Cluster, PEER_PORT};
use crate::harness::{Process, eventually};

const MAINTENANCE: &str = "CONNECTION_FORCED - Node was put into maintenance mode";

/// The status and the body
fn request(endpoint: &Endpoint, line: &str, body: &str) -> Result<(u16, String), ConnectError> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let head = "host: node\r\nconnection: close\r\ncontent-type: application/json";
        let request =
            format!("{line} HTTP/1.1\r\n{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        let (mut stream, mut answer) = (endpoint.connect().await?, String::new());
        stream.write_all(request.as_bytes()).await.unwrap();
        stream.read_to_string(&mut answer).await.unwrap();
        Ok((answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into()))
    })
}

fn give(endpoint: &Endpoint, order: Order) -> Result<(), String> {
    let order = serde_json::to_string(&order).unwrap();
    match request(endpoint, &format!("POST {NODE_PATH}"), &order).unwrap() {
        (204, _) => Ok(()),
        (_, body) => Err(serde_json::from_str::<Refusal>(&body).unwrap().reason),
    }
}

impl Cluster {
    fn node_name(&self, number: u16) -> String {
        format!("rabbit@{}", self.amqp(number).ip())
    }

    /// As RabbitMQ's tools set a node up: with a name and a secret, and no list of members
    fn start_named(&mut self, number: u16, flags: &[&str]) {
        let mut command = self.alone(self.members[&number]);
        command.args([
            "--node-name",
            &self.node_name(number),
            "--cluster-listen",
            &self.peer(number),
        ]);
        command.arg("--cluster-secret-file").arg(self.folder.path().join("secret"));
        let process = Process::spawn(command.args(flags));
        process.wait_for_log(" ready ");
        self.processes.insert(self.members[&number], process);
    }

    fn socket(&self, number: u16) -> Endpoint {
        Endpoint::Socket(self.data_dir(self.members[&number]))
    }

    fn port(&self, number: u16) -> Endpoint {
        let secret = fs::read_to_string(self.folder.path().join("secret")).unwrap();
        Endpoint::Remote { address: self.peer(number), secret }
    }

    #[track_caller]
    fn order(&self, number: u16, order: Order) {
        give(&self.socket(number), order).unwrap();
    }

    fn join(&self, number: u16, other: u16) -> Result<(), String> {
        give(&self.socket(number), Order::JoinCluster { address: self.peer(other) })
    }

    fn status(&self, number: u16) -> NodeStatus {
        let (_, body) = request(&self.socket(number), &format!("GET {NODE_PATH}"), "").unwrap();
        serde_json::from_str(&body).unwrap()
    }

    fn listens(&self, number: u16) -> bool {
        TcpStream::connect(self.amqp(number)).is_ok()
    }

    fn names(&self, number: u16) -> Vec<String> {
        let nodes = self.api(number, "nodes");
        let mut names = Vec::from_iter(
            nodes.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap().into()),
        );
        names.sort();
        names
    }
}

#[test]
fn a_broker_stops_resets_and_starts_within_its_process() {
    let mut cluster = Cluster::new();
    let pid_file = cluster.folder.path().join("run/pid");
    cluster.start_named(1, &["--pid-file", pid_file.to_str().unwrap()]);
    assert_eq!(fs::read_to_string(&pid_file).unwrap(), cluster.status(1).pid.to_string());
    cluster.keep_message(1);
    let refusal = give(&cluster.socket(1), Order::Reset { force: true }).unwrap_err();
    assert!(refusal.contains("stop_app first"), "{refusal}");

    cluster.order(1, Order::StopApp);
    assert_eq!((cluster.status(1).phase, cluster.listens(1)), (Phase::Stopped, false));
    assert_eq!(request(&cluster.socket(1), "GET /api/users", "").unwrap().0, 503);
    super::assert_refused(&mut cluster.alone(1), "another broker is using");
    cluster.order(1, Order::StartApp);
    assert_eq!(cluster.client(1).count("q"), Some(1));

    for order in [Order::StopApp, Order::Reset { force: false }, Order::StartApp] {
        give(&cluster.port(1), order).unwrap();
    }
    assert_eq!(cluster.client(1).count("q"), None);

    cluster.order(1, Order::Shutdown);
    assert!(cluster.take(1).wait().success() && !pid_file.exists());
    assert!(matches!(request(&cluster.socket(1), "GET /", ""), Err(ConnectError::NoNode(_))));
}

#[test]
fn a_start_that_fails_is_explained_and_can_be_ordered_again() {
    let mut cluster = Cluster::new();
    cluster.start_named(1, &[]);
    cluster.order(1, Order::StopApp);
    let squatter = std::net::TcpListener::bind(cluster.amqp(1)).unwrap();
    assert!(give(&cluster.socket(1), Order::StartApp).unwrap_err().contains("cannot listen on"));
    drop(squatter);
    cluster.order(1, Order::StartApp);
    cluster.keep_message(1);
}

#[test]
fn the_local_administrator_needs_no_account_and_a_stranger_gets_no_hearing() {
    let mut cluster = Cluster::new();
    cluster.start_named(1, &[]);
    assert_eq!(request(&cluster.socket(1), "DELETE /api/users/guest", "").unwrap().0, 204);
    assert_eq!(request(&cluster.port(1), "GET /api/users", "").unwrap(), (200, "[]".into()));

    let stranger =
        Endpoint::Remote { address: cluster.peer(1), secret: "another secret altogether".into() };
    assert!(matches!(request(&stranger, "GET /api/users", ""), Err(ConnectError::OtherSecret(_))));
}

#[test]
fn a_follower_passes_on_the_local_administrator_and_makes_nobody_else_one() {
    let cluster = Cluster::formed();
    let follower = cluster.follower();
    let status = |line| request(&cluster.socket(follower), line, "").unwrap().0;
    assert_eq!([status("PUT /api/vhosts/v"), status("PUT /api/queues/v/q")], [201; 2]);
    assert_eq!(cluster.api(follower, "vhosts/v/permissions"), serde_json::json!([]));

    assert_eq!(status("DELETE /api/users/guest"), 204);
    assert_eq!(cluster.get(follower, "/api/users").0, 401);
}

#[test]
fn suspended_listeners_keep_their_clients_and_a_drain_sends_them_away() {
    let mut cluster = Cluster::new();
    cluster.start_named(1, &["--suspend-listeners"]);
    assert!(!cluster.listens(1));
    cluster.order(1, Order::ResumeListeners);
    let mut client = cluster.client(1);

    cluster.order(1, Order::SuspendListeners);
    assert!(!cluster.listens(1));
    client.queue("q", &[]);
    cluster.order(1, Order::Drain);
    assert_eq!(client.closing(), (0, 320, MAINTENANCE.into()));
    assert!(cluster.status(1).is_under_maintenance && cluster.get(1, "/health").0 == 503);
    assert!(give(&cluster.socket(1), Order::ResumeListeners).unwrap_err().contains("revive"));

    cluster.order(1, Order::Revive);
    assert_eq!(cluster.client(1).count("q"), Some(0));
}

#[test]
fn a_drained_leader_hands_over_and_what_its_clients_held_comes_back() {
    let mut cluster = Cluster::formed();
    let (leader, follower) = (cluster.leader(), cluster.follower());
    let other = 6 - leader - follower;
    cluster.keep_message(other);
    let mut staying = cluster.client(other);
    for number in [follower, leader] {
        let mut holder = cluster.client(number);
        holder.consume("q", "held", &[]);
        holder.delivery();
        cluster.order(number, Order::Drain);
        assert_eq!(holder.closing(), (0, 320, MAINTENANCE.into()));
        assert!(!cluster.listens(number));
    }
    assert_ne!(cluster.leader(), leader);
    eventually("the message is back", || staying.count("q") == Some(1));
    let is_drained =
        |at: u16| cluster.api(other, "nodes")[usize::from(at) - 1]["being_drained"] == true;
    eventually("the others know", || is_drained(leader) && !is_drained(other));

    cluster.order(follower, Order::Revive);
    assert_eq!(cluster.client(follower).drain_texts("q"), ["kept"]);
    cluster.stop(leader);
}

#[test]
fn single_brokers_join_one_another_stopped_or_running_and_a_reset_leaves_again() {
    let mut cluster = Cluster::new();
    (1..=3).for_each(|number| cluster.start_named(number, &[]));
    cluster.keep_message(1);
    assert!(cluster.join(1, 1).unwrap_err().contains("own address"));

    cluster.order(2, Order::StopApp);
    assert!(cluster.join(3, 2).unwrap_err().contains("its broker is stopped"));
    cluster.join(2, 1).unwrap();
    // The join is on disk, and until the node starts the first needs nobody for a majority.
    cluster.stop(2);
    assert_eq!(cluster.client(1).count("q"), Some(1));
    cluster.start_named(2, &[]);
    cluster.join(3, 2).unwrap();
    cluster.join(3, 1).unwrap();
    cluster.restore();
    assert_eq!(cluster.names(3), [1, 2, 3].map(|number| cluster.node_name(number)));

    // The last of them needs the vote of the one that leaves.
    for number in [1, 2] {
        for order in [Order::StopApp, Order::Reset { force: false }, Order::StartApp] {
            cluster.order(number, order);
        }
        assert_eq!(cluster.client(number).count("q"), None);
    }
    assert_eq!(cluster.names(3), [cluster.node_name(3)]);
    assert_eq!(cluster.client(3).drain_texts("q"), ["kept"]);
}

#[test]
fn a_forgotten_node_keeps_its_process_and_joins_again() {
    let mut cluster = Cluster::new();
    (1..=3).for_each(|number| cluster.start_named(number, &[]));
    [2, 3].into_iter().for_each(|number| cluster.join(number, 1).unwrap());
    cluster.restore();
    cluster.keep_message(1);
    cluster.order(3, Order::StopApp);
    let nodes = cluster.api(1, "nodes");
    let third = nodes.as_array().unwrap().iter().find(|node| node["name"] == cluster.node_name(3));
    cluster.ctl(1, &format!("remove_node {}", third.unwrap()["number"]));

    assert!(give(&cluster.socket(3), Order::StartApp).is_err());
    assert_eq!(cluster.status(3).phase, Phase::Stopped);
    cluster.join(3, 1).unwrap();
    cluster.order(3, Order::StartApp);
    cluster.restore();
    assert_eq!(cluster.client(3).drain_texts("q"), ["kept"]);
}

#[test]
fn a_forced_reset_leaves_the_other_of_two_nodes_its_majority() {
    let mut cluster = Cluster::new();
    cluster.members.remove(&3);
    (1..=2).for_each(|number| cluster.start_named(number, &[]));
    cluster.join(2, 1).unwrap();
    cluster.restore();
    cluster.order(2, Order::StopApp);
    cluster.order(2, Order::Reset { force: true });
    eventually("the first is alone", || {
        cluster.get(1, "/health").0 == 200 && cluster.names(1).len() == 1
    });
    cluster.keep_message(1);
}

#[test]
fn a_reset_that_a_signal_cuts_short_is_not_called_done() {
    let mut cluster = Cluster::new();
    cluster.members.remove(&3);
    (1..=2).for_each(|number| cluster.start_named(number, &[]));
    cluster.join(2, 1).unwrap();
    cluster.restore();
    cluster.stop(1);
    cluster.order(2, Order::StopApp);
    let (socket, process) = (cluster.socket(2), cluster.take(2));
    let resetting = std::thread::spawn(move || give(&socket, Order::Reset { force: false }));
    process.wait_for_log("order=Reset");
    process.signal(rustix::process::Signal::TERM);
    assert!(resetting.join().unwrap().unwrap_err().contains("before that was done"));
    assert!(cluster.data_dir(2).join("broker").exists());
}

#[test]
fn peers_start_one_at_a_time_and_each_start_imports_the_definitions() {
    let mut cluster = Cluster::new();
    let peers =
        [1, 2, 3].map(|number| format!("{}:{PEER_PORT}", cluster.node_name(number))).join(",");
    let file = cluster.folder.path().join("definitions.json");
    for number in 1..=3 {
        fs::write(&file, format!(r#"{{"vhosts": [{{"name": "cell{number}"}}]}}"#)).unwrap();
        cluster.start_named(
            number,
            &["--cluster-peers", &peers, "--definitions", file.to_str().unwrap()],
        );
        assert_eq!(cluster.get(1, &format!("/api/vhosts/cell{number}")).0, 200);
    }
    cluster.restore();
}

#[test]
fn a_moved_limit_raises_its_alarm() {
    let mut cluster = Cluster::new();
    cluster.start_named(1, &[]);
    let alarms =
        |node: serde_json::Value| ["disk_free_alarm", "mem_alarm"].map(|it| node[0][it] == true);
    for (order, raised) in [
        (Order::SetDiskFreeLimit { bytes: 1 << 60 }, [true, false]),
        (Order::SetMemoryLimit { bytes: 1000 }, [true, true]),
        (Order::SetDiskFreeLimit { bytes: 0 }, [false, true]),
        (Order::SetMemoryLimit { bytes: 1 << 30 }, [false, false]),
    ] {
        cluster.order(1, order);
        eventually("the alarms follow", || alarms(cluster.api(1, "nodes")) == raised);
    }
    let mut client = cluster.client(1);
    client.select_confirms();
    assert!(client.publish_confirmed(Letter::to("nowhere", "free again")));
}
