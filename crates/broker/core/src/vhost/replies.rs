//! Direct replies, which go to a channel with no queue in between.

use std::sync::Arc;

use foldhash::HashMap;

use super::Vhost;
use crate::{ChannelKey, ConsumerSpec, Counter, Delivery, Message, Millis, Output, Refusal};

/// The pseudo-queue whose consumer gets replies with no queue in between
pub const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// Whether a routing key looks like an address for direct replies, which ends in a long random key
pub(super) fn is_reply_address(key: &[u8]) -> bool {
    const RANDOM_BYTES_MIN: usize = 16;
    matches!(
        key.strip_prefix(DIRECT_REPLY_TO.as_bytes()),
        Some([b'.', random @ ..]) if random.len() >= RANDOM_BYTES_MIN
    )
}

/// The replies that reach a cluster's new leader before their requesters are back
#[derive(Default)]
pub(super) struct EarlyReplies {
    by_address: HashMap<Box<[u8]>, Vec<Message>>,
    bytes: usize,
    /// Later on, a missing requester has gone for good
    until: Millis,
}

impl EarlyReplies {
    const SPAN_MS: Millis = 5000;
    const BYTES_MAX: usize = 4 << 20;

    pub(super) fn starting_at(now: Millis) -> Self {
        Self { until: now + Self::SPAN_MS, ..Self::default() }
    }

    pub(super) fn expire(&mut self, now: Millis) {
        if now >= self.until {
            *self = Self::default();
        }
    }

    fn hold(&mut self, message: &Message, now: Millis) {
        self.expire(now);
        if now < self.until && self.bytes + message.size() <= Self::BYTES_MAX {
            self.bytes += message.size();
            self.by_address.entry(message.routing_key().into()).or_default().push(message.clone());
        }
    }
}

impl Vhost {
    /// Starts the consumer of a channel's direct replies, which the routing key `address` reaches
    pub fn consume_replies(
        &mut self,
        key: ChannelKey,
        spec: ConsumerSpec,
        address: &str,
    ) -> Result<(), Refusal> {
        self.check_tag(key, &spec.tag)?;
        match &mut self.channels[key].reply_consumer {
            _ if !spec.no_ack => return Err(Refusal::ReplyConsumerAcks),
            Some(_) => return Err(Refusal::SecondReplyConsumer),
            slot => *slot = Some((Arc::new(spec), address.as_bytes().into())),
        }
        self.reply_routes.insert(address.as_bytes().into(), key);
        for reply in self.early_replies.by_address.remove(address.as_bytes()).unwrap_or_default() {
            self.deliver_reply(key, &reply);
        }
        self.do_chores();
        Ok(())
    }

    /// Returns false if the requester has too much unread to be sent more. Leaves a chore
    pub(super) fn deliver_reply(&mut self, key: ChannelKey, message: &Message) -> bool {
        let Some(channel) = self.channels.get_mut(key) else {
            self.early_replies.hold(message, self.now);
            return true;
        };
        let Some((consumer, _)) = &channel.reply_consumer else { return true };
        let connection = channel.connection;
        if !self.connections[connection].has_room_for_reply(self.shortage) {
            return false;
        }
        channel.last_tag += 1;
        let (tag, redelivered, message) =
            (channel.last_tag, message.may_be_repeat(), message.clone());
        let delivery = Delivery { channel: channel.number, tag, redelivered, stamp: None, message };
        let consumer = consumer.clone();
        if self.is_traced() {
            self.trace_delivery(key, delivery.message.routing_key(), &delivery);
        }
        self.send(connection, Output::Deliver(consumer, delivery));
        self.count_on_channel(key, Counter::DeliveredNoAck);
        true
    }
}
