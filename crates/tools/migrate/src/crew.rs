//! Runs jobs side by side.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use arneb_amqp_client::Connection;
use tokio::task::JoinSet;

use crate::Error;
use crate::dial::hang_up;
use crate::job::{Context, Done, Job};
use crate::source::Queue;

/// Each has a connection of its own, and holds a few batches in memory at most
const WORKERS_MAX: usize = 8;

#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) failed: Vec<(Queue, Error)>,
    /// As [`Done::Renumbered`]
    pub(crate) renumbered: Vec<Queue>,
}

#[derive(Default)]
struct Board {
    jobs: VecDeque<Job>,
    findings: Findings,
}

/// After a failure that would hit every job, it lets those end that are running, and begins no more
pub(crate) async fn work(context: &Arc<Context>, jobs: Vec<Job>) -> Result<Findings, Error> {
    context.progress.pending.store(jobs.len() as u64, Relaxed);
    let worker_count = jobs.len().min(WORKERS_MAX);
    let board = Arc::new(Mutex::new(Board { jobs: jobs.into(), ..Board::default() }));
    let workers = (0..worker_count).map(|_| {
        let mut worker = Worker { context: context.clone(), board: board.clone(), source: None };
        async move {
            let outcome = worker.run().await.inspect_err(|_| worker.board().jobs.clear());
            worker.hang_up().await;
            outcome
        }
    });
    JoinSet::from_iter(workers).join_all().await.into_iter().collect::<Result<(), _>>()?;
    Ok(std::mem::take(&mut board.lock().expect("no worker has panicked").findings))
}

struct Worker {
    context: Arc<Context>,
    board: Arc<Mutex<Board>>,
    /// The vhost of its last job, and its connection there
    source: Option<(String, Connection)>,
}

impl Worker {
    fn board(&self) -> std::sync::MutexGuard<'_, Board> {
        self.board.lock().expect("no worker has panicked")
    }

    fn next_job(&self) -> Option<Job> {
        self.board().jobs.pop_front().filter(|_| !self.context.interrupt.load(Relaxed))
    }

    async fn run(&mut self) -> Result<(), Error> {
        while let Some(job) = self.next_job() {
            let source = self.connect(&job.queue.vhost).await?;
            match job.run(&source, &self.context).await {
                Ok(Done::Plainly) => {}
                Ok(Done::Renumbered) => self.board().findings.renumbered.push(job.queue),
                Err(error) if error.spares_others() => {
                    self.board().findings.failed.push((job.queue, error))
                }
                Err(error) => return Err(error),
            }
            self.context.progress.pending.fetch_sub(1, Relaxed);
        }
        Ok(())
    }

    async fn connect(&mut self, vhost: &str) -> Result<Connection, Error> {
        if let Some((_, open)) = self.source.as_ref().filter(|it| it.0 == vhost && it.1.is_open()) {
            return Ok(open.clone());
        }
        self.hang_up().await;
        let connection = self.context.dialer.connect(vhost).await?;
        self.source = Some((vhost.into(), connection.clone()));
        Ok(connection)
    }

    async fn hang_up(&mut self) {
        if let Some((_, connection)) = self.source.take() {
            hang_up(connection).await;
        }
    }
}
