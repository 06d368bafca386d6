//! Operations on a channel.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Deref;
use std::sync::Arc;

use arneb_amqp::{Method, encode_body_frames, encode_header_frame};
use tokio::sync::{SetOnce, oneshot};

use crate::batch::Batch;
use crate::delivery::Route;
use crate::framing::Content;
use crate::{Connection, Delivery, Fault, Permit, Sink};

/// This much output, about a hundred acknowledgements, is no longer deferred
const DEFERRED_BYTES_MAX: usize = 2048;

/// A handle to a channel, whose operations all fail once the channel has ended
#[derive(Clone)]
pub struct Channel {
    connection: Connection,
    /// Another channel may have this number once `ended` is set
    pub(crate) id: u16,
    ended: Arc<SetOnce<Fault>>,
}

/// Closes its channel when dropped
pub struct OwnedChannel(pub(crate) Channel);

#[derive(Default)]
pub(crate) struct ChannelState {
    /// Set under the connection's lock
    ended: Arc<SetOnce<Fault>>,
    /// One for each request, in the order in which the broker will answer.
    pub(crate) answers: VecDeque<oneshot::Sender<Answer>>,
    /// By sequence number
    unconfirmed: BTreeMap<u64, Unconfirmed>,
    pub(crate) published_count: u64,
    pub(crate) batch: Option<Batch>,
    pub(crate) sink: Option<Sink>,
}

struct Unconfirmed {
    /// `None` unless it is mandatory and has not come back
    returnable: Option<Returnable>,
    is_returned: bool,
    waiter: oneshot::Sender<Confirm>,
    _permit: Permit,
}

struct Returnable {
    route: Route,
    properties: Vec<u8>,
    body: Arc<Vec<u8>>,
}

/// A message to publish
pub struct Publish<'a> {
    /// Empty for the default exchange
    pub exchange: &'a [u8],
    /// For the default exchange, a queue's name
    pub routing_key: &'a [u8],
    /// Whether it comes back as [`Confirm::Returned`] if it reaches no queue
    pub mandatory: bool,
    /// As on the wire, from `Properties::to_vec` or [`Delivery::encoded_properties`]
    pub properties: &'a [u8],
    /// Shared, so that a return can be recognised without a copy
    pub body: &'a Arc<Vec<u8>>,
}

/// What the broker has answered to a request
pub enum Answer {
    /// It is done; or for `basic.get`, the queue is empty
    Done,
    /// To `queue.declare`
    Queue {
        /// The broker's choice, if the request had none
        name: String,
        /// How many messages are ready
        message_count: u32,
        /// How many consumers it has
        consumer_count: u32,
    },
    /// To `basic.get`
    Message(Delivery),
}

impl Answer {
    /// The message, if `basic.get` has brought one
    pub fn into_delivery(self) -> Option<Delivery> {
        if let Self::Message(delivery) = self { Some(delivery) } else { None }
    }
}

/// What became of a publish
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confirm {
    /// The broker has taken it
    Accepted,
    /// It was mandatory, and no queue is bound to its key
    Returned,
    /// A queue is full, or its host is down
    Nacked,
}

impl Channel {
    /// The connection that it is on
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Whether it has yet to end
    pub fn is_open(&self) -> bool {
        !self.ended.initialized()
    }

    /// Waits until the channel is of no more use
    pub async fn ended(&self) -> Fault {
        self.ended.wait().await.clone()
    }

    /// Sends a method now, and returns a future for the broker's answer, which may be dropped
    ///
    /// The method must be one that is answered, so `no_wait` must be false. A refusal ends the channel.
    pub fn request(
        &self,
        method: Method<'_>,
    ) -> impl Future<Output = Result<Answer, Fault>> + use<> {
        let (waiter, answer) = oneshot::channel();
        self.write(|channel, output| {
            method.encode_frame(self.id, output);
            channel.answers.push_back(waiter);
        });
        self.clone().outcome(answer)
    }

    /// Sends a method that has no answer
    pub(crate) fn send(&self, method: Method<'_>) {
        self.write(|_, output| method.encode_frame(self.id, output));
    }

    /// Does the same with the connection's next write, or after a moment if there is none
    pub(crate) fn send_soon(&self, method: Method<'_>) {
        let output = &mut self.connection.state().output;
        if self.is_open() {
            match output.len() {
                0 => self.connection.0.output_deferred.notify_one(),
                1..DEFERRED_BYTES_MAX => {}
                _ => self.connection.0.output_ready.notify_one(),
            }
            method.encode_frame(self.id, output);
        }
    }

    /// Names where the deliveries of this channel's consumers go. Call it before `basic.consume`
    ///
    /// If the broker cancels a consumer, as when its queue is deleted, the channel ends.
    pub fn deliver_to(&self, sink: Sink) {
        self.write(|channel, _| channel.sink = Some(sink));
    }

    /// Publishes now, and returns a future for the confirm, which may be dropped
    ///
    /// The channel must come from [`Connection::open_confirming_channel`], or no confirm ever comes.
    pub fn publish(
        &self,
        permit: Permit,
        publish: Publish<'_>,
    ) -> impl Future<Output = Result<Confirm, Fault>> + use<> {
        let Publish { exchange, routing_key, mandatory, properties, body } = publish;
        let (waiter, confirm) = oneshot::channel();
        let returnable = mandatory.then(|| Returnable {
            route: Route::new(exchange, routing_key),
            properties: properties.into(),
            body: Arc::clone(body),
        });
        self.write(|channel, output| {
            Method::BasicPublish { exchange, routing_key, mandatory, immediate: false }
                .encode_frame(self.id, output);
            encode_header_frame(self.id, properties, body.len(), output);
            encode_body_frames(self.id, body, self.connection.0.tuning.frame_max, output);
            channel.published_count += 1;
            let entry = Unconfirmed { returnable, is_returned: false, waiter, _permit: permit };
            channel.unconfirmed.insert(channel.published_count, entry);
        });
        self.clone().outcome(confirm)
    }

    /// Waits until the broker has read everything that was sent on this channel
    pub async fn flush(&self) -> Result<(), Fault> {
        self.request(Method::ChannelFlow { active: true }).await.map(drop)
    }

    /// Ends the channel, so that the broker takes back whatever is not acknowledged
    pub fn close(&self, reason: &str) {
        self.write(|channel, output| {
            Method::ChannelClose { code: 200, text: b"", class: 0, method: 0 }
                .encode_frame(self.id, output);
            channel.end(&Fault::lost(reason));
        });
    }

    /// Runs `write` under the connection's lock, unless the channel has ended
    pub(crate) fn write(&self, write: impl FnOnce(&mut ChannelState, &mut Vec<u8>)) {
        let state = &mut *self.connection.state();
        if self.is_open()
            && let Some(channel) = state.channels.get_mut(&self.id)
        {
            write(channel, &mut state.output);
            self.connection.0.output_ready.notify_one();
        }
    }

    /// A waiter is dropped unanswered only when its channel ends
    pub(crate) async fn outcome<T>(self, answer: oneshot::Receiver<T>) -> Result<T, Fault> {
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
    pub(crate) fn handle(&self, connection: &Connection, id: u16) -> Channel {
        Channel { connection: connection.clone(), id, ended: Arc::clone(&self.ended) }
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ended.initialized()
    }

    pub(crate) fn end(&mut self, fault: &Fault) {
        _ = self.ended.set(fault.clone());
        self.answers.clear();
        self.unconfirmed.clear();
        self.batch = None;
    }

    /// A return carries no sequence number, so it is matched by all that decides a message's routing
    ///
    /// Properties only break a tie, since a broker may take the header `BCC` out of them.
    pub(crate) fn handle_return(&mut self, route: &Route, content: &Content) {
        if let Some(batch) = &mut self.batch {
            batch.has_return = true;
        }
        let candidates = self.unconfirmed.values_mut().filter_map(|entry| {
            let sent = entry.returnable.as_ref()?;
            let is_alike = sent.route == *route && *sent.body == content.body;
            is_alike.then_some((sent.properties != content.properties, entry))
        });
        if let Some((_, entry)) = candidates.min_by_key(|&(differs, _)| differs) {
            (entry.returnable, entry.is_returned) = (None, true);
        }
    }

    pub(crate) fn handle_confirm(&mut self, sequence: u64, multiple: bool, confirm: Confirm) {
        let covered = match (multiple, sequence) {
            (true, 0) => 0..=u64::MAX,
            (true, last) => 0..=last,
            (false, only) => only..=only,
        };
        self.batch = self.batch.take().and_then(|batch| batch.handle_confirm(&covered, confirm));
        for (_, entry) in self.unconfirmed.extract_if(covered, |_, _| true) {
            _ = entry.waiter.send(if entry.is_returned { Confirm::Returned } else { confirm });
        }
    }
}
