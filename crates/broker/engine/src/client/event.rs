//! What the engine tells a client.

use std::sync::Arc;

use arneb_core::{
    Binding, Bookmark, ConsumerSpec, Delivery, Got, Imported, Message, Moved, QueueDescription,
    QueueStatus,
};
use serde::{Deserialize, Serialize};

use super::Failure;

/// Something to pass on. Events come in order, and each only once it is safe to tell
#[derive(Debug, Serialize, Deserialize)]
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
    /// The channel's credit has drained, and it has none now
    Drained {
        channel: u16,
        available_count: u64,
    },
    /// The channel, as a member of a group, is to start or to stop consuming
    Activate {
        channel: u16,
        is_active: bool,
    },
    /// For a proxy alone: where a consumer starts that has asked for the end of a stream
    StreamStart {
        channel: u16,
        tag: Arc<str>,
        offset: u64,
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
    Blocked(Box<str>),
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confirm {
    /// The last of them
    pub tag: u64,
    /// Whether it also answers others: all since the last answer
    pub multiple: bool,
    /// Whether a queue was too full, or a failover has left it unknown what became of them
    pub is_refused: bool,
    /// Whether they were mandatory, and no queue got them
    pub is_returned: bool,
}

/// The answer to a [`Request`](crate::Request)
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    /// How far the client had come, if that is known
    Bookmark(Option<Bookmark>),
    /// How many messages wait for the channel's consumer
    Available(u64),
    /// The queue, if there is one
    Description(Option<QueueDescription>),
    /// The bindings, if their ends exist
    Bindings(Option<Vec<Arc<Binding>>>),
    /// Names and values
    Marks(Vec<(Arc<str>, u128)>),
    /// How many messages were moved and skipped, and what came of the last try
    #[serde(skip)]
    #[expect(missing_docs, reason = "the variant names them")]
    Moved { moved_count: u64, skipped_count: u64, last: Result<Moved, Failure> },
    /// What came of an import
    #[serde(skip)]
    Imported(Imported),
}
