//! The threads that hold the connections, and run each job inside a transaction.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use tokio::sync::oneshot;

use super::tx::{Access, Connection};
use super::{DatabaseError, DatabaseUrl, Result, Tx};
use crate::lock;

/// Bounds how long one process keeps the others from writing
const BATCH_JOBS_MAX: usize = 64;

/// The queue of a few threads, which end with its last clone
#[derive(Clone)]
pub(super) struct Workers(mpsc::Sender<Box<dyn Job>>);

impl Workers {
    pub(super) fn spawn(url: &DatabaseUrl, access: Access, count: usize) -> Result<Self> {
        let (sender, queue) = mpsc::channel();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..count {
            let worker = Worker { url: url.clone(), access, connection: None };
            let queue = Arc::clone(&queue);
            let spawned =
                thread::Builder::new().name("database".into()).spawn(move || worker.run(&queue));
            spawned.map_err(|error| DatabaseError::Failed(error.to_string()))?;
        }
        Ok(Self(sender))
    }

    /// Withdraws `work` if it has not begun after `patience`
    pub(super) async fn submit<T: Send + 'static, E: From<DatabaseError> + Send + 'static>(
        &self,
        work: impl FnOnce(&Tx) -> Result<T, E> + Send + 'static,
        patience: Duration,
    ) -> Result<T, E> {
        let (work, (caller, mut outcome)) = (Arc::new(Mutex::new(Some(work))), oneshot::channel());
        _ = self.0.send(Box::new(Submitted { work: Arc::clone(&work), outcome: None, caller }));
        let outcome = match tokio::time::timeout(patience, &mut outcome).await {
            Ok(outcome) => outcome,
            Err(_) if lock(&work).take().is_some() => {
                return Err(DatabaseError::no_answer(patience).into());
            }
            Err(_) => outcome.await,
        };
        outcome.map_err(|_| DatabaseError::Failed("the transaction panicked".into()))?
    }
}

trait Job: Send {
    /// Returns whether to keep its changes
    fn run(&mut self, tx: &Tx) -> bool;
    fn finish(self: Box<Self>, committed: Result<()>);
}

struct Submitted<F, T, E> {
    /// Taken by the worker to run it, or by the caller to withdraw it
    work: Arc<Mutex<Option<F>>>,
    outcome: Option<Result<T, E>>,
    caller: oneshot::Sender<Result<T, E>>,
}

impl<F, T, E> Job for Submitted<F, T, E>
where
    F: FnOnce(&Tx) -> Result<T, E> + Send,
    T: Send,
    E: From<DatabaseError> + Send,
{
    fn run(&mut self, tx: &Tx) -> bool {
        let work = lock(&self.work).take();
        self.outcome = work.map(|work| work(tx));
        matches!(self.outcome, Some(Ok(_)))
    }

    fn finish(self: Box<Self>, committed: Result<()>) {
        let Self { outcome, caller, .. } = *self;
        let outcome = committed.map_or_else(|error| Some(Err(error.into())), |()| outcome);
        if let Some(outcome) = outcome {
            _ = caller.send(outcome);
        }
    }
}

struct Worker {
    url: DatabaseUrl,
    access: Access,
    /// Made at first use, and dropped after a failure, which also rolls its transaction back
    connection: Option<Box<dyn Connection>>,
}

impl Worker {
    fn run(mut self, queue: &Mutex<mpsc::Receiver<Box<dyn Job>>>) {
        let batch_max = if self.access == Access::Write { BATCH_JOBS_MAX } else { 1 };
        loop {
            let mut batch: Vec<_> = {
                let queue = lock(queue);
                let Ok(first) = queue.recv() else { return };
                [first].into_iter().chain(queue.try_iter()).take(batch_max).collect()
            };
            let committed = self.transact(&mut batch);
            batch.into_iter().for_each(|job| job.finish(committed.clone()));
        }
    }

    fn transact(&mut self, batch: &mut [Box<dyn Job>]) -> Result<()> {
        let connection = self.begin()?;
        let tx = Tx::new(&*connection);
        let run = |job: &mut Box<dyn Job>| {
            catch_unwind(AssertUnwindSafe(|| job.run(&tx))).unwrap_or(false)
        };
        if let [job] = batch {
            if run(job) {
                connection.script("COMMIT")?;
            } else if connection.script("ROLLBACK").is_err() {
                // A full disk ends the transaction by itself, and the job's error says so.
                return Ok(());
            }
        } else {
            for job in batch {
                connection.script("SAVEPOINT job")?;
                connection.script(if run(job) {
                    "RELEASE job"
                } else {
                    "ROLLBACK TO job; RELEASE job"
                })?;
            }
            connection.script("COMMIT")?;
        }
        self.connection = Some(connection);
        Ok(())
    }

    fn begin(&mut self) -> Result<Box<dyn Connection>> {
        // A server that has restarted shows only now.
        if let Some(connection) = self.connection.take()
            && connection.begin(self.access).is_ok()
        {
            return Ok(connection);
        }
        let connection = self.url.connect()?;
        connection.begin(self.access)?;
        Ok(connection)
    }
}
