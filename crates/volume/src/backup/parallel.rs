//! Spreads a backup's chunks, or other work that waits for storage, over a few threads.

use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use crate::driver::{Error, Result};
use crate::lock;

/// Each thread holds a chunk and its compressed form, so their count bounds the memory. Even one
/// core gets several, which wait for the store in turn.
const THREADS_MIN: usize = 3;
const THREADS_MAX: usize = 6;

/// Runs `work` on each item that `produce` hands in, and returns the first failure of either
///
/// To hand one in waits for a free thread, and fails once some work has failed.
pub(crate) fn in_parallel<T: Send>(
    work: impl Fn(T) -> Result<()> + Sync,
    produce: impl FnOnce(&dyn Fn(T) -> Result<()>) -> Result<()>,
) -> Result<()> {
    let count =
        thread::available_parallelism().map_or(1, usize::from).clamp(THREADS_MIN, THREADS_MAX);
    let failure = Mutex::new(None);
    let produced = thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(0);
        let receiver = Arc::new(Mutex::new(receiver));
        for _ in 0..count {
            let (receiver, work, failure) = (Arc::clone(&receiver), &work, &failure);
            thread::Builder::new().name("backup".into()).spawn_scoped(scope, move || {
                let next = || lock(&receiver).recv().ok();
                if let Err(error) = std::iter::from_fn(next).try_for_each(work) {
                    lock(failure).get_or_insert(error);
                }
            })?;
        }
        // Once every thread has ended, a send fails and does not wait.
        drop(receiver);
        produce(&|item| {
            let has_failed = lock(&failure).is_some();
            if has_failed || sender.send(item).is_err() { Err(Error::Stopped) } else { Ok(()) }
        })
    });
    lock(&failure).take().map_or(produced, Err)
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn items_are_worked_on_at_once() {
        let all_have_begun = Barrier::new(THREADS_MIN);
        let work = |_| {
            all_have_begun.wait();
            Ok(())
        };
        in_parallel(work, |submit| (0..THREADS_MIN).try_for_each(submit)).unwrap();
    }

    #[test]
    fn failure_of_one_item_ends_an_endless_supply() {
        let work = |item| if item == 9 { Err(Error::Refused("nine".into())) } else { Ok(()) };
        let outcome = in_parallel(work, |submit| (0_u64..).try_for_each(submit));
        assert_eq!(outcome.unwrap_err().to_string(), "nine");
    }
}
