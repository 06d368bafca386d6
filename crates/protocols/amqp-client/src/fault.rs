//! The client's one error.

use arneb_amqp::ReplyCode;

/// Why a channel or a connection is of no more use
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    /// Trying again, on a new connection or channel, may work
    #[error("{0}")]
    Lost(String),
    /// The broker said no to a login or to an operation
    #[error("{text}")]
    Refused {
        /// AMQP's reply code
        code: u16,
        /// The broker's words
        text: String,
    },
}

impl Fault {
    pub(crate) fn lost(reason: impl ToString) -> Self {
        Self::Lost(reason.to_string())
    }

    pub(crate) fn refused(code: u16, text: &[u8]) -> Self {
        Self::Refused { code, text: String::from_utf8_lossy(text).into_owned() }
    }

    /// Tells whether trying again is futile
    ///
    /// It isn't for what is missing and can be declared, nor for a stream that is still starting.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Refused { code, text }
            if *code != ReplyCode::NotFound as u16 && !text.contains("have a running replica"))
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::lost(error)
    }
}

impl From<arneb_amqp::DecodeError> for Fault {
    fn from(error: arneb_amqp::DecodeError) -> Self {
        Self::Lost(format!("the peer doesn't speak AMQP 0-9-1: {error}"))
    }
}
