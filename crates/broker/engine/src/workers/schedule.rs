//! When a checkpoint is taken.

use arneb_core::Millis;
use arneb_store::Sizes;

use super::snapshots::CheckpointJob;

/// What speaks for a checkpoint, now
pub(super) struct Occasion {
    pub(super) now: Millis,
    pub(super) owed_bytes: u64,
    pub(super) dead_bytes: u64,
    pub(super) is_asked_for: bool,
    pub(super) has_clock_stepped: bool,
    pub(super) is_disk_short: bool,
    pub(super) is_stalled: bool,
}

pub(crate) struct Schedule {
    sizes: Sizes,
    /// Of the last durable checkpoint
    owed_bytes: u64,
    manifest_bytes: u64,
    tried_at: Millis,
    /// The log's count of owed bytes when last seen, and since when it has stood there
    seen: (u64, Millis),
    /// After a crash, which leaves a journal file behind, or to rewrite an older format
    is_first_due: bool,
}

impl Schedule {
    /// Space is given back after this long a lull, and a failure is tried again after this long
    const PAUSE_MS: u64 = 1000;
    const DEAD_SPACE_MS: u64 = 10_000;

    pub(crate) fn new(sizes: Sizes, now: Millis, is_first_due: bool) -> Self {
        Self {
            sizes,
            owed_bytes: 0,
            manifest_bytes: 0,
            tried_at: now,
            seen: (0, now),
            is_first_due,
        }
    }

    pub(super) fn is_due(&mut self, occasion: &Occasion) -> bool {
        let Occasion {
            now, owed_bytes, dead_bytes, is_asked_for, is_disk_short, is_stalled, ..
        } = *occasion;
        if owed_bytes != self.seen.0 {
            self.seen = (owed_bytes, now);
        }
        let (since_try_ms, quiet_ms) = (now.abs_diff(self.tried_at), now.abs_diff(self.seen.1));
        let new_bytes = owed_bytes - self.owed_bytes;
        // A large manifest is written less often, so that checkpoints cost a bounded share.
        let is_large =
            new_bytes.max(dead_bytes) >= self.sizes.checkpoint_bytes().max(2 * self.manifest_bytes);
        if (is_large || is_asked_for) && !is_stalled {
            return true;
        }
        let frees_something = dead_bytes > 0 || new_bytes > 0;
        let frees_much = dead_bytes > 0
            || new_bytes > 0 && new_bytes + self.manifest_bytes >= self.sizes.file_bytes / 8;
        // Blocked publishers write nothing that would bring a checkpoint about.
        let is_wanted = self.is_first_due
            || occasion.has_clock_stepped
            || is_stalled
            || is_disk_short && frees_something
            || quiet_ms >= Self::PAUSE_MS && frees_much
            || since_try_ms >= Self::DEAD_SPACE_MS && dead_bytes > 0;
        let pause_ms = Self::PAUSE_MS * (self.manifest_bytes / self.sizes.file_bytes).max(1);
        is_wanted && since_try_ms >= if is_disk_short { Self::PAUSE_MS } else { pause_ms }
    }

    pub(super) fn handle_try(&mut self, now: Millis) {
        self.tried_at = now;
    }

    pub(super) fn handle_success(&mut self, job: &CheckpointJob) {
        (self.owed_bytes, self.manifest_bytes, self.is_first_due) =
            (job.owed_bytes, job.manifest_bytes, false);
    }
}
