//! What a vhost has for its driver to log.

use std::fmt;
use std::sync::Arc;

use crate::Resource;

/// Something that an operator should know, and that no client is told
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// A queue's dead letter was dropped. This is told once a minute at most for each queue
    DeadLetterDropped {
        /// Where it died
        queue: Resource,
        /// Why it did not arrive
        cause: DropCause,
    },
    /// A vhost has as many ids for deduplication as it may. This is told once a minute at most
    IdsForgotten {
        /// Which
        vhost: Arc<str>,
        /// How many
        max: usize,
    },
}

/// Why a dead letter did not arrive
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropCause {
    /// The dead-letter exchange does not exist, or routes it nowhere
    NoRoute,
    /// It has died in that queue before, and no consumer has rejected it since
    Cycle,
    /// A queue was full and refuses publishes
    Refused,
    /// Full queues had made as many dead letters of one message as they may
    Limit,
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (queue, cause) = match self {
            Self::DeadLetterDropped { queue, cause } => (queue, cause),
            Self::IdsForgotten { vhost, max } => {
                return write!(
                    f,
                    "vhost '{vhost}' remembers {max} ids for deduplication, and forgets the oldest \
                     before their window has passed: raise the memory limit, or lower x-cache-ttl"
                );
            }
        };
        let why = match cause {
            DropCause::NoRoute => "its dead-letter exchange is missing, or routes them to no queue",
            DropCause::Cycle => "they would go round a cycle of queues for ever",
            DropCause::Refused => "a queue that they are routed to is full",
            DropCause::Limit => "full queues have made too many of one message",
        };
        write!(f, "dead letters of {queue} are dropped: {why}")
    }
}
