//! Has the allocator give back to the system what messages have left free.

use arneb_core::Millis;

use crate::{Engine, machine};

const LOOK_EVERY_MS: u64 = 500;
/// How much must have been freed, while messages come and go and once they do not
const BUSY_SPARE_BYTES_MAX: u64 = 32 << 20;
const QUIET_SPARE_BYTES_MAX: u64 = 2 << 20;

#[derive(Default)]
pub(super) struct Trimmer {
    looked_at: Millis,
    /// As they were then
    message_bytes: u64,
    /// The least that the process has taken beside its messages, since the last trim
    overhead_bytes: u64,
}

impl Trimmer {
    pub(super) fn step(&mut self, engine: &Engine) {
        let (now, pressure) = (engine.shared().now(), &engine.shared().pressure);
        let is_due = now.abs_diff(self.looked_at) >= LOOK_EVERY_MS;
        let Some(release) = engine.config().release_memory.filter(|_| is_due) else { return };
        let measure =
            || machine::resident_bytes().unwrap_or(0).saturating_sub(pressure.message_bytes());
        let is_quiet = self.message_bytes == pressure.message_bytes();
        (self.looked_at, self.message_bytes) = (now, pressure.message_bytes());
        let spare_bytes_max = match is_quiet {
            true => QUIET_SPARE_BYTES_MAX,
            false => BUSY_SPARE_BYTES_MAX.min(pressure.budget.limit_bytes / 16),
        };
        let overhead_bytes = measure();
        self.overhead_bytes = self.overhead_bytes.min(overhead_bytes);
        if overhead_bytes > self.overhead_bytes + spare_bytes_max {
            release();
            self.overhead_bytes = measure();
        }
    }
}
