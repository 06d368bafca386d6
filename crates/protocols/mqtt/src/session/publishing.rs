//! A client's `PUBLISH`, and the broker's answers to it.
//!
//! At QoS 2 a packet id is remembered from its `PUBLISH` to its `PUBREL`, and a repeat in between is
//! dropped. For a lasting session the engine does that, with a mark that is stored with the message.

use std::collections::{BTreeSet, VecDeque};
use std::task::{Poll, ready};

use arneb_core::Mark;
use arneb_engine::{Confirm, Request};
use arneb_session::Context;

use super::subscriptions::Lane;
use super::{ALIAS_COUNT_MAX, CHANNEL, Label, Open};
use crate::message::{self, Sender};
use crate::packet::{Ack, Fault, Property, Publish, Reason, Version, kind};

#[derive(Default)]
pub(super) struct Inbound {
    /// The publishes since confirms were asked for, which is at the first that needs one
    published_tag: Option<u64>,
    unconfirmed: VecDeque<Unconfirmed>,
    /// Of a session that does not last
    unreleased: BTreeSet<u16>,
    /// The topic of each alias, from one on
    aliases: Vec<Box<str>>,
}

struct Unconfirmed {
    tag: u64,
    id: u16,
    /// `PUBACK` or `PUBREC`
    answer: u8,
}

fn mark_name(id: u16) -> String {
    format!("in:{id}")
}

impl Inbound {
    /// As many as there are packet ids
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.unconfirmed.len() >= u16::MAX.into()
    }

    fn learn_alias(&mut self, alias: u32, topic: &str) -> Result<usize, Fault> {
        if !(1..=ALIAS_COUNT_MAX.into()).contains(&alias) {
            return Err(Reason::TopicAliasInvalid
                .because(format_args!("a topic alias must be 1 to {ALIAS_COUNT_MAX}")));
        }
        let at = alias as usize - 1;
        self.aliases.resize(self.aliases.len().max(at + 1), "".into());
        if !topic.is_empty() {
            self.aliases[at] = topic.into();
        }
        let is_known = !self.aliases[at].is_empty();
        is_known
            .then_some(at)
            .ok_or_else(|| Reason::ProtocolError.because("a topic alias has no topic"))
    }
}

impl Open {
    #[inline]
    pub(super) fn publish(
        &mut self,
        cx: &mut Context,
        publish: Publish<'_>,
    ) -> Poll<Result<(), Fault>> {
        ready!(cx.poll_publish());
        let Publish { qos, id, .. } = publish;
        cx.config().check_body(publish.payload.len() as u64)?;
        let alias = publish.properties.number(Property::TopicAlias);
        let alias =
            alias.map(|alias| self.inbound.learn_alias(alias, publish.topic)).transpose()?;
        let mut names = None;
        if qos == 2 && self.is_lasting() {
            self.provide_queue(cx, Lane::Acknowledged);
            names = Some((self.queue(Lane::Acknowledged), mark_name(id)));
        } else if qos == 2 && !self.inbound.unreleased.insert(id) {
            self.answer_repeat(cx, id);
            return Poll::Ready(Ok(()));
        }
        let sender = Sender {
            exchange: &self.settings.exchange,
            client_id: if self.subscriptions.has_no_local { &self.client_id } else { "" },
            mark: names.as_ref().map(|(queue, name)| Mark { queue, name, value: 1 }),
            ..Sender::default()
        };
        let topic = alias.map_or(publish.topic, |at| &self.inbound.aliases[at]);
        let message = message::from_publish(&Publish { topic, ..publish }, sender)?;

        if qos > 0 && self.inbound.published_tag.is_none() {
            cx.tell(CHANNEL, Request::SelectConfirms);
            self.inbound.published_tag = Some(0);
        }
        // Only version 5 can be told that nobody has got it.
        cx.publish(CHANNEL, message, qos > 0 && self.version == Version::V5);
        if let Some(tag) = &mut self.inbound.published_tag {
            *tag += 1;
            let answer = if qos == 1 { kind::PUBACK } else { kind::PUBREC };
            self.inbound.unconfirmed.extend((qos > 0).then_some(Unconfirmed {
                tag: *tag,
                id,
                answer,
            }));
        }
        Poll::Ready(Ok(()))
    }

    /// If the first has yet to be confirmed, its `PUBREC` will do for both
    fn answer_repeat(&self, cx: &mut Context, id: u16) {
        if self.inbound.unconfirmed.iter().all(|it| it.id != id) {
            Ack { id, code: 0 }.encode(kind::PUBREC, self.version, cx.outbox.bytes());
        }
    }

    pub(super) fn handle_confirm(&mut self, cx: &mut Context, confirm: Confirm) {
        let reason = match confirm {
            Confirm { is_refused: true, .. } => Reason::QuotaExceeded,
            Confirm { is_returned: true, .. } => Reason::NoMatchingSubscribers,
            _ => Reason::Success,
        };
        while let Some(Unconfirmed { id, answer, .. }) =
            self.inbound.unconfirmed.pop_front_if(|it| it.tag <= confirm.tag)
        {
            if confirm.is_refused {
                self.inbound.unreleased.remove(&id);
                // Earlier versions cannot be told. They send it again when they have come back.
                if self.version != Version::V5 {
                    self.inbound.unconfirmed.clear();
                    return self.fail(
                        cx,
                        reason.because("a full queue or a failover has refused a message"),
                    );
                }
            }
            Ack { id, code: reason as u8 }.encode(answer, self.version, cx.outbox.bytes());
        }
        if self.inbound.unconfirmed.is_empty() {
            self.inbound.unconfirmed.shrink_to(4);
        }
    }

    /// Takes a `PUBREL`. The client may use the id again after the `PUBCOMP`, so the mark must be gone for good by then
    pub(super) fn release(&mut self, cx: &mut Context, id: u16) {
        if self.is_lasting() {
            let (queue, name) = (self.queue(Lane::Acknowledged), mark_name(id).into());
            return cx.ask(
                CHANNEL,
                Label::Complete.with(id),
                Request::SetMark { queue, name, value: None },
            );
        }
        let reason = if self.inbound.unreleased.remove(&id) {
            Reason::Success
        } else {
            Reason::PacketIdNotFound
        };
        Ack { id, code: reason as u8 }.encode(kind::PUBCOMP, self.version, cx.outbox.bytes());
    }

    /// Takes a mark of an earlier connection, for a packet of QoS 2 that was under way
    pub(super) fn resume_exchange(&mut self, cx: &mut Context, name: &str, value: u128) {
        match name.split_once(':').and_then(|(side, id)| Some((side, id.parse().ok()?))) {
            Some(("in", id)) if !self.is_lasting() => _ = self.inbound.unreleased.insert(id),
            Some(("out", id)) => self.resume_release(cx, id, value as u64),
            _ => {}
        }
    }
}
