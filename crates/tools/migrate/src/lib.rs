//! `arneb migrate`: from a running RabbitMQ to Arneb.
//!
//! A run copies the definitions, copies each stream under its own offsets, and moves the messages
//! that wait in the other queues. It reads the source over its management API and AMQP, and needs
//! only the management API of the target.
//!
//! It keeps no state of its own, so a run can be killed and repeated. A message is acknowledged at
//! the source once the target has committed it, and the target knows how far each stream has come.
//! Nothing else at the source is changed.
//!
//! [`Migrate`] is the parsed command line.

mod api;
mod cautions;
mod census;
mod crew;
mod definitions;
mod dial;
mod error;
mod job;
mod reading;
mod report;
mod run;
mod source;
mod survey;
mod target;

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use error::Error;

/// The variable for `--from`
pub const FROM_VARIABLE: &str = "ARNEB_MIGRATE_FROM";
/// The variable for `--to`
pub const TO_VARIABLE: &str = "ARNEB_MIGRATE_TO";

/// One invocation
#[derive(clap::Args)]
pub struct Migrate {
    /// RabbitMQ's management API, as an administrator: http[s]://USER:PASSWORD@HOST:PORT, each part
    /// percent-encoded
    #[arg(long, value_name = "URL", env = FROM_VARIABLE, hide_env_values = true)]
    pub from: String,
    /// Arneb's management API, in the same form. Any node of a cluster will do
    #[arg(long, value_name = "URL", env = TO_VARIABLE, hide_env_values = true)]
    pub to: String,
    /// Where RabbitMQ takes AMQP: amqp[s]://HOST:PORT [default: the host of --from, and a port that
    /// RabbitMQ lists]
    #[arg(long, value_name = "URL")]
    from_amqp: Option<String>,
    /// For https and amqps: the PEM certificates to trust, in place of the system's
    #[arg(long, value_name = "FILE", env = "ARNEB_CA_FILE")]
    ca_file: Option<PathBuf>,
    /// Take only this virtual host, and all users. It can be given more than once
    #[arg(short = 'p', long = "vhost", value_name = "NAME")]
    vhosts: Vec<String>,
    /// Change nothing, and list what would move and what Arneb can't honour
    #[arg(long)]
    dry_run: bool,
    /// Copy the definitions, and leave streams and messages for a later run
    #[arg(long)]
    definitions_only: bool,
}

impl Migrate {
    /// Carries it out, with its report on `out` and its progress on standard error
    ///
    /// Once `interrupt` is set it moves what it has already taken, and stops.
    pub fn run(self, interrupt: Arc<AtomicBool>, out: &mut dyn Write) -> Result<(), Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map_err(Error::Runtime)?.block_on(run::run(self, interrupt, out))
    }
}
