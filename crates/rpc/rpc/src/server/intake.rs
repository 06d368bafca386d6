//! Taking only as much work as there are slots for.
//!
//! Normally the broker pushes, and each message starts as it arrives. A prefetch count alone can't
//! stop it at the right moment: calls are acknowledged as they start, and each queue has its own
//! count. So once a message has waited for a slot for more than a moment, the server stops consuming
//! and gives back what waits. There another server can take it, and the broker, which alone knows a
//! call's age, drops it when its caller gives up. Until it has caught up, the server then fetches
//! one message for each slot that comes free.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use arneb_amqp_client::Delivery;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::sleep_until;
use tokio_util::sync::CancellationToken;
use tracing::debug;

use crate::task::drain;
use crate::transport::Subscription;
use crate::{Error, Target, Transport};

/// How long a message may wait for a slot, and so the most by which a call can start too late
const PATIENCE: Duration = Duration::from_millis(50);

pub(super) struct Queues {
    /// `topic` and `topic.server`; the one to fetch from next comes first
    shared: [Subscription; 2],
    shared_deliveries: mpsc::UnboundedReceiver<Delivery>,
    fanout: Subscription,
    fanout_deliveries: mpsc::UnboundedReceiver<Delivery>,
}

impl Queues {
    /// Declares a server's three queues, and returns once it consumes them
    pub(super) async fn subscribe(
        transport: &Transport,
        target: &Target,
        concurrency: usize,
        fanout_suffix: Option<String>,
    ) -> Result<Self, Error> {
        let (topology, exchange) = (transport.topology(), transport.exchange_of(target));
        let (topic, name) = (&target.topic, target.server.as_deref().unwrap_or_default());
        let any = topology.topic_queue(topology.topic(exchange, topic, None)?);
        let named = topology.topic_queue(topology.topic(exchange, topic, Some(name))?);
        let all = topology.fanout_queue(topic, fanout_suffix)?;

        let (to_shared, shared_deliveries) = mpsc::unbounded_channel();
        let (to_fanout, fanout_deliveries) = mpsc::unbounded_channel();
        let shared = [
            transport.subscribe(any, concurrency, to_shared.clone()).await?,
            transport.subscribe(named, concurrency, to_shared).await?,
        ];
        let fanout = transport.subscribe(all, concurrency, to_fanout).await?;
        Ok(Self { shared, shared_deliveries, fanout, fanout_deliveries })
    }
}

pub(super) struct Intake<H> {
    queues: Queues,
    /// Returns the task that deals with a message, and frees its slot
    handle: H,
    concurrency: usize,
    slots: Arc<Semaphore>,
    tasks: JoinSet<()>,
    /// Messages without a slot, oldest first, which may still be given back
    waiting: VecDeque<Delivery>,
    /// Messages without a slot that stay here: fanouts, and those that a requeue could lose
    kept: VecDeque<Delivery>,
    /// Flips at each free slot, so that neither kind of message starves the other
    kept_is_next: bool,
    /// The shared queues are paused
    overloaded: bool,
}

impl<H, F> Intake<H>
where
    H: Fn(Delivery, OwnedSemaphorePermit) -> F,
    F: Future<Output = ()> + Send + 'static,
{
    pub(super) fn new(queues: Queues, handle: H, concurrency: usize) -> Self {
        Self {
            queues,
            handle,
            concurrency,
            slots: Arc::new(Semaphore::new(concurrency)),
            tasks: JoinSet::new(),
            waiting: VecDeque::new(),
            kept: VecDeque::new(),
            kept_is_next: false,
            overloaded: false,
        }
    }

    pub(super) async fn run(mut self, stopping: CancellationToken, stop_timeout: Duration) {
        let mut stop = pin!(stopping.cancelled());
        loop {
            tokio::select! {
                biased;
                () = &mut stop => break,
                () = self.step() => {}
            }
        }
        self.finish(stop_timeout).await;
    }

    /// Handles one event. Cancel safe: a delivery that is dropped goes back to its queue.
    async fn step(&mut self) {
        let overdue = self.waiting.front().map(|oldest| oldest.received + PATIENCE);
        let wants_slot = overdue.is_some() || !self.kept.is_empty() || self.overloaded;
        tokio::select! {
            biased;
            Some(_) = self.tasks.join_next() => {}
            Some(()) = async { sleep_until(overdue?).await; Some(()) } => self.give_back(),
            Some(delivery) = self.queues.fanout_deliveries.recv() => self.kept.push_back(delivery),
            Ok(slot) = Arc::clone(&self.slots).acquire_owned(), if wants_slot => self.fill(slot).await,
            Some(delivery) = self.queues.shared_deliveries.recv() => {
                match Arc::clone(&self.slots).try_acquire_owned() {
                    Ok(slot) if !wants_slot => self.start(delivery, slot),
                    _ => self.waiting.push_back(delivery),
                }
            }
            else => std::future::pending().await,
        }
    }

    async fn fill(&mut self, slot: OwnedSemaphorePermit) {
        self.kept_is_next = !self.kept_is_next;
        let kept_first = if self.kept_is_next { self.kept.pop_front() } else { None };
        let mut next = kept_first.or_else(|| self.waiting.pop_front());
        if next.is_none() {
            next = self.queues.shared_deliveries.try_recv().ok();
        }
        if next.is_none() && self.overloaded {
            next = self.fetch().await;
        }
        if let Some(delivery) = next.or_else(|| self.kept.pop_front()) {
            self.start(delivery, slot);
        }
    }

    /// Takes one message, and goes back to consuming if the queues are empty or the slots mostly free
    async fn fetch(&mut self) -> Option<Delivery> {
        let mut fetched = None;
        for _ in 0..self.queues.shared.len() {
            self.queues.shared.rotate_left(1);
            fetched = self.queues.shared[0].fetch().await;
            if fetched.is_some() {
                break;
            }
        }
        if fetched.is_none() || self.slots.available_permits() > self.concurrency / 2 {
            debug!("caught up");
            self.overloaded = false;
            self.queues.shared.iter().for_each(Subscription::resume);
        }
        fetched
    }

    fn give_back(&mut self) {
        // Both shared queues are declared alike.
        let queue = &self.queues.shared[0];
        if !queue.outlives_consumers() {
            return self.kept.append(&mut self.waiting);
        }
        debug!("every slot is taken: leaving further work in the queues");
        self.overloaded = true;
        self.queues.shared.iter().for_each(Subscription::pause);
        for mut delivery in self.waiting.drain(..) {
            match queue.can_spare(&delivery) {
                true => delivery.requeue(),
                false => self.kept.push_back(delivery),
            }
        }
    }

    fn start(&mut self, delivery: Delivery, slot: OwnedSemaphorePermit) {
        self.tasks.spawn((self.handle)(delivery, slot));
    }

    async fn finish(self, stop_timeout: Duration) {
        let Self { queues, tasks, waiting, kept, .. } = self;
        let Queues { shared: [first, second], shared_deliveries, fanout, fanout_deliveries } =
            queues;
        let subscriptions = [first, second, fanout];
        subscriptions.iter().for_each(Subscription::pause);
        drop((waiting, kept, shared_deliveries, fanout_deliveries));
        drain(tasks, stop_timeout).await;
        Subscription::finish_all(&subscriptions).await;
    }
}
