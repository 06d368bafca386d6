//! Decides when segments that are mostly dead are copied out.

use std::sync::atomic::Ordering::SeqCst;

use arneb_core::Millis;
use arneb_store::{Segments, Sizes, StoreError};

use crate::shared::Shared;

/// A consumer that drains a backlog empties its segments by itself, so a little waste can wait
const LOOK_EVERY_MS: u64 = 1000;

pub(crate) struct Compactor {
    sizes: Sizes,
    is_running: bool,
    looked_at: Millis,
}

impl Compactor {
    pub(crate) fn new(sizes: Sizes, now: Millis) -> Self {
        Self { sizes, is_running: false, looked_at: now }
    }

    /// Copies a little if too much is wasted, and says whether it did
    pub(super) fn step(
        &mut self,
        shared: &Shared,
        segments: &mut Segments,
    ) -> Result<bool, StoreError> {
        let (live_bytes, wasted_bytes) = (segments.live_bytes(), segments.wasted_bytes());
        let wasted_bytes_max = match shared.pressure.alarms().disk {
            true => live_bytes / 7,
            false => live_bytes / 2 + self.sizes.file_bytes / 8,
        };
        if wasted_bytes <= wasted_bytes_max || shared.is_stopping.load(SeqCst) {
            (self.is_running, self.looked_at) = (false, shared.now());
            return Ok(false);
        }
        let is_due = shared.now().abs_diff(self.looked_at) >= LOOK_EVERY_MS;
        let is_urgent = wasted_bytes > wasted_bytes_max + self.sizes.checkpoint_bytes();
        if !self.is_running && !is_due && !is_urgent {
            return Ok(false);
        }
        // What has been copied out stays until the next checkpoint, which needs room too.
        let needed_bytes = segments.dead_bytes() + shared.pressure.unstored_bytes();
        let has_room = segments.dead_bytes() == 0
            || segments.free_bytes().is_ok_and(|it| it / 2 > needed_bytes);
        self.looked_at = shared.now();
        self.is_running = match has_room.then(|| segments.compact()) {
            None => false,
            Some(Ok(has_copied)) => has_copied,
            Some(Err(error)) if error.is_fatal() => return Err(error),
            Some(Err(error)) => {
                tracing::debug!("{error}");
                shared.handover.lock().needs_reserve |= error.is_disk_full();
                false
            }
        };
        Ok(self.is_running)
    }
}
