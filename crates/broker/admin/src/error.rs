use arneb_amqp::ReplyCode;
use arneb_auth::{Denied, EditError};
use arneb_core::Refusal;
use arneb_engine::Failure;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::caller::NO_ACCESS;
use crate::request::reply;

pub(crate) type Result<T = Response, E = Error> = std::result::Result<T, E>;

/// Why a request failed. The text is the `reason` of the reply
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    BadRequest(String),
    /// A policy, a limit or a parameter is not valid. Clients match on the first words
    #[error("Validation failed\n\n{0}")]
    Invalid(String),
    #[error("page_out_of_range")]
    PageOutOfRange,
    /// The request has no login, or a wrong one
    #[error("{0}")]
    LoginFailed(&'static str),
    /// The user lacks a tag or a permission. RabbitMQ answers this too with 401
    #[error("{0}")]
    NotAuthorised(String),
    #[error("a request from another site may change nothing")]
    CrossSite,
    #[error("Not Found")]
    NotFound,
    /// Something other than what the path names is missing
    #[error("{0}")]
    Missing(String),
    #[error("Method Not Allowed")]
    MethodNotAllowed,
    #[error("the body did not arrive in time")]
    Timeout,
    #[error("{0}")]
    PreconditionFailed(String),
    #[error("the body is larger than this request's limit of {0} bytes")]
    TooLarge(usize),
    #[error(
        "this node knows of no leader, or that has changed: a change may or may not have been made"
    )]
    NoLeader,
    #[error("other clients have yet to read their large replies: ask for less, or try again")]
    NoRoomForReply,
    #[error("{0}")]
    Unavailable(String),
}

impl Error {
    pub(crate) fn bad(reason: impl ToString) -> Self {
        Self::BadRequest(reason.to_string())
    }

    /// Makes a bad request a failed validation, and leaves any other error as it is
    pub(crate) fn in_validation(self) -> Self {
        match self {
            Self::BadRequest(reason) => Self::Invalid(reason),
            other => other,
        }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let (status, error) = match self {
            Self::BadRequest(_) | Self::Invalid(_) => (StatusCode::BAD_REQUEST, "bad_request"),
            Self::PageOutOfRange => (StatusCode::BAD_REQUEST, "page_out_of_range"),
            Self::LoginFailed(_) => (StatusCode::UNAUTHORIZED, "not_authorized"),
            Self::NotAuthorised(_) => (StatusCode::UNAUTHORIZED, "not_authorised"),
            Self::CrossSite => (StatusCode::FORBIDDEN, "forbidden"),
            Self::NotFound => (StatusCode::NOT_FOUND, "Object Not Found"),
            Self::Missing(_) => (StatusCode::NOT_FOUND, "not_found"),
            Self::MethodNotAllowed => (StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed"),
            Self::Timeout => (StatusCode::REQUEST_TIMEOUT, "request_timeout"),
            Self::PreconditionFailed(_) => (StatusCode::PRECONDITION_FAILED, "precondition_failed"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "payload_too_large"),
            Self::NoLeader | Self::NoRoomForReply | Self::Unavailable(_) => {
                (StatusCode::SERVICE_UNAVAILABLE, "service_unavailable")
            }
        };
        let mut response = reply(&json!({ "error": error, "reason": self.to_string() }));
        *response.status_mut() = status;
        if matches!(self, Self::LoginFailed(_)) {
            let challenge = HeaderValue::from_static("Basic realm=\"RabbitMQ Management\"");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal.code() {
            ReplyCode::NotFound => Self::Missing(refusal.to_string()),
            ReplyCode::AccessRefused => Self::NotAuthorised(refusal.to_string()),
            _ => Self::bad(refusal),
        }
    }
}

impl From<Denied> for Error {
    fn from(denied: Denied) -> Self {
        Self::NotAuthorised(denied.to_string())
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            // Neither is a matter of the user's rights, though AMQP says `ACCESS_REFUSED` to one.
            Failure::Refused(Refusal::InternalExchange(_))
            | Failure::Denied(Denied::UserId { .. }) => Self::bad(failure),
            Failure::Refused(refusal) => refusal.into(),
            Failure::Denied(denied) => denied.into(),
            Failure::NoVhost(_) | Failure::VhostDeleted(_) => Self::NotFound,
            Failure::NoAccess { .. } => Self::NotAuthorised(NO_ACCESS.into()),
            Failure::Alarm(_) | Failure::Unreadable(_) | Failure::Forced(_) => {
                Self::Unavailable(failure.to_string())
            }
            _ => Self::bad(failure),
        }
    }
}

impl From<EditError> for Error {
    fn from(error: EditError) -> Self {
        match error {
            EditError::Protected(_) => Self::PreconditionFailed(error.to_string()),
            _ => Self::bad(error),
        }
    }
}
