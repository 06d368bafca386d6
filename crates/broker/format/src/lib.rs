//! What the broker stores, and how that is encoded.
//!
//! The stored types are apart from the ones that the broker works with, so either can change
//! without the other. They are encoded as CBOR, in which each field and variant has a number.
//!
//! # Changing what is stored
//!
//! - Never change or reuse a number, and never remove or reorder a field or a variant.
//! - Add a field at the end, as an `Option` with the next number and with `#[serde(skip)]`. Data
//!   that lacks it reads as `None`. Add a variant at the end, with the next number.
//! - Raise [`FormatLevel::NEWEST`], and write the addition only once the engine's level has reached
//!   that. An older release would skip the field, and fail on the variant.
//!
//! Format 1, of release 0.1.0, was `postcard`, which has no numbers. It is read by position into the
//! same stored types, which is what `serde` is for here. The first byte tells the two apart.

mod backlog;
mod change;
mod directory;
mod encoding;
mod log;
mod members;
mod note;
mod record;
#[cfg(test)]
mod tests;
mod topology;

pub use change::{Change, FormatLevel, JournalEntry};
pub use encoding::FormatError;
pub use log::{Batch, Body, EntryId, LogEntry, LogRecord, Position, RaftIndex, Standing};
pub use members::{ClusterNote, LocalState, MemberAddress, Members, Opaque, Vote};
pub use note::{CheckpointNote, ClockReading};
