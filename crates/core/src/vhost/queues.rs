use std::sync::Arc;

use super::exchanges::RESERVED_PREFIX;
use super::timers::Timer;
use super::{DIRECT_REPLY_TO, Phase, Vhost};
use crate::arguments::{check_new_queue, compare_queues, with_queue_type};
use crate::consumer::Consumer;
use crate::exchange::ExchangeKey;
use crate::queue::{Queue, QueueKey};
use crate::record::QueueId;
use crate::{ConnectionKey, Output, QueueSpec, QueueType, Record, Refusal, Resource};

/// What a declare tells about a queue
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
            compare_queues(&queue.spec, queue.kind, &spec, resource)?;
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

    /// Drops the ready messages, and returns how many there were
    pub fn purge_queue(
        &mut self,
        caller: Option<ConnectionKey>,
        name: &str,
    ) -> Result<u64, Refusal> {
        let key = self.usable_queue(caller, name)?;
        self.refuse_if_stream(key, "queue.purge")?;
        self.observe_clearing(key);
        let queue = &mut self.queues[key];
        let count = queue.backlog.clear(&mut self.effects);
        if count > 0 && queue.is_kept {
            let mut kept: Vec<_> =
                queue.undelivered.iter().map(|(lane, entry, _)| (*lane, entry.seq)).collect();
            if queue.unacked.count > 0 {
                let held = self.channels.values().flat_map(|channel| channel.held());
                kept.extend(
                    held.filter(|it| it.queue == key && it.entry.durable)
                        .map(|it| (it.lane, it.entry.seq)),
                );
            }
            kept.sort_unstable();
            self.effects.records.push(Record::Purge { queue: queue.id, kept });
        }
        self.serve(key);
        Ok(count)
    }

    /// Deletes a queue. Returns its count of ready messages, if there was such a queue
    pub fn delete_queue(
        &mut self,
        caller: Option<ConnectionKey>,
        name: &str,
        if_unused: bool,
        if_empty: bool,
    ) -> Result<Option<u64>, Refusal> {
        let key = match self.usable_queue(caller, name) {
            Err(Refusal::NotFound(_)) => return Ok(None),
            found => found?,
        };
        let (queue, resource) = (&self.queues[key], self.queue_resource(key));
        let count = if queue.kind == QueueType::Stream { 0 } else { queue.backlog.ready.count };
        match queue.kind {
            QueueType::Quorum if if_unused || if_empty => {
                let flag = if if_unused { "if-unused" } else { "if-empty" };
                return Err(Refusal::ConditionalQuorumDelete { resource, flag });
            }
            QueueType::Classic if if_empty && count > 0 => return Err(Refusal::NotEmpty(resource)),
            QueueType::Classic if if_unused && !queue.consumers.is_empty() => {
                return Err(Refusal::InUse(resource));
            }
            _ => self.delete_queue_now(key),
        }
        Ok(Some(count))
    }

    /// Deletes every queue and held message, since the vhost itself is deleted
    pub fn clear(&mut self) {
        self.phase = Phase::Stopping;
        for key in self.exchanges.keys().collect::<Vec<_>>() {
            if let Some(queue) = self.exchanges[key].holding_queue.take() {
                self.discard_queue(queue);
            }
        }
        for key in self.queues.keys().collect::<Vec<_>>() {
            self.remove_queue(key);
        }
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
        let key = self.insert_queue(queue);
        self.queue_names.insert(name, key);
        self.totals.queues_created += 1;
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

    pub(super) fn delete_queue_now(&mut self, key: QueueKey) {
        let sources = self.remove_queue(key);
        self.auto_delete_exchanges(sources);
    }

    /// Returns the exchanges that lost a binding by it
    pub(super) fn remove_queue(&mut self, key: QueueKey) -> Vec<ExchangeKey> {
        let bindings = std::mem::take(&mut self.queues[key].incoming);
        let sources = bindings.iter().filter_map(|binding| self.remove_binding(binding)).collect();
        let queue = self.discard_queue(key);
        self.queue_names.remove(queue.spec.name.as_bytes());
        self.totals.queues_deleted += 1;
        if let Some(owner) = queue.owner.and_then(|owner| self.connections.get_mut(owner)) {
            owner.exclusive_queues.remove(&key);
        }
        for consumer in queue.consumers.all() {
            let Consumer { channel, spec, .. } = self.discard_consumer(consumer);
            let (connection, channel) =
                (self.channels[channel].connection, self.channels[channel].number);
            self.send(connection, Output::Cancel { channel, tag: spec.tag.clone() });
        }
        self.journal(queue.is_kept, || Record::DeleteQueue { id: queue.id });
        sources
    }

    /// Frees what a queue holds. Its unacknowledged messages go as they are settled
    pub(super) fn discard_queue(&mut self, key: QueueKey) -> Queue {
        self.observe_clearing(key);
        let mut queue = self.queues.remove(key).expect("the queue exists");
        queue.backlog.clear(&mut self.effects);
        self.effects.memory.held_bytes -= queue.undelivered_bytes;
        self.effects.wakers.append(&mut queue.waiters);
        self.timers.remove(&(queue.timer_at, Timer::Queue(key)));
        self.queue_ids.remove(&queue.id);
        queue
    }
}
