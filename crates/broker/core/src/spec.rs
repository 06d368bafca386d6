//! What clients declare.

use std::fmt;

use arneb_amqp::TableBuf;
use serde::{Deserialize, Serialize};

use crate::arguments::{queue_type, with_queue_type};

/// An exchange as it was declared
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExchangeSpec {
    /// Empty for the default exchange
    pub name: Box<str>,
    /// One of [`Self::KINDS`]
    pub kind: Box<str>,
    /// Whether it survives a restart
    pub durable: bool,
    /// Whether it goes with its last outgoing binding
    pub auto_delete: bool,
    /// Whether only other exchanges may send to it
    pub internal: bool,
    /// All arguments, known or not
    pub arguments: TableBuf,
}

impl ExchangeSpec {
    /// The types that users declare, with a few words on each
    pub const KINDS: [(&str, &str); 9] = [
        ("direct", "AMQP direct exchange, as per the AMQP specification"),
        ("fanout", "AMQP fanout exchange, as per the AMQP specification"),
        ("headers", "AMQP headers exchange, as per the AMQP specification"),
        ("topic", "AMQP topic exchange, as per the AMQP specification"),
        ("x-consistent-hash", "Gives a key to one binding, by the weight in its routing key"),
        ("x-delayed-message", "Holds a message for its x-delay, and then routes it"),
        ("x-local-random", "Gives a message to one binding at random"),
        ("x-modulus-hash", "Gives a key to one binding, by the remainder of its hash"),
        ("x-random", "Gives a message to one binding at random"),
    ];
}

/// A queue as it was declared
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueSpec {
    /// Never empty
    pub name: Box<str>,
    /// Whether it survives a restart; never, if it is exclusive
    pub durable: bool,
    /// Whether it belongs to one connection, and goes with it
    pub exclusive: bool,
    /// Whether it goes with its last consumer
    pub auto_delete: bool,
    /// All arguments, known or not. Once declared, it has `x-queue-type` among them
    pub arguments: TableBuf,
}

impl QueueSpec {
    /// The type that it gets in a vhost with this default; `None` if it names an unknown one
    pub fn declared_type(&self, default: QueueType) -> Option<QueueType> {
        queue_type(&with_queue_type(self.clone(), default))
    }
}

/// The value of `x-queue-type`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum QueueType {
    /// An ordinary queue
    #[default]
    Classic,
    /// The same engine, with RabbitMQ's rules for quorum queues
    Quorum,
    /// A log that consuming does not shorten
    Stream,
}

impl QueueType {
    /// Every type
    pub const ALL: [Self; 3] = [Self::Classic, Self::Quorum, Self::Stream];

    /// The type of that name
    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    /// What clients call it
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
            Self::Stream => "stream",
        }
    }
}

impl fmt::Display for QueueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Where a binding leads
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Destination {
    /// To the queue of this name
    Queue(Box<str>),
    /// To the exchange of this name
    Exchange(Box<str>),
}

/// A route out of an exchange. All four fields make its identity
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Binding {
    /// The exchange
    pub source: Box<str>,
    /// The other end
    pub destination: Destination,
    /// A key, or a topic exchange's pattern
    pub routing_key: Box<str>,
    /// Once bound, in the order of their keys
    pub arguments: TableBuf,
}

impl Binding {
    /// The same binding, however a client ordered its arguments
    pub(crate) fn normalized(self) -> Self {
        let mut arguments: Vec<_> = self.arguments.as_table().iter().collect();
        arguments.sort_by_key(|&(key, _)| key);
        Self { arguments: arguments.into_iter().collect(), ..self }
    }
}
