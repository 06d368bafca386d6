//! Reads a queue's messages without taking them.

use std::ops::Range;
use std::sync::Arc;

use arneb_core::{Entry, Refusal, Stretch};
use arneb_store::Segments;

use crate::storage::read_run;
use crate::{Broker, Host};

impl Broker {
    /// A peek stops once its messages are this large together
    pub const PEEK_BYTES_MAX: u64 = 64 << 20;

    /// Reads the ready messages at the positions `wanted` of a queue, and changes nothing
    pub async fn peek(
        &self,
        host: &Arc<Host>,
        queue: &str,
        wanted: Range<u64>,
    ) -> Result<Vec<Entry>, Refusal> {
        let count_max = wanted.end.saturating_sub(wanted.start);
        let (sender, receiver) = tokio::sync::oneshot::channel();
        {
            let turn = host.turn();
            let stretches = turn.peek(queue, wanted)?;
            // Queued under the lock, so that it runs before any of these segments is discarded.
            let read =
                move |segments: &mut _| _ = sender.send(read(stretches, count_max, segments));
            self.shared().jobs.call(read);
        }
        self.shared().bells.segments.ring();
        Ok(receiver.await.unwrap_or_default())
    }
}

/// Stops early at a segment that the disk does not give
fn read(stretches: Vec<Stretch>, count_max: u64, segments: &mut Segments) -> Vec<Entry> {
    let (mut entries, mut bytes) = (Vec::new(), 0);
    let mut keep = |entry: Entry| {
        let has_room = (entries.len() as u64) < count_max && bytes < Broker::PEEK_BYTES_MAX;
        bytes += entry.memory_bytes();
        entries.extend(has_room.then_some(entry));
        has_room
    };
    _ = stretches.into_iter().all(|stretch| match stretch {
        Stretch::Resident(entry) => keep(entry),
        Stretch::Stored { run, mut skip_count } => {
            let skip_or_keep = |entry| match skip_count {
                0 => keep(entry),
                _ => {
                    skip_count -= 1;
                    true
                }
            };
            read_run(segments, &run, skip_or_keep).is_ok_and(|read| read.is_whole)
        }
    });
    entries
}
