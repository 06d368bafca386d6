//! The vhost's side of connections and channels, and what it sends through them.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use arneb_amqp::{Properties, Value};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use slotmap::new_key_type;

use crate::consumer::{ConsumerKey, Waitlist};
use crate::queue::QueueKey;
use crate::transaction::Transaction;
use crate::unacked::UnackedList;
use crate::{
    ConsumerSpec, Counters, Credit, Identity, Message, Millis, NEVER, Party, Published, Shortage,
    SocketLoad, Will,
};

new_key_type! {
    /// Names a connection to its vhost
    pub struct ConnectionKey;
    /// Names an open channel to its vhost
    pub struct ChannelKey;
}

/// Something for a connection to send, which its client did not just ask for
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    /// `basic.deliver`
    Deliver(Arc<ConsumerSpec>, Delivery),
    /// `basic.return`
    Return {
        /// The channel that it was published on
        channel: u16,
        /// A mandatory message that no queue got
        message: Message,
    },
    /// `basic.cancel`
    Cancel {
        /// The consumer's channel
        channel: u16,
        /// A consumer whose queue was deleted
        tag: Arc<str>,
    },
    /// The channel's consumer has used up a [`Credit`] that drains, or its queue has no more for it
    Drained {
        /// The channel
        channel: u16,
        /// What its queue still has for it
        available_count: u64,
    },
    /// A member of a group is to start or to stop consuming
    Activate {
        /// The member
        channel: u16,
        /// If not, the group waits for its [`Vhost::stand_down`](crate::Vhost::stand_down)
        is_active: bool,
    },
    /// A delivery has gone unsettled for too long: close the channel
    Timeout {
        /// The channel
        channel: u16,
        /// The limit that was passed
        timeout_ms: u64,
    },
}

/// A message on its way to a client
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    /// The channel's number
    pub channel: u16,
    /// Counts the channel's deliveries from one
    pub tag: u64,
    /// Whether it may have been delivered before
    pub redelivered: bool,
    /// A header to add
    pub stamp: Option<Stamp>,
    /// The message
    pub message: Message,
}

/// What differs between deliveries, and so is added as one is sent
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stamp {
    /// `x-delivery-count`
    DeliveryCount(u32),
    /// `x-stream-offset`, and when the stream got the message, by the wall clock
    StreamOffset(u64, ShortMillis),
    /// Its number in its queue, which a restart keeps. Only for a channel that has asked for that
    Sequence(u64),
}

/// A moment in six bytes, which leaves a [`Delivery`] as small as it is without one
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShortMillis([u8; 6]);

impl ShortMillis {
    pub(crate) fn new(moment: Millis) -> Self {
        let [low @ .., _, _] = moment.to_le_bytes();
        Self(low)
    }

    /// The moment
    pub fn get(self) -> Millis {
        let [a, b, c, d, e, f] = self.0;
        Millis::from_le_bytes([a, b, c, d, e, f, 0, 0])
    }
}

impl Stamp {
    /// The header of AMQP 0-9-1 that stands for it
    pub fn header(self) -> Option<(&'static str, i64)> {
        match self {
            Self::DeliveryCount(count) => Some(("x-delivery-count", count.into())),
            Self::StreamOffset(offset, _) => Some(("x-stream-offset", offset.cast_signed())),
            Self::Sequence(_) => None,
        }
    }

    /// The properties of `message` in wire form, with that header among them
    pub fn apply(self, message: &Message) -> Vec<u8> {
        let header = self.header().map(|(name, number)| (name, Value::I64(number)));
        let headers = message.headers_with(header.as_slice());
        Properties { headers: Some(headers.as_table()), ..message.properties() }.to_vec()
    }
}

/// How a client settles a delivery
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// It is done with
    Ack,
    /// It goes back to its queue
    Requeue,
    /// It is dead-lettered or dropped
    Reject,
    /// It goes back to its queue, whose delayed retry takes it to have failed
    Retry,
}

pub(crate) struct Connection {
    pub(crate) waker: Waker,
    pub(crate) channels: BTreeSet<ChannelKey>,
    pub(crate) exclusive_queues: BTreeSet<QueueKey>,
    /// Once set it gets no more deliveries, or one channel's messages would go to the next
    pub(crate) is_closing: bool,
    pub(crate) outputs: Vec<Output>,
    /// The size of the deliveries in `outputs`
    pub(crate) waiting_bytes: u64,
    /// The size of those that were taken since the socket last had room
    pub(crate) sending_bytes: u64,
    /// Consumers that wait for the socket, longest first
    pub(crate) stalled: Waitlist,
    /// Whether it is in the vhost's list of connections to wake
    pub(crate) is_signalled: bool,
    pub(crate) party: Arc<Party>,
    pub(crate) identity: Identity,
    /// Whether the observer was told of a delivery to it, and so must be told of its end
    pub(crate) is_observed: bool,
}

impl Connection {
    /// Prefetch is often unlimited, so this is what keeps a backlog on disk
    const WINDOW_BYTES: u64 = 512 << 10;
    /// While all sockets together have much to write
    const SMALL_WINDOW_BYTES: u64 = 16 << 10;
    /// What a delivery counts for beside its message. With much more, a window would hold fewer
    /// small messages than one read brings, and a consumer that keeps up would still fall behind
    pub(crate) const FRAMING_BYTES: u64 = 48;
    /// Direct replies have no queue to wait in
    const REPLY_BYTES_MAX: u64 = 64 << 20;

    pub(crate) fn new(waker: Waker) -> Self {
        Self {
            waker,
            channels: BTreeSet::new(),
            exclusive_queues: BTreeSet::new(),
            is_closing: false,
            outputs: Vec::new(),
            waiting_bytes: 0,
            sending_bytes: 0,
            stalled: Waitlist::default(),
            is_signalled: false,
            party: Arc::default(),
            identity: Identity::default(),
            is_observed: false,
        }
    }

    #[inline]
    pub(crate) fn has_room(&self, shortage: Shortage) -> bool {
        let window_bytes = match shortage.sockets {
            SocketLoad::Light => Self::WINDOW_BYTES,
            SocketLoad::Heavy | SocketLoad::Full => Self::SMALL_WINDOW_BYTES,
        };
        self.waiting_bytes + self.sending_bytes < window_bytes && !self.is_closing
    }

    pub(crate) fn has_room_for_reply(&self, shortage: Shortage) -> bool {
        let bytes_max = match shortage.sockets {
            SocketLoad::Light | SocketLoad::Heavy => Self::REPLY_BYTES_MAX,
            SocketLoad::Full => Self::WINDOW_BYTES,
        };
        self.waiting_bytes + self.sending_bytes < bytes_max
    }
}

pub(crate) struct Channel {
    pub(crate) connection: ConnectionKey,
    pub(crate) number: u16,
    pub(crate) consumers: HashMap<Arc<str>, ConsumerKey>,
    /// The consumer of direct replies, and the routing key that reaches it
    pub(crate) reply_consumer: Option<(Arc<ConsumerSpec>, Box<[u8]>)>,
    pub(crate) last_tag: u64,
    pub(crate) credit: Credit,
    /// Whether deliveries have [`Stamp::Sequence`]
    pub(crate) stamps_sequences: bool,
    pub(crate) will: Option<Box<Will>>,
    /// The queue that it has joined, and how
    pub(crate) membership: Option<Box<(QueueKey, Arc<crate::Membership>)>>,
    pub(crate) unacked: UnackedList,
    /// No delivery below this tag has a message to evict
    pub(crate) evicted_below: u64,
    /// Or only one that would have to be written first, while the disk refuses that
    pub(crate) tried_below: u64,
    /// For each consumer that starts from now on; zero for no limit
    pub(crate) prefetch: u16,
    /// For all consumers together; zero for no limit
    pub(crate) shared_prefetch: u16,
    /// The unsettled deliveries that went to consumers
    pub(crate) shared_count: u64,
    /// Consumers that wait for anything on this channel to be settled, longest first
    pub(crate) stalled: Waitlist,
    pub(crate) confirms: bool,
    pub(crate) transaction: Option<Box<Transaction>>,
    /// The last tag of a settlement that is to be resumed
    pub(crate) settling_through: Option<u64>,
    /// The queues to which it is giving deliveries back
    pub(crate) held_back: BTreeSet<QueueKey>,
    pub(crate) fanout: Option<Box<Fanout>>,
    pub(crate) is_closing: bool,
    pub(crate) timer_at: Millis,
    /// Of a look for timed-out deliveries that is to be resumed: the next tag, and the earliest deadline
    pub(crate) timeout_search: Option<(u64, Millis)>,
    pub(crate) counters: Counters,
}

impl Channel {
    pub(crate) fn new(connection: ConnectionKey, number: u16) -> Self {
        Self {
            connection,
            number,
            consumers: HashMap::default(),
            reply_consumer: None,
            last_tag: 0,
            credit: Credit::UNLIMITED,
            stamps_sequences: false,
            will: None,
            membership: None,
            unacked: UnackedList::default(),
            evicted_below: 0,
            tried_below: 0,
            prefetch: 0,
            shared_prefetch: 0,
            shared_count: 0,
            stalled: Waitlist::default(),
            confirms: false,
            transaction: None,
            settling_through: None,
            held_back: BTreeSet::new(),
            fanout: None,
            is_closing: false,
            timer_at: NEVER,
            timeout_search: None,
            counters: Counters::default(),
        }
    }

    #[inline]
    pub(crate) fn has_room(&self, shortage: Shortage) -> bool {
        (self.shared_prefetch == 0 || self.shared_count < self.shared_prefetch.into())
            && self.last_tag < self.credit.last_tag
            && !self.is_closing
            && shortage.unsettled_count_max.is_none_or(|max| self.unacked.len() < max)
    }

    /// The oldest delivery that no transaction has claimed
    #[inline]
    pub(crate) fn next_unclaimed(&mut self) -> Option<u64> {
        let Some(transaction) = &mut self.transaction else { return self.unacked.first_tag() };
        let unclaimed =
            self.unacked.iter_from(transaction.unclaimed_from).find(|it| !it.is_claimed);
        let tag = unclaimed.map(|unacked| unacked.tag);
        transaction.unclaimed_from = tag.unwrap_or(self.last_tag + 1);
        tag
    }
}

/// A publish to more queues than one turn can serve
pub(crate) struct Fanout {
    pub(crate) message: Message,
    /// Those that have yet to get it
    pub(crate) queues: VecDeque<QueueKey>,
    /// What has come of it so far
    pub(crate) published: Published,
}
