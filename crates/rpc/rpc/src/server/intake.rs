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
use tracing::debug;

use super::handling::Handling;
use crate::task::drain;
use crate::transport::Subscription;

/// How long a message may wait for a slot, and so the most by which a call can start too late
const PATIENCE: Duration = Duration::from_millis(50);

pub(super) struct Queues {
    /// `topic` and `topic.server`; the one to fetch from next comes first
    pub(super) shared: [Subscription; 2],
    pub(super) shared_deliveries: mpsc::UnboundedReceiver<Delivery>,
    pub(super) fanout: Subscription,
    pub(super) fanout_deliveries: mpsc::UnboundedReceiver<Delivery>,
}

pub(super) struct Intake {
    queues: Queues,
    handling: Arc<Handling>,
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

impl Intake {
    pub(super) fn new(queues: Queues, handling: Handling, concurrency: usize) -> Self {
        Self {
            queues,
            handling: Arc::new(handling),
            concurrency,
            slots: Arc::new(Semaphore::new(concurrency)),
            tasks: JoinSet::new(),
            waiting: VecDeque::new(),
            kept: VecDeque::new(),
            kept_is_next: false,
            overloaded: false,
        }
    }

    pub(super) async fn run(mut self, stop_timeout: Duration) {
        let stopping = self.handling.stopping.clone();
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
        self.tasks.spawn(Arc::clone(&self.handling).handle(delivery, slot));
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
