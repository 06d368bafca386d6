//! The way to the broker, which clients, servers, notifiers and listeners share.

mod declare;
mod dialer;
#[cfg(feature = "in-memory")]
mod memory;
mod names;
mod options;
mod pacing;
mod publisher;
mod redialer;
mod replies;
mod route;
mod subscription;
mod tls;
mod topology;
mod url;

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arneb_amqp_client::{Delivery, Sink};
use tokio::sync::{OnceCell, mpsc};
use tokio::time::{Instant, timeout_at};

use self::dialer::{Dialer, Medium, Purpose};
pub(crate) use self::publisher::Effort;
use self::publisher::Publisher;
use self::redialer::Redialer;
use self::replies::Waiters;
pub(crate) use self::replies::{Answer, PendingCall};
pub(crate) use self::route::Route;
pub(crate) use self::subscription::Subscription;
use self::topology::Topology;
pub(crate) use self::topology::{Address, Queue};
use self::url::Url;
pub use self::url::UrlError;
use crate::deadline::Deadline;
use crate::{Error, Target};

/// oslo.messaging's default `control_exchange`
const DEFAULT_EXCHANGE: &str = "openstack";
/// Replies are acknowledged, so that one on its way when a connection is lost comes again
const REPLY_PREFETCH: u16 = 1024;
/// How long a goodbye may take, so that a frozen broker can't keep a process from ending
const FAREWELL_TIME: Duration = Duration::from_secs(2);

/// The connections to a broker, or to one of several
///
/// A process needs one, and clones share it. It holds at most two connections, each opened at its
/// first use: one sends, and one receives, so that a broker that blocks publishers still gets
/// acknowledgements. A lost connection is replaced, on the next host if there is one, and every
/// queue is declared again. Every message that is sent waits for the broker's confirm.
///
/// The URL is oslo.messaging's `transport_url`, and its query takes the options of
/// `[oslo_messaging_rabbit]`. All peers of a topic must agree on the queue mode:
///
/// ```
/// let transport = arneb_rpc::Transport::new(
///     "rabbit://nova:secret@mq1:5672,nova:secret@mq2:5672/nova\
///      ?rabbit_quorum_queue=true&rabbit_transient_quorum_queue=true&rabbit_stream_fanout=true",
/// )?
/// .with_exchange("nova");
/// # Ok::<(), arneb_rpc::Error>(())
/// ```
#[derive(Clone)]
pub struct Transport {
    shared: Arc<Shared>,
    exchange: Arc<str>,
}

struct Shared {
    dialer: Arc<Dialer>,
    publisher: Publisher,
    receiving: Arc<Redialer>,
    /// Made at the first call
    replies: OnceCell<Subscription>,
    reply_suffix: OnceLock<String>,
    waiters: Waiters,
}

impl Transport {
    /// Reads the URL and the TLS files that it names, and connects later
    ///
    /// Whatever uses the transport waits for a broker that isn't there yet, as a service should.
    pub fn new(url: &str) -> Result<Self, Error> {
        let url: Url = url.parse()?;
        let medium =
            if url.options.ssl { Medium::Tls(tls::connector(&url.options)?) } else { Medium::Tcp };
        Ok(Self::with_dialer(Dialer::new(url, medium)))
    }

    /// Connects now, and fails if no host answers, as a command should
    pub async fn connect(url: &str) -> Result<Self, Error> {
        let transport = Self::new(url)?;
        transport.shared.publisher.redialer.connection_within(Some(0)).await?;
        Ok(transport)
    }

    /// Returns a transport with a broker of its own inside this process, for tests
    ///
    /// Messages are encoded, queued, expired and redelivered as in oslo.messaging's default mode.
    /// There is no socket and no thread, so it works with tokio's paused clock.
    #[cfg(feature = "in-memory")]
    pub fn in_memory() -> Self {
        let url = "rabbit://memory".parse().expect("the URL is valid");
        Self::with_dialer(Dialer::new(url, Medium::Memory(memory::MemoryBroker::default())))
    }

    fn with_dialer(dialer: Dialer) -> Self {
        let dialer = Arc::new(dialer);
        let shared = Shared {
            publisher: Publisher::new(Arc::clone(&dialer)),
            receiving: Arc::new(Redialer::new(Arc::clone(&dialer), Purpose::Receiving)),
            dialer,
            replies: OnceCell::new(),
            reply_suffix: OnceLock::new(),
            waiters: Waiters::default(),
        };
        Self { shared: Arc::new(shared), exchange: DEFAULT_EXCHANGE.into() }
    }

    /// Returns a handle to the same connections with another `control_exchange` than `openstack`
    ///
    /// Servers, notifiers and listeners use it, and so does a [`Target`](crate::Target) that names none.
    #[must_use]
    pub fn with_exchange(&self, exchange: &str) -> Self {
        Self { shared: Arc::clone(&self.shared), exchange: exchange.into() }
    }

    /// Deletes the reply queue and closes the connections, for every clone
    ///
    /// Stop servers and listeners first. Calls that still wait fail with [`Error::Closed`]. Dropping
    /// the last clone also ends the connections, and leaves the reply queue to expire.
    pub async fn close(&self) {
        let deadline = Instant::now() + FAREWELL_TIME;
        let Shared { publisher, receiving, replies, waiters, .. } = &*self.shared;
        if let Some(replies) = replies.get() {
            _ = timeout_at(deadline, replies.finish()).await;
        }
        tokio::join!(publisher.redialer.close(deadline), receiving.close(deadline));
        waiters.close();
    }

    pub(crate) fn exchange(&self) -> &str {
        &self.exchange
    }

    pub(crate) fn exchange_of<'a>(&'a self, target: &'a Target) -> &'a str {
        target.exchange.as_deref().unwrap_or(&self.exchange)
    }

    pub(crate) fn name_reply_queue(&self, suffix: String) {
        _ = self.shared.reply_suffix.set(suffix);
    }

    pub(crate) fn topology(&self) -> Topology<'_> {
        Topology(&self.shared.dialer.url.options)
    }

    /// Returns for how long a server tries to get a reply to its caller
    pub(crate) fn reply_patience(&self) -> Duration {
        self.shared.dialer.url.options.missing_consumer_retry_timeout
    }

    /// Returns once the broker has confirmed the message
    pub(crate) fn publish(
        &self,
        route: Route<'_>,
        body: Vec<u8>,
        deadline: Deadline,
    ) -> impl Future<Output = Result<(), Error>> {
        self.publish_with(route, body, deadline, Effort { retries: None, must_route: true })
    }

    /// Does the same, for a sender that puts up with less
    pub(crate) fn publish_with(
        &self,
        route: Route<'_>,
        body: Vec<u8>,
        deadline: Deadline,
        effort: Effort,
    ) -> impl Future<Output = Result<(), Error>> {
        self.shared.publisher.publish(route, body, deadline, effort)
    }

    /// Consumes a queue, with at most `wanted` deliveries unsettled unless the URL asks for fewer
    pub(crate) async fn subscribe(
        &self,
        queue: Queue,
        wanted: usize,
        deliveries: mpsc::UnboundedSender<Delivery>,
    ) -> Result<Subscription, Error> {
        let wanted = u16::try_from(wanted).unwrap_or(u16::MAX);
        let prefetch = match self.shared.dialer.url.options.qos_prefetch_count {
            0 => wanted,
            limit => wanted.min(limit),
        };
        self.consume(queue, prefetch, Arc::new(move |delivery| _ = deliveries.send(delivery))).await
    }

    /// Makes ready for the reply to a call along `route`
    pub(crate) async fn expect_reply(
        &self,
        route: Route<'_>,
        deadline: Deadline,
        retries: Option<u32>,
    ) -> Result<PendingCall<'_>, Error> {
        let Shared { receiving, replies, reply_suffix, waiters, .. } = &*self.shared;
        if let Some(replies) = replies.get() {
            return Ok(waiters.add(replies.queue_name()));
        }
        let subscribe = || async {
            let queue = self.topology().reply_queue(reply_suffix.get().cloned())?;
            let waiters = waiters.clone();
            let sink = Arc::new(move |delivery| waiters.handle_delivery(delivery));
            self.consume(queue, REPLY_PREFETCH, sink).await
        };
        let subscribing = async {
            receiving.connection_within(retries).await?;
            replies.get_or_try_init(subscribe).await
        };
        match Box::pin(timeout_at(deadline.at, subscribing)).await {
            Ok(subscribed) => Ok(waiters.add(subscribed?.queue_name())),
            Err(_) => Err(deadline.missed(route.name(), receiving.stall())),
        }
    }

    async fn consume(
        &self,
        queue: Queue,
        prefetch: u16,
        sink: Sink,
    ) -> Result<Subscription, Error> {
        let Shared { receiving, dialer, .. } = &*self.shared;
        Subscription::start(Arc::clone(receiving), Arc::clone(dialer), queue, prefetch, sink).await
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Url { hosts, vhost, .. } = &self.shared.dialer.url;
        f.debug_struct("Transport")
            .field("hosts", hosts)
            .field("vhost", vhost)
            .field("exchange", &self.exchange)
            .finish_non_exhaustive()
    }
}
