//! The broker inside [`Transport::in_memory`](super::Transport::in_memory).
//!
//! It answers the AMQP that this library sends, over a pipe, so that a test runs the same code as
//! production does. Keys match literally, since oslo.messaging binds no patterns.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arneb_amqp::{
    FrameKind, Method, Properties, ReplyCode, encode_body_frames, encode_header_frame,
};
use arneb_amqp_client::framing::{Assembler, Content, FrameReader};
use arneb_amqp_client::{Fault, Tuning};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::deadline::Deadline;
use crate::lock;

const PIPE_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct MemoryBroker(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// Exchange, routing key and queue
    bindings: BTreeSet<(String, String, String)>,
    fanout_exchanges: BTreeSet<String>,
    queues: HashMap<String, Queue>,
    channels: HashMap<ChannelId, Channel>,
    connection_count: u64,
    message_count: u64,
}

/// The connection's number and the channel's
type ChannelId = (u64, u16);

#[derive(Default)]
struct Queue {
    /// By the order of arrival, so that a requeued message returns to its place
    ready: BTreeMap<u64, Message>,
    /// The next to be served comes first. A channel has at most one consumer.
    consumers: VecDeque<ChannelId>,
}

#[derive(Clone)]
struct Message {
    number: u64,
    content: Arc<Content>,
    expires: Option<Instant>,
    redelivered: bool,
}

struct Channel {
    number: u16,
    output: mpsc::UnboundedSender<Vec<u8>>,
    prefetch: u16,
    /// By delivery tag, each with its queue
    unacked: BTreeMap<u64, (String, Message)>,
    delivered_count: u64,
    published_count: u64,
}

struct Publish {
    exchange: String,
    key: String,
    mandatory: bool,
}

impl MemoryBroker {
    /// Returns a connection that is past its handshake; its task ends when it is dropped
    pub(super) fn connect(&self) -> DuplexStream {
        let (client, server) = tokio::io::duplex(PIPE_BYTES);
        let state = Arc::clone(&self.0);
        tokio::spawn(async move { serve(&state, server).await });
        client
    }
}

/// A transport's connections end only with the transport, so nothing needs cleaning up after one
async fn serve(state: &Mutex<State>, mut stream: DuplexStream) -> Result<(), Fault> {
    let connection = {
        let mut state = lock(state);
        state.connection_count += 1;
        state.connection_count
    };
    let (output, mut pending) = mpsc::unbounded_channel::<Vec<u8>>();
    let (mut reader, mut assembler) = (FrameReader::default(), Assembler::default());
    loop {
        tokio::select! {
            biased;
            Some(frames) = pending.recv() => stream.write_all(&frames).await?,
            filled = reader.fill(&mut stream) => filled?,
        }
        let mut state = lock(state);
        while let Some(frame) = reader.next_frame()? {
            let id = (connection, frame.channel);
            state.channels.entry(id).or_insert_with(|| Channel::new(frame.channel, output.clone()));
            if frame.kind != FrameKind::Method {
                if let Some((publish, content)) = assembler.push(frame)? {
                    state.handle_publish(id, &publish, content);
                }
            } else if let Some(publish) = state.handle_method(id, Method::decode(frame.payload)?) {
                assembler.begin(frame.channel, publish)?;
            }
        }
        state.deliver();
    }
}

impl State {
    /// Returns the start of a publish, whose content follows
    fn handle_method(&mut self, id: ChannelId, method: Method<'_>) -> Option<Publish> {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let channel = self.channels.get_mut(&id)?;
        match method {
            Method::BasicPublish { exchange, routing_key, mandatory, .. } => {
                return Some(Publish {
                    exchange: text(exchange),
                    key: text(routing_key),
                    mandatory,
                });
            }
            Method::BasicAck { delivery_tag, .. }
            | Method::BasicReject { delivery_tag, requeue: false } => {
                channel.unacked.remove(&delivery_tag);
            }
            Method::BasicReject { delivery_tag, requeue: true } => {
                let (queue, message) = channel.unacked.remove(&delivery_tag)?;
                self.requeue(&queue, message);
            }
            Method::BasicGet { queue, .. } => match self.queues.get_mut(queue).and_then(Queue::pop)
            {
                Some(message) => channel.deliver(queue, message, true),
                None => channel.send(Method::BasicGetEmpty, None),
            },
            Method::BasicQos { prefetch_count, .. } => {
                channel.prefetch = prefetch_count;
                channel.send(Method::BasicQosOk, None);
            }
            Method::BasicConsume { queue, consumer_tag, .. } => {
                self.queues.entry(queue.into()).or_default().consumers.push_back(id);
                channel.send(Method::BasicConsumeOk { consumer_tag }, None);
            }
            Method::BasicCancel { consumer_tag, .. } => {
                channel.send(Method::BasicCancelOk { consumer_tag }, None);
                self.cancel(id);
            }
            Method::ExchangeDeclare { exchange, kind, .. } => {
                self.fanout_exchanges.extend((kind == "fanout").then(|| exchange.into()));
                channel.send(Method::ExchangeDeclareOk, None);
            }
            Method::QueueDeclare { queue, .. } => {
                self.queues.entry(queue.into()).or_default();
                self.bindings.insert((String::new(), queue.into(), queue.into()));
                channel.send(
                    Method::QueueDeclareOk { queue, message_count: 0, consumer_count: 0 },
                    None,
                );
            }
            Method::QueueBind { queue, exchange, routing_key, .. } => {
                let key = if self.fanout_exchanges.contains(exchange) { "" } else { routing_key };
                self.bindings.insert((exchange.into(), key.into(), queue.into()));
                channel.send(Method::QueueBindOk, None);
            }
            Method::QueueDelete { queue, .. } => {
                self.queues.remove(queue);
                self.bindings.retain(|binding| binding.2 != queue);
                channel.send(Method::QueueDeleteOk { message_count: 0 }, None);
            }
            Method::ChannelClose { .. } => {
                channel.send(Method::ChannelCloseOk, None);
                self.cancel(id);
                for (queue, message) in self.channels.remove(&id)?.unacked.into_values() {
                    self.requeue(&queue, message);
                }
            }
            Method::ChannelOpen => channel.send(Method::ChannelOpenOk, None),
            Method::ChannelFlow { active } => channel.send(Method::ChannelFlowOk { active }, None),
            Method::ConfirmSelect { .. } => channel.send(Method::ConfirmSelectOk, None),
            Method::ConnectionClose { .. } => channel.send(Method::ConnectionCloseOk, None),
            other => unreachable!("this library never sends {}", other.name()),
        }
        None
    }

    fn handle_publish(&mut self, id: ChannelId, publish: &Publish, content: Content) {
        let Publish { exchange, key, mandatory } = publish;
        let expiration = Properties::decode(&content.properties).ok().and_then(|it| it.expiration);
        let milliseconds = expiration.and_then(|text| str::from_utf8(text).ok()?.parse().ok());
        self.message_count += 1;
        let message = Message {
            number: self.message_count,
            content: Arc::new(content),
            expires: milliseconds.map(|it| Deadline::after(Duration::from_millis(it)).at),
            redelivered: false,
        };
        let bindings = self.bindings.range((exchange.clone(), key.clone(), String::new())..);
        let mut routed = false;
        for (_, _, queue) in
            bindings.take_while(|binding| (&binding.0, &binding.1) == (exchange, key))
        {
            self.queues
                .entry(queue.clone())
                .or_default()
                .ready
                .insert(message.number, message.clone());
            routed = true;
        }

        let Some(channel) = self.channels.get_mut(&id) else { return };
        if *mandatory && !routed {
            let (code, exchange, routing_key) =
                (ReplyCode::NoRoute as u16, exchange.as_bytes(), key.as_bytes());
            channel.send(
                Method::BasicReturn { code, text: b"", exchange, routing_key },
                Some(&message.content),
            );
        }
        channel.published_count += 1;
        channel.send(
            Method::BasicAck { delivery_tag: channel.published_count, multiple: false },
            None,
        );
    }

    fn cancel(&mut self, id: ChannelId) {
        self.queues
            .values_mut()
            .for_each(|queue| queue.consumers.retain(|consumer| *consumer != id));
    }

    fn requeue(&mut self, queue: &str, message: Message) {
        if let Some(queue) = self.queues.get_mut(queue) {
            queue.ready.insert(message.number, Message { redelivered: true, ..message });
        }
    }

    /// Serves the consumers of each queue in turn, for as long as one has room
    fn deliver(&mut self) {
        for (name, queue) in &mut self.queues {
            while let Some(index) =
                queue.consumers.iter().position(|id| self.channels[id].has_room())
                && let Some(message) = queue.pop()
                && let Some(channel) = self.channels.get_mut(&queue.consumers[index])
            {
                channel.deliver(name, message, false);
                queue.consumers.rotate_left(index + 1);
            }
        }
    }
}

impl Queue {
    fn pop(&mut self) -> Option<Message> {
        std::iter::from_fn(|| self.ready.pop_first())
            .map(|(_, message)| message)
            .find(|message| message.expires.is_none_or(|expires| Instant::now() < expires))
    }
}

impl Channel {
    fn new(number: u16, output: mpsc::UnboundedSender<Vec<u8>>) -> Self {
        Self {
            number,
            output,
            prefetch: 0,
            unacked: BTreeMap::new(),
            delivered_count: 0,
            published_count: 0,
        }
    }

    fn has_room(&self) -> bool {
        self.unacked.len() < self.prefetch.into()
    }

    fn deliver(&mut self, queue: &str, message: Message, fetched: bool) {
        self.delivered_count += 1;
        let (delivery_tag, redelivered) = (self.delivered_count, message.redelivered);
        let (exchange, routing_key) = (&b""[..], queue.as_bytes());
        let method = match fetched {
            true => Method::BasicGetOk {
                delivery_tag,
                redelivered,
                exchange,
                routing_key,
                message_count: 0,
            },
            false => Method::BasicDeliver {
                consumer_tag: b"",
                delivery_tag,
                redelivered,
                exchange,
                routing_key,
            },
        };
        self.send(method, Some(&message.content));
        self.unacked.insert(delivery_tag, (queue.into(), message));
    }

    fn send(&self, method: Method<'_>, content: Option<&Content>) {
        let mut frames = Vec::new();
        method.encode_frame(self.number, &mut frames);
        if let Some(Content { properties, body }) = content {
            encode_header_frame(self.number, properties, body.len(), &mut frames);
            encode_body_frames(self.number, body, Tuning::default().frame_max, &mut frames);
        }
        _ = self.output.send(frames);
    }
}
