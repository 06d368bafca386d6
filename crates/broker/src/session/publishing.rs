//! Admits publishes, and runs them and settlements in batches.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use arneb_amqp::{Method, MethodId, Properties, Publish, ReplyCode};
use arneb_core::{DIRECT_REPLY_TO, Draft, Message, Outcome, Published, Refusal, Vhost};

use super::Context;
use super::channels::Channel;
use super::fault::Fault;
use super::open::Open;
use crate::PeerState;

/// A publisher that adds no more than this is not the cause of congestion, and is spared its pauses
const CONGESTING_BYTES_MIN: u64 = 256 << 10;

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
        is_plain.then(|| {
            let message = self.draft(channel, publish, 0)?.finish();
            self.add_publish(cx, publish.channel, message, publish.mandatory)
        })
    }

    /// Checks a publish's properties, and begins its message; the body lacks `missing_len` bytes
    #[inline(always)]
    pub(super) fn draft(
        &self,
        channel: &Channel,
        publish: Publish<'_>,
        missing_len: usize,
    ) -> Result<Draft, Fault> {
        let Publish { exchange, routing_key, body, .. } = publish;
        let mut properties = Properties::decode(publish.properties)?;
        self.grants.check_user_id(&properties)?;
        let mut rewritten = None;
        if properties.reply_to == Some(DIRECT_REPLY_TO.as_bytes()) {
            let missing =
                || Fault::new(ReplyCode::PreconditionFailed, "fast reply consumer does not exist");
            let (_, address) = channel.reply_consumer.as_ref().ok_or_else(missing)?;
            properties.reply_to = Some(address.as_bytes());
            rewritten = Some(properties.to_vec());
        }
        let encoded = rewritten.as_deref().unwrap_or(publish.properties);
        Ok(Draft::new(exchange, routing_key, &properties, encoded, body, missing_len)?)
    }

    /// Checks where a message is sent, and keeps it for the connection's next turn
    #[inline(always)]
    pub(super) fn add_publish(
        &self,
        cx: &mut Context,
        number: u16,
        message: Message,
        mandatory: bool,
    ) -> Result<(), Fault> {
        let is_topic = |exchange: &str| self.peer.host.turn().is_topic_exchange(exchange);
        self.grants.check_publish(&message, is_topic)?;
        let action = Action::Publish { message, mandatory };
        cx.commands.push(Command { number, method: Publish::ID, action });
        Ok(())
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
        let channel = self.channel(number).expect("it came on an open channel");
        channel.assembly.begin(exchange, routing_key, mandatory);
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
