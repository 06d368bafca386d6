use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use serde::{Deserialize, Serialize};

use arneb_amqp::Value;

use super::exchanges::RESERVED_PREFIX;
use super::{DIRECT_REPLY_TO, Phase, Vhost};
use crate::arguments::TTL_MS_MAX;
use crate::arguments::{check_new_queue, compare_queues, with_queue_type};
use crate::effects::Reader;
use crate::queue::{Queue, QueueKey};
use crate::record::QueueId;
use crate::{ConnectionKey, QueueSpec, QueueType, Record, Refusal, Resource};

/// What a declare tells about a queue
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueStatus {
    /// Whether this declare made it
    pub is_new: bool,
    /// Its ready messages
    pub message_count: u64,
    /// Its consumers
    pub consumer_count: usize,
}

impl Vhost {
    /// Declares a queue, or checks that the one of that name is the same
    ///
    /// `server_named` says that the driver made the name up, so it may begin with `amq.`.
    pub fn declare_queue(
        &mut self,
        caller: Option<ConnectionKey>,
        spec: QueueSpec,
        server_named: bool,
    ) -> Result<QueueStatus, Refusal> {
        if spec.name.starts_with(DIRECT_REPLY_TO) {
            return self.check_queue(caller, &spec.name);
        }
        if spec.name.starts_with(RESERVED_PREFIX) && !server_named {
            return Err(Refusal::ReservedName { kind: "queue", name: spec.name });
        }
        self.totals.queues_declared += 1;
        let spec = with_queue_type(spec, self.config.default_queue_type);
        let resource = || Resource::queue(&*spec.name, &self.name);
        if let Some(&key) = self.queue_names.get(spec.name.as_bytes()) {
            let queue = &self.queues[key];
            if queue.owner != caller.filter(|_| spec.exclusive) {
                return Err(Refusal::Locked(resource()));
            }
            let is_relaxed = self.config.relaxes_redeclaration;
            compare_queues(&queue.spec, queue.kind, &spec, is_relaxed, resource)?;
            return Ok(self.use_queue(key));
        }
        check_new_queue(&spec, server_named, resource)?;
        if spec.exclusive && caller.is_none() {
            return Err(Refusal::BadProperty { property: "exclusive-owner", resource: resource() });
        }
        if self.queue_names.len() >= self.config.queue_count_max {
            let (vhost, max) = (self.name.clone(), self.config.queue_count_max);
            return Err(Refusal::QueueLimit { name: spec.name, vhost, max });
        }

        let spec = Arc::new(QueueSpec { durable: spec.durable && !spec.exclusive, ..spec });
        let id = QueueId(self.next_queue_id);
        self.journal(self.keeps(spec.durable, spec.exclusive), || Record::DeclareQueue {
            id,
            spec: spec.clone(),
        });
        let owner = caller.filter(|_| spec.exclusive);
        self.announce_queue("queue.created", &spec);
        let key = self.add_queue(id, spec);
        if let Some(owner) = owner {
            self.queues[key].owner = Some(owner);
            self.connections[owner].exclusive_queues.insert(key);
        }
        Ok(QueueStatus { is_new: true, ..self.use_queue(key) })
    }

    /// A passive declare
    pub fn check_queue(
        &mut self,
        caller: Option<ConnectionKey>,
        name: &str,
    ) -> Result<QueueStatus, Refusal> {
        if name == DIRECT_REPLY_TO || self.reply_routes.contains_key(name.as_bytes()) {
            return Ok(QueueStatus { is_new: false, message_count: 0, consumer_count: 1 });
        }
        let key = self.usable_queue(caller, name)?;
        Ok(self.use_queue(key))
    }

    /// Replaces or removes a queue's argument `x-expires`, if there is such a queue
    pub fn set_expiry(
        &mut self,
        caller: Option<ConnectionKey>,
        name: &str,
        expiry_ms: Option<u64>,
    ) -> Result<(), Refusal> {
        let key = match self.usable_queue(caller, name) {
            Err(Refusal::NotFound(_)) => return Ok(()),
            found => found?,
        };
        let queue = &self.queues[key];
        let expiry = expiry_ms.map(|ms| Value::I64(ms.cast_signed().clamp(1, TTL_MS_MAX)));
        let arguments = queue.spec.arguments.as_table();
        if arguments.get("x-expires") != expiry {
            let others = arguments.iter().filter(|(name, _)| name != b"x-expires");
            let arguments = others.chain(expiry.map(|it| (&b"x-expires"[..], it))).collect();
            let spec = Arc::new(QueueSpec { arguments, ..QueueSpec::clone(&queue.spec) });
            let (id, is_kept) = (queue.id, queue.is_kept);
            self.journal(is_kept, || Record::AmendQueue { id, spec: spec.clone() });
            self.queues[key].amend(spec);
        }
        self.use_queue(key);
        Ok(())
    }

    /// Drops the ready messages, and adds their number to `purged_count`. Resumable
    ///
    /// While some have to be read first, `waker` is told when to go on.
    pub fn purge_queue(
        &mut self,
        caller: Option<ConnectionKey>,
        name: &str,
        purged_count: &mut u64,
        waker: &Waker,
    ) -> Poll<Result<(), Refusal>> {
        let key = self.usable_queue(caller, name)?;
        self.refuse_if_stream(key, "queue.purge")?;
        self.observe_clearing(key);
        ready!(self.purge_retries(key, purged_count));
        let queue = &self.queues[key];
        // The record can only say from where on all is gone. So if some of a lane's older messages
        // are out of the queue and have to stay, the ready ones among them are settled one by one.
        let spares_some =
            queue.is_kept && (queue.unacked.count > 0 || !queue.held_letters.is_empty());
        while spares_some && let Some(pick) = self.queues[key].backlog.next_among_taken() {
            ready!(self.poll_work());
            let queue = &mut self.queues[key];
            if !pick.front.is_read() {
                queue.add_waiter(waker);
                self.want_read(Reader::Queue(key));
                self.do_chores();
                return Poll::Pending;
            }
            let (lane, entry) = queue.backlog.take(pick, &mut self.effects);
            self.effects.settle(queue.id, lane, &entry);
            *purged_count += 1;
            self.spend_work(1);
        }
        let queue = &mut self.queues[key];
        let count = queue.backlog.clear(&mut self.effects);
        if count > 0 && queue.is_kept {
            let kept_below = if spares_some { queue.backlog.taken_below() } else { Vec::new() };
            self.effects.records.push(Record::Purge { queue: queue.id, kept_below });
        }
        *purged_count += count;
        self.spend_work(1);
        self.serve(key);
        self.do_chores();
        Poll::Ready(Ok(()))
    }

    pub(super) fn queue(&self, name: &str) -> Result<QueueKey, Refusal> {
        let missing = || Refusal::NotFound(Resource::queue(name, &self.name));
        self.queue_names.get(name.as_bytes()).copied().ok_or_else(missing)
    }

    pub(super) fn usable_queue(
        &self,
        caller: Option<ConnectionKey>,
        name: &str,
    ) -> Result<QueueKey, Refusal> {
        let key = self.queue(name)?;
        match self.queues[key].owner {
            Some(owner) if Some(owner) != caller => Err(Refusal::Locked(self.queue_resource(key))),
            _ => Ok(key),
        }
    }

    pub(super) fn queue_resource(&self, key: QueueKey) -> Resource {
        Resource::queue(&*self.queues[key].spec.name, &self.name)
    }

    pub(super) fn refuse_if_stream(
        &self,
        key: QueueKey,
        method: &'static str,
    ) -> Result<(), Refusal> {
        match self.queues[key].kind {
            QueueType::Stream => {
                Err(Refusal::NotForStreams { method, resource: self.queue_resource(key) })
            }
            _ => Ok(()),
        }
    }

    /// Puts off its expiry, and counts it with nothing expired at its head
    fn use_queue(&mut self, key: QueueKey) -> QueueStatus {
        let queue = &mut self.queues[key];
        (queue.used_at, queue.active_at) = (self.now, self.now);
        self.serve(key);
        self.do_chores();
        self.queue_status(key)
    }

    pub(super) fn queue_status(&self, key: QueueKey) -> QueueStatus {
        let queue = &self.queues[key];
        QueueStatus {
            is_new: false,
            message_count: queue.backlog.ready.count,
            consumer_count: queue.consumers.len(),
        }
    }

    pub(super) fn add_queue(&mut self, id: QueueId, spec: Arc<QueueSpec>) -> QueueKey {
        let name = spec.name.as_bytes().into();
        let is_kept = self.keeps(spec.durable, spec.exclusive);
        let mut queue = Queue::new(id, spec, is_kept, None, self.now);
        queue.set_policy(self.policies.apply(&queue.spec.name, Some(queue.kind)));
        self.spend_work(self.work_of_policies());
        let key = self.insert_queue(queue);
        self.queue_names.insert(name, key);
        self.totals.queues_created += 1;
        self.review_federation(key, false);
        key
    }

    pub(super) fn insert_queue(&mut self, queue: Queue) -> QueueKey {
        let id = queue.id;
        self.next_queue_id = self.next_queue_id.max(id.0 + 1);
        let key = self.queues.insert(queue);
        if self.phase == Phase::Replaying {
            self.queue_ids.insert(id, key);
        }
        key
    }
}
