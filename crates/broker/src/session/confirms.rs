use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use arneb_amqp::Method;
use arneb_core::Published;

/// Consecutive publishes that get the same answer at the same moment
#[derive(Clone, Copy, Debug)]
struct Group {
    /// The journal entry that they wait for: zero for none, `CURRENT_TURN` until it is known
    index: u64,
    last_tag: u64,
    is_refused: bool,
}

const CURRENT_TURN: u64 = u64::MAX;

/// The publishes of one channel that have not been answered
///
/// They are answered in order, so one method with `multiple` covers any run of them.
#[derive(Debug, Default)]
pub(super) struct Confirms {
    waiting: VecDeque<Group>,
    published_tag: u64,
    answered_tag: u64,
    /// The difference of the two at the last poll, for listings
    unanswered_count: Arc<AtomicU64>,
}

impl Confirms {
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn unanswered_count(&self) -> Weak<AtomicU64> {
        Arc::downgrade(&self.unanswered_count)
    }

    #[inline]
    pub(super) fn push(&mut self, Published { is_refused, is_journalled, .. }: Published) {
        self.published_tag += 1;
        let index = if is_journalled { CURRENT_TURN } else { 0 };
        match self.waiting.back_mut() {
            Some(last) if last.is_refused == is_refused && index <= last.index => {
                last.last_tag = self.published_tag
            }
            _ => self.waiting.push_back(Group { index, last_tag: self.published_tag, is_refused }),
        }
    }

    /// Whether the latest publishes wait for [`Self::handle_journalled`]
    pub(super) fn awaits_turn(&self) -> bool {
        self.waiting.back().is_some_and(|group| group.index == CURRENT_TURN)
    }

    /// Takes the index that the turn of the latest publishes was given
    pub(super) fn handle_journalled(&mut self, index: u64) {
        let this_turn = self
            .waiting
            .iter_mut()
            .rev()
            .take_while(|group| matches!(group.index, 0 | CURRENT_TURN));
        this_turn.filter(|group| group.index == CURRENT_TURN).for_each(|group| group.index = index);
    }

    pub(super) fn awaited_index(&self) -> Option<u64> {
        self.waiting.front().map(|group| group.index)
    }

    /// The next answer that is safe now that `committed_index` would survive a power cut
    pub(super) fn poll(&mut self, committed_index: u64) -> Option<Method<'static>> {
        self.unanswered_count.store(self.published_tag - self.answered_tag, Relaxed);
        let is_safe = |group: &Group| group.index <= committed_index;
        let mut last = self.waiting.pop_front_if(|group| is_safe(group))?;
        while let Some(next) =
            self.waiting.pop_front_if(|group| is_safe(group) && group.is_refused == last.is_refused)
        {
            last = next;
        }
        let delivery_tag = last.last_tag;
        let multiple = delivery_tag - std::mem::replace(&mut self.answered_tag, delivery_tag) > 1;
        Some(match last.is_refused {
            true => Method::BasicNack { delivery_tag, multiple, requeue: false },
            false => Method::BasicAck { delivery_tag, multiple },
        })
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
        confirms.handle_journalled(7);
        confirms.push(published(true, false));
        confirms.handle_journalled(9);
        let mut answers = |index| std::iter::from_fn(|| confirms.poll(index)).collect::<Vec<_>>();

        assert_eq!(answers(6), [Method::BasicAck { delivery_tag: 1, multiple: false }]);
        assert_eq!(
            answers(8),
            [
                Method::BasicAck { delivery_tag: 3, multiple: true },
                Method::BasicNack { delivery_tag: 4, multiple: false, requeue: false },
                Method::BasicAck { delivery_tag: 5, multiple: false },
            ]
        );
        assert_eq!(answers(9), [Method::BasicAck { delivery_tag: 6, multiple: false }]);
    }
}
