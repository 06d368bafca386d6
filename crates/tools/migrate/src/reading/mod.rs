//! Reads the source's queues and streams over AMQP.

mod feed;
mod stream_end;

use std::ops::Range;

use arneb_amqp::{Method, Table};
use arneb_amqp_client::{Answer, Channel, Fault};

pub(crate) use feed::Feed;
pub(crate) use stream_end::find_stream_end;

/// What the broker lists the mover's consumers as
pub(crate) const CONSUMER_TAG: &str = "arneb-mover";

/// Which messages to take, and how
pub(crate) struct Plan<'a> {
    /// The queue's name
    pub(crate) queue: &'a str,
    /// Where to stop
    pub(crate) extent: Extent,
    /// Whether to use `basic.get`. That is slower, but it takes no more than `extent`, and an
    /// auto-delete queue outlives it
    pub(crate) uses_gets: bool,
    /// The queue's limit, if it has one and allows `basic.get`. A message that has reached it is
    /// dropped if it is given back, so such messages are taken one at a time
    pub(crate) delivery_limit: Option<u64>,
}

/// How much of a queue to take
pub(crate) enum Extent {
    /// This many, or all if it has fewer. What is already on its way by then is taken too
    Count(u64),
    /// These of a stream, which must have the last of them
    Offsets(Range<u64>),
}

/// What a queue has
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    /// Its ready messages
    pub(crate) messages: u64,
    /// Its consumers
    pub(crate) consumers: u64,
}

/// Asks now, and returns a future for the answer. RabbitMQ's counts of a stream are not to be trusted
pub(crate) fn count(
    channel: &Channel,
    queue: &str,
) -> impl Future<Output = Result<Counts, Fault>> + use<> {
    let answer = channel.request(Method::QueueDeclare {
        queue,
        passive: true,
        durable: false,
        exclusive: false,
        auto_delete: false,
        no_wait: false,
        arguments: Table::default(),
    });
    async move {
        match answer.await? {
            Answer::Queue { message_count, consumer_count, .. } => {
                Ok(Counts { messages: message_count.into(), consumers: consumer_count.into() })
            }
            _ => Err(Fault::Lost("a declare was answered with no queue".into())),
        }
    }
}
