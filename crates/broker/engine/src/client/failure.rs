//! Why the engine says no.

use std::sync::Arc;

use arneb_amqp::ReplyCode;
use arneb_auth::Denied;
use arneb_core::Refusal;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Why a command has failed, or a client is refused or closed
///
/// The texts are RabbitMQ's where it has one, because clients match on them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's text says what it is")]
pub enum Failure {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Denied(#[from] Denied),
    #[error("message size {bytes} is larger than configured max size {max}")]
    TooLarge { bytes: u64, max: u64 },
    #[error("cannot switch from {from} to {to} mode")]
    ModeClash { from: &'static str, to: &'static str },
    #[error(
        "delivery acknowledgement on channel {channel} timed out. Timeout value used: {timeout_ms} ms. \
         This timeout value can be configured, see consumers doc guide to learn more"
    )]
    TimedOut { channel: u16, timeout_ms: u64 },
    #[error("this needs a channel")]
    NoChannel,
    #[error("channel {0} is open already")]
    ChannelInUse(u16),
    #[error("only the operator may change policies")]
    NotOperator,

    #[error("vhost {0} not found")]
    NoVhost(Box<str>),
    #[error("access to vhost '{vhost}' refused for user '{user}'")]
    NoAccess { vhost: Arc<str>, user: Arc<str> },
    #[error(
        "access to vhost '{vhost}' refused for user '{user}': connection limit ({max}) is reached"
    )]
    VhostLimit { vhost: Arc<str>, user: Arc<str>, max: u64 },
    #[error("connection refused for user '{user}': user connection limit ({max}) is reached")]
    UserLimit { user: Arc<str>, max: u64 },
    #[error(
        "number of channels opened for user '{user}' has reached the maximum allowed user limit of ({max})"
    )]
    ChannelLimit { user: Arc<str>, max: u64 },
    #[error("connection refused: node connection limit ({max}) is reached")]
    NodeLimit { max: u64 },
    #[error(
        "number of channels opened on this node has reached the maximum allowed limit of ({max})"
    )]
    NodeChannelLimit { max: u64 },

    #[error("vhost '{0}' is deleted")]
    VhostDeleted(Arc<str>),
    /// By an operator, or since the engine stops
    #[error("{0}")]
    Forced(Box<str>),
    /// A [`Visit`](crate::Visit) does not wait for an alarm to end
    #[error("the broker takes no messages while it is {0}")]
    Alarm(&'static str),
    #[error("the messages cannot be read: {0}")]
    Unreadable(Box<str>),

    #[error("the cluster's leader has changed {0}")]
    Failover(&'static str),
    #[error("the cluster's leader has changed, and this connection's exclusive queues are gone")]
    ExclusiveQueuesLost,
    /// Any of the others, as another node has told of it
    #[error("{text}")]
    Relayed { code: ReplyCode, text: Box<str> },
}

/// Its code and its text are all that a client is told, and so all that travels between nodes
impl Serialize for Failure {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.code(), self.to_string()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Failure {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Deserialize::deserialize(deserializer).map(|(code, text)| Self::Relayed { code, text })
    }
}

impl Failure {
    /// The code with which AMQP closes the channel or the connection
    pub fn code(&self) -> ReplyCode {
        match self {
            Self::Refused(refusal) => refusal.code(),
            Self::Denied(Denied::UserId { .. })
            | Self::TooLarge { .. }
            | Self::ModeClash { .. }
            | Self::Failover(_)
            | Self::TimedOut { .. } => ReplyCode::PreconditionFailed,
            Self::Denied(_) | Self::NotOperator => ReplyCode::AccessRefused,
            Self::NoChannel | Self::ChannelInUse(_) => ReplyCode::ChannelError,
            Self::NoVhost(_)
            | Self::NoAccess { .. }
            | Self::VhostLimit { .. }
            | Self::UserLimit { .. }
            | Self::NodeLimit { .. }
            | Self::NodeChannelLimit { .. }
            | Self::ChannelLimit { .. } => ReplyCode::NotAllowed,
            Self::VhostDeleted(_) | Self::Forced(_) | Self::ExclusiveQueuesLost => {
                ReplyCode::ConnectionForced
            }
            Self::Alarm(_) | Self::Unreadable(_) => ReplyCode::ResourceError,
            Self::Relayed { code, .. } => *code,
        }
    }
}
