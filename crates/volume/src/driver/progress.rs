//! How far a long call has come, and whether it may go on.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::Result;
use crate::lock;

/// The longest that a throttled call sleeps before it checks whether to stop
const NAP_MAX: Duration = Duration::from_millis(100);

/// Where an operation resumes
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Mark {
    /// Every earlier step is done
    pub(crate) step: u32,
    /// Its meaning is the step's own. For a copy, all before this offset is on the target.
    pub(crate) checkpoint: u64,
}

/// Whoever lets a call run, and remembers its [`Mark`]
pub(crate) trait Supervisor: Send + Sync {
    /// Fails if the call must stop
    fn check(&self) -> Result<()>;
    /// Whether it must stop for good
    fn is_cancelled(&self) -> bool;
    /// Returns once `mark` would survive a crash
    fn save(&self, mark: Mark) -> Result<()>;
}

/// A long call's link to its operation. The default one never stops a call, and stores nothing.
#[derive(Default)]
pub struct Progress {
    supervisor: Option<Arc<dyn Supervisor>>,
    throttle: Option<Arc<Throttle>>,
    state: Mutex<State>,
}

struct State {
    mark: Mark,
    /// Never falls
    percent: u8,
    /// The current step's share of the whole
    percents: Range<u8>,
}

impl Default for State {
    fn default() -> Self {
        Self { mark: Mark::default(), percent: 0, percents: 0..100 }
    }
}

impl Progress {
    pub(crate) fn resume(
        supervisor: Arc<dyn Supervisor>,
        throttle: Option<Arc<Throttle>>,
        mark: Mark,
    ) -> Self {
        let state = Mutex::new(State { mark, ..State::default() });
        Self { supervisor: Some(supervisor), throttle, state }
    }

    /// Fails with [`Stopped`](super::Error::Stopped) if the operation has been cancelled, its lease
    /// has run out, or the node is stopping. It is cheap, so call it before each change.
    pub fn check(&self) -> Result<()> {
        self.supervisor.as_ref().map_or(Ok(()), |supervisor| supervisor.check())
    }

    /// Whether the call is being stopped and will not be made again, so that what it has kept for
    /// resuming is of no use
    pub fn is_cancelled(&self) -> bool {
        self.supervisor.as_ref().is_some_and(|supervisor| supervisor.is_cancelled())
    }

    /// Says how much of the current step is done, in any unit, and then [checks](Self::check)
    pub fn report(&self, done: u64, total: u64) -> Result<()> {
        let mut state = lock(&self.state);
        let share = state.percents.len() as u128 * u128::from(done.min(total));
        let percent = state.percents.start + (share / u128::from(total.max(1))) as u8;
        state.percent = state.percent.max(percent);
        drop(state);
        self.check()
    }

    /// Returns what was last [saved](Self::save) in this step, on any node, or else 0
    pub fn checkpoint(&self) -> u64 {
        lock(&self.state).mark.checkpoint
    }

    /// Stores where to resume. The work before that point must be on stable storage already.
    pub fn save(&self, checkpoint: u64) -> Result<()> {
        let step = lock(&self.state).mark.step;
        self.save_mark(Mark { step, checkpoint })
    }

    /// Runs `work`, unless an earlier attempt has finished it. Steps are numbered upwards from 0,
    /// and each has a checkpoint of its own.
    pub fn step(
        &self,
        number: u32,
        percents: Range<u8>,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.last_step(number, percents, || {
            work()?;
            self.save_mark(Mark { step: number + 1, checkpoint: 0 })
        })
    }

    /// A [step](Self::step) whose end is not saved, since the operation's own is recorded next
    pub(crate) fn last_step(
        &self,
        number: u32,
        percents: Range<u8>,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let mut state = lock(&self.state);
        if number < state.mark.step {
            return Ok(());
        }
        if number > state.mark.step {
            state.mark = Mark { step: number, checkpoint: 0 };
        }
        state.percents = percents;
        drop(state);
        self.report(0, 1)?;
        work()?;
        self.report(1, 1)
    }

    /// Waits until the backend's limit on copying allows so many more bytes
    pub fn throttle(&self, bytes: u64) -> Result<()> {
        let Some(throttle) = &self.throttle else { return self.check() };
        let turn = throttle.book(bytes, Instant::now());
        while let Some(left) = turn.checked_duration_since(Instant::now()) {
            self.check()?;
            thread::sleep(left.min(NAP_MAX));
        }
        self.check()
    }

    /// Has the next attempt start from the first step, since what was done is about to be undone
    pub(crate) fn rewind(&self) -> Result<()> {
        if lock(&self.state).mark == Mark::default() {
            Ok(())
        } else {
            self.save_mark(Mark::default())
        }
    }

    pub(crate) fn percent(&self) -> u8 {
        lock(&self.state).percent
    }

    fn save_mark(&self, mark: Mark) -> Result<()> {
        self.supervisor.as_ref().map_or(Ok(()), |supervisor| supervisor.save(mark))?;
        lock(&self.state).mark = mark;
        Ok(())
    }
}

/// Shares a rate among the copies of one backend
pub(crate) struct Throttle {
    bytes_per_second: NonZeroU64,
    /// When the bytes booked so far will have had their time
    free_at: Mutex<Instant>,
}

impl Throttle {
    pub(crate) fn new(bytes_per_second: NonZeroU64) -> Self {
        Self { bytes_per_second, free_at: Mutex::new(Instant::now()) }
    }

    /// Returns when the bytes may start to move
    fn book(&self, bytes: u64, now: Instant) -> Instant {
        let mut free_at = lock(&self.free_at);
        let turn = now.max(*free_at);
        *free_at =
            turn + Duration::from_secs_f64(bytes as f64 / self.bytes_per_second.get() as f64);
        turn
    }
}

#[cfg(test)]
pub(crate) mod testing {
    use super::*;
    use crate::driver::Error;

    /// How a [`Fuse`] ends a call
    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    pub(crate) enum Ending {
        #[default]
        Kill,
        Cancel,
        Failure,
    }

    /// Ends a call at one of its checks, by default as a kill would, and remembers its mark
    #[derive(Default)]
    pub(crate) struct Fuse {
        ending: Ending,
        checks_left: Mutex<usize>,
        mark: Mutex<Mark>,
    }

    impl Fuse {
        pub(crate) fn with(ending: Ending) -> Arc<Self> {
            Arc::new(Self { ending, ..Self::default() })
        }

        pub(crate) fn allow(self: &Arc<Self>, checks: usize) -> Progress {
            *lock(&self.checks_left) = checks;
            Progress::resume(self.clone(), None, *lock(&self.mark))
        }
    }

    impl Supervisor for Fuse {
        fn check(&self) -> Result<()> {
            let mut left = lock(&self.checks_left);
            *left = left.checked_sub(1).ok_or_else(|| match self.ending {
                Ending::Kill | Ending::Cancel => Error::Stopped,
                Ending::Failure => Error::failed("the fuse has blown"),
            })?;
            Ok(())
        }

        fn is_cancelled(&self) -> bool {
            self.ending == Ending::Cancel && *lock(&self.checks_left) == 0
        }

        fn save(&self, mark: Mark) -> Result<()> {
            self.check().map(|()| *lock(&self.mark) = mark)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::testing::Fuse;
    use super::*;
    use crate::driver::Error;

    #[test]
    fn operation_resumes_in_the_step_that_was_cut_short() {
        let fuse = Arc::new(Fuse::default());
        let first = fuse.allow(usize::MAX);
        first.step(0, 0..20, || first.save(3)).unwrap();
        first.step(1, 20..60, || first.save(7).and(Err(Error::Stopped))).unwrap_err();

        let second = fuse.allow(usize::MAX);
        second.step(0, 0..20, || panic!("it ran twice")).unwrap();
        let resumed = || {
            second.report(1, 4)?;
            assert_eq!((second.checkpoint(), second.percent()), (7, 30));
            Ok(())
        };
        second.step(1, 20..60, resumed).unwrap();
        assert_eq!((second.checkpoint(), second.percent()), (0, 60));
    }

    #[test]
    fn throttle_spaces_turns_and_saves_up_no_idle_time() {
        let (throttle, start) = (Throttle::new(100.try_into().unwrap()), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let turns = [(200, 0), (100, 0), (100, 1), (100, 60), (100, 60)]
            .map(|(bytes, second)| throttle.book(bytes, at(second)));
        assert_eq!(turns, [0, 2, 3, 60, 61].map(at));
    }
}
