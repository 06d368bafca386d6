/// Why a message, or a value in it, could not be read
///
/// The text never quotes an argument or a result, since any of them may be a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// The text is not JSON, or a value has the wrong type
    #[error("bad {what}: {reason}")]
    Invalid {
        /// The part of the message that was being read
        what: String,
        /// What was expected, and what kind of value came
        reason: String,
    },
    /// A required key or argument is absent
    #[error("missing {0}")]
    Missing(String),
    /// The caller sent an argument that the method doesn't take
    #[error("unexpected argument {0:?}")]
    UnexpectedArgument(String),
    /// The envelope is from a later oslo.messaging than any that exists today
    #[error("unsupported envelope version {0:?}: expected \"2.0\"")]
    EnvelopeVersion(String),
    /// The sender's `kombu_compression` is neither `gzip` nor `bzip2`
    #[error("unsupported compression {0:?}")]
    Compression(String),
    /// A compressed body is larger than [`INFLATED_BYTES_MAX`](crate::INFLATED_BYTES_MAX)
    #[error("the body inflates to more than {} MiB", crate::INFLATED_BYTES_MAX >> 20)]
    TooLarge,
}

impl DecodeError {
    pub(crate) fn invalid(what: impl Into<String>, reason: impl ToString) -> Self {
        Self::Invalid { what: what.into(), reason: reason.to_string() }
    }

    /// Wraps serde's error, without the offending text that serde likes to quote
    pub(crate) fn json(what: impl Into<String>, error: &serde_json::Error) -> Self {
        let reason = error.to_string();
        let quotes = ["invalid type", "invalid value", "unknown variant"];
        if !quotes.iter().any(|start| reason.starts_with(start)) {
            return Self::invalid(what, reason);
        }
        let (came, expected) = reason.split_at(reason.rfind(", expected ").unwrap_or(reason.len()));
        let kind = came.split(['`', '"']).next().unwrap_or_default().trim_end();
        Self::invalid(what, format!("{kind}{expected}"))
    }
}

/// Why a value could not be written
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EncodeError {
    /// The value's `Serialize` failed, most often on a map whose keys aren't strings
    #[error("the value has no JSON form: {0}")]
    NotJson(String),
    /// Python methods take keyword arguments
    #[error("the arguments must be a JSON object, with one key for each parameter")]
    NotAnObject,
}

impl From<serde_json::Error> for EncodeError {
    fn from(error: serde_json::Error) -> Self {
        Self::NotJson(error.to_string())
    }
}

/// Returns the start of a text from the wire, short enough for an error
pub(crate) fn excerpt(text: &str) -> String {
    text.chars().take(64).collect()
}
