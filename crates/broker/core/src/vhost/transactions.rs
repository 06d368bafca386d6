//! Commits and rollbacks.
//!
//! A commit that fits one turn is atomic because it is one journal entry. A larger one goes like
//! this, and a crash between any two entries leaves all of it or none:
//!
//! | Turns | Records | A restart then |
//! |---|---|---|
//! | the first | `Intend`, with the steps, some in each turn | forgets them |
//! | the next | the steps' own records, and `Advance` past them | carries out the rest |
//! | the last | the last steps' own records, and `Conclude` | has nothing to do |
//!
//! The first `Advance` is the moment of the commit.

use std::mem;
use std::task::{Poll, Waker, ready};

use super::settle::Giver;
use super::work::work_of_bytes;
use super::{Routes, Vhost};
use crate::ledger::Reservation;
use crate::message::Rewrite;
use crate::record::Intention;
use crate::transaction::{Step, Transaction};
use crate::{ChannelKey, Message, Outcome, QueueType, Record, Refusal};

impl Step {
    pub(super) fn memory_bytes(&self) -> u64 {
        if let Self::Publish { reservation, .. } = self { reservation.bytes } else { 0 }
    }

    fn work_to_journal(&self) -> usize {
        match self {
            Self::Publish { message, routes, .. } => {
                routes.queues.len().max(1) + work_of_bytes(message.size())
            }
            Self::Settle { .. } | Self::Nothing => 1,
        }
    }
}

impl Vhost {
    /// Makes a channel transactional
    pub fn select_transactions(&mut self, key: ChannelKey) {
        self.channels[key].transaction.get_or_insert_default();
    }

    /// Carries out a channel's publishes and then its settlements, all or none. Resumable
    pub fn commit(&mut self, key: ChannelKey) -> Poll<Result<(), Refusal>> {
        self.channels[key].transaction.as_ref().ok_or(Refusal::NotTransactional)?;
        let work_max = self.config.work_per_turn;
        let is_too_large = |it: &Transaction| it.unjournalled_work > work_max && it.len() > 1;
        while is_too_large(self.transaction(key)) {
            ready!(self.poll_work());
            self.journal_steps(key, self.work_left);
        }
        let progress = self.carry_out_steps(key);
        self.after_settling(key);
        if progress.is_pending() {
            if self.transaction(key).done_count > 0 {
                self.journal_steps(key, usize::MAX);
                let next_step = self.transaction(key).done_count as u64;
                let intent = self.intent_of(key);
                self.journal_intent(Record::Advance { intent, next_step });
            }
            return Poll::Pending;
        }
        let is_partial = self.reset_transaction(key).is_partial;
        Poll::Ready(if is_partial { Err(Refusal::PartialCommit) } else { Ok(()) })
    }

    /// Drops a channel's publishes, and lets it settle again what it had settled. Resumable
    pub fn rollback(&mut self, key: ChannelKey) -> Poll<Result<(), Refusal>> {
        self.channels[key].transaction.as_ref().ok_or(Refusal::NotTransactional)?;
        while self.transaction(key).len() > 0 {
            ready!(self.poll_work());
            self.spend_work(1);
            if let Some(Step::Settle { tag, .. }) = self.take_step(key) {
                self.channels[key].unacked.get_mut(tag).expect("it is claimed").is_claimed = false;
            }
        }
        self.reset_transaction(key);
        Poll::Ready(Ok(()))
    }

    /// For a channel that closes: completes a commit that is decided, and rolls back any other
    pub(super) fn end_transaction(&mut self, key: ChannelKey) -> Poll<()> {
        match &self.channels[key].transaction {
            None => Poll::Ready(()),
            Some(transaction) if transaction.done_count > 0 => self.commit(key).map(drop),
            Some(_) => self.rollback(key).map(drop),
        }
    }

    /// Keeps a message for the commit
    pub(super) fn defer_publish(
        &mut self,
        key: ChannelKey,
        message: Message,
        routes: Routes,
        mandatory: bool,
    ) -> Result<(), Refusal> {
        let bytes = Transaction::bytes_of(&message, &routes);
        let own_bytes = self.transaction(key).bytes + bytes;
        if own_bytes > Transaction::BYTES_MAX {
            let max = Transaction::BYTES_MAX as usize;
            return Err(Refusal::Limit { what: "bytes in a transaction", max });
        }
        let max = self.config.transaction_bytes_max;
        let max = if own_bytes <= Transaction::SMALL_BYTES_MAX { max } else { max / 4 * 3 };
        if self.ledger.transaction_bytes() + bytes > max {
            return Err(Refusal::Limit {
                what: "bytes in all open transactions",
                max: max as usize,
            });
        }
        self.spend_work(routes.queues.len().max(1));
        let reservation = Reservation::new(&self.ledger, bytes);
        self.add_step(key, Step::Publish { message, routes, mandatory, reservation });
        Ok(())
    }

    /// Keeps a settlement for the commit. The delivery must be neither settled nor claimed
    pub(super) fn defer_settlement(&mut self, key: ChannelKey, tag: u64, outcome: Outcome) {
        self.channels[key].unacked.get_mut(tag).expect("it is not settled").is_claimed = true;
        self.spend_work(1);
        self.add_step(key, Step::Settle { tag, outcome });
    }

    fn transaction(&mut self, key: ChannelKey) -> &mut Transaction {
        self.channels[key].transaction.as_mut().expect("the channel is transactional")
    }

    fn add_step(&mut self, key: ChannelKey, step: Step) {
        let transaction = self.transaction(key);
        transaction.bytes += step.memory_bytes();
        transaction.unjournalled_work += step.work_to_journal();
        match step {
            Step::Publish { .. } => transaction.publishes.push_back(step),
            _ => transaction.settlements.push_back(step),
        }
    }

    fn take_step(&mut self, key: ChannelKey) -> Option<Step> {
        let transaction = self.transaction(key);
        let step =
            transaction.publishes.pop_front().or_else(|| transaction.settlements.pop_front())?;
        transaction.bytes -= step.memory_bytes();
        Some(step)
    }

    fn reset_transaction(&mut self, key: ChannelKey) -> Transaction {
        let ended = mem::take(self.transaction(key));
        if let Some(intent) = ended.intent {
            self.journal_intent(Record::Conclude { intent });
        }
        ended
    }

    /// Leaves chores
    fn carry_out_steps(&mut self, key: ChannelKey) -> Poll<()> {
        while self.transaction(key).len() > 0 {
            ready!(self.poll_work());
            let step = self.take_step(key).expect("one is left");
            let transaction = self.transaction(key);
            if transaction.done_count >= transaction.journalled_count {
                transaction.unjournalled_work -= step.work_to_journal();
            }
            transaction.done_count += 1;
            match step {
                Step::Publish { message, routes, mandatory, .. } => {
                    let published = self.complete_publish(key, message, &routes, mandatory);
                    self.transaction(key).is_partial |= published.is_refused;
                }
                Step::Settle { tag, outcome } => {
                    let unacked = self.channels[key].unacked.take(tag).expect("it is claimed");
                    self.conclude(key, unacked, outcome, Giver::Client);
                    self.bury_letters();
                }
                Step::Nothing => self.spend_work(1),
            }
        }
        Poll::Ready(())
    }

    /// Adds to the intent the next steps that it lacks, up to about `work_max` of them
    fn journal_steps(&mut self, key: ChannelKey, work_max: usize) {
        let transaction = self.transaction(key);
        let first_step = transaction.journalled_count.max(transaction.done_count);
        transaction.journalled_count = first_step;
        let (mut steps, mut work) = (Vec::new(), 0);
        while work < work_max
            && let Some(step) =
                self.channels[key].transaction.as_ref().and_then(|it| it.next_to_journal())
        {
            work += step.work_to_journal();
            steps.push(self.intention(key, step));
            self.transaction(key).journalled_count += 1;
        }
        self.transaction(key).unjournalled_work -= work;
        self.spend_work(work);
        if !steps.is_empty() {
            let (intent, first_step) = (self.intent_of(key), first_step as u64);
            self.journal_intent(Record::Intend { intent, first_step, steps: steps.into() });
        }
    }

    fn intent_of(&mut self, key: ChannelKey) -> u64 {
        let unused = self.intents.last_key_value().map_or(0, |(last, _)| last + 1);
        *self.transaction(key).intent.get_or_insert(unused)
    }

    /// What a restart would have to do for a step
    fn intention(&self, key: ChannelKey, step: &Step) -> Intention {
        match *step {
            Step::Publish { ref message, ref routes, .. } => {
                let queues = routes.queues.iter().filter_map(|&key| self.queues.get(key));
                let queues = Vec::from_iter(queues.filter(|it| it.keeps(message)).map(|it| it.id));
                match queues.is_empty() {
                    true => Intention::Nothing,
                    false => Intention::Publish { message: message.clone(), queues },
                }
            }
            Step::Settle { tag, outcome: outcome @ (Outcome::Ack | Outcome::Reject) } => {
                let unacked = self.channels[key].unacked.get(tag).expect("it is claimed");
                match self.queues.get(unacked.queue) {
                    Some(queue) if unacked.entry.durable && queue.kind != QueueType::Stream => {
                        let (lane, seq) = (unacked.lane, unacked.entry.seq);
                        let is_rejected = outcome == Outcome::Reject;
                        Intention::Settle { queue: queue.id, lane, seq, is_rejected }
                    }
                    _ => Intention::Nothing,
                }
            }
            // A restart requeues every delivery.
            Step::Settle { outcome: Outcome::Requeue | Outcome::Retry, .. } | Step::Nothing => {
                Intention::Nothing
            }
        }
    }

    fn journal_intent(&mut self, record: Record) {
        self.apply_to_intents(&record);
        self.effects.records.push(record);
    }

    pub(super) fn apply_to_intents(&mut self, record: &Record) {
        match *record {
            Record::Intend { intent, first_step, ref steps } => {
                self.intents
                    .entry(intent)
                    .or_default()
                    .chunks
                    .push_back((first_step, steps.clone()));
            }
            Record::Advance { intent, next_step } => {
                self.intents.entry(intent).or_default().advance(next_step);
            }
            Record::Conclude { intent } => {
                let ended = self.intents.remove(&intent).filter(|it| it.chunks.len() > 1);
                self.effects.garbage.extend(ended.map(|it| Box::new(it) as _));
            }
            _ => unreachable!("only these are about intents"),
        }
    }

    /// At the end of replay: has a connection of no client complete each commit that was decided
    pub(super) fn resume_commits(&mut self) {
        for (id, intent) in self.intents.clone() {
            let connection = self.connect(Waker::noop().clone());
            let key = self.open_channel(connection, 0);
            self.select_transactions(key);
            for intention in intent.steps_left() {
                let step = self.step_for(key, intention);
                self.transaction(key).bytes += step.memory_bytes();
                self.transaction(key).publishes.push_back(step);
            }
            let transaction = self.transaction(key);
            transaction.intent = Some(id);
            transaction.done_count = intent.next_step.unwrap_or(0) as usize;
            transaction.journalled_count = transaction.done_count + transaction.len();
            self.add_task(super::tasks::Task::Disconnect(connection));
        }
    }

    fn step_for(&mut self, channel: ChannelKey, intention: &Intention) -> Step {
        match *intention {
            Intention::Publish { ref message, ref queues } => {
                let mut routes = Routes::default();
                routes.queues.extend(queues.iter().filter_map(|id| self.queue_ids.get(id)));
                let message =
                    message.rewrite(Rewrite { may_be_repeat: true, ..Rewrite::default() });
                let bytes = Transaction::bytes_of(&message, &routes);
                let reservation = Reservation::new(&self.ledger, bytes);
                Step::Publish { message, routes, mandatory: false, reservation }
            }
            Intention::Settle { queue, lane, seq, is_rejected } => {
                let Some(&key) = self.queue_ids.get(&queue) else { return Step::Nothing };
                let entry = self.queues[key].backlog.take_returned(lane, seq, &mut self.effects);
                let Some(entry) = entry else { return Step::Nothing };
                self.channels[channel].last_tag += 1;
                self.await_settlement(key, channel, None, lane, entry);
                let tag = self.channels[channel].last_tag;
                self.channels[channel].unacked.get_mut(tag).expect("it is new").is_claimed = true;
                Step::Settle {
                    tag,
                    outcome: if is_rejected { Outcome::Reject } else { Outcome::Ack },
                }
            }
            Intention::Nothing => Step::Nothing,
        }
    }
}
