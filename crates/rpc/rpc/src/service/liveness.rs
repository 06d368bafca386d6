use std::time::Duration;

use super::Identity;

/// One sign of life, which [`Manager::report`](super::Manager::report) records
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Which service is alive
    pub identity: Identity,
    /// Counts from 1 at each start
    pub count: u64,
}

/// How often a service reports, and after how much silence others take it for down
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Liveness {
    /// 10 seconds by default; zero turns reports off
    pub report_interval: Duration,
    /// 60 seconds by default
    pub down_time: Duration,
}

impl Liveness {
    /// Tells whether a service is up, given the time since its last report
    ///
    /// A down time that is not above the interval would have every service flap, and counts as 2.5 intervals.
    pub fn is_up(&self, silence: Duration) -> bool {
        match self.down_time > self.report_interval {
            true => silence <= self.down_time,
            false => silence <= self.report_interval.saturating_mul(5) / 2,
        }
    }
}

impl Default for Liveness {
    fn default() -> Self {
        Self { report_interval: Duration::from_secs(10), down_time: Duration::from_secs(60) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_is_up_for_the_down_time_or_else_for_two_and_a_half_intervals() {
        let seconds = Duration::from_secs;
        let usual = Liveness::default();
        assert!(usual.is_up(seconds(60)) && !usual.is_up(seconds(61)));
        let slow = Liveness { report_interval: seconds(100), ..usual };
        assert!(slow.is_up(seconds(250)) && !slow.is_up(seconds(251)));
    }
}
