//! Secrets in JSON: the values of keys that name one, and whatever is inside the other strings.

use serde::de::IgnoredAny;
use serde_json::Deserializer;

use super::{Rewrite, text};

const MASKED_STRING: &[u8] = br#""***""#;

pub(super) fn is_json(bytes: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(bytes).is_ok()
}

/// `json` has passed [`is_json`]. `mask_string` is given each string that may hold a secret, decoded
pub(super) fn mask(json: &[u8], mask_string: impl Fn(&[u8]) -> Option<Vec<u8>>) -> Option<Vec<u8>> {
    let (mut rewrite, mut at) = (Rewrite::new(json), 0);
    // Outside a string, a quote can only begin one.
    while let Some(start) = memchr::memchr(b'"', &json[at..]).map(|offset| at + offset) {
        at = value_end(json, start);
        let literal = &json[start..at];
        if !text::may_hold_secret(literal) {
            continue;
        }
        if let Some(value) = json[at..].trim_ascii_start().strip_prefix(b":") {
            let value = value.trim_ascii_start();
            // An object's own keys say which of its values are secret.
            if !value.starts_with(b"{") && !value.starts_with(b"null") {
                let start = json.len() - value.len();
                at = value_end(json, start);
                rewrite.replace(start..at, MASKED_STRING);
            }
        } else if let Ok(string) = serde_json::from_slice::<String>(literal) {
            if let Some(masked) = mask_string(string.as_bytes()) {
                let masked = serde_json::Value::from(String::from_utf8_lossy(&masked));
                rewrite.replace(start..at, masked.to_string().as_bytes());
            }
        } else {
            rewrite.replace(start..at, MASKED_STRING);
        }
    }
    rewrite.finish()
}

fn value_end(json: &[u8], start: usize) -> usize {
    let mut values = Deserializer::from_slice(&json[start..]).into_iter::<IgnoredAny>();
    match values.next() {
        Some(Ok(_)) => start + values.byte_offset(),
        _ => json.len(),
    }
}
