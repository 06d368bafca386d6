//! The broker's flags, each of which is also a variable and a key of the configuration file.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use arneb_admin::HeaderValue;
use arneb_core::QueueType;
use arneb_engine::Config;
use arneb_logins::Chain;
use arneb_rabbitmq_files::Mapping;
use arneb_settings::value::{
    OrNone, address, count, duration, name, or_none, seconds, size, size_or_share,
};

use super::users::Users;
use crate::allocator;
use crate::rabbitmq::Inherited;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const EIB: u64 = 1 << 60;

pub(super) const HANDSHAKE_TIMES: RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_mins(10);
/// Of 365.25 days, as `duration` counts them
pub(super) const TEN_YEARS: Duration = Duration::from_hours(87_660);

#[derive(clap::Args)]
pub(crate) struct Settings {
    /// Whether a service in this process needs a listener without TLS
    #[arg(skip)]
    pub(crate) has_service: bool,
    #[arg(skip)]
    pub(crate) inherited: Inherited,
    /// Where AMQP clients connect, or none; repeat it for several addresses
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:5672")]
    #[arg(value_delimiter = ',', value_parser = or_none(address))]
    pub(super) listen: Vec<OrNone<SocketAddr>>,
    /// Where the management API, the metrics and the console are served, or none
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:15672")]
    #[arg(value_delimiter = ',', value_parser = or_none(address))]
    pub(super) http: Vec<OrNone<SocketAddr>>,
    /// Where the metrics alone are served, with no login, such as 0.0.0.0:15692
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', value_parser = or_none(address))]
    pub(super) prometheus: Vec<OrNone<SocketAddr>>,
    /// Have every client's connection begin with a load balancer's PROXY header, of version 1 or 2
    #[arg(long)]
    pub(super) proxy_protocol: bool,
    /// Where queues, messages and users are kept
    #[arg(long, value_name = "DIR", default_value = "arneb-data")]
    pub(crate) data_dir: PathBuf,
    /// A definitions file from Arneb or RabbitMQ, or a folder of them, to import before any client is served
    #[arg(long, value_name = "FILE")]
    pub(super) definitions: Option<PathBuf>,
    /// Let a queue be declared as either classic or quorum, and a queue or an exchange whatever its
    /// durable and auto-delete flags. What exists stays as it is
    #[arg(long)]
    relaxed_redeclaration: bool,
    /// The default queue type of a new vhost: classic, quorum or stream
    #[arg(long, value_name = "TYPE", default_value = "classic", value_parser = queue_type)]
    default_queue_type: QueueType,
    /// What the cluster is called until set_cluster_name says otherwise
    #[arg(long, value_name = "NAME", value_parser = name)]
    cluster_name: Option<String>,
    /// Publish what is made and what ends, and each login, to the exchange amq.rabbitmq.event
    #[arg(long)]
    pub(super) event_exchange: bool,
    /// The vhost that has that exchange [default: the default vhost]
    #[arg(long, value_name = "NAME", value_parser = name)]
    event_vhost: Option<String>,
    #[command(flatten)]
    pub(super) http_options: HttpOptions,
    #[command(flatten)]
    pub(super) protocols: super::protocols::Protocols,
    #[command(flatten)]
    pub(super) tls: super::tls::TlsSettings,
    #[command(flatten)]
    users: Users,
    #[command(flatten)]
    limits: Limits,
}

#[derive(clap::Args)]
#[command(next_help_heading = "HTTP")]
pub(super) struct HttpOptions {
    /// What the paths of the API and the console begin with, such as /rabbitmq
    #[arg(long, value_name = "PATH", value_parser = path_prefix)]
    pub(super) http_path_prefix: Option<String>,
    /// The header Strict-Transport-Security of their answers, such as max-age=31536000
    #[arg(long, value_name = "POLICY", value_parser = header_value)]
    pub(super) http_hsts: Option<HeaderValue>,
    /// Have /metrics on a --prometheus address give each queue, connection and channel
    #[arg(long)]
    pub(super) metrics_per_object: bool,
    /// Serve metrics only to users with the tag monitoring
    #[arg(long)]
    pub(super) metrics_need_login: bool,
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
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = size(KIB..=Config::BODY_BYTES_CEILING))]
    max_message_size: u64,
    /// The largest frame that a client may ask for
    #[arg(long, value_name = "SIZE", default_value = "128KiB")]
    #[arg(value_parser = size(4 * KIB..=MIB))]
    frame_max: u64,
    /// The most channels that a client may ask for
    #[arg(long, value_name = "COUNT", default_value = "2047", value_parser = count(1..=u16::MAX))]
    channel_max: u16,
    /// The most connections on this node, or none
    #[arg(long, value_name = "COUNT", default_value = "none")]
    #[arg(value_parser = or_none(count(0..=u64::MAX)))]
    node_connection_max: OrNone<u64>,
    /// The most channels on this node, or none
    #[arg(long, value_name = "COUNT", default_value = "none")]
    #[arg(value_parser = or_none(count(0..=u64::MAX)))]
    node_channel_max: OrNone<u64>,
    /// The heartbeat that clients are offered, or 0; a client's own choice wins
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    heartbeat: u16,
    /// How long a client has from connecting until its vhost is open
    #[arg(long, value_name = "TIME", default_value = "10s")]
    #[arg(value_parser = duration(HANDSHAKE_TIMES))]
    handshake_timeout: Duration,
    /// How long a delivery may stay unacknowledged, or none
    #[arg(long, value_name = "TIME", default_value = "30m")]
    #[arg(value_parser = or_none(duration(Duration::from_millis(100)..=TEN_YEARS)))]
    consumer_timeout: OrNone<Duration>,
    /// How long a thread stays awake after a request while they come quickly, or none
    #[arg(long, value_name = "TIME", default_value = "50us")]
    #[arg(value_parser = or_none(duration(Duration::from_micros(1)..=Duration::from_millis(1))))]
    busy_poll: OrNone<Duration>,
}

pub(super) fn path_prefix(text: &str) -> Result<String, &'static str> {
    let is_plain = text.chars().all(|it| it.is_ascii_alphanumeric() || "/-._~%".contains(it));
    (is_plain && text.len() <= 255).then(|| text.into()).ok_or("expected a path such as /rabbitmq")
}

fn header_value(text: &str) -> Result<HeaderValue, &'static str> {
    text.parse().map_err(|_| "expected one line of text")
}

fn queue_type(text: &str) -> Result<QueueType, String> {
    QueueType::parse(text.trim()).ok_or_else(|| "expected one of classic, quorum, stream".into())
}

impl Settings {
    pub(super) fn handshake_timeout(&self) -> Duration {
        self.limits.handshake_timeout
    }

    pub(crate) fn default_user(&self) -> Option<&str> {
        self.users.default_user.as_deref()
    }

    /// `None` if there are only the internal users
    pub(super) fn backends(&self) -> Result<Option<Chain>> {
        let Some(path) = &self.users.logins else { return Ok(Chain::new(&self.inherited.logins)?) };
        Ok(Chain::new(&Mapping::of_logins(path, std::env::vars_os())?.logins)?)
    }

    /// There is no `guest` if users come from elsewhere
    pub(super) fn config(&self, has_other_users: bool) -> Result<Config> {
        let Self { users, limits, inherited, .. } = self;
        Ok(Config {
            cluster_name: self.cluster_name.clone(),
            announces: Arc::new(self.event_exchange.into()),
            event_vhost: self.event_vhost.as_ref().unwrap_or(&users.default_vhost).clone(),
            node_connection_count_max: limits.node_connection_max.0,
            node_channel_count_max: limits.node_channel_max.0,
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
            release_memory: Some(allocator::release_free_memory),
            ..users.config(
                inherited.password.as_deref(),
                has_other_users,
                self.default_queue_type,
            )?
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use clap::{CommandFactory, FromArgMatches};

    use super::*;
    use crate::Cli;

    #[test]
    fn the_reference_page_has_every_flag_with_its_default_and_no_other() {
        let mut documented = BTreeMap::new();
        for row in
            include_str!("../../docs/configuration.md").lines().filter(|it| it.starts_with("| `--"))
        {
            let cells = Vec::from_iter(row.split('|').map(str::trim));
            let flags = cells[1].split(", ").map(|flag| &flag.trim_matches('`')[2..]);
            documented.extend(flags.map(|flag| (flag, cells[2])));
        }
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
