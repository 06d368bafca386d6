use std::sync::Arc;
use std::time::Duration;

use arneb_amqp_client::Delivery;
use arneb_oslo::{DecodeError, Notification, Priority};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, error, info_span};

use super::DEFAULT_TOPIC;
use super::batches::{self, Pace};
use crate::claims::Claim;
use crate::server::DEFAULT_STOP_TIMEOUT;
use crate::task::{Worker, unless_panics};
use crate::transport::Queue;
use crate::{Error, Transport};

/// A quorum queue drops a message after 20 requeues, so they must not all happen in an instant
const DEFAULT_REQUEUE_DELAY: Duration = Duration::from_secs(1);

/// What a listener's handler has done with a notification, or with a batch
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is dealt with, and leaves its queue
    Handled,
    /// It goes back to its queue, to be tried again
    Requeue,
}

/// Receives notifications, on its transport's exchange
///
/// A notification leaves its queue only after it is handled, so a crash loses none. One that can't
/// be read, or whose handler panics, is logged and rejected.
#[derive(Debug)]
#[must_use = "a listener stops when it is dropped"]
pub struct Listener(Worker);

/// Sets a [`Listener`] up
#[derive(Debug)]
#[must_use]
pub struct ListenerBuilder {
    transport: Transport,
    topics: Vec<String>,
    priorities: Vec<Priority>,
    source: Source,
    concurrency: u16,
    requeue_delay: Duration,
}

#[derive(Debug)]
enum Source {
    /// The queues that the senders declare
    Shared,
    Pool(String),
    Tap,
}

impl Listener {
    /// Begins a listener of every priority of the topic `notifications`
    ///
    /// Unless it is given a [pool](ListenerBuilder::pool) or made a [tap](ListenerBuilder::tap), it
    /// shares the senders' queues with all other such listeners: each notification goes to one of them.
    pub fn builder(transport: &Transport) -> ListenerBuilder {
        ListenerBuilder {
            transport: transport.clone(),
            topics: vec![DEFAULT_TOPIC.into()],
            priorities: Priority::ALL.into(),
            source: Source::Shared,
            concurrency: 1,
            requeue_delay: DEFAULT_REQUEUE_DELAY,
        }
    }

    /// Takes no more notifications, and gives the running handlers 60 seconds to finish
    pub async fn stop(self) {
        self.0.stop().await;
    }
}

impl ListenerBuilder {
    /// Listens to these topics
    pub fn topics(self, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { topics: topics.into_iter().map(Into::into).collect(), ..self }
    }

    /// Listens to these priorities only
    pub fn priorities(self, priorities: impl IntoIterator<Item = Priority>) -> Self {
        Self { priorities: priorities.into_iter().collect(), ..self }
    }

    /// Joins a pool: a queue of that name with its own copy of every notification from now on
    ///
    /// The listeners of one pool share its queue, which goes on filling while they are stopped.
    pub fn pool(self, name: impl Into<String>) -> Self {
        Self { source: Source::Pool(name.into()), ..self }
    }

    /// Gets a copy of every notification for as long as it runs, and leaves nothing behind
    pub fn tap(self) -> Self {
        Self { source: Source::Tap, ..self }
    }

    /// Sets how many handlers run at once. The default, 1, keeps the order of each queue.
    pub fn concurrency(self, concurrency: u16) -> Self {
        Self { concurrency: concurrency.max(1), ..self }
    }

    /// Sets the pause between [`Verdict::Requeue`] and the requeue: one second by default
    pub fn requeue_delay(self, requeue_delay: Duration) -> Self {
        Self { requeue_delay, ..self }
    }

    /// Declares the queues, and returns once `handler` gets their notifications one by one
    pub async fn start<F>(
        self,
        handler: impl Fn(Notification) -> F + Send + Sync + 'static,
    ) -> Result<Listener, Error>
    where
        F: Future<Output = Verdict> + Send + 'static,
    {
        self.start_batched(1, Duration::ZERO, move |mut batch| {
            let notification = batch.pop().expect("a batch is never empty");
            let (event_type, request_id) =
                (&notification.event_type, notification.context.request_id());
            let span = info_span!("notification", event_type, request_id);
            handler(notification).instrument(span)
        })
        .await
    }

    /// Declares the queues, and returns once `handler` gets their notifications in batches
    ///
    /// A batch is handed over when it has `size` notifications, or when its first has waited for
    /// `wait`. The URL's `rabbit_qos_prefetch_count`, if set, limits what one queue adds to a batch.
    pub async fn start_batched<F>(
        self,
        size: u16,
        wait: Duration,
        handler: impl Fn(Vec<Notification>) -> F + Send + Sync + 'static,
    ) -> Result<Listener, Error>
    where
        F: Future<Output = Verdict> + Send + 'static,
    {
        let pace = Pace {
            batch_size: size.max(1).into(),
            batch_wait: wait,
            concurrency: self.concurrency.into(),
            stop_timeout: DEFAULT_STOP_TIMEOUT,
        };
        let (handler, requeue_delay) = (Arc::new(handler), self.requeue_delay);
        let handle = move |batch, claims, stopping: &CancellationToken| {
            let handler = Arc::clone(&handler);
            settle(async move { handler(batch).await }, claims, requeue_delay, stopping.clone())
        };
        batches::start(&self.transport, self.queues()?, pace, decode, handle).await.map(Listener)
    }

    fn queues(&self) -> Result<Vec<Queue>, Error> {
        let topology = self.transport.topology();
        let mut addresses = Vec::new();
        for topic in &self.topics {
            for priority in &self.priorities {
                addresses.push(topology.topic(
                    self.transport.exchange(),
                    topic,
                    Some(priority.as_str()),
                )?);
            }
        }
        if addresses.is_empty() {
            return Err(Error::InvalidTarget("a listener needs a topic and a priority".into()));
        }
        match &self.source {
            Source::Shared => topology.listener_queues(None, addresses),
            Source::Pool(name) => topology.listener_queues(Some(name), addresses),
            Source::Tap => Ok(vec![topology.tap_queue(addresses)?]),
        }
    }
}

fn decode(delivery: &mut Delivery) -> Result<(Notification, Option<String>), DecodeError> {
    let notification = Notification::decode(&crate::payload::take(delivery)?)?;
    let unique_id = notification.unique_id.clone();
    Ok((notification, unique_id))
}

async fn settle(
    running: impl Future<Output = Verdict>,
    mut claims: Vec<Claim>,
    requeue_delay: Duration,
    stopping: CancellationToken,
) {
    match unless_panics(running).await {
        Some(Verdict::Handled) => claims.iter_mut().for_each(Claim::ack),
        // The claims requeue their messages as they drop.
        Some(Verdict::Requeue) => _ = timeout(requeue_delay, stopping.cancelled()).await,
        None => {
            error!("rejected {} notifications whose handler panicked", claims.len());
            claims.iter_mut().for_each(Claim::reject);
        }
    }
}
