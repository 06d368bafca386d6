//! Turns the engine's changes into entries of the log, several at a time, and their commits into confirms.
//!
//! No batch may be committed past one that Raft has refused. So the next is proposed only once the
//! last is in this node's log, which takes no I/O. From there on Raft keeps the order: an entry of a
//! term commits only with all before it.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::pending;

use arneb_engine::Reign;
use arneb_format::{Batch, EntryId};
use openraft::impls::ProgressResponder;
use openraft::raft::FlushPoint;
use openraft::type_config::alias::CommittedLeaderIdOf;
use tokio::sync::oneshot::{self, error::TryRecvError};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::warn;

use super::own_disk::{Committed, OwnDisk};
use super::window::{Flight, Window};
use super::{RETRY, Wish};
use crate::raft::{LogId, Types, entry_id};
use crate::{Cluster, Error};

/// Past this, changes gather into larger batches, which cost less for each
const OUT_COUNT_MAX: usize = 16;

pub(super) struct Proposer<'a> {
    cluster: &'a Cluster,
    reign: Reign,
    term: u64,
    /// In the log and not yet committed, in order
    out: VecDeque<Out>,
    window: Window,
    own_disk: OwnDisk,
}

struct Out {
    batch: Batch,
    flight: Flight,
    committed: oneshot::Receiver<LogId>,
}

impl<'a> Proposer<'a> {
    pub(super) fn new(cluster: &'a Cluster, reign: Reign, term: u64) -> Self {
        let (window, own_disk) = (Window::new(Instant::now()), OwnDisk::new(Instant::now()));
        reign.set_window(window.bytes());
        Self { cluster, reign, term, out: VecDeque::new(), window, own_disk }
    }

    /// Goes on until it is dropped, or Raft has stopped
    pub(super) async fn run(mut self) -> Result<Infallible, Error> {
        let mut flushes = self.cluster.raft().watch_log_progress();
        loop {
            let out_count = self.out.len();
            // The disk is judged at a commit, so a quiet leader has to bring one about.
            let probe_at = self.own_disk.overdue_at().filter(|_| out_count == 0);
            tokio::select! {
                biased;
                (id, out) = next_commit(&mut self.out) => {
                    self.handle_commit(id, out);
                    self.handle_flush(flushes.get());
                    self.judge_own_disk();
                }
                changed = flushes.changed(), if self.own_disk.is_behind() => {
                    changed.map_err(Error::consensus)?;
                    self.handle_flush(flushes.get());
                }
                (batch, bytes) = self.reign.next_batch(), if out_count < OUT_COUNT_MAX => {
                    self.propose(batch, bytes).await?;
                }
                () = sleep_until_some(probe_at) => self.reign.make_empty_change(),
            }
        }
    }

    async fn propose(&mut self, batch: Batch, bytes: u64) -> Result<(), Error> {
        let bytes_ahead = self.out.iter().map(|out| out.flight.bytes).sum();
        loop {
            let flight = Flight { proposed_at: Instant::now(), bytes, bytes_ahead };
            if let Some(committed) = self.append(batch.clone()).await? {
                self.out.push_back(Out { batch, flight, committed });
                return Ok(());
            }
            // Raft refuses writes during a short silence, which need not end the reign.
            sleep(RETRY).await;
        }
    }

    /// Returns what tells of the batch's commit, or `None` if Raft has refused it
    async fn append(&self, batch: Batch) -> Result<Option<oneshot::Receiver<LogId>>, Error> {
        let (raft, leader) = (self.cluster.raft(), CommittedLeaderIdOf::<Types>::new(self.term));
        let (responder, committed, mut outcome) = ProgressResponder::new();
        let write = raft.write(batch).with_leader(leader).responder(responder);
        write.await.map_err(Error::consensus)?;
        // Raft takes its calls in order, so by this one it has appended the batch or refused it.
        raft.with_raft_state(|_| ()).await.map_err(Error::consensus)?;
        let is_appended = matches!(outcome.try_recv(), Err(TryRecvError::Empty) | Ok(Ok(_)));
        Ok(is_appended.then_some(committed))
    }

    fn handle_commit(&mut self, id: EntryId, Out { batch, flight, .. }: Out) {
        let now = Instant::now();
        self.window.handle_commit(now, flight, self.reign.sync_time());
        self.reign.set_window(self.window.bytes());
        self.reign.handle_commit(&batch, flight.bytes);
        let latency = now - flight.proposed_at;
        self.own_disk.handle_commit(now, Committed { id, bytes: flight.bytes, latency });
    }

    fn handle_flush(&mut self, flushed: Option<FlushPoint<Types>>) {
        let last = flushed.and_then(|point| point.last_log_id).map(entry_id);
        self.reign.handle_flush(self.own_disk.handle_flush(Instant::now(), last));
    }

    fn judge_own_disk(&self) {
        if self.own_disk.is_outpaced(Instant::now()) && self.cluster.wish_for(Wish::StepDown) {
            warn!("this node's disk is hung, or much slower than the others', so it steps down");
        }
    }
}

/// Takes the first batch out once it is committed. Cancel safe
async fn next_commit(out: &mut VecDeque<Out>) -> (EntryId, Out) {
    let Some(first) = out.front_mut().filter(|first| !first.committed.is_terminated()) else {
        return pending().await;
    };
    match (&mut first.committed).await {
        Ok(id) => (entry_id(id), out.pop_front().expect("it has just been awaited")),
        // Another leader has voided it, which ends this reign.
        Err(_) => pending().await,
    }
}

async fn sleep_until_some(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => pending().await,
    }
}
