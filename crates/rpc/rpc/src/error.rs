use std::time::Duration;

use arneb_oslo::exceptions::{MessageDeliveryFailure, MessagingTimeout, RuntimeError};
use arneb_oslo::{DecodeError, EncodeError, Exception, Failure, Version};

use crate::UrlError;

/// Any error, for hooks and tasks whose errors are only logged or printed
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a call, a cast or a start failed
///
/// In a handler, `?` passes it on to the caller: a remote exception as it came, and anything else
/// as the exception that oslo.messaging has for it.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The method raised an exception; [`downcast`](Self::downcast) gives it its type
    #[error(transparent)]
    Remote(#[from] Failure),
    /// Time ran out. The message may or may not have been delivered and run.
    #[error("timed out after {after:?} sending to {target}: {stall}")]
    Timeout {
        /// The routing key, or a fanout's exchange
        target: String,
        /// The timeout that ran out
        after: Duration,
        /// What was still awaited
        stall: Stall,
    },
    /// No server has ever listened there: a wrong topic, server, exchange or vhost
    #[error("no server listens on {routing_key:?} of exchange {exchange:?}")]
    Unroutable {
        /// The target's exchange
        exchange: String,
        /// `topic` or `topic.server`
        routing_key: String,
    },
    /// The client's version cap forbids the request, which was not sent
    #[error("the version cap {cap} doesn't allow {}", .version.map_or("a request without a version".into(), |it| format!("version {it}")))]
    VersionCap {
        /// What the request needs
        version: Option<Version>,
        /// The client's cap
        cap: Version,
    },
    /// A name is empty or too long, or a call has a fanout target
    #[error("invalid target: {0}")]
    InvalidTarget(String),
    /// The arguments or the payload have no JSON form
    #[error(transparent)]
    Encode(#[from] EncodeError),
    /// The reply is malformed, or its result is not of the expected type
    #[error("cannot read the reply: {0}")]
    Decode(#[from] DecodeError),
    /// The transport URL, or a file that it names, is wrong
    #[error(transparent)]
    Url(#[from] UrlError),
    /// No host of the URL could be reached, or each refused the login
    #[error("cannot connect to the broker: {0}")]
    Connect(String),
    /// The broker said no: a missing permission, a message over its size limit, a queue that peers
    /// declared in another mode, or one that took no message before the sender's retries ran out
    #[error("the broker refused: {0}")]
    Refused(String),
    /// The queue manager could not claim a name
    #[error("cannot name a queue: {0}")]
    QueueName(String),
    /// [`Transport::close`](crate::Transport::close) was called
    #[error("the transport is closed")]
    Closed,
}

/// What a sender was waiting for when its [time ran out](Error::Timeout)
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Stall {
    /// The broker is down or out of reach, for this reason
    #[error("no connection to the broker: {0}")]
    Disconnected(String),
    /// The broker has a memory or disk alarm
    #[error("the broker blocks publishers: {0}")]
    Blocked(String),
    /// The broker is frozen, or the queue has no leader
    #[error("the broker did not answer")]
    Unconfirmed,
    /// The queue is at its length limit, or lives on a host that is down
    #[error("the queue is full, or its host is down")]
    QueueRefuses,
    /// The queue went away with a broker, and its server has not declared it again
    #[error("the queue is gone, and no server has declared it again")]
    QueueGone,
    /// The server is stopped, busy or slow
    #[error("no reply to message ID {msg_id}")]
    NoReply {
        /// The call's id
        msg_id: String,
    },
    /// The server of a monitored call has died, or has not started the call
    #[error("no keep-alive or reply to message ID {msg_id}")]
    NoKeepAlive {
        /// The call's id
        msg_id: String,
    },
}

impl Error {
    /// Returns the remote exception, if it is an `E`
    pub fn downcast<E: Exception>(&self) -> Option<E> {
        match self {
            Self::Remote(failure) => failure.downcast(),
            _ => None,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Remote(failure) => failure,
            Error::Timeout { .. } => MessagingTimeout(error.to_string()).into(),
            Error::Unroutable { .. } | Error::Connect(_) | Error::Refused(_) | Error::Closed => {
                MessageDeliveryFailure(error.to_string()).into()
            }
            _ => RuntimeError(error.to_string()).into(),
        }
    }
}
