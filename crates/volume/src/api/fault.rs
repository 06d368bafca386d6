use std::fmt::Display;

use hyper::StatusCode;
use serde_json::{Value, json};
use tracing::error;

use super::questions::Question;
use crate::DatabaseError;

pub(super) type Result<T, E = Fault> = std::result::Result<T, E>;

/// A refusal, as Cinder would word it
pub(super) struct Fault {
    pub(super) status: StatusCode,
    message: String,
    /// If set, the request is not refused yet: its handler runs again once this is answered
    pub(super) question: Option<Box<Question>>,
}

impl Fault {
    pub(super) fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string(), question: None }
    }

    /// Also for a resource in the wrong state
    pub(super) fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(super) fn not_found(kind: &str, id: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("{kind} {id} could not be found."))
    }

    pub(super) fn no_route() -> Self {
        Self::new(StatusCode::NOT_FOUND, "The resource could not be found.")
    }

    pub(super) fn forbidden(message: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub(super) fn conflict(message: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }

    pub(super) fn over_limit(message: impl Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    }

    pub(super) fn unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    /// Nova repeats a detach only after 500 or 504. After any other failure it keeps an attachment
    /// that the node goes on to remove.
    pub(super) fn detach_unfinished() -> Self {
        Self::new(
            StatusCode::GATEWAY_TIMEOUT,
            "The detach has begun, and will be finished as soon as it can. Ask again to wait for it.",
        )
    }

    /// For a route or an action of Cinder's that this service lacks
    pub(super) fn not_implemented(feature: &str) -> Self {
        Self { status: StatusCode::NOT_IMPLEMENTED, ..Self::unsupported(feature) }
    }

    /// For a field or a filter that asks for such a feature
    pub(super) fn unsupported(feature: &str) -> Self {
        Self::bad_request(format!("Arneb does not support {feature}."))
    }

    /// Cinder answers 400 for some things that a body names and that don't exist
    pub(super) fn into_bad_request(self) -> Self {
        if self.status == StatusCode::NOT_FOUND { Self::bad_request(self.message) } else { self }
    }

    pub(super) fn body(&self) -> Value {
        let code = self.status.as_u16();
        let mut details = json!({"code": code, "message": self.message});
        let key = match code {
            400 => "badRequest",
            401 => "unauthorized",
            403 => "forbidden",
            404 => "itemNotFound",
            409 => "conflictingRequest",
            413 => {
                details["retryAfter"] = "0".into();
                "overLimit"
            }
            415 => "badMediaType",
            501 => "notImplemented",
            503 => "serviceUnavailable",
            _ => "computeFault",
        };
        json!({key: details})
    }
}

impl From<Question> for Fault {
    fn from(question: Question) -> Self {
        // A client sees this only if the second run has another question.
        let changed = Self::conflict("The volume changed meanwhile; try again.");
        Self { question: Some(question.into()), ..changed }
    }
}

impl From<DatabaseError> for Fault {
    fn from(error: DatabaseError) -> Self {
        error!(%error, "a request failed");
        Self::unavailable("The database failed; the API's log says why.")
    }
}
