//! The answers, as the management API sends them. Times are RFC 3339 in UTC.

use std::fmt;
use std::net::IpAddr;

use arneb_core::Party;
use serde::{Deserialize, Serialize};

use crate::Tally;

/// What became of a call
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// The caller got a reply in time, which may have carried an exception
    Answered,
    /// There is no reply yet, and the deadline has not passed
    Pending,
    /// No queue is bound to its key
    Unroutable,
    /// It never left its queue
    ExpiredInQueue,
    /// It was delivered, and never acknowledged
    NotAcked,
    /// It was acknowledged, and then the server's connection closed
    ServerGone,
    /// It was acknowledged, and there has been no reply
    NoReply,
    /// The reply came after the deadline
    LateReply,
    /// The reply queue is gone or unread
    ReplyUnroutable,
    /// Another process took the reply
    ReplyMisdelivered,
    /// It was not seen, it is forgotten, or a gap hides what became of it
    Unknown,
}

/// How a request was sent
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// To one server, with a reply
    Call,
    /// To one server, without a reply
    Cast,
    /// To every server of a topic
    Fanout,
}

/// A fault that the doctor knows
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// A topic or a host has lost its server
    NoServer,
    /// A consumer does not acknowledge what it is sent
    FrozenConsumer,
    /// The calls to a topic or a host go unanswered
    CallsTimeOut,
    /// A stream's consumer waits for an offset that is far in the future
    StreamOffsetPastEnd,
    /// Replies are sent to a queue that does not exist
    MissingReplyQueue,
    /// Two connections read one reply queue
    SharedReplyQueue,
    /// Casts are sent where no queue is bound
    UnroutableCasts,
    /// Services declare the same queue or exchange in different forms
    QueueModeMismatch,
    /// Messages pile up in a fanout queue that has outlived its server
    OrphanedFanoutQueue,
    /// Notifications pile up
    UnreadNotifications,
}

macro_rules! display_as_in_json {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}
display_as_in_json!(Verdict, Kind, Fault);

/// Who is at the other end of a connection
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    /// Its program, or else the name of its connection, which may be empty
    pub program: String,
    /// Its process id, if the name of its connection has one
    pub pid: Option<u32>,
    /// Where it connected from; `None` for the management API
    pub address: Option<IpAddr>,
}

impl From<&Party> for Process {
    fn from(party: &Party) -> Self {
        let address = party.address.map(|address| address.ip().to_canonical());
        Self { program: party.program.to_string(), pid: party.pid, address }
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&*self.program, self.pid, self.address) {
            (_, _, None) => write!(f, "the management API"),
            (program, Some(pid), Some(address)) => write!(f, "{program} (pid {pid} on {address})"),
            ("", None, Some(address)) => write!(f, "a client on {address}"),
            (name, None, Some(address)) => write!(f, "{name} (on {address})"),
        }
    }
}

/// One call, cast or fanout
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HopReport {
    /// Its vhost
    pub vhost: String,
    /// How it was sent
    pub kind: Kind,
    /// The routing key without the server's name, or the fanout's topic
    pub topic: String,
    /// The method
    pub method: String,
    /// The exchange that it was published to
    pub exchange: String,
    /// Empty for a fanout
    pub routing_key: String,
    /// A call's id
    pub msg_id: Option<String>,
    /// From its context
    pub request_id: Option<String>,
    /// From its context
    pub global_request_id: Option<String>,
    /// When it was published
    pub sent_at: String,
    /// In a trace, how long after the first hop
    pub offset_ms: f64,
    /// The service that sent it: its program or, in a trace, what its process last acted as
    pub from: String,
    /// The service that it was sent to: the receiver's program if that tells, or else the topic
    pub to: String,
    /// Who published it
    pub sender: Process,
    /// Who it was last delivered to; for a fanout, first
    pub receiver: Option<Process>,
    /// The first few that a fanout was delivered to
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub receivers: Vec<Process>,
    /// How many queues it was routed to
    pub queues: usize,
    /// From its publish to that delivery
    pub queued_ms: Option<f64>,
    /// From its publish to that of its reply
    pub reply_ms: Option<f64>,
    /// The class of the exception in its reply
    pub failure: Option<String>,
    /// For a call
    pub verdict: Option<Verdict>,
    /// What became of it, in a few words
    pub outcome: String,
}

/// Why a call ended as it did
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Explanation {
    /// In a word
    pub verdict: Verdict,
    /// The call's id
    pub msg_id: String,
    /// What happened, in plain words
    pub summary: String,
    /// What to check next
    pub advice: String,
    /// All that was seen of it, in order
    pub steps: Vec<Step>,
    /// The call, if it is remembered
    pub call: Option<HopReport>,
    /// How far back the observer's memory reaches
    pub window: Coverage,
}

/// One thing that happened to a call
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    /// When
    pub at: String,
    /// How long after the call was published
    pub offset_ms: f64,
    /// What
    pub what: String,
}

/// What the observer knows of
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Coverage {
    /// Every hop since then is remembered, but for gaps
    pub since: String,
    /// The same for the calls that failed
    pub failures_since: String,
    /// Observations that were dropped, since the observer fell behind or could not read them
    pub dropped: u64,
    /// When the last one was
    pub last_gap_at: Option<String>,
    /// The memory that the hops and the methods' figures take
    pub memory_bytes: usize,
}

/// The figures of one method
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MethodReport {
    /// Its vhost
    pub vhost: String,
    /// As in [`HopReport::topic`]
    pub topic: String,
    /// Its name
    pub method: String,
    /// Its counts
    #[serde(flatten)]
    pub tally: Tally,
    /// Calls and casts a second, over the last five to ten seconds
    pub rate: f64,
    /// Of its latest 512 replies
    pub latency_ms: Option<Latencies>,
    /// The last ten minutes in steps of five seconds, without the idle ones
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<Vec<Moment>>,
}

/// Times from call to reply
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are percentiles")]
pub struct Latencies {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub max: f64,
}

/// Five seconds of a method
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moment {
    /// When they began
    pub at: String,
    /// The same, counted back from the latest five
    pub seconds_ago: u64,
    /// Calls and casts
    pub sent: u32,
    /// Replies
    pub replies: u32,
    /// Their mean latency
    pub mean_ms: f64,
    /// Their greatest
    pub max_ms: f64,
}

/// One service's requests to another, among the hops that are remembered
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edge {
    /// As in [`HopReport::from`]
    pub from: String,
    /// As in [`HopReport::to`]
    pub to: String,
    /// Calls
    pub calls: u64,
    /// Casts and fanouts
    pub casts: u64,
    /// The calls that failed or raised an exception
    pub failures: u64,
}

/// A fault that a vhost has
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    /// Which
    pub fault: Fault,
    /// Where
    pub vhost: String,
    /// The queue, exchange or routing key
    pub subject: String,
    /// What is wrong, in plain words
    pub summary: String,
    /// What to do about it
    pub cure: String,
}
