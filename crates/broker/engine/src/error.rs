use std::io;

use arneb_auth::EditError;
use arneb_format::{FormatError, FormatLevel};
use arneb_store::{Damage, StoreError};

/// Why the broker cannot start or cannot go on
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The data folder cannot be used
    #[error(transparent)]
    Store(#[from] StoreError),
    /// Confirmed data is lost, and only an operator may decide to go on without it
    #[error("{0}. `arneb check-data` says more, and with `--salvage` keeps all that can be read")]
    Damaged(Damage),
    /// The checksums hold, so the disk is sound: a later release wrote it, or Arneb is at fault
    #[error("a record in the data folder cannot be decoded: {0}. Did a newer arneb write it?")]
    Undecodable(#[from] FormatError),
    /// A later release has stored, or may have stored, what this one would misread
    #[error(
        "the data has format level {found}, and this release reads up to {max}: use a newer arneb"
    )]
    NewerLevel {
        /// The data's
        found: FormatLevel,
        /// This release's
        max: FormatLevel,
    },
    /// The folder that was to be checked holds no broker's data
    #[error("there is no broker data in {}", .0.display())]
    NoData(std::path::PathBuf),
    /// Its node may have promised the others something, so it must not go on alone by mistake
    #[error(
        "the data in {} is that of a cluster's node: start it with its --node and --cluster, or see `arneb check-data --detach`",
        .0.display()
    )]
    ClusterData(std::path::PathBuf),
    /// A node that has lost entries could make the cluster lose them too
    #[error(
        "the data is that of a cluster's node: empty the folder, and the node gets it again from the others. If those are gone for good, add --detach"
    )]
    SalvageOfNode,
    /// A checkpoint's transfer has been overtaken by another, or by a change of leader
    #[error("the transfer of a checkpoint was given up")]
    Superseded,
    /// A replica was closed, or has met an error that is reported elsewhere
    #[error("the store has stopped")]
    Stopped,
    /// The first user's name is not allowed
    #[error(transparent)]
    FirstUser(#[from] EditError),
    /// The system refused a thread
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
}

impl Error {
    /// What is damaged, if that is the cause
    pub fn damage(&self) -> Option<&Damage> {
        match self {
            Self::Damaged(damage) | Self::Store(StoreError::Damaged(damage)) => Some(damage),
            _ => None,
        }
    }
}
