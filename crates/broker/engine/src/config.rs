use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use arneb_auth::Authority;
use arneb_format::FormatLevel;

use crate::Defaults;

/// What an operator can choose. The defaults are RabbitMQ's
#[derive(Clone, Debug)]
pub struct Config {
    /// What the management API calls this node
    pub node_name: Option<String>,
    /// What the cluster is called until the global parameter `cluster_name` is set
    pub cluster_name: Option<String>,
    /// The most connections on one node
    pub node_connection_count_max: Option<u64>,
    /// The most channels on one node
    pub node_channel_count_max: Option<u64>,
    /// The largest message body
    pub body_bytes_max: u64,
    /// The largest frame that a client may ask for
    pub frame_bytes_max: u32,
    /// The most channels that a client may ask for
    pub channel_count_max: u16,
    /// The heartbeat that is offered; the client's choice wins
    pub heartbeat_seconds: u16,
    /// How long a client has from connecting until its vhost is open
    pub handshake_timeout: Duration,
    /// How long a delivery may stay unsettled, unless its queue or consumer says otherwise
    pub consumer_timeout: Option<Duration>,
    /// As in [`arneb_core::Config`]
    pub relaxes_redeclaration: bool,
    /// How long a thread stays awake after a request, while they follow each other closely
    pub busy_poll: Option<Duration>,
    /// What the process may take; by default 60% of the machine's or the cgroup's memory
    pub memory_bytes_max: Option<u64>,
    /// The free space below which the disk alarm is raised
    pub disk_free_bytes_min: u64,
    /// How much of all backlogs together stays in memory; an eighth of the memory limit at most
    pub backlog_memory_bytes: u64,
    /// What the observer of RPC may take; `None` turns it off
    pub observer_memory_bytes: Option<u64>,
    /// The users that may log in from this machine only
    pub loopback_users: Vec<String>,
    /// The ways to log in that clients are offered, in this order
    pub mechanisms: Vec<Mechanism>,
    /// The backends that logins go through, if any is outside the broker
    pub authority: Option<Arc<dyn Authority>>,
    /// Whether what happens is published to `amq.rabbitmq.event`. See [`Engine::set_announcing`](crate::Engine)
    pub announces: Arc<AtomicBool>,
    /// The vhost that has that exchange
    pub event_vhost: String,
    /// Whether the log names a refused user who does not exist. Such a name may be a password
    pub logs_unknown_users: bool,
    /// What new users and vhosts get
    pub defaults: Defaults,
    /// The administrator that is made at a start when there is none
    pub first_user: Option<FirstUser>,
    /// Whether a new data folder gets the administrator `guest`, if there is no `first_user`
    pub makes_guest: bool,
    /// Called when much memory has been freed, to have the allocator give it back to the system
    pub release_memory: Option<fn()>,
    /// What only tests change
    pub internals: Internals,
}

/// What tests change to reach rare cases quickly
#[derive(Clone, Copy, Debug)]
pub struct Internals {
    /// As in [`arneb_core::Config`]
    pub work_per_turn: usize,
    /// The highest level that the engine claims to read, so that it can play another release
    pub format_level: FormatLevel,
    /// Whether every turn ends with [`arneb_core::Vhost::check_invariants`]
    pub checks_invariants: bool,
}

impl Default for Internals {
    fn default() -> Self {
        let work_per_turn = arneb_core::Config::default().work_per_turn;
        Self { work_per_turn, format_level: FormatLevel::NEWEST, checks_invariants: false }
    }
}

impl Config {
    /// The most that `body_bytes_max` may be, as in RabbitMQ
    pub const BODY_BYTES_CEILING: u64 = 512 << 20;

    /// The field of that name, or else `arneb@` and the machine's name
    pub fn node_name(&self) -> String {
        self.node_name.clone().unwrap_or_else(|| format!("arneb@{}", crate::machine::host_name()))
    }

    /// The machine's memory or, if that is less, what this process's control groups allow
    pub fn machine_memory_bytes() -> u64 {
        crate::machine::memory_bytes()
    }

    /// Refuses a body that is too large. A protocol calls this as soon as it knows the size
    #[inline]
    pub fn check_body(&self, bytes: u64) -> Result<(), crate::Failure> {
        let max = self.body_bytes_max;
        if bytes <= max { Ok(()) } else { Err(crate::Failure::TooLarge { bytes, max }) }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            node_name: None,
            cluster_name: None,
            node_connection_count_max: None,
            node_channel_count_max: None,
            body_bytes_max: 16 << 20,
            frame_bytes_max: 128 << 10,
            channel_count_max: 2047,
            heartbeat_seconds: 60,
            handshake_timeout: Duration::from_secs(10),
            consumer_timeout: Some(Duration::from_mins(30)),
            relaxes_redeclaration: false,
            busy_poll: Some(Duration::from_micros(50)),
            memory_bytes_max: None,
            disk_free_bytes_min: 50_000_000,
            backlog_memory_bytes: 24 << 20,
            observer_memory_bytes: Some(32 << 20),
            loopback_users: vec!["guest".into()],
            mechanisms: Mechanism::ALL.into(),
            authority: None,
            announces: Arc::default(),
            event_vhost: "/".into(),
            logs_unknown_users: false,
            defaults: Defaults::default(),
            first_user: None,
            makes_guest: true,
            release_memory: None,
            internals: Internals::default(),
        }
    }
}

/// A SASL mechanism
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    /// A name and a password
    Plain,
    /// The same in a field table
    AmqPlain,
    /// As `guest`, with the password `guest`
    Anonymous,
    /// As the user that the client's certificate names
    External,
}

impl Mechanism {
    /// Every one
    pub const ALL: [Self; 4] = [Self::Plain, Self::AmqPlain, Self::Anonymous, Self::External];

    /// What clients call it
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::AmqPlain => "AMQPLAIN",
            Self::Anonymous => "ANONYMOUS",
            Self::External => "EXTERNAL",
        }
    }
}

/// A login that gets the tags and the permissions in [`Defaults`]
#[derive(Clone)]
pub struct FirstUser {
    /// Its name
    pub name: String,
    /// Its password
    pub password: String,
}

impl fmt::Debug for FirstUser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FirstUser").field("name", &self.name).finish_non_exhaustive()
    }
}
