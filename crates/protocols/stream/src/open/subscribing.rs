//! Subscriptions: `Subscribe`, `Credit`, and the turns of single active consumers.

use std::collections::VecDeque;

use arneb_amqp::{ArrayBuf, SHORT_STRING_BYTES_MAX, TableBuf, Value};
use arneb_auth::Right;
use arneb_core::{ConsumerSpec, Credit, Delivery, Membership, QueueDescription};
use arneb_engine::{Reply, Request};
use arneb_session::Context;

use super::calls::Then;
use super::streams::{describe, list_partitions, partitions_in};
use super::{Asked, Member, Open, REFERENCE_BYTES_MAX, Role};
use crate::wire::{Code, Error, Frame, Offset, Writer, key};

/// While the client has credit, only the socket's window holds the engine back
pub(super) const FLOWING: Credit = Credit::up_to(u64::MAX - 1);

const LISTED_PROPERTY_COUNT_MAX: usize = 16;

pub(super) struct Subscription {
    offset: Offset,
    /// The consumer's, but for where it starts
    arguments: TableBuf,
    /// The client's, for listings, until the channel is set up
    properties: TableBuf,
    /// Set for a single active consumer
    group: Option<Box<str>>,
    turn: Turn,
    /// In chunks
    pub(super) credit: u32,
    /// Whether the engine has been told to go on
    pub(super) is_flowing: bool,
    /// What is in no chunk yet
    pub(super) waiting: VecDeque<Delivery>,
    /// The last offset that the stream is known to have committed
    pub(super) committed_offset: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    Active,
    Inactive,
    /// The `ConsumerUpdate` with this correlation id has yet to be answered
    Starting(u32),
    Stopping(u32),
}

impl Subscription {
    /// What sets its channel up. `partitions` are those of its super stream, if it has named one
    pub(super) fn requests(
        &mut self,
        id: u8,
        stream: &QueueDescription,
        partitions: Option<&Reply>,
    ) -> Vec<Request> {
        let name = &stream.spec.name;
        self.committed_offset = stream.offsets.map_or(0, |(_, last)| last);
        let place = partitions
            .and_then(|it| partitions_in(it).ok()?.iter().position(|(it, _)| *it == &**name));
        let properties = std::mem::take(&mut self.properties);
        let details = [
            ("subscription_id", Value::I32(id.into())),
            ("properties", Value::Table(properties.as_table())),
        ];
        let membership = Membership {
            queue: name.clone(),
            group: self.group.clone().unwrap_or_default(),
            partition: place.unwrap_or(0),
            details: details.into_iter().collect(),
        };
        let mut requests = vec![
            Request::SetCredit(FLOWING),
            Request::Join { membership, right: Some(Right::Read) },
        ];
        if self.group.is_none() {
            // RabbitMQ starts at its last chunk.
            let last_batch = stream.last_batch_offset.filter(|_| self.offset == Offset::Last);
            self.offset = last_batch.map_or(self.offset, Offset::At);
            requests.push(self.consume(id, name));
        }
        requests
    }

    fn consume(&self, id: u8, stream: &str) -> Request {
        let mut arguments = self.arguments.clone();
        match self.offset {
            Offset::First => arguments.push("x-stream-offset", "first".into()),
            Offset::Last => arguments.push("x-stream-offset", "last".into()),
            Offset::Next => arguments.push("x-stream-offset", "next".into()),
            Offset::At(offset) => {
                arguments.push("x-stream-offset", Value::I64(offset.try_into().unwrap_or(i64::MAX)))
            }
            Offset::Timestamp(ms) => arguments.push("x-stream-offset-ms", Value::I64(ms)),
        }
        Request::Consume(ConsumerSpec {
            queue: stream.into(),
            tag: tag(id),
            no_ack: true,
            exclusive: false,
            arguments,
        })
    }

    #[inline]
    pub(super) fn is_active(&self) -> bool {
        self.turn == Turn::Active
    }

    /// Returns their size
    pub(super) fn drop_waiting(&mut self) -> usize {
        std::mem::take(&mut self.waiting).iter().map(|delivery| delivery.message.size()).sum()
    }
}

/// As in RabbitMQ
fn tag(id: u8) -> std::sync::Arc<str> {
    format!("stream.subid-{id}").into()
}

impl Open {
    pub(super) fn subscribe(
        &mut self,
        cx: &mut Context,
        asked: Asked,
        frame: &mut Frame<'_>,
    ) -> Result<Result<(), Code>, Error> {
        let (id, stream, offset) =
            (frame.reader.u8("an id")?, frame.string()?, frame.offset()?.unwrap_or(Offset::Next));
        let (credit, properties) = (frame.reader.u16("a credit")?.into(), frame.pairs()?);
        let property =
            |wanted| properties.iter().find(|(name, _)| *name == wanted).map(|(_, value)| *value);
        let group = (property("single-active-consumer") == Some("true"))
            .then(|| property("name").unwrap_or_default());
        if self.subscriptions.contains_key(&id) {
            return Ok(Err(Code::SubscriptionIdAlreadyExists));
        } else if group.is_some_and(|name| !(1..=REFERENCE_BYTES_MAX).contains(&name.len())) {
            return Ok(Err(Code::PreconditionFailed));
        }
        let values = ArrayBuf::from_iter(
            properties
                .iter()
                .filter(|(name, _)| name.starts_with("filter."))
                .map(|&(_, value)| value.into()),
        );
        let mut arguments = TableBuf::default();
        if values != ArrayBuf::default() {
            arguments.push("x-stream-filter", Value::Array(values.as_array()));
            arguments.push(
                "x-stream-match-unfiltered",
                Value::Bool(property("match-unfiltered") == Some("true")),
            );
        }
        let turn = if group.is_some() { Turn::Inactive } else { Turn::Active };
        let is_short =
            |(name, value): &&(&str, &str)| name.len().max(value.len()) <= SHORT_STRING_BYTES_MAX;
        let listed = properties.iter().filter(is_short).take(LISTED_PROPERTY_COUNT_MAX);
        let subscription = Subscription {
            properties: listed.map(|&(name, value)| (name, value.into())).collect(),
            offset,
            arguments,
            group: group.map(Into::into),
            turn,
            credit,
            is_flowing: true,
            waiting: VecDeque::new(),
            committed_offset: 0,
        };
        let requests = [describe(stream)]
            .into_iter()
            .chain(group.and(property("super-stream")).map(list_partitions));
        self.begin_call(
            cx,
            asked,
            requests,
            Then::Admit(Member {
                id,
                stream: stream.into(),
                role: Role::Subscription(subscription),
            }),
        );
        Ok(Ok(()))
    }

    #[inline]
    pub(super) fn add_credit(
        &mut self,
        cx: &mut Context,
        frame: &mut Frame<'_>,
    ) -> Result<(), Error> {
        let (id, credit) = (frame.reader.u8("an id")?, frame.reader.u16("a credit")?);
        let channel = self.subscriptions.get(&id).copied().unwrap_or(0);
        if let Some(Member { role: Role::Subscription(subscription), .. }) =
            self.channels.get(channel)
        {
            subscription.credit = subscription.credit.saturating_add(credit.into());
            self.send_chunks(cx, channel);
        } else {
            Writer::new(cx.outbox.bytes(), key::CREDIT | key::RESPONSE, 1)
                .u16(Code::SubscriptionIdDoesNotExist as u16)
                .raw(&[id]);
        }
        Ok(())
    }

    /// Takes the engine's word that a single active consumer is to start or to stop
    pub(super) fn activate(&mut self, cx: &mut Context, channel: u16, is_active: bool) {
        let number = self.next_number();
        let Some(Member { id, role: Role::Subscription(subscription), .. }) =
            self.channels.get(channel)
        else {
            return;
        };
        subscription.turn = match (is_active, subscription.turn) {
            (true, Turn::Inactive | Turn::Stopping(_)) => Turn::Starting(number),
            (false, Turn::Active | Turn::Starting(_)) => {
                cx.tell(channel, Request::Cancel { tag: tag(*id) });
                self.waiting_bytes -= subscription.drop_waiting();
                Turn::Stopping(number)
            }
            // It has just joined, or a cluster's next leader has said what the last had.
            _ => return,
        };
        Writer::new(cx.outbox.bytes(), key::CONSUMER_UPDATE, 1)
            .u32(number)
            .raw(&[*id, is_active.into()]);
    }

    /// Takes the response to a `ConsumerUpdate`
    pub(super) fn handle_update(
        &mut self,
        cx: &mut Context,
        number: u32,
        frame: &mut Frame<'_>,
    ) -> Result<(), Error> {
        let (_, offset) = (frame.reader.u16("a code")?, frame.offset()?);
        for &channel in self.subscriptions.values() {
            let Some(Member { id, stream, role: Role::Subscription(subscription) }) =
                self.channels.get(channel)
            else {
                continue;
            };
            if subscription.turn == Turn::Starting(number) {
                (subscription.turn, subscription.offset) =
                    (Turn::Active, offset.unwrap_or(subscription.offset));
                cx.tell(channel, subscription.consume(*id, stream));
            } else if subscription.turn == Turn::Stopping(number) {
                subscription.turn = Turn::Inactive;
                cx.tell(channel, Request::StandDown);
            }
        }
        Ok(())
    }
}
