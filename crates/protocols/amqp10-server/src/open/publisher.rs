//! A link on which the client sends: its `transfer`s, and the outcomes that it is told.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::task::{Poll, ready};

use arneb_amqp10::convert::{self, Envelope};
use arneb_amqp10::descriptor::{ACCEPTED, REJECTED, RELEASED};
use arneb_amqp10::{Frame, Sections};
use arneb_core::Message;
use arneb_engine::{Confirm, Failure, Request};
use arneb_session::Context;
use foldhash::HashSet;

use super::session::{LinkFlow, Session};
use super::{AWAITED, Awaited, Open, Role};
use crate::address::Address;
use crate::fault::{Fault, LIMIT_EXCEEDED, NOT_IMPLEMENTED};

/// It is renewed at half of this, unless as many messages are unconfirmed
const CREDIT: u32 = 4096;
/// How many of the largest messages one connection may have half sent, on its links together
const PARTIAL_COUNT_MAX: u64 = 16;
const CHECKED_COUNT_MAX: usize = 256;

pub(super) struct Publisher {
    pub(super) target: Target,
    delivery_count: u32,
    credit: u32,
    /// The message that has arrived in part
    partial: Option<(Arrival, Vec<u8>)>,
    published_tag: u64,
    /// The tags and the ids of the deliveries that the client has not settled itself
    unconfirmed: VecDeque<(u64, u32)>,
}

pub(super) enum Target {
    /// With no key, each message's `subject` is that
    Exchange(Box<str>, Option<Box<str>>),
    /// Each message's `to` says. These are the exchanges that have been found to take publishes
    Anonymous(HashSet<Box<[u8]>>),
    /// With the name of the link pair
    Management(Box<[u8]>),
}

#[derive(Clone, Copy)]
pub(super) struct Arrival {
    id: u32,
    is_settled: bool,
}

/// A message whose exchange may be missing, which must reject it and not end its link
pub(super) struct Unchecked {
    channel: u16,
    arrival: Arrival,
    message: Message,
}

impl Publisher {
    pub(super) fn new(delivery_count: u32) -> Self {
        let (target, unconfirmed) = (Target::Anonymous(HashSet::default()), VecDeque::new());
        Self { target, delivery_count, credit: 0, partial: None, published_tag: 0, unconfirmed }
    }

    /// Drops the message that has arrived in part, and returns its size
    pub(super) fn abort(&mut self) -> u64 {
        self.partial.take().map_or(0, |(_, bytes)| bytes.len() as u64)
    }

    #[inline]
    pub(super) fn renew_credit(&mut self, cx: &mut Context, session: &mut Session, handle: u32) {
        if self.credit <= CREDIT / 2 && self.unconfirmed.len() < CREDIT as usize {
            self.credit = CREDIT;
            self.write_flow(cx, session, handle);
        }
    }

    fn write_flow(&self, cx: &mut Context, session: &mut Session, handle: u32) {
        session.write_flow(
            cx,
            Some(LinkFlow {
                handle,
                delivery_count: self.delivery_count,
                credit: self.credit,
                sending: None,
            }),
        );
    }

    pub(super) fn handle_flow(
        &mut self,
        cx: &mut Context,
        session: &mut Session,
        handle: u32,
        delivery_count: Option<u32>,
        echo: bool,
    ) {
        let skipped_count =
            delivery_count.map_or(0, |count| count.wrapping_sub(self.delivery_count));
        if skipped_count <= self.credit {
            (self.delivery_count, self.credit) =
                (self.delivery_count.wrapping_add(skipped_count), self.credit - skipped_count);
        }
        self.renew_credit(cx, session, handle);
        if echo {
            self.write_flow(cx, session, handle);
        }
    }

    #[inline]
    fn submit(&mut self, cx: &mut Context, channel: u16, arrival: Arrival, message: Message) {
        self.published_tag += 1;
        self.unconfirmed.extend((!arrival.is_settled).then_some((self.published_tag, arrival.id)));
        cx.publish(channel, message, !arrival.is_settled);
    }

    #[inline]
    fn to_message(&self, sections: &Sections<'_>) -> Result<Message, Fault> {
        let field = |at: usize| {
            sections.properties.fields::<4>().ok().and_then(|fields| fields[at].as_str())
        };
        let address;
        let (exchange, key) = match &self.target {
            Target::Exchange(exchange, key) => (&**exchange, key.as_deref().or_else(|| field(3))),
            _ => {
                address = Address::parse_to(field(2).ok_or_else(|| Fault::missing("to"))?)?;
                address.route()
            }
        };
        let envelope = Envelope {
            exchange: exchange.as_bytes(),
            routing_key: key.unwrap_or_default().as_bytes(),
            ..Envelope::default()
        };
        convert::to_message(sections, &envelope).map_err(|refusal| Failure::from(refusal).into())
    }
}

impl Open {
    #[inline]
    pub(super) fn transfer(
        &mut self,
        cx: &mut Context,
        frame: &Frame<'_>,
    ) -> Poll<Result<(), Fault>> {
        let [handle, id, _, format, settled, more, _, state, _, aborted] = frame.fields.fields()?;
        let Some(channel) = self.channel_of(frame.channel, handle)? else {
            self.sessions[&frame.channel].handle_transfer(cx);
            return Poll::Ready(Ok(()));
        };
        let Some((link, session)) =
            self.links.get(channel).zip(self.sessions.get_mut(&frame.channel))
        else {
            return Poll::Ready(Ok(()));
        };
        let Role::Publisher(publisher) = &mut link.role else {
            return Poll::Ready(Err(Fault::new(
                "amqp:illegal-state",
                "a receiver has sent a transfer",
            )));
        };
        if publisher.partial.is_none() && !matches!(publisher.target, Target::Management(_)) {
            ready!(cx.poll_publish());
        }
        if more.is_true() {
            let bytes = self.partial_bytes + frame.payload.len() as u64;
            if bytes > PARTIAL_COUNT_MAX * cx.config().body_bytes_max {
                return Poll::Ready(Err(Fault::new(
                    LIMIT_EXCEEDED,
                    "too many large messages are arriving at once",
                )));
            }
            ready!(cx.poll_unfinished(bytes))?;
            self.admitted_bytes = bytes;
        }
        session.handle_transfer(cx);

        let (mut arrival, mut bytes) = match publisher.partial.take() {
            Some((arrival, bytes)) => (arrival, Cow::Owned(bytes)),
            None => (
                Arrival {
                    id: id.as_u32().ok_or_else(|| Fault::missing("delivery-id"))?,
                    is_settled: false,
                },
                Cow::Borrowed(&[][..]),
            ),
        };
        self.partial_bytes -= bytes.len() as u64;
        arrival.is_settled |= settled.is_true();
        if bytes.is_empty() {
            bytes = frame.payload.into()
        } else {
            bytes.to_mut().extend_from_slice(frame.payload)
        };
        let checked = match cx.config().check_body(bytes.len() as u64) {
            Err(failure) => Err(failure.into()),
            _ if publisher.credit == 0 => {
                Err(Fault::new("amqp:link:transfer-limit-exceeded", "the link has no credit"))
            }
            _ if format.as_u32().is_some_and(|it| it != 0)
                || state.as_described().is_some_and(|(code, _)| code > 0x30) =>
            {
                Err(Fault::new(
                    NOT_IMPLEMENTED,
                    "transactions, and message formats other than zero, are not supported",
                ))
            }
            _ if more.is_true() && !aborted.is_true() => {
                self.partial_bytes += bytes.len() as u64;
                publisher.partial = Some((arrival, bytes.into_owned()));
                return Poll::Ready(Ok(()));
            }
            _ => Ok(()),
        };
        (publisher.delivery_count, publisher.credit) =
            (publisher.delivery_count.wrapping_add(1), publisher.credit.saturating_sub(1));
        checked.is_ok().then(|| publisher.renew_credit(cx, session, link.handle));
        let handled = checked.and_then(|()| {
            if aborted.is_true() { Ok(()) } else { self.take_message(cx, channel, arrival, &bytes) }
        });
        if let Err(fault) = handled {
            self.fail_link(cx, channel, fault);
        }
        if self.admitted_bytes > self.partial_bytes {
            self.finish_poll(cx);
        }
        Poll::Ready(Ok(()))
    }

    /// An error ends the link
    #[inline]
    fn take_message(
        &mut self,
        cx: &mut Context,
        channel: u16,
        arrival: Arrival,
        bytes: &[u8],
    ) -> Result<(), Fault> {
        let sorted;
        let sections = match Sections::decode(bytes) {
            Err(arneb_amqp10::Error::OutOfOrder) => {
                sorted = Sections::sort(bytes)?;
                Sections::decode(&sorted)?
            }
            decoded => decoded?,
        };
        let Some((link, session)) = self.link(channel) else { return Ok(()) };
        let Role::Publisher(publisher) = &mut link.role else { return Ok(()) };
        if let Target::Management(name) = &publisher.target {
            if !arrival.is_settled {
                session.write_disposition(cx, [arrival.id; 2], ACCEPTED, None);
            }
            let (name, session) = (name.clone(), link.session);
            return self.call(cx, session, &name, &sections);
        }
        match (publisher.to_message(&sections), &publisher.target) {
            (Err(fault), _) => return reject(cx, session, arrival, fault),
            (Ok(message), Target::Anonymous(checked)) if !checked.contains(message.exchange()) => {
                cx.ask(0, AWAITED, Request::CheckPublish(message.clone()));
                self.awaited = Some(Awaited::Check(Unchecked { channel, arrival, message }).into());
            }
            (Ok(message), _) => publisher.submit(cx, channel, arrival, message),
        }
        Ok(())
    }

    pub(super) fn handle_check(
        &mut self,
        cx: &mut Context,
        unchecked: Unchecked,
        outcome: Result<(), Failure>,
    ) {
        let Unchecked { channel, arrival, message } = unchecked;
        let Some((super::Link { role: Role::Publisher(publisher), .. }, session)) =
            self.link(channel)
        else {
            return;
        };
        if let Err(failure) = outcome {
            return reject(cx, session, arrival, failure.into())
                .unwrap_or_else(|fault| self.fail_link(cx, channel, fault));
        }
        if let Target::Anonymous(checked) = &mut publisher.target {
            if checked.len() >= CHECKED_COUNT_MAX {
                checked.clear();
            }
            checked.insert(message.exchange().into());
        }
        publisher.submit(cx, channel, arrival, message);
    }

    pub(super) fn handle_confirm(&mut self, cx: &mut Context, channel: u16, confirm: Confirm) {
        let Some((link, session)) = self.link(channel) else { return };
        let Role::Publisher(publisher) = &mut link.role else { return };
        let refused = confirm.is_refused.then(|| {
            Fault::new(LIMIT_EXCEEDED, "a full queue or a failover has refused the message")
        });
        let outcome = if confirm.is_refused {
            REJECTED
        } else if confirm.is_returned {
            RELEASED
        } else {
            ACCEPTED
        };
        while let Some((_, first)) =
            publisher.unconfirmed.pop_front_if(|(tag, _)| *tag <= confirm.tag)
        {
            let mut last = first;
            while publisher
                .unconfirmed
                .pop_front_if(|(tag, id)| *tag <= confirm.tag && Some(*id) == last.checked_add(1))
                .is_some()
            {
                last += 1;
            }
            session.write_disposition(cx, [first, last], outcome, refused.as_ref());
        }
        if publisher.unconfirmed.is_empty() {
            publisher.unconfirmed.shrink_to(64);
        }
        publisher.renew_credit(cx, session, link.handle);
    }
}

/// A client that has settled its message can be told only by the end of its link
fn reject(
    cx: &mut Context,
    session: &Session,
    arrival: Arrival,
    fault: Fault,
) -> Result<(), Fault> {
    if arrival.is_settled {
        return Err(fault);
    }
    session.write_disposition(cx, [arrival.id; 2], REJECTED, Some(&fault));
    Ok(())
}
