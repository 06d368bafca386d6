//! How many bytes may wait for a majority before the clients that add much have to wait too.
//!
//! The log is one queue, so every confirm waits for all that lies ahead of it. Too small a window
//! leaves the links idle, and too large a one only adds delay. So it is kept at what a majority
//! commits within a *target* latency, which follows from how long a commit takes with no queue.
//!
//! Say an unloaded commit takes 8 ms, so the target is 16 ms. While 1 MB commits in those 8 ms, the
//! window grows towards 2 MB. If the links carry no more than 200 MB/s, it settles at 3.2 MB.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// About one turn of a client. A batch with no more than this ahead of it counts as unloaded
const BYTES_MIN: u64 = 256 << 10;
const BYTES_AT_FIRST: u64 = 1 << 20;
/// Nodes that are close together need a queue this long to keep all their threads busy
const TARGET_MIN: Duration = Duration::from_millis(8);
const UNLOADED_SAMPLE_COUNT: usize = 8;
/// Under steady load no commit is unloaded, so each period of rounds ends with some at `BYTES_MIN`
const PERIOD_ROUNDS: u32 = 64;
const DRAIN_ROUNDS: u32 = 2;

/// A batch on its way to a majority
#[derive(Clone, Copy)]
pub(super) struct Flight {
    pub(super) proposed_at: Instant,
    pub(super) bytes: u64,
    /// Of the batches that were out when it was proposed
    pub(super) bytes_ahead: u64,
}

pub(super) struct Window {
    /// At least `BYTES_MIN`
    bytes: u64,
    /// The targets that the latest unloaded commits suggest, of which the least counts
    targets: VecDeque<Duration>,
    round: Round,
    /// Counts up to `PERIOD_ROUNDS`
    round_number: u32,
}

/// The commits of about one target latency, which give one measurement of the rate
struct Round {
    began: Instant,
    committed_bytes: u64,
    /// If clients left most of the window unused, the rate says nothing about the links
    was_busy: bool,
}

impl Round {
    fn new(began: Instant) -> Self {
        Self { began, committed_bytes: 0, was_busy: false }
    }
}

impl Window {
    pub(super) fn new(now: Instant) -> Self {
        let (targets, round) = (VecDeque::new(), Round::new(now));
        Self { bytes: BYTES_AT_FIRST, targets, round, round_number: 0 }
    }

    pub(super) fn bytes(&self) -> u64 {
        if self.is_draining() { BYTES_MIN } else { self.bytes }
    }

    /// `sync_time` is what a sync takes on this node, which stands for the others
    pub(super) fn handle_commit(&mut self, now: Instant, flight: Flight, sync_time: Duration) {
        if flight.bytes_ahead <= BYTES_MIN {
            // Under load a batch waits for the sync that is under way, and then for its own. So where
            // the disks make up the latency, even twice the unloaded one shows no queue.
            self.targets.truncate(UNLOADED_SAMPLE_COUNT - 1);
            self.targets.push_front((now - flight.proposed_at) * 2 + sync_time / 4);
        }
        if self.round.committed_bytes == 0 {
            // The time in which nothing was out does not count.
            self.round.began = self.round.began.max(flight.proposed_at);
        }
        self.round.committed_bytes += flight.bytes;
        self.round.was_busy |= flight.bytes_ahead + flight.bytes >= self.bytes / 2;

        let (elapsed, target) = (now - self.round.began, self.target());
        if elapsed < target {
            return;
        }
        // The first round of a period refills what the last has drained.
        if self.round.was_busy && !self.is_draining() && self.round_number > 0 {
            let fitting = self.round.committed_bytes as f64 * target.div_duration_f64(elapsed);
            self.bytes = self.bytes.midpoint(fitting as u64).max(BYTES_MIN);
        }
        self.round = Round::new(now);
        self.round_number = (self.round_number + 1) % PERIOD_ROUNDS;
    }

    fn target(&self) -> Duration {
        self.targets.iter().min().map_or(TARGET_MIN, |&target| target.max(TARGET_MIN))
    }

    fn is_draining(&self) -> bool {
        self.round_number >= PERIOD_ROUNDS - DRAIN_ROUNDS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TURN_BYTES: u64 = 128 << 10;

    /// A client that always has more to publish, on a path that takes one batch after another
    struct Path {
        window: Window,
        now: Instant,
        free_at: Instant,
        /// With when each commits
        out: VecDeque<(Instant, Flight)>,
    }

    impl Path {
        fn new() -> Self {
            let now = Instant::now();
            Self { window: Window::new(now), now, free_at: now, out: VecDeque::new() }
        }

        /// Returns the share of the rate that was used, and the mean latency
        fn run(&mut self, round_trip: Duration, bytes_per_second: u64) -> (f64, Duration) {
            const BATCH_COUNT: u32 = 5000;
            let sending = Duration::from_secs_f64(TURN_BYTES as f64 / bytes_per_second as f64);
            let (began, mut latencies) = (self.now, Duration::ZERO);
            for _ in 0..BATCH_COUNT {
                while let bytes_ahead = self.out.len() as u64 * TURN_BYTES
                    && bytes_ahead <= self.window.bytes()
                {
                    self.free_at = self.free_at.max(self.now) + sending;
                    let flight = Flight { proposed_at: self.now, bytes: TURN_BYTES, bytes_ahead };
                    self.out.push_back((self.free_at + round_trip, flight));
                }
                let (committed_at, flight) = self.out.pop_front().unwrap();
                self.now = self.now.max(committed_at);
                self.window.handle_commit(self.now, flight, Duration::ZERO);
                latencies += self.now - flight.proposed_at;
            }
            ((sending * BATCH_COUNT).div_duration_f64(self.now - began), latencies / BATCH_COUNT)
        }
    }

    #[test]
    fn the_window_fills_any_path_within_three_round_trips_and_follows_its_changes() {
        let mut path = Path::new();
        for (round_trip_us, megabytes_per_second) in
            [(50, 400), (5000, 200), (20_000, 200), (5000, 200), (80_000, 50), (20_000, 30)]
        {
            let round_trip = Duration::from_micros(round_trip_us);
            path.run(round_trip, megabytes_per_second * 1_000_000);
            let (used, latency) = path.run(round_trip, megabytes_per_second * 1_000_000);
            assert!(used > 0.9, "{used} of the rate is used at {round_trip:?}");
            let latency_max = (3 * round_trip).max(TARGET_MIN * 5 / 4);
            assert!(latency < latency_max, "a commit takes {latency:?} at {round_trip:?}");
        }
    }
}
