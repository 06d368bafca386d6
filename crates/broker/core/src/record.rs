//! The changes to what is durable in a vhost. The crate `arneb-format` says how they are stored.

use std::ops::Range;
use std::sync::Arc;

use arneb_amqp::TableBuf;
use smallvec::SmallVec;

use crate::{
    Binding, Bookmark, ExchangeSpec, Message, Millis, PolicyKind, PolicySpec, ProxyId, QueueSpec,
    StoredEntry, StoredRun, Takeover,
};

/// Names a queue on disk, so that a new queue of the same name is another
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueId(pub u64);

/// Where a message went
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The queue
    pub queue: QueueId,
    /// The level of its lane there
    pub lane: u8,
    /// As [`Entry::seq`](crate::Entry::seq)
    pub seq: u64,
    /// As [`Entry::time`](crate::Entry::time)
    pub time: Millis,
    /// As [`Entry::returns`](crate::Entry::returns)
    pub returns: u32,
}

/// One change to what survives a restart: an effect, never a request, so replay routes nothing
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "a driver stores records and does not look inside")]
pub enum Record {
    /// A delayed exchange holds its messages in a hidden queue
    DeclareExchange {
        spec: Arc<ExchangeSpec>,
        holding_queue: Option<QueueId>,
    },
    /// Its bindings go with it
    DeleteExchange {
        name: Box<str>,
    },
    DeclareQueue {
        id: QueueId,
        spec: Arc<QueueSpec>,
    },
    /// Its bindings and messages go with it
    DeleteQueue {
        id: QueueId,
    },
    Bind(Arc<Binding>),
    Unbind(Arc<Binding>),
    SetPolicy(Arc<PolicySpec>),
    ClearPolicy {
        kind: PolicyKind,
        name: Box<str>,
    },
    Enqueue {
        message: Message,
        places: SmallVec<[Place; 1]>,
    },
    /// These have left the queue for good
    Settle {
        queue: QueueId,
        lane: u8,
        seqs: Range<u64>,
    },
    /// A consumer gave back a message of a quorum queue
    Return {
        queue: QueueId,
        lane: u8,
        seq: u64,
        returns: u32,
    },
    /// A consumer gave back a message of a quorum queue, which has put it last under a new number
    Requeue {
        queue: QueueId,
        lane: u8,
        seq: u64,
        returns: u32,
        new_seq: u64,
    },
    /// A consumer rejected a message, which stays until its dead letter can be sent
    Reject {
        queue: QueueId,
        lane: u8,
        seq: u64,
    },
    /// All is gone but what these lanes have below these numbers, which was out with consumers
    Purge {
        queue: QueueId,
        kept_below: Vec<(u8, u64)>,
    },
    /// Only in format 1: all is gone but these, by lane and in order
    PurgeAllBut {
        queue: QueueId,
        kept: Vec<(u8, u64)>,
    },
    /// The delayed messages up to this one, by due time and number, have been sent on
    Release {
        queue: QueueId,
        last: (Millis, u64),
    },
    /// In a snapshot: a queue's counters
    Position {
        queue: QueueId,
        next_seq: u64,
        redelivered_below: u64,
    },
    /// In a snapshot: the part of a lane that is in runs
    Runs {
        queue: QueueId,
        lane: u8,
        runs: Vec<StoredRun>,
    },
    /// In a snapshot: an entry that is in no run, ahead of its lane's runs or behind them
    Resident {
        queue: QueueId,
        lane: u8,
        in_tail: bool,
        entry: StoredEntry,
    },
    /// A stream's retention has dropped what came before this
    Trim {
        queue: QueueId,
        below_seq: u64,
    },
    /// An auto-delete queue that only a cluster keeps has had its first consumer
    Consumed {
        queue: QueueId,
    },
    /// Steps of a commit that takes several turns. They count only once an `Advance` follows
    Intend {
        intent: u64,
        first_step: u64,
        steps: Arc<[Intention]>,
    },
    /// The commit is decided, and its steps before this one have been carried out
    Advance {
        intent: u64,
        next_step: u64,
    },
    /// The commit is complete, or was given up before it was decided
    Conclude {
        intent: u64,
    },
    /// How far a client of a cluster has come
    Bookmark {
        proxy: ProxyId,
        bookmark: Bookmark,
    },
    /// A stream has imported messages, or has reserved offsets for them
    Takeover {
        queue: QueueId,
        takeover: Takeover,
    },
    /// A queue that deduplicates has had a message with this id, and takes no other until then
    Seen {
        queue: QueueId,
        id: u128,
        until: Millis,
    },
    /// A queue's mark has this value, or is gone
    Mark {
        queue: QueueId,
        name: Arc<str>,
        value: Option<u128>,
    },
    /// This is its routing key's retained message until then. With no body, there is none
    Retain {
        message: Message,
        until: Millis,
    },
    /// A queue has other arguments
    AmendQueue {
        id: QueueId,
        spec: Arc<QueueSpec>,
    },
}

/// One step of a commit, as a restart would carry it out
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Intention {
    Publish {
        message: Message,
        queues: Vec<QueueId>,
    },
    Settle {
        queue: QueueId,
        lane: u8,
        seq: u64,
        is_rejected: bool,
    },
    /// It changes nothing that is durable
    Nothing,
}

/// Counts a broker's changes from one. A change is all the records of one turn, or of one edit
///
/// The numbers go on from one start to the next, and from one leader of a cluster to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChangeNumber(pub u64);

impl ChangeNumber {
    /// Comes before every change, and so is always committed
    pub const NONE: Self = Self(0);

    /// The one after this
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl Record {
    /// Whether a client that declares the same again must wait until this is durable
    pub fn changes_topology(&self) -> bool {
        !matches!(
            self,
            Self::Enqueue { .. }
                | Self::Settle { .. }
                | Self::Return { .. }
                | Self::Requeue { .. }
                | Self::Reject { .. }
                | Self::Release { .. }
                | Self::Trim { .. }
                | Self::Consumed { .. }
                | Self::Intend { .. }
                | Self::Advance { .. }
                | Self::Conclude { .. }
                | Self::Bookmark { .. }
                | Self::Seen { .. }
                | Self::Mark { .. }
                | Self::Retain { .. }
        )
    }

    /// About how much it adds to the journal, and takes in memory until it is there
    pub fn weigh(&self) -> u64 {
        const RECORD_BYTES: usize = 32;
        let with = |arguments: &TableBuf| RECORD_BYTES + arguments.as_table().as_bytes().len();
        let weigh_step = |step: &Intention| match step {
            Intention::Publish { message, queues } => message.size() + 8 * queues.len(),
            Intention::Settle { .. } | Intention::Nothing => 16,
        };
        let bytes = match self {
            Self::DeclareExchange { spec, .. } => with(&spec.arguments),
            Self::DeclareQueue { spec, .. } => with(&spec.arguments),
            Self::Bind(binding) | Self::Unbind(binding) => with(&binding.arguments),
            Self::Enqueue { message, places } => message.size() + RECORD_BYTES * places.len(),
            Self::Intend { steps, .. } => steps.iter().map(weigh_step).sum(),
            Self::Retain { message, .. } => RECORD_BYTES + message.size(),
            Self::Mark { name, .. } => RECORD_BYTES + name.len(),
            _ => RECORD_BYTES,
        };
        bytes as u64
    }

    /// The queue whose messages it is about, if there is one, or several
    pub(crate) fn queues(&self) -> impl Iterator<Item = QueueId> {
        let (one, several) = match self {
            Self::Enqueue { places, .. } => (None, &places[..]),
            Self::Runs { queue, .. } | Self::Resident { queue, .. } => (Some(*queue), &[][..]),
            _ => (None, &[][..]),
        };
        one.into_iter().chain(several.iter().map(|place| place.queue))
    }
}
