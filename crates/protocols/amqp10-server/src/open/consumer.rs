//! A link on which the client receives: its credit, and the `transfer`s that it is sent.
//!
//! The client's credit counts transfers, and the engine's counts deliveries. The two differ by the
//! deliveries that a filter drops or that wait here, so the engine's is worked out anew whenever
//! either has changed.

use std::collections::VecDeque;
use std::mem;

use arneb_amqp10::convert::{self, Rest};
use arneb_core::{Credit, Delivery};
use arneb_engine::{Reply, Request};
use arneb_session::Context;

use super::session::{LinkFlow, Transfer};
use super::{ECHO, Link, Open, Role};
use crate::fault::{Fault, TOO_LARGE};
use crate::filter::Selector;

/// How far ahead of its credit a link with a selector reads, so that few matches do not mean many round trips
const LOOKAHEAD_COUNT: u64 = 256;
/// Past this much waiting for credit on a connection, no link reads ahead
const LOOKAHEAD_BYTES_MAX: usize = 1 << 20;

pub(super) struct Consumer {
    pub(super) source: Source,
    /// Whether transfers are sent settled
    is_settled: bool,
    message_bytes_max: u64,
    delivery_count: u32,
    credit: u32,
    /// Whether the client waits for the end of a drain, and for a `flow`
    drains: bool,
    owes_echo: bool,
    /// What has come from the engine, and the client has no credit for
    waiting: VecDeque<Delivery>,
    /// Of the last delivery from the engine
    last_tag: u64,
    /// What the engine has, unless that is in doubt
    given: Option<Credit>,
}

pub(super) enum Source {
    Queue {
        no_ack: bool,
        selector: Option<Selector>,
    },
    /// Direct replies, which are dropped if there is no credit
    Replies,
    /// With the name of the link pair, and the responses that wait for credit
    Management(Box<[u8]>, VecDeque<Vec<u8>>),
}

impl Consumer {
    pub(super) fn new(is_settled: bool, message_bytes_max: u64) -> Self {
        Self {
            source: Source::Replies,
            is_settled,
            message_bytes_max,
            delivery_count: 0,
            credit: 0,
            drains: false,
            owes_echo: false,
            waiting: VecDeque::new(),
            last_tag: 0,
            given: Some(Credit::NONE),
        }
    }

    pub(super) fn handle_flow(
        &mut self,
        delivery_count: Option<u32>,
        credit: Option<u32>,
        drains: bool,
        echo: bool,
    ) {
        let unseen_count = self.delivery_count.wrapping_sub(delivery_count.unwrap_or(0));
        self.credit = credit.map_or(self.credit, |credit| credit.saturating_sub(unseen_count));
        (self.drains, self.owes_echo) = (drains, self.owes_echo || echo);
    }

    /// Returns their size
    pub(super) fn drop_waiting(&mut self) -> usize {
        mem::take(&mut self.waiting).iter().map(|delivery| delivery.message.size()).sum()
    }

    #[inline]
    fn spend_credit(&mut self) {
        (self.delivery_count, self.credit) = (self.delivery_count.wrapping_add(1), self.credit - 1);
    }

    /// The `flow` that tells the client its state. It ends a drain, if `ends_drain`
    fn report(&mut self, handle: u32, available_count: u64, ends_drain: bool) -> LinkFlow {
        let sending = Some((available_count + self.waiting.len() as u64, self.drains));
        if ends_drain {
            (self.delivery_count, self.drains) =
                (self.delivery_count.wrapping_add(mem::take(&mut self.credit)), false);
        }
        LinkFlow { handle, delivery_count: self.delivery_count, credit: self.credit, sending }
    }
}

impl Open {
    #[inline]
    pub(crate) fn handle_delivery(&mut self, cx: &mut Context, delivery: &Delivery) {
        let channel = delivery.channel;
        let Some(Link { role: Role::Consumer(consumer), session, .. }) = self.links.get(channel)
        else {
            return;
        };
        consumer.last_tag = delivery.tag;
        let is_stale = match &consumer.source {
            Source::Queue { selector: Some(selector), .. }
                if !selector.matches(delivery, &mut self.scratch) =>
            {
                true
            }
            Source::Queue { .. } if consumer.credit == 0 || !consumer.waiting.is_empty() => {
                self.waiting_bytes += delivery.message.size();
                consumer.waiting.push_back(delivery.clone());
                true
            }
            Source::Replies if consumer.credit == 0 || self.sessions[session].is_blocked() => false,
            _ => self.send_delivery(cx, delivery),
        };
        if is_stale && self.stale.last() != Some(&channel) {
            self.stale.push(channel);
        }
    }

    /// The link must have credit. Says whether the engine's may have to change
    #[inline]
    fn send_delivery(&mut self, cx: &mut Context, delivery: &Delivery) -> bool {
        let channel = delivery.channel;
        let Some(Link { role: Role::Consumer(consumer), session, handle, .. }) =
            self.links.get(channel)
        else {
            return false;
        };
        self.scratch.clear();
        let (rest, session) =
            (convert::encode_head(delivery, &mut self.scratch), &mut self.sessions[session]);
        let len = self.scratch.len() + rest.body.len() + rest.after.len();
        if len as u64 > consumer.message_bytes_max {
            self.fail_link(
                cx,
                channel,
                Fault::new(
                    TOO_LARGE,
                    format_args!("a message of {len} bytes is larger than the link takes"),
                ),
            );
            return false;
        }
        let is_settled = consumer.is_settled;
        let id = session.send(
            cx,
            Transfer {
                handle: *handle,
                is_settled,
                head: &self.scratch,
                rest,
                message: Some(&delivery.message),
            },
        );
        if let Source::Queue { no_ack: false, .. } = consumer.source {
            session.unsettled.insert(id, (channel, delivery.tag));
        }
        consumer.spend_credit();
        session.is_blocked()
            || consumer.drains
            || matches!(consumer.source, Source::Queue { selector: Some(_), .. })
    }

    /// Sends what has waited for credit, and gives the engine the credit that is left
    pub(super) fn regulate(&mut self, cx: &mut Context, channel: u16) {
        while let Some(Link { role: Role::Consumer(consumer), .. }) = self.links.get(channel)
            && let Some(delivery) = consumer.waiting.pop_front_if(|_| consumer.credit > 0)
        {
            self.waiting_bytes -= delivery.message.size();
            self.send_delivery(cx, &delivery);
        }
        let may_look_ahead = self.waiting_bytes < LOOKAHEAD_BYTES_MAX;
        let Some((&mut Link { role: Role::Consumer(ref mut consumer), handle, .. }, session)) =
            self.link(channel)
        else {
            return;
        };
        while let Source::Management(_, responses) = &mut consumer.source
            && let Some(head) =
                responses.pop_front_if(|_| consumer.credit > 0 && !session.is_blocked())
        {
            session.send(
                cx,
                Transfer {
                    handle,
                    is_settled: true,
                    head: &head,
                    rest: Rest::default(),
                    message: None,
                },
            );
            consumer.spend_credit();
        }
        let Source::Queue { selector, .. } = &consumer.source else {
            if mem::take(&mut consumer.owes_echo) || consumer.drains {
                session.write_flow(cx, Some(consumer.report(handle, 0, consumer.drains)));
            }
            return;
        };
        let lookahead_count = if selector.is_some() && may_look_ahead && consumer.credit > 0 {
            LOOKAHEAD_COUNT
        } else {
            0
        };
        let count =
            if session.is_blocked() { 0 } else { u64::from(consumer.credit) + lookahead_count };
        let wanted = Credit {
            last_tag: consumer.last_tag + count,
            drains: consumer.drains && !session.is_blocked(),
        };
        let is_as_good = |given: Credit| {
            given == wanted
                || count == 0 && given.drains == wanted.drains && given.last_tag <= wanted.last_tag
        };
        if mem::take(&mut consumer.owes_echo) {
            cx.ask(channel, ECHO, Request::SetCredit(wanted));
        } else if !consumer.given.is_some_and(is_as_good) {
            cx.tell(channel, Request::SetCredit(wanted));
        } else {
            return;
        }
        consumer.given = Some(wanted);
    }

    pub(super) fn handle_drained(&mut self, cx: &mut Context, channel: u16, available_count: u64) {
        let Some((&mut Link { role: Role::Consumer(ref mut consumer), handle, .. }, session)) =
            self.link(channel)
        else {
            return;
        };
        // Otherwise a selector has dropped some, and the drain goes on.
        if consumer.drains && (available_count == 0 || consumer.credit == 0) {
            session.write_flow(cx, Some(consumer.report(handle, available_count, true)));
        }
        // Said again even if it is none, or a cluster's next leader would be told to drain.
        consumer.given = None;
        self.stale.push(channel);
    }

    pub(super) fn handle_echo(&mut self, cx: &mut Context, channel: u16, reply: Reply) {
        if let (
            Some((&mut Link { role: Role::Consumer(ref mut consumer), handle, .. }, session)),
            Reply::Available(count),
        ) = (self.link(channel), reply)
        {
            session.write_flow(cx, Some(consumer.report(handle, count, false)));
        }
    }
}
