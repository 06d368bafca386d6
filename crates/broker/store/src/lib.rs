//! The broker's data on disk: a short-lived journal, segments for backlogs, and checkpoints.
//!
//! The store keeps bytes and does not know what they mean. Its user's state is always the last
//! checkpoint plus the journal entries after it. It starts no thread; [`Store`] has three parts so
//! that each can be given one:
//!
//! - [`Journal`] makes entries durable, a batch for each sync.
//! - [`Segments`] writes, reads and compacts backlogs, and leaves their syncs to checkpoints.
//! - [`Checkpointer`] does the slow work: it writes checkpoints and prepares journal files.
//!
//! [`Recovery`] reads a folder back and then becomes the [`Store`]. [`Archive`] serves a cluster:
//! it reads journal entries again, and copies a checkpoint from one folder to another.
//!
//! All of this assumes of a [`Disk`] only that a sync is honest, that a rename is atomic, and that
//! a 512-byte sector is written whole or not at all.

mod checkpointer;
mod direct;
mod disk;
mod error;
mod folder;
mod frames;
mod handle;
mod journal;
mod manifest;
mod recovery;
mod segments;
#[cfg(feature = "sim")]
mod sim;
mod sizes;
mod transfer;

pub use checkpointer::{Checkpoint, Checkpointer};
pub use disk::{Disk, File, LocalDisk, Space};
pub use error::{Damage, StoreError};
pub use frames::{FRAME_OVERHEAD_BYTES, Frames};
pub use journal::{Journal, JournalIndex, JournalMark, JournalMarks, JournalPlace};
pub use manifest::ManifestWriter;
pub use recovery::{Found, Recovery, Store};
pub use segments::{SegmentRead, Segments, Unsynced};
#[cfg(feature = "sim")]
pub use sim::SimDisk;
pub use sizes::Sizes;
pub use transfer::{Archive, Export, Import, Piece};
