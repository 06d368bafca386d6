use std::fmt::Display;

use arneb_amqp::{DecodeError, Method, MethodId, ReplyCode, SHORT_STRING_BYTES_MAX};
use arneb_core::Refusal;
use arneb_engine::Failure;

/// Why the broker closes a channel or a connection
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Fault(Box<Detail>);

#[derive(Debug, PartialEq, Eq)]
struct Detail {
    code: ReplyCode,
    text: String,
    /// The request that caused it, if one did
    method: MethodId,
}

impl Fault {
    #[cold]
    pub(super) fn new(code: ReplyCode, explanation: impl Display) -> Self {
        let mut text = format!("{} - {explanation}", code.name());
        if text.len() > SHORT_STRING_BYTES_MAX {
            text.truncate(text.floor_char_boundary(SHORT_STRING_BYTES_MAX - "...".len()));
            text.push_str("...");
        }
        Self(Box::new(Detail { code, text, method: MethodId::default() }))
    }

    pub(super) fn caused_by(mut self, method: MethodId) -> Self {
        self.0.method = method;
        self
    }

    pub(super) fn code(&self) -> ReplyCode {
        self.0.code
    }

    pub(super) fn text(&self) -> &str {
        &self.0.text
    }

    /// The method that tells the client, on `channel`
    pub(super) fn close_method(&self, channel: u16) -> Method<'_> {
        let Detail { code, ref text, method: MethodId { class, method } } = *self.0;
        let (code, text) = (code as u16, text.as_bytes());
        match channel {
            0 => Method::ConnectionClose { code, text, class, method },
            _ => Method::ChannelClose { code, text, class, method },
        }
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.code(), refusal)
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self::new(failure.code(), failure)
    }
}

impl From<DecodeError> for Fault {
    fn from(error: DecodeError) -> Self {
        let code = match error {
            DecodeError::UnknownMethod(_) => ReplyCode::CommandInvalid,
            DecodeError::NotBasicClass(_) => ReplyCode::UnexpectedFrame,
            _ => ReplyCode::FrameError,
        };
        Self::new(code, error)
    }
}
