//! Gathering notifications into batches, with no more batches under way than there are slots.

use std::time::Duration;

use arneb_amqp_client::Delivery;
use arneb_oslo::DecodeError;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout_at;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::claims::{Claim, Claims};
use crate::deadline::Deadline;
use crate::task::{Worker, drain};
use crate::transport::{Queue, Subscription};
use crate::{Error, Transport};

/// Reads a notification, and also returns its unique id
pub(super) type Decode<T> = fn(&mut Delivery) -> Result<(T, Option<String>), DecodeError>;

/// How a listener takes its notifications
#[derive(Clone, Copy)]
pub(super) struct Pace {
    /// At least 1
    pub(super) batch_size: usize,
    /// How long the first of a batch waits for the rest
    pub(super) batch_wait: Duration,
    /// How many batches are handled at once; at least 1
    pub(super) concurrency: usize,
    pub(super) stop_timeout: Duration,
}

/// Declares the queues, and returns once each of their batches goes to `handle`
pub(super) async fn start<T: Send + 'static, F>(
    transport: &Transport,
    queues: Vec<Queue>,
    pace: Pace,
    decode: Decode<T>,
    handle: impl Fn(Vec<T>, Vec<Claim>, &CancellationToken) -> F + Send + 'static,
) -> Result<Worker, Error>
where
    F: Future<Output = ()> + Send + 'static,
{
    let (sender, deliveries) = mpsc::unbounded_channel();
    let wanted = pace.batch_size.saturating_mul(pace.concurrency);
    let mut subscriptions = Vec::new();
    for queue in queues {
        subscriptions.push(transport.subscribe(queue, wanted, sender.clone()).await?);
    }
    let mut batches = Batches { deliveries, claims: Claims::default(), pace, decode };

    Ok(Worker::spawn(|stopping| async move {
        let mut tasks = JoinSet::new();
        loop {
            let next = async {
                while tasks.len() >= pace.concurrency {
                    tasks.join_next().await;
                }
                batches.next().await
            };
            let (batch, claims) = tokio::select! {
                biased;
                () = stopping.cancelled() => break,
                next = next => next,
            };
            tasks.spawn(handle(batch, claims, &stopping));
        }
        subscriptions.iter().for_each(Subscription::pause);
        drop(batches);
        drain(tasks, pace.stop_timeout).await;
        Subscription::finish_all(&subscriptions).await;
    }))
}

struct Batches<T> {
    deliveries: mpsc::UnboundedReceiver<Delivery>,
    claims: Claims,
    pace: Pace,
    decode: Decode<T>,
}

impl<T> Batches<T> {
    /// If this is cancelled, what it has gathered goes back to the queues
    async fn next(&mut self) -> (Vec<T>, Vec<Claim>) {
        let (notification, claim) = self.next_one().await;
        let deadline = Deadline::since(claim.delivery.received, self.pace.batch_wait);
        let mut batch = (vec![notification], vec![claim]);
        while batch.0.len() < self.pace.batch_size
            && let Ok(more) = timeout_at(deadline.at, self.next_one()).await
        {
            batch.extend([more]);
        }
        batch
    }

    /// Cancel safe
    async fn next_one(&mut self) -> (T, Claim) {
        while let Some(mut delivery) = self.deliveries.recv().await {
            match (self.decode)(&mut delivery) {
                Ok((notification, unique_id)) => {
                    if let Some(claim) = self.claims.claim(unique_id.as_deref(), delivery) {
                        return (notification, claim);
                    }
                }
                Err(error) => {
                    warn!("rejected a notification: {error}");
                    delivery.reject();
                }
            }
        }
        std::future::pending().await
    }
}
