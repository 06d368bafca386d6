//! The task that moves a connection's bytes.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arneb_amqp::{Frame, FrameKind, HEARTBEAT, Method};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::sleep;
use tracing::{info, warn};

use super::channel::ChannelState;
use super::{Assembler, Confirm, Connection, Content, Delivery, Fault, FrameReader};

/// A write buffer that a large message has grown past this is let go
const WRITE_BUFFER_BYTES_MAX: usize = 1 << 20;
/// How long a broker that has closed the connection gets to read the answer and hang up
const LINGER: Duration = Duration::from_secs(1);

/// The method that announced a message
pub(super) enum Announced {
    Delivered { tag: u64, redelivered: bool },
    Fetched { tag: u64, redelivered: bool },
    Returned,
}

/// Ends the connection even if its task is aborted
struct EndOnDrop<'a>(&'a Connection);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.end(&Fault::lost("the connection was dropped"));
    }
}

impl Connection {
    /// Reads and writes, neither waiting for the other, until the connection ends
    pub(crate) async fn drive(
        &self,
        stream: impl AsyncRead + AsyncWrite,
        reader: FrameReader,
        beats_per_timeout: u32,
    ) -> Fault {
        let _guard = EndOnDrop(self);
        let (mut input, mut output) = tokio::io::split(stream);
        let heard = AtomicBool::new(false);
        let Err(fault) = tokio::select! {
            biased;
            ended = self.write_all(&mut output) => ended,
            ended = self.read_all(&mut input, reader, &heard) => ended,
            ended = self.beat(&heard, beats_per_timeout) => ended,
            ended = self.linger() => ended,
        };
        self.end(&fault);
        self.ended().await
    }

    async fn linger(&self) -> Result<Infallible, Fault> {
        let fault = self.ended().await;
        sleep(LINGER).await;
        Err(fault)
    }

    async fn write_all(&self, stream: &mut (impl AsyncWrite + Unpin)) -> Result<Infallible, Fault> {
        let mut batch = Vec::new();
        loop {
            self.0.output_ready.notified().await;
            std::mem::swap(&mut batch, &mut self.state().output);
            stream.write_all(&batch).await?;
            stream.flush().await?;
            batch.clear();
            batch.shrink_to(WRITE_BUFFER_BYTES_MAX);
        }
    }

    /// Sends heartbeats, and gives up on a broker that is silent for two timeouts
    async fn beat(&self, heard: &AtomicBool, beats_per_timeout: u32) -> Result<Infallible, Fault> {
        let timeout = self.0.tuning.heartbeat;
        if timeout.is_zero() {
            return std::future::pending().await;
        }
        // With one beat to a timeout, the least delay would have the broker give up on this end.
        let beats_per_timeout = beats_per_timeout.max(2);
        // Counting beats, and not time, keeps a pause of this process from looking like silence.
        let mut silent_beats = 0;
        while silent_beats < 2 * beats_per_timeout {
            sleep(timeout / beats_per_timeout).await;
            self.state().output.extend_from_slice(&HEARTBEAT);
            self.0.output_ready.notify_one();
            silent_beats = if heard.swap(false, Ordering::Relaxed) { 0 } else { silent_beats + 1 };
        }
        Err(Fault::Lost(format!("no heartbeat from the broker for {:?}", 2 * timeout)))
    }

    async fn read_all(
        &self,
        stream: &mut (impl AsyncRead + Unpin),
        mut reader: FrameReader,
        heard: &AtomicBool,
    ) -> Result<Infallible, Fault> {
        let mut assembler = Assembler::new();
        loop {
            while let Some(frame) = reader.next()? {
                self.handle_frame(frame, &mut assembler)?;
            }
            reader.fill(stream).await?;
            heard.store(true, Ordering::Relaxed);
        }
    }

    pub(super) fn handle_frame(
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
            Method::BasicDeliver { delivery_tag: tag, redelivered, .. } => {
                return Ok(Some(Announced::Delivered { tag, redelivered }));
            }
            Method::BasicGetOk { delivery_tag: tag, redelivered, .. } => {
                return Ok(Some(Announced::Fetched { tag, redelivered }));
            }
            Method::BasicReturn { .. } => return Ok(Some(Announced::Returned)),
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
            Method::ChannelOpenOk
            | Method::ChannelFlowOk { .. }
            | Method::ConfirmSelectOk
            | Method::ExchangeDeclareOk
            | Method::QueueDeclareOk { .. }
            | Method::QueueBindOk
            | Method::QueueDeleteOk { .. }
            | Method::BasicQosOk
            | Method::BasicConsumeOk { .. }
            | Method::BasicCancelOk { .. }
            | Method::BasicGetEmpty => self.answer(id, None),
            // Among them `channel.flow`: brokers hold this client back with `connection.blocked`.
            other => return Err(Fault::Lost(format!("unexpected {}", other.name()))),
        }
        Ok(None)
    }

    fn handle_message(&self, id: u16, announced: Announced, content: Content) {
        let Some(channel) = self.channel(id) else { return };
        match announced {
            Announced::Returned => _ = self.with_channel(id, |it| it.handle_return(&content.body)),
            Announced::Fetched { tag, redelivered } => {
                self.answer(id, Some(Delivery::new(channel, tag, redelivered, content)));
            }
            Announced::Delivered { tag, redelivered } => {
                if let Some(sink) = self.with_channel(id, |it| it.sink.clone()).flatten() {
                    sink(Delivery::new(channel, tag, redelivered, content));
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
    fn answer(&self, id: u16, answer: Option<Delivery>) {
        if let Some(waiter) = self.with_channel(id, |channel| channel.answers.pop_front()).flatten()
        {
            _ = waiter.send(answer);
        }
    }

    fn with_channel<T>(&self, id: u16, change: impl FnOnce(&mut ChannelState) -> T) -> Option<T> {
        self.state().channels.get_mut(&id).map(change)
    }
}
