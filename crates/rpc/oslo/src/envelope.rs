//! The outer layer of a body: `{"oslo.version": "2.0", "oslo.message": "<the payload>"}`.

use std::borrow::Cow;

use serde::Deserialize;

use crate::error::excerpt;
use crate::{DecodeError, json, quoting};

/// The AMQP `content_type` of every message; Python drops a message with any other
pub const CONTENT_TYPE: &str = "application/json";
/// The AMQP `content_encoding` of every message
pub const CONTENT_ENCODING: &str = "utf-8";

const VERSION: &str = "2.0";

/// What Python writes before the payload
const OPENING: &[u8] = br#"{"oslo.version": "2.0", "oslo.message": "#;

#[derive(Deserialize)]
#[serde(expecting = "a JSON object")]
struct Envelope<'a> {
    #[serde(rename = "oslo.version")]
    version: Option<Cow<'a, str>>,
    #[serde(rename = "oslo.message")]
    payload: Option<Cow<'a, str>>,
}

/// Wraps a payload into a body
pub fn seal(payload: &str) -> Vec<u8> {
    let mut body = Vec::with_capacity(payload.len() + payload.len() / 4 + 128);
    body.extend_from_slice(OPENING);
    if quoting::quote(payload.as_bytes(), &mut body).is_none() {
        body.truncate(OPENING.len());
        serde_json::to_writer(&mut body, payload).expect("strings always have a JSON form");
    }
    body.push(b'}');
    body
}

/// Returns the payload of a body; an object that is no envelope is itself the payload
pub fn open(body: &[u8]) -> Result<Cow<'_, str>, DecodeError> {
    if let Some(payload) = open_plain(body) {
        return Ok(payload.into());
    }
    let text = str::from_utf8(body).map_err(|error| DecodeError::invalid("body", error))?;
    match json::from_python("body", text)? {
        Envelope { version: Some(version), payload: Some(payload) } => match &*version {
            VERSION => Ok(payload),
            other => Err(DecodeError::EnvelopeVersion(excerpt(other))),
        },
        _ => Ok(text.into()),
    }
}

/// Returns the payload, if the envelope is as Python writes it
fn open_plain(body: &[u8]) -> Option<String> {
    let quoted = body.strip_prefix(OPENING)?.strip_suffix(b"}")?;
    String::from_utf8(quoting::unquote(quoted)?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_payload_travels_as_a_string() {
        let body = seal(r#"{"a":"é"}"#);
        assert_eq!(body, r#"{"oslo.version": "2.0", "oslo.message": "{\"a\":\"é\"}"}"#.as_bytes());
        assert_eq!(open(&body).unwrap(), r#"{"a":"é"}"#);
    }

    #[test]
    fn an_object_without_both_keys_is_its_own_payload() {
        for bare in [r#"{"method": "m", "x": NaN}"#, r#"{"oslo.version": "2.0"}"#] {
            assert_eq!(open(bare.as_bytes()).unwrap(), bare);
        }
    }

    #[test]
    fn what_python_drops_is_an_error() {
        let later = open(br#"{"oslo.version": "2.1", "oslo.message": "{}"}"#);
        assert_eq!(later, Err(DecodeError::EnvelopeVersion("2.1".into())));
        for body in [&br#"{"oslo.version": "2.0", "oslo.message": {}}"#[..], b"", b"7", b"\xff"] {
            assert!(matches!(open(body), Err(DecodeError::Invalid { .. })), "{body:?}");
        }
    }
}
