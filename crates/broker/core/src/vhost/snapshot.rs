//! All that is durable in a vhost at one moment, copied over as many turns as it takes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::task::{Poll, ready};

use foldhash::{HashMap, HashSet};
use imbl::OrdMap;

use super::{Bookmarks, EVENT_EXCHANGE, SeenIds, Vhost};
use crate::backlog::BacklogImage;
use crate::channel::Channel;
use crate::death::Reason;
use crate::entry::Presence;
use crate::exchange::{Exchange, ExchangeKey, Route};
use crate::held_letters::HeldLetter;
use crate::queue::{Queue, QueueKey};
use crate::record::QueueId;
use crate::table::Imaged;
use crate::transaction::Intent;
use crate::unacked::{Unacked, UnackedList};
use crate::{
    Binding, ChannelKey, DiskJob, Entry, ExchangeSpec, PolicySpec, QueueSpec, QueueType, Record,
    Spools, Takeover,
};

/// All that was durable in a vhost at one moment. It shares the messages, so it takes little memory
#[derive(Default)]
pub struct Snapshot {
    policies: Vec<Arc<PolicySpec>>,
    intents: BTreeMap<u64, Intent>,
    bookmarks: Bookmarks,
    seen: SeenIds,
    retained: super::retained::Retained,
    taken_at: crate::Millis,
    exchanges: Vec<(ExchangeKey, ExchangeImage)>,
    queues: Vec<(QueueKey, QueueImage)>,
    channels: Vec<(ChannelKey, UnackedList)>,
}

pub(crate) struct ExchangeImage {
    spec: Arc<ExchangeSpec>,
    holding_queue: Option<QueueKey>,
    outgoing: OrdMap<Arc<Binding>, Route>,
}

pub(crate) struct QueueImage {
    id: QueueId,
    /// `None` for the hidden queue of a delayed exchange, which that exchange's record declares
    spec: Option<Arc<QueueSpec>>,
    kind: QueueType,
    next_seq: u64,
    redelivered_below: u64,
    takeover: Takeover,
    marks: OrdMap<Arc<str>, u128>,
    lives_for_consumers: bool,
    backlog: BacklogImage,
    held_letters: Vec<HeldLetter>,
    retries: Vec<(u8, Entry)>,
    /// As in a queue that is being replayed
    rejected: Vec<(u8, u64)>,
}

impl Imaged for Exchange {
    type Image = ExchangeImage;

    fn image(&mut self) -> Option<ExchangeImage> {
        self.is_kept.then(|| ExchangeImage {
            spec: self.spec.clone(),
            holding_queue: self.holding_queue,
            outgoing: self.outgoing.clone(),
        })
    }
}

impl Imaged for Queue {
    type Image = QueueImage;

    fn image(&mut self) -> Option<QueueImage> {
        self.is_kept.then(|| QueueImage {
            id: self.id,
            spec: self.holds_for.is_none().then(|| self.spec.clone()),
            kind: self.kind,
            next_seq: self.next_seq,
            redelivered_below: self.redelivered_below,
            takeover: self.takeover,
            marks: self.marks.clone(),
            lives_for_consumers: self.lives_for_consumers,
            backlog: self.backlog.image(),
            held_letters: self.held_letters.iter().cloned().collect(),
            retries: self.retries.iter().cloned().collect(),
            rejected: self.rejected.iter().copied().collect(),
        })
    }

    fn image_len(&self) -> usize {
        let out_count = self.held_letters.iter().len() + self.retries.len();
        if self.is_kept { self.backlog.image_len() + out_count } else { 0 }
    }
}

impl Imaged for Channel {
    type Image = UnackedList;

    fn image(&mut self) -> Option<UnackedList> {
        (self.unacked.len() > 0).then(|| self.unacked.share())
    }
}

impl Vhost {
    /// Begins a snapshot of the state as it is now. Call it before any request of this turn
    pub fn begin_snapshot(&mut self) {
        self.exchanges.begin_snapshot();
        self.queues.begin_snapshot();
        self.channels.begin_snapshot();
        self.bookmarks.expire(self.now);
        self.early_replies.expire(self.now);
        let (policies, intents, bookmarks) =
            (self.policies(), self.intents.clone(), self.bookmarks.clone());
        self.expire_retained();
        let (seen, retained, taken_at) = (self.seen.clone(), self.retained.clone(), self.now);
        self.snapshot = Some(Snapshot {
            policies,
            intents,
            bookmarks,
            seen,
            retained,
            taken_at,
            ..Snapshot::default()
        });
    }

    /// Completes the snapshot that was begun. Resumable, and other requests may come in between
    pub fn poll_snapshot(&mut self) -> Poll<Snapshot> {
        ready!(self.exchanges.poll_snapshot(&mut self.work_left));
        ready!(self.queues.poll_snapshot(&mut self.work_left));
        ready!(self.channels.poll_snapshot(&mut self.work_left));
        Poll::Ready(Snapshot {
            exchanges: self.exchanges.take_images(),
            queues: self.queues.take_images(),
            channels: self.channels.take_images(),
            ..self.snapshot.take().expect("a snapshot has been begun")
        })
    }
}

impl Snapshot {
    /// Adds the jobs that write each shared message once, so that the records can refer to it
    ///
    /// Returns ranges that cover all spools to which they then refer. Keep this snapshot until those
    /// are safe, since it is what holds the messages.
    pub fn store_shared(&self, spools: &mut Spools, jobs: &mut Vec<DiskJob>) -> Vec<Range<u64>> {
        let in_queues = (self.queues.iter())
            .flat_map(|(_, queue)| queue.backlog.entries().chain(queue.waiting().map(|it| it.1)));
        let mut referred = BTreeSet::new();
        for entry in in_queues.chain(self.unacked().map(|(_, unacked)| &unacked.entry)) {
            if let Some(stub) = entry.referred_stub().filter(|_| entry.durable) {
                spools.store_shared(entry, jobs);
                referred.extend(stub.span().map(|span| span.spool));
            }
        }
        let of_runs = self.queues.iter().flat_map(|(_, queue)| queue.backlog.spools());
        referred.into_iter().map(|spool| spool..spool + 1).chain(of_runs).collect()
    }

    fn queues_by_key(&self) -> HashMap<QueueKey, &QueueImage> {
        self.queues.iter().map(|(key, queue)| (*key, queue)).collect()
    }

    /// The deliveries that a restart would put back
    fn unacked(&self) -> impl Iterator<Item = (&QueueImage, &Unacked)> {
        let queues = self.queues_by_key();
        let unacked = self.channels.iter().flat_map(|(_, list)| list.iter_from(0));
        let unacked = unacked.filter_map(move |it| Some((*queues.get(&it.queue)?, it)));
        unacked.filter(|(queue, _)| queue.kind != QueueType::Stream)
    }

    /// The records that bring the state back, if they are replayed in order
    ///
    /// # Panics
    /// Unless [`Self::store_shared`] has come first.
    pub fn records(&self) -> impl Iterator<Item = Record> {
        let holding_queues = self.queues_by_key();
        let is_declared = |it: &ExchangeSpec| !it.is_built_in() || &*it.name == EVENT_EXCHANGE;
        let declared = self.exchanges.iter().filter(move |(_, it)| is_declared(&it.spec));
        let ids = HashSet::from_iter(self.queues.iter().map(|(_, queue)| queue.id));
        let exchanges = declared.map(move |(_, exchange)| Record::DeclareExchange {
            spec: exchange.spec.clone(),
            holding_queue: exchange.holding_queue.map(|key| holding_queues[&key].id),
        });
        let unacked = self.unacked().filter_map(|(queue, it)| queue.taken_out(it.lane, &it.entry));
        let routes = self.exchanges.iter().flat_map(|(_, exchange)| &exchange.outgoing);
        let bindings =
            routes.filter(|(_, route)| route.is_kept).map(|(it, _)| Record::Bind(it.clone()));
        (self.policies.iter().cloned().map(Record::SetPolicy))
            .chain(exchanges)
            .chain(self.queues.iter().flat_map(|(_, queue)| queue.records()))
            .chain(unacked)
            .chain(bindings)
            .chain(self.intents.iter().flat_map(|(&id, intent)| intent_records(id, intent)))
            .chain(self.bookmarks.records())
            .chain(self.retained.records(self.taken_at))
            .chain(self.seen.records(move |queue| ids.contains(&queue)))
    }
}

impl QueueImage {
    fn records(&self) -> impl Iterator<Item = Record> {
        let Self { id, next_seq, redelivered_below, takeover, .. } = *self;
        let header = [
            self.spec.clone().map(|spec| Record::DeclareQueue { id, spec }),
            (next_seq > 0).then_some(Record::Position { queue: id, next_seq, redelivered_below }),
            (takeover != Takeover::default()).then_some(Record::Takeover { queue: id, takeover }),
            self.lives_for_consumers.then_some(Record::Consumed { queue: id }),
        ];
        let held = self.waiting().filter_map(|(lane, entry)| self.taken_out(lane, entry));
        let rejected = self.held_letters.iter().filter(|it| it.reason == Reason::Rejected);
        let rejected =
            rejected.filter(|it| it.entry.durable && it.entry.presence() != Presence::Lost);
        let rejected =
            rejected.map(|it| (it.lane, it.entry.seq)).chain(self.rejected.iter().copied());
        let mark = move |(name, &value): (&Arc<str>, _)| Record::Mark {
            queue: id,
            name: name.clone(),
            value: Some(value),
        };
        (header.into_iter().flatten())
            .chain(self.marks.iter().map(mark))
            .chain(self.backlog.records(id))
            .chain(held)
            .chain(rejected.map(move |(lane, seq)| Record::Reject { queue: id, lane, seq }))
    }

    /// The held letters and the retries, with their lanes
    fn waiting(&self) -> impl Iterator<Item = (u8, &Entry)> {
        let letters = self.held_letters.iter().map(|letter| (letter.lane, &letter.entry));
        letters.chain(self.retries.iter().map(|(lane, entry)| (*lane, entry)))
    }

    /// An entry that is out of its queue, and goes back to its place if the broker restarts
    fn taken_out(&self, lane: u8, entry: &Entry) -> Option<Record> {
        Some(Record::Resident { queue: self.id, lane, in_tail: false, entry: entry.stored()? })
    }
}

/// Leaves out the steps that are carried out, since their messages are no longer in their queues
fn intent_records(intent: u64, of: &Intent) -> impl Iterator<Item = Record> {
    let chunks = of.chunks.iter().map(move |(first, steps)| {
        let first_step = of.next_step.unwrap_or(0).max(*first);
        Record::Intend { intent, first_step, steps: steps[(first_step - first) as usize..].into() }
    });
    chunks.chain(of.next_step.map(|next_step| Record::Advance { intent, next_step }))
}
