//! Operations on a channel.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Deref;
use std::sync::Arc;

use arneb_amqp::{Method, encode_body_frames, encode_header_frame};
use tokio::sync::{OwnedSemaphorePermit, SetOnce, oneshot};

use super::{Connection, Delivery, Fault, Sink};

/// A handle to a channel, whose operations all fail once the channel has ended
#[derive(Clone)]
pub(crate) struct Channel {
    connection: Connection,
    /// Another channel may have this number once `ended` is set
    id: u16,
    ended: Arc<SetOnce<Fault>>,
}

/// Closes its channel when dropped
pub(crate) struct OwnedChannel(pub(super) Channel);

#[derive(Default)]
pub(super) struct ChannelState {
    /// Set under the connection's lock
    ended: Arc<SetOnce<Fault>>,
    /// One for each request, in the order in which the broker will answer. `basic.get` may bring a message.
    pub(super) answers: VecDeque<oneshot::Sender<Option<Delivery>>>,
    /// By sequence number
    unconfirmed: BTreeMap<u64, Unconfirmed>,
    published_count: u64,
    pub(super) sink: Option<Sink>,
}

struct Unconfirmed {
    body: Arc<Vec<u8>>,
    returned: bool,
    waiter: oneshot::Sender<Confirm>,
    _permit: OwnedSemaphorePermit,
}

pub(crate) struct Publish<'a> {
    pub(crate) exchange: &'a str,
    pub(crate) routing_key: &'a str,
    pub(crate) mandatory: bool,
    pub(crate) properties: &'a [u8],
    pub(crate) body: &'a Arc<Vec<u8>>,
}

/// What became of a publish
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Confirm {
    Accepted,
    /// It was mandatory, and no queue is bound to its key
    Returned,
    /// A queue is full, or its host is down
    Nacked,
}

impl Channel {
    pub(crate) fn connection(&self) -> &Connection {
        &self.connection
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.ended.initialized()
    }

    /// Waits until the channel is of no more use
    pub(crate) async fn ended(&self) -> Fault {
        self.ended.wait().await.clone()
    }

    /// Sends a method now, and returns a future for the broker's answer, which may be dropped
    pub(crate) fn request(
        &self,
        method: Method<'_>,
    ) -> impl Future<Output = Result<Option<Delivery>, Fault>> + use<> {
        let (waiter, answer) = oneshot::channel();
        self.write(|channel, output| {
            method.encode_frame(self.id, output);
            channel.answers.push_back(waiter);
        });
        self.clone().outcome(answer)
    }

    /// Sends a method that has no answer
    pub(super) fn send(&self, method: Method<'_>) {
        self.write(|_, output| method.encode_frame(self.id, output));
    }

    /// Names where the deliveries of this channel's consumer go
    pub(crate) fn deliver_to(&self, sink: Sink) {
        self.write(|channel, _| channel.sink = Some(sink));
    }

    /// Publishes on a channel that is in confirm mode, and waits for the confirm
    pub(crate) async fn publish(
        &self,
        permit: OwnedSemaphorePermit,
        publish: Publish<'_>,
    ) -> Result<Confirm, Fault> {
        let Publish { exchange, routing_key, mandatory, properties, body } = publish;
        let (exchange, routing_key) = (exchange.as_bytes(), routing_key.as_bytes());
        let (waiter, confirm) = oneshot::channel();
        self.write(|channel, output| {
            Method::BasicPublish { exchange, routing_key, mandatory, immediate: false }
                .encode_frame(self.id, output);
            encode_header_frame(self.id, properties, body.len(), output);
            encode_body_frames(self.id, body, self.connection.0.tuning.frame_max, output);
            channel.published_count += 1;
            let entry =
                Unconfirmed { body: Arc::clone(body), returned: false, waiter, _permit: permit };
            channel.unconfirmed.insert(channel.published_count, entry);
        });
        self.clone().outcome(confirm).await
    }

    /// Waits until the broker has read everything that was sent on this channel
    pub(crate) async fn flush(&self) -> Result<(), Fault> {
        self.request(Method::ChannelFlow { active: true }).await.map(drop)
    }

    /// Ends the channel, so that the broker takes back whatever is not acknowledged
    pub(super) fn close(&self, reason: &str) {
        self.write(|channel, output| {
            Method::ChannelClose { code: 200, text: b"", class: 0, method: 0 }
                .encode_frame(self.id, output);
            channel.end(&Fault::lost(reason));
        });
    }

    /// Runs `write` under the connection's lock, unless the channel has ended
    fn write(&self, write: impl FnOnce(&mut ChannelState, &mut Vec<u8>)) {
        let state = &mut *self.connection.state();
        if self.is_open()
            && let Some(channel) = state.channels.get_mut(&self.id)
        {
            write(channel, &mut state.output);
            self.connection.0.output_ready.notify_one();
        }
    }

    /// A waiter is dropped unanswered only when its channel ends
    async fn outcome<T>(self, answer: oneshot::Receiver<T>) -> Result<T, Fault> {
        match answer.await {
            Ok(answer) => Ok(answer),
            Err(_) => Err(self.ended().await),
        }
    }
}

impl Deref for OwnedChannel {
    type Target = Channel;

    fn deref(&self) -> &Channel {
        &self.0
    }
}

impl Drop for OwnedChannel {
    fn drop(&mut self) {
        self.close("the channel was closed");
    }
}

impl ChannelState {
    pub(super) fn handle(&self, connection: &Connection, id: u16) -> Channel {
        Channel { connection: connection.clone(), id, ended: Arc::clone(&self.ended) }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ended.initialized()
    }

    pub(super) fn end(&mut self, fault: &Fault) {
        _ = self.ended.set(fault.clone());
        self.answers.clear();
        self.unconfirmed.clear();
    }

    /// A return carries no sequence number, but every body holds an id of its own
    pub(super) fn handle_return(&mut self, body: &[u8]) {
        let mut candidates = self.unconfirmed.values_mut().filter(|entry| !entry.returned);
        if let Some(entry) = candidates.find(|entry| *entry.body == body) {
            entry.returned = true;
        }
    }

    pub(super) fn handle_confirm(&mut self, sequence: u64, multiple: bool, confirm: Confirm) {
        let covered = match (multiple, sequence) {
            (true, 0) => 0..=u64::MAX,
            (true, last) => 0..=last,
            (false, only) => only..=only,
        };
        for (_, entry) in self.unconfirmed.extract_if(covered, |_, _| true) {
            _ = entry.waiter.send(if entry.returned { Confirm::Returned } else { confirm });
        }
    }
}
