//! Takes single messages from the head of a queue, with no consumer.

use std::task::{Poll, Waker, ready};

use serde::{Deserialize, Serialize};

use super::work::work_of_bytes;
use super::{Phase, Vhost};
use crate::backlog::Pick;
use crate::effects::Reader;
use crate::entry::Presence;
use crate::queue::QueueKey;
use crate::{ChannelKey, Counter, Delivery, QueueType, Refusal};

/// The answer to a `basic.get`
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Got {
    /// A message, and how many more are ready
    Message(Delivery, u64),
    /// No message is ready
    Empty,
}

impl Vhost {
    /// Takes one message. While that has to be read first, `waker` is told when to ask again
    pub fn get(
        &mut self,
        channel: ChannelKey,
        name: &str,
        no_ack: bool,
        waker: &Waker,
    ) -> Poll<Result<Got, Refusal>> {
        let key = self.usable_queue(Some(self.channels[channel].connection), name)?;
        self.refuse_if_stream(key, "basic.get")?;
        let queue = &mut self.queues[key];
        queue.used_at = self.now;
        if queue.kind == QueueType::Quorum && queue.settings.single_active_consumer {
            return Poll::Ready(Err(Refusal::GetBesideSingleActiveConsumer(
                self.queue_resource(key),
            )));
        }
        // To wait would hold up the acknowledgements behind it.
        let is_reached = |&max: &usize| !no_ack && self.channels[channel].unacked.len() >= max;
        if let Some(max) = self.shortage.unsettled_count_max.filter(is_reached) {
            let what = "unacknowledged messages on a channel, while memory is short,";
            return Poll::Ready(Err(Refusal::Limit { what, max }));
        }
        let last_tag = self.channels[channel].last_tag;
        let head = ready!(self.poll_head(key, waker));
        // The answer goes out ahead of this turn's deliveries, and tags must reach a client in order.
        if self.channels[channel].last_tag != last_tag {
            self.effects.wakers.push(waker.clone());
            return Poll::Pending;
        }
        let Some(pick) = head else {
            self.queues[key].counters.add(Counter::GotEmpty, 1);
            self.count_on_channel(channel, Counter::GotEmpty);
            return Poll::Ready(Ok(Got::Empty));
        };
        let (lane, entry) = self.queues[key].backlog.take(pick, &mut self.effects);
        self.spend_work(1 + work_of_bytes(entry.loaded().size()));
        let delivery = self.hand_out(key, channel, None, no_ack, lane, entry);
        self.serve(key);
        let left_count = self.queues[key].backlog.ready.count;
        self.do_chores();
        Poll::Ready(Ok(Got::Message(delivery, left_count)))
    }

    /// The message at a queue's head, once it is loaded and neither expired nor in excess
    pub(super) fn poll_head(&mut self, key: QueueKey, waker: &Waker) -> Poll<Option<Pick>> {
        self.serve(key);
        self.do_chores();
        let (is_jammed, queue) = (self.is_jammed(&self.queues[key]), &mut self.queues[key]);
        queue.awaited_until = 0;
        // Letters that are stuck may stay so for ever, and retries for long. Others only wait for the disk.
        let may_last = !queue.held_letters.stuck.is_empty() || !queue.retries.is_empty();
        let is_closed = self.phase != Phase::Running || is_jammed && may_last;
        let Some(pick) = queue.backlog.next().filter(|_| !is_closed) else {
            return Poll::Ready(None);
        };
        let is_loaded = pick.front.presence == Presence::Loaded;
        if is_loaded
            && !is_jammed
            && pick.front.time > self.now
            && !queue.is_trimming
            && queue.may_deliver(pick)
        {
            return Poll::Ready(Some(pick));
        }
        queue.add_waiter(waker);
        if !is_loaded {
            self.want_read(Reader::Queue(key));
            self.do_chores();
        }
        Poll::Pending
    }
}
