//! How long turns take, which is how long one client can make the others wait.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// A turn that takes longer is logged
const SLOW: Duration = Duration::from_millis(50);

/// A histogram of all turns since the start
#[derive(Clone, Copy, Debug, Default)]
pub struct TurnTimes {
    /// For each bound, the turns between it and the one before; and last, the longer ones
    pub counts: [u64; Self::BOUNDS_MICROS.len() + 1],
    /// All their times together
    pub sum_micros: u64,
}

impl TurnTimes {
    /// The upper bounds of the buckets
    pub const BOUNDS_MICROS: [u64; 8] = [10, 100, 1000, 5000, 10_000, 50_000, 250_000, 1_000_000];
}

#[derive(Default)]
pub(crate) struct TurnTimer {
    counts: [AtomicU64; TurnTimes::BOUNDS_MICROS.len() + 1],
    sum_nanos: AtomicU64,
}

impl TurnTimer {
    #[inline]
    pub(crate) fn record(&self, vhost: &str, request: &'static str, time: Duration) {
        let nanos = time.as_nanos() as u64;
        let bucket = TurnTimes::BOUNDS_MICROS.iter().take_while(|&&it| it * 1000 < nanos).count();
        self.counts[bucket].fetch_add(1, Relaxed);
        self.sum_nanos.fetch_add(nanos, Relaxed);
        if time > SLOW {
            let ms = time.as_millis();
            tracing::warn!(?vhost, request, ms, "a slow turn has held up the vhost's clients");
        }
    }

    pub(crate) fn times(&self) -> TurnTimes {
        let counts = self.counts.each_ref().map(|count| count.load(Relaxed));
        TurnTimes { counts, sum_micros: self.sum_nanos.load(Relaxed) / 1000 }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, pipe};

    use super::*;

    #[test]
    fn every_turn_is_counted_and_a_slow_one_is_logged_with_its_request() {
        let (timer, (mut reader, writer)) = (TurnTimer::default(), pipe().unwrap());
        let log = tracing_subscriber::fmt().with_writer(std::sync::Mutex::new(writer)).finish();
        tracing::subscriber::with_default(log, || {
            timer.record("/", "a publish", Duration::from_micros(10));
            timer.record("/", "a get", SLOW);
            timer.record("/", "a purge", SLOW * 2);
        });
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        assert_eq!(text.lines().count(), 1);
        assert!(text.contains(r#"request="a purge" ms=100"#), "{text}");
        assert_eq!(timer.times().counts, [1, 0, 0, 0, 0, 1, 1, 0, 0]);
        assert_eq!(timer.times().sum_micros, 150_010);
    }
}
