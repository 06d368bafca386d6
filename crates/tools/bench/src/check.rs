//! Holds deliveries to what AMQP promises: each message reaches its queue's consumers once and
//! whole, and each consumer sees a publisher's messages in the order in which they were sent.

use crate::message::{Bodies, Label};
use crate::seen::Seen;

/// A promise that the broker broke
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message says what it means")]
pub enum Fault {
    #[error("lost: {missing} of {expected} deliveries never came")]
    Lost { missing: u64, expected: u64 },
    #[error("repeated: message {index} of publisher {publisher} came twice")]
    Repeated { publisher: u16, index: u64 },
    #[error("repeated: {count} messages were still queued after all had been consumed")]
    LeftOver { count: u64 },
    #[error("reordered: message {index} of publisher {publisher} came after message {after}")]
    Reordered { publisher: u16, index: u64, after: u64 },
    #[error("misrouted: a message of publisher {publisher} came from the wrong queue")]
    Misrouted { publisher: u16 },
    #[error("altered: a body came that was never sent")]
    Altered,
    #[error("the broker nacked a message")]
    Nacked,
    #[error("confirm {tag} is repeated, or is for nothing that was published")]
    BadConfirm { tag: u64 },
    #[error("the broker delivered more than the prefetch of {prefetch}")]
    PrefetchExceeded { prefetch: u16 },
}

/// A queue that [`Checker::add_queue`] has made known
#[derive(Clone, Copy)]
pub(crate) struct QueueId(usize);

struct Queue {
    address: u16,
    delivered: u64,
    /// By publisher
    seen: Vec<Seen>,
}

struct Consumer {
    queue: QueueId,
    /// By publisher: the index of the latest message
    latest: Vec<u64>,
}

pub(crate) struct Checker {
    pub(crate) bodies: Bodies,
    pub(crate) delivered: u64,
    publishers: usize,
    queues: Vec<Queue>,
    consumers: Vec<Consumer>,
}

impl Checker {
    pub(crate) fn new(body_size: usize, publishers: usize) -> Self {
        let bodies = Bodies::new(body_size);
        Self { bodies, delivered: 0, publishers, queues: Vec::new(), consumers: Vec::new() }
    }

    /// Adds a queue that should get the messages labelled with `address`
    pub(crate) fn add_queue(&mut self, address: u16) -> QueueId {
        let seen = vec![Seen::default(); self.publishers];
        self.queues.push(Queue { address, delivered: 0, seen });
        QueueId(self.queues.len() - 1)
    }

    /// Returns the new consumer's number
    pub(crate) fn add_consumer(&mut self, queue: QueueId) -> usize {
        self.consumers.push(Consumer { queue, latest: vec![0; self.publishers] });
        self.consumers.len() - 1
    }

    /// How many messages the slowest queue has delivered
    pub(crate) fn delivered_by_slowest(&self) -> u64 {
        self.queues.iter().map(|queue| queue.delivered).min().unwrap_or(0)
    }

    #[inline]
    pub(crate) fn handle_delivery(&mut self, consumer: usize, body: &[u8]) -> Result<Label, Fault> {
        let label = self.bodies.read(body).ok_or(Fault::Altered)?;
        let Label { publisher, index, .. } = label;
        let consumer = self.consumers.get_mut(consumer).ok_or(Fault::Misrouted { publisher })?;
        let queue = &mut self.queues[consumer.queue.0];
        if label.address != queue.address {
            return Err(Fault::Misrouted { publisher });
        }
        if !queue.seen.get_mut(usize::from(publisher)).ok_or(Fault::Altered)?.insert(index) {
            return Err(Fault::Repeated { publisher, index });
        }
        let after = std::mem::replace(&mut consumer.latest[usize::from(publisher)], index);
        if index < after {
            return Err(Fault::Reordered { publisher, index, after });
        }
        queue.delivered += 1;
        self.delivered += 1;
        Ok(label)
    }

    /// The verdict once no more deliveries come
    pub(crate) fn expect_total(&self, expected: u64) -> Result<(), Fault> {
        match expected.saturating_sub(self.delivered) {
            0 => Ok(()),
            missing => Err(Fault::Lost { missing, expected }),
        }
    }
}

/// The publishes of one channel in confirm mode
#[derive(Default)]
pub(crate) struct Confirms {
    pub(crate) published: u64,
    confirmed: u64,
    /// Tags, less one
    seen: Seen,
}

impl Confirms {
    pub(crate) fn outstanding(&self) -> u64 {
        self.published - self.confirmed
    }

    /// Returns how many publishes this `basic.ack` confirms
    pub(crate) fn handle_ack(&mut self, tag: u64, multiple: bool) -> Result<u64, Fault> {
        let count = match tag.checked_sub(1).filter(|&index| index < self.published) {
            Some(index) if multiple => self.seen.insert_up_to(index),
            Some(index) => self.seen.insert(index).into(),
            None => 0,
        };
        self.confirmed += count;
        if count == 0 { Err(Fault::BadConfirm { tag }) } else { Ok(count) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::EVERY_QUEUE;

    /// Two publishers. Consumers 0 and 1 share the first queue, and consumer 2 has the second.
    fn checker(addresses: [u16; 2]) -> Checker {
        let mut checker = Checker::new(32, 2);
        let [shared, single] = addresses.map(|address| checker.add_queue(address));
        assert_eq!([shared, shared, single].map(|queue| checker.add_consumer(queue)), [0, 1, 2]);
        checker
    }

    fn body(checker: &Checker, publisher: u16, address: u16, index: u64) -> Vec<u8> {
        let mut body = Vec::new();
        checker.bodies.write(Label { publisher, address, index, sent_us: 0 }, &mut body);
        body
    }

    /// Each delivery is a consumer, a publisher, an address and an index
    fn deliver(checker: &mut Checker, deliveries: &[(usize, u16, u16, u64)]) -> Result<(), Fault> {
        deliveries.iter().try_for_each(|&(consumer, publisher, address, index)| {
            let body = body(checker, publisher, address, index);
            checker.handle_delivery(consumer, &body).map(drop)
        })
    }

    #[test]
    fn competing_consumers_and_publishers_may_interleave() {
        let mut checker = checker([0, 1]);
        let deliveries = [(1, 0, 0, 1), (1, 1, 0, 0), (0, 0, 0, 0), (2, 0, 1, 0), (0, 0, 0, 2)];
        assert_eq!(deliver(&mut checker, &deliveries), Ok(()));
        assert_eq!(checker.expect_total(5), Ok(()));
    }

    #[test]
    fn each_queue_of_a_fanout_gets_its_own_copy() {
        let mut checker = checker([EVERY_QUEUE; 2]);
        let deliveries = [(0, 0, EVERY_QUEUE, 0), (2, 0, EVERY_QUEUE, 0), (2, 0, EVERY_QUEUE, 1)];
        assert_eq!(deliver(&mut checker, &deliveries), Ok(()));
        assert_eq!(checker.delivered_by_slowest(), 1);
    }

    #[test]
    fn a_lost_message_is_caught() {
        let mut checker = checker([0, 1]);
        assert_eq!(deliver(&mut checker, &[(0, 0, 0, 0), (0, 0, 0, 2)]), Ok(()));
        assert_eq!(checker.expect_total(3), Err(Fault::Lost { missing: 1, expected: 3 }));
    }

    #[test]
    fn a_repeated_message_is_caught_on_any_consumer() {
        for second in [0, 1] {
            assert_eq!(
                deliver(&mut checker([0, 1]), &[(0, 1, 0, 0), (second, 1, 0, 0)]),
                Err(Fault::Repeated { publisher: 1, index: 0 })
            );
        }
    }

    #[test]
    fn a_reordered_message_is_caught() {
        assert_eq!(
            deliver(&mut checker([0, 1]), &[(0, 0, 0, 1), (0, 0, 0, 0)]),
            Err(Fault::Reordered { publisher: 0, index: 0, after: 1 })
        );
    }

    #[test]
    fn a_misrouted_message_is_caught() {
        for consumer in [2, 3] {
            assert_eq!(
                deliver(&mut checker([0, 1]), &[(consumer, 0, 0, 0)]),
                Err(Fault::Misrouted { publisher: 0 })
            );
        }
    }

    #[test]
    fn an_altered_message_is_caught() {
        let mut checker = checker([0, 1]);
        let mut body = body(&checker, 0, 0, 0);
        body[31] ^= 1;
        assert_eq!(checker.handle_delivery(0, &body), Err(Fault::Altered));
    }

    #[test]
    fn confirms_may_come_in_any_order_but_only_once() {
        let mut confirms = Confirms { published: 5, ..Confirms::default() };
        assert_eq!(confirms.handle_ack(2, false), Ok(1));
        assert_eq!(confirms.handle_ack(4, true), Ok(3));
        for (tag, multiple) in [(0, true), (2, false), (4, true), (6, false)] {
            assert_eq!(confirms.handle_ack(tag, multiple), Err(Fault::BadConfirm { tag }));
        }
        assert_eq!(confirms.outstanding(), 1);
    }
}
