//! The broker's `PUBLISH`, and a client's answers to it.
//!
//! A message's packet id follows from its number in the session's queue, so it is the same when the
//! message comes again after a reconnect, a restart or a failover. At QoS 2 that is how the client
//! knows it. For a lasting session two more things must hold, and each waits for a commit:
//!
//! - A message is stored before it is sent, or after a crash its number could be another's.
//! - It has left its queue before the `PUBREL`, after which the client forgets the id. Until the
//!   `PUBCOMP`, a mark on the queue says that a `PUBREL` is owed.

use std::collections::VecDeque;
use std::mem;

use arneb_core::{ConsumerSpec, Delivery, Outcome, Stamp};
use arneb_engine::Request;
use arneb_session::Context;
use foldhash::HashMap;
use smallvec::SmallVec;

use super::subscriptions::{Lane, Subscription};
use super::{ALIAS_COUNT_MAX, CHANNEL, Label, Open};
use crate::message::Origin;
use crate::packet::{
    Ack, Options, Properties, Property, PropertyValue, Publish, Version, as_text, kind,
    put_property,
};
use crate::topic::{self, SHARE};

/// The ids up to this follow from a number in the queue. The others are for shared subscriptions, and for clashes
const DERIVED_ID_MAX: u16 = 32_767;

pub(super) struct Outbound {
    /// The most flights
    pub(super) window: u16,
    pub(super) packet_bytes_max: u32,
    alias_count_max: u16,
    last_spare_id: u16,
    /// The topic of each alias, from one on
    aliases: Vec<Box<str>>,
    flights: HashMap<u16, Flight>,
    /// What waits for the window, or for a commit
    waiting: VecDeque<(Delivery, Terms)>,
    pub(super) waiting_bytes: usize,
    /// At the back of `waiting`: those for which a commit is awaited, and then those for which none has been asked
    syncing_count: u32,
    unsynced_count: u32,
}

/// A `PUBLISH` that the client has not finished with
struct Flight {
    /// The delivery, until that is settled
    tag: Option<u64>,
    /// Set if it is of QoS 2, and from the queue of a lasting session
    sequence: Option<u64>,
    qos: u8,
}

/// How one message goes to this client
#[derive(Default)]
struct Terms {
    qos: u8,
    retain: bool,
    /// Whether it goes under the topic that its routing key tells, though it has another
    is_renamed: bool,
    /// Its number in the session's own queue
    sequence: Option<u64>,
    subscription_ids: SmallVec<[u32; 2]>,
}

fn mark_name(id: u16) -> Box<str> {
    format!("out:{id}").into()
}

impl Outbound {
    /// Takes the properties of the `CONNECT`
    pub(super) fn new(asked: Properties<'_>, prefetch: u16) -> Self {
        let number = |property| asked.number(property).map(|it| it as u16);
        Self {
            window: number(Property::ReceiveMaximum)
                .unwrap_or(u16::MAX)
                .min(prefetch)
                .min(DERIVED_ID_MAX),
            packet_bytes_max: asked.number(Property::MaximumPacketSize).unwrap_or(u32::MAX),
            alias_count_max: number(Property::TopicAliasMaximum).unwrap_or(0).min(ALIAS_COUNT_MAX),
            last_spare_id: DERIVED_ID_MAX,
            aliases: Vec::new(),
            flights: HashMap::default(),
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            syncing_count: 0,
            unsynced_count: 0,
        }
    }

    #[inline]
    pub(super) fn finish_poll(&mut self, cx: &mut Context) {
        if self.unsynced_count > 0 && self.syncing_count == 0 {
            self.syncing_count = mem::take(&mut self.unsynced_count);
            cx.ask(CHANNEL, Label::Synced.with(0), Request::Sync);
        }
        // An idle client keeps nothing of a burst.
        if self.flights.is_empty() && self.flights.capacity() > 8 {
            self.flights.shrink_to_fit();
            self.waiting.shrink_to_fit();
        }
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.flights.len() < self.window.into()
    }

    #[inline]
    fn free_id(&mut self, sequence: Option<u64>) -> u16 {
        let mut id = sequence.map(derived_id);
        loop {
            if let Some(id) = id.filter(|id| !self.flights.contains_key(id)) {
                return id;
            }
            self.last_spare_id = self.last_spare_id.checked_add(1).unwrap_or(DERIVED_ID_MAX + 1);
            id = Some(self.last_spare_id);
        }
    }

    /// The alias that a topic has or would get, and whether the client knows it
    fn alias_of(&self, topic: &str) -> Option<(usize, bool)> {
        let known = self.aliases.iter().position(|it| **it == *topic).map(|at| (at + 1, true));
        known.or_else(|| {
            (self.aliases.len() < self.alias_count_max.into())
                .then(|| (self.aliases.len() + 1, false))
        })
    }
}

#[inline]
fn derived_id(sequence: u64) -> u16 {
    (sequence % u64::from(DERIVED_ID_MAX)) as u16 + 1
}

impl Terms {
    fn add(&mut self, options: Options, origin: &Origin<'_>) {
        self.qos = self.qos.max(options.qos.min(origin.qos));
        self.retain |= options.retain_as_published && origin.retain;
        self.subscription_ids.extend(Some(options.id).filter(|&id| id > 0));
    }
}

impl Open {
    #[inline]
    pub(super) fn deliver(
        &mut self,
        cx: &mut Context,
        consumer: &ConsumerSpec,
        delivery: &Delivery,
    ) {
        let origin = Origin::of(&delivery.message);
        let terms = match self.terms(consumer, delivery, &origin) {
            Ok(terms) => terms,
            Err(_) if consumer.no_ack => return,
            Err(outcome) => return cx.settle(CHANNEL, delivery.tag, outcome),
        };
        if terms.qos == 0 {
            self.write_publish(cx, delivery, &origin, &terms, 0);
            if !consumer.no_ack {
                cx.settle(CHANNEL, delivery.tag, Outcome::Ack);
            }
            return;
        }
        let (sequence, outbound) = (self.exact_sequence(&terms), &mut self.outbound);
        let flight = sequence.and_then(|it| outbound.flights.get_mut(&derived_id(it)));
        match flight.filter(|flight| flight.sequence == sequence) {
            // After a failover. The client has it from the last leader.
            Some(Flight { tag: Some(tag), .. }) => return *tag = delivery.tag,
            // A crash or a failover has undone its settlement.
            Some(_) => return cx.settle(CHANNEL, delivery.tag, Outcome::Ack),
            None => {}
        }
        let is_exact = sequence.is_some();
        if is_exact
            && delivery.redelivered
            && let Some((earlier, _)) =
                outbound.waiting.iter_mut().find(|(_, it)| it.sequence == sequence)
        {
            outbound.waiting_bytes =
                outbound.waiting_bytes - earlier.message.size() + delivery.message.size();
            return *earlier = delivery.clone();
        }
        if !is_exact && outbound.waiting.is_empty() && outbound.has_room() {
            return self.launch(cx, delivery, &origin, &terms);
        }
        outbound.unsynced_count +=
            u32::from(is_exact || outbound.syncing_count + outbound.unsynced_count > 0);
        outbound.waiting_bytes += delivery.message.size();
        outbound.waiting.push_back((delivery.clone(), terms));
    }

    #[inline]
    fn exact_sequence(&self, terms: &Terms) -> Option<u64> {
        terms.sequence.filter(|_| terms.qos == 2 && self.is_lasting())
    }

    /// An error says what becomes of a message that the client is not to get
    #[inline]
    fn terms(
        &self,
        consumer: &ConsumerSpec,
        delivery: &Delivery,
        origin: &Origin<'_>,
    ) -> Result<Terms, Outcome> {
        let (message, mut terms) = (&delivery.message, Terms::default());
        if consumer.tag.starts_with(SHARE) {
            // One that was on its way at an `UNSUBSCRIBE` is for the rest of the group.
            terms.add(
                self.subscriptions.get(&consumer.tag).ok_or(Outcome::Requeue)?.options,
                origin,
            );
            return Ok(terms);
        }
        let lane = if consumer.no_ack { Lane::AtMostOnce } else { Lane::Acknowledged };
        (terms.qos, terms.retain) = (origin.qos.min(lane as u8), message.was_retained());
        terms.sequence =
            if let Some(Stamp::Sequence(number)) = delivery.stamp { Some(number) } else { None };
        // Its time in the queue began anew when it was taken from the retained messages.
        if terms.retain && origin.seconds_left(message).is_some_and(|seconds| seconds < 0) {
            return Err(Outcome::Ack);
        }
        let is_hidden = message.routing_key().starts_with(b"$");
        if self.subscriptions.has_options || origin.topic.is_some() || is_hidden {
            let key_topic = topic::from_key(message.routing_key());
            let mut is_wanted =
                origin.topic.and_then(|topic| self.match_filters(lane, topic, origin, &mut terms));
            if is_wanted.is_none() {
                is_wanted = as_text(&key_topic)
                    .and_then(|topic| self.match_filters(lane, topic, origin, &mut terms));
                terms.is_renamed = is_wanted.is_some();
            }
            // With no match it was queued before an `UNSUBSCRIBE`, or has come by a binding that is no filter.
            if !is_wanted.unwrap_or(!is_hidden) {
                return Err(Outcome::Ack);
            }
        }
        Ok(terms)
    }

    /// Whether any of the filters that match wants the message, or `None` if none matches
    fn match_filters(
        &self,
        lane: Lane,
        topic: &str,
        origin: &Origin<'_>,
        terms: &mut Terms,
    ) -> Option<bool> {
        let (mut is_wanted, is_own) = (None, origin.client_id == self.client_id.as_bytes());
        topic::for_each_match(&self.subscriptions.all, topic, &mut |it: &Subscription| {
            if Lane::of(it.options) == lane && !it.filter.starts_with(SHARE) {
                let wants = !(it.options.no_local && is_own);
                *is_wanted.get_or_insert(false) |= wants;
                wants.then(|| terms.add(it.options, origin));
            }
        });
        is_wanted
    }

    /// Sends a message of QoS 1 or 2
    #[inline]
    fn launch(
        &mut self,
        cx: &mut Context,
        delivery: &Delivery,
        origin: &Origin<'_>,
        terms: &Terms,
    ) {
        let id = self.outbound.free_id(terms.sequence);
        if self.write_publish(cx, delivery, origin, terms, id) {
            let flight = Flight {
                tag: Some(delivery.tag),
                sequence: self.exact_sequence(terms),
                qos: terms.qos,
            };
            self.outbound.flights.insert(id, flight);
        } else {
            cx.settle(CHANNEL, delivery.tag, Outcome::Reject);
        }
    }

    /// Returns false if the packet would be larger than the client takes
    #[inline]
    fn write_publish(
        &mut self,
        cx: &mut Context,
        delivery: &Delivery,
        origin: &Origin<'_>,
        terms: &Terms,
        id: u16,
    ) -> bool {
        let (message, key_topic) =
            (&delivery.message, topic::from_key(delivery.message.routing_key()));
        // Another protocol's routing key may be no topic at all, and would end the client's connection.
        let of_key = || as_text(&key_topic).filter(|it| topic::is_valid_name(it)).unwrap_or("/");
        let topic = origin.topic.filter(|_| !terms.is_renamed).unwrap_or_else(of_key);
        let (mut properties, mut alias) = (Vec::new(), None);
        if self.version == Version::V5 {
            origin.put_properties(message, &self.settings.exchange, &mut properties);
            alias = self.outbound.alias_of(topic);
            let ids = terms.subscription_ids.iter().map(|&id| (Property::SubscriptionId, id));
            for (property, number) in
                ids.chain(alias.map(|(alias, _)| (Property::TopicAlias, alias as u32)))
            {
                put_property(&mut properties, property, PropertyValue::Number(number));
            }
        }
        let publish = Publish {
            dup: delivery.redelivered && terms.qos > 0,
            qos: terms.qos,
            retain: terms.retain,
            topic: if matches!(alias, Some((_, true))) { "" } else { topic },
            id,
            properties: Properties::written(&properties),
            payload: message.body(),
        };
        if publish
            .wire_len(self.version)
            .is_none_or(|len| len > self.outbound.packet_bytes_max as usize)
        {
            return false;
        }
        self.outbound.aliases.extend(matches!(alias, Some((_, false))).then(|| topic.into()));
        publish.encode_head(self.version, cx.outbox.bytes());
        cx.outbox.body(message, &cx.gateway);
        true
    }

    pub(super) fn handle_synced(&mut self, cx: &mut Context) {
        self.outbound.syncing_count = 0;
        self.launch_waiting(cx);
    }

    #[inline]
    fn launch_waiting(&mut self, cx: &mut Context) {
        while self.outbound.has_room()
            && self.outbound.waiting.len()
                > (self.outbound.syncing_count + self.outbound.unsynced_count) as usize
            && let Some((delivery, terms)) = self.outbound.waiting.pop_front()
        {
            self.outbound.waiting_bytes -= delivery.message.size();
            self.launch(cx, &delivery, &Origin::of(&delivery.message), &terms);
        }
    }

    /// Takes a `PUBACK`, a `PUBREC` or a `PUBCOMP`. One that fits no flight is passed over, as in RabbitMQ
    #[inline]
    pub(super) fn handle_ack(&mut self, cx: &mut Context, first: u8, Ack { id, code }: Ack) {
        let Some(flight) = self.outbound.flights.get_mut(&id) else { return };
        let (is_failure, sequence) = (code >= 0x80, flight.sequence);
        match (first, flight.qos, flight.tag) {
            (kind::PUBREC, 2, Some(tag)) if !is_failure => {
                flight.tag = None;
                return self.begin_release(cx, id, tag, sequence);
            }
            (kind::PUBACK, 1, Some(tag)) | (kind::PUBREC, 2, Some(tag)) => {
                cx.settle(CHANNEL, tag, if is_failure { Outcome::Reject } else { Outcome::Ack })
            }
            (kind::PUBCOMP, 2, None) if sequence.is_some() => self.mark_release(cx, id, None),
            (kind::PUBCOMP, 2, None) => {}
            _ => return,
        }
        self.outbound.flights.remove(&id);
        self.launch_waiting(cx);
    }

    fn begin_release(&mut self, cx: &mut Context, id: u16, tag: u64, sequence: Option<u64>) {
        if sequence.is_some() {
            self.mark_release(cx, id, sequence);
        }
        cx.settle(CHANNEL, tag, Outcome::Ack);
        match sequence {
            Some(_) => cx.ask(CHANNEL, Label::Release.with(id), Request::Sync),
            None => Ack { id, code: 0 }.encode(kind::PUBREL, self.version, cx.outbox.bytes()),
        }
    }

    fn mark_release(&self, cx: &mut Context, id: u16, sequence: Option<u64>) {
        let (queue, name) = (self.queue(Lane::Acknowledged), mark_name(id));
        cx.tell(CHANNEL, Request::SetMark { queue, name, value: sequence.map(Into::into) });
    }

    /// For a `PUBREL` that an earlier connection owes. A crash may have left its message in the queue
    pub(super) fn resume_release(&mut self, cx: &mut Context, id: u16, sequence: u64) {
        self.outbound.flights.insert(id, Flight { tag: None, sequence: Some(sequence), qos: 2 });
        cx.ask(CHANNEL, Label::Release.with(id), Request::Sync);
    }
}
