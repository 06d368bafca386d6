//! Puts messages together from their frames, and runs publishes and settlements in batches.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use arneb_amqp::{
    ContentHeader, Frame, FrameKind, Method, MethodId, Properties, Publish, ReplyCode,
};
use arneb_core::{DIRECT_REPLY_TO, Message, Outcome, Published, Refusal, Vhost};

use super::Context;
use super::channels::Channel;
use super::fault::Fault;
use super::open::Open;
use crate::{Grants, Peer, PeerState};

/// A publisher that adds no more than this is not the cause of congestion, and is spared its pauses
const CONGESTING_BYTES_MIN: u64 = 256 << 10;
/// How many of the largest bodies one connection may have half sent, on its channels together
const PARTIAL_BODIES_MAX: u64 = 16;
/// A body's buffer is at most so many times what has arrived. Doubling would move a large one often
const GROWTH: usize = 16;

/// A request that has been parsed and checked, and waits for the connection's next turn
pub(super) struct Command {
    pub(super) number: u16,
    pub(super) method: MethodId,
    pub(super) action: Action,
}

pub(super) enum Action {
    Publish { message: Message, mandatory: bool },
    Settle { tag: u64, multiple: bool, outcome: Outcome },
}

/// The publish that is arriving on a channel
#[derive(Default)]
pub(super) struct Assembly {
    expected: Option<Expected>,
    mandatory: bool,
    /// The exchange, the routing key and the properties, with the lengths of the first two
    head: Vec<u8>,
    lens: [usize; 2],
    /// Grows only as frames arrive, whatever the header announced. A body in one frame skips it
    body: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Expected {
    Header,
    Body { len: usize },
}

impl Assembly {
    #[inline]
    pub(super) fn is_begun(&self) -> bool {
        self.expected.is_some()
    }

    pub(super) fn received_bytes(&self) -> u64 {
        self.body.len() as u64
    }
}

impl Open {
    /// Takes a whole publish in one step. `None` leaves it to be read frame by frame, which knows
    /// how to wait and how to refuse
    #[inline(always)]
    pub(super) fn try_publish(
        &mut self,
        cx: &mut Context,
        publish: Publish<'_>,
    ) -> Option<Result<(), Fault>> {
        let channel = self.channels.get(&publish.channel)?.as_ref()?;
        let is_plain = !channel.assembly.is_begun()
            && publish.body.len() as u64 <= cx.broker.config().body_bytes_max
            && self.is_clear_to_publish(cx);
        is_plain.then(|| add_command(cx, publish, channel, &self.grants, &self.peer))
    }

    #[inline]
    fn is_clear_to_publish(&self, cx: &Context) -> bool {
        self.congesting_bytes < CONGESTING_BYTES_MIN
            && cx.vitals.state.load(Relaxed) == PeerState::Running as u8
            && cx.broker.shared().pressure.all_alarms().reason().is_none()
    }

    /// Takes a `basic.publish`, unless the publisher has to wait
    #[inline]
    pub(super) fn begin_publish(
        &mut self,
        cx: &mut Context,
        number: u16,
        [exchange, routing_key]: [&[u8]; 2],
        mandatory: bool,
        immediate: bool,
    ) -> Poll<Result<(), Fault>> {
        if immediate {
            return Poll::Ready(Err(
                Fault::new(ReplyCode::NotImplemented, "immediate=true").caused_by(Publish::ID)
            ));
        }
        if !self.is_clear_to_publish(cx) {
            std::task::ready!(self.poll_pressure(cx));
        }
        let assembly = &mut self.channel(number).expect("it came on an open channel").assembly;
        assembly.head.clear();
        assembly.head.extend_from_slice(exchange);
        assembly.head.extend_from_slice(routing_key);
        (assembly.lens, assembly.mandatory) = ([exchange.len(), routing_key.len()], mandatory);
        assembly.expected = Some(Expected::Header);
        Poll::Ready(Ok(()))
    }

    /// Says whether the publisher may go on, and tells it when it is blocked or unblocked
    pub(super) fn poll_pressure(&mut self, cx: &mut Context) -> Poll<()> {
        let pressure = &cx.broker.shared().pressure;
        let look = || (pressure.all_alarms().reason(), pressure.is_congested());
        let (mut alarm, mut is_congested) = look();
        if alarm.is_some() || is_congested {
            pressure.waiters.enlist(cx.id, &cx.vitals.waker);
            (alarm, is_congested) = look();
        }
        if !is_congested {
            self.congesting_bytes = 0;
        }
        let state = match alarm {
            Some(_) => PeerState::Blocked,
            None if self.congesting_bytes >= CONGESTING_BYTES_MIN => PeerState::Flow,
            None => PeerState::Running,
        };
        let was_blocked = cx.vitals.state.swap(state as u8, Relaxed) == PeerState::Blocked as u8;
        if was_blocked != alarm.is_some() && self.understands("connection.blocked") {
            cx.outbox.method(
                0,
                alarm.map_or(Method::ConnectionUnblocked, |reason| Method::ConnectionBlocked {
                    reason,
                }),
            );
        }
        if state == PeerState::Running { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Takes a frame on a channel where content is due, or a content frame where none is
    #[inline]
    pub(super) fn handle_content(
        &mut self,
        cx: &mut Context,
        frame: Frame<'_>,
    ) -> Result<(), Fault> {
        let number = frame.channel;
        let unexpected = |what| Err(Fault::new(ReplyCode::UnexpectedFrame, what));
        let assembly = &mut self.channel(number).expect("it came on an open channel").assembly;
        let outcome = match (assembly.expected, frame.kind) {
            (Some(Expected::Header), FrameKind::Header) => self.handle_header(cx, frame),
            (Some(Expected::Body { len }), FrameKind::Body)
                if frame.payload.len() == len && assembly.body.is_empty() =>
            {
                self.finish_publish(cx, number, frame.payload)
            }
            (Some(Expected::Body { len }), FrameKind::Body) => {
                self.handle_body_piece(cx, frame, len)
            }
            (Some(Expected::Header), _) => unexpected(
                "expected content header for class 60, got non content header frame instead",
            ),
            (Some(Expected::Body { .. }), _) => {
                unexpected("expected content body, got non content body frame instead")
            }
            (None, _) => return unexpected("expected method frame, got non method frame instead"),
        };
        outcome.map_err(|fault| fault.caused_by(Publish::ID))
    }

    #[inline]
    fn handle_header(&mut self, cx: &mut Context, frame: Frame<'_>) -> Result<(), Fault> {
        let ContentHeader { body_len, properties } = ContentHeader::decode(frame.payload)?;
        let max = cx.broker.config().body_bytes_max;
        if body_len > max {
            let explanation =
                format_args!("message size {body_len} is larger than configured max size {max}");
            return Err(Fault::new(ReplyCode::PreconditionFailed, explanation));
        }
        let assembly =
            &mut self.channel(frame.channel).expect("it came on an open channel").assembly;
        assembly.head.extend_from_slice(properties);
        assembly.expected = Some(Expected::Body { len: body_len as usize });
        if body_len == 0 { self.finish_publish(cx, frame.channel, &[]) } else { Ok(()) }
    }

    fn handle_body_piece(
        &mut self,
        cx: &mut Context,
        frame: Frame<'_>,
        len: usize,
    ) -> Result<(), Fault> {
        let (number, piece_bytes) = (frame.channel, frame.payload.len() as u64);
        let partial_bytes_max =
            cx.broker.config().body_bytes_max.saturating_mul(PARTIAL_BODIES_MAX);
        if self.partial_bytes + piece_bytes > partial_bytes_max {
            let explanation = format_args!(
                "unfinished messages on this connection exceed {partial_bytes_max} bytes"
            );
            return Err(Fault::new(ReplyCode::ResourceError, explanation));
        }
        self.partial_bytes += piece_bytes;
        cx.broker.shared().pressure.partial_bytes.add(piece_bytes);
        let body = &mut self.channel(number).expect("it came on an open channel").assembly.body;
        let arrived_len = body.len() + frame.payload.len();
        if arrived_len > body.capacity() {
            body.reserve_exact((arrived_len * GROWTH).min(len).max(arrived_len) - body.len());
        }
        body.extend_from_slice(frame.payload);
        if body.len() < len {
            return Ok(());
        }
        let body = mem::take(body);
        self.release_partial(cx, body.len() as u64);
        if body.len() > len {
            return Err(Fault::new(
                ReplyCode::FrameError,
                format_args!("a body is longer than the {len} bytes that its header announced"),
            ));
        }
        self.finish_publish(cx, number, &body)
    }

    pub(super) fn release_partial(&mut self, cx: &Context, bytes: u64) {
        self.partial_bytes -= bytes;
        cx.broker.shared().pressure.partial_bytes.subtract(bytes);
    }

    #[inline]
    fn finish_publish(&mut self, cx: &mut Context, number: u16, body: &[u8]) -> Result<(), Fault> {
        let channel = self
            .channels
            .get_mut(&number)
            .and_then(Option::as_mut)
            .expect("it came on an open channel");
        channel.assembly.expected = None;
        let Assembly { ref head, lens, mandatory, .. } = channel.assembly;
        let (exchange, rest) = head.split_at(lens[0]);
        let (routing_key, properties) = rest.split_at(lens[1]);
        let publish =
            Publish { channel: number, exchange, routing_key, mandatory, properties, body };
        add_command(cx, publish, channel, &self.grants, &self.peer)?;
        channel.assembly.head.clear();
        channel.assembly.head.shrink_to(1024);
        Ok(())
    }

    /// Runs the commands that have gathered, in as few turns as their work allows
    #[inline]
    pub(super) fn run_commands(&mut self, cx: &mut Context) {
        if cx.commands.is_empty() {
            return;
        }
        let mut commands = mem::take(&mut cx.commands);
        let (mut rest, is_replica) = (commands.drain(..), cx.broker.is_replica());
        while rest.len() > 0 {
            let (failure, receipt) = self.turn_and_collect(cx, |vhost, open| {
                while !vhost.is_turn_spent() {
                    let Command { number, method, action } = rest.next()?;
                    if let Err(refusal) = open.run_command(vhost, number, action, is_replica) {
                        return Some((number, Fault::from(refusal).caused_by(method)));
                    }
                }
                None
            });
            self.congesting_bytes += receipt.added_bytes;
            let mut index = receipt.index;
            for number in &self.confirming {
                let confirms = self
                    .channels
                    .get_mut(number)
                    .and_then(|channel| channel.as_mut()?.confirms.as_mut());
                let Some(confirms) = confirms else { continue };
                if index == 0 && confirms.awaits_turn() {
                    index = cx.broker.shared().append_nothing();
                }
                confirms.handle_journalled(index);
            }
            // A return comes before its confirm.
            self.send_outputs(cx);
            self.send_confirms(&mut cx.outbox, cx.broker.shared().log.committed_index());
            if let Some((number, fault)) = failure {
                self.fail_channel(cx, number, &fault);
            }
        }
        drop(rest);
        cx.commands = commands;
    }

    #[inline]
    fn run_command(
        &mut self,
        vhost: &mut Vhost,
        number: u16,
        action: Action,
        is_replica: bool,
    ) -> Result<(), Refusal> {
        // An earlier command of the batch may have closed it.
        let Some(Some(channel)) = self.channels.get_mut(&number) else { return Ok(()) };
        match action {
            Action::Settle { tag, multiple, outcome } => {
                vhost.settle(channel.key, tag, multiple, outcome)
            }
            Action::Publish { message, mandatory } => {
                let published = vhost.publish(channel.key, message, mandatory)?;
                if let Some(confirms) = &mut channel.confirms {
                    if confirms.is_empty() {
                        self.confirming.push(number);
                    }
                    // A leader that has lost its majority must confirm nothing at all.
                    let is_journalled = published.is_journalled || is_replica;
                    confirms.push(Published { is_journalled, ..published });
                }
                Ok(())
            }
        }
    }
}

/// Checks a publish, and makes its message for the connection's next turn
#[inline(always)]
fn add_command(
    cx: &mut Context,
    publish: Publish<'_>,
    channel: &Channel,
    grants: &Grants,
    peer: &Peer,
) -> Result<(), Fault> {
    let Publish { channel: number, exchange, routing_key, mandatory, body, .. } = publish;
    let mut properties = Properties::decode(publish.properties)?;
    grants.check_user_id(&properties)?;
    let mut rewritten = None;
    if properties.reply_to == Some(DIRECT_REPLY_TO.as_bytes()) {
        let missing =
            || Fault::new(ReplyCode::PreconditionFailed, "fast reply consumer does not exist");
        let (_, address) = channel.reply_consumer.as_ref().ok_or_else(missing)?;
        properties.reply_to = Some(address.as_bytes());
        rewritten = Some(properties.to_vec());
    }
    let encoded = rewritten.as_deref().unwrap_or(publish.properties);
    let message = Message::new(exchange, routing_key, &properties, encoded, body)?;
    grants.check_publish(&message, |exchange| peer.host.turn().is_topic_exchange(exchange))?;
    let action = Action::Publish { message, mandatory };
    cx.commands.push(Command { number, method: Publish::ID, action });
    Ok(())
}
