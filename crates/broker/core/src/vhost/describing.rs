//! Tells a client about a queue and its bindings, for the protocols that have no other way to know.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{QueueStatus, Vhost};
use crate::backlog::Order;
use crate::{Binding, Destination, QueueSpec, QueueType};

/// The most bindings that one answer holds
const LISTED_COUNT_MAX: usize = 100_000;

/// A queue, as any client of its vhost may know it
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueDescription {
    /// As it was declared
    pub spec: Arc<QueueSpec>,
    /// Its type
    pub kind: QueueType,
    /// What it holds
    pub status: QueueStatus,
    /// The first and the last offset that can be read, if it is a stream that has any
    pub offsets: Option<(u64, u64)>,
    /// The first offset of the messages that were stored last, and together, unless that was before a restart
    pub last_batch_offset: Option<u64>,
}

impl Vhost {
    /// `None` if there is no such queue
    pub fn queue_description(&self, name: &str) -> Option<QueueDescription> {
        let key = self.queue(name).ok()?;
        let queue = &self.queues[key];
        let offsets = match (&queue.backlog.order, queue.backlog.next()) {
            (&Order::Stream { committed_below, .. }, Some(first)) => Some(first.front.seq)
                .filter(|&it| it < committed_below)
                .map(|it| (it, committed_below - 1)),
            _ => None,
        };
        let (spec, kind, status) = (queue.spec.clone(), queue.kind, self.queue_status(key));
        Some(QueueDescription {
            spec,
            kind,
            status,
            offsets,
            last_batch_offset: queue.last_batch_seq,
        })
    }

    /// The bindings out of the exchange `source`, to `destination` if that is given; `None` if either is missing
    pub fn bindings_between(
        &mut self,
        source: &str,
        destination: Option<&Destination>,
    ) -> Option<Vec<Arc<Binding>>> {
        let exchange = &self.exchanges[self.named_exchange(source).ok()?];
        let all: &mut dyn Iterator<Item = _> = match destination {
            None => &mut exchange.outgoing.keys(),
            Some(Destination::Queue(name)) => {
                &mut self.queues[self.queue(name).ok()?].incoming.iter()
            }
            Some(Destination::Exchange(name)) => {
                &mut self.exchanges[self.named_exchange(name).ok()?].incoming.iter()
            }
        };
        let found = all.filter(|binding| *binding.source == *source).take(LISTED_COUNT_MAX);
        let found = Vec::from_iter(found.cloned());
        self.spend_work(found.len() / 8);
        Some(found)
    }
}
