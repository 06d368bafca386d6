//! The hops that are remembered, within a budget.
//!
//! A hop begins on the shelf of recent ones. When room is needed the oldest is forgotten, unless it
//! has failed or is still open: those move to shelves of their own, which good calls cannot crowd.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};

use arneb_core::{Publication, Spot};
use foldhash::HashMap;
use slotmap::{SlotMap, new_key_type};

use crate::hop::{Hop, Name};
use crate::{Kind, Micros, VhostId};

new_key_type! { pub(crate) struct HopKey; }

/// A hop's entries in the tables here and among the deadlines, with their spare capacity
const OVERHEAD_BYTES: usize = 288;
/// The same for each copy of a fanout
const COPY_BYTES: usize = 112;

const RECENT: usize = 0;
const OPEN: usize = 1;
const FAILED: usize = 2;

struct Kept {
    hop: Box<Hop>,
    shelf: u8,
    bytes: u32,
}

#[derive(Default)]
struct Shelf {
    /// Oldest first
    keys: VecDeque<HopKey>,
    bytes: usize,
}

pub(crate) struct Hops {
    kept: SlotMap<HopKey, Kept>,
    shelves: [Shelf; 3],
    /// By the hash of vhost and `_msg_id`
    calls: HashMap<u64, HopKey>,
    pub(crate) spots: HashMap<(VhostId, Spot), HopKey>,
    /// Every hop since then is remembered
    pub(crate) all_since: Micros,
    /// Every failed call since then is remembered
    pub(crate) failed_since: Micros,
}

impl Hops {
    pub(crate) fn new(now: Micros) -> Self {
        Self {
            kept: SlotMap::default(),
            shelves: Default::default(),
            calls: HashMap::default(),
            spots: HashMap::default(),
            all_since: now,
            failed_since: now,
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.shelves.iter().map(|shelf| shelf.bytes).sum()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Hop> {
        let hops = self.kept.values().map(|kept| &*kept.hop);
        hops.filter(|hop| hop.kind != Kind::Call || hop.call.is_some())
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Hop> {
        self.kept.values_mut().map(|kept| &mut *kept.hop)
    }

    fn hash(&self, vhost_id: VhostId, msg_id: &str) -> u64 {
        self.calls.hasher().hash_one((vhost_id, msg_id))
    }

    pub(crate) fn find_call(&self, vhost_id: VhostId, msg_id: &str) -> Option<HopKey> {
        let key = *self.calls.get(&self.hash(vhost_id, msg_id))?;
        (self[key].vhost_id == vhost_id && self[key].name(Name::MsgId) == msg_id).then_some(key)
    }

    /// Hides a call that is about to be inserted again. It keeps its room until its turn to go
    pub(crate) fn supersede(&mut self, key: HopKey) {
        let hop = &mut self.kept[key].hop;
        if let Some(spot) = hop.spot.take() {
            self.spots.remove(&(hop.vhost_id, spot));
        }
        hop.call = None;
    }

    pub(crate) fn insert(&mut self, hop: Hop) -> HopKey {
        let copy_count = if hop.fanout.is_some() { Publication::ARRIVALS_MAX } else { 0 };
        let bytes = size_of::<Hop>() + OVERHEAD_BYTES + hop.names.len() + copy_count * COPY_BYTES;
        let key = self.kept.insert(Kept { hop: Box::new(hop), shelf: 0, bytes: bytes as u32 });
        self.shelve(key, RECENT);
        let hop = &self.kept[key].hop;
        self.spots.extend(hop.spots().map(|spot| ((hop.vhost_id, spot), key)));
        if hop.call.is_some() {
            self.calls.insert(self.hash(hop.vhost_id, hop.name(Name::MsgId)), key);
        }
        key
    }

    /// Notes that a hop has come to hold more
    pub(crate) fn charge(&mut self, key: HopKey, bytes: usize) {
        let kept = &mut self.kept[key];
        kept.bytes += bytes as u32;
        self.shelves[usize::from(kept.shelf)].bytes += bytes;
    }

    fn shelve(&mut self, key: HopKey, index: usize) {
        let (kept, shelf) = (&mut self.kept[key], &mut self.shelves[index]);
        kept.shelf = index as u8;
        shelf.keys.push_back(key);
        shelf.bytes += kept.bytes as usize;
    }

    /// Forgets one hop and returns it, unless they all fit in `bytes_max`
    pub(crate) fn evict(&mut self, bytes_max: usize, now: Micros) -> Option<(HopKey, Box<Hop>)> {
        while self.bytes() > bytes_max {
            let is_over = |index: usize| self.shelves[index].bytes > bytes_max / 3;
            let from = [FAILED, OPEN].into_iter().find(|&it| is_over(it)).unwrap_or(RECENT);
            let key = self.shelves[from].keys.pop_front()?;
            let Kept { hop, bytes, .. } = &self.kept[key];
            self.shelves[from].bytes -= *bytes as usize;
            let (has_failed, is_open) =
                (hop.has_failed(now), hop.call.as_ref().is_some_and(|call| call.is_open));
            if has_failed && from != FAILED {
                self.shelve(key, FAILED);
            } else if is_open && from == RECENT {
                self.shelve(key, OPEN);
            } else {
                self.all_since = self.all_since.max(hop.sent_at);
                if has_failed || is_open {
                    self.failed_since = self.failed_since.max(hop.sent_at);
                }
                return Some((key, self.remove(key)));
            }
        }
        None
    }

    fn remove(&mut self, key: HopKey) -> Box<Hop> {
        let hop = self.kept.remove(key).expect("a shelf holds only hops that are kept").hop;
        for spot in hop.spots() {
            self.spots.remove(&(hop.vhost_id, spot));
        }
        let hash = self.hash(hop.vhost_id, hop.name(Name::MsgId));
        if hop.call.is_some() && self.calls.get(&hash) == Some(&key) {
            self.calls.remove(&hash);
        }
        hop
    }
}

impl Index<HopKey> for Hops {
    type Output = Hop;

    fn index(&self, key: HopKey) -> &Hop {
        &self.kept[key].hop
    }
}

impl IndexMut<HopKey> for Hops {
    fn index_mut(&mut self, key: HopKey) -> &mut Hop {
        &mut self.kept[key].hop
    }
}
