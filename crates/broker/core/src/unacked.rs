//! A channel's deliveries that have not been settled.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use crate::consumer::ConsumerKey;
use crate::queue::QueueKey;
use crate::{Entry, Millis};

/// No change to the list moves or copies more deliveries than this, and no more room is spare
const CHUNK_LEN_MAX: usize = 2048;

/// A delivery that has not been settled
#[derive(Clone, Debug)]
pub(crate) struct Unacked {
    pub(crate) tag: u64,
    pub(crate) queue: QueueKey,
    /// `None` for a `basic.get`
    pub(crate) consumer: Option<ConsumerKey>,
    pub(crate) lane: u8,
    /// Whether an open transaction is to settle it, so that the client no longer may
    pub(crate) is_claimed: bool,
    pub(crate) entry: Entry,
    pub(crate) delivered_at: Millis,
}

/// A channel's deliveries by tag. Settling costs about the same in any order
#[derive(Clone, Debug, Default)]
pub(crate) struct UnackedList {
    /// The older ones, with the last tag that each chunk was given. None is empty, and a snapshot
    /// shares them until they change
    sealed: VecDeque<(u64, Arc<Chunk>)>,
    recent: Chunk,
    len: usize,
}

#[derive(Clone, Debug, Default)]
struct Chunk {
    /// Ascending. One that is settled out of turn leaves a gap, and the first is never a gap
    slots: VecDeque<(u64, Option<Unacked>)>,
    len: usize,
}

impl UnackedList {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The deliveries from `tag` on, in order
    pub(crate) fn iter_from(&self, tag: u64) -> impl Iterator<Item = &Unacked> {
        let sealed = self.sealed.range(self.chunk_of(tag)..).map(|(_, chunk)| &**chunk);
        sealed.chain([&self.recent]).flat_map(move |chunk| {
            let start = chunk.slots.partition_point(|&(other, _)| other < tag);
            chunk.slots.range(start..).filter_map(|(_, slot)| slot.as_ref())
        })
    }

    #[inline]
    pub(crate) fn first_tag(&self) -> Option<u64> {
        let oldest = self.sealed.front().map_or(&self.recent, |(_, chunk)| chunk);
        oldest.slots.front().map(|&(tag, _)| tag)
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, unacked: Unacked) {
        if self.recent.slots.len() == CHUNK_LEN_MAX {
            self.seal();
        }
        self.recent.slots.push_back((unacked.tag, Some(unacked)));
        (self.recent.len, self.len) = (self.recent.len + 1, self.len + 1);
    }

    pub(crate) fn get(&self, tag: u64) -> Option<&Unacked> {
        let chunk = self.sealed.get(self.chunk_of(tag)).map_or(&self.recent, |(_, chunk)| chunk);
        chunk.slots[chunk.position(tag)?].1.as_ref()
    }

    pub(crate) fn get_mut(&mut self, tag: u64) -> Option<&mut Unacked> {
        let at = self.chunk_of(tag);
        let chunk = self.sealed.get_mut(at).map_or(&mut self.recent, |(_, it)| Arc::make_mut(it));
        let at = chunk.position(tag)?;
        chunk.slots[at].1.as_mut()
    }

    #[inline]
    pub(crate) fn take(&mut self, tag: u64) -> Option<Unacked> {
        let unacked = match self.sealed.back() {
            Some(&(last_tag, _)) if tag <= last_tag => self.take_sealed(tag),
            _ => self.recent.take(tag),
        }?;
        self.len -= 1;
        Some(unacked)
    }

    fn take_sealed(&mut self, tag: u64) -> Option<Unacked> {
        let at = self.chunk_of(tag);
        let chunk = Arc::make_mut(&mut self.sealed[at].1);
        let unacked = chunk.take(tag);
        if chunk.len == 0 {
            self.sealed.remove(at);
        }
        unacked
    }

    /// A copy that shares all but a few deliveries with this list
    pub(crate) fn share(&mut self) -> Self {
        const COPIED_LEN_MAX: usize = 16;
        if self.recent.len > COPIED_LEN_MAX {
            self.seal();
        }
        self.clone()
    }

    fn seal(&mut self) {
        let last_tag = self.recent.slots.back().map_or(0, |&(tag, _)| tag);
        self.sealed.push_back((last_tag, mem::take(&mut self.recent).into()));
    }

    /// Where in `sealed` a delivery would be; past its end for a recent one
    fn chunk_of(&self, tag: u64) -> usize {
        self.sealed.partition_point(|&(last_tag, _)| last_tag < tag)
    }
}

impl Chunk {
    #[inline]
    fn position(&self, tag: u64) -> Option<usize> {
        match self.slots.front()? {
            (first, _) if *first == tag => Some(0),
            _ => self.slots.binary_search_by_key(&tag, |&(tag, _)| tag).ok(),
        }
    }

    #[inline]
    fn take(&mut self, tag: u64) -> Option<Unacked> {
        let at = self.position(tag)?;
        let unacked = self.slots[at].1.take()?;
        self.len -= 1;
        while self.slots.pop_front_if(|(_, slot)| slot.is_none()).is_some() {}
        if self.slots.len() > 2 * self.len + 16 {
            self.slots.retain(|(_, slot)| slot.is_some());
            self.slots.shrink_to(4 * self.len);
        }
        if self.len == 0 && self.slots.capacity() > 1024 {
            self.slots = VecDeque::new();
        }
        Some(unacked)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::Message;

    #[test]
    fn the_list_is_a_sorted_set_and_a_shared_copy_stays_as_it_was() {
        let message = Message::new(b"", b"", &Default::default(), &[0, 0], b"").unwrap();
        let entry = Entry::new(0, 0, true, crate::entry::Content::Loaded(message));
        let tags = |list: &UnackedList, from| Vec::from_iter(list.iter_from(from).map(|it| it.tag));
        let (mut list, mut model) = (UnackedList::default(), BTreeSet::new());
        let (mut rng, mut copy) = (fastrand::Rng::with_seed(1), (list.clone(), Vec::new()));
        for tag in 1..40_000 {
            let (queue, entry) = (QueueKey::default(), entry.clone());
            let (consumer, is_claimed) = (None, false);
            list.push(Unacked {
                tag,
                queue,
                consumer,
                lane: 0,
                is_claimed,
                entry,
                delivered_at: 0,
            });
            model.insert(tag);
            let other = if rng.u8(..4) == 0 { list.first_tag().unwrap() } else { rng.u64(..=tag) };
            assert_eq!(list.get(other).is_some(), model.contains(&other));
            assert_eq!(list.take(other).is_some(), model.remove(&other));
            if tag % 19_000 == 0 {
                assert_eq!(tags(&copy.0, 0), copy.1);
                assert_eq!(tags(&list, other), Vec::from_iter(model.range(other..).copied()));
                copy = (list.share(), tags(&list, 0));
            }
        }
        assert!(list.sealed.len() > 1 && list.len() == model.len());
    }
}
