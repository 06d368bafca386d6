use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use arneb_amqp::TableBuf;
use serde::{Deserialize, Serialize};
use slotmap::{SlotMap, new_key_type};

use crate::ChannelKey;
use crate::backlog::Cursor;
use crate::queue::QueueKey;

new_key_type! { pub(crate) struct ConsumerKey; }

pub(crate) type Consumers = SlotMap<ConsumerKey, Consumer>;

/// A consumer as it was asked for
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConsumerSpec {
    /// The queue
    pub queue: Box<str>,
    /// Unique within its channel
    pub tag: Arc<str>,
    /// Whether a delivery counts as acknowledged at once
    pub no_ack: bool,
    /// Whether it must be the only consumer
    pub exclusive: bool,
    /// All arguments, known or not
    pub arguments: TableBuf,
}

/// Why a consumer is out of its queue's rota, which says what will bring it back
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pause {
    /// It has as many unacknowledged messages as its prefetch allows
    Full,
    /// It is in its channel's list of stalled consumers
    Channel,
    /// It is in its connection's list of stalled consumers
    Connection,
    /// Another is the single active consumer
    Standby,
    /// Its stream has nothing for it until the next commit or read
    Starved,
}

pub(crate) struct Consumer {
    pub(crate) spec: Arc<ConsumerSpec>,
    pub(crate) channel: ChannelKey,
    pub(crate) queue: QueueKey,
    pub(crate) priority: i64,
    pub(crate) rank: Rank,
    /// As it was asked for; zero for no limit
    pub(crate) prefetch: u16,
    /// The limit that holds
    pub(crate) unacked_count_max: u64,
    pub(crate) unacked_count: u64,
    pub(crate) timeout_ms: Option<u64>,
    pub(crate) pause: Option<Pause>,
    /// Set if its queue is a stream
    pub(crate) cursor: Option<Box<Cursor>>,
}

/// The lower is first to become the single active consumer
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    /// Counts on a quorum queue only
    pub(crate) priority: Reverse<i64>,
    /// Ascends with each consumer of the queue
    number: u64,
}

/// Consumers in the order in which they are due
///
/// One that ends stays listed until it comes up or is swept out, since a search for each would
/// make the end of many take the square of their number.
#[derive(Debug, Default)]
pub(crate) struct Waitlist {
    keys: VecDeque<ConsumerKey>,
    /// At least as many as there are keys of consumers that have ended
    ended_count: usize,
}

impl Waitlist {
    pub(crate) fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    #[inline]
    pub(crate) fn push(&mut self, key: ConsumerKey) {
        self.keys.push_back(key);
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<ConsumerKey> {
        self.keys.pop_front()
    }

    /// Notes that a consumer which may be listed has left `consumers`
    pub(crate) fn handle_end(&mut self, consumers: &Consumers) {
        self.ended_count += 1;
        if self.ended_count * 2 > self.keys.len() {
            self.keys.retain(|&key| consumers.contains_key(key));
            self.ended_count = 0;
        }
    }
}

/// A queue's consumers, and which of them is next
///
/// One that turns out to be unable to take a message leaves the rota until that changes, so the
/// cost of a delivery does not grow with the number of busy consumers.
#[derive(Debug, Default)]
pub(crate) struct Rota {
    all: BTreeMap<Rank, ConsumerKey>,
    added_count: u64,
    /// Those that are not paused, by descending priority
    levels: Vec<(i64, Waitlist)>,
    /// The single active consumer
    pub(crate) active: Option<ConsumerKey>,
    /// The active one gets nothing more, and a better one takes over once it has settled all
    pub(crate) is_handing_over: bool,
}

impl Rota {
    /// By rank
    pub(crate) fn all(&self) -> impl Iterator<Item = ConsumerKey> {
        self.all.values().copied()
    }

    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// The rank of the next consumer to be added
    pub(crate) fn next_rank(&self, priority: i64) -> Rank {
        Rank { priority: Reverse(priority), number: self.added_count }
    }

    pub(crate) fn add(&mut self, key: ConsumerKey, consumer: &Consumer) {
        self.added_count += 1;
        self.all.insert(consumer.rank, key);
        self.resume(key, consumer.priority);
    }

    /// Forgets a consumer that has left `consumers`
    pub(crate) fn remove(&mut self, consumer: &Consumer, consumers: &Consumers) {
        let key = self.all.remove(&consumer.rank);
        self.active = self.active.filter(|_| self.active != key);
        if let Ok(at) = self.find_level(consumer.priority) {
            let (_, list) = &mut self.levels[at];
            list.handle_end(consumers);
            if list.is_empty() {
                self.levels.remove(at);
            }
        }
    }

    pub(crate) fn resume(&mut self, key: ConsumerKey, priority: i64) {
        let at = self.find_level(priority).unwrap_or_else(|at| {
            self.levels.reserve_exact(1);
            self.levels.insert(at, (priority, Waitlist::default()));
            at
        });
        self.levels[at].1.push(key);
    }

    fn find_level(&self, priority: i64) -> Result<usize, usize> {
        self.levels.binary_search_by_key(&Reverse(priority), |&(other, _)| Reverse(other))
    }

    #[inline]
    fn best_level(&mut self) -> Option<&mut VecDeque<ConsumerKey>> {
        self.levels.iter_mut().map(|(_, list)| &mut list.keys).find(|keys| !keys.is_empty())
    }

    /// The consumer that is next, which may have ended
    #[inline]
    pub(crate) fn current(&mut self) -> Option<ConsumerKey> {
        self.best_level()?.front().copied()
    }

    /// Sends the current consumer to the back of its level
    #[inline]
    pub(crate) fn pass(&mut self) {
        if let Some(keys) = self.best_level().filter(|keys| keys.len() > 1) {
            keys.rotate_left(1);
        }
    }

    pub(crate) fn pause_current(&mut self) {
        self.best_level().and_then(VecDeque::pop_front);
    }
}
