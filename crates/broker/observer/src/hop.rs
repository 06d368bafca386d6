//! One call, cast or fanout: what was seen of it, and the verdict that follows from that.

use std::sync::Arc;

use arneb_core::{Line, Party, Reason, Spot};

use crate::methods::RowKey;
use crate::{Kind, Micros, NEVER, Verdict, VhostId};

/// The names and ids that a hop keeps
#[derive(Clone, Copy)]
pub(crate) enum Name {
    MsgId,
    RequestId,
    GlobalRequestId,
    ReplyQueue,
    Exchange,
    RoutingKey,
    Queue,
    Topic,
    Method,
}

/// Each [`Name`], in one allocation
pub(crate) struct Names {
    text: Box<str>,
    ends: [u16; 9],
}

impl Names {
    /// In the order of [`Name`]. None is longer than a routing key whose every byte was replaced
    pub(crate) fn new(names: [&str; 9]) -> Self {
        let mut end = 0;
        let ends = names.map(|name| {
            end += name.len() as u16;
            end
        });
        Self { text: names.concat().into(), ends }
    }

    pub(crate) fn len(&self) -> usize {
        self.text.len()
    }
}

pub(crate) struct Hop {
    /// Counts the hops, since all of one turn have the same time
    pub(crate) number: u64,
    pub(crate) vhost_id: VhostId,
    pub(crate) kind: Kind,
    pub(crate) names: Names,
    pub(crate) row: RowKey,
    pub(crate) sent_at: Micros,
    /// A cluster's earlier leader may have delivered it, and seen its reply
    pub(crate) may_be_repeat: bool,
    pub(crate) sender: Arc<Party>,
    pub(crate) queue_count: usize,
    /// Where it waits or is held; for a fanout, see `fanout`
    pub(crate) spot: Option<Spot>,
    /// The messages that it found ahead of it
    pub(crate) ahead_count: u64,
    /// Its queue when that was last seen, and when that was
    pub(crate) line: (Micros, Line),
    /// The latest delivery before the deadline; of a fanout, the first
    pub(crate) delivery: Option<Delivery>,
    pub(crate) dropped: Option<(Micros, Dropped)>,
    pub(crate) call: Option<Call>,
    pub(crate) fanout: Option<Box<Fanout>>,
}

pub(crate) struct Delivery {
    pub(crate) at: Micros,
    pub(crate) to: Arc<Party>,
    /// Counts this one too
    pub(crate) count: u32,
    pub(crate) acked_at: Option<Micros>,
    pub(crate) returned_at: Option<Micros>,
}

/// Why a queue let go of a request that no server had accepted
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dropped {
    /// It was too full to take it
    Refused,
    /// It was purged or deleted
    Cleared,
    Died(Reason),
}

/// The first few copies of a fanout
#[derive(Default)]
pub(crate) struct Fanout {
    pub(crate) spots: Vec<Spot>,
    pub(crate) receivers: Vec<Arc<Party>>,
}

#[derive(Default)]
pub(crate) struct Call {
    pub(crate) timeout: Option<Micros>,
    pub(crate) monitor: Option<Micros>,
    /// The latest keep-alive that came in time
    pub(crate) heard_at: Option<Micros>,
    /// Whether the caller still waits
    pub(crate) is_open: bool,
    /// Whether it counts among the calls that its server has accepted and not answered
    pub(crate) is_running: bool,
    /// The others of those, when it was accepted and again at its deadline
    pub(crate) others_count: u32,
    /// Whether its server tried meanwhile to answer another call whose reply queue was missing
    pub(crate) was_held_up_by_replies: bool,
    /// Its verdict was reached with no gap, and no later event could change it
    pub(crate) is_certain: bool,
    /// A message that could not be read went to its reply queue while a server had it
    pub(crate) may_be_answered: bool,
    pub(crate) reply: Option<Reply>,
}

pub(crate) struct Reply {
    /// The first attempt; a server tries again while the reply queue is missing
    pub(crate) sent_at: Micros,
    pub(crate) failure: Option<Box<str>>,
    pub(crate) spot: Option<Spot>,
    pub(crate) fate: Fate,
}

pub(crate) enum Fate {
    Unroutable,
    Queued { consumer_count: u32 },
    Taken { at: Micros, by: Arc<Party>, is_caller: bool, acked_at: Option<Micros> },
}

impl Hop {
    pub(crate) fn name(&self, name: Name) -> &str {
        let (Names { text, ends }, index) = (&self.names, name as usize);
        let start = index.checked_sub(1).map_or(0, |before| ends[before]);
        &text[start.into()..ends[index].into()]
    }

    pub(crate) fn reply(&self) -> Option<&Reply> {
        self.call.as_ref()?.reply.as_ref()
    }

    /// When the caller gives up: at its timeout, or after the silence that its monitor allows
    pub(crate) fn deadline(&self) -> Micros {
        let Some(call) = &self.call else { return NEVER };
        let after =
            |start: Micros, span: Option<Micros>| start.saturating_add(span.unwrap_or(NEVER));
        after(self.sent_at, call.timeout)
            .min(after(call.heard_at.unwrap_or(self.sent_at), call.monitor))
    }

    /// The verdict on a call, if nothing was missed. `server_left_at` is about its latest delivery
    pub(crate) fn verdict(&self, now: Micros, server_left_at: Option<Micros>) -> Verdict {
        let deadline = self.deadline();
        let unless_pending = |verdict| if now <= deadline { Verdict::Pending } else { verdict };
        // A late reply is the cause only if it is from the server that had the call at the deadline.
        let was_held_until =
            |at| self.delivery.as_ref().is_some_and(|it| it.returned_at.is_none_or(|end| end > at));
        if let Some(reply) = self.reply()
            && (reply.sent_at <= deadline || was_held_until(reply.sent_at))
        {
            return match reply.fate {
                _ if reply.sent_at > deadline => Verdict::LateReply,
                // A caller that is frozen or cut off is sent its reply too, but acknowledges nothing.
                Fate::Taken { is_caller: true, acked_at, .. }
                    if acked_at.unwrap_or(now) <= deadline =>
                {
                    Verdict::Answered
                }
                Fate::Taken { is_caller: false, at, .. } if at <= deadline => {
                    Verdict::ReplyMisdelivered
                }
                Fate::Queued { consumer_count: 1.. } => unless_pending(Verdict::ReplyUnroutable),
                _ => Verdict::ReplyUnroutable,
            };
        }
        match (&self.delivery, self.dropped) {
            _ if self.queue_count == 0 => Verdict::Unroutable,
            (Some(Delivery { acked_at: Some(_), .. }), _) => match server_left_at {
                Some(at) if at <= deadline => Verdict::ServerGone,
                _ => unless_pending(Verdict::NoReply),
            },
            (_, Some((_, Dropped::Died(Reason::Rejected | Reason::DeliveryLimit)))) => {
                Verdict::NotAcked
            }
            // What counts is where it was as its time ran out.
            (Some(held), _) if held.returned_at.is_none_or(|at| at > deadline) => {
                unless_pending(Verdict::NotAcked)
            }
            (_, Some(_)) => Verdict::ExpiredInQueue,
            (_, None) => unless_pending(Verdict::ExpiredInQueue),
        }
    }

    /// Whether it is a call that went wrong, or whose method raised an exception
    pub(crate) fn has_failed(&self, now: Micros) -> bool {
        self.call.is_some()
            && (self.reply().is_some_and(|reply| reply.failure.is_some())
                || !matches!(self.verdict(now, None), Verdict::Answered | Verdict::Pending))
    }

    /// Every place in a queue by which it is known
    pub(crate) fn spots(&self) -> impl Iterator<Item = Spot> {
        let copies = self.fanout.iter().flat_map(|fanout| fanout.spots.iter().copied());
        self.spot.into_iter().chain(self.reply().and_then(|reply| reply.spot)).chain(copies)
    }
}

/// Whether a reply that went to `taker` reached the process that called
///
/// A process sends and listens on different connections, so they are matched by name. Containers
/// on two hosts can have the same pid, but one host can also have two addresses, so an address
/// counts only if the queue has several consumers.
pub(crate) fn is_same_process(caller: &Party, taker: &Party, consumer_count: u32) -> bool {
    let vhost_id = |party: &Party| party.address.map(|address| address.ip());
    match (caller.pid, taker.pid) {
        (None, None) => true,
        (ours, theirs) => {
            (ours, &caller.program) == (theirs, &taker.program)
                && (consumer_count <= 1 || vhost_id(caller) == vhost_id(taker))
        }
    }
}
