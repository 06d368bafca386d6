//! A connection with an open vhost: its sessions and its links.

mod attaching;
mod consumer;
mod management;
mod publisher;
mod session;
mod settling;

use std::task::Poll;

use arneb_amqp10::descriptor::*;
use arneb_amqp10::{Frame, Value};
use arneb_engine::{Event, Request, Tuning};
use arneb_session::{Channels, Context};
use litemap::LiteMap;

use crate::fault::{Fault, LIMIT_EXCEEDED, NOT_ALLOWED};
use attaching::Attaching;
use consumer::Consumer;
use management::Call;
use publisher::{Publisher, Unchecked};
use session::Session;

/// The labels of the replies that are awaited: for [`Awaited`], and for a `flow` with `echo`
const AWAITED: u32 = 1;
const ECHO: u32 = 2;

pub(crate) struct Open {
    vhost: Box<str>,
    /// What the client takes
    tuning: Tuning,
    /// By the client's channel, which the broker uses too
    sessions: LiteMap<u16, Session>,
    links: Channels<Link>,
    awaited: Option<Box<Awaited>>,
    /// The consumers whose credit the engine may have to be told anew
    stale: Vec<u16>,
    /// Of the messages that have arrived in part, and what the engine was last told of that
    partial_bytes: u64,
    admitted_bytes: u64,
    /// Of the deliveries that wait for credit
    waiting_bytes: usize,
    /// The head of the message that is being sent
    scratch: Vec<u8>,
}

struct Link {
    session: u16,
    /// The client's, which the broker uses too
    handle: u32,
    role: Role,
    /// A queue that was made for it, and goes with it
    own_queue: Option<Box<str>>,
}

/// What the client is on a link
enum Role {
    Publisher(Publisher),
    Consumer(Consumer),
}

/// What no further frame is read before
enum Awaited {
    Attach(Attaching),
    Check(Unchecked),
    Call(Call),
}

impl Open {
    pub(crate) fn new(vhost: Box<str>, tuning: Tuning) -> Self {
        let (sessions, links, stale, scratch) = Default::default();
        Self {
            vhost,
            tuning,
            sessions,
            links,
            awaited: None,
            stale,
            partial_bytes: 0,
            admitted_bytes: 0,
            waiting_bytes: 0,
            scratch,
        }
    }

    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        self.awaited.is_some()
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.waiting_bytes + self.sessions.values().map(Session::backlog_bytes).sum::<usize>()
    }

    /// An error ends the connection. If this is pending, the frame is offered again
    #[inline]
    pub(crate) fn handle_frame(
        &mut self,
        cx: &mut Context,
        code: u64,
        frame: &Frame<'_>,
    ) -> Poll<Result<(), Fault>> {
        let number = frame.channel;
        match (code, self.sessions.get(&number).map(|it| it.is_ending)) {
            (TRANSFER, Some(false)) => return self.transfer(cx, frame),
            (DISPOSITION, Some(false)) => return Poll::Ready(self.settle(cx, frame)),
            _ => Value::List(frame.fields).check()?,
        }
        Poll::Ready(match (code, self.sessions.get(&number).map(|it| it.is_ending)) {
            (BEGIN, None) if number > self.tuning.channel_count_max => Err(Fault::new(
                LIMIT_EXCEEDED,
                format_args!("channel {number} is above channel-max"),
            )),
            (BEGIN, None) => Session::begin(cx, frame, self.tuning.frame_bytes_max)
                .map(|it| _ = self.sessions.insert(number, it)),
            (END, Some(_)) => {
                self.end_session(cx, number, None);
                self.sessions.remove(&number);
                Ok(())
            }
            (_, Some(true)) => Ok(()),
            (ATTACH, Some(_)) => self.attach(cx, frame),
            (FLOW, Some(_)) => self.flow(cx, frame),
            (DETACH, Some(_)) => self.handle_detach(cx, frame),
            _ => Err(Fault::new(
                NOT_ALLOWED,
                format_args!("the performative {code:#x} is out of place on channel {number}"),
            )),
        })
    }

    /// The engine's channel for a handle, or `None` while the broker waits for the client to detach it too
    #[inline]
    fn channel_of(&self, session: u16, handle: Value<'_>) -> Result<Option<u16>, Fault> {
        let handle = handle.as_u32().ok_or_else(|| Fault::missing("handle"))?;
        let unattached = || {
            Fault::new(
                "amqp:session:unattached-handle",
                format_args!("no link has the handle {handle}"),
            )
        };
        self.sessions[&session].handles.get(&handle).copied().ok_or_else(unattached)
    }

    /// An open link, and its session
    #[inline]
    fn link(&mut self, channel: u16) -> Option<(&mut Link, &mut Session)> {
        let link = self.links.get(channel)?;
        let session = self.sessions.get_mut(&link.session)?;
        Some((link, session))
    }

    fn flow(&mut self, cx: &mut Context, frame: &Frame<'_>) -> Result<(), Fault> {
        let [next_incoming_id, window, _, _, handle, delivery_count, credit, _, drain, echo] =
            frame.fields.fields()?;
        let session = &mut self.sessions[&frame.channel];
        let was_blocked = session.is_blocked();
        session.handle_window(
            cx,
            next_incoming_id.as_u32(),
            window.as_u32().ok_or_else(|| Fault::missing("incoming-window"))?,
        );
        if was_blocked && !session.is_blocked() {
            self.stale.extend(session.handles.values().flatten());
        }
        if handle == Value::Null && echo.is_true() {
            session.write_flow(cx, None);
        } else if handle != Value::Null
            && let Some(channel) = self.channel_of(frame.channel, handle)?
            && let Some((link, session)) = self.link(channel)
        {
            match &mut link.role {
                Role::Publisher(publisher) => publisher.handle_flow(
                    cx,
                    session,
                    link.handle,
                    delivery_count.as_u32(),
                    echo.is_true(),
                ),
                Role::Consumer(consumer) => {
                    consumer.handle_flow(
                        delivery_count.as_u32(),
                        credit.as_u32(),
                        drain.is_true(),
                        echo.is_true(),
                    );
                    self.stale.push(channel);
                }
            }
        }
        self.finish_poll(cx);
        Ok(())
    }

    fn handle_detach(&mut self, cx: &mut Context, frame: &Frame<'_>) -> Result<(), Fault> {
        let [handle, closed] = frame.fields.fields()?;
        if let Some(channel) = self.channel_of(frame.channel, handle)? {
            self.end_link(cx, channel, closed.is_true(), None);
        }
        handle.as_u32().map(|handle| self.sessions[&frame.channel].handles.remove(&handle));
        Ok(())
    }

    /// Closes a link, and waits for the client to do so too
    fn fail_link(&mut self, cx: &mut Context, channel: u16, fault: Fault) {
        self.end_link(cx, channel, true, Some(&fault));
    }

    fn end_link(&mut self, cx: &mut Context, channel: u16, is_closed: bool, fault: Option<&Fault>) {
        let Some((&mut Link { handle, .. }, session)) = self.link(channel) else { return };
        session.forget_deliveries_of(channel);
        session.handles.insert(handle, None);
        session.write_detach(cx, handle, is_closed, fault);
        self.close_channel(cx, channel);
    }

    /// Requeues what the link has not settled, and frees what it holds
    fn close_channel(&mut self, cx: &mut Context, channel: u16) {
        let Some(link) = self.links.get(channel) else { return };
        match &mut link.role {
            Role::Publisher(publisher) => self.partial_bytes -= publisher.abort(),
            Role::Consumer(consumer) => self.waiting_bytes -= consumer.drop_waiting(),
        }
        if let Some(name) = link.own_queue.take() {
            cx.tell(channel, Request::DeleteQueue { name, if_unused: false, if_empty: false });
        }
        self.links.close(cx, channel);
    }

    /// Sends `end`, unless the broker has already
    fn end_session(&mut self, cx: &mut Context, number: u16, fault: Option<&Fault>) {
        let Some(session) = self.sessions.get_mut(&number).filter(|it| !it.is_ending) else {
            return;
        };
        for channel in session.end(cx, fault) {
            self.close_channel(cx, channel);
        }
    }

    pub(crate) fn handle_event(&mut self, cx: &mut Context, event: Event) {
        let is_attaching = |it: &Open, channel| matches!(it.awaited.as_deref(), Some(Awaited::Attach(it)) if it.channel == channel);
        let outcome = match self.links.filter(event) {
            Some(Event::Reply { label: AWAITED, reply, .. }) => Ok(*reply),
            Some(Event::Failed { channel, failure, .. })
                if channel == 0 || is_attaching(self, channel) =>
            {
                Err(*failure)
            }
            Some(Event::Failed { channel, failure, .. }) => {
                return self.fail_link(cx, channel, (*failure).into());
            }
            Some(Event::Cancelled { channel, .. }) if is_attaching(self, channel) => {
                return self.handle_early_deletion();
            }
            Some(Event::Cancelled { channel, .. }) => {
                return self.fail_link(cx, channel, deleted());
            }
            Some(Event::Confirm { channel, confirm }) => {
                return self.handle_confirm(cx, channel, confirm);
            }
            Some(Event::Drained { channel, available_count }) => {
                return self.handle_drained(cx, channel, available_count);
            }
            Some(Event::Reply { channel, label: ECHO, reply }) => {
                return self.handle_echo(cx, channel, *reply);
            }
            _ => return,
        };
        match self.awaited.take().map(|it| *it) {
            Some(Awaited::Attach(attaching)) => self.go_on_attaching(cx, attaching, outcome),
            Some(Awaited::Check(unchecked)) => self.handle_check(cx, unchecked, outcome.map(drop)),
            Some(Awaited::Call(call)) => self.go_on_calling(cx, call, outcome),
            None => {}
        }
    }

    fn handle_early_deletion(&mut self) {
        if let Some(Awaited::Attach(attaching)) = self.awaited.as_deref_mut() {
            attaching.is_deleted = true;
        }
    }

    #[inline]
    pub(crate) fn finish_poll(&mut self, cx: &mut Context) {
        if self.is_waiting() {
            self.poll_renewal(cx);
        }
        while let Some(channel) = self.stale.pop() {
            self.regulate(cx, channel);
        }
        if self.admitted_bytes > self.partial_bytes {
            self.admitted_bytes = self.partial_bytes;
            _ = cx.poll_unfinished(self.partial_bytes);
        }
        self.scratch.clear();
        self.scratch.shrink_to(1024);
    }
}

fn deleted() -> Fault {
    Fault::new("amqp:resource-deleted", "its queue has been deleted")
}
