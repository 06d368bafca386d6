//! Wills: messages that are published when their channel closes, however that comes about.

use arneb_amqp::{TableBuf, Value};
use serde::{Deserialize, Serialize};

use super::publish::Sender;
use super::{Phase, Routes, Vhost};
use crate::{ChannelKey, Message, QueueSpec};

/// How long a will's queue outlasts the delay, so that it is not deleted with the will in it
const SPARE_MS: i64 = 60_000;

/// What a client leaves behind
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Will {
    /// What is published
    pub message: Message,
    /// The queue in which it first waits, and for how many milliseconds. Deleting that queue revokes it
    pub delay: Option<(Box<str>, u64)>,
}

impl Vhost {
    /// Sets or removes a channel's will
    pub fn set_will(&mut self, key: ChannelKey, will: Option<Will>) {
        self.channels[key].will = will.map(Box::new);
    }

    /// Leaves chores
    pub(super) fn publish_will(&mut self, key: ChannelKey) {
        let will = self.channels[key].will.take().filter(|_| self.phase == Phase::Running);
        let Some(Will { message, delay }) = will.map(|will| *will) else { return };
        if let Some(queue) = delay.and_then(|(name, ms)| self.will_queue(name, ms, &message)) {
            self.enqueue(&message, &queue, Sender::Broker);
        } else if let Ok(exchange) = self.exchange(message.exchange()) {
            if message.retains() {
                self.retain(&message);
            }
            self.route_and_enqueue(exchange, &message, Sender::Publisher);
        }
    }

    /// `None` if no queue can be made, so that the will had better go early than not at all
    fn will_queue(&mut self, name: Box<str>, delay_ms: u64, message: &Message) -> Option<Routes> {
        let delay_ms = delay_ms.cast_signed();
        let arguments = TableBuf::from_iter([
            ("x-queue-type", "classic".into()),
            ("x-message-ttl", Value::I64(delay_ms)),
            ("x-expires", Value::I64(delay_ms + SPARE_MS)),
            ("x-dead-letter-exchange", Value::String(message.exchange())),
        ]);
        let spec = QueueSpec { name: name.clone(), durable: true, arguments, ..Default::default() };
        self.declare_queue(None, spec, false).ok()?;
        self.queue(&name).ok().map(Routes::to_queue)
    }
}
