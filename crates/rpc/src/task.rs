//! Small tools for tasks and time.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, timeout};
use tracing::warn;

use crate::{Error, Stall};

/// Longer times are cut to this, which neither a clock nor a broker's `expiration` overflows on
pub(crate) const DURATION_MAX: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// A task that ends with its owner
#[derive(Debug)]
pub(crate) struct Task(JoinHandle<()>);

impl Task {
    pub(crate) fn spawn(future: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(future))
    }

    pub(crate) fn abort(&self) {
        self.0.abort();
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.abort();
    }
}

/// A task that can be asked to finish
#[derive(Debug)]
pub(crate) struct Worker {
    stopping: watch::Sender<bool>,
    task: Task,
}

/// How a [`Worker`] learns that it should finish
#[derive(Clone)]
pub(crate) struct Stopping(watch::Receiver<bool>);

impl Worker {
    pub(crate) fn spawn<F>(work: impl FnOnce(Stopping) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (stopping, watcher) = watch::channel(false);
        Self { stopping, task: Task::spawn(work(Stopping(watcher))) }
    }

    /// Asks the task to finish, and waits until it has
    pub(crate) async fn stop(mut self) {
        self.stopping.send_replace(true);
        _ = (&mut self.task.0).await;
    }
}

impl Stopping {
    /// Cancel safe
    pub(crate) async fn requested(&self) {
        _ = self.0.clone().wait_for(|stopping| *stopping).await;
    }

    pub(crate) fn is_requested(&self) -> bool {
        *self.0.borrow()
    }
}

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

/// Waits for tasks to finish, and cancels those that outlast `patience`
pub(crate) async fn drain(mut tasks: JoinSet<()>, patience: Duration) {
    if timeout(patience, async { while tasks.join_next().await.is_some() {} }).await.is_err() {
        warn!("cancelling {} tasks that are unfinished after {patience:?}", tasks.len());
        tasks.shutdown().await;
    }
}

/// Runs a user's code, and returns `None` if it panics
pub(crate) async fn unless_panics<T>(future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    poll_fn(|context| match catch_unwind(AssertUnwindSafe(|| future.as_mut().poll(context))) {
        Ok(polled) => polled.map(Some),
        Err(_) => Poll::Ready(None),
    })
    .await
}
