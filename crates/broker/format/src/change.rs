//! A change, and an entry of the journal.

use std::fmt;
use std::sync::Arc;

use arneb_auth::Edit;
use arneb_core::Record;
use minicbor::encode::ArrayIter;
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use crate::encoding::{read, write};
use crate::{FormatError, LogRecord, directory, record};

/// Says what may be stored: each release that adds to the format has a level one higher
///
/// A broker that runs alone takes its release's level as it starts. A cluster's rises once every
/// member can read the next, so its nodes can be upgraded in any order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FormatLevel(pub u32);

impl FormatLevel {
    /// That of data which states none
    pub const OLDEST: Self = Self(1);
    /// The highest that this release can read
    pub const NEWEST: Self = Self(2);
}

impl fmt::Display for FormatLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What is made durable as a whole or not at all. A checkpoint is a list of these too
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// Edits of users, vhosts and permissions; none, if the change only has to be committed
    Directory(Vec<Edit>),
    /// All that one turn has done
    Vhost {
        /// The vhost's name
        name: Arc<str>,
        /// In order
        records: Vec<Record>,
    },
    /// From here on, what this level adds to the format may be stored
    Level(FormatLevel),
}

/// What one entry of the journal holds
#[derive(Clone, Debug, PartialEq)]
pub enum JournalEntry {
    /// A broker that runs alone journals its changes
    Change(Change),
    /// A cluster's node journals the cluster's log, whose batches hold the changes
    Log(LogRecord),
}

/// `R` is a list of records: an iterator to write them, and a vector to read them
#[derive(Encode, Decode, Deserialize)]
enum Stored<'a, R> {
    #[n(0)]
    Directory(
        #[b(0)]
        #[serde(borrow)]
        Vec<directory::Edit<'a>>,
    ),
    #[n(1)]
    Vhost {
        #[b(0)]
        name: &'a str,
        #[n(1)]
        records: R,
    },
    #[n(2)]
    Log(#[n(0)] LogRecord),
    #[n(3)]
    Level(#[n(0)] u32),
}

impl Change {
    /// Appends its stored form
    pub fn encode(&self, out: &mut Vec<u8>) {
        let stored = match self {
            Self::Directory(edits) => Stored::Directory(edits.iter().map(Into::into).collect()),
            Self::Vhost { name, records } => Stored::Vhost {
                name,
                records: ArrayIter::new(records.iter().map(record::Record::from)),
            },
            Self::Level(level) => Stored::Level(level.0),
        };
        write(&stored, out);
    }

    /// Reads the change at the start of `bytes`, and returns it with what follows
    pub fn decode(bytes: &[u8]) -> Result<(Self, &[u8]), FormatError> {
        match JournalEntry::take(bytes)? {
            (JournalEntry::Change(change), rest) => Ok((change, rest)),
            (JournalEntry::Log(_), _) => Err(FormatError::NestedLog),
        }
    }

    /// About how much it adds to the journal
    pub fn weigh(&self) -> u64 {
        const EDIT_BYTES: u64 = 128;
        match self {
            Self::Directory(edits) => EDIT_BYTES * edits.len() as u64,
            Self::Vhost { records, .. } => records.iter().map(Record::weigh).sum(),
            Self::Level(_) => EDIT_BYTES,
        }
    }
}

impl LogRecord {
    /// Appends its form as a [`JournalEntry`]
    pub fn encode(self, out: &mut Vec<u8>) {
        write(&Stored::<()>::Log(self), out);
    }
}

impl JournalEntry {
    /// Reads what [`Change::encode`] or [`LogRecord::encode`] has written, in any release
    pub fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        Self::take(bytes).map(|(entry, _)| entry)
    }

    fn take(bytes: &[u8]) -> Result<(Self, &[u8]), FormatError> {
        let (stored, rest) = read::<Stored<'_, Vec<record::Record<'_>>>>(bytes)?;
        let change = match stored {
            Stored::Directory(edits) => Change::Directory(convert(edits)?),
            Stored::Vhost { name, records } => {
                Change::Vhost { name: name.into(), records: convert(records)? }
            }
            Stored::Level(level) => Change::Level(FormatLevel(level)),
            Stored::Log(record) => return Ok((Self::Log(record), rest)),
        };
        Ok((Self::Change(change), rest))
    }
}

fn convert<S, T: TryFrom<S>>(stored: Vec<S>) -> Result<Vec<T>, T::Error> {
    stored.into_iter().map(T::try_from).collect()
}
