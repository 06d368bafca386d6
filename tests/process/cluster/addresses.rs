//! Members that have names, and members that move.

use std::fs;
use std::net::TcpListener;

use arneb_testing::Letter;

use super::{Cluster, PEER_PORT};
use crate::harness::{Process, eventually};

impl Cluster {
    /// Starts a node with flags that override its usual settings
    pub(super) fn start_with(&mut self, number: u16, flags: &[&str]) {
        let process = Process::spawn(self.command(number).args(flags));
        process.wait_for_log(" listening ");
        self.processes.insert(self.members[&number], process);
    }

    pub(super) fn wait_for_log(&self, number: u16, text: &str) -> String {
        self.processes[&self.members[&number]].wait_for_log(text)
    }

    pub(super) fn keep_message(&self, number: u16) {
        let mut client = self.client(number);
        client.queue("q", &[]);
        client.select_confirms();
        assert!(client.publish_confirmed(Letter::to("q", "kept")));
    }

    /// Stops a node, and takes its folder to another host
    fn move_to(&mut self, number: u16, host: u8) {
        self.stop(number);
        let old = self.members.insert(number, host).unwrap();
        fs::rename(self.data_dir(old), self.data_dir(host)).unwrap();
    }
}

/// Ports that are free on `localhost`, below those that the system hands out
fn free_ports<const COUNT: usize>() -> [u16; COUNT] {
    let bind = || TcpListener::bind(("localhost", fastrand::u16(10_000..15_000))).ok();
    let listeners = [(); COUNT].map(|()| std::iter::repeat_with(bind).flatten().next().unwrap());
    listeners.map(|listener| listener.local_addr().unwrap().port())
}

#[test]
fn members_are_listed_added_and_stored_by_name() {
    let (mut cluster, ports) = (Cluster::new(), free_ports::<4>());
    let member = |number: usize| format!("{number}=localhost:{}", ports[number - 1]);
    let list = |count| (1..=count).map(member).collect::<Vec<_>>().join(",");
    (1..=3).for_each(|number| cluster.start_with(number, &["--cluster", &list(3)]));
    cluster.restore();
    cluster.keep_message(2);

    cluster.ctl(2, &format!("add_node 4 LocalHost:{}", ports[3]));
    cluster.members.insert(4, 4);
    cluster.start_with(4, &["--cluster", &list(4)]);
    cluster.restore();
    cluster.kill(1);
    cluster.start_with(1, &["--cluster", &list(3)]);
    cluster.restore();

    let node = &cluster.api(1, "nodes")[3];
    assert_eq!(node["name"], "arneb4@localhost");
    assert_eq!(node["address"], format!("localhost:{}", ports[3]));
    assert_eq!(cluster.client_of_leader(4).drain_texts("q"), ["kept"]);
    let refusal = cluster.try_ctl(1, "add_node 5 no/name:1").stderr;
    assert!(String::from_utf8_lossy(&refusal).contains("expected HOST:PORT"));
}

#[test]
fn a_name_that_does_not_resolve_is_logged_once_and_holds_nobody_up() {
    let mut cluster = Cluster::new();
    // The system refuses a name that begins with a hyphen, without asking any server.
    let list = cluster.list().replace(&cluster.address(3, PEER_PORT).to_string(), "-3.invalid:1");
    (1..=3).for_each(|number| cluster.start_with(number, &["--cluster", &list]));
    cluster.wait_for_log(3, "cannot serve: its own name, in -3.invalid:1, does not resolve");

    let log = std::iter::repeat_with(|| cluster.wait_for_log(1, ""));
    let log: Vec<_> = log.take_while(|line| !line.contains(" ready ")).collect();
    assert_eq!(log.iter().filter(|line| line.contains("cannot resolve -3.invalid")).count(), 1);
    cluster.keep_message(1);
    cluster.stop(3);
}

#[test]
fn a_node_listens_where_it_is_told_whatever_its_name() {
    let mut cluster = Cluster::new();
    let listen = cluster.address(1, PEER_PORT).to_string();
    cluster.start_with(1, &["--cluster", "1=-1.invalid:1", "--cluster-listen", &listen]);
    cluster.wait_for_log(1, " ready ");
    std::net::TcpStream::connect(listen).unwrap();
}

#[test]
fn one_node_and_then_all_come_back_with_their_disks_at_new_addresses() {
    let mut cluster = Cluster::formed();
    cluster.keep_message(1);
    cluster.move_to(3, 4);
    cluster.restore();
    let moved = cluster.address(4, PEER_PORT).to_string();
    eventually("node 1 has the new address", || cluster.api(1, "nodes")[2]["address"] == moved);

    (1..=3).for_each(|number| cluster.move_to(number, 10 + number as u8));
    cluster.restore();
    assert_eq!(cluster.client_of_leader(3).drain_texts("q"), ["kept"]);
}

#[test]
fn strangers_at_the_members_old_addresses_are_refused_and_stop_nobody() {
    let mut cluster = Cluster::formed();
    cluster.keep_message(1);
    (1..=3).for_each(|number| cluster.move_to(number, 10 + number as u8));
    let mut strangers = Cluster { network: cluster.network, ..Cluster::new() };
    fs::write(strangers.folder.path().join("secret"), "the secret of other people").unwrap();
    strangers.restore();

    cluster.start(1);
    cluster.wait_for_log(1, "is refused: it has another cluster secret");
    cluster.restore();
    assert_eq!(cluster.client(1).drain_texts("q"), ["kept"]);
    assert!(strangers.client(1).count("q").is_none());
}
