//! Reads a queue's messages without taking them.

use std::ops::Range;

use arneb_auth::Right;
use arneb_core::{BacklogImage, Entry, Message, Stretch};
use arneb_store::StoreError;

use super::{Failure, Visit};
use crate::Engine;
use crate::workers::Reader;

/// A message that is still in its queue
#[derive(Clone, Debug)]
pub struct Peeked {
    /// The message
    pub message: Message,
    /// Whether it is known to have been delivered before
    pub redelivered: bool,
    /// How often a consumer has given it back; counted in quorum queues only
    pub returns: u32,
}

impl Visit {
    /// A peek stops once its messages are this large together
    pub const PEEK_BYTES_MAX: u64 = 64 << 20;

    /// Reads the ready messages at the positions `wanted` of a queue, and changes nothing
    ///
    /// Those in damaged bytes of a segment are left out, as a consumer would not get them either.
    pub async fn peek(&mut self, queue: &str, wanted: Range<u64>) -> Result<Vec<Peeked>, Failure> {
        self.check(|grants| grants.check_queue(Right::Read, queue)).await?;
        let (shared, (sender, receiver)) =
            (self.client.engine.shared(), tokio::sync::oneshot::channel());
        {
            let turn = self.client.vhost.turn("a peek");
            let image = turn.peek(queue)?;
            // Queued under the lock, so that it runs before any of these runs is discarded.
            shared.jobs.call(move |reader| _ = sender.send(read(&image, wanted, reader)));
        }
        shared.bells.segments.ring();
        let read = receiver.await.map_err(|_| Failure::Forced(Engine::STOPPING.into()))?;
        read.map_err(|error| Failure::Unreadable(error.to_string().into()))
    }
}

fn read(
    image: &BacklogImage,
    wanted: Range<u64>,
    reader: &mut Reader<'_>,
) -> Result<Vec<Peeked>, StoreError> {
    let (count_max, mut peeked, mut bytes) =
        (wanted.end.saturating_sub(wanted.start), Vec::new(), 0);
    let mut keep = |reader: &mut Reader<'_>, entry: &Entry| {
        let has_room = (peeked.len() as u64) < count_max && bytes < Visit::PEEK_BYTES_MAX;
        if has_room && let (Some(message), _) = reader.message_of(entry)? {
            bytes += (size_of::<Peeked>() + message.size()) as u64;
            peeked.push(Peeked { message, redelivered: entry.redelivered, returns: entry.returns });
        }
        Ok(has_room)
    };
    for stretch in image.stretches(wanted) {
        let has_room = match stretch {
            Stretch::Resident(entry) => keep(reader, entry)?,
            Stretch::Stored { run, mut skip_count } => {
                let read =
                    reader.read_run(run, |reader, entry| match skip_count.checked_sub(1) {
                        Some(left_count) => {
                            skip_count = left_count;
                            Ok(true)
                        }
                        None => keep(reader, &entry),
                    })?;
                read.is_whole
            }
        };
        if !has_room {
            break;
        }
    }
    Ok(peeked)
}
