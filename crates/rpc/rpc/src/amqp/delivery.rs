use std::sync::Arc;
use std::time::Duration;

use arneb_amqp::{Method, Properties, Value};
use arneb_oslo::{Compression, DecodeError, envelope};
use tokio::time::Instant;

use super::{Channel, Content};

/// Takes a consumer's deliveries. It runs on the connection's task, so it must not wait.
pub(crate) type Sink = Arc<dyn Fn(Delivery) + Send + Sync>;

/// A message from a queue. Dropping it unsettled gives it back to the queue.
pub(crate) struct Delivery {
    pub(crate) channel: Channel,
    /// Gone once the message is settled
    tag: Option<u64>,
    pub(crate) redelivered: bool,
    pub(crate) received: Instant,
    content: Content,
}

impl Delivery {
    pub(super) fn new(channel: Channel, tag: u64, redelivered: bool, content: Content) -> Self {
        Self { channel, tag: Some(tag), redelivered, received: Instant::now(), content }
    }

    /// Removes the message from its queue, unless it is settled already
    pub(crate) fn ack(&mut self) {
        if let Some(delivery_tag) = self.tag.take() {
            self.channel.send(Method::BasicAck { delivery_tag, multiple: false });
        }
    }

    /// Discards the message, or dead-letters it where the operator has arranged that
    pub(crate) fn reject(&mut self) {
        self.refuse(false);
    }

    /// Gives the message back to its queue, where it keeps its place and its deadline
    pub(crate) fn requeue(&mut self) {
        self.refuse(true);
    }

    fn refuse(&mut self, requeue: bool) {
        if let Some(delivery_tag) = self.tag.take() {
            self.channel.send(Method::BasicReject { delivery_tag, requeue });
        }
    }

    /// Takes the body out, inflated and without its envelope
    pub(crate) fn take_payload(&mut self) -> Result<String, DecodeError> {
        let mut body = std::mem::take(&mut self.content.body);
        if let Some(name) = self.header(Compression::HEADER).and_then(Value::as_str) {
            body = Compression::from_header(name)?.inflate(&body)?;
        }
        envelope::open(&body).map(Into::into)
    }

    /// Returns the time to live that the message was sent with: a call's timeout
    pub(crate) fn expiration(&self) -> Option<Duration> {
        let milliseconds = str::from_utf8(self.properties()?.expiration?).ok()?;
        milliseconds.parse().ok().map(Duration::from_millis)
    }

    /// Returns how often a quorum queue has delivered the message before
    pub(crate) fn delivery_count(&self) -> i64 {
        self.header("x-delivery-count").and_then(Value::as_integer).unwrap_or(0)
    }

    pub(crate) fn stream_offset(&self) -> Option<i64> {
        self.header("x-stream-offset")?.as_integer()
    }

    fn header(&self, name: &str) -> Option<Value<'_>> {
        self.properties()?.headers?.get(name)
    }

    fn properties(&self) -> Option<Properties<'_>> {
        Properties::decode(&self.content.properties).ok()
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        self.requeue();
    }
}
