//! What the engine tells a client.

use std::sync::Arc;

use arneb_amqp::ReplyCode;
use arneb_auth::Denied;
use arneb_core::{ConsumerSpec, Delivery, Got, Message, Moved, QueueStatus, Refusal};

/// Something to pass on. Events come in order, and each only once it is safe to tell
#[derive(Debug)]
#[expect(missing_docs, reason = "`channel` and `label` are those of the command")]
pub enum Event {
    /// A message for one of the client's consumers
    Deliver(Arc<ConsumerSpec>, Delivery),
    /// A mandatory message that no queue got. It comes before its confirm
    Return {
        channel: u16,
        message: Message,
    },
    /// A consumer whose queue was deleted
    Cancelled {
        channel: u16,
        tag: Arc<str>,
    },
    Confirm {
        channel: u16,
        confirm: Confirm,
    },
    Reply {
        channel: u16,
        label: u32,
        reply: Box<Reply>,
    },
    /// The engine has closed the channel. `label` is zero if no command was the cause
    Failed {
        channel: u16,
        label: u32,
        failure: Box<Failure>,
    },
    /// The client may not publish until `Unblocked`, for this reason
    Blocked(&'static str),
    Unblocked,
    /// The engine has closed the client, and has dropped the commands that were left
    Closed(Box<Failure>),
}

/// Where a client's events go
pub trait Sink {
    /// Passes an event on
    fn handle_event(&mut self, event: Event);

    /// The same for an [`Event::Deliver`], which is quicker to encode where it lies than to move
    fn handle_delivery(&mut self, consumer: &Arc<ConsumerSpec>, delivery: &Delivery) {
        self.handle_event(Event::Deliver(consumer.clone(), delivery.clone()));
    }
}

impl<F: FnMut(Event)> Sink for F {
    fn handle_event(&mut self, event: Event) {
        self(event);
    }
}

/// The answer to publishes, which each channel counts from one
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Confirm {
    /// The last of them
    pub tag: u64,
    /// Whether it also answers others: all since the last answer
    pub multiple: bool,
    /// Whether a queue was too full
    pub is_refused: bool,
}

/// The answer to a [`Request`](crate::Request)
#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    /// There is nothing more to say
    Done,
    /// Whether it made or removed anything
    Changed(bool),
    /// The consumer's tag
    Consumer(Arc<str>),
    /// The queue's name, and what it holds
    Queue(Box<str>, QueueStatus),
    /// How many ready messages went, unless there was no such queue
    Removed(Option<u64>),
    /// A message, or none
    Got(Got),
    /// How many messages were moved, and what came of the last try
    Moved(u64, Result<Moved, Failure>),
}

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
}

impl Failure {
    /// The code with which AMQP closes the channel or the connection
    pub fn code(&self) -> ReplyCode {
        match self {
            Self::Refused(refusal) => refusal.code(),
            Self::Denied(Denied::UserId { .. })
            | Self::TooLarge { .. }
            | Self::ModeClash { .. }
            | Self::TimedOut { .. } => ReplyCode::PreconditionFailed,
            Self::Denied(_) | Self::NotOperator => ReplyCode::AccessRefused,
            Self::NoChannel | Self::ChannelInUse(_) => ReplyCode::ChannelError,
            Self::NoVhost(_)
            | Self::NoAccess { .. }
            | Self::VhostLimit { .. }
            | Self::UserLimit { .. }
            | Self::ChannelLimit { .. } => ReplyCode::NotAllowed,
            Self::VhostDeleted(_) | Self::Forced(_) => ReplyCode::ConnectionForced,
            Self::Alarm(_) | Self::Unreadable(_) => ReplyCode::ResourceError,
        }
    }
}
