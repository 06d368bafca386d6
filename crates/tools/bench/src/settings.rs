//! What a user can set, as structs that are also the command line's flags.

use std::fmt::Display;
use std::ops::RangeInclusive;

use clap::{Args, FromArgMatches, ValueEnum};

use crate::Error;
use crate::call::QueueKind;
use crate::message::LABEL_BYTES;

/// RabbitMQ's own ceiling for its `max_message_size`
const BODY_BYTES_MAX: usize = 512 << 20;
/// The checker keeps a few words for each pair of a publisher and a consumer
const PAIRS_MAX: usize = 1_000_000;

/// How to measure
#[derive(Args, Clone, Debug)]
pub struct Settings {
    /// Seconds to measure for, after a fifth as long to warm up
    #[arg(long, default_value_t = 5.0, value_name = "S")]
    pub seconds: f64,
    /// Messages in flight, in place of the scenario's own figure
    #[arg(long, value_name = "N")]
    pub window: Option<u64>,
    /// The broker's process on this machine, to report its CPU and memory
    #[arg(long)]
    pub pid: Option<u32>,
    /// Fail after this many seconds without progress
    #[arg(long, default_value_t = 20.0, value_name = "S")]
    pub stall: f64,
    /// churn: how many agents connect
    #[arg(long, default_value_t = 1000, value_name = "N")]
    pub agents: u16,
    /// topic10k: how many bindings the exchange has
    #[arg(long, default_value_t = 10_000, value_name = "N")]
    pub bindings: usize,
    /// backlog: its size in MiB
    #[arg(long, default_value_t = 2048, value_name = "N")]
    pub mib: u64,
    /// backlog: bytes per message
    #[arg(long, default_value_t = 1024, value_name = "BYTES")]
    pub body: usize,
}

impl Settings {
    pub(crate) fn validate(&self) -> Result<(), Error> {
        within("--seconds", self.seconds, 0.001..=86_400.0)?;
        within("--window", self.window.unwrap_or(1), 1..=1_000_000_000)?;
        within("--stall", self.stall, 0.001..=86_400.0)?;
        within("--agents", self.agents, 1..=50_000)?;
        within("--bindings", self.bindings, 10..=1_000_000)?;
        within("--mib", self.mib, 1..=1 << 20)?;
        within("--body", self.body, LABEL_BYTES..=BODY_BYTES_MAX)
    }
}

/// The `x-queue-type` to declare
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum QueueType {
    /// Durable if the messages are persistent
    Classic,
    /// Always durable
    Quorum,
}

/// Publishers that send to queues in turn, through the default exchange, and their consumers
#[derive(Args, Clone, Debug)]
pub struct Shape {
    /// Publishing connections
    #[arg(long, default_value_t = 1, value_name = "N")]
    pub publishers: u16,
    /// Consuming connections, spread over the queues
    #[arg(long, default_value_t = 1, value_name = "N")]
    pub consumers: u16,
    /// Queues
    #[arg(long, default_value_t = 1, value_name = "N")]
    pub queues: u16,
    /// Bytes per message
    #[arg(long, default_value_t = 1024, value_name = "BYTES")]
    pub size: usize,
    /// Messages a second from all publishers together [default: unlimited]
    #[arg(long, value_name = "N")]
    pub rate: Option<u64>,
    /// Use confirms, with up to N outstanding per publisher
    #[arg(long, value_name = "N")]
    pub confirms: Option<u64>,
    /// Ack each message, with this prefetch (0: unlimited) [default: no acks]
    #[arg(long, value_name = "N")]
    pub prefetch: Option<u16>,
    /// Send persistent messages to durable queues
    #[arg(long)]
    pub persistent: bool,
    /// The type of the queues
    #[arg(long, value_enum, default_value_t = QueueType::Classic, value_name = "TYPE")]
    pub queue_type: QueueType,
}

impl Shape {
    pub(crate) fn validate(&self) -> Result<(), Error> {
        within("--publishers", self.publishers, 1..=50_000)?;
        within("--consumers", self.consumers, 1..=50_000)?;
        within("--queues", self.queues, 1..=50_000)?;
        within("--size", self.size, LABEL_BYTES..=BODY_BYTES_MAX)?;
        within("--rate", self.rate.unwrap_or(1), 1..=1_000_000_000)?;
        within("--confirms", self.confirms.unwrap_or(1), 1..=1_000_000_000)?;
        let pairs = usize::from(self.publishers) * usize::from(self.consumers.max(self.queues));
        within("--publishers times the larger of --consumers and --queues", pairs, 1..=PAIRS_MAX)
    }

    pub(crate) fn queue_kind(&self) -> QueueKind {
        match self.queue_type {
            QueueType::Quorum => QueueKind::Quorum,
            QueueType::Classic if self.persistent => QueueKind::Durable,
            QueueType::Classic => QueueKind::Transient,
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        without_flags()
    }
}

impl Default for Shape {
    fn default() -> Self {
        without_flags()
    }
}

fn without_flags<T: Args + FromArgMatches>() -> T {
    let matches = T::augment_args(clap::Command::new("defaults")).get_matches_from(["defaults"]);
    T::from_arg_matches(&matches).expect("no flag is required")
}

fn within<T: PartialOrd + Display>(
    flag: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), Error> {
    if range.contains(&value) {
        return Ok(());
    }
    let (least, most) = range.into_inner();
    Err(Error::Settings(format!("{flag} must be from {least} to {most}, not {value}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_out_of_range_is_refused_by_its_flag() {
        let refusal = |result: Result<(), Error>| result.unwrap_err().to_string();
        assert_eq!(
            refusal(Shape { size: 15, ..Shape::default() }.validate()),
            "--size must be from 16 to 536870912, not 15"
        );
        assert_eq!(
            refusal(Settings { seconds: f64::NAN, ..Settings::default() }.validate()),
            "--seconds must be from 0.001 to 86400, not NaN"
        );
        let crowd = Shape { publishers: 2000, queues: 2000, ..Shape::default() };
        assert!(refusal(crowd.validate()).starts_with("--publishers times"));
    }
}
