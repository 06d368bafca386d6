//! `rabbitmqctl`'s verbs, with their arguments, output and exit statuses, as a client of the
//! management HTTP API. It therefore works from any machine, on Arneb and on RabbitMQ.
//!
//! [`Ctl`] is the parsed command line, and [`Ctl::run`] carries it out. Whatever the broker
//! returns is escaped before it is printed, so no name or body can drive a terminal.
//!
//! [`Question`] does the same for the commands that ask Arneb's observer.

mod api;
mod cell;
mod error;
mod output;
mod rpc;
mod text;
mod verbs;

use std::io::Write;
use std::time::Duration;

use api::Endpoint;
pub use error::Error;
use output::{Output, Style};
pub use rpc::{Question, Source};
use verbs::{Context, Verb};

/// One invocation: a verb, and the flags that every verb takes
#[derive(clap::Args)]
pub struct Ctl {
    #[command(flatten)]
    endpoint: Endpoint,
    /// The virtual host, for the verbs that act on one
    #[arg(short = 'p', long, global = true, default_value = "/")]
    vhost: String,
    /// How long to wait for each answer [default: 60; no limit for a move or an import]
    #[arg(short, long, global = true, value_name = "SECONDS")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    #[command(flatten)]
    style: Style,
    #[command(subcommand)]
    verb: Verb,
}

impl Ctl {
    /// Carries the verb out, and writes what it prints to `out`
    pub fn run(self, out: &mut dyn Write) -> Result<(), Error> {
        let seconds = self.timeout.or(self.verb.default_timeout_seconds());
        let timeout = seconds.map(|seconds| Duration::from_secs(seconds.into()));
        let api = &self.endpoint.open(timeout)?;
        self.verb.run(&mut Context { api, vhost: &self.vhost, out: Output::new(out, self.style) })
    }
}
