use std::mem;
use std::task::{Poll, ready};

use smallvec::SmallVec;

use super::Vhost;
use super::dead_letters::Refused;
use super::replies::is_reply_address;
use super::work::work_of_bytes;
use crate::arguments::Overflow;
use crate::channel::Fanout;
use crate::exchange::{Exchange, ExchangeKey};
use crate::queue::{QueueKey, delay_ms};
use crate::routing::{Target, for_each_key};
use crate::{ChannelKey, Counter, Message, Output, QueueType, Record, Refusal, Resource};

/// About how many exchanges, patterns or conditions can be looked at in the time of one enqueue
const LOOKS_PER_ENQUEUE: usize = 8;

/// What became of a publish
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Published {
    /// Whether it matched any queue
    pub is_routed: bool,
    /// Whether any queue was too full for it, which makes its confirm a nack
    pub is_refused: bool,
    /// Whether its confirm has to wait for its records to be committed
    pub is_journalled: bool,
}

/// Who gives a message to its queues
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sender {
    Publisher,
    /// With a dead letter, a moved message or a trace, of which none is ever a duplicate
    Broker,
}

/// Where a message is to go, each place once
#[derive(Clone, Debug, Default)]
pub(crate) struct Routes {
    pub(crate) queues: Vec<QueueKey>,
    /// Channels that wait for a direct reply
    replies: Vec<ChannelKey>,
}

impl Routes {
    pub(super) fn to_queue(key: QueueKey) -> Self {
        Self { queues: vec![key], replies: Vec::new() }
    }

    fn len(&self) -> usize {
        self.queues.len() + self.replies.len()
    }
}

impl Vhost {
    /// Routes a message and enqueues it, or holds it for the channel's transaction
    ///
    /// If this is pending, call [`Self::finish_publish`] in the next turns.
    #[inline]
    pub fn publish(
        &mut self,
        channel: ChannelKey,
        message: Message,
        mandatory: bool,
    ) -> Result<Poll<Published>, Refusal> {
        let key = self.open_exchange(message.exchange())?;
        if message.has_side_effects() {
            return self.publish_with_side_effects(channel, key, message, mandatory);
        }
        self.publish_to(channel, key, message, mandatory)
    }

    /// Refuses an exchange that is missing, or takes no publishes
    pub fn check_publish(&mut self, exchange: &[u8]) -> Result<(), Refusal> {
        self.open_exchange(exchange).map(drop)
    }

    #[inline(always)]
    fn open_exchange(&mut self, name: &[u8]) -> Result<ExchangeKey, Refusal> {
        let key = self.addressed_exchange(name)?;
        if self.exchanges[key].spec.internal {
            let name = &*self.exchanges[key].spec.name;
            return Err(Refusal::InternalExchange(Resource::exchange(name, &self.name)));
        }
        Ok(key)
    }

    /// For a message that has a mark, or is to be retained
    #[inline(never)]
    fn publish_with_side_effects(
        &mut self,
        channel: ChannelKey,
        exchange: ExchangeKey,
        message: Message,
        mandatory: bool,
    ) -> Result<Poll<Published>, Refusal> {
        if let Some(mark) = message.mark()
            && self.screen_mark(mark)?
        {
            self.spend_work(1);
            let repeated = Published { is_routed: true, is_refused: false, is_journalled: true };
            return Ok(Poll::Ready(repeated));
        }
        if message.retains() && !self.retain(&message) {
            let max = self.config.retained_bytes_max as usize;
            return Err(Refusal::Limit { what: "bytes in retained messages", max });
        }
        let progress = self.publish_to(channel, exchange, message.clone(), mandatory)?;
        Ok(progress.map(|published| self.end_side_effects(&message, published)))
    }

    /// The mark comes last, or a crash in a wide fanout would have the publisher's next try dropped
    fn end_side_effects(&mut self, message: &Message, published: Published) -> Published {
        if let Some(mark) = message.mark().filter(|_| !published.is_refused)
            && let Ok(key) = self.queue(mark.queue)
        {
            self.put_mark(key, mark.name, Some(mark.value));
        }
        let is_journalled = published.is_journalled || message.has_side_effects();
        Published { is_journalled, ..published }
    }

    #[inline(always)]
    fn publish_to(
        &mut self,
        channel: ChannelKey,
        key: ExchangeKey,
        message: Message,
        mandatory: bool,
    ) -> Result<Poll<Published>, Refusal> {
        let routes = self.route(key, &message);
        let exchange = &mut self.exchanges[key];
        exchange.published_count += 1;
        exchange.routed_count += routes.len() as u64;
        if self.is_traced() {
            self.trace_publish(channel, &message, &routes);
        }

        let published = if self.channels[channel].transaction.is_some() {
            self.defer_publish(channel, message, Routes::clone(&routes), mandatory)?;
            Poll::Ready(Published::default())
        } else if routes.queues.len() > 1 && self.is_too_wide(&message, &routes) {
            return Ok(self.begin_fanout(channel, message, *routes));
        } else {
            Poll::Ready(self.complete_publish(channel, message, &routes, mandatory))
        };
        self.spare_routes = Some(routes);
        Ok(published)
    }

    /// Whether giving a message to all its queues is more work than one turn may do
    fn is_too_wide(&self, message: &Message, routes: &Routes) -> bool {
        let (count, work_max) = (routes.queues.len(), self.config.work_per_turn);
        count * (1 + work_of_bytes(message.size())) > work_max
            && routes.queues.iter().map(|&key| self.work_to_offer(key, message)).sum::<usize>()
                > work_max
    }

    /// A dead letter is a copy, while all other queues share the message
    fn work_to_offer(&self, key: QueueKey, message: &Message) -> usize {
        let is_copied = self.queues.get(key).is_some_and(|it| it.dead_letters_at_once(message));
        1 + if is_copied { work_of_bytes(message.size()) } else { 0 }
    }

    #[cold]
    fn begin_fanout(
        &mut self,
        channel: ChannelKey,
        message: Message,
        mut routes: Routes,
    ) -> Poll<Published> {
        if self.observes(&message) {
            self.observe_publish(channel, &message, &routes, false);
        }
        self.count_publish(channel, &message, &routes);
        message.share(&self.ledger);
        let queues = mem::take(&mut routes.queues).into();
        let is_refused = !routes.replies.is_empty()
            && self.enqueue(&message, &routes, Sender::Publisher).is_refused;
        let published = Published { is_routed: true, is_refused, is_journalled: false };
        self.channels[channel].fanout = Some(Fanout { message, queues, published }.into());
        self.finish_publish(channel)
    }

    /// Goes on with a publish that has more queues than one turn can serve. Resumable
    pub fn finish_publish(&mut self, channel: ChannelKey) -> Poll<Published> {
        ready!(self.poll_work());
        let mut fanout = self.channels[channel].fanout.take().expect("a publish is unfinished");
        let (mut queues, mut work) = (Vec::new(), 0);
        while let Some(key) = fanout.queues.pop_front_if(|_| work < self.work_left) {
            work += self.work_to_offer(key, &fanout.message);
            queues.push(key);
        }
        let more = self.enqueue(
            &fanout.message,
            &Routes { queues, replies: Vec::new() },
            Sender::Publisher,
        );
        self.do_chores();
        if more.is_refused && !mem::replace(&mut fanout.published.is_refused, true) {
            self.count_on_channel(channel, Counter::Refused);
        }
        fanout.published.is_journalled |= more.is_journalled;
        if fanout.queues.is_empty() {
            return Poll::Ready(self.end_side_effects(&fanout.message, fanout.published));
        }
        self.channels[channel].fanout = Some(fanout);
        Poll::Pending
    }

    #[inline(always)]
    pub(super) fn complete_publish(
        &mut self,
        channel: ChannelKey,
        message: Message,
        routes: &Routes,
        mandatory: bool,
    ) -> Published {
        if self.observes(&message) {
            self.observe_publish(channel, &message, routes, mandatory);
        }
        self.count_publish(channel, &message, routes);
        if let ([queue], []) = (&routes.queues[..], &routes.replies[..])
            && let Some(consumer) = self.waiting_consumer(*queue, &message)
        {
            self.spend_work(1 + work_of_bytes(message.size()));
            let is_journalled = self.pass_through(*queue, consumer, message);
            return Published { is_routed: true, is_refused: false, is_journalled };
        }
        let published = self.enqueue(&message, routes, Sender::Publisher);
        if published.is_refused {
            self.count_on_channel(channel, Counter::Refused);
        } else if !published.is_routed {
            self.count_unroutable(channel, &message, mandatory);
            if mandatory {
                let (connection, channel) =
                    (self.channels[channel].connection, self.channels[channel].number);
                self.send(connection, Output::Return { channel, message });
            }
        }
        self.do_chores();
        published
    }

    #[inline(always)]
    fn count_publish(&mut self, channel: ChannelKey, message: &Message, routes: &Routes) {
        let channel = &mut self.channels[channel];
        channel.counters.add(Counter::Published, 1);
        self.totals.counters.add(Counter::Published, 1);
        self.totals.confirmable_count += u64::from(channel.confirms);
        self.totals.routed_count += routes.len() as u64;
        self.totals.body_sizes.add(message.body().len() as u64);
    }

    fn count_unroutable(&mut self, channel: ChannelKey, message: &Message, is_returned: bool) {
        self.count_on_channel(
            channel,
            if is_returned { Counter::Returned } else { Counter::Dropped },
        );
        // It may have been deleted while a transaction was open.
        if let Ok(key) = self.addressed_exchange(message.exchange()) {
            self.exchanges[key].returned_count += u64::from(is_returned);
            self.exchanges[key].dropped_count += u64::from(!is_returned);
        }
    }

    #[inline]
    pub(super) fn count_on_channel(&mut self, channel: ChannelKey, counter: Counter) {
        self.channels[channel].counters.add(counter, 1);
        self.totals.counters.add(counter, 1);
    }

    /// Follows bindings and alternates from `first`. Hand the result back to `spare_routes`
    #[inline]
    pub(super) fn route(&mut self, first: ExchangeKey, message: &Message) -> Box<Routes> {
        let mut routes = self.spare_routes.take().unwrap_or_default();
        routes.queues.clear();
        routes.replies.clear();
        let is_plain = first == self.default_exchange && !message.has_copy_keys();
        if is_plain && let Some(key) = self.addressed_queue(message.routing_key()) {
            routes.queues.push(key);
            return routes;
        }
        self.routing_mark += 1;
        let mark = self.routing_mark;
        let mut reach = |key: QueueKey| {
            let queue = self.queues.get_volatile(key).expect("a binding goes with its queue");
            if mem::replace(&mut queue.routing_mark, mark) != mark {
                routes.queues.push(key);
            }
        };

        if first == self.default_exchange {
            for_each_key(message, |name| match self.queue_names.get(name) {
                Some(&key) => reach(key),
                None => match self.reply_routes.get(name) {
                    Some(&channel) => routes.replies.push(channel),
                    // A reply counts as routed even if its requester has gone.
                    None => routes.replies.extend(is_reply_address(name).then(ChannelKey::default)),
                },
            });
            if routes.replies.len() > 1 {
                routes.replies.sort_unstable();
                routes.replies.dedup();
            }
            return routes;
        }
        let (mut next, mut look_count) = (Some(first), 0);
        while let Some(key) = next.take().or_else(|| self.exchanges_to_visit.pop()) {
            let exchange = &mut self.exchanges[key];
            if mem::replace(&mut exchange.routing_mark, mark) == mark {
                continue;
            }
            if let Some(holding_queue) =
                exchange.holding_queue.filter(|_| delay_ms(message).is_some())
            {
                reach(holding_queue);
                continue;
            }
            let mut is_matched = false;
            look_count += 1 + exchange.router.route(message, &mut |target| {
                is_matched = true;
                match target {
                    Target::Queue(key) => reach(key),
                    Target::Exchange(key) => self.exchanges_to_visit.push(key),
                }
            });
            if !is_matched {
                next = exchange
                    .alternate
                    .as_ref()
                    .and_then(|name| self.exchange_names.get(name))
                    .copied();
            }
        }
        self.spend_work(look_count / LOOKS_PER_ENQUEUE);
        routes
    }

    /// As [`Self::addressed_queue`]
    #[inline(always)]
    fn addressed_exchange(&mut self, name: &[u8]) -> Result<ExchangeKey, Refusal> {
        let is_other = |it: &Exchange| it.spec.name.as_bytes() != name;
        if name.is_empty() || self.exchanges.get(self.last_exchange).is_none_or(is_other) {
            self.last_exchange = self.exchange(name)?;
        }
        Ok(self.last_exchange)
    }

    /// The queue of this name. A run of messages for one queue needs no hash lookup
    #[inline(always)]
    fn addressed_queue(&mut self, name: &[u8]) -> Option<QueueKey> {
        if self.queues.get(self.last_addressed).is_none_or(|it| it.spec.name.as_bytes() != name) {
            self.last_addressed = *self.queue_names.get(name)?;
        }
        Some(self.last_addressed)
    }

    /// For a message whose outcome nobody awaits. Leaves chores
    pub(super) fn route_and_enqueue(
        &mut self,
        exchange: ExchangeKey,
        message: &Message,
        sender: Sender,
    ) {
        let routes = self.route(exchange, message);
        self.enqueue(message, &routes, sender);
        self.spare_routes = Some(routes);
    }

    /// Gives a message to its queues, and lets each deliver. Leaves chores
    #[inline]
    pub(super) fn enqueue(
        &mut self,
        message: &Message,
        routes: &Routes,
        sender: Sender,
    ) -> Published {
        let mut refused = Refused::new();
        let published = self.offer(message, routes, sender, &mut refused);
        if !refused.is_empty() {
            self.bury_refused(refused);
        }
        published
    }

    /// As [`Self::enqueue`], but only notes the full queues that want to dead-letter the message
    #[inline]
    pub(super) fn offer(
        &mut self,
        message: &Message,
        routes: &Routes,
        sender: Sender,
        refused: &mut Refused,
    ) -> Published {
        let mut published = Published { is_routed: routes.len() > 0, ..Published::default() };
        let (mut places, mut needs_serving) = (SmallVec::new(), false);
        if routes.queues.len() > 1 {
            message.share(&self.ledger);
            places.reserve_exact(if message.is_persistent() { routes.queues.len() } else { 0 });
        }
        for &key in &routes.queues {
            // One may have been deleted while a transaction was open.
            let Some(queue) = self.queues.get_mut(key) else { continue };
            if queue.refuses(message) {
                (published.is_refused, needs_serving) = (true, true);
                queue.counters.add(Counter::Refused, 1);
                if queue.settings.overflow == Overflow::RejectAndDeadLetter {
                    refused.push_back((key, message.clone()));
                }
                continue;
            }
            if let Some(window_ms) = queue.settings.deduplication_ms
                && sender == Sender::Publisher
            {
                let screened = self.screen(key, message, window_ms);
                published.is_journalled |= screened.is_journalled;
                if screened.is_duplicate {
                    continue;
                }
            // One that is to be journalled must not be settled before the record that follows below.
            } else if !queue.keeps(message)
                && let Some(consumer) = self.waiting_consumer(key, message)
            {
                self.pass_through(key, consumer, message.clone());
                continue;
            }
            let queue = &mut self.queues[key];
            needs_serving = true;
            if let Some(place) = queue.accept(message.clone(), self.now, &mut self.effects) {
                places.push(place);
            }
            if queue.kind == QueueType::Stream && self.unjournalled_streams.last() != Some(&key) {
                self.unjournalled_streams.push(key);
            }
        }
        // Before any delivery, whose settlement must come later in the journal.
        if !places.is_empty() {
            published.is_journalled = true;
            self.effects.records.push(Record::Enqueue { message: message.clone(), places });
        }
        self.spend_work(routes.len().max(1) + work_of_bytes(message.size()));
        if needs_serving {
            routes.queues.iter().for_each(|&key| self.serve(key));
        }
        for &channel in &routes.replies {
            published.is_refused |= !self.deliver_reply(channel, message);
        }
        published
    }
}
