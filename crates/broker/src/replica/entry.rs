//! What a cluster's log is made of. Variants and fields are stored by position: add, never reorder.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// Names an entry of the cluster's log
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EntryId {
    /// The election whose winner made it
    pub term: u64,
    /// Its place
    pub index: u64,
}

/// One entry of the cluster's log
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogEntry {
    /// Its name
    pub id: EntryId,
    /// What it holds
    pub body: Body,
}

impl LogEntry {
    /// Whether its batch's changes have left memory
    pub(super) fn is_outline(&self) -> bool {
        matches!(&self.body, Body::Batch(batch) if batch.changes.is_empty())
    }
}

/// What an entry holds
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Body {
    /// The broker's changes
    Batch(Batch),
    /// A few bytes of the cluster's own
    Other(Bytes),
}

/// Consecutive changes, each of which would be one journal entry of a broker that runs alone
///
/// Their numbers go on from leader to leader, so a change that is in the log twice is made once.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub(crate) first_change: u64,
    pub(crate) last_change: u64,
    /// Empty only in an outline
    pub(crate) changes: Bytes,
}

impl Batch {
    /// Its size
    pub fn bytes(&self) -> usize {
        self.changes.len()
    }
}

/// Leaves the changes out, since they hold messages and password hashes
impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "changes {} to {}", self.first_change, self.last_change)
    }
}

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A committed entry, with what the cluster wants to know again when it resumes from there
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// The entry
    pub id: EntryId,
    /// A few bytes of the cluster's own
    pub note: Bytes,
}

/// A journal entry of a cluster's node. The journal is only ever appended to, and the log is not
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum LogRecord {
    Append(LogEntry),
    /// The entries from this index on are void
    Truncate(u64),
    /// What the cluster keeps about this node alone: who it is, and its vote
    Local(Bytes),
}

/// The note of a node's checkpoint
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Standing {
    /// The state holds the log up to here, and may hold later changes that are committed too
    pub(crate) position: Option<Position>,
    /// The last change that it holds
    pub(crate) last_change: u64,
    /// The log goes on after this entry, which is not past `position`
    pub(crate) purged: Option<EntryId>,
    pub(crate) local: Bytes,
}

impl Standing {
    /// Reads the note of a checkpoint at the journal's `index`
    pub(crate) fn decode(index: u64, note: &[u8]) -> Result<Self, postcard::Error> {
        match note {
            [] => Ok(Self { last_change: index, ..Self::default() }),
            _ => postcard::from_bytes(note),
        }
    }

    /// Empty while the folder is still that of a broker that runs alone
    pub(crate) fn encode(&self) -> Vec<u8> {
        if self.position.is_none() && self.local.is_empty() {
            return Vec::new();
        }
        postcard::to_stdvec(self).expect("it is plain data")
    }
}
