//! Extractors whose refusals are the API's errors, and the replies that all routes share.

use std::fmt::Display;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// For every request but a publish and an import
pub(crate) const BODY_BYTES_MAX: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

/// The variable parts of the path
pub(crate) struct Path<T>(pub(crate) T);

impl<T: DeserializeOwned + Send, S: Sync + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|rejection| Error::bad(rejection.body_text()))
    }
}

/// The vhost that a request is narrowed to, by its path or else by the header `x-vhost`
#[derive(Deserialize)]
pub(crate) struct Scope {
    pub(crate) vhost: Option<String>,
}

impl<S: Sync + Send> FromRequestParts<S> for Scope {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let Path(Self { vhost }) = Path::from_request_parts(parts, state).await?;
        let header = parts.headers.get("x-vhost").filter(|name| !name.is_empty());
        let in_header = || Some(String::from_utf8_lossy(header?.as_bytes()).into());
        Ok(Self { vhost: vhost.or_else(in_header) })
    }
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

/// The body, whatever its content type says. An empty one is `{}`
pub(crate) struct Json<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Json<T> {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let body = read(request.into_body(), BODY_BYTES_MAX).await?;
        parse(if body.is_empty() { b"{}" } else { &body }).map(Self).map_err(Error::BadRequest)
    }
}

/// As [`Json`], for what RabbitMQ refuses with [`Error::Invalid`]
pub(crate) struct Validated<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Validated<T> {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let json = Json::from_request(request, state).await;
        json.map(|json| Self(json.0)).map_err(Error::in_validation)
    }
}

/// The length that a body announces, or else `bytes_max`
pub(crate) fn most_bytes(body: &Body, bytes_max: usize) -> Result<usize> {
    match body.size_hint().exact() {
        Some(bytes) if bytes > bytes_max as u64 => Err(Error::TooLarge(bytes_max)),
        announced => Ok(announced.map_or(bytes_max, |bytes| bytes as usize)),
    }
}

pub(crate) async fn read(body: Body, bytes_max: usize) -> Result<Bytes> {
    most_bytes(&body, bytes_max)?;
    match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, bytes_max).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Error::TooLarge(bytes_max)),
        Ok(Err(error)) => Err(Error::bad(error)),
        Err(_) => Err(Error::Timeout),
    }
}

/// Reads a JSON object. An error names the field, the line and the column
pub(crate) fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    let text = str::from_utf8(json).map_err(|error| format!("the text is not UTF-8: {error}"))?;
    let text = text.trim_start_matches('\u{feff}');
    // Serde would fill a struct from an array as well.
    if !text.trim_start().starts_with('{') {
        return Err("expected a JSON object, which begins with {".into());
    }
    let mut parser = serde_json::Deserializer::from_str(text);
    let value = serde_path_to_error::deserialize(&mut parser).map_err(|it| it.to_string())?;
    parser.end().map(|()| value).map_err(|error| error.to_string())
}

pub(crate) fn check_count<T: PartialOrd + Display>(count: T, max: T) -> Result<T> {
    if count <= max {
        Ok(count)
    } else {
        Err(Error::bad(format_args!("count may be {max} at most")))
    }
}

pub(crate) fn reply(body: &impl Serialize) -> Response {
    json_reply(to_json(body).into())
}

pub(crate) fn to_json(body: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(body).expect("every key of a reply is text")
}

pub(crate) fn json_reply(body: Body) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}

/// The answer to a PUT
pub(crate) fn put_status(is_new: bool) -> StatusCode {
    if is_new { StatusCode::CREATED } else { StatusCode::NO_CONTENT }
}

/// The answer to a DELETE
pub(crate) fn delete_status(existed: bool) -> Result<StatusCode> {
    existed.then_some(StatusCode::NO_CONTENT).ok_or(Error::NotFound)
}
