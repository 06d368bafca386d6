//! The task that moves a connection's bytes.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use arneb_amqp::{Frame, FrameKind, HEARTBEAT, Method, TableBuf};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::sleep;
use tracing::{info, warn};

use crate::channel::ChannelState;
use crate::delivery::{Announcement, Route};
use crate::framing::{Assembler, Content, FrameReader};
use crate::{Answer, Confirm, Connection, Delivery, Fault, OwnedChannel, Tuning};

/// A write buffer that a large message has grown past this is let go
const WRITE_BUFFER_BYTES_MAX: usize = 1 << 20;
/// How long a broker that has closed the connection gets to read the answer and hang up
const LINGER: Duration = Duration::from_secs(1);
/// How long the frame of a [`Delivery::ack_soon`] waits for others to be written with
const DEFERRAL: Duration = Duration::from_millis(50);
/// How often in each heartbeat timeout a driver that probes looks for a sign of life
const CHECKS_PER_TIMEOUT: u32 = 8;
/// The silent checks after which it probes, which leaves the broker half a timeout to answer
const CHECKS_BEFORE_PROBE: u32 = 3;

/// Moves the bytes of one connection. Dropping it ends that connection
#[must_use = "nothing moves unless a task runs the driver"]
pub struct Driver<S> {
    connection: EndOnDrop,
    stream: S,
    /// With whatever the broker has sent behind the login
    reader: FrameReader,
    beats_per_timeout: u32,
    held_bytes_max: usize,
    probes: bool,
}

/// The method that announced a message
pub(crate) enum Announced {
    Delivered(Announcement),
    Fetched(Announcement),
    Returned(Route),
}

/// Counts the checks in a row between which nothing was read
#[derive(Default)]
struct Silence {
    check_count: u32,
    last_read_count: u64,
}

impl Silence {
    fn check(&mut self, read_count: &AtomicU64, is_excused: bool) {
        let read_count = read_count.load(Ordering::Relaxed);
        let has_read = std::mem::replace(&mut self.last_read_count, read_count) != read_count;
        self.check_count = if has_read || is_excused { 0 } else { self.check_count + 1 };
    }
}

/// Ends the connection even if its task is aborted
struct EndOnDrop(Connection);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.end(&Fault::lost("the connection was dropped"));
    }
}

impl<S: AsyncRead + AsyncWrite> Driver<S> {
    /// Takes a stream that needs no login, such as one to a broker in memory
    pub fn without_login(stream: S, tuning: Tuning) -> (Connection, Self) {
        Self::new(stream, FrameReader::default(), tuning, TableBuf::default())
    }

    pub(crate) fn new(
        stream: S,
        reader: FrameReader,
        tuning: Tuning,
        server_properties: TableBuf,
    ) -> (Connection, Self) {
        let connection = Connection::new(tuning, server_properties);
        let guard = EndOnDrop(connection.clone());
        let (beats_per_timeout, held_bytes_max) = (2, usize::MAX);
        (
            connection,
            Self {
                connection: guard,
                stream,
                reader,
                beats_per_timeout,
                held_bytes_max,
                probes: false,
            },
        )
    }

    /// Reads nothing while the deliveries that have not been dropped are larger than this together
    ///
    /// A prefetch bounds only their number. No answer arrives either during such a pause.
    pub fn with_held_bytes_max(mut self, bytes: usize) -> Self {
        self.held_bytes_max = bytes;
        self
    }

    /// Sends this many heartbeats in each timeout, and never fewer than the default of two
    pub fn with_beats_per_timeout(mut self, count: u32) -> Self {
        // With one beat to a timeout, the least delay would have the broker give up on this end.
        self.beats_per_timeout = count.max(2);
        self
    }

    /// Gives up on a frozen broker within one heartbeat timeout, and not after two
    ///
    /// A healthy broker's heartbeats can be a whole timeout apart, so a silent one is sent a request.
    pub fn with_probes(mut self) -> Self {
        self.probes = true;
        self
    }

    /// Reads and writes, neither waiting for the other, until the connection ends. Returns why it did
    pub async fn run(self) -> Fault {
        let connection = &self.connection.0;
        let (mut input, mut output) = tokio::io::split(self.stream);
        let read_count = AtomicU64::new(0);
        let Err(fault) = tokio::select! {
            biased;
            ended = connection.write_all(&mut output) => ended,
            ended = connection.read_all(&mut input, self.reader, &read_count, self.held_bytes_max) => ended,
            ended = connection.beat(&read_count, self.beats_per_timeout, self.held_bytes_max) => ended,
            ended = connection.probe(&read_count, self.held_bytes_max), if self.probes => ended,
            ended = connection.linger() => ended,
        };
        connection.end(&fault);
        connection.ended().await
    }
}

impl Connection {
    async fn linger(&self) -> Result<Infallible, Fault> {
        let fault = self.ended().await;
        sleep(LINGER).await;
        Err(fault)
    }

    async fn write_all(&self, stream: &mut (impl AsyncWrite + Unpin)) -> Result<Infallible, Fault> {
        let mut batch = Vec::new();
        loop {
            let deferred = async {
                self.0.output_deferred.notified().await;
                sleep(DEFERRAL).await;
            };
            tokio::select! {
                biased;
                () = self.0.output_ready.notified() => {}
                () = deferred => {}
            }
            std::mem::swap(&mut batch, &mut self.state().output);
            stream.write_all(&batch).await?;
            stream.flush().await?;
            batch.clear();
            batch.shrink_to(WRITE_BUFFER_BYTES_MAX);
        }
    }

    /// Sends heartbeats, and gives up on a broker that is silent for two timeouts
    async fn beat(
        &self,
        read_count: &AtomicU64,
        beats_per_timeout: u32,
        held_bytes_max: usize,
    ) -> Result<Infallible, Fault> {
        let timeout = self.0.tuning.heartbeat;
        if timeout.is_zero() {
            return std::future::pending().await;
        }
        // Counting beats, and not time, keeps a pause of this process from looking like silence.
        let mut silence = Silence::default();
        while silence.check_count < 2 * beats_per_timeout {
            sleep(timeout / beats_per_timeout).await;
            self.state().output.extend_from_slice(&HEARTBEAT);
            self.0.output_ready.notify_one();
            silence.check(read_count, self.holds_more_than(held_bytes_max));
        }
        Err(Fault::Lost(format!("no heartbeat from the broker for {:?}", 2 * timeout)))
    }

    /// Asks a silent broker for an answer, and gives up on it before a timeout has passed
    async fn probe(
        &self,
        read_count: &AtomicU64,
        held_bytes_max: usize,
    ) -> Result<Infallible, Fault> {
        let timeout = self.0.tuning.heartbeat;
        if timeout.is_zero() {
            return std::future::pending().await;
        }
        let (mut silence, mut channel) = (Silence::default(), None::<OwnedChannel>);
        // The silence began up to one check before the first that found it.
        while silence.check_count < CHECKS_PER_TIMEOUT - 1 {
            sleep(timeout / CHECKS_PER_TIMEOUT).await;
            // A broker that blocks publishers reads no request.
            let is_excused = self.blocked().is_some() || self.holds_more_than(held_bytes_max);
            silence.check(read_count, is_excused);
            if silence.check_count == CHECKS_BEFORE_PROBE {
                drop(match channel.as_ref().filter(|channel| channel.is_open()) {
                    Some(channel) => channel.request(Method::ChannelFlow { active: true }),
                    None => channel.insert(self.allocate_channel()?).request(Method::ChannelOpen),
                });
            }
        }
        Err(Fault::Lost(format!("no heartbeat or answer from the broker within {timeout:?}")))
    }

    async fn read_all(
        &self,
        stream: &mut (impl AsyncRead + Unpin),
        mut reader: FrameReader,
        read_count: &AtomicU64,
        held_bytes_max: usize,
    ) -> Result<Infallible, Fault> {
        let mut assembler = Assembler::default();
        loop {
            while let Some(frame) = reader.next_frame()? {
                self.handle_frame(frame, &mut assembler)?;
            }
            self.holds_at_most(held_bytes_max).await;
            reader.fill(stream).await?;
            read_count.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub(crate) fn handle_frame(
        &self,
        frame: Frame<'_>,
        assembler: &mut Assembler<Announced>,
    ) -> Result<(), Fault> {
        match frame.kind {
            FrameKind::Heartbeat => {}
            FrameKind::Method => {
                let method = Method::decode(frame.payload)?;
                if let Some(announced) = self.handle_method(frame.channel, method)? {
                    assembler.begin(frame.channel, announced)?;
                }
            }
            FrameKind::Header | FrameKind::Body => {
                if let Some((announced, content)) = assembler.push(frame)? {
                    self.handle_message(frame.channel, announced, content);
                }
            }
        }
        Ok(())
    }

    fn handle_method(&self, id: u16, method: Method<'_>) -> Result<Option<Announced>, Fault> {
        match method {
            Method::BasicDeliver {
                delivery_tag: tag, redelivered, exchange, routing_key, ..
            } => {
                let route = Route::new(exchange, routing_key);
                return Ok(Some(Announced::Delivered(Announcement { tag, redelivered, route })));
            }
            Method::BasicGetOk {
                delivery_tag: tag, redelivered, exchange, routing_key, ..
            } => {
                let route = Route::new(exchange, routing_key);
                return Ok(Some(Announced::Fetched(Announcement { tag, redelivered, route })));
            }
            Method::BasicReturn { exchange, routing_key, .. } => {
                return Ok(Some(Announced::Returned(Route::new(exchange, routing_key))));
            }
            Method::BasicAck { delivery_tag, multiple } => {
                self.with_channel(id, |it| {
                    it.handle_confirm(delivery_tag, multiple, Confirm::Accepted)
                });
            }
            Method::BasicNack { delivery_tag, multiple, .. } => {
                self.with_channel(id, |it| {
                    it.handle_confirm(delivery_tag, multiple, Confirm::Nacked)
                });
            }
            Method::BasicCancel { .. } => {
                self.channel(id).inspect(|it| it.close("the broker cancelled the consumer"));
            }
            Method::ChannelClose { code, text, .. } => {
                self.handle_close(id, &Fault::refused(code, text))
            }
            Method::ChannelCloseOk => self.forget_channel(id),
            Method::ConnectionBlocked { reason } => {
                warn!(reason, "the broker blocks publishers");
                self.0.blocked.send_replace(Some(reason.into()));
            }
            Method::ConnectionUnblocked => {
                info!("the broker takes messages again");
                self.0.blocked.send_replace(None);
            }
            Method::ConnectionClose { text, .. } => {
                self.end(&Fault::lost(String::from_utf8_lossy(text)));
                self.send(0, Method::ConnectionCloseOk);
            }
            Method::ConnectionCloseOk => return Err(Fault::lost("the connection was closed")),
            Method::QueueDeclareOk { queue, message_count, consumer_count } => {
                self.answer(id, Answer::Queue { name: queue.into(), message_count, consumer_count })
            }
            Method::ChannelOpenOk
            | Method::ChannelFlowOk { .. }
            | Method::ConfirmSelectOk
            | Method::ExchangeDeclareOk
            | Method::ExchangeDeleteOk
            | Method::ExchangeBindOk
            | Method::ExchangeUnbindOk
            | Method::QueueBindOk
            | Method::QueueUnbindOk
            | Method::QueuePurgeOk { .. }
            | Method::QueueDeleteOk { .. }
            | Method::BasicQosOk
            | Method::BasicConsumeOk { .. }
            | Method::BasicCancelOk { .. }
            | Method::BasicGetEmpty => self.answer(id, Answer::Done),
            // Among them `channel.flow`: brokers hold this client back with `connection.blocked`.
            other => return Err(Fault::Lost(format!("unexpected {}", other.name()))),
        }
        Ok(None)
    }

    fn handle_message(&self, id: u16, announced: Announced, content: Content) {
        let Some(channel) = self.channel(id) else { return };
        match announced {
            Announced::Returned(route) => {
                _ = self.with_channel(id, |it| it.handle_return(&route, &content))
            }
            Announced::Fetched(announcement) => {
                self.answer(id, Answer::Message(Delivery::new(channel, announcement, content)));
            }
            Announced::Delivered(announcement) => {
                if let Some(sink) = self.with_channel(id, |it| it.sink.clone()).flatten() {
                    sink(Delivery::new(channel, announcement, content));
                }
            }
        }
    }

    fn handle_close(&self, id: u16, fault: &Fault) {
        let crossed_ours = self.with_channel(id, |channel| {
            let was_closing = channel.has_ended();
            channel.end(fault);
            was_closing
        });
        self.send(id, Method::ChannelCloseOk);
        if crossed_ours == Some(false) {
            self.forget_channel(id);
        }
    }

    fn forget_channel(&self, id: u16) {
        let removed = self.state().channels.remove(&id);
        if let Some(mut channel) = removed {
            channel.end(&Fault::lost("the channel was closed"));
        }
    }

    /// Outside the lock, since a delivery that nobody waits for takes it to requeue itself
    fn answer(&self, id: u16, answer: Answer) {
        if let Some(waiter) = self.with_channel(id, |channel| channel.answers.pop_front()).flatten()
        {
            _ = waiter.send(answer);
        }
    }

    fn with_channel<T>(&self, id: u16, change: impl FnOnce(&mut ChannelState) -> T) -> Option<T> {
        self.state().channels.get_mut(&id).map(change)
    }
}
