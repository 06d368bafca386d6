//! Reads a queue's messages without taking them.

use std::ops::Range;

use arneb_auth::Right;
use arneb_core::{BacklogImage, Entry, Stretch};
use arneb_store::{Segments, StoreError};

use super::{Failure, Visit};
use crate::Engine;
use crate::workers::read_run;

impl Visit {
    /// A peek stops once its messages are this large together
    pub const PEEK_BYTES_MAX: u64 = 64 << 20;

    /// Reads the ready messages at the positions `wanted` of a queue, and changes nothing
    ///
    /// Those in damaged bytes of a segment are left out, as a consumer would not get them either.
    pub async fn peek(&mut self, queue: &str, wanted: Range<u64>) -> Result<Vec<Entry>, Failure> {
        self.grants().map_or(Ok(()), |grants| grants.check_queue(Right::Read, queue))?;
        let (shared, (sender, receiver)) =
            (self.client.engine.shared(), tokio::sync::oneshot::channel());
        {
            let turn = self.client.vhost.turn("a peek");
            let image = turn.peek(queue)?;
            // Queued under the lock, so that it runs before any of these segments is discarded.
            shared.jobs.call(move |segments| _ = sender.send(read(&image, wanted, segments)));
        }
        shared.bells.segments.ring();
        let read = receiver.await.map_err(|_| Failure::Forced(Engine::STOPPING.into()))?;
        read.map_err(|error| Failure::Unreadable(error.to_string().into()))
    }
}

fn read(
    image: &BacklogImage,
    wanted: Range<u64>,
    segments: &mut Segments,
) -> Result<Vec<Entry>, StoreError> {
    let (count_max, mut entries, mut bytes) =
        (wanted.end.saturating_sub(wanted.start), Vec::new(), 0);
    let mut keep = |entry: Entry| {
        let has_room = (entries.len() as u64) < count_max && bytes < Visit::PEEK_BYTES_MAX;
        bytes += entry.memory_bytes();
        entries.extend(has_room.then_some(entry));
        has_room
    };
    for stretch in image.stretches(wanted) {
        let has_room = match stretch {
            Stretch::Resident(entry) => keep(entry.clone()),
            Stretch::Stored { run, mut skip_count } => {
                let skip_or_keep = |entry| match skip_count.checked_sub(1) {
                    Some(left_count) => {
                        skip_count = left_count;
                        true
                    }
                    None => keep(entry),
                };
                read_run(segments, run, skip_or_keep)?.is_whole
            }
        };
        if !has_room {
            break;
        }
    }
    Ok(entries)
}
