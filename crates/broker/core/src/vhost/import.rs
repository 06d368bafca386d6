//! Takes messages from another broker straight into a queue, as they were there.
//!
//! A stream's messages keep their offsets, so that a consumer can come back with the offset that it
//! had at the other broker. With 0 to 4 imported and the offsets below 9 reserved:
//!
//! | Next comes | It gets |
//! |---|---|
//! | the import of 3 | nothing: it is known |
//! | the import of 6 | 6 |
//! | a publish | 9 |
//! | the import of 7 | 10, since a stream grows only at its end |

use std::task::{Poll, ready};

use arneb_amqp::Value;
use smallvec::smallvec;

use super::Vhost;
use super::work::work_of_bytes;
use crate::arguments::Overflow;
use crate::queue::{Queue, QueueKey};
use crate::{Entry, Message, Place, QueueType, Record, Refusal};

/// Leaves a stream room to grow within the signed number that clients are told
const OFFSET_MAX: u64 = 1 << 62;

/// What a stream knows of the offsets of the stream that it takes over from
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Takeover {
    /// What the other stream has below this offset has been imported
    pub imported_below: u64,
    /// No publish gets an offset below this
    pub reserved_below: u64,
}

/// Messages for one queue
#[derive(Clone, Debug, Default)]
pub struct Import {
    /// Its name
    pub queue: Box<str>,
    /// From [`Message::imported`], in order
    pub messages: Vec<Message>,
    /// For a stream: the new [`Takeover::reserved_below`]
    pub reserve_below: Option<u64>,
    /// Whether a queue that refuses publishes at its limit is to take these past it
    pub overfills: bool,
}

/// What came of an [`Import`]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Imported {
    /// How many of the messages, from the first on, the queue has. It was too full for the next
    pub count: u64,
    /// How many more its length limit allows, if it has one
    pub room: Option<u64>,
    /// How many more bytes of bodies it takes before it would drop a message, if it ever would
    pub room_bytes: Option<u64>,
    /// As in [`Takeover`]
    pub imported_below: u64,
    /// One more than the offset of a stream's last message
    pub next_offset: u64,
}

impl Vhost {
    /// Adds messages to a queue without routing them, and counts them in `done_count`. Resumable
    ///
    /// It stops at the first that the queue would refuse, or for which it would drop another.
    pub fn import(
        &mut self,
        import: &Import,
        done_count: &mut u64,
    ) -> Poll<Result<Imported, Refusal>> {
        let key = self.usable_queue(None, &import.queue)?;
        let queue = &mut self.queues[key];
        queue.used_at = self.now;
        let (id, before) = (queue.id, queue.takeover);
        if let Some(below) = import.reserve_below.filter(|_| queue.kind == QueueType::Stream) {
            queue.takeover.reserved_below = below.min(OFFSET_MAX);
        }
        let progress = self.import_messages(key, import, done_count);
        let queue = &self.queues[key];
        let takeover = queue.takeover;
        let imported = Imported {
            count: *done_count,
            room: queue.room(),
            room_bytes: queue.room_bytes(),
            imported_below: takeover.imported_below,
            next_offset: queue.next_seq,
        };
        self.journal(takeover != before, || Record::Takeover { queue: id, takeover });
        self.do_chores();
        progress.map(|()| Ok(imported))
    }

    /// Leaves chores
    fn import_messages(
        &mut self,
        key: QueueKey,
        import: &Import,
        done_count: &mut u64,
    ) -> Poll<()> {
        for message in &import.messages[*done_count as usize..] {
            ready!(self.poll_work());
            if self.queues[key].is_too_full_for(message, import.overfills) {
                break;
            }
            self.import_message(key, message);
            self.spend_work(1 + work_of_bytes(message.size()));
            *done_count += 1;
        }
        Poll::Ready(())
    }

    /// Leaves chores
    fn import_message(&mut self, key: QueueKey, message: &Message) {
        let queue = &mut self.queues[key];
        let number = |header| {
            let number = message.headers().get(header).and_then(Value::as_integer)?;
            u64::try_from(number).ok()
        };
        let (mut seq, mut returns) = (queue.next_seq, 0);
        match queue.kind {
            QueueType::Stream => {
                let known_below = queue.takeover.imported_below;
                let offset = number("x-stream-offset").unwrap_or(known_below).min(OFFSET_MAX);
                if offset < known_below {
                    return;
                }
                (queue.takeover.imported_below, seq) = (offset + 1, seq.max(offset));
                if self.unjournalled_streams.last() != Some(&key) {
                    self.unjournalled_streams.push(key);
                }
            }
            QueueType::Quorum if message.may_be_repeat() => {
                returns = number("x-delivery-count").map_or(0, |it| it.min(u16::MAX.into()) as u32);
            }
            QueueType::Quorum | QueueType::Classic => {}
        }
        let (place, durable) = queue.admit_as(seq, message, self.now);
        let mut entry = Entry::at(&place, durable, message.clone());
        (entry.returns, entry.redelivered) = (returns, returns > 0);
        queue.arrival = Some(seq);
        queue.backlog.push(place.lane, entry, &mut self.effects);
        let places = smallvec![Place { returns, ..place }];
        self.journal(durable, || Record::Enqueue { message: message.clone(), places });
        self.serve(key);
    }
}

impl Queue {
    fn is_too_full_for(&self, message: &Message, overfills: bool) -> bool {
        match self.settings.overflow {
            Overflow::DropHead => self.lacks_room_for(message),
            Overflow::Reject | Overflow::RejectAndDeadLetter => !overfills && self.refuses(message),
        }
    }

    fn room_bytes(&self) -> Option<u64> {
        let drops = self.kind != QueueType::Stream && self.settings.overflow == Overflow::DropHead;
        let max = self.settings.bytes_max.filter(|_| drops)?;
        Some(max.saturating_sub(self.backlog.ready.bytes))
    }

    fn room(&self) -> Option<u64> {
        let ready = self.backlog.ready;
        // A quorum queue refuses only once it is over its limit.
        let overshoot =
            self.kind == QueueType::Quorum && self.settings.overflow == Overflow::Reject;
        let left = |max: u64, used| max.saturating_add(overshoot.into()).saturating_sub(used);
        let has_no_bytes_left =
            self.settings.bytes_max.is_some_and(|it| left(it, ready.bytes) == 0);
        match self.kind {
            QueueType::Stream => None,
            _ if self.is_refusing || has_no_bytes_left => Some(0),
            _ => self.settings.length_max.map(|max| left(max, ready.count)),
        }
    }
}
