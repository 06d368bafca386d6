//! The messages that have died in a queue, and whose dead letters have not been sent yet.

use std::collections::VecDeque;
use std::mem;

use foldhash::HashSet;

use crate::backlog::{Fetch, FetchPlanner, Loaded, Spiller};
use crate::death::Reason;
use crate::effects::List;
use crate::entry::Tally;
use crate::memory::Holder;
use crate::queue::QueueKey;
use crate::{Effects, Entry, Memory, Millis};

#[derive(Clone)]
pub(crate) struct HeldLetter {
    pub(crate) lane: u8,
    pub(crate) entry: Entry,
    pub(crate) reason: Reason,
}

/// A letter waits here until its message is read and the journal has room. With `at-least-once` it
/// also waits until its queues can take it
#[derive(Default)]
pub(crate) struct HeldLetters {
    letters: VecDeque<HeldLetter>,
    /// They count against the length limit
    tally: Tally,
    /// None of so many first letters has a message to evict
    evicted_count: usize,
    /// The first letters have been tried, and wait for `retry_at`: for each, the queues that have it
    pub(crate) stuck: Vec<HashSet<QueueKey>>,
    /// The letter to try next
    pub(crate) next_at: usize,
    pub(crate) retry_at: Millis,
}

impl HeldLetters {
    /// Once so many are stuck, the rest wait behind them, as in RabbitMQ
    pub(crate) const STUCK_COUNT_MAX: usize = 32;
    const BYTES_MAX: u64 = 64 << 20;

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.letters.is_empty()
    }

    pub(crate) fn tally(&self) -> Tally {
        self.tally
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &HeldLetter> {
        self.letters.iter()
    }

    /// Whether nothing more may leave the queue, since any message that does could join these
    #[inline]
    pub(crate) fn is_full(&self, is_memory_short: bool) -> bool {
        let Tally { count, bytes, .. } = self.tally;
        count > 0
            && (bytes + count * Entry::OVERHEAD_BYTES >= Self::BYTES_MAX
                || is_memory_short && count >= Self::STUCK_COUNT_MAX as u64)
    }

    /// The letter to try next, unless all that may be tried are stuck
    pub(crate) fn next(&self) -> Option<&HeldLetter> {
        self.letters.get(self.next_at).filter(|_| self.next_at < Self::STUCK_COUNT_MAX)
    }

    pub(crate) fn push(&mut self, letter: HeldLetter, memory: &mut Memory) {
        memory.add(Holder::Delivered, &letter.entry);
        self.tally += letter.entry.tally();
        self.letters.push_back(letter);
    }

    /// Removes [`Self::next`]
    pub(crate) fn take_next(&mut self, memory: &mut Memory) -> HeldLetter {
        let letter = self.letters.remove(self.next_at).expect("there is a next one");
        memory.subtract(Holder::Delivered, &letter.entry);
        self.tally -= letter.entry.tally();
        self.evicted_count = self.evicted_count.saturating_sub(1);
        if self.letters.is_empty() {
            self.letters = VecDeque::new();
        }
        letter
    }

    pub(crate) fn clear(&mut self, effects: &mut Effects) {
        let Self { letters, .. } = mem::take(self);
        letters.iter().for_each(|letter| effects.memory.subtract(Holder::Delivered, &letter.entry));
        effects.discard(letters.len(), letters);
    }

    pub(crate) fn plan_load(&self, planner: FetchPlanner) -> Option<Fetch> {
        self.next()?;
        planner.load(List::DeadLetters, self.letters.range(self.next_at..).map(|it| &it.entry))
    }

    pub(crate) fn handle_load(&mut self, mut loaded: Loaded, memory: &mut Memory) {
        let entries = self.letters.iter_mut().map(|letter| &mut letter.entry);
        loaded.fill(entries, Holder::Delivered, memory);
        self.evicted_count = 0;
    }

    /// Evicts the messages of up to `count_max` letters, and returns how many it has looked at
    pub(crate) fn evict(&mut self, count_max: usize, spiller: &mut Spiller<'_>) -> usize {
        let unseen = self.letters.range_mut(self.evicted_count..).take(count_max);
        let evict =
            |letter: &mut HeldLetter| spiller.evict(Holder::Delivered, &mut letter.entry, true);
        let count = unseen.map(evict).take_while(|&is_evicted| is_evicted).count();
        self.evicted_count += count;
        count
    }
}
