use std::collections::VecDeque;

use crate::consumer::ConsumerKey;
use crate::queue::QueueKey;
use crate::{Entry, Millis};

/// A delivery that has not been settled
#[derive(Debug)]
pub(crate) struct Unacked {
    pub(crate) tag: u64,
    pub(crate) queue: QueueKey,
    /// `None` for a `basic.get`
    pub(crate) consumer: Option<ConsumerKey>,
    pub(crate) lane: u8,
    pub(crate) entry: Entry,
    pub(crate) delivered_at: Millis,
}

/// A channel's deliveries by tag. Settling costs about the same in any order
#[derive(Debug, Default)]
pub(crate) struct UnackedList {
    /// Ascending. One that is settled out of turn leaves a gap, and the first is never a gap
    slots: VecDeque<(u64, Option<Unacked>)>,
    len: usize,
}

impl UnackedList {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Unacked> {
        self.slots.iter().filter_map(|(_, slot)| slot.as_ref())
    }

    #[inline]
    pub(crate) fn push(&mut self, unacked: Unacked) {
        self.slots.push_back((unacked.tag, Some(unacked)));
        self.len += 1;
    }

    /// Takes back deliveries whose settling was rolled back
    pub(crate) fn restore(&mut self, unacked: impl Iterator<Item = Unacked>) {
        unacked.for_each(|unacked| self.push(unacked));
        self.slots.retain(|(_, slot)| slot.is_some());
        self.slots.make_contiguous().sort_by_key(|&(tag, _)| tag);
    }

    #[inline]
    fn position(&self, tag: u64) -> Option<usize> {
        match self.slots.front()? {
            (first, _) if *first == tag => Some(0),
            _ => self.slots.binary_search_by_key(&tag, |&(tag, _)| tag).ok(),
        }
    }

    pub(crate) fn contains(&self, tag: u64) -> bool {
        self.position(tag).is_some_and(|at| self.slots[at].1.is_some())
    }

    /// Takes the oldest delivery, if its tag is at most `tag`
    #[inline]
    pub(crate) fn take_up_to(&mut self, tag: u64) -> Option<Unacked> {
        let &(oldest, _) = self.slots.front().filter(|&&(oldest, _)| oldest <= tag)?;
        self.take(oldest)
    }

    #[inline]
    pub(crate) fn take(&mut self, tag: u64) -> Option<Unacked> {
        let at = self.position(tag)?;
        let unacked = self.slots[at].1.take()?;
        self.len -= 1;
        while self.slots.pop_front_if(|(_, slot)| slot.is_none()).is_some() {}
        if self.slots.len() > 2 * self.len + 16 {
            self.slots.retain(|(_, slot)| slot.is_some());
        }
        if self.len == 0 && self.slots.capacity() > 1024 {
            self.slots = VecDeque::new();
        }
        Some(unacked)
    }
}
