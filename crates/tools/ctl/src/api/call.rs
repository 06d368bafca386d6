//! A request and its answer, whichever way they go.

use arneb_control::Refusal;
use hyper::http::request::Builder;
use hyper::{Method, Request, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Error;

/// The most that is read of an answer or of a definitions file
pub(crate) const DOCUMENT_BYTES_MAX: u64 = 1 << 30;
pub(super) const JSON: &str = "application/json";

pub(super) struct Call<'a> {
    pub(super) method: Method,
    /// The path and the query
    pub(super) target: String,
    pub(super) reason: Option<&'a str>,
    pub(super) content_type: &'static str,
    pub(super) body: Vec<u8>,
}

impl Call<'_> {
    pub(super) fn get(target: &str) -> Self {
        Self {
            method: Method::GET,
            target: target.to_owned(),
            reason: None,
            content_type: JSON,
            body: Vec::new(),
        }
    }

    /// `origin` goes before the path
    pub(super) fn head(&self, origin: &str) -> Builder {
        let head = Request::builder()
            .method(&self.method)
            .uri(format!("{origin}{}", self.target))
            .header("content-type", self.content_type);
        self.reason.into_iter().fold(head, |head, reason| head.header("x-reason", reason))
    }
}

/// The answer to a request that has succeeded
pub(super) struct Answer {
    address: String,
    pub(super) body: Vec<u8>,
}

impl Answer {
    /// Turns any other status into its error
    pub(super) fn judge(address: String, status: StatusCode, body: Vec<u8>) -> Result<Self, Error> {
        if status.is_success() {
            return Ok(Self { address, body });
        }
        let error = serde_json::from_slice::<Value>(&body).unwrap_or_default();
        let reason = error["reason"].as_str().or(status.canonical_reason());
        // As after `Validation failed`.
        let reason = reason.unwrap_or_default().trim().replacen("\n\n", ": ", 1);
        let reason = reason.split_whitespace().collect::<Vec<_>>().join(" ");
        Err(match status.as_u16() {
            // Or a wrong port would look like a broker on which nothing exists.
            404 if error.is_null() => Error::NotTheApi { address },
            503 if error["error"] == Refusal::NOT_RUNNING => Error::NotRunning,
            503 if error["status"] == "failed" => {
                Error::CheckFailed { message: reason, details: error }
            }
            status => Error::Refused { status, reason },
        })
    }

    pub(super) fn parse<T: DeserializeOwned>(self) -> Result<T, Error> {
        serde_json::from_slice(&self.body).map_err(|_| Error::NotTheApi { address: self.address })
    }
}
