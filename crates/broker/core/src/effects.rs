use std::ops::Range;
use std::task::Waker;

use crate::consumer::ConsumerKey;
use crate::queue::QueueKey;
use crate::record::{QueueId, Record};
use crate::{Entry, Notice, Observation};

/// What a vhost needs its driver to do, and the memory that its messages take
#[derive(Default)]
pub struct Effects {
    /// To be journalled as one entry, before the vhost is used again
    pub records: Vec<Record>,
    /// To be run in order
    pub jobs: Vec<DiskJob>,
    /// Connections that have something to do
    pub wakers: Vec<Waker>,
    /// For the observer, after [`Vhost::start_observing`](crate::Vhost::start_observing)
    pub observations: Vec<Observation>,
    /// To be dropped where no client waits for it, since freeing so much takes long
    pub garbage: Vec<Box<dyn Send>>,
    /// For the log
    pub notices: Vec<Notice>,
    pub(crate) memory: Memory,
}

impl Effects {
    /// Drops what holds `len` messages, or leaves that to the driver if they are many
    pub(crate) fn discard(&mut self, len: usize, value: impl Send + 'static) {
        const DROPPED_LEN_MAX: usize = 16;
        if len > DROPPED_LEN_MAX {
            self.garbage.push(Box::new(value));
        }
    }

    /// Records that `entry` has left its queue for good
    #[inline]
    pub(crate) fn settle(&mut self, queue: QueueId, lane: u8, entry: &Entry) {
        if !entry.durable {
            return;
        }
        match self.records.last_mut() {
            Some(Record::Settle { queue: last_queue, lane: last_lane, seqs })
                if (*last_queue, *last_lane, seqs.end) == (queue, lane, entry.seq) =>
            {
                seqs.end += 1;
            }
            _ => self.records.push(Record::Settle { queue, lane, seqs: entry.seq..entry.seq + 1 }),
        }
    }
}

/// The memory that messages take. One that several queues share counts for each
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    /// At the back of queues, from where [`Vhost::spill`](crate::Vhost::spill) moves them to disk
    pub tail_bytes: u64,
    /// At the front of queues: read from disk, or requeued
    pub front_bytes: u64,
    /// Unacknowledged, or in a transaction
    pub held_bytes: u64,
}

impl Memory {
    /// All three kinds together
    pub fn total_bytes(self) -> u64 {
        self.tail_bytes + self.front_bytes + self.held_bytes
    }
}

/// Work on a segment: an append-only file of entries
#[derive(Debug)]
pub enum DiskJob {
    /// Write the entries. The vhost takes them to be on disk from now on
    Append {
        /// The segment, which is new if `offset` is zero
        segment: u64,
        /// Its length so far
        offset: u64,
        /// What to add
        entries: Vec<Entry>,
    },
    /// Read entries, and give them to [`Vhost::handle_read`](crate::Vhost::handle_read)
    Read(Read),
    /// Nothing in this segment is needed any more
    Discard {
        /// The segment
        segment: u64,
    },
}

/// A request for the first entries in part of a segment
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    /// The segment
    pub segment: u64,
    /// The offsets
    pub range: Range<u64>,
    /// About how much to read; one entry at least
    pub bytes_max: usize,
    pub(crate) reader: Reader,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reader {
    Queue(QueueKey),
    StreamConsumer(ConsumerKey),
}
