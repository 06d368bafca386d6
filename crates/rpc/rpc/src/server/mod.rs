//! Serving calls and casts.

mod endpoint;
mod handling;
mod intake;
pub(crate) mod jobs;
mod running;
#[cfg(all(test, feature = "in-memory"))]
mod tests;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::endpoint::PING_METHOD;
use self::endpoint::Router;
pub use self::endpoint::{Endpoint, Incoming};
use self::handling::Handling;
use self::intake::{Intake, Queues};
use self::running::{CastAck, Runner};
use crate::task::Worker;
use crate::{Error, Target, Transport};

/// The size of oslo.messaging's default thread pool
const DEFAULT_CONCURRENCY: u16 = 64;
/// A third of RabbitMQ's default consumer timeout
const DEFAULT_ACK_DEADLINE: Duration = Duration::from_secs(10 * 60);
/// oslo.service's default `graceful_shutdown_timeout`
pub(crate) const DEFAULT_STOP_TIMEOUT: Duration = Duration::from_secs(60);

/// Runs the requests that are sent to its topic, to its own name, and to all servers of the topic
///
/// - It takes only as many requests as it can run. The rest stay with the broker, for other servers
///   and safe from a crash, and a call is dropped there when its caller gives up.
/// - A cast leaves its queue after it has been handled, so a crash has it delivered again: see
///   [`Incoming::is_redelivered`]. A call leaves its queue as it starts.
/// - A message that was published twice runs once, if both copies reach the same server.
/// - A message that can't be read, and a handler's panic, are logged and reported to the caller.
/// - It answers `oslo_rpc_server_ping`, and Nova's `ping` in the namespace `baseapi`.
///
/// Dropping a server cancels its handlers at once, as a crash would. [`stop`](Self::stop) lets them finish.
#[derive(Debug)]
#[must_use = "a server stops when it is dropped"]
pub struct Server(Worker);

/// Sets a [`Server`] up
#[derive(Debug)]
#[must_use]
pub struct ServerBuilder {
    transport: Transport,
    topic: String,
    name: String,
    endpoints: Vec<Endpoint>,
    concurrency: u16,
    cast_ack: CastAck,
    stop_timeout: Duration,
}

impl Server {
    /// Begins a server of `topic`, on the transport's exchange. Its `name` is usually its host's.
    pub fn builder(
        transport: &Transport,
        topic: impl Into<String>,
        name: impl Into<String>,
    ) -> ServerBuilder {
        ServerBuilder {
            transport: transport.clone(),
            topic: topic.into(),
            name: name.into(),
            endpoints: Vec::new(),
            concurrency: DEFAULT_CONCURRENCY,
            cast_ack: CastAck::AfterRunning { deadline: DEFAULT_ACK_DEADLINE },
            stop_timeout: DEFAULT_STOP_TIMEOUT,
        }
    }

    /// Takes no more requests, and returns once the running ones have finished and been answered
    ///
    /// Those that outlast the [stop timeout](ServerBuilder::stop_timeout) are cancelled, and the casts
    /// among them go back to their queue. Requests for this server's name wait for its next start.
    pub async fn stop(self) {
        self.0.stop().await;
    }
}

impl ServerBuilder {
    /// Adds an interface. The first that fits a request's namespace and version, and has its method, runs it.
    pub fn endpoint(mut self, endpoint: Endpoint) -> Self {
        self.endpoints.push(endpoint);
        self
    }

    /// Sets how many requests run at once: 64 by default, and at least 1
    pub fn concurrency(self, concurrency: u16) -> Self {
        Self { concurrency: concurrency.max(1), ..self }
    }

    /// Removes each cast from its queue before it runs, so that a crash loses it and never repeats it
    pub fn at_most_once(self) -> Self {
        Self { cast_ack: CastAck::BeforeRunning, ..self }
    }

    /// Sets when a cast that still runs is removed from its queue after all: 10 minutes by default
    ///
    /// Keep it below the broker's consumer timeout, 30 minutes by default, which would have the cast
    /// delivered again while it runs. A crash after this time loses the cast. It undoes
    /// [`at_most_once`](Self::at_most_once).
    pub fn ack_deadline(self, deadline: Duration) -> Self {
        Self { cast_ack: CastAck::AfterRunning { deadline }, ..self }
    }

    /// Sets how long [`Server::stop`] waits for running requests: 60 seconds by default
    pub fn stop_timeout(self, stop_timeout: Duration) -> Self {
        Self { stop_timeout, ..self }
    }

    /// Declares the three queues, and returns once the server consumes them
    ///
    /// It waits for a broker that is away, and fails if the broker refuses the login or a queue.
    pub async fn start(self) -> Result<Server, Error> {
        let Self { transport, topic, name, endpoints, concurrency, cast_ack, stop_timeout } = self;
        let concurrency = usize::from(concurrency);
        let router = Router::new(endpoints, &topic);
        let target = Target::new(topic).server(name);
        let queues = Queues::subscribe(&transport, &target, concurrency, None).await?;
        Ok(Server(Worker::spawn(|stopping| {
            let handling = Handling::new(transport, stopping.clone());
            let runner = Arc::new(Runner { handling, router, cast_ack });
            let handle = move |delivery, slot| Arc::clone(&runner).run(delivery, slot);
            Intake::new(queues, handle, concurrency).run(stopping, stop_timeout)
        })))
    }
}
