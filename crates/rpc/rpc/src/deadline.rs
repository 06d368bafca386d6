use std::time::Duration;

use tokio::time::Instant;

use crate::{Error, Stall};

/// Longer times are cut to this, which neither a clock nor a broker's `expiration` overflows on
pub(crate) const DURATION_MAX: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// The end of a timeout that covers several steps
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    pub(crate) at: Instant,
    timeout: Duration,
}

impl Deadline {
    pub(crate) fn after(timeout: Duration) -> Self {
        Self::since(Instant::now(), timeout)
    }

    pub(crate) fn since(start: Instant, timeout: Duration) -> Self {
        Self { at: start + timeout.min(DURATION_MAX), timeout }
    }

    pub(crate) fn left(self) -> Duration {
        self.at.saturating_duration_since(Instant::now())
    }

    pub(crate) fn missed(self, target: &str, stall: Stall) -> Error {
        Error::Timeout { target: target.into(), after: self.timeout, stall }
    }
}
