//! Extractors whose refusals are the API's errors, and the JSON reply.

use std::ops::Deref;

use arneb_amqp::SHORT_STRING_BYTES_MAX;
use axum::extract::FromRequestParts;
use axum::http::header;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// Text that fits an AMQP short string, as every name and key must
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(try_from = "String")]
pub(crate) struct Name(pub(crate) Box<str>);

impl Name {
    /// As the name of an exchange, where `amq.default` stands for the empty one
    pub(crate) fn as_exchange(&self) -> &str {
        if &**self == "amq.default" { "" } else { self }
    }
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.len() {
            ..=SHORT_STRING_BYTES_MAX => Ok(Self(text.into())),
            len => Err(format!("{len} bytes are more than the {SHORT_STRING_BYTES_MAX} of a name")),
        }
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// The variable parts of the path
pub(crate) struct Path<T>(pub(crate) T);

impl<T: DeserializeOwned + Send, S: Sync + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|rejection| Error::bad(rejection.body_text()))
    }
}

/// The path of a listing that may be narrowed to one vhost
#[derive(Deserialize)]
pub(crate) struct Scope {
    pub(crate) vhost: Option<String>,
}

/// The query string
pub(crate) struct Query<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|rejection| Error::bad(rejection.body_text()))
    }
}

pub(crate) fn reply(body: &impl Serialize) -> Response {
    let body = serde_json::to_vec(body).expect("every key of a reply is text");
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}
