//! A message that has come from a queue, and its settlement.

use std::sync::Arc;
use std::time::Duration;

use arneb_amqp::{Method, Properties, Value};
use tokio::time::Instant;

use crate::Channel;
use crate::framing::Content;

/// Takes a consumer's deliveries. It runs on the connection's task, so it must not wait.
pub type Sink = Arc<dyn Fn(Delivery) + Send + Sync>;

/// A message from a queue. Dropping it unsettled gives it back to the queue.
pub struct Delivery {
    /// Once that has ended, the broker has taken the message back and settling it does nothing
    pub channel: Channel,
    /// Gone once the message is settled
    tag: Option<u64>,
    /// Whether it may have been delivered before
    pub redelivered: bool,
    /// When it had arrived whole
    pub received: Instant,
    route: Route,
    content: Content,
    size: usize,
}

/// What `basic.deliver` or `basic.get-ok` says of the message that follows it
pub(crate) struct Announcement {
    pub(crate) tag: u64,
    pub(crate) redelivered: bool,
    pub(crate) route: Route,
}

/// An exchange's name and a routing key, in one allocation
#[derive(PartialEq)]
pub(crate) struct Route {
    names: Vec<u8>,
    exchange_len: usize,
}

impl Route {
    pub(crate) fn new(exchange: &[u8], routing_key: &[u8]) -> Self {
        Self { names: [exchange, routing_key].concat(), exchange_len: exchange.len() }
    }
}

impl Delivery {
    pub(crate) fn new(channel: Channel, announcement: Announcement, content: Content) -> Self {
        let Announcement { tag, redelivered, route } = announcement;
        let size = route.names.len() + content.properties.len() + content.body.len();
        channel.connection().hold(size);
        Self {
            channel,
            tag: Some(tag),
            redelivered,
            received: Instant::now(),
            route,
            content,
            size,
        }
    }

    /// Acknowledges a channel's oldest unsettled deliveries, which must be in order, in one frame
    pub fn ack_oldest<'a>(deliveries: impl IntoIterator<Item = &'a mut Self>) {
        let last =
            deliveries.into_iter().filter_map(|it| Some((it.tag.take()?, &it.channel))).last();
        if let Some((delivery_tag, channel)) = last {
            channel.send(Method::BasicAck { delivery_tag, multiple: true });
        }
    }

    /// Removes the message from its queue, unless it is settled already
    pub fn ack(&mut self) {
        if let Some(delivery_tag) = self.tag.take() {
            self.channel.send(Method::BasicAck { delivery_tag, multiple: false });
        }
    }

    /// Does the same within 50 ms, so that many acknowledgements share one write
    ///
    /// A hundred may wait like that, so the consumer's prefetch should be well above that.
    pub fn ack_soon(&mut self) {
        if let Some(delivery_tag) = self.tag.take() {
            self.channel.send_soon(Method::BasicAck { delivery_tag, multiple: false });
        }
    }

    /// Discards the message, or dead-letters it where the operator has arranged that
    pub fn reject(&mut self) {
        self.refuse(false);
    }

    /// Gives the message back to its queue, where it keeps its place and its deadline
    pub fn requeue(&mut self) {
        self.refuse(true);
    }

    fn refuse(&mut self, requeue: bool) {
        if let Some(delivery_tag) = self.tag.take() {
            self.channel.send(Method::BasicReject { delivery_tag, requeue });
        }
    }

    /// The exchange that it was published to
    pub fn exchange(&self) -> &[u8] {
        &self.route.names[..self.route.exchange_len]
    }

    /// The key that it was published with
    pub fn routing_key(&self) -> &[u8] {
        &self.route.names[self.route.exchange_len..]
    }

    /// Its body
    pub fn body(&self) -> &[u8] {
        &self.content.body
    }

    /// The size of all its parts, as it arrived
    pub fn size(&self) -> usize {
        self.size
    }

    /// Takes the body out, and leaves an empty one
    pub fn take_body(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.content.body)
    }

    /// Its properties as on the wire, which can be published again as they are
    pub fn encoded_properties(&self) -> &[u8] {
        &self.content.properties
    }

    /// Returns the time to live that the message was sent with
    pub fn expiration(&self) -> Option<Duration> {
        let milliseconds = str::from_utf8(self.properties()?.expiration?).ok()?;
        milliseconds.parse().ok().map(Duration::from_millis)
    }

    /// Returns how often a quorum queue has delivered the message before
    pub fn delivery_count(&self) -> i64 {
        self.header("x-delivery-count").and_then(Value::as_integer).unwrap_or(0)
    }

    /// Returns its place, if it is from a stream
    pub fn stream_offset(&self) -> Option<i64> {
        self.header("x-stream-offset")?.as_integer()
    }

    /// One of its headers
    pub fn header(&self, name: &str) -> Option<Value<'_>> {
        self.properties()?.headers?.get(name)
    }

    /// `None` if they are malformed
    pub fn properties(&self) -> Option<Properties<'_>> {
        Properties::decode(&self.content.properties).ok()
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        self.requeue();
        self.channel.connection().release(self.size);
    }
}
