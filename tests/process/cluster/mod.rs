//! Clusters of real processes, each on a loopback address of its own.

mod addresses;
mod balancer;
mod failures;
mod fixtures;
mod forming;
mod links;
mod members;
mod migrating;
mod mistakes;
mod orders;
mod protocols;
mod serving;
mod traffic;

use std::collections::BTreeMap;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::{Command, Output};

use arneb_testing::Client;
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{Process, address_in, arneb, eventually, http_get};

/// Every node listens on the same ports, so that they stay the same across its restarts
const AMQP_PORT: u16 = 25001;
const HTTP_PORT: u16 = 25002;
/// By the names of their listeners
const OTHER_PORTS: [(&str, u16); 3] = [("stomp", 25011), ("mqtt", 25012), ("stream", 25013)];
/// The members in `tests/fixtures` have this one
const PEER_PORT: u16 = 26603;

struct Cluster {
    folder: TempDir,
    /// The first three bytes of every address
    network: u32,
    /// The last byte of each member's address, by its number
    members: BTreeMap<u16, u8>,
    /// By the last byte of their addresses
    processes: BTreeMap<u8, Process>,
    has_other_protocols: bool,
}

impl Cluster {
    /// Of three nodes, none of which has been started
    fn new() -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        fs::write(folder.path().join("secret"), "a secret that all nodes share\n").unwrap();
        let network = 127 << 24 | fastrand::u32(2..0xffff) << 8;
        Self {
            folder,
            network,
            members: [(1, 1), (2, 2), (3, 3)].into(),
            processes: BTreeMap::new(),
            has_other_protocols: false,
        }
    }

    fn formed() -> Self {
        let mut cluster = Self::new();
        cluster.restore();
        cluster
    }

    fn address(&self, host: u8, port: u16) -> SocketAddr {
        (Ipv4Addr::from(self.network | u32::from(host)), port).into()
    }

    fn amqp(&self, number: u16) -> SocketAddr {
        self.address(self.members[&number], AMQP_PORT)
    }

    fn list(&self) -> String {
        let member = |(number, &host)| format!("{number}={}", self.address(host, PEER_PORT));
        self.members.iter().map(member).collect::<Vec<_>>().join(",")
    }

    fn data_dir(&self, host: u8) -> PathBuf {
        self.folder.path().join(format!("data-{host}"))
    }

    /// The broker of one machine, alone
    fn alone(&self, host: u8) -> Command {
        let mut command = arneb();
        command.arg("broker").env("ARNEB_DATA_DIR", self.data_dir(host));
        command.env("ARNEB_LISTEN", self.address(host, AMQP_PORT).to_string());
        command.env("ARNEB_HTTP", self.address(host, HTTP_PORT).to_string());
        command
    }

    /// Its settings are variables, so a flag that a test adds overrides them
    fn command(&self, number: u16) -> Command {
        let mut command = self.alone(self.members[&number]);
        command.env("ARNEB_NODE", number.to_string()).env("ARNEB_CLUSTER", self.list());
        command.env("ARNEB_CLUSTER_SECRET_FILE", self.folder.path().join("secret"));
        for (name, port) in OTHER_PORTS.into_iter().filter(|_| self.has_other_protocols) {
            command.arg(format!("--{name}={}", self.address(self.members[&number], port)));
        }
        command
    }

    fn start(&mut self, number: u16) {
        let process = Process::spawn(&mut self.command(number));
        process.wait_for_log(" listening ");
        self.processes.insert(self.members[&number], process);
    }

    fn take(&mut self, number: u16) -> Process {
        self.processes.remove(&self.members[&number]).unwrap()
    }

    fn kill(&mut self, number: u16) {
        self.take(number).stop_with(Signal::KILL);
    }

    fn stop(&mut self, number: u16) {
        assert!(self.take(number).stop_with(Signal::TERM).success());
    }

    /// Starts the members that are not running, and waits until each sees all of them vote
    fn restore(&mut self) {
        for (number, host) in self.members.clone() {
            if !self.processes.contains_key(&host) {
                self.start(number);
            }
        }
        let sees_all = |&number: &u16| {
            let nodes = self.api(number, "nodes");
            let nodes = nodes.as_array().map_or(&[][..], |nodes| nodes);
            nodes.len() == self.members.len()
                && nodes.iter().all(|node| node["running"] == true && node["role"] != "joining")
                && nodes.iter().any(|node| node["leader"] == true)
        };
        eventually("the cluster is whole", || self.members.keys().all(sees_all));
    }

    fn leader(&self) -> u16 {
        let mut leader = None;
        eventually("a node leads", || {
            let running = self.members.iter().filter(|(_, host)| self.processes.contains_key(host));
            let leads = |&number: &u16| {
                self.get(number, "/metrics").1.contains("\narneb_cluster_is_leader 1")
            };
            leader = running.map(|(&number, _)| number).find(leads);
            leader.is_some()
        });
        leader.unwrap()
    }

    fn follower(&self) -> u16 {
        let leader = self.leader();
        *self.members.keys().rfind(|&&number| number != leader).unwrap()
    }

    fn client(&self, number: u16) -> Client {
        Client::connect(self.amqp(number))
    }

    /// The status and the body
    fn get(&self, number: u16, path: &str) -> (u16, String) {
        http_get(self.address(self.members[&number], HTTP_PORT), path)
    }

    fn api(&self, number: u16, path: &str) -> Value {
        serde_json::from_str(&self.get(number, &format!("/api/{path}")).1).unwrap()
    }

    fn try_ctl(&self, number: u16, words: &str) -> Output {
        let api = format!("http://guest:guest@{}", self.address(self.members[&number], HTTP_PORT));
        arneb().args(["ctl", "--api", &api]).args(words.split(' ')).output().unwrap()
    }

    #[track_caller]
    fn ctl(&self, number: u16, words: &str) -> String {
        let Output { status, stdout, stderr } = self.try_ctl(number, words);
        assert!(status.success(), "{words}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    /// Has `number` lead, so that what is then seen is what that node holds
    fn client_of_leader(&mut self, number: u16) -> Client {
        self.ctl(number, &format!("move_leader {number}"));
        assert_eq!(self.leader(), number);
        self.restore();
        self.client(number)
    }
}

/// Waits until it serves
fn start(command: &mut Command) -> Process {
    let process = Process::spawn(command);
    assert_eq!(address_in(&process.wait_for_log(" ready "), "amqp").port(), AMQP_PORT);
    process
}

/// Runs a node that must stop by itself, and name this cause
#[track_caller]
fn assert_refused(command: &mut Command, cause: &str) {
    assert_stops(Process::spawn(command), cause);
}

/// The same for a cause that is in its settings alone
#[track_caller]
fn assert_wrong_setting(command: &mut Command, cause: &str) {
    let mut process = Process::spawn(command);
    process.wait_for_log(cause);
    assert_eq!(process.wait().code(), Some(2));
}

#[track_caller]
fn assert_stops(mut process: Process, cause: &str) {
    process.wait_for_log(cause);
    eventually("it has stopped", || process.has_ended());
    assert_eq!(process.wait().code(), Some(1));
}
