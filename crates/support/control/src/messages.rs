//! What is said at [`NODE_PATH`], as JSON.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Where a node tells its [`NodeStatus`], and takes an [`Order`]
pub const NODE_PATH: &str = "/node";

/// A process, whether or not its broker runs
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeStatus {
    /// Such as `rabbit@mq1`
    pub name: String,
    /// Of the process
    pub pid: u32,
    /// What its broker is doing
    pub phase: Phase,
    /// Why it cannot serve, if it is a cluster's node that has no leader
    pub hindrance: Option<String>,
    /// From [`Order::Drain`] until [`Order::Revive`] or the next start
    pub is_under_maintenance: bool,
    /// What is open now
    pub listeners: Vec<ListenerStatus>,
    /// `HOST:PORT`, as [`Order::JoinCluster`] takes it. `None` if it has no cluster secret
    pub cluster_address: Option<String>,
    /// What a share in `--memory-limit` is a share of
    pub machine_memory_bytes: u64,
    /// As an absolute path
    pub data_dir: PathBuf,
}

/// What a node's broker is doing
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// It reads its data or, in a cluster, has yet to find its first leader
    Starting,
    /// It has begun to serve clients
    Serving,
    /// After [`Order::StopApp`]
    Stopped,
}

/// One port
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListenerStatus {
    /// In RabbitMQ's words, such as `amqp/ssl` or `clustering`
    pub protocol: String,
    /// With the port that the system chose
    pub address: SocketAddr,
}

/// What a node can be told. An order whose goal already holds succeeds
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "order", rename_all = "snake_case")]
pub enum Order {
    /// Stop the broker as at SIGTERM, and keep the process
    StopApp,
    /// Read the settings again and start the broker. It is answered once that serves
    StartApp,
    /// Take a stopped broker out of its cluster, and delete its data
    Reset {
        /// Go on without the cluster's consent. One of three or more then counts this node as failed
        force: bool,
    },
    /// Stop the broker and end the process. It is answered once the data is closed
    Shutdown,
    /// Close the AMQP listeners and their connections, and hand any leadership over
    Drain,
    /// Undo [`Self::Drain`]
    Revive,
    /// Close the AMQP listeners, and keep their connections
    SuspendListeners,
    /// Undo [`Self::SuspendListeners`]
    ResumeListeners,
    /// Set this node's data aside, and join the cluster of another. A stopped broker stays stopped
    JoinCluster {
        /// `HOST:PORT` of any member, or of a single broker that has the same secret
        address: String,
    },
    /// Read the settings again, and open or close HTTP listeners as they say
    ReloadListeners,
    /// Move the disk alarm, until the process ends
    SetDiskFreeLimit {
        /// The least free space
        bytes: u64,
    },
    /// Change what every output of the log gets, until the process ends
    SetLogLevel {
        /// As `--log-level` takes it
        level: String,
    },
    /// Move the memory alarm, until the process ends
    SetMemoryLimit {
        /// The most memory. 0 blocks all publishers
        bytes: u64,
    },
}

/// The body of an error, in the shape that the management API has
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// [`Self::NOT_RUNNING`], or `refused`
    pub error: String,
    /// In words
    pub reason: String,
}

impl Refusal {
    /// The `error` of a request that needs the broker, while that is stopped or reads its data
    pub const NOT_RUNNING: &str = "not_running";

    /// For an order that could not be carried out
    pub fn new(reason: impl ToString) -> Self {
        Self { error: "refused".into(), reason: reason.to_string() }
    }

    /// For a request that needs the broker
    pub fn not_running() -> Self {
        let reason = "the broker is stopped or still starting: see start_app and await_startup";
        Self { error: Self::NOT_RUNNING.into(), reason: reason.into() }
    }
}
