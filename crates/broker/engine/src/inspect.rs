//! Copies of what is in a vhost. A long listing takes many turns, and blocks its caller meanwhile.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use arneb_core::{
    Binding, ChannelInfo, ConnectionKey, ConsumerInfo, Destination, ExchangeInfo, Listing, Message,
    PolicySpec, QueueInfo, QueueSpec, Refusal, Totals, Trial, Vhost,
};
use arneb_observer::Survey;

use crate::VhostHandle;

const LISTING: &str = "a listing";

impl VhostHandle {
    fn list<T>(self: &Arc<Self>, add_page: impl Fn(&Vhost, &mut Listing<T>) -> Poll<()>) -> Vec<T> {
        Listing::collect(|listing| add_page(&self.turn(LISTING), listing))
    }

    /// Sums over the whole vhost
    pub fn totals(self: &Arc<Self>) -> Totals {
        // Read first, so that it is never above the count of publishes.
        let confirmed_count = self.confirmed_count.load(Relaxed);
        Totals { confirmed_count, ..self.turn(LISTING).totals() }
    }

    /// Every queue, in no order
    pub fn queues(self: &Arc<Self>) -> Vec<QueueInfo> {
        self.list(Vhost::list_queues)
    }

    /// Every queue as it was declared, in no order
    pub fn queue_specs(self: &Arc<Self>) -> Vec<Arc<QueueSpec>> {
        self.list(Vhost::list_queue_specs)
    }

    /// One queue
    pub fn queue(self: &Arc<Self>, name: &str) -> Result<QueueInfo, Refusal> {
        self.turn(LISTING).queue_info(name)
    }

    /// As [`Vhost::is_queue_starved`]
    pub fn is_queue_starved(self: &Arc<Self>, name: &str) -> bool {
        self.turn(LISTING).is_queue_starved(name)
    }

    /// Every exchange, the default one too, in no order
    pub fn exchanges(self: &Arc<Self>) -> Vec<ExchangeInfo> {
        self.list(Vhost::list_exchanges)
    }

    /// One exchange; the empty name is the default one
    pub fn exchange(self: &Arc<Self>, name: &str) -> Result<ExchangeInfo, Refusal> {
        self.turn(LISTING).exchange_info(name)
    }

    /// Every binding, less the implied ones of the default exchange
    pub fn bindings(self: &Arc<Self>) -> Vec<Arc<Binding>> {
        self.list(Vhost::list_bindings).iter().flat_map(|it| it.iter().cloned()).collect()
    }

    /// The bindings that lead out of an exchange
    pub fn bindings_from(self: &Arc<Self>, exchange: &str) -> Result<Vec<Arc<Binding>>, Refusal> {
        let bindings = self.turn(LISTING).bindings_from(exchange)?;
        Ok(bindings.iter().cloned().collect())
    }

    /// The bindings that lead to a queue or an exchange
    pub fn bindings_to(self: &Arc<Self>, end: &Destination) -> Result<Vec<Arc<Binding>>, Refusal> {
        Ok(self.turn(LISTING).bindings_to(end)?.cloned().collect())
    }

    /// As [`Vhost::try_route`]
    pub fn try_route(
        self: &Arc<Self>,
        message: &Message,
        body_bytes: u64,
    ) -> Result<Trial, Refusal> {
        self.turn(LISTING).try_route(message, body_bytes)
    }

    /// The policies of both kinds, by descending priority
    pub fn policies(self: &Arc<Self>) -> Vec<Arc<PolicySpec>> {
        self.turn(LISTING).policies()
    }

    /// Every open channel
    pub fn channels(self: &Arc<Self>) -> Vec<ChannelInfo> {
        self.list(Vhost::list_channels)
    }

    /// The open channels of one connection; none, if it has gone
    pub fn channels_of(self: &Arc<Self>, connection: ConnectionKey) -> Vec<ChannelInfo> {
        self.turn(LISTING).channels_of(connection).collect()
    }

    /// The consumers of one connection, or with `None` of all
    pub fn consumers(self: &Arc<Self>, of: Option<ConnectionKey>) -> Vec<ConsumerInfo> {
        self.list(|vhost, listing| vhost.list_consumers(of, listing))
    }

    /// What [`Observer::doctor`](arneb_observer::Observer::doctor) needs
    pub fn survey(self: &Arc<Self>) -> Survey {
        Survey {
            vhost: self.name().clone(),
            exchanges: self.exchanges(),
            queues: self.queues(),
            bindings: self.bindings(),
            consumers: self.consumers(None),
            held: self.list(|vhost, listing| vhost.list_held(Survey::HELD_MS_MIN, listing)),
        }
    }
}
