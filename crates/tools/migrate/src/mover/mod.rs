//! Takes a queue's messages from an AMQP 0-9-1 broker to a [`Destination`], in order and in batches.
//!
//! A message is acknowledged only once the destination has it for good. So whichever end fails, none
//! is lost, and at most one batch arrives twice.

mod feed;
mod stream_end;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use arneb_amqp::{Method, Table};
use arneb_amqp_client::{Answer, Channel, Connection, Delivery, Fault};

use feed::Feed;
pub use stream_end::find_stream_end;

/// What the broker lists the mover's consumers as
pub const CONSUMER_TAG: &str = "arneb-mover";
/// For the connection's `Driver::with_held_bytes_max`: one batch on its way, and the next arriving
pub const HELD_BYTES_MAX: usize = 2 * feed::BATCH_BYTES;

/// Where messages go
pub trait Destination {
    /// Why it takes no more
    type Error: From<Fault>;

    /// Returns how many of the messages, from the first on, it has confirmed
    ///
    /// It is offered the rest again, so it must take at least one or fail.
    fn put(
        &mut self,
        messages: &[Delivery],
    ) -> impl Future<Output = Result<usize, Self::Error>> + Send;
}

/// Which messages to take, and how
pub struct Plan<'a> {
    /// The queue's name
    pub queue: &'a str,
    /// Where to stop
    pub extent: Extent,
    /// Whether to use `basic.get`. That is slower, but it takes no more than `extent`, and an
    /// auto-delete queue outlives it
    pub uses_gets: bool,
    /// The queue's limit, if it has one and allows `basic.get`. A message that has reached it is
    /// dropped if it is given back, so such messages are taken one at a time
    pub delivery_limit: Option<u64>,
}

/// How much of a queue to take
pub enum Extent {
    /// This many, or all if it has fewer. What is already on its way by then is taken too
    Count(u64),
    /// These of a stream, which must have the last of them
    Offsets(Range<u64>),
}

/// What a queue has
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// Its ready messages
    pub messages: u64,
    /// Its consumers
    pub consumers: u64,
}

/// Asks now, and returns a future for the answer. RabbitMQ's counts of a stream are not to be trusted
pub fn count(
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

/// Moves what `plan` says. Once `interrupt` is set, it moves only what is already on its way
///
/// After a failure the broker takes back what was not acknowledged.
pub async fn move_messages<D: Destination>(
    source: &Connection,
    plan: Plan<'_>,
    destination: &mut D,
    interrupt: &AtomicBool,
) -> Result<(), D::Error> {
    let mut feed = Feed::open(source, plan).await?;
    while let Some(mut batch) = feed.next_batch().await? {
        if interrupt.load(Ordering::Relaxed) {
            feed.finish();
        }
        let mut rest = &mut batch[..];
        while !rest.is_empty() {
            let confirmed;
            (confirmed, rest) = match destination.put(rest).await {
                Ok(count) => rest.split_at_mut(count.min(rest.len())),
                Err(error) => {
                    // The channel's end gives all back at once, and so in order.
                    drop(feed);
                    return Err(error);
                }
            };
            Delivery::ack_oldest(confirmed);
        }
    }
    Ok(())
}
