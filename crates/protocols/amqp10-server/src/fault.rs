//! The error that ends a link, a session or a connection, or rejects a message.

use std::fmt::{self, Display};

use arneb_amqp::ReplyCode;
use arneb_amqp10::descriptor::ERROR;
use arneb_amqp10::{Fields, Value};
use arneb_engine::Failure;

pub(crate) const INVALID_FIELD: &str = "amqp:invalid-field";
pub(crate) const NOT_ALLOWED: &str = "amqp:not-allowed";
pub(crate) const NOT_IMPLEMENTED: &str = "amqp:not-implemented";
pub(crate) const LIMIT_EXCEEDED: &str = "amqp:resource-limit-exceeded";
pub(crate) const UNAUTHORIZED: &str = "amqp:unauthorized-access";
pub(crate) const TOO_LARGE: &str = "amqp:link:message-size-exceeded";

/// With the rest of its frame, it then fits the smallest that a client may ask for
const TEXT_BYTES_MAX: usize = 400;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fault(Box<(&'static str, String)>);

impl Fault {
    #[cold]
    pub(crate) fn new(condition: &'static str, text: impl Display) -> Self {
        let mut text = text.to_string();
        text.truncate(text.floor_char_boundary(TEXT_BYTES_MAX));
        Self((condition, text).into())
    }

    pub(crate) fn missing(field: &str) -> Self {
        Self::new(
            INVALID_FIELD,
            format_args!("the field {field} is missing, or has the wrong type"),
        )
    }

    /// Adds the field `error`
    pub(crate) fn write(fault: Option<&Self>, fields: &mut Fields<'_>) {
        if let Some((condition, text)) = fault.map(|it| &*it.0) {
            Fields::described(fields.nested(), ERROR)
                .all([Value::symbol(condition), text.as_str().into()]);
        }
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} - {}", self.0.0, self.0.1)
    }
}

impl From<arneb_amqp10::Error> for Fault {
    fn from(error: arneb_amqp10::Error) -> Self {
        let is_framing = matches!(error, arneb_amqp10::Error::FrameTooLarge { .. });
        Self::new(
            if is_framing { "amqp:connection:framing-error" } else { "amqp:decode-error" },
            error,
        )
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        let condition = match failure.code() {
            _ if matches!(failure, Failure::TooLarge { .. }) => TOO_LARGE,
            _ if matches!(failure, Failure::NoAccess { .. }) => UNAUTHORIZED,
            ReplyCode::NotFound => "amqp:not-found",
            ReplyCode::AccessRefused => UNAUTHORIZED,
            ReplyCode::ResourceLocked => "amqp:resource-locked",
            ReplyCode::PreconditionFailed => "amqp:precondition-failed",
            ReplyCode::NotAllowed => NOT_ALLOWED,
            ReplyCode::NotImplemented => NOT_IMPLEMENTED,
            ReplyCode::ResourceError => LIMIT_EXCEEDED,
            ReplyCode::ConnectionForced => "amqp:connection:forced",
            _ => "amqp:internal-error",
        };
        Self::new(condition, failure)
    }
}
