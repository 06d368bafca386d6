//! Opens and closes channels, and passes each method to what handles it.

use std::task::Poll;

use arneb_amqp::{Frame, FrameKind, Method, ReplyCode};
use arneb_core::{ChannelKey, Outcome};
use tracing::{debug, warn};

use super::assembly::Assembly;
use super::confirms::Confirms;
use super::fault::Fault;
use super::open::Open;
use super::publishing::{Action, Command};
use super::request::Request;
use super::{Context, decode_method};

pub(super) struct Channel {
    pub(super) key: ChannelKey,
    pub(super) assembly: Assembly,
    pub(super) confirms: Option<Confirms>,
    pub(super) is_transactional: bool,
    /// What an empty queue name stands for
    pub(super) last_queue: Option<Box<str>>,
    /// The tag of its consumer of direct replies, and the address that reaches it
    pub(super) reply_consumer: Option<(Box<str>, String)>,
}

impl Open {
    #[inline]
    pub(super) fn channel(&mut self, number: u16) -> Option<&mut Channel> {
        self.channels.get_mut(&number)?.as_deref_mut()
    }

    #[inline]
    pub(super) fn handle_frame(
        &mut self,
        cx: &mut Context,
        frame: Frame<'_>,
    ) -> Poll<Result<(), Fault>> {
        let number = frame.channel;
        let Some(channel) = self.channel(number) else {
            return Poll::Ready(self.handle_frame_without_channel(cx, frame));
        };
        if frame.kind != FrameKind::Method || channel.assembly.is_begun() {
            return Poll::Ready(self.handle_content(cx, frame));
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
                (delivery_tag, multiple, rejection(requeue))
            }
            Method::BasicReject { delivery_tag, requeue } => {
                (delivery_tag, false, rejection(requeue))
            }
            _ => {
                return self
                    .handle_request(cx, frame, method)
                    .map_err(|fault| fault.caused_by(method.id()));
            }
        };
        cx.commands.push(Command {
            number,
            method: method.id(),
            action: Action::Settle { tag, multiple, outcome },
        });
        Poll::Ready(Ok(()))
    }

    /// Any method but a publish or a settlement
    fn handle_request(
        &mut self,
        cx: &mut Context,
        frame: Frame<'_>,
        method: Method<'_>,
    ) -> Poll<Result<(), Fault>> {
        self.run_commands(cx);
        let number = frame.channel;
        let Some(&mut Channel { key, .. }) = self.channel(number) else {
            return Poll::Ready(self.handle_frame_without_channel(cx, frame));
        };
        let mut request = Request { cx, open: self, number, key };
        Poll::Ready(match method {
            Method::ChannelOpen => {
                Err(Fault::new(ReplyCode::ChannelError, "second 'channel.open' seen"))
            }
            Method::ChannelClose { .. } => {
                self.close_channel(cx, number);
                self.forget_channel(cx, number);
                cx.outbox.method(number, Method::ChannelCloseOk);
                Ok(())
            }
            Method::ChannelFlow { active: false } => {
                Err(Fault::new(ReplyCode::NotImplemented, "active=false"))
            }
            Method::ChannelFlow { active: true } => {
                request.answer(Method::ChannelFlowOk { active: true })
            }
            Method::AccessRequest { .. } => request.answer(Method::AccessRequestOk { ticket: 1 }),
            Method::ConfirmSelect { no_wait } => request.select_confirms(no_wait),
            Method::TxSelect => request.select_transactions(),
            Method::TxCommit => request.commit(),
            Method::TxRollback => {
                request.turn(|vhost| vhost.rollback(key))?;
                request.answer(Method::TxRollbackOk)
            }
            Method::BasicGet { queue, no_ack } => return request.get(queue, no_ack),
            Method::BasicQos { .. }
            | Method::BasicConsume { .. }
            | Method::BasicCancel { .. }
            | Method::BasicRecover { .. }
            | Method::BasicRecoverAsync { .. } => request.handle_consuming(method),
            _ => {
                std::task::ready!(request.open.poll_journal(request.cx));
                request.handle_declaring(method)
            }
        })
    }

    fn handle_frame_without_channel(
        &mut self,
        cx: &mut Context,
        frame: Frame<'_>,
    ) -> Result<(), Fault> {
        let number = frame.channel;
        let is_closing = self.channels.contains_key(&number);
        let method =
            (frame.kind == FrameKind::Method).then(|| decode_method(frame.payload)).transpose()?;
        match method {
            // The two closes crossed, and the client will still answer the broker's.
            Some(Method::ChannelClose { .. }) if is_closing => {
                cx.outbox.method(number, Method::ChannelCloseOk)
            }
            Some(Method::ChannelCloseOk) => self.forget_channel(cx, number),
            // Some clients take the answer to their own close for the end of it.
            Some(Method::ChannelOpen) => {
                self.run_commands(cx);
                self.forget_channel(cx, number);
                self.open_channel(cx, number)?;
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

    fn open_channel(&mut self, cx: &mut Context, number: u16) -> Result<(), Fault> {
        let (count, max) = (self.channels.len(), cx.tuning.channel_count_max);
        if count >= max.into() {
            let explanation = format_args!(
                "number of channels opened ({count}) has reached the negotiated channel_max ({max})"
            );
            return Err(Fault::new(ReplyCode::NotAllowed, explanation));
        }
        let user = self.grants.user();
        // Held until this channel is counted, so that two connections cannot both take the last.
        let mut peers = cx.broker.peers();
        if let Some(max) = user.limits.channels
            && peers.open.channel_count_of(&user.name) >= max
        {
            let name = &user.name;
            let explanation = format_args!(
                "number of channels opened for user '{name}' has reached the maximum allowed user limit of ({max})"
            );
            return Err(Fault::new(ReplyCode::NotAllowed, explanation));
        }
        peers.open.set_channel_count(&self.peer, count + 1);
        drop(peers);

        let connection = self.peer.key;
        let channel = Channel {
            key: self.turn(cx, |vhost| vhost.open_channel(connection, number)),
            assembly: Assembly::default(),
            confirms: None,
            is_transactional: false,
            last_queue: None,
            reply_consumer: None,
        };
        self.channels.insert(number, Some(Box::new(channel)));
        cx.outbox.method(number, Method::ChannelOpenOk);
        Ok(())
    }

    /// Closes a channel that is open, and tells the client why
    pub(super) fn fail_channel(&mut self, cx: &mut Context, number: u16, fault: &Fault) {
        if self.channel(number).is_none() {
            return;
        }
        let (peer, text) = (cx.endpoints.peer, fault.text());
        match fault.code() {
            // A passive declare is how clients ask whether something exists.
            ReplyCode::NotFound => {
                debug!(%peer, channel = number, reason = ?text, "closing a channel")
            }
            _ => warn!(%peer, channel = number, reason = ?text, "closing a channel"),
        }
        self.close_channel(cx, number);
        cx.outbox.method(number, fault.close_method(number));
    }

    /// Sends what the channel still has to send, and takes it out of the vhost
    fn close_channel(&mut self, cx: &mut Context, number: u16) {
        let Some(&mut Channel { key, .. }) = self.channel(number) else { return };
        self.turn(cx, |vhost| vhost.close_channel(key));
        self.timeouts.retain(|&(other, _)| other != number);
        // What is stored is confirmed, even if that keeps the close waiting for a sync.
        if let Some(mut channel) = self.channels.insert(number, None).flatten() {
            while let Some(confirms) = &mut channel.confirms
                && let Some(index) = confirms.awaited_index()
            {
                cx.outbox.hold_until(index);
                confirms
                    .poll(index)
                    .into_iter()
                    .for_each(|answer| cx.outbox.method(number, answer));
            }
            self.release_partial(cx, channel.assembly.partial_bytes);
        }
        self.confirming.retain(|&other| other != number);
    }

    fn forget_channel(&mut self, cx: &mut Context, number: u16) {
        if self.channels.remove(&number).is_some() {
            cx.broker.peers().open.set_channel_count(&self.peer, self.channels.len());
        }
    }
}

fn rejection(requeue: bool) -> Outcome {
    if requeue { Outcome::Requeue } else { Outcome::Reject }
}
