//! What a channel's commit will do, and what the journal knows of one that takes several turns.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::ledger::Reservation;
use crate::record::Intention;
use crate::vhost::Routes;
use crate::{Entry, Message, Outcome};

/// One thing that a commit does
pub(crate) enum Step {
    /// Routed when it was published
    Publish {
        message: Message,
        routes: Routes,
        mandatory: bool,
        reservation: Reservation,
    },
    Settle {
        tag: u64,
        outcome: Outcome,
    },
    /// What a restart leaves of a step that was not durable
    Nothing,
}

#[derive(Default)]
pub(crate) struct Transaction {
    /// These are carried out first
    pub(crate) publishes: VecDeque<Step>,
    pub(crate) settlements: VecDeque<Step>,
    /// The memory that the publishes take
    pub(crate) bytes: u64,
    /// Every delivery below this tag is claimed, so a search for others can begin there
    pub(crate) unclaimed_from: u64,
    /// The work of journalling the steps that are not journalled yet
    pub(crate) unjournalled_work: usize,
    /// Its key among the vhost's intents, once it has one
    pub(crate) intent: Option<u64>,
    /// How many steps the intent has, and how many have been carried out
    pub(crate) journalled_count: usize,
    pub(crate) done_count: usize,
    /// Whether a full queue has refused one of its publishes
    pub(crate) is_partial: bool,
}

impl Transaction {
    /// A transaction waits in memory until its commit
    pub(crate) const BYTES_MAX: u64 = 512 << 20;
    /// One this small has some room even when large ones have taken all of theirs
    pub(crate) const SMALL_BYTES_MAX: u64 = 1 << 20;

    pub(crate) fn bytes_of(message: &Message, routes: &Routes) -> u64 {
        const ROUTE_BYTES: u64 = 16;
        2 * Entry::OVERHEAD_BYTES + message.size() as u64 + ROUTE_BYTES * routes.queues.len() as u64
    }

    /// The steps that are still to be carried out
    pub(crate) fn len(&self) -> usize {
        self.publishes.len() + self.settlements.len()
    }

    /// The first step that is neither carried out nor journalled
    pub(crate) fn next_to_journal(&self) -> Option<&Step> {
        let at = self.journalled_count.saturating_sub(self.done_count);
        self.publishes.get(at).or_else(|| self.settlements.get(at - self.publishes.len()))
    }
}

/// The journalled steps of a commit, as [`Record::Intend`](crate::Record::Intend) and the records
/// after it leave them
#[derive(Clone, Debug, Default)]
pub(crate) struct Intent {
    /// Each with the number of its first step. Those that are wholly carried out are dropped
    pub(crate) chunks: VecDeque<(u64, Arc<[Intention]>)>,
    /// The first step that has not been carried out; `None` until the commit is decided
    pub(crate) next_step: Option<u64>,
}

impl Intent {
    pub(crate) fn advance(&mut self, next_step: u64) {
        self.next_step = Some(next_step);
        let is_done =
            |(first, steps): &mut (u64, Arc<[_]>)| *first + steps.len() as u64 <= next_step;
        while self.chunks.pop_front_if(is_done).is_some() {}
    }

    /// The steps that a restart has to carry out
    pub(crate) fn steps_left(&self) -> impl Iterator<Item = &Intention> {
        let next_step = self.next_step.unwrap_or(u64::MAX);
        self.chunks.iter().flat_map(move |(first, steps)| {
            steps.iter().skip(next_step.saturating_sub(*first) as usize)
        })
    }
}
