//! What there is to do, and what stands in the way.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::Api;
use crate::census::{self, Census};
use crate::dial::Dialer;
use crate::job::Job;
use crate::report::Many;
use crate::source::{self, Queue, QueueName};
use crate::{Error, Migrate};

#[derive(Default)]
pub(crate) struct Survey {
    /// By vhost
    pub(crate) queues: BTreeMap<String, Vec<Queue>>,
    /// Each stream, and each other queue that has messages and no consumer. In the order of their vhosts
    pub(crate) jobs: Vec<Job>,
    /// The queues that have messages and consumers. To move those would take them from the consumers
    pub(crate) busy: Vec<Job>,
    /// How many queues have consumers, streams included
    pub(crate) in_use_count: u64,
    /// The auto-delete queues that have consumers, and so go when those leave
    doomed: BTreeSet<QueueName>,
    /// The queues that are not tried again, and why
    failed: BTreeMap<QueueName, String>,
    /// The vhosts that can't be opened, and why
    closed: BTreeMap<String, String>,
}

impl Survey {
    pub(crate) async fn take(
        api: &Api,
        dialer: &Dialer,
        settings: &Migrate,
    ) -> Result<Self, Error> {
        let queues = source::queues(api, &settings.vhosts).await?;
        let consumed = source::consumed_queues(api).await?;
        let mut survey = Self::default();
        for (vhost, queues) in &queues {
            match census::take(dialer, vhost, queues).await {
                // Definitions need no AMQP.
                Err(Error::NoAmqp(_)) if settings.definitions_only => break,
                census => survey.add(vhost, census)?,
            }
        }
        for job in survey.jobs.iter_mut().filter(|job| job.queue.is_stream()) {
            let is_consumed = consumed.as_ref().map(|it| it.contains(&job.queue.full_name()));
            survey.in_use_count += u64::from(is_consumed == Some(true) && !job.has_consumers);
            job.has_consumers |= is_consumed != Some(false);
        }
        Ok(Self { queues, ..survey })
    }

    /// Finds the messages that have come since, but for those of streams and of what has failed
    pub(crate) async fn recount(&mut self, dialer: &Dialer) -> Result<(), Error> {
        (self.jobs, self.busy, self.in_use_count) = Default::default();
        for (vhost, mut queues) in self.queues.clone() {
            queues.retain(|it| !it.is_stream() && !self.failed.contains_key(&it.full_name()));
            if !self.closed.contains_key(&vhost) {
                self.add(&vhost, census::take(dialer, &vhost, &queues).await)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, vhost: &str, census: Result<Census, Error>) -> Result<(), Error> {
        if let Err(error @ Error::NoAccess(_)) = &census {
            self.closed.insert(vhost.into(), error.to_string());
            return Ok(());
        }
        for (queue, counts) in census? {
            let counts = match counts {
                Ok(counts) => counts,
                Err(fault) => {
                    self.give_up([(queue, fault.into())]);
                    continue;
                }
            };
            let job =
                Job { queue, message_count: counts.messages, has_consumers: counts.consumers > 0 };
            self.in_use_count += u64::from(job.has_consumers);
            match job {
                Job { has_consumers: true, .. } if job.queue.auto_delete => {
                    self.doomed.insert(job.queue.full_name());
                }
                _ if job.queue.is_stream() => self.jobs.push(job),
                Job { message_count: 0, .. } => {}
                Job { has_consumers: true, .. } => self.busy.push(job),
                Job { has_consumers: false, .. } => self.jobs.push(job),
            }
        }
        Ok(())
    }

    pub(crate) fn give_up(&mut self, failed: impl IntoIterator<Item = (Queue, Error)>) {
        let failed = failed.into_iter();
        self.failed
            .extend(failed.map(|(it, error)| (it.full_name(), format!("queue {it}: {error}"))));
    }

    /// The queues that go with their clients. At the target one would lock its owner out, or never go
    pub(crate) fn passing(&self) -> impl Iterator<Item = &Queue> {
        let all = self.queues.values().flatten();
        all.filter(|queue| queue.exclusive || self.doomed.contains(&queue.full_name()))
    }

    /// The messages that the jobs are to move, less those of streams
    pub(crate) fn waiting_count(&self) -> u64 {
        self.jobs.iter().filter(|job| !job.queue.is_stream()).map(|job| job.message_count).sum()
    }

    /// A line for each vhost and queue whose messages can't move now
    pub(crate) fn obstacles(&self) -> Vec<String> {
        let closed = self
            .closed
            .iter()
            .map(|(vhost, why)| format!("the messages of vhost '{vhost}': {why}"));
        let busy = self.busy.iter().map(|job| job.describe("it has consumers at the source"));
        closed.chain(self.failed.values().cloned()).chain(busy).collect()
    }

    /// The same at the end of a run, when any job that is left is an obstacle too
    pub(crate) fn left_behind(&self) -> Vec<String> {
        let filling = self.jobs.iter().map(|job| job.describe("more keep coming at the source"));
        self.obstacles().into_iter().chain(filling).collect()
    }
}

impl Job {
    fn describe(&self, obstacle: &str) -> String {
        format!("{} of queue {}: {obstacle}", Many(self.message_count, "message"), self.queue)
    }
}
