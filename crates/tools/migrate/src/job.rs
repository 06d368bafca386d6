//! Takes one queue's messages to the target, or copies one stream.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arneb_amqp_client::{Connection, Delivery};
use arneb_mover::{Destination, move_messages};

use crate::Error;
use crate::api::Api;
use crate::dial::Dialer;
use crate::reading::{Extent, Feed, Plan, find_stream_end};
use crate::report::{Many, Progress};
use crate::source::{self, Queue};
use crate::target::{Imported, Target};

/// While consumers read the source's stream, they may get to offsets that this run has not seen. The
/// target's own messages begin this far ahead, so that such a consumer misses none of them
const OFFSETS_KEPT_FREE: u64 = 1_000_000_000;

/// What all jobs share
pub(crate) struct Context {
    pub(crate) source: Api,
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
        if let Some(weakness) = sink.last.weakness(&self.queue) {
            return Err(Error::Weaker(weakness));
        }
        // Taking only what fits gives nothing back, which would count against a delivery limit.
        let count = self.message_count.min(sink.last.room.unwrap_or(u64::MAX));
        let (is_all, may_get) = (count == self.message_count, !self.queue.refuses_gets());
        // A consumer is sent more than it has counted on.
        if count == 0 || !is_all && !may_get {
            return Err(Error::Full);
        }
        self.check_bytes(&sink.last, context).await?;
        let is_bounded = sink.last.room.or(sink.last.room_bytes).is_some();
        let must_be_exact = !is_all || is_bounded && self.queue.is_quorum();
        let plan = Plan {
            queue: &self.queue.name,
            extent: Extent::Count(count),
            uses_gets: may_get && (self.queue.auto_delete || must_be_exact),
            delivery_limit: self.queue.delivery_limit().filter(|_| may_get),
        };
        move_messages(&mut Feed::open(source, plan, &context.interrupt).await?, &mut sink).await?;
        if is_all || sink.last.room != Some(0) { Ok(()) } else { Err(Error::Full) }
    }

    /// A message's size shows only once it is out, so a quorum queue moves only if all of it fits
    async fn check_bytes(&self, target: &Imported, context: &Context) -> Result<(), Error> {
        let Some(room) = target.room_bytes.filter(|_| self.queue.is_quorum()) else {
            return Ok(());
        };
        let fits = |bytes: Option<u64>| bytes.is_some_and(|bytes| bytes <= room);
        let all_fit = fits(self.queue.bytes_max())
            || fits(source::ready_bytes(&context.source, &self.queue, self.message_count).await?);
        if all_fit { Ok(()) } else { Err(Error::MayNotFit(room)) }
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
        move_messages(&mut Feed::open(source, plan, &context.interrupt).await?, &mut sink).await?;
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

impl Destination<Delivery> for Sink<'_> {
    type Error = Error;

    async fn put(&mut self, messages: &[Delivery]) -> Result<usize, Error> {
        self.last = self.context.target.import(self.queue, messages, None).await?;
        if self.last.wrapped > 0 {
            let (messages, queue) = (Many(self.last.wrapped, "message"), self.queue);
            eprintln!(
                "warning: Arneb can't take the properties of {messages} of queue {queue}, so they are in the header x-original-properties"
            );
        }
        self.context.progress.add_messages(self.queue, self.last.imported as u64);
        if self.last.imported > 0 { Ok(self.last.imported) } else { Err(Error::Full) }
    }
}
