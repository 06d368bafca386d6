//! The broker's flags, each of which is also a variable and a key of the configuration file.

use std::fs::File;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use arneb_engine::{Config, FirstUser};
use arneb_settings::value::{
    OrNone, address, count, duration, name, or_none, seconds, size, size_or_share,
};

use crate::allocator;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const EIB: u64 = 1 << 60;

/// Not a flag, since every user of a machine can read a command line
const PASSWORD_VARIABLE: &str = "ARNEB_DEFAULT_PASS";
const PASSWORD_BYTES_MAX: usize = 4096;

#[derive(clap::Args)]
pub(crate) struct Settings {
    /// Whether a service in this process needs a listener without TLS
    #[arg(skip)]
    pub(crate) has_service: bool,
    /// Where AMQP clients connect, or none; repeat it for several addresses
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:5672")]
    #[arg(value_delimiter = ',', value_parser = or_none(address))]
    pub(super) listen: Vec<OrNone<SocketAddr>>,
    /// Where the management API, the metrics and the console are served, or none
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:15672")]
    #[arg(value_delimiter = ',', value_parser = or_none(address))]
    pub(super) http: Vec<OrNone<SocketAddr>>,
    /// Where queues, messages and users are kept
    #[arg(long, value_name = "DIR", default_value = "arneb-data")]
    pub(crate) data_dir: PathBuf,
    /// A definitions file, from Arneb or RabbitMQ, to import before any client is served
    #[arg(long, value_name = "FILE")]
    pub(super) definitions: Option<PathBuf>,
    /// Let a queue be declared as either classic or quorum, and a queue or an exchange whatever its
    /// durable and auto-delete flags. What exists stays as it is
    #[arg(long)]
    relaxed_redeclaration: bool,
    #[command(flatten)]
    pub(super) tls: super::tls::TlsSettings,
    #[command(flatten)]
    users: Users,
    #[command(flatten)]
    limits: Limits,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Users")]
struct Users {
    /// The administrator that is made when there is none, with the password in ARNEB_DEFAULT_PASS
    /// or --default-pass-file [default: guest with the password guest, in a new data folder only]
    #[arg(long, value_name = "NAME", value_parser = name)]
    default_user: Option<String>,
    /// A file that holds that user's password
    #[arg(long, value_name = "FILE")]
    default_pass_file: Option<PathBuf>,
    /// The users that may log in from this machine only, or none
    #[arg(long, value_name = "NAMES", default_value = "guest")]
    #[arg(value_delimiter = ',', value_parser = or_none(name))]
    loopback_users: Vec<OrNone<String>>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct Limits {
    /// The memory that the broker stays under; a share is of the machine's or the cgroup's memory
    #[arg(long, value_name = "SIZE", default_value = "60%")]
    #[arg(value_parser = size_or_share(8 * MIB..=EIB, Config::machine_memory_bytes))]
    memory_limit: u64,
    /// Publishers are blocked when the disk has less free space than this
    #[arg(long, value_name = "SIZE", default_value = "50MB", value_parser = size(0..=EIB))]
    disk_free_limit: u64,
    /// How much of all backlogs together stays in memory; the rest waits on disk
    #[arg(long, value_name = "SIZE", default_value = "24MiB", value_parser = size(64 * KIB..=EIB))]
    backlog_memory: u64,
    /// What the observer, which explains RPC, may take; none turns it off
    #[arg(long, value_name = "SIZE", default_value = "32MiB")]
    #[arg(value_parser = or_none(size(MIB..=4096 * MIB)))]
    observer_memory: OrNone<u64>,
    /// The largest message body
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = size(KIB..=512 * MIB))]
    max_message_size: u64,
    /// The largest frame that a client may ask for
    #[arg(long, value_name = "SIZE", default_value = "128KiB")]
    #[arg(value_parser = size(8 * KIB..=MIB))]
    frame_max: u64,
    /// The most channels that a client may ask for
    #[arg(long, value_name = "COUNT", default_value = "2047", value_parser = count(1..=u16::MAX))]
    channel_max: u16,
    /// The heartbeat that clients are offered, or 0; a client's own choice wins
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    heartbeat: u16,
    /// How long a client has from connecting until its vhost is open
    #[arg(long, value_name = "TIME", default_value = "10s")]
    #[arg(value_parser = duration(Duration::from_millis(100)..=Duration::from_mins(10)))]
    handshake_timeout: Duration,
    /// How long a delivery may stay unacknowledged, or none
    #[arg(long, value_name = "TIME", default_value = "30m")]
    #[arg(value_parser = or_none(duration(Duration::from_millis(100)..=Duration::from_hours(720))))]
    consumer_timeout: OrNone<Duration>,
    /// How long a thread stays awake after a request while they come quickly, or none
    #[arg(long, value_name = "TIME", default_value = "50us")]
    #[arg(value_parser = or_none(duration(Duration::from_micros(1)..=Duration::from_millis(1))))]
    busy_poll: OrNone<Duration>,
}

impl Settings {
    pub(crate) fn default_user(&self) -> Option<&str> {
        self.users.default_user.as_deref()
    }

    /// There is no `guest` if users come from elsewhere
    pub(super) fn config(&self, has_other_users: bool) -> Result<Config> {
        let Self { users, limits, .. } = self;
        Ok(Config {
            node_name: None,
            body_bytes_max: limits.max_message_size,
            frame_bytes_max: limits.frame_max.try_into()?,
            channel_count_max: limits.channel_max,
            heartbeat_seconds: limits.heartbeat,
            handshake_timeout: limits.handshake_timeout,
            consumer_timeout: limits.consumer_timeout.0,
            relaxes_redeclaration: self.relaxed_redeclaration,
            busy_poll: limits.busy_poll.0,
            memory_bytes_max: Some(limits.memory_limit),
            disk_free_bytes_min: limits.disk_free_limit,
            backlog_memory_bytes: limits.backlog_memory,
            observer_memory_bytes: limits.observer_memory.0,
            loopback_users: users.loopback_users.iter().filter_map(|it| it.0.clone()).collect(),
            first_user: users.chosen_first_user()?,
            makes_guest: !has_other_users,
            release_memory: Some(allocator::release_free_memory),
            ..Config::default()
        })
    }
}

impl Users {
    fn chosen_first_user(&self) -> Result<Option<FirstUser>> {
        let password = match (std::env::var_os(PASSWORD_VARIABLE), &self.default_pass_file) {
            (None, None) if self.default_user.is_none() => return Ok(None),
            (None, None) => bail!("default_user needs {PASSWORD_VARIABLE} or default_pass_file"),
            (Some(_), Some(_)) => bail!("give {PASSWORD_VARIABLE} or default_pass_file, not both"),
            (Some(text), None) => {
                text.into_string().map_err(|_| anyhow!("{PASSWORD_VARIABLE} is not UTF-8"))?
            }
            (None, Some(path)) => read_password(path)
                .with_context(|| format!("cannot read a password from {}", path.display()))?,
        };
        ensure!(
            (1..=PASSWORD_BYTES_MAX).contains(&password.len()) && !password.contains(['\n', '\0']),
            "the default user's password must be one line of 1 to {PASSWORD_BYTES_MAX} bytes"
        );
        Ok(Some(FirstUser { name: self.default_user.clone().unwrap_or("guest".into()), password }))
    }
}

/// Without what an editor adds
pub(super) fn read_password(path: &Path) -> io::Result<String> {
    let text = io::read_to_string(File::open(path)?.take(2 * PASSWORD_BYTES_MAX as u64))?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use clap::{CommandFactory, FromArgMatches};

    use super::*;
    use crate::Cli;

    #[test]
    fn the_reference_page_has_every_flag_with_its_default_and_no_other() {
        let rows = include_str!("../../docs/configuration.md").lines().filter_map(|row| {
            let (flag, rest) = row.strip_prefix("| `--")?.split_once("` |")?;
            Some((flag, rest.split('|').next()?.trim()))
        });
        let mut documented = BTreeMap::from_iter(rows);
        for flag in Cli::command().find_subcommand("broker").unwrap().get_arguments() {
            let name = flag.get_long().unwrap();
            assert_eq!(flag.get_id(), &name.replace('-', "_"), "its key is its flag's name");
            let cell = documented.remove(name).unwrap_or_else(|| panic!("--{name} is missing"));
            if let [default] = flag.get_default_values() {
                assert_eq!(cell, format!("`{}`", default.display()), "--{name}");
            }
        }
        assert_eq!(documented, BTreeMap::new(), "these are no flags");
    }

    #[test]
    fn the_defaults_of_the_flags_are_those_of_the_library() {
        let matches = Cli::command().get_matches_from(["arneb", "broker"]);
        let settings = Settings::from_arg_matches(matches.subcommand().unwrap().1).unwrap();
        let config = settings.config(false).unwrap();
        assert_eq!(config.memory_bytes_max, Some(Config::machine_memory_bytes() * 3 / 5));
        let rest = Config { memory_bytes_max: None, release_memory: None, ..config };
        assert_eq!(format!("{rest:?}"), format!("{:?}", Config::default()));
    }
}
