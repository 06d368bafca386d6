//! Opens and closes channels, and passes each frame to what handles it.

use std::task::Poll;

use arneb_amqp::{Frame, FrameKind, Method, ReplyCode, Table};
use arneb_core::Outcome;
use arneb_engine::{Action, Command, Request};
use arneb_session::Context;
use litemap::LiteMap;
use tracing::{debug, warn};

use super::assembly::Assembly;
use super::decode_method;
use super::events::CHANNEL_CLOSE;
use super::fault::Fault;
use super::frames::Frames;
use super::handshake::has_capability;
use super::open::{Open, label_of, submit};

/// What the protocol knows of a connection's channels, and what the engine's events change
#[derive(Default)]
pub(super) struct Channels {
    /// `None` for one that the broker has closed, until the client agrees. A sorted list, since a
    /// connection has few channels and each frame looks one up
    by_number: LiteMap<u16, Option<Box<Channel>>>,
    /// While the engine closes a channel: why, unless the client has asked for it
    pub(super) closing: Option<Option<Fault>>,
    /// The memory of the bodies that have arrived in part
    pub(super) partial_bytes: u64,
    /// Whether a closed channel has lowered that since the engine was told
    pub(super) has_released: bool,
    pub(super) takes_cancels: bool,
    pub(super) takes_blocks: bool,
}

#[derive(Default)]
pub(super) struct Channel {
    pub(super) assembly: Assembly,
    /// What an empty queue name stands for
    pub(super) last_queue: Option<Box<str>>,
    /// The tag of its consumer of direct replies, and the address that reaches it
    pub(super) reply_consumer: Option<(Box<str>, String)>,
}

impl Channels {
    pub(super) fn new(client_properties: Table<'_>) -> Self {
        Self {
            takes_cancels: has_capability(client_properties, "consumer_cancel_notify"),
            takes_blocks: has_capability(client_properties, "connection.blocked"),
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn get(&mut self, number: u16) -> Option<&mut Channel> {
        self.by_number.get_mut(&number)?.as_deref_mut()
    }

    /// Tells the client why the engine has closed a channel, unless it has been told already
    pub(super) fn tell_failed(&mut self, cx: &mut Context, number: u16, fault: &Fault) {
        let Some(channel) = self.by_number.get_mut(&number).and_then(Option::take) else { return };
        self.release(&channel);
        let (peer, text) = (cx.endpoints.peer, fault.text());
        match fault.code() {
            // A passive declare is how clients ask whether something exists.
            ReplyCode::NotFound => {
                debug!(%peer, channel = number, reason = ?text, "closing a channel")
            }
            _ => warn!(%peer, channel = number, reason = ?text, "closing a channel"),
        }
        cx.method(number, fault.close_method(number));
    }

    /// Takes the engine's reply to a [`Request::CloseChannel`]
    pub(super) fn handle_closed(&mut self, cx: &mut Context, number: u16) {
        if let Some(fault) = self.closing.take().flatten() {
            return self.tell_failed(cx, number, &fault);
        }
        // If it has failed meanwhile, the two closes cross, and the client still answers the broker's.
        if self.get(number).is_some() {
            self.by_number.remove(&number).flatten().inspect(|channel| self.release(channel));
        }
        cx.method(number, Method::ChannelCloseOk);
    }

    fn release(&mut self, channel: &Channel) {
        self.partial_bytes -= channel.assembly.partial_bytes;
        self.has_released |= channel.assembly.partial_bytes > 0;
    }
}

impl Open {
    #[inline]
    pub(super) fn handle_frame(
        &mut self,
        cx: &mut Context,
        frame: Frame<'_>,
    ) -> Poll<Result<(), Fault>> {
        let number = frame.channel;
        let Some(channel) = self.channels.get(number) else {
            return Poll::Ready(self.handle_frame_without_channel(cx, frame));
        };
        if frame.kind != FrameKind::Method || channel.assembly.is_begun() {
            return self.handle_content(cx, frame);
        }
        let method = decode_method(frame.payload)?;
        let (tag, multiple, outcome) = match method {
            Method::BasicPublish { exchange, routing_key, mandatory, immediate } => {
                return self.begin_publish(
                    cx,
                    number,
                    [exchange, routing_key],
                    mandatory,
                    immediate,
                );
            }
            Method::BasicAck { delivery_tag, multiple } => (delivery_tag, multiple, Outcome::Ack),
            Method::BasicNack { delivery_tag, multiple, requeue } => {
                (delivery_tag, multiple, if requeue { Outcome::Requeue } else { Outcome::Reject })
            }
            Method::BasicReject { delivery_tag, requeue } => {
                (delivery_tag, false, if requeue { Outcome::Retry } else { Outcome::Reject })
            }
            Method::ChannelClose { .. } => {
                self.close_channel(cx, number, None);
                return Poll::Ready(Ok(()));
            }
            _ => {
                let (request, no_wait) =
                    channel.request(method).map_err(|it| it.caused_by(method.id()))?;
                submit(
                    cx,
                    number,
                    method.id(),
                    Action::Request { request: request.into(), wants_reply: !no_wait },
                );
                return Poll::Ready(Ok(()));
            }
        };
        let label = label_of(method.id());
        cx.submit_with(|| Command {
            channel: number,
            label,
            action: Action::Settle { tag, multiple, outcome },
        });
        Poll::Ready(Ok(()))
    }

    fn handle_frame_without_channel(
        &mut self,
        cx: &mut Context,
        frame: Frame<'_>,
    ) -> Result<(), Fault> {
        let (number, channels) = (frame.channel, &mut self.channels.by_number);
        let is_closing = channels.contains_key(&number);
        let method =
            (frame.kind == FrameKind::Method).then(|| decode_method(frame.payload)).transpose()?;
        match method {
            // The two closes crossed, and the client will still answer the broker's.
            Some(Method::ChannelClose { .. }) if is_closing => {
                cx.method(number, Method::ChannelCloseOk)
            }
            Some(Method::ChannelCloseOk) => _ = channels.remove(&number),
            // Some clients take the answer to their own close for the end of it.
            Some(method @ Method::ChannelOpen) => {
                channels.remove(&number);
                let (count, max) = (channels.len(), self.tuning.channel_count_max);
                if count >= max.into() {
                    let explanation = format_args!(
                        "number of channels opened ({count}) has reached the negotiated channel_max ({max})"
                    );
                    return Err(Fault::new(ReplyCode::NotAllowed, explanation));
                }
                channels.insert(number, Some(Box::default()));
                submit(cx, number, method.id(), Request::OpenChannel.answered());
            }
            _ if is_closing => {}
            Some(method) => {
                return Err(Fault::new(ReplyCode::ChannelError, "expected 'channel.open'")
                    .caused_by(method.id()));
            }
            None => {
                return Err(Fault::new(
                    ReplyCode::UnexpectedFrame,
                    "content on a channel that is not open",
                ));
            }
        }
        Ok(())
    }

    /// Closes a channel for what its client has sent, once all before that is carried out
    pub(super) fn fail_channel(&mut self, cx: &mut Context, number: u16, fault: Fault) {
        self.close_channel(cx, number, Some(fault));
    }

    fn close_channel(&mut self, cx: &mut Context, number: u16, fault: Option<Fault>) {
        self.channels.closing = Some(fault);
        submit(cx, number, CHANNEL_CLOSE, Request::CloseChannel.answered());
    }
}
