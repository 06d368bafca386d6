use std::task::Waker;

use crate::consumer::ConsumerKey;
use crate::queue::QueueKey;
use crate::record::{QueueId, Record};
use crate::stub::StubRef;
use crate::{Address, Announcement, Destination, Entry, Frame, Memory, Notice, Observation, Span};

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
    /// The federated exchanges and queues that have come, gone or changed: in their policy, in an
    /// exchange's bindings, or in [`Vhost::is_queue_starved`](crate::Vhost::is_queue_starved)
    pub federated: Vec<Destination>,
    /// For [`Vhost::publish_announcement`](crate::Vhost::publish_announcement) of another vhost, or this one
    pub announcements: Vec<Announcement>,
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

/// Work on a spool: an append-only sequence of frames
#[derive(Debug)]
pub enum DiskJob {
    /// Write the frames, and hold them. The vhost takes them to be on disk from now on
    Append {
        /// The spool's end so far
        address: Address,
        /// What to add
        frames: Vec<Frame>,
    },
    /// Read entries, and give them to [`Vhost::handle_read`](crate::Vhost::handle_read)
    Read(Read),
    /// Read messages, and give them to [`Vhost::handle_load`](crate::Vhost::handle_load)
    Load(Load),
    /// End a run's hold on some of its frames
    Discard {
        /// The frames
        span: Span,
        /// Whether they may have [`Frame::referred_spans`], whose holds end too
        has_references: bool,
    },
}

/// A request for the first entries of part of a run
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    /// Where they are
    pub span: Span,
    /// About how much to read; one frame at least
    pub bytes_max: usize,
    pub(crate) reader: Reader,
}

/// A request for the messages of some evicted entries
#[derive(Clone, Debug)]
pub struct Load {
    /// The entries' numbers and stubs
    pub(crate) wanted: Vec<(u64, StubRef)>,
    pub(crate) list: List,
    pub(crate) reader: Reader,
}

impl Load {
    /// Where each of them is
    pub fn spans(&self) -> impl Iterator<Item = Span> {
        self.wanted.iter().map(|(_, stub)| stub.span().expect("a queue evicts what it has stored"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reader {
    Queue(QueueKey),
    StreamConsumer(ConsumerKey),
}

/// Which of its reader's entries a [`Load`] is for
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum List {
    /// By its place among the queue's lanes; `None` for the delayed messages that are in no lane
    Lane(Option<usize>),
    DeadLetters,
    Cursor,
}
