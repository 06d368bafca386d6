use std::io;
use std::path::PathBuf;

use crate::text::Escaped;

/// Why a verb failed. No variant holds a password, and each prints as one line of plain text.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message says what it means")]
pub enum Error {
    #[error("{}", Escaped(.0))]
    Usage(String),
    #[error("bad API URL: {0} (expected http[s]://USER:PASSWORD@HOST:PORT, percent-encoded)")]
    Url(String),
    #[error("cannot use {path:?}: {}", Escaped(reason))]
    File { path: PathBuf, reason: String },
    #[error("{what} is not valid JSON: {cause}")]
    Json { what: &'static str, cause: serde_json::Error },
    #[error("no answer from {address}: {}", Escaped(&cause.to_string()))]
    Unreachable { address: String, cause: Box<ureq::Error> },
    #[error("{address} did not answer as a management API does")]
    NotTheApi { address: String },
    #[error("user {user:?} was refused: {}", Escaped(reason))]
    Unauthorized { user: String, reason: String },
    #[error("the broker refused ({status}): {}", Escaped(reason))]
    Refused { status: u16, reason: String },
    #[error("user {0:?} does not exist")]
    NoSuchUser(String),
    #[error("user {0:?} already exists")]
    UserExists(String),
    #[error("failed to authenticate user {0:?}")]
    BadLogin(String),
    #[error("{kind} {name:?} does not exist")]
    NotFound { kind: &'static str, name: String },
    #[error("{}", Escaped(.0))]
    Failed(String),
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
}

impl Error {
    /// The status from `sysexits.h` that `rabbitmqctl` gives in the same case
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Usage(_) | Self::Url(_) => 64,
            Self::File { .. } | Self::BadLogin(_) | Self::NotFound { .. } => 65,
            Self::NoSuchUser(_) => 67,
            Self::UserExists(_) => 70,
            Self::Output(_) => 74,
            Self::Unreachable { cause, .. } if matches!(**cause, ureq::Error::Timeout(_)) => 75,
            Self::Unauthorized { .. } => 77,
            Self::Json { .. }
            | Self::Unreachable { .. }
            | Self::NotTheApi { .. }
            | Self::Refused { .. }
            | Self::Failed(_) => 69,
        }
    }

    /// For `map_err`: gives a 404 the meaning that it has for this request
    pub(crate) fn if_missing(meaning: Self) -> impl FnOnce(Self) -> Self {
        |error| if error.is_missing() { meaning } else { error }
    }

    pub(crate) fn is_missing(&self) -> bool {
        matches!(self, Self::Refused { status: 404, .. })
    }

    pub(crate) fn not_found(kind: &'static str, name: &str) -> Self {
        Self::NotFound { kind, name: name.to_owned() }
    }

    /// The same words with another exit status, which `rabbitmqctl` gives for some verbs
    pub(crate) fn no_such(kind: &'static str, name: &str) -> Self {
        Self::Failed(Self::not_found(kind, name).to_string())
    }
}
