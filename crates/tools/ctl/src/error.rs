use std::io;
use std::path::PathBuf;

use arneb_rabbitmq_files::MissingPlugin;
use serde_json::{Value, json};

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
    #[error("{}", Escaped(&.0.to_string()))]
    Settings(#[from] arneb_rabbitmq_files::Error),
    #[error("{}", Escaped(.0))]
    Unreachable(String),
    #[error("{}", Escaped(.0))]
    TimedOut(String),
    #[error("the broker is stopped or still starting: see start_app and await_startup")]
    NotRunning,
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
    BadValue(String),
    #[error(transparent)]
    MissingPlugin(#[from] MissingPlugin),
    #[error("timed out before {0} nodes of the cluster were running")]
    TooFewNodes(usize),
    #[error("{verb} is not supported: {reason}")]
    Unsupported { verb: &'static str, reason: &'static str },
    /// `details` is an object that RabbitMQ's commands add to the error's JSON
    #[error("{}", Escaped(message))]
    CheckFailed { message: String, details: Value },
    #[error("{}", Escaped(.0))]
    Failed(String),
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
}

impl Error {
    /// The status from `sysexits.h` that `rabbitmqctl` gives in the same case
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Usage(_) | Self::Url(_) | Self::NotRunning => 64,
            Self::File { .. } | Self::BadLogin(_) | Self::BadValue(_) | Self::NotFound { .. } => 65,
            Self::NoSuchUser(_) => 67,
            Self::UserExists(_) | Self::MissingPlugin(_) | Self::TooFewNodes(_) => 70,
            Self::Output(_) => 74,
            Self::TimedOut(_) => 75,
            Self::Unauthorized { .. } => 77,
            Self::Settings(_) => 78,
            Self::Json { .. }
            | Self::Unreachable(_)
            | Self::Unsupported { .. }
            | Self::CheckFailed { .. }
            | Self::NotTheApi { .. }
            | Self::Refused { .. }
            | Self::Failed(_) => 69,
        }
    }

    /// As RabbitMQ's commands print an error under `--formatter json`
    pub(crate) fn to_json(&self) -> Value {
        let mut json = match self {
            Self::CheckFailed { details, .. } => details.clone(),
            _ => json!({}),
        };
        json["result"] = "error".into();
        json["message"] = self.to_string().into();
        json
    }

    pub(crate) fn too_slow(who: &str) -> Self {
        Self::TimedOut(format!("no answer from {who} in time"))
    }

    /// Whether a node that is starting, or has no leader yet, would give it
    pub(crate) fn may_pass(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::NotRunning | Self::Refused { status: 503, .. })
    }

    /// For `map_err`: gives a 404 the meaning that it has for this request
    pub(crate) fn if_missing(meaning: Self) -> impl FnOnce(Self) -> Self {
        |error| if error.is_missing() { meaning } else { error }
    }

    /// Whether the API answered 404
    pub fn is_missing(&self) -> bool {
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
