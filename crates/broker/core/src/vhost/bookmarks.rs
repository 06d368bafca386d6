//! How far each of a cluster's clients had come, so that a new leader can tell it where to go on.

use std::mem;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::Vhost;
use crate::{Millis, Record};

/// A bookmark matters until its client has heard of the commit, which takes a failover at most
const KEPT_MS: Millis = 60_000;
/// Of one generation. So many clients in a minute shorten the time for which theirs are kept
const COUNT_MAX: usize = 100_000;

/// Names a client throughout a cluster, and from one leader to the next
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProxyId(pub u64);

/// What has become of a client's commands, which it numbers. It is in the same change as their effects
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    /// No later command has had a lasting effect
    pub begun: u64,
    /// Up to this one, any may have been refused, returned or left unfinished. Those after it and
    /// up to `begun` have succeeded
    pub doubtful: u64,
}

/// Two generations, of which the older is dropped whole. Every node does that by its own time
#[derive(Clone, Default)]
pub(super) struct Bookmarks {
    newer: OrdMap<ProxyId, Bookmark>,
    older: OrdMap<ProxyId, Bookmark>,
    /// All of `older` is from before this
    newer_since: Millis,
}

impl Bookmarks {
    pub(super) fn insert(&mut self, proxy: ProxyId, bookmark: Bookmark, now: Millis) {
        self.expire(now);
        self.newer.insert(proxy, bookmark);
    }

    pub(super) fn expire(&mut self, now: Millis) {
        if now.abs_diff(self.newer_since) >= KEPT_MS || self.newer.len() >= COUNT_MAX {
            (self.older, self.newer_since) = (mem::take(&mut self.newer), now);
        }
    }

    pub(super) fn records(&self) -> impl Iterator<Item = Record> {
        let all = self.older.iter().chain(&self.newer);
        all.map(|(&proxy, &bookmark)| Record::Bookmark { proxy, bookmark })
    }
}

impl Vhost {
    /// The client's last bookmark, unless it has set none for a minute or two
    pub fn bookmark(&self, proxy: ProxyId) -> Option<Bookmark> {
        let Bookmarks { newer, older, .. } = &self.bookmarks;
        newer.get(&proxy).or_else(|| older.get(&proxy)).copied()
    }

    /// Journals a client's bookmark with the effects of this turn
    pub fn set_bookmark(&mut self, proxy: ProxyId, bookmark: Bookmark) {
        self.bookmarks.insert(proxy, bookmark, self.now);
        self.effects.records.push(Record::Bookmark { proxy, bookmark });
    }

    /// Whether this turn has had a lasting effect so far
    pub fn has_records(&self) -> bool {
        !self.effects.records.is_empty()
    }
}
