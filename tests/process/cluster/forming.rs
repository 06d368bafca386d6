//! How clusters come about, and what a node says until it can serve.

use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use super::{Cluster, PEER_PORT, assert_wrong_setting, start};
use crate::harness::{Process, arneb};

impl Cluster {
    pub(super) fn peer(&self, number: u16) -> String {
        self.address(self.members[&number], PEER_PORT).to_string()
    }

    fn start_as_cluster_of_one(&mut self, number: u16) {
        self.start_with(number, &["--cluster", &format!("{number}={}", self.peer(number))]);
    }

    #[track_caller]
    fn assert_join_refused(&self, number: u16, address: &str, cause: &str) {
        let output = self.try_ctl(number, &format!("join_cluster {address}"));
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(cause), "{said}");
    }
}

#[test]
fn a_node_says_why_it_cannot_serve_and_is_ready_only_with_a_majority() {
    let mut cluster = Cluster::new();
    let socket = tempfile::tempdir().unwrap();
    let systemd = UnixDatagram::bind(socket.path().join("notify")).unwrap();
    systemd.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    let told_until = |text: &str| {
        let (mut told, mut buffer) = (String::new(), [0; 1000]);
        while !told.contains(text) {
            let len = systemd.recv(&mut buffer).unwrap();
            told += str::from_utf8(&buffer[..len]).unwrap();
        }
        told
    };
    let first =
        Process::spawn(cluster.command(1).env("NOTIFY_SOCKET", socket.path().join("notify")));
    let absent = format!("not in touch with 2={},3={}", cluster.peer(2), cluster.peer(3));
    assert!(first.wait_for_log("this node cannot serve").contains(&absent));
    let told = told_until(&absent);
    assert!(!told.contains("READY=1") && told.contains("EXTEND_TIMEOUT_USEC="), "{told}");
    assert_eq!(cluster.get(1, "/health").0, 503);

    cluster.start(2);
    told_until("READY=1");
    assert_eq!(cluster.get(1, "/health").0, 200);
    cluster.keep_message(1);

    cluster.kill(2);
    told_until("STATUS=Cannot serve: no majority");
    first.wait_for_log("this node cannot serve: no majority of the members is running");
    cluster.processes.insert(1, first);
    cluster.restore();
    assert_eq!(cluster.client_of_leader(3).drain_texts("q"), ["kept"]);
}

#[test]
fn nodes_that_began_alone_join_one_cluster_and_keep_their_settings() {
    let mut cluster = Cluster::new();
    (1..=3).for_each(|number| cluster.start_as_cluster_of_one(number));
    (1..=3).for_each(|number| drop(cluster.wait_for_log(number, " ready ")));
    cluster.keep_message(1);
    cluster.keep_message(3);
    cluster.ctl(3, "add_user nova secret");

    cluster.ctl(2, &format!("join_cluster {}", cluster.peer(1)));
    assert_eq!(cluster.client(2).count("q").unwrap(), 1);
    cluster.ctl(2, &format!("join_cluster {}", cluster.peer(1)));
    cluster.assert_join_refused(1, &cluster.peer(3), "only a cluster of one can join");

    let loss = "would lose 1 message, 1 queue, 1 user besides the first";
    cluster.assert_join_refused(3, &cluster.peer(2), loss);
    assert_eq!(cluster.api(1, "nodes").as_array().unwrap().len(), 2);
    cluster.ctl(3, &format!("join_cluster --discard-data {}", cluster.peer(2)));
    cluster.restore();
    assert_eq!(cluster.get(3, "/api/users/nova").0, 404);

    (1..=3).for_each(|number| cluster.kill(number));
    (1..=3).for_each(|number| cluster.start_as_cluster_of_one(number));
    cluster.restore();
    assert_eq!(cluster.client_of_leader(3).drain_texts("q"), ["kept"]);

    // What node 3 gave up is still to be had.
    std::fs::create_dir(cluster.data_dir(4)).unwrap();
    let aside = cluster.data_dir(3).join("broker.before-join-1");
    std::fs::rename(aside, cluster.data_dir(4).join("broker")).unwrap();
    let checked = arneb().arg("check-data").arg(cluster.data_dir(4)).output().unwrap();
    assert!(String::from_utf8_lossy(&checked.stdout).contains("1 queues with 1 messages"));
}

#[test]
fn a_join_that_cannot_work_is_refused_with_its_cause() {
    let mut cluster = Cluster::new();
    cluster.start_as_cluster_of_one(1);
    cluster.start_with(2, &["--node", "1", "--cluster", &format!("1={}", cluster.peer(2))]);
    let _single = start(&mut cluster.alone(3));
    (1..=2).for_each(|number| drop(cluster.wait_for_log(number, " ready ")));

    cluster.assert_join_refused(2, &cluster.peer(1), "node 1 is a member already");
    cluster.assert_join_refused(2, &cluster.peer(3), "cannot reach a node at");
    cluster.assert_join_refused(2, "nonsense", "expected HOST:PORT");
    cluster.assert_join_refused(3, &cluster.peer(1), "start it as a cluster of one");
    cluster.keep_message(2);
}

#[test]
fn up_is_refused_in_a_cluster_without_postgresql() {
    let cluster = Cluster::new();
    for database in [None, Some("--database=sqlite:volume.db")] {
        let (mut up, broker) = (arneb(), cluster.command(1));
        up.arg("up").args(database).envs(broker.get_envs().filter_map(|it| Some((it.0, it.1?))));
        assert_wrong_setting(&mut up, "cannot share SQLite: give them one PostgreSQL database");
    }
    assert!(!cluster.data_dir(1).exists());
}
