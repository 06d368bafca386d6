//! What a vhost tells an observer about oslo.messaging's traffic. Other messages leave no trace.

use std::net::SocketAddr;
use std::sync::Arc;

use arneb_amqp::{Properties, Table, Value};
use smallvec::SmallVec;

use crate::{Message, Outcome, QueueSpec, Reason, Resource};

/// One thing that happened, in the order of [`Effects::observations`](crate::Effects)
#[derive(Clone, Debug)]
pub enum Observation {
    /// A client published a message
    Published(Publication),
    /// A message was handed to a client
    Delivered {
        /// Which
        spot: Spot,
        /// To whom
        to: Arc<Party>,
        /// Whether no acknowledgement will follow
        no_ack: bool,
        /// The message, if it was published before this broker began to serve
        recovered: Option<Message>,
    },
    /// A client settled a delivery, or the end of its channel did
    Settled {
        /// Which
        spot: Spot,
        /// How
        outcome: Outcome,
        /// Its queue at the time
        line: Line,
    },
    /// A requeued message went to the back of its queue
    Moved {
        /// Its old place
        from: Spot,
        /// Its new place
        to: Spot,
    },
    /// A queue dropped a message
    Died {
        /// Which
        spot: Spot,
        /// Why
        reason: Reason,
        /// Its queue at the time
        line: Line,
    },
    /// A queue was purged or deleted while messages waited in it
    Cleared {
        /// As in [`Spot::queue`]
        queue: u64,
    },
    /// A connection that messages were delivered to has ended
    Closed(Arc<Party>),
    /// A service declared a queue or an exchange in another form than it has
    Clashed {
        /// Who
        by: Arc<Party>,
        /// What
        resource: Resource,
        /// The argument, and both of its values
        difference: String,
    },
}

/// A message, and where it went
#[derive(Clone, Debug)]
pub struct Publication {
    /// Who published it
    pub from: Arc<Party>,
    /// The message
    pub message: Message,
    /// Whether the publisher is told if no queue gets it
    pub mandatory: bool,
    /// How much of the routing key is the topic; the rest names a server
    pub topic_len: usize,
    /// The queues that it was routed to
    pub queue_count: usize,
    /// The first [`Self::ARRIVALS_MAX`] of them, led by the one that its routing key names
    pub arrivals: SmallVec<[Arrival; 1]>,
}

impl Publication {
    /// A fanout can reach thousands of queues, and a few show what became of it
    pub const ARRIVALS_MAX: usize = 8;
}

/// A message reaching one queue
#[derive(Clone, Debug)]
pub struct Arrival {
    /// The queue
    pub queue: Arc<QueueSpec>,
    /// `None` if the queue was too full
    pub spot: Option<Spot>,
    /// The queue just before
    pub line: Line,
}

/// Names a message in one queue of a vhost
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Spot {
    /// Never used for a second queue
    pub queue: u64,
    /// Counts that queue's messages
    pub seq: u64,
}

/// How well a queue is being served
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Line {
    /// Messages that wait
    pub ready_count: u64,
    /// Its consumers
    pub consumer_count: usize,
    /// How long it has had none
    pub unread_ms: u64,
    /// Whether its last consumer's channel is still open, as when a busy server takes a break
    pub is_paused: bool,
}

/// A delivery that has not been settled
#[derive(Clone, Debug)]
pub struct Held {
    /// Who has it
    pub by: Arc<Party>,
    /// Its queue
    pub queue: Arc<QueueSpec>,
    /// For how long
    pub held_ms: u64,
    /// The message's `expiration`, which only a call has
    pub ttl_ms: Option<u64>,
    /// All that the same channel holds
    pub unacked_count: usize,
}

/// The client at the other end of a connection
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Party {
    /// Its program or, if there is no `pid`, whatever it calls the connection
    pub program: Box<str>,
    /// Known if it names its connections `program:pid:uuid`, as oslo.messaging does
    pub pid: Option<u32>,
    /// `None` for the management API
    pub address: Option<SocketAddr>,
    /// Whether it is Arneb's RPC library, which acknowledges a cast only once that has run
    pub acks_casts_late: bool,
}

impl Party {
    /// The longest `program`
    pub const PROGRAM_BYTES_MAX: usize = 64;

    /// Reads what a client says of itself in its handshake
    pub fn new(client_properties: Table<'_>, address: SocketAddr) -> Self {
        let text = |key| client_properties.get(key).and_then(Value::as_str).unwrap_or_default();
        let name = text("connection_name");
        let process = name.rsplit_once(':').and_then(|(process, _)| {
            let (program, pid) = process.rsplit_once(':')?;
            Some((program, Some(pid.parse().ok()?)))
        });
        let (program, pid) = process.unwrap_or((name, None));
        Self {
            program: program[..program.floor_char_boundary(Self::PROGRAM_BYTES_MAX)].into(),
            pid,
            address: Some(address),
            acks_casts_late: text("product") == "arneb-rpc",
        }
    }
}

/// Whether a body begins as oslo.messaging's envelope does, or is compressed as kombu does it
#[inline]
pub(crate) fn looks_like_oslo(properties: &Properties<'_>, body: &[u8]) -> bool {
    match body {
        [b'{', rest @ ..] => rest[..rest.len().min(32)].trim_ascii_start().starts_with(b"\"oslo."),
        _ => {
            properties.content_type == Some(b"application/json")
                && properties.headers.is_some_and(|headers| headers.get("compression").is_some())
        }
    }
}

#[cfg(test)]
mod tests {
    use arneb_amqp::TableBuf;

    use super::*;

    #[test]
    fn a_connection_name_gives_program_and_pid() {
        for (name, program, pid) in [
            ("nova-compute:41:6e1c2b7a-03f4", "nova-compute", Some(41)),
            ("mod_wsgi: a:7:6e1c", "mod_wsgi: a", Some(7)),
            ("billing:eu:1", "billing:eu:1", None),
            ("", "", None),
        ] {
            let table: TableBuf = [("connection_name", Value::from(name))].into_iter().collect();
            let party = Party::new(table.as_table(), ([127, 0, 0, 1], 1).into());
            assert_eq!((&*party.program, party.pid), (program, pid));
        }
    }
}
