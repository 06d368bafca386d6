use std::collections::VecDeque;
use std::sync::Arc;

use arneb_amqp::TableBuf;
use slotmap::new_key_type;

use crate::ChannelKey;
use crate::backlog::Cursor;
use crate::queue::QueueKey;

new_key_type! { pub(crate) struct ConsumerKey; }

/// A consumer as it was asked for
#[derive(Clone, Debug, Default, PartialEq, Eq)]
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
    /// Zero for no limit
    pub(crate) prefetch: u16,
    pub(crate) unacked_count: u64,
    pub(crate) timeout_ms: Option<u64>,
    pub(crate) pause: Option<Pause>,
    /// Set if its queue is a stream
    pub(crate) cursor: Option<Box<Cursor>>,
}

/// A queue's consumers, and whose turn it is
///
/// One that turns out to be unable to take a message leaves the rota until that changes, so the
/// cost of a delivery does not grow with the number of busy consumers.
#[derive(Debug, Default)]
pub(crate) struct Rota {
    /// Oldest first
    all: Vec<ConsumerKey>,
    /// Those that are not paused, by descending priority
    levels: Vec<(i64, VecDeque<ConsumerKey>)>,
    /// The single active consumer
    pub(crate) active: Option<ConsumerKey>,
    /// The active one gets nothing more, and a better one takes over once it has settled all
    pub(crate) is_handing_over: bool,
}

impl Rota {
    pub(crate) fn all(&self) -> &[ConsumerKey] {
        &self.all
    }

    pub(crate) fn add(&mut self, key: ConsumerKey, priority: i64) {
        self.all.push(key);
        self.resume(key, priority);
    }

    pub(crate) fn remove(&mut self, key: ConsumerKey) {
        self.all.retain(|&other| other != key);
        self.levels.retain_mut(|(_, turns)| {
            turns.retain(|&other| other != key);
            !turns.is_empty()
        });
        self.active = self.active.filter(|&active| active != key);
    }

    pub(crate) fn resume(&mut self, key: ConsumerKey, priority: i64) {
        let at = self.levels.partition_point(|&(other, _)| other > priority);
        if self.levels.get(at).is_none_or(|&(other, _)| other != priority) {
            self.levels.reserve_exact(1);
            self.levels.insert(at, (priority, VecDeque::new()));
        }
        self.levels[at].1.push_back(key);
    }

    #[inline]
    fn best_level(&mut self) -> Option<&mut VecDeque<ConsumerKey>> {
        self.levels.iter_mut().map(|(_, turns)| turns).find(|turns| !turns.is_empty())
    }

    /// The consumer whose turn it is
    #[inline]
    pub(crate) fn current(&mut self) -> Option<ConsumerKey> {
        self.best_level()?.front().copied()
    }

    /// Sends the current consumer to the back of its level
    #[inline]
    pub(crate) fn pass(&mut self) {
        if let Some(turns) = self.best_level().filter(|turns| turns.len() > 1) {
            turns.rotate_left(1);
        }
    }

    pub(crate) fn pause_current(&mut self) {
        self.best_level().and_then(VecDeque::pop_front);
    }
}
