//! The stored form of a vhost's records. [`arneb_core::Record`] says what each means.

use std::ops::Range;

use arneb_core::{self as live, Bookmark, Message, ProxyId, QueueId, Takeover};
use minicbor::{Decode, Encode};
use serde::Deserialize;

use crate::FormatError;
use crate::backlog::{Entry, Run};
use crate::encoding::{Blob, ShortList};
use crate::topology::{Binding, Exchange, Policy, PolicyKind, Queue};

#[rustfmt::skip]
#[derive(Encode, Decode, Deserialize)]
pub(crate) enum Record<'a> {
    #[n(0)] DeclareExchange {
        #[b(0)] #[serde(borrow)] spec: Exchange<'a>,
        #[n(1)] holding_queue: Option<u64>,
    },
    #[n(1)] DeleteExchange { #[b(0)] name: &'a str },
    #[n(2)] DeclareQueue { #[n(0)] id: u64, #[b(1)] #[serde(borrow)] spec: Queue<'a> },
    #[n(3)] DeleteQueue { #[n(0)] id: u64 },
    #[n(4)] Bind(#[b(0)] #[serde(borrow)] Binding<'a>),
    #[n(5)] Unbind(#[b(0)] #[serde(borrow)] Binding<'a>),
    #[n(6)] SetPolicy(#[b(0)] #[serde(borrow)] Policy<'a>),
    #[n(7)] ClearPolicy { #[n(0)] kind: PolicyKind, #[b(1)] name: &'a str },
    #[n(8)] Enqueue {
        #[b(0)] #[serde(borrow)] message: Blob<'a>,
        #[n(1)] places: ShortList<Place>,
    },
    #[n(9)] Settle { #[n(0)] queue: u64, #[n(1)] lane: u8, #[n(2)] seqs: Range<u64> },
    #[n(10)] Return {
        #[n(0)] queue: u64,
        #[n(1)] lane: u8,
        #[n(2)] seq: u64,
        #[n(3)] returns: u32,
    },
    #[n(11)] PurgeAllBut { #[n(0)] queue: u64, #[n(1)] kept: Vec<(u8, u64)> },
    #[n(12)] Release { #[n(0)] queue: u64, #[n(1)] last: (u64, u64) },
    #[n(13)] Position { #[n(0)] queue: u64, #[n(1)] next_seq: u64, #[n(2)] redelivered_below: u64 },
    #[n(14)] Runs { #[n(0)] queue: u64, #[n(1)] lane: u8, #[n(2)] runs: Vec<Run> },
    #[n(15)] Resident {
        #[n(0)] queue: u64,
        #[n(1)] lane: u8,
        #[n(2)] in_tail: bool,
        #[b(3)] #[serde(borrow)] entry: Entry<'a>,
    },
    #[n(16)] Trim { #[n(0)] queue: u64, #[n(1)] below_seq: u64 },
    #[n(17)] Consumed { #[n(0)] queue: u64 },
    #[n(18)] Purge { #[n(0)] queue: u64, #[n(1)] kept_below: Vec<(u8, u64)> },
    #[n(19)] Intend {
        #[n(0)] intent: u64,
        #[n(1)] first_step: u64,
        #[b(2)] #[serde(borrow)] steps: Vec<Intention<'a>>,
    },
    #[n(20)] Advance { #[n(0)] intent: u64, #[n(1)] next_step: u64 },
    #[n(21)] Conclude { #[n(0)] intent: u64 },
    #[n(22)] Requeue {
        #[n(0)] queue: u64,
        #[n(1)] lane: u8,
        #[n(2)] seq: u64,
        #[n(3)] returns: u32,
        #[n(4)] new_seq: u64,
    },
    #[n(23)] Reject { #[n(0)] queue: u64, #[n(1)] lane: u8, #[n(2)] seq: u64 },
    #[n(24)] Bookmark { #[n(0)] proxy: u64, #[n(1)] begun: u64, #[n(2)] doubtful: u64 },
    #[n(25)] Takeover {
        #[n(0)] queue: u64,
        #[n(1)] imported_below: u64,
        #[n(2)] reserved_below: u64,
    },
    #[n(26)] Seen {
        #[n(0)] queue: u64,
        #[cbor(n(1), with = "minicbor::bytes")] id: [u8; 16],
        #[n(2)] until: u64,
    },
    /// `value` has the high half first
    #[n(27)] Mark { #[n(0)] queue: u64, #[b(1)] name: &'a str, #[n(2)] value: Option<(u64, u64)> },
    #[n(28)] Retain { #[b(0)] #[serde(borrow)] message: Blob<'a>, #[n(1)] until: u64 },
    #[n(29)] AmendQueue { #[n(0)] id: u64, #[b(1)] #[serde(borrow)] spec: Queue<'a> },
}

/// `time_after` is the time plus one, so that "never" takes one byte and not nine
#[rustfmt::skip]
#[derive(Encode, Decode, Deserialize)]
pub(crate) struct Place {
    #[n(0)] queue: u64,
    #[n(1)] lane: u8,
    #[n(2)] seq: u64,
    #[n(3)] time_after: u64,
    #[n(4)] returns: u32,
}

#[rustfmt::skip]
#[derive(Encode, Decode, Deserialize)]
pub(crate) enum Intention<'a> {
    #[n(0)] Publish { #[b(0)] #[serde(borrow)] message: Blob<'a>, #[n(1)] queues: Vec<u64> },
    #[n(1)] Settle {
        #[n(0)] queue: u64,
        #[n(1)] lane: u8,
        #[n(2)] seq: u64,
        #[n(3)] is_rejected: bool,
    },
    #[n(2)] Nothing,
}

impl<'a> From<&'a live::Record> for Record<'a> {
    #[inline]
    fn from(record: &'a live::Record) -> Self {
        use live::Record as Live;
        match *record {
            Live::DeclareExchange { ref spec, holding_queue } => Self::DeclareExchange {
                spec: Exchange::of(spec),
                holding_queue: holding_queue.map(|id| id.0),
            },
            Live::DeleteExchange { ref name } => Self::DeleteExchange { name },
            Live::DeclareQueue { id, ref spec } => {
                Self::DeclareQueue { id: id.0, spec: Queue::of(spec) }
            }
            Live::DeleteQueue { id } => Self::DeleteQueue { id: id.0 },
            Live::Bind(ref binding) => Self::Bind(Binding::of(binding)),
            Live::Unbind(ref binding) => Self::Unbind(Binding::of(binding)),
            Live::SetPolicy(ref spec) => Self::SetPolicy(Policy::of(spec)),
            Live::ClearPolicy { kind, ref name } => Self::ClearPolicy { kind: kind.into(), name },
            Live::Enqueue { ref message, ref places } => {
                let places = ShortList(places.iter().map(Place::of).collect());
                Self::Enqueue { message: Blob(message.as_bytes()), places }
            }
            Live::Settle { queue: QueueId(queue), lane, ref seqs } => {
                Self::Settle { queue, lane, seqs: seqs.clone() }
            }
            Live::Return { queue: QueueId(queue), lane, seq, returns } => {
                Self::Return { queue, lane, seq, returns }
            }
            Live::PurgeAllBut { queue: QueueId(queue), ref kept } => {
                Self::PurgeAllBut { queue, kept: kept.clone() }
            }
            Live::Release { queue: QueueId(queue), last } => Self::Release { queue, last },
            Live::Position { queue: QueueId(queue), next_seq, redelivered_below } => {
                Self::Position { queue, next_seq, redelivered_below }
            }
            Live::Runs { queue: QueueId(queue), lane, ref runs } => {
                Self::Runs { queue, lane, runs: runs.iter().map(Run::of).collect() }
            }
            Live::Resident { queue: QueueId(queue), lane, in_tail, ref entry } => {
                Self::Resident { queue, lane, in_tail, entry: Entry::of(entry) }
            }
            Live::Trim { queue: QueueId(queue), below_seq } => Self::Trim { queue, below_seq },
            Live::Consumed { queue: QueueId(queue) } => Self::Consumed { queue },
            Live::Purge { queue: QueueId(queue), ref kept_below } => {
                Self::Purge { queue, kept_below: kept_below.clone() }
            }
            Live::Intend { intent, first_step, ref steps } => Self::Intend {
                intent,
                first_step,
                steps: steps.iter().map(Intention::of).collect(),
            },
            Live::Advance { intent, next_step } => Self::Advance { intent, next_step },
            Live::Conclude { intent } => Self::Conclude { intent },
            Live::Requeue { queue: QueueId(queue), lane, seq, returns, new_seq } => {
                Self::Requeue { queue, lane, seq, returns, new_seq }
            }
            Live::Reject { queue: QueueId(queue), lane, seq } => Self::Reject { queue, lane, seq },
            Live::Bookmark { proxy: ProxyId(proxy), bookmark: Bookmark { begun, doubtful } } => {
                Self::Bookmark { proxy, begun, doubtful }
            }
            Live::Takeover { queue: QueueId(queue), takeover } => {
                let Takeover { imported_below, reserved_below } = takeover;
                Self::Takeover { queue, imported_below, reserved_below }
            }
            Live::Seen { queue: QueueId(queue), id, until } => {
                Self::Seen { queue, id: id.to_le_bytes(), until }
            }
            Live::Mark { queue: QueueId(queue), ref name, value } => {
                Self::Mark { queue, name, value: value.map(|it| ((it >> 64) as u64, it as u64)) }
            }
            Live::Retain { ref message, until } => {
                Self::Retain { message: Blob(message.as_bytes()), until }
            }
            Live::AmendQueue { id, ref spec } => {
                Self::AmendQueue { id: id.0, spec: Queue::of(spec) }
            }
        }
    }
}

impl TryFrom<Record<'_>> for live::Record {
    type Error = FormatError;

    #[inline]
    fn try_from(record: Record<'_>) -> Result<Self, FormatError> {
        Ok(match record {
            Record::DeclareExchange { spec, holding_queue } => Self::DeclareExchange {
                spec: spec.load()?,
                holding_queue: holding_queue.map(QueueId),
            },
            Record::DeleteExchange { name } => Self::DeleteExchange { name: name.into() },
            Record::DeclareQueue { id, spec } => {
                Self::DeclareQueue { id: QueueId(id), spec: spec.load()? }
            }
            Record::DeleteQueue { id } => Self::DeleteQueue { id: QueueId(id) },
            Record::Bind(binding) => Self::Bind(binding.load()?),
            Record::Unbind(binding) => Self::Unbind(binding.load()?),
            Record::SetPolicy(spec) => Self::SetPolicy(spec.load()?),
            Record::ClearPolicy { kind, name } => {
                Self::ClearPolicy { kind: kind.into(), name: name.into() }
            }
            Record::Enqueue { message, places } => {
                let places = places.0.into_iter().map(Place::load).collect();
                Self::Enqueue { message: load_message(message)?, places }
            }
            Record::Settle { queue, lane, seqs } => {
                Self::Settle { queue: QueueId(queue), lane, seqs }
            }
            Record::Return { queue, lane, seq, returns } => {
                Self::Return { queue: QueueId(queue), lane, seq, returns }
            }
            Record::PurgeAllBut { queue, kept } => {
                Self::PurgeAllBut { queue: QueueId(queue), kept }
            }
            Record::Release { queue, last } => Self::Release { queue: QueueId(queue), last },
            Record::Position { queue, next_seq, redelivered_below } => {
                Self::Position { queue: QueueId(queue), next_seq, redelivered_below }
            }
            Record::Runs { queue, lane, runs } => Self::Runs {
                queue: QueueId(queue),
                lane,
                runs: runs.into_iter().map(Run::load).collect(),
            },
            Record::Resident { queue, lane, in_tail, entry } => {
                Self::Resident { queue: QueueId(queue), lane, in_tail, entry: entry.load()? }
            }
            Record::Trim { queue, below_seq } => Self::Trim { queue: QueueId(queue), below_seq },
            Record::Consumed { queue } => Self::Consumed { queue: QueueId(queue) },
            Record::Purge { queue, kept_below } => {
                Self::Purge { queue: QueueId(queue), kept_below }
            }
            Record::Intend { intent, first_step, steps } => {
                let steps = steps.into_iter().map(Intention::load).collect::<Result<_, _>>()?;
                Self::Intend { intent, first_step, steps }
            }
            Record::Advance { intent, next_step } => Self::Advance { intent, next_step },
            Record::Conclude { intent } => Self::Conclude { intent },
            Record::Requeue { queue, lane, seq, returns, new_seq } => {
                Self::Requeue { queue: QueueId(queue), lane, seq, returns, new_seq }
            }
            Record::Reject { queue, lane, seq } => {
                Self::Reject { queue: QueueId(queue), lane, seq }
            }
            Record::Bookmark { proxy, begun, doubtful } => {
                Self::Bookmark { proxy: ProxyId(proxy), bookmark: Bookmark { begun, doubtful } }
            }
            Record::Takeover { queue, imported_below, reserved_below } => {
                let takeover = Takeover { imported_below, reserved_below };
                Self::Takeover { queue: QueueId(queue), takeover }
            }
            Record::Seen { queue, id, until } => {
                Self::Seen { queue: QueueId(queue), id: u128::from_le_bytes(id), until }
            }
            Record::Mark { queue, name, value } => {
                let value = value.map(|(high, low)| u128::from(high) << 64 | u128::from(low));
                Self::Mark { queue: QueueId(queue), name: name.into(), value }
            }
            Record::Retain { message, until } => {
                Self::Retain { message: load_message(message)?, until }
            }
            Record::AmendQueue { id, spec } => {
                Self::AmendQueue { id: QueueId(id), spec: spec.load()? }
            }
        })
    }
}

pub(crate) fn load_message(Blob(bytes): Blob<'_>) -> Result<Message, FormatError> {
    Message::from_bytes(bytes).ok_or(FormatError::Message)
}

impl Place {
    fn of(&live::Place { queue, lane, seq, time, returns }: &live::Place) -> Self {
        Self { queue: queue.0, lane, seq, time_after: time.wrapping_add(1), returns }
    }

    fn load(self) -> live::Place {
        let Self { queue, lane, seq, time_after, returns } = self;
        live::Place { queue: QueueId(queue), lane, seq, time: time_after.wrapping_sub(1), returns }
    }
}

impl<'a> Intention<'a> {
    fn of(step: &'a live::Intention) -> Self {
        match *step {
            live::Intention::Publish { ref message, ref queues } => {
                let queues = queues.iter().map(|id| id.0).collect();
                Self::Publish { message: Blob(message.as_bytes()), queues }
            }
            live::Intention::Settle { queue, lane, seq, is_rejected } => {
                Self::Settle { queue: queue.0, lane, seq, is_rejected }
            }
            live::Intention::Nothing => Self::Nothing,
        }
    }

    fn load(self) -> Result<live::Intention, FormatError> {
        Ok(match self {
            Self::Publish { message, queues } => {
                let queues = queues.into_iter().map(QueueId).collect();
                live::Intention::Publish { message: load_message(message)?, queues }
            }
            Self::Settle { queue, lane, seq, is_rejected } => {
                live::Intention::Settle { queue: QueueId(queue), lane, seq, is_rejected }
            }
            Self::Nothing => live::Intention::Nothing,
        })
    }
}
