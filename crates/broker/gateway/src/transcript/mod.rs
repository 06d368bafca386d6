//! What a proxy has said and been told, as far as another leader would need to know it.
//!
//! A command is *unsent*, then *sent*, and is dropped once it is answered and committed. If it has
//! set anything up, that then stays in its channel's `Setup`. So the setups and the sent commands,
//! in that order, are always the whole story. `failover.rs` tells it again.

mod channel;
mod failover;

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use arneb_core::{ConsumerSpec, Delivery, Got, Stamp};
use arneb_engine::{Action, Command, Event, Reply, Request, Sink, Standing};
use litemap::LiteMap;

use crate::feeder::{Source, shrink, weigh};
use channel::{Channel, Mode};

#[derive(Default)]
pub(crate) struct Transcript {
    phase: Phase,
    unsent: VecDeque<Command>,
    /// By ascending number. It lacks what is never sent again, such as settlements
    sent: VecDeque<Sent>,
    /// The weight of both lists
    bytes: u64,
    /// Of the last command that was sent. The numbers go on from one leader to the next
    last_number: u64,
    /// Of the last request that was answered
    answered_number: u64,
    /// From their open until their close is answered or they fail
    channels: LiteMap<u16, Channel>,
    standing: Standing,
    /// Whether the leader is this node
    is_local: bool,
    /// The size of the messages that gets have brought since the socket last had room
    got_bytes: u64,
    /// The `last_number` at the last [`Self::shrink`]
    shrunk_number: u64,
    is_blocked: bool,
    is_closed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Sending,
    /// `sent` went to a leader that is gone, and the next is to be asked for the bookmark
    Interrupted,
    /// It has been asked
    Asked,
}

struct Sent {
    number: u64,
    /// Of a publish, as the client counts them; zero if it gets no confirm
    confirm_tag: u64,
    /// Whether a request has had its reply, which also clears its `wants_reply`
    is_answered: bool,
    command: Command,
}

impl Transcript {
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn last_number(&self) -> u64 {
        self.last_number
    }

    pub(crate) fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    pub(crate) fn set_local(&mut self, is_local: bool) {
        self.is_local = is_local;
    }

    /// How much of the replies to gets the client may have left unread
    pub(crate) fn unread_got_bytes(&mut self, has_room: bool) -> u64 {
        self.got_bytes = if has_room { 0 } else { self.got_bytes };
        self.got_bytes
    }

    /// Whether the client has been told that it is closed
    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Whether [`Source::take_if`] has anything to offer
    pub(crate) fn has_next(&self) -> bool {
        self.phase == Phase::Interrupted || self.phase == Phase::Sending && !self.unsent.is_empty()
    }

    /// Whether all that was submitted has gone to the present leader
    pub(crate) fn is_all_sent(&self) -> bool {
        self.phase == Phase::Sending && self.unsent.is_empty()
    }

    #[inline]
    pub(crate) fn submit(&mut self, command: Command) {
        let is_void = match (&command.action, self.channels.get_mut(&command.channel)) {
            _ if self.is_closed => true,
            (&Action::Settle { tag, .. }, Some(channel)) => channel.passes_over(tag),
            (Action::Request { request, .. }, Some(channel)) => {
                channel.is_transactional |= matches!(**request, Request::SelectTransactions);
                false
            }
            (Action::Publish { .. }, Some(_)) => false,
            (Action::Request { request, .. }, None)
                if matches!(**request, Request::OpenChannel) =>
            {
                self.channels.insert(command.channel, Channel::default());
                false
            }
            (_, None) => command.channel != 0 && !is_close_channel(&command),
        };
        if !is_void {
            self.bytes += weigh(&command);
            self.unsent.push_back(command);
        }
    }

    /// Passes on what the leader has said, in the client's terms
    pub(crate) fn handle_event(&mut self, mut event: Event, sink: &mut impl Sink) {
        match &mut event {
            Event::Deliver(consumer, delivery) => {
                return self.handle_delivery(consumer, delivery, sink);
            }
            Event::Confirm { channel, confirm } => {
                let Some(channel) = self.channels.get_mut(channel) else { return };
                confirm.tag += channel.confirm_offset;
                channel.confirmed_tag = confirm.tag;
            }
            Event::Reply { channel, label, reply } => match &**reply {
                &Reply::Bookmark(bookmark) => {
                    return self.resume(bookmark.unwrap_or_default(), sink);
                }
                reply => self.handle_reply(*channel, *label, reply),
            },
            Event::StreamStart { channel, tag, offset } => {
                let channel = self.channels.get_mut(channel);
                return channel.into_iter().for_each(|it| it.set_stream_offset(tag, *offset));
            }
            Event::Cancelled { channel, tag } => self.forget_consumer(*channel, tag),
            Event::Failed { channel, .. } => self.forget_channel(*channel),
            Event::Blocked(_) => self.is_blocked = true,
            Event::Unblocked => self.is_blocked = false,
            Event::Closed(_) => self.close(),
            Event::Return { .. } | Event::Drained { .. } | Event::Activate { .. } => {}
        }
        sink.handle_event(event);
    }

    #[inline]
    pub(crate) fn handle_delivery(
        &mut self,
        consumer: &Arc<ConsumerSpec>,
        delivery: &Delivery,
        sink: &mut impl Sink,
    ) {
        if let Some(channel) = self.channels.get_mut(&delivery.channel) {
            channel.last_tag = delivery.tag;
            if let Some(Stamp::StreamOffset(offset, _)) = delivery.stamp {
                channel.set_stream_offset(&consumer.tag, offset + 1);
            }
        }
        sink.handle_delivery(consumer, delivery);
    }

    /// Replies come in the order of their requests
    fn handle_reply(&mut self, number: u16, label: u32, reply: &Reply) {
        let first = self.sent.partition_point(|sent| sent.number <= self.answered_number);
        let asked = self.sent.range_mut(first..).find_map(|sent| match &mut sent.command.action {
            Action::Request { request, wants_reply }
                if *wants_reply
                    && (sent.command.channel, sent.command.label) == (number, label) =>
            {
                (*wants_reply, sent.is_answered) = (false, true);
                Some((sent.number, &**request))
            }
            _ => None,
        });
        let Some((asked_number, request)) = asked else { return };
        self.answered_number = asked_number;
        match (request, reply, self.channels.get_mut(&number)) {
            (Request::Close, ..) => self.close(),
            (Request::CloseChannel, ..) => self.forget_channel(number),
            (Request::Commit | Request::Rollback, _, Some(channel)) => {
                channel.uncommitted_number.take_if(|work_number| *work_number < asked_number);
            }
            (Request::Cancel { tag }, _, Some(channel)) => channel.forget_stream_offset(tag),
            (_, Reply::Got(Got::Message(delivery, _)), Some(channel)) => {
                channel.last_tag = delivery.tag;
                self.got_bytes += delivery.message.size() as u64;
            }
            _ => {}
        }
    }

    /// Drops the commands that no leader will need again
    #[inline]
    pub(crate) fn handle_standing(&mut self, standing: Standing) {
        if self.phase != Phase::Sending {
            return;
        }
        self.standing = standing;
        while let Some(Sent { number, confirm_tag, command, .. }) = self.sent.front() {
            let channel = self.channels.get_mut(&command.channel);
            let awaits_nothing = match command.action {
                Action::Request { wants_reply, .. } => !wants_reply,
                _ => channel.as_ref().is_none_or(|it| *confirm_tag <= it.confirmed_tag),
            };
            if *number > standing.committed || !awaits_nothing {
                return;
            }
            self.bytes -= weigh(command);
            let Sent { number, command, is_answered, .. } =
                self.sent.pop_front().expect("it was just looked at");
            if let (Action::Request { request, .. }, Some(channel)) = (command.action, channel) {
                // An answered one has done that, and its tag may be another consumer's by now.
                if let (Request::Cancel { tag }, false) = (&*request, is_answered) {
                    channel.forget_stream_offset(tag);
                }
                channel.apply(number, request);
            }
        }
    }

    /// Gives back the memory of a burst. Call it whenever the connection comes to rest
    pub(crate) fn shrink(&mut self) {
        let is_quiet = mem::replace(&mut self.shrunk_number, self.last_number) == self.last_number;
        shrink(&mut self.sent, is_quiet);
        shrink(&mut self.unsent, is_quiet);
    }

    fn forget_consumer(&mut self, number: u16, tag: &str) {
        let Some(channel) = self.channels.get_mut(&number) else { return };
        channel.forget_stream_offset(tag);
        if channel.cancel(tag) {
            return;
        }
        let starts_it = |sent: &&mut Sent| match &sent.command.action {
            Action::Request { request, .. } if sent.command.channel == number => {
                matches!(&**request, Request::Consume(spec) | Request::ConsumeAgain(spec) if *spec.tag == *tag)
            }
            _ => false,
        };
        if let Some(Sent { command, .. }) = self.sent.iter_mut().find(starts_it) {
            self.bytes -= weigh(command);
            command.action = Action::Request { request: Request::Ping.into(), wants_reply: false };
            self.bytes += weigh(command);
        }
    }

    /// A close that waits for its reply stays, since it gets one even if its channel has failed
    fn forget_channel(&mut self, number: u16) {
        self.channels.remove(&number);
        let mut stays = |command: &Command| {
            let stays = command.channel != number || is_close_channel(command);
            self.bytes -= if stays { 0 } else { weigh(command) };
            stays
        };
        self.sent.retain(|sent| stays(&sent.command));
        self.unsent.retain(stays);
    }

    fn close(&mut self) {
        *self = Self { is_closed: true, ..Self::default() };
    }
}

fn is_close_channel(command: &Command) -> bool {
    matches!(&command.action, Action::Request { request, wants_reply: true } if matches!(**request, Request::CloseChannel))
}

impl Source for Transcript {
    #[inline]
    fn take_if(&mut self, admits: impl FnOnce(&Command) -> bool) -> Option<Command> {
        let command = match self.phase {
            Phase::Sending => self.unsent.pop_front_if(|command| admits(command))?,
            Phase::Interrupted => {
                let ask =
                    Command { channel: 0, label: 0, action: Request::FindBookmark.answered() };
                admits(&ask).then_some(())?;
                (self.phase, self.last_number) = (Phase::Asked, self.last_number + 1);
                return Some(ask);
            }
            Phase::Asked => return None,
        };
        self.last_number += 1;
        let (number, channel) = (self.last_number, self.channels.get_mut(&command.channel));
        let confirm_tag = match (&command.action, channel) {
            (Action::Request { request, .. }, channel) => {
                channel.into_iter().for_each(|channel| channel.handle_request(request));
                Some(0)
            }
            (_, Some(channel)) if channel.mode == Mode::Transactions => {
                channel.uncommitted_number = Some(number);
                None
            }
            (Action::Settle { .. }, _) => None,
            (Action::Publish { message, .. }, channel) => {
                let tag = channel.map_or(0, Channel::next_confirm_tag);
                // This node's own engine takes it at once, and would lose it at a failover anyway.
                let is_fleeting = self.is_local && tag == 0 && !message.is_persistent();
                (!is_fleeting).then_some(tag)
            }
        };
        match confirm_tag {
            Some(confirm_tag) => self.sent.push_back(Sent {
                number,
                confirm_tag,
                is_answered: false,
                command: command.clone(),
            }),
            None => self.bytes -= weigh(&command),
        }
        Some(command)
    }
}
