//! `arneb migrate`, with another Arneb in RabbitMQ's place. `interop/run migrate` has the real one.

mod definitions;
mod messages;
mod streams;

use std::net::SocketAddr;
use std::process::{Command, Output};

use arneb_testing::Client;

use crate::harness::{Broker, arneb};

/// What a run has said, on both of its outputs
pub(crate) struct Said {
    code: Option<i32>,
    text: String,
}

impl Said {
    pub(crate) fn by(command: &mut Command) -> Self {
        let Output { status, stdout, stderr } = command.output().unwrap();
        Self { code: status.code(), text: String::from_utf8([stdout, stderr].concat()).unwrap() }
    }

    #[track_caller]
    pub(crate) fn assert(&self, code: i32, words: &[&str]) {
        let has_words = words.iter().all(|it| self.text.contains(it));
        assert!(self.code == Some(code) && has_words, "{:?}: {}", self.code, self.text);
    }
}

fn url(http: SocketAddr) -> String {
    format!("http://guest:guest@{http}")
}

pub(crate) fn migrate(from: SocketAddr, to: SocketAddr) -> Command {
    let mut command = arneb();
    command.args(["migrate", "--from", &url(from), "--to", &url(to)]);
    command
}

struct Pair {
    source: Broker,
    target: Broker,
}

impl Pair {
    /// With a client of each. The target has these flags
    fn start_with(flags: &[&str]) -> (Self, Client, Client) {
        let (source, target) = (Broker::start(), Broker::start_with(flags));
        let (old, new) = (source.client(), target.client());
        (Self { source, target }, old, new)
    }

    fn start() -> (Self, Client, Client) {
        Self::start_with(&[])
    }

    fn command(&self) -> Command {
        migrate(self.source.http, self.target.http)
    }

    fn run(&self, flags: &[&str]) -> Said {
        Said::by(self.command().args(flags))
    }
}

#[track_caller]
fn ctl(broker: &Broker, words: &str) {
    Said::by(arneb().args(["ctl", "--api", &url(broker.http)]).args(words.split(' ')))
        .assert(0, &[]);
}
