//! `rabbitmq-server`, and RabbitMQ's files under `--config`.

mod log;
mod server;
mod settings;

use std::fs;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use arneb_testing::{Client, Failure, Login};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::harness::{Process, address_in, arneb};

/// Keeps every listener on loopback, on a free port
const PLACES: &str = "listeners.tcp.1 = 127.0.0.1:0\nmanagement.tcp.ip = 127.0.0.1\n\
    management.tcp.port = 0\nprometheus.tcp.listener = 127.0.0.1:0\n\
    distribution.listener.interface = 127.0.0.1\n";
const CONF: &str = "etc/rabbitmq/rabbitmq.conf";
const PLUGINS: &str = "etc/rabbitmq/enabled_plugins";
const PID: &str = "var/lib/rabbitmq/mnesia/rabbit@localhost.pid";

/// A folder that stands for a machine's `/`
struct Host(TempDir);

struct Node {
    process: Process,
    ready_line: String,
}

impl Host {
    fn new(conf: &str) -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        host.write("etc/rabbitmq/conf.d/00-places.conf", PLACES);
        host.write(
            "etc/rabbitmq/conf.d/01-log.conf",
            "log.console = true\nlog.console.stdio = stderr",
        );
        host.write(PLUGINS, "[rabbitmq_management].");
        host.write(CONF, conf);
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    fn command(&self, name: &str) -> Command {
        let mut command = arneb();
        command
            .arg0(name)
            .current_dir(&self.0)
            .env("SYS_PREFIX", self.0.path())
            .env("HOME", self.0.path());
        command.envs([("RABBITMQ_NODENAME", "rabbit@localhost"), ("RABBITMQ_DIST_PORT", "0")]);
        command
    }

    fn server(&self) -> Command {
        self.command("rabbitmq-server")
    }

    fn start(&self) -> Node {
        Node::start(&mut self.server())
    }

    #[track_caller]
    fn run(&self, line: &str) -> String {
        let (name, words) = line.split_once(' ').unwrap();
        let output = self.command(name).args(words.split(' ')).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// What a server says that exits with 2
    #[track_caller]
    fn refusal(&self) -> String {
        let mut process = Process::spawn(&mut self.server());
        let message = process.wait_for_log("arneb: ");
        assert_eq!(process.wait().code(), Some(2), "{message}");
        message
    }
}

impl Node {
    fn start(command: &mut Command) -> Self {
        let process = Process::spawn(command);
        Self { ready_line: process.wait_for_log(" ready "), process }
    }

    fn address(&self, protocol: &str) -> SocketAddr {
        address_in(&self.ready_line, protocol)
    }

    fn log_in(&self, user: &str, password: &str, vhost: &str) -> Result<Client, Failure> {
        Client::connect_as(
            self.address("amqp"),
            Login { user, password, vhost, ..Login::default() },
        )
    }

    fn stop(mut self) {
        assert!(self.process.stop_with(Signal::TERM).success());
    }
}
