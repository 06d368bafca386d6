//! Work that one turn could not finish, and that must be finished whether or not its client stays.

use std::ops::Range;
use std::task::{Poll, ready};

use super::policies::PolicySweep;
use super::{Phase, Vhost};
use crate::ConnectionKey;
use crate::exchange::ExchangeKey;
use crate::queue::QueueKey;

/// Numbers a vhost's tasks in the order in which they were made
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskId(u64);

pub(super) enum Task {
    Disconnect(ConnectionKey),
    DeleteQueues(Vec<QueueKey>),
    DeleteExchange(ExchangeKey),
    /// Delete those of these that lived for a binding which they have lost
    AutoDelete(Vec<ExchangeKey>),
    ApplyPolicies(PolicySweep),
}

impl Vhost {
    /// The id of the next task. Those that a request leaves lie between this before it and after it
    #[inline]
    pub fn next_task(&self) -> TaskId {
        self.next_task
    }

    /// Whether any task is unfinished
    pub fn has_tasks(&self) -> bool {
        !self.tasks.is_empty()
    }

    /// Works on some tasks, and is ready once they are finished. Resumable
    ///
    /// [`Self::handle_timeout`] finishes every task in the end, so only a driver that has to answer
    /// for one need call this.
    pub fn run_tasks(&mut self, ids: Range<TaskId>) -> Poll<()> {
        while let Some((&id, _)) = self.tasks.range(ids.clone()).next() {
            ready!(self.poll_work());
            let mut task = self.tasks.remove(&id).expect("it was just found");
            let progress = self.poll_task(&mut task);
            self.do_chores();
            if progress.is_pending() {
                self.tasks.insert(id, task);
                return Poll::Pending;
            }
        }
        Poll::Ready(())
    }

    /// Ready once a queue has got back what its consumers on closing connections held. Resumable
    ///
    /// Whoever counts its messages after a consumer has gone expects them to be there.
    pub fn finish_requeues(&mut self, name: &str) -> Poll<()> {
        while let Some(id) = self.disconnect_that_holds(name) {
            ready!(self.run_tasks(id..TaskId(id.0 + 1)));
        }
        Poll::Ready(())
    }

    fn disconnect_that_holds(&self, name: &str) -> Option<TaskId> {
        let key = self.queue_names.get(name.as_bytes()).filter(|_| self.has_tasks())?;
        let queue = self.queues.get(*key).filter(|queue| queue.unacked.count > 0)?;
        let channels = queue.consumers.all().filter_map(|it| Some(self.consumers.get(it)?.channel));
        let channels = channels.chain([queue.last_consumer.1]);
        let mut connections = channels.filter_map(|it| Some(self.channels.get(it)?.connection));
        let closing = connections.find(|&it| self.connections[it].is_closing)?;
        let is_its = |task: &Task| matches!(task, Task::Disconnect(key) if *key == closing);
        self.tasks.iter().find(|(_, task)| is_its(task)).map(|(&id, _)| id)
    }

    /// Deletes every queue and delayed message, since the vhost itself is deleted. May leave a task
    pub fn clear(&mut self) {
        self.phase = Phase::Stopping;
        self.begin_task(Task::DeleteQueues(self.queues.keys().collect()));
    }

    /// Does as much of a task as this turn allows, and keeps the rest. Leaves chores
    pub(super) fn begin_task(&mut self, mut task: Task) {
        if self.poll_task(&mut task).is_pending() {
            self.add_task(task);
        }
    }

    pub(super) fn add_task(&mut self, task: Task) {
        self.tasks.insert(self.next_task, task);
        self.next_task.0 += 1;
    }

    fn poll_task(&mut self, task: &mut Task) -> Poll<()> {
        match task {
            Task::Disconnect(key) => self.poll_disconnect(*key),
            Task::DeleteQueues(keys) => {
                while let Some(&key) = keys.last() {
                    ready!(self.poll_delete_queue(key));
                    keys.pop();
                    if !keys.is_empty() {
                        ready!(self.poll_work());
                    }
                }
                Poll::Ready(())
            }
            Task::DeleteExchange(key) => {
                let sources = ready!(self.poll_delete_exchange(*key));
                self.auto_delete_exchanges(sources);
                Poll::Ready(())
            }
            Task::AutoDelete(sources) => self.poll_auto_delete(sources),
            Task::ApplyPolicies(sweep) => self.poll_policies(sweep),
        }
    }
}
