//! Getting a message confirmed, through lost connections and closed channels.

use std::collections::HashSet;
use std::hash::Hash;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arneb_amqp::{Properties, TableBuf, Value};
use arneb_amqp_client::{Channel, Confirm, Connection, Fault, OwnedChannel, Publish};
use arneb_oslo::{Compression, envelope};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::dialer::{Dialer, Purpose};
use super::options::Options;
use super::redialer::Redialer;
use super::route::Route;
use super::topology::{Address, Topology};
use crate::deadline::Deadline;
use crate::{Error, Stall, lock};

/// How many addresses are remembered; past it, the memory starts afresh
const REMEMBERED_MAX: usize = 16_384;
/// Keeps the channels that declarations and retries open far below a broker's limit
const SIDE_CHANNELS_MAX: usize = 32;
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// What a server needs beyond its longest pause between reconnects, to log in and declare
const DECLARE_TIME: Duration = Duration::from_secs(5);

pub(super) struct Publisher {
    pub(super) redialer: Redialer,
    dialer: Arc<Dialer>,
    session: tokio::sync::Mutex<Option<Arc<Session>>>,
    side_channels: Semaphore,
    /// The addresses where a server has listened
    served: Memo<Address>,
}

/// The channel that all publishes share, and what has been declared since it opened
struct Session {
    channel: OwnedChannel,
    declared: Memo<Address>,
}

struct Message<'a> {
    route: Route<'a>,
    body: Arc<Vec<u8>>,
    deadline: Deadline,
    effort: Effort,
}

/// What a sender puts up with; see [`Terms`](crate::raw::Terms)
#[derive(Clone, Copy)]
pub(crate) struct Effort {
    pub(crate) retries: Option<u32>,
    pub(crate) must_route: bool,
}

impl Publisher {
    pub(super) fn new(dialer: Arc<Dialer>) -> Self {
        Self {
            redialer: Redialer::new(Arc::clone(&dialer), Purpose::Sending),
            dialer,
            session: tokio::sync::Mutex::default(),
            side_channels: Semaphore::new(SIDE_CHANNELS_MAX),
            served: Memo::new(),
        }
    }

    pub(super) async fn publish(
        &self,
        route: Route<'_>,
        body: Vec<u8>,
        deadline: Deadline,
        effort: Effort,
    ) -> Result<(), Error> {
        let body = self.options().compression.map(|it| it.deflate(&body)).unwrap_or(body);
        let message = Message { route, body: Arc::new(body), deadline, effort };
        let mut setback = Stall::Unconfirmed;
        timeout_at(deadline.at, self.insist(&message, &mut setback)).await.unwrap_or_else(|_| {
            let stall = match self.redialer.stall() {
                Stall::Unconfirmed => setback,
                stall => stall,
            };
            Err(deadline.missed(route.name(), stall))
        })
    }

    /// Publishes until the broker has the message or has given a final answer, and notes each setback
    async fn insist(&self, message: &Message<'_>, setback: &mut Stall) -> Result<(), Error> {
        // One bad message closes the shared channel for all that are in flight on it. Each then
        // tries again alone, with everything declared afresh, and only the culprit is refused.
        let mut alone = false;
        let (mut first_returned, mut refusal_count) = (None, 0);
        loop {
            let connection = &self.redialer.connection_within(message.effort.retries).await?;
            let attempt = pin!(async move {
                match alone {
                    false => self.publish_shared(connection, message).await,
                    true => Box::pin(self.publish_alone(connection, message)).await,
                }
            });
            let outcome = match self.confirm_patience(message) {
                Some(patience) => Box::pin(timeout(patience, attempt))
                    .await
                    .map_err(|_| Error::Refused(self.redialer.stall().to_string()))?,
                None => attempt.await,
            };
            match (outcome, message.route) {
                (Ok(Confirm::Accepted), Route::Call(address) | Route::Cast(address)) => {
                    self.served.insert(address);
                    return Ok(());
                }
                (Ok(Confirm::Accepted), _) => return Ok(()),
                (Ok(Confirm::Returned), Route::Notification(_)) => alone = true,
                (Ok(Confirm::Returned), Route::Call(address) | Route::Cast(address))
                    if !message.effort.must_route && !self.went_with_the_broker(address) =>
                {
                    return Ok(());
                }
                (Ok(Confirm::Returned), Route::Call(address) | Route::Cast(address))
                    if self.may_come_back(
                        address,
                        *first_returned.get_or_insert_with(Instant::now),
                    ) =>
                {
                    *setback = Stall::QueueGone;
                }
                (Ok(Confirm::Returned), route) => {
                    let (exchange, routing_key) = route.exchange_and_key();
                    return Err(Error::Unroutable {
                        exchange: exchange.into(),
                        routing_key: routing_key.into(),
                    });
                }
                (Err(_), _) if !connection.is_open() => continue,
                (Err(_), _) if !alone => {
                    alone = true;
                    continue;
                }
                (Err(fault), _) if fault.is_final() => {
                    return Err(Error::Refused(fault.to_string()));
                }
                (Ok(Confirm::Nacked) | Err(_), _) => {
                    *setback = Stall::QueueRefuses;
                    if let Some(retries) = message.effort.retries {
                        if refusal_count == retries {
                            return Err(Error::Refused(setback.to_string()));
                        }
                        refusal_count += 1;
                        sleep(self.options().backoff(refusal_count)).await;
                        continue;
                    }
                }
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Returns how long a sender with limited retries waits for a confirm, if its deadline is later
    ///
    /// The rabbit driver gives each try one heartbeat timeout.
    fn confirm_patience(&self, message: &Message<'_>) -> Option<Duration> {
        let try_count = message.effort.retries?.saturating_add(1);
        let each = Duration::from_secs(self.options().heartbeat_timeout_threshold.into());
        Some(each * try_count).filter(|all| !all.is_zero() && *all < message.deadline.left())
    }

    /// Tells a queue that went down with a broker, and whose server is about to declare it again,
    /// from one that never was
    fn may_come_back(&self, address: &Address, gone_since: Instant) -> bool {
        let since =
            if self.served.contains(address) { Some(gone_since) } else { self.redialer.restored() };
        since.is_some_and(|since| self.is_recent(since))
    }

    /// Tells whether a queue was there before a loss of the connection that is only just over
    fn went_with_the_broker(&self, address: &Address) -> bool {
        self.served.contains(address)
            && self.redialer.restored().is_some_and(|it| self.is_recent(it))
    }

    /// Tells whether a server that lost its queues then may still be about to declare them again
    fn is_recent(&self, loss: Instant) -> bool {
        loss.elapsed() < self.options().interval_max + DECLARE_TIME
    }

    async fn publish_shared(
        &self,
        connection: &Connection,
        message: &Message<'_>,
    ) -> Result<Confirm, Fault> {
        let session = self.session(connection).await?;
        if let Some(address) = message.route.address().filter(|it| !session.declared.contains(it)) {
            let _permit = self.side_channels.acquire().await;
            Box::pin(self.declare(connection, message.route)).await?;
            // A fanout's exchange goes with its last server, at any time.
            if !matches!(message.route, Route::Fanout(_)) {
                session.declared.insert(address);
            }
        }
        self.send(&session.channel, message).await
    }

    async fn publish_alone(
        &self,
        connection: &Connection,
        message: &Message<'_>,
    ) -> Result<Confirm, Fault> {
        let _permit = self.side_channels.acquire().await;
        self.declare(connection, message.route).await?;
        self.send(&*connection.open_confirming_channel().await?, message).await
    }

    async fn session(&self, connection: &Connection) -> Result<Arc<Session>, Fault> {
        let mut current = self.session.lock().await;
        if let Some(session) = current.as_ref().filter(|session| session.channel.is_open()) {
            return Ok(Arc::clone(session));
        }
        let channel = Box::pin(connection.open_confirming_channel()).await?;
        Ok(Arc::clone(current.insert(Arc::new(Session { channel, declared: Memo::new() }))))
    }

    async fn declare(&self, connection: &Connection, route: Route<'_>) -> Result<(), Fault> {
        match route {
            Route::Call(to) | Route::Cast(to) | Route::Fanout(to) => {
                to.exchange.declare(connection).await
            }
            // With its queue declared by the sender, a notification waits for a listener.
            Route::Notification(to) => {
                Topology(self.options()).topic_queue(to.clone()).declare(connection).await
            }
            Route::Reply { .. } => Ok(()),
        }
    }

    async fn send(&self, channel: &Channel, message: &Message<'_>) -> Result<Confirm, Fault> {
        let permit = channel.connection().reserve().await;
        let mut headers = TableBuf::default();
        if let Some(compression) = self.options().compression {
            headers.push(Compression::HEADER, Value::String(compression.header().as_bytes()));
        }
        // The broker drops a call once its caller has given up, so it gets the time that is left.
        let expiration = matches!(message.route, Route::Call(_))
            .then(|| message.deadline.left().as_micros().div_ceil(1000).to_string());
        let properties = Properties {
            content_type: Some(envelope::CONTENT_TYPE.as_bytes()),
            content_encoding: Some(envelope::CONTENT_ENCODING.as_bytes()),
            headers: Some(headers.as_table()),
            delivery_mode: Some(Properties::PERSISTENT),
            priority: Some(0),
            expiration: expiration.as_deref().map(str::as_bytes),
            ..Properties::default()
        };
        let (exchange, routing_key) = message.route.exchange_and_key();
        let mandatory = match message.route {
            Route::Fanout(_) => false,
            Route::Reply { .. } => self.options().direct_mandatory_flag,
            _ => true,
        };
        let (exchange, routing_key) = (exchange.as_bytes(), routing_key.as_bytes());
        let (properties, body) = (&properties.to_vec(), &message.body);
        channel
            .publish(permit, Publish { exchange, routing_key, mandatory, properties, body })
            .await
    }

    fn options(&self) -> &Options {
        &self.dialer.url.options
    }
}

/// A bounded set, for facts that may be forgotten
struct Memo<T>(Mutex<HashSet<T>>);

impl<T: Clone + Eq + Hash> Memo<T> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn contains(&self, fact: &T) -> bool {
        lock(&self.0).contains(fact)
    }

    fn insert(&self, fact: &T) {
        let mut facts = lock(&self.0);
        if !facts.contains(fact) {
            if facts.len() == REMEMBERED_MAX {
                facts.clear();
            }
            facts.insert(fact.clone());
        }
    }
}
