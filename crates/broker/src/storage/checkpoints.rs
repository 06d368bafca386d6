//! When a checkpoint is taken, and how it passes between the two workers that make it.

use std::sync::Arc;

use arneb_core::{Millis, Record};
use arneb_store::{Checkpoint, Sizes};

use crate::Edit;
use crate::replica::Standing;

/// The whole durable state at one journal index
pub(crate) struct CheckpointJob {
    pub(super) checkpoint: Checkpoint,
    /// Only in a cluster, where it is written once its last change is committed
    pub(super) standing: Option<Standing>,
    pub(super) directory: Vec<Edit>,
    pub(super) vhosts: Vec<(Arc<str>, Vec<Record>)>,
    /// The log's count of owed bytes at that index
    pub(super) owed_bytes: u64,
    /// Set once it is written
    pub(super) manifest_bytes: u64,
}

/// The segment worker takes the snapshot, and the keeper writes it
#[derive(Default)]
pub(crate) struct Handover {
    pub(super) to_write: Option<CheckpointJob>,
    /// `Some(None)` if it could not be written
    pub(super) written: Option<Option<CheckpointJob>>,
    /// A snapshot could not be taken for want of space
    pub(super) needs_reserve: bool,
}

/// What speaks for a checkpoint, now
pub(super) struct Occasion {
    pub(super) now: Millis,
    pub(super) owed_bytes: u64,
    pub(super) dead_bytes: u64,
    pub(super) is_asked_for: bool,
    pub(super) is_disk_short: bool,
    pub(super) is_stalled: bool,
}

pub(super) struct Schedule {
    sizes: Sizes,
    /// Of the last durable checkpoint
    owed_bytes: u64,
    manifest_bytes: u64,
    tried_at: Millis,
    /// The log's count of owed bytes when last seen, and since when it has stood there
    seen: (u64, Millis),
    /// A crash leaves a journal file behind even if nothing was written to it
    is_first_due: bool,
}

impl Schedule {
    /// Space is given back after this long a lull, and a failure is tried again after this long
    const PAUSE_MS: u64 = 1000;
    const DEAD_SPACE_MS: u64 = 10_000;

    pub(super) fn new(sizes: Sizes, now: Millis, is_first_due: bool) -> Self {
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
        let Occasion { now, owed_bytes, dead_bytes, is_asked_for, is_disk_short, is_stalled } =
            *occasion;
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
