//! The verbs of `rabbitmqctl` and of RabbitMQ's other commands, with their arguments, output and
//! exit statuses.
//!
//! Most verbs are requests to the management API, so they work on Arneb and on RabbitMQ, over HTTP
//! or over a node's control socket. Those that stop or drain a node need the socket.
//!
//! [`Ctl`] is the command line of `arneb ctl`, and a [`Tool`] gives the same verbs one of RabbitMQ's
//! names. Whatever the broker returns is escaped before it is printed, so no name or body can drive
//! a terminal.
//!
//! [`Question`] does the same for the commands that ask Arneb's observer.

mod api;
mod cell;
mod error;
mod output;
mod rpc;
mod target;
mod text;
mod tool;
mod verbs;

use std::io::Write;
use std::time::Duration;

pub use api::{Api, Resource};
pub use error::Error;
use output::{Output, Style};
pub use rpc::{Question, Source};
use target::Target;
pub use text::Escaped;
pub use tool::{Invocation, Tool};
use verbs::{Context, Verb};

/// One invocation of `arneb ctl`
#[derive(clap::Args)]
pub struct Ctl {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    flags: Flags,
    #[command(subcommand)]
    verb: Verb,
}

/// The flags that every verb takes
#[derive(clap::Args)]
struct Flags {
    /// The virtual host, for the verbs that act on one
    #[arg(short = 'p', long, global = true, default_value = "/")]
    vhost: String,
    /// How long to wait for each answer, or for what a verb awaits [default: 60 for most verbs]
    #[arg(short, long, global = true, value_name = "SECONDS")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    #[command(flatten)]
    style: Style,
}

impl Flags {
    fn timeout_or(&self, default_seconds: Option<u32>) -> Option<Duration> {
        self.timeout.or(default_seconds).map(|seconds| Duration::from_secs(seconds.into()))
    }
}

impl Ctl {
    /// Carries the verb out, and writes what it prints to `out`
    pub fn run(self, out: &mut dyn Write) -> Result<(), Error> {
        let Self { target, flags, verb } = self;
        let api = &target.open(flags.timeout_or(verb.default_timeout_seconds(false)))?;
        let out = Output::new(out, flags.style);
        verb.run(&mut Context { api, vhost: &flags.vhost, out, environment: None })
    }
}
