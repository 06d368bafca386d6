//! Which publishes wait for which commit.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use arneb_core::{ChangeNumber, Published};

use super::Confirm;
use crate::roster::ConfirmCounts;

/// Consecutive publishes that get the same answer at the same moment
#[derive(Clone, Copy, Debug)]
struct Group {
    /// The change that they wait for, or `CURRENT_TURN` until that is known
    awaited: ChangeNumber,
    last_tag: u64,
    is_refused: bool,
    is_returned: bool,
}

impl Group {
    fn answer(&self) -> (bool, bool) {
        (self.is_refused, self.is_returned)
    }
}

const CURRENT_TURN: ChangeNumber = ChangeNumber(u64::MAX);

/// The publishes of one channel that have not been answered
///
/// They are answered in order, so one confirm with `multiple` covers any run of them.
#[derive(Debug, Default)]
pub(super) struct Confirms {
    waiting: VecDeque<Group>,
    published_tag: u64,
    answered_tag: u64,
    /// As of the last poll, for listings
    counts: Arc<ConfirmCounts>,
    /// Shared by the vhost's channels
    vhost_confirmed_count: Arc<AtomicU64>,
}

impl Confirms {
    pub(super) fn new(vhost_confirmed_count: Arc<AtomicU64>) -> Self {
        Self { vhost_confirmed_count, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn counts(&self) -> Weak<ConfirmCounts> {
        Arc::downgrade(&self.counts)
    }

    /// A publish that was not mandatory must come as routed, so that it joins its neighbours' confirm
    #[inline]
    pub(super) fn push(&mut self, Published { is_refused, is_journalled, is_routed }: Published) {
        let is_returned = !is_routed;
        self.published_tag += 1;
        let awaited = if is_journalled { CURRENT_TURN } else { ChangeNumber::NONE };
        match self.waiting.back_mut() {
            Some(last) if last.answer() == (is_refused, is_returned) && awaited <= last.awaited => {
                last.last_tag = self.published_tag
            }
            _ => self.waiting.push_back(Group {
                awaited,
                last_tag: self.published_tag,
                is_refused,
                is_returned,
            }),
        }
    }

    /// Whether the latest publishes wait for [`Self::handle_journalled`]
    pub(super) fn awaits_turn(&self) -> bool {
        let mut latest = self.waiting.iter().rev().map(|group| group.awaited);
        latest.find(|&awaited| awaited != ChangeNumber::NONE) == Some(CURRENT_TURN)
    }

    /// Takes the change that the turn of the latest publishes has become
    pub(super) fn handle_journalled(&mut self, awaited: ChangeNumber) {
        let this_turn = self
            .waiting
            .iter_mut()
            .rev()
            .take_while(|group| matches!(group.awaited, ChangeNumber::NONE | CURRENT_TURN));
        this_turn
            .filter(|group| group.awaited == CURRENT_TURN)
            .for_each(|group| group.awaited = awaited);
    }

    pub(super) fn awaited(&self) -> Option<ChangeNumber> {
        self.waiting.front().map(|group| group.awaited)
    }

    /// The next answer that is safe now that `committed` would survive a power cut
    pub(super) fn poll(&mut self, committed: ChangeNumber) -> Option<Confirm> {
        self.counts.unconfirmed.store(self.published_tag - self.answered_tag, Relaxed);
        let is_safe = |group: &Group| group.awaited <= committed;
        let mut last = self.waiting.pop_front_if(|group| is_safe(group))?;
        while let Some(next) =
            self.waiting.pop_front_if(|group| is_safe(group) && group.answer() == last.answer())
        {
            last = next;
        }
        let count = last.last_tag - std::mem::replace(&mut self.answered_tag, last.last_tag);
        if !last.is_refused {
            self.counts.confirmed.store(self.counts.confirmed.load(Relaxed) + count, Relaxed);
            self.vhost_confirmed_count.fetch_add(count, Relaxed);
        }
        let Group { last_tag: tag, is_refused, is_returned, .. } = last;
        Some(Confirm { tag, multiple: count > 1, is_refused, is_returned })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn published(is_journalled: bool, is_refused: bool) -> Published {
        Published { is_routed: true, is_refused, is_journalled }
    }

    #[test]
    fn nothing_is_confirmed_ahead_of_its_commit_or_out_of_order() {
        let mut confirms = Confirms::default();
        for (is_journalled, is_refused) in
            [(false, false), (true, false), (false, false), (false, true), (true, false)]
        {
            confirms.push(published(is_journalled, is_refused));
        }
        confirms.handle_journalled(ChangeNumber(7));
        confirms.push(published(true, false));
        confirms.handle_journalled(ChangeNumber(9));
        let mut answers = |awaited| {
            std::iter::from_fn(|| confirms.poll(ChangeNumber(awaited))).collect::<Vec<_>>()
        };

        assert_eq!(
            answers(6),
            [Confirm { tag: 1, multiple: false, is_refused: false, is_returned: false }]
        );
        assert_eq!(
            answers(8),
            [
                Confirm { tag: 3, multiple: true, is_refused: false, is_returned: false },
                Confirm { tag: 4, multiple: false, is_refused: true, is_returned: false },
                Confirm { tag: 5, multiple: false, is_refused: false, is_returned: false },
            ]
        );
        assert_eq!(
            answers(9),
            [Confirm { tag: 6, multiple: false, is_refused: false, is_returned: false }]
        );
        assert_eq!(confirms.vhost_confirmed_count.load(Relaxed), 5, "a nack is no confirm");
    }
}
