//! What a cluster's log is made of.

use std::fmt;
use std::ops::{Add, Range};

use arneb_core::ChangeNumber;
use bytes::Bytes;
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

/// Counts the entries of a cluster's log from zero
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Encode,
    Decode,
    Serialize,
    Deserialize,
)]
#[cbor(transparent)]
pub struct RaftIndex(#[n(0)] pub u64);

impl RaftIndex {
    /// Of the first entry
    pub const FIRST: Self = Self(0);
    /// Past every entry
    pub const END: Self = Self(u64::MAX);

    /// Of the entry that follows `last`, or else of the first
    pub fn after(last: Option<EntryId>) -> Self {
        last.map_or(Self::FIRST, |id| id.index + 1)
    }

    /// How many entries lie from `earlier` up to this one; zero if that is later
    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<u64> for RaftIndex {
    type Output = Self;

    fn add(self, count: u64) -> Self {
        Self(self.0 + count)
    }
}

/// Names an entry of the cluster's log
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode, Serialize, Deserialize,
)]
pub struct EntryId {
    /// The election whose winner made it
    #[n(0)]
    pub term: u64,
    /// Its place
    #[n(1)]
    pub index: RaftIndex,
}

/// One entry of the cluster's log
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Deserialize)]
pub struct LogEntry {
    /// Its name
    #[n(0)]
    pub id: EntryId,
    /// What it holds
    #[n(1)]
    pub body: Body,
}

/// What an entry holds
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Deserialize)]
pub enum Body {
    /// The broker's changes
    #[n(0)]
    Batch(#[n(0)] Batch),
    /// The cluster's [`Members`](crate::Members), or nothing
    #[n(1)]
    Other(#[cbor(n(0), with = "crate::encoding::shared_bytes")] Bytes),
}

/// Consecutive changes, each of which would be one journal entry of a broker that runs alone
///
/// Their numbers go on from leader to leader, so a change that is in the log twice is made once.
#[derive(Clone, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
pub struct Batch {
    #[n(0)]
    first_change: u64,
    #[n(1)]
    last_change: u64,
    /// Each as [`Change::encode`](crate::Change::encode) has written it
    #[cbor(n(2), with = "crate::encoding::shared_bytes")]
    pub changes: Bytes,
}

impl Batch {
    /// `numbers` must not be empty
    pub fn new(numbers: Range<ChangeNumber>, changes: Bytes) -> Self {
        Self { first_change: numbers.start.0, last_change: numbers.end.0 - 1, changes }
    }

    /// The number of its first change
    pub fn first_change(&self) -> ChangeNumber {
        ChangeNumber(self.first_change)
    }

    /// The number of its last change
    pub fn last_change(&self) -> ChangeNumber {
        ChangeNumber(self.last_change)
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

/// A committed entry, with what the cluster needs to resume from there
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
pub struct Position {
    /// The entry
    #[n(0)]
    pub id: EntryId,
    /// A [`ClusterNote`](crate::ClusterNote)
    #[cbor(n(1), with = "crate::encoding::shared_bytes")]
    pub note: Bytes,
}

/// A journal entry of a cluster's node. The journal is only ever appended to, and the log is not
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Deserialize)]
pub enum LogRecord {
    /// Takes the place of any entry that has its index, and of all after that
    #[n(0)]
    Append(#[n(0)] LogEntry),
    /// The entries from this index on are void
    #[n(1)]
    Truncate(#[n(0)] RaftIndex),
    /// The node's [`LocalState`](crate::LocalState)
    #[n(2)]
    Local(#[cbor(n(0), with = "crate::encoding::shared_bytes")] Bytes),
}

/// Where a node's checkpoint stands in the cluster's log
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode, Deserialize)]
pub struct Standing {
    /// The state holds the log up to here, and may hold later changes that are committed too
    #[n(0)]
    pub position: Option<Position>,
    #[n(1)]
    last_change: u64,
    /// The log goes on after this entry, which is not past `position`
    #[n(2)]
    pub purged: Option<EntryId>,
    /// The node's [`LocalState`](crate::LocalState)
    #[cbor(n(3), with = "crate::encoding::shared_bytes")]
    pub local: Bytes,
}

impl Standing {
    /// For a state that holds the changes up to `last_change`
    pub fn new(
        position: Option<Position>,
        last_change: ChangeNumber,
        purged: Option<EntryId>,
        local: Bytes,
    ) -> Self {
        Self { position, last_change: last_change.0, purged, local }
    }

    /// The last change that the state holds
    pub fn last_change(&self) -> ChangeNumber {
        ChangeNumber(self.last_change)
    }

    /// False until a cluster has been founded or joined, so the folder may still run alone
    pub fn is_of_cluster(&self) -> bool {
        self.position.is_some() || !self.local.is_empty()
    }
}
