//! Credit: a limit on a channel's deliveries that its client raises, where a prefetch waits for settlements.

use serde::{Deserialize, Serialize};

use super::Vhost;
use crate::backlog::Order;
use crate::consumer::{ConsumerKey, Pause};
use crate::queue::QueueKey;
use crate::{ChannelKey, Output};

/// How far a channel's deliveries may go
///
/// It names a delivery tag and not a count, so it means the same whatever is on its way to the
/// client, and can be given again to a cluster's next leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credit {
    /// No delivery gets a higher tag
    pub last_tag: u64,
    /// Whether it ends, with an [`Output::Drained`], as soon as no message is ready
    pub drains: bool,
}

impl Credit {
    /// What a channel has until it is given another
    pub const UNLIMITED: Self = Self { last_tag: u64::MAX, drains: false };
    /// Stops the deliveries
    pub const NONE: Self = Self::up_to(0);

    /// One that does not drain
    pub const fn up_to(last_tag: u64) -> Self {
        Self { last_tag, drains: false }
    }
}

impl Vhost {
    /// Replaces the credit of a channel that has one consumer at most. Returns how many messages wait for that
    pub fn set_credit(&mut self, key: ChannelKey, credit: Credit) -> u64 {
        let channel = &mut self.channels[key];
        channel.credit = credit;
        let consumer = channel.consumers.values().next().copied();
        self.resume_channel(key);
        match consumer {
            _ if !credit.drains => {}
            Some(consumer) => {
                let queue = self.consumers[consumer].queue;
                let draining = self.draining.entry(queue).or_default();
                if !draining.contains(&consumer) {
                    draining.push(consumer);
                }
                self.review_drains(queue);
            }
            None => self.end_drain(key, 0),
        }
        consumer.map_or(0, |consumer| self.available_count(consumer))
    }

    /// Ends the drains that can go no further, once their queue has been served
    #[cold]
    pub(super) fn review_drains(&mut self, queue: QueueKey) {
        let Some(mut draining) = self.draining.remove(&queue) else { return };
        draining.retain(|&key| {
            let Some(consumer) = self.consumers.get(key) else { return false };
            let (channel_key, channel) = (consumer.channel, &self.channels[consumer.channel]);
            let available_count = self.available_count(key);
            let goes_on = available_count > 0 && channel.last_tag < channel.credit.last_tag;
            if channel.credit.drains && !goes_on {
                self.end_drain(channel_key, available_count);
            }
            self.channels[channel_key].credit.drains
        });
        if !draining.is_empty() {
            self.draining.insert(queue, draining);
        }
    }

    fn end_drain(&mut self, key: ChannelKey, available_count: u64) {
        let channel = &mut self.channels[key];
        channel.credit = Credit::NONE;
        let (connection, channel) = (channel.connection, channel.number);
        self.send(connection, Output::Drained { channel, available_count });
    }

    fn available_count(&self, key: ConsumerKey) -> u64 {
        let consumer = &self.consumers[key];
        let queue = &self.queues[consumer.queue];
        match (&consumer.cursor, &queue.backlog.order) {
            (Some(cursor), &Order::Stream { committed_below, .. }) => {
                let is_at_end = consumer.pause == Some(Pause::Starved) && cursor.has_found_end;
                let left_count = committed_below.saturating_sub(cursor.next_seq());
                if is_at_end { 0 } else { left_count.min(queue.backlog.ready.count) }
            }
            _ if queue.consumers.active.is_some_and(|active| active != key) => 0,
            _ => queue.backlog.ready.count,
        }
    }
}
