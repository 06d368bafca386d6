//! Builds a vhost from its records.

use std::sync::Arc;

use super::{EarlyReplies, Phase, Vhost};
use crate::arguments::with_queue_type;
use crate::backlog::{FetchPlanner, Order};
use crate::death::Reason;
use crate::effects::Reader;
use crate::entry::Content;
use crate::exchange::Exchange;
use crate::held_letters::HeldLetter;
use crate::queue::{Queue, QueueKey};
use crate::record::{Intention, Place, QueueId};
use crate::{Effects, Entry, QueueSpec, QueueType, Record, Refusal, Resource};

/// How far [`Vhost::replay`] got
#[derive(Debug)]
#[must_use]
pub enum Replayed {
    /// On to the next record
    Done,
    /// The record is about entries in a run: run the jobs, and then replay it again
    AfterRead(Record),
}

/// How a record does not fit the state that the records before it have made
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's text says what it is")]
pub enum ReplayError {
    #[error("a record is passed over: {0}")]
    Refused(#[from] Refusal),
    #[error("a record is passed over: there is no queue number {0}")]
    NoQueue(u64),
    #[error("a record is passed over: it removes a binding that does not exist")]
    NoBinding,
    #[error("a record is passed over: there is no policy '{0}'")]
    NoPolicy(Box<str>),
    #[error("{0} is declared a second time, which replaces the first")]
    Replaced(Resource),
    #[error("messages whose queue is lost are kept in {0}")]
    Orphans(Resource),
}

impl Vhost {
    /// Applies a record of a snapshot or of the journal
    ///
    /// A record that does not fit the state, as after a salvage, is an error, and replay can go on
    /// past it. Messages whose queue is lost are kept in one named `salvaged-N`.
    pub fn replay(&mut self, record: Record) -> Result<Replayed, ReplayError> {
        assert_eq!(self.phase, Phase::Replaying);
        let adopted = record.queues().map(|id| self.adopt_orphans(id)).fold(Ok(()), Result::and);
        let is_done = match &record {
            Record::Settle { queue, lane, seqs } => {
                self.replay_on(*queue, |queue, planner, effects| {
                    if !queue.rejected.is_empty() {
                        let settled = (*lane, seqs.start)..(*lane, seqs.end);
                        queue.rejected.extract_if(settled, |_| true).for_each(drop);
                    }
                    queue.backlog.replay_settle(*lane, seqs.clone(), planner, effects)
                })
            }
            &Record::Return { queue, lane, seq, returns } => {
                self.replay_on(queue, |queue, planner, effects| {
                    queue.backlog.replay_return((lane, seq), returns, planner, effects)
                })
            }
            &Record::Requeue { queue, lane, seq, returns, new_seq } => {
                self.replay_on(queue, |queue, planner, effects| {
                    let is_done =
                        queue.backlog.replay_return((lane, seq), returns, planner, effects);
                    if let Some(entry) = queue.backlog.take_returned(lane, seq, effects) {
                        queue.next_seq = queue.next_seq.max(new_seq);
                        queue.move_to_back(entry, effects);
                    }
                    is_done
                })
            }
            &Record::Reject { queue, lane, seq } => {
                self.replay_on(queue, |queue, planner, effects| {
                    queue.rejected.insert((lane, seq));
                    queue.backlog.replay_delivery(lane, seq, planner, effects)
                })
            }
            Record::Purge { queue, kept_below } => self
                .replay_on(*queue, |queue, planner, effects| {
                    queue.backlog.replay_purge(kept_below, planner, effects)
                }),
            Record::PurgeAllBut { queue, kept } => {
                self.replay_on(*queue, |queue, planner, effects| {
                    queue.backlog.replay_purge_all_but(kept, planner, effects)
                })
            }
            Record::Intend { steps, .. } => {
                let is_done = steps.iter().all(|step| self.load_for(step));
                if is_done {
                    self.apply_to_intents(&record);
                }
                Ok(is_done)
            }
            &Record::Release { queue, last } => self.replay_on(queue, |queue, planner, effects| {
                queue.holds_for.is_none() || queue.backlog.replay_release(last, planner, effects)
            }),
            _ => return self.replay_at_once(record).and(adopted).map(|()| Replayed::Done),
        };
        Ok(if is_done? { Replayed::Done } else { Replayed::AfterRead(record) })
    }

    /// Ends replay. Unless the last process stopped cleanly, any message may have been delivered
    ///
    /// It leaves a task for each commit that was decided and not completed.
    pub fn start(&mut self, stopped_cleanly: bool) {
        self.apply_policies();
        self.phase = Phase::Running;
        self.renew_allowance();
        for key in self.queues.keys().collect::<Vec<_>>() {
            let queue = &mut self.queues[key];
            (queue.used_at, queue.active_at) = (self.now, self.now);
            (queue.last_consumer.0, queue.recovered_below) = (self.now, queue.next_seq);
            match &mut queue.backlog.order {
                Order::Stream { committed_below, .. } => *committed_below = queue.next_seq,
                _ if !stopped_cleanly => queue.redelivered_below = queue.next_seq,
                _ => {}
            }
            for (lane, seq) in std::mem::take(&mut queue.rejected) {
                let entry = self.queues[key].backlog.take_returned(lane, seq, &mut self.effects);
                if let Some(entry) = entry {
                    self.hold_letter(key, HeldLetter { lane, entry, reason: Reason::Rejected });
                }
            }
            self.schedule(key);
        }
        self.resume_commits();
        self.arm_sweep();
        self.provide_event_exchange();
        if self.config.is_replicated {
            self.early_replies = EarlyReplies::starting_at(self.now);
        }
        self.queue_ids = Default::default();
        self.do_chores();
    }

    fn replay_at_once(&mut self, record: Record) -> Result<(), ReplayError> {
        match record {
            Record::DeclareExchange { spec, holding_queue } => {
                let (name, exchange) = (spec.name.clone(), Exchange::new(spec)?);
                let replaced = self.named_exchange(&name).map(|key| self.remove_exchange(key));
                self.add_exchange(exchange, holding_queue);
                if replaced.is_ok() {
                    return Err(ReplayError::Replaced(Resource::exchange(name, &self.name)));
                }
            }
            Record::DeleteExchange { name } => {
                _ = self.remove_exchange(self.named_exchange(&name)?)
            }
            Record::DeclareQueue { id, spec } => {
                let replaced = self.queue(&spec.name).map(|key| self.remove_queue(key));
                let key = self.add_queue(id, spec);
                if replaced.is_ok() {
                    return Err(ReplayError::Replaced(self.queue_resource(key)));
                }
            }
            Record::DeleteQueue { id } => _ = self.remove_queue(self.queue_by_id(id)?),
            Record::Bind(binding) => _ = self.bind(None, Arc::unwrap_or_clone(binding))?,
            Record::Unbind(binding) => {
                _ = self.remove_binding(&binding).ok_or(ReplayError::NoBinding)?
            }
            Record::SetPolicy(spec) => {
                self.policies.set(&spec);
                self.handle_policy_change();
            }
            Record::ClearPolicy { kind, name } => {
                if !self.clear_policy(kind, &name) {
                    return Err(ReplayError::NoPolicy(name));
                }
            }
            Record::Enqueue { message, places } => {
                if places.len() > 1 {
                    message.share(&self.ledger);
                }
                for Place { queue, lane, seq, time, returns } in places {
                    let mut entry = Entry::new(seq, time, true, Content::Loaded(message.clone()));
                    (entry.returns, entry.redelivered) = (returns, returns > 0);
                    self.restore_entry(queue, lane, true, entry)?;
                }
            }
            Record::Resident { queue, lane, in_tail, entry } => {
                self.restore_entry(queue, lane, in_tail, Entry::restore(entry, &self.ledger))?
            }
            Record::Runs { queue, lane, runs } => self.replay_on(queue, |queue, _, _| {
                queue.next_seq = runs.iter().map(|run| run.seqs.end).fold(queue.next_seq, u64::max);
                queue.backlog.restore_runs(lane, runs);
            })?,
            Record::Position { queue, next_seq, redelivered_below } => {
                self.replay_on(queue, |queue, _, _| {
                    (queue.next_seq, queue.redelivered_below) = (next_seq, redelivered_below);
                })?;
            }
            Record::Trim { queue, below_seq } => self.replay_on(queue, |queue, _, effects| {
                queue.backlog.replay_trim(below_seq, effects);
            })?,
            Record::Consumed { queue } => {
                self.replay_on(queue, |queue, _, _| queue.lives_for_consumers = true)?;
            }
            Record::Takeover { queue, takeover } => {
                self.replay_on(queue, |queue, _, _| queue.takeover = takeover)?;
            }
            Record::Bookmark { proxy, bookmark } => {
                self.bookmarks.insert(proxy, bookmark, self.now)
            }
            Record::Seen { queue, id, until } => self.replay_seen(queue, id, until),
            Record::Mark { queue, name, value } => {
                self.put_mark(self.queue_by_id(queue)?, &name, value)
            }
            Record::Retain { message, until } => self.retained.put(message, until),
            Record::AmendQueue { id, spec } => {
                self.replay_on(id, |queue, _, _| queue.amend(spec))?
            }
            Record::Advance { .. } | Record::Conclude { .. } => self.apply_to_intents(&record),
            Record::Settle { .. }
            | Record::Return { .. }
            | Record::Requeue { .. }
            | Record::Reject { .. }
            | Record::Purge { .. }
            | Record::PurgeAllBut { .. }
            | Record::Intend { .. }
            | Record::Release { .. } => {
                unreachable!("these may need a read")
            }
        }
        Ok(())
    }

    fn restore_entry(
        &mut self,
        queue: QueueId,
        lane: u8,
        in_tail: bool,
        entry: Entry,
    ) -> Result<(), ReplayError> {
        self.replay_on(queue, |queue, _, effects| {
            queue.next_seq = queue.next_seq.max(entry.seq + 1);
            queue.backlog.restore(lane, in_tail, entry, effects);
        })
    }

    /// Brings into memory the entry that a step settles. Returns false if that needs a read
    fn load_for(&mut self, step: &Intention) -> bool {
        let &Intention::Settle { queue, lane, seq, .. } = step else { return true };
        let load = |queue: &mut Queue, planner, effects: &mut _| {
            queue.backlog.replay_delivery(lane, seq, planner, effects)
        };
        // The queue may have been deleted since, which leaves the step nothing to do.
        self.replay_on(queue, load).unwrap_or(true)
    }

    fn queue_by_id(&self, id: QueueId) -> Result<QueueKey, ReplayError> {
        self.queue_ids.get(&id).copied().ok_or(ReplayError::NoQueue(id.0))
    }

    fn replay_on<T>(
        &mut self,
        id: QueueId,
        apply: impl FnOnce(&mut Queue, FetchPlanner, &mut Effects) -> T,
    ) -> Result<T, ReplayError> {
        let key = self.queue_by_id(id)?;
        let planner = self.planner(Reader::Queue(key));
        Ok(apply(&mut self.queues[key], planner, &mut self.effects))
    }

    /// Makes a queue for messages whose own is lost, which is an error to report
    fn adopt_orphans(&mut self, id: QueueId) -> Result<(), ReplayError> {
        if self.queue_ids.contains_key(&id) {
            return Ok(());
        }
        let mut name = format!("salvaged-{}", id.0);
        while self.queue(&name).is_ok() {
            name.push('+');
        }
        let spec = QueueSpec { name: name.into(), durable: true, ..QueueSpec::default() };
        let key = self.add_queue(id, Arc::new(with_queue_type(spec, QueueType::Classic)));
        Err(ReplayError::Orphans(self.queue_resource(key)))
    }
}
