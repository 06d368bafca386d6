//! The time that timers run on, which a step of the wall clock does not move.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};
use std::time::{Instant, UNIX_EPOCH};

use arneb_core::Millis;
use arneb_format::ClockReading;

/// Two clocks that differ by less than this count as agreeing
const TOLERANCE_MS: u64 = 1000;

type Source = Box<dyn Fn() -> Millis + Send + Sync>;

/// The broker's time: it starts at the wall clock's, and then goes on at a steady pace
///
/// Deadlines are stored in this time, so it carries on from one start to the next, and from one
/// leader of a cluster to the next. Clones are cheap, and all are the same clock.
#[derive(Clone)]
pub struct Clock(Arc<Inner>);

struct Inner {
    /// Never steps, and counts from any moment
    monotonic: Source,
    wall: Source,
    /// From the monotonic time to the broker's
    base_ms: AtomicI64,
    /// From the broker's time to the wall clock's, as [`Clock::check`] last found it
    wall_offset_ms: AtomicI64,
    resumed: Once,
}

impl Clock {
    /// The system's
    pub fn system() -> Self {
        let began = Instant::now();
        Self::new(
            move || began.elapsed().as_millis() as Millis,
            || UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as Millis),
        )
    }

    /// For a simulation, which brings a time that never steps and one that may
    pub fn new(
        monotonic: impl Fn() -> Millis + Send + Sync + 'static,
        wall: impl Fn() -> Millis + Send + Sync + 'static,
    ) -> Self {
        let base_ms = difference(wall(), monotonic()).into();
        let (monotonic, wall) = (Box::new(monotonic), Box::new(wall));
        Self(Arc::new(Inner {
            monotonic,
            wall,
            base_ms,
            wall_offset_ms: 0.into(),
            resumed: Once::new(),
        }))
    }

    /// The broker's time
    #[inline]
    pub fn now(&self) -> Millis {
        (self.0.monotonic)().saturating_add_signed(self.0.base_ms.load(Relaxed))
    }

    /// The wall clock's time, for what people and clients are shown
    pub fn wall_now(&self) -> Millis {
        (self.0.wall)()
    }

    /// How far the wall clock is ahead of the broker's time
    #[inline]
    pub(crate) fn wall_offset_ms(&self) -> i64 {
        self.0.wall_offset_ms.load(Relaxed)
    }

    /// Returns how far the wall clock has been stepped since the last call, if it has
    pub(crate) fn check(&self) -> Option<i64> {
        let offset_ms = difference(self.wall_now(), self.now());
        let step_ms = offset_ms - self.wall_offset_ms();
        let has_stepped = step_ms.unsigned_abs() >= TOLERANCE_MS;
        has_stepped.then(|| self.0.wall_offset_ms.store(offset_ms, Relaxed)).map(|()| step_ms)
    }

    /// For a checkpoint, from which [`Self::resume`] goes on
    pub(crate) fn read(&self) -> ClockReading {
        ClockReading { steady: self.now(), wall: self.wall_now() }
    }

    /// Goes on from the last process's time. A later call, as in a node's rebuild, does nothing
    ///
    /// Only the wall clock knows how long no process ran. If it has gone back, that counts as no time.
    pub(crate) fn resume(&self, last: Option<ClockReading>) {
        self.0.resumed.call_once(|| {
            if let Some(ClockReading { steady, wall }) = last {
                self.follow(steady + self.wall_now().saturating_sub(wall));
            }
        });
    }

    /// Whether a start would now get the time wrong if it went on from `reading`
    pub(crate) fn has_stepped_since(&self, reading: ClockReading) -> bool {
        self.wall_offset_ms().abs_diff(difference(reading.wall, reading.steady)) >= 2 * TOLERANCE_MS
    }

    /// Takes up the time of another node. No timer may be running
    pub(crate) fn follow(&self, now: Millis) {
        let step_ms = difference(now, self.now());
        if step_ms.unsigned_abs() >= TOLERANCE_MS {
            self.0.base_ms.fetch_add(step_ms, Relaxed);
            self.0.wall_offset_ms.fetch_sub(step_ms, Relaxed);
        }
    }
}

fn difference(a: Millis, b: Millis) -> i64 {
    a.wrapping_sub(b).cast_signed()
}
