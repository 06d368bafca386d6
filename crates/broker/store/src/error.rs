use std::io;
use std::path::PathBuf;

use crate::folder::FORMAT_VERSION;

/// Why the store could not do something
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// Nothing was lost, and trying again may work: usually the disk is full
    #[error("cannot {action} {}: {error}", path.display())]
    Io {
        /// What was tried
        action: &'static str,
        /// The file or folder
        path: PathBuf,
        /// What the system said
        error: io::Error,
    },
    /// The kernel may have dropped the data and would call a second sync a success, so the
    /// process must stop and recover from what is really on disk
    #[error("cannot sync {}: {error}", path.display())]
    Sync {
        /// The file or folder
        path: PathBuf,
        /// What the system said
        error: io::Error,
    },
    /// What was written and synced has been altered since
    #[error(transparent)]
    Damaged(#[from] Damage),
    /// Every journal file is used, and the [`Checkpointer`](crate::Checkpointer) has not made another
    #[error("no journal file is ready")]
    NoJournalFile,
    /// Two writers would destroy each other's data
    #[error("another broker is using {}", .0.display())]
    Locked(PathBuf),
    /// A later release wrote the folder
    #[error(
        "{} has format version {found}, and this release reads up to {FORMAT_VERSION}: use a newer arneb",
        path.display()
    )]
    NewerFormat {
        /// The file that says so
        path: PathBuf,
        /// Its version
        found: u32,
    },
}

impl StoreError {
    /// Whether the process must stop
    pub fn is_fatal(&self) -> bool {
        matches!(self, Self::Sync { .. } | Self::Damaged(_))
    }

    /// Whether freeing disk space would help
    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self.io_kind(), Some(StorageFull | QuotaExceeded))
    }

    pub(crate) fn is_not_found(&self) -> bool {
        self.io_kind() == Some(io::ErrorKind::NotFound)
    }

    fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Self::Io { error, .. } => Some(error.kind()),
            _ => None,
        }
    }
}

/// Data that was synced and can no longer be read
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize)]
#[error("{} is damaged: {detail}", path.display())]
pub struct Damage {
    /// The file
    pub path: PathBuf,
    /// What is wrong with it
    pub detail: String,
}
