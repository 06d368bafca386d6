use std::fmt::Display;
use std::io::{self, ErrorKind};

/// Why a driver's call did not succeed, which decides what the node does next
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The storage is busy, out of reach or silent, and the call may or may not have taken effect.
    /// The node makes it again.
    #[error(transparent)]
    Transient(io::Error),
    /// Another attempt would fail too. The cause goes only to the node's log.
    #[error(transparent)]
    Failed(io::Error),
    /// The request cannot be met. The user reads this text, so it names no path and no secret.
    #[error("{0}")]
    Refused(String),
    /// [`Progress`](super::Progress) has told the call to stop
    #[error("the operation was cancelled, or this node no longer has it")]
    Stopped,
}

/// The outcome of a driver's call
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Makes an [`Error::Failed`]
    pub fn failed(cause: impl Display) -> Self {
        Self::Failed(io::Error::other(cause.to_string()))
    }

    /// Makes an [`Error::Transient`]
    pub fn transient(cause: impl Display) -> Self {
        Self::Transient(io::Error::other(cause.to_string()))
    }

    /// Whether the same call may succeed later
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Transient(_))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::TimedOut
            | ErrorKind::ResourceBusy
            | ErrorKind::ConnectionRefused
            | ErrorKind::ConnectionReset
            | ErrorKind::ConnectionAborted
            | ErrorKind::NotConnected
            | ErrorKind::HostUnreachable
            | ErrorKind::NetworkUnreachable
            | ErrorKind::NetworkDown => Self::Transient(error),
            _ => Self::Failed(error),
        }
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        io::Error::from(errno).into()
    }
}
