//! Takes one queue's messages to the target, or copies one stream.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arneb_amqp_client::{Connection, Delivery};

use crate::Error;
use crate::dial::Dialer;
use crate::mover::{Destination, Extent, Plan, find_stream_end, move_messages};
use crate::report::Progress;
use crate::source::Queue;
use crate::target::{Imported, Target};

/// While consumers read the source's stream, they may get to offsets that this run has not seen. The
/// target's own messages begin this far ahead, so that such a consumer misses none of them
const OFFSETS_KEPT_FREE: u64 = 1_000_000_000;

/// What all jobs share
pub(crate) struct Context {
    pub(crate) dialer: Dialer,
    pub(crate) target: Target,
    pub(crate) progress: Progress,
    pub(crate) interrupt: Arc<AtomicBool>,
}

pub(crate) struct Job {
    pub(crate) queue: Queue,
    /// For a stream, only what the source's statistics say
    pub(crate) message_count: u64,
    pub(crate) has_consumers: bool,
}

/// What a job has to tell, beside its progress
pub(crate) enum Done {
    Plainly,
    /// The target's stream had messages of its own, so the copies follow them under new offsets
    Renumbered,
}

impl Job {
    pub(crate) async fn run(&self, source: &Connection, context: &Context) -> Result<Done, Error> {
        match self.queue.is_stream() {
            true => self.copy_stream(source, context).await,
            false => self.move_queue(source, context).await.map(|()| Done::Plainly),
        }
    }

    async fn move_queue(&self, source: &Connection, context: &Context) -> Result<(), Error> {
        let mut sink = Sink::open(&self.queue, None, context).await?;
        // Taking only what fits gives nothing back, which would count against a delivery limit.
        let count = self.message_count.min(sink.last.room.unwrap_or(u64::MAX));
        let (is_all, may_get) = (count == self.message_count, !self.queue.refuses_gets());
        let plan = Plan {
            queue: &self.queue.name,
            extent: Extent::Count(count),
            uses_gets: may_get && (self.queue.auto_delete || !is_all),
            delivery_limit: self.queue.delivery_limit().filter(|_| may_get),
        };
        move_messages(source, plan, &mut sink, &context.interrupt).await?;
        if is_all || sink.last.room != Some(0) { Ok(()) } else { Err(Error::Full) }
    }

    async fn copy_stream(&self, source: &Connection, context: &Context) -> Result<Done, Error> {
        let end = find_stream_end(source, &self.queue.name).await?;
        let reserve_below = end + if self.has_consumers { OFFSETS_KEPT_FREE } else { 0 };
        let mut sink = Sink::open(&self.queue, Some(reserve_below), context).await?;
        let start = sink.last.imported_below;
        if (1..start).contains(&end) {
            return Err(Error::StreamRemade);
        }
        let extent = Extent::Offsets(start..end);
        let plan = Plan { queue: &self.queue.name, extent, uses_gets: false, delivery_limit: None };
        move_messages(source, plan, &mut sink, &context.interrupt).await?;
        let Imported { imported_below, next_offset, .. } = sink.last;
        Ok(if imported_below > start && next_offset > imported_below {
            Done::Renumbered
        } else {
            Done::Plainly
        })
    }
}

/// The queue of the same name at the target
struct Sink<'a> {
    queue: &'a Queue,
    context: &'a Context,
    /// The target's last answer
    last: Imported,
}

impl<'a> Sink<'a> {
    /// Asks the target first, so that nothing leaves the source for a queue that can't take it
    async fn open(
        queue: &'a Queue,
        reserve_below: Option<u64>,
        context: &'a Context,
    ) -> Result<Self, Error> {
        Ok(Self { queue, context, last: context.target.import(queue, &[], reserve_below).await? })
    }
}

impl Destination for Sink<'_> {
    type Error = Error;

    async fn put(&mut self, messages: &[Delivery]) -> Result<usize, Error> {
        let max = self.last.max_message_size;
        let fitting = match messages.iter().position(|message| message.body().len() > max) {
            Some(0) => return Err(Error::TooLarge { bytes: messages[0].body().len(), max }),
            Some(count) => &messages[..count],
            None => messages,
        };
        self.last = self.context.target.import(self.queue, fitting, None).await?;
        self.context.progress.add_messages(self.queue, self.last.imported as u64);
        if self.last.imported > 0 { Ok(self.last.imported) } else { Err(Error::Full) }
    }
}
