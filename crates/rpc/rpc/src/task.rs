//! Tasks that end with their owner, and survive a user's panic.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

pub(crate) type Task = AbortOnDropHandle<()>;

/// A task that can be asked to finish
#[derive(Debug)]
pub(crate) struct Worker {
    pub(crate) stopping: CancellationToken,
    finished: CancellationToken,
    task: Task,
}

impl Worker {
    /// `work` learns from the token that it should finish
    pub(crate) fn spawn<F>(work: impl FnOnce(CancellationToken) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (stopping, finished) = (CancellationToken::new(), CancellationToken::new());
        let (work, guard) = (work(stopping.clone()), finished.clone().drop_guard());
        let task = Task::new(tokio::spawn(work.map(|()| drop(guard))));
        Self { stopping, finished, task }
    }

    /// Waits until the task has ended. Cancel safe.
    pub(crate) async fn finished(&self) {
        self.finished.cancelled().await;
    }

    /// Asks the task to finish, and waits until it has
    pub(crate) async fn stop(self) {
        self.stopping.cancel();
        _ = self.task.await;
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
    AssertUnwindSafe(future).catch_unwind().await.ok()
}
